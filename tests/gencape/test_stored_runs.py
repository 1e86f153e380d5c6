"""Runs of format version 1, which every later release must open and answer alike.

They were trained for a few steps on the toy cards. Never write them again.
"""

import json

import numpy as np
import pytest

from posekit import KeypointPredictor


@pytest.mark.parametrize("name", ["paper", "dino"])
def test_a_version_1_run_gives_its_recorded_answer(root, name):
    folder = root / "tests/gencape/version1"
    backbone = str(folder / "backbone") if name == "dino" else None
    predictor = KeypointPredictor.from_pretrained(
        folder / name, backbone=backbone, device="cpu"
    )
    predictor.set_supports(folder / "cards/labels.json")
    (found,) = predictor.predict(folder / "cards/images/1.png", [(16, 8, 64, 64)])
    recorded = json.loads((folder / "answers.json").read_text())[name]
    assert found.points == pytest.approx(np.array(recorded), abs=0.05)
