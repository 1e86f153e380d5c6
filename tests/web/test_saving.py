"""No label is lost, and no prediction passes for a label."""

import json
import os
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from posekit import PosekitError
from posekit.web import project
from posekit.web.opening import open_project

NAMES = ["red", "green", "blue", "yellow"]
DRAFTS = Path(".labels.json.page/drafts.json")


@pytest.fixture
def page(photos, client):
    return client("images", keypoints=NAMES)


def test_the_model_s_points_are_refused_as_a_label(page, photos, stored):
    prediction = [page.animal(photos[0], score=0.9)]
    assert page.save(0, label=prediction).status_code == 400
    assert page.save(0, draft=prediction).status_code == 200
    assert stored() == {}


def test_a_version_1_drafts_file_opens(page, client, root):
    DRAFTS.write_bytes((root / "tests/stored/drafts/first/drafts.json").read_bytes())
    page = client("images")
    (animal,) = page.view(1)["draft"]
    assert animal["track"] == "Maus ♀"
    assert animal["points"] == [
        {"x": 10.5, "y": 20.25, "hidden": True, "score": None},
        None,
        {"x": 30, "y": 40, "hidden": False, "score": 0.42},
    ]
    page.save(1)
    (kept,) = json.loads(DRAFTS.read_text())["drafts"]  # Its video was not given.
    assert (kept["file_name"], kept["frame"]) == ("clip.mp4", 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 2}', "Upgrade"),
        ('{"format_version": 1}', "'drafts' is missing"),
    ],
)
def test_drafts_that_cannot_be_read_are_not_overwritten(page, client, text, message):
    DRAFTS.write_text(text)
    with pytest.raises(PosekitError, match=message):
        client("images")
    assert DRAFTS.read_text() == text


def test_drafts_of_lost_keypoints_are_set_aside(page, client, photos):
    page.save(0, draft=[page.animal(photos[0])])
    before = DRAFTS.read_text()
    Path("labels.json").unlink()
    assert client("images").view(0)["draft"] is None
    assert [path.read_text() for path in DRAFTS.parent.glob("drafts-*")] == [before]


def test_a_stale_save_is_refused_but_a_repeated_one_is_not(
    page, client, photos, stored
):
    base, label = page.view(0)["revision"], [page.animal(photos[0], track="a")]
    first = page.save(0, label, base=base).json
    page = client("images")
    assert page.save(0, label, base=base).json == first
    clash = page.save(0, draft=[page.animal(photos[1])], base=base)
    assert clash.status_code == 409
    assert clash.json["revision"] == first["revision"]
    assert_allclose(stored()["images/1.png"][0, :, :2], photos[0], atol=0.01)


def test_an_accept_that_stopped_halfway_can_be_finished(page, photos, monkeypatch):
    def full(*_):
        raise PosekitError("No space left on device.")

    animals = [page.animal(photos[0])]
    base = page.save(0, draft=animals).json["revision"]
    with monkeypatch.context() as patch:
        patch.setattr(project, "write_drafts", full)
        assert "No space" in page.save(0, animals, base=base).json["error"]
    assert page.save(0, animals, base=base).status_code == 200
    assert page.view(0)["draft"] is None


def test_a_failed_write_changes_neither_disk_nor_memory(page, photos, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    page.save(0, [page.animal(photos[0])])
    before = Path("labels.json").read_bytes(), page.view(0)
    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in page.save(0, [page.animal(photos[1])]).json["error"]
    assert (Path("labels.json").read_bytes(), page.view(0)) == before


def test_another_program_s_changes_are_kept(page, photos, stored):
    Path("truth.json").replace("labels.json")
    page.save(0, [page.animal(photos[1])])
    assert len(stored()) == 5
    Path("labels.json").write_text("{ half")
    assert "not valid JSON" in page.save(0, []).json["error"]
    assert Path("labels.json").read_text() == "{ half"


def test_a_second_command_is_kept_out(page):
    with (
        pytest.raises(PosekitError, match="Another posekit label"),
        open_project([Path("images")], Path("labels.json")),
    ):
        pass


def test_a_coco_file_keeps_all_that_the_page_does_not_show(photos, client, world):
    def enrich(data):
        data["licenses"] = [{"id": 1}]
        data["categories"][0]["colours"] = ["#f00"]
        data["images"][0]["camera"] = "left"
        data["images"][4]["file_name"] = "gone.png"
        data["annotations"][0] |= {"reviewer": "me", "bbox": [20, 10, 60, 60]}
        bare = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}
        data["annotations"] += [bare | {"id": 1}, bare | {"id": 2, "iscrowd": 1}]

    original = world.edit("truth.json", enrich, "labels.json").read_bytes()
    page = client("images")
    assert "'gone.png'" in page.opened.notices[0]
    (animal,) = page.view(0)["label"]
    page.save(0, [])  # Delete, and then Undo with one point moved.
    animal["points"][0] |= {"x": 5, "y": 30}
    page.save(0, [animal])

    data = json.loads(Path("labels.json").read_text())
    by_id = {annotation["id"]: annotation for annotation in data["annotations"]}
    assert sorted(by_id) == [1, 2, 101, 102, 103, 104, 105]
    assert (by_id[101]["reviewer"], by_id[101]["bbox"]) == ("me", [5, 10, 75, 60])
    assert (data["licenses"], data["images"][0]["camera"]) == ([{"id": 1}], "left")
    assert data["categories"][0]["colours"] == ["#f00"]
    assert [p.read_bytes() for p in DRAFTS.parent.glob("backups/*")] == [original]


def test_an_empty_picture_is_a_label_and_one_taken_back_is_not(page, photos, stored):
    animals = [page.animal(photos[1])]
    page.save(0, [])
    page.save(1, animals)
    page.save(1, draft=animals)
    assert {name: len(rows) for name, rows in stored().items()} == {"images/1.png": 0}
    assert page.status(0)["labels"]["accepted"] == [0]
