"""GenCape's loss and validation, as the shared loop needs them."""

import torch
from torch import Tensor

from posekit.gencape.engine import Engine
from posekit.gencape.evaluation.answers import ModelAnswers
from posekit.gencape.evaluation.episodes import Episode
from posekit.gencape.evaluation.scoring import score_answers
from posekit.gencape.learned.head import LearnedHead
from posekit.gencape.learned.heatmaps import on_map
from posekit.gencape.loss import vae_loss
from posekit.gencape.training.samples import SupportSet
from posekit.gencape.types import Support
from posekit.runtime import processes
from posekit.runtime.device import autocast
from posekit.runtime.task import Task


class GenCapeTask(Task):
    """`sets` are the support sets that a fitted head's samples refer to."""

    def __init__(
        self, engine: Engine, validation: list[Episode], sets: list[SupportSet]
    ) -> None:
        super().__init__()
        self.model, self.engine = engine.model, engine
        self.validation, self.sets = validation, sets
        self.validate_at_start = engine.recipe.proposals == "fitted"
        self._fits: dict[int, Support] = {}

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        head = self.model.head
        tokens = self._encode(batch["pixels"])  # (B, shots + 1, N, C), the query last
        query, truth = tokens[:, -1], batch["points"][:, -1]
        if isinstance(head, LearnedHead):
            support = _pooled(head, tokens[:, :-1], batch)
        else:
            support = self._fitted(query, batch)
        decoded = head(support, query)
        counted = support.valid[:, head.anchors :] & batch["labelled"][:, -1]
        with autocast(query.device, torch.float32):
            terms = head.losses(decoded, truth, counted)
        logged = {}
        if decoded.trace.posteriors:
            terms["vae"], logged["kl"] = vae_loss(decoded.trace, self.model.recipe)
        return {"loss": torch.stack(list(terms.values())).sum(), **terms, **logged}

    def validate(self, step: int) -> dict[str, float]:
        mine = processes.shard(list(dict.fromkeys(e.category for e in self.validation)))
        episodes = [episode for episode in self.validation if episode.category in mine]
        result = score_answers(ModelAnswers(self.engine)(episodes))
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

    def _encode(self, pixels: Tensor) -> Tensor:
        crops = pixels.flatten(0, 1)
        if self.engine.cache is None or self.model.recipe.augment:
            tokens = self.model.backbone(crops)
        else:
            encoded = self.engine.encode(list(crops.cpu().numpy()))
            tokens = torch.stack([own.float() for own in encoded])
        return tokens.unflatten(0, pixels.shape[:2])

    @torch.no_grad()
    def _fitted(self, queries: Tensor, batch: dict[str, Tensor]) -> Support:
        """Each query's choice among its set's views, cut to the sample's keypoints."""
        anchors = torch.arange(self.model.head.anchors, device=queries.device)
        chosen = []
        rows = zip(
            batch["set"][:, 0].tolist(),
            batch["keypoints"],
            batch["real"],
            queries,
            strict=True,
        )
        for number, keypoints, real, query in rows:
            if number not in self._fits:
                category, shots = self.sets[number]
                self._fits[number] = self.engine.fit(
                    category, shots, self.engine.plan(category, shots)
                )
            views = self._fits[number].keypoints(
                torch.cat([anchors, keypoints + len(anchors)])
            )
            views.valid[:, len(anchors) :] &= real
            chosen.append(
                self.model.choose_view(Support.stack([views]), query[None])[0].take(0)
            )
        return Support.stack(chosen)


def _pooled(head: LearnedHead, tokens: Tensor, batch: dict[str, Tensor]) -> Support:
    points = batch["points"][:, :-1]
    valid = (batch["labelled"][:, :-1] & on_map(points)).all(dim=1)
    filters = head.pool(tokens, points, valid[:, None].expand(points.shape[:3]))
    return Support(
        filters,
        points.mean(dim=1),
        valid,
        batch["skeleton"],
        points.new_zeros(len(points)),
    )
