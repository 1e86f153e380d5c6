"""The scorer of examples/figures, on which the documented figures rest."""

import contextlib
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def test_a_render_has_every_order_right_and_its_reverse_none(world, tmp_path):
    world.scenes.write(tmp_path, 1, seed=3, crowd=5)
    people = json.loads((tmp_path / "annotations.json").read_text())["annotations"]
    right = world.score.right_orders(
        Image.open(tmp_path / "images/000000.png"), people, {}
    )
    assert len(people) == 5 and right and all(right)
    for person in people:
        person["depth"] *= -1
    wrong = world.score.right_orders(
        Image.open(tmp_path / "images/000000.png"), people, {}
    )
    assert wrong and not any(wrong)


def test_ap_is_that_of_pycocotools(world, dataset):
    images, model = dataset.parent / "images", world.estimator.load()
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(dataset)
        results = [
            {"image_id": key, "category_id": 1, "keypoints": [*rows.flat], "score": s}
            for key, image in truth.imgs.items()
            for rows, s in world.estimator.estimate(
                model, Image.open(images / image["file_name"])
            )
        ]
        run = COCOeval(truth, truth.loadRes(results), "keypoints")
        run.evaluate()
        run.accumulate()
    wanted = 100 * np.mean(run.eval["precision"][:, :, 0, 0])
    assert 50 < wanted < 100
    assert world.score.score(dataset, images)["ap"] == pytest.approx(wanted, abs=0.05)


def test_a_background_is_right_only_with_both_its_sky_and_its_ground(world, tmp_path):
    world.scenes.write(tmp_path, 3, seed=3, views=["back", "front"])
    data = json.loads((tmp_path / "annotations.json").read_text())
    assert [a["view"] for a in data["annotations"]] == ["back", "front", "back"]
    for image, person in zip(data["images"], data["annotations"], strict=True):
        picture = Image.open(tmp_path / "images" / image["file_name"])
        for place in world.scenes.BACKGROUNDS:
            right = world.score.right_background(picture, [person], place)
            assert right == (place in image["caption"])
        picture.paste(
            (0, 0, 0) if "night" not in image["caption"] else (255, 255, 255),
            (0, 80, 128, 128),
        )
        assert not world.score.right_background(picture, [person], image["caption"])
