"""Training samples: supports and a query of one category, chosen evenly by category."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from posekit.gencape.engine import cut, skeleton_matrix
from posekit.gencape.examples import Example, Examples
from posekit.gencape.recipe import GenCapeRecipe
from posekit.poses import Category
from posekit.poses.crop import Crop
from posekit.runtime.task import Samples

SupportSet = tuple[Category, list[Example]]

_FITTED_KEYPOINTS = 32


def augmented(crop: Crop, rng: np.random.Generator) -> Crop:
    """The scale and rotation jitter of GraphCape, whose settings the paper keeps."""
    scale = np.clip(rng.normal(1, 0.15), 0.85, 1.15)
    angle = np.clip(rng.normal(0, 15), -30, 30) if rng.random() < 0.6 else 0
    return crop.changed(float(scale), float(angle))


class _PaddedSamples(Samples):
    def __init__(
        self, examples: Examples, recipe: GenCapeRecipe, most_keypoints: int | None
    ) -> None:
        self.examples, self.recipe, self.most_keypoints = (
            examples,
            recipe,
            most_keypoints,
        )

    def collate(
        self, samples: Sequence[dict[str, np.ndarray]]
    ) -> dict[str, torch.Tensor]:
        """Stack, with zeros up to the batch's largest number of keypoints."""
        batch = {}
        for key in samples[0]:
            arrays = [sample[key] for sample in samples]
            shape = np.max([array.shape for array in arrays], axis=0).astype(int)
            padded = np.zeros((len(arrays), *shape), dtype=arrays[0].dtype)
            for row, array in enumerate(arrays):
                padded[row][tuple(slice(size) for size in array.shape)] = array
            batch[key] = torch.from_numpy(padded)
        return batch

    def _keypoints(self, category: Category, rng: np.random.Generator) -> np.ndarray:
        count = category.num_keypoints
        if self.most_keypoints is None or count <= self.most_keypoints:
            return np.arange(count)
        return np.sort(rng.choice(count, self.most_keypoints, replace=False))

    def _cut(
        self,
        examples: Sequence[Example],
        keypoints: np.ndarray,
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        crops = [
            augmented(e.crop, rng) if self.recipe.augment else e.crop for e in examples
        ]
        pairs = list(zip(examples, crops, strict=True))
        labelled = np.stack([e.instance.labelled[keypoints] for e in examples])
        points = np.stack(
            [crop.to_crop(e.instance.points[keypoints]) for e, crop in pairs]
        )
        return {
            "pixels": np.stack([cut(e.load(), crop, self.recipe) for e, crop in pairs]),
            "points": np.where(labelled[..., None], points, 0).astype(np.float32),
            "labelled": labelled,
        }


class EpisodeSamples(_PaddedSamples):
    """`shots` supports and, last, a query, all drawn afresh."""

    def draw(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        category = list(self.examples)[rng.integers(len(self.examples))]
        members = self.examples[category]
        chosen = rng.choice(len(members), self.recipe.shots + 1, replace=False)
        keypoints = self._keypoints(category, rng)
        sample = self._cut([members[i] for i in chosen], keypoints, rng)
        return sample | {"skeleton": skeleton_matrix(category)[keypoints][:, keypoints]}


class QuerySamples(_PaddedSamples):
    """A query for one of a fixed pool of support sets, each fitted only once."""

    def __init__(self, examples: Examples, recipe: GenCapeRecipe) -> None:
        super().__init__(examples, recipe, _FITTED_KEYPOINTS)
        rng = np.random.default_rng(0)  # Alike for all seeds, which then share a cache.
        self.sets: list[SupportSet] = [
            (
                category,
                [
                    members[i]
                    for i in rng.choice(len(members), recipe.shots, replace=False)
                ],
            )
            for category, members in examples.items()
            for _ in range(recipe.support_sets)
        ]

    def draw(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        number = rng.integers(len(self.sets))
        category, shots = self.sets[number]
        others = [
            example for example in self.examples[category] if example not in shots
        ]
        keypoints = self._keypoints(category, rng)
        sample = self._cut([others[rng.integers(len(others))]], keypoints, rng)
        return sample | {
            "set": np.array([number]),
            "keypoints": keypoints,
            "real": np.ones(len(keypoints), dtype=bool),
        }
