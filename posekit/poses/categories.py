"""Pairing the categories and keypoints of two label sets by their names."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posekit.poses.labels import Category, Instance

UNNAMED = ("animal", "object")
"""What readers call the category of a format that does not name it."""


def same_category(one: Category, others: Sequence[Category]) -> Category | None:
    """The category of that name, or failing a name, one with the same keypoints."""
    named = [c for c in others if c.name.casefold() == one.name.casefold()]
    unnamed = [
        c
        for c in others
        if set(c.keypoint_names) == set(one.keypoint_names)
        and (c.name in UNNAMED or one.name in UNNAMED)
    ]
    return next((c for c in named if c == one), next(iter(named + unnamed), None))


def as_category(instance: Instance, own: Category, other: Category) -> Instance:
    """A copy with `other`'s keypoints. Those that `own` lacks are unlabelled."""
    order = list(range(own.num_keypoints))
    if own.keypoint_names != other.keypoint_names:
        index = {name: k for k, name in enumerate(own.keypoint_names)}
        order = [index.get(name, -1) for name in other.keypoint_names]

    def arranged(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rows, np.zeros_like(rows[:1])])[order]

    return replace(
        instance,
        category_id=other.id,
        points=arranged(instance.points),
        visibility=arranged(instance.visibility),
        scores=None if instance.scores is None else arranged(instance.scores),
        errors=None if instance.errors is None else arranged(instance.errors),
    )
