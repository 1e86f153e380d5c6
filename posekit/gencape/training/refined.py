"""Training the refined head's graph and confidence heads, on a fixed fine network."""

import logging
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from posekit.gencape.evaluation.episodes import Episode
from posekit.gencape.heads.refined.head import RefinedHead
from posekit.gencape.model import GenCape
from posekit.gencape.recipe import SHIPPED, GenCapeRecipe
from posekit.gencape.training.data import (
    Draw,
    TrainingData,
    hold_out_categories,
    hold_out_images,
)
from posekit.gencape.training.pairs import Pairs
from posekit.gencape.training.task import GenCapeTask
from posekit.gencape.types import QueryContext, Support
from posekit.poses import Category
from posekit.runtime import processes
from posekit.runtime.device import autocast
from posekit.runtime.runs import Run
from posekit.runtime.training.checkpoints import Progress
from posekit.runtime.training.task import Samples
from posekit.supports.examples import Examples

logger = logging.getLogger(__name__)

_FEWEST_CATEGORIES_TO_HOLD_OUT = 3
_MOST_FINE_TUNING_SUPPORTS = 50


class Seeds(Samples):
    """A pair needs the model's features, so the task makes it, from a seed."""

    def draw(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        return {"seed": rng.integers(2**62)}


class RefinedTask(GenCapeTask):
    validate_at_start = True

    @staticmethod
    def hold_out(examples: Examples, recipe: GenCapeRecipe) -> TrainingData:
        if len(examples) >= _FEWEST_CATEGORIES_TO_HOLD_OUT:
            # This head is meant for new categories, so such must choose its weights.
            return hold_out_categories(examples, recipe)

        def episodes(category: Category, shots: Draw, queries: Draw) -> list[Episode]:
            # Fine-tuning must beat the default given the same labelled images.
            supports = shots(_MOST_FINE_TUNING_SUPPORTS)
            return [Episode(category, supports, queries(None), all_labels=True)]

        return hold_out_images(examples, recipe, episodes)

    @staticmethod
    def builds_on_default(recipe: GenCapeRecipe) -> bool:
        return recipe.from_default or not recipe.detail_steps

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
        # It imports the training loop, which a prediction should not wait for.
        from posekit.gencape.training.fine_stage import train_high_res

        if not (resume and run.last_path.exists()):
            start_from_default(model)
        if not model.recipe.detail_steps:
            return None
        if overwrite and processes.is_main():
            with run.locked():
                # Or a resumed run would take up the old one's state.
                run.clear(model.recipe.steps)
        net = cast(RefinedHead, model.head).detail_net
        return train_high_res(net, examples, model.recipe, run, device, resume=resume)

    def samples(self) -> Samples:
        return Seeds()

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.engine, self.examples)

    @torch.no_grad()
    def prepare(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        return default_collate(
            [self.pairs.make(seed) for seed in batch["seed"].tolist()]
        )

    def forward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        head = cast(RefinedHead, self.model.head)
        support = Support(*(batch[name] for name in Support._fields))
        counted = support.valid[:, head.anchors :] & batch["labelled"]
        with autocast(counted.device, torch.float32):
            context = QueryContext(batch["high_res"], batch["extent"])
            output = head.decode(support, batch["maps"], context)
            terms = head.losses(output, batch["truth"], counted, batch["real"])
        return self.total(terms, output.trace)


def start_from_default(model: GenCape) -> None:
    """Take the shipped weights that the recipe does not train from nothing."""
    recipe, own = model.recipe, model.weights()
    if not RefinedTask.builds_on_default(recipe):
        return
    shipped = SHIPPED.weights()
    shapes = [
        {k: tensor.shape for k, tensor in each.items()} for each in (own, shipped)
    ]
    if not recipe.from_default or shapes[0] != shapes[1]:
        if recipe.from_default:
            logger.warning(
                "The default model's graph is of another size or kind than this one, "
                "so only its fine stage is kept. The rest may need more steps."
            )
        shipped = {k: tensor for k, tensor in shipped.items() if ".detail_net." in k}
    model.load_weights(own | shipped)
