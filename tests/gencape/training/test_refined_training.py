"""What the default model's head and fine stage train on, and where a run starts."""

import json

import numpy as np
import pytest
import torch

from posekit.datasets.synthetic.shapes import make_shape
from posekit.gencape.grid import squared_distances
from posekit.gencape.pretrained import SHIPPED, shipped_recipe
from posekit.gencape.recipe import GenCapeRecipe
from posekit.gencape.ridge.fine import DetailNet
from posekit.gencape.supports.examples import read_examples
from posekit.gencape.training.detail import DetailTask, PatchSamples
from posekit.gencape.training.simulation import simulate
from posekit.runtime.recipes import load_recipe
from posekit.runtime.runs import Run

N, ANCHORS = 24 * 24, 25


def test_the_shipped_weights_come_from_today_s_recipe():
    assert shipped_recipe() == load_recipe(GenCapeRecipe, "gencape-default")


def test_simulated_maps_point_at_the_truth_but_often_mislead():
    hits = []
    for seed in range(40):
        pair = simulate(make_shape(seed), 1, N, np.random.default_rng(seed))
        best = pair.maps[ANCHORS:].argmax(dim=-1, keepdim=True)
        hits += (squared_distances(pair.truth, N).gather(1, best) < 0.1**2).tolist()
    # A cell drawn by chance lies that near in about 3% of cases.
    assert 0.3 < np.mean(hits) < 0.8


def test_the_shipped_fine_network_finds_points_better_than_a_random_one(cards):
    samples = PatchSamples(read_examples(cards), 336)
    batch = samples.collate(
        [samples.draw(i, np.random.default_rng(i)) for i in range(32)]
    )
    torch.manual_seed(0)
    task, prefix = DetailTask(DetailNet()), "head.detail_net."
    with torch.no_grad():
        untrained = task(batch)["loss"]
        weights = SHIPPED.weights().items()
        task.load_weights({k[len(prefix) :]: w for k, w in weights if prefix in k})
        assert task(batch)["loss"] < untrained - 0.2


def test_fine_tuning_starts_from_the_shipped_weights(posekit, cards, small, tmp_path):
    command = ["train", "gencape", "--recipe", "gencape-dino", "--data", cards]
    command += [*small, "--set", "learning_rate=0"]
    assert posekit(*command, "--steps", 1, "--out", tmp_path).code == 0
    weights = Run(tmp_path).weights()
    assert all(torch.equal(weights[k], own) for k, own in SHIPPED.weights().items())


def test_a_narrower_head_keeps_only_the_fine_stage_and_says_so(
    posekit, cards, small, tmp_path
):
    command = ["train", "gencape", "--recipe", "gencape-dino", "--data", cards]
    command += ["dim=16" if word == "dim=48" else word for word in small]
    outcome = posekit(*command, "--steps", 1, "--out", tmp_path)
    assert "only its fine stage is kept" in outcome.err
    key = "head.detail_net.near.weight"
    assert torch.equal(Run(tmp_path).weights()[key], SHIPPED.weights()[key])


@pytest.mark.parametrize("named", [[], ["--recipe", "gencape-dino"]])
def test_a_gencape_dino_run_of_the_first_release_resumes(
    posekit, cards, small, tmp_path, named
):
    command = ["train", "gencape", "--data", cards, *small, "--out", tmp_path]
    command += ["--set", "schedule=constant"]
    assert posekit(*command, "--recipe", "gencape-dino-coarse", "--steps", 1).code == 0
    config = json.loads((tmp_path / "config.json").read_text())
    for key in ("cpu_int8", "from_default", "detail_steps", "query_pool", "simulated"):
        del config["recipe"][key]
    (tmp_path / "config.json").write_text(json.dumps(config))
    outcome = posekit(*command, *named, "--steps", 2, "--resume")
    assert "resuming from step 1" in outcome.out, outcome.err
