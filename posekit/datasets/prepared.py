"""What prepared folders share: a format version, and the names of their labels."""

from pathlib import Path

from posekit.errors import PosekitError, check_format_version
from posekit.files import write_json
from posekit.formats.text import read_json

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
