"""Where the supports' keypoints lie in their crops, and how they move between shots.

Axes: B pairs, S shots, K keypoints, R modes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from posekit.gencape.heads.ridge.shape import similarity
from posekit.gencape.heads.views import View
from posekit.runtime.device import upload

# Stored weights depend on these.
_MODES = 4
SHAPE_CHANNELS = 4 + 2 * _MODES
DEPTH, DISSENT = -2, -1
"""The channels that the views fill in."""


def fit_shape_model(points: Tensor, labelled: Tensor) -> Tensor:
    """(..., K, 4 + 2 R) the mean of points (S, ..., K, 2), and their main modes."""
    weights = labelled[..., None].float()
    count = weights.sum(dim=0).clamp(min=1)
    place = (points * weights).sum(dim=0) / count
    deviations = (points - place) * weights / count.sqrt()
    rows = deviations.flatten(-2).movedim(0, -2)  # (..., S, 2 K)
    _, sizes, directions = torch.linalg.svd(rows, full_matrices=False)
    modes = (sizes[..., None] * directions)[..., :_MODES, :].mT.unflatten(-2, (-1, 2))
    modes = F.pad(modes, (0, _MODES - modes.shape[-1]))
    return F.pad(torch.cat([place, modes.flatten(-2)], dim=-1), (0, 2))


def depths(
    points: np.ndarray, labelled: np.ndarray, shape: np.ndarray, partners: Sequence[int]
) -> np.ndarray:
    """(..., K) the part of the shots (..., S, K, 2) that no flat shape explains.

    Every view of a rigid object is linear in three coordinates, of which `shape` has
    two. With its partners swapped, a symmetric object's picture is one more view of
    it, so one shot can give the third. The anchors come first, and have no partners.
    """
    K = points.shape[-2]
    anchors = K - len(partners)
    order = anchors + np.array(partners)
    views = np.concatenate([points[..., anchors:, :], points[..., order, :]], axis=-3)
    used = np.concatenate([labelled[:, anchors:], labelled[:, order]]) & labelled[
        :, anchors:
    ].any(axis=0)
    flat = np.insert(shape[..., None, anchors:, :], 2, 1, axis=-1) * used[..., None]
    views = views * used[..., None]
    fit = np.linalg.solve(flat.mT @ flat + 1e-6 * np.eye(3), flat.mT @ views)
    rest = np.moveaxis(views - flat @ fit, -3, -1).reshape(
        *shape.shape[:-2], K - anchors, -1
    )
    directions, sizes, _ = np.linalg.svd(rest / len(used) ** 0.5, full_matrices=False)
    own = directions[..., :1] * sizes[..., None, :1]
    apart = shape[..., :anchors, None, :] - shape[..., None, anchors:, :]
    near = np.exp(-np.square(apart).sum(axis=-1) / 0.02) * used.any(axis=0)
    carried = near @ own / (near.sum(axis=-1, keepdims=True) + 0.05)
    return np.concatenate([carried, own], axis=-2)[..., 0]


def with_depths(views: list[View], partners: Sequence[int]) -> list[View]:
    points, shapes = (
        np.array([v.points for v in views]),
        np.array([v.shape for v in views]),
    )
    found = depths(points, views[0].labelled, shapes, partners)
    return [replace(view, depth=own) for view, own in zip(views, found, strict=True)]


def for_view(rows: Tensor, view: View) -> Tensor:
    """Give rows (K, C) that end in a shape model the view's depth and reflection."""
    own = rows[:, -SHAPE_CHANNELS:]
    if view.depth is not None:
        own[:, DEPTH] = upload(view.depth, rows.device)
    if view.reflected:
        own[:, 0] = 1 - own[:, 0]
        own[:, 2 : 2 + _MODES] *= -1
    return rows


class ShapeModel(NamedTuple):
    place: Tensor  # (..., K, 2) the plain mean, which `--model copy` predicts
    modes: Tensor  # (..., K, 2, R)
    shape: Tensor  # (..., K, 2) the aligned mean, at the shots' usual place and size
    depth: Tensor  # (..., K) from `depths`
    dissent: Tensor  # (..., K) from 0 to 1, how far other good views put it elsewhere

    @classmethod
    def unpack(cls, channels: Tensor, shape: Tensor, weights: Tensor) -> "ShapeModel":
        place, modes = (
            channels[..., :2],
            channels[..., 2:DEPTH].unflatten(-1, (2, _MODES)),
        )
        shares = weights / weights.sum(dim=-1, keepdim=True).clamp(min=1e-6)
        centre = (shares[..., None] * place).sum(dim=-2, keepdim=True)
        fitted = similarity(shape, place, weights) - centre

        def size(squares: Tensor) -> Tensor:
            return (shares * squares).sum(dim=-1)[..., None, None].add(1e-8).sqrt()

        # Averaging shots that differ shrinks them, so the size is the shots' own.
        usual = (place - centre).square().sum(dim=-1) + modes.square().sum(dim=(-2, -1))
        gain = (size(usual) / size(fitted.square().sum(dim=-1))).clamp(max=4)
        depth, dissent = channels[..., DEPTH], channels[..., DISSENT]
        return cls(place, modes, centre + gain * fitted, depth, dissent)

    @property
    def spread(self) -> Tensor:
        """(..., K) each keypoint's standard distance from its mean; 0 with one shot."""
        return self.modes.flatten(-2).norm(dim=-1)

    def pair_cues(self, maps: Tensor, in_depth: bool) -> Tensor:
        """(B, K, K, 3 or 7) what tells a bone from a mere neighbour, before matching.

        A bone keeps its length from shot to shot, its ends move together, and they do
        not look alike as the ends of two legs do. A built thing's edges are upright or
        level, and run in one direction of space.
        """
        line = self.shape[:, :, None] - self.shape[:, None]
        moves = self.modes[:, :, None] - self.modes[:, None]  # (B, K, K, 2, R)
        along = (F.normalize(line, dim=-1)[..., None] * moves).sum(dim=-2)
        scale = line.norm(dim=-1) + 0.05
        unit = F.normalize(maps - maps.mean(dim=-1, keepdim=True), dim=-1)
        cues = [
            (8 * along.norm(dim=-1) / scale).tanh(),
            (4 * moves.flatten(-2).norm(dim=-1) / scale).tanh(),
            unit @ unit.mT,
        ]
        if in_depth:
            x, y = line.abs().unbind(dim=-1)
            z = (self.depth[:, :, None] - self.depth[:, None]).abs()
            cues += [
                (x / scale * 3).tanh(),
                (y / scale * 3).tanh(),
                (8 * z).tanh(),
                (4 * z / scale).tanh(),
            ]
        return 2 * torch.stack(cues, dim=-1)
