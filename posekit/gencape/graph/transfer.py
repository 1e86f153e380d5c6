"""Compositional graph transfer (CGT): eqs. 8 and 9, and Table 10's other pairings."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Fusion = Literal["bayesian", "query"]


class GraphTransfer(nn.Module):
    """Mixes graphs, by the certainty of their latents or by their fit to the query."""

    def __init__(self, dim: int, latent_dim: int) -> None:
        super().__init__()
        # Eq. 9 compares the query with a latent, whose sizes differ.
        self.gate = nn.Linear(dim, latent_dim)

    def forward(
        self,
        fusion: Fusion,
        graphs: Tensor,
        codes: Tensor,
        sigmas: Tensor,
        query: Tensor,
    ) -> Tensor:
        """Mix N graphs (N, B, K, K), given their latents (N, B, Z) and Pool(F_q)."""
        if fusion == "bayesian":
            confidence = 1 / (sigmas.sum(dim=-1) + 1e-6)
            weights = confidence / confidence.sum(dim=0)
        else:
            # Eq. 9 divides by a sum of cosines, which can be zero or negative.
            cosines = F.cosine_similarity(self.gate(query).float(), codes, dim=-1)
            weights = torch.softmax(cosines, dim=0)
        return (weights[..., None, None] * graphs).sum(dim=0)
