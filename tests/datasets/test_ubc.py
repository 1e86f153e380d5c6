import csv
import json
from collections import Counter

import numpy as np
import pytest

from posekit.datasets.turning import sort_frames
from posekit.formats import read_poses
from posekit.io.output import Output
from posekit.media.finder import ImageFinder
from posekit.media.video_writer import VideoWriter
from posekit.poses import Instance


def pose(yaw):
    """(17, 3) rows of a person whose frontness is 0.55 cos(yaw)."""
    rows = np.tile([32.0, 30.0, 1.0], (17, 1))
    half = np.cos(np.radians(yaw)) * np.array([7, -7, 4, -4])
    rows[[5, 6, 11, 12], :2] = np.column_stack([32 + half, [20, 20, 40, 40]])
    return rows


def yaw_at(frame):
    return np.clip(3 * (frame - 20), 0, 180)


def save_clip(folder, name, frames=100, posed=100):
    """A clip whose brightness is twice the frame's number, and its poses."""
    with VideoWriter(Output(folder / f"{name}.mp4")) as video:
        for frame in range(frames):
            video.write(np.full((48, 64, 3), 2 * frame, np.uint8))
    rows = [
        {
            "image_id": frame,
            "score": 1,
            "keypoints": pose(yaw_at(frame)).ravel().tolist(),
        }
        for frame in range(posed)
    ]
    (folder / f"{name}.poses.json").write_text(json.dumps(rows))


def test_frames_between_views_and_mirrored_poses_are_dropped():
    yaws = [yaw_at(frame) for frame in range(120)]
    yaws[95:102] = [90, 0, 0, 0, 0, 0, 90]  # The estimator swaps left and right.
    people = {i: Instance(pose(y)[:, :2], np.full(17, 2)) for i, y in enumerate(yaws)}
    assert sort_frames(people) == {
        **dict.fromkeys(range(33), "front"),
        **dict.fromkeys(range(43, 58), "side"),
        **dict.fromkeys([*range(68, 94), *range(103, 120)], "back"),
    }


def test_frames_are_sampled_evenly_and_keep_their_pose(posekit, tmp_path):
    for name in ("a+b", "more/c"):
        save_clip(tmp_path / "clips", name)
    out = tmp_path / "out"
    flags = "prepare", "ubc", "--videos", tmp_path / "clips", "--out", out
    assert posekit(*flags, "--per-view", 6, "--caption", "a model").code == 0

    labels = read_poses(out / "annotations.json")
    groups = Counter((e.extra["video"], e.extra["view"]) for e in labels.images)
    assert set(groups.values()) == {3} and len(groups) == 6
    assert [e.frame for e in labels.images[:3]] == [5, 16, 27]
    for entry in labels.images:
        assert entry.caption == "a model"
        brightness = ImageFinder(labels).load(entry).mean()
        assert brightness == pytest.approx(2 * entry.frame, abs=1.9)
        expected = pose(yaw_at(entry.frame))[:, :2]
        assert entry.instances[0].points == pytest.approx(expected, abs=0.01)
    assert len(list(out.glob("contact_*.png"))) == 3

    assert "--overwrite" in posekit(*flags).err
    assert posekit(*flags, "--per-view", 1, "--overwrite").code == 0
    assert len(list(out.glob("images/*/*"))) == 3


def test_unusable_clips_are_named_and_the_rest_is_done(posekit, tmp_path):
    for name in ("good", "broken", "unposed"):
        save_clip(tmp_path, name)
    save_clip(tmp_path, "short", frames=50)
    (tmp_path / "broken.mp4").write_text("<html>")
    (tmp_path / "unposed.poses.json").unlink()
    out = tmp_path / "out"
    result = posekit(
        "prepare", "ubc", "--videos", tmp_path, "--poses", tmp_path, "--out", out
    )
    assert result.code == 1
    assert all(f"{name}.mp4" in result.err for name in ("broken", "unposed", "short"))
    images = json.loads((out / "annotations.json").read_text())["images"]
    assert {image["video"] for image in images} == {"good.mp4"}
    assert len(list(out.glob("images/*/*"))) == len(images)


def test_the_real_clips_agree_with_densepose(posekit, shared, tmp_path):
    flags = "--videos", shared / "ubc", "--out", tmp_path, "--per-view", 600
    assert posekit("prepare", "ubc", *flags).code == 0
    images = json.loads((tmp_path / "annotations.json").read_text())["images"]
    assert len({(image["video"], image["view"]) for image in images}) == 6
    frames = {(image["video"][-5], image["frame"]): image["view"] for image in images}
    # Model-labelled as profiles or half turns, from the pictures.
    turning = {("1", 144), ("1", 243), ("2", 138), ("2", 141), ("2", 216), ("2", 228)}
    assert not turning & frames.keys()
    for view, other in (("front", "back"), ("back", "front")):
        agree = []
        for image in (image for image in images if image["view"] == view):
            path = (shared / "ubc" / image["video"]).with_suffix(".densepose.csv")
            counts = list(csv.DictReader(path.read_text().splitlines()))[image["frame"]]
            agree.append(
                int(counts[f"torso_{view}_px"]) > int(counts[f"torso_{other}_px"])
            )
        assert np.mean(agree) >= 0.9


def test_poses_from_a_clip_of_another_size_are_not_used(posekit, tmp_path):
    for name, width in (("same", 64), ("resized", 128)):
        save_clip(tmp_path, name, frames=3)
        people = [{"keypoints": pose(0).tolist()}]
        frames = [{"width": width, "height": 48, "people": people}] * 3
        (tmp_path / f"{name}.poses.json").write_text(json.dumps(frames))
    out = tmp_path / "out"
    result = posekit("prepare", "ubc", "--videos", tmp_path, "--out", out)
    assert result.code == 1
    assert "resized.mp4 is 64 x 48, but its poses were found at 128 x 48" in result.err
    labels = read_poses(out / "annotations.json")
    assert [entry.extra["video"] for entry in labels.images] == ["same.mp4"] * 3


def test_frames_that_posekit_did_not_write_are_kept(posekit, tmp_path):
    save_clip(tmp_path, "a", frames=3, posed=3)
    own = tmp_path / "out/images/front/mine_000001.png"
    own.parent.mkdir(parents=True)
    own.write_text("mine")
    result = posekit("prepare", "ubc", "--videos", tmp_path, "--out", tmp_path / "out")
    assert (result.code, "--overwrite" in result.err) == (2, True)
    assert own.read_text() == "mine"


def test_a_run_that_failed_late_can_be_repeated(posekit, tmp_path):
    save_clip(tmp_path, "a", frames=3, posed=3)
    out = tmp_path / "out"
    (out / "contact_back.png").mkdir(parents=True)
    flags = "prepare", "ubc", "--videos", tmp_path, "--out", out
    assert posekit(*flags).code == 2
    assert not (out / "annotations.json").exists()
    (out / "contact_back.png").rmdir()
    assert posekit(*flags).code == 0
