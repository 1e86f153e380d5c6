"""Other tools' files, results under review, exports and the next command."""

import json
import shlex
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from posekit.formats import LABEL_FORMATS, read_labels


def contents(path):
    return {p: p.read_bytes() for p in [path, *path.rglob("*")] if p.is_file()}


@pytest.mark.parametrize("format", LABEL_FORMATS)
def test_each_format_is_exported_and_opens_again(photos, client, stored, format):
    if format == "sleap":
        pytest.importorskip("sleap_io")
    page = client("images", labels="truth.json")
    page.save(0, [page.animal(photos[0])])
    page.save(1, page.view(1)["label"], draft=[page.animal(photos[2])])
    reply = page.post("export", format=format).json
    path = Path(reply["path"])
    assert "accepted" not in " ".join(reply["notes"])
    assert page.post("export", format=format).json["path"] != str(path)

    before = contents(path)
    page = client(labels=path)
    shown = [(point["x"], point["y"]) for point in page.view(1)["label"][0]["points"]]
    assert_allclose(shown, photos[1], atol=0.01)
    assert (
        page.save(
            1, [page.animal(photos[3], category=page.project.categories[0].id)]
        ).status_code
        == 200
    )
    assert_allclose(
        [*stored(page.project.path).values()][1][0, :, :2], photos[3], atol=0.01
    )
    if format != "coco":
        assert contents(path) == before
        assert str(page.project.path) in page.opened.notices[0]


@pytest.fixture
def found(photos, world):
    """Results in which the first picture holds a person's labels."""

    def score(data):
        for annotation in data["annotations"]:
            annotation |= {"score": 0.8, "keypoint_scores": [0.8] * 4}
        data["annotations"][0] |= {"score": 1, "support": True}
        data["annotations"].pop()

    return world.edit("truth.json", score, "found.json")


def test_results_are_predictions_and_are_never_rewritten(found, client, stored, photos):
    before = found.read_bytes()
    page = client(labels=found)
    review = page.get("api/review").json
    assert review["strips"][0]["scores"] == [1, 0.8, 0.8, 0.8, -1]
    assert page.get("api/project").json["start"] == review["stretches"][0]["at"] == 4
    assert "nothing was found" in page.view(4)["flags"]
    view = page.settle(1)["view"]
    assert (view["label"], view["prediction"][0]["points"][0]["score"]) == (None, 0.8)
    page.save(1, [page.animal(photos[1])])
    assert list(stored("found.labels.json")) == ["images/1.png", "images/2.png"]
    assert "score" not in Path("found.labels.json").read_text()
    assert found.read_bytes() == before


@pytest.mark.parametrize("first", [0, None])
def test_results_open_again_after_a_rename_or_a_replacement(found, client, first):
    page = client(labels=found)
    (before,) = page.status(1)["labels"]["categories"]
    after = before | {"keypoints": ["crimson", *before["keypoints"][1:], "new"]}
    page.post("category", before=before, after=after, sources=[first, 1, 2, 3, None])
    (prediction,) = client(labels=found).view(1)["prediction"]
    assert [bool(point) for point in prediction["points"]] == [
        first == 0,
        True,
        True,
        True,
        False,
    ]


def test_the_next_command_fits_the_labels(photos, client, world):
    def bare_names(data):
        for image in data["images"]:
            image["file_name"] = Path(image["file_name"]).name
        data["annotations"][1]["image_id"] = 1

    Path("images").rename("my $photos")
    Path("found.json").touch()
    world.edit("truth.json", bare_names, "labels.json")
    labels = client("my $photos").status(0)["labels"]
    assert labels["accepted"] == [0, 2, 3, 4]
    assert shlex.split(labels["command"]) == [
        *("posekit", "predict", "my $photos", "--support", "labels.json"),
        *("--images", "my $photos", "--max-instances", "2", "--out", "found-2.json"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("images --labels new.csv", "End the name in .json"),
        ("imagse --labels new.json", "imagse does not exist"),
        ("--labels new.json", "Give the folder or the video"),
        ("images --labels truth.json --keypoints a,b", "other keypoints"),
        ("images --labels new.json --keypoints a,a", "Two keypoints are named 'a'"),
        ("images --labels images/1.png", "is an image"),
        ("images/5.png --labels new.json --review one.json", "none of these pictures"),
    ],
)
def test_bad_input_is_refused(photos, posekit, arguments, message):
    one = {"images": [{"id": 1, "file_name": "images/1.png"}], "annotations": []}
    Path("one.json").write_text(json.dumps(one))
    outcome = posekit("label", *arguments.split(), "--no-browser")
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err
    assert len(read_labels("truth.json").images) == 5
    assert not Path("new.json").exists()
