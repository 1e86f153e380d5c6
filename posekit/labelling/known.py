"""The supports' own labels among a job's pictures, which the results keep."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from posekit.labelling.copies import labelled_inputs
from posekit.labelling.naming import Naming, first_free
from posekit.labelling.plan import JobPlan
from posekit.metrics.predictions import pair_instances
from posekit.poses import Category, ImageEntry, Instance
from posekit.poses.categories import as_category, same_category
from posekit.poses.crop import box_iou
from posekit.results.flags import RENAMED

_LEAST_INSIDE = 0.7  # of a label's points; a tight box may cut off a tail or a leg


class KnownLabels:
    """A person's labels for some of a job's pictures, in the model's `categories`."""

    def __init__(self, plan: JobPlan, categories: Sequence[Category]) -> None:
        self._plan = plan
        self._pictures: dict[int, ImageEntry] = {}
        if (supports := plan.supports) is None:
            return
        # From the model's category ids to those of the results.
        ids = {model_id: own for own, model_id in plan.model_ids.items()}
        ids = ids or {category.id: category.id for category in categories}
        for entry, support in labelled_inputs(plan.source, supports, plan.images_dir):
            labels = []
            # Predictions may serve as supports, but do not pass for a person's labels.
            for instance in support.instances:
                if instance.predicted or instance.crowd:
                    continue
                own = supports.category(instance.category_id)
                if (other := same_category(own, categories)) and other.id in ids:
                    label = as_category(instance, own, other)
                    labels.append(as_result(label, ids[other.id]))
            labels = [label for label in labels if label.labelled.any()]
            if labels or support.accepted:
                self._pictures[entry.id] = replace(support, instances=labels)

    def __len__(self) -> int:
        return len(self._pictures)

    def identities(self, entries: Iterator[ImageEntry]) -> dict[str, Naming]:
        """For each video, what the supports call its tracks."""
        if self._plan.box_categories:  # A box file may have tracks of its own.
            return {}
        waiting = {
            number: support.instances
            for number, support in self._pictures.items()
            if any(instance.track_id is not None for instance in support.instances)
        }
        namings: dict[str, Naming] = {}
        for entry in entries if waiting else ():
            current = namings.get(entry.file_name)
            if not waiting and not (current and current.swapped):
                break
            labels = waiting.pop(entry.id, [])
            if entry.ref.video:
                namings.setdefault(entry.file_name, Naming()).see(entry, labels)
        return {video: own for video, own in namings.items() if own.has_labels}

    def kept_in(self, entry: ImageEntry) -> ImageEntry:
        """The entry with a person's labels in place of the predictions for them."""
        support = self._pictures.get(entry.id)
        if support is None:
            return entry
        labels = [replace(instance) for instance in support.instances]
        if not self._plan.searching:
            return replace(entry, instances=_in_boxes(labels, entry.instances))
        pairs = {found: own for own, found in pair_instances(labels, entry.instances)}
        others = [found for found in entry.instances if found not in pairs]
        unpaired = [label for label in labels if label not in pairs.values()]
        most = self._plan.settings.max_instances
        for label in unpaired:
            rivals = [i for i in others if i.category_id == label.category_id]
            placed = sum(i.category_id == label.category_id for i in pairs.values())
            if rivals and most != "auto" and placed + len(rivals) >= most:
                others.remove(weakest := min(rivals, key=lambda i: i.score or 0))
                pairs[weakest] = label
        if support.accepted:
            others = []
        if entry.ref.video:
            _give_tracks(labels, pairs, others)
        return replace(entry, instances=labels + others)


def as_result(label: Instance, category_id: int) -> Instance:
    """It gets full scores, since tables of results have a likelihood for each point."""
    return replace(
        label,
        id=None,
        category_id=category_id,
        box=label.box_or_extent(),
        scores=label.labelled.astype(float),
        errors=None,
        score=1.0,
        extra={},
    )


def _in_boxes(labels: list[Instance], boxed: list[Instance]) -> list[Instance]:
    """Given boxes say which instances there are. Each takes the label that fills it."""
    fits = np.array([[_fit(label, found) for label in labels] for found in boxed])
    instances = list(boxed)
    pairs = linear_sum_assignment(fits.reshape(len(boxed), len(labels)), maximize=True)
    for row, column in zip(*pairs, strict=True):
        if fits[row, column] > 0:
            label = labels[column]
            instances[row] = replace(
                boxed[row],
                points=label.points,
                visibility=label.visibility,
                scores=label.scores,
                errors=None,
                score=label.score,
                extra=label.extra,
                origin=label.origin,
            )
    return instances


def _fit(label: Instance, found: Instance) -> float:
    """The overlap of their boxes, or 0 unless most labelled points are in the box."""
    if label.category_id != found.category_id or not (label.box and found.box):
        return 0
    offsets = label.points[label.labelled] - found.box[:2]
    inside = ((offsets >= 0) & (offsets <= found.box[2:])).all(axis=1)
    return box_iou(label.box, found.box) if inside.mean() > _LEAST_INSIDE else 0


def _give_tracks(
    labels: list[Instance], pairs: dict[Instance, Instance], others: list[Instance]
) -> None:
    """A label joins the track of the prediction that it replaces."""
    for found, label in pairs.items():
        label.track_id, label.track_name = found.track_id, found.track_name
        if RENAMED in found.extra:
            label.extra = {RENAMED: True}
    taken = {i.track_id for i in [*pairs.values(), *others]}
    for label in labels:
        if label not in pairs.values():
            if label.track_id is None or label.track_id in taken:
                label.track_id, label.track_name = first_free(taken), None
            taken.add(label.track_id)
