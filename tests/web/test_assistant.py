"""What the model is asked, and when."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from posekit.io.output import Output
from posekit.media.video_writer import VideoWriter
from posekit.web import predicting
from posekit.web.choosing import Chooser, spread

NAMES = ["red", "green", "blue", "yellow"]


def places(animal):
    return np.array([(point["x"], point["y"]) for point in animal["points"]])


def test_the_next_picture_is_predicted_before_it_is_opened(photos, client, dot_finder):
    page = client("images", keypoints=NAMES)
    assert page.settle(0)["view"]["prediction"] is None
    page.save(0, [page.animal(photos[0])])
    page.save(1, draft=[page.animal(photos[1])])
    useful = page.settle(0)["useful"]
    assert [Path(e.file_name).name for e in dot_finder.supports.images] == ["1.png"]
    assert useful not in (0, 1)
    assert_allclose(
        places(page.view(useful)["prediction"][0])[:3], photos[useful][:3], atol=1
    )


def test_the_newest_labels_are_the_supports(photos, client, dot_finder, monkeypatch):
    monkeypatch.setattr(predicting, "MOST_SUPPORTS", 2)
    page = client("images", labels="truth.json")
    page.save(0, [page.animal(photos[0] + 1)])
    page.settle(0)
    names = [Path(entry.file_name).name for entry in dot_finder.supports.images]
    assert names == ["5.png", "1.png"]


def test_the_search_follows_what_was_accepted(photos, client, dot_finder):
    page = client("images", keypoints=NAMES)
    page.save(0, [page.animal(photos[0]), page.animal(photos[1])])
    page.settle(2)
    assert dot_finder.calls[-1] == {"max_instances": 2, "min_match": 0}
    page.save(1, [])
    page.settle(2)
    assert dot_finder.calls[-1] == {"max_instances": 2, "min_match": None}


def test_a_prediction_leaves_out_what_is_left_out_in_such_poses(photos, client):
    page = client("images", keypoints=NAMES)
    upright = page.animal(photos[0])
    turned = [page.animal(80 - photos[index]) for index in (1, 2)]
    upright["points"][0] = turned[0]["points"][1] = turned[1]["points"][1] = None
    for index, animal in enumerate([upright, *turned]):
        page.save(index, [animal])
    (prediction,) = page.settle(3)["view"]["prediction"]
    assert [bool(point) for point in prediction["points"]] == [False, True, True, True]
    with page.assistant.working():
        asked = page.post("predict", at=3, category=1, box=None).json
    assert all(asked["instances"][0]["points"])


def test_a_prediction_takes_its_track_from_a_frame_nearby(photos, client, world):
    rng = np.random.default_rng(0)
    frame = world.ground(rng, 192, 96)
    points, _ = world.draw(frame, rng, (48, 48), 60)
    with VideoWriter(Output("clip.mp4")) as video:
        for _ in range(40):
            video.write(frame)
    page = client("clip.mp4", keypoints=NAMES)
    page.save(
        0,
        [
            page.animal(np.add(points, (96, 0)), track="b"),
            page.animal(points, track="a"),
        ],
    )
    status = page.settle(3)
    assert status["view"]["prediction"][0]["track"] == "a"
    assert status["labels"]["command"].startswith("posekit track clip.mp4")
    assert page.settle(39)["view"]["prediction"][0]["track"] is None


def test_an_unreadable_picture_stops_nothing(photos, client):
    Path("images/3.png").write_bytes(b"not a picture")
    page = client("images", keypoints=NAMES)
    page.save(0, [page.animal(photos[0])])
    assert "3.png is damaged" in page.get("pictures/2").json["error"]
    assert page.settle(2)["model"]["state"] == "ready"
    assert page.settle(3)["view"]["prediction"]


def test_the_choice_is_the_largest_kind_that_is_not_labelled():
    kinds = np.array([0] * 10 + [1] * 3 + [2] * 7)
    looks = np.eye(3)[kinds] + np.random.default_rng(0).normal(0, 0.01, (20, 3))
    chooser, labelled = Chooser(20), [0]
    while chooser.compare_one(looks.__getitem__):
        pass
    for _ in range(2):
        while chooser.choose(labelled, labelled, looks.__getitem__):
            pass
        labelled.append(chooser.choice(labelled))
    assert kinds[labelled].tolist() == [0, 2, 1]


@pytest.mark.parametrize("total", [1, 7, 150, 5000])
def test_a_sample_is_distinct_and_starts_far_apart(total):
    sample = spread(total, 150)
    assert len(set(sample)) == min(total, 150)
    assert set(sample) <= set(range(total))
    assert total < 8 or np.diff(sorted(sample[:5])).min() > total / 10


def test_the_real_model_predicts_with_one_fit(photos, client, tiny_dino, monkeypatch):
    from posekit import KeypointPredictor

    page = client("images", labels="truth.json")
    page.save(4)
    model = KeypointPredictor.from_pretrained(
        backbone=tiny_dino, quality="fast", rotations=1, device="cpu"
    )
    fits, fit = [], model.engine.fit
    monkeypatch.setattr(model.engine, "fit", lambda *a: fits.append(a) or fit(*a))
    predictor = predicting.page_predictor(model, page.project)
    assert predictor.learn()
    (animal,) = predictor.search(4, predictor.pixels(4))
    assert_allclose(places(animal.model_dump()), photos[4], atol=6)
    assert len(fits) == 1
    (check,) = predictor.check()
    assert check["supports"] == 4
    assert 0 < check["pixels"] < 6
    assert predictor.embed(4).ndim == 1
    page.save(4, [page.animal(photos[4])])
    predictor.learn()
    assert predictor.check()[0]["supports"] == 5
