"""What a job lets a model with few supports learn from."""

import logging
import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from fixtures.dots import CATEGORY, SHAPE, centres, find, picture
from fixtures.pupil import Pupil
from PIL import Image

from posekit.formats import write_labels
from posekit.labelling import sampling
from posekit.media.inputs import list_inputs
from posekit.poses import ImageEntry, Instance, LabelSet

TESTS = Path(__file__).parents[1]


def folder(name, frames, suffix=".png", first=0):
    """The dots at those frames, in files that are numbered in the order given."""
    Path(name).mkdir(exist_ok=True)
    for number, frame in enumerate(frames, first):
        Image.fromarray(picture(frame)).save(f"{name}/{number}{suffix}")
    return name


@pytest.fixture(autouse=True)
def asked_to_learn(dots, monkeypatch):
    monkeypatch.setattr(dots, "run", partial(dots.run, learn=True))


def frames_in(images):
    """Which frames these are, by the place of the red dot."""
    reds = (at for image in images for at, channel in find(image) if channel == 0)
    return sorted(round(x) - 10 for x, _ in reds)


def taught(dots, *inputs, **options):
    """The frames of a job's one lesson."""
    dots.run(pupil := Pupil(), *inputs, overwrite=True, **options)
    ((images, *_),) = pupil.lessons
    return frames_in(images)


def learnt(dots, path="found.json"):
    return [annotation["learnt"] for annotation in dots.annotations(path)]


def label(frame):
    return Instance(centres(frame)[0] + SHAPE, [2] * 3)


def box(frame, channel, category=1, **fields):
    x, y = centres(frame)[channel].tolist()
    own = x - 5, y - 5, 10, 10
    return Instance(np.zeros((3, 2)), [0] * 3, category, box=own, **fields)


def test_it_learns_from_24_pictures_says_so_and_then_forgets(dots, caplog):
    with caplog.at_level(logging.INFO, "posekit"):
        dots.run(pupil := Pupil(), folder("in", range(40)))
    ((images, *_),) = pupil.lessons
    assert len(images) == len(set(frames_in(images))) == 24
    assert len(set(learnt(dots))) == 1 and learnt(dots)[0]
    assert "12 sure prediction(s) from 24 pictures" in caplog.text
    assert "first learns" in caplog.text and not pupil.learnt


# Bitmaps have one size, and these have one black middle too.
@pytest.mark.parametrize("suffix", [".png", ".bmp"])
def test_names_and_order_do_not_change_the_choice(dots, suffix):
    shuffled = np.random.default_rng(0).permutation(60)
    halves = folder("b", shuffled[:25], suffix), folder("c", shuffled[25:], suffix)
    chosen = taught(dots, folder("a", range(60), suffix))
    assert chosen == taught(dots, *halves) == taught(dots, *halves[::-1])
    assert len(chosen) == 24 and chosen[0] < 15 and chosen[-1] >= 45


def test_frames_are_spread_and_videos_count_by_their_length(dots):
    long, short = dots.video("a.mp4", range(100)), dots.video("b.mp4", range(100, 120))
    chosen = taught(dots, long, short)
    own = [frame for frame in chosen if frame < 100]
    assert len(chosen) == 24 and len(own) in (19, 20, 21)
    assert np.diff([0, *own, 100]).max() <= 10
    assert taught(dots, short.rename("0.mp4"), long.rename("z.mp4")) == chosen


def test_only_the_job_s_frames_are_learnt_from(dots, passing):
    assert taught(dots, passing, start=20, end=50, every=3) == [*range(20, 50, 3)]


def test_drawing_reads_no_whole_file_where_a_block_tells_them_apart(dots, monkeypatch):
    rng = np.random.default_rng(0)
    for number in range(30):
        Image.fromarray(rng.integers(256, size=(99, 99), dtype="u1")).save(
            f"{number}.bmp"
        )
    monkeypatch.delattr(sampling, "_whole_digest")
    source = list_inputs([Path()])
    drawn = sampling.draw(source, sampling.listed_files(source), 24)
    assert len({one.position for one in drawn}) == 24


@pytest.mark.parametrize(
    ("frames", "able", "learn", "lessons"),
    [
        (range(8), True, True, 1),
        (range(7), True, True, 0),
        ([*range(7)] * 3, True, True, 0),
        (range(8), False, True, 0),
        (range(8), True, False, 0),
    ],
)
def test_when_it_learns(dots, frames, able, learn, lessons):
    pupil = Pupil()
    pupil.can_learn = able
    dots.run(pupil, folder("in", frames), learn=learn)
    assert len(pupil.lessons) == lessons == any(learnt(dots))


def test_supports_are_left_out_under_any_name(dots):
    frames = range(0, 120, 10)
    folder("in", frames)
    Image.fromarray(picture(30)).save("mine.tif")
    entries = ("mine.tif", None, [label(30)]), ("in/0.png", None, [label(0)])
    support = dots.labels("l.json", *entries, ("in/1.png", None, []))
    assert taught(dots, "in", support=[support]) == sorted({*frames} - {0, 30})


def test_unreadable_files_are_replaced_and_named_once(dots):
    folder("in", range(26))
    for number in range(30):
        Path(f"in/bad{number}.png").write_text(f"no picture {number}")
    plain = dots.run(Pupil(), "in", out="plain.json", learn=False)
    done = dots.run(pupil := Pupil(), "in")
    assert len(pupil.lessons[0][0]) == 24
    assert done.skipped == plain.skipped and len(done.skipped) == 30


def test_large_pictures_make_a_shorter_lesson(dots, monkeypatch):
    folder("in", range(30))
    for pictures, expected in ((10.5, 11), (1, 8)):
        most = pictures * picture(0).nbytes
        monkeypatch.setattr("posekit.labelling.self_training._MOST_BYTES", most)
        assert len(taught(dots, "in")) == expected


def test_it_searches_as_the_job_does(dots):
    options = {"max_instances": 3, "min_match": 0.2, "roi": (0, 0, 99, 40)}
    dots.run(pupil := Pupil(), folder("in", range(9)), **options)
    assert [lesson[1:] for lesson in pupil.lessons] == [(None, None, options)]


def test_without_a_search_each_category_learns_from_the_region(dots):
    pupil = Pupil()
    pupil.categories = [CATEGORY, replace(CATEGORY, id=5, name="spot")]
    options = {"search": False, "max_instances": 1, "roi": (100, 8, 99, 30)}
    dots.run(pupil, folder("in", range(9)), **options)
    assert [lesson[1:3] for lesson in pupil.lessons] == [
        ([[(100, 8, 60, 30)]] * 9, category) for category in (1, 5)
    ]


def test_each_category_learns_from_its_own_boxes_in_any_order(dots):
    folder("in", range(60))
    names = ["dot", "spot", "speck"]
    listed = [replace(CATEGORY, id=n, name=name) for n, name in enumerate(names, 1)]

    def lessons(step):
        entries = []
        for frame in range(60)[::step]:
            own = [box(frame, 0), box(frame, 1), box(0, 0, crowd=True)]
            own += [box(frame, 1, 2)] * (frame < 9) + [box(frame, 1, 3)] * (frame < 7)
            entries.append(ImageEntry(frame, f"in/{frame}.png", instances=own[::step]))
        write_labels(LabelSet(listed, entries), Path(f"boxes{step}.json"))
        pupil = Pupil()
        pupil.categories = [replace(c, id=10 * c.id) for c in listed]
        dots.run(pupil, boxes=Path(f"boxes{step}.json"), overwrite=True)
        return {
            category: {frames_in([i])[0]: b for i, b in zip(images, boxes, strict=True)}
            for images, boxes, category, _ in pupil.lessons
        }

    given = lessons(1)
    assert given == lessons(-1) and list(given) == [10, 20] and len(given[10]) == 24
    assert all(own == [box(f, 0).box, box(f, 1).box] for f, own in given[10].items())
    assert given[20] == {frame: [box(frame, 1).box] for frame in range(9)}


def test_a_box_file_may_name_the_frames_of_a_video(dots, passing):
    entries = [(passing, frame, [box(frame, 0)]) for frame in range(100, 0, -2)]
    chosen = taught(dots, boxes=dots.labels("a.json", *entries))
    assert chosen == taught(dots, boxes=dots.labels("b.json", *entries[::-1]))
    assert len(chosen) == 24 and not any(frame % 2 for frame in chosen)


@pytest.mark.parametrize("same_process", [False, True])
def test_a_resumed_job_ends_as_an_unbroken_one(dots, passing, same_process):
    dots.run(Pupil(), passing, out="whole.json")
    with pytest.raises(KeyboardInterrupt):
        dots.run(pupil := Pupil(budget=100), passing)
    pupil = pupil if same_process else Pupil()
    pupil.budget, pupil.batches = None, []
    dots.run(pupil, passing)
    assert sum(pupil.batches) == 40
    assert Path("found.json").read_bytes() == Path("whole.json").read_bytes()


def test_added_and_deleted_files_void_no_work(dots):
    with pytest.raises(KeyboardInterrupt):
        dots.run(Pupil(budget=10), folder("in", range(20)))
    shutil.move("in/15.png", "gone.png")
    dots.run(again := Pupil(), folder("in", range(20, 30), first=20))
    assert sum(again.batches) == 29 - 10
    dots.run(Pupil(), "in", out="fresh.json")
    assert dots.annotations()[20:] == dots.annotations("fresh.json")[20:]


def test_turning_learning_off_voids_earlier_work(dots):
    with pytest.raises(KeyboardInterrupt):
        dots.run(Pupil(budget=10), folder("in", range(20)))
    dots.run(Pupil(), "in", learn=False)
    assert learnt(dots) == [0] * 40


def test_a_job_with_only_writing_left_does_not_learn(dots, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("posekit.results.outputs.save_labels", stop)
        dots.run(Pupil(), folder("in", range(9)))
    dots.run(again := Pupil(), "in")
    assert not again.lessons and all(learnt(dots))


def test_two_processes_learn_what_one_does(dots, passing, torchrun, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
    torchrun("-m", "fixtures.pupil", passing, "two.json")
    dots.run(Pupil(), passing)
    assert dots.annotations("two.json") == dots.annotations() and all(learnt(dots))


@pytest.mark.parametrize("flags", [[], ["--no-learn"], ["--learn"]])
def test_the_command_s_flag(dots, posekit, flags, monkeypatch):
    pupil = Pupil()
    pupil.set_supports = lambda *_, **__: None
    loader = "posekit.gencape.predictor.KeypointPredictor.from_pretrained"
    monkeypatch.setattr(loader, lambda *_, **__: pupil)
    folder("in", range(0, 100, 10))
    support = dots.labels("l.json", ("in/0.png", None, [label(0)]))
    options = "--support", support, "--out", "found.json", "--no-check"
    done = posekit("predict", "in", *options, *flags)
    assert done.code == 0, done.err
    assert (
        ("from 9 pictures" in done.out) == bool(pupil.lessons) == (flags == ["--learn"])
    )
