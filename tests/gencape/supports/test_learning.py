"""Learning from unlabelled pictures, with one or two supports."""

import json
import shutil

import numpy as np
import pytest

from posekit import KeypointPredictor
from posekit.formats import read_labels
from posekit.poses import LabelSet


@pytest.fixture
def load(tiny_dino, supports):
    def load(shots, model="default"):
        predictor = KeypointPredictor.from_pretrained(
            model, backbone=tiny_dino, quality="fast", rotations=1, device="cpu"
        )
        labels = read_labels(supports)
        predictor.set_supports(
            LabelSet(labels.categories, labels.images[:shots], labels.source)
        )
        return predictor

    return load


@pytest.fixture
def folder(cards):
    """Ten cards' paths, boxes and true points."""
    rows = [
        (cards.parent / entry.file_name, [card.box], card.points)
        for entry, card in list(read_labels(cards).instances())[:10]
    ]
    return [list(column) for column in zip(*rows, strict=True)]


def points(predictor, paths, boxes):
    return np.array([own.points for (own,) in predictor.predict_batch(paths, boxes)])


def test_what_is_learnt_ignores_the_order_and_can_be_forgotten(load, folder):
    predictor, (paths, boxes, truth) = load(1), folder
    before, fingerprint = points(predictor, paths, boxes), predictor.fingerprint()
    assert predictor.can_learn and predictor.learn_from(paths, boxes) == 5
    after, learnt = points(predictor, paths, boxes), predictor.fingerprint()
    assert learnt != fingerprint and not np.array_equal(after, before)
    assert np.linalg.norm(after - truth, axis=-1).mean() < 0.05 * 56

    predictor.learn_from(paths[::-1], boxes[::-1])
    assert predictor.fingerprint() == learnt
    assert np.array_equal(points(predictor, paths, boxes), after)

    assert predictor.learn_from([]) == 0 and predictor.fingerprint() == fingerprint
    assert np.array_equal(points(predictor, paths, boxes), before)


def test_new_supports_start_afresh(load, folder, supports):
    predictor, labels = load(2), read_labels(supports)
    fingerprint = predictor.fingerprint()
    assert predictor.learn_from(*folder[:2])
    predictor.set_supports(
        LabelSet(labels.categories, labels.images[:2], labels.source)
    )
    assert predictor.fingerprint() == fingerprint


@pytest.mark.parametrize(("shots", "model"), [(3, "default"), (1, "ridge")])
def test_three_supports_or_ridge_learn_nothing(load, folder, shots, model):
    predictor = load(shots, model)
    fingerprint = predictor.fingerprint()
    assert not predictor.can_learn and predictor.learn_from(*folder[:2]) == 0
    assert predictor.fingerprint() == fingerprint


def test_a_job_gives_the_same_points_whatever_its_files_are_called(
    posekit, world, folder, quick, tmp_path
):
    support = world.write(tmp_path / "one", 1, seed=1)

    def job(name, paths, *options):
        (tmp_path / name).mkdir()
        for number, path in enumerate(paths):
            shutil.copy(path, tmp_path / name / f"{number}.png")
        out = tmp_path / f"{name}.json"
        command = ["predict", tmp_path / name, "--support", support, "--out", out]
        outcome = posekit(*command, *quick, "--rotations", 1, "--no-search", *options)
        assert outcome.code == 0, outcome.err
        found = json.loads(out.read_text())["annotations"]
        return np.array([own["keypoints"] for own in found])

    singly = job("singly", folder[0], "--learn", "--batch-size", 1)
    reverse = job("singly-backwards", folder[0][::-1], "--learn", "--batch-size", 1)
    assert np.array_equal(reverse, singly[::-1])

    learnt = job("forwards", folder[0], "--learn")
    # A picture's place in its batch changes how sums are rounded.
    backwards = job("backwards", folder[0][::-1], "--learn")
    assert np.abs(backwards - learnt[::-1]).max() < 1e-3
    assert np.abs(job("plain", folder[0]) - learnt).max() > 0.1
