"""The rounds of training, with the dot engine in place of trained networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fixtures.bugs import BUG, DotEngine, dot_tracker, picture, pose, walk

from posekit.errors import PosekitError
from posekit.formats import read_labels
from posekit.gencape.predictor import KeypointPredictor
from posekit.io.output import Output
from posekit.media.inputs import list_inputs
from posekit.poses import Instance
from posekit.poses.similarity import to_complex
from posekit.tracking.inference.top_down import TopDownPredictor
from posekit.tracking.training import review
from posekit.tracking.training.annotations import Animal, Annotations
from posekit.tracking.training.calibration import fitted_offset
from posekit.tracking.training.data import TrainingData
from posekit.tracking.training.pseudo_labelling import PseudoLabellingRound
from posekit.tracking.training.recipe import TrackerRecipe
from posekit.tracking.training.self_training import SelfTrainingState
from posekit.tracking.training.teacher import Teacher

CPU = torch.device("cpu")


def predictor(**changes):
    config = dot_tracker()[1].config
    config = replace(config, geometries=(replace(config.geometries[0], **changes),))
    return TopDownPredictor(config, DotEngine(config))


@pytest.fixture
def data(bug_job):
    return TrainingData(read_labels(bug_job[1]))


def test_the_held_out_error_is_in_pixels(data):
    assert data.held_out() == [2]
    for example in data.pictures[2]:
        example.instance.points += (3, 4)
    config = predictor().config
    trials = review.trials_on(predictor(), data, [2])
    held = review.summed_up(trials, config, 1, step=9)
    assert dict(held.keypoints) == pytest.approx(
        dict.fromkeys(BUG.keypoint_names, 5), abs=0.5
    )
    assert held.median == pytest.approx(5, abs=0.2)
    assert (held.animals, held.found, held.near) == (2, 2, 0)


@pytest.mark.parametrize(("degrees", "turning"), [(0, []), (15, []), (135, [0])])
def test_unlabelled_pictures_reveal_other_headings(degrees, turning):
    pictures = [
        picture([("dim", pose(70, 60, angle))]) for angle in (0, degrees, degrees)
    ]
    assert review.turning_categories(predictor(turns=False), pictures) == turning


def test_an_unlabelled_animal_is_not_taken_for_background():
    (_, first), (_, second) = bugs = walk(5)
    annotations = Annotations([Animal(0, to_complex(first), np.ones(3))])
    annotations = review.with_detections(predictor(), picture(bugs), annotations)
    (unsure,) = annotations.unsure
    assert abs(unsure.centre - to_complex(second[1])) < 1
    assert annotations.hard_negatives == []


def test_pseudo_labels_claim_a_whole_picture_only_with_every_animal():
    both, _ = review.pseudo_label(predictor(), picture(walk(5)))
    one, _ = review.pseudo_label(predictor(), picture(walk(5)[:1]))
    assert (len(both.animals), both.complete) == (2, True)
    assert (len(one.animals), one.complete) == (1, False)
    assert abs(one.animals[0].points - to_complex(walk(5)[0][1])).max() < 0.5


@pytest.mark.parametrize(("other", "apart"), [("dim", True), ("bright", False)])
def test_look_alikes_are_not_told_apart(other, apart):
    frame = picture([("bright", pose(40, 60)), (other, pose(120, 60))])
    assert review.told_apart([review.pseudo_label(predictor(), frame)[1]]) == [apart]


def test_the_state_is_read_as_it_was_written(tmp_path, bug_run):
    annotations, _ = review.pseudo_label(predictor(count=1), picture(walk(5)))
    state = SelfTrainingState.empty()
    state.pseudo_labels[7] = annotations
    state.write(Output(tmp_path / "lessons.json"))
    read = SelfTrainingState.read(tmp_path / "lessons.json").pseudo_labels[7]
    assert read.unsure == annotations.unsure != []
    assert (read.animals[0].points == annotations.animals[0].points).all()
    assert SelfTrainingState.read(bug_run / "lessons.json").held_out.found == 2
    (tmp_path / "lessons.json").write_text('{"format_version": 1, "answers": 3}')
    with pytest.raises(PosekitError, match=r"'reviews' is missing.* --overwrite"):
        SelfTrainingState.read(tmp_path / "lessons.json")


class FewShot:
    """Answers with set points and scores, and remembers its supports."""

    def __init__(self, points, scores):
        self.answer = Instance(points, [2, 2, 2], scores=np.array(scores))

    def set_supports(self, labels, flip_pairs):
        self.frames = {entry.frame for entry in labels.images}

    def predict(self, image, boxes, category):
        return [self.answer]


def teacher_with(model, data, monkeypatch):
    monkeypatch.setattr(KeypointPredictor, "from_pretrained", lambda _, device: model)
    return Teacher(data, predictor().config, CPU)


def test_the_teacher_is_tried_on_labels_that_it_has_not_seen(data, monkeypatch):
    model = FewShot(walk(18)[0][1], [1, 1, 1])  # Right for one of the two bugs.
    assert teacher_with(model, data, monkeypatch).evaluate([2]) == 0.5
    assert model.frames == {0, 9, 27, 36}


def test_the_teacher_moves_only_points_that_it_is_sure_are_wrong(data, monkeypatch):
    frame = picture([("dim", pose(70, 60))])
    annotations, (pred,) = review.pseudo_label(predictor(), frame)
    model = FewShot(
        pose(70, 60) + np.array([[9, 0], [9, 0], [0.5, 0]]), [0.9, 0.1, 0.9]
    )
    teacher = teacher_with(model, data, monkeypatch)
    points = teacher.correct(frame, annotations.animals[0], pred).points
    np.testing.assert_allclose(points.real, [79, 70, 70], atol=0.2)


def test_training_does_without_a_teacher_that_will_not_load(
    data, bug_job, monkeypatch, caplog
):
    def refuse(name, device):
        raise PosekitError("The hub is out of reach.")

    monkeypatch.setattr(KeypointPredictor, "from_pretrained", refuse)
    data.inputs, state = list_inputs([bug_job[0]]), SelfTrainingState.empty()
    recipe = TrackerRecipe(teacher="always", extra_labels=2)
    PseudoLabellingRound(predictor(), data, state, recipe, CPU).pseudo_label()
    assert (len(state.pseudo_labels), state.taught) == (1, 0)
    assert "The hub is out of reach." in caplog.text


def test_only_a_keypoint_that_is_wrong_on_held_out_labels_loses_its_scores(data):
    for picture_ in data.pictures:
        for example in picture_:
            example.instance.points[2] += (4, 0)
    trials = review.trials_on(predictor(), data, range(5))
    (geometry,) = review.calibrated(predictor().config, trials).geometries
    head, body, tail = geometry.calibrated(np.full(3, 0.9))
    assert min(head, body) > 0.8 and tail < 0.5


def test_much_evidence_makes_a_score_the_share_that_is_right():
    offset = fitted_offset(np.full(1000, 0.9), np.arange(1000) < 300)
    geometry = replace(predictor().config.geometries[0], calibration=(offset,) * 3)
    assert geometry.calibrated(np.array([0, 0.9, 1])) == pytest.approx(
        [0, 0.3, 1], abs=0.01
    )
