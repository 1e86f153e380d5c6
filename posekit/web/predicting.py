"""Asking the model about one picture, in the light of what was accepted so far."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from posekit.errors import PosekitError
from posekit.poses import Box, Category, ImageEntry, Instance, LabelSet
from posekit.poses.categories import as_category
from posekit.poses.predictor import FewShotPredictor, Predictor
from posekit.results.linking import tracked
from posekit.web.categories import match_category
from posekit.web.label_file import count_shown, is_shown
from posekit.web.project import LabellingProject
from posekit.web.records import InstanceRecord, Key, track_of

MOST_SUPPORTS = 40
"""For each category. Fitting takes longer with each, and they add less and less."""

_TRACK_REACH = 30  # frames within which an accepted frame names the tracks
# The labels of like pose that vote on which points to show. The rule was designed on
# the pictures of benchmarks/corrections.py. No stored weights depend on it.
_NEIGHBOURS = 3
_MOST_SUSPECTS = 3


def page_predictor(model: Predictor, project: LabellingProject) -> "PagePredictor":
    # Not isinstance, which would ask a model with no supports for its categories.
    kind = _FewShot if hasattr(model, "set_supports") else PagePredictor
    return kind(model, project)


class PagePredictor:
    """A model that knows its categories, as a tracker does. For one thread only."""

    def __init__(self, model: Predictor, project: LabellingProject) -> None:
        self._model, self._project = model, project
        self._finder = project.new_finder()
        self._accepted: dict[Key, ImageEntry] = {}
        self._matches: dict[int, tuple[Category, Category]] = {}

    def learn(self) -> bool:
        """Take in the accepted pictures; false if it cannot predict yet."""
        project, own = self._project, self._model.categories
        self._accepted = project.file.accepted
        self._matches = {
            c.id: match_category(c, project, "The model gives", alone=len(own) == 1)
            for c in own
        }
        return True

    def embed(self, index: int) -> np.ndarray:
        return (
            cv2.resize(
                self.pixels(index), (16, 16), interpolation=cv2.INTER_AREA
            ).ravel()
            / 255
        )

    def pixels(self, index: int) -> np.ndarray:
        project = self._project
        return self._finder.load(project.entry(project.pictures.key(index)))

    def search(
        self, index: int, pixels: np.ndarray, *, every_point: bool = False
    ) -> list[InstanceRecord]:
        (found,) = self._model.predict_batch([pixels], max_instances="auto")
        found = [as_category(i, *self._matches[i.category_id]) for i in found]
        self._name_tracks(self._project.pictures.key(index), found)
        return _records(found, pixels)

    def fill(self, pixels: np.ndarray, box: Box, category: int) -> list[InstanceRecord]:
        for own, known in self._matches.values():
            if known.id == category:
                (found,) = self._model.predict_batch([pixels], [[box]], category=own.id)
                return _records([as_category(i, own, known) for i in found], pixels)
        raise PosekitError("The model does not know this category.")

    def check(self) -> list[dict[str, Any]]:
        """Each category's leave-one-out error, as the page shows it."""
        return []

    def _name_tracks(self, key: Key, found: list[Instance]) -> None:
        name, frame = key
        if frame is None:
            return
        offsets = sorted(range(-_TRACK_REACH, _TRACK_REACH + 1), key=abs)
        near = (self._accepted.get((name, frame + offset)) for offset in offsets)
        entry = next(filter(None, near), None)
        if entry is None:
            return
        known = list(filter(is_shown, entry.instances))
        before = [replace(instance, track_id=None) for instance in known]
        list(tracked([ImageEntry(0, instances=own) for own in (before, found)], None))
        names = {a.track_id: track_of(b) for a, b in zip(before, known, strict=True)}
        for instance in found:
            instance.track_name, instance.track_id = names.get(instance.track_id), None


class _FewShot(PagePredictor):
    """With the project's labels as its supports."""

    _model: FewShotPredictor

    def __init__(self, model: Predictor, project: LabellingProject) -> None:
        super().__init__(model, project)
        self._supports = LabelSet([], [])
        self._history: dict[int, dict[int, float]] = {}

    def learn(self) -> bool:
        with self._project.lock:
            self._accepted = self._project.file.accepted
            self._supports = self._project.supports(MOST_SUPPORTS)
        if self._supports.images:
            # A search's thresholds cost ten fits and hardly change, so `check` renews
            # them when there is time.
            self._model.set_supports(self._supports, recalibrate=False)
        return bool(self._supports.images)

    def embed(self, index: int) -> np.ndarray:
        return self._model.embed([self.pixels(index)])[0]

    def search(
        self, index: int, pixels: np.ndarray, *, every_point: bool = False
    ) -> list[InstanceRecord]:
        """As many instances as an accepted picture has held, or fewer."""
        counts = [count_shown(entry) for entry in self._accepted.values()]
        # Where every picture so far holds the same, a weak find beats none.
        alike = all(own == counts[0] for own in counts)
        (found,) = self._model.predict_batch(
            [pixels],
            max_instances=max(n for own in counts for n in own.values()),
            min_match=0.0 if alike else None,
        )
        self._name_tracks(self._project.pictures.key(index), found)
        found = found if every_point else self._with_usual_visibility(found)
        return _records(found, pixels)

    def fill(self, pixels: np.ndarray, box: Box, category: int) -> list[InstanceRecord]:
        if all(known.id != category for known in self._model.categories):
            raise PosekitError("Accept one picture of this category first.")
        (found,) = self._model.predict_batch([pixels], [[box]], category=category)
        return _records(self._with_usual_visibility(found), pixels)

    def _with_usual_visibility(self, found: list[Instance]) -> list[Instance]:
        """Less the points that the person leaves out in such poses.

        The model places every keypoint, those of an animal's far side too, and is as
        sure of them as of the rest.
        """
        labels = [label for _, label in self._supports.instances()]
        for instance in found:
            own = [i for i in labels if i.category_id == instance.category_id]
            distances = np.array([_pose_distance(instance, label) for label in own])
            nearest = np.argsort(distances)[:_NEIGHBOURS]
            labelled = [own[index].labelled for index in nearest]
            weights = 1 / (distances[nearest] + 1e-3)
            instance.visibility *= np.average(labelled, axis=0, weights=weights) >= 0.5
        return found

    def check(self) -> list[dict[str, Any]]:
        entry, index = self._project.entry, self._project.pictures.index
        places = {str(entry(key).ref): index(key) for key in self._accepted}
        summaries = []
        for check in self._model.check_supports():
            if not (rows := check.by_keypoint()):
                continue
            supports, percent = len(check.errors), 100 * float(np.nanmean(check.errors))
            history = self._history.setdefault(check.category.id, {})
            history[supports] = percent
            # One more label changes little, so the trend is taken over a third of them.
            earlier = max((n for n in history if 3 * n <= 2 * supports), default=None)
            suspects = [
                {"index": places[name], "keypoints": keypoints[:_MOST_SUSPECTS]}
                for name, keypoints in check.suspects
                if places.get(name) is not None
            ]
            summaries.append(
                {
                    "category": check.category.name,
                    "supports": supports,
                    "pixels": float(np.nanmean(check.pixels)),
                    "percent": percent,
                    "worst": max(rows, key=lambda row: row[2])[0],
                    "earlier": earlier
                    and {"supports": earlier, "percent": history[earlier]},
                    "suspects": suspects[-_MOST_SUSPECTS:],
                }
            )
        return summaries


def _pose_distance(one: Instance, other: Instance) -> float:
    """From 0 to 4, how two poses differ, apart from place and size but not heading."""
    shared = one.labelled & other.labelled
    if shared.sum() < 2:
        return 4.0
    poses = (i.points[shared] - i.points[shared].mean(axis=0) for i in (one, other))
    first, second = (pose / max(np.linalg.norm(pose), 1e-9) for pose in poses)
    return float(np.square(first - second).sum())


def _records(found: list[Instance], pixels: np.ndarray) -> list[InstanceRecord]:
    """Predictions, less their points beyond the picture, which nobody could check."""
    size = np.array(pixels.shape[1::-1])
    for instance in found:
        inside = (instance.points > -1) & (instance.points < size)
        instance.visibility *= inside.all(axis=1)
        instance.points = instance.points.clip(0, size - 1)
    return [InstanceRecord.of(i, predicted=True) for i in found if i.labelled.any()]
