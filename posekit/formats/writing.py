"""Choosing an output format, and writing it."""

from pathlib import Path

from posekit.formats import coco, openpose, pose_file
from posekit.formats.export import relocated
from posekit.formats.persons import as_people
from posekit.poses import LabelSet

LABEL_FORMATS = ("coco",)
POSE_FORMATS = ("posekit", "openpose")


def output_format(path: str | Path, format: str | None = None) -> str:
    return format or "coco"


def write_labels(labels, path, format=None, images_dir=None) -> None:
    path = Path(path)
    stills = path.with_name(f"{path.stem}_frames")
    coco.write(
        relocated(labels, path.parent, images_dir, stills=stills, keep_videos=True),
        path,
    )


def write_poses(labels: LabelSet, path: str | Path, format: str = "posekit") -> None:
    (pose_file if format == "posekit" else openpose).write(
        as_people(labels), Path(path)
    )
