"""What `train gencape` and `eval gencape` of release 0.2.0 wrote. Never write it again.

Both runs were interrupted after two of their four steps. Beside each lie the weights
that changed in the last two steps, when that release trained without a break.
"""

import json
import os
import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from posekit import KeypointPredictor
from posekit.gencape.recipe import SHIPPED
from posekit.runtime.runs import Run

EVALUATE = ["eval", "gencape", "--data", "cards/labels.json"]
EVALUATE += ["--episodes", 2, "--queries", 2]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("gencape-0.2.0"), tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")


def read(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize("name", ["paper", "refined", "default", "ridge"])
def test_a_model_keeps_its_answer_and_its_fingerprint(name, monkeypatch):
    # 0.2.0's unfinished jobs are keyed by the fingerprint, which holds paths and times.
    for picture in Path("cards/images").iterdir():
        os.utime(picture, (1e9, 1e9))
    monkeypatch.setattr(Path, "resolve", lambda self, strict=False: self)
    # That release's default weights stand for every run that was tuned from them.
    for key, path in vars(Run(Path(__file__).with_name("default-0.2.0"))).items():
        monkeypatch.setattr(SHIPPED, key, path)
    tiny = {} if Path(name).exists() else {"backbone": "backbone", "quality": "fast"}
    predictor = KeypointPredictor.from_pretrained(
        name, device="cpu", precision="fp32", **tiny
    )
    predictor.set_supports("cards/labels.json", flip_pairs=[("red", "green")])
    (found,) = predictor.predict("cards/images/1.png", [(16, 8, 64, 64)])
    recorded = read("answers.json")[name]
    assert found.points == pytest.approx(np.array(recorded["points"]), abs=0.05)
    assert predictor.first_fingerprint() == recorded["fingerprint"]


@pytest.mark.parametrize("name", ["paper", "refined"])
def test_an_interrupted_run_resumes_to_the_release_s_weights(posekit, name):
    config = read(f"{name}/config.json")
    config["recipe"]["backbone"] = str(Path("backbone").resolve())
    Path(name, "config.json").write_text(json.dumps(config))
    before = load_file(f"{name}/model.safetensors")
    before = {key: tensor.clone() for key, tensor in before.items()}

    command = ["train", "gencape", "--data", "cards/labels.json", "--device", "cpu"]
    outcome = posekit(*command, "--out", name, "--resume")
    assert "resuming from step 2" in outcome.out, outcome.err
    resumed = read(f"{name}/config.json")
    config["recipe"] |= {
        "options": {},
        "cache_gigabytes": 0,
        "depth": False,
    }
    config["architecture"]["transformers_version"] = version("transformers")
    assert {key: resumed[key] for key in config} == config

    after = load_file(f"{name}/model.safetensors")
    trained = load_file(f"{name}-step-4.safetensors")
    assert after.keys() == before.keys()

    def share_equal(weights):
        apart = [(weights[key] - own).flatten() for key, own in trained.items()]
        return (torch.cat(apart).abs() < 1e-5).float().mean()

    # Adam magnifies another CPU's rounding in the few weights with no true gradient.
    assert share_equal(after) > 0.98 and share_equal(before) < 0.5


def test_saved_episodes_are_drawn_again_and_can_be_answered(posekit):
    command = [*EVALUATE, "--model", "copy", "--save-episodes", "again.json"]
    assert posekit(*command).code == 0
    saved = read("episodes.json")
    assert read("again.json") == saved

    labels = {a["id"]: a["keypoints"] for a in read("cards/labels.json")["annotations"]}
    for episode in saved["episodes"]:
        truth = np.reshape([labels[query] for query in episode["queries"]], (2, 4, 3))
        episode["predictions"] = (truth[..., :2] + (3, 4)).tolist()
    Path("answered.json").write_text(json.dumps(saved))
    command = [*EVALUATE, "--predictions", "answered.json", "--json", "r.json"]
    assert posekit(*command).code == 0
    assert read("r.json")["epe"] == pytest.approx(5)


def keys_of(content):
    """Every key of nested JSON, with its path."""
    if isinstance(content, list):
        content = dict(enumerate(content))
    if not isinstance(content, dict):
        return {()}
    return {(key, *rest) for key, own in content.items() for rest in keys_of(own)}


def test_results_keep_their_keys_and_figures(posekit):
    assert posekit(*EVALUATE, "--model", "copy", "--json", "one.json").code == 0
    ours, stored = read("one.json"), read("result.json")
    assert keys_of(ours) >= keys_of(stored)
    for key in stored.keys() - {"version", "per_category"}:
        assert ours[key] == pytest.approx(stored[key])

    seeds = ["--seed", 1, "--seed", 2, "--device", "cpu", "--json", "two.json"]
    assert (
        posekit(*EVALUATE, "--model", "refined", "--backbone", "backbone", *seeds).code
        == 0
    )
    assert keys_of(read("two.json")) >= keys_of(read("results-of-seeds.json"))


def test_saved_predictions_score_as_their_model_did(posekit):
    saved = Path(__file__).with_name("evaluation") / "saved-predictions.json"
    assert posekit(*EVALUATE, "--predictions", saved, "--json", "r.json").code == 0
    assert read("r.json")["nme"] == pytest.approx(read("result.json")["nme"])
    assert read("r.json")["seen_categories"] == []
