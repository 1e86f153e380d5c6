"""What the model, the engine and the training need of a head.

Axes: B pairs, V views, S shots, K keypoints, N tokens, C backbone width.
"""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from posekit.gencape.types import Features, HeadOutput, Support, Surround
from posekit.poses.crop import Crop
from posekit.runtime.device import autocast


class Head(nn.Module):
    """Reduces supports to a `Support`, and finds its keypoints in a query's tokens.

    Attributes:
        anchors: How many points of its own it puts before the keypoints.
        closed_form: Whether `fit` solves for its filters, with no weights. Such a head
            works untrained, on unit-length tokens, and can search a whole frame.
        refined: Whether it needs a query's `Surround`, works out mirror partners, and
            takes a second look at a turned object.
    """

    anchors: ClassVar[int]
    closed_form: ClassVar[bool]
    refined: ClassVar[bool] = False

    @staticmethod
    def crop(image: np.ndarray, crop: Crop, size: int) -> np.ndarray:
        """The (size, size, 3) pixels that the backbone gets."""
        raise NotImplementedError

    def detail(self, pixels: Tensor) -> Tensor:
        """(B, D, H, W) what its fine stage needs of crops; empty if it has none."""
        return pixels.new_zeros(len(pixels), 0, 0, 0)

    def usable(self, points: Tensor, labelled: Tensor) -> Tensor:
        """(..., K) the labelled points (..., K, 2) that the head can learn from."""
        return labelled

    def fit(
        self, shots: Iterable[Features], points: Tensor, labelled: Tensor
    ) -> Tensor:
        """(K, C) filters, from points (S, K, 2) and which are labelled (S, K)."""
        raise NotImplementedError

    def score_views(
        self, views: Support, query: Tensor, surround: Surround | None = None
    ) -> Tensor:
        """(B, V) how well each query (B, N, C) matches each of several views."""
        raise NotImplementedError

    def choose_view(
        self, views: Support, query: Tensor, surround: Surround | None = None
    ) -> tuple[Tensor, Tensor]:
        """(B,) each query's best view after their penalties, and its scores (B, V)."""
        scores = torch.zeros_like(views.view_penalty)
        if scores.shape[1] > 1:
            with autocast(query.device, torch.float32):
                scores = self.score_views(views, query, surround)
        return (scores - views.view_penalty).argmax(dim=1), scores

    def forward(
        self, support: Support, query: Tensor, surround: Surround | None = None
    ) -> HeadOutput:
        raise NotImplementedError

    def batch_support(self, batch: dict[str, Tensor], tokens: Tensor) -> Support:
        """(B,) a training batch's supports. The query is last in (B, S + 1, N, C)."""
        raise NotImplementedError

    def losses(
        self, output: HeadOutput, truth: Tensor, counted: Tensor
    ) -> dict[str, Tensor]:
        """The loss terms for true points (B, K, 2), of which `counted` (B, K) count."""
        raise NotImplementedError
