"""Naming one video's tracks, so that every labelled frame keeps its identities."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from posekit.metrics.predictions import pair_instances
from posekit.poses import ImageEntry, Instance
from posekit.results.flags import RENAMED
from posekit.results.norms import size_of

Identity = tuple[int, str | None]
"""A track's id and name."""

_Names = dict[int, Identity]
_Places = dict[int, complex]  # each track's centre in one frame


class Naming:
    """It sees the frames up to the last labelled one, and can then rename them all.

    Where two labelled frames disagree, the tracks swapped somewhere between them. A
    tracker that goes by looks may swap them back later, which ends the renaming.

    Attributes:
        swapped: Whether that may yet happen, so that it wants to see more frames.
    """

    def __init__(self) -> None:
        self.has_labels = self.swapped = False
        self._spans: list[tuple[int, _Names]] = [(0, {})]  # by their first frames
        self._frames: list[tuple[int, _Places]] = []  # from the last labelled one on
        self._last: _Places = {}
        self._recognised: dict[str | None, Identity] = {}  # by the tracker, by name

    def see(self, entry: ImageEntry, labels: list[Instance]) -> None:
        places: _Places = {}
        found = [own for own in entry.instances if own.labelled.any()]
        for own in found:
            assert own.track_id is not None
            places[own.track_id] = complex(*own.points[own.labelled].mean(axis=0))
            if own.track_name is not None:
                self._recognised[own.track_name] = own.track_id, own.track_name
        self._frames.append((entry.frame or 0, places))
        if self.swapped and found:
            (_, earlier), (_, now) = self._spans[-2:]
            saved = -_added_way(now, earlier, self._last, places)
            if size_of(found[0]) / 2 < saved < np.inf:
                self._spans.append((entry.frame or 0, dict(earlier)))
                self._frames, self.swapped = self._frames[-1:], False
        self._last |= places
        wanted = {
            own.track_id: self._identity(label.track_id, label.track_name)
            for label, own in pair_instances(labels, entry.instances)
            if label.track_id is not None and own.track_id is not None
        }
        if len({number for number, _ in wanted.values()}) == len(wanted) > 0:
            self._bind(wanted)
            self._frames, self.has_labels = self._frames[-1:], True

    def renamed(self, frames: Iterable[ImageEntry]) -> Iterator[ImageEntry]:
        """The frames with those identities. Other tracks take the free ids."""
        taken = {number for _, names in self._spans for number, _ in names.values()}
        others: _Names = {}
        last: _Names = {}
        for entry in frames:
            frame, instances = entry.frame or 0, []
            _, names = [span for span in self._spans if span[0] <= frame][-1]
            for instance in entry.instances:
                track = instance.track_id
                assert track is not None
                if track not in names and track not in others:
                    others[track] = first_free(taken), instance.track_name
                    taken.add(others[track][0])
                number, name = identity = names.get(track) or others[track]
                instance = replace(instance, track_id=number, track_name=name)
                if last.setdefault(track, identity) != identity:
                    instance.extra, last[track] = {RENAMED: True}, identity
                instances.append(instance)
            yield replace(entry, instances=instances)

    def _identity(self, number: int, name: str | None) -> Identity:
        return self._recognised.get(name, (number, name))

    def _bind(self, wanted: _Names) -> None:
        spans = [names for _, names in self._spans]
        # What the tracker has recognised is so until a label says otherwise.
        recognised = {own[0]: own for own in self._recognised.values()}
        usual = recognised if set(wanted.values()) & set(recognised.values()) else {}
        for track, identity in [*usual.items(), *wanted.items()]:
            if not any(track in own or identity in own.values() for own in spans):
                for own in spans:  # Nothing before says otherwise.
                    own[track] = identity
        before = spans[-1]
        if wanted.items() <= before.items():
            return
        after = dict(before)
        for track, identity in wanted.items():
            # The track that had this identity takes the other's in exchange.
            holder = next((t for t, own in after.items() if own == identity), track)
            if spare := after.pop(track, None):
                after[holder] = spare
            else:
                after.pop(holder, None)
            after[track] = identity
        self._spans.append((self._likeliest_frame(before, after), after))
        self.swapped = True

    def _likeliest_frame(self, before: _Names, after: _Names) -> int:
        """Where changing the names adds least to the way that the animals go."""
        last, costs = dict(self._frames[0][1]), {}
        for frame, places in self._frames[1:]:
            costs[frame] = _added_way(before, after, last, places)
            last |= places
        if not self.has_labels:  # They may have been wrong from the start, at no cost.
            costs[self._frames[0][0]] = 0
        return min(costs, key=costs.__getitem__, default=self._frames[0][0])


def _added_way(before: _Names, after: _Names, last: _Places, places: _Places) -> float:
    """How much further an animal goes from `last`, if the names change just then."""
    had = {identity: track for track, identity in before.items()}
    moves = [(had.get(own, t), t) for t, own in after.items() if had.get(own) != t]
    added = [
        abs(places[new] - last.get(old, places[new])) - abs(places[new] - last[new])
        if new in last
        else -np.inf  # A new track takes its name from its start.
        for old, new in moves
        if new in places
    ]
    return sum(added) / len(added) if added else np.inf


def first_free(taken: Iterable[int | None]) -> int:
    used = set(taken)
    return next(number for number in count(1) if number not in used)
