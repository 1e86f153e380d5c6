"""Self-training: a model with few supports first learns from a job's own pictures."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from itertools import chain, islice
from typing import TypeGuard

import numpy as np

from posekit.labelling.batches import Picture, read_batches, whole_regions
from posekit.labelling.copies import recogniser
from posekit.labelling.plan import JobPlan
from posekit.labelling.sampling import Files, draw, files_at, listed_files
from posekit.poses import Box, ImageEntry
from posekit.poses.predictor import Learner, Predictor

logger = logging.getLogger(__name__)

# Its figures are measured with 24 pictures. No stored weights depend on these.
FEWEST_PICTURES, MOST_PICTURES = 8, 24

_MOST_TRIED = 4 * MOST_PICTURES  # Some are supports, repeats or unreadable.
_MOST_BYTES = 2**30  # The model is handed them all at once.


def will_self_train(predictor: Predictor, plan: JobPlan) -> TypeGuard[Learner]:
    """Whether it does so if the job has enough pictures."""
    return (
        plan.settings.learn and isinstance(predictor, Learner) and predictor.can_learn
    )


@contextmanager
def self_trained(predictor: Predictor, plan: JobPlan) -> Iterator[None]:
    """Within the block, the predictor has learnt from the job, if it can and may.

    What it learns depends on nothing but the inputs' content, so every process of a job
    and every resumed run learn the same.
    """
    if not will_self_train(predictor, plan) or len(plan.source.items) < FEWEST_PICTURES:
        yield
        return
    try:
        _learn(predictor, plan)
        yield
    finally:
        predictor.learn_from([])  # Its next job must start from the supports alone.


def _learn(learner: Learner, plan: JobPlan) -> None:
    is_support = recogniser(plan.supports, plan.images_dir)
    kept, used = 0, set[int]()
    for category, files in _candidates(plan):
        pictures = _chosen(plan, files, category, is_support)
        if len(pictures) < FEWEST_PICTURES:
            continue
        if not used:
            logger.info("The model first learns from the pictures themselves.")
        used.update(picture.position for picture in pictures)
        kept += _teach(learner, plan, pictures, category)
    if used:
        logger.info("It kept %d sure prediction(s) from %d pictures.", kept, len(used))


def _candidates(plan: JobPlan) -> Iterator[tuple[int | None, Files]]:
    """The pictures of each category that has boxes, or else those of all (None)."""
    if not plan.box_categories:
        yield None, listed_files(plan.source)
        return
    positions = defaultdict(set)
    for position, item in enumerate(plan.source.items):
        for given in item.entry.instances:
            positions[plan.model_ids[given.category_id]].add(position)
    for category in sorted(positions):
        yield category, files_at(plan.source, positions[category])


def _chosen(
    plan: JobPlan,
    files: Files,
    category: int | None,
    is_support: Callable[[np.ndarray], bool],
) -> list[Picture]:
    """The first pictures drawn that can be used, and are no support and no repeat."""
    # Faults are left for the job to name, as it would without learning.
    quiet = replace(plan, source=replace(plan.source, problems=[]))
    drawn = draw(plan.source, files, _MOST_TRIED)
    chosen: dict[bytes, Picture] = {}
    while some := sorted(islice(drawn, MOST_PICTURES - len(chosen))):
        positions = [one.position for one in some]
        batches = read_batches(quiet, positions, 1, lambda _: None)
        for picture in chain.from_iterable(batches):
            boxed = category is None or _boxes(plan, picture.entry, category)
            if boxed and not is_support(picture.pixels):
                chosen.setdefault(sha256(picture.pixels.tobytes()).digest(), picture)
            held = sum(own.pixels.nbytes for own in chosen.values())
            if held > _MOST_BYTES and len(chosen) >= FEWEST_PICTURES:
                return list(chosen.values())
    return list(chosen.values())


def _teach(
    learner: Learner, plan: JobPlan, pictures: list[Picture], category: int | None
) -> int:
    """Have it look at the pictures as `predict_pictures` does."""
    settings, images = plan.settings, [picture.pixels for picture in pictures]
    if category is not None:
        boxes = [_boxes(plan, picture.entry, category) for picture in pictures]
        return learner.learn_from(images, boxes, category=category)
    if settings.search:
        return learner.learn_from(images, **settings.search_options)
    regions = whole_regions(images, settings.roi)
    return sum(
        learner.learn_from(images, regions, category=own.id)
        for own in learner.categories
    )


def _boxes(plan: JobPlan, entry: ImageEntry, category: int) -> list[Box]:
    """The boxes of single objects of one of the model's categories."""
    own = (i for i in entry.instances if plan.model_ids[i.category_id] == category)
    return sorted(given.box for given in own if given.box and not given.crowd)
