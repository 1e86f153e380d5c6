"""The paper's head with a learned graph, the skeleton and none, on frozen DINOv2.

Every category needs a skeleton. Each row is trained once for each seed, and its last
weights are scored at 1 shot on categories that it has not seen.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from keypoints_common import print_row
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from posekit.gencape.evaluation.episodes import draw_episodes
from posekit.gencape.evaluation.predictions import EpisodePredictions
from posekit.gencape.evaluation.scoring import score_predictions
from posekit.gencape.explain import explain_episode
from posekit.gencape.pretrained import load_engine
from posekit.gencape.recipe import GenCapeRecipe
from posekit.gencape.train import train_gencape
from posekit.runtime.device import pick_device
from posekit.runtime.recipes import load_recipe
from posekit.runtime.runs import Run
from posekit.supports.examples import Examples, read_examples
from posekit.viz.explanation import edge_figures

TRAIN = "cattle", "person", "swivelchair", "bed"
TEST = "chair", "sofa", "table", "Grebe"
ROWS: dict[str, dict] = {
    "learned": {},
    "skeleton": {"graph": "skeleton"},
    "none": {"graph": "none"},
    "no-kl": {"kl": False},
}


def measure(
    recipe: GenCapeRecipe, train: Examples, test: Examples, cache: Path
) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        run = Run(Path(folder) / "run")
        # The last weights are taken, so validation chooses nothing and can be brief.
        val = {category: own[:4] for category, own in train.items()}
        train_gencape(recipe, train, run, device=pick_device(), val=val, cache=cache)
        engine = load_engine(run.last_path, cache=cache)
        log = EventAccumulator(str(run.logs)).Reload()
        kl = log.Scalars("train/kl")[-1].value if recipe.graph == "learned" else np.nan
    episodes = draw_episodes(test, 1, 30)
    pck = score_predictions(EpisodePredictions(engine)(episodes))["pck"]
    edges = edge_figures(explain_episode(engine, episodes[0]))
    return [pck["0.2"], pck["0.05"], kl, *edges.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "labels", type=Path, nargs="+", help="The train set and MP-100's sample."
    )
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--cache", type=Path, default=Path("runs/features"))
    args = parser.parse_args()
    examples: Examples = {}
    for file in args.labels:
        examples |= read_examples(file, benchmark=True)
    train, test = (
        {c: own for c, own in examples.items() if c.name in names}
        for names in (TRAIN, TEST)
    )
    recipe = load_recipe(GenCapeRecipe, "gencape-cpu")
    recipe = replace(recipe, steps=args.steps, val_episodes=1, workers=0)
    print_row("Graph", "PCK@0.2", "PCK@0.05", "KL", "edge_spread", "edge_change")
    for name in args.rows:
        figures = [
            measure(replace(recipe, seed=seed, **ROWS[name]), train, test, args.cache)
            for seed in range(args.seeds)
        ]
        means, spreads = np.mean(figures, 0), np.std(figures, 0, ddof=args.seeds > 1)
        print_row(name, *map("{:.3g} ± {:.2g}".format, means, spreads))


if __name__ == "__main__":
    main()
