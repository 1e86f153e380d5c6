from copy import deepcopy
from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from posekit.poses import ImageEntry, Instance
from posekit.results.linking import joined, tracked

seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)
seeds, counts = st.integers(0, 2**31), st.integers(1, 5)


def frames_of(*rows, scores=None):
    """One-point instances, 20 wide, at the given x."""
    return [
        ImageEntry(
            t,
            instances=[
                Instance(
                    [[x, 0]],
                    [2],
                    box=(x, 0, 20, 20),
                    scores=np.array([scores[t] if scores else 1.0]),
                )
                for x in row
            ],
        )
        for t, row in enumerate(rows)
    ]


def ids(frames):
    return [[instance.track_id for instance in frame.instances] for frame in frames]


def test_animals_that_cross_keep_their_tracks():
    rows = [(0, 63), (9, 54), (18, 45), (27, 36), (27, 36), (18, 45)]
    assert ids(tracked(frames_of(*rows), 2))[-3:] == [[1, 2], [2, 1], [2, 1]]


def test_a_known_number_of_animals_opens_no_new_tracks():
    rows = [(0, 100), (0,), (0, 300)]
    assert ids(tracked(frames_of(*rows), 2))[-1] == [1, 2]
    assert ids(tracked(frames_of(*rows), None))[-1] == [1, 3]


def with_ids(rows, given):
    frames = frames_of(*rows)
    for frame, own in zip(frames, given, strict=True):
        for instance, number in zip(frame.instances, own, strict=True):
            instance.track_id = number
    return frames


def test_an_untracked_box_leaves_the_tracks_of_its_frame_alone():
    rows = [(0, 100), (0, 100, 200), (0, 100, 203)]
    frames = with_ids(rows, [(7, 1), (7, 1, None), (7, 1, None)])
    assert ids(tracked(frames, None)) == [[7, 1], [7, 1, 2], [7, 1, 2]]


def test_an_untracked_box_takes_no_number_that_a_later_frame_brings():
    rows, given = [(200,), (0, 200)], [(None,), (1, None)]
    assert ids(tracked(with_ids(rows, given), None, [1])) == [[2], [1, 2]]
    assert ids(tracked(with_ids(rows, given), None))[1] == [1, 2]


def walkers(seed, count, absence=0.0, apart=200):
    """20 frames of animals that each keep to a lane, in random order. `id` says who."""
    rng = np.random.default_rng(seed)
    paths = rng.uniform(-3, 3, (20, count)).cumsum(axis=0) + apart * np.arange(count)
    frames = frames_of(*paths)
    for time, frame in enumerate(frames):
        for who, instance in enumerate(frame.instances):
            instance.id = who
        seen = [i for i in frame.instances if not time or rng.random() >= absence]
        frame.instances = [seen[n] for n in rng.permutation(len(seen))]
    return frames


def identities(frames):
    return {(i.id, i.track_id) for frame in frames for i in frame.instances}


@seeded
@given(seeds, counts, st.booleans())
def test_animals_apart_keep_one_track_each_through_absences(seed, count, known):
    frames = list(tracked(walkers(seed, count, 0.2), count if known else None))
    assert sorted(track for _, track in identities(frames)) == [*range(1, count + 1)]


@seeded
@given(seeds, counts, st.booleans())
def test_in_a_crowd_no_track_is_in_two_places_and_none_is_added(seed, count, cut):
    frames = walkers(seed, count, 0.4, apart=2)
    clips = [frames[:7], frames[7:]] if cut else [frames]
    for row in ids(joined([tracked(clip, count) for clip in clips], count)):
        assert len(set(row)) == len(row) and set(row) <= set(range(1, count + 1))


@seeded
@given(seeds, counts, st.sets(st.integers(1, 19), max_size=4), st.booleans())
def test_joined_clips_have_the_tracks_of_the_whole(seed, count, cuts, known):
    frames, most = walkers(seed, count, 0.2), count if known else None
    whole = ids(tracked(deepcopy(frames), most))
    spans = pairwise([0, *sorted(cuts), 20])
    assert ids(joined([tracked(frames[a:b], most) for a, b in spans], most)) == whole


def test_a_recognised_animal_joins_its_track_by_name_wherever_it_is():
    first, second = frames_of((0, 100), (0, 100))
    for frame, names in ((first, "ab"), (second, "ba")):
        for number, instance in enumerate(frame.instances, 1):
            instance.track_id, instance.track_name = number, names[number - 1]
    assert ids(joined([[first], [second]], 2)) == [[1, 2], [2, 1]]
