"""Score maps of generated shapes, as ridge filters would give them, with no picture.

The graph sees only such maps and geometry, so each pair can be of a new category for
the price of a few Gaussians. Points are complex numbers, in crop coordinates.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from posekit.datasets.synthetic.shapes import Shape, make_shape
from posekit.gencape.engine import skeleton_matrix
from posekit.gencape.heads.grid import grid_size, squared_distances
from posekit.gencape.heads.refined.head import FINE_CHANNELS, RefinedHead
from posekit.gencape.heads.refined.shape_model import fit_shape_model
from posekit.gencape.heads.views import mean_shape, move_like, with_anchors
from posekit.gencape.training.solids import limb_kinds
from posekit.gencape.types import Support
from posekit.poses.crop import PADDING
from posekit.poses.similarity import to_real

_FIRST_SEED = 1000  # Lower ones are left to the demo and to tests of the graph.


class Pair(NamedTuple):
    """A support in one view, and a query. The anchors come first along K."""

    support: Support
    maps: Tensor  # (K, N)
    extent: Tensor  # (2,)
    truth: Tensor  # (K - anchors, 2)
    labelled: Tensor  # (K - anchors,)
    high_res: Tensor | None = None


def random_shape(rng: np.random.Generator) -> Shape:
    return make_shape(int(rng.integers(_FIRST_SEED, 2**31)))


def simulate(shape: Shape, shots: int, cells: int, rng: np.random.Generator) -> Pair:
    """`shots` individuals of `shape` as supports, and one more as the query."""
    category, anchors = shape.category(1), RefinedHead.anchors
    narrow = rng.random() < 0.3  # A long, stiff thing, as a tooth or a fish is.
    poses, extent = _individuals(shape, shots + 1, narrow, rng)
    given, query = poses[:-1], poses[-1]
    known = np.ones(given.shape, dtype=bool)
    points, labelled, mean = with_anchors(
        given, known, mean_shape(given, known), anchors
    )
    layout = fit_shape_model(_tensor(points), torch.from_numpy(labelled))
    support = Support(
        F.pad(layout, (FINE_CHANNELS, 0)),
        _tensor(mean),
        torch.full((len(mean),), shots),
        torch.from_numpy(skeleton_matrix(category, anchors)),
        torch.zeros(()),
    )
    places = with_carried_anchors(mean, query)
    if rng.random() < (0.6 if narrow else 0.1):
        places = _slid(places, rng)
    kinds, alike = limb_kinds(category.keypoint_names), 0.7 * np.eye(len(places))
    alike[anchors:, anchors:] = (kinds[:, None] == kinds) * rng.uniform(0.3, 1)
    np.fill_diagonal(alike[anchors:, anchors:], 1)
    maps = blob_maps(places, alike, shots, cells, rng)
    return Pair(support, maps, extent, _tensor(query), torch.ones(len(query)).bool())


def with_carried_anchors(shape: np.ndarray, query: np.ndarray) -> np.ndarray:
    """A query's keypoints, after anchors that go where the keypoints near them go."""
    anchors = len(shape) - len(query)
    moved = move_like(shape[anchors:], query, shape)
    near = np.exp(-(np.abs(shape[:anchors, None] - shape[anchors:]) ** 2) / 0.02)
    carried = near @ (query - moved[anchors:]) / (near.sum(axis=1) + 0.05)
    return np.r_[moved[:anchors] + carried, query]


def smooth_noise(count: int, cells: int, rng: np.random.Generator) -> Tensor:
    """(count, N) blotches of about unit size."""
    side = int(rng.integers(7, 14))
    noise = torch.from_numpy(rng.standard_normal((1, count, side, side), np.float32))
    return F.interpolate(noise, size=grid_size(cells), mode="bicubic")[0].flatten(1)


def _individuals(
    shape: Shape, count: int, narrow: bool, rng: np.random.Generator
) -> tuple[np.ndarray, Tensor]:
    """(count, K) poses in their crops, and the last one's extent."""
    usual, slack = shape.pose(rng, 0), rng.uniform(0.15, 1.2)
    poses = np.array([shape.pose(rng, 0) for _ in range(count)])
    turn = rng.uniform(0.02, 0.35)
    if narrow:
        slack /= 2
    poses = usual + slack * (poses - usual)
    if narrow:
        poses = (
            poses.real + 1j * rng.uniform(0.2, 0.6) * poses.imag
        ) * 1j ** rng.integers(2)
        turn /= 3
    xy = to_real(poses * np.exp(1j * rng.normal(0, turn, (count, 1))))
    xy *= np.exp(rng.normal(0, slack / 8, (count, 1, 2)))  # Foreshortening.
    size = np.ptp(xy, axis=1).max(axis=-1)[:, None]
    margins = size * rng.uniform(0, 0.2) * rng.uniform(0, 1, (2, count, 2))
    low, high = xy.min(axis=1) - margins[0], xy.max(axis=1) + margins[1]
    side = PADDING * (high - low).max(axis=-1, keepdims=True)
    poses = ((xy - (low + high)[:, None] / 2) / side[:, None] + 0.5) @ (1, 1j)
    extent = (high - low)[-1] / side[-1]
    if rng.random() < 0.15:  # A search's crop, with no box.
        centre = 0.5 + 0.5j
        shift = complex(*rng.normal(0, 0.05, 2))
        poses[-1] = (poses[-1] - centre) * rng.uniform(0.7, 1.15) + centre + shift
        extent = np.zeros(2)
    return poses, torch.from_numpy(extent).float()


def _slid(places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """On a smooth outline, whole stretches of points match further along it."""
    xy = to_real(places)
    axis = int(xy.std(axis=0).argmax())
    wave = np.sin(rng.uniform(2, 9) * xy[:, axis] + rng.uniform(0, 2 * np.pi))
    slide = rng.uniform(0.03, 0.15) * (wave + rng.normal(0, 0.6, len(places)))
    return places + slide * 1j**axis


def blob_maps(
    places: np.ndarray,
    alike: np.ndarray,
    shots: int,
    cells: int,
    rng: np.random.Generator,
) -> Tensor:
    """(K, N) for filters that respond to `places` (P,) by `alike` (K, P)."""
    (K, P), anchors = alike.shape, RefinedHead.anchors
    is_anchor = np.arange(P) < anchors
    level, doubt = rng.uniform(0.2, 0.55) * shots**0.12, rng.uniform(0.3, 1.3)
    heights = level * alike * rng.lognormal(0, 0.3 * doubt, (K, P)).clip(max=1.6)

    slip = 0.02 * doubt * (1 + is_anchor) * (0.8 * rng.standard_t(4, (P, 2)) @ (1, 1j))
    widths = torch.from_numpy(rng.uniform(0.035, 0.06) * (1 + 0.4 * is_anchor)).float()
    apart = squared_distances(_tensor(places + slip), cells)
    blobs = torch.exp(-apart / (2 * widths[:, None] ** 2))
    body = blobs[anchors:].amax(dim=0)
    maps = torch.from_numpy(heights).float() @ blobs + 0.1 * level * body
    noise = level * doubt * 0.2 * smooth_noise(K, cells, rng) * (0.5 + body)
    if rng.random() < 0.5:  # Parts of the query are hidden.
        hidden = torch.from_numpy(rng.random((1, 1, 8, 8)) < rng.uniform(0.15, 0.55))
        hidden = F.interpolate(hidden.float(), size=grid_size(cells), mode="bilinear")
        maps = maps * (1 - rng.uniform(0.7, 1) * (1.5 * hidden).clamp(max=1).flatten())
    return maps + noise


def _tensor(points: np.ndarray) -> Tensor:
    return torch.from_numpy(to_real(points)).float()
