"""What `track --support` does when its labels have changed."""

import json
import sys
from pathlib import Path

import pytest
from fixtures.bugs import TINY_RECIPE, write_job

from posekit.runtime.runs import Run
from posekit.tracking.model.runs import TrackerConfig, load_run
from posekit.tracking.training.recipe import TrackerRecipe, usual_steps
from posekit.tracking.training.task import TrackerTask


@pytest.fixture
def track(posekit, tmp_path, monkeypatch):
    """Five labelled pictures take 12 steps here, and going on from them takes 3."""
    monkeypatch.setattr(TrackerRecipe, "steps", 12)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.toml").write_text(TINY_RECIPE)
    labels = json.loads(write_job(tmp_path, 20, range(20))[1].read_text())

    def run(frames, change=lambda labels: None):
        own = json.loads(json.dumps(labels))
        own["images"] = [i for i in own["images"] if i["frame"] in frames]
        own["annotations"] = [
            a for a in own["annotations"] if a["image_id"] - 1 in frames
        ]
        change(own)
        (tmp_path / "labels.json").write_text(json.dumps(own))
        data = "video.mkv", "--support", "labels.json", "--end", 2
        return posekit(
            "track", *data, "--recipe", "tiny.toml", "--out", "out/", "--device", "cpu"
        )

    return run


def stored():
    return Run("out-tracker").read_config(TrackerConfig)


def held_out():
    return json.loads(Path("out-tracker/lessons.json").read_text())["held_out"]


def test_it_goes_on_from_its_tracker_and_measures_on_a_new_picture(track):
    assert track(range(5)).code == 0
    first = Run("out-tracker").last_path.read_bytes()
    grown = track([*range(5), 9])
    assert grown.code == 0, grown.err
    assert "Wrote" in grown.out and "flatters" not in grown.out
    assert (stored().steps, stored().seen()) == (3, {0, 1, 2, 3, 4})
    earlier = Run(stored().started_from)
    assert earlier.last_path.read_bytes() == first
    assert "have their results" in track([*range(5), 9]).out


def test_it_goes_on_after_a_kill_before_the_first_checkpoint(track, monkeypatch):
    assert track(range(5)).code == 0
    with monkeypatch.context() as patch:
        patch.setattr(TrackerTask, "prepare", lambda *_: sys.exit(137))
        assert track(range(6)).code == 137
    assert track(range(6)).code == 0
    assert (stored().steps, stored().started_from) == (3, "out-tracker/previous")


def test_a_changed_label_is_not_taken_for_growth(track):
    def move(labels):
        labels["annotations"][0]["keypoints"][0] += 5

    def hide(labels):
        labels["annotations"][0]["keypoints"][2] = 1

    assert track(range(5)).code == 0
    assert "other labels" in track(range(6), move).err
    assert "other labels" in track(range(5), hide).err


def test_a_keypoint_that_is_labelled_for_the_first_time_is_learnt(track):
    def without_early_tails(labels):
        for own in labels["annotations"][:10]:
            own["keypoints"][6:] = 0, 0, 0

    assert track(range(5), without_early_tails).code == 0
    assert not load_run(Run("out-tracker"))[0].geometries[0].known[2]
    assert track(range(7), without_early_tails).code == 0
    assert load_run(Run("out-tracker"))[0].geometries[0].known.all()


def test_many_labels_get_more_steps_and_a_later_measure(track):
    assert track(range(5)).code == 0
    done = track(range(20))  # Too many to go on from those five.
    assert (
        stored().started_from is None and Run("out-tracker/previous").steps_done() == 12
    )
    assert "Mean error of each keypoint, in px: " in done.out
    assert (stored().steps, held_out()["step"], held_out()["pictures"]) == (24, 13, 4)


@pytest.mark.parametrize(
    ("pictures", "going_on", "steps"),
    [
        (1, False, 1200),
        (5, False, 1200),
        (45, False, 3600),
        (9999, False, 12000),
        (10, True, 300),
        (45, True, 600),
    ],
)
def test_steps_grow_with_the_root_of_the_labels(pictures, going_on, steps):
    assert usual_steps(pictures, going_on=going_on) == steps
