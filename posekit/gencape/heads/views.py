"""Views of a set of supports: upright, mirrored and turned. A query picks one.

Fitting all views at once would ruin upright things, so each gets filters of its own.
Points here are complex numbers, x + iy, under which a similarity is a z + b.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from posekit.gencape.heads.turns import EIGHTH, turned
from posekit.gencape.types import Features
from posekit.poses import Category
from posekit.poses.crop import Crop
from posekit.poses.similarity import mirror, to_real
from posekit.supports.examples import Example

_TURN_PENALTY = 0.08  # Tuned. No weights depend on it.
_SMALLEST_ANCHOR_GRID = 0.2  # of the crop. Tuned, and stored weights depend on it.


class Shots(NamedTuple):
    """One category's S supports, of which a head plans its views."""

    category: Category
    examples: Sequence[Example]
    labelled: np.ndarray  # (S, K) the labels that are used
    flip_pairs: Sequence[tuple[str, str]]  # names that swap, beyond left and right
    encode: Callable[[Sequence[Example], list[Crop]], list[Features]]


@dataclass(frozen=True)
class View:
    """S shots in one orientation. Anchors precede the keypoints along K."""

    crops: list[Crop]
    points: np.ndarray  # (S, K, 2) in crop coordinates
    labelled: np.ndarray  # (S, K)
    shape: np.ndarray  # (K, 2) the mean of the shots
    view_penalty: float
    reflected: bool = False  # The shape is mirrored, but not the crops or their points.
    depth: np.ndarray | None = None  # (K,) a third coordinate for the shape


def plan_views(
    shots: Sequence[Example],
    labelled: np.ndarray,
    *,
    rotations: int = 1,
    flip: Sequence[int] | None = None,
    anchors: int = 0,
    aligned: bool = True,
    mirror_penalty: float | None = None,
    eighths: bool = False,
) -> list[View]:
    """The views of `shots`, of whose keypoints those in `labelled` (S, K) are used.

    Args:
        flip: Each keypoint's partner in a mirror. Without it nothing is mirrored: a
            face would then match with its sides swapped.
        aligned: Fit the shots to each other before taking their mean shape. The
            paper's head is trained on the plain mean.
        mirror_penalty: If given, there is a mirrored view even of turned supports.
        eighths: Align turned supports to an eighth of a circle, whatever `rotations`.
    """
    builder = _Builder(shots, labelled, flip, anchors, aligned, eighths)
    turns, mirrored = builder.alignment(rotations)
    headings = np.array(turns) * 360 / rotations
    if eighths and any(turns):
        headings = builder.headings()
    # One upright support is little evidence that the object has an upright at all.
    turn_penalty = _TURN_PENALTY * (min(len(shots) + 1, 4) / 4 if eighths else 1)
    views = []
    for step in range(rotations):
        angles = ((headings + step * 360 / rotations) % 360).tolist()
        # Supports that are themselves turned show that this object has no upright.
        view_penalty = turn_penalty if step and not any(turns) else 0.0
        views.append((angles, mirrored & (step == 0), view_penalty))
    if flip is not None and (mirror_penalty is not None or not any(turns)):
        views.append((headings.tolist(), ~mirrored, mirror_penalty or 0.0))
    return builder.views(views)


def mean_shape(
    points: np.ndarray, labelled: np.ndarray, aligned: bool = True
) -> np.ndarray:
    """(..., K) of shots (..., S, K), fitted to the best labelled if `aligned`."""
    if aligned:
        best = labelled.sum(axis=1).argmax()
        target = points[..., best, None, :]
        points = move_like(points, target, points, labelled & labelled[best])
    return np.sum(points * labelled, axis=-2) / np.maximum(labelled.sum(axis=0), 1)


def with_anchors(
    points: np.ndarray, labelled: np.ndarray, shape: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points (..., S, K), their labels (S, K) and shape, after `count` anchors."""
    if count and labelled.any():
        grid = _anchor_grid(shape[..., labelled.any(axis=0)], count)
        placed = move_like(shape[..., None, :], points, grid[..., None, :], labelled)
    else:
        grid, placed = (np.zeros((*own.shape[:-1], count)) for own in (shape, points))
    always = np.ones((len(labelled), count), bool)
    parts = (placed, points), (always, labelled), (grid, shape)
    points, labelled, shape = (np.concatenate(own, axis=-1) for own in parts)
    return points, labelled, shape


class _Builder:
    def __init__(
        self,
        shots: Sequence[Example],
        labelled: np.ndarray,
        flip: Sequence[int] | None,
        anchors: int,
        aligned: bool,
        eighths: bool,
    ) -> None:
        self.shots, self.labelled, self.anchors = shots, labelled, anchors
        self.aligned, self.eighths = aligned, eighths
        self.flip = None if flip is None else np.array(flip)
        self.reference = int(labelled.sum(axis=1).argmax())
        self._shot = cache(self._placed)
        self._target = self._shot(self.reference, 0.0, False)[1:]

    def alignment(self, rotations: int) -> tuple[list[int], np.ndarray]:
        """How far to turn each shot, or whether to mirror it, to fit the reference."""
        turns, mirrored = [], []
        for index in range(len(self.shots)):
            errors = [
                self._misfit(index, s * 360 / rotations, False)
                for s in range(rotations)
            ]
            in_mirror = self._misfit(index, 0.0, True)
            # A side view that faces the other way also fits upside down, but worse.
            clear = min(errors) < min(errors[0] / 3, in_mirror + 0.1, 0.7)
            turns.append(int(np.argmin(errors)) if clear else 0)
            mirrored.append(self.flip is not None and in_mirror < errors[0] / 2)
        # One odd pose among upright supports is no sign of a top view.
        if np.count_nonzero(turns) < len(turns) / 3:
            return [0] * len(turns), np.array(mirrored)
        return turns, np.zeros(len(turns), dtype=bool)

    def headings(self) -> np.ndarray:
        """(S,) the eighth of a circle that best turns each shot to the reference."""
        angles = np.arange(0, 360, EIGHTH)
        errors = [
            [self._misfit(index, angle, False) for angle in angles]
            for index in range(len(self.shots))
        ]
        return angles[np.argmin(errors, axis=1)]

    def views(
        self, plans: Sequence[tuple[Sequence[float], np.ndarray, float]]
    ) -> list[View]:
        """From each one's angles (S,), which shots it mirrors (S,), and its penalty."""
        shots = [
            list(map(self._shot, range(len(angles)), angles, mirrored.tolist()))
            for angles, mirrored, _ in plans
        ]
        points = np.array([[shot[1] for shot in view] for view in shots])  # (V, S, K)
        shapes = mean_shape(points, self.labelled, self.aligned)
        points, labelled, shapes = with_anchors(
            points, self.labelled, shapes, self.anchors
        )
        return [
            View([shot[0] for shot in view], own, labelled, shape, plan[2])
            for view, own, shape, plan in zip(
                shots, to_real(points), to_real(shapes), plans, strict=True
            )
        ]

    def _misfit(self, index: int, angle: float, mirrored: bool) -> float:
        target, known = self._target
        points, labelled = self._shot(index, angle, mirrored)[1:]
        return _misfit(points[known & labelled], target[known & labelled])

    def _placed(
        self, index: int, angle: float, mirrored: bool
    ) -> tuple[Crop, np.ndarray, np.ndarray]:
        shot, labelled = self.shots[index], self.labelled[index]
        crop = replace(shot.crop, angle=angle, mirrored=mirrored)
        if self.eighths and angle % 90:
            own = shot.instance.points[shot.instance.labelled]
            crop = replace(turned(shot.crop, angle, own), mirrored=mirrored)
        points = np.where(labelled, crop.to_crop(shot.instance.points) @ (1, 1j), 0)
        if mirrored and self.flip is not None:
            # A point whose partner is unlabelled stands in for itself, so that every
            # view predicts the same keypoints.
            points = np.where(labelled & labelled[self.flip], points[self.flip], points)
        return crop, points, labelled


def _misfit(points: np.ndarray, target: np.ndarray) -> float:
    """The squared distance, from 0 to 4, of two shapes that are centred and scaled."""
    if len(points) < 2:
        return 2.0
    a, b = (own - own.sum() / len(own) for own in (points, target))
    sizes = math.sqrt(np.vdot(a, a).real * np.vdot(b, b).real)
    return float(2 - 2 * np.vdot(a, b).real / (sizes + 1e-9))


def move_like(
    source: np.ndarray,
    target: np.ndarray,
    points: np.ndarray,
    used: np.ndarray | bool = True,
) -> np.ndarray:
    """Move `points` (..., P) by the similarity that takes `source` to `target`.

    It is fitted to those of their points (..., K) that are `used`, and is mirrored
    where that fits clearly better. One point gives a shift, and none the identity.
    """
    source, target, used = np.broadcast_arrays(source, target, used)
    count = used.sum(axis=-1, keepdims=True)

    def total(values: np.ndarray) -> np.ndarray:
        return (values * used).sum(axis=-1, keepdims=True)

    sources = np.array([source, mirror(source)])
    start, end = (total(own) / np.maximum(count, 1) for own in (sources, target))
    centred = sources - start
    # The small term leaves a single point's scale and angle as they are.
    scale = (total(centred.conj() * target) + 1e-4) / (total(abs(centred) ** 2) + 1e-4)
    plain, mirrored = np.sqrt(total(abs(scale * centred + end - target) ** 2))
    moved = scale[0] * (points - start[0]), scale[1] * (mirror(points) - start[1])
    return np.where((count > 2) & (mirrored < 0.8 * plain), moved[1], moved[0]) + end


def _anchor_grid(shape: np.ndarray, count: int) -> np.ndarray:
    """(..., count) over the extent of a shape (..., K)."""
    side = math.isqrt(count)
    steps = (np.arange(side) + 0.5) / side - 0.5
    xy = np.array([shape.real, shape.imag])
    low, high = xy.min(axis=-1, keepdims=True), xy.max(axis=-1, keepdims=True)
    x, y = (low + high) / 2 + np.maximum(high - low, _SMALLEST_ANCHOR_GRID) * steps
    return (x[..., None, :] + 1j * y[..., None]).reshape(*shape.shape[:-1], count)
