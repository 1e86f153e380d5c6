import json

import numpy as np
import pytest

from posekit.people.facing import frontness, view_of
from posekit.poses import Instance


def person(yaw, roll=0.0, torso=100.0):
    """Shoulders 70 and hips 40 wide, turned by `yaw` and tilted by `roll` degrees."""
    points = np.zeros((17, 2))
    half = np.cos(np.radians(yaw))
    points[[5, 6]] = [(35 * half, 0), (-35 * half, 0)]
    points[[11, 12]] = [(20 * half, torso), (-20 * half, torso)]
    cos, sin = np.cos(np.radians(roll)), np.sin(np.radians(roll))
    return Instance(points @ [[cos, sin], [-sin, cos]] + 300, np.full(17, 2))


@pytest.mark.parametrize("roll", [0, 90, 180, 250])
@pytest.mark.parametrize(
    ("yaw", "view"),
    [(0, "front"), (50, "front"), (63, None), (80, "side"), (100, "side"),
     (117, None), (130, "back"), (180, "back")],
)  # fmt: skip
def test_the_view_follows_the_turn_at_any_tilt(yaw, view, roll):
    assert view_of(person(yaw, roll)) == view


def test_frontness_is_width_over_length():
    assert frontness(person(180)) == pytest.approx(-0.55)


@pytest.mark.parametrize("torso", [0, 10])
def test_a_torso_seen_end_on_has_no_view(torso):
    assert view_of(person(0, torso=torso)) is None


def test_a_missing_hip_gives_no_view():
    cropped = person(180)
    cropped.visibility[12] = 0
    assert view_of(cropped) is None


def test_no_coco_person_with_a_whole_face_is_called_a_back(shared):
    labels = json.loads((shared / "people/annotations.json").read_text())
    rows = [np.reshape(a["keypoints"], (17, 3)) for a in labels["annotations"]]
    views = [view_of(Instance(r[:, :2], r[:, 2])) for r in rows if r[:3, 2].all()]
    assert views.count("front") > 70
    assert "back" not in views
