"""A person's work on the given pictures: accepted labels, drafts and categories."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from posekit.errors import PosekitError
from posekit.io.stored import digest
from posekit.media.finder import ImageFinder
from posekit.poses import Category, ImageEntry, LabelSet
from posekit.web.drafts import read_drafts, write_drafts
from posekit.web.label_file import Content, LabelFile, is_shown
from posekit.web.pictures import PictureLocator, Pictures
from posekit.web.records import (
    CategoryRecord,
    InstanceRecord,
    Key,
    Sources,
    Version,
    sources_by_name,
)
from posekit.web.renamings import Renamings

logger = logging.getLogger(__name__)


class ConflictError(Exception):
    """The picture was changed after the sender last saw it."""

    def __init__(self, stored: Version) -> None:
        self.stored = stored


class Snapshot(NamedTuple):
    file: Content
    drafts: dict[Key, list[InstanceRecord]]
    renamings: Renamings


def own_folder(labels: Path) -> Path:
    """Where the page keeps the drafts and the backups of a label file."""
    return labels.with_name(f".{labels.name}.page")


class LabellingProject:
    """Any thread may use it. Hold `lock` to read several things that must agree.

    Attributes:
        changes: Counts the changes, so that a tab can tell when it is behind.
    """

    def __init__(self, path: Path, pictures: Pictures, locator: PictureLocator) -> None:
        self.path, self.pictures, self.locator = path, pictures, locator
        self.file = LabelFile(path, locator, own_folder(path) / "backups")
        self._drafts_path = own_folder(path) / "drafts.json"
        self.drafts = self._relocated(read_drafts(self._drafts_path))
        self._renamings_path = own_folder(path) / "renamings.json"
        self.renamings = Renamings.open(self._renamings_path)
        self.lock = threading.RLock()
        self.changes = 0
        self._finder = self.new_finder()
        self._set_aside_misfits()

    @property
    def categories(self) -> list[Category]:
        return self.file.labels.categories

    def new_finder(self) -> ImageFinder:
        """A reader for `entry`, with a place of its own in each video."""
        return ImageFinder(LabelSet([], [], source=self.path))

    def entry(self, key: Key) -> ImageEntry:
        """The picture by its full path, with the size that its labels assume."""
        known = self.file.entries.get(key) or ImageEntry(0)
        path = str(self.pictures.home / key[0])
        return ImageEntry(known.id, path, known.width, known.height, frame=key[1])

    def pixels(self, index: int) -> np.ndarray:
        return self._finder.load(self.entry(self.pictures.key(index)))

    def indices(self, keys: Iterable[Key]) -> list[int]:
        """Those of the keys' pictures that were given."""
        return [i for i in map(self.pictures.index, keys) if i is not None]

    def accepted(self) -> list[int]:
        """The given pictures that are accepted, with the last changed one last."""
        with self.lock:
            return self.indices(self.file.accepted)

    def labelled(self) -> int:
        """How many pictures the file has labels for, whether given or not."""
        return len(self.file.accepted) + len(self.file.missing)

    def version(self, key: Key) -> Version:
        with self.lock:
            return Version(label=self.file.label(key), draft=self.drafts.get(key))

    def catch_up(self) -> None:
        """Take in what another program has written to the label file."""
        with self.lock:
            if self.file.reload():
                self.changes += 1
                self._set_aside_misfits()

    def updated(
        self, version: Version, keypoints: Mapping[int, tuple[str, ...]]
    ) -> Version:
        """A version from when the categories had these keypoints, by today's."""

        def moved(record: InstanceRecord) -> InstanceRecord:
            category = next(
                (c for c in self.categories if c.id == record.category), None
            )
            former = keypoints.get(record.category)
            if category is None or former in (None, category.keypoint_names):
                return record
            now = self.renamings.names_now(category, former or ()) or [*(former or ())]
            used = (name for name, p in zip(now, record.points, strict=False) if p)
            new = record.arranged(sources_by_name(now, category.keypoint_names))
            if {*used} - {None, *category.keypoint_names} or not any(new.points):
                raise PosekitError(f"{self.path} no longer has these keypoints.")
            return new

        label, draft = (
            own and list(map(moved, own)) for own in (version.label, version.draft)
        )
        return Version(label=label, draft=draft)

    def save(self, key: Key, revision: tuple[str, str], new: Version) -> Version:
        """Put a picture's version on disk.

        Args:
            revision: That of the version which the sender changed.

        Raises:
            ConflictError: If this would replace something that the sender never saw.
        """
        if self.pictures.index(key) is None:
            raise PosekitError(f"{key[0]} is not among the pictures that were given.")
        with self.lock:
            self.catch_up()
            old = self.version(key)
            stored, wanted = old.revision(), new.revision()
            # A part may be as wanted already, if an earlier try was cut short.
            if any(stored[i] not in (revision[i], wanted[i]) for i in (0, 1)):
                raise ConflictError(old)
            if not self.fits([*(new.label or []), *(new.draft or [])]):
                raise PosekitError(f"{self.path} no longer has these keypoints.")
            # The work moves between two files, and must be in one at every moment.
            self.changes += 1
            if new.draft is not None:
                self._put_drafts(self.drafts | {key: new.draft})
            if stored[0] != wanted[0]:
                picture = self.entry(key)
                with suppress(PosekitError):  # The label matters more than the size.
                    picture.width, picture.height = self._finder.size(picture)
                self.file.put(key, new.label, picture)
            if new.draft is None and key in self.drafts:
                self._put_drafts({k: v for k, v in self.drafts.items() if k != key})
            return self.version(key)

    def fits(self, records: list[InstanceRecord]) -> bool:
        return all(record.fits(self.categories) for record in records)

    def _relocated(
        self, drafts: dict[Key, list[InstanceRecord]]
    ) -> dict[Key, list[InstanceRecord]]:
        """Find the drafts' pictures as the labels' are found, since folders move."""
        entries = [ImageEntry(0, name, frame=frame) for name, frame in drafts]
        key_of = self.locator.keys(LabelSet([], entries, self.path))
        keys = dict(zip(drafts, map(key_of, entries), strict=True))
        if lost := [old[0] for old, new in keys.items() if new is None]:
            logger.warning(
                "%d draft(s) are kept for pictures that are not found, such as %s.",
                *(len(lost), lost[0]),
            )
        found = {keys[key] or key: records for key, records in drafts.items()}
        return found if len(found) == len(drafts) else drafts

    def _set_aside_misfits(self) -> None:
        """Drafts cannot be shown once the label file has lost their keypoints."""
        fitting = {key: own for key, own in self.drafts.items() if self.fits(own)}
        if len(fitting) < len(self.drafts):
            aside = self._drafts_path.with_stem(time.strftime("drafts-%Y-%m-%d-%H%M%S"))
            write_drafts(aside, self.drafts)
            logger.warning(
                "%d draft(s) have keypoints that %s lacks. They are set aside in %s.",
                *(len(self.drafts) - len(fitting), self.path, aside),
            )
            self._put_drafts(fitting)

    def _put_drafts(self, drafts: dict[Key, list[InstanceRecord]]) -> None:
        write_drafts(self._drafts_path, drafts)
        self.drafts = drafts

    def put_category(self, old: Category, new: Category, sources: Sources) -> None:
        """Add or replace a category. Labels and drafts go with their keypoints."""

        def arranged(record: InstanceRecord) -> InstanceRecord:
            return record.arranged(sources) if record.category == old.id else record

        for key in self.file.accepted:
            if not all(any(arranged(own).points) for own in self.file.label(key) or []):
                raise PosekitError(
                    f"An animal in {self.entry(key).ref} would have no point left. "
                    "Give it another, or delete it, first."
                )
        drafts = {key: list(map(arranged, own)) for key, own in self.drafts.items()}
        renamings = self.renamings
        if old.keypoint_names and (old.keypoint_names, sources) != (
            new.keypoint_names,
            [*range(len(sources))],
        ):
            pairs = zip(sources, new.keypoint_names, strict=True)
            now = {old.keypoint_names[k]: name for k, name in pairs if k is not None}
            renamings = renamings.with_keypoints(old, now)
        self.restore(Snapshot(self.file.with_category(new, sources), drafts, renamings))

    def put_renamings(self, renamings: Renamings) -> None:
        if renamings is not self.renamings:
            renamings.save(self._renamings_path)
            self.renamings = renamings
            self.changes += 1

    def snapshot(self) -> Snapshot:
        return Snapshot(self.file.content(), self.drafts, self.renamings)

    def revision(self) -> str:
        """A digest of all the work, which another program's saving changes too."""
        keys = sorted({*self.file.accepted, *self.drafts}, key=str)
        return digest(
            [(key, self.version(key).revision()) for key in keys],
            [CategoryRecord.of(own).model_dump() for own in self.categories],
            self.renamings.dump(),
            self.file.readings,
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Put it all on disk.

        Drafts have their points by position, so a kill must not leave them beside the
        wrong keypoints. They wait in a spare file while the labels change.
        """
        self.changes += 1
        drafts, spare = self.drafts, self._drafts_path.with_stem("drafts-interrupted")
        if drafts:
            write_drafts(spare, drafts)
            self._put_drafts({})
        try:
            self.file.replace(snapshot.file)
            drafts = snapshot.drafts
            self.put_renamings(snapshot.renamings)
        finally:
            if drafts:
                self._put_drafts(drafts)
            spare.unlink(missing_ok=True)

    def supports(self, most: int) -> LabelSet:
        """Each category's `most` newest instances, with pictures named by full path."""
        with self.lock:
            room = Counter({category.id: most for category in self.categories})
            images = []
            for key, entry in reversed(self.file.accepted.items()):
                own = self.entry(key)
                for instance in entry.instances:
                    if room[instance.category_id] and is_shown(instance):
                        room[instance.category_id] -= 1
                        own.instances.append(instance)
                images += [own] if own.instances else []
            return LabelSet(self.categories, images[::-1], source=self.path)
