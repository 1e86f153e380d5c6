"""Tracks that swap or break at a known frame, between labelled ones."""

import pytest

from posekit.labelling.naming import Naming
from posekit.poses import ImageEntry, Instance


def animal(x, y, track, name=None):
    return Instance([[x, y], [x + 20, y]], [2, 2], track_id=track, track_name=name)


def named(tracks, labelled, names=None):
    """Two animals walk along y = 0 and y = 50. `tracks` says what they are found as."""
    frames = [
        ImageEntry(
            n,
            "a.mp4",
            frame=n,
            instances=[
                animal(n, y, t, names and names[t])
                for y, t in zip((0, 50), own, strict=True)
                if t
            ],
        )
        for n, own in enumerate(tracks)
    ]
    naming = Naming()
    for n, entry in enumerate(frames):
        labels = [animal(n, 0, 7, "upper"), animal(n, 50, 8, "lower")]
        naming.see(entry, labels * (n in labelled))
    return {
        (i.points[0, 1], i.track_id, i.track_name)
        for e in naming.renamed(frames)
        for i in e.instances
    }


@pytest.mark.parametrize("swap", [3, 11, 17])
def test_a_swap_is_mended_at_the_frame_where_it_happened(swap):
    tracks = [(1, 2)] * swap + [(2, 1)] * (20 - swap)
    assert named(tracks, {2, 17}) == {(0, 7, "upper"), (50, 8, "lower")}


def test_two_pieces_with_one_name_are_joined_across_their_gap():
    tracks = [(1, 2)] * 6 + [(1, None)] * 5 + [(1, 3)] * 9
    assert named(tracks, {2, 17}) == {(0, 7, "upper"), (50, 8, "lower")}


def test_a_piece_with_no_label_takes_a_free_number():
    tracks = [(1, 2)] * 6 + [(1, None)] * 5 + [(1, 3)] * 9
    assert named(tracks, {2}) == {(0, 7, "upper"), (50, 8, "lower"), (50, 1, None)}


@pytest.mark.parametrize("labelled", [{8}, {2, 8}, {8, 17}, {2, 8, 17}])
@pytest.mark.parametrize("first", [0, 5])
def test_a_label_overrules_a_tracker_s_looks_for_as_long_as_they_mislead(
    labelled, first
):
    tracks = [(7, 8)] * first + [(8, 7)] * (12 - first) + [(7, 8)] * 8
    found = named(tracks, labelled, {7: "upper", 8: "lower"})
    assert found == {(0, 7, "upper"), (50, 8, "lower")}


def test_labels_with_other_names_rename_recognised_animals_throughout():
    found = named([(1, 2)] * 20, {8}, {1: "black", 2: "white"})
    assert found == {(0, 7, "upper"), (50, 8, "lower")}
