"""GenCape's loss and validation, as the shared loop needs them."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from posekit.gencape.engine import Engine
from posekit.gencape.evaluation.episodes import Episode
from posekit.gencape.evaluation.predictions import EpisodePredictions
from posekit.gencape.evaluation.scoring import score_answers
from posekit.gencape.graph.trace import GraphTrace
from posekit.gencape.loss import vae_loss
from posekit.gencape.training.supports import TrainingSet, fit_sets
from posekit.gencape.types import Support
from posekit.runtime import processes
from posekit.runtime.device import autocast
from posekit.runtime.training.task import Task


class GenCapeTask(Task):
    """`sets` are the support sets that a fitted head's samples refer to."""

    replayable = True

    def __init__(
        self, engine: Engine, validation: list[Episode], sets: list[TrainingSet]
    ) -> None:
        super().__init__()
        self.model, self.engine = engine.model, engine
        self.validation, self.sets = validation, sets
        self.validate_at_start = engine.model.head.closed_form

    @torch.no_grad()
    def prepare(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Add what is kept between steps: cached tokens, and fitted supports."""
        batch = dict(batch)
        if self.engine.cache is not None and not self.model.recipe.augment:
            pixels = batch.pop("pixels")
            encoded = self.engine.encode(list(pixels.flatten(0, 1).numpy()))
            batch["tokens"] = torch.stack(encoded).unflatten(0, pixels.shape[:2])
        if self.sets:
            sets = batch.pop("set").tolist()
            views = self._views(sets, batch.pop("keypoints"), batch.pop("real"))
            batch |= views._asdict()
        return batch

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        head = self.model.head
        tokens = self._tokens(batch)  # (B, shots + 1, N, C), the query last
        query, truth = tokens[:, -1], batch["points"][:, -1]
        support = head.batch_support(batch, tokens)
        output = head(support, query)
        counted = support.valid[:, head.anchors :] & batch["labelled"][:, -1]
        with autocast(query.device, torch.float32):
            terms = head.losses(output, truth, counted)
        return self.total(terms, output.trace)

    def total(self, terms: dict[str, Tensor], trace: GraphTrace) -> dict[str, Tensor]:
        """The "loss": the head's terms and the i-SVAE's, with each of them to log."""
        logged = {}
        if trace.posteriors:
            terms["vae"], logged["kl"] = vae_loss(trace, self.model.recipe)
        return {"loss": torch.stack(list(terms.values())).sum(), **terms, **logged}

    def validate(self, step: int) -> dict[str, float]:
        mine = processes.shard(list(dict.fromkeys(e.category for e in self.validation)))
        episodes = [episode for episode in self.validation if episode.category in mine]
        result = score_answers(EpisodePredictions(self.engine)(episodes))
        return {
            # PCK alone saturates on easy data, and NME alone rewards hedging.
            "score": result["mpck"] - 100 * result["nme"],
            "pck_0.2": result["pck"]["0.2"],
            "pck_0.05": result["pck"]["0.05"],
            "nme": result["nme"],
        }

    def weights(self) -> dict[str, Tensor]:
        return self.model.weights()

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        self.model.load_weights(weights)

    @cached_property
    def _fits(self) -> list[Support]:
        return fit_sets(self.engine, self.sets)

    def _tokens(self, batch: dict[str, Tensor]) -> Tensor:
        if "tokens" in batch:
            return batch["tokens"].float()
        pixels = batch["pixels"]
        return self.model.backbone(pixels.flatten(0, 1)).unflatten(0, pixels.shape[:2])

    def _views(self, sets: list[int], keypoints: Tensor, real: Tensor) -> Support:
        """(B, V) each sample's set, cut to its keypoints (B, K) after the anchors."""
        anchors, device = self.model.head.anchors, self.engine.device
        index = F.pad(keypoints + anchors, (anchors, 0))
        index[:, :anchors] = torch.arange(anchors)
        rows = zip(sets, index.to(device), strict=True)
        views = Support.stack([self._fits[n].keypoints(own) for n, own in rows])
        views.shots[..., anchors:] *= real.to(device)[:, None]
        return views
