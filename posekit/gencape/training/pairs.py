"""The pairs on which the refined head trains: real or simulated, and made harder.

A graph matters only where evidence is missing or misleads. So queries are masked,
turned and loosely cut, get look-alike neighbours, and meet supports with wrong labels.
"""

from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from posekit.gencape.engine import FewShotEngine
from posekit.gencape.evaluation.predictions import masked
from posekit.gencape.heads.grid import grid_size
from posekit.gencape.heads.refined.head import OWN_CHANNELS, RefinedHead
from posekit.gencape.heads.ridge.steps import score_maps
from posekit.gencape.heads.turns import turned
from posekit.gencape.training.simulation import (
    Pair,
    random_shape,
    simulate,
    smooth_noise,
)
from posekit.gencape.training.solid_pairs import simulate_solid
from posekit.gencape.training.supports import draw_sets, fit_sets
from posekit.gencape.types import Features, Query, Support
from posekit.poses import Category
from posekit.poses.crop import Crop
from posekit.progress import progress_bar
from posekit.runtime.device import to_device, upload
from posekit.supports.examples import Example, Examples

_KEYPOINTS = 24  # Pairs are padded or cut to this many, so that they stack.
_SOLID_SHARE = 0.7  # of the simulated pairs
# How often a query is shown in each way.
_SHOWINGS = {"plain": 0.4, "masked": 0.3, "turned": 0.15, "loose": 0.15}

_Shown = tuple[Example, dict[str, Query]]


class Pairs:
    """Keeps `query_pool` queries of each category in memory, 6 MB for each."""

    def __init__(self, engine: FewShotEngine, examples: Examples) -> None:
        self.engine, self.examples = engine, examples
        self.sets = draw_sets(examples, engine.recipe)
        chances = np.array([len(shots) for _, shots in self.sets]) ** -0.5
        self._chances = chances / chances.sum()
        most = max(category.num_keypoints for category in examples)
        self.slots = _KEYPOINTS if engine.recipe.simulated else min(most, _KEYPOINTS)

    def make(self, seed: int) -> dict[str, Tensor]:
        """One sample of a batch, with the same number of keypoints as any other.

        A real pair's supports and maps never leave the device.
        """
        rng = np.random.default_rng(seed)
        number = rng.choice(len(self.sets), p=self._chances)
        category, shots = self.sets[number]
        pool = [own for own in self.queries[category] if own[0] not in shots]
        example, showings = pool[rng.integers(len(pool))]
        query = showings[rng.choice(list(_SHOWINGS), p=list(_SHOWINGS.values()))]
        recipe, sizes = self.engine.recipe, (len(shots), len(query.tokens))
        draw = rng.random()
        if recipe.depth and draw < _SOLID_SHARE * recipe.simulated:
            pair = simulate_solid(cast(RefinedHead, self.engine.head), *sizes, rng)
        elif draw < recipe.simulated:
            pair = simulate(random_shape(rng), *sizes, rng)
        else:
            pair = self._real(self.fits[number], example, query)
        real = pair.high_res is not None
        pair = _spoilt(self._padded(pair, rng), rng, real)
        stacked = pair.support._asdict() | {"maps": pair.maps}
        return {k: to_device(own, self.engine.device) for k, own in stacked.items()} | {
            "extent": pair.extent,
            "truth": pair.truth,
            "labelled": pair.labelled,
            "high_res": query.features.high_res,
            "real": torch.tensor([float(real)]),
        }

    @cached_property
    def fits(self) -> list[Support]:
        return fit_sets(self.engine, self.sets)

    @cached_property
    def queries(self) -> dict[Category, list[_Shown]]:
        recipe = self.engine.recipe
        size = max(recipe.query_pool, max(recipe.shot_counts) + 1)
        rng = np.random.default_rng(0)  # Alike for all seeds, which then share a cache.
        pools = {
            category: [members[i] for i in rng.permutation(len(members))[:size]]
            for category, members in self.examples.items()
        }
        total = sum(map(len, pools.values()))
        with progress_bar(total, "Encoding queries", "instance", brief=True) as bar:

            def shown(example: Example) -> _Shown:
                bar.update()
                return example, self._showings(example, rng)

            return {c: list(map(shown, pool)) for c, pool in pools.items()}

    def _showings(self, example: Example, rng: np.random.Generator) -> dict[str, Query]:
        image, crop = example.load(), example.crop
        x, y = crop.to_image(rng.normal(0.5, 0.05, 2))
        points = example.instance.points[example.instance.labelled]
        cuts = {
            "plain": (crop, example.extent),
            "masked": (crop, example.extent),
            "turned": (turned(crop, rng.uniform(-35, 35), points), (1.0, 1.0)),
            "loose": (
                Crop(complex(x, y), crop.size * rng.uniform(0.85, 1.4)),
                (0.0, 0.0),
            ),
        }
        pixels = {name: self.engine.crop(image, cut) for name, (cut, _) in cuts.items()}
        masked(pixels["masked"], rng.uniform(0.15, 0.55), int(rng.integers(2**31)))
        features = self.engine.features(list(pixels.values()))
        return {
            name: Query(cut, Features(own.tokens.half(), own.high_res), None, extent)
            for (name, (cut, extent)), own in zip(cuts.items(), features, strict=True)
        }

    def _real(self, views: Support, example: Example, query: Query) -> Pair:
        tokens, context = query.tokens[None].float(), self.engine.query_context([query])
        support, *_ = self.engine.head.choose_view(
            Support.stack([views]), tokens, context
        )
        maps = score_maps(support.filters, tokens)[0]
        support = support._replace(filters=support.filters[..., -OWN_CHANNELS:])
        labelled = example.instance.labelled
        truth = query.crop.to_crop(example.instance.points) * labelled[:, None]
        return Pair(
            support.take(0),
            maps,
            torch.tensor(query.extent, dtype=torch.float32),
            torch.from_numpy(truth).float(),
            torch.from_numpy(labelled),
            query.features.high_res,
        )

    def _padded(self, pair: Pair, rng: np.random.Generator) -> Pair:
        """With some of the keypoints, and unlabelled ones to fill the slots."""
        K, anchors = len(pair.truth), self.engine.head.anchors
        count = min(K, self.slots)
        if rng.random() < 0.2:
            count = int(rng.integers(min(count, 3), count + 1))
        own = torch.from_numpy(np.resize(rng.permutation(K)[:count], self.slots))
        index = torch.cat([torch.arange(anchors), own + anchors])
        index = to_device(index, pair.maps.device)
        support = pair.support.keypoints(index)
        support.shots[anchors + count :].zero_()
        return pair._replace(
            support=support,
            maps=pair.maps[index],
            truth=pair.truth[own],
            labelled=pair.labelled[own],
        )


def _spoilt(pair: Pair, rng: np.random.Generator, real: bool) -> Pair:
    maps, (K, N) = pair.maps, pair.maps.shape
    level = maps.amax(dim=-1).mean()
    if rng.random() < 0.15:  # A support has two labels swapped, or one astray.
        first, second = (K - 1 - rng.integers(len(pair.truth), size=2)).tolist()
        share = rng.uniform(0.3, 1)
        change = share * (maps[second] - maps[first])
        maps[first].add_(change)
        maps[second].sub_(change)
    if real and rng.random() < 0.4:  # An individual that is little like the supports.
        noise = (
            rng.uniform(0.05, 0.25)
            * level
            * upload(smooth_noise(K, N, rng), maps.device)
        )
        maps = rng.uniform(0.5, 0.9) * (maps + noise)
    narrow = 0 < pair.extent.min() < 0.4
    if rng.random() < (0.5 if narrow else 0.15):
        maps = _with_neighbours(maps, pair.extent, rng)
    return pair._replace(maps=maps)


def _with_neighbours(maps: Tensor, extent: Tensor, rng: np.random.Generator) -> Tensor:
    """Twins on both sides of the object's box, which may score higher than it does."""
    side = grid_size(maps.shape[-1])
    grid = F.pad(maps.view(-1, side, side), (side,) * 4, value=-1.0)
    axis = int(extent.argmin()) if extent[0] != extent[1] else int(rng.integers(2))
    width = float(extent.min()) if 0 < extent.min() < 0.7 else rng.uniform(0.3, 0.7)
    for sign in (1, -1):
        shift = rng.normal(0, 0.05, 2)
        shift[axis] += sign * width * rng.uniform(0.7, 1.2)
        x, y = side + (shift.clip(-1, 1) * side).round().astype(int)
        twin = grid[:, y : y + side, x : x + side].flatten(1)
        gains = rng.uniform(0.6, 1.2) * rng.lognormal(0, 0.15, (len(maps), 1))
        maps = torch.maximum(maps, twin * upload(gains, maps.device))
    return maps
