"""Objects at any heading: turned crops, and the second look."""

import cv2
import numpy as np
import pytest

from posekit import KeypointPredictor, PosekitError
from posekit.formats import read_labels
from posekit.gencape.engine import FewShotEngine
from posekit.gencape.heads.turns import turned
from posekit.media.images import read_image
from posekit.poses.crop import Crop


def test_a_diagonal_stick_keeps_both_ends_in_its_turned_crop():
    ends, crop = np.array([[10.0, 10], [90, 90]]), Crop.around((10, 10, 80, 80))
    new = turned(crop, 45, ends)
    assert new.size == pytest.approx(crop.size * 2**0.5)
    assert sorted(np.ptp(new.to_crop(ends), axis=0)) == pytest.approx([0, 0.8])
    assert turned(crop, 90, ends).size == crop.size


@pytest.fixture(scope="module")
def faces(root):
    """The real model, its one support's picture, and that picture's keypoints."""
    labels = root / "examples/faces/labels.json"
    try:
        predictor = KeypointPredictor.from_pretrained(quality="fast", device="cpu")
    except PosekitError as error:
        pytest.skip(f"needs facebook/dinov2-small: {error}")
    predictor.set_supports(labels)
    entry, face = next(iter(read_labels(labels).instances()))
    return predictor, read_image(labels.parent / entry.file_name), face


@pytest.mark.parametrize("in_doubt", [False, True])
@pytest.mark.parametrize("angle", [0, 45, 140, -50])
def test_a_face_is_found_at_any_heading_and_only_a_doubtful_slant_costs_two_crops(
    faces, monkeypatch, angle, in_doubt
):
    if in_doubt:
        monkeypatch.setattr("posekit.gencape.heads.refined.second_pass._SURE", 1.0)
    predictor, image, face = faces
    left, top, width, height = face.box_or_extent()
    centre, size = np.array([left + width / 2, top + height / 2]), max(width, height)
    matrix = cv2.getRotationMatrix2D(centre, angle, 1)
    image = cv2.warpAffine(image, matrix, image.shape[1::-1])
    truth = np.c_[face.points, np.ones(len(face.points))] @ matrix.T
    encoded, encode = [], FewShotEngine.encode

    def counted(self, pixels, **options):
        encoded.extend(pixels)
        return encode(self, pixels, **options)

    monkeypatch.setattr(FewShotEngine, "encode", counted)
    (found,) = predictor.predict(image, [(*(centre - size / 2), size, size)])
    assert len(encoded) == 1 + (in_doubt and angle != 0)
    errors = np.linalg.norm(found.points - truth, axis=1)[face.labelled] / size
    assert np.median(errors) < 0.025 and errors.max() < 0.1
