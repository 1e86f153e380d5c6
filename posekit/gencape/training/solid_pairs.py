"""Score maps of generated solids, for an upright and a mirrored view of their supports.

A real filter prefers the look-alike that lies where its support's keypoint did, which
is how it comes to give a place the wrong name. These filters do the same.
"""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from posekit.gencape.heads.grid import grid_size, squared_distances
from posekit.gencape.heads.refined.head import FINE_CHANNELS, RefinedHead
from posekit.gencape.heads.refined.shape_model import (
    fit_shape_model,
    for_view,
    with_depths,
)
from posekit.gencape.heads.views import plan_views
from posekit.gencape.training.simulation import (
    Pair,
    blob_maps,
    random_shape,
    with_carried_anchors,
)
from posekit.gencape.training.solids import (
    Solid,
    jointed_solid,
    photograph,
    rigid_solid,
)
from posekit.gencape.types import QueryContext
from posekit.poses import ImageEntry, Instance
from posekit.poses.similarity import fit_similarity, to_complex, to_real
from posekit.supports.examples import Example

_RIGID_SHARE, _PARTNERS_FOUND, _UNBOXED = 0.75, 0.85, 0.5


def simulate_solid(
    head: RefinedHead, shots: int, cells: int, rng: np.random.Generator
) -> Pair:
    """`shots` individuals as supports, in the view that one more, the query, chose."""
    rigid = rng.random() < _RIGID_SHARE
    solid = (
        rigid_solid(shots + 1, rng)
        if rigid
        else jointed_solid(random_shape(rng), shots + 1, rng)
    )
    xy, shown = photograph(solid, rng)
    unboxed, K, anchors = rng.random() < _UNBOXED, xy.shape[1], head.anchors
    *given, query = (_boxed(own, 0.3 if unboxed else 0.1, rng) for own in xy)
    truth = to_complex(query.crop.to_crop(query.instance.points))
    # Unless partners were found, a mirrored view has each side under the other's name.
    flip = solid.partners if rng.random() < _PARTNERS_FOUND else np.arange(K)
    penalty = 0.04 * (flip == np.arange(K)).all()
    views = plan_views(
        given,
        np.ones((shots, K), bool),
        flip=flip.tolist(),
        anchors=anchors,
        mirror_penalty=penalty,
    )
    alike, reach = _likeness(solid, rng), rng.uniform(0.2, 0.7)
    edges = rng.uniform(0, 0.6) * _edge_maps(truth, solid.skeleton, cells)
    rows, seed, haze = [], rng.integers(2**62), rng.uniform(0, 0.6)
    for view in with_depths(views, flip.tolist()):
        # Which part of the object each filter saw in each shot, and how well.
        mirrored = np.array([[crop.mirrored] for crop in view.crops])
        seen = np.take_along_axis(shown[:-1], np.where(mirrored, flip, range(K)), 1)
        parts = np.where(mirrored, solid.partners[flip], range(K))
        shape = to_complex(view.shape)
        # The filters place the object as a whole, even under the wrong names.
        named = truth[parts[0]]
        usual = fit_similarity(shape[anchors:], named)(
            to_complex(view.points[:, anchors:])
        )
        near = np.exp(-(abs(usual[..., None] - truth) ** 2) / (2 * reach**2))
        gains = np.zeros((anchors + K, anchors + 2 * K))
        gains[:anchors, :anchors] = 0.7 * np.eye(anchors)
        gains[anchors:, anchors:-K] = (alike[parts] * near * seen[..., None]).mean(
            0
        ) * shown[-1]
        # A hidden part's filter knows only its usual place on the body.
        gains[anchors:, -K:] = np.diag(0.75 - 0.6 * seen.mean(axis=0) * shown[-1])
        places = np.r_[
            with_carried_anchors(shape, named)[:anchors], truth, usual.mean(0)
        ]
        maps = blob_maps(places, gains, shots, cells, np.random.default_rng(seed))
        # A corner's filter also answers along the edges that meet there.
        along = torch.from_numpy(gains[anchors:, anchors:-K]).float() @ edges
        maps[anchors:] += maps[anchors:].amax(dim=-1).mean() * along
        maps = _blurred(maps, haze)
        points = torch.from_numpy(view.points).float()
        layout = for_view(
            fit_shape_model(points, torch.from_numpy(view.labelled)), view
        )
        rows.append(torch.cat([F.pad(maps, (0, FINE_CHANNELS)), layout], dim=-1))
    skeleton = np.pad(solid.skeleton, (anchors, 0))
    both = head.outline(views, skeleton)._replace(filters=torch.stack(rows))
    extent = torch.tensor((0.0, 0.0) if unboxed else query.extent).float()
    # Each cell's token is one-hot, so that these filters are their own maps.
    context = QueryContext(torch.empty(0), extent[None])
    support = head.choose_view(both.stack([both]), torch.eye(cells)[None], context)[
        0
    ].take(0)
    return Pair(
        support._replace(filters=support.filters[:, cells:]),
        support.filters[:, :cells],
        extent,
        torch.view_as_real(torch.from_numpy(truth)).float(),
        torch.ones(K).bool(),
    )


def _boxed(points: np.ndarray, margin: float, rng: np.random.Generator) -> Example:
    low, high = points.min(axis=0), points.max(axis=0)
    before, after = (high - low).max() * rng.uniform(0.01, margin, (2, 2))
    (left, top), (width, height) = low - before, high - low + before + after
    instance = Instance(points, np.full(len(points), 2))
    return Example(ImageEntry(0), instance, (left, top, width, height), cast(Any, None))


def _edge_maps(points: np.ndarray, skeleton: np.ndarray, cells: int) -> Tensor:
    """(K, N) the lines from each of the points (K,) to its neighbours, fading out."""
    steps = np.linspace(0.15, 0.85, 6)[:, None, None]
    first, second = skeleton.nonzero()
    places = points[first] + steps[..., 0] * (points[second] - points[first])
    apart = squared_distances(torch.from_numpy(to_real(places)).float(), cells)
    lines = (
        torch.exp(-apart / (2 * 0.035**2)) * torch.from_numpy(1 - 0.6 * steps).float()
    ).amax(dim=0)
    index = torch.from_numpy(first)[:, None].expand_as(lines)
    return torch.zeros(len(points), cells).scatter_reduce(0, index, lines, "amax")


def _blurred(maps: Tensor, share: float) -> Tensor:
    grid = maps.unflatten(1, (grid_size(maps.shape[-1]), -1))
    return (1 - share) * maps + 2 * share * F.avg_pool2d(grid, 5, 1, 2).flatten(1)


def _likeness(solid: Solid, rng: np.random.Generator) -> np.ndarray:
    """(K, K) how much each part looks like each other one."""
    own = np.arange(len(solid.kinds))
    alike = (solid.kinds[:, None] == solid.kinds) * min(rng.uniform(0.2, 1.2), 1)
    alike[own, solid.partners] = np.maximum(
        alike[own, solid.partners], rng.uniform(0.6, 1)
    )
    alike[own, own] = 1
    return alike
