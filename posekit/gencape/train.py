"""One training, from examples to a run."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from posekit.errors import PosekitError
from posekit.formats import write_labels
from posekit.gencape.backbones.models import load_backbone
from posekit.gencape.checkpoint import Checkpoint
from posekit.gencape.engine import FewShotEngine
from posekit.gencape.head_table import build_model, task_class
from posekit.gencape.model import GenCape
from posekit.gencape.recipe import GenCapeConfig, GenCapeRecipe, require_skeleton
from posekit.gencape.training.data import split_data
from posekit.runtime import processes
from posekit.runtime.recipes import build_recipe
from posekit.runtime.runs import Run
from posekit.runtime.training.checkpoints import Progress
from posekit.runtime.training.loop import train
from posekit.supports.examples import Examples, as_labels

logger = logging.getLogger(__name__)


def train_gencape(
    recipe: GenCapeRecipe,
    examples: Examples,
    run: Run,
    *,
    device: torch.device,
    val: Examples | None = None,
    source: tuple[Path, str | None] | None = None,
    start: Checkpoint | None = None,
    cache: Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Progress:
    """Train on `examples`. What is held out to validate is saved as holdout.json.

    Args:
        source: The label file of `examples` and its split, for the run's record.
        start: The weights to start from.
        cache: Where a frozen backbone's features are kept. By default they lie in the
            run until it is finished.
    """
    if processes.is_main():
        run.check_start(resume=resume, overwrite=overwrite)
    resumed = resume and run.config_path.exists()
    begun = run.read_config(GenCapeConfig) if resumed else None
    start = _starting_point(run, begun, start)
    if begun:
        task_class(build_recipe(GenCapeRecipe, begun.recipe))  # It may be retired.
        # A run goes on as it began, even on another device or in a later release.
        episodes = recipe.val_episodes or begun.recipe["val_episodes"]
        recipe = replace(begun.as_begun(recipe), val_episodes=episodes)
    if not recipe.val_episodes:
        # GraphCape's 100 would keep a CPU busy for a quarter of an hour.
        recipe = replace(recipe, val_episodes=100 if device.type == "cuda" else 2)
    kind = task_class(recipe)
    data = split_data(examples, val, recipe, kind.hold_out)
    for category in [*data.train, *(episode.category for episode in data.validation)]:
        require_skeleton(recipe, category)
    if Path(recipe.backbone).is_dir():
        recipe = replace(recipe, backbone=str(Path(recipe.backbone).resolve()))
    backbone = start.backbone(recipe) if start else load_backbone(recipe)
    torch.manual_seed(recipe.seed)
    model = build_model(recipe, backbone)
    if start:
        _take_weights(model, start)
    else:
        progress = kind.pretrain(
            model, data.train, run, device=device, resume=resume, overwrite=overwrite
        )
        if progress and progress.interrupted:
            return progress
    own_cache = run.folder / "features"
    cache = None if recipe.train_backbone else cache or own_cache
    engine = FewShotEngine(model, device, precision=recipe.precision, cache=cache)
    task = kind(engine, data.train, data.validation)
    task.validate_at_start |= start is not None
    logger.info(
        "Training %s parameters on %d instances of %d kind(s) of object, into %s",
        f"{sum(p.numel() for p in model.parameters() if p.requires_grad):,}",
        sum(map(len, data.train.values())),
        len(data.train),
        run.folder,
    )
    config = GenCapeConfig(
        architecture=backbone.architecture,
        instances={f"{c.id} {c.name}": len(own) for c, own in data.train.items()},
        data=source[0].as_posix() if source else None,
        split=source[1] if source else None,
        **_lineage(begun, start),
    )
    if begun and begun.instances != config.instances:
        raise PosekitError(
            f"{run.folder} was trained on other data. Resume with the same --data."
        )
    progress = train(
        task,
        task.samples(),
        recipe,
        run,
        config,
        device=device,
        resume=resume,
        overwrite=overwrite,
    )
    if processes.is_main():
        if data.held_out:
            held_out = as_labels(data.held_out, run.folder / "holdout.json")
            write_labels(held_out, run.folder / "holdout.json", overwrite=True)
        if not progress.interrupted:
            shutil.rmtree(own_cache, ignore_errors=True)
    return progress


def _starting_point(
    run: Run, begun: GenCapeConfig | None, start: Checkpoint | None
) -> Checkpoint | None:
    """A run that began from other weights needs them only until its first save."""
    if not begun:
        if start and start.run and start.run.folder.resolve() == run.folder.resolve():
            raise PosekitError(
                f"{run.folder} is what --from names. Give another --out."
            )
        return start
    if start and Path(start.name).name != Path(begun.started_from or "").name:
        raise PosekitError(
            f"{run.folder} was not started from {start.name}. Give another --out."
        )
    if begun.started_from and run.last_path.exists():
        return Checkpoint.open(run.last_path)
    return start or (
        Checkpoint.open(begun.started_from) if begun.started_from else None
    )


def _lineage(begun: GenCapeConfig | None, start: Checkpoint | None) -> dict[str, Any]:
    if begun:
        return begun.model_dump(
            include={"started_from", "inherited", "graphcape_split"}
        )
    if not start:
        return {}
    return {
        "started_from": start.name,
        "inherited": start.categories(),
        "graphcape_split": start.config.graphcape_split,
    }


def _take_weights(model: GenCape, start: Checkpoint) -> None:
    """Every weight of `start` must find its place, but for those of another graph."""
    theirs, ours = start.recipe, model.recipe
    keeps = (
        ours.train_backbone and Path(ours.backbone).name == Path(theirs.backbone).name
    )
    if theirs.train_backbone and not keeps:
        raise PosekitError(
            f"{start.name} has a backbone of its own, so it needs "
            "train_backbone=true and no other --backbone."
        )
    own, given = model.weights(), start.weights()
    fitting = {k: t for k, t in given.items() if k in own and own[k].shape == t.shape}
    lost = [key for key in given.keys() - fitting.keys() if ".graph." not in key]
    if theirs.train_backbone:
        lost += [k for k in own.keys() - fitting.keys() if k.startswith("backbone.")]
    if lost:
        raise PosekitError(
            f"The weights of {start.name} do not fit this recipe, for instance "
            f"'{min(lost)}'. Leave out --recipe, and any --set of the model's size."
        )
    new = (own[k] for k in own.keys() - fitting.keys() if k.startswith("head."))
    if count := sum(tensor.numel() for tensor in new):
        logger.info("%s parameters that %s lacks start new.", f"{count:,}", start.name)
    model.load_weights(own | fitting)
