"""An adapter of format version 1, which every later release must open and apply alike.

It was trained for three steps on the stand-in. Never write it again.
"""

import json

import numpy as np
import pytest

from posekit import PoseGenerator


def test_a_version_1_adapter_gives_its_recorded_image(root):
    figures = root / "examples/figures"
    run = root / "tests/stored/controlpose-0.1.0"
    generator = PoseGenerator.from_pretrained(
        figures / "base", figures / "controlnet", run, scheduler="ddim", device="cpu"
    )
    (image,) = generator.generate(
        figures / "pose.json",
        "three people on sand",
        steps=2,
        guidance=3,
        pose_guidance=0,
        facing="auto",
        size=(128, 128),
    )
    brightness = np.asarray(image).reshape(4, 32, 4, 32, 3).mean(axis=(1, 3, 4))
    recorded = json.loads((run / "answer.json").read_text())
    assert brightness == pytest.approx(np.array(recorded), abs=0.2)
