"""Folders that `posekit generate` of release 0.2.0 left half finished on the stand-in.

last.png and manifest.json are those of the same job as half/, unbroken. Never write
these files again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from posekit import PoseGenerator

STORED = Path(__file__).parent / "generated"
MODELS = "figures/base", "figures/controlnet"
POSE, PROMPT = "figures/pose.json", "three people on sand"
JOB = (
    *("generate", "--pose", POSE, "--prompt", PROMPT, "--size", "64x64", "--count", 3),
    *("--base", MODELS[0], "--controlnet", MODELS[1], "--device", "cpu"),
    *("--steps", 2, "--seed", 5, "--resume"),
    *("--scheduler", "unipc", "--pose-guidance", 0, "--facing", "auto"),  # As then.
)


@pytest.fixture(autouse=True)
def beside_the_models(root, monkeypatch):
    monkeypatch.chdir(root / "examples")


def test_resume_keeps_the_images_and_makes_the_last(posekit, tmp_path):
    out = shutil.copytree(STORED / "half", tmp_path / "half")
    refused = posekit(*JOB, "--guidance", 4, "--out", out)
    assert refused.code == 2 and "guidance=3.0, not 4.0" in refused.err
    assert posekit(*JOB, "--guidance", 3, "--out", out).code == 0
    for kept in (STORED / "half").iterdir():
        assert (out / kept.name).read_bytes() == kept.read_bytes()
    with (
        Image.open(out / "000000_3.png") as new,
        Image.open(STORED / "last.png") as old,
    ):
        assert np.abs(np.asarray(new, int) - np.asarray(old)).mean() < 0.2
        settings, recorded = (json.loads(i.info["posekit"]) for i in (new, old))
    del recorded["version"]
    assert recorded.items() <= settings.items()
    new, old = (json.loads((f / "manifest.json").read_text()) for f in (out, STORED))
    assert new["images"] == old["images"]
    assert old["settings"].items() <= new["settings"].items()


def test_resume_keeps_the_verdict_of_a_rejected_image(tmp_path, caplog):
    class FindsNobody:
        calls = 0

        def estimate(self, rgb):
            self.calls += 1
            return []

    out = shutil.copytree(STORED / "checked", tmp_path / "checked")
    estimator = FindsNobody()
    generator = PoseGenerator.from_pretrained(*MODELS, scheduler="unipc", device="cpu")
    job = {
        "size": (64, 64),
        "steps": 2,
        "guidance": 3,
        "pose_guidance": 0,
        "count": 2,
        "facing": "auto",
    }
    check = {"min_oks": 0.5, "retries": 1, "estimator": estimator}
    assert not generator.generate(POSE, PROMPT, **job, **check, out=out, resume=True)
    assert estimator.calls == 2  # Only the second image's attempts.
    assert caplog.text.count("in the best of 2 attempt(s)") == 2
    kept = "rejected/000000.png"
    assert (out / kept).read_bytes() == (STORED / "checked" / kept).read_bytes()
