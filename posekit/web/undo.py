"""Undoing a change that spans many pictures, unless other work has followed it."""

from collections.abc import Iterator
from contextlib import contextmanager

from posekit.errors import PosekitError
from posekit.web.project import LabellingProject, Snapshot


class UndoSteps:
    """The page undoes a single picture's edits by saving its earlier version."""

    def __init__(self, project: LabellingProject) -> None:
        self._project = project
        self._steps: list[tuple[Snapshot, str]] = []

    @contextmanager
    def step(self) -> Iterator[int]:
        """The number by which the changes within the block can be undone."""
        with self._project.lock:
            self._project.catch_up()
            before = self._project.snapshot()
            yield len(self._steps)
            self._steps.append((before, self._project.revision()))

    def undo(self, number: int) -> int:
        """Returns the step that redoes it."""
        with self.step() as again:
            if (
                not 0 <= number < again
                or self._steps[number][1] != self._project.revision()
            ):
                raise PosekitError(
                    "Another tab or program has changed the labels since, so this "
                    "cannot be undone without losing that work."
                )
            self._project.restore(self._steps[number][0])
        return again
