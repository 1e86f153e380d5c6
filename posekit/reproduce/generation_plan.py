"""The training, generation and scoring of ControlPose's Table S1."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from posekit.controlpose.pipelines.loading.weights import run_config
from posekit.controlpose.recipe import ControlPoseConfig, Recipe
from posekit.datasets.prepared import labels_file
from posekit.errors import PosekitError
from posekit.formats import read_poses
from posekit.formats.manifest import FILE_NAME, read_manifest, read_settings
from posekit.metrics.results import GenerationResult
from posekit.reproduce.finished import other_run, result_since, same, steps_left
from posekit.reproduce.generation_tables import COLUMNS
from posekit.reproduce.papers import GENERATION_TABLE
from posekit.reproduce.plan import Command, TablePlan, Words, options
from posekit.reproduce.speed import BACKWARD, Speed, denoising_cost, measure_speed
from posekit.runtime.recipes import load_recipe
from posekit.runtime.runs import Run

_UBC_FRAMES = 3600  # What `prepare ubc` writes by default.
_SCORING_PASSES = 0.5  # All metrics on an image cost less than a pass of the denoiser.
# The supplement gives no sampling settings. These are Stable-Pose's.
_SAMPLING = {"scheduler": "ddim", "seed": 42, "pose_guidance": 0.0}
# posekit's own help is in neither paper, so every row goes without, like `--plain`.
_UNHELPED = "--no-depth-order", "--no-person-prompts"


@dataclass(frozen=True, kw_only=True)
class GenerationOptions:
    """What the user says about the table's rows.

    Attributes:
        data: The poses to generate and score.
        adapter: A finished run, in place of training one on `train_data`.
        t2i_adapter: That rival's weights; "none" leaves its row out.
        scoring: Options of `eval controlpose`, such as "metrics" and "detector".
    """

    data: Path
    train_data: Path
    out: Path
    adapter: Path | None
    base: str | None
    controlnet: str | None
    t2i_adapter: str
    recipe: str
    steps: int | None
    assignments: Sequence[str]
    sampling_steps: int
    guidance: float
    scoring: dict[str, Any]
    device: str | None

    def require_data(self) -> None:
        needed = {"ubc": ("--data", self.data)}
        if not self.adapter:
            needed["humanart"] = "--train-data", self.train_data
        for dataset, (flag, path) in needed.items():
            if not path.exists():
                raise PosekitError(
                    f"{path} does not exist. Make it with `posekit prepare {dataset}`, "
                    f"or give {flag} other labels of people. --dry-run lists the "
                    "table's commands without any data."
                )


def plan_generation(number: str, job: GenerationOptions) -> TablePlan:
    """The rivals come first, since they need no training."""
    if number.upper() != GENERATION_TABLE:
        raise PosekitError(
            f"posekit cannot reproduce ControlPose's Table {number}. It follows the "
            f"paper's supplement, whose only table is {GENERATION_TABLE}."
        )
    speed, run = measure_speed(job.device), Run(job.adapter or job.out / "adapter")
    base, controlnet = job.base, job.controlnet
    if job.adapter:  # The rivals must stand on the adapter's base.
        config = run_config(run)
        base, controlnet = base or config.base, controlnet or config.controlnet
    training = [] if job.adapter else [_training(job, run, speed)]
    rows = _Rows(job, speed, base)
    commands = []
    for name, control in (("t2i-adapter", job.t2i_adapter), ("controlnet", controlnet)):
        if control != "none":
            commands += rows.add(name, controlnet=control)
    if controlnet != "none":
        commands += rows.add("controlnet+rule", controlnet=controlnet, rule=True)
    trained = all(command.seconds is None for command in training)
    commands += training + rows.add("controlpose", adapter=run, ready=trained)
    commands += rows.add("controlpose+rule", adapter=run, ready=trained, rule=True)
    table: Words = ["table", *rows.files, "--paper"]
    title = f"ControlPose's Table {GENERATION_TABLE}"
    return TablePlan(title, commands, table, speed.device)


def _training(job: GenerationOptions, run: Run, speed: Speed) -> Command:
    recipe = load_recipe(
        Recipe, job.recipe, job.assignments, prefix="controlpose", steps=job.steps
    )
    left = steps_left(run, ControlPoseConfig, recipe)
    if run.config_path.exists():
        data = labels_file(job.train_data, "train") if job.train_data.exists() else None
        asked = {"data": data, "base": job.base, "controlnet": job.controlnet}
        if key := _first_difference(asked, dict(run_config(run))):
            raise other_run(run, f"with another {key} than {asked[key]}")
    words = options(
        data=job.train_data,
        recipe=job.recipe,
        base=job.base,
        controlnet=job.controlnet,
        steps=job.steps,
        set=list(job.assignments),
        device=job.device,
        out=run.folder,
    )
    cost = left * recipe.batch_size * BACKWARD * denoising_cost(job.base)
    return Command(
        ["train", "controlpose", *words, "--resume"],
        speed.seconds(cost) if left else None,
    )


class _Rows:
    """Makes each row's two commands, and keeps the names of their result `files`."""

    def __init__(self, job: GenerationOptions, speed: Speed, base: str | None) -> None:
        self.job, self.speed, self.base = job, speed, base
        self.files: list[Path] = []
        if job.data.exists():
            self.poses = labels_file(job.data, "val")
            self.count = len(read_poses(self.poses).images)
        else:
            self.poses, self.count = job.data / "annotations.json", _UBC_FRAMES

    def add(
        self,
        name: str,
        *,
        controlnet: str | None = None,
        adapter: Run | None = None,
        ready: bool = True,
        rule: bool = False,
    ) -> list[Command]:
        """Rows differ in their models alone, unless one has the back-view `rule`."""
        job, folder = self.job, self.job.out / name
        results = job.out / f"{name}.json"
        self.files.append(results)
        settings = {
            "base": self.base,
            "controlnet": controlnet,
            "adapter": adapter and adapter.folder,
            "steps": job.sampling_steps,
            "guidance": job.guidance,
            "facing": "auto" if rule else "keep",
            **_SAMPLING,
        }
        made = ready and self._is_generated(folder, settings | {"depth_order": False})
        if adapter:
            _check_fresh(folder, adapter, ready)
        scored = made and self._is_scored(results, folder)
        device, passes = job.device, self.count * denoising_cost(self.base)
        generate = options(pose=self.poses, **settings, out=folder, device=device)
        score = options(data=job.data, generated=folder, **job.scoring, json=results)
        switches = _UNHELPED if adapter or rule else ["--plain"]
        return [
            Command(
                ["generate", *generate, *switches, "--resume"],
                None if made else self.speed.seconds(2 * job.sampling_steps * passes),
            ),
            Command(
                ["eval", "controlpose", *score, *options(device=device)],
                None if scored else self.speed.seconds(_SCORING_PASSES * passes),
            ),
        ]

    def _is_generated(self, folder: Path, settings: dict[str, Any]) -> bool:
        """In doubt it is not: `generate --resume` keeps, adds or refuses by itself."""
        whole = len(read_manifest(folder) or ()) == self.count
        return whole and not _first_difference(settings, read_settings(folder) or {})

    def _is_scored(self, path: Path, folder: Path) -> bool:
        result = result_since(path, folder / FILE_NAME)
        if not isinstance(result, GenerationResult):
            return False
        models = dict(self.job.scoring)
        named = (models.pop("metrics", None) or "").lower().replace(",", " ").split()
        return (
            same(result.data, self.poses)
            and all(getattr(result, key, None) is not None for key in named or COLUMNS)
            and not _first_difference(models, dict(result.settings or {}))
        )


def _check_fresh(folder: Path, adapter: Run, trained: bool) -> None:
    """Images record their adapter's name, which does not tell its weights apart."""
    image = next(folder.glob("*.png"), None)
    if image and not (
        trained and image.stat().st_mtime >= adapter.weights_path().stat().st_mtime
    ):
        raise PosekitError(
            f"The images in {folder} were made with earlier weights than those of "
            f"{adapter.folder}. Move them away, or give another --out."
        )


def _first_difference(asked: dict[str, Any], stored: dict[str, Any]) -> str | None:
    """The first key that was asked for, and has another value in `stored`."""
    for key, value in asked.items():
        if value is None or same(value, stored.get(key)):
            continue
        if key not in ("base", "controlnet") or stored.get(key) not in _hub_ids(value):
            return key
    return None


def _hub_ids(name: str) -> list[str | None]:
    """What runs and images record for a short name such as sd15."""
    # Here, since these import diffusers.
    from posekit.controlpose.pipelines.loading.controlnets import PUBLIC_CONTROLS
    from posekit.controlpose.pipelines.loading.stable_diffusion import BASES

    return [BASES.get(name, name), *PUBLIC_CONTROLS.get(name, {}).values()]
