"""Training and evaluation on a GPU, against the same without graphs or on a CPU."""

import json

import pytest
import torch

from posekit.runtime.runs import Run, read_tensors

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("recipe", ["gencape-t", "gencape-dino"])
def test_replayed_steps_train_as_eager_ones(
    posekit, cards, small, tmp_path, monkeypatch, recipe
):
    replays = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph))
    )
    settings = ["precision=fp32", "micro_batch_size=1", "warmup_steps=0", "workers=2"]
    command = ["train", "gencape", "--recipe", recipe, "--data", cards, *small]
    command += ["--device", "cuda", *(w for s in settings for w in ("--set", s))]

    def weights(name, steps):
        outcome = posekit(*command, "--steps", steps, "--out", tmp_path / name)
        assert outcome.code == 0, outcome.err
        tensors = read_tensors(Run(tmp_path / name).last_path)[0]
        return torch.cat([tensors[key].flatten() for key in sorted(tensors)])

    replayed = weights("replayed", 12)
    assert len(replays) >= 20
    command += ["--set", "cuda_graphs=false"]
    start, eager = weights("start", 1), weights("eager", 12)
    assert (replayed - eager).norm() < 0.05 * (eager - start).norm()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("recipe", ["gencape-t", "gencape-dino"])
def test_a_run_from_a_gpu_scores_alike_on_a_cpu(
    posekit, cards, small, tmp_path, recipe, precision
):
    run = tmp_path / "run"
    command = ["train", "gencape", "--recipe", recipe, "--data", cards, *small]
    command += ["--device", "cuda", "--set", f"precision={precision}", "--out", run]
    assert posekit(*command, "--set", "workers=0", "--steps", 6).code == 0
    assert "resuming from step 6" in posekit(*command, "--steps", 12, "--resume").out
    errors = []
    for device, own in (("cpu", "fp32"), ("cuda", precision)):
        result = tmp_path / f"{device}.json"
        command = ["eval", "gencape", "--data", cards, "--model", run, "--json", result]
        posekit(*command, "--episodes", 40, "--device", device, "--precision", own)
        errors.append(json.loads(result.read_text())["nme"])
    assert errors[1] == pytest.approx(errors[0], rel=0.1)
