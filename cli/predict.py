"""`posekit predict`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from posekit.errors import PosekitError
from posekit.files import refuse_overwrite, refuse_same_file
from posekit.runtime.processes import is_main

from . import console, options
from . import keypoint_options as shared

if TYPE_CHECKING:
    from posekit.gencape.support_check import SupportCheck
    from posekit.poses import Box

commands = typer.Typer()

_FINDING, _VIDEO, _REVIEW = "Finding objects", "Video", "Review"
_KEYPOINTS_LISTED = 30


@commands.command(
    "predict",
    epilog="Example: posekit predict photos/ --support labels.json --out found.json "
    "--overlay overlays",
)
def predict(
    support: shared.Support,
    out: Annotated[Path, Option(help="The labels to write: .json is COCO.")],
    inputs: Annotated[
        list[Path] | None, Argument(help="Images, folders and videos.")
    ] = None,
    to: Annotated[
        str | None, Option(help="The label format, if not the suffix's.")
    ] = None,
    images: options.Images = None,
    overwrite: options.Overwrite = False,
    min_score: Annotated[
        float, Option(min=0, max=1, help="Leave points with a lower score unlabelled.")
    ] = 0.0,
    boxes: Annotated[
        Path | None,
        Option(
            help="A COCO file that gives the images and their boxes.",
            rich_help_panel=_FINDING,
        ),
    ] = None,
    search: Annotated[
        bool,
        Option(
            "--search/--no-search",
            help="Without a search, the whole image or --roi is the box.",
            rich_help_panel=_FINDING,
        ),
    ] = True,
    max_instances: Annotated[
        str,
        Option(
            metavar="N|auto",
            help="How many to find per category.",
            rich_help_panel=_FINDING,
        ),
    ] = "1",
    min_match: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="The least match that counts as the object; 0 always answers.",
            rich_help_panel=_FINDING,
        ),
    ] = None,
    roi: Annotated[
        str | None,
        Option(metavar="X,Y,W,H", help="Look only here.", rich_help_panel=_FINDING),
    ] = None,
    flip_pairs: Annotated[
        str | None,
        Option(
            metavar="A:B,C:D",
            help="Keypoints that swap in a mirror, beyond left and right.",
            rich_help_panel=_FINDING,
        ),
    ] = None,
    every: Annotated[
        int, Option(min=1, help="Label every Nth frame.", rich_help_panel=_VIDEO)
    ] = 1,
    smooth: Annotated[
        int,
        Option(
            min=0,
            max=100,
            help="Smooth over N frames on either side.",
            rich_help_panel=_VIDEO,
        ),
    ] = 0,
    table: Annotated[
        Path | None,
        Option(
            help="Write x, y and likelihood per frame as CSV.", rich_help_panel=_VIDEO
        ),
    ] = None,
    save_frames: Annotated[
        Path | None,
        Option(
            help="Save the frames here, and name them in --out.", rich_help_panel=_VIDEO
        ),
    ] = None,
    overlay: Annotated[
        Path | None,
        Option(help="A folder for drawn images and videos.", rich_help_panel=_REVIEW),
    ] = None,
    report: Annotated[
        Path | None,
        Option(help="An HTML page with the worst first.", rich_help_panel=_REVIEW),
    ] = None,
    model: shared.Model = "default",
    quality: shared.Quality = None,
    backbone: shared.Backbone = None,
    rotations: shared.Rotations = None,
    mirror: shared.Mirror = None,
    cache: shared.Cache = None,
    batch_size: shared.BatchSize = None,
    device: options.Device = None,
    precision: options.Precision = "auto",
) -> None:
    """Find the supports' keypoints in images and videos.

    An interrupted job goes on where it stopped when you run the same command again.
    """
    from posekit.formats import output_format, read_boxes, read_labels, write_labels
    from posekit.formats.deeplabcut import write_frame_table
    from posekit.gencape.examples import read_examples
    from posekit.gencape.labelling import frames, sources
    from posekit.poses import LabelSet
    from posekit.poses.flips import parse_pairs

    most, region = _parse_most(max_instances), _parse_roi(roi)
    pairs = parse_pairs(flip_pairs) if flip_pairs else []
    if boxes and (region or most != 1 or min_match is not None):
        raise PosekitError(
            "--boxes gives the objects; drop --roi, --max-instances and --min-match."
        )
    to = output_format(out, to)
    files = [path for path in inputs or [] if not path.is_dir()]
    refuse_same_file([support, boxes, *files], [out, table, report])
    progress = out.with_name(f".{out.name}.progress")
    # What an interrupted job left beside its labels is its own to replace.
    for path in filter(None, [out] if progress.exists() else [out, table, save_frames]):
        refuse_overwrite(path, overwrite)
    supports = read_labels(support, images)
    categories, matched = list(read_examples(supports, images)), None
    if boxes:
        given = read_boxes(boxes, images)
        source, matched = sources.list_boxes(
            given, categories, inputs or [], images, [overlay, save_frames]
        )
        categories = [
            replace(c, id=i, name=given.category(i).name) for i, c in matched.items()
        ]
    else:
        source = sources.list_inputs(inputs or [], every, [overlay, save_frames])

    from posekit.gencape.labelling.job import Job, JobSettings
    from posekit.gencape.predictor import KeypointPredictor
    from posekit.viz.pictures import write_pictures

    predictor = KeypointPredictor.from_pretrained(
        model,
        quality=quality,
        backbone=backbone,
        rotations=rotations,
        mirror=mirror,
        device=device,
        precision=precision,
        batch_size=batch_size,
        cache=cache,
    )
    predictor.set_supports(supports, images=images, flip_pairs=pairs)
    _show_checks(predictor.check_supports())
    settings = JobSettings(
        search=search,
        max_instances=most,
        min_match=min_match,
        roi=region,
        min_score=min_score,
        smooth=smooth,
    )
    job = Job(predictor, source, settings, matched)
    with job.results(progress) as entries:
        if not is_main():
            return
        if overlay or report:
            write_pictures(
                source.pictures(entries),
                len(entries),
                categories,
                overlay=overlay,
                report=report,
                every=every,
            )
        placed = frames.located(source, entries, save_frames)
        if table:
            write_frame_table(LabelSet(categories, entries), table)
        write_labels(LabelSet(categories, placed), out, to)
        counts = [len(entry.instances) for entry in entries]
    console.say(f"Wrote {sum(counts)} instance(s) in {len(counts)} picture(s) to {out}")
    if job.searching and (empty := counts.count(0)):
        console.say(
            f"Nothing was found in {empty}. A lower --min-match accepts weaker finds."
        )
    console.finish(job.skipped)


def _parse_most(text: str) -> int | Literal["auto"]:
    if text == "auto":
        return "auto"
    if not text.isdecimal() or int(text) < 1:
        raise PosekitError(
            f"--max-instances is 'auto' or a number from 1, not '{text}'."
        )
    return int(text)


def _parse_roi(text: str | None) -> "Box | None":
    if text is None:
        return None
    try:
        left, top, width, height = map(float, text.split(","))
    except ValueError:
        left = top = width = height = 0
    if not (width > 0 and height > 0 and abs(left + top + width + height) < 1e9):
        raise PosekitError(f"--roi is LEFT,TOP,WIDTH,HEIGHT in pixels, not '{text}'.")
    return left, top, width, height


def _show_checks(checks: Sequence["SupportCheck"]) -> None:
    for check in checks:
        rows = check.by_keypoint()
        title = f"{check.category.name}: leave-one-out error"
        if len(rows) > _KEYPOINTS_LISTED:
            title += f" (the worst {_KEYPOINTS_LISTED})"
            rows = sorted(rows, key=lambda row: -row[2])[:_KEYPOINTS_LISTED]
        console.show_table(title, ["Keypoint", "Mean, pixels", "Mean, % of box"], rows)
        for image, names in check.suspects:
            console.warn(
                f"The support {image} disagrees with the others on "
                f"{', '.join(names[:8])}"
                f"{' and more' if names[8:] else ''}. Check its labels."
            )
