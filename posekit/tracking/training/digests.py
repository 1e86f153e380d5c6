"""Digests of all that a tracker learns from, by which to tell that a run is stale.

They hash content, and no path or time, so a study can be moved, copied or renamed.
"""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache

from posekit.errors import PosekitError
from posekit.io.stored import content_digest, digest
from posekit.media.finder import ImageFinder
from posekit.media.inputs import Inputs
from posekit.poses import ImageEntry
from posekit.supports.examples import flatten
from posekit.tracking.model.runs import POINTS_AND_NAMES
from posekit.tracking.model.stored import category_text
from posekit.tracking.training.data import TrainingData, pose_of

UNLABELLED = "unlabelled pictures"


def digests_of(data: TrainingData, extra_labels: int) -> dict[str, str]:
    """Each part's digest. A run stores these names, and messages show them."""
    pictures, labels = zip(*labelled_digests(data), strict=True)
    unlabelled, picture = [], _picture_digests()
    if inputs := data.inputs:
        read = data.heading_trials() + data.to_label(extra_labels)
        unlabelled = [(at, picture(inputs.items[at].entry, inputs)) for at in read]
    return {
        "labels": digest(labels),
        "labelled pictures": digest(pictures),
        UNLABELLED: digest(unlabelled),
    }


def labelled_digests(data: TrainingData) -> list[tuple[str, str]]:
    """For each labelled picture, a digest of its content and one of its labels."""
    categories = [(c.id, c.name, c.keypoint_names, c.skeleton) for c in data.categories]
    digests, picture = [], _picture_digests()
    for examples in data.pictures:
        labels = [
            (i.category_id, *pose_of(i), i.hidden, i.box, i.track_id, i.track_name)
            for i in (example.instance for example in examples)
        ]
        content = picture(examples[0].image, examples[0].finder)
        digests.append((content, digest(categories, data.flip_pairs, labels)))
    return digests


def _picture_digests() -> Callable[[ImageEntry, ImageFinder | Inputs], str]:
    """A function for them, which reads each file only once."""
    file_digest = cache(content_digest)

    def picture(entry: ImageEntry, source: ImageFinder | Inputs) -> str:
        try:
            # Unlike pixels, bytes depend on no decoder. But label files are resaved.
            if entry.ref.kind == "embedded":
                return digest(source.load(entry))
            own = file_digest(source.path(entry), entry.frame is not None)
            return digest(own, entry.frame)
        except (OSError, PosekitError):
            return ""  # Training says so when it reads the picture.

    return picture


def changed_part(
    stored: Mapping[str, str], data: TrainingData, extra_labels: int
) -> str | None:
    """The name of the first part that is not what a run learnt from."""
    now = (
        {POINTS_AND_NAMES: _points_and_names(data)}
        if POINTS_AND_NAMES in stored
        else digests_of(data, extra_labels)
    )
    return next((part for part in now if now[part] != stored.get(part)), None)


def _points_and_names(data: TrainingData) -> str:
    categories = ", ".join(map(category_text, data.categories))
    content = hashlib.sha256(f"([{categories}], {list(data.flip_pairs)})".encode())
    for example in flatten(data.examples):
        content.update(pose_of(example.instance).points.tobytes())
    for file in data.inputs.files if data.inputs else ():
        content.update(ascii((file.path.name, file.frames)).encode())
    return content.hexdigest()
