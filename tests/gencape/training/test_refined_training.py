"""What the default model's head and fine stage train on, and where a run starts."""

import shutil

import numpy as np
import pytest
import torch

from posekit.datasets.synthetic.shapes import make_shape
from posekit.gencape.backbones.models import Backbone
from posekit.gencape.head_table import build_model
from posekit.gencape.heads.grid import squared_distances
from posekit.gencape.heads.refined.fine import HighResNet
from posekit.gencape.recipe import SHIPPED, GenCapeRecipe, shipped_recipe
from posekit.gencape.training.fine_stage import HighResTask, PatchSamples
from posekit.gencape.training.simulation import simulate
from posekit.gencape.training.solid_pairs import simulate_solid
from posekit.gencape.training.solids import rigid_solid
from posekit.gencape.types import QueryContext, Support
from posekit.runtime.recipes import load_recipe
from posekit.runtime.runs import Run
from posekit.supports.examples import read_examples

N, ANCHORS = 24 * 24, 25


def test_the_shipped_weights_come_from_today_s_recipe():
    recipe = load_recipe(GenCapeRecipe, "gencape-default")
    assert shipped_recipe() == recipe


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
    task, prefix = HighResTask(HighResNet()), "head.detail_net."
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


@pytest.mark.parametrize(
    "options",
    [
        ["--resume"],
        ["--resume", "--recipe", "gencape-dino"],
        ["--overwrite", "--recipe", "gencape-dino-coarse"],
        ["--overwrite", "--recipe", "gencape-dino", "--set", "proposals=fitted"],
    ],
)
def test_the_coarse_head_is_not_trained_and_its_run_is_kept(
    posekit, root, cards, tmp_path, options
):
    run = shutil.copytree(root / "tests/stored/gencape-0.1.0/dino", tmp_path / "run")
    before = {path: path.read_bytes() for path in run.iterdir()}
    outcome = posekit("train", "gencape", "--data", cards, "--out", run, *options)
    assert outcome.code == 2 and "Train --recipe gencape-dino," in outcome.err
    assert {path: path.read_bytes() for path in run.iterdir()} == before


@pytest.mark.parametrize("seed", range(6))
def test_a_generated_solid_is_its_own_mirror_image(seed):
    rng = np.random.default_rng(seed)
    solid = rigid_solid(400, rng)
    mean = solid.points.mean(axis=0)
    assert mean[solid.partners] * (-1, 1, 1) == pytest.approx(mean, abs=0.01)
    assert np.array_equal(solid.kinds[solid.partners], solid.kinds)


def test_the_shipped_head_names_a_solid_s_parts_better_than_its_peaks_do():
    model = build_model(shipped_recipe(), Backbone(None, 12, {}))
    model.load_weights(SHIPPED.weights())
    head, peaks, found = model.head.eval().requires_grad_(False), [], []
    for seed in range(30):
        pair = simulate_solid(head, 1, N, np.random.default_rng(seed))
        best = pair.maps[ANCHORS:].argmax(dim=-1, keepdim=True)
        peaks += (squared_distances(pair.truth, N).gather(1, best) < 0.1**2).tolist()
        context = QueryContext(torch.zeros(1, 80, 84, 84), pair.extent[None])
        output = head.decode(Support.stack([pair.support]), pair.maps[None], context)
        found += ((output.layers[-1][0] - pair.truth).norm(dim=-1) < 0.1).tolist()
    assert 0.3 < np.mean(peaks) < np.mean(found) - 0.1
