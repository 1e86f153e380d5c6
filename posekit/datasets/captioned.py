"""Human-Art and LAION-Human, to COCO files with a caption for each image."""

import os
import random
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Literal, TypeVar

from posekit.datasets.humansd import Row, read_mapping, read_people
from posekit.datasets.prepared import check_version, place_file, write_version
from posekit.errors import PosekitError
from posekit.files import refuse_overwrite, write_bytes
from posekit.formats import coco, read_poses
from posekit.formats.images import read_image
from posekit.formats.paths import is_file, name_parts
from posekit.poses import ImageEntry, LabelSet, coco17
from posekit.progress import progress_bar

Item = TypeVar("Item")
Layout = Literal["auto", "official", "humansd"]

SKIPPED_FILE = "skipped.txt"

_PARTS = {"train": "training", "val": "validation"}
_OFFICIAL = "annotations/{}_humanart.json"
_MAPPING = "mapping_file_{}.json"
_CHUNK = 256


@dataclass
class Report:
    """Images and people by part, and why each skipped image was skipped."""

    counts: dict[str, tuple[int, int]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)


def prepare_humanart(
    source: Path,
    out: Path,
    *,
    layout: Layout = "auto",
    copy: bool = False,
    overwrite: bool = False,
) -> Report:
    """Convert the official split. "auto" prefers the official labels to HumanSD's."""
    patterns = {"official": [_OFFICIAL], "humansd": [_MAPPING]}
    root, pattern = _find_root(source, patterns.get(layout, [_OFFICIAL, _MAPPING]))
    job = _Job(root, out, copy, overwrite)
    parts = {}
    for part, word in _PARTS.items():
        if not (path := root / pattern.format(word)).is_file():
            continue
        if pattern == _OFFICIAL:
            parts[part] = job.collect(job.from_labels, read_poses(path).images)
        else:
            parts[part] = job.collect_rows(read_mapping(path))
        for entry in parts[part]:
            # The folder spells a scenario the same way in both layouts.
            entry.extra["scenario"] = Path(entry.file_name).parent.name
    return job.write("humanart", parts)


def prepare_laion_human(
    source: Path,
    out: Path,
    *,
    train: int,
    val: int,
    seed: int = 0,
    copy: bool = False,
    overwrite: bool = False,
) -> Report:
    """Draw `train` and `val` usable images; with too few, keep their proportion."""
    root, pattern = _find_root(source, [_MAPPING], laion=True)
    job = _Job(root, out, copy, overwrite)
    rows = read_mapping(root / pattern.format(_PARTS["train"]))
    random.Random(seed).shuffle(rows)
    entries = job.collect_rows(rows, limit=train + val)
    held_out = round(len(entries) * val / (train + val))
    parts = {"train": entries[held_out:], "val": entries[:held_out]}
    return job.write("laion-human", parts)


def _find_root(
    source: Path, patterns: Sequence[str], laion: bool = False
) -> tuple[Path, str]:
    """The dataset's own folder, at or under `source`, and which layout it has."""
    below = ("Aesthetics_Human", "Laion/Aesthetics_Human") if laion else ("HumanArt",)
    for pattern in patterns:
        for root in (source / name for name in ("", *below)):
            if any((root / pattern.format(w)).is_file() for w in _PARTS.values()):
                return root.absolute(), pattern
    wanted = " or ".join(pattern.format(_PARTS["train"]) for pattern in patterns)
    raise PosekitError(
        f"There is no {wanted} in {source}. Give --source the folder {below[-1]}."
    )


class _Job:
    """Checks one dataset's images, links them into `out` and writes their labels."""

    def __init__(self, root: Path, out: Path, copy: bool, overwrite: bool) -> None:
        check_version(out)
        for part in _PARTS:
            refuse_overwrite(out / f"{part}.json", overwrite)
        self._root, self._out, self._copy = root, out, copy
        self._report = Report()

    def collect(
        self,
        convert: Callable[[Item], ImageEntry],
        items: Sequence[Item],
        limit: int | None = None,
    ) -> list[ImageEntry]:
        """The entries of the first `limit` usable items."""

        def attempt(item: Item) -> ImageEntry | str:
            try:
                return convert(item)
            except PosekitError as error:
                return str(error)

        limit = len(items) if limit is None else min(limit, len(items))
        entries: list[ImageEntry] = []
        remaining = iter(items)
        with (
            ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool,
            progress_bar(limit, "Checking images", "image") as bar,
        ):
            while chunk := list(islice(remaining, min(_CHUNK, limit - len(entries)))):
                for result in pool.map(attempt, chunk):
                    if isinstance(result, str):
                        self._report.skipped.append(result)
                    else:
                        entries.append(result)
                        bar.update()
        return entries

    def collect_rows(
        self, rows: list[Row], limit: int | None = None
    ) -> list[ImageEntry]:
        entries = self.collect(self._from_row, rows, limit)
        # Human-Art's keys are its official ids; LAION-Human's are not numbers.
        numeric = all(entry.extra["key"].isdecimal() for entry in entries)
        for number, entry in enumerate(entries, start=1):
            entry.id = int(entry.extra.pop("key")) if numeric else number
        return entries

    def from_labels(self, entry: ImageEntry) -> ImageEntry:
        size = self._size(entry.file_name)
        if size != (entry.width, entry.height):
            raise PosekitError(
                f"{entry.file_name} is {size[0]} x {size[1]} when upright, but was "
                f"annotated at {entry.width} x {entry.height}."
            )
        people = [replace(person, extra={}) for person in entry.instances]
        extra = {k: v for k, v in entry.extra.items() if k != "description"}
        return replace(entry, instances=people, extra=extra)

    def write(self, dataset: str, parts: dict[str, list[ImageEntry]]) -> Report:
        skipped = self._report.skipped
        if not any(parts.values()):
            cause = f" First cause: {skipped[0]}" if skipped else ""
            raise PosekitError(f"No image in {self._root} could be used.{cause}")
        self._place(entry for entries in parts.values() for entry in entries)
        write_version(self._out, dataset)
        lines = "".join(f"{message}\n" for message in skipped)
        write_bytes(self._out / SKIPPED_FILE, lines.encode(errors="replace"))
        for part, entries in parts.items():
            coco.write(LabelSet([coco17.PERSON], entries), self._out / f"{part}.json")
            people = sum(len(entry.instances) for entry in entries)
            self._report.counts[part] = len(entries), people
        return self._report

    def _from_row(self, row: Row) -> ImageEntry:
        size = self._size(row.image)
        people = read_people(self._find(row.pose), size)
        return ImageEntry(
            0, row.image, *size, people, row.prompt or None, extra={"key": row.key}
        )

    def _size(self, name: str) -> tuple[int, int]:
        # Decoded in full: the header of a download that broke off looks sound.
        height, width = read_image(self._find(name)).shape[:2]
        return width, height

    def _find(self, name: str) -> Path:
        """The file `name`, which may start with the dataset's folder or its parents."""
        parts = name_parts(name)
        if ".." in parts or ":" in name:
            raise PosekitError(f"'{name}' leads outside {self._root}.")
        for start in range(max(1, len(parts) - 1)):
            if is_file(path := self._root.joinpath(*parts[start:])):
                return path
        raise PosekitError(f"'{name}' is not in {self._root}.")

    def _place(self, entries: Iterable[ImageEntry]) -> None:
        for entry in entries:
            source = self._find(entry.file_name)
            name = source.relative_to(self._root).as_posix()
            entry.file_name = name.removeprefix("images/")
            place_file(source, self._out / "images" / entry.file_name, copy=self._copy)
