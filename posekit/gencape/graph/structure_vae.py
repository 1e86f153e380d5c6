"""The iterative structure-aware VAE (i-SVAE): as in Table 7, and free of order.

Axes: N samples, B batch, K keypoints, D width, L latents (1, or one per keypoint),
Z latent size.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SLOTS = 100  # keypoints, as in the paper. It sizes stored weights.


class Posterior(NamedTuple):
    """q(z | F_s) of eq. 1. `share` (B, L) weighs the latents in a mean over them."""

    mu: Tensor  # (B, L, Z)
    log_variance: Tensor  # (B, L, Z)
    share: Tensor

    @classmethod
    def split(cls, moments: Tensor, share: Tensor) -> "Posterior":
        mu, log_variance = moments.float().chunk(2, dim=-1)
        return cls(mu, log_variance.clamp(-10, 10), share)

    @property
    def sigma(self) -> Tensor:
        return (self.log_variance / 2).exp()

    def sample(self, count: int) -> Tensor:
        """Eq. 2: (N, B, L, Z)."""
        noise = torch.randn(count, *self.mu.shape, device=self.mu.device)
        return self.mu + self.sigma * noise

    def pool(self, values: Tensor) -> Tensor:
        """(..., B, L, Z) to (..., B, Z)."""
        return (values * self.share[..., None]).sum(dim=-2)

    def kl(self) -> Tensor:
        """(B,) divergence from the standard normal, summed over Z."""
        terms = self.mu**2 + self.log_variance.exp() - 1 - self.log_variance
        return self.pool(terms).sum(dim=-1) / 2


class StructureVAE(nn.Module):
    """Table 7: one latent for the flattened keypoints, decoded to a 100 x 100 table.

    Padding slots hold zeros and are cut from the graph, so slicing the weights to K
    keypoints gives what padding to 100 would, for less work.
    """

    def __init__(self, dim: int, latent_dim: int, hidden_dim: int = 256) -> None:
        super().__init__()
        self.hidden = nn.Linear(SLOTS * dim, hidden_dim)
        self.moments = nn.Linear(hidden_dim, 2 * latent_dim)
        self.edges = nn.Linear(latent_dim, SLOTS * SLOTS)

    def encode(self, tokens: Tensor, valid: Tensor) -> Posterior:
        B, K, D = tokens.shape
        flat = (tokens * valid[..., None]).reshape(B, 1, K * D)
        hidden = F.linear(flat, self.hidden.weight[:, : K * D], self.hidden.bias)
        share = torch.ones(B, 1, device=tokens.device)
        return Posterior.split(self.moments(hidden.relu()), share)

    def decode(self, z: Tensor, shape: Tensor, cues: Tensor | None = None) -> Tensor:
        """(N, B, 1, Z) to edge strengths (N, B, K, K) between 0 and 1."""
        K = shape.shape[1]
        weight = self.edges.weight.view(SLOTS, SLOTS, -1)[:K, :K].flatten(0, 1)
        bias = self.edges.bias.view(SLOTS, SLOTS)[:K, :K].flatten()
        return (
            F.linear(z[:, :, 0], weight, bias).float().sigmoid().unflatten(-1, (K, K))
        )


class PairwiseStructureVAE(nn.Module):
    """A latent per keypoint, with edges scored from their ends and their length.

    No weight belongs to a slot, so order does not matter and K has no limit. The
    untrained graph joins keypoints by how near they lie.
    """

    def __init__(
        self, dim: int, latent_dim: int, hidden_dim: int = 16, cues: int = 0
    ) -> None:
        super().__init__()
        self.moments = nn.Linear(2 * dim, 2 * latent_dim)
        self.ends = nn.Linear(latent_dim, 2 * hidden_dim)
        self.distance = nn.Linear(2 + cues, hidden_dim)
        self.edges = nn.Linear(hidden_dim, 1)
        nn.init.zeros_(self.edges.weight)
        nn.init.zeros_(self.edges.bias)

    def encode(self, tokens: Tensor, valid: Tensor) -> Posterior:
        share = valid / valid.sum(dim=1, keepdim=True).clamp(min=1)
        context = (tokens * share[..., None]).sum(dim=1, keepdim=True)
        joined = torch.cat([tokens, context.expand_as(tokens)], dim=-1)
        return Posterior.split(self.moments(joined), share)

    def decode(self, z: Tensor, shape: Tensor, cues: Tensor | None = None) -> Tensor:
        """(N, B, K, Z) and the support's points (B, K, 2) to (N, B, K, K)."""
        sender, receiver = self.ends(z).chunk(2, dim=-1)
        apart = (shape[:, :, None] - shape[:, None]).norm(dim=-1, keepdim=True)
        known = [8 * apart, 2 * (apart + 0.05).log(), *([] if cues is None else [cues])]
        geometry = self.distance(torch.cat(known, dim=-1))
        hidden = F.gelu(sender[:, :, :, None] + receiver[:, :, None] + geometry)
        return (self.edges(hidden).float() - 12 * apart)[..., 0].sigmoid()
