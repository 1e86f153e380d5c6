"""Reading and checking all that a job needs, before the model is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from posekit.errors import PosekitError
from posekit.formats import read_boxes
from posekit.io.problems import Problem, collecting
from posekit.labelling.boxes import list_boxes
from posekit.media.inputs import Inputs, list_inputs
from posekit.poses import Box, Category, LabelSet
from posekit.poses.predictor import InstanceLimit
from posekit.results.outputs import Outputs
from posekit.results.smoothing import RADIUS
from posekit.supports.examples import read_examples
from posekit.supports.reading import merge_labels, read_label_files


@dataclass(frozen=True, kw_only=True)
class JobSettings:
    """The options of `posekit predict` with the same names."""

    search: bool = True
    max_instances: InstanceLimit = 1
    min_match: float | None = None
    roi: Box | None = None
    min_score: float = 0.0
    every: int = 1
    start: int = 0
    end: int | None = None
    smooth: int = RADIUS
    learn: bool = False

    @property
    def search_options(self) -> dict[str, Any]:
        """The arguments of a predictor's search."""
        return {
            "max_instances": self.max_instances,
            "min_match": self.min_match,
            "roi": self.roi,
        }


@dataclass(frozen=True)
class JobPlan:
    """A job that is ready to run.

    Attributes:
        supports: The labels of all support files, merged.
        box_categories: For each category of a box file, as the results will name it,
            the id of the model's category.
    """

    supports: LabelSet | None
    source: Inputs
    box_categories: dict[Category, int] | None
    settings: JobSettings
    outputs: Outputs
    images_dir: Path | None = None

    @property
    def searching(self) -> bool:
        return self.settings.search and self.box_categories is None

    @cached_property
    def model_ids(self) -> dict[int, int]:
        """`box_categories`, by the box file's category ids."""
        return {c.id: model_id for c, model_id in (self.box_categories or {}).items()}


def plan_job(
    inputs: Sequence[Path],
    support: Sequence[Path],
    settings: JobSettings,
    outputs: Outputs,
    *,
    boxes: Path | None = None,
    images_dir: Path | None = None,
    categories: Sequence[Category] = (),
) -> JobPlan:
    """Refuse whatever would make the job fail, and list its pictures.

    Args:
        support: Label files; none for a model that needs no supports.
        categories: Such a model's categories, with which a box file's are paired.
    """
    _check_settings(settings, boxes)
    outputs = replace(outputs, inputs=[*inputs, *filter(None, [boxes])])
    read = [*support, boxes, *(path for path in inputs if not path.is_dir())]
    outputs.check(read)
    skipped: list[Problem] = []
    label_sets = read_label_files(support, images_dir, skipped)
    for labels in label_sets:
        outputs.check_supports(labels.source)
    supports = merge_labels(label_sets, images_dir) if label_sets else None
    if supports and not categories:
        with collecting():  # The model says what it leaves out when it reads them.
            categories = list(read_examples(supports, images_dir))
    box_categories = None
    if boxes:
        given = read_boxes(boxes, images_dir)
        source, matched = list_boxes(
            given, categories, inputs, images_dir, outputs.picture_folders
        )
        box_categories = {
            replace(c, id=i, name=given.category(i).name): c.id
            for i, c in matched.items()
        }
    else:
        source = list_inputs(
            inputs,
            settings.every,
            outputs.picture_folders,
            start=settings.start,
            end=settings.end,
        )
    outputs.check([*read, *(labels.source for labels in label_sets)], source)
    outputs.spare(supports, images_dir, source)
    source.problems += skipped
    return JobPlan(supports, source, box_categories, settings, outputs, images_dir)


def _check_settings(settings: JobSettings, boxes: Path | None) -> None:
    seeking = settings.max_instances != 1 or settings.min_match is not None
    trimmed = settings.every != 1 or settings.start or settings.end is not None
    if boxes and (seeking or settings.roi or trimmed):
        raise PosekitError(
            "--boxes gives the pictures and objects; drop --every, --start, --end, "
            "--roi, --max-instances and --min-match."
        )
    if seeking and not settings.search:
        raise PosekitError(
            "--max-instances and --min-match steer the search; drop them or "
            "--no-search."
        )
