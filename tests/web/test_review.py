"""Mending results: identities, the order of the flags, and the corrected files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from posekit.formats import read_labels
from posekit.web.corrected import result_formats

SWAPPED = [(1, 2)] * 10 + [(2, 1)] * 20
BROKEN = [(1, 2)] * 5 + [(None, 2)] * 15 + [(3, 2)] * 10


@pytest.fixture
def review(client):
    return lambda: client("clip.mp4", review=Path("found.json"))


def accept(page, index):
    instances = page.view(index)["prediction"]
    for point in (point for own in instances for point in own["points"]):
        point["score"] = None
    page.save(index, instances)


def swap(page, at):
    return page.post("tracks", kind="swap", at=at, track="1", other="2").json


def corrected(page, format="coco"):
    return page.post("corrected", format=format).json["path"]


def test_a_swap_holds_past_frames_that_are_accepted_later_and_over_a_restart(
    pair, review, left_tracks
):
    pair(SWAPPED)
    page, before = review(), Path("found.json").read_bytes()
    assert "up to the end" in swap(page, 10)["said"]
    assert page.view(10)["flags"] == []
    accept(page, 15)
    assert left_tracks(corrected(review())) == [1] * 30
    assert Path("found.json").read_bytes() == before


def test_a_swap_stops_at_a_labelled_frame_and_can_be_undone(pair, review, left_tracks):
    pair([(1, 2)] * 10 + [(2, 1)] * 10 + [(1, 2)] * 10)
    page = review()
    accept(page, 10)
    accept(page, 20)
    done = swap(page, 10)
    assert "frame 20, which is labelled" in done["said"]
    assert left_tracks(corrected(page)) == [1] * 30
    page.post("undo", step=done["step"])
    assert left_tracks(corrected(page)) == [1] * 10 + [2] * 10 + [1] * 10


def test_a_frame_that_was_swapped_by_hand_is_not_swapped_back(pair, review):
    cards, page = pair(SWAPPED), review()
    page.save(10, draft=[page.animal(cards[n], track=str(n + 1)) for n in (0, 1)])
    swap(page, 10)
    assert [own["track"] for own in page.view(10)["draft"]] == ["1", "2"]


def test_a_join_renames_the_labels_too_and_refuses_two_animals(
    pair, review, left_tracks
):
    pair(BROKEN)
    page = review()
    accept(page, 25)
    refused = page.post("tracks", kind="join", at=20, track="3", other="2").json
    assert "Both are in frame 20" in refused["error"]
    page.post("tracks", kind="join", at=20, track="3", other="1")
    assert left_tracks(corrected(page)) == [1] * 15 and left_tracks("labels.json") == [
        1
    ]
    assert page.status(0)["labels"]["tracks"] == ["1", "2"]
    strip = page.get("api/review").json["strips"][0]
    assert strip["scores"] == [0.8] * 5 + [-1] * 15 + [0.8] * 10


def test_other_results_do_not_get_these_renamings(pair, review, left_tracks):
    pair(SWAPPED)
    swap(review(), 10)
    Path("clip.mp4").unlink()
    pair([(1, 2)] * 30)
    assert left_tracks(corrected(review())) == [1] * 30


@pytest.mark.parametrize("format", [own.name for own in result_formats()])
def test_corrected_results_hold_the_person_s_points(pair, review, format):
    cards, page = pair([(1, 2)] * 4), review()
    page.save(2, [page.animal(cards[0] + 3), page.animal(cards[1], track="2")])
    page.save(3, draft=[page.animal(cards[0] + 9)])
    path = Path(corrected(page, format))
    assert (
        path.parent.resolve() == Path.cwd().resolve() and "found-corrected" in path.name
    )
    left = [i for _, i in read_labels(path).instances() if i.points[:, 0].mean() < 96]
    moved = [(own.points - cards[0]).mean() for own in left]
    assert moved == pytest.approx([0, 0, 3, 0], abs=0.02)
    assert len({own.track_id for own in left}) == 1
    assert left[2].scores is None or np.all(left[2].scores == 1)
    if format in ("coco", "sleap"):
        assert [own.origin for own in left] == [
            "predicted",
            "predicted",
            "user",
            "predicted",
        ]


def test_stretches_come_by_cost_and_a_long_gap_is_looked_into_again(pair, review):
    pair([(1, 2)] * 20 + [(2, 1)] * 30 + [(None, 1)] * 250 + [(2, 1)] * 100)
    data = json.loads(Path("found.json").read_text())
    mild = next(a for a in data["annotations"] if a["image_id"] == 350)
    mild["score"] = 0.39
    for own in data["annotations"]:
        own.setdefault("score", 0.8)
    Path("found.json").write_text(json.dumps(data))
    page = review()
    stops = [own["at"] for own in page.get("api/review").json["stretches"]]
    assert stops == [20, 50, 133, 216, 299]
    assert page.view(216)["flags"] == ["track 2 is lost until frame 300"]
    assert "score is 0.39" in page.view(350)["flags"][0]


@pytest.mark.parametrize("renamed", [False, True])
def test_a_rerun_goes_on_from_the_tracker_beside_the_results(
    root, client, tmp_path, monkeypatch, renamed
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(root / "tests/stored/tracker/run-v1", "found-tracker")
    shutil.copy(root / "tests/stored/jobs/unfinished/video.mkv", ".")
    shutil.copy(root / "tests/stored/jobs/finished/tracks/video.json", "found.json")
    page, commands = client("video.mkv", review=Path("found.json")), []
    if renamed:
        before = page.status(0)["labels"]["categories"][0]
        after = before | {"keypoints": before["keypoints"][::-1]}
        page.post("category", before=before, after=after)
    accept(page, 0)

    def refuse(command, **_):
        commands.append(" ".join(command))
        raise OSError

    monkeypatch.setattr("subprocess.Popen", refuse)
    page.post("rerun")
    assert ("--from found-tracker" in commands[0]) != renamed
    # The results hold a label that labels.json lacks.
    assert len(read_labels(".labels.json.page/earlier-labels.json").images) == 1
    assert commands[0].index("earlier-labels") < commands[0].index(" labels.json")
