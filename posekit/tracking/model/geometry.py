"""What the labels say of a category: its usual shape, size and headings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posekit.poses import Category
from posekit.poses.similarity import mirror, to_complex
from posekit.tracking.model.boxes import OrientedBox


@dataclass(frozen=True)
class CategoryGeometry:
    """One category's geometry.

    Attributes:
        shape: (K, 2) the mean pose about the crop's centre, in units of the size.
        stiffness: (K,) how well each keypoint keeps its place; 0 if never labelled.
        flip: (K,) the keypoint that each becomes in a mirror.
        size: The usual length in pixels.
        size_range: The least and the greatest length in the labels.
        zoom: Crop pixels to one length.
        turns: Whether headings vary, as from above. Crops then turn with the animal.
        mirrors: Whether the animal's mirror image occurs too.
        count: The most that one labelled picture holds.
        identities: The track id and name of each individual that the labels name.
        calibration: (K,) what to add to the logit of each keypoint's score, if known.
    """

    category: Category
    shape: tuple[tuple[float, float], ...]
    stiffness: tuple[float, ...]
    flip: tuple[int, ...]
    size: float
    size_range: tuple[float, float]
    zoom: float
    turns: bool
    mirrors: bool
    count: int
    identities: tuple[tuple[int, str | None], ...] = ()
    calibration: tuple[float, ...] = ()

    @cached_property
    def known(self) -> np.ndarray:
        """(K,) true for the keypoints that the network was taught."""
        return np.array(self.stiffness) > 0

    @cached_property
    def _templates(self) -> list[tuple[np.ndarray, np.ndarray]]:
        shape, stiffness = to_complex(np.array(self.shape)), np.array(self.stiffness)
        flip = list(self.flip)
        both = [(shape, stiffness), (mirror(shape)[flip], stiffness[flip])]
        return both[:1] if self.turns else both

    def fit_obb(self, points: np.ndarray, weights: np.ndarray) -> OrientedBox:
        """Where the crop about a pose goes. `weights` is 0 for missing points."""
        options = []
        for shape, stiffness in self._templates:
            own = weights * (stiffness + 1e-9)
            options.append((fit_shape(shape, points, own, True)[0], shape, own))
        # An upright animal faces the way that needs the least turning.
        fit, shape, own = min(options, key=lambda o: abs(np.angle(o[0].axis)))
        heading = np.exp(1j * np.angle(fit.axis)) if self.turns else 1 + 0j
        axis = complex(self.steady(fit.size) * heading)
        return OrientedBox(complex(own @ (points - axis * shape) / own.sum()), axis)

    def calibrated(self, scores: np.ndarray) -> np.ndarray:
        """(K,) a cautious estimate of the chance that a point shows and is right."""
        odds = scores * np.exp(self.calibration or 0)
        return odds / (odds + 1 - scores)

    def steady(self, size: float) -> float:
        """Small changes of size come mostly from the pose, and large ones are real."""
        if size == 0:
            return self.size
        # Tuned. Crops are cut by it, so stored weights depend on it.
        change = np.log(size / self.size)
        return self.size * float(np.exp(change * np.clip(abs(change), 0.4, 1)))


def fit_shape(
    shape: np.ndarray, points: np.ndarray, weights: np.ndarray, turn: bool
) -> tuple[OrientedBox, float]:
    """Lay `shape` on `points`, and say how far apart they remain, from 0 to 2.

    The size is the ratio of their spreads, which a poor fit does not shrink. It is 0
    where a single point leaves it open.
    """
    weights = weights / weights.sum()
    shape_mean, mean = weights @ shape, weights @ points
    shape, points = shape - shape_mean, points - mean
    own, other = np.sqrt(weights @ abs(shape) ** 2), np.sqrt(weights @ abs(points) ** 2)
    if own < 1e-3 or other < 1e-6:
        return OrientedBox(complex(mean), 0j), 0.0
    match = weights @ (points * shape.conj()) / (own * other)
    heading = np.exp(1j * np.angle(match)) if turn else 1 + 0j
    axis = complex(other / own * heading)
    apart = np.sqrt(max(2 - 2 * (match / heading).real, 0))
    return OrientedBox(complex(mean - axis * shape_mean), axis), float(apart)
