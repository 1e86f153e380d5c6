"""From queries to instances. `posekit predict` and evaluation both end here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posekit.gencape.supports.support_set import SupportSet
from posekit.gencape.supports.turns import EIGHTH, turned
from posekit.gencape.types import Prediction, Query
from posekit.poses import Instance
from posekit.poses.crop import Crop
from posekit.poses.similarity import fit_similarity, to_complex, to_real

_ASKEW = 15.0  # degrees between the object and the view that it chose
_CLEAR_LEAD = 0.03  # of an upright view over the turned ones
_TURNED_LEAD = 0.02  # that a second look needs, since it may stray beyond the box
_NARROWEST = 0.5  # of a box, as a share of the turned shape's narrowness
_UNFENCED = (1.0, 1.0)


class Look(NamedTuple):
    query: Query
    found: Prediction


def predict(pairs: Sequence[tuple[SupportSet, Query]]) -> list[Instance]:
    """One instance for each pair."""
    sets = [supports for supports, _ in pairs]
    looks = look_again(sets, look(pairs))
    return [
        supports.instance(found, query.crop, query.box)
        for supports, (query, found) in zip(sets, looks, strict=True)
    ]


def look(pairs: Sequence[tuple[SupportSet, Query]]) -> list[Look]:
    if not pairs:
        return []
    queries = [query if own.fenced else _unfenced(query) for own, query in pairs]
    work = [
        (own.support, query) for (own, _), query in zip(pairs, queries, strict=True)
    ]
    return list(map(Look, queries, pairs[0][0].engine.locate(work)))


def look_again(sets: Sequence[SupportSet], looks: Sequence[Look]) -> list[Look]:
    """Try a turned crop of each object that is not clearly upright; keep the better."""
    crops = {
        index: crop
        for index, (supports, first) in enumerate(zip(sets, looks, strict=True))
        if (crop := _second_crop(supports, first))
    }
    if not crops:
        return list(looks)
    wanted = dict.fromkeys((looks[index].query, crop) for index, crop in crops.items())
    new = [(query, crop) for query, crop in wanted if crop not in query.looks]
    pixels = [query.recut(crop) for query, crop in new if query.recut]
    for (query, crop), own in zip(new, sets[0].engine.features(pixels), strict=True):
        query.looks[crop] = own

    def second(index: int) -> Query:
        query, crop = looks[index].query, crops[index]
        return _unfenced(replace(query, crop=crop, features=query.looks[crop]))

    better = list(looks)
    seconds = look([(sets[index], second(index)) for index in crops])
    for index, other in zip(crops, seconds, strict=True):
        supports = sets[index]
        gain = _merit(supports, other) - _merit(supports, looks[index])
        if gain > _TURNED_LEAD * _has_upright(supports):
            better[index] = other
    return better


def _second_crop(supports: SupportSet, first: Look) -> Crop | None:
    (query, found), engine = first, supports.engine
    if not (engine.model.head.refined and engine.recipe.rotations == 4 and query.recut):
        return None
    if not supports.known.any():
        return None
    shape = to_complex(supports.support.shape[found.view].cpu().numpy())
    grid, shape = np.split(shape, [len(found.anchors)])
    fit = fit_similarity(grid, to_complex(found.anchors.numpy()))
    angle = np.angle(fit.scale, deg=True)
    # An object between two views may choose neither, but then they come close.
    lead = found.view_scores[found.view] - found.view_scores[1:4].max()
    if lead >= _CLEAR_LEAD and _has_upright(supports) and abs(angle) < _ASKEW:
        return None
    # A long thing cannot lie diagonally in a narrow box.
    size = np.ptp(to_real(shape[supports.known] * (1 + 1j)), axis=0)
    if min(query.extent) * size.max() < _NARROWEST * size.min() * max(query.extent):
        return None
    points = query.crop.to_image(found.points.numpy())[supports.known]
    return turned(query.crop, float(np.copysign(EIGHTH, angle)), points)


def _has_upright(supports: SupportSet) -> bool:
    return bool(supports.support.view_penalty[1] > 0)


def _merit(supports: SupportSet, own: Look) -> float:
    return float(own.found.agreement - supports.support.view_penalty[own.found.view])


def _unfenced(query: Query) -> Query:
    """Still cut about its object, but with no edge that the keypoints keep within."""
    return replace(query, extent=_UNFENCED) if any(query.extent) else query
