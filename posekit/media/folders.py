"""What a folder stands for, when a user gives it as an input."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from posekit.errors import PosekitError
from posekit.io.paths import is_file, walk_files
from posekit.io.problems import Problem, leave_out
from posekit.media.images import IMAGE_SUFFIXES
from posekit.media.video import is_video

# Pictures that posekit cannot decode, which must not go unnoticed in a folder.
_UNREADABLE = frozenset({".heic", ".heif", ".avif", ".jxl", ".jp2"})


NOT_INPUTS = ".posekit-not-inputs"
"""A folder that holds this file is passed over, unless it is itself the input."""


def list_folder(
    folder: Path, problems: list[Problem], outputs: Sequence[Path] = ()
) -> list[Path]:
    """The folder's image files or, if it has none, its videos, less those in `outputs`.

    Pictures that cannot be decoded are named in `problems`.
    """
    images, videos, others = [], [], []

    @cache
    def is_marked(parent: Path) -> bool:
        below = parent != folder
        return below and (is_file(parent / NOT_INPUTS) or is_marked(parent.parent))

    for path in walk_files(folder, None):
        suffix = path.suffix.lower()
        if is_marked(path.parent) or any(map(path.resolve().is_relative_to, outputs)):
            continue
        if suffix in IMAGE_SUFFIXES:
            images.append(path)
        elif suffix in _UNREADABLE:
            others.append(path)
        elif is_video(path):
            videos.append(path)
    if not images and not videos and not others:
        raise PosekitError(f"{folder} holds no images or videos.")
    problems += [
        Problem.skipped(path, f"posekit cannot decode {path}. Save it as JPEG.")
        for path in others
    ]
    if not others and all(map(is_video, images)):  # Stacks are videos too.
        return images + videos
    if videos:  # A phone's clips would swamp its photographs.
        why = "the folder has images too. Name its videos as inputs"
        leave_out(folder, len(videos), "video(s)", why, videos[0].name)
    return images
