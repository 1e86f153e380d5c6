"""Saving pictures as files of their own, for a labelling tool to open."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from posekit.files import write_bytes
from posekit.formats.export import MappedEntries
from posekit.formats.images import write_image
from posekit.formats.paths import UniqueNames
from posekit.gencape.labelling.sources import Source
from posekit.poses import ImageEntry


def save_frames(
    source: Source, entries: Sequence[ImageEntry], folder: Path
) -> list[Path]:
    """Write video frames as PNG and copy image files; returns the path of each."""
    names, paths = UniqueNames(), []
    for entry, read in zip(entries, source.readers(entries), strict=True):
        stem = names.stem(entry.file_name, entry.frame)
        if entry.frame is None:
            original = (
                source.finder.path(entry) if source.finder else Path(entry.file_name)
            )
            paths.append(folder / (stem + original.suffix))
            write_bytes(paths[-1], original.read_bytes())
        else:
            paths.append(folder / f"{stem}.png")
            write_image(paths[-1], read())
    return paths


def located(
    source: Source, entries: Sequence[ImageEntry], folder: Path | None
) -> Sequence[ImageEntry]:
    """The entries with paths to their pictures, saved in `folder` if given."""
    if folder is not None:
        paths = save_frames(source, entries, folder)
    elif source.finder is not None:
        paths = [source.finder.path(entry) for entry in entries]
    else:
        return entries
    return MappedEntries(
        entries, lambda index, e: replace(e, file_name=str(paths[index]))
    )
