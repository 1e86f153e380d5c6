"""Mending who is who in reviewed results: a swap of two tracks, or a broken one."""

from collections.abc import Callable

from posekit.errors import PosekitError
from posekit.formats.common.values import has_predictions
from posekit.metrics.predictions import pair_instances
from posekit.web.label_file import is_shown
from posekit.web.pictures import PictureFile
from posekit.web.records import InstanceRecord, Version, track_of
from posekit.web.renamings import TrackRenaming
from posekit.web.review import Review

_Rename = Callable[[int, list[InstanceRecord]], list[str | None]]


def swap_tracks(review: Review, index: int, one: str, other: str) -> str:
    """Swap two names from here up to the next labelled frame, and say how far that is.

    The end is fixed now. Otherwise accepting a mended frame would unmend the rest.
    """
    project, file = review.project, _video(review, index, one, other)
    labelled = [*project.accepted(), *_drawn(review)]
    stop = min((at for at in labelled if index < at <= file.last), default=None)
    last = file.last if stop is None else stop - 1
    _record(review, index, index, last, {one: other, other: one})

    def like_the_results(at: int, records: list[InstanceRecord]) -> list[str | None]:
        # The person may have swapped this frame's names by hand already.
        sizes = {c.id: c.num_keypoints for c in project.categories}
        own = [record.instance(sizes[record.category]) for record in records]
        found = review.instances(review.entries[at]) if at in review.entries else []
        names = {
            a: track_of(b)
            for a, b in pair_instances(list(filter(is_shown, own)), found)
        }
        pairs = [(r.track, names.get(i)) for r, i in zip(records, own, strict=True)]
        if (one, other) not in pairs and (other, one) not in pairs:
            return [record.track for record in records]
        return [{one: other, other: one}.get(r.track or "", r.track) for r in records]

    _rename_versions(review, index, last, like_the_results)
    end = "the end" if stop is None else f"frame {stop - file.first}, which is labelled"
    return f"Swapped from frame {index - file.first} up to {end}."


def join_tracks(review: Review, index: int, track: str, name: str) -> str:
    """Call a track by another name throughout its video, in the labels too."""
    project, file = review.project, _video(review, index, track, name)
    scores, frames = review.track_scores(), range(file.first, file.last + 1)
    both = scores.get(track, {}).keys() & scores.get(name, {}).keys()
    for at in _worked_on(review, file.first, file.last):
        version = project.version(project.pictures.key(at))
        both.discard(at)  # The person's version counts.
        for records in (version.label, version.draft):
            if {track, name} <= {record.track for record in records or []}:
                both.add(at)
    if clashes := sorted(at for at in both if at in frames):
        raise PosekitError(
            f"Both are in frame {clashes[0] - file.first}, so they are two animals. If "
            "they changed places, swap them from that place on."
        )
    _record(review, index, file.first, file.last, {track: name})

    def renamed(_: int, records: list[InstanceRecord]) -> list[str | None]:
        return [name if record.track == track else record.track for record in records]

    _rename_versions(review, file.first, file.last, renamed)
    return "They are now one track throughout the video."


def _video(review: Review, index: int, one: str, other: str) -> PictureFile:
    file = review.project.pictures.file(index)
    if file.frames is None or index not in review.entries or one == other:
        raise PosekitError("This needs two tracks, in a frame that the results have.")
    return file


def _drawn(review: Review) -> list[int]:
    """The frames in which the results hold the labels that they were made from."""
    if not has_predictions(review.results):
        return []
    entries = review.entries.items()
    return [at for at, own in entries if any(not i.predicted for i in own.instances)]


def _record(
    review: Review, index: int, first: int, last: int, names: dict[str, str]
) -> None:
    project, start = review.project, review.project.pictures.file(index).first
    renaming = TrackRenaming(
        results=review.id,
        file_name=review.entries[index].file_name,
        first=first - start,
        last=last - start,
        names=names,
    )
    project.put_renamings(project.renamings.with_tracks(renaming))


def _worked_on(review: Review, first: int, last: int) -> list[int]:
    project = review.project
    own = {*project.accepted(), *project.indices(project.drafts)}
    return sorted(at for at in own if first <= at <= last)


def _rename_versions(review: Review, first: int, last: int, rename: _Rename) -> None:
    project = review.project
    for at in _worked_on(review, first, last):
        key = project.pictures.key(at)
        old = project.version(key)
        label, draft = (
            records
            and [
                record.model_copy(update={"track": track})
                for record, track in zip(records, rename(at, records), strict=True)
            ]
            for records in (old.label, old.draft)
        )
        project.save(key, old.revision(), Version(label=label, draft=draft))
