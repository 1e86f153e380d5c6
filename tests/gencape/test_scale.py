"""Several processes, half precision and the benchmark."""

import json

import pytest
import torch

from posekit import KeypointPredictor
from posekit.gencape.backbones.models import empty_backbone
from posekit.gencape.recipe import default_recipe
from posekit.gencape.supports.examples import flatten, read_examples


def test_two_processes_predict_as_one(
    posekit, torchrun, world, cards, supports, quick, tmp_path
):
    base = [
        "predict",
        "--boxes",
        cards,
        "--support",
        supports,
        "--rotations",
        1,
        *quick,
    ]
    posekit(*base, "--out", tmp_path / "one.json")
    printed = torchrun("-m", "posekit", *base, "--out", tmp_path / "two.json")
    one, two = (world.points(tmp_path / name) for name in ("one.json", "two.json"))
    assert list(one) == list(two) and printed.count("Wrote 24") == 1
    assert all(one[i] == pytest.approx(two[i], abs=1e-3) for i in one)


@pytest.mark.slow
def test_two_processes_train_and_evaluate_as_one(
    posekit, torchrun, world, small, tmp_path
):
    data = world.write(tmp_path / "set", 20, categories=2)
    train = [
        "train",
        "gencape",
        "--data",
        data,
        "--steps",
        3,
        "--set",
        "micro_batch_size=1",
        *small,
    ]
    figures = []
    for name, launch in (
        ("one", posekit),
        ("two", lambda *a: torchrun("-m", "posekit", *a)),
    ):
        launch(*train, "--out", tmp_path / name)
        result = tmp_path / f"{name}.json"
        launch(
            "eval",
            "gencape",
            "--data",
            data,
            "--model",
            tmp_path / name,
            "--episodes",
            2,
            "--device",
            "cpu",
            "--json",
            result,
        )
        figures.append(json.loads(result.read_text()))
    assert figures[0]["pairs"] == figures[1]["pairs"] == 60
    assert figures[0]["nme"] == pytest.approx(figures[1]["nme"], abs=1e-5)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_half_precision_agrees_with_fp32(tiny_dino, cards, supports, device):
    answers = []
    for where, precision in (("cpu", "fp32"), (device, "bf16")):
        predictor = KeypointPredictor.from_pretrained(
            backbone=str(tiny_dino), quality="fast", device=where, precision=precision
        )
        predictor.set_supports(supports)
        # Enough calls of one size for CUDA graphs to take over.
        queries = list(flatten(read_examples(cards)))[:6]
        answers.append(
            [predictor.predict(q.load(), [q.box])[0].points for q in queries]
        )
    for exact, half in zip(*answers, strict=True):
        assert half == pytest.approx(exact, abs=1)


@pytest.mark.slow
def test_the_benchmark_times_each_job_beside_its_baseline(posekit, tmp_path):
    posekit(
        "benchmark",
        "gencape",
        "--repeats",
        1,
        "--batch-size",
        1,
        "--json",
        tmp_path / "b.json",
    )
    figures = json.loads((tmp_path / "b.json").read_text())
    rates = figures["per_second"]
    assert {"predict_1shot", "predict_5shot", "train"} <= figures["speedup"].keys()
    assert figures["speedup"].keys() == rates["baseline"].keys()
    assert all(0 < rate < 1e6 for side in rates.values() for rate in side.values())


@pytest.mark.parametrize("gated", [False, True])
def test_folding_the_layer_scales_changes_no_token(gated):
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = {"model_type": "dinov2", "use_swiglu_ffn": gated, **sizes}
    backbone = empty_backbone(config, default_recipe()).requires_grad_(False).eval()
    for parameter in backbone.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    pixels = torch.randint(256, (1, 56, 56, 3), dtype=torch.uint8)
    before = backbone(pixels)
    backbone.halve(torch.float32)
    torch.testing.assert_close(backbone(pixels), before)
