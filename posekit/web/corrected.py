"""Reviewed results with the person's corrections, as a new file beside them."""

from dataclasses import replace
from itertools import count
from pathlib import Path

from posekit.formats import registry
from posekit.formats.format import Format
from posekit.formats.writing import save_results
from posekit.io.output import Output
from posekit.io.problems import collecting, sentences
from posekit.labelling.known import as_result
from posekit.metrics.predictions import pair_instances
from posekit.poses import ImageEntry, Instance, LabelSet
from posekit.web.handover import unused
from posekit.web.label_file import is_shown
from posekit.web.records import track_of
from posekit.web.review import Review


def result_formats() -> list[Format]:
    """Those that are one file."""
    return [own for own in registry.writable(poses=False) if own.suffixes]


def save_corrected(review: Review, name: str) -> tuple[list[Path], list[str]]:
    """Returns the files, and what the format had no place for."""
    format, source = registry.named(name, result_formats()), review.results.source
    assert source is not None
    suffix = format.suffixes[0]
    path = unused(source.with_name(f"{source.stem}-corrected{suffix}"))
    images_dir = review.project.locator.images_dir
    with collecting() as lost:
        written = save_results(corrected(review), Output(path), format, images_dir)
    return written, sentences(lost)


def corrected(review: Review) -> LabelSet:
    """With renamed tracks, and each accepted picture in the place of its result."""
    project, results, numbers = review.project, review.results, count(1)
    with project.lock:
        project.catch_up()
        accepted = project.file.accepted
        images = []
        for index, entry in zip(review.places, results.images, strict=True):
            instances = review.instances(entry)
            label = None if index is None else accepted.get(project.pictures.key(index))
            if label:
                instances = _as_results(label, instances, review)
            numbered = [replace(own, id=next(numbers)) for own in instances]
            images.append(replace(entry, instances=numbered))
        return replace(results, categories=project.categories, images=images)


def _as_results(
    label: ImageEntry, found: list[Instance], review: Review
) -> list[Instance]:
    """An animal that the person gave no track keeps the one that it was found on."""
    own = list(filter(is_shown, label.instances))
    taken = set(map(track_of, own))
    spare = {a: track_of(b) for a, b in pair_instances(own, found)}
    results = []
    for instance in own:
        track = track_of(instance)
        if track is None and spare.get(instance) not in taken:
            track = spare.get(instance)
        # The label file numbers its tracks in its own way.
        bare = replace(instance, track_id=None, track_name=None, origin="user")
        results.append(review.on_track(as_result(bare, bare.category_id), track))
    return results
