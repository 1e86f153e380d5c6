"""The default model's head: ridge filters, a learned graph, and the fine stage.

Axes: B pairs, V views, K keypoints with the anchors first, N tokens, C backbone width.
A keypoint's row of `Support.filters` holds its coarse filter (C), then its fine filter
and that one's quality, then its layout.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from posekit.gencape.graph.trace import GraphTrace
from posekit.gencape.grid import cell_centres, local_soft_argmax, squared_distances
from posekit.gencape.loss import keypoint_mean
from posekit.gencape.recipe import GenCapeRecipe
from posekit.gencape.ridge import fine
from posekit.gencape.ridge.filters import fit_filters
from posekit.gencape.ridge.finish import Coarse, Finish
from posekit.gencape.ridge.graph_prior import Controls, Evidence
from posekit.gencape.ridge.head import (
    PEAK_TEMPERATURE,
    RidgeHead,
    peak_trust,
    score_maps,
    soft_answer,
    steer,
    view_maps,
    weighted,
)
from posekit.gencape.ridge.layout import LAYOUT_CHANNELS, Layout, fit_layout
from posekit.gencape.ridge.shape import fit_held_shape
from posekit.gencape.ridge.steering import FENCE, Round, Setting, Steering
from posekit.gencape.types import Features, HeadOutput, Support, Surround
from posekit.poses.crop import PADDING
from posekit.runtime.device import autocast

FINE_CHANNELS = fine.WIDTH + fine.QUALITY_CHANNELS
OWN_CHANNELS = FINE_CHANNELS + LAYOUT_CHANNELS

_HOLD = 0.03
_FIRST_PULL = 0.4
_MAP_TEMPERATURE = 0.06


class RefinedHead(RidgeHead):
    """Unlike its parent, it never mirrors a shape to fit: a mirrored view does that."""

    refined = True

    def __init__(self, width: int, recipe: GenCapeRecipe, *, trained: bool) -> None:
        super().__init__(width, recipe, trained=False)
        self.detail_net = fine.DetailNet().requires_grad_(False)
        self.rounds_net = Steering(recipe, self.anchors)
        self.finish = Finish(recipe.dim)

    def detail(self, pixels: Tensor) -> Tensor:
        with autocast(pixels.device, torch.float32):
            return self.detail_net.compact(pixels)

    def fit(
        self, shots: Iterable[Features], points: Tensor, labelled: Tensor
    ) -> Tensor:
        details: list[Tensor] = []

        def noting() -> Iterable[Features]:  # Shots can be read only once.
            for shot in shots:
                details.append(shot.detail)
                yield shot

        coarse, own = fit_filters(noting(), points, labelled), slice(self.anchors, None)
        sharp = fine.fit_fine(details, points[:, own], labelled[:, own])
        sharp = F.pad(sharp, (0, 0, self.anchors, 0))
        return torch.cat([coarse, sharp, fit_layout(points, labelled)], dim=-1)

    def score_views(
        self, views: Support, query: Tensor, surround: Surround | None = None
    ) -> Tensor:
        assert surround is not None
        maps = view_maps(views, query)
        setting = self._setting(views, surround.extent[:, None], maps.shape[-1])
        return _first_fit(maps, setting)[-1]

    def forward(
        self, support: Support, query: Tensor, surround: Surround | None = None
    ) -> HeadOutput:
        assert surround is not None
        with autocast(query.device, torch.float32):
            return self.decode(support, score_maps(support.filters, query), surround)

    def decode(self, support: Support, maps: Tensor, surround: Surround) -> HeadOutput:
        """From the filters' answers (B, K, N), which training may have simulated."""
        setting = self._setting(support, surround.extent, maps.shape[-1])
        layout, own = setting.layout, slice(self.anchors, None)
        first, peaks, rigid, trust, agreement = _first_fit(maps, setting)
        cues, trace = layout.pair_cues(maps), GraphTrace()
        points, answers, logits = first, [], []
        state: Round | None = None
        for _ in range(self.rounds):
            if state is not None:
                weights = peak_trust(peaks, setting.weights) * state.trust
                rigid, trust = _fit(points, weights, setting, state.hold)
            evidence = Evidence(maps, points, peaks, rigid, trust)
            state = self.rounds_net(evidence, setting, cues, state, trace)
            expected = rigid + state.controls.shift
            steered = steer(maps, expected, state.controls)
            points, peaks = local_soft_argmax(steered.detach(), PEAK_TEMPERATURE)
            logits.append(steered[:, own])
        assert state is not None
        answer = soft_answer(steered, points, state.controls)
        parts = [state.tokens, maps, steered, first, answer, expected, layout.place]
        parts += support.shots, layout.spread
        coarse = Coarse._make([*(part[:, own] for part in parts), setting.box])
        sharp = support.filters[:, own, -OWN_CHANNELS:-LAYOUT_CHANNELS]
        done = self.finish(coarse, sharp, surround.detail)
        answers = [done.hedged, done.points]
        return HeadOutput(
            answers,
            done.logits.sigmoid(),
            agreement,
            rigid[:, : self.anchors],
            torch.stack(logits) if self.training else logits[-1],
            trace,
            done.errors,
        )

    def losses(
        self,
        output: HeadOutput,
        truth: Tensor,
        counted: Tensor,
        real: Tensor | float = 1.0,
    ) -> dict[str, Tensor]:
        """Where `real` (B, 1) is 0, a simulated pair teaches only the coarse stage."""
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
        terms = {
            "offset": (hedged / 0.04).log1p() + 2 * missed,
            "maps": -0.5 * (belief + 0.01).log().mean(dim=0),
            "fine": real * (final / 0.008).log1p(),
            "score": real * F.binary_cross_entropy(scores, right, reduction="none"),
            # The gamma likelihood, whose best answer is the mean error.
            "error": real * 0.3 * (error / output.errors + output.errors.log()),
        }
        return {name: keypoint_mean(term, counted) for name, term in terms.items()}

    def _setting(self, support: Support, extent: Tensor, cells: int) -> Setting:
        weights = self.weights(support)
        channels = support.filters[..., -LAYOUT_CHANNELS:]
        boxed = (extent[..., :1] > 0).float()
        beyond = (cell_centres(cells, extent.device) - 0.5).abs() - extent[
            ..., None, :
        ] / 2
        outside = ((beyond - 0.01) / 0.05).clamp(0, 1).amax(dim=-1) * boxed
        layout = Layout.unpack(channels, support.shape, weights)
        return Setting(support, layout, weights, boxed, outside[..., None, :])


def _fit(
    points: Tensor, weights: Tensor, setting: Setting, hold: Tensor | float = 1.0
) -> tuple[Tensor, Tensor]:
    # A box says where the object is, and how large: about as in the supports' crops.
    held = _HOLD * hold * setting.boxed * setting.weights
    return fit_held_shape(setting.layout.shape, points, weights, held)


def _first_fit(
    maps: Tensor, setting: Setting
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The best places, their scores, the fitted shape, its weights, and the agreement.

    Nothing here is trained, so views and a search's crops are ranked alike by any run.
    """
    maps = maps - FENCE * setting.outside
    gently = Controls(strength=_FIRST_PULL * setting.boxed[..., None])
    points, peaks = local_soft_argmax(
        steer(maps, setting.layout.shape, gently), PEAK_TEMPERATURE
    )
    rigid, trust = _fit(points, peak_trust(peaks, setting.weights), setting)
    heights = steer(maps, rigid, Controls()).amax(dim=-1)
    return points, peaks, rigid, trust, weighted(heights, setting.weights)
