"""What a partly trained tracker shows about itself and about the pictures."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posekit.tracking.inference.predictions import (
    PredictedInstance,
    Proposal,
    accepted,
    likeliest_identities,
)
from posekit.tracking.inference.top_down import TopDownPredictor
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.training.annotations import Animal, Annotations
from posekit.tracking.training.calibration import fitted_offset
from posekit.tracking.training.data import TrainingData
from posekit.tracking.training.self_training import HeldOut

NEAR = 0.065  # lengths within which a point is right: about 5% of the animal's box

# Tuned with the recipe. They shape training only, and no stored weights depend on them.
_SURE_POINT, _SURE_ANIMAL = 0.45, 0.35
_NEGATIVE = 0.25  # the quality below which a detection counts as background


class Trial(NamedTuple):
    """A held-out animal, what was read about it, and whether a search found it."""

    animal: Animal
    pred: PredictedInstance
    size: float
    found: bool

    @property
    def errors(self) -> np.ndarray:
        """(K,) in pixels, and NaN where there is no label."""
        apart = abs(self.pred.points - self.animal.points)
        return np.where(self.animal.weights > 0, apart, np.nan)


def trials_on(
    predictor: TopDownPredictor, data: TrainingData, numbers: Sequence[int]
) -> list[Trial]:
    config, trials = predictor.config, []
    for number in numbers:
        picture, animals = data.load(number), data.annotations(number).animals
        proposals = [Proposal(own.class_id, own.obb(config)) for own in animals]
        seen = predictor.refine(picture, predictor.read(picture, proposals))
        searched = []
        for class_id, own in enumerate(config.geometries):
            candidates = predictor.find(picture, class_id, own.count)
            searched += accepted(candidates, own.count)
        for animal, (_, obb, _), pred in zip(animals, proposals, seen, strict=True):
            found = any(other.obb.meets(obb) for other in searched)
            trials.append(Trial(animal, pred, obb.size, found))
    return trials


def summed_up(
    trials: Sequence[Trial], config: ModelConfig, pictures: int, step: int
) -> HeldOut:
    errors = np.concatenate([own.errors for own in trials])
    lengths = np.concatenate([own.errors / own.size for own in trials])
    named = [own for own in trials if own.animal.identity is not None]
    recognised = [t.pred.identity_probs.argmax() == t.animal.identity for t in named]
    by_name = defaultdict(list)
    for own in trials:
        category = config.geometries[own.animal.class_id].category
        prefix = f"{category.name} " * (len(config.geometries) > 1)
        for k in np.flatnonzero(own.animal.weights):
            by_name[prefix + category.keypoint_names[k]].append(own.errors[k])
    return HeldOut(
        step=step,
        pictures=pictures,
        animals=len(trials),
        median=np.nanmedian(errors),
        mean=np.nanmean(errors),
        near=float(np.mean(lengths[np.isfinite(lengths)] < NEAR)),
        found=sum(own.found for own in trials),
        recognised=float(np.mean(recognised)) if recognised else 0.0,
        keypoints=[(name, np.mean(own)) for name, own in by_name.items()],
    )


def calibrated(config: ModelConfig, trials: Sequence[Trial]) -> ModelConfig:
    geometries = list(config.geometries)
    for class_id in {trial.animal.class_id for trial in trials}:
        own = [trial for trial in trials if trial.animal.class_id == class_id]
        scores = np.array([t.pred.scores for t in own])  # (N, K)
        right = np.array([t.animal.shown & (t.errors < NEAR * t.size) for t in own])
        offsets = tuple(map(fitted_offset, scores.T, right.T))
        geometries[class_id] = replace(geometries[class_id], calibration=offsets)
    return replace(config, geometries=tuple(geometries))


def turning_categories(
    predictor: TopDownPredictor, pictures: Iterable[np.ndarray]
) -> list[int]:
    """The upright categories of which `pictures` show many at another heading."""
    upright = (n for n, own in enumerate(predictor.config.geometries) if not own.turns)
    votes = {class_id: list[bool]() for class_id in upright}
    for picture in pictures if votes else ():
        for class_id, own in votes.items():
            for proposal in predictor.propose(picture, class_id)[:1]:
                turned = [proposal.turned(np.pi * turn / 4) for turn in range(8)]
                quality = [seen.quality for seen in predictor.read(picture, turned)]
                if max(quality) > _SURE_ANIMAL:
                    own.append(max(quality[2:7]) > 1.5 * max(quality[:2] + quality[7:]))
    return [n for n, own in votes.items() if sum(own) >= max(2, len(own) / 5)]


def with_detections(
    predictor: TopDownPredictor, picture: np.ndarray, annotations: Annotations
) -> Annotations:
    """Add to a labelled picture's annotations what else a search finds in it."""
    taken = [animal.obb(predictor.config) for animal in annotations.animals]
    for class_id, geometry in enumerate(predictor.config.geometries):
        for pred in predictor.find(picture, class_id, geometry.count + 6):
            if not any(map(pred.obb.meets, taken)):
                _set_aside(annotations, pred)
    return annotations


def pseudo_label(
    predictor: TopDownPredictor, picture: np.ndarray
) -> tuple[Annotations, list[PredictedInstance]]:
    """A picture's pseudo-labels, weighted on sure points, and their predictions."""
    annotations, kept = Annotations([]), []
    for class_id, geometry in enumerate(predictor.config.geometries):
        # One more than there are, to come upon hard negatives.
        found = predictor.find(picture, class_id, geometry.count + 1)
        sure = [s for s in found[: geometry.count] if s.belief >= _SURE_ANIMAL]
        annotations.complete &= len(sure) == geometry.count
        for pred in found[len(sure) :]:
            _set_aside(annotations, pred)
        for pred in predictor.refine(picture, sure):
            trusted = (pred.confidence > _SURE_POINT) & (pred.visibility > 0.4)
            if trusted.any():
                annotations.animals.append(Animal(class_id, pred.points, 1.0 * trusted))
                kept.append(pred)
            else:
                annotations.unsure.append(pred.obb)
    return annotations, kept


def told_apart(pictures: Sequence[Sequence[PredictedInstance]]) -> list[bool]:
    """For each picture of several animals, whether they get different, sure names."""
    verdicts = []
    for preds in pictures:
        named = [pred for pred in preds if len(pred.identity_probs)]
        names = {(own.proposal.class_id, own.identity_probs.argmax()) for own in named}
        if len(named) > 1:
            sure = all(own.identity_probs.max() > 0.6 for own in named)
            verdicts.append(sure and len(names) == len(named))
    return verdicts


def assign_identities(animals: list[Animal], preds: list[PredictedInstance]) -> None:
    for class_id in {animal.class_id for animal in animals}:
        own = [n for n, animal in enumerate(animals) if animal.class_id == class_id]
        for at, identity in likeliest_identities([preds[i] for i in own]).items():
            animals[own[at]] = animals[own[at]]._replace(identity=identity)


def _set_aside(annotations: Annotations, pred: PredictedInstance) -> None:
    unsure = pred.quality >= _NEGATIVE
    (annotations.unsure if unsure else annotations.hard_negatives).append(pred.obb)
