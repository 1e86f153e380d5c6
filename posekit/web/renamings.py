"""What keypoints and tracks are called now, where results still have the old names."""

import json
from pathlib import Path
from typing import Self

from posekit.io.output import Output
from posekit.io.stored import Schema, Stored
from posekit.poses import Category


class KeypointRenaming(Schema):
    """A category's former keypoints, and their names now. A removed one has None."""

    category: int
    former: list[str]
    now: list[str | None]


class TrackRenaming(Schema):
    """New names for tracks in the frames `first` to `last` of one video.

    Attributes:
        results: A digest of the results that it corrects.
        file_name: The video, as the results name it.
    """

    results: str
    file_name: str
    first: int
    last: int
    names: dict[str, str]


class Renamings(Stored):
    """The tracks' renamings apply one after the other. None is changed in place."""

    KIND = "the page's renamings"

    keypoints: list[KeypointRenaming]
    tracks: list[TrackRenaming]

    @classmethod
    def open(cls, path: Path) -> Self:
        return cls.read(path) if path.exists() else cls(keypoints=[], tracks=[])

    def save(self, path: Path) -> None:
        text = json.dumps(self.dump(), indent=1)
        Output(path, overwrite=True).write_bytes(text.encode(), sync=True)

    def names_now(
        self, category: Category, former: tuple[str, ...]
    ) -> list[str | None] | None:
        """None if the page has never shown the category with those keypoints."""
        if former == category.keypoint_names:
            return list(former)
        known = (r for r in self.keypoints if r.category == category.id)
        return next((r.now for r in known if tuple(r.former) == former), None)

    def with_keypoints(self, old: Category, now: dict[str, str]) -> Self:
        """After a change that calls `old`'s keypoints `now`, and removes the others."""
        former = list(old.keypoint_names)
        listed = [
            r for r in self.keypoints if (r.category, r.former) != (old.id, former)
        ]
        listed.append(KeypointRenaming(category=old.id, former=former, now=[*former]))
        keypoints = [
            r.model_copy(update={"now": [now.get(name or "") for name in r.now]})
            if r.category == old.id
            else r
            for r in listed
        ]
        return self.model_copy(update={"keypoints": keypoints})

    def with_tracks(self, renaming: TrackRenaming) -> Self:
        return self.model_copy(update={"tracks": [*self.tracks, renaming]})
