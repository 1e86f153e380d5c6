"""Naming one video's tracks, so that every labelled frame keeps its identities."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from posekit.metrics.predictions import pair_instances
from posekit.poses import ImageEntry, Instance

logger = logging.getLogger(__name__)

Identity = tuple[int, str | None]
"""A track's id and name."""

_Names = dict[int, Identity]
_Places = dict[int, complex]  # each track's centre in one frame


class Naming:
    """It sees the frames up to the last labelled one, and can then rename them all.

    Where two labelled frames disagree, the tracks swapped somewhere between them.
    """

    def __init__(self) -> None:
        self._spans: list[tuple[int, _Names]] = [(0, {})]  # by their first frames
        self._frames: list[tuple[int, _Places]] = []  # from the last labelled one on

    @property
    def has_labels(self) -> bool:
        return bool(self._spans[-1][1])

    def see(self, entry: ImageEntry, labels: list[Instance]) -> None:
        places = {
            own.track_id: complex(*own.points[own.labelled].mean(axis=0))
            for own in entry.instances
            if own.track_id is not None and own.labelled.any()
        }
        self._frames.append((entry.frame or 0, places))
        wanted = {
            found.track_id: (label.track_id, label.track_name)
            for label, found in pair_instances(labels, entry.instances)
            if label.track_id is not None and found.track_id is not None
            if found.track_name is None  # Or else a tracker has recognised it.
        }
        if len({number for number, _ in wanted.values()}) == len(wanted) > 0:
            self._bind(wanted, entry.file_name)
            self._frames = self._frames[-1:]

    def renamed(self, frames: Iterable[ImageEntry]) -> Iterator[ImageEntry]:
        """The frames with those identities. Other tracks take the free ids."""
        taken = {number for _, names in self._spans for number, _ in names.values()}
        others: _Names = {}
        for entry in frames:
            names = [own for first, own in self._spans if first <= (entry.frame or 0)][
                -1
            ]
            instances = []
            for instance in entry.instances:
                track = instance.track_id
                assert track is not None
                if track not in names and track not in others:
                    others[track] = first_free(taken), instance.track_name
                    taken.add(others[track][0])
                number, name = names.get(track) or others[track]
                instances.append(replace(instance, track_id=number, track_name=name))
            yield replace(entry, instances=instances)

    def _bind(self, wanted: _Names, video: str) -> None:
        spans = [names for _, names in self._spans]
        for track, identity in wanted.items():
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
        frame = self._likeliest_frame(before, after)
        self._spans.append((frame, after))
        logger.warning(
            "In %s, the tracks do not fit the identities of the labelled frames %d and "
            "%d. They change names at frame %d, which is worth a look.",
            *(video, self._frames[0][0], self._frames[-1][0], frame),
        )

    def _likeliest_frame(self, before: _Names, after: _Names) -> int:
        """Where changing the names adds least to the way that the animals go."""
        had = {identity: track for track, identity in before.items()}
        moves = [(had.get(own, t), t) for t, own in after.items() if had.get(own) != t]
        last, costs = dict(self._frames[0][1]), []
        for _, places in self._frames[1:]:
            added = [
                abs(places[new] - last.get(old, places[new]))
                - abs(places[new] - last[new])
                if new in last
                else -np.inf  # A new track takes its name from its start.
                for old, new in moves
                if new in places
            ]
            costs.append(sum(added) / len(added) if added else np.inf)
            last |= places
        return self._frames[1 + int(np.argmin(costs))][0]


def first_free(taken: Iterable[int | None]) -> int:
    used = set(taken)
    return next(number for number in count(1) if number not in used)
