"""Smoothing each track's points, so that an animal at rest stays at rest."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from posekit.poses import ImageEntry, Instance
from posekit.poses.similarity import to_complex, to_real

RADIUS = 7
"""The default, in frames."""

# Shares of the animal's box. No stored data depends on them.
_JITTER = 0.015  # how far a sure point may seem to move while it rests
_LEAP = 0.3  # a step of the whole pose, beyond which it may be another animal's


class _Pose(NamedTuple):
    """`stretch` is one object for as long as a track has no gap and no leap."""

    stretch: object
    points: np.ndarray  # (K,) complex
    trust: np.ndarray  # (K,)
    size: float


_Poses = dict[tuple[int, int | None], _Pose]


def smoothed(
    frames: Iterable[ImageEntry], radius: int, every: int = 1
) -> Iterator[ImageEntry]:
    """Fit each point by a line through the `radius` frames on either side.

    A frame counts by its score, and by how near it is in time and in place. So jitter
    is averaged away, and a quick move is left as it is. A line, unlike a mean, does not
    lag behind steady motion.

    Args:
        every: The step between the frames' numbers. A larger one is a gap.
    """
    window = deque[tuple[ImageEntry | None, _Poses]](maxlen=2 * radius + 1)
    beyond: list[tuple[ImageEntry | None, _Poses]] = [(None, {})] * radius
    for newest in chain(beyond, _with_poses(frames, every), beyond):
        window.append(newest)
        if len(window) == window.maxlen and (middle := window[radius][0]):
            poses = [own for _, own in window]
            yield replace(middle, instances=[_fit(i, poses) for i in middle.instances])


def _with_poses(
    frames: Iterable[ImageEntry], every: int
) -> Iterator[tuple[ImageEntry, _Poses]]:
    last, before = 0, _Poses()
    for frame in frames:
        now = _Poses()
        for instance in frame.instances:
            if not instance.labelled.any():
                continue
            key, points = _key(instance), to_complex(instance.points)
            trust = (np.asarray(instance.scores) + 1e-6) * instance.labelled
            size = max(*(instance.box_or_extent() or ())[2:], 1.0)
            past = before.get(key) if (frame.frame or 0) - last <= every else None
            if past and _step(past, points, trust) > _LEAP * size:
                past = None
            now[key] = _Pose(past.stretch if past else object(), points, trust, size)
        yield frame, now
        last, before = frame.frame or 0, now


def _step(past: _Pose, points: np.ndarray, trust: np.ndarray) -> float:
    weights = past.trust * trust + 1e-15
    return float(weights @ abs(points - past.points) / weights.sum())


def _fit(instance: Instance, window: list[_Poses]) -> Instance:
    key, radius = _key(instance), len(window) // 2
    if not instance.predicted or not (own := window[radius].get(key)):
        return instance
    near = {
        time: poses[key]
        for time, poses in enumerate(window, -radius)
        if key in poses and poses[key].stretch is own.stretch
    }
    times = np.array([*near])[:, None]  # (T, 1)
    points = np.array([pose.points for pose in near.values()])  # (T, K)
    # A doubtful point strays further, and gives way to its neighbours sooner.
    reach = _JITTER * own.size / (own.trust + 1e-12)
    weights = np.array([pose.trust for pose in near.values()]) + 1e-12
    weights *= np.exp(-0.5 * (abs(points - own.points) / reach) ** 2)
    weights *= 1 - abs(times) / (radius + 1)
    weights /= weights.sum(axis=0)
    centre, mean = (weights * times).sum(axis=0), (weights * points).sum(axis=0)
    spread = (weights * (times - centre) ** 2).sum(axis=0)
    slope = (weights * (times - centre) * (points - mean)).sum(axis=0) / (
        spread + 1e-12
    )
    return replace(instance, points=to_real(mean - slope * centre))


def _key(instance: Instance) -> tuple[int, int | None]:
    return instance.category_id, instance.track_id
