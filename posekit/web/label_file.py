"""The COCO file that holds the accepted pictures."""

import os
import shutil
import time
from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from posekit.errors import PosekitError
from posekit.formats import read_labels
from posekit.formats.common.values import has_predictions
from posekit.formats.labels import coco
from posekit.io.output import Output
from posekit.io.paths import stamp_of
from posekit.io.problems import collecting, sentences
from posekit.poses import Box, Category, ImageEntry, Instance, LabelSet
from posekit.poses.labels import box_around
from posekit.web.pictures import PictureLocator
from posekit.web.records import InstanceRecord, Key, Sources, track_of

_KEPT_BACKUPS = 10


class Content(NamedTuple):
    labels: LabelSet
    entries: dict[Key, ImageEntry]


class LabelFile:
    """Each change is on disk before it is in memory, so a failed one changes nothing.

    Attributes:
        labels: All of the file. A change replaces it, and never alters it in place.
        entries: Those whose pictures were found, with the last changed one last.
        accepted: Those of `entries` that a person has labelled.
        missing: The names of the labelled pictures that were not found.
        readings: How often the file has been read.
    """

    def __init__(self, path: Path, locator: PictureLocator, backups: Path) -> None:
        self.path, self._locator, self._backups = path, locator, backups
        self.labels = LabelSet([], [], source=path)
        self.entries: dict[Key, ImageEntry] = {}
        self.accepted: dict[Key, ImageEntry] = {}
        self.missing: list[str] = []
        # What the page does not show of an instance must outlive Delete and Undo.
        self._originals: dict[tuple[Key, int | None], Instance] = {}
        self._stamp, self._backed_up, self.readings = "", True, 0
        self.reload()

    def reload(self) -> bool:
        """Read the file if another program has changed it, and say whether one had."""
        stamp = stamp_of(self.path)
        if stamp == self._stamp or not stamp or not self.path.stat().st_size:
            return False
        with collecting() as lost:
            labels = read_labels(self.path)
        if lost or labels.format != coco.FORMAT.name or has_predictions(labels):
            raise PosekitError(
                f"{self.path} now holds predictions, or more than the page could write "
                f"back. Start posekit label again. {' '.join(sentences(lost))}".strip()
            )
        key_of = self._locator.keys(labels)
        entries: dict[Key, ImageEntry] = {}
        self.labels, self.missing = labels, []
        for entry in labels.images:
            if (key := key_of(entry)) is None:
                self.missing += [entry.file_name] if is_accepted(entry) else []
            elif key not in entries or not is_accepted(entries[key]):
                entries[key] = entry
        self._index(entries)
        ids = count(max((i.id or 0 for _, i in labels.instances()), default=0) + 1)
        for _, instance in labels.instances():
            instance.id = next(ids) if instance.id is None else instance.id
        self._originals = {
            (key, i.id): i for key, e in self.entries.items() for i in e.instances
        }
        self._stamp, self._backed_up = stamp, False
        self.readings += 1
        return True

    def label(self, key: Key) -> list[InstanceRecord] | None:
        if (entry := self.accepted.get(key)) is None:
            return None
        return [InstanceRecord.of(i) for i in entry.instances if is_shown(i)]

    def put(
        self, key: Key, label: list[InstanceRecord] | None, picture: ImageEntry
    ) -> None:
        """Replace a picture's label. Its crowds and bare boxes stay.

        Args:
            picture: What to say of the picture if the file does not list it yet.
        """
        images = list(self.labels.images)
        old = self.entries.get(key)
        if old is None:
            number = max((entry.id for entry in images), default=0) + 1
            old = replace(picture, id=number, file_name=self._name(key))
            images.append(old)
        tracks = {track_of(i): i.track_id for _, i in self.labels.instances()}
        instances = [self._instance(key, record, tracks) for record in label or []]
        new = replace(
            old,
            instances=instances + [i for i in old.instances if not is_shown(i)],
            accepted=label is not None,
        )
        # Other tools would learn from an entry without instances that it has none.
        bare = not (new.instances or new.accepted or new.extra or new.caption)
        images = [new if e is old else e for e in images if e is not old or not bare]
        self._write(replace(self.labels, images=images))
        others = {k: entry for k, entry in self.entries.items() if k != key}
        self._index(others if bare else others | {key: new})

    def content(self) -> Content:
        return Content(self.labels, self.entries)

    def replace(self, content: Content) -> None:
        if content.labels is not self.labels:
            self._write(content.labels)
            self._index(content.entries)

    def with_category(self, category: Category, sources: Sources) -> Content:
        """With a category added or replaced, and its instances' points rearranged."""

        def arranged(instance: Instance) -> Instance:
            if instance.category_id != category.id:
                return instance
            # An index of -1 takes the row of zeros that is added here.
            order = [-1 if k is None else k for k in sources]
            points = np.pad(instance.points, ((0, 1), (0, 0)))[order]
            flags = np.pad(instance.visibility, (0, 1))[order]
            return _with_points(instance, Instance(points, flags, category.id))

        by_id = {c.id: c for c in [*self.labels.categories, category]}
        images = {
            entry: replace(entry, instances=[arranged(i) for i in entry.instances])
            for entry in self.labels.images
        }
        return Content(
            replace(
                self.labels, categories=[*by_id.values()], images=[*images.values()]
            ),
            {key: images[entry] for key, entry in self.entries.items()},
        )

    def _name(self, key: Key) -> str:
        """A new picture's name, in the style of the file's own."""
        for (name, _), entry in self.entries.items():
            if name.endswith(f"/{entry.file_name}"):
                return key[0].removeprefix(name.removesuffix(entry.file_name))
        return key[0]

    def _index(self, entries: dict[Key, ImageEntry]) -> None:
        self.entries = entries
        self.accepted = {key: e for key, e in entries.items() if is_accepted(e)}

    def _instance(
        self, key: Key, record: InstanceRecord, tracks: dict[str | None, int | None]
    ) -> Instance:
        new = record.instance(self.labels.category(record.category).num_keypoints)
        if (old := self._originals.get((key, record.id))) is not None:
            box = _moved_box(old, new)
            same_area = box == old.box or old.extra.get("segmentation")
            new = _with_points(old, new)
            new.box, new.area = box, old.area if same_area else None
        return with_track(new, record.track, tracks)

    def _write(self, labels: LabelSet) -> None:
        if not self._backed_up and self.path.exists():
            self._back_up()
        target = self.path.resolve()  # A link keeps pointing at the labels.
        with Output(target, overwrite=True).writing() as scratch:
            coco.write(labels, Output(scratch))
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
        self.labels, self._stamp, self._backed_up = labels, stamp_of(self.path), True

    def _back_up(self) -> None:
        """Keep the file as it was found. The very first copy is never dropped."""
        name = time.strftime("%Y-%m-%d-%H%M%S.json")
        if not (self._backups / name).exists():
            Output(self._backups / name).write_bytes(self.path.read_bytes(), sync=True)
        for old in sorted(self._backups.glob("[0-9]*.json"))[1:-_KEPT_BACKUPS]:
            old.unlink()


def is_shown(instance: Instance) -> bool:
    return not instance.crowd and bool(instance.visibility.any())


def count_shown(entry: ImageEntry) -> Counter[int]:
    """How many instances of each category a picture shows."""
    return Counter(i.category_id for i in entry.instances if is_shown(i))


def is_accepted(entry: ImageEntry) -> bool:
    return entry.accepted or any(map(is_shown, entry.instances))


def _with_points(old: Instance, new: Instance) -> Instance:
    """`old` with the other's keypoints, of which its scores and errors say nothing."""
    placed = replace(old, points=new.points, visibility=new.visibility)
    return replace(placed, category_id=new.category_id, scores=None, errors=None)


def _moved_box(old: Instance, new: Instance) -> Box | None:
    """A drawn box grows to hold the points; one made from them follows them."""
    if old.box is None or not old.labelled.any():
        return old.box
    if np.allclose(old.box, box_around(old.points[old.labelled]), atol=0.01):
        return None
    left, top, width, height = old.box
    corners = (left, top), (left + width, top + height)
    held = np.vstack([new.points[new.labelled], *corners])
    low, high = held.min(axis=0), held.max(axis=0)
    grown = (*low.tolist(), *(high - low).tolist())
    return old.box if np.allclose(grown, old.box) else grown


def with_track(
    instance: Instance, track: str | None, tracks: dict[str | None, int | None]
) -> Instance:
    """On the track of that name. `tracks` numbers the names, and learns new ones."""
    if track == track_of(instance):
        return instance
    if track is not None and tracks.get(track) is None:
        taken = set(tracks.values())
        is_number = track.isascii() and track.isdecimal() and len(track) < 10
        first = int(track) if is_number else 1
        tracks[track] = next(number for number in count(first) if number not in taken)
    number = None if track is None else tracks[track]
    name = None if track == str(number) else track
    return replace(instance, track_id=number, track_name=name)
