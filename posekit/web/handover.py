"""What comes after labelling: the next command, and files for other tools."""

import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

from posekit.errors import PosekitError
from posekit.formats import registry
from posekit.formats.labels import deeplabcut
from posekit.formats.labels.deeplabcut.new_project import start_project
from posekit.formats.writing import output_for, save_labels
from posekit.io.commands import command_line
from posekit.io.output import Output
from posekit.io.problems import collecting, sentences
from posekit.media.folders import NOT_INPUTS
from posekit.poses import LabelSet
from posekit.web.label_file import count_shown
from posekit.web.opening import Opened, exports_folder
from posekit.web.project import LabellingProject

_MOST_INPUTS = 8


def next_command(opened: Opened) -> str:
    """The command that labels all the pictures from the accepted ones."""
    out = unused(opened.project.path.with_name("found.json"))
    return command_line("posekit", *job_words(opened, _MOST_INPUTS), "--out", out)


def job_words(opened: Opened, most_inputs: int | None = None) -> list[str | Path]:
    """That command's arguments. Too many inputs give way to their folders."""
    project, inputs = opened.project, opened.inputs
    if most_inputs and len(inputs) > most_inputs:
        inputs = list(dict.fromkeys(path.parent for path in inputs))
    video = all(file.frames is not None for file in project.pictures.files)
    words: list[str | Path] = ["track" if video else "predict", *inputs]
    words += ["--support", project.path]
    if project.locator.images_dir:
        words += ["--images", project.locator.images_dir]
    counts = map(count_shown, project.file.accepted.values())
    if (most := max((n for own in counts for n in own.values()), default=1)) > 1:
        words += ["--max-instances", str(most)]
    return words


def export(opened: Opened, name: str) -> tuple[Path, list[str]]:
    """Write the accepted labels into a new folder, and say what they lost there."""
    project, format = opened.project, registry.named(name, registry.label_formats())
    labels, home = _accepted(project), exports_folder(project.path)
    if not labels.images:
        raise PosekitError("There is nothing to export yet. Accept a picture first.")
    folder = unused(home / format.name)
    note = "posekit does not take the pictures in this folder for inputs.\n"
    Output(home / NOT_INPUTS, overwrite=True).write_text(note)
    try:
        with collecting() as lost:
            path = folder / format.file_name
            if format is deeplabcut.FORMAT:
                path = start_project(labels, folder)
            save_labels(labels, output_for(path, format, False), format)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    notes = sentences(lost)
    if missing := project.file.missing:
        notes.append(f"It leaves out {len(missing)} picture(s) that were not found.")
    return path, notes


def _accepted(project: LabellingProject) -> LabelSet:
    """A trainer would take any other picture for an empty one."""
    with project.lock:
        project.catch_up()
        file = project.file
        names = {entry: key[0] for key, entry in file.accepted.items()}
        own = (entry for entry in file.labels.images if entry in names)
        images = [replace(entry, file_name=names[entry]) for entry in own]
        return replace(file.labels, images=images, source=project.path)


def unused(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(name for name in names if not name.exists())
