"""The file that says which generated image answers which entry of a dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from posekit.errors import PosekitError, check_format_version
from posekit.files import write_json
from posekit.formats.text import read_json

FILE_NAME = "manifest.json"
FORMAT_VERSION = 1


def write_manifest(
    folder: str | Path,
    files: Mapping[int, str | Path],
    *,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Write `folder`'s manifest, and return its path.

    Args:
        folder: Where the images are.
        files: From each entry's image id to its file, relative to `folder`.
        settings: How the images were made, for people to read.
    """
    path = Path(folder) / FILE_NAME
    images = [
        {"image_id": int(image_id), "file_name": Path(name).as_posix()}
        for image_id, name in files.items()
    ]
    content = {"format_version": FORMAT_VERSION, "settings": dict(settings or {})}
    write_json(path, {**content, "images": images})
    return path


def read_manifest(folder: str | Path) -> dict[int, str] | None:
    """From image id to file name relative to `folder`; None if it has no manifest."""
    path = Path(folder) / FILE_NAME
    if not path.is_file():
        return None
    content = read_json(path)
    rows = content.get("images") if isinstance(content, dict) else None
    if isinstance(content, dict) and "format_version" in content:
        check_format_version(path, content["format_version"], FORMAT_VERSION)
    if not isinstance(rows, list) or not all(map(_is_row, rows)):
        raise PosekitError(
            f"{path} is not a manifest from `posekit generate`: it needs a list "
            "`images`, each with an `image_id` and a `file_name`. Remove it to match "
            "the images by name."
        )
    return {row["image_id"]: row["file_name"] for row in rows}


def _is_row(row: object) -> bool:
    return (
        isinstance(row, dict)
        and isinstance(row.get("image_id"), int)
        and isinstance(row.get("file_name"), str)
    )
