"""What the page exports. The slow tests open it with the other tools' own code."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from posekit.formats import read_labels
from posekit.media.inputs import list_inputs

NAMES = ["red", "green", "blue", "yellow"]


def export(page, format):
    return Path(page.post("export", format=format).json["path"])


@pytest.fixture
def page(photos, client):
    """Three cards are accepted, and one is a draft."""
    page = client("images", keypoints=NAMES)
    for index in range(3):
        page.save(index, [page.animal(photos[index])])
    page.save(3, draft=[page.animal(photos[3])])
    return page


@pytest.fixture
def two_animals(pair, client):
    cards = pair([(1, 2)] * 5)
    page = client("clip.mp4", keypoints=NAMES)
    for index in (0, 2, 4):
        page.save(index, [page.animal(cards[n], track="ab"[n]) for n in (0, 1)])
    return page, cards


def test_only_accepted_pictures_are_exported_under_one_style_of_name(photos, client):
    data = json.loads(Path("truth.json").read_text())
    data["images"] = [
        own | {"file_name": f"{own['id']}.png"} for own in data["images"][:3]
    ]
    data["annotations"] = data["annotations"][:1]
    Path("labels.json").write_text(json.dumps(data))
    page = client("images")
    page.save(2, [])
    page.save(4, [page.animal(photos[4])])
    names = [
        own["file_name"]
        for own in json.loads(Path("labels.json").read_text())["images"]
    ]
    assert names == ["1.png", "2.png", "3.png", "5.png"]
    exported = json.loads(export(page, "coco").read_text())["images"]
    assert [own["file_name"] for own in exported] == [
        f"../../images/{n}.png" for n in (1, 3, 5)
    ]
    assert len(read_labels(export(page, "yolo")).images) == 3


def test_an_export_among_the_pictures_adds_none_to_them(photos, client):
    page = client("images", labels="images/labels.json", keypoints=NAMES)
    page.save(0, [page.animal(photos[0])])
    copies = export(page, "deeplabcut").parent
    assert len(list_inputs([Path("images")]).items) == 5
    assert len(list_inputs([copies]).items) == 1


def test_the_deeplabcut_export_is_a_project(two_animals):
    page, cards = two_animals
    config = export(page, "deeplabcut")
    settings = yaml.safe_load(config.read_text())
    assert (settings["individuals"], settings["multianimalbodyparts"]) == (
        ["a", "b"],
        NAMES,
    )
    assert list(settings["video_sets"]) == [str(Path("clip.mp4").resolve())]
    found = np.array([own.points for _, own in read_labels(config).instances()])
    assert found == pytest.approx(np.array(cards * 3), abs=0.01)


def test_two_categories_are_refused_and_leave_no_folder(page):
    page.post("category", before=None, after={"name": "ball", "keypoints": ["centre"]})
    page.save(4, [page.animal([(9.0, 9.0)], category=2)])
    assert "one category" in page.post("export", format="deeplabcut").json["error"]
    assert not Path("labels-exports/deeplabcut").exists()


def trained_on(config):
    """The points that DeepLabCut's loader gives its trainer, in the order of x."""
    deeplabcut = pytest.importorskip("deeplabcut")
    from deeplabcut.pose_estimation_pytorch import DLCLoader

    deeplabcut.create_training_dataset(str(config), userfeedback=False)
    loader = DLCLoader(str(config), shuffle=1)
    data = [loader.load_data(mode) for mode in ("train", "test")]
    assert all(Path(i["file_name"]).is_file() for own in data for i in own["images"])
    points = [
        np.reshape(a["keypoints"], (-1, 3)) for own in data for a in own["annotations"]
    ]
    return np.array(sorted((own[:4, :2] for own in points), key=lambda own: own[0, 0]))


@pytest.mark.slow
def test_deeplabcut_loads_one_animal(page, photos):
    expected = sorted(photos[:3], key=lambda own: own[0, 0])
    assert trained_on(export(page, "deeplabcut")) == pytest.approx(
        np.array(expected), abs=1
    )


@pytest.mark.slow
def test_deeplabcut_loads_two_animals(two_animals):
    page, cards = two_animals
    expected = np.repeat(cards, 3, axis=0)
    assert trained_on(export(page, "deeplabcut")) == pytest.approx(expected, abs=1)


@pytest.mark.slow
def test_ultralytics_loads_the_yolo_export(page, photos, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    utils = pytest.importorskip("ultralytics.data.utils")
    from ultralytics.data import YOLODataset

    monkeypatch.setattr(utils, "check_font", lambda *_: None)  # It would download one.
    (description,) = export(page, "yolo").resolve().glob("*.yaml")
    data = utils.check_det_dataset(str(description), autodownload=False)
    found = {
        Path(own["im_file"]).name: own["keypoints"][0, :, :2] * own["shape"][::-1]
        for part in ("train", "val")
        for own in YOLODataset(data[part], data=data, task="pose", augment=False).labels
    }
    assert sorted(found) == ["1.png", "2.png", "3.png"]
    assert np.array([found[name] for name in sorted(found)]) == pytest.approx(
        np.array(photos[:3]), abs=0.6
    )
