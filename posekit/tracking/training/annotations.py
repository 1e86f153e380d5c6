"""Labelled pictures, held in memory at the scale that training needs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from posekit.tracking.model.boxes import OrientedBox, rescale_points, rescaled
from posekit.tracking.model.config import ModelConfig

HIDDEN_WEIGHT = 0.3
"""How far a covered point's place is trusted. One that shows has a weight of 1."""

_SPARE_DETAIL = 1.2  # image pixels to a crop pixel


class Animal(NamedTuple):
    """One labelled animal.

    Attributes:
        class_id: Its category's position among the config's geometries.
        points: (K,) complex.
        weights: (K,) how far each point is trusted; 0 where there is none.
        identity: Its position among the category's identities, if known.
    """

    class_id: int
    points: np.ndarray
    weights: np.ndarray
    identity: int | None = None

    @property
    def shown(self) -> np.ndarray:
        return self.weights > HIDDEN_WEIGHT

    def obb(self, config: ModelConfig) -> OrientedBox:
        return config.geometries[self.class_id].fit_obb(self.points, self.weights)


@dataclass
class Annotations:
    """What is known of a picture, in its own pixels.

    Attributes:
        complete: Whether all that is neither labelled nor `unsure` is background.
        unsure: What may be animals that nobody labelled.
        hard_negatives: Background that the centroid model took for animals.
    """

    animals: list[Animal]
    complete: bool = True
    unsure: list[OrientedBox] = field(default_factory=list)
    hard_negatives: list[OrientedBox] = field(default_factory=list)


class TrainingImage:
    """An annotated picture, shrunk to what its smallest animal's crops need.

    Its labels are `given` if they are the user's, and not pseudo-labels.
    """

    def __init__(
        self, config: ModelConfig, picture: np.ndarray, labels: Annotations, given: bool
    ) -> None:
        zooms = [config.geometries[own.class_id].zoom for own in labels.animals]
        obbs = [animal.obb(config) for animal in labels.animals]
        zoom = max(own / obb.size for own, obb in zip(zooms, obbs, strict=True))
        self.pixels, self.scale = rescaled(picture, min(_SPARE_DETAIL * zoom, 1.0))
        self.subjects = [
            Subject(self, a._replace(points=rescale_points(a.points, self.scale)), obb)
            for a, obb in zip(labels.animals, self._scaled(obbs), strict=True)
        ]
        self.unsure = self._scaled(labels.unsure)
        self.hard_negatives = self._scaled(labels.hard_negatives)
        self.complete, self.given = labels.complete, given

    def _scaled(self, obbs: Iterable[OrientedBox]) -> list[OrientedBox]:
        scale = self.scale
        return [OrientedBox(rescale_points(c, scale), a * scale) for c, a in obbs]


class Subject(NamedTuple):
    image: TrainingImage
    animal: Animal
    obb: OrientedBox
