"""The default model's head with a learned graph, a uniform one and none.

Each is trained from nothing on the default model's data, and with its fine stage, for
each of several seeds. All are scored at 1 shot on the same queries, whole and masked.
"""

import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from keypoints_common import parser, print_row
from keypoints_weights import licensed

from posekit.gencape.engine import FewShotEngine
from posekit.gencape.evaluation.episodes import QUERIES, draw_episodes
from posekit.gencape.evaluation.predictions import masked
from posekit.gencape.evaluation.scoring import score_predictions
from posekit.gencape.head_table import build_model
from posekit.gencape.pretrained import load_engine
from posekit.gencape.recipe import GenCapeConfig
from posekit.gencape.supports.features import SupportFeatures
from posekit.gencape.supports.inference import predict
from posekit.gencape.supports.support_set import SupportSet
from posekit.gencape.training.pairs import Pairs
from posekit.gencape.training.refined import RefinedTask, start_from_default
from posekit.gencape.types import Query
from posekit.runtime.runs import Run
from posekit.runtime.training.loop import train
from posekit.supports.examples import Example, Examples, read_examples

GRAPHS = "learned", "uniform", "none"


class Unvalidated(RefinedTask):
    def validate(self, step: int) -> dict[str, float]:
        return {}


class Exam:
    """Episodes whose fits and features serve every head: no trained part makes them."""

    def __init__(
        self, engine: FewShotEngine, examples: Examples, episodes: int
    ) -> None:
        self.episodes, features = draw_episodes(examples, 1, episodes, QUERIES), {}
        for category in examples:
            features[category] = SupportFeatures(engine, gram_megabytes=0)
        self.sets = [
            SupportSet(engine, e.category, e.supports, features=features[e.category])
            for e in self.episodes
        ]

        @cache
        def query(example: Example, mask: float) -> Query:
            pixels = engine.crop(example.load(), example.crop)
            masked(pixels, mask, abs(example.instance.id or 0))
            (own,) = engine.features([pixels])
            return Query(example.crop, own, None, example.extent)

        self.query = query

    def score(self, engine: FewShotEngine, mask: float) -> dict:
        answers = []
        for episode, supports in zip(self.episodes, self.sets, strict=True):
            supports.engine = engine
            found = predict([(supports, self.query(q, mask)) for q in episode.queries])
            answers.append((episode, np.stack([own.points for own in found])))
        return score_predictions(answers)


def trained(default: FewShotEngine, pairs: Pairs, **changes: object) -> FewShotEngine:
    recipe = replace(default.recipe, detail_steps=0, **changes)
    torch.manual_seed(recipe.seed)
    model = build_model(recipe, default.model.backbone)
    start_from_default(model)
    engine = FewShotEngine(model, default.device)
    with tempfile.TemporaryDirectory() as folder:
        task, run = Unvalidated(engine, pairs.examples), Run(folder)
        task.pairs = pairs
        train(task, task.samples(), recipe, run, GenCapeConfig(), device=engine.device)
    model.eval()
    return engine


def main() -> None:
    options = parser(__doc__)
    options.add_argument("more", type=Path, help="The rest of the training labels.")
    options.add_argument("--test", type=Path, required=True, help="To report on.")
    options.add_argument("--steps", type=int, default=500)
    options.add_argument("--episodes", type=int, default=10)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--masks", type=float, nargs="+", default=[0.0, 0.25, 0.5])
    args = options.parse_args()
    default = load_engine(args.model, cache=args.cache, precision=args.precision)
    test = read_examples(args.test, benchmark=True)
    test = {
        c: own for c, own in test.items() if c.name in (args.categories or [c.name])
    }
    exam = Exam(default, test, args.episodes)
    results = defaultdict(list)
    for mask in args.masks:
        results["The default model", mask].append(exam.score(default, mask))
    pairs = Pairs(default, licensed([args.labels, args.more]))
    pairs.make = cache(pairs.make)  # A seed's three trainings see the same pairs.
    for seed in range(args.seeds):
        pairs.make.cache_clear()
        for graph in GRAPHS:
            engine = trained(default, pairs, graph=graph, seed=seed, steps=args.steps)
            for mask in args.masks:
                results[graph, mask].append(exam.score(engine, mask))
            print(f"Seed {seed}, {graph}:", results[graph, mask][-1]["pck"], flush=True)

    columns = list(product(args.masks, ("0.2", "0.05")))
    print_row("Graph", *(f"Mask {mask}, PCK@{key}" for mask, key in columns))
    for name in ("The default model", *GRAPHS):
        pcks = ([own["pck"][key] for own in results[name, m]] for m, key in columns)
        cells = (f"{np.mean(p):.2f} ± {np.std(p, ddof=len(p) > 1):.2f}" for p in pcks)
        print_row(name, *cells)


if __name__ == "__main__":
    main()
