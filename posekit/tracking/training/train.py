"""One tracker's training, in three stages on the shared loop.

The first stage leaves some labels out, to measure on, and so does the second if there
are many. The third has all, and the tracker's own surest predictions on other pictures.
"""

import logging
from dataclasses import asdict, dataclass, replace
from itertools import count

import numpy as np
import torch

from posekit.errors import PosekitError
from posekit.io.output import Output
from posekit.runtime import processes
from posekit.runtime.device import cpu_supports
from posekit.runtime.hub import loading, local_folder
from posekit.runtime.runs import Run, read_tensors
from posekit.runtime.training.checkpoints import Progress
from posekit.runtime.training.loop import train
from posekit.tracking.inference.engines import engine_for
from posekit.tracking.inference.top_down import TopDownPredictor
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.model.network import Networks
from posekit.tracking.model.runs import POINTS_AND_NAMES, TrackerConfig
from posekit.tracking.model.stored import StoredConfig
from posekit.tracking.training.annotations import TrainingImage
from posekit.tracking.training.data import TrainingData
from posekit.tracking.training.digests import (
    changed_part,
    digests_of,
    labelled_digests,
)
from posekit.tracking.training.going_on import from_earlier, seen_by
from posekit.tracking.training.pseudo_labelling import PseudoLabellingRound
from posekit.tracking.training.recipe import TrackerRecipe
from posekit.tracking.training.samples import TrackerSamples
from posekit.tracking.training.self_training import SelfTrainingState
from posekit.tracking.training.task import TrackerTask

logger = logging.getLogger(__name__)

_STAGE_ENDS = (0.25, 0.55, 1.0)  # shares of the steps; a resumed run depends on them
_MANY_PICTURES = 10  # With fewer, holding some out for longer costs accuracy.
STATE_FILE = "lessons.json"
VAGUE = "is from a posekit that did not record its tracks, boxes and pictures"


@dataclass(frozen=True)
class TrainingOutcome:
    """It is `flattered` if an earlier run may have learnt the held-out labels."""

    progress: Progress
    config: ModelConfig
    state: SelfTrainingState
    flattered: bool = False


def train_tracker(
    recipe: TrackerRecipe,
    data: TrainingData,
    run: Run,
    *,
    device: torch.device,
    resume: bool = False,
    overwrite: bool = False,
    start: Run | None = None,
) -> TrainingOutcome:
    """Train a tracker into `run`. Ctrl-C and SIGTERM save, then return.

    Args:
        start: An earlier run whose weights it begins with.
    """
    if start and start.folder.resolve() == run.folder.resolve():
        raise PosekitError(f"{run.folder} is what --from names. Give another --out.")
    if processes.is_main():
        run.check_start(resume=resume, overwrite=overwrite)
    return _Training(recipe, data, run, device, resume, start).run_stages()


def for_device(recipe: TrackerRecipe, device: torch.device) -> TrackerRecipe:
    """A tracker also trains in bf16 on a CPU that has instructions for it."""
    if recipe.precision == "auto" and device.type == "cpu" and cpu_supports("bf16"):
        return replace(recipe, precision="bf16")
    return recipe


class _Training:
    def __init__(
        self,
        recipe: TrackerRecipe,
        data: TrainingData,
        run: Run,
        device: torch.device,
        resume: bool,
        start: Run | None,
    ) -> None:
        stored = None
        if resume and run.config_path.exists():
            stored = run.read_config(TrackerConfig)
            recipe = stored.as_begun(recipe)
        recipe = for_device(recipe, device)
        self.recipe, self.data, self.run, self.device = recipe, data, run, device
        self.state_file = Output(run.folder / STATE_FILE, overwrite=True)
        self.started = resume and (run.state_path.exists() or run.last_path.exists())
        if not self.started:
            if stored and stored.started_from:  # It was killed before its first save.
                start = start or Run(stored.started_from)
            self._start(data.config(recipe), start)
            return
        stored = stored or run.read_config(TrackerConfig)
        self.started_from, self.inherited = stored.started_from, stored.inherited
        self.pictures, data.seen = stored.pictures, stored.seen()
        extra_labels = stored.recipe.get("extra_labels", recipe.extra_labels)
        if changed := changed_part(stored.digests, data, extra_labels):
            raise PosekitError(
                f"{run.folder} was trained on other {changed}. Resume with the same "
                "ones, or start again with --overwrite."
            )
        if POINTS_AND_NAMES in stored.digests:
            logger.warning(
                "%s %s. If you have changed any, train again with --overwrite.",
                *(run.folder, VAGUE),
            )
        self.digests, self.config = stored.digests, stored.design.restored()
        self.state = SelfTrainingState.read(self.state_file.path)
        self.networks = Networks(self.config)

    def run_stages(self) -> TrainingOutcome:
        for done in count():
            progress = self._stage(goes_on=done > 0)
            if progress.interrupted or self.state.reviews == 2:
                break
            turning = self._between_stages(progress.step) if processes.is_main() else []
            shared = turning, self.config, self.state
            turning, self.config, self.state = processes.gather(shared)[0]
            if turning:
                logger.info("Unlabelled pictures show other headings: starting again.")
                self._start(self.data.config(self.recipe, turning))
        flattered = self._run_config().flattered
        return TrainingOutcome(progress, self.config, self.state, flattered)

    def _between_stages(self, step: int) -> list[int]:
        """Returns all the categories that turn, if they are more than was thought."""
        config = self.networks.with_offset(self.config)
        engine = engine_for(self.networks, config, self.device, "fp32")
        predictor = TopDownPredictor(config, engine)
        labelling = PseudoLabellingRound(
            predictor, self.data, self.state, self.recipe, self.device
        )
        first = not self.state.reviews
        if first and not self.started_from and (turning := labelling.turning()):
            return turning
        if self._holds_out():
            predictor.config = labelling.measure(step)
        labelling.search_labelled()
        config = predictor.config if first else labelling.pseudo_label()
        self.config = replace(config, offset=self.config.offset)
        self.state.reviews += 1
        # The config goes first, since only the state marks the round as done.
        self.run.write_config(self._run_config())
        self.state.write(self.state_file, indent=None)
        return []

    def _holds_out(self) -> bool:
        many = self.recipe.late_holdout and len(self.data.pictures) >= _MANY_PICTURES
        return self.state.reviews < 1 + (many and not self.started_from)

    def _start(self, config: ModelConfig, earlier: Run | None = None) -> None:
        torch.manual_seed(self.recipe.seed)
        self.config, self.state, self.started = config, SelfTrainingState.empty(), False
        self.digests = digests_of(self.data, self.recipe.extra_labels)
        self.networks = Networks(config)
        self.started_from = earlier.folder.as_posix() if earlier else None
        self.pictures = labelled_digests(self.data)
        self.inherited = seen_by(earlier) if earlier else []
        if earlier:
            self.config, self.networks = from_earlier(earlier, config)
        elif backbone := self.recipe.backbone:
            with loading(backbone, "--backbone"):
                file = local_folder(backbone) / "model.safetensors"
                self.networks.start_from(read_tensors(file)[0])
        self.data.seen = self._run_config().seen()
        for geometry in self.config.geometries:
            logger.info(
                "%s: about %.0f px long, %s, up to %d in a picture.",
                geometry.category.name,
                geometry.size,
                "at any heading" if geometry.turns else "upright",
                geometry.count,
            )

    def _stage(self, *, goes_on: bool) -> Progress:
        stage, recipe = self.state.reviews, self.recipe
        # Each stage's learning rate falls to nothing, so that the weights settle.
        recipe = replace(recipe, steps=max(round(recipe.steps * _STAGE_ENDS[stage]), 1))
        samples = TrackerSamples(self.config, recipe, self._images())
        if not self.started:
            rng = np.random.default_rng(recipe.seed)
            for example in self.networks.examples:
                example.copy_(torch.from_numpy(samples.draw(1, rng)[0]["crops"]))
            if processes.is_main():
                with self.run.locked():
                    self.run.clear(self.recipe.steps)
                    self.state.write(self.state_file, indent=None)
        logger.info(
            "Stage %d of 3, to step %d of %d.",
            *(stage + 1, recipe.steps, self.recipe.steps),
        )
        resume, self.started = self.started, True
        return train(
            TrackerTask(self.networks, self.config),
            samples,
            recipe,
            self.run,
            self._run_config(),
            device=self.device,
            resume=resume,
            overwrite=not resume,
            next_stage=goes_on,
        )

    def _run_config(self) -> TrackerConfig:
        return TrackerConfig(
            recipe=asdict(self.recipe),
            steps=self.recipe.steps,
            digests=self.digests,
            design=StoredConfig.of(self.config),
            started_from=self.started_from,
            pictures=self.pictures,
            inherited=self.inherited,
        )

    def _images(self) -> list[TrainingImage]:
        config, data, state = self.config, self.data, self.state
        hidden = data.held_out() if self._holds_out() else []
        numbers = [n for n in range(len(data.pictures)) if n not in hidden]
        usual = np.median([len(picture) for picture in data.pictures])
        images = []
        for number in numbers:
            if (annotations := state.labelled.get(number)) is None:
                # Until it is searched, a picture with few labels may hide more animals.
                annotations = data.annotations(number)
                annotations.complete = len(annotations.animals) >= 0.75 * usual
            picture = data.load(number)
            images.append(TrainingImage(config, picture, annotations, given=True))
        return images + [
            TrainingImage(config, picture, state.pseudo_labels[position], given=False)
            for position, picture in data.unlabelled(list(state.pseudo_labels))
        ]
