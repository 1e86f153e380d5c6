"""After the last round: how far to hedge, how far to trust the fine stage, and how
sure the prediction is.

Axes: B pairs, K keypoints without the anchors, N tokens, W cells of a fine window.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from posekit.gencape.heads.grid import cell_centres, squared_distances, window_about
from posekit.gencape.heads.refined.fine import (
    QUALITY_CHANNELS,
    window_offsets,
    window_scores,
)
from posekit.gencape.heads.refined.graph_decoder import (
    MOST_SHOTS,
    log_length,
    weighted_mean,
    zero_linear,
)

# Sizes of stored weights.
_COARSE_CUES, _FINE_CUES, _LAST_CUES = 16, 6, 3
_NAMING_CUES = 4
_HIDDEN = 32
# Tuned, and stored weights depend on them. Lengths are shares of the crop.
_FINE_TEMPERATURE, _FINE_RADIUS = 0.05, 0.02
_BELIEF_TEMPERATURE = 0.06
_USUAL_ERROR = 0.05
# On a new category, a rival view is right more often than training shows. Tuned on
# categories that were not trained on. No weights depend on them.
_DISSENT_COST, _FREE_DISSENT = 3.0, 0.25


class Coarse(NamedTuple):
    """The keypoints' state after the last round. Points are (B, K, 2)."""

    tokens: Tensor  # (B, K, D)
    maps: Tensor  # (B, K, N) the filters' responses
    posterior: Tensor  # (B, K, N) those less the shape's penalty
    first: Tensor  # the best places before any round
    prediction: Tensor
    expected: Tensor  # where the graph puts each
    place: Tensor  # where the supports have it
    shots: Tensor  # (B, K)
    spread: Tensor  # (B, K) of the supports about `place`
    dissent: Tensor  # (B, K) of the other views
    box: Tensor  # (B, 2) as in `PairContext`


class FinalPoints(NamedTuple):
    hedged: Tensor  # (B, K, 2) before the fine stage
    points: Tensor  # (B, K, 2)
    logits: Tensor  # (B, K) of lying within a tenth of the box of the truth
    errors: Tensor  # (B, K) the expected distance from it, in crop coordinates


class Confidence(nn.Module):
    """The three confidence heads, whose names are keys of stored weights."""

    def __init__(self, dim: int, naming: bool) -> None:
        super().__init__()
        self.naming, coarse = naming, _COARSE_CUES + naming * _NAMING_CUES
        self.hedge = _ConfidenceHead(coarse, dim, 3)
        self.trust = _ConfidenceHead(coarse + _FINE_CUES, 0, 2)
        # Without the tokens, which would let it recognise a training category.
        if naming:
            # Simulated pairs teach the first, but have no picture for the second.
            self.doubt = _ConfidenceHead(coarse + 1, 0, 2)
            self.fine_doubt = _ConfidenceHead(_FINE_CUES + _LAST_CUES, 0, 2)
        else:
            self.doubt = _ConfidenceHead(coarse + _FINE_CUES + _LAST_CUES, 0, 2)

    def forward(self, coarse: Coarse, fine: Tensor, high_res: Tensor) -> FinalPoints:
        """`fine` (B, K, D + 2) is from `fit_fine`, and `high_res` from `HighResNet`."""
        known, prediction = (coarse.shots > 0).float(), coarse.prediction
        cues = _coarse_cues(coarse, known)
        if self.naming:
            cues = torch.cat([cues, _naming_cues(coarse, known)], dim=-1)
        # Where two places are as likely, the prediction between them is seldom far off.
        belief = (coarse.posterior / _BELIEF_TEMPERATURE).softmax(dim=-1)
        between = belief @ cell_centres(belief.shape[-1], belief.device)
        shares = (self.hedge(cues, known, coarse.tokens) - 3).sigmoid()
        hedged = prediction
        for index, safer in enumerate((between, coarse.expected, coarse.place)):
            hedged = hedged.lerp(safer, shares[..., index, None])

        filters, quality = fine[..., :-QUALITY_CHANNELS], fine[..., -QUALITY_CHANNELS:]
        offsets = window_offsets(high_res)
        scores = window_scores(high_res, hedged.detach(), filters)
        apart = offsets.square().sum(dim=-1) / (2 * _FINE_RADIUS**2)
        cues = torch.cat([cues, _fine_cues(scores, apart, offsets, quality)], dim=-1)
        sharp, wide = (2 * self.trust(cues, known).tanh()).exp().split(1, dim=-1)
        belief = (scores * sharp / _FINE_TEMPERATURE - apart / wide).softmax(dim=-1)
        step = belief @ offsets
        variance = belief @ offsets.square() - step.square()

        last = [step, variance.clamp(min=0).sqrt(), hedged - prediction]
        cues = torch.cat([cues, torch.stack([log_length(3 * x) for x in last], -1)], -1)
        if self.naming:
            rough, sharp = cues.tensor_split([-_FINE_CUES - _LAST_CUES], dim=-1)
            doubts = self.doubt(torch.cat([rough, sharp[..., -1:]], dim=-1), known)
            pictured = filters.any(dim=-1, keepdim=True)
            doubts = doubts + pictured * self.fine_doubt(sharp, known)
        else:
            doubts = self.doubt(cues, known)
        logits, log_errors = doubts.unbind(dim=-1)
        if not self.training:
            logits = logits - _DISSENT_COST * (coarse.dissent - _FREE_DISSENT).relu()
        errors = _USUAL_ERROR * (3 * (log_errors / 3).tanh()).exp()
        return FinalPoints(hedged, hedged.detach() + step, 2 * logits, errors)


class _ConfidenceHead(nn.Module):
    """Reads each keypoint's cues (B, K, F) beside their mean over the object."""

    def __init__(self, cues: int, dim: int, outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(2 * cues + dim, _HIDDEN)
        self.out = zero_linear(_HIDDEN, outputs)

    def forward(self, cues: Tensor, known: Tensor, *tokens: Tensor) -> Tensor:
        whole = weighted_mean(cues, known).expand_as(cues)
        joined = torch.cat([cues, whole, *tokens], dim=-1)
        return self.out(nn.functional.gelu(self.hidden(joined)))


@torch.no_grad()
def _coarse_cues(coarse: Coarse, known: Tensor) -> Tensor:
    _, maps, posterior, first, prediction, expected, place, shots, spread, _, box = (
        coarse
    )
    apart = squared_distances(prediction, maps.shape[-1])
    near = torch.exp(-apart / (2 * 0.06**2))
    belief, plain = (
        (m / _BELIEF_TEMPERATURE).softmax(dim=-1) for m in (posterior, maps)
    )
    height = window_about(maps, prediction, 1)[..., 0]
    rival = (posterior - (apart < 0.08**2).float()).amax(dim=-1)

    # An ear on the snout: it lies on another keypoint that should be far from it.
    found, usual = (
        (p[:, :, None] - p[:, None]).norm(dim=-1) for p in (prediction, place)
    )
    lying = torch.exp(-(found**2) / (2 * 0.04**2)) * (usual / 0.15).clamp(max=1) ** 2
    crowding = (lying * known[:, None]).amax(dim=-1)
    cues = [
        4 * height - 1.5,
        6 * (maps.amax(dim=-1) - height),
        5 * (posterior.amax(dim=-1) - rival) - 1,
        2 * (belief * near).sum(dim=-1) - 1,
        2 * (plain * near).sum(dim=-1) - 1,
        ((belief * apart).sum(dim=-1) + 1e-4).log() / 2 + 2.5,
        20 * maps.std(dim=-1) - 1,
        log_length(prediction - expected),
        log_length(prediction - first),
        log_length(prediction - place),
        log_length(expected - place),
        2 * crowding,
        3 * shots.clamp(1, MOST_SHOTS).float().rsqrt() - 2,
        (8 * spread).tanh(),
        *box[:, None].expand_as(prediction).unbind(dim=-1),
    ]
    return torch.stack(cues, dim=-1)


@torch.no_grad()
def _naming_cues(coarse: Coarse, known: Tensor) -> Tensor:
    """Whether the place that a keypoint found could as well be another's."""
    maps, points = coarse.maps, coarse.prediction
    about = (-squared_distances(points, maps.shape[-1]) / 0.002).softmax(dim=-1)
    heights = maps @ about.mT / maps.amax(dim=-1, keepdim=True).clamp(min=0.05)
    own = heights.diagonal(0, -2, -1)  # (B, K) beside (B, K, K) at the others' places
    apart = (points[:, :, None] - points[:, None]).norm(dim=-1)
    distinct = (apart / 0.06 - 1).clamp(0, 1) * known[:, None]
    swapped = (heights + heights.mT - own[..., None] - own[:, None]) / 2
    unit = nn.functional.normalize(maps - maps.mean(dim=-1, keepdim=True), dim=-1)
    cues = [
        3 * coarse.dissent,
        2 * (heights * distinct).amax(dim=-1) - 1,
        2 * ((swapped + 1) * distinct).amax(dim=-1) - 1,
        3 * (unit @ unit.mT * distinct).amax(dim=-1) - 1,
    ]
    return torch.stack(cues, dim=-1)


@torch.no_grad()
def _fine_cues(
    scores: Tensor, apart: Tensor, offsets: Tensor, quality: Tensor
) -> Tensor:
    belief = (scores / _FINE_TEMPERATURE - apart / 4).softmax(dim=-1)
    mean = belief @ offsets
    variance = (belief @ offsets.square() - mean.square()).clamp(min=0)
    cues = [
        4 * scores.amax(dim=-1) - 1,
        20 * scores.std(dim=-1) - 1,
        log_length(3 * mean),
        log_length(3 * variance.sqrt()),
        3 * quality[..., 0],
        quality[..., 1],
    ]
    return torch.stack(cues, dim=-1)
