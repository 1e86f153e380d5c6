"""What the networks make of a proposal in a picture, and how far to believe it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from posekit.poses import Box, Instance
from posekit.poses.labels import box_around
from posekit.poses.predictor import region_of
from posekit.poses.similarity import to_real
from posekit.tracking.model.boxes import OrientedBox
from posekit.tracking.model.config import ModelConfig

# Tuned with the recipe. No stored weights depend on these.
LIKELY, CERTAIN = 0.2, 0.65  # the belief needed for an expected animal, and for another
SAME_ANIMAL = 0.15  # lengths between two poses
_SAME_PLACE = 0.04  # and between two views' points


class Proposal(NamedTuple):
    """A box to look in, with the height of the centroid model's peak, from 0 to 1."""

    class_id: int
    obb: OrientedBox
    strength: float = 1.0

    def turned(self, radians: float, scale: float = 1.0) -> "Proposal":
        return self._replace(obb=self.obb.turned(radians, scale))


@dataclass(eq=False)
class PredictedInstance:
    """What the pose network made of one proposal.

    Attributes:
        proposal: With the box that the pose asks for, not the one that was cut.
        points: (K,) complex, in the picture's pixels.
        confidence: (K,) the probability that lies near each point.
        visibility: (K,) the probability that a person would have labelled it.
        presence: The probability that an animal was in the crop's middle.
        identity_probs: The probability of each of the category's identities.
    """

    proposal: Proposal
    points: np.ndarray
    confidence: np.ndarray
    visibility: np.ndarray
    presence: float
    identity_probs: np.ndarray

    @property
    def obb(self) -> OrientedBox:
        return self.proposal.obb

    @property
    def scores(self) -> np.ndarray:
        return self.confidence * self.visibility

    @property
    def quality(self) -> float:
        """From 0 to 1, how much this looks like a whole animal."""
        return self.presence * float(self.scores.sum() / (self.visibility.sum() + 1e-6))

    @property
    def belief(self) -> float:
        """The verdict of both networks."""
        return math.sqrt(self.quality * self.proposal.strength)

    def is_within(self, picture: np.ndarray, roi: Box | None) -> bool:
        """Whether its centre is in `roi`, or else enough of it in the picture."""
        left, top, width, height = region_of(picture, roi)
        offset = self.obb.centre - complex(left + width / 2, top + height / 2)
        beyond = max(abs(offset.real) - width / 2, abs(offset.imag) - height / 2)
        return beyond <= (0.25 * self.obb.size if roi is None else 0)

    def repeats(self, other: "PredictedInstance") -> bool:
        """Whether both are the same animal, even if one has it back to front."""
        if self.proposal.class_id != other.proposal.class_id:
            return False
        size = min(self.obb.size, other.obb.size)
        between = abs(self.obb.centre - other.obb.centre) / size
        if between > 1:
            return False
        weights = self.scores * other.scores + 1e-9
        near = abs(self.points - other.points) < SAME_ANIMAL * size
        return between < SAME_ANIMAL / 2 or weights @ near > 0.6 * weights.sum()


def accepted(
    preds: Sequence[PredictedInstance],
    expected: int,
    most: int | None = None,
    least: float = LIKELY,
) -> list[PredictedInstance]:
    """Of ranked predictions, the first `expected` if likely, and others if certain."""
    return [
        pred
        for rank, pred in enumerate(preds[:most])
        if pred.belief >= (least if rank < expected else max(least, CERTAIN))
    ]


def concur(views: Sequence[PredictedInstance]) -> bool:
    """Whether there are several views, and they put every shown point in one place."""
    points = np.array([view.points for view in views])
    shown = np.mean([view.visibility for view in views], axis=0) > 0.5
    apart = abs(points - points[0])[:, shown] / views[0].obb.size
    return len(views) > 1 and bool((apart < _SAME_PLACE).all())


def agreed(
    pred: PredictedInstance, views: Sequence[PredictedInstance]
) -> PredictedInstance:
    """`pred`, with the points that its `views` agree on."""
    points = np.array([view.points for view in views])  # (V, K)
    weights = np.array([view.confidence for view in views]) + 1e-9
    apart = abs(points[:, None] - points) / pred.obb.size
    # The mean about the view that most others agree with, so that a stray has no pull.
    votes = np.exp(-0.5 * (apart / 0.06) ** 2) * weights  # (V, V, K)
    chosen = votes[votes.sum(axis=1).argmax(axis=0), :, np.arange(points.shape[1])].T
    return replace(
        pred,
        points=(chosen * points).sum(axis=0) / chosen.sum(axis=0),
        confidence=chosen.mean(axis=0),
        visibility=np.mean([view.visibility for view in views], axis=0),
        identity_probs=np.mean([view.identity_probs for view in views], axis=0),
    )


def likeliest_identities(preds: Sequence[PredictedInstance]) -> dict[int, int]:
    """By position, different identities for as many of one category's as there are."""
    if not preds:
        return {}
    rows, columns = linear_sum_assignment([-pred.identity_probs for pred in preds])
    return dict(zip(rows.tolist(), columns.tolist(), strict=True))


def distinct(
    preds: Sequence[PredictedInstance], besides: Sequence[PredictedInstance] = ()
) -> list[PredictedInstance]:
    """Each animal once, the likeliest first, and none of those `besides`."""
    kept = list(besides)
    for pred in sorted(preds, key=lambda pred: -pred.belief):
        if not any(pred.repeats(other) for other in kept):
            kept.append(pred)
    return kept[len(besides) :]


def as_instance(
    config: ModelConfig,
    pred: PredictedInstance,
    identity: int | None = None,
    track_id: int | None = None,
) -> Instance:
    """An `identity` brings its own track id and name."""
    geometry = config.geometries[pred.proposal.class_id]
    points, scores = (
        to_real(pred.points * geometry.known),
        geometry.calibrated(pred.scores),
    )
    name = None
    if identity is not None:
        track_id, name = geometry.identities[identity]
    visible = geometry.known & (pred.visibility >= min(0.5, pred.visibility.max()))
    return Instance(
        points=points,
        visibility=1 * geometry.known + visible,
        category_id=geometry.category.id,
        box=box_around(points[visible]),
        scores=scores.round(4),
        score=round(pred.quality, 4),
        track_id=track_id,
        track_name=name,
        origin="predicted",
    )
