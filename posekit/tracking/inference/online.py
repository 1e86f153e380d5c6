"""Following animals from frame to frame, each from its last pose."""

from collections import deque
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import linear_sum_assignment

from posekit.io.stored import Schema, Stored
from posekit.poses import Box, Instance
from posekit.poses.predictor import InstanceLimit
from posekit.results.linking import assign
from posekit.tracking.inference.predictions import (
    CERTAIN,
    PredictedInstance,
    Proposal,
    accepted,
    as_instance,
)
from posekit.tracking.inference.top_down import TopDownPredictor, as_pixels, limits
from posekit.tracking.model.boxes import OrientedBox

# Tuned with the recipe. No stored weights depend on these.
_KEEP = 0.08  # the quality below which an animal is lost
_DOUBT = 0.25  # and below which a better find may take its place
_BORNE_OUT = 0.15  # the centroid model's strength at a track's box
_SEARCH_EVERY = 8  # frames, while an expected animal is missing
_SWEEP_EVERY = 48  # frames, for newcomers and for tracks that have strayed
_RETRIES = 4  # frames after a loss, in each of which the animal is searched for
_REACH = 1.5  # lengths within which a find is taken for a lost animal
_LEAP = 0.12  # lengths, beyond which a move has the crop cut again
_LOOK_BACK = 32  # frames, for an animal that was found late
_APPEARANCE_RATE = 0.06  # the weight of one frame in a track's appearance
_HYSTERESIS = 0.6  # by how much appearance must disagree before a track is renamed


class _StoredTrack(Schema):
    """`motion` holds the x and y of the centre, of the axis and of the velocity."""

    motion: list[float]
    looks: list[float]
    number: int
    kind: int
    missed: int
    identity: int | None


class _StoredState(Stored):
    """An unfinished job keeps this, under a version of its own."""

    KIND: ClassVar[str] = "an online tracker's state"
    UNVERSIONED: ClassVar[bool] = True

    time: int
    tracks: list[_StoredTrack]


@dataclass(eq=False)
class _Track:
    """One animal. `appearance` is the running mean of its identities' probabilities."""

    number: int
    class_id: int
    obb: OrientedBox
    appearance: np.ndarray
    velocity: complex = 0j
    missed: int = 0
    identity: int | None = None

    @classmethod
    def restored(cls, own: _StoredTrack) -> "_Track":
        centre, axis, velocity = np.array(own.motion).view(complex).tolist()
        state = OrientedBox(centre, axis), np.array(own.looks), velocity
        return cls(own.number, own.kind, *state, own.missed, own.identity)

    def stored(self) -> _StoredTrack:
        return _StoredTrack(
            motion=np.array([*self.obb, self.velocity]).view(float).tolist(),
            looks=self.appearance.tolist(),
            number=self.number,
            kind=self.class_id,
            missed=self.missed,
            identity=self.identity,
        )

    def move(self, pred: PredictedInstance) -> None:
        step = pred.obb.centre - self.obb.centre
        self.velocity = 0j if self.missed else (self.velocity + step) / 2
        # After an absence, what the track looked like before says little.
        weight = min(_APPEARANCE_RATE * (1 + self.missed), 1.0)
        self.appearance += weight * (pred.identity_probs - self.appearance)
        self.obb, self.missed = pred.obb, 0

    def proposal(self) -> Proposal:
        ahead = self.obb.centre + 0.7 * self.velocity
        return Proposal(self.class_id, OrientedBox(ahead, self.obb.axis))

    def distance(self, pred: PredictedInstance) -> float:
        return abs(pred.obb.centre - self.obb.centre) / self.obb.size


_Seen = dict[_Track, PredictedInstance]  # the tracks that show in this frame


class PoseTracker:
    """Follows one video's animals. `Tracker.follow` makes one."""

    def __init__(
        self,
        predictor: TopDownPredictor,
        max_instances: InstanceLimit,
        roi: Box | None,
        state: dict[str, Any] | None,
    ) -> None:
        self._predictor, self._config, self._roi = predictor, predictor.config, roi
        self._limits = [limits(own, max_instances) for own in self._config.geometries]
        stored = _StoredState.parse(state or {"time": 0, "tracks": []}, "The state")
        self._time = stored.time
        self._tracks = [_Track.restored(own) for own in stored.tracks]
        self._arrivals: _Seen = {}
        # By track id, the newest first. Only `look_back` reads it, so it is not stored.
        self._past = deque[dict[int | None, PredictedInstance]](maxlen=_LOOK_BACK + 1)

    def update(self, frame: np.ndarray) -> list[Instance]:
        """The animals in the next (H, W, 3) uint8 RGB frame, in order of track id."""
        return self.update_each([self], [frame])[0]

    @staticmethod
    def update_each(
        trackers: Sequence["PoseTracker"], frames: Sequence[np.ndarray]
    ) -> list[list[Instance]]:
        """`update` for several videos of one model, whose animals share a batch."""
        frames = list(map(as_pixels, frames))
        proposals = [[track.proposal() for track in own._live()] for own in trackers]
        preds = _followed(trackers[0]._predictor, frames, proposals)
        return list(map(PoseTracker._advance, trackers, frames, preds))

    def look_back(self, frames: Iterable[np.ndarray]) -> list[list[Instance]]:
        """Follow the last frame's arrivals backwards, through the `frames` before it.

        A search is rare and needs most of an animal, so it comes upon one late.
        """
        missed, live = list[list[Instance]](), self._arrivals
        for frame, known in zip(frames, islice(self._past, 1, None), strict=False):
            if not (live := self._also_in(frame, known, live)):
                break
            missed.append([self._instance(*pair) for pair in live.items()])
        self._arrivals = {}
        return missed

    def _also_in(
        self, frame: np.ndarray, known: dict[int | None, PredictedInstance], live: _Seen
    ) -> _Seen:
        """Those of `live` that an earlier frame shows, beside what is `known` of it."""
        ids = {track: self._instance(track, live[track]).track_id for track in live}
        tracks = [track for track in live if ids[track] not in known]
        proposals = [live[track].proposal for track in tracks]
        (preds,) = _followed(self._predictor, [as_pixels(frame)], [proposals])
        seen: _Seen = {}
        for track, pred in zip(tracks, preds, strict=True):
            if self._is_new(frame, pred, _DOUBT, known.values()):
                seen[track] = known[ids[track]] = pred
        return seen

    def _is_new(
        self,
        frame: np.ndarray,
        pred: PredictedInstance,
        least: float,
        others: Iterable[PredictedInstance],
    ) -> bool:
        return (
            pred.quality >= least
            and pred.is_within(frame, self._roi)
            and not any(map(pred.repeats, others))
        )

    def _instance(self, track: _Track, pred: PredictedInstance) -> Instance:
        return as_instance(self._config, pred, track.identity, track.number)

    def _advance(
        self, frame: np.ndarray, preds: list[PredictedInstance]
    ) -> list[Instance]:
        seen = self._present(frame, preds)
        unbroken = [track for track in self._tracks if not track.missed]
        for class_id in range(len(self._config.geometries)):
            if self._should_search(class_id, seen):
                self._search(frame, class_id, seen)
        for track in self._tracks:
            if track in seen:
                track.move(seen[track])
            else:
                track.missed += 1
        if self._config.knows_identities:
            for class_id in range(len(self._config.geometries)):
                self._name(class_id)
        self._time += 1
        self._arrivals = {t: pred for t, pred in seen.items() if t not in unbroken}
        found = {self._instance(track, pred): pred for track, pred in seen.items()}
        self._past.appendleft({one.track_id: pred for one, pred in found.items()})
        return sorted(found, key=lambda one: (one.category_id, one.track_id))

    def state(self) -> dict[str, Any]:
        """Plain JSON values from which `Tracker.follow` goes on exactly."""
        tracks = [track.stored() for track in self._tracks]
        return _StoredState(time=self._time, tracks=tracks).model_dump()

    def _live(self) -> list[_Track]:
        return [track for track in self._tracks if track.missed <= _RETRIES]

    def _present(self, frame: np.ndarray, preds: list[PredictedInstance]) -> _Seen:
        """Of the live tracks and what was read for each, drop those that are gone."""
        seen: _Seen = {}
        # Of two tracks on one animal, the one that came from farther has strayed.
        pairs = zip(self._live(), preds, strict=True)
        ranked = sorted(pairs, key=lambda p: (p[0].missed, p[0].distance(p[1])))
        for track, pred in ranked:
            least = _DOUBT if track.missed else _KEEP
            if self._is_new(frame, pred, least, seen.values()):
                seen[track] = pred
        return seen

    def _should_search(self, class_id: int, seen: _Seen) -> bool:
        expected, _ = self._limits[class_id]
        tracks = [track for track in self._tracks if track.class_id == class_id]
        sure = sum(seen[t].quality >= _DOUBT for t in tracks if t in seen)
        if any(track not in seen and track.missed < _RETRIES for track in tracks):
            return True
        return self._time % (_SEARCH_EVERY if sure < expected else _SWEEP_EVERY) == 0

    def _search(self, frame: np.ndarray, class_id: int, seen: _Seen) -> None:
        """Add to `seen` the animals that a search turns up, on old or new tracks."""
        predictor, (expected, most) = self._predictor, self._limits[class_id]
        tracks = [track for track in self._tracks if track.class_id == class_id]
        proposals = predictor.propose(frame, class_id, self._roi)
        # A track that no proposal bears out may have stuck to the background.
        strong = [own.obb for own in proposals if own.strength > _BORNE_OUT]
        sure = [t for t in tracks if t in seen and seen[t].quality >= _DOUBT]
        sure = [t for t in sure if any(own.meets(seen[t].obb) for own in strong)]
        missing = max(expected - len(sure), 0)
        known = [seen[track] for track in sure]
        found = predictor.verify(frame, proposals, missing, self._roi, known)
        found = accepted(found, missing, most - len(sure))
        if not (found or seen) and self._time % _SWEEP_EVERY == 0:
            proposals = predictor.propose(frame, class_id, self._roi, other_sizes=True)
            found = predictor.verify(frame, proposals, missing, self._roi)
            found = accepted(found, missing, most)
        for track in [track for track in tracks if track in seen and track not in sure]:
            if twins := [other for other in found if other.repeats(seen[track])]:
                found = [other for other in found if other not in twins]
                seen[track] = max(seen[track], *twins, key=lambda s: s.quality)
                sure.append(track)
        if not found:
            return
        free = [track for track in tracks if track not in sure]
        room = max(max(expected, len(sure) + len(found)) - len(tracks), 0)
        for pred, own in assign(free, found, partial(_cost, held=seen), room):
            if own is None:
                seen[self._open(pred)] = pred
            elif own not in seen or pred.belief >= CERTAIN:
                seen[own] = pred

    def _open(self, pred: PredictedInstance) -> _Track:
        taken = {track.number for track in self._tracks}
        if self._config.knows_identities:
            taken |= {n for own in self._config.geometries for n, _ in own.identities}
        number = next(number for number in count(1) if number not in taken)
        appearance = pred.identity_probs.copy()
        track = _Track(number, pred.proposal.class_id, pred.obb, appearance)
        self._tracks.append(track)
        return track

    def _name(self, class_id: int) -> None:
        """Give each identity to the track that has looked most like it of late."""
        tracks = [track for track in self._tracks if track.class_id == class_id]
        if not tracks or not self._config.geometries[class_id].identities:
            return
        merits = np.array([track.appearance for track in tracks])
        for merit, track in zip(merits, tracks, strict=True):
            if track.identity is not None:
                merit[track.identity] += _HYSTERESIS
            merit *= 0.5 if track.missed else 1
            track.identity = None
        for row, column in zip(*linear_sum_assignment(-merits), strict=True):
            tracks[row].identity = int(column)


def _cost(track: _Track, found: PredictedInstance, held: Container[_Track]) -> float:
    """Of giving `found` to `track`. One that is `held` elsewhere is the last resort."""
    cost = np.log2(1 + track.distance(found) / _REACH) + 10 * (track in held)
    if track.identity is None:
        return cost
    return cost + 1 - 2 * found.identity_probs[track.identity]


def _followed(
    predictor: TopDownPredictor,
    frames: Sequence[np.ndarray],
    proposals: Sequence[Sequence[Proposal]],
) -> list[list[PredictedInstance]]:
    """Each animal is read where it is expected, and again if it has leapt."""
    preds = predictor.read_each(frames, proposals)
    leapt = [
        {i: s.proposal for i, s in enumerate(own) if _leapt(aimed[i].obb, s.obb)}
        for own, aimed in zip(preds, proposals, strict=True)
    ]
    again = predictor.read_each(frames, [list(own.values()) for own in leapt])
    for own, indices, seconds in zip(preds, leapt, again, strict=True):
        for index, pred in zip(indices, seconds, strict=True):
            own[index] = max(pred, own[index], key=lambda s: s.quality)
    return preds


def _leapt(before: OrientedBox, after: OrientedBox) -> bool:
    moved = abs(after.centre - before.centre) + abs(after.axis - before.axis) / 3
    return moved > _LEAP * before.size
