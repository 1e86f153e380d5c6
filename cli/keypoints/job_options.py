"""The options that `predict` and `track` share, and running the job that they plan."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from posekit.errors import PosekitError
from posekit.io.commands import command_line

from .. import console, options

if TYPE_CHECKING:
    from posekit.labelling.plan import JobPlan
    from posekit.poses import Box, Category
    from posekit.poses.predictor import Predictor

FINDING, VIDEO, REVIEW = "Finding objects", "Video", "Review"

Inputs = Annotated[list[Path] | None, Argument(help="Images, folders and videos.")]
Supports = Annotated[
    list[Path] | None,
    Option(
        "--support",
        metavar="LABELS",
        help="Labelled examples, in any label format. May be repeated.",
    ),
]


def in_panel(panel: str, help: str, **rules: Any) -> Any:
    return Option(help=help, rich_help_panel=panel, **rules)


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """A command takes these as one parameter, and is decorated with `spliced`."""

    out: Annotated[
        str,
        Option(
            metavar="FILE|DIR",
            help="The file to write (.json is COCO), or a folder for one per video.",
        ),
    ]
    to: Annotated[
        str | None,
        Option(help="The format, if not the suffix's: as in `posekit convert`."),
    ] = None
    images: options.Images = None
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the outputs that exist.")
    ] = False
    min_score: Annotated[
        float, Option(min=0, max=1, help="Leave points with a lower score unlabelled.")
    ] = 0.0
    max_instances: Annotated[
        str | None,
        in_panel(
            FINDING,
            "How many to find per category. By default 1, or auto with a tracker.",
            metavar="N|auto",
        ),
    ] = None
    roi: Annotated[
        str | None,
        in_panel(
            FINDING,
            "Look only in this box: left, top, width, height.",
            metavar="X,Y,W,H",
        ),
    ] = None
    every: Annotated[int, in_panel(VIDEO, "Label every Nth frame.", min=1)] = 1
    start: Annotated[
        int, in_panel(VIDEO, "The first frame to label, counted from 0.", min=0)
    ] = 0
    end: Annotated[int | None, in_panel(VIDEO, "Stop before this frame.", min=1)] = None
    smooth: Annotated[
        int,
        in_panel(
            VIDEO,
            "Smooth jitter over N frames on either side. 0 gives the raw points.",
            min=0,
            max=100,
        ),
    ] = 7
    table: Annotated[
        Path | None, in_panel(VIDEO, "Write x, y and likelihood per frame as CSV.")
    ] = None
    save_frames: Annotated[
        Path | None, in_panel(VIDEO, "Save the frames here, and name them in --out.")
    ] = None
    overlay: Annotated[
        Path | None, in_panel(REVIEW, "A folder for drawn images and videos.")
    ] = None
    report: Annotated[
        Path | None, in_panel(REVIEW, "An HTML page with the worst first.")
    ] = None
    flags: Annotated[
        Path | None, in_panel(REVIEW, "List the doubtful frames in this CSV file.")
    ] = None

    def plan(
        self,
        inputs: Sequence[Path] | None,
        supports: Sequence[Path] | None,
        *,
        tracking: bool = False,
        boxes: Path | None = None,
        categories: Sequence["Category"] = (),
        **own: Any,
    ) -> "JobPlan":
        """Check the job, and list its pictures.

        Args:
            tracking: Whether the command is `posekit track`.
            categories: Those of a tracker that `posekit predict` was given.
            own: The `JobSettings` that only `posekit predict` has.
        """
        from posekit.labelling.plan import JobSettings, plan_job
        from posekit.results.outputs import Outputs
        from posekit.results.targets import names_a_folder

        by_tracker = tracking or (categories and own["search"] and not boxes)
        usual = "auto" if by_tracker else "1"
        most = _parse_most(usual if self.max_instances is None else self.max_instances)
        own |= {"max_instances": most, "roi": _parse_roi(self.roi)}
        settings = JobSettings(**self._shared_with(JobSettings, **own))
        outputs = Outputs(
            **self._shared_with(Outputs, out=Path(self.out)),
            per_video=names_a_folder(self.out, self.to, tracking=tracking),
            tracking=tracking,
        )
        return plan_job(
            inputs or [],
            supports or [],
            settings,
            outputs,
            boxes=boxes,
            images_dir=self.images,
            categories=categories,
        )

    def _shared_with(self, kind: type, **changed: Any) -> dict[str, Any]:
        """The options that the dataclass `kind` has under the same names."""
        return {
            k: v for k, v in vars(self).items() if k in kind.__annotations__
        } | changed


def spliced(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter in that parameter's place."""
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(each.annotation).parameters
        for name, each in own.items()
        if isinstance(each.annotation, type) and is_dataclass(each.annotation)
    }
    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in groups.get(name, {name: own[name]}).values()
    ]

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = own[name].annotation(**{key: given.pop(key) for key in group})
        command(**given)

    vars(gathered)["__signature__"] = inspect.Signature(parameters)
    gathered.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathered


def run(predictor: "Predictor", plan: "JobPlan", advice: str = "") -> None:
    """Run the job and say what it wrote. The exit status is 1 if it skipped inputs.

    Args:
        advice: What to try if some pictures turn out empty.
    """
    from posekit.labelling.run import run_job

    done = run_job(predictor, plan)
    outputs, written = plan.outputs, done.written
    place = ", ".join(map(str, written)) if len(written) < 5 else outputs.out
    if done.kept:
        console.say(
            f"{done.kept} video(s) have their results in {outputs.out} already."
        )
    if done.pictures:
        console.say(
            f"Wrote {done.instances} instance(s) in {done.pictures} picture(s) "
            f"to {place}"
        )
    if done.labelled:
        console.say(f"{done.labelled} of them keep the supports' own labels.")
    if done.empty:
        console.say(f"Nothing was found in {done.empty} of them. {advice}".strip())
    if done.flagged:
        listed = "--flags FILE.csv lists them"
        listed = f"they are listed in {outputs.flags}" if outputs.flags else listed
        console.say(f"{done.flagged} of them look doubtful; {listed}.")
    if len(done.videos) > 1:
        console.say(
            f"{outputs.out / 'summary.csv'} has a row for each video. The worst:"
        )
        for name in sorted(done.videos, key=lambda name: -done.videos[name].doubt)[:3]:
            row = done.videos[name]
            console.say(
                f"  {name}: {row.sure:.0%} of points sure, {row.lost_frames} lost "
                f"frame(s), {row.flags} flag(s)"
            )
    if written:
        console.say(f"To review and correct: {_review_command(plan, written)}")
    console.finish(done.skipped)


def _review_command(plan: "JobPlan", written: Sequence[Path]) -> str:
    found = written[0] if plan.outputs.per_video else written[-1]
    own = plan.supports and plan.supports.source
    words: list[str | Path] = ["--labels", own, "--review"] if own else ["--labels"]
    images: list[str | Path] = ["--images", plan.images_dir] if plan.images_dir else []
    return command_line("posekit", "label", *words, found, *images)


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
