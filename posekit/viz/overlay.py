"""Drawing predictions over their pictures."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

from posekit.poses import Box, Category, Instance
from posekit.poses.crop import Crop

DOUBTFUL = 0.5
"""Points scored below this are drawn as rings, and hidden ones as diamonds."""

_SHIFT = 4  # OpenCV's fixed-point bits, for positions finer than a pixel
_DIAMOND = 1.4 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
_FONT = cv2.FONT_HERSHEY_SIMPLEX

Colour = tuple[int, int, int]
_Corners = tuple[int, int, int, int]  # left, top, right, bottom


def colour(index: int) -> Colour:
    """Bright RGB colours, of which neighbours in order are far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb(index * 0.381966 % 1, 0.85, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def thumbnail(pixels: np.ndarray, crop: Crop, size: int) -> np.ndarray:
    """The (size, size, 3) crop, cut larger and shrunk so that it does not alias."""
    sharp = crop.cut(pixels, size * int(np.clip(crop.size / size, 1, 4)))
    return cv2.resize(sharp, (size, size), interpolation=cv2.INTER_AREA)


def draw_instances(
    image: np.ndarray, instances: Sequence[Instance], categories: Sequence[Category]
) -> np.ndarray:
    """A copy of the RGB `image` with each one's box, skeleton, points and caption.

    Marks scale with the animal, not the picture, so that they do not hide a small one.
    """
    canvas = np.array(image)
    by_id = {category.id: category for category in categories}
    unit = max(max(canvas.shape[:2]) / 700, 0.8)
    corners = {i: _corners(box) for i in instances if (box := i.box_or_extent())}
    taken = [*corners.values()]
    for instance, box in corners.items():  # First, so that no caption hides a point.
        name = by_id[instance.category_id].name if len(categories) > 1 else ""
        _draw_box(canvas, box, _ink(instance), unit)
        _draw_caption(canvas, instance, name, box, taken, unit)
    for instance, box in corners.items():
        draw_pose(canvas, instance, by_id[instance.category_id], _side(box), unit)
    return canvas


def draw_pose(
    canvas: np.ndarray,
    instance: Instance,
    category: Category,
    side: int,
    unit: float = 1,
) -> None:
    """Draw skeleton and points on `canvas`, to suit an instance `side` pixels wide."""
    fixed = np.clip(instance.points, -1e6, 1e6) * 2**_SHIFT
    points, labelled = [(int(x), int(y)) for x, y in fixed], instance.labelled
    line, hidden = _line_width(side, unit), instance.hidden
    for a, b in category.skeleton:
        if labelled[a] and labelled[b] and not (hidden[a] or hidden[b]):
            ends = points[a], points[b]
            cv2.line(canvas, *ends, _ink(instance), line, cv2.LINE_AA, _SHIFT)
    radii = _radii(instance.points[labelled], side, unit)
    for k, radius in zip(np.flatnonzero(labelled).tolist(), radii, strict=True):
        sure = instance.scores is None or instance.scores[k] >= DOUBTFUL
        # A dark rim sets a dot off, but would swallow a small one.
        strokes = [((0, 0, 0), line + 2)] if radius >= 3 else []
        radius = radius if sure else max(radius, 2.5)
        size = int(radius * 2**_SHIFT)
        for ink, width in [
            *strokes,
            (colour(k), -1 if sure and not hidden[k] else line),
        ]:
            if hidden[k]:
                diamond = (points[k] + max(size, 40) * _DIAMOND).astype(np.int32)
                cv2.polylines(canvas, [diamond], True, ink, width, cv2.LINE_AA, _SHIFT)
            else:
                cv2.circle(canvas, points[k], size, ink, width, cv2.LINE_AA, _SHIFT)


def _radii(points: np.ndarray, side: int, unit: float) -> np.ndarray:
    """Each dot's radius: small where keypoints crowd, as on a fly's head."""
    apart = np.linalg.norm(points[:, None] - points, axis=2)
    np.fill_diagonal(apart, np.inf)
    room = apart.min(axis=1, initial=np.inf) / 4
    usual = max(min(side / 40, side / 16 / max(len(points), 1) ** 0.5), 2)
    return np.clip(np.minimum(room, usual), max(0.8, side / 250), 5 * unit)


def _draw_box(canvas: np.ndarray, box: _Corners, ink: Colour, unit: float) -> None:
    """Only the corners, since whole boxes make a grid over a crowd."""
    left, top, right, bottom = box
    arm, line = round(_side(box) / 10), _line_width(_side(box), unit)
    for x, inwards in ((left, arm), (right, -arm)):
        for y, downwards in ((top, arm), (bottom, -arm)):
            bracket = np.array([(x + inwards, y), (x, y), (x, y + downwards)])
            cv2.polylines(canvas, [bracket], False, ink, line)


def _draw_caption(
    canvas: np.ndarray,
    instance: Instance,
    category: str,
    box: _Corners,
    taken: list[_Corners],
    unit: float,
) -> None:
    """Write as much as fits beside the box without covering anything in `taken`."""
    track = "" if instance.track_id is None else f"#{instance.track_id}"
    name = f"{category[:40]} {(instance.track_name or track)[:40]}".strip()
    score = "" if instance.score is None else f"{instance.score:.2f}"
    scale = float(np.clip(_side(box) / 250, 0.33, 0.5 * unit))
    line = max(round(2 * scale), 1)
    for text in filter(None, [f"{name} {score}".strip(), name, track]):
        text = text.encode("ascii", "replace").decode()
        (across, up), below = cv2.getTextSize(text, _FONT, scale, line)
        if across > _side(box) and text != track:
            continue
        if label := _free_rectangle(box, across + 2, up + below + 1, taken, canvas):
            paper = [(255 + 2 * value) // 3 for value in _ink(instance)]
            cv2.rectangle(canvas, label[:2], label[2:], paper, -1)
            start = label[0] + 1, label[1] + up + 2
            cv2.putText(canvas, text, start, _FONT, scale, (0, 0, 0), line, cv2.LINE_AA)
            taken.append(label)
            return


def _free_rectangle(
    box: _Corners, width: int, height: int, taken: list[_Corners], canvas: np.ndarray
) -> _Corners | None:
    left, top, right, bottom = box
    starts = [(x, y) for y in (top - height, bottom) for x in (left, right - width)]
    starts += [(right, top), (left - width, top)]
    room = np.subtract(canvas.shape[1::-1], (width, height))
    inside = np.clip(starts, 0, np.maximum(room, 0))
    rectangles = [(x, y, x + width, y + height) for x, y in inside.tolist()]
    # Its own box is the last resort, for an animal that fills the picture.
    for obstacles in (taken, [other for other in taken if other is not box]):
        for rectangle in rectangles:
            if not any(_overlap(rectangle, other) for other in obstacles):
                return rectangle
    return None


def _corners(box: Box) -> _Corners:
    left, top, width, height = (round(float(v)) for v in np.clip(box, -1e6, 1e6))
    return left, top, left + width, top + height


def _side(box: _Corners) -> int:
    return max(box[2] - box[0], box[3] - box[1])


def _overlap(a: _Corners, b: _Corners) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _ink(instance: Instance) -> Colour:
    return colour(instance.track_id or 1)


def _line_width(side: int, unit: float) -> int:
    return max(round(min(unit, side / 250)), 1)
