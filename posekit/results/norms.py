"""What is usual for a category in a set of results: its proportions and its pace.

Doubtful frames are judged against these, so no threshold belongs to one species,
camera or frame rate. Lengths are shares of the animal's size.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from posekit.poses import Category, Instance

_FEWEST = 5  # observations from which something counts as usual
_MOST_DISTANCES = 4_000_000  # between keypoints, to bound the memory


@dataclass(frozen=True)
class Norms:
    """Each is NaN where too little was seen.

    Attributes:
        limbs: (L, 2) the skeleton's edges or, without one, a tree of near keypoints.
        lengths: (L,) their median lengths.
        spreads: (L,) the distance from the 10th to the 90th percentile of those.
        closest: (K, K) the 10th percentile of the distance between two keypoints.
        steps: (K,) the 90th percentile of a keypoint's move from frame to frame.
        shown: (K,) true for the keypoints that are seldom hidden.
        score: The instances' median score.
    """

    limbs: np.ndarray
    lengths: np.ndarray
    spreads: np.ndarray
    closest: np.ndarray
    steps: np.ndarray
    shown: np.ndarray
    score: float


def points_of(instance: Instance) -> np.ndarray:
    """(K,) complex x + iy, NaN where unlabelled, so that `abs` gives distances."""
    return np.where(instance.labelled, instance.points @ (1, 1j), np.nan)


def size_of(instance: Instance) -> float:
    """The largest distance between two keypoints or, with only one, the box's side."""
    points = points_of(instance)
    span = float(np.fmax.reduce(np.abs(points[:, None] - points), None, initial=0))
    if instance.labelled.sum() < 2:
        span = max(instance.box[2:]) if instance.box else np.nan
    return max(span, 1e-6)


def measure_norms(
    category: Category,
    instances: Sequence[Instance],
    moves: Sequence[tuple[Instance, Instance]],
) -> Norms:
    """Medians and percentiles, which a minority of bad frames cannot move.

    Args:
        moves: The same animal in two frames that follow each other.
    """
    count = category.num_keypoints
    instances = instances[:: 1 + len(instances) * count**2 // _MOST_DISTANCES]
    shapes = np.array([points_of(i) / size_of(i) for i in instances])  # (N, K)
    distances = np.abs(shapes[:, :, None] - shapes[:, None])
    low, middle, high = _percentiles(distances, [10, 50, 90])
    limbs = np.array(category.skeleton, int).reshape(-1, 2)
    if not len(limbs):
        limbs = np.transpose(minimum_spanning_tree(np.nan_to_num(high)).nonzero())
    steps = [np.abs(points_of(b) - points_of(a)) / size_of(a) for a, b in moves]
    scores = [instance.score for instance in instances if instance.score is not None]
    ends = tuple(limbs.T)
    return Norms(
        limbs,
        middle[ends],
        (high - low)[ends],
        low,
        _percentiles(np.reshape(steps, (-1, count)), [90])[0],
        np.mean([instance.hidden for instance in instances], axis=0) < 0.3,
        float(np.median(scores)) if scores else np.nan,
    )


def _percentiles(values: np.ndarray, ranks: list[int]) -> np.ndarray:
    if len(values) < _FEWEST:
        return np.full((len(ranks), *values.shape[1:]), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A keypoint never labelled.
        found = np.nanpercentile(values, ranks, axis=0, method="nearest")
    return np.where(np.isfinite(values).sum(axis=0) >= _FEWEST, found, np.nan)
