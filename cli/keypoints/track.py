"""`posekit track`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from posekit.errors import PosekitError
from posekit.io.commands import command_line

from .. import console, options
from . import job_options
from .train_tracker import Backbone, FlipPairs, Recipe, Start, show_outcome

if TYPE_CHECKING:
    from posekit.labelling.plan import JobPlan

commands = typer.Typer()


@commands.command(
    "track",
    epilog="Example: posekit track video.mp4 --support labels.json --out tracks.json "
    "--overlay overlays",
)
@job_options.spliced
def track(
    *,
    inputs: job_options.Inputs = None,
    support: job_options.Supports = None,
    model: Annotated[
        Path | None,
        Option(help="A run of `posekit train tracker`, or a folder from `export`."),
    ] = None,
    job: job_options.JobOptions,
    start_run: Start = None,
    steps: options.Steps = None,
    recipe: Recipe = None,
    flip_pairs: FlipPairs = None,
    backbone: Backbone = None,
    device: options.Device = None,
    precision: Annotated[
        str, Option(help="auto (int8 on a CPU, half on CUDA), fp32, bf16 or fp16.")
    ] = "auto",
) -> None:
    """Follow animals through video, or label a folder, with a tracker network.

    With --support alone, it first trains one for about five minutes. An interrupted
    job goes on where it stopped when you run the same command again.
    """
    from posekit.tracking.tracker import Tracker

    if not model and not support:
        raise PosekitError(
            "Give --support a file of labelled examples, or --model a trained tracker."
        )
    if model and (steps or recipe or flip_pairs or backbone or start_run):
        raise PosekitError(
            "--from, --steps, --recipe, --flip-pairs and --backbone are for training. "
            "Drop them, or --model."
        )
    plan = job.plan(inputs, support, tracking=True)
    model = model or _trained(
        plan, start_run, steps, recipe, flip_pairs, backbone, device
    )
    job_options.run(Tracker.load(model, device=device, precision=precision), plan)


def _trained(
    plan: "JobPlan",
    start: Path | None,
    steps: int | None,
    recipe: str | None,
    flip_pairs: str | None,
    backbone: str | None,
    device: str | None,
) -> Path:
    from posekit.poses.flips import parse_pairs
    from posekit.runtime.device import pick_device
    from posekit.runtime.recipes import load_recipe
    from posekit.runtime.runs import Run
    from posekit.tracking.training.data import TrainingData
    from posekit.tracking.training.recipe import TrackerRecipe, usual_steps
    from posekit.tracking.training.reuse import train_or_reuse

    assert plan.supports is not None
    pairs = parse_pairs(flip_pairs) if flip_pairs else []
    out = plan.outputs.out
    run = Run(out.with_name(f"{out.stem}-tracker") if out.stem else out / "tracker")
    data = TrainingData(plan.supports, plan.source, plan.images_dir, pairs)
    usual = usual_steps(len(data.pictures), going_on=bool(start))
    settings = load_recipe(
        TrackerRecipe,
        recipe or "tracker",
        prefix="tracker",
        defaults={"steps": usual},
        steps=steps,
        backbone=backbone,
    )
    outcome = train_or_reuse(
        settings,
        data,
        run,
        device=pick_device(device),
        overwrite=plan.outputs.overwrite,
        any_videos=plan.outputs.per_video,
        any_steps=steps is None,
        start=Run(start) if start else None,
    )
    if outcome.progress.interrupted:
        console.say("Stopped. Run the same command again to go on from here.")
        raise typer.Exit(130)
    show_outcome(outcome)
    console.say(f"For more videos like these, pass --model {command_line(run.folder)}")
    return run.folder
