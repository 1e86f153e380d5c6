"""What `track` does about the tracker that it has trained before."""

import logging
from dataclasses import replace

import torch

from posekit.errors import PosekitError
from posekit.runtime import processes
from posekit.runtime.recipes import build_recipe
from posekit.runtime.runs import Run
from posekit.runtime.training.checkpoints import Progress
from posekit.tracking.model.runs import POINTS_AND_NAMES, TrackerConfig
from posekit.tracking.training.data import TrainingData
from posekit.tracking.training.digests import UNLABELLED, changed_part
from posekit.tracking.training.going_on import has_grown
from posekit.tracking.training.recipe import TrackerRecipe, usual_steps
from posekit.tracking.training.self_training import SelfTrainingState
from posekit.tracking.training.train import (
    STATE_FILE,
    VAGUE,
    TrainingOutcome,
    train_tracker,
)

logger = logging.getLogger(__name__)

_MOST_GROWTH = 3  # With more labels than that, a short training would waste them.
_OLDER_STEPS = 900  # A run of 0.2.0 has these by default.


def train_or_reuse(
    recipe: TrackerRecipe,
    data: TrainingData,
    run: Run,
    *,
    device: torch.device,
    overwrite: bool = False,
    any_videos: bool = False,
    any_steps: bool = False,
    start: Run | None = None,
) -> TrainingOutcome:
    """Finish the same training if `run` holds it, or go on from it with more labels.

    Another training is replaced only with `overwrite`. A run of 0.2.0 that seems the
    same may yet be stale, so it is used with a warning, or trained anew and kept.

    Args:
        any_videos: Whether a finished run will do that saw other unlabelled pictures.
        any_steps: Whether the user left the steps open, so that any full run will do.
    """
    if not run.config_path.exists():
        return train_tracker(recipe, data, run, device=device, start=start)
    stored = run.read_config(TrackerConfig)
    before = build_recipe(TrackerRecipe, stored.recipe)
    finished = run.steps_done() >= before.steps
    older = POINTS_AND_NAMES in stored.digests
    full = _OLDER_STEPS if older else usual_steps(1, going_on=bool(stored.started_from))
    free = ["precision", *(stored.LATER_KEYS if older else ())]
    free += ["steps"] * (any_steps and before.steps >= min(full, recipe.steps))
    alike = replace(before, **{key: getattr(recipe, key) for key in free}) == recipe
    changed = changed_part(stored.digests, data, recipe.extra_labels)
    changed = changed if alike and (stored.started_from or not start) else "settings"

    if alike and finished and not start and has_grown(stored, data):
        kept, pictures = _put_aside(run), len(data.pictures)
        if pictures <= _MOST_GROWTH * len(stored.pictures):
            logger.info("There are more labels, so it goes on from that tracker.")
            steps = usual_steps(pictures, going_on=True)
            start, recipe = kept, replace(recipe, steps=steps) if any_steps else recipe
    elif changed == UNLABELLED and any_videos and finished and not overwrite:
        logger.info("Using %s, which learnt from these labels.", run.folder)
        state = SelfTrainingState.read(run.folder / STATE_FILE)
        config = stored.design.restored()
        return TrainingOutcome(Progress(before.steps), config, state, stored.flattered)
    elif changed and not overwrite:
        raise PosekitError(
            f"{run.folder} holds a tracker from other {changed}. Use it with "
            "--model, replace it with --overwrite, or give another --out."
        )
    elif not changed and overwrite and older:
        logger.warning("%s %s, so it is trained again.", run.folder, VAGUE)
        _put_aside(run)
    elif not changed:
        recipe = replace(before, precision=recipe.precision)
        return train_tracker(recipe, data, run, device=device, resume=True, start=start)
    return train_tracker(recipe, data, run, device=device, overwrite=True, start=start)


def _put_aside(run: Run) -> Run | None:
    """Move the run into a subfolder of its own."""
    processes.gather(None)  # All have read it.
    kept = None
    if processes.is_main():
        with run.locked():
            kept = run.clear(0)
    kept = processes.gather(kept)[0]
    return Run(kept) if kept else None
