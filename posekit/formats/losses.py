"""What each format has no place for."""

from collections import Counter
from collections.abc import Iterator

from posekit.formats.format import Feature, Format
from posekit.formats.labels.coco_writing import WHOLE_BODY_KEYS
from posekit.io.problems import Problem
from posekit.poses import ImageEntry, Instance, LabelSet

# Losing these is worth a warning. The rest are details.
_POINTS = {
    *(Feature.CROWDS, Feature.EMPTY, Feature.BLANK, Feature.OUTSIDE),
    *(Feature.PARTS, Feature.PUPILS_AND_NECKS),
}
# How many points of each part COCO-WholeBody has.
_WHOLE_BODY = {"neck": 0, "face": 68, "left_hand": 21, "right_hand": 21}
# These are counted as parts.
_PART_KEYS = {f"{k}_{e}" for k in WHOLE_BODY_KEYS.values() for e in ("kpts", "valid")}


def losses(labels: LabelSet, format: Format, target: object = None) -> list[Problem]:
    """What writing `labels` in `format` would leave out, in one pass over them.

    Anything but points and instances is marked as a `detail`. What reading left out
    of the source file is not in `labels`: read it inside `problems.collecting`.

    Args:
        target: The file to name in the messages; by default, the labels' own.
    """
    counts = Counter({Feature.EDGES: sum(len(c.skeleton) for c in labels.categories)})
    keys = Counter(_used_keys(labels.extra))
    for image in labels.images:
        counts[Feature.NOTES] += image.caption is not None
        keys.update(_used_keys(image.extra))
        for instance in image.instances:
            counts.update(_features(instance, image))
            keys.update(_used_keys(instance.extra))
    del keys[format.name]  # A format keeps what its own reader carried along.
    counts[Feature.KEYS] = keys.total()
    source, why = (
        str(target or labels.name),
        f"the {format.name} format cannot hold that",
    )
    named = {Feature.KEYS: tuple(keys)[:8]}
    return [
        Problem(
            source, why, None, what.value, n, named.get(what, ()), what not in _POINTS
        )
        for what, n in counts.items()
        if n and what not in format.holds
    ]


def is_kept(instance: Instance, format: Format) -> bool:
    """Whether a file in `format`, which may be a pose format, has the instance."""
    if format.write_people:
        return bool(instance.labelled.any() or instance.parts)
    if instance.crowd:
        return Feature.CROWDS in format.holds
    return bool(instance.labelled.any()) or _pointless(instance) in format.holds


def _pointless(instance: Instance) -> Feature:
    return Feature.EMPTY if instance.box else Feature.BLANK


def _used_keys(extra: dict[str, object]) -> Iterator[str]:
    for key, value in extra.items():
        empty = value is None or (isinstance(value, str | list | dict) and not value)
        if not empty and key not in _PART_KEYS:
            yield key


def _features(instance: Instance, image: ImageEntry) -> dict[Feature, int]:
    if instance.crowd:
        return {Feature.CROWDS: 1}
    points = instance.points[instance.labelled]
    scored = instance.score is not None or instance.scores is not None
    features = {
        Feature.HIDDEN: (instance.visibility == 1).sum(),
        Feature.SCORES: instance.predicted and scored,
        Feature.ERRORS: instance.errors is not None,
        Feature.TRACKS: instance.track_id is not None,
        Feature.TRACK_NAMES: instance.track_name is not None,
        Feature.NOTES: 3
        - [instance.caption, instance.facing, instance.depth].count(None),
        Feature.PARTS: 0,
        Feature.PUPILS_AND_NECKS: 0,
    }
    for name in instance.parts.keys() & _WHOLE_BODY.keys():
        rows, kept = instance.parts[name], _WHOLE_BODY[name]
        features[Feature.PARTS] += (rows[:kept, 2] > 0).sum()
        features[Feature.PUPILS_AND_NECKS] += (rows[kept:, 2] > 0).sum()
    if not len(points):
        features[_pointless(instance)] = 1
    else:
        features[Feature.BOXES] = instance.box is not None
        if image.width and image.height:
            beyond = (points < 0) | (points > (image.width, image.height))
            features[Feature.OUTSIDE] = beyond.any(axis=1).sum()
    return {what: int(count) for what, count in features.items()}
