"""Adjacency matrices. Entry (i, j) is the share of keypoint i's message that j gets."""

from torch import Tensor


def symmetrise(adjacency: Tensor) -> Tensor:
    return (adjacency + adjacency.mT) / 2


def normalise(adjacency: Tensor, valid: Tensor) -> Tensor:
    """Cut invalid keypoints out of (..., B, K, K), then make rows sum to 1 (eq. 3)."""
    adjacency = adjacency * (valid[:, :, None] & valid[:, None, :])
    return adjacency / (adjacency.sum(dim=-1, keepdim=True) + 1e-6)
