import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from posekit.gencape.engine import FewShotEngine
from posekit.gencape.head_table import build_model
from posekit.gencape.recipe import GenCapeRecipe
from posekit.gencape.training.data import split_data
from posekit.gencape.training.paper import PaperTask, augmented
from posekit.gencape.training.refined import RefinedTask
from posekit.gencape.training.supports import draw_sets
from posekit.poses.crop import Crop
from posekit.runtime.recipes import load_recipe, shipped_recipes
from posekit.runtime.runs import Run, read_tensors
from posekit.supports.examples import flatten, read_examples


def test_a_few_episodes_are_overfitted_and_gradients_reach_the_graph(cards, tiny_dino):
    recipe = GenCapeRecipe(
        backbone=str(tiny_dino), image_size=56, dim=32, dropout=0.0, shots=2
    )
    torch.manual_seed(0)
    model = build_model(recipe)
    task = PaperTask(
        FewShotEngine(model, torch.device("cpu")), read_examples(cards)
    ).train()
    samples = task.samples()
    batch = samples.collate(
        [samples.draw(i, np.random.default_rng(i)) for i in range(3)]
    )
    optimizer, history = torch.optim.Adam(task.parameters(), 2e-3), []
    for _ in range(80):
        losses = task(batch)
        optimizer.zero_grad()
        # Without the VAE's own term, a gradient can only come through the prediction.
        (losses["loss"] - losses["vae"]).backward()
        optimizer.step()
        history.append(losses["offset"].item())
    assert min(history[-10:]) < history[0] / 5
    graph = model.head.graph
    for module in (
        graph.vae.hidden,
        graph.vae.moments,
        graph.vae.edges,
        graph.transfer.gate,
    ):
        assert module.weight.grad.abs().max() > 0


@pytest.mark.parametrize("name", shipped_recipes("gencape"))
def test_every_recipe_trains_a_step_and_loads_again(
    posekit, cards, small, tmp_path, name
):
    from posekit.gencape.pretrained import load_model

    outcome = posekit(
        "train",
        "gencape",
        "--recipe",
        name,
        "--data",
        cards,
        "--steps",
        1,
        "--out",
        tmp_path,
        *small,
        *(["--set", "detail_steps=2"] if name == "gencape-default" else []),
    )
    assert outcome.code == 0, outcome.err
    stored = read_tensors(tmp_path / "best.safetensors")[0]
    loaded = load_model(tmp_path).weights()
    assert all(torch.equal(loaded[key], stored[key]) for key in loaded)
    assert (
        list((tmp_path / "logs").glob("events.*"))
        and (tmp_path / "model.safetensors").exists()
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ["gencape-t", "gencape-dino"])
def test_resuming_ends_with_the_same_weights(
    posekit, cards, small, tmp_path, name, precision
):
    base = [
        "train",
        "gencape",
        "--recipe",
        name,
        "--data",
        cards,
        *small,
        "--set",
        "schedule=constant",
        "--set",
        f"precision={precision}",
    ]
    assert posekit(*base, "--steps", 4, "--out", tmp_path / "whole").code == 0
    assert posekit(*base, "--steps", 2, "--out", tmp_path / "parts").code == 0
    assert "already holds a run" in posekit(*base, "--out", tmp_path / "parts").err
    again = ["train", "gencape", "--data", cards, "--device", "cpu", "--resume"]
    outcome = posekit(*again, "--steps", 4, "--out", tmp_path / "parts")
    assert "resuming from step 2" in outcome.out
    whole, parts = (
        read_tensors(Run(tmp_path / n).last_path)[0] for n in ("whole", "parts")
    )
    assert all(torch.equal(whole[key], parts[key]) for key in whole)


def test_a_run_from_a_gpu_and_an_earlier_release_resumes(
    posekit, cards, small, tmp_path
):
    command = ["train", "gencape", "--recipe", "gencape-dino", "--data", cards, *small]
    command += ["--set", "schedule=constant", "--out", tmp_path]
    assert posekit(*command, "--steps", 1, "--set", "val_episodes=3").code == 0
    config = json.loads((tmp_path / "config.json").read_text())
    del config["recipe"]["cpu_int8"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    outcome = posekit(*command, "--steps", 2, "--set", "val_episodes=0", "--resume")
    assert "resuming from step 1" in outcome.out, outcome.err


@pytest.mark.parametrize(
    "name", [pytest.param("gencape-t", marks=pytest.mark.slow), "gencape-dino"]
)
def test_kill_9_at_any_write_then_resume_is_exact(
    posekit, cards, small, tmp_path, name
):
    command = ["train", "gencape", "--recipe", name, "--data", cards, *small]
    command += ["--steps", 8, "--set", "checkpoint_every=2"]
    command += ["--set", "validate_every=3", "--resume", "--out"]
    assert posekit(*command, tmp_path / "whole").code == 0
    script = [sys.executable, Path(__file__).with_name("killed.py")]
    words = map(str, [*script, *command, tmp_path / "parts"])
    threads = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    done = subprocess.run(list(words), capture_output=True, text=True, env=threads)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.rpartition("kills:")[2]) >= 5
    for file in ("model.safetensors", "best.safetensors"):
        whole, parts = (
            read_tensors(tmp_path / run / file)[0] for run in ("whole", "parts")
        )
        assert all(torch.equal(whole[key], parts[key]) for key in whole)
    assert sorted(path.name for path in (tmp_path / "parts").iterdir()) == sorted(
        path.name for path in (tmp_path / "whole").iterdir()
    )


def test_support_sets_have_every_number_of_shots_that_a_category_allows(
    world, tmp_path
):
    recipe = load_recipe(GenCapeRecipe, "gencape-dino", support_sets=4)
    sets = draw_sets(read_examples(world.write(tmp_path, 8)), recipe)
    sizes = [len(set(shots)) for _, shots in sets]
    assert sizes == [1] * 4 + [2] * 4 + [5] * 4  # Eight cards are too few for ten.
    assert len({shots[0] for _, shots in sets}) == 4


def test_harmful_training_leaves_the_default_as_the_best(
    posekit, cards, small, tmp_path
):
    outcome = posekit(
        "train",
        "gencape",
        "--recipe",
        "gencape-dino",
        "--data",
        cards,
        "--steps",
        3,
        "--out",
        tmp_path,
        *small,
        "--set",
        "learning_rate=3",
        "--set",
        "warmup_steps=0",
    )
    assert "Before training" in outcome.out and "at step 0" in outcome.out
    assert len(json.loads((tmp_path / "holdout.json").read_text())["annotations"]) == 6


def test_a_run_predicts_and_pictures_its_graph(
    posekit, cards, supports, small, quick, tmp_path
):
    run, figure = tmp_path / "run", tmp_path / "graph.svg"
    assert (
        posekit(
            "train", "gencape", "--data", cards, "--steps", 1, "--out", run, *small
        ).code
        == 0
    )
    assert (
        posekit(
            "predict",
            "--boxes",
            cards,
            "--support",
            supports,
            "--model",
            run,
            "--out",
            tmp_path / "p.json",
        ).code
        == 0
    )
    base = [
        "visualize",
        "adjacency",
        *sorted(cards.parent.glob("images/[12].png")),
        "--support",
        supports,
        "--no-search",
        "--out",
        figure,
    ]
    assert posekit(*base, "--model", run).code == 0
    assert "yellow" in figure.read_text()
    stored = np.load(tmp_path / "graph.npz")
    assert stored["adjacency_1"].sum(axis=-1) == pytest.approx(
        np.ones((3, 4)), abs=1e-4
    )
    own = stored["edges_1"][0]
    assert stored["adjacency_1"][0] == pytest.approx(
        own / own.sum(1)[:, None], abs=1e-4
    )
    refused = posekit(*base, "--model", "ridge", "--backbone", quick[1])
    assert refused.code == 2 and "has no learned graph" in refused.err


def test_the_default_model_pictures_its_graph_on_the_example_faces(
    posekit, root, quick, tmp_path
):
    faces = root / "examples/faces"
    command = ["visualize", "adjacency", faces / "photos/grace_hopper.jpg"]
    command += ["--support", faces / "labels.json", "--backbone", quick[1]]
    outcome = posekit(*command, "--no-search", "--out", tmp_path / "graph.png")
    assert outcome.code == 0, outcome.err
    edges = np.load(tmp_path / "graph.npz")["edges_0"]
    assert edges == pytest.approx(edges.transpose(0, 2, 1))
    assert 0 <= edges.min() < edges.max() <= 1
    assert np.abs(edges[0] - edges[2]).max() > 0.1 * edges.max()


def test_the_hold_out_shares_nothing_with_training(world, tmp_path):
    examples = read_examples(world.write(tmp_path, 10, categories=4))
    by_image = split_data(
        examples, None, GenCapeRecipe(val_episodes=2), PaperTask.hold_out
    )
    queries = {query for episode in by_image.validation for query in episode.queries}
    assert len(queries) == 8 and queries.isdisjoint(flatten(by_image.train))
    recipe = load_recipe(GenCapeRecipe, "gencape-dino")
    by_category = split_data(examples, None, recipe, RefinedTask.hold_out)
    assert len(by_category.train) == 3
    assert {episode.category for episode in by_category.validation}.isdisjoint(
        by_category.train
    )


def test_augmentation_has_the_published_spread():
    rng = np.random.default_rng(0)
    crops = [augmented(Crop(0j, 1), rng) for _ in range(3000)]
    sides, angles = np.array([(crop.size, crop.angle) for crop in crops]).T
    assert (sides.min(), sides.max(), angles.min(), angles.max()) == (
        0.85,
        1.15,
        -30,
        30,
    )
    assert np.mean(angles != 0) == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "bach_size=4"], "Did you mean 'batch_size'"),
        (["--recipe", "gencape-tt"], "Did you mean 'gencape-t'"),
        (["--set", "rotations=4"], "need proposals=refined"),
        (["--set", "proposals=refined"], "need train_backbone=false"),
        (["--set", "dim=12"], "divide into 8 heads"),
        (["--shots", 30], "Too few instances"),
        (["--backbone", "./nowhere"], "nowhere does not exist"),
    ],
)
def test_refusals_leave_no_run(posekit, cards, tmp_path, arguments, cause):
    outcome = posekit(
        "train", "gencape", "--data", cards, "--out", tmp_path / "run", *arguments
    )
    assert outcome.code == 2 and cause in outcome.err
    assert not (tmp_path / "run").exists()


def test_a_skeleton_for_a_graph_is_refused_on_labels_without_one(
    posekit, cards, small, tmp_path
):
    bare, run = json.loads(cards.read_text()), tmp_path / "run"
    bare["categories"][0]["skeleton"] = []
    (tmp_path / "bare.json").write_text(json.dumps(bare))
    labels = [tmp_path / "bare.json", "--images", cards.parent]
    train = ["train", "gencape", "--recipe", "gencape-t-skeleton", "--steps", 1]
    train += ["--out", run, *small, "--data"]
    refused = [posekit(*train, *labels)]
    assert not run.exists() and posekit(*train, cards).code == 0
    refused.append(posekit("eval", "gencape", "--model", run, "--data", *labels))
    predict = ["predict", cards.parent / "images", "--out", tmp_path / "found.json"]
    refused.append(posekit(*predict, "--model", run, "--support", *labels))
    assert all(own.code == 2 and "has none" in own.err for own in refused)


def test_validation_logs_how_far_the_learned_edges_differ(
    posekit, cards, small, tmp_path
):
    command = ["train", "gencape", "--data", cards, "--steps", 1, "--out", tmp_path]
    outcome = posekit(*command, *small)
    figures = dict(re.findall(r"(edge_\w+) ([\d.e-]+)", outcome.out))
    # The untrained table's edges are the sigmoid of small random numbers.
    assert 0.01 < float(figures["edge_spread"]) < 0.2
    assert float(figures["edge_change"]) < float(figures["edge_spread"])
