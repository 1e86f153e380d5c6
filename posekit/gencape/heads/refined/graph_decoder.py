"""The trained rounds of the refined head: i-SVAE, CGT, and what they control.

They see score maps and geometry but never features, with which a head memorises its
few training categories. Their outputs start at zero, where they change nothing.

Axes: B pairs, K keypoints with the anchors first, N tokens, D width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from posekit.gencape.graph.inference import GraphInference
from posekit.gencape.graph.trace import GraphTrace
from posekit.gencape.heads.grid import squared_distances, window_about
from posekit.gencape.heads.refined.shape_model import ShapeModel
from posekit.gencape.heads.ridge.shape import (
    affine_residual,
    line_residual,
    local_residual,
)
from posekit.gencape.heads.ridge.steps import Controls, Evidence, claims
from posekit.gencape.recipe import GenCapeRecipe
from posekit.gencape.types import Support

FENCE = 0.1
"""What a cell beyond the box loses before training, which scales it. Tuned."""
MOST_SHOTS = 10
"""Training sees no larger sets, so they count as this many."""

# Sizes of stored weights.
_WINDOW = 3
_STATISTICS, _PAIR_CUES, _TOLD, _OUTPUTS = 16, 4, 3, 11
_IN_DEPTH = 2, 5, 2, 2  # so many more of each


class PairContext(NamedTuple):
    """What stays the same through the rounds of one pair."""

    support: Support
    shape_model: ShapeModel
    weights: Tensor  # (B, K) of each point in a mean: less for anchors, 0 if unknown
    boxed: Tensor  # (B, 1) 1 where the crop was cut about the object's box
    outside: Tensor  # (B, 1, N) from 0 to 1, how far each cell lies beyond that box
    depth: Tensor | None  # (B, K) if the shape may turn out of the plane

    @property
    def box(self) -> Tensor:
        """(B, 2) whether there is a box, and how narrow it is."""
        return torch.cat(
            [self.boxed, (4 * self.outside.mean(dim=-1) - 1.5).clamp(min=0)], dim=-1
        )


class Round(NamedTuple):
    """What one round decides."""

    tokens: Tensor  # (B, K, D)
    controls: Controls
    trust: Tensor  # (B, K) multiplies each point's weight in the next fit
    hold: Tensor  # (B, 1) multiplies the pull of that fit to the supports' own place
    stiffness: Tensor | float  # (B, 1, 1) multiplies its resistance to turning


class GraphDecoder(nn.Module):
    def __init__(self, recipe: GenCapeRecipe, anchors: int) -> None:
        super().__init__()
        dim, self.anchors = recipe.dim, anchors
        sizes = _STATISTICS, _PAIR_CUES, _TOLD, _OUTPUTS
        statistics, cues, told, outputs = (
            size + recipe.depth * more
            for size, more in zip(sizes, _IN_DEPTH, strict=True)
        )
        self.embed = nn.Sequential(
            nn.Linear(_WINDOW**2 + statistics, dim), nn.GELU(), nn.Linear(dim, dim)
        )
        self.norm = nn.LayerNorm(dim)
        self.graph = GraphInference(dim, recipe, cues)
        self.layers = nn.ModuleList(
            _GraphLayer(dim, told, outputs) for _ in range(recipe.layers)
        )

    def forward(
        self,
        evidence: Evidence,
        pair: PairContext,
        cues: Tensor,
        earlier: Round | None,
        trace: GraphTrace,
    ) -> Round:
        layer = self.layers[len(trace.final)]
        _, points, _, rigid, trust = evidence
        tokens = self.embed(_describe(evidence, pair, self.anchors))
        tokens = self.norm(tokens if earlier is None else tokens + earlier.tokens)
        query = weighted_mean(tokens, pair.weights)
        cues = torch.cat([cues, _strain(points, rigid.detach())], dim=-1)
        if pair.depth is not None:
            is_keypoint = (
                torch.arange(len(points[0]), device=points.device) >= self.anchors
            )
            both = (is_keypoint[:, None] & is_keypoint)[..., None].expand_as(
                cues[..., :1]
            )
            cues = torch.cat([cues, 2.0 * both], dim=-1)
        adjacency = self.graph(tokens, query[:, 0], pair.support, trace, cues=cues)

        # Each keypoint is placed by its trusted neighbours, and never by itself.
        others = 1 - torch.eye(len(points[0]), device=points.device)
        heard = adjacency.mT * others * trust[:, None]
        local = local_residual(rigid, points, heard)
        told = [
            log_length(local),
            log_length(rigid + local - points),
            (heard.sum(dim=-1) + 1e-3).log() / 2 + 1.5,
        ]
        if pair.depth is not None:
            square = line_residual(rigid, points, heard)
            told += log_length(square), log_length(rigid + square - points)
        tokens, outputs = layer(tokens, adjacency, query, torch.stack(told, dim=-1))
        follow, stretch, copy, avoid, *scales = outputs.split(1, dim=-1)
        strength, radius, temperature, window, fence, believe, hold, *more = (
            (2 * scale.tanh()).exp() for scale in scales
        )
        shift = (
            2 * follow * local
            + 2 * stretch * affine_residual(rigid, points, trust)
            + copy * (pair.shape_model.place - rigid)
        )
        stiffness: Tensor | float = 1.0
        if pair.depth is not None:
            shift = shift + 2 * scales[-1] * square
            stiffness = weighted_mean(more[0], pair.weights) ** 2
        # Bounded, since the next round reads these scores and would compound them.
        taken = avoid.clamp(-5, 5) / 2 * claims(evidence, self.anchors)
        taken = taken + FENCE * fence * pair.outside
        controls = Controls(shift, strength, radius, temperature, window, 0.0, taken)
        hold = weighted_mean(hold, pair.weights)[..., 0]
        return Round(tokens, controls, believe[..., 0], hold, stiffness)


class _GraphLayer(nn.Module):
    """Eq. 6, with the pooled query beside each keypoint, then the controls."""

    def __init__(self, dim: int, told: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(dim + told, dim)
        self.message = nn.Linear(dim, dim, bias=False)
        self.context = nn.Linear(dim, dim, bias=False)
        self.out = zero_linear(dim, outputs)

    def forward(
        self, tokens: Tensor, adjacency: Tensor, query: Tensor, told: Tensor
    ) -> tuple[Tensor, Tensor]:
        own = self.own(torch.cat([tokens, told], dim=-1)) + self.context(query)
        tokens = F.relu(own + adjacency.mT @ self.message(tokens))
        return tokens, self.out(tokens)


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """(B, K, D) to (B, 1, D), by weights (B, K)."""
    shares = weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-6)
    return shares[:, None] @ values


def log_length(offsets: Tensor) -> Tensor:
    """The length of offsets (..., 2), on a scale of about -1 to 1."""
    return (offsets.detach().norm(dim=-1) + 0.01).log() / 2 + 1.3


def _strain(points: Tensor, rigid: Tensor) -> Tensor:
    """(B, K, K, 1) how far each pair's length in the query is from the shape's."""
    found, usual = ((p[:, :, None] - p[:, None]).norm(dim=-1) for p in (points, rigid))
    return 2 * ((found + 0.03) / (usual + 0.03)).log().abs().tanh()[..., None]


def _describe(evidence: Evidence, pair: PairContext, anchors: int) -> Tensor:
    """(B, K, F) what the scores look like about each point, and how well it fits."""
    maps, points, peaks, rigid, trust = (part.detach() for part in evidence)
    shape_model, best = pair.shape_model, maps.amax(dim=-1)
    apart = squared_distances(points, maps.shape[-1])
    rival = (maps - (apart < 0.1**2).float()).amax(dim=-1)
    is_anchor = torch.arange(maps.shape[1], device=maps.device) < anchors
    few = pair.support.shots.clamp(1, MOST_SHOTS).float().rsqrt()
    count = pair.support.valid[:, anchors:].sum(dim=1, keepdim=True).clamp(min=1)
    scores = [
        peaks,
        best,
        2 * (best - peaks),
        2 * (best - rival),
        5 * maps.std(dim=-1),
        2 * trust,
        window_about(maps, rigid, 1)[..., 0],
    ]
    geometry = [
        log_length(points - rigid),
        log_length(points - shape_model.place),
        log_length(rigid - shape_model.shape),
        (8 * shape_model.spread).tanh(),
        3 * few - 2,
        is_anchor.expand_as(peaks).float(),
        *pair.box[:, None].expand_as(points).unbind(dim=-1),
        (count.float().log() / 2 - 1.2).clamp(max=0.6).expand_as(peaks),
    ]
    if pair.depth is not None:
        geometry += (8 * pair.depth.abs()).tanh(), 3 * shape_model.dissent
    seen = torch.cat([window_about(maps, points, _WINDOW), torch.stack(scores, -1)], -1)
    return torch.cat([4 * seen - 1, torch.stack(geometry, dim=-1)], dim=-1)
