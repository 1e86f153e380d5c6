import json
import shutil

import pytest
from PIL import Image

KEYS = "scheduler", "steps", "guidance", "pose_guidance"


@pytest.fixture
def generate(posekit, tmp_path):
    def run(*flags):
        small = "--pose", "standing", "--size", "32x32", "--device", "cpu"
        done = posekit("generate", *small, *flags, "--out", tmp_path / "a.png")
        if done.code:
            return done.err
        with Image.open(tmp_path / "a.png") as image:
            settings = json.loads(image.info["posekit"])
        return [settings[key] for key in KEYS]

    return run


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ([], ["ddim", 10, 3, 2]),
        (["--scheduler", "euler", "--steps", 2, "--guidance", 5], ["euler", 2, 5, 2]),
        (["--guidance", 2], ["ddim", 10, 2, 1]),
        (["--guidance", 0], ["ddim", 10, 0, 0]),
        (["--pose-guidance", 0], ["ddim", 10, 3, 0]),
        (["--plain"], ["ddim", 10, 3, 0]),
        (["--controlnet", "none"], ["ddim", 10, 3, 0]),
    ],
)
def test_a_base_brings_its_settings_and_flags_win(generate, figures, flags, settings):
    assert generate("--base", figures / "base", *flags) == settings


@pytest.fixture
def adapter(figures, tmp_path):
    for name in ("base", "controlnet"):
        (tmp_path / name).symlink_to(figures / name)
    return shutil.copytree(figures / "adapter", tmp_path / "adapter")


def test_an_adapter_s_settings_come_before_its_base_s(generate, adapter):
    (adapter / "posekit.json").write_text('{"steps": 3}', encoding="utf-8-sig")
    assert generate("--adapter", adapter) == ["ddim", 3, 3, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"step": 3}', "step"),
        ('{"steps": true}', "steps"),
        ('{"guidance": -1}', "guidance"),
        ('{"scheduler": "dim"}', "ddim"),
        ('{"format_version": 2}', "version"),
        ("[]", "settings"),
    ],
)
def test_a_mistake_in_the_file_is_named(generate, adapter, text, cause):
    (adapter / "posekit.json").write_text(text)
    error = generate("--adapter", adapter)
    assert "posekit.json" in error and cause in error
