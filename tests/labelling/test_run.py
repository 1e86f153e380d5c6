"""Resuming, sharing and streaming, with models that cost nothing."""

import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from posekit import PosekitError
from posekit.labelling.clips import share_out
from posekit.labelling.store import open_store
from posekit.poses import Instance

VERSION_1 = Path(__file__).parents[1] / "stored/jobs/0.1.0/results.sqlite"
PROGRESS = Path(".found.json.progress")


def heights(dots):
    """For each track, the rows in which its dot was seen."""
    rows = {}
    for found in dots.annotations():
        rows.setdefault(found["track_id"], set()).add(round(found["keypoints"][4]))
    return rows


def stop(dots, predictor, *inputs, **options):
    with pytest.raises(KeyboardInterrupt):
        dots.run(predictor, *inputs, **options)


def test_a_follower_resumes_from_its_state_with_the_same_results(dots, passing):
    dots.run(dots.Tracker(), passing, out="whole.json")
    stop(dots, dots.Tracker(budget=135), passing)
    dots.run(again := dots.Tracker(), passing)
    assert sum(again.batches) == 140 - 96
    assert dots.annotations() == dots.annotations("whole.json")
    assert [a["age"] for a in dots.annotations()[::2]] == list(range(1, 141))
    assert not PROGRESS.exists()


@pytest.mark.parametrize(
    ("weights", "options", "redone"),
    [
        ("first", {"smooth": 2, "min_score": 0.5}, 76),
        ("first", {"end": 100}, 36),
        ("second", {}, 140),
        ("first", {"start": 10}, 130),
        ("first", {"roi": (0, 0, 160, 47)}, 140),
    ],
)
def test_only_what_changes_a_result_voids_it(dots, passing, weights, options, redone):
    stop(dots, dots.Tracker(budget=100), passing)
    dots.run(again := dots.Tracker(weights=weights), passing, **options)
    assert sum(again.batches) == redone


def test_start_end_and_every_choose_true_frame_numbers(dots, passing):
    dots.run(dots.Finder(), passing, start=100, end=110, every=4)
    red = [a for a in dots.annotations() if a["keypoints"][4] < 24]
    assert [(a["frame"], round(a["keypoints"][3])) for a in red] == [
        (frame, 10 + frame) for frame in (100, 104, 108)
    ]


def test_each_video_has_a_follower_of_its_own_and_stills_have_none(dots):
    Image.fromarray(dots.picture(0)).save("still.png")
    videos = [dots.video(name, range(3)) for name in ("a.mp4", "b.mp4")]
    dots.run(dots.Tracker(), videos[0], "still.png", videos[1])
    assert [a.get("age") for a in dots.annotations()[::2]] == [1, 2, 3, None, 1, 2, 3]


def test_two_processes_take_a_clip_each_and_join_identities(dots, passing, torchrun):
    torchrun(Path(__file__).parents[1] / "fixtures/dots.py", passing, "found.json")
    assert [a["age"] for a in dots.annotations()[::2]] == [*range(1, 61)] * 2
    assert heights(dots) == {1: {12}, 2: {36}}  # The second follower saw green first.


def test_shares_are_contiguous_and_a_follower_keeps_its_own():
    def positions(done, video_at):
        shares = share_out(bytes(done), 2, video_at)
        return [[list(clip.positions) for clip in share] for share in shares]

    done = [1, 1, 1, 0, 0, 1, 0, 0]
    assert positions(done, lambda _: None) == [[[3, 4]], [[6, 7]]]
    assert positions(done, lambda _: "a") == [[[3]], [[4], [6, 7]]]
    assert positions([0] * 6, "abbbbc".__getitem__) == [[[0], [1, 2]], [[3, 4], [5]]]


def test_a_batch_of_large_pictures_is_cut_short(dots, monkeypatch):
    monkeypatch.setattr("posekit.labelling.batches.BATCH_BYTES", 5 * 48 * 160 * 3)
    dots.run(
        finder := dots.Finder(), dots.video("a.mp4"), max_instances=1, search=False
    )
    assert finder.batches == [5, 5, 2]


def test_a_long_video_gets_a_forecast_that_names_track(
    dots, passing, caplog, monkeypatch
):
    clock = iter([0.0, 80.0])  # The second batch, of 8 frames; 124 are left.
    monkeypatch.setattr("posekit.labelling.run.monotonic", lambda: next(clock))
    with caplog.at_level(logging.INFO, "posekit"):
        dots.run(dots.Finder(), passing)
    assert "about 21 minutes" in caplog.text and "posekit track" in caplog.text


def test_damage_is_named_even_if_a_resumed_job_does_not_meet_it(dots):
    with av.open("a.avi", "w") as container:
        stream = container.add_stream("mjpeg", rate=10)
        stream.width, stream.height, stream.pix_fmt = 160, 48, "yuvj444p"
        for frame in range(30):
            pixels = av.VideoFrame.from_ndarray(dots.picture(frame), format="rgb24")
            container.mux(stream.encode(pixels))
    data = bytearray(Path("a.avi").read_bytes())
    with av.open("a.avi") as container:
        packet = list(container.demux())[5]
        data[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    Path("a.avi").write_bytes(data)
    whole = dots.run(dots.Tracker(), "a.avi", out="whole.json")
    assert len(whole.skipped) == 1 and "frame 5" in whole.skipped[0].why
    red = [a for a in dots.annotations("whole.json") if a["track_id"] == 1]
    assert {a["frame"]: round(a["keypoints"][3]) - 10 for a in red} == {
        frame: frame for frame in range(30) if frame != 5
    }
    stop(dots, dots.Finder(budget=8), "a.avi", every=2)
    (damage,) = dots.run(dots.Finder(), "a.avi", every=2).skipped
    assert (damage.source, damage.why) == ("a.avi", whole.skipped[0].why)


def test_an_unfinished_job_of_the_first_release_starts_again(dots):
    PROGRESS.mkdir()
    (PROGRESS / "part-0.lines").write_text('0123\t{"id": 1}\n')
    assert dots.run(dots.Finder(), dots.video("a.mp4")).pictures == 12
    assert not PROGRESS.exists()


def test_a_store_of_version_1_opens(tmp_path):
    with open_store(Path(shutil.copy(VERSION_1, tmp_path))) as store:
        (clip, entry), checkpoint = store.get("second"), store.checkpoint("second")
        assert "first" in store and store.checkpoint("first") is None
        (damage,) = store.damage({"10 20": Path("a.mp4")})
    assert str(damage) == "a.mp4 is damaged."
    (instance,) = entry.instances
    assert (clip, entry.file_name, entry.frame, entry.width) == (7, "a.mp4", 8, 160)
    assert (checkpoint.clip, checkpoint.state) == (7, {"age": 2})
    assert np.c_[instance.points, instance.scores].tolist() == [
        [1.5, 2, 0.9],
        [3, 4, 0],
    ]
    assert (instance.box, instance.track_name) == ((0, 0, 5, 6), "Ada")
    assert instance.visibility.tolist() == [2, 0] and instance.extra == {"match": 0.5}


def test_a_newer_or_damaged_store_is_refused(dots):
    video, store = dots.video("a.mp4"), PROGRESS / "results.sqlite"
    PROGRESS.mkdir()
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(PosekitError, match="Upgrade posekit"):
        dots.run(dots.Finder(), video)
    store.write_text("not a database" * 20)
    with pytest.raises(PosekitError, match=r"damaged.*Delete"):
        dots.run(dots.Finder(), video)


def test_untracked_boxes_take_no_number_that_the_box_file_uses(dots):
    def box(x, track=None):
        return Instance(np.zeros((3, 2)), [0] * 3, box=(x, 4, 20, 16), track_id=track)

    video = dots.video("a.mp4", range(2))
    frames = (video, 0, [box(0, 7), box(60)]), (video, 1, [box(0, 7), box(120, 1)])
    dots.run(dots.Finder(), boxes=dots.labels("boxes.json", *frames))
    assert [found["track_id"] for found in dots.annotations()] == [7, 2, 7, 1]
