"""The loss terms that both heads share (eqs. 5, 10 and 11)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from posekit.gencape.graph.structure_vae import SLOTS
from posekit.gencape.graph.trace import GraphTrace
from posekit.gencape.recipe import GenCapeRecipe


def keypoint_mean(values: Tensor, counted: Tensor) -> Tensor:
    """Average (B, K) over each pair's counted keypoints, then over the pairs."""
    return ((values * counted).sum(dim=1) / counted.sum(dim=1).clamp(min=1)).mean()


def offset_loss(layers: Sequence[Tensor], truth: Tensor, counted: Tensor) -> Tensor:
    """The absolute error of points (B, K, 2), summed over the layers."""
    error = (torch.stack(list(layers)) - truth).abs().sum(dim=(0, 3))
    return keypoint_mean(error, counted)


def vae_loss(trace: GraphTrace, recipe: GenCapeRecipe) -> tuple[Tensor, Tensor]:
    """Eq. 5 averaged over layers and weighted by gamma, and its bare KL to log."""
    kl = torch.stack([posterior.kl() for posterior in trace.posteriors]).mean()
    sparsity = torch.stack(trace.final).square().sum(dim=(-2, -1)).mean() / SLOTS**2
    return recipe.gamma * (recipe.kl * kl + recipe.beta * sparsity), kl
