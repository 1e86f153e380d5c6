"""Several support files, and a person's labels in the results."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from posekit.formats import read_labels
from posekit.media.finder import ImageFinder
from posekit.media.video import FrameReader
from posekit.poses import Category, Instance
from posekit.results.flags import find_flags
from posekit.supports.reading import read_supports


@pytest.fixture
def label(dots):
    """A label of one dot, 1.5 pixels below where the models put it."""

    def make(frame, dot, **fields):
        points = dots.centres(frame)[dot] + dots.shape + (0, 1.5)
        return Instance(points, [2, 2, 1], **fields)

    return make


def on_frame(dots, frame):
    own = [a for a in dots.annotations() if a.get("frame") == frame]
    return sorted(own, key=lambda a: a["keypoints"][4])


def test_support_files_merge_by_names_and_the_later_one_corrects(dots, caplog):
    for folder in ("a", "b"):
        Path(folder).mkdir()
        Image.fromarray(dots.picture(0)).save(f"{folder}/1.png")
    Image.fromarray(dots.picture(0)).save("a/2.png")

    def at(x, **fields):
        return [Instance([[x, 1], [x, 2], [x, 3]], [2, 2, 2], **fields)]

    ada, bob = ({"track_id": 1, "track_name": name} for name in ("Ada", "Bob"))
    first = dots.labels(
        "a/l.json", ("a/1.png", None, at(1, **ada)), ("a/2.png", None, at(2))
    )
    other = Category(1, "Dot", ("tail", "head", "ear"), ((1, 2),))
    second = dots.labels(
        "b/l.json",
        ("b/1.png", None, at(3, **bob)),
        ("a/2.png", None, at(4)),
        category=other,
    )
    merged = read_supports([first, second, first], None, [])
    (category,) = merged.categories
    assert category.keypoint_names == ("head", "middle", "tail", "ear")
    assert category.skeleton == ((0, 1), (1, 2), (0, 3)) and "ear" in caplog.text
    finder = ImageFinder(merged)
    seen = {
        finder.path(e).relative_to(Path.cwd()).as_posix(): i
        for e, i in merged.instances()
    }
    assert seen["a/2.png"].points.tolist() == [[4, 2], [0, 0], [4, 1], [4, 3]]
    assert seen["a/1.png"].labelled.tolist() == [True, True, True, False]
    assert [seen[f"{f}/1.png"].track_id for f in "ab"] == [1, 2]
    assert sorted(i.id for _, i in merged.instances()) == [1, 2, 3]


@pytest.mark.parametrize("model", ["Finder", "Tracker"])
def test_a_labelled_frame_keeps_its_labels_and_names_the_tracks(dots, label, model):
    video = dots.video("a.mp4")
    own = [
        label(5, 0, track_id=7, track_name="red"),
        label(5, 1, track_id=1, track_name="green"),
    ]
    support = dots.labels("l.json", (video, 5, own))
    done = dots.run(
        getattr(dots, model)(), video, support=[support], smooth=2, min_score=0.5
    )
    assert (done.labelled, done.instances) == (1, 24)
    red, _ = on_frame(dots, 5)
    assert red["keypoints"] == [23, 13.5, 2, 15, 13.5, 2, 7, 15.5, 1]
    assert red["support"] and red["score"] == 1
    assert {
        (a["track_id"], a["track_name"], a["keypoints"][4] < 24)
        for a in dots.annotations()
    } == {(7, "red", True), (1, "green", False)}


def test_a_labelled_frame_is_not_outvoted(dots, label):
    video = dots.video("a.mp4")
    entries = [
        (video, frame, [label(frame, dot, track_id=ids[dot]) for dot in (0, 1)])
        for frame, ids in ((1, (2, 1)), (5, (2, 1)), (9, (1, 2)))
    ]
    support = dots.labels("l.json", *entries)
    dots.run(dots.Finder(), video, support=[support], flags=Path("flags.csv"))
    upper = [a["track_id"] for a in dots.annotations() if a["keypoints"][4] < 24]
    assert upper[:6] == [2] * 6 and upper[9:] == [1] * 3
    assert upper == sorted(upper, reverse=True)
    flagged = [
        row for row in Path("flags.csv").read_text().splitlines() if "renamed" in row
    ]
    assert [row.split(",")[1] for row in flagged] == [str(upper.index(1))] * 2
    # The labelling page finds the flag again, in the results' file.
    assert (
        sum("renamed" in f.detail for f in find_flags(read_labels("found.json"))) == 2
    )


def test_the_model_adds_only_the_animals_that_a_picture_may_still_lack(dots, label):
    video = dots.video("a.mp4")
    elsewhere = replace(label(3, 0), points=label(60, 0).points)
    support = dots.labels(
        "l.json",
        (video, 1, [label(1, 1)]),
        (video, 2, [label(2, 1)], {"accepted": True}),
        (video, 3, [elsewhere, label(3, 1)]),
        (video, 4, [], {"accepted": True}),
        (video, 5, [dots.found(label(5, 0).points)]),
    )
    dots.run(dots.Finder(), video, support=[support])
    assert [
        [(a["track_id"], "support" in a) for a in on_frame(dots, frame)]
        for frame in range(1, 6)
    ] == [
        [(1, False), (2, True)],
        [(2, True)],
        [(1, True), (2, True)],
        [],
        [(1, False), (2, False)],
    ]


def test_a_saved_frame_stands_for_its_frame_only_if_the_pixels_agree(dots, label):
    video = dots.video("a.mp4")
    Path("a").mkdir()
    copies = {"a_000002.png": 2, "a/img004.png": 4, "a_000006.png": 11}
    for name, frame in copies.items():
        Image.fromarray(FrameReader(video).read(frame)).save(name)
    entries = [(name, None, [label(frame, 0)]) for name, frame in copies.items()]
    dots.run(dots.Finder(), video, support=[dots.labels("l.json", *entries)])
    assert [a["frame"] for a in dots.annotations() if "support" in a] == [2, 4]


def test_a_labelled_box_keeps_its_id_and_no_instance_is_added(dots, label):
    Image.fromarray(dots.picture(0)).save("1.png")
    support = dots.labels("l.json", ("1.png", None, [label(0, 0), label(0, 1)]))
    given = [
        Instance(np.zeros((3, 2)), [0] * 3, id=number, box=(x, 4, 20, 16))
        for number, x in ((41, 0), (42, 80))
    ]
    boxes = dots.labels("boxes.json", ("1.png", None, given))
    dots.run(dots.Finder(), support=[support], boxes=boxes)
    assert [(a["id"], a["keypoints"][4]) for a in dots.annotations()] == [
        (41, 13.5),
        (42, 12),
    ]


def test_a_label_is_kept_however_far_from_it_the_model_answers(dots, label):
    Image.fromarray(dots.picture(0)).save("1.png")
    support = dots.labels("l.json", ("1.png", None, [label(0, 0)]))
    dots.run(dots.Finder(), "1.png", support=[support], search=False, max_instances=1)
    assert [a["keypoints"][3:5] for a in dots.annotations()] == [[10, 13.5]]


@pytest.mark.parametrize("out", ["found.json", "found.xml", "found.slp"])
@pytest.mark.parametrize("boxed", [False, True])
def test_a_support_among_results_is_still_a_person_s_label(dots, label, out, boxed):
    for frame in (0, 1):
        Image.fromarray(dots.picture(frame)).save(f"{frame}.png")
    support = dots.labels("l.json", ("0.png", None, [label(0, 0), label(0, 1)]))
    names = ["0.png", "1.png"]
    given = [
        Instance(np.zeros((3, 2)), [0] * 3, box=(x, y, 20, 16))
        for x, y in ((0, 4), (140, 28))
    ]
    boxes = dots.labels("b.json", *((n, None, given) for n in names)) if boxed else None
    dots.run(dots.Finder(), *names, support=[support], boxes=boxes, out=out)
    origins = [instance.origin for _, instance in read_labels(out).instances()]
    assert origins == ["user", "user", "predicted", "predicted"]
