"""Writing into a DeepLabCut project, in its layout and without harm to its labels."""

import logging
import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from posekit.errors import PosekitError
from posekit.formats.common.export import (
    NewFiles,
    Places,
    Sources,
    relocated,
    with_distinct_names,
)
from posekit.formats.common.individuals import Individuals
from posekit.formats.common.timeline import measure
from posekit.formats.common.values import as_integer, has_predictions
from posekit.formats.labels.deeplabcut import writing
from posekit.formats.labels.deeplabcut.columns import ProjectColumns
from posekit.formats.labels.deeplabcut.config import (
    BY_MACHINE,
    BY_PERSON,
    LABEL_FOLDER,
    Config,
    config_near,
    is_label_folder,
    is_root,
    starts_with,
    tables_in,
    twin_of,
)
from posekit.formats.labels.deeplabcut.loading import differs_from_twin, read_table
from posekit.formats.labels.deeplabcut.table import COORDS, SCORER, Column
from posekit.formats.labels.deeplabcut.videos import list_video
from posekit.io.causes import reading
from posekit.io.output import Output
from posekit.io.paths import UniqueNames, base_name, folded, is_file, name_parts
from posekit.io.problems import leave_out
from posekit.media.images import image_size, read_image
from posekit.media.stills import pictures_differ, png_bytes, save_still
from posekit.poses import ImageEntry, LabelSet
from posekit.poses.labels import ImageRef

logger = logging.getLogger(__name__)

_Rows = list[tuple[tuple[str, ...], np.ndarray]]


def is_folder(path: Path) -> bool:
    """Whether `path` names a project or one of its folders of labels, not a table."""
    return is_root(path) or (is_label_folder(path) and not _is_table(path))


def is_inside(path: Path) -> bool:
    return is_folder(path) or is_label_folder(path.parent)


def is_for_training(path: Path) -> bool:
    return starts_with(path, BY_PERSON)


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".h5")


def write(
    labels: LabelSet, output: Output, images_dir: str | Path | None
) -> list[Path]:
    """Write tables, with their pictures beside them, and return the tables' paths.

    Args:
        output: A table in labeled-data/NAME, that folder, or the project, in which each
            video and each folder of images then gets the folder of its name.
    """
    path, sources = output.path, Sources(labels, images_dir)
    folders: dict[Path, list[ImageEntry]] = defaultdict(list)
    named = None if is_folder(path) else path
    home = path.parent if named or path.name == "config.yaml" else path
    root = is_root(path)
    labels = with_distinct_names(labels)
    for image in labels.images:
        folder = home / LABEL_FOLDER / folder_name(image, sources) if root else home
        folders[folder].append(image)
    config = config_near(home)
    plan = [
        (table, part)
        for folder, images in (folders or ({} if root else {home: []})).items()
        for table, part in _tables(images, folder, named, config)
    ]
    for table, images in plan:
        _video_of(images, sources)
        for file in (table, twin_of(table)):
            output.at(file).check()
    written = []
    with NewFiles() as new:
        for table, images in plan:
            images = [_extracted(image, table.parent, sources, new) for image in images]
            part = relocated(
                replace(labels, images=images),
                Places(table.parent, table.parent, gather=True),
                images_dir,
                new,
                keeps_videos=False,
                ignores_exif=True,
            )
            written += _write_pair(part, output.at(table), config, new)
    for table in filter(is_for_training, dict(plan)):
        list_video(table.parent, _video_of(folders[table.parent], sources), config)
    return written


def _video_of(images: list[ImageEntry], sources: Sources) -> Path | None:
    """The one video whose frames a folder gets, since their names are only numbers."""
    found = (sources.find(image) for image in images)
    videos = list(dict.fromkeys(Path(f.path).resolve() for f in found if f and f.video))
    if len({video.stem for video in videos}) < len(videos):
        raise _namesakes(*videos[:2])
    return videos[0] if len(videos) == 1 else None


def _namesakes(first: object, second: object) -> PosekitError:
    return PosekitError(
        f"DeepLabCut knows a video by its name alone, and {first} and {second} are of "
        "two videos with one name. Rename one video."
    )


def folder_name(image: ImageEntry, sources: Sources) -> str:
    found = sources.find(image)
    if video := (found or image.ref).video:
        return UniqueNames().stem(video)
    name = str(Path(found.path).absolute()) if found else image.file_name
    # With a suffix to lose, the name keeps any dots of its own.
    return UniqueNames().stem("".join(name_parts(name)[-2:-1]) + ".x")


def _tables(
    images: list[ImageEntry],
    folder: Path,
    named: Path | None,
    config: Config,
) -> list[tuple[Path, list[ImageEntry]]]:
    """Which table each picture goes to. A person's table never takes predictions."""
    own = named or folder / f"{BY_PERSON}_{config.get('scorer', SCORER)}.csv"
    found = [instance for image in images for instance in image.instances]
    # Results never replace that table, not even those that hold only supports, which
    # have scores there, or no instance at all.
    by_person = found and not any(i.predicted or i.scores is not None for i in found)
    if by_person or not starts_with(own, BY_PERSON):
        return [(own, images)]
    drawn = [] if tables_in(folder, BY_PERSON) else list(filter(_is_drawn, images))
    if drawn and len(drawn) == len(images):
        return [(own, images)]
    with reading("config.yaml", "a DeepLabCut project"):
        iteration = as_integer(config.get("iteration") or 0, "iteration")
    machine = folder / f"{BY_MACHINE}-iter{iteration}.h5"
    if named:
        logger.warning(
            "%s is for a person's labels, so the predictions go to %s. Review them "
            "with DeepLabCut's refine_labels.",
            *(named, machine.name),
        )
    if not drawn:
        return [(machine, images)]
    return [(own, drawn), (machine, [i for i in images if not _is_drawn(i)])]


def _is_drawn(image: ImageEntry) -> bool:
    return {instance.origin for instance in image.instances} == {"user"}


def _extracted(
    image: ImageEntry, folder: Path, sources: Sources, new: NewFiles
) -> ImageEntry:
    """Save a frame of the folder's own video as DeepLabCut would, unless it has."""
    found = sources.find(image)
    if not found or not found.video or (video := Path(found.path)).stem != folder.name:
        return image
    digits = math.ceil(math.log10(max(measure(video)[0], 1)))
    still = folder / f"img{image.frame:0{digits}d}.png"
    if not is_file(still) or image_size(still) != sources.finder.size(image):
        data = png_bytes(sources.finder.load(image))
        still = save_still(data, new.note(still), UniqueNames())
    elif pictures_differ(read_image(still), sources.finder.load(image)):
        raise _namesakes(still, found)
    return image.at(ImageRef(str(still.absolute())))


def _write_pair(
    labels: LabelSet, output: Output, config: Config, new: NewFiles
) -> list[Path]:
    """Write the .h5 and its CSV."""
    table, images = output.path, list(labels.images)
    predicted = starts_with(table, BY_MACHINE) or has_predictions(LabelSet([], images))
    if predicted:
        images = _without_labelled(images, table)
    labels = replace(labels, images=images)
    scorer = writing.scorer_of(table) or str(config.get("scorer", SCORER))
    scorer, coords = (SCORER, 3) if predicted else (scorer, 2)
    individuals = Individuals(labels, table)
    if config:
        layout = ProjectColumns(config, labels, individuals, table)
        numbers = [layout.row(image) for image in images]
        columns = [
            Column(scorer, *p, c) for p in layout.points for c in COORDS[:coords]
        ]
    else:
        numbers = [individuals.row(image) for image in images]
        columns = writing.columns_of(individuals, scorer, coords)
    place = table.absolute().parts[-3:-1]
    rows: _Rows = [
        ((*place, base_name(image.file_name).name), row[:, :coords].ravel())
        for image, row in zip(images, numbers, strict=True)
    ]
    files = [table, twin_of(table)]
    if not predicted and any(map(is_file, files)):
        columns, rows = _with_earlier_rows(table, columns, rows)
    for file in files:
        writing.write_table(output.at(new.note(file)), columns, rows)
    return files


def _with_earlier_rows(
    table: Path, columns: list[Column], rows: _Rows
) -> tuple[list[Column], _Rows]:
    """Corrections replace their own pictures' rows, and the table keeps all others."""
    path = next(filter(is_file, (table.with_suffix(".h5"), table, twin_of(table))))
    with reading(path, "deeplabcut"):
        old = read_table(path)
    if differs_from_twin(old, path):
        twin = twin_of(path)
        kept = save_still(twin.read_bytes(), Path(f"{twin}.bak"), UniqueNames())
        logger.warning("%s differed from its .h5, and is kept as %s.", twin, kept.name)
    before = [column._replace(scorer=columns[0].scorer) for column in old.columns]
    used = ~np.isnan(old.numbers).all(axis=0)
    extra = {
        c[1:3] for c, own in zip(before, used, strict=True) if own and c not in columns
    }
    every = columns + [
        c
        for c in before
        if c not in columns and c[1:3] in extra and c.coord in COORDS[:2]
    ]
    here, places = table.absolute().parts[-3:-1], {c: n for n, c in enumerate(before)}
    numbers = np.pad(old.numbers, ((0, 0), (0, 1)), constant_values=np.nan)
    merged = {}
    for name, row in zip(
        old.index, numbers[:, [places.get(c, -1) for c in every]], strict=True
    ):
        *folders, file = name_parts(name)
        elsewhere = folders and is_file(table.parent.parent / folders[-1] / file)
        merged[(LABEL_FOLDER, folders[-1], file) if elsewhere else (*here, file)] = row
    for index, row in rows:  # Parts that the config has dropped stay as they were.
        merged.setdefault(index, np.full(len(every), np.nan))[: len(row)] = row
    return every, list(merged.items())


def _without_labelled(images: list[ImageEntry], table: Path) -> list[ImageEntry]:
    """Saving refined machine labels would replace a person's, picture by picture."""
    labelled = set()
    for file in tables_in(table.parent, BY_PERSON):
        with reading(file, "deeplabcut"):
            known = read_table(file)
        rows = np.flatnonzero(~np.isnan(known.numbers).all(axis=1))
        labelled |= {folded(base_name(known.index[row]).name) for row in rows}
    kept = [i for i in images if folded(base_name(i.file_name).name) not in labelled]
    why = "a person has labelled those already"
    leave_out(table, len(images) - len(kept), "picture(s)", why)
    return kept
