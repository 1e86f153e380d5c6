"""Training the refined head's graph and judges, while its fine network stays fixed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from posekit.gencape.engine import Engine
from posekit.gencape.evaluation.episodes import Episode
from posekit.gencape.ridge.refined import RefinedHead
from posekit.gencape.training.pairs import Pairs
from posekit.gencape.training.task import GenCapeTask
from posekit.gencape.types import Support, Surround
from posekit.runtime.device import autocast
from posekit.runtime.training.task import Samples


class Seeds(Samples):
    """A pair needs the model's features, so the task makes it, from a seed."""

    def draw(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        return {"seed": rng.integers(2**62)}


class RefinedTask(GenCapeTask):
    def __init__(self, engine: Engine, validation: list[Episode], pairs: Pairs) -> None:
        super().__init__(engine, validation, [])
        self.pairs = pairs

    @torch.no_grad()
    def prepare(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return default_collate(
            [self.pairs.make(seed) for seed in batch["seed"].tolist()]
        )

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        head = self.model.head
        assert isinstance(head, RefinedHead)
        support = Support(*(batch[name] for name in Support._fields))
        counted = support.valid[:, head.anchors :] & batch["labelled"]
        with autocast(counted.device, torch.float32):
            surround = Surround(batch["detail"], batch["extent"])
            output = head.decode(support, batch["maps"], surround)
            terms = head.losses(output, batch["truth"], counted, batch["real"])
        return self.total(terms, output.trace)
