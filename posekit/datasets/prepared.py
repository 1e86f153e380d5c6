"""What prepared folders share: a format version, label names and linked images."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from posekit.errors import PosekitError, check_format_version
from posekit.files import atomic_path, write_json
from posekit.formats.text import read_json
from posekit.poses.labels import Instance, box_around

FORMAT_VERSION = 1
UNSPLIT = "annotations.json"

_MARKER = "prepared.json"


def labels_file(path: str | Path, part: str) -> Path:
    """The labels of people that `--data` means.

    Args:
        path: A label file, which is returned as it is, or a folder.
        part: "train" or "val". A folder's `annotations.json` serves as both.
    """
    path = Path(path)
    check_version(path)
    for name in (f"{part}.json", UNSPLIT):
        if (path / name).is_file():
            return path / name
    if (path / _MARKER).is_file():
        raise PosekitError(
            f"{path} has neither {part}.json nor {UNSPLIT}. Prepare it again with "
            "that part of the dataset, or give --data a label file."
        )
    return path


def check_version(folder: Path) -> None:
    """Refuse a folder that a newer posekit prepared. Any other folder passes."""
    if (marker := folder / _MARKER).is_file():
        content = read_json(marker)
        found = content.get("format_version") if isinstance(content, dict) else None
        check_format_version(marker, found, FORMAT_VERSION)


def write_version(folder: Path, dataset: str) -> None:
    write_json(folder / _MARKER, {"format_version": FORMAT_VERSION, "dataset": dataset})


def place_file(source: Path, target: Path, *, copy: bool) -> None:
    """Link `target` to `source`, or copy it if asked or if links are not allowed."""
    if target.is_file() and not target.is_symlink() and target.samefile(source):
        return  # The dataset is being prepared where it lies.
    with atomic_path(target) as scratch:
        if not copy:
            with suppress(OSError):
                scratch.symlink_to(source.resolve())
        if not scratch.is_symlink():
            shutil.copyfile(source, scratch)


def reference_pose(points: np.ndarray, labelled: np.ndarray) -> Instance:
    """An estimator's pose as a label.

    With no mask to measure, its area is that of its joints' extent, as COCO gives
    to results.
    """
    _, _, width, height = box_around(points[labelled], margin=0)
    return Instance(points.round(2), 2 * labelled, area=round(width * height, 2))
