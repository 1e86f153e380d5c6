"""Changing the keypoints of a project that has labels and drafts."""

from pathlib import Path

import numpy as np
import pytest

from posekit.errors import PosekitError
from posekit.formats import read_labels

NAMES = ["red", "green", "blue", "yellow"]


@pytest.fixture
def page(photos, client):
    page = client("images", keypoints=NAMES)
    page.save(0, [page.animal(photos[0])])
    page.save(1, draft=[page.animal(photos[1])])
    return page


def change(page, names, sources=None, before=None):
    before = before or page.status(0)["labels"]["categories"][0]
    after = before | {"keypoints": names}
    return page.post("category", before=before, after=after, sources=sources).json


def by_name(page, index, part):
    view = page.view(index)
    points = view[part][0]["points"]
    pairs = zip(view["keypoints"]["1"], points, strict=True)
    return {name: [point["x"], point["y"]] for name, point in pairs if point}


@pytest.mark.parametrize("seed", range(4))
def test_every_point_stays_with_its_keypoint_through_changes_and_their_undoing(
    page, photos, seed
):
    rng, steps = np.random.default_rng(seed), []
    was = dict(zip(NAMES, range(4), strict=True))  # the first place of each name
    files = [Path("labels.json"), Path(".labels.json.page/drafts.json")]
    first = [path.read_text() for path in files]
    for turn in range(3):
        old = list(was)
        sources = rng.permutation([*range(len(old)), None]).tolist()
        sources.remove(rng.choice([k for k, n in enumerate(old) if was[n] != 0]))
        names = [
            f"new{turn}" if k is None else old[k] + "x" * rng.integers(2)
            for k in sources
        ]
        was = {
            n: None if k is None else was[old[k]]
            for n, k in zip(names, sources, strict=True)
        }
        steps.append(change(page, names, sources)["step"])
        for index, part in enumerate(["label", "draft"]):
            expected = {
                n: photos[index][k].round(2).tolist()
                for n, k in was.items()
                if k is not None
            }
            assert by_name(page, index, part) == expected
        assert list(read_labels("labels.json").categories[0].keypoint_names) == names
    for step in reversed(steps):
        assert page.post("undo", step=step).status_code == 200
    assert [path.read_text() for path in files] == first


def test_a_change_is_not_undone_over_later_work(page, photos):
    step = change(page, NAMES[::-1])["step"]
    page.save(2, [page.animal(photos[2])])
    assert "cannot be undone" in page.post("undo", step=step).json["error"]
    assert page.status(0)["labels"]["accepted"] == [0, 2]


def test_a_tab_that_still_has_the_old_keypoints_saves_by_name(page, photos, client):
    blank = page.view(2)["revision"]
    change(page, ["tail", "blue", "crimson"], [None, 2, 0])
    page = client("images")  # The browser kept the edit over a restart.
    body = {"picture": ["images/3.png", None], "base": blank, "draft": None}
    page.post("save", **body, label=[page.animal(photos[2])], keypoints={1: NAMES})
    points = photos[2].round(2).tolist()
    assert by_name(page, 2, "label") == {"blue": points[2], "crimson": points[0]}


def test_a_prediction_for_the_old_keypoints_is_not_shown(page):
    assert page.settle(3)["view"]["prediction"]
    change(page, NAMES[::-1])
    assert page.view(3)["prediction"] is None and page.view(3)["awaited"]


def test_what_makes_no_sense_is_refused(page):
    first = page.status(0)["labels"]["categories"][0]
    assert first["uses"] == [2] * 4
    assert "Two keypoints" in change(page, [*NAMES, "red"])["error"]
    assert "one of those before" in change(page, ["a", "b"], [0, 0])["error"]
    assert "no point left" in change(page, ["other"])["error"]
    change(page, NAMES[1:])
    assert "changed elsewhere" in change(page, NAMES, before=first)["error"]


def test_a_failed_write_leaves_labels_and_drafts_as_they_were(
    page, monkeypatch, client
):
    def full(*_):
        raise PosekitError("The disk is full.")

    before = [page.view(index)["revision"] for index in (0, 1)]
    with monkeypatch.context() as patch:
        patch.setattr("posekit.web.label_file.LabelFile._write", full)
        assert "full" in change(page, NAMES[::-1])["error"]
    assert [client("images").view(index)["revision"] for index in (0, 1)] == before
