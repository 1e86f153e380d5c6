"""UBC Fashion: clips of a turning model, to frames sorted into front, side and back.

The papers' own choice of frames is unpublished, so this selection is posekit's.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posekit.datasets.contact_sheet import spread, write_contact_sheet
from posekit.datasets.prepared import UNSPLIT, Marker, check_folder, prepared_dataset
from posekit.datasets.reference import reference_pose
from posekit.datasets.turning import sort_frames
from posekit.errors import PosekitError
from posekit.formats import read_poses
from posekit.formats.labels import coco
from posekit.formats.writing import save_poses
from posekit.io.output import Output
from posekit.io.paths import UniqueNames, walk_files
from posekit.io.problems import Problem
from posekit.media.images import write_image
from posekit.media.inputs import list_inputs
from posekit.media.video import VIDEO_SUFFIXES, read_frames
from posekit.people.facing import VIEWS, View, frontness
from posekit.people.lazy import Estimator, LazyEstimator
from posekit.people.media import estimate_media
from posekit.poses import ImageEntry, Instance, LabelSet, coco17
from posekit.progress import with_progress

_BORDERLINE, _OTHERS = 10, 30  # frames on a sheet


@dataclass
class UbcSummary:
    """Frames by view, as (written, available), and why any clip was left out."""

    frames: dict[View, tuple[int, int]]
    skipped: list[Problem]


@dataclass(frozen=True)
class _Clip:
    path: Path
    name: str  # Relative to the folder of videos.
    stem: str  # Unique among the clips.


@dataclass(frozen=True)
class _Frame:
    clip: _Clip
    number: int
    view: View
    person: Instance
    size: tuple[int | None, int | None]  # Of the picture that the pose was found in.


def prepare_ubc(
    videos: Path,
    out: Output,
    *,
    estimator: LazyEstimator,
    poses: Path | None = None,
    per_view: int,
    caption: str,
) -> UbcSummary:
    """Write frames, `annotations.json` and a contact sheet per view to `out`.

    Args:
        videos: A folder of clips, at any depth.
        out: From `ubc_output`. Estimated poses are kept in its `poses`, so an
            interrupted run goes on where it stopped, unless it is to overwrite.
        estimator: Loaded if a clip has no `CLIP.poses.json` beside it.
        poses: A folder with the `CLIP.poses.json` of every clip.
        per_view: The most frames to keep of each view.
        caption: The prompt for every frame, since the dataset has none.
    """
    clips = _list_clips(videos)
    if poses and not poses.is_dir():
        raise PosekitError(f"{poses} is not a folder. Check --poses.")
    ours = Output(out.path, overwrite=True)  # For what an unfinished run may have left.
    available: dict[View, list[_Frame]] = {view: [] for view in VIEWS}
    skipped = []
    for clip in clips:
        given = _given_poses(clip, poses)
        path = given or out.path / "poses" / f"{clip.stem}.poses.json"
        # Outside the `try`: a model that does not load is no fault of this clip.
        ready = given or (path.exists() and not out.overwrite)
        model = None if ready else estimator.model
        try:
            if model:
                _estimate(model, clip, ours.at(path))
            posed = _by_frame(read_poses(path))
        except PosekitError as error:
            skipped.append(Problem.skipped(clip.path, f"{clip.name}: {error}"))
            continue
        people = {
            number: max(image.instances, key=lambda person: person.score or 0)
            for number, image in posed.items()
        }
        for number, view in sort_frames(people).items():
            size = posed[number].width, posed[number].height
            available[view].append(_Frame(clip, number, view, people[number], size))

    chosen = [f for view in VIEWS for f in spread(available[view], per_view)]
    if chosen:  # From here on, the frames in `out` are ours.
        Marker(dataset="ubc").save(out.path)
    images = ours / "images"
    entries = _write_frames(chosen, images, caption, skipped)
    if not entries:
        cause = skipped[0] if skipped else "no pose has both shoulders and both hips."
        raise PosekitError(f"No frame in {videos} could be used. First cause: {cause}")
    counts = {}
    for view in VIEWS:
        own = [entry for entry in entries if entry.extra["view"] == view]
        pictures = {str(e.id): images.path / e.file_name for e in _shown(own, view)}
        write_contact_sheet(ours / f"contact_{view}.png", pictures)
        counts[view] = len(own), len(available[view])
    coco.write(LabelSet([coco17.PERSON], entries), out / UNSPLIT)
    _remove_other_frames(images.path, entries)
    return UbcSummary(counts, skipped)


def _shown(entries: list[ImageEntry], view: View) -> list[ImageEntry]:
    """A sheet's first row has the frames that are nearest to another view."""

    def width(entry: ImageEntry) -> float:
        return abs(frontness(entry.instances[0]) or 0)

    ranked = sorted(entries, key=width, reverse=view == "side")
    return ranked[:_BORDERLINE] + spread(ranked[_BORDERLINE:], _OTHERS)


def ubc_output(out: Path, overwrite: bool) -> Output:
    """The prepared folder, checked before any clip is downloaded."""
    check_folder(out, "ubc")
    folder = Output(out / UNSPLIT, overwrite).at(out)
    if not prepared_dataset(out):
        for view in VIEWS:
            (folder / "images" / view).check()
    return folder


def _list_clips(videos: Path) -> list[_Clip]:
    names = UniqueNames()
    clips = [
        _Clip(path, path.relative_to(videos).as_posix(), names.stem(path.name))
        for path in walk_files(videos, VIDEO_SUFFIXES)
    ]
    if not clips:
        raise PosekitError(
            f"There are no videos in {videos}. Give --videos the clips' folder, or "
            "fetch them with --download fashion_test.txt."
        )
    return clips


def _given_poses(clip: _Clip, folder: Path | None) -> Path | None:
    if folder is None:
        beside = clip.path.with_suffix(".poses.json")
        return beside if beside.exists() else None
    nested = (folder / clip.name).with_suffix(".poses.json")
    return nested if nested.exists() else folder / f"{clip.stem}.poses.json"


def _estimate(model: Estimator, clip: _Clip, output: Output) -> None:
    inputs = list_inputs([clip.path])
    found = estimate_media(model, inputs)
    if inputs.problems:
        raise PosekitError(inputs.problems[0].why)
    save_poses(found, output)


def _by_frame(poses: LabelSet) -> dict[int, ImageEntry]:
    """The entries that have people, by frame number."""
    entries = {}
    for position, image in enumerate(poses.images):
        # COCO results number their frames, and other lists just hold them in order.
        listed = image.id if "numbered" in poses.traits else position
        if image.instances:
            entries[listed if image.frame is None else image.frame] = image
    return entries


def _write_frames(
    frames: Sequence[_Frame], images: Output, caption: str, skipped: list[Problem]
) -> list[ImageEntry]:
    by_clip: dict[_Clip, dict[int, _Frame]] = defaultdict(dict)
    for frame in frames:
        by_clip[frame.clip][frame.number] = frame
    entries: list[ImageEntry] = []
    for clip, wanted in with_progress(by_clip.items(), "Writing frames", "clip"):
        faults: list[Problem] = []
        decoded = _decode(clip, wanted, faults)
        own = [_write_frame(*pair, images, caption) for pair in decoded]
        entries += [] if faults else own
        skipped += faults
    for number, entry in enumerate(entries, start=1):
        entry.id = number
    return entries


def _write_frame(
    frame: _Frame, rgb: np.ndarray, images: Output, caption: str
) -> ImageEntry:
    name = f"{frame.view}/{frame.clip.stem}_{frame.number:06d}.png"
    write_image(images / name, rgb)
    height, width = rgb.shape[:2]
    people = [reference_pose(frame.person.points, frame.person.labelled)]
    extra = {"view": frame.view, "video": frame.clip.name}
    return ImageEntry(0, name, width, height, people, caption, frame.number, extra)


def _decode(
    clip: _Clip, wanted: dict[int, _Frame], faults: list[Problem]
) -> Iterator[tuple[_Frame, np.ndarray]]:
    last = max(wanted)
    try:
        for number, rgb in read_frames(clip.path):
            if number in wanted:
                _check_size(wanted[number], rgb)
                yield wanted[number], rgb
            if number == last:
                return
        raise PosekitError(
            f"{clip.path} ends before frame {last}, which its poses name. They may be "
            "another clip's."
        )
    except PosekitError as error:
        faults.append(Problem.skipped(clip.path, error))


def _check_size(frame: _Frame, rgb: np.ndarray) -> None:
    height, width = rgb.shape[:2]
    if None not in frame.size and frame.size != (width, height):
        raise PosekitError(
            f"{frame.clip.path} is {width} x {height}, but its poses were found at "
            f"{frame.size[0]} x {frame.size[1]}. Estimate them on this clip."
        )


def _remove_other_frames(images: Path, entries: Sequence[ImageEntry]) -> None:
    """Those of an earlier run, and of clips that broke off."""
    kept = {images / entry.file_name for entry in entries}
    for view in VIEWS:
        for path in set((images / view).glob(f"*_{'[0-9]' * 6}.png")) - kept:
            path.unlink()
