"""Things that lie over part of an animal: shelters, walls, bedding, a hand.

The shares and ranges are reasoned, and no stored weights depend on them.
"""

import cv2
import numpy as np
from numpy.random import Generator

from posekit.poses.similarity import to_real
from posekit.tracking.training.augment import blend, direction

_LEAST_LEFT = 0.3  # of an animal's points, so that it can still be told


def covered(
    pixels: np.ndarray,
    points: np.ndarray,
    length: float,
    scene: np.ndarray,
    rng: Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels with a cover near one of `points`, and (H, W) how opaque that is.

    Args:
        length: The animal's, in pixels.
        scene: Pixels of the same shape that show no animal.
    """
    for _ in range(3):
        mask = _shape(pixels.shape[:2], rng.choice(points), length, rng)
        if (sampled(mask, points) < 0.5).mean() >= _LEAST_LEFT:
            return blend(pixels, _surface(scene, rng), mask), mask
    return pixels, np.zeros_like(mask)


def sampled(mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(K,) the mask at complex points, or at its nearest pixels."""
    x, y = to_real(points).round().astype(int).T
    return mask[y.clip(0, mask.shape[0] - 1), x.clip(0, mask.shape[1] - 1)]


def _shape(
    shape: tuple[int, ...], at: complex, length: float, rng: Generator
) -> np.ndarray:
    """A half-plane, a bar, a box or an oval, whose edge may be ragged or blurred."""
    grid = np.arange(shape[1]) + 1j * np.arange(shape[0])[:, None]
    grid = (grid - at) * direction(rng) / length
    across, along = np.exp(rng.uniform(np.log(0.08), np.log(0.45), 2))
    x, y = abs(grid.real - across * rng.uniform(-0.8, 0.8)), abs(grid.imag)
    inside = (  # lengths from the edge
        rng.uniform(-0.05, 0.25) - grid.real,
        across / 2 - abs(grid.real),
        np.minimum(across - x, along - y),
        across * (1 - np.hypot(x / across, y / along)),
    )[rng.choice(4, p=[0.45, 0.1, 0.2, 0.25])]
    if rng.random() < 0.3:
        inside = inside + 0.1 * (_clouds(shape, 8, rng)[..., 0] - 0.5)
    edge = np.exp(rng.uniform(0, 1.3))  # pixels
    return (0.5 + inside * length / edge).clip(0, 1).astype(np.float32)


def _surface(scene: np.ndarray, rng: Generator) -> np.ndarray:
    """The scene, one colour, clouds, or patches with sharp edges as in a photograph."""
    kind, shape = rng.random(), scene.shape
    if kind < 0.3:
        return scene
    # Grey covers suit infrared cameras, and stand out least.
    tint = rng.uniform(-60, 60, 3) * (rng.random() < 0.5)
    surface = np.full(shape, rng.uniform(0, 255) + tint, np.float32)
    for _ in range(0 if kind < 0.5 else rng.integers(1, 4)):
        clouds = _clouds(shape, round(np.exp(rng.uniform(1, 3.7))), rng)
        clouds = clouds if tint.any() else clouds[..., :1]
        pattern = clouds if kind < 0.7 else clouds[..., :1] > rng.uniform(0.3, 0.7)
        surface += (pattern - 0.5) * rng.uniform(20, 150)
    return surface.clip(0, 255).astype(np.uint8)


def _clouds(shape: tuple[int, ...], cells: int, rng: Generator) -> np.ndarray:
    """(H, W, 3) smooth noise from about 0 to 1, which may be drawn out into streaks."""
    rows = max(round(cells * np.exp(rng.normal(0, 0.7))), 1)
    coarse = rng.random((rows, cells, 3), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)
