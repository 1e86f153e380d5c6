"""Training samples: crops for the pose network, joined by the centroid model's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from posekit.poses.similarity import to_complex, to_real
from posekit.runtime.training.task import Samples
from posekit.tracking.model.boxes import OrientedBox
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.training.annotations import HIDDEN_WEIGHT, Subject, TrainingImage
from posekit.tracking.training.augment import (
    Bend,
    blend,
    direction,
    normal,
    outline,
    relight,
)
from posekit.tracking.training.covers import covered, sampled
from posekit.tracking.training.patches import patch_sample
from posekit.tracking.training.pool import Pool, Sample, anywhere, is_mirrored
from posekit.tracking.training.recipe import TrackerRecipe

# The shares and ranges in this file are tuned. No stored weights depend on them.
_EMPTY_SHARE = 0.1  # of crops, which show no animal in their middle


class TrackerSamples(Samples):
    """Each sample is a crop, and every other one is a patch as well."""

    def __init__(
        self, config: ModelConfig, recipe: TrackerRecipe, images: list[TrainingImage]
    ) -> None:
        self.config, self.recipe = config, recipe
        self.pool = Pool(config, images, recipe.extra_share)

    def draw(self, index: int, rng: Generator) -> list[Sample]:
        crop = self._pose_sample(rng)
        return (
            [crop] if index % 2 else [crop, patch_sample(self.pool, self.recipe, rng)]
        )

    def collate(self, samples: Sequence[Any]) -> Any:
        crops = super().collate([sample[0] for sample in samples])
        patches = [patch for sample in samples for patch in sample[1:]]
        return crops | (super().collate(patches) if patches else {})

    def _pose_sample(self, rng: Generator) -> Sample:
        config, strength = self.config, self.recipe.augment
        image, animal, obb = subject = self.pool.pick(rng)
        geometry = config.geometries[animal.class_id]
        # A missing point is at least somewhere near its usual place on its own animal.
        usual = np.array(geometry.stiffness) * geometry.turns
        expected = obb.centre + obb.axis * to_complex(np.array(geometry.shape))
        points = np.where(animal.weights > 0, animal.points, expected)
        empty = rng.random() < _EMPTY_SHARE
        if empty:
            image, obb = self._no_animal(subject, rng)
        # The errors of a crop that was cut about the last frame's pose.
        slip = 2.0 if rng.random() < 0.15 else 1.0
        turn = (0.2 if geometry.turns else 0.14) * slip * rng.normal()
        obb = OrientedBox(obb.centre + 0.05 * slip * obb.size * normal(rng), obb.axis)
        obb = obb.turned(turn, np.exp(0.07 * slip * rng.normal()))
        crop = config.crop_at(animal.class_id, obb, is_mirrored(geometry, rng))
        order = list(geometry.flip) if crop.mirrored else slice(None)
        points, weights = crop.to_grid(points)[order], animal.weights[order]

        looseness = (weights > 0) / (np.array(geometry.stiffness) + 0.05)
        loose = np.unique(rng.choice(points, 4, p=looseness / looseness.sum()))
        bend = Bend(loose, crop, geometry.zoom, strength * (rng.random() < 0.8), rng)
        pixels, (points, certain) = bend.cut(image.pixels), bend.move(points)
        if not empty and rng.random() < self.recipe.paste:
            labelled = points[weights > 0]
            pixels = self._with_company(pixels, labelled, animal.class_id, rng)
        if (cover := self.recipe.cover) and rng.random() < cover:
            scene = self.pool.scene(animal.class_id, crop.shape, rng)
            labelled = points[weights > 0]
            pixels, mask = covered(pixels, labelled, geometry.zoom, scene, rng)
            most = np.where(sampled(mask, points) > 0.5, HIDDEN_WEIGHT, 1)
            weights = np.minimum(weights, most)

        unit = crop.to_grid(image.scale * np.array([0, 1, 1j]))
        all_points = np.zeros((config.num_keypoints, 2), np.float32)
        all_weights, priors = np.zeros((2, config.num_keypoints), np.float32)
        classes, class_weights = np.zeros((2, config.num_class_outputs), np.float32)
        class_weights[: len(config.geometries)] = 1
        if not empty:
            own = config.keypoints(animal.class_id)
            all_points[own] = to_real(points)
            all_weights[own] = weights * certain * crop.holds(points)
            priors[own] = (weights == 0) * usual[order] * crop.holds(points)
            classes[animal.class_id] = 1
            own = config.visibility(animal.class_id)
            classes[own] = weights > HIDDEN_WEIGHT
            # A pseudo-label's missing point may well show. Its others teach the covers.
            told = image.given | (cover * weights > 0)
            class_weights[own] = told * (2 + 12 * cover) / len(points)
            if animal.identity is not None:
                own = config.identities(animal.class_id)
                classes[own.start + animal.identity] = 1
                class_weights[own] = 1 / len(geometry.identities)
        return {
            "crops": relight(pixels, strength, rng),
            "points": all_points,
            "per_pixel": to_real(unit[1:] - unit[0]).astype(np.float32),
            "weights": all_weights,
            "priors": priors,
            "classes": classes,
            "class_weights": class_weights,
        }

    def _no_animal(
        self, subject: Subject, rng: Generator
    ) -> tuple[TrainingImage, OrientedBox]:
        """A box that a search might offer in error: elsewhere, beside or reversed."""
        image, animal, obb = subject
        turns = self.config.geometries[animal.class_id].turns
        reverse = rng.random() < 0.25 * turns
        for _ in range(0 if reverse or not image.complete else 10):
            if image.hard_negatives and rng.random() < 0.5:
                wrong = image.hard_negatives[rng.integers(len(image.hard_negatives))]
            else:
                away = rng.uniform(0.5, 1) * direction(rng) * obb.size
                near = rng.random() < 0.5
                centre = obb.centre + away if near else anywhere(image, rng)
                wrong = OrientedBox(centre, obb.size * (direction(rng) if turns else 1))
            taken = [*(own.obb for own in image.subjects), *image.unsure]
            if not any(wrong.meets(own) for own in taken):
                return image, wrong
        return image, obb.turned(np.pi)

    def _with_company(
        self, pixels: np.ndarray, points: np.ndarray, class_id: int, rng: Generator
    ) -> np.ndarray:
        """The crop with a neighbour added, or a lone animal in a new setting."""
        config, geometry = self.config, self.config.geometries[class_id]
        image, other, obb = self.pool.pick(rng)
        if geometry.count == len(config.geometries) == 1:
            elsewhere = OrientedBox(anywhere(image, rng), obb.axis)
            if elsewhere.meets(obb, 0.6):
                return pixels
            own = outline(points, config.crop, rng.uniform(0.1, 0.25) * geometry.zoom)
            behind = config.crop_at(class_id, elsewhere).cut_grid(image.pixels)
            return blend(behind, pixels, own)
        turn = rng.uniform(-np.pi, np.pi) if geometry.turns else 0.2 * rng.normal()
        beside = config.crop_at(other.class_id, obb.turned(turn))
        away = rng.uniform(0.45, 0.95) * geometry.zoom * direction(rng)
        beside = replace(beside, centre=beside.centre - away * beside.step)
        hull = beside.to_grid(other.points[other.weights > 0])
        own = outline(points, config.crop, 0.06 * geometry.zoom)
        # Now and then the neighbour shows through, as legs and wings do.
        own *= 0.5 if rng.random() < 0.3 else 1.0
        mask = outline(hull, config.crop, 0.07 * geometry.zoom) * (1 - own)
        return blend(pixels, beside.cut_grid(image.pixels), mask)
