"""Telling a file's format from its content, and reading it."""

import logging
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from posekit.errors import PosekitError
from posekit.formats import coco, coco_results, mmpose, openpose, pose_file, ultralytics
from posekit.formats.persons import as_people
from posekit.formats.text import read_json
from posekit.formats.values import reading
from posekit.poses import LabelSet

logger = logging.getLogger(__name__)

# In the order of trial: a later format's test may also fit an earlier one's files.
_JSON_FORMATS: dict[str, ModuleType] = {
    "coco": coco,
    "openpose": openpose,
    "posekit": pose_file,
    "coco-results": coco_results,
    "ultralytics": ultralytics,
    "mmpose": mmpose,
}


def read_labels(path: str | Path, images_dir: str | Path | None = None) -> LabelSet:
    path = Path(path)
    data = read_json(path)
    for format, module in _JSON_FORMATS.items():
        if module.matches(data):
            with reading(path, format):
                return replace(module.parse(data, path), source=path, format=format)
    raise PosekitError(f"{path} is in no format that posekit reads.")


def read_poses(path: str | Path, images_dir: str | Path | None = None) -> LabelSet:
    return as_people(read_labels(path, images_dir))


def read_boxes(path: str | Path, images_dir: str | Path | None = None) -> LabelSet:
    path = Path(path)
    with reading(path, "coco"):
        labels = coco.parse(read_json(path), path, boxes_only=True)
    return replace(labels, source=path, format="coco")
