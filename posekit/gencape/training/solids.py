"""Generated objects in three dimensions, rigid or jointed, and cameras that see them.

Axes: I individuals, K keypoints. In space, x runs across the object, y down, and z
from its front to its back.
"""

import re
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from posekit.datasets.synthetic.shapes import Shape
from posekit.gencape.engine import skeleton_matrix


class Solid(NamedTuple):
    """Some individuals of one kind of object."""

    points: np.ndarray  # (I, K, 3)
    partners: np.ndarray  # (K,) in a mirror
    kinds: np.ndarray  # (K,) equal for parts that look alike
    skeleton: np.ndarray  # (K, K)
    yaw: float  # the usual direction of the camera, in radians from the front


def rigid_solid(count: int, rng: np.random.Generator) -> Solid:
    """Corners on a lattice, whose spacings differ from one individual to the next."""
    sizes = rng.choice([1, 2], p=[0.7, 0.3]), rng.integers(2, 5), rng.integers(2, 4)
    nodes = rng.permutation(sizes[1] * sizes[2])[: rng.integers(3, 9)]
    cells: list[tuple[int, ...]] = []  # Each has its side, then its three levels.
    for height, depth in zip(*np.divmod(nodes, sizes[2]), strict=True):
        sides = (0,) if cells and rng.random() < 0.1 else (-1, 1)
        width = rng.integers(sizes[0])
        cells += [(side, width, height, depth) for side in sides]
    side, *levels = np.array(cells).T
    slack = rng.uniform(0.08, 0.35)
    axes = []
    for size, level, reach in zip(sizes, levels, (0.5, 1.3, 1.3), strict=True):
        gaps = rng.dirichlet([3] * size) * reach * rng.lognormal(0, 0.35)
        axes.append((gaps * rng.lognormal(0, slack, (count, size))).cumsum(1)[:, level])
    points = np.stack([side * axes[0], *axes[1:]], axis=-1)
    partners = np.arange(len(side)) - side
    if rng.random() < 0.3:  # Parts lean, as the back of a seat does.
        lean = rng.normal(0, 0.08, points.shape[1:])
        points += lean + lean[partners] * (-1, 1, 1)
    points += rng.normal(0, slack / 12, points.shape)
    places = np.c_[side * (levels[0] + 1), levels[1], levels[2]]
    skeleton = (places[:, None] != places).sum(axis=-1) == 1
    yaw = 0.0 if rng.random() < 0.8 else np.pi / 2
    return Solid(points, partners, levels[1], skeleton.astype(np.float32), yaw)


def jointed_solid(shape: Shape, count: int, rng: np.random.Generator) -> Solid:
    """A flat shape's poses, with its legs set apart or reaching to the ground."""
    category = shape.category(1)
    names = category.keypoint_names
    other = {"near": "far", "far": "near", "left": "right", "right": "left"}
    mirrored = (re.sub("|".join(other), lambda side: other[side[0]], n) for n in names)
    flat = np.array([shape.pose(rng, 0) for _ in range(count)])
    flat *= np.exp(-1j * shape.heading)
    flat = flat[0] + rng.uniform(0.15, 1) * (flat - flat[0])
    if shape.plan == "walker":
        side = np.array([("near" in name) - ("far" in name) for name in names])
        x, y = np.broadcast_arrays(side * rng.uniform(0.2, 0.6), flat.imag)
    else:
        x, y = flat.imag, abs(flat.imag) * rng.uniform(0, 0.8)
    yaw = np.pi / 2 if shape.plan == "walker" else rng.uniform(0, 2 * np.pi)
    return Solid(
        np.stack([x, y, flat.real], axis=-1),
        np.array([names.index(name) for name in mirrored]),
        limb_kinds(names),
        skeleton_matrix(category),
        yaw,
    )


def limb_kinds(names: tuple[str, ...]) -> np.ndarray:
    """The same joint of another limb looks alike: left_leg1_2 and right_leg3_2."""
    return np.array([re.sub(r".*(leg|arm)\d+", "limb", name) for name in names])


def photograph(solid: Solid, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each individual's points (I, K, 2) from a viewpoint of its own, and how far each
    of them shows (I, K) past the object's own body."""
    count = len(solid.points)
    yaw = solid.yaw + rng.normal(0, rng.uniform(0.25, 0.9), count)
    yaw += np.pi * (rng.random(count) < 0.03)
    pitch = rng.uniform(0.1, 0.6) + rng.normal(0, 0.13, count)
    angles = np.c_[yaw, pitch, rng.normal(0, 0.03, count)]
    points = solid.points - solid.points.mean(axis=1, keepdims=True)
    points /= np.ptp(points, axis=1).max(axis=-1)[:, None, None]
    seen = points @ Rotation.from_euler("yxz", angles).as_matrix().mT
    xy = seen[..., :2] / (1 + seen[..., 2:] / rng.uniform(2, 6, (count, 1, 1)))
    inside = np.linalg.norm(
        xy / (np.ptp(xy, axis=1, keepdims=True) / 2 + 0.05), axis=-1
    )
    behind = (8 * seen[..., 2]).clip(0, 1) * (
        4 * (rng.uniform(0.2, 1.2) - inside)
    ).clip(0, 1)
    return xy, 1 - behind
