"""Which way a person faces, from their shoulders and hips.

The face is no guide: estimators place a confident nose on the back of a head.
"""

from typing import Literal

from posekit.poses import Instance
from posekit.poses.coco17 import INDEX

View = Literal["front", "side", "back"]
VIEWS: tuple[View, ...] = ("front", "side", "back")

_TORSO = [
    INDEX[name] for name in ("left_shoulder", "right_shoulder", "left_hip", "right_hip")
]
# A person square to the camera has a frontness of about 0.55.
_SQUARE_FROM, _SIDE_UP_TO = 0.3, 0.2
# Past this the torso points at the camera, and noise decides its direction.
_FORESHORTENED = 2.0


def frontness(person: Instance) -> float | None:
    """The mean signed width of shoulders and hips, over the torso's length.

    Positive from the front and negative from behind. Widths are taken across the
    spine, so a person who lies down or does a handstand keeps their value.

    Returns:
        None if a shoulder or hip is unlabelled, or the torso is seen end on.
    """
    if not person.labelled[_TORSO].all():
        return None
    left_shoulder, right_shoulder, left_hip, right_hip = person.points[_TORSO]
    across = (left_shoulder - right_shoulder + left_hip - right_hip) / 2
    down = (left_hip + right_hip - left_shoulder - right_shoulder) / 2
    area = across[0] * down[1] - across[1] * down[0]
    if not abs(area) < _FORESHORTENED * (down @ down):
        return None
    return float(area / (down @ down))


def view_at(value: float, square_from: float = _SQUARE_FROM) -> View | None:
    """The view at a frontness; None in the bands between two views."""
    if abs(value) >= square_from:
        return "front" if value > 0 else "back"
    return "side" if abs(value) <= _SIDE_UP_TO else None


def view_of(person: Instance) -> View | None:
    """The view of a COCO-17 person, or None where their torso does not settle it."""
    value = frontness(person)
    return None if value is None else view_at(value)
