"""Drawing predictions over their pictures."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from posekit.poses import Category, Instance

DOUBTFUL = 0.5
"""Points scored below this are drawn as rings."""

_SHIFT = 4  # OpenCV's fixed-point bits, for positions finer than a pixel


def colour(index: int) -> tuple[int, int, int]:
    """Bright RGB colours, of which neighbours in order are far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb(index * 0.381966 % 1, 0.85, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_instances(
    image: np.ndarray, instances: Sequence[Instance], categories: Sequence[Category]
) -> np.ndarray:
    """A copy of the RGB `image` with each one's box, skeleton, points and score."""
    canvas = np.array(image)
    by_id = {category.id: category for category in categories}
    unit = max(max(canvas.shape[:2]) / 700, 0.8)
    line = max(round(unit), 1)
    for instance in instances:  # First, so that no caption hides a point.
        _draw_box(canvas, instance, by_id[instance.category_id], unit)
    for instance in instances:
        category, labelled = by_id[instance.category_id], instance.labelled
        points = [
            (int(x), int(y)) for x, y in np.clip(instance.points, -1e6, 1e6) * 2**_SHIFT
        ]
        for first, second in category.skeleton:
            if labelled[first] and labelled[second]:
                cv2.line(
                    canvas,
                    points[first],
                    points[second],
                    (235, 235, 235),
                    line,
                    cv2.LINE_AA,
                    _SHIFT,
                )
        size = max(instance.box[2:]) if instance.box else 700 * unit
        radius = np.clip(size / 16 / len(points) ** 0.5, 2 * unit, 5 * unit) * 2**_SHIFT
        for k in np.flatnonzero(labelled).tolist():
            sure = instance.scores is None or instance.scores[k] >= DOUBTFUL
            for ink, width in (
                ((0, 0, 0), line + 2),
                (colour(k), -1 if sure else line),
            ):
                cv2.circle(
                    canvas, points[k], int(radius), ink, width, cv2.LINE_AA, _SHIFT
                )
    return canvas


def _draw_box(
    canvas: np.ndarray, instance: Instance, category: Category, unit: float
) -> None:
    if instance.box is None:
        return
    left, top, width, height = (
        round(float(np.clip(v, -1e6, 1e6))) for v in instance.box
    )
    ink, line = colour(instance.track_id or 1), max(round(unit), 1)
    cv2.rectangle(canvas, (left, top), (left + width, top + height), ink, line)
    words = [category.name[:40].encode("ascii", "replace").decode()]
    words += [] if instance.track_id is None else [f"#{instance.track_id}"]
    words += [] if instance.score is None else [f"{instance.score:.2f}"]
    text, font = " ".join(words), cv2.FONT_HERSHEY_SIMPLEX
    (across, up), below = cv2.getTextSize(text, font, 0.5 * unit, line)
    x, y = max(min(left, canvas.shape[1] - across), 0), max(top, up + below + 2)
    cv2.rectangle(canvas, (x, y - up - below - 2), (x + across, y), ink, -1)
    cv2.putText(
        canvas, text, (x, y - below), font, 0.5 * unit, (0, 0, 0), line, cv2.LINE_AA
    )
