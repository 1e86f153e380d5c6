"""Doing a reviewed job again with the corrected labels, in a process of its own."""

import os
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from posekit.errors import PosekitError
from posekit.formats import read_labels, write_labels
from posekit.formats.common.values import has_predictions
from posekit.io.commands import unlike_an_option
from posekit.web.assistant import describe
from posekit.web.corrected import corrected
from posekit.web.handover import job_words, unused
from posekit.web.opening import Opened
from posekit.web.project import own_folder
from posekit.web.review import Review

_BAR = re.compile(r"(.+?): +(\d+)%\|")
_STAGE = re.compile(r"Stage \d of \d")
_SETTINGS = "max_instances", "roi", "min_score", "every", "start", "end", "smooth"
_STOP_SECONDS = 20


class Rerun:
    """When it is done, its results are the ones under review.

    Args:
        model: The tracker that the page was given, if any.

    Attributes:
        text: What it is doing, or how it ended.
        percent: How far that step is, if it says.
    """

    def __init__(self, opened: Opened, model: Path | None = None) -> None:
        self._opened, self._model, self._lock = opened, model, threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self.state: Literal["idle", "running", "done", "failed"] = "idle"
        self.text = ""
        self.percent: int | None = None

    def start(self) -> None:
        opened = self._opened
        with self._lock:
            if self.state == "running":
                return
            if not opened.review or not opened.project.labelled():
                raise PosekitError("Correct and accept a picture first.")
            assert opened.review.results.source is not None
            before = opened.review.results.source
            stem = re.sub(r"-again(-\d+)?$", "", before.stem)
            out = unused(before.with_name(f"{stem}-again.json"))
            command, *words = job_words(opened)
            # Of two label files, the later one counts.
            words = [
                *_earlier_supports(opened.review),
                *words,
                *_settings(opened.review),
            ]
            if command == "track" and (earlier := self._last_run(before)):
                words += ["--from", earlier]
            words += ["--out", out, "--overwrite"]
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "posekit",
                    command,
                    *map(unlike_an_option, words),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                env=os.environ | {"TQDM_MININTERVAL": "1", "PYTHONIOENCODING": "utf-8"},
            )
            self.state, self.text, self.percent = "running", "Starting", None
            threading.Thread(
                target=self._follow, args=[self._process, out], daemon=True
            ).start()

    def stop(self) -> None:
        """It saves its work, and goes on from there if it is started again."""
        if self._process and self._process.poll() is None:
            self._process.terminate()
            try:
                self._process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()

    def _last_run(self, results: Path) -> Path | None:
        """The tracker that made the results, if it still has the right keypoints."""
        from posekit.runtime.runs import Run
        from posekit.tracking.training.going_on import has_keypoints

        categories = self._opened.project.categories
        for folder in results.with_name(f"{results.stem}-tracker"), self._model:
            with suppress(PosekitError):  # It is no tracker's run.
                if folder and has_keypoints(Run(folder), categories):
                    return folder
        return None

    def _follow(self, process: "subprocess.Popen[str]", out: Path) -> None:
        said, stage = deque[str](maxlen=3), ""
        with process:
            for line in filter(None, map(str.strip, process.stdout or ())):
                if bar := _BAR.match(line):
                    self.text = bar[1] + stage * (bar[1] == "Training")
                    self.percent = int(bar[2])
                    continue
                said.append(line)
                if named := _STAGE.match(line):
                    stage = f" ({named[0].lower()})"
        try:
            if process.returncode not in (0, 1) or not out.exists():
                raise PosekitError(" ".join(said) or "It was stopped.")
            project = self._opened.project
            results = read_labels(out, project.locator.images_dir)
            self._opened.review = Review(results, project)
            self.text, self.state = f"Wrote {out}", "done"
        except Exception as error:
            self.text, self.state = describe(error), "failed"


def _earlier_supports(review: Review) -> list[str | Path]:
    """The person's labels among the results, which may have come from another file."""
    results, project = corrected(review), review.project
    if not has_predictions(results):
        return []
    accepted = set(project.accepted())
    images = [
        replace(entry, instances=drawn)
        for index, entry in zip(review.places, results.images, strict=True)
        if index is not None and index not in accepted
        if (drawn := [own for own in entry.instances if not own.predicted])
    ]
    if not images:
        return []
    path = own_folder(project.path) / "earlier-labels.json"
    write_labels(
        replace(results, images=images),
        path,
        None,
        project.locator.images_dir,
        overwrite=True,
    )
    return ["--support", path]


def _settings(review: Review) -> Iterator[str]:
    """The options that the results were made with, where their file says."""
    info = review.results.extra.get("info")
    settings = info.get("settings") if isinstance(info, dict) else None
    if not isinstance(settings, dict):
        return
    for key in _SETTINGS:
        value = settings.get(key)
        # A 0 need not be said, except for --smooth, whose default is not 0.
        given = value is not None if key == "smooth" else bool(value)
        if given and (key, value) != ("max_instances", 1):
            text = ",".join(map(str, value)) if isinstance(value, list) else value
            yield f"--{key.replace('_', '-')}={text}"
