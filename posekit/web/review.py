"""The results of `predict` or `track`, offered as predictions with their flags."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from posekit.errors import PosekitError
from posekit.io.stored import digest
from posekit.poses import Category, ImageEntry, Instance, LabelSet
from posekit.poses.categories import as_category
from posekit.results.flags import Flag, find_flags, track_name
from posekit.web.categories import match_category
from posekit.web.label_file import is_shown, with_track
from posekit.web.project import LabellingProject
from posekit.web.records import InstanceRecord, track_of
from posekit.web.renamings import TrackRenaming
from posekit.web.stretches import Doubt, find_stretches


class Review:
    """Everything in it goes by the index of the project's pictures.

    Attributes:
        entries: The results as they were made, in order.
        id: A digest of them, by which their renamings are stored.
        flags: The reasons to look at a picture, with the worst first.
        unmatched: How many of the results' pictures were not given.
    """

    def __init__(self, results: LabelSet, project: LabellingProject) -> None:
        self.results, self.project = results, project
        key_of = project.locator.keys(results)
        self.places = [project.pictures.index(key_of(e)) for e in results.images]
        given = zip(self.places, results.images, strict=True)
        entries = {index: entry for index, entry in given if index is not None}
        if not entries:
            raise PosekitError(
                f"{results.name} has results for none of these pictures. Give the "
                "folder or the video that it was made from."
            )
        self.entries = dict(sorted(entries.items()))
        self.unmatched = self.places.count(None)
        found = [instance for _, instance in results.instances()]
        self.id = digest([(track_of(i), int(i.points.sum())) for i in found])[:16]
        self._track_ids = {track_of(i): i.track_id for i in found}
        # One instance of each track in each video, which is enough to list the names.
        samples = {(e.file_name, track_of(i)): (e, i) for e, i in results.instances()}
        self._samples = list(samples.values())
        self._matches: tuple[object, dict[int, tuple[Category, Category]]] = None, {}
        self._categories()
        self.flags: dict[int, list[Flag]] = defaultdict(list)
        for flag in sorted(
            find_flags(results), key=lambda f: (not f.changes_places, -f.severity)
        ):
            if (index := self.places[flag.image]) is not None:
                self.flags[index].append(flag)
        self._doubts = list(self._find_doubts())
        self.stretches = find_stretches(self._doubts, project.pictures)

    def instances(self, entry: ImageEntry) -> list[Instance]:
        """An entry's, with the project's keypoints and the person's track names."""
        matches = self._categories()
        return [
            self.on_track(as_category(i, *matches[i.category_id]), self.track(entry, i))
            for i in entry.instances
        ]

    def on_track(self, instance: Instance, track: str | None) -> Instance:
        return with_track(instance, track, self._track_ids)

    def track(self, entry: ImageEntry, instance: Instance) -> str | None:
        track = track_of(instance)
        for own in self._renamings():
            here = own.file_name == entry.file_name
            if here and track and own.first <= (entry.frame or 0) <= own.last:
                track = own.names.get(track, track)
        return track

    def tracks(self) -> set[str | None]:
        """Those that are left after joins. A swap leaves both of its names in use."""
        swapped = {
            name for r in self._renamings() if len(r.names) > 1 for name in r.names
        }
        return {self.track(*sample) for sample in self._samples} | swapped

    def prediction(self, index: int) -> list[InstanceRecord] | None:
        """None for a picture that the results do not list."""
        if index not in self.entries:
            return None
        shown = filter(is_shown, self.instances(self.entries[index]))
        return [InstanceRecord.of(i, predicted=True) for i in shown]

    def reasons(self, index: int) -> list[str]:
        """The picture's own flags, and the gaps that it lies in."""
        gaps = (d for d in self._doubts if d.flag.kind == "lost")
        flags = [d.flag for d in gaps if d.index < index <= d.last]
        own = self.flags.get(index, [])
        frame = self.entries[index].frame if own else None
        if any(r.first == frame and len(r.names) > 1 for r in self._renamings()):
            own = [f for f in own if f.kind != "jump" and not f.changes_places]
        return [self._explained(flag) for flag in own + flags]

    def track_scores(self) -> dict[str, dict[int, float]]:
        """Each track's score wherever it is found. Those with no track count as one."""
        scores: dict[str, dict[int, float]] = defaultdict(dict)
        for index, entry in self.entries.items():
            for instance in filter(is_shown, entry.instances):
                own = scores[self.track(entry, instance) or ""]
                own[index] = min(own.get(index, 1.0), _score_of(instance))
        return scores

    def track_flags(self) -> Iterator[tuple[str, int]]:
        for index, flags in self.flags.items():
            entry = self.entries[index]
            for place in {flag.instance for flag in flags}:
                if place is not None:
                    yield self.track(entry, entry.instances[place]) or "", index

    def _renamings(self) -> list[TrackRenaming]:
        return [own for own in self.project.renamings.tracks if own.results == self.id]

    def _categories(self) -> dict[int, tuple[Category, Category]]:
        project, own = self.project, self.results.categories
        with project.lock:
            if self._matches[0] != (project.categories, project.renamings):
                found = {
                    c.id: match_category(
                        c, project, "The results give", alone=len(own) == 1
                    )
                    for c in own
                }
                self._matches = (project.categories, project.renamings), found
            return self._matches[1]

    def _find_doubts(self) -> Iterator[Doubt]:
        seen = defaultdict(list)
        for index, entry in self.entries.items():
            for instance in filter(is_shown, entry.instances):
                seen[instance.track_id].append(index)
        for index, flags in self.flags.items():
            end = self.project.pictures.file(index).last
            for flag in flags:
                last, own = index, seen[flag.track_id]
                if flag.kind == "lost":
                    back = own[bisect_right(own, index) :][:1]
                    last = min([end, *(place - 1 for place in back)])
                elif flag.changes_places:
                    last = end
                yield Doubt(index, last, flag)

    def _explained(self, flag: Flag) -> str:
        entry = self.results.images[flag.image]
        if flag.instance is None or len(entry.instances) == 1:
            return flag.detail
        track = self.track(entry, entry.instances[flag.instance])
        name = f"Track {track}" if track else f"Animal {flag.instance + 1}"
        detail = flag.detail
        for other in entry.instances if flag.kind == "swap" else ():
            if flag.detail.endswith(f" {track_name(other)}"):
                now = track_name(self.on_track(other, self.track(entry, other)))
                detail = flag.detail.removesuffix(track_name(other)) + now
        return f"{name}: {detail}"


def _score_of(instance: Instance) -> float:
    if instance.score is None and instance.scores is not None:
        return float(np.nan_to_num(instance.scores)[instance.labelled].mean())
    return 1.0 if instance.score is None else instance.score
