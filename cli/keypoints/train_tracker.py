"""`posekit train tracker`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from posekit.errors import PosekitError
from posekit.io.commands import command_line
from posekit.io.problems import Problem

from .. import console, options
from . import job_options

if TYPE_CHECKING:
    from posekit.tracking.training.train import TrainingOutcome

commands = typer.Typer()

FlipPairs = Annotated[
    str | None,
    Option(
        metavar="A:B,C:D",
        help="Keypoints that swap in a mirror, beyond left and right.",
    ),
]
Recipe = Annotated[
    str | None,
    Option(
        help="tracker (if not given), tracker-large or a TOML file.",
        autocompletion=options.recipe_names("tracker"),
    ),
]
Backbone = Annotated[
    str | None,
    Option(help="The ResNet-18 to start from: a timm hub id, or its folder."),
]
Start = Annotated[
    Path | None,
    Option("--from", help="An earlier run to go on from, in far fewer steps."),
]


@commands.command(
    "tracker",
    epilog="Example: posekit train tracker video.mp4 --support labels.json "
    "--out runs/flies",
)
def train_tracker(
    *,
    inputs: Annotated[
        list[Path] | None,
        Argument(help="Unlabelled videos, images and folders to learn from as well."),
    ] = None,
    support: job_options.Supports = None,
    out: Annotated[Path, Option(help="The run's folder.")],
    start: Start = None,
    steps: options.Steps = None,
    recipe: Recipe = None,
    flip_pairs: FlipPairs = None,
    backbone: Backbone = None,
    seed: Annotated[int | None, Option(min=0, help="Of weights and samples.")] = None,
    assignments: options.Assignments = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    images: options.Images = None,
    device: options.Device = None,
) -> None:
    """Train a small, fast network for one project, from a few labelled pictures."""
    from posekit.media.inputs import list_inputs
    from posekit.poses.flips import parse_pairs
    from posekit.supports.reading import read_supports

    if not support:
        raise PosekitError("Give --support a file of labelled examples.")
    pairs = parse_pairs(flip_pairs) if flip_pairs else []
    skipped: list[Problem] = []
    labels = read_supports(support, images, skipped)
    unlabelled = list_inputs(inputs) if inputs else None

    from posekit.runtime.device import pick_device
    from posekit.runtime.runs import Run, training_recipe
    from posekit.tracking.model.runs import TrackerConfig
    from posekit.tracking.training import train
    from posekit.tracking.training.data import TrainingData
    from posekit.tracking.training.recipe import TrackerRecipe, usual_steps

    run, data = Run(out), TrainingData(labels, unlabelled, images, pairs)
    outcome = train.train_tracker(
        training_recipe(
            TrackerRecipe,
            recipe,
            assignments or (),
            model=TrackerConfig,
            default="tracker",
            resumed=run if resume else None,
            defaults={"steps": usual_steps(len(data.pictures), going_on=bool(start))},
            steps=steps,
            seed=seed,
            backbone=backbone,
        ),
        data,
        run,
        device=pick_device(device),
        resume=resume,
        overwrite=overwrite,
        start=Run(start) if start else None,
    )
    progress = outcome.progress
    console.stop_if_interrupted(progress.interrupted, progress.step, run.folder)
    show_outcome(outcome)
    model = command_line("--model", run.folder)
    console.say(f"Use it with: posekit track VIDEO {model} --out FILE")
    console.finish(skipped + (unlabelled.problems if unlabelled else []))


def show_outcome(outcome: "TrainingOutcome") -> None:
    state, config = outcome.state, outcome.config
    if held := state.held_out:
        console.say(
            f"Error on held-out labels: median {held.median:.1f} px, mean "
            f"{held.mean:.1f} px. It found {held.found} of {held.animals} animal(s) in "
            f"those {held.pictures} picture(s). This was at step {held.step}, after "
            "which it learnt from them too."
        )
        if held.keypoints:
            worst = sorted(held.keypoints, key=lambda own: -own[1])
            listed = ", ".join(f"{name} {error:.1f}" for name, error in worst)
            console.say(f"Mean error of each keypoint, in px: {listed}.")
        if outcome.flattered:
            console.say(
                "The earlier run may have seen them, which flatters that error."
            )
    else:
        console.say(
            "No labels could be held out to measure on. Label a second picture."
        )
    if count := sum(len(own.animals) for own in state.pseudo_labels.values()):
        helped = f"helped with {state.taught}" if state.taught else "was not used"
        console.say(
            f"It also learnt from {count} animal(s) that it labelled itself. The "
            f"few-shot model {helped}."
        )
    if any(len(geometry.identities) > 1 for geometry in config.geometries):
        console.say(
            "It tells the individuals apart by their looks."
            if config.knows_identities
            else "The individuals look too alike to tell apart, so tracks go by motion."
        )
