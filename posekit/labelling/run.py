"""Running a planned job: predict what the store lacks, then write every output."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from itertools import chain, product
from pathlib import Path
from time import monotonic

from posekit import __version__
from posekit.errors import PosekitError
from posekit.io.locks import locked
from posekit.io.paths import is_file, natural_key, relative_name
from posekit.io.problems import Problem
from posekit.labelling.batches import Picture, predict_pictures, read_batches
from posekit.labelling.clips import Clip, share_out
from posekit.labelling.finished import FinishedVideos
from posekit.labelling.following import follow_clips
from posekit.labelling.known import KnownLabels
from posekit.labelling.plan import JobPlan
from posekit.labelling.postprocess import Prediction, postprocessed
from posekit.labelling.rows import encode, job_key, picture_key
from posekit.labelling.self_training import (
    FEWEST_PICTURES,
    self_trained,
    will_self_train,
)
from posekit.labelling.store import ResultStore, open_store
from posekit.poses import ImageEntry, Instance, LabelSet
from posekit.poses.predictor import Predictor, VideoPredictor
from posekit.progress import progress_bar, with_progress
from posekit.results.flags import find_flags
from posekit.results.study import VideoSummary
from posekit.runtime import processes

logger = logging.getLogger(__name__)

_FRAMES_SEARCHED_AT_ONCE = 16
_LONG_SECONDS, _LONG_FRAMES = 300, 1000  # A tracker trains in about five minutes.
_SLOW_TO_WRITE = 10_000  # pictures


@dataclass(frozen=True)
class Summary:
    """What a job wrote.

    Attributes:
        empty: The pictures in which a search found nothing.
        skipped: The inputs that could not be used.
        labelled: The pictures that keep a person's labels.
        flagged: The pictures that look doubtful.
        written: The label files.
        kept: How many videos had their results already.
        videos: Each video's row, where the results go to a folder.
    """

    pictures: int = 0
    instances: int = 0
    empty: int = 0
    skipped: list[Problem] = field(default_factory=list)
    labelled: int = 0
    flagged: int = 0
    written: list[Path] = field(default_factory=list)
    kept: int = 0
    videos: dict[str, VideoSummary] = field(default_factory=dict)


def run_job(predictor: Predictor, plan: JobPlan) -> Summary:
    """Label the plan's pictures. Only the main process writes, and has counts.

    Finished pictures are kept beside the output until all is written, so that the
    same job goes on where it stopped.
    """
    folder = plan.outputs.progress
    try:
        job = _Job(predictor, plan)
        if not processes.is_main():
            return job.assist(folder)
        with locked(folder), open_store(folder / "results.sqlite") as store:
            summary = job.lead(folder, store)
    except KeyboardInterrupt:
        logger.info("Stopped. Run the same command again to go on from here.")
        raise
    shutil.rmtree(folder, ignore_errors=True)
    if not summary.pictures and not summary.kept:
        raise PosekitError(f"No image could be read. {summary.skipped[0]}")
    return summary


class _Job:
    def __init__(self, predictor: Predictor, plan: JobPlan) -> None:
        self.follows = plan.searching and isinstance(predictor, VideoPredictor)
        learns = will_self_train(predictor, plan)
        self._key_of = partial(job_key, plan=plan, follows=self.follows, learns=learns)
        self._fingerprint = processes.gather(predictor.fingerprint())[0]
        self._job_key = self._key_of(self._fingerprint)
        self.finished = FinishedVideos(plan, self._job_key)
        plan = self.finished.rest
        self.predictor, self.plan, self.items = predictor, plan, plan.source.items
        self.skipped: set[Problem] = set()
        self._noted = len(plan.source.problems)
        self._name = cache(partial(_movable_name, home=plan.outputs.progress.parent))

    def lead(self, folder: Path, store: ResultStore) -> Summary:
        """The main process's part: share out the work, do a share, and write."""
        store.absorb(folder.glob("part-*.sqlite"))
        store.upgrade(self._first_keys())
        self._predict(processes.gather(self._shares(store))[0][0], store)
        for others in processes.gather(self.skipped):
            self.skipped |= others
        store.absorb(folder.glob("part-*.sqlite"))
        plan = self.plan
        known = KnownLabels(plan, self.predictor.categories)
        final = postprocessed(lambda: self._predictions(store), plan, known)
        counts: Counter[int] = Counter()
        entries = store.keep_final(_counted(final, len(self.items), counts))
        if len(entries) > _SLOW_TO_WRITE:
            logger.info("Checking and writing the results.")
        categories = list(plan.box_categories or self.predictor.categories)
        made = {
            "posekit": __version__,
            "model": self._fingerprint,
            "settings": asdict(plan.settings),
        }
        results = LabelSet(categories, entries, provenance=made)
        flags = find_flags(results)
        written = plan.outputs.write(results, flags, plan.source) if entries else []
        damage = store.damage({file.stamp: file.path for file in plan.source.files})
        unused = sorted(self.skipped, key=lambda problem: natural_key(problem.why))
        problems = [*plan.source.problems, *damage, *unused, *self.finished.problems]
        return Summary(
            pictures=len(entries),
            instances=sum(counts.elements()),
            empty=counts[0] if plan.searching else 0,
            skipped=list({problem.why: problem for problem in problems}.values()),
            labelled=len(known),
            flagged=len({flag.image for flag in flags}),
            written=written,
            kept=len(self.finished),
            videos=self.finished.note(results, flags, problems),
        )

    def assist(self, folder: Path) -> Summary:
        """Another process's part: its share, and no more."""
        shares = processes.gather(list[list[Clip]]())[0]
        # A file of its own, since SQLite's locks fail on some network drives.
        with open_store(folder / f"part-{processes.rank()}.sqlite") as store:
            self._predict(shares[processes.rank()], store)
        processes.gather(self.skipped | {*self.plan.source.problems})
        return Summary()

    def _key(self, position: int) -> str:
        item = self.items[position]
        return picture_key(self._job_key, item, self._name(item.entry.file_name))

    def _first_keys(self) -> Iterator[tuple[str, str]]:
        """Each picture's key, and the one that it has in 0.2.0."""
        model = self.predictor
        fingerprint = getattr(model, "first_fingerprint", model.fingerprint)()
        jobs = {self._key_of(fingerprint)}
        if len(self.items) < FEWEST_PICTURES:  # Asked to learn, it could not have.
            jobs.add(self._key_of(fingerprint, learns=True))
        for job, (position, item) in product(jobs, enumerate(self.items)):
            yield self._key(position), picture_key(job, item, item.entry.file_name)

    def _shares(self, store: ResultStore) -> list[list[Clip]]:
        """For each process, the clips that it has still to label."""
        done = bytes(self._key(place) in store for place in range(len(self.items)))
        if any(done):
            logger.info("resuming: %d of %d pictures are done", sum(done), len(done))
        shares = share_out(done, processes.world_size(), self._video)
        for clip in chain.from_iterable(shares):
            before = clip.positions.start - 1
            if clip.video and before >= 0 and self._video(before) == clip.video:
                clip.checkpoint = store.checkpoint(self._key(before))
        return shares

    def _video(self, position: int) -> str | None:
        return self.items[position].entry.ref.video if self.follows else None

    def _predict(self, clips: Sequence[Clip], store: ResultStore) -> None:
        if not clips:
            return
        total = sum(len(clip.positions) for clip in clips)
        ends = (self.items[clip.positions[-1]].entry for clip in clips)
        slow_video = not self.follows and any(entry.ref.video for entry in ends)
        parts = [self._predict_each(clip, store) for clip in clips if not clip.video]
        if videos := [clip for clip in clips if clip.video]:
            assert isinstance(self.predictor, VideoPredictor)
            job = self.plan, videos, store, self._key, self.skipped.add
            parts.append(follow_clips(self.predictor, *job))
        steps = chain.from_iterable(parts)
        with (
            self_trained(self.predictor, self.plan),
            progress_bar(total, "Predicting", "image") as bar,
        ):
            for count in _with_forecast(steps, total) if slow_video else steps:
                self._note_damage(store)
                bar.update(count)
        self._note_damage(store)

    def _note_damage(self, store: ResultStore) -> None:
        """Store what the video readers have come across since the last call."""
        source = self.plan.source
        for problem in source.problems[self._noted :]:
            self._noted += 1
            for file in source.files:
                if problem.source == str(file.path):
                    store.note_damage(file.stamp, problem.why)

    def _predict_each(self, clip: Clip, store: ResultStore) -> Iterator[int]:
        """Label pictures on their own. Yields the size of each finished batch."""
        size = self.predictor.batch_size
        if self.plan.searching:  # Each whole frame takes several passes.
            size = min(max(size // 8, 1), _FRAMES_SEARCHED_AT_ONCE)
        for batch in read_batches(self.plan, clip.positions, size, self.skipped.add):
            found = predict_pictures(self.predictor, self.plan, batch)
            store.add([self._row(*pair) for pair in zip(batch, found, strict=True)])
            yield len(batch)

    def _row(self, picture: Picture, found: list[Instance]) -> tuple[str, str]:
        entry = replace(picture.entry, instances=found)
        return self._key(picture.position), encode(entry)

    def _predictions(self, store: ResultStore) -> Iterator[Prediction]:
        for position, item in enumerate(self.items):
            if stored := store.get(self._key(position)):
                clip, row = stored
                sized = replace(item.entry, width=row.width, height=row.height)
                yield clip, replace(sized, instances=row.instances)


def _movable_name(name: str, home: Path) -> str:
    """A name that stays the same when a folder that holds it and `home` is moved."""
    path = Path(name).absolute()
    together = path.parts[:2] == home.absolute().parts[:2]
    return relative_name(path, home) if together and is_file(path) else name


def _counted(
    entries: Iterator[ImageEntry], total: int, counts: Counter[int]
) -> Iterator[ImageEntry]:
    """Pass on the entries, and count them by their number of instances."""
    for entry in with_progress(entries, "Finishing", "image", total, brief=True):
        counts[len(entry.instances)] += 1
        yield entry


def _with_forecast(steps: Iterator[int], total: int) -> Iterator[int]:
    """Pass on the batches' sizes, and say early on how long a long video will take."""
    yield (first := next(steps, 0))  # It includes the model's warming up.
    began = monotonic()
    yield (second := next(steps, 0))
    seconds = (monotonic() - began) * (total - first - second) / max(second, 1)
    if second and (seconds > _LONG_SECONDS or total >= _LONG_FRAMES):
        logger.info(
            "The %d frames will take about %s. On long videos, `posekit track` with "
            "the same --support is far quicker, after a few minutes of training.",
            *(total, _duration(seconds)),
        )
    yield from steps


def _duration(seconds: float) -> str:
    if seconds > 5400:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds > 90 else f"{seconds:.0f} seconds"
