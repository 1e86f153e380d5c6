"""Which frames of a turning person clearly show the front, a side or the back."""

import numpy as np

from posekit.people.facing import View, frontness, view_at
from posekit.poses import Instance

# An estimator can swap left and right for a third of a second on end.
_SMOOTHING_RADIUS = 15
# A real turn changes the frontness by less than 0.1 a frame.
_MAX_STEP = 0.2
# Of the person's own width, so that a front or a back is turned by 37 degrees at most.
_SQUARE = 0.8
_LEAST_SQUARE = 0.4  # for a clip in which they never face the camera


def sort_frames(people: dict[int, Instance]) -> dict[int, View]:
    """The view of each frame, by number, that clearly has one.

    A frame is kept only if its own pose agrees with the median of its neighbours',
    and does not jump. Otherwise its pose is wrong, and would make a false reference.
    """
    values = {number: frontness(person) for number, person in sorted(people.items())}
    known = {number: value for number, value in values.items() if value is not None}
    widest = np.quantile(np.abs([*known.values()] or [0]), 0.9)
    square, views = max(_SQUARE * widest, _LEAST_SQUARE), {}
    for number, value in known.items():
        window = range(number - _SMOOTHING_RADIUS, number + _SMOOTHING_RADIUS + 1)
        smooth = float(np.median([known[near] for near in window if near in known]))
        step = max(abs(known.get(number + side, value) - value) for side in (-1, 1))
        view = view_at(value, square)
        if view and view == view_at(smooth) and step <= _MAX_STEP:
            views[number] = view
    return views
