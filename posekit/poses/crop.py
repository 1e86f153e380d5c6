"""The square crop about an instance, and the maps into and out of it.

Crop coordinates run from 0 to 1 across the square, with no half-pixel correction.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from posekit.poses.labels import Box

PADDING = 1.25


def clean_box(box: Box, width: int | None, height: int | None) -> Box | None:
    """Clip a box to the image as the MP-100 benchmark does; None if nothing is left."""
    left, top = max(0.0, box[0]), max(0.0, box[1])
    right = min(width - 1 if width else math.inf, left + max(0.0, box[2] - 1))
    bottom = min(height - 1 if height else math.inf, top + max(0.0, box[3] - 1))
    if right <= left or bottom <= top:
        return None
    return left, top, right - left, bottom - top


def box_extent(box: Box, width: int | None, height: int | None) -> tuple[float, float]:
    """A cleaned box's sides in its crop. A box about a whole image tells nothing: 0."""
    if width and height and box[2] >= width - 1 and box[3] >= height - 1:
        return 0.0, 0.0
    side = PADDING * max(box[2:])
    return box[2] / side, box[3] / side


def thickened(box: Box) -> Box:
    """A box about points on one line, given a thickness so that it can be cleaned."""
    left, top, width, height = box
    thin = max(0.1 * max(width, height), 2)
    if 0 <= width <= 1 < height:
        return left + (width - thin) / 2, top, thin, height
    if 0 <= height <= 1 < width:
        return left, top + (height - thin) / 2, width, thin
    return box


def box_iou(a: Box, b: Box) -> float:
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    shared = max(width, 0.0) * max(height, 0.0)
    return shared / max(a[2] * a[3] + b[2] * b[3] - shared, 1e-9)


@dataclass(frozen=True)
class Crop:
    """A square of the image: centre and side in pixels, turned by `angle` degrees."""

    x: float
    y: float
    side: float
    angle: float = 0.0
    mirrored: bool = False

    @classmethod
    def around(cls, box: Box) -> "Crop":
        left, top, width, height = box
        return cls(left + width / 2, top + height / 2, PADDING * max(width, height))

    def changed(self, scale: float = 1.0, angle: float = 0.0) -> "Crop":
        return replace(self, side=self.side * scale, angle=self.angle + angle)

    def matrix(self) -> np.ndarray:
        """The (2, 3) affine map from crop coordinates to image pixels."""
        cos, sin = (
            math.cos(math.radians(self.angle)),
            math.sin(math.radians(self.angle)),
        )
        linear = self.side * np.array([[cos, -sin], [sin, cos]])
        if self.mirrored:
            linear[:, 0] *= -1
        return np.column_stack([linear, (self.x, self.y) - linear @ (0.5, 0.5)])

    def to_image(self, points: np.ndarray) -> np.ndarray:
        matrix = self.matrix()
        return points @ matrix[:, :2].T + matrix[:, 2]

    def to_crop(self, points: np.ndarray) -> np.ndarray:
        matrix = self.matrix()
        return (points - matrix[:, 2]) @ matrix[:, :2] / self.side**2

    def cut(self, image: np.ndarray, size: int, *, cubic: bool = False) -> np.ndarray:
        """Resample an (H, W, 3) image to (size, size, 3), black beyond its edges."""
        import cv2

        matrix = self.matrix()
        matrix[:, :2] /= size
        flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR)
        return cv2.warpAffine(image, matrix, (size, size), flags=flags)
