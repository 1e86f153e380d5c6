"""What the views that a query did not choose still have to say.

Axes: B pairs, V views, K keypoints with the anchors first, C backbone width.
"""

import torch
from torch import Tensor

from posekit.gencape.heads.refined.shape_model import DISSENT
from posekit.gencape.types import Support

# Tuned, and stored weights depend on them.
_MIX_TEMPERATURE, _DISSENT_TEMPERATURE = 0.04, 0.05
_ELSEWHERE = 0.08  # of the crop


def with_rivals(
    views: Support,
    view: Tensor,
    scores: Tensor,
    points: Tensor,
    width: int,
    anchors: int,
) -> Support:
    """The chosen views (B,), helped by those that matched nearly as well.

    A query often lies between two views, so their coarse filters are mixed. Where they
    name another place, the last channel records their dissent, which lowers the score.

    Args:
        scores: (B, V) how well each view matched.
        points: (B, V, K, 2) where each puts the keypoints.
    """
    chosen = views.at(view)
    shares = ((scores - views.view_penalty) / _MIX_TEMPERATURE).softmax(dim=1)
    mixed = shares[:, None] @ views.filters[:, :, anchors:, :width].flatten(2)
    # Each view lays its anchors out anew, so those cannot be mixed.
    chosen.filters[:, anchors:, :width] = mixed.view(len(view), -1, width)
    best = points[torch.arange(len(view), device=view.device), view]
    apart = (points - best[:, None]).square().sum(dim=-1)
    elsewhere = 1 - torch.exp(-apart / (2 * _ELSEWHERE**2))
    votes = (scores / _DISSENT_TEMPERATURE).softmax(dim=1)
    chosen.filters[:, anchors:, DISSENT] = (votes[:, None] @ elsewhere)[:, 0, anchors:]
    return chosen
