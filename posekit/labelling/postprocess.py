"""From each picture's predictions to a job's results: tracks, smoothing and ids."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count, groupby
from operator import itemgetter

from posekit.labelling.known import KnownLabels
from posekit.labelling.plan import JobPlan
from posekit.poses import ImageEntry, Instance
from posekit.results.linking import joined, tracked
from posekit.results.smoothing import smoothed

Prediction = tuple[int | None, ImageEntry]
"""The clip, if a tracker gave the tracks, and the picture with its instances."""


def postprocessed(
    predictions: Callable[[], Iterable[Prediction]], plan: JobPlan, known: KnownLabels
) -> Iterator[ImageEntry]:
    """Link tracks, put in a person's labels, smooth, unlabel doubtful points, number.

    Args:
        predictions: Streams them in order. Naming the tracks takes a pass of its own.
    """
    settings, numbers = plan.settings, count(1)
    identities = known.identities(_linked(predictions(), plan))
    for video, group in groupby(_linked(predictions(), plan), lambda e: e.ref.video):
        frames: Iterable[ImageEntry] = group
        if video in identities:
            frames = identities[video].renamed(frames)
        frames = map(known.kept_in, frames)
        if video and settings.smooth:
            frames = smoothed(frames, settings.smooth, settings.every)
        for entry in frames:
            # Copies, since the linker still holds the instances.
            instances = [_trusted(i, settings.min_score) for i in entry.instances]
            for instance in instances:
                instance.id = next(numbers) if instance.id is None else instance.id
            yield replace(entry, instances=instances)


def _linked(predictions: Iterable[Prediction], plan: JobPlan) -> Iterator[ImageEntry]:
    most = plan.settings.max_instances
    limit = None if plan.box_categories or most == "auto" else most
    # A box file's own track ids, which no other box of that video may take.
    given: dict[str | None, set[int | None]] = defaultdict(set)
    for item in plan.source.items if plan.box_categories else ():
        given[item.entry.ref.video].update(i.track_id for i in item.entry.instances)
    for (video, followed), group in groupby(
        predictions, lambda p: (p[1].ref.video, p[0] is not None)
    ):
        if followed:
            clips = groupby(group, itemgetter(0))
            yield from joined((map(itemgetter(1), clip) for _, clip in clips), limit)
        else:
            entries = map(itemgetter(1), group)
            yield from tracked(entries, limit, given[video]) if video else entries


def _trusted(instance: Instance, min_score: float) -> Instance:
    assert instance.scores is not None
    sure = instance.scores >= min_score
    return replace(instance, visibility=instance.visibility * sure)
