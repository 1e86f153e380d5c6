"""The model's thread, which works ahead of the person so that they never wait."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from posekit.errors import PosekitError
from posekit.poses import Box, LabelSet
from posekit.poses.predictor import Predictor
from posekit.web.choosing import Chooser
from posekit.web.label_file import count_shown
from posekit.web.predicting import PagePredictor, page_predictor
from posekit.web.project import LabellingProject
from posekit.web.records import InstanceRecord

logger = logging.getLogger(__name__)

_STOP_SECONDS = 10
_PAUSE_SECONDS = 20  # without a new label, after which the error is always measured


class Assistant:
    """Works in small steps, so that a request never waits long.

    The order is: new supports, the person's requests, the picture on show, the next
    picture, the error check, and comparing pictures.

    Attributes:
        problem: Why the model is of no help at the moment.
        checks: The error on the person's own labels, as `PagePredictor.check` gives it.
    """

    def __init__(
        self,
        project: LabellingProject,
        load: Callable[[], Predictor],
        is_reviewed: Callable[[int], bool] = lambda _: False,
    ) -> None:
        self._project, self._load, self._is_reviewed = project, load, is_reviewed
        self._chooser = Chooser(len(project.pictures))
        self._predictor: PagePredictor | None = None
        self._learnt: LabelSet | None = None
        self._has_supports = self._busy = False
        self._unchecked, self._learnt_at = 0, 0.0  # Changes since the last check.
        self._predictions: dict[int, list[InstanceRecord]] = {}
        self._fresh: set[int] = set()  # Predicted since the supports last changed.
        self._requests: deque[tuple[Future[list[InstanceRecord]], Callable]] = deque()
        self._at: int | None = None
        self._then: int | None = None
        self._seen: set[int] = set()
        self._wake, self._stopping = threading.Event(), threading.Event()
        self.problem: str | None = None
        self.checks: list[dict[str, Any]] = []

    @contextmanager
    def working(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, name="model", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            self._wake.set()
            thread.join(_STOP_SECONDS)  # Python may crash under a running model.

    @property
    def state(self) -> str:
        if self.problem:
            return "failed"
        if self._predictor is None:
            return "loading"
        return "working" if self._busy or self._is_behind() else "ready"

    def look_at(self, index: int, then: int | None = None) -> None:
        """Say where the person is, and where they go next unless that is `useful`."""
        self._at, self._then = index, then
        self._seen.add(index)
        self._wake.set()

    def useful(self) -> int | None:
        return self._chooser.choice({*self._project.accepted(), *self._seen})

    def prediction(self, index: int) -> list[InstanceRecord] | None:
        """The newest prediction, which may predate the newest supports."""
        return self._predictions.get(index) if self._knows_the_keypoints() else None

    def will_predict(self, index: int) -> bool:
        """Whether a prediction for a picture with no labels is still on its way."""
        if self.problem or self.prediction(index) is not None:
            return False
        if self._predictor is None or self._is_behind():
            return any(map(count_shown, self._project.file.accepted.values()))
        return self._has_supports or self._busy

    def _knows_the_keypoints(self) -> bool:
        learnt = self._learnt
        return learnt is not None and learnt.categories == self._project.categories

    def ask(self, index: int, category: int, box: Box | None) -> list[InstanceRecord]:
        """Wait for the instance in a box, or without one for a new search."""
        if self._predictor is None:
            raise PosekitError(self.problem or "The model is still loading.")

        def work(predictor: PagePredictor) -> list[InstanceRecord]:
            if not self._has_supports:
                why = "The model needs one accepted picture to learn from."
                raise PosekitError(self.problem or why)
            pixels = predictor.pixels(index)
            if box:
                return predictor.fill(pixels, box, category)
            return predictor.search(index, pixels, every_point=True)

        result: Future[list[InstanceRecord]] = Future()
        self._requests.append((result, work))
        self._wake.set()
        return result.result()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            try:
                if not self.step():
                    self._wake.wait()
            except Exception as error:  # Labelling goes on without the model.
                if self._stopping.is_set():
                    return
                self.problem = describe(error)
                logger.warning("The model cannot help: %s", self.problem)
                if self._predictor is None:
                    return

    def step(self) -> bool:
        """Do the most urgent piece of work; false if there is none."""
        predictor = self._predictor
        if predictor is None:
            self._predictor = page_predictor(self._load(), self._project)
            return True
        if self._is_behind():
            self._busy = True
            if not self._knows_the_keypoints():
                self._predictions = {}
            self._learnt, self._has_supports = self._project.file.labels, False
            self._fresh, self.problem = set(), None
            self._unchecked, self._learnt_at = self._unchecked + 1, time.monotonic()
            self._has_supports = predictor.learn()
            self.checks = self.checks if self._has_supports else []
            return True
        if self._requests:
            result, work = self._requests.popleft()
            try:
                result.set_result(work(predictor))
            except Exception as error:
                result.set_exception(PosekitError(describe(error)))
            return True
        if not self.problem and (self._prepare(predictor) or self._check(predictor)):
            return True
        self._busy = False
        choosing = self._at is not None and self._then is None and not self.problem
        return choosing and self._chooser.compare_one(predictor.embed)

    def _is_behind(self) -> bool:
        return self._learnt is not self._project.file.labels

    def _prepare(self, predictor: PagePredictor) -> bool:
        """A step towards predictions for the picture on show and the one after it."""
        at, then = self._at, self._then
        if at is None:
            return False
        if self._search(predictor, at):
            return True
        if then is None:
            done = [*self._project.accepted(), at]
            if self._chooser.choose(done, {*done, *self._seen}, predictor.embed):
                return True
            then = self.useful()
        return then is not None and self._search(predictor, then)

    def _search(self, predictor: PagePredictor, index: int) -> bool:
        if not self._has_supports or index in self._fresh:
            return False
        key = self._project.pictures.key(index)
        if key in self._project.drafts or key in self._project.file.accepted:
            return False
        if self._is_reviewed(index):
            return False
        self._fresh.add(index)
        self._busy = True
        try:
            pixels = predictor.pixels(index)
        except PosekitError:  # The page says why when it shows the picture.
            return True
        self._predictions[index] = predictor.search(index, pixels)
        return True

    def _check(self, predictor: PagePredictor) -> bool:
        """A check costs ten fits, so it waits for a quarter more labels or a pause."""
        known = max((check["supports"] for check in self.checks), default=0)
        paused = time.monotonic() - self._learnt_at > _PAUSE_SECONDS
        due = self._unchecked > (0 if paused else known // 4)
        if not (due and self._has_supports):
            return False
        self._unchecked, self._busy = 0, True
        self.checks = predictor.check()
        return True


def describe(error: Exception) -> str:
    own = isinstance(error, PosekitError)
    return str(error) if own else f"{type(error).__name__}: {error}"
