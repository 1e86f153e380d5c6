"""Following clips frame by frame, several at once where the model gains by it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from posekit.io.problems import Problem
from posekit.labelling.batches import BATCH_BYTES, Picture, read_batches
from posekit.labelling.clips import Clip
from posekit.labelling.plan import JobPlan
from posekit.labelling.rows import decode, encode
from posekit.labelling.store import Checkpoint, ResultStore
from posekit.poses import Instance
from posekit.poses.predictor import BatchFollower, VideoPredictor

_BATCH_FRAMES = 32  # A kill can lose two such batches of each video.


def follow_clips(
    predictor: VideoPredictor,
    plan: JobPlan,
    clips: Sequence[Clip],
    store: ResultStore,
    key: Callable[[int], str],
    skip: Callable[[Problem], None],
) -> Iterator[int]:
    """Label the clips' frames. Yields how many were stored, each time that some are.

    Args:
        key: Gives the store's key for a position in the job.
    """
    batching = predictor if isinstance(predictor, BatchFollower) else None
    width = min(batching.clips_at_once, len(clips)) if batching else 1
    read = partial(read_batches, plan, size=_BATCH_FRAMES, skip=skip)
    most = BATCH_BYTES // (2 * width)
    waiting = (
        _Lane(predictor, plan, clip, key, read(clip.positions, most=most))
        for clip in clips
    )
    lanes: list[_Lane] = []
    while lanes := list(islice(filter(_Lane.has_frame, chain(lanes, waiting)), width)):
        trackers = [lane.tracker for lane in lanes]
        frames = [lane.picture.pixels for lane in lanes]
        found = (
            batching.update_each(trackers, frames)
            if batching
            else [trackers[0].update(frames[0])]
        )
        for lane, instances in zip(lanes, found, strict=True):
            if stored := lane.add(instances, store):
                yield stored


class _Lane:
    """One clip, with its online tracker and the frames that are not stored yet.

    A batch is stored once the next is done, since the tracker may look back into it.
    """

    def __init__(
        self,
        predictor: VideoPredictor,
        plan: JobPlan,
        clip: Clip,
        key: Callable[[int], str],
        batches: Iterator[list[Picture]],
    ) -> None:
        settings, resumed, start = plan.settings, clip.checkpoint, clip.positions.start
        self.tracker = predictor.follow(
            max_instances=settings.max_instances,
            roi=settings.roi,
            state=resumed.state if resumed else None,
        )
        first = plan.source.items[start].entry.frame or 0
        self._began = resumed.clip if resumed else first
        self._previous = key(start - 1) if resumed else None
        self._key, self._batches = key, batches
        self._coming = deque(next(batches, []))
        self._done: list[Picture] = []
        self._rows: list[str] = []  # one for each of `_done`
        self._held: tuple[int, Checkpoint] | None = None

    @property
    def picture(self) -> Picture:
        return self._coming[0]

    def has_frame(self) -> bool:
        return bool(self._coming)

    def add(self, instances: list[Instance], store: ResultStore) -> int:
        """Take the picture's instances, and return how many pictures that stored."""
        earlier = (picture.pixels for picture in reversed(self._done))
        for age, missed in enumerate(self.tracker.look_back(earlier), 1):
            entry = decode(self._rows[-age])
            every = sorted(entry.instances + missed, key=lambda i: i.track_id or 0)
            self._rows[-age] = encode(replace(entry, instances=every))
        self._done.append(picture := self._coming.popleft())
        # Encoded at once, since a tracker may change the instances that it holds.
        self._rows.append(encode(replace(picture.entry, instances=instances)))
        if self._coming:
            return 0
        stored = self._store(store)
        checkpoint = Checkpoint(self._began, deepcopy(self.tracker.state()))
        self._held = len(self._done), checkpoint
        self._coming.extend(next(self._batches, []))
        return stored if self._coming else stored + self._store(store)

    def _store(self, store: ResultStore) -> int:
        if self._held is None:
            return 0
        count, checkpoint = self._held
        keys = [self._key(picture.position) for picture in self._done[:count]]
        rows = list(zip(keys, self._rows, strict=False))
        store.add(rows, checkpoint, replaces=self._previous)
        self._previous = keys[-1]
        del self._done[:count], self._rows[:count]
        return count
