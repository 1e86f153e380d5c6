"""The default model's head: ridge filters, a learned graph, and the fine stage.

Axes: B pairs, V views, K keypoints with the anchors first, N tokens, C backbone width.
A keypoint's row of `Support.filters` holds its coarse filter (C), then its fine filter
and that one's quality, then its row of the `ShapeModel`.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from posekit.gencape.graph.trace import GraphTrace
from posekit.gencape.heads.base import HeadOutput
from posekit.gencape.heads.grid import (
    cell_centres,
    local_soft_argmax,
    squared_distances,
)
from posekit.gencape.heads.losses import keypoint_mean
from posekit.gencape.heads.refined import fine
from posekit.gencape.heads.refined.confidence import Coarse, Confidence
from posekit.gencape.heads.refined.graph_decoder import (
    FENCE,
    GraphDecoder,
    PairContext,
    Round,
)
from posekit.gencape.heads.refined.mirrors import Mirror, find_mirrors, reflections
from posekit.gencape.heads.refined.pseudo_labels import strengthen
from posekit.gencape.heads.refined.rivals import with_rivals
from posekit.gencape.heads.refined.second_pass import is_settled, turned_crop
from posekit.gencape.heads.refined.shape_model import (
    SHAPE_CHANNELS,
    ShapeModel,
    fit_shape_model,
    for_view,
    with_depths,
)
from posekit.gencape.heads.ridge.filters import fit_filters
from posekit.gencape.heads.ridge.head import RidgeHead
from posekit.gencape.heads.ridge.shape import fit_held_shape
from posekit.gencape.heads.ridge.steps import (
    PEAK_TEMPERATURE,
    Controls,
    Evidence,
    peak_trust,
    score_maps,
    view_maps,
    weighted,
    windowed_argmax,
    with_prior,
)
from posekit.gencape.heads.views import Shots, View, plan_views
from posekit.gencape.recipe import GenCapeRecipe
from posekit.gencape.types import Features, Prediction, Query, QueryContext, Support
from posekit.poses.crop import PADDING, Crop
from posekit.runtime.device import autocast, stack_on, to_device

FINE_CHANNELS = fine.WIDTH + fine.QUALITY_CHANNELS
OWN_CHANNELS = FINE_CHANNELS + SHAPE_CHANNELS

# Tuned, and stored weights depend on them.
_HOLD = 0.03  # the weight that keeps a fit at the supports' own place
_FIRST_PULL = 0.4  # the strength of the prior before any fit
_MAP_TEMPERATURE = 0.06


class RefinedHead(RidgeHead):
    """Unlike `ridge`, it never mirrors a shape to fit: a mirrored view does that."""

    most_shots_to_learn = 2  # With more real labels, pseudo-labels only do harm.
    strengthen = staticmethod(strengthen)

    def __init__(self, width: int, recipe: GenCapeRecipe) -> None:
        super().__init__(width, recipe)
        self.detail_net = fine.HighResNet().requires_grad_(False)
        self.rounds_net = GraphDecoder(recipe, self.anchors)
        self.finish = Confidence(recipe.dim, recipe.depth)

    def features(
        self, crops: Sequence[np.ndarray], tokens: Sequence[Tensor]
    ) -> list[Features]:
        device = tokens[0].device
        with autocast(device, torch.float32):
            high_res = self.detail_net.compact(stack_on(device, crops))
        return list(map(Features, tokens, high_res))

    def views(self, supports: Shots) -> list[View]:
        return self.views_of([supports])[0]

    def views_of(self, sets: Sequence[Shots]) -> list[list[View]]:
        if not self.recipe.mirror:
            return [self._views(own, None) for own in sets]
        return list(map(self._views, sets, find_mirrors(sets, self.recipe.depth)))

    def _views(self, supports: Shots, mirror: Mirror | None) -> list[View]:
        views = plan_views(
            supports.examples,
            supports.labelled,
            rotations=self.recipe.rotations,
            flip=mirror.partners if mirror else None,
            anchors=self.anchors,
            mirror_penalty=mirror.penalty if mirror else None,
            eighths=self.recipe.rotations >= 4,
        )
        if self.recipe.depth:
            own = range(supports.category.num_keypoints)
            views = with_depths(views, mirror.partners if mirror else own)
        return views if mirror else views + reflections(views[0], self.anchors)

    def fit(
        self, views: Sequence[View], shots: Sequence[Iterable[Features]]
    ) -> list[Tensor]:
        return list(map(for_view, super().fit(views, shots), views))

    def second_pass(
        self, support: Support, query: Query, found: Prediction
    ) -> Crop | None:
        # Eight views leave no heading far from one, and fewer than four too far.
        if self.recipe.rotations != 4 or (
            self.recipe.depth and is_settled(support, found)
        ):
            return None
        return turned_crop(support, query, found)

    def filters(
        self, shots: Iterable[Features], points: Tensor, labelled: Tensor
    ) -> Tensor:
        high_res: list[Tensor] = []

        def noting() -> Iterable[Features]:  # Shots can be read only once.
            for shot in shots:
                high_res.append(shot.high_res)
                yield shot

        coarse, own = fit_filters(noting(), points, labelled), slice(self.anchors, None)
        sharp = fine.fit_fine(high_res, points[..., own, :], labelled[..., own])
        sharp = F.pad(sharp, (0, 0, self.anchors, 0))
        # On the CPU, since a GPU's SVD makes the host wait.
        layout = to_device(fit_shape_model(points, labelled), coarse.device)
        return torch.cat([coarse, sharp, layout], dim=-1)

    def choose_view(
        self, views: Support, query: Tensor, context: QueryContext
    ) -> tuple[Support, Tensor, Tensor]:
        if views.view_penalty.shape[1] == 1:
            return super().choose_view(views, query, context)
        with autocast(query.device, torch.float32):
            maps = view_maps(views, query)
            pair = self._pair_context(views, context.extent[:, None], maps.shape[-1])
            *_, points, scores = _first_fit(maps, pair)
            view = (scores - views.view_penalty).argmax(dim=1)
            if not self.recipe.depth:
                return views.at(view), view, scores
            sizes = query.shape[-1], self.anchors
            return with_rivals(views, view, scores, points, *sizes), view, scores

    def forward(
        self, support: Support, query: Tensor, context: QueryContext
    ) -> HeadOutput:
        with autocast(query.device, torch.float32):
            return self.decode(support, score_maps(support.filters, query), context)

    def decode(
        self, support: Support, maps: Tensor, context: QueryContext
    ) -> HeadOutput:
        """From the filters' responses (B, K, N), which training may have simulated."""
        pair = self._pair_context(support, context.extent, maps.shape[-1])
        shape_model, own = pair.shape_model, slice(self.anchors, None)
        first, peaks, rigid, trust, _, agreement = _first_fit(maps, pair)
        cues, trace = shape_model.pair_cues(maps, self.recipe.depth), GraphTrace()
        points, logits = first, []
        state: Round | None = None
        for _ in range(self.recipe.layers):
            if state is not None:
                weights = peak_trust(peaks, pair.weights) * state.trust
                rigid, trust = _fit(points, weights, pair, state.hold, state.stiffness)
            evidence = Evidence(maps, points, peaks, rigid, trust)
            state = self.rounds_net(evidence, pair, cues, state, trace)
            expected = rigid + state.controls.shift
            posterior = with_prior(maps, expected, state.controls)
            points, peaks = local_soft_argmax(posterior.detach(), PEAK_TEMPERATURE)
            logits.append(posterior[:, own])
        assert state is not None
        prediction = windowed_argmax(posterior, points, state.controls)
        parts = [
            state.tokens,
            maps,
            posterior,
            first,
            prediction,
            expected,
            shape_model.place,
        ]
        parts += support.shots, shape_model.spread, shape_model.dissent
        coarse = Coarse._make([*(part[:, own] for part in parts), pair.box])
        sharp = support.filters[:, own, -OWN_CHANNELS:-SHAPE_CHANNELS]
        done = self.finish(coarse, sharp, context.high_res)
        return HeadOutput(
            [done.hedged, done.points],
            done.logits.sigmoid(),
            agreement,
            rigid[:, : self.anchors],
            torch.stack(logits) if self.training else logits[-1],
            trace,
            done.errors,
        )

    def losses(
        self, output: HeadOutput, truth: Tensor, counted: Tensor, real: Tensor
    ) -> dict[str, Tensor]:
        """Where `real` (B, 1) is 0, a simulated pair does not teach the fine stage."""
        hedged, final = (
            ((points - truth).square().sum(dim=-1) + 1e-6).sqrt()
            for points in output.layers
        )
        missed = ((hedged * PADDING - 0.18) / 0.03).sigmoid()
        # Only this term can teach which of two peaks to take.
        near = torch.exp(-squared_distances(truth, output.maps.shape[-1]) / 0.004)
        belief = ((output.maps / _MAP_TEMPERATURE).softmax(dim=-1) * near).sum(dim=-1)
        assert output.errors is not None
        error, right = final.detach(), (final * PADDING < 0.1).float()
        scores = output.scores.clamp(1e-5, 1 - 1e-5)
        # Only simulated pairs show enough wrong names to teach the scores of them.
        judged = 1.0 if self.recipe.depth else real
        terms = {
            "offset": (hedged / 0.04).log1p() + 2 * missed,
            "maps": -0.5 * (belief + 0.01).log().mean(dim=0),
            "fine": real * (final / 0.008).log1p(),
            "score": judged * F.binary_cross_entropy(scores, right, reduction="none"),
            # The gamma likelihood, whose optimum is the mean error.
            "error": judged * 0.3 * (error / output.errors + output.errors.log()),
        }
        return {name: keypoint_mean(term, counted) for name, term in terms.items()}

    def _pair_context(
        self, support: Support, extent: Tensor, cells: int
    ) -> PairContext:
        weights = self.weights(support)
        channels = support.filters[..., -SHAPE_CHANNELS:]
        boxed = (extent[..., :1] > 0).float()
        beyond = (cell_centres(cells, extent.device) - 0.5).abs() - extent[
            ..., None, :
        ] / 2
        outside = ((beyond - 0.01) / 0.05).clamp(0, 1).amax(dim=-1) * boxed
        shape_model = ShapeModel.unpack(channels, support.shape, weights)
        depth = shape_model.depth if self.recipe.depth else None
        return PairContext(
            support, shape_model, weights, boxed, outside[..., None, :], depth
        )


def _fit(
    points: Tensor,
    weights: Tensor,
    pair: PairContext,
    hold: Tensor | float = 1.0,
    stiffness: Tensor | float = 1.0,
) -> tuple[Tensor, Tensor]:
    # A box says where the object is, and how large: about as in the supports' crops.
    held = _HOLD * hold * pair.boxed * pair.weights
    return fit_held_shape(
        pair.shape_model.shape, points, weights, held, pair.depth, stiffness
    )


def _first_fit(maps: Tensor, pair: PairContext) -> tuple[Tensor, ...]:
    """The best places, their scores, the fitted shape and its weights; then the best
    places near that shape, and their mean score, which is the agreement.

    Nothing here is trained, so views and a search's crops are ranked alike by any run.
    """
    maps = maps - FENCE * pair.outside
    gently = Controls(strength=_FIRST_PULL * pair.boxed[..., None])
    points, peaks = local_soft_argmax(
        with_prior(maps, pair.shape_model.shape, gently), PEAK_TEMPERATURE
    )
    rigid, trust = _fit(points, peak_trust(peaks, pair.weights), pair)
    near, heights = local_soft_argmax(
        with_prior(maps, rigid, Controls()), PEAK_TEMPERATURE
    )
    return points, peaks, rigid, trust, near, weighted(heights, pair.weights)
