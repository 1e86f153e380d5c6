"""From any format that posekit reads to any that it writes."""

import logging
from dataclasses import dataclass
from pathlib import Path

from posekit.files import refuse_overwrite
from posekit.formats.images import ImageFinder
from posekit.formats.persons import as_people
from posekit.formats.reading import read_labels
from posekit.formats.writing import (
    POSE_FORMATS,
    output_format,
    write_labels,
    write_poses,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Conversion:
    """What was converted. `skipped` names the files of a folder that were not."""

    source_format: str | None
    format: str
    images: int
    instances: int
    skipped: list[str]


def convert_file(
    source: Path,
    out: Path,
    format: str | None = None,
    images_dir: Path | None = None,
    *,
    overwrite: bool = False,
) -> Conversion:
    format = output_format(out, format, poses=True)
    refuse_overwrite(out, overwrite)
    skipped: list[str] = []
    labels = read_labels(source, images_dir, skipped=skipped)
    if format in POSE_FORMATS:
        labels = as_people(labels)
        write_poses(labels, out, format)
    else:
        write_labels(labels, out, format, images_dir)
        finder = ImageFinder(labels, images_dir)
        missing = [i for i in labels.images if i.file_name and not finder.exists(i)]
        if missing:
            logger.info(
                "%d of the images were not found, such as '%s'. Their names are kept; "
                "--images DIR says where to look.",
                *(len(missing), missing[0].file_name),
            )
    instances = sum(
        format == "coco" or bool(instance.labelled.any())
        for _, instance in labels.instances()
    )
    return Conversion(labels.format, format, len(labels.images), instances, skipped)
