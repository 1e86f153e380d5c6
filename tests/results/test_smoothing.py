import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posekit.poses import ImageEntry, Instance
from posekit.results.smoothing import RADIUS, smoothed

BODY = np.array([(0.0, 0), (50, 0), (100, 0)])


def frames_of(path, scores=None, numbers=None):
    """An animal of 100 px, whose (T, 3) or (T,) y is `path`. At NaN it is not found."""
    frames = []
    for time, y in enumerate(path):
        points = BODY + np.c_[np.zeros(3), np.broadcast_to(y, 3)]
        own = np.broadcast_to(1.0 if scores is None else scores[time], 3)
        animal = Instance(points, [2] * 3, scores=own, track_id=1)
        number = numbers[time] if numbers else time
        found = [] if np.isnan(y).any() else [animal]
        frames.append(ImageEntry(time, "a.mp4", frame=number, instances=found))
    return frames


def heights(frames, radius=RADIUS, **options):
    done = smoothed(frames, radius, **options)
    return np.array([i.points[:, 1] for frame in done for i in frame.instances])


def test_an_animal_at_rest_travels_under_a_fifth_as_far():
    noisy = np.random.default_rng(0).normal(0, 0.35, (300, 3))
    before, after = (
        abs(np.diff(own, axis=0)).sum() for own in (noisy, heights(frames_of(noisy)))
    )
    assert after < before / 5


@pytest.mark.parametrize("period", [2, 3, 5, 12])
def test_a_beating_leg_keeps_its_stroke(period):
    path = np.zeros((60, 3))
    path[:, 2] = 15 * np.cos(2 * np.pi * np.arange(60) / period)
    assert heights(frames_of(path)) == pytest.approx(path, abs=1.5)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.integers(0, 2**31), st.integers(1, 8), st.floats(-9, 9))
def test_steady_motion_is_kept_whatever_the_scores(seed, radius, speed):
    scores, path = np.random.default_rng(seed).uniform(0.1, 1, 9), speed * np.arange(9)
    assert heights(frames_of(path, scores), radius)[:, 0] == pytest.approx(
        path, abs=1e-4
    )


def test_a_doubtful_point_gives_way_to_its_neighbours():
    path, scores = np.zeros((9, 3)), np.ones((9, 3))
    path[4, 0], scores[4, 0] = 20, 0.01
    assert abs(heights(frames_of(path, scores))).max() < 0.1


@pytest.mark.parametrize(
    ("path", "numbers"),
    [
        ([0, 0, 0, np.nan, 1, 1, 1], None),  # It was lost,
        ([0, 0, 0, 1, 1, 1], [0, 1, 2, 4, 5, 6]),  # a frame could not be read,
        ([0, 0, 0, 60, 60, 60], None),  # or the track went over to another animal.
    ],
)
def test_no_gap_and_no_swap_is_bridged(path, numbers):
    frames = frames_of(path, [0.01] * len(path), numbers)
    assert heights(frames)[:, 0] == pytest.approx([y for y in path if y == y], abs=1e-6)


def test_frames_that_were_left_out_on_purpose_are_no_gap():
    frames = frames_of([0, 0, 0.6, 0, 0], numbers=[0, 3, 6, 9, 12])
    assert heights(frames, every=3)[2, 0] < 0.2


def test_a_person_s_label_stays_where_it_is():
    frames = frames_of([0, 0, 0.6, 0, 0])
    frames[2].instances[0].origin = "user"
    assert heights(frames)[2, 0] == 0.6
