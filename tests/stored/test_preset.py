"""A model's posekit.json of version 1. Never write this file again."""

from pathlib import Path

from posekit.controlpose.pipelines.presets import Preset


def test_it_opens():
    stored = Path(__file__).parent
    assert Preset.of(stored / "preset").model_dump() == {
        "controlnet": str(stored / "controlnet"),
        "scheduler": "ddim",
        "steps": 10,
        "guidance": 3,
        "pose_guidance": 2,
        "pose_guidance_start": 0.5,
        "facing": "keep",
    }
