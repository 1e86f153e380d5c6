"""The head of `--model ridge`. Axes: B pairs, V views, K keypoints, N tokens."""

from collections.abc import Iterable

import cv2
import numpy as np
import torch
from torch import Tensor

from posekit.gencape.graph.trace import GraphTrace
from posekit.gencape.grid import cell_centres, local_soft_argmax, squared_distances
from posekit.gencape.head import Head
from posekit.gencape.loss import keypoint_mean
from posekit.gencape.recipe import GenCapeRecipe
from posekit.gencape.ridge.filters import fit_filters
from posekit.gencape.ridge.graph_prior import Controls, Evidence, GraphPrior
from posekit.gencape.ridge.shape import fit_shape
from posekit.gencape.types import Features, HeadOutput, Support, Surround
from posekit.poses.crop import Crop
from posekit.runtime.device import autocast

_ANCHOR_WEIGHT = 0.5
PEAK_TEMPERATURE = 0.15
_PRIOR_STRENGTH, _PRIOR_RADIUS = 0.1, 0.15
_ANSWER_TEMPERATURE, _ANSWER_WINDOW = 0.08, 1 / 12
_DISTANCE_WEIGHT = 2.0


class RidgeHead(Head):
    """Scores the query with ridge filters, then favours places that fit the shape.

    Anchors are extra points on a grid over the object. They are matched like
    keypoints, and steady the fit where keypoints are few or hidden.
    """

    anchors = 25
    closed_form = True

    def __init__(self, width: int, recipe: GenCapeRecipe, *, trained: bool) -> None:
        super().__init__()
        self.rounds = recipe.layers
        self.steering = GraphPrior(recipe) if trained else None

    @staticmethod
    def crop(image: np.ndarray, crop: Crop, size: int) -> np.ndarray:
        while crop.side > 2 * size and min(image.shape[:2]) > 1:
            image = cv2.pyrDown(image)  # Warping alone would alias a large photograph.
            crop = Crop(
                crop.x / 2, crop.y / 2, crop.side / 2, crop.angle, crop.mirrored
            )
        return crop.cut(image, size, cubic=True)

    def fit(
        self, shots: Iterable[Features], points: Tensor, labelled: Tensor
    ) -> Tensor:
        return fit_filters(shots, points, labelled)

    def score_views(
        self, views: Support, query: Tensor, surround: Surround | None = None
    ) -> Tensor:
        maps, weights = view_maps(views, query), self.weights(views)
        points, peaks = local_soft_argmax(maps, PEAK_TEMPERATURE)
        expected, _ = fit_shape(views.shape, points, peak_trust(peaks, weights))
        return weighted(steer(maps, expected, Controls()).amax(dim=-1), weights)

    def forward(
        self, support: Support, query: Tensor, surround: Surround | None = None
    ) -> HeadOutput:
        # Half precision would blur the differences between neighbouring cells.
        with autocast(query.device, torch.float32):
            return self._decode(support, score_maps(support.filters, query))

    def _decode(self, support: Support, maps: Tensor) -> HeadOutput:
        weights, trace, answers = self.weights(support), GraphTrace(), []
        points, peaks = local_soft_argmax(maps, PEAK_TEMPERATURE)
        for layer in range(self.rounds):
            expected, trust = fit_shape(
                support.shape, points, peak_trust(peaks, weights)
            )
            controls = Controls()
            if self.steering is not None:
                evidence = Evidence(maps, points, peaks, expected, trust)
                controls = self.steering(layer, evidence, support, self.anchors, trace)
            expected = expected + controls.shift
            steered = steer(maps, expected, controls)
            points, peaks = local_soft_argmax(steered.detach(), PEAK_TEMPERATURE)
            if self.training or layer == self.rounds - 1:
                answer = soft_answer(steered, points, controls)
                answers.append(answer + controls.pull * (expected - answer))
        agreement = weighted(peaks, weights)
        scores = _confidence(steered, answers[-1], peaks, agreement)
        own = slice(self.anchors, None)
        layers = [answer[:, own] for answer in answers]
        anchors = expected[:, : self.anchors]
        return HeadOutput(
            layers, scores[:, own], agreement, anchors, steered[:, own], trace
        )

    def batch_support(self, batch: dict[str, Tensor], tokens: Tensor) -> Support:
        views = Support(*(batch[name] for name in Support._fields))
        return views.at(self.choose_view(views, tokens[:, -1])[0])

    def losses(
        self, output: HeadOutput, truth: Tensor, counted: Tensor
    ) -> dict[str, Tensor]:
        """The distance's log rewards precision, and the distance fewer gross errors."""
        distance = (
            (torch.stack(output.layers) - truth).square().sum(dim=-1) + 1e-6
        ).sqrt()
        cost = (distance / 0.05).log1p() + _DISTANCE_WEIGHT * distance
        return {"offset": keypoint_mean(cost.mean(dim=0), counted)}

    def weights(self, support: Support) -> Tensor:
        """(..., K) each point's weight in a fit or a mean."""
        index = torch.arange(support.shots.shape[-1], device=support.shots.device)
        return support.valid * torch.where(index < self.anchors, _ANCHOR_WEIGHT, 1.0)


def score_maps(filters: Tensor, query: Tensor) -> Tensor:
    """(B, K, N) the coarse filters' answers to tokens (B, N, C)."""
    return filters[..., : query.shape[-1]] @ query.float().mT


def view_maps(views: Support, query: Tensor) -> Tensor:
    """(B, V, K, N) the same for every view."""
    maps = score_maps(views.filters.flatten(1, 2), query)
    return maps.unflatten(1, views.shots.shape[1:])


def peak_trust(peaks: Tensor, weights: Tensor) -> Tensor:
    return weights * (peaks.clamp(min=0).square() + 1e-6)


def weighted(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum(dim=-1) / weights.sum(dim=-1).clamp(min=1e-6)


def steer(maps: Tensor, expected: Tensor, controls: Controls) -> Tensor:
    """Lower each map away from its expected place, by a heavy-tailed penalty."""
    apart = squared_distances(expected, maps.shape[-1])
    penalty = (apart / _PRIOR_RADIUS**2 / controls.radius).log1p()
    return maps - _PRIOR_STRENGTH * penalty * controls.strength - controls.taken


def soft_answer(maps: Tensor, points: Tensor, controls: Controls) -> Tensor:
    """A soft arg-max under a Gaussian window about `points`, finer than the grid."""
    N = maps.shape[-1]
    window = squared_distances(points, N) / (2 * _ANSWER_WINDOW**2) / controls.window
    logits = maps / _ANSWER_TEMPERATURE / controls.temperature - window
    return logits.softmax(dim=-1) @ cell_centres(N, maps.device)


def _confidence(
    maps: Tensor, answer: Tensor, peaks: Tensor, agreement: Tensor
) -> Tensor:
    """The chance that the answer lies within a tenth of the box of the truth.

    The weights are a logistic regression on the nine tuning categories.
    """
    apart = squared_distances(answer, maps.shape[-1])
    mass = ((maps / 0.16).softmax(dim=-1) * torch.exp(-apart / (2 * 0.08**2))).sum(
        dim=-1
    )
    rival = maps.masked_fill(apart < 0.1**2, -1.0).amax(dim=-1)
    return torch.sigmoid(
        9.2 * mass + 5.5 * peaks + 4.5 * agreement[:, None] - 11.3 * rival - 2.6
    )
