"""`posekit train controlpose`: from label files to a run."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from posekit.controlpose.conditioning.scene import posed_people
from posekit.controlpose.pipelines.loading import controlnets, weights
from posekit.controlpose.pipelines.loading import stable_diffusion as models
from posekit.controlpose.pipelines.presets import Preset
from posekit.controlpose.recipe import ControlPoseConfig, Recipe
from posekit.controlpose.training.samples import PoseSamples, TrainingSample
from posekit.controlpose.training.task import DenoisingTask
from posekit.errors import PosekitError
from posekit.formats import read_poses
from posekit.io.problems import Problem
from posekit.media.finder import ImageFinder
from posekit.poses import ImageEntry
from posekit.runtime import processes
from posekit.runtime.device import pick_device, pick_dtype
from posekit.runtime.runs import Run
from posekit.runtime.training.checkpoints import Progress
from posekit.runtime.training.loop import train

logger = logging.getLogger(__name__)


def train_controlpose(
    data: Path,
    recipe: Recipe,
    run: Run,
    *,
    val_data: Path | None = None,
    images: Path | None = None,
    base: str | None = None,
    controlnet: str | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> tuple[Progress, list[Problem]]:
    """Train, and return the progress with a problem for each image that was skipped."""
    if processes.is_main():
        run.check_start(resume=resume, overwrite=overwrite)
    place = pick_device(device)
    stored = weights.run_config(run) if resume and run.config_path.exists() else None
    if stored:
        recipe = stored.as_begun(recipe)
        base = base or stored.base
        val_data = val_data or (Path(stored.val_data) if stored.val_data else None)
        images = images or (Path(stored.images_dir) if stored.images_dir else None)
    entries, finder, skipped = _usable_entries(data, images)
    if val_data is None:
        entries, held_out = _hold_out(entries, recipe, data)
        val_finder = finder
    else:
        held_out, val_finder, missing = _usable_entries(val_data, images)
        skipped += missing

    if recipe.global_encoder == "off":
        controlnet = controlnets.NO_CONTROLNET
    elif controlnet == controlnets.NO_CONTROLNET:
        recipe = replace(recipe, global_encoder="off")
    dtype = pick_dtype(recipe.precision, place)
    pipeline, base = models.load_base(base or "sd15", dtype)
    pipeline, controlnet = controlnets.load_controlnet(
        pipeline,
        base,
        controlnet or (stored or Preset.of(base)).controlnet,
        torch.float32 if recipe.global_encoder == "tuned" else dtype,
    )
    if controlnet != controlnets.NO_CONTROLNET and not controlnets.is_plain(pipeline):
        raise PosekitError(
            f"Training needs a plain ControlNet, and {controlnet} is a union one or a "
            "T2I-Adapter. Give --controlnet another, or none."
        )
    style = recipe.sticks
    if style == "auto":
        style = models.default_style(pipeline, controlnet)
    config = ControlPoseConfig(
        base=_findable(base),
        controlnet=_findable(controlnet),
        sticks=style,
        architecture=weights.architecture(pipeline),
        data=_findable(data),
        val_data=_findable(val_data) if val_data else None,
        images_dir=_findable(images) if images else None,
        images=len(entries),
    )
    if stored:
        _check_same_inputs(run, stored, config)
    side = recipe.resolution or models.native_size(pipeline)
    if side % pipeline.vae_scale_factor:
        raise PosekitError(
            f"'resolution' must divide by {pipeline.vae_scale_factor}, but is {side}."
        )
    validation = _validation_samples(
        PoseSamples(held_out, val_finder, recipe, side, style), skipped
    )
    torch.manual_seed(recipe.seed)
    task = DenoisingTask(pipeline, recipe, validation, run, place)
    logger.info(
        "Training %s parameters on %d images; %d others validate.",
        f"{sum(p.numel() for p in task.parameters()):,}",
        len(entries),
        len(validation),
    )
    progress = train(
        task,
        PoseSamples(entries, finder, recipe, side, style),
        recipe,
        run,
        config,
        device=place,
        resume=resume,
        overwrite=overwrite,
    )
    skipped += [one for share in processes.gather(task.skipped) for one in share]
    return progress, skipped


def _check_same_inputs(
    run: Run, stored: ControlPoseConfig, config: ControlPoseConfig
) -> None:
    if (stored.architecture, stored.images) != (config.architecture, config.images):
        raise PosekitError(
            f"{run.folder} was trained on {stored.images} images with {stored.base}, "
            f"not on {config.images} with {config.base}. Resume with the same data "
            "and base, or give another --out."
        )
    # Not refused, since files move, and a hub model may be given as its folder.
    for key in ("base", "controlnet", "data"):
        if (was := getattr(stored, key)) != (now := getattr(config, key)):
            logger.warning(
                "%s was started with --%s %s, and goes on with %s.",
                *(run.folder, key, was, now),
            )


def _usable_entries(
    path: Path, images: Path | None
) -> tuple[list[ImageEntry], ImageFinder, list[Problem]]:
    """The entries with people and an image file, and a problem for each other."""
    labels = read_poses(path, images, confident=True)
    finder = ImageFinder(labels, images)
    posed = [entry for entry in labels.images if posed_people(entry)]
    if not posed:
        raise PosekitError(f"{path} has no person with keypoints to train on.")
    entries, missing = list[ImageEntry](), list[ImageEntry]()
    for entry in posed:
        (entries if finder.exists(entry) else missing).append(entry)
    if not entries:
        finder.path(missing[0])  # Raises, naming the places that were tried.
    if not any(entry.caption for entry in entries):
        logger.warning("%s gives no image a `caption`, so prompts will be empty.", path)
    names = (entry.file_name for entry in missing)
    problems = [Problem.skipped(n, f"{path}: no image '{n}'.") for n in names]
    return entries, finder, problems


def _hold_out(
    entries: Sequence[ImageEntry], recipe: Recipe, path: Path
) -> tuple[list[ImageEntry], list[ImageEntry]]:
    if len(entries) < 2:
        raise PosekitError(
            f"{path} has one usable image. Add more, or give --val-data."
        )
    count = min(recipe.validation_images, max(len(entries) // 10, 1))
    order = np.random.default_rng(recipe.seed).permutation(len(entries))
    return [entries[i] for i in order[count:]], [entries[i] for i in order[:count]]


def _validation_samples(
    source: PoseSamples, skipped: list[Problem]
) -> list[TrainingSample]:
    """An even spread of the held-out entries; unreadable ones join `skipped`."""
    wanted, samples = source.recipe.validation_images, []
    for entry in source.entries[:: max(len(source.entries) // wanted, 1)][:wanted]:
        try:
            samples.append(source.plain(entry))
        except PosekitError as error:
            skipped.append(Problem.skipped(entry.file_name, error, entry.frame))
    if not samples:
        raise PosekitError(f"No validation image can be read. The last: {skipped[-1]}")
    return samples


def _findable(name: str | Path) -> str:
    """A hub id as it is, and a path so that it holds from any folder."""
    return str(Path(name).resolve()) if Path(name).exists() else str(name)
