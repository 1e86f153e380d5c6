import csv
from dataclasses import replace

import numpy as np
import pytest

from posekit.io.output import Output
from posekit.poses import Category, ImageEntry, Instance, LabelSet
from posekit.results.flags import find_flags, write_flags

MOUSE = Category(
    1,
    "mouse",
    ("nose", "left", "right", "hip", "tail"),
    ((0, 1), (0, 2), (0, 3), (3, 4)),
)
BODY = np.array([(50.0, 0), (30, -15), (30, 15), (0, 0), (-50, 0)])


def walk(scale=1.0, every=1, category=MOUSE):
    """Two mice that walk side by side for 60 pictures, with a little noise."""
    rng = np.random.default_rng(0)

    def mouse(frame, track):
        points = BODY + rng.normal((4 * frame, 80 * track), 0.7, BODY.shape)
        return Instance(scale * points, [2] * 5, track_id=track, score=0.9)

    frames = range(0, 60 * every, every)
    return LabelSet(
        [category],
        [
            ImageEntry(n, "a.mp4", frame=n, instances=[mouse(n, 1), mouse(n, 2)])
            for n in frames
        ],
    )


def kinds(labels):
    return {(flag.image, flag.track_id, flag.kind) for flag in find_flags(labels)}


@pytest.mark.parametrize(("scale", "every"), [(1, 1), (0.1, 1), (20, 1), (1, 15)])
def test_sound_results_have_no_flags_at_any_size_or_frame_rate(scale, every):
    assert kinds(walk(scale, every)) == set()


@pytest.mark.parametrize("scale", [0.1, 20])
def test_a_point_that_strays_is_a_jump_there_and_back_and_an_odd_limb(scale):
    labels = walk(scale)
    labels.images[20].instances[0].points[4, 0] -= 45 * scale
    assert kinds(labels) == {(20, 1, "jump"), (20, 1, "limb"), (21, 1, "jump")}
    assert all("tail" in flag.detail for flag in find_flags(labels))


def test_collapsed_points_and_poses():
    labels = walk()
    pair, whole = (labels.images[n].instances[1].points for n in (10, 40))
    pair[1] = pair[2]
    whole[:] = whole[3] + 0.2 * BODY
    assert {f for f in kinds(labels) if f[2] == "collapse"} == {
        (10, 2, "collapse"),
        (40, 2, "collapse"),
    }


def test_a_swap_is_flagged_once_and_so_are_two_tracks_on_one_animal():
    labels = walk()
    for entry in labels.images[30:]:
        for instance in entry.instances:
            instance.track_id = 3 - instance.track_id
    first, second = labels.images[50].instances
    second.points = first.points + 1
    assert {f[:2] for f in kinds(labels) if f[2] == "swap"} == {
        (frame, track) for frame in (30, 50) for track in (1, 2)
    }


def test_a_lost_animal_is_listed_with_its_name_as_text(tmp_path):
    labels = walk()
    for entry in labels.images:
        entry.instances[1].track_name = "=Bob"
    for entry in labels.images[10:14]:
        del entry.instances[1]
    labels.images[30].instances[0].score = 0.225
    write_flags(find_flags(labels), Output(tmp_path / "flags.csv"))
    assert list(csv.reader((tmp_path / "flags.csv").read_text().splitlines())) == [
        ["file", "frame", "track_id", "kind", "severity", "detail"],
        ["a.mp4", "10", "2", "lost", "2.0", "'=Bob is lost until frame 14"],
        ["a.mp4", "30", "1", "score", "1.5", "its score is 0.23, usually 0.90"],
    ]


def test_stills_of_any_size_without_a_skeleton_or_tracks_are_checked_too():
    labels = walk(category=replace(MOUSE, skeleton=()))
    labels.images[7].instances[0].points[4, 0] -= 60
    for number, entry in enumerate(labels.images, 1):
        entry.file_name, entry.frame = f"{number}.png", None
        for instance in entry.instances:
            instance.points, instance.track_id = instance.points * number, None
    assert kinds(labels) == {(7, None, "limb")}


def test_a_new_video_and_a_person_s_labels_are_no_cause_for_doubt():
    labels = walk()
    for entry in labels.images[30:]:
        entry.file_name = "b.mp4"
        entry.instances = [replace(entry.instances[0], points=BODY + 999)]
    odd = labels.images[29].instances[0]
    odd.points[4], odd.origin = 0, "user"
    assert kinds(labels) == set()


def test_tracks_from_a_file_that_marks_no_prediction_are_checked():
    labels = walk()
    labels.images[20].instances[0].points[4, 0] -= 45
    for _, instance in labels.instances():
        instance.score, instance.origin = None, "user"
    assert (20, 1, "jump") in kinds(labels)


@pytest.mark.parametrize("keypoints", [1, 2])
@pytest.mark.filterwarnings("error")
def test_one_or_two_keypoints_can_jump(keypoints):
    labels = walk(category=Category(1, "mouse", MOUSE.keypoint_names[:keypoints]))
    for entry, instance in labels.instances():
        instance.points = instance.points[:keypoints] + 300 * (entry.frame >= 9)
        instance.visibility, instance.box = (
            instance.visibility[:keypoints],
            (0, 0, 99, 30),
        )
    assert kinds(labels) == {(9, 1, "jump"), (9, 2, "jump")}


def test_points_that_go_under_cover_are_flagged_once_and_not_as_jumps():
    labels = walk()
    for entry in labels.images[20:25]:
        entry.instances[0].visibility[:2] = 1
        entry.instances[0].points[0] -= 40  # A hidden point's place is a guess.
    (flag,) = find_flags(labels)
    assert (flag.image, flag.track_id, flag.kind) == (20, 1, "hidden")
    assert flag.detail.endswith("nose, left")


def test_a_point_that_is_nearly_always_hidden_is_no_news():
    labels = walk()
    for entry in labels.images[3:]:
        for instance in entry.instances:
            instance.visibility[:2] = 1
    assert kinds(labels) == set()
