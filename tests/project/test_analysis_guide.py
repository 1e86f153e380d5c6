"""The guide's command and its plot, on bugs whose paths are known."""

import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from fixtures.bugs import TINY_RECIPE, dot_tracker, walk, write_job

from posekit import Tracker


def test_it_gives_the_true_speeds_and_times(posekit, root, tmp_path, monkeypatch):
    guide = (root / "docs/analyse.md").read_text().replace("cam.mp4", "video.mkv")
    monkeypatch.chdir(tmp_path)
    _, labels = write_job(tmp_path / "videos", frames=60)
    text = labels.read_text().replace("video.mkv", "videos/video.mkv")
    (tmp_path / "labels.json").write_text(text)
    labels.unlink()
    # A few steps teach nothing, so the dots' colours stand in for the trained networks.
    (tmp_path / "tiny.toml").write_text(TINY_RECIPE)
    monkeypatch.setattr(Tracker, "load", lambda *_, **__: dot_tracker()[0])
    command = shlex.split(re.search(r"^posekit (track .*)", guide, re.M)[1])
    outcome = posekit(*command, "--recipe", "tiny.toml", "--steps", 3)
    assert outcome.code == 0, outcome.err

    code = re.search(r"```python\n(.*?)```", guide, re.S)[1].replace("cam.", "video.")
    code += (
        "import numpy; numpy.savez('out', speed=speed, seconds=seconds, lost=unknown)"
    )
    # movement keeps a log in the home folder.
    home = {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path), "MPLBACKEND": "agg"}
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | home)

    body = np.array([[points[1] for _, points in walk(time)] for time in range(60)])
    speed = 25 * np.linalg.norm(np.gradient(body, axis=0), axis=2)
    with np.load("out.npz") as out:
        assert out["speed"][1:-1] == pytest.approx(speed[1:-1], abs=4)
        inside = (body[..., 1] <= 60).sum(axis=0) / 25
        assert out["seconds"] == pytest.approx(inside, abs=0.041)
        assert not out["lost"].any()
    assert (tmp_path / "speed.png").is_file()
