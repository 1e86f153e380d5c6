"""Mirror partners on an object that is seen at a slant, as furniture mostly is.

Such a picture is not symmetric. But the lines that join partners are parallel in space,
and on built things they are about equally long. An animal's front and hind legs pass
that test too, but leave its head and tail unpaired and far from the middle.

Axes: H guesses at the lines' vanishing point, K keypoints. Points are complex numbers.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from posekit.gencape.heads.grid import squared_distances
from posekit.gencape.types import Features
from posekit.poses.similarity import to_real
from posekit.runtime.device import upload

FEWEST_POINTS, MOST_POINTS = 6, 40
"""Fewer pair up by chance, and so do the points of a dense outline."""

# Tuned on beds and swivel chairs against animals. No weights depend on them.
_TILTS, _TAPERS = (
    own.ravel() for own in np.meshgrid(np.radians(range(-36, 37, 6)), [-0.4, 0, 0.4])
)
_TOLERANCE, _FLAT = 0.08, 0.08  # of the shape's size
_PAIR_GAIN, _OFF_MIDDLE, _UNEQUAL = 2.4, 24.0, 2.0
_TILT_COST, _TAPER_COST, _CHANCE = 0.5, 0.2, 0.67
_LEAST_EVIDENCE = 2.65
_FEWEST_PAIRS = 3
_GUESSES = np.arange(len(_TILTS))[:, None]


class Pairing(NamedTuple):
    partners: tuple[int, ...]
    flat: bool  # No shot shows any depth, so this could be a mere outline.


def semantic_likeness(
    upright: Features, mirrored: Features, points: np.ndarray, labelled: np.ndarray
) -> Tensor:
    """(K, K) how alike one shot's keypoints look, whichever way they face."""
    N, C = upright.tokens.shape
    looks = torch.zeros(())
    for shot, at in ((upright, points), (mirrored, points * (-1, 1) + (1, 0))):
        about = (-squared_distances(upload(at, shot.tokens.device), N) * N).softmax(
            dim=-1
        )
        # The earlier block sees only a hoof, where the last one knows which.
        looks = looks + about @ shot.tokens[:, C // 2 :].float()
    shares = upload(labelled / max(labelled.sum(), 1), looks.device)
    looks = F.normalize(looks - shares @ looks, dim=-1)
    return looks @ looks.T


def slanted_partners(
    points: np.ndarray, labelled: np.ndarray, likeness: np.ndarray
) -> Pairing | None:
    """The pairing that suits the shots (S, K) best, if it suits them well."""
    used = np.flatnonzero(labelled[0])
    whole = labelled[:, used].all(axis=1)
    if not FEWEST_POINTS <= len(used) <= MOST_POINTS:
        return None
    shots = [
        _Lines.of(own[used], looks[np.ix_(used, used)])
        for own, looks in zip(points[whole], likeness[whole], strict=True)
    ]
    orders = np.unique([shot.best_order() for shot in shots], axis=0)
    merits = [np.mean([shot.evidence(own) for shot in shots]) for own in orders]
    if max(merits) - _CHANCE / len(used) ** 0.5 < _LEAST_EVIDENCE:
        return None
    order, partners = orders[np.argmax(merits)], np.arange(points.shape[1])
    partners[used] = used[order]
    return Pairing(tuple(partners.tolist()), all(s.is_flat(order) for s in shots))


class _Lines(NamedTuple):
    """Every line between two keypoints of one shot, under each guess."""

    points: np.ndarray  # (K,) centred, and of unit size
    gains: np.ndarray  # (H, K, K) of pairing them; on the diagonal, of staying single
    lengths: np.ndarray  # (H, K, K) as logarithms, with the perspective undone

    @classmethod
    def of(cls, points: np.ndarray, likeness: np.ndarray) -> "_Lines":
        own, size = np.arange(len(points)), np.ptp(to_real(points), axis=0).max()
        points = (points - points.mean()) / max(size, 1e-6)
        level = points * np.exp(-1j * _TILTS)[:, None]
        parallel = level / (1 + _TAPERS[:, None] * level.real)
        lines = parallel[:, :, None] - parallel[:, None]
        gains = likeness + _PAIR_GAIN - np.log1p((lines.imag / _TOLERANCE) ** 2)
        gains[:, own, own] = -_OFF_MIDDLE * level.real**2
        return cls(points, gains, np.log(abs(lines.real) + 0.025))

    def best_order(self) -> np.ndarray:
        orders = pairings(-self._at_width_of(pairings(-self.gains)))
        return orders[self.merits(orders).argmax()]

    def evidence(self, order: np.ndarray) -> float:
        """Its best merit, and more if its sides lie far apart and repeat each other."""
        first = self.points.real < self.points[order].real
        if first.sum() < _FEWEST_PAIRS:
            return 0.0
        left, right = self.points[first], self.points[order[first]]
        width = abs(right - left).mean()
        left, right = left - left.mean(), right - right.mean()
        scale = np.clip(
            np.vdot(left, right).real / (np.vdot(left, left).real + 1e-6), 0.6, 1.6
        )
        misfit = np.linalg.norm(right - scale * left) / (len(left) - 1.5) ** 0.5
        return self.merits(order).max() + (width - np.log(misfit / width + 0.03)) / 2

    def is_flat(self, order: np.ndarray) -> bool:
        xy = to_real(self.points)
        rest = xy[order] - xy @ np.linalg.lstsq(xy, xy[order])[0]
        return bool(np.square(rest).sum(axis=1).mean() < _FLAT**2)

    def merits(self, orders: np.ndarray) -> np.ndarray:
        """(H,) of a pairing (K,), or of one for each guess."""
        gains = self._at_width_of(orders)[_GUESSES, np.arange(orders.shape[-1]), orders]
        return gains.mean(axis=1) - _TILT_COST * _TILTS**2 - _TAPER_COST * _TAPERS**2

    def _at_width_of(self, orders: np.ndarray) -> np.ndarray:
        """The gains, less a cost on lines that are not as long as the pairing's."""
        own = np.arange(orders.shape[-1])
        lengths = self.lengths[_GUESSES, own, orders]
        weights = (orders != own) * np.exp(lengths / 2) + 1e-9
        width = np.average(lengths, axis=1, weights=weights)[:, None, None]
        return self.gains - _UNEQUAL * abs(self.lengths - width) * (own != own[:, None])


def pairings(costs: np.ndarray) -> np.ndarray:
    """(H, K) each keypoint's partner, by the cheapest assignment of costs (H, K, K)."""
    from scipy.optimize import linear_sum_assignment

    own = np.arange(costs.shape[-1])
    orders = np.array([linear_sum_assignment(one)[1] for one in costs])
    return np.where(
        np.take_along_axis(orders, orders, 1) == own, orders, own
    )  # No rings.
