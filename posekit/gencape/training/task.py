"""What the trainings of all heads share: the i-SVAE's loss, and validation."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from posekit.gencape.engine import FewShotEngine
from posekit.gencape.evaluation.episodes import Episode
from posekit.gencape.evaluation.predictions import EpisodePredictions
from posekit.gencape.evaluation.scoring import score_predictions
from posekit.gencape.explain import explain_episode
from posekit.gencape.graph.structure_vae import PairwiseStructureVAE, StructureVAE
from posekit.gencape.graph.trace import GraphTrace
from posekit.gencape.heads.losses import vae_loss
from posekit.gencape.model import GenCape
from posekit.gencape.recipe import GenCapeRecipe
from posekit.gencape.training.data import TrainingData
from posekit.runtime import processes
from posekit.runtime.runs import Run
from posekit.runtime.training.checkpoints import Progress
from posekit.runtime.training.task import Samples, Task
from posekit.supports.examples import Examples
from posekit.viz.explanation import edge_figures

_PROBED_QUERIES = 4  # on which validation looks at the learned graph


class GenCapeTask(Task):
    """Trains the engine's model on `examples`. Each head has its own subclass."""

    replayable = True

    def __init__(
        self,
        engine: FewShotEngine,
        examples: Examples,
        validation: Sequence[Episode] = (),
    ) -> None:
        super().__init__()
        self.model, self.engine = engine.model, engine
        self.examples, self.validation = examples, validation

    @staticmethod
    @abstractmethod
    def hold_out(examples: Examples, recipe: GenCapeRecipe) -> TrainingData:
        """Take a seeded share of `examples` to validate on."""

    @staticmethod
    def builds_on_default(recipe: GenCapeRecipe) -> bool:
        """Whether `pretrain` takes any of the default model's weights."""
        return False

    @staticmethod
    def pretrain(
        model: GenCape,
        examples: Examples,
        run: Run,
        *,
        device: torch.device,
        resume: bool,
        overwrite: bool,
    ) -> Progress | None:
        """Give the model its first weights, by a training of their own if need be."""
        return None

    @abstractmethod
    def samples(self) -> Samples: ...

    def total(self, terms: dict[str, Tensor], trace: GraphTrace) -> dict[str, Tensor]:
        """The "loss": the head's terms and the i-SVAE's, with each of them to log."""
        logged = {}
        if trace.posteriors:
            terms["vae"], logged["kl"] = vae_loss(trace, self.model.recipe)
        return {"loss": torch.stack(list(terms.values())).sum(), **terms, **logged}

    def validate(self, step: int) -> dict[str, float]:
        mine = processes.shard(list(dict.fromkeys(e.category for e in self.validation)))
        episodes = [episode for episode in self.validation if episode.category in mine]
        result = score_predictions(EpisodePredictions(self.engine)(episodes))
        figures = {
            # PCK alone saturates on easy data, and NME alone rewards hedging.
            "score": result["mpck"] - 100 * result["nme"],
            "pck_0.2": result["pck"]["0.2"],
            "pck_0.05": result["pck"]["0.05"],
            "nme": result["nme"],
        }
        if any(
            isinstance(own, StructureVAE | PairwiseStructureVAE)
            for own in self.model.modules()
        ):
            first = self.validation[0]
            probe = replace(first, queries=first.queries[:_PROBED_QUERIES])
            figures |= edge_figures(explain_episode(self.engine, probe))
        return figures

    def weights(self) -> dict[str, Tensor]:
        return self.model.weights()

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        self.model.load_weights(weights)
