"""`posekit predict`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from posekit.errors import PosekitError

from .. import console
from . import job_options
from . import keypoint_options as shared
from .job_options import FINDING, REVIEW, in_panel

if TYPE_CHECKING:
    from posekit.gencape.supports.checks import SupportCheck

commands = typer.Typer()

_KEYPOINTS_LISTED = 30

Boxes = Annotated[
    Path | None, in_panel(FINDING, "A COCO file that gives the images and their boxes.")
]
Search = Annotated[
    bool, in_panel(FINDING, "Without a search, the whole image or --roi is the box.")
]
MinMatch = Annotated[
    float | None,
    in_panel(FINDING, "The least match that counts; 0 takes any.", min=0, max=1),
]
FlipPairs = Annotated[
    str | None,
    in_panel(
        FINDING,
        "Keypoints that swap in a mirror, beyond left and right.",
        metavar="A:B,C:D",
    ),
]
Learn = Annotated[
    bool, in_panel(FINDING, "With one or two supports, first self-train on the inputs.")
]
Model = Annotated[
    str,
    Option(
        help="'default' or 'ridge', which are built in; a run; or a tracker's export."
    ),
]
Check = Annotated[
    bool, in_panel(REVIEW, "First show how well the supports predict each other.")
]


@commands.command(
    "predict",
    epilog="Example: posekit predict photos/ --support labels.json --out found.json "
    "--overlay overlays",
)
@job_options.spliced
def predict(
    *,
    inputs: job_options.Inputs = None,
    support: job_options.Supports = None,
    job: job_options.JobOptions,
    boxes: Boxes = None,
    search: Search = True,
    min_match: MinMatch = None,
    flip_pairs: FlipPairs = None,
    learn: Learn = False,
    check: Check = True,
    model: Model = "default",
    loading: shared.ModelOptions,
) -> None:
    """Find the supports' keypoints in images and videos.

    An interrupted job goes on where it stopped when you run the same command again.
    """
    from posekit.poses.flips import parse_pairs
    from posekit.tracking.model.stored import is_tracker

    plan_job = partial(
        job.plan, inputs, support, boxes=boxes, search=search, min_match=min_match
    )
    if is_tracker(model):
        tracker = loading.load_tracker(model, flip_pairs=flip_pairs)
        job_options.run(tracker, plan_job(categories=tracker.categories))
        return
    if not support:
        raise PosekitError("Give --support a file of labelled examples.")
    pairs = parse_pairs(flip_pairs) if flip_pairs else []
    plan = plan_job(learn=learn)
    assert plan.supports is not None
    predictor = loading.load(model)
    predictor.set_supports(plan.supports, images_dir=job.images, flip_pairs=pairs)
    if check:
        _show_checks(predictor.check_supports())
    job_options.run(predictor, plan, "A lower --min-match accepts weaker matches.")


def _show_checks(checks: Sequence["SupportCheck"]) -> None:
    for check in checks:
        rows = check.by_keypoint()
        title = f"{check.category.name}: leave-one-out error"
        if len(rows) > _KEYPOINTS_LISTED:
            title += f" (the worst {_KEYPOINTS_LISTED})"
            rows = sorted(rows, key=lambda row: -row[2])[:_KEYPOINTS_LISTED]
        console.show_table(title, ["Keypoint", "Mean, pixels", "Mean, % of box"], rows)
        for image, name, meant in check.misspelt:
            console.warn(f"Only the support {image} has '{name}'. Is it '{meant}'?")
        for image, names in check.suspects:
            console.warn(
                f"The support {image} disagrees with the others on "
                f"{', '.join(names[:8])}{' and more' if names[8:] else ''}. Check its "
                "labels; if they are right, label more pictures like it."
            )
