import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from posekit import KeypointPredictor, PosekitError
from posekit.formats import LABEL_FORMATS, read_labels
from posekit.io.output import Output
from posekit.media.video import count_frames, video_info
from posekit.media.video_writer import VideoWriter

# TPS has one category and no names, and has tests of its own.
NAMING = [name for name in LABEL_FORMATS if name != "tps"]


@pytest.fixture
def predict(posekit, supports, quick, tmp_path):
    def run(*arguments, code=0, support=supports, out=tmp_path / "found.json"):
        outcome = posekit(
            "predict",
            *arguments,
            "--support",
            support,
            "--out",
            out,
            "--rotations",
            1,
            *quick,
        )
        assert outcome.code == code, outcome.err
        return outcome

    return run


@pytest.fixture
def found(tmp_path):
    return lambda: json.loads((tmp_path / "found.json").read_text())


def test_boxes_give_ids_and_their_keypoints_are_never_read(
    predict, found, world, cards, tmp_path
):
    def blind(data):
        for annotation in data["annotations"]:
            annotation["keypoints"] = "none"

    predict(
        "--boxes",
        world.edit(cards, blind, "blind.json"),
        "--overlay",
        tmp_path / "drawn",
    )
    truth, answers = world.points(cards), world.points(tmp_path / "found.json")
    assert answers.keys() == truth.keys()
    assert np.mean([np.abs(answers[i] - truth[i]) for i in truth]) < 1
    assert {"keypoint_scores", "score", "bbox", "category_id"} <= found()[
        "annotations"
    ][0].keys()
    assert len(list((tmp_path / "drawn").iterdir())) == 24


def test_a_keypoint_uses_the_shots_that_label_it(
    predict, world, cards, supports, tmp_path
):
    def sparse(data):
        for number, annotation in enumerate(data["annotations"]):
            annotation["keypoints"][9:] = [0, 0, 0]
            if number:
                annotation["keypoints"][:3] = [0, 0, 0]

    predict(
        cards.parent / "images/1.png",
        "--boxes",
        cards,
        support=world.edit(supports, sparse),
    )
    (answer,) = world.points(tmp_path / "found.json").values()
    assert answer[:3] == pytest.approx(world.points(cards)[101][:3], abs=3)
    assert answer[3].tolist() == [0, 0, 0]


def test_a_support_with_swapped_labels_is_named(predict, world, cards, tmp_path):
    def swap(data):
        points = data["annotations"][4]["keypoints"]
        points[:6] = points[3:6] + points[:3]

    labels = world.edit(world.write(tmp_path / "eight", 8), swap)
    outcome = predict(cards.parent / "images/1.png", "--no-search", support=labels)
    assert "leave-one-out error" in outcome.out
    assert (
        outcome.err.count("disagrees") == 1
        and "5.png disagrees with the others on red, green" in outcome.err
    )


def test_a_broken_image_is_named_and_the_rest_done(predict, found, cards, tmp_path):
    names = ("a/same.PNG", "b/same.PNG", "b/żółw.png")
    for name in names:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(cards.parent / "images/1.png", tmp_path / "in" / name)
    (tmp_path / "in/broken.jpg").write_text("not an image")
    outcome = predict(
        tmp_path / "in", "--no-search", "--overlay", tmp_path / "drawn", code=1
    )
    assert "broken.jpg" in outcome.err
    assert [tmp_path / i["file_name"] for i in found()["images"]] == [
        tmp_path / "in" / n for n in names
    ]
    assert len(list((tmp_path / "drawn").iterdir())) == 3


def test_min_score_unlabels_doubtful_points(predict, found, cards):
    predict("--boxes", cards)
    scores = np.array([a["keypoint_scores"] for a in found()["annotations"]])
    least = float(np.median(scores)) + 1e-5
    predict("--boxes", cards, "--min-score", least, "--overwrite")
    flags = np.array([a["keypoints"][2::3] for a in found()["annotations"]])
    assert ((flags > 0) == (scores >= least)).all() and 0 < flags.mean() < 2


def test_an_interrupted_job_redoes_nothing(
    predict, found, cards, tmp_path, monkeypatch
):
    predict("--boxes", cards, "--batch-size", 4)
    whole, answer, asked = found(), KeypointPredictor.predict_batch, []
    (tmp_path / "found.json").unlink()

    def failing(self, images, boxes, **options):
        asked.extend(images)
        if len(asked) == 12:
            raise PosekitError("Power cut.")
        return answer(self, images, boxes, **options)

    monkeypatch.setattr(KeypointPredictor, "predict_batch", failing)
    predict("--boxes", cards, "--batch-size", 4, code=2)
    assert not (tmp_path / "found.json").exists()
    assert "8 of 24" in predict("--boxes", cards, "--batch-size", 4).out
    assert (len(asked), found()) == (12 + 16, whole)
    assert not (tmp_path / ".found.json.progress").exists()


@pytest.mark.parametrize("format", NAMING)
def test_any_format_comes_back_as_supports(
    predict, found, world, cards, tmp_path, format
):
    names = {
        "deeplabcut": "a.csv",
        "sleap": "a.slp",
        "cvat": "a.xml",
        "labelme": "a",
        "yolo": "a",
    }
    out = tmp_path / names.get(format, "a.json")
    predict(
        *sorted(cards.parent.glob("images/[23].png")),
        "--boxes",
        cards,
        "--to",
        format,
        out=out,
    )
    predict(cards.parent / "images/1.png", "--no-search", support=out)
    (answer,) = world.points(tmp_path / "found.json").values()
    order = [found()["categories"][0]["keypoints"].index(name) for name in world.names]
    assert answer[order] == pytest.approx(world.points(cards)[101], abs=5)


def test_the_search_finds_each_card_and_nothing_else(predict, found, world, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "in").mkdir()
    image = world.ground(rng, 260, 160)
    Image.fromarray(image).save(tmp_path / "in/a-empty.png")
    truth = [
        world.draw(image, rng, centre, size)[0]
        for centre, size in [((60, 60), 70), ((190, 100), 90)]
    ]
    Image.fromarray(image).save(tmp_path / "in/b-two.png")
    predict(tmp_path / "in", "--max-instances", "auto")
    assert [a["image_id"] for a in found()["annotations"]] == [2, 2]
    answers = sorted(
        world.points(tmp_path / "found.json").values(), key=lambda p: p[0, 0]
    )
    assert np.array(answers)[..., :2] == pytest.approx(np.array(truth), abs=6)
    predict(
        tmp_path / "in/b-two.png",
        "--max-instances",
        2,
        "--roi",
        "0,0,120,160",
        "--overwrite",
    )
    (answer,) = world.points(tmp_path / "found.json").values()
    assert answer[:, :2] == pytest.approx(truth[0], abs=6)


def test_a_video_gets_tracks_a_table_an_overlay_and_frames(
    predict, found, world, tmp_path
):
    rng = np.random.default_rng(0)
    with VideoWriter(Output(tmp_path / "clip.mp4"), fps=10) as video:
        for time in range(8):
            image = world.ground(rng, 240, 200)
            for centre in ((50 + 18 * time, 50), (190 - 18 * time, 150)):
                world.draw(image, rng, centre, 70, jitter=0)
            video.write(image)
    predict(
        tmp_path / "clip.mp4",
        "--max-instances",
        2,
        "--every",
        2,
        "--smooth",
        1,
        "--table",
        tmp_path / "t.csv",
        "--overlay",
        tmp_path / "drawn",
        "--save-frames",
        tmp_path / "frames",
        "--report",
        tmp_path / "r.html",
    )
    tracks = {}
    for annotation in found()["annotations"]:
        tracks.setdefault(annotation["track_id"], []).append(
            (annotation["frame"], *annotation["keypoints"][:2])
        )
    upper, lower = sorted(tracks.values(), key=lambda rows: rows[0][2])
    assert np.array(upper) == pytest.approx(
        np.array([(t, 32.5 + 18 * t, 32.5) for t in (0, 2, 4, 6)]), abs=5
    )
    assert np.array(lower)[:, 2] == pytest.approx([132.5] * 4, abs=5)
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows[3][1:4] == ["x", "y", "likelihood"] and [
        row[0] for row in rows[4:]
    ] == list("01234567")
    drawn = tmp_path / "drawn/clip_overlay.mp4"
    assert (count_frames(drawn)[0], video_info(drawn).fps) == (4, 5)
    assert (
        read_labels(tmp_path / "found.json")
        .images[1]
        .file_name.endswith("frames/clip_000002.png")
    )


def test_labels_and_inputs_are_never_replaced(predict, cards, supports, tmp_path):
    before = supports.read_bytes()
    assert (
        "is an input"
        in predict("--boxes", cards, "--overwrite", out=supports, code=2).err
    )
    (tmp_path / "found.json").write_text("mine")
    assert "--overwrite" in predict("--boxes", cards, code=2).err
    assert (supports.read_bytes(), (tmp_path / "found.json").read_text()) == (
        before,
        "mine",
    )
    folder = cards.parent / "images"
    assert (
        "mix them with the inputs"
        in predict(folder, "--overlay", folder, "--overwrite", code=2).err
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Give an image"),
        (["nowhere.jpg"], "nowhere.jpg does not exist"),
        (["--roi", "1,2,3"], "LEFT,TOP,WIDTH,HEIGHT"),
        (["--max-instances", "0"], "'auto' or a number"),
        (["--no-search", "--max-instances", "2"], "steer the search"),
        (["--boxes", "boxes.json", "--every", "2"], "drop --every"),
        (["--table", "a.csv", "--report", "a.csv"], "different names"),
        (["--table", "."], "is a folder"),
        (["--overlay", __file__], "not a writable folder"),
    ],
)
def test_refusals(predict, tmp_path, arguments, cause):
    assert cause in predict(*arguments, code=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["supports"]


def test_a_tracker_serves_as_the_model(posekit, bug_job, bug_run, found, tmp_path):
    video, labels = bug_job
    out = ["--out", tmp_path / "found.json", "--overwrite"]
    assert "--support" in posekit("predict", video, *out).err
    command = ["predict", "--model", bug_run, *out]
    assert "no use for --quality" in posekit(*command, "--quality", "fast").err
    assert posekit(*command, video, "--end", 3).code == 0
    assert sorted((a["frame"], a["track_name"]) for a in found()["annotations"]) == [
        (frame, name) for frame in range(3) for name in ("bright", "dim")
    ]
    boxes = shutil.move(tmp_path / "found.json", tmp_path / "boxes.json")
    assert posekit(*command, "--boxes", boxes, "--support", labels).code == 0
    assert ["support" in a for a in found()["annotations"]] == [True] * 2 + [False] * 4


def test_the_library_asks_for_supports_first(tiny_dino, supports):
    predictor = KeypointPredictor.from_pretrained(
        backbone=str(tiny_dino), quality="fast"
    )
    with pytest.raises(PosekitError, match="set_supports"):
        predictor.predict(np.zeros((8, 8, 3), np.uint8))
    predictor.set_supports(supports)
    with pytest.raises(PosekitError, match="uint8 RGB"):
        predictor.predict(np.zeros((8, 8)))


def test_a_turned_query_chooses_a_turned_view(world, tiny_dino, supports, cards):
    predictor = KeypointPredictor.from_pretrained(
        backbone=str(tiny_dino), quality="fast"
    )
    predictor.set_supports(supports)
    image = np.asarray(Image.open(cards.parent / "images/1.png"))[::-1, ::-1].copy()
    (instance,) = predictor.predict(image)
    assert instance.points == pytest.approx(
        (95, 79) - world.points(cards)[101][:, :2], abs=4
    )


def test_a_real_face_is_found_on_another_person_and_a_cat(pretrained, root):
    pretrained.set_supports(root / "examples/faces/labels.json")
    # The eyes, read off the photographs (model-labelled).
    # On a cat the model leans on the human shape, and says that it is less precise.
    for name, expected, within, error in [
        ("grace_hopper", [(223, 191), (304, 188)], 7, 6),
        ("cat", [(170, 114), (318, 135)], 30, 15),
    ]:
        photo = root / f"examples/faces/photos/{name}.jpg"
        (face,) = pretrained.predict(photo, min_match=0 if name == "cat" else None)
        assert face.points[:2] == pytest.approx(np.array(expected), abs=within)
        assert error / 2 < face.errors[:2].mean() < error * 2
    assert pretrained.predict(np.full((200, 300, 3), 140, np.uint8)) == []
