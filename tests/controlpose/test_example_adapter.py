"""The trained adapter in examples/figures, on scenes that it has not seen."""

import numpy as np
from PIL import Image

from posekit import PoseGenerator

QUICK = {"steps": 4, "guidance": 3}


def test_it_finds_its_models_from_any_folder_and_changes_the_people(
    posekit, figures, generator, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    done = posekit(
        *("generate", "--pose", figures / "pose.json", "--prompt", "on sand"),
        *("--adapter", figures / "adapter", "--scheduler", "ddim", "--device", "cpu"),
        *("--steps", 4, "--guidance", 3, "--out", "with.png"),
    )
    assert done.code == 0, done.err
    [without] = generator.generate(figures / "pose.json", "on sand", **QUICK)
    change = np.abs(np.array(Image.open("with.png"), int) - np.array(without)).max(-1)
    assert (change > 40).sum() > 100 and np.median(change) < 10


def test_it_poses_people_with_no_controlnet(figures, world, dataset, tmp_path):
    scores = []
    for adapter in None, figures / "adapter":
        PoseGenerator.from_pretrained(
            figures / "base", "none", adapter, scheduler="ddim", device="cpu"
        ).generate(dataset, out=tmp_path, overwrite=True, **QUICK)
        scores.append(world.score.score(dataset, tmp_path)["ap"])
    assert scores[0] < 10 and scores[1] > 40
