"""What is measured and decided between the stages of a tracker's training."""

import logging
from dataclasses import dataclass, replace
from itertools import starmap

import torch

from posekit.errors import PosekitError
from posekit.progress import progress_bar
from posekit.tracking.inference.predictions import PredictedInstance
from posekit.tracking.inference.top_down import TopDownPredictor
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.model.geometry import CategoryGeometry
from posekit.tracking.training import review
from posekit.tracking.training.anatomy import Pose, mirrors_occur
from posekit.tracking.training.data import TrainingData
from posekit.tracking.training.recipe import TrackerRecipe
from posekit.tracking.training.self_training import SelfTrainingState
from posekit.tracking.training.teacher import Teacher

logger = logging.getLogger(__name__)

# Tuned with the recipe. They shape training only, and no stored weights depend on them.
_MOST_SEARCHED = 12  # labelled pictures, for hard negatives and unlabelled animals
_GOOD_ENOUGH = 0.85  # the share of held-out points above which no teacher is tried
_ENOUGH_TRIALS = 5  # of telling animals apart, or of finding mirror images


@dataclass
class PseudoLabellingRound:
    """Runs the network as it stands, and adds what that shows to `state`."""

    predictor: TopDownPredictor
    data: TrainingData
    state: SelfTrainingState
    recipe: TrackerRecipe
    device: torch.device

    def turning(self) -> list[int]:
        """All the categories that turn, if the labels hid that of any."""
        geometries = self.predictor.config.geometries
        known = [class_id for class_id, own in enumerate(geometries) if own.turns]
        if self.recipe.headings != "auto" or len(known) == len(geometries):
            return []
        pictures = self.data.unlabelled(self.data.heading_trials())
        found = review.turning_categories(self.predictor, (own for _, own in pictures))
        return found and found + known

    def measure(self, step: int) -> ModelConfig:
        """Try the held-out labels. Returns the config, calibrated on them."""
        config, numbers = self.predictor.config, self.data.held_out()
        if trials := review.trials_on(self.predictor, self.data, numbers):
            self.state.held_out = review.summed_up(trials, config, len(numbers), step)
        return review.calibrated(config, trials)

    def pseudo_label(self) -> ModelConfig:
        """Label unlabelled pictures. Returns the config, revised by what they show."""
        config, seen = self.predictor.config, self._label()
        if knows := self._knows_identities(list(seen.values())):
            for at, preds in seen.items():
                review.assign_identities(self.state.pseudo_labels[at].animals, preds)
        geometries = tuple(starmap(self._with_mirrors, enumerate(config.geometries)))
        return replace(config, geometries=geometries, knows_identities=knows)

    def search_labelled(self) -> None:
        data, count = self.data, len(self.data.pictures)
        for number in range(0, count, -(-count // _MOST_SEARCHED)):
            self.state.labelled[number] = review.with_detections(
                self.predictor, data.load(number), data.annotations(number)
            )

    def _label(self) -> dict[int, list[PredictedInstance]]:
        data, state = self.data, self.state
        each = data.animals_in_a_picture
        positions = data.to_label(self.recipe.extra_labels)
        teacher, seen = self._teacher() if positions else None, {}
        every = -(-len(positions) * each // self.recipe.taught_labels)
        with progress_bar(len(positions), "Labelling", "picture", brief=True) as bar:
            for index, (position, picture) in enumerate(data.unlabelled(positions)):
                annotations, preds = review.pseudo_label(self.predictor, picture)
                if teacher and index % every == 0:
                    pairs = zip(annotations.animals, preds, strict=True)
                    annotations.animals = [teacher.correct(picture, *p) for p in pairs]
                    state.taught += len(preds)
                if preds:
                    state.pseudo_labels[position], seen[position] = annotations, preds
                bar.update()
        return seen

    def _teacher(self) -> Teacher | None:
        """The few-shot model, if it beats the network on the held-out labels."""
        held_out, choice = self.state.held_out, self.recipe.teacher
        worth_trying = held_out is not None and held_out.near < _GOOD_ENOUGH
        if choice == "never" or not (worth_trying or choice == "always"):
            return None
        try:
            teacher = Teacher(self.data, self.predictor.config, self.device)
        except PosekitError as error:
            logger.warning("Training goes on without the few-shot model. %s", error)
            return None
        if held_out and choice == "auto":
            self.state.teacher_near = teacher.evaluate(self.data.held_out())
            if self.state.teacher_near <= held_out.near:
                return None
        teacher.fit()
        return teacher

    def _knows_identities(self, pictures: list[list[PredictedInstance]]) -> bool:
        most = max(len(own.identities) for own in self.predictor.config.geometries)
        held_out = self.state.held_out
        if most < 2 or held_out is None:
            return most == 1
        verdicts = review.told_apart(pictures)
        # Two held-out animals are named rightly by chance one time in four.
        tried = max(len(verdicts), held_out.animals) >= _ENOUGH_TRIALS
        sure = held_out.recognised >= 0.9 and sum(verdicts) >= 0.9 * len(verdicts)
        return tried and sure

    def _with_mirrors(self, class_id: int, own: CategoryGeometry) -> CategoryGeometry:
        """The geometry, with `mirrors` set if the pseudo-labels show mirror images."""
        poses = [
            Pose(animal.points, animal.weights > 0)
            for annotations in self.state.pseudo_labels.values()
            for animal in annotations.animals
            if animal.class_id == class_id
        ]
        if own.mirrors or len(poses) < _ENOUGH_TRIALS:
            return own
        return replace(own, mirrors=mirrors_occur(poses[:40], own.flip, own.turns))
