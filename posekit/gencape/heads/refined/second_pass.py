"""When an object that lies between the four views is worth a turned crop."""

import numpy as np

from posekit.gencape.heads.turns import EIGHTH, turned
from posekit.gencape.types import Prediction, Query, Support
from posekit.poses.crop import Crop
from posekit.poses.similarity import fit_similarity, to_complex, to_real

# Tuned. No weights depend on them.
_ASKEW = 15.0  # degrees between the object and the view that it chose
_CLEAR_LEAD = 0.03  # of an upright view over the turned ones
_SURE, _SURE_FROM_ABOVE = 0.75, 0.9  # mean scores
_NARROWEST = 0.5  # of a box, as a share of the turned shape's narrowness


def is_settled(support: Support, found: Prediction) -> bool:
    """Whether the first look is so sure that a second would gain nothing."""
    scores = found.scores[support.valid[0, len(found.anchors) :]]
    return bool(scores.mean() >= (_SURE if support.has_upright else _SURE_FROM_ABOVE))


def turned_crop(support: Support, query: Query, found: Prediction) -> Crop | None:
    """The query's crop turned by an eighth, unless its object is clearly upright."""
    anchors = len(found.anchors)
    known = support.valid[0, anchors:].numpy()
    if not known.any():
        return None
    shape = to_complex(support.shape[found.view].numpy())
    grid, shape = np.split(shape, [anchors])
    fit = fit_similarity(grid, to_complex(found.anchors.numpy()))
    angle = np.angle(fit.scale, deg=True)
    # An object between two views may choose neither, but then they come close.
    lead = found.view_scores[found.view] - found.view_scores[1:4].max()
    if lead >= _CLEAR_LEAD and support.has_upright and abs(angle) < _ASKEW:
        return None
    # A long thing cannot lie diagonally in a narrow box.
    size = np.ptp(to_real(shape[known] * (1 + 1j)), axis=0)
    if min(query.extent) * size.max() < _NARROWEST * size.min() * max(query.extent):
        return None
    points = query.crop.to_image(found.points.numpy())[known]
    return turned(query.crop, float(np.copysign(EIGHTH, angle)), points)
