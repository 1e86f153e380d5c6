import json
import signal

import cv2
import numpy as np
import pytest
import torch
from fixtures.bugs import TINY, picture, walk

from posekit.formats import read_labels
from posekit.runtime.runs import Run
from posekit.tracking.model.runs import load_run
from posekit.tracking.tracker import Tracker
from posekit.tracking.training.task import TrackerTask


@pytest.fixture
def train(posekit, bug_job, tmp_path):
    def run(*flags, out="run", labels=bug_job[1]):
        where = "--support", labels, "--out", tmp_path / out
        return posekit("train", "tracker", bug_job[0], *where, *flags)

    return run


def test_an_interrupted_training_resumes_to_the_same_weights(
    train, tmp_path, monkeypatch
):
    done = train(*TINY, "--steps", 8, out="whole")
    assert done.code == 0, done.err
    assert "bug: about 32 px long, at any heading, up to 2 in a picture" in done.out
    assert "Error on held-out labels: median" in done.out
    assert "Stage 3 of 3" in done.out and "resuming" not in done.out

    def prepare(self, batch):  # Ctrl-C at every step, and so in every stage.
        signal.raise_signal(signal.SIGINT)
        return batch

    with monkeypatch.context() as patch:
        patch.setattr(TrackerTask, "prepare", prepare)
        assert train(*TINY, "--steps", 8).code == 130
        assert train("--resume").code == 130
    last = train("--resume")
    assert last.code == 0 and last.out.count("resuming from step") == 1
    for name in ("model.safetensors", "lessons.json", "config.json"):
        assert (tmp_path / "run" / name).read_bytes() == (
            tmp_path / "whole" / name
        ).read_bytes()


def test_a_run_is_neither_replaced_nor_resumed_on_other_labels(
    train, bug_run, bug_job, tmp_path
):
    assert "already holds a run" in train(*TINY).err
    labels = json.loads(bug_job[1].read_text())
    labels["annotations"][0]["keypoints"][0] += 1
    (other := bug_job[1].with_name("other.json")).write_text(json.dumps(labels))
    before = (bug_run / "model.safetensors").read_bytes()
    assert "other labels" in train("--resume", labels=other).err
    assert "state.safetensors is missing" in train("--resume").err
    assert (bug_run / "model.safetensors").read_bytes() == before


def test_one_picture_with_categories_of_1_and_200_keypoints_trains(posekit, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), picture(walk(0))[..., 1])
    ring = 64 + 30 * np.exp(2j * np.pi * np.arange(200) / 200) + 64j
    shown = np.c_[ring.real, ring.imag, 2 * (np.arange(200) != 5)]
    labels = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [
            {"id": 4, "name": "ball", "keypoints": ["centre"]},
            {"id": 9, "name": "ring", "keypoints": [f"p{k}" for k in range(200)]},
        ],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 4, "keypoints": [130, 20, 2]},
            {
                "id": 2,
                "image_id": 1,
                "category_id": 9,
                "keypoints": shown.ravel().tolist(),
            },
        ],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    where = "--support", tmp_path / "labels.json", "--out", tmp_path / "run"
    done = posekit("train", "tracker", *where, *TINY, "--steps", 2)
    assert done.code == 0, done.err
    assert "No labels could be held out" in done.out
    tracker, frame, box = Tracker.load(tmp_path / "run"), picture([]), (30, 30, 60, 60)
    ((ball,),) = tracker.predict_batch([frame], [[box]], category="ball")
    ((ring,),) = tracker.predict_batch([frame], [[box]], category=9)
    assert (ball.category_id, ball.points.shape) == (4, (1, 2))
    assert np.flatnonzero(~ring.labelled).tolist() == [5]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--flip-pairs", "head:foot"], "foot"),
        (["--set", "crop_size=8"], "crop_size"),
        (["--set", "blocks=[1,0,1]"], "blocks"),
        (["--set", "width=32"], "backbone"),
        (["--backbone", "./absent"], "does not exist"),
    ],
)
def test_bad_settings_are_refused_before_a_run_is_made(train, tmp_path, flags, message):
    done = train(*flags)
    assert (done.code, message in done.err) == (2, True), done.err
    assert not (tmp_path / "run").exists()


def test_track_trains_first_and_then_reuses_that_tracker(
    posekit, bug_job, tmp_path, monkeypatch
):
    recipe = tmp_path / "tiny.toml"
    recipe.write_text(
        'backbone = ""\nwidth = 8\ncrop_size = 48\nteacher = "never"\nextra_labels = 2'
    )
    command = (
        "track",
        bug_job[0],
        "--support",
        bug_job[1],
        "--end",
        2,
        "--recipe",
        recipe,
    )
    command += "--out", tmp_path / "bugs.json"
    done = posekit(*command, "--steps", 3)
    assert done.code == 0, done.err
    assert f"--model {tmp_path / 'bugs-tracker'}" in done.out
    (tmp_path / "bugs.json").unlink()
    assert "other settings" in posekit(*command, "--steps", 4).err
    monkeypatch.delattr(TrackerTask, "forward")
    assert posekit(*command, "--steps", 3).code == 0
    assert [entry.frame for entry in read_labels(tmp_path / "bugs.json").images] == [
        0,
        1,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_a_tracker_learns_the_bugs_from_random_weights(train, tmp_path, device):
    settings = "width=8", "crop_size=48", "teacher=never", "learning_rate=0.01"
    flags = [word for setting in settings for word in ("--set", setting)]
    done = train("--backbone", "", "--steps", 600, "--device", device, *flags)
    assert "tells the individuals apart" in done.out, done.err
    tracker = Tracker.load(tmp_path / "run", device=device)
    for time in range(40, 60):  # Frames that it has never seen.
        found = {i.track_name: i.points for i in tracker.update(picture(walk(time)))}
        for shade, points in walk(time):
            assert abs(found[shade] - points).max() < 2.5


def test_a_training_goes_on_from_an_earlier_run_s_weights(train, bug_run, tmp_path):
    frozen = [*TINY, "--seed", 5, "--set", "learning_rate=0"]
    outcome = train("--from", bug_run, *frozen, out="second")
    assert outcome.code == 0 and "earlier run may have seen" in outcome.out
    before, after = (load_run(Run(own))[1] for own in (bug_run, tmp_path / "second"))
    pairs = zip(before.named_parameters(), after.parameters(), strict=True)
    moved = [name for (name, old), new in pairs if not torch.equal(old, new)]
    assert moved == ["offset"]  # It has a learning rate of its own.
    assert "what --from names" in train("--from", bug_run, "--overwrite").err

    config = bug_run / "config.json"
    name = load_run(Run(bug_run))[0].geometries[0].category.keypoint_names[0]
    config.write_text(config.read_text().replace(f'"{name}"', '"other"'))
    assert "other keypoints" in train("--from", bug_run, out="third").err
