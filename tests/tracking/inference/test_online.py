import json

import numpy as np
import pytest
from fixtures.bugs import dot_tracker, picture, pose, walk, write_video

from posekit.errors import PosekitError
from posekit.formats import read_labels
from posekit.labelling.plan import JobSettings, plan_job
from posekit.labelling.run import run_job
from posekit.poses.predictor import VideoPredictor
from posekit.results.outputs import Outputs


def follow(frames, online):
    return [online.update(picture(bugs)) for bugs in frames]


def ids_by_shade(frames, found):
    """The track ids that each bug had, after checking that its points are right."""
    ids = {}
    for bugs, instances in zip(frames, found, strict=True):
        assert len(instances) == len(bugs)
        for shade, points in bugs:
            nearest = min(instances, key=lambda i: abs(i.points - points).max())
            assert abs(nearest.points - points).max() < 1.5
            ids.setdefault(shade, set()).add(nearest.track_id)
    return ids


def test_animals_are_found_once_and_then_followed_with_one_crop_each():
    tracker, engine = dot_tracker()
    assert isinstance(tracker, VideoPredictor)
    frames = [walk(time) for time in range(30)]
    ids = ids_by_shade(frames, follow(frames, tracker.follow(max_instances=2)))
    assert sorted(ids.values(), key=min) == [{1}, {2}]
    assert engine.searches == 1
    assert engine.crops <= 2 * 30 + 8


def test_tracks_hold_as_animals_pass_each_other():
    frames = [
        [("bright", pose(30 + 4 * t, 58, 90)), ("dim", pose(130 - 4 * t, 70, -90))]
        for t in range(25)
    ]
    ids = ids_by_shade(frames, follow(frames, dot_tracker()[0]))
    assert [len(own) for own in ids.values()] == [1, 1]


def test_an_animal_that_leaves_is_not_reported_and_gets_its_track_back():
    still = ("bright", pose(40, 64))
    frames = (
        [[still, ("dim", pose(120, 30))]] * 3
        + [[still]] * 13
        + [[still, ("dim", pose(110, 100, 70))]] * 3
    )
    ids = ids_by_shade(frames, follow(frames, dot_tracker()[0]))
    assert sorted(ids.values(), key=min) == [{1}, {2}]


def test_a_leap_is_caught_in_the_same_frame():
    frames = [[("dim", pose(30, 30))]] * 3 + [[("dim", pose(120, 90, 200))]] * 2
    online = dot_tracker()[0].follow(max_instances=1)
    assert ids_by_shade(frames, follow(frames, online)) == {"dim": {1}}


@pytest.mark.parametrize(("most", "last"), [("auto", [1, 2]), (1, [1])])
def test_more_animals_than_the_labels_show_may_enter_unless_limited(most, last):
    first = ("bright", pose(40, 64))
    frames = [[first]] * 2 + [[first, ("dim", pose(120, 64))]] * 48
    found = follow(frames, dot_tracker(count=1)[0].follow(max_instances=most))
    assert [instance.track_id for instance in found[-1]] == last


def test_appearance_names_animals_that_traded_places_unseen():
    here, there = pose(40, 64), pose(120, 64)
    frames = (
        [[("bright", here), ("dim", there)]] * 3
        + [[]] * 13
        + [[("bright", there), ("dim", here)]] * 2
    )
    found = follow(frames, dot_tracker(knows_identities=True)[0])
    assert ids_by_shade(frames, found) == {"bright": {7}, "dim": {3}}
    assert [instance.track_name for instance in found[-1]] == ["dim", "bright"]


def test_appearance_mends_a_swap_that_lasts_but_not_a_flicker():
    here, there = pose(40, 64), pose(120, 64)
    plain, swapped = (
        [("bright", here), ("dim", there)],
        [("dim", here), ("bright", there)],
    )
    frames = [plain] * 3 + [swapped] * 4 + [plain] * 10 + [swapped] * 40
    found = follow(frames, dot_tracker(knows_identities=True)[0])
    left = [min(own, key=lambda i: i.points[1, 0]).track_name for own in found]
    assert set(left[:20]) == {"bright"}
    assert left[-1] == "dim"


def test_only_animals_in_the_region_are_reported():
    frames = [[("bright", pose(40 + 5 * t, 64, 90))] for t in range(16)]
    found = follow(frames, dot_tracker()[0].follow(roi=(10, 20, 68, 90)))
    assert [len(own) for own in found] == [1] * 8 + [0] * 8


def test_a_stored_state_goes_on_exactly():
    tracker = dot_tracker(knows_identities=True)[0]
    frames = [walk(time)[: 1 if 5 < time < 12 else 2] for time in range(20)]
    unbroken, first = follow(frames, tracker.follow()), tracker.follow()
    follow(frames[:8], first)
    state = json.loads(json.dumps(first.state()))
    resumed = follow(frames[8:], tracker.follow(state=state))
    for ours, theirs in zip(resumed, unbroken[8:], strict=True):
        assert [(i.track_id, i.points.tolist()) for i in ours] == [
            (i.track_id, i.points.tolist()) for i in theirs
        ]


@pytest.mark.parametrize(
    "frame", [np.zeros((8, 8, 3)), np.zeros((8, 8, 4), np.uint8), None, "a.png"]
)
def test_frames_of_the_wrong_kind_are_refused(frame):
    with pytest.raises(PosekitError, match="A frame is a uint8 array"):
        dot_tracker()[0].update(frame)


@pytest.mark.parametrize("shape", [(1, 1, 3), (40, 3), (17, 33, 1)])
def test_grey_and_tiny_frames_are_accepted(shape):
    assert dot_tracker()[0].update(np.zeros(shape, np.uint8)) == []


def test_a_track_on_the_background_gives_way_to_the_animal():
    tracker, engine = dot_tracker(count=1)
    online, decoy = tracker.follow(max_instances=1), ("dim", pose(40, 64))
    online.update(picture([decoy]))
    find = engine.centroids
    # From now on, the centroid model knows the dim thing for what it is.
    engine.centroids = lambda pixels: find(pixels * (pixels > 140))
    found = follow([[decoy, ("bright", pose(120, 64))]] * 48, online)
    assert [round(own[0].points[1, 0]) for own in found[-2:]] == [40, 120]
    assert found[-1][0].track_id == 1


@pytest.mark.parametrize(
    ("away", "expected"),
    [(range(10, 19), 2), (range(10, 27), 2), (range(25), 1)],
)
def test_a_job_goes_back_over_the_frames_before_a_late_find(tmp_path, away, expected):
    """An expected animal is sought in every 8th frame, and others in every 48th."""
    frames = [walk(time)[: 2 - (time in away)] for time in range(50)]
    outputs = Outputs(out=tmp_path / "found.json")
    settings = JobSettings(max_instances="auto", smooth=0)
    plan = plan_job([write_video(tmp_path / "a.mkv", frames)], [], settings, outputs)
    run_job(dot_tracker(count=expected)[0], plan)
    found = [entry.instances for entry in read_labels(outputs.out).images]
    assert sorted(ids_by_shade(frames, found).values(), key=min) == [{1}, {2}]
