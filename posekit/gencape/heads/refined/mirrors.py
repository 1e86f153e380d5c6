"""Which keypoints trade places in a mirror, as the supports' geometry and looks show.

Points are complex numbers. A reflection in a line at angle a is exp(2ia) conj(z).
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from posekit.gencape.heads.batches import alike, joined, joined_shots
from posekit.gencape.heads.grid import squared_distances
from posekit.gencape.heads.refined.slanted import (
    MOST_POINTS,
    Pairing,
    pairings,
    semantic_likeness,
    slanted_partners,
)
from posekit.gencape.heads.ridge.filters import fit_filters
from posekit.gencape.heads.views import Shots, View, mean_shape
from posekit.gencape.types import Features
from posekit.poses.flips import flip_order, opposite_series
from posekit.poses.similarity import to_complex, to_real
from posekit.runtime.device import autocast, to_device
from posekit.runtime.prefetch import batched
from posekit.supports.examples import Example

# Tuned. They choose the views, and no weights depend on them.
_MOST_SHOTS = 5
_REFLECTION_PENALTY = 0.01
_AXES, _REFITS = 12, 3
_TOLERANCE = 0.1  # of the shape's size
_LOOKS_WEIGHT = 3.0
_SKEW_DAMPING = 0.02
_BARRED = 1e6
_FEWEST_POINTS = 4  # Any three are symmetric, once skewed.
_SYMMETRIC, _ROUGHLY_SYMMETRIC, _CLEARLY_BETTER = 0.08, 0.11, 0.7  # misfits
_VERY_ALIKE, _ALIKE, _SUSPECT = 0.55, 0.45, 0.25
# A thing that faces the other way wins by more than these. A symmetric one, which gains
# nothing from the mirror, wins by less.
_SAFE, _UNNAMED, _DOUBTFUL = 0.03, 0.04, 0.09


class Mirror(NamedTuple):
    """How a mirrored view is labelled, and by how much it must beat the others."""

    partners: tuple[int, ...]
    penalty: float


class _Symmetry(NamedTuple):
    partners: np.ndarray  # (K,)
    misfit: float  # between the reflected points and their partners


class _Best(NamedTuple):
    """A set's best labelled shots, with their points (S, K, 2) and labels (S, K)."""

    shots: list[Example]
    points: np.ndarray
    labelled: np.ndarray

    @classmethod
    def of(cls, supports: Shots) -> "_Best":
        best = np.argsort(-supports.labelled.sum(axis=1), kind="stable")[:_MOST_SHOTS]
        shots, labelled = [supports.examples[i] for i in best], supports.labelled[best]
        points = np.array([s.crop.to_crop(s.instance.points) for s in shots])
        return cls(shots, np.where(labelled[..., None], points, 0), labelled)


def find_mirrors(sets: Sequence[Shots], slanted: bool) -> list[Mirror]:
    """What each set shows of its symmetry. The sets share their features.

    Args:
        slanted: Also look for a symmetry in depth, where the names give no partners.
    """
    best = list(map(_Best.of, sets))
    likeness: dict[int, np.ndarray] = {}
    in_depth: dict[int, Pairing | None] = {}
    for group in alike([own.labelled for own in best]):
        shots, points, labelled = zip(*(best[index] for index in group), strict=True)
        every, count = [shot for own in shots for shot in own], len(shots[0])
        upright, mirrored = (
            sets[0].encode(every, [replace(s.crop, mirrored=way) for s in every])
            for way in (False, True)
        )
        with autocast(upright[0].tokens.device, torch.float32):
            found = mirror_likeness(
                joined_shots(list(batched(upright, count))),
                joined_shots(list(batched(mirrored, count))),
                joined(points),
                joined(labelled),
            )
            likeness.update(zip(group, found if group[1:] else [found], strict=True))
            if slanted and any(_may_be_slanted(sets[index]) for index in group):
                rows = upright, mirrored, np.vstack(points), np.vstack(labelled)
                looks = torch.stack(list(map(semantic_likeness, *rows))).cpu()
                for index, own in zip(group, looks.split(count), strict=True):
                    _, at, used = best[index]
                    in_depth[index] = slanted_partners(
                        to_complex(at), used, own.numpy()
                    )
    return [
        choose_mirror(
            supports.category.keypoint_names,
            supports.flip_pairs,
            mean_shape(to_complex(own.points), own.labelled),
            own.labelled.sum(axis=0) > 0,
            likeness[index],
            in_depth.get(index),
        )
        for index, (supports, own) in enumerate(zip(sets, best, strict=True))
    ]


def _may_be_slanted(supports: Shots) -> bool:
    names = supports.category.keypoint_names
    return len(names) <= MOST_POINTS and not flip_order(names, supports.flip_pairs)


def reflections(view: View, anchors: int) -> list[View]:
    """What lets an object face the other way when no support may be mirrored.

    A symmetric one gets no such view, which would only swap its sides.
    """
    known = view.labelled[:, anchors:].any(axis=0)
    if _is_symmetric(to_complex(view.shape[anchors:][known])):
        return []
    shape = view.shape * (-1, 1) + (1, 0)
    return [
        replace(view, shape=shape, view_penalty=_REFLECTION_PENALTY, reflected=True)
    ]


def choose_mirror(
    names: Sequence[str],
    pairs: Sequence[tuple[str, str]],
    shape: np.ndarray,
    known: np.ndarray,
    likeness: np.ndarray,
    in_depth: Pairing | None = None,
) -> Mirror:
    """Partners by name, completed or corrected where the supports are symmetric.

    A keypoint with no partner stands for itself, as in an animal seen from the side.

    Args:
        pairs: The user's own, which are never changed.
        shape: (K,) the mean shape, of which the points in `known` (K,) count.
        likeness: (K, K) from `mirror_likeness`.
        in_depth: From `slanted_partners`.
    """
    own = np.arange(len(names))
    named = np.array(flip_order(names, pairs) or own)
    by_name = Mirror(tuple(named.tolist()), _SAFE if (named != own).any() else _UNNAMED)
    if in_depth is not None and (named == own).all():
        # A thing at a slant is as likely to face one way as the other.
        return Mirror(in_depth.partners, _SAFE if in_depth.flat else 0.0)
    used = np.flatnonzero(known & known[named])
    if len(used) < _FEWEST_POINTS:
        return by_name

    def search(allowed: np.ndarray) -> _Symmetry:
        among = np.ix_(used, used)
        found = _find_symmetry(shape[used], likeness[among], allowed[among])
        partners = named.copy()
        partners[used] = used[found.partners]
        return found._replace(partners=partners)

    free = named == own
    allowed = (free[:, None] & free) | (named[:, None] == own)
    found = search(allowed)
    # Two eyebrows are often both numbered from left to right, so 1 pairs with 5.
    series = opposite_series(names, [name for pair in pairs for name in pair])
    if (series & ~allowed).any():
        other = search(allowed | series)
        if other.misfit < _CLEARLY_BETTER * found.misfit:
            found = other
    new = found.partners != named
    if not new.any():
        return by_name
    looks = likeness[own, found.partners][new].mean()
    most = _ROUGHLY_SYMMETRIC if looks >= _VERY_ALIKE else _SYMMETRIC
    if looks >= _ALIKE and found.misfit <= most:
        return Mirror(tuple(found.partners.tolist()), _SAFE)
    # If the sides look alike after all, this view would match with them swapped.
    side_by_side = _lie_across((shape[found.partners] - shape)[new])
    if looks >= _SUSPECT or (side_by_side and found.misfit <= _SYMMETRIC):
        return by_name._replace(penalty=_DOUBTFUL)
    return by_name


def _is_symmetric(shape: np.ndarray) -> bool:
    """Whether points (K,) are nearly the same on the left as on the right."""
    if len(shape) < _FEWEST_POINTS:
        return True
    any_pair = np.ones((len(shape),) * 2, dtype=bool)
    found = _find_symmetry(shape, any_pair.astype(float), any_pair)
    return found.misfit <= _SYMMETRIC and _lie_across(shape[found.partners] - shape)


def mirror_likeness(
    upright: Iterable[Features],
    mirrored: Iterable[Features],
    points: Tensor,
    labelled: Tensor,
) -> np.ndarray:
    """(..., K, K) how the mirrored supports' filters respond at the real labels.

    It is 1 where a filter responds to another keypoint as well as to its own.

    Args:
        points: (S, ..., K, 2) in the upright crops, on the CPU like `labelled`.
    """
    x, y = points.unbind(dim=-1)
    filters = fit_filters(mirrored, torch.stack([1 - x, y], dim=-1), labelled)
    points, labelled = (to_device(own, filters.device) for own in (points, labelled))
    responses = filters.new_zeros(*filters.shape[:-1], filters.shape[-2])
    for shot, at, used in zip(upright, points, labelled, strict=True):
        N = shot.tokens.shape[-2]
        about = (-squared_distances(at, N) * N).softmax(dim=-1) * used[..., None]
        responses += filters @ (about @ shot.tokens.float()).mT
    responses = responses / labelled.sum(dim=0).clamp(min=1)[..., None, :]
    own = responses.diagonal(0, -2, -1).clamp(min=1e-3)
    likeness = (responses + responses.mT) / (own[..., None] + own[..., None, :])
    return likeness.clamp(0, 1).cpu().numpy()


def _lie_across(steps: np.ndarray) -> bool:
    """Whether the steps (K,) from points to their partners are mostly horizontal."""
    return bool(np.square(to_real(steps)).sum(axis=0) @ (1, -3) > 0)


def _find_symmetry(
    shape: np.ndarray, likeness: np.ndarray, allowed: np.ndarray
) -> _Symmetry:
    """The pairing under which `shape` (K,) is most nearly its own reflection.

    Only pairs in `allowed` (K, K) are tried. The reflection may be a little skewed, as
    that of a face seen from one side is.
    """
    own = np.arange(len(shape))
    z = shape - shape.mean()
    z = z / max(np.ptp(to_real(z), axis=0).max(), 1e-6)
    prior = _LOOKS_WEIGHT * (1 - likeness) + _BARRED * ~allowed
    xy = to_real(z)
    skew = xy @ np.linalg.solve(xy.T @ xy + _SKEW_DAMPING * len(z) * np.eye(2), xy.T)
    axes = np.arange(_AXES)[:, None]
    moved = np.exp(2j * axes * np.pi / _AXES) * z.conj()  # (axes, K)
    for _ in range(_REFITS):
        steps = moved[..., None] - z
        apart = (steps.real**2 + steps.imag**2) / (2 * _TOLERANCE**2)
        cost = apart + apart.mT + prior
        orders = pairings(cost)
        moved = np.exp(1j * np.angle(z[orders] @ z))[:, None] * z.conj()
        moved = moved + (z[orders] - moved) @ skew.T
    best = cost[axes, own, orders].mean(axis=1).argmin()
    order, moved = orders[best], moved[best]
    misfit = np.sqrt(np.mean(np.abs(moved - z[order]) ** 2))
    return _Symmetry(order, float(misfit))
