"""What the page can ask about the results under review."""

from dataclasses import asdict
from typing import Literal

from flask import Blueprint, request

from posekit.errors import PosekitError
from posekit.io.paths import natural_key
from posekit.web.corrected import result_formats, save_corrected
from posekit.web.identities import join_tracks, swap_tracks
from posekit.web.opening import Opened
from posekit.web.records import Record
from posekit.web.rerun import Rerun
from posekit.web.review import Review
from posekit.web.routes import FormatChoice, Json
from posekit.web.undo import UndoSteps

_MOST_COLUMNS = 2000  # of a track's strip


class _TrackChange(Record):
    kind: Literal["swap", "join"]
    at: int
    track: str
    other: str


def review_routes(opened: Opened, steps: UndoSteps, rerun: Rerun) -> Blueprint:
    page = Blueprint("review", __name__)

    def review() -> Review:
        if opened.review is None:
            raise PosekitError("No results are under review.")
        return opened.review

    @page.get("/api/review")
    def describe() -> Json:
        own = review()
        return {
            "id": own.id,
            "name": own.results.name,
            "stretches": [asdict(stretch) for stretch in own.stretches],
            "strips": _strips(own),
            "formats": {format.name: format.title for format in result_formats()},
        }

    @page.post("/api/tracks")
    def tracks() -> Json:
        sent = _TrackChange.model_validate(request.json)
        change = swap_tracks if sent.kind == "swap" else join_tracks
        with steps.step() as step:
            said = change(review(), sent.at, sent.track, sent.other)
        return {"step": step, "said": said}

    @page.post("/api/corrected")
    def corrected() -> Json:
        sent = FormatChoice.model_validate(request.json)
        paths, notes = save_corrected(review(), sent.format)
        return {"path": ", ".join(map(str, paths)), "notes": notes}

    @page.post("/api/rerun")
    def run_again() -> Json:
        rerun.start()
        return {}

    @page.post("/api/stop")
    def stop() -> Json:
        rerun.stop()
        return {}

    return page


def _strips(review: Review) -> list[Json]:
    """For each track and column, the lowest score; -1 in a gap; None with no result.

    The lowest, so that one bad frame is not averaged away.
    """
    total = len(review.project.pictures)
    columns, flags = min(total, _MOST_COLUMNS), list(review.track_flags())
    strips = []
    for track, scores in sorted(
        review.track_scores().items(), key=lambda own: natural_key(own[0])
    ):
        lowest: dict[int, float] = {}
        for index in review.entries:
            column, score = index * columns // total, round(scores.get(index, -1), 2)
            lowest[column] = min(lowest.get(column, score), score)
        strips.append(
            {
                "track": track or None,
                "scores": [lowest.get(column) for column in range(columns)],
                "flags": sorted({index for own, index in flags if own == track}),
            }
        )
    return strips
