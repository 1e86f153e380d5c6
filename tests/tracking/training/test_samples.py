import numpy as np
from fixtures.bugs import LENGTH, dot_tracker, picture, pose
from hypothesis import given, settings
from hypothesis import strategies as st

from posekit.formats import read_labels
from posekit.poses import Category
from posekit.poses.similarity import to_complex
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.training.anatomy import Pose, crop_layout, learn_geometry
from posekit.tracking.training.annotations import Animal, Annotations, TrainingImage
from posekit.tracking.training.data import TrainingData
from posekit.tracking.training.recipe import TrackerRecipe
from posekit.tracking.training.samples import TrackerSamples


def drawn(config, image, animals, count, **recipe):
    image = TrainingImage(config, image, Annotations(animals), given=True)
    samples = TrackerSamples(config, TrackerRecipe(**recipe), [image])
    return [samples.draw(0, np.random.default_rng(seed)) for seed in range(count)]


def test_labels_lie_on_what_they_mark_and_the_centroid_model_learns_the_heading():
    points = pose(150, 110, 70, 3 * LENGTH)  # So large that its image is shrunk.
    image = picture([("bright", points)], (240, 300))
    animal = Animal(0, to_complex(points), np.ones(3))
    samples = drawn(dot_tracker()[1].config, image, [animal], 30, paste=0.0, cover=0.0)
    assert 0 < sum(not crop["classes"][0] for crop, _ in samples) < 10
    headings = 0
    for crop, patch in samples:
        for channel in np.flatnonzero(crop["weights"]):
            x, y = crop["points"][channel].round().astype(int)
            assert crop["crops"][y, x, channel] > 100
        if patch["centres"].max() > 0.5:
            row, column = np.unravel_index(patch["centres"].argmax(), (20, 20))
            cos, sin, growth = patch["axes"][:, row, column]
            head = (
                4 * complex(column, row)
                + 1.5
                + 1.5j
                - 14j * complex(cos, sin) * np.exp(growth)
            )
            if 3 < min(head.real, head.imag) < max(head.real, head.imag) < 76:
                x, y = round(head.real), round(head.imag)
                headings += (
                    patch["patches"][y - 2 : y + 3, x - 2 : x + 3, 0].max() > 100
                )
    assert headings >= 15


def test_a_point_counts_as_shown_just_if_nothing_covers_it(monkeypatch):
    monkeypatch.setattr(
        "posekit.tracking.training.covers._surface", lambda scene, _: 0 * scene
    )
    points = pose(80, 64, 70)
    animal = Animal(0, to_complex(points), np.ones(3))
    config, image = dot_tracker()[1].config, picture([("bright", points)])
    samples = drawn(config, image, [animal], 80, paste=0.0, augment=0.0, cover=1.0)
    brightness = {0: [], 1: []}
    for crop, _ in samples:
        for channel in np.flatnonzero(crop["weights"]):
            x, y = crop["points"][channel].round().astype(int)
            brightness[crop["classes"][1 + channel]].append(
                crop["crops"][y, x, channel]
            )
    assert min(map(len, brightness.values())) > 50
    assert max(brightness[0]) < 160 and min(brightness[1]) > 90


def test_a_person_s_marks_say_which_points_do_not_show(bug_job):
    data = TrainingData(read_labels(bug_job[1]))
    data.pictures[0][0].instance.visibility[:] = 2, 1, 0
    data.pictures[0][1].instance.visibility[:] = 1  # As some tools flag every point.
    marked, plain = data.annotations(0).animals
    assert plain.shown.all()
    samples = drawn(dot_tracker()[1].config, data.load(0), [marked], 8, cover=0.0)
    crops = [crop for crop, _ in samples if crop["classes"][0]]
    assert crops
    for crop in crops:
        assert crop["classes"][1:4].tolist() == [1, 0, 0]
        assert crop["class_weights"][1:4].all()
        assert crop["weights"][0] > crop["weights"][1] > crop["weights"][2] == 0


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    keypoints=st.integers(1, 6),
    animals=st.integers(1, 4),
    spread=st.sampled_from([0, 1, 30, 400]),
    missing=st.sampled_from([0, 0.7]),
    turns=st.sampled_from([None, True, False]),
    seed=st.integers(0, 1000),
)
def test_any_labels_give_a_config_and_finite_samples(
    keypoints, animals, spread, missing, turns, seed
):
    rng, poses = np.random.default_rng(seed), []
    for _ in range(animals):
        labelled = rng.random(keypoints) >= missing
        labelled[rng.integers(keypoints)] = True
        points = 50 + 40j + spread * to_complex(rng.normal(size=(keypoints, 2))).round()
        poses.append(Pose(points * labelled, labelled))
    flip = (
        [1, 0, *range(2, keypoints)] if keypoints > 1 and seed % 2 else range(keypoints)
    )
    category = Category(1, "thing", tuple("abcdef"[:keypoints]))
    geometry = learn_geometry(category, poses, flip, 20.0, turns=turns)
    crop, geometries = crop_layout([geometry], [poses], 48)
    assert max(crop) <= 96
    assert geometry.known[np.any([own.labelled for own in poses], axis=0)].all()
    image = rng.integers(0, 255, (80, 100, 3), np.uint8)
    labels = [Animal(0, own.points, 1.0 * own.labelled) for own in poses]
    for sample in drawn(ModelConfig(tuple(geometries), crop), image, labels, 3):
        assert all(np.isfinite(v).all() for part in sample for v in part.values())
