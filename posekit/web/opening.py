"""Opening the files that `posekit label` is given, without putting any at risk."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from posekit.errors import PosekitError
from posekit.formats import read_labels
from posekit.formats.common.values import has_predictions
from posekit.formats.labels import coco
from posekit.formats.reading import load_labels
from posekit.formats.writing import save_labels
from posekit.io.locks import locked
from posekit.io.output import Output, check_writable
from posekit.io.problems import Problem, collecting, sentences
from posekit.media.finder import ImageFinder
from posekit.poses import Category, ImageEntry, LabelSet
from posekit.web.categories import match_category, save_category
from posekit.web.label_file import is_accepted
from posekit.web.pictures import PictureLocator, Pictures
from posekit.web.project import LabellingProject, own_folder
from posekit.web.records import CategoryRecord
from posekit.web.review import Review

logger = logging.getLogger(__name__)


@dataclass
class Opened:
    """A project with what it was opened from.

    Attributes:
        notices: What the person should read before they start.
        skipped: The inputs that could not be read.
    """

    project: LabellingProject
    inputs: Sequence[Path]
    review: Review | None
    notices: list[str]
    skipped: list[Problem]

    def is_reviewed(self, index: int) -> bool:
        return self.review is not None and index in self.review.entries


def exports_folder(labels: Path) -> Path:
    return labels.with_name(f"{labels.stem}-exports")


@contextmanager
def open_project(
    inputs: Sequence[Path],
    labels: Path,
    *,
    review: Path | None = None,
    keypoints: Sequence[str] = (),
    images_dir: Path | None = None,
    categories: Sequence[Category] = (),
) -> Iterator[Opened]:
    """Open `labels`, or start it, and keep other pages out of it.

    Only a COCO file that can be written back whole is changed in place. For any other
    the work goes into a COCO file beside it.

    Args:
        categories: Those that the model knows already.
    """
    notices: list[str] = []
    skipped: list[Problem] = []
    path, foreign = _working_file(labels, images_dir, notices, skipped)
    check_writable(path)
    results, problems = load_labels(review, images_dir) if review else (None, [])
    if results is None and foreign and has_predictions(foreign):
        results = foreign
    with ExitStack() as stack:
        if inputs:  # Refuse a mistyped one before anything is written.
            pictures = Pictures(inputs, path.parent, [exports_folder(path)])
        try:
            stack.enter_context(locked(own_folder(path)))
        except PosekitError:
            raise PosekitError(
                f"Another posekit label has {path} open. Use its page, or stop it."
            ) from None
        locator = PictureLocator(path.parent, images_dir, inputs)
        if foreign and not path.exists():
            save_labels(_persons_part(foreign), Output(path), coco.FORMAT, images_dir)
        if not inputs:
            inputs = _named_files(path, results, images_dir)
            pictures = Pictures(inputs, path.parent)
        project = LabellingProject(path, pictures, locator)
        _start_category(project, tuple(keypoints))
        for own in categories:
            match_category(own, project, "The model gives", alone=len(categories) == 1)
        reviewed = Review(results, project) if results else None
        skipped += problems + pictures.skipped
        opened = Opened(project, inputs, reviewed, notices, skipped)
        notices += _absences(opened)
        for notice in notices:
            logger.warning("%s", notice)
        yield opened


def _working_file(
    path: Path, images_dir: Path | None, notices: list[str], skipped: list[Problem]
) -> tuple[Path, LabelSet | None]:
    """The file to save to, and the given labels if that is another file."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        if path.suffix.lower() != coco.FORMAT.suffix:
            raise PosekitError(
                f"{path} holds no labels yet, and new labels are saved as COCO. End "
                "the name in .json; the page exports to every other format."
            )
        return path, None
    with collecting() as lost:
        labels, problems = load_labels(path, images_dir)
    skipped += problems
    predicted = has_predictions(labels)
    is_coco = labels.format == coco.FORMAT.name and path.is_file()
    if is_coco and not lost and not predicted:
        return path, None
    named = path.resolve() if path.name in ("", "..") else path
    copy = named.with_name(f"{named.name.removesuffix('.json')}.labels.json")
    risk = "could lose something if it were rewritten"
    why = "holds predictions" if predicted else risk
    notices.append(
        f"{path} {why}, so it stays as it is. Your labels are saved in {copy}, and "
        "Export writes them in any format."
    )
    if not copy.exists():
        notices += sentences(lost)
    elif path.stat().st_mtime > copy.stat().st_mtime and not all(
        instance.predicted for _, instance in labels.instances()
    ):
        notices.append(
            f"{path} has changed since {copy} was last saved, and the page does not "
            f"show those changes. To start from them, rename {copy}."
        )
    return copy, labels


def _persons_part(labels: LabelSet) -> LabelSet:
    def own(entry: ImageEntry) -> ImageEntry:
        kept = (i for i in entry.instances if not i.predicted)
        unscored = [replace(i, scores=None, errors=None, score=None) for i in kept]
        return replace(entry, instances=unscored)

    images = [own(entry) for entry in labels.images]
    if has_predictions(labels):
        return replace(labels, images=list(filter(is_accepted, images)), extra={})
    return replace(labels, images=images)


def _named_files(
    path: Path, results: LabelSet | None, images_dir: Path | None
) -> list[Path]:
    """The images and videos that the results, or else the labels, are about."""
    labels = results or (read_labels(path) if path.exists() else None)
    if labels is None or not labels.images:
        raise PosekitError("Give the folder or the video to label.")
    finder = ImageFinder(labels, images_dir)
    named = {entry.file_name: entry for entry in labels.images}
    files = [found for entry in named.values() if (found := finder.find(entry))]
    if not files:
        raise PosekitError(
            f"None of the pictures in {labels.name} was found, such as "
            f"'{labels.images[0].file_name}'. Give the folder or the video to label."
        )
    return files


def _start_category(project: LabellingProject, keypoints: tuple[str, ...]) -> None:
    if keypoints and not project.categories:
        save_category(project, None, CategoryRecord(name="animal", keypoints=keypoints))
    elif keypoints and all(c.keypoint_names != keypoints for c in project.categories):
        raise PosekitError(
            f"{project.path} has other keypoints than --keypoints. Leave that out; the "
            "page can change the keypoints."
        )


def _absences(opened: Opened) -> Iterator[str]:
    project, review = opened.project, opened.review
    if missing := project.file.missing:
        yield (
            f"{len(missing)} labelled picture(s) were not found, such as "
            f"'{missing[0]}'. Their labels are kept, but the model cannot learn from "
            "them. Give their folder with --images."
        )
    if review and review.unmatched:
        yield (
            f"{review.unmatched} picture(s) of {review.results.name} are not among "
            "those given, and are not shown."
        )
