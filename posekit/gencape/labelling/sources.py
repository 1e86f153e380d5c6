"""The pictures of a job: image files, the frames of videos, or a box file's images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from posekit.errors import PosekitError
from posekit.formats.images import ImageFinder, list_images, read_image
from posekit.formats.video import is_video, read_frames, video_info
from posekit.poses import Category, ImageEntry, LabelSet
from posekit.runtime.prefetch import prefetched


@dataclass(frozen=True)
class Item:
    """One picture to label. A box file's entry holds its boxes as instances."""

    entry: ImageEntry
    stamp: str
    """The file's size and time, by which a resumed job sees that it has changed."""

    @property
    def name(self) -> str:
        frame = self.entry.frame
        return self.entry.file_name + ("" if frame is None else f", frame {frame}")


@dataclass
class Source:
    """Pictures in order, with a line for each input that could not be listed."""

    items: list[Item]
    skipped: list[str]
    finder: ImageFinder | None = None

    def load(self, entry: ImageEntry) -> np.ndarray:
        if self.finder is not None:
            return self.finder.load(entry)
        return read_image(entry.file_name)

    def pictures(
        self, entries: Sequence[ImageEntry]
    ) -> Iterator[tuple[ImageEntry, np.ndarray]]:
        """The entries with their pixels, read ahead."""
        return zip(
            entries,
            prefetched(lambda read: read(), self.readers(entries), 4),
            strict=True,
        )

    def readers(
        self, entries: Sequence[ImageEntry]
    ) -> Iterator[Callable[[], np.ndarray]]:
        """For each entry a function that gives its pixels, or raises PosekitError.

        A video is decoded here, once and in order; images are left for threads.
        """
        for video, group in groupby(
            entries, lambda e: e.frame is not None and e.file_name
        ):
            if not video or self.finder is not None:
                yield from (partial(self.load, entry) for entry in group)
            else:
                yield from _frame_readers(video, [entry.frame or 0 for entry in group])


def list_inputs(
    inputs: Sequence[Path], every: int = 1, leave_out: Sequence[Path | None] = ()
) -> Source:
    """Images, folders of them, and every `every`-th frame of videos.

    Args:
        leave_out: The job's own output folders, which may lie inside an input.
    """
    outputs = [folder.resolve() for folder in leave_out if folder]
    source, seen = Source([], []), set()
    for given in inputs:
        if not given.exists():
            raise PosekitError(f"{given} does not exist.")
        _refuse_among(given, outputs)
        paths = [given]
        if given.is_dir():
            paths = [
                p
                for p in list_images(given)
                if not any(map(p.resolve().is_relative_to, outputs))
            ]
            if not paths:
                raise PosekitError(
                    f"{given} holds no images. Name a video by its file."
                )
        for path in paths:
            if path.absolute() not in seen:
                seen.add(path.absolute())
                _add(source, path, every)
    if not source.items:
        raise PosekitError(
            source.skipped[0]
            if source.skipped
            else "Give an image, a folder or a video."
        )
    return source


def list_boxes(
    boxes: LabelSet,
    categories: Sequence[Category],
    inputs: Sequence[Path],
    images: Path | None,
    outputs: Sequence[Path | None] = (),
) -> tuple[Source, dict[int, Category]]:
    """A box file's images, and the supports' category for each of its category ids.

    A folder among `inputs` is where the images lie; files narrow the job to themselves.
    """
    for given in inputs:
        if not given.exists():
            raise PosekitError(f"{given} does not exist.")
    folders = [images, *(given if given.is_dir() else given.parent for given in inputs)]
    finder = max(
        (ImageFinder(boxes, folder) for folder in dict.fromkeys(folders)),
        key=lambda finder: sum(map(finder.exists, boxes.images[:100])),
    )
    named = (
        {given.resolve() for given in inputs}
        if all(p.is_file() for p in inputs)
        else set()
    )
    matched = _match_categories(boxes, categories)
    taken = [folder.resolve() for folder in outputs if folder]
    source, unmatched = Source([], [], finder), set()
    for entry in boxes.images:
        path = finder.find(entry)
        if named and (path is None or path.resolve() not in named):
            continue
        if path is not None:
            _refuse_among(path, taken)
        unmatched |= {i.category_id for i in entry.instances} - matched.keys()
        kept = [
            instance for instance in entry.instances if instance.category_id in matched
        ]
        source.items.append(Item(replace(entry, instances=kept), _stamp(path)))
    if not source.items:
        raise PosekitError(f"{boxes.name} lists none of the images given.")
    source.skipped = [
        f"The boxes of '{boxes.category(i).name}', which the supports do not show."
        for i in sorted(unmatched)
    ]
    return source, matched


def _match_categories(
    boxes: LabelSet, categories: Sequence[Category]
) -> dict[int, Category]:
    """Pair by name; failing all names, by id; failing that, the only two."""
    used = [
        boxes.category(i) for i in sorted({i.category_id for _, i in boxes.instances()})
    ]
    if not used:
        raise PosekitError(f"{boxes.name} holds no boxes.")
    by_name = {}
    for own in used:
        if alike := [c for c in categories if c.name.casefold() == own.name.casefold()]:
            by_name[own.id] = next((c for c in alike if c.id == own.id), alike[0])
    by_id = {own.id: c for own in used for c in categories if c.id == own.id}
    lone = {used[0].id: categories[0]} if len(used) == len(categories) == 1 else {}
    if matched := by_name or by_id or lone:
        return matched
    raise PosekitError(
        f"{boxes.name} has boxes of {', '.join(c.name for c in used)}, but the "
        "supports "
        f"show {', '.join(c.name for c in categories)}. "
        "Give the categories the same names."
    )


def _refuse_among(given: Path, outputs: list[Path]) -> None:
    folder = given if given.is_dir() else given.parent
    if outputs and not is_video(given) and folder.resolve() in outputs:
        raise PosekitError(
            f"Writing pictures into {folder} could replace the inputs there. "
            "Choose another folder."
        )


def _add(source: Source, path: Path, every: int) -> None:
    frames: Sequence[int | None] = [None]
    if is_video(path):
        try:
            frames = range(0, video_info(path).frames, every)
        except PosekitError as error:
            source.skipped.append(str(error))
            return
    stamp = _stamp(path)
    for frame in frames:
        source.items.append(
            Item(ImageEntry(len(source.items) + 1, str(path), frame=frame), stamp)
        )


def _stamp(path: Path | None) -> str:
    if path is None or not path.exists():
        return ""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _frame_readers(video: str, wanted: list[int]) -> Iterator[Callable[[], np.ndarray]]:
    step = int(np.gcd.reduce(np.diff(wanted))) if len(wanted) > 1 else 1
    frames, failure = read_frames(video, step, wanted[0]), None
    for number in wanted:
        try:
            pixels = next((pixels for index, pixels in frames if index == number), None)
        except PosekitError as error:
            pixels, failure = None, str(error)
        yield partial(
            _given, pixels, failure or f"{video} has fewer frames than it declares."
        )


def _given(pixels: np.ndarray | None, failure: str) -> np.ndarray:
    if pixels is None:
        raise PosekitError(failure)
    return pixels
