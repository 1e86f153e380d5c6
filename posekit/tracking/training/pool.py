"""The animals and the backgrounds from which training samples are cut."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from posekit.tracking.model.boxes import OrientedBox
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.model.geometry import CategoryGeometry
from posekit.tracking.training.annotations import Subject, TrainingImage
from posekit.tracking.training.augment import direction

_RARE_MIRROR = 0.1  # An upright animal may face the other way, though no label does.

Sample = dict[str, np.ndarray]


class Pool:
    def __init__(
        self, config: ModelConfig, images: list[TrainingImage], extra_share: float
    ) -> None:
        self.config = config
        self._given = [own for i in images if i.given for own in i.subjects]
        self._extra = [own for i in images if not i.given for own in i.subjects]
        # A few pseudo-labels must not outweigh many labels.
        natural = len(self._extra) / (len(self._extra) + len(self._given))
        self._share = min(extra_share, natural)

    def pick(self, rng: Generator) -> Subject:
        group = self._extra if rng.random() < self._share else self._given
        return group[rng.integers(len(group))]

    def scene(
        self, class_id: int, shape: tuple[int, int], rng: Generator
    ) -> np.ndarray:
        """Pixels from anywhere in a picture, most likely away from its animals."""
        image, _, obb = self.pick(rng)
        for _ in range(5):
            elsewhere = OrientedBox(anywhere(image, rng), obb.axis * direction(rng))
            if not any(elsewhere.meets(own.obb, 1) for own in image.subjects):
                break
        crop = self.config.crop_at(class_id, elsewhere)
        return replace(crop, shape=shape).cut_grid(image.pixels)


def is_mirrored(geometry: CategoryGeometry, rng: Generator) -> bool:
    share = 0.5 if geometry.mirrors else _RARE_MIRROR * (not geometry.turns)
    return rng.random() < share


def anywhere(image: TrainingImage, rng: Generator) -> complex:
    height, width = image.pixels.shape[:2]
    return complex(rng.uniform(0, width), rng.uniform(0, height))
