"""What every head promises, and that no other code asks which head it has."""

import ast
import dataclasses
import inspect
from pathlib import Path

import numpy as np
import pytest
import torch

from posekit import KeypointPredictor, plugins
from posekit.formats import read_labels
from posekit.gencape import added, head_table
from posekit.gencape.engine import FewShotEngine
from posekit.gencape.head_table import HEADS, build_model
from posekit.gencape.recipe import GenCapeRecipe, digested_text, ridge_recipe
from posekit.poses import LabelSet
from posekit.runtime.recipes import load_recipe
from posekit.supports.examples import read_examples

BOX = (20, 12, 56, 56)
RECIPES = {"learned": "gencape-cpu", "refined": "gencape-dino"}
TINY = {"image_size": 112, "dim": 8, "latent_dim": 2, "support_sets": 1}


def engine_of(name, backbone):
    recipe = ridge_recipe()
    if name in RECIPES:
        recipe = load_recipe(GenCapeRecipe, RECIPES[name])
    recipe = dataclasses.replace(recipe, backbone=str(backbone), **TINY)
    torch.manual_seed(0)
    return FewShotEngine(build_model(recipe, head=name).eval(), torch.device("cpu"))


@pytest.mark.parametrize("name", HEADS)
def test_a_head_predicts_what_its_supports_label(name, tiny_dino, supports, cards):
    labels = read_labels(supports)
    labels = LabelSet(labels.categories, labels.images[:2], labels.source)
    for _, instance in labels.instances():
        instance.visibility[3] = 0
    engine = engine_of(name, tiny_dino)
    predictor = KeypointPredictor(engine)
    predictor.set_supports(labels)
    paths = [cards.parent / f"images/{number}.png" for number in (1, 2)]
    (first,), (second,) = predictor.predict_batch(paths, [[BOX]] * 2)

    assert first.predicted and first.box == BOX
    assert first.labelled.tolist() == [True, True, True, False]
    assert (first.scores[:3] > 0).all() and first.scores.max() <= 1
    assert np.isfinite(first.points).all()
    assert not np.allclose(first.points, second.points)
    (alone,) = predictor.predict(paths[1], [BOX])
    assert alone.points == pytest.approx(second.points, abs=0.01)

    # A head that says it can learn or search does so.
    assert predictor.can_learn == (engine.head.most_shots_to_learn >= 2)
    if engine.head.detector() is None:
        (found,) = predictor.predict(paths[1], min_match=0)
        truth = read_labels(cards).images[1].instances[0]
        assert found.points[:3] == pytest.approx(truth.points[:3], abs=6)
    else:
        assert engine.head.detector() in HEADS


@pytest.mark.parametrize("name", [name for name in HEADS if HEADS[name].task])
def test_a_head_s_task_trains_it(name, tiny_dino, supports):
    engine = engine_of(name, tiny_dino)
    task = HEADS[name].task(engine, read_examples(supports)).train()
    samples, rng = task.samples(), np.random.default_rng(0)
    batch = task.prepare(samples.collate([samples.draw(i, rng) for i in range(2)]))
    before = task(batch)["loss"]
    optimizer = torch.optim.Adam(task.parameter_groups(), 3e-3)
    for _ in range(10):
        optimizer.zero_grad()
        (loss := task(batch)["loss"]).backward()
        optimizer.step()
    assert loss < before


def test_no_code_outside_a_head_asks_which_head_it_has(root):
    heads = {kind.head for kind in HEADS.values()}
    own = {
        Path(inspect.getfile(one)).resolve()
        for one in (*heads, head_table, added, plugins)
    }
    classes = {head.__name__ for head in heads}
    flags = {"proposals", "closed_form", "refined", "trained"}

    def asks(node):
        if isinstance(node, ast.Attribute):
            return node.attr in flags
        if isinstance(node, ast.Constant):
            return node.value == "proposals"
        called = isinstance(node, ast.Call) and ast.unparse(node.func)
        if called in ("hasattr", "getattr", "type"):
            return ast.unparse(node.args[0]).endswith("head")
        tests = isinstance(node, ast.Compare | ast.MatchClass)
        if tests or called in ("isinstance", "issubclass"):
            return any(name in ast.unparse(node) for name in classes)
        return False

    sources = [*root.glob("posekit/gencape/**/*.py"), *root.glob("cli/**/*.py")]
    sources += [
        path
        for path in root.glob("posekit/**/*.py")
        if "posekit.gencape" in path.read_text()
    ]
    asking = {
        f"{path.relative_to(root)}:{node.lineno}"
        for path in sources
        if path.resolve() not in own
        for node in ast.walk(ast.parse(path.read_text()))
        if asks(node)
    }
    assert len(sources) > 50 and not asking


def test_the_fingerprint_holds_every_key_of_the_recipe():
    text = digested_text(GenCapeRecipe(options={"a": 1}, depth=True)).replace("(", " ")
    keys = {key.name for key in dataclasses.fields(GenCapeRecipe)}
    assert {key for key in keys if f" {key}=" not in text} == {"cache_gigabytes"}
