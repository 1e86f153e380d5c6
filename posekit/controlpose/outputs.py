"""Naming and writing the pictures of `posekit generate` and `posekit draw`."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import count as count_from
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from posekit.controlpose.shots import Sampling, Shot, Size, check_size
from posekit.controlpose.skeleton import Sticks, draw_skeletons, number_people
from posekit.controlpose.sources import Poses
from posekit.errors import PosekitError
from posekit.formats.images import IMAGE_SUFFIXES, write_image
from posekit.formats.manifest import FILE_NAME, read_manifest, write_manifest
from posekit.formats.paths import UniqueNames
from posekit.runtime import processes

if TYPE_CHECKING:
    from posekit.controlpose.generator import PoseGenerator

SETTINGS_KEY = "posekit"

_WRITABLE = (".png", ".jpg", ".jpeg", ".webp")
_DEFAULT_FOLDER = Path("outputs")


@dataclass(frozen=True)
class Outputs:
    """Where a job's pictures go.

    Attributes:
        images: `count` paths for each scene in turn.
        comparisons: As many, for the side-by-side pictures, or none.
        folder: Set if `--out` is a folder, which then gets a manifest.
    """

    images: Sequence[Path]
    comparisons: Sequence[Path]
    folder: Path | None

    @property
    def summary(self) -> str:
        if len(self.images) == 1:
            return f"Wrote {self.images[0]}"
        return f"Wrote {len(self.images)} images, {self.images[0]} to {self.images[-1]}"


def plan_outputs(
    poses: Poses,
    out: Path | None,
    *,
    count: int = 1,
    side_by_side: bool = False,
    overwrite: bool = False,
) -> Outputs:
    """Name every file before any slow work, and refuse to replace others' pictures."""
    out = out or _default_out(poses, several=count * len(poses.scenes) > 1)
    names = UniqueNames()
    if out.suffix.lower() in IMAGE_SUFFIXES and not out.is_dir():
        if out.suffix.lower() not in _WRITABLE:
            raise PosekitError(f"Cannot write {out}: end it in .png, .jpg or .webp.")
        folder, parent, suffix = None, out.parent, out.suffix
        stems = [names.take(out.stem) for _ in poses.scenes]
    elif out.is_file():
        raise PosekitError(f"{out} is a file. Give --out a folder or a .png name.")
    else:
        folder, parent, suffix = out, out, ".png"
        stems = [
            names.stem(entry.file_name or f"{number:06d}", entry.frame)
            for number, entry in enumerate(poses.labels.images)
        ]
    # After all entries have their names, so that a copy never takes one of them.
    stems = [names.take(stem) if n else stem for stem in stems for n in range(count)]
    images = [parent / f"{stem}{suffix}" for stem in stems]
    comparisons = [
        parent / f"{names.take(f'{stem}_pose')}{suffix}"
        for stem in stems
        if side_by_side
    ]
    if not overwrite:
        _refuse_others_pictures([*images, *comparisons])
        if folder and (folder / FILE_NAME).exists():
            read_manifest(folder)  # Refuses a file of that name that is not ours.
    return processes.gather(Outputs(images, comparisons, folder))[0]


def write_drawings(
    poses: Poses, outputs: Outputs, size: Size | None, sticks: Sticks, numbers: bool
) -> None:
    """Draw each scene literally: in the file's order, and with every joint."""
    for scene, path in zip(poses.scenes, outputs.images, strict=True):
        scene = scene.fitted(*(size or (scene.width, scene.height)))
        check_size((scene.width, scene.height), poses.labels.name)
        pixels = draw_skeletons(scene.people, scene.width, scene.height, sticks)
        if numbers:
            pixels = number_people(pixels, scene.people)
        write_image(path, pixels, {SETTINGS_KEY: json.dumps({"sticks": sticks})})


def write_generated(
    generator: "PoseGenerator",
    poses: Poses,
    shots: Sequence[Shot],
    outputs: Outputs,
    sampling: Sampling,
    batch_size: int | None,
) -> list[str]:
    """Make and save this process's share of the shots, each as soon as it is done.

    Returns:
        A message for each image, of all processes, that the safety checker blacked out.
    """
    rows = processes.shard(range(len(shots)))
    rows = sorted(rows, key=lambda row: shots[row].size)  # Equal sizes share a batch.
    pictures = generator.shoot([shots[row] for row in rows], sampling, batch_size)
    withheld = []
    for picture, row in zip(pictures, rows, strict=True):
        text = {SETTINGS_KEY: picture.settings}
        write_image(outputs.images[row], picture.pixels, text)
        if outputs.comparisons:
            both = np.hstack([picture.skeletons, picture.pixels])
            write_image(outputs.comparisons[row], both, text)
        if picture.withheld:
            withheld.append(
                f"{outputs.images[row]} is black: the safety checker hid it."
            )
    shares = processes.gather(withheld)
    if outputs.folder and processes.is_main():
        firsts = outputs.images[:: len(shots) // len(poses.scenes)]
        entries = poses.labels.images
        files = {e.id: path.name for e, path in zip(entries, firsts, strict=True)}
        settings = asdict(sampling) | {"seed": shots[0].seed}
        write_manifest(outputs.folder, files, settings=settings)
    return [message for share in shares for message in share]


def _default_out(poses: Poses, several: bool) -> Path:
    """The first free name under outputs/."""
    stem = poses.labels.source.stem if poses.labels.source else "pose"
    suffix = "" if several or poses.is_dataset else ".png"
    paths = (_DEFAULT_FOLDER / f"{stem}-{n}{suffix}" for n in count_from(1))
    return next(path for path in paths if not path.exists())


def _refuse_others_pictures(paths: Iterable[Path]) -> None:
    """A dataset's own images have the very names that we give ours."""
    for path in filter(Path.exists, paths):
        try:
            with Image.open(path) as image:
                ours = SETTINGS_KEY in image.info
        except (OSError, Image.DecompressionBombError):
            ours = False
        if not ours:
            raise PosekitError(
                f"{path} already exists and is not a PNG that posekit made. Give "
                "another --out, or pass --overwrite."
            )
