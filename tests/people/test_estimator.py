import numpy as np
import pytest

from posekit import PosekitError
from posekit.people.estimator import PoseEstimator

PERSON, CAT = 1, 0


def red_spots(*centres):
    y, x = np.mgrid[:200, :400]
    image = np.zeros((200, 400, 3), np.uint8)
    image[..., 0] = sum(
        255 * np.exp(-((x - cx) ** 2 + (y - cy) ** 2) / 72) for cx, cy in centres
    )
    return image


@pytest.mark.parametrize("experts", [1, 3], ids=["vitpose", "vitpose-plus"])
def test_people_come_left_to_right_in_image_pixels(
    detector_folder, save_vitpose, known_answers, experts
):
    known_answers += [
        (0.75, 0.5, 0.2, 0.8, PERSON, 0.9),
        (0.05, 0.5, 0.3, 0.6, PERSON, 0.6),
        (0.5, 0.5, 0.2, 0.8, CAT, 0.9),
        (0.5, 0.5, 0.2, 0.8, PERSON, 0.2),
    ]
    estimator = PoseEstimator.from_pretrained(
        detector=detector_folder, estimator=save_vitpose(experts=experts), device="cpu"
    )
    left, right = estimator.estimate(red_spots((50, 120), (310, 60)))

    assert left.box == pytest.approx((0, 40, 80, 120), abs=1e-3)
    assert right.box == pytest.approx((260, 20, 80, 160), abs=1e-3)
    assert np.abs(left.points - (50, 120)).max() < 0.5
    assert np.abs(right.points - (310, 60)).max() < 0.5
    assert right.visibility.tolist() == [2] * 16 + [0]
    assert right.score == pytest.approx(0.9 * 16.1 / 17, abs=0.05)


def test_an_image_with_nobody(detector_folder, save_vitpose, known_answers):
    estimator = PoseEstimator.from_pretrained(
        detector=detector_folder, estimator=save_vitpose(), device="cpu"
    )
    assert estimator.estimate(red_spots((50, 50))) == []


def test_an_estimator_of_other_keypoints_is_refused(detector_folder, save_vitpose):
    with pytest.raises(PosekitError, match="16 keypoints, not COCO's 17"):
        PoseEstimator.from_pretrained(
            detector=detector_folder, estimator=save_vitpose(keypoints=16)
        )


def test_missing_weights_are_not_filled_at_random(detector_folder, save_vitpose):
    from safetensors.torch import load_file, save_file

    folder = save_vitpose()
    weights = load_file(folder / "model.safetensors")
    del weights["head.conv.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(PosekitError, match=r"lacks 1 .* head\.conv\.weight"):
        PoseEstimator.from_pretrained(detector=detector_folder, estimator=folder)
