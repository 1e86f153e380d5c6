"""A project's labels and unlabelled pictures, and the config that they call for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from posekit.errors import PosekitError, unknown_name
from posekit.io.problems import Problem
from posekit.media.inputs import Inputs
from posekit.poses import Category, ImageEntry, Instance, LabelSet
from posekit.poses.flips import flip_order
from posekit.poses.labels import BOX_MARGIN
from posekit.poses.similarity import to_complex
from posekit.supports.examples import Example, flatten, read_examples
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.training.anatomy import Pose, crop_layout, learn_geometry
from posekit.tracking.training.annotations import HIDDEN_WEIGHT, Animal, Annotations
from posekit.tracking.training.calibration import USUAL
from posekit.tracking.training.recipe import TrackerRecipe

_MOST_IDENTITIES = 16
_MOST_HELD_OUT = 20
_HEADING_TRIALS = 16  # unlabelled pictures
_MOST_PIXELS = 300_000_000  # of unlabelled pictures, which training keeps in memory

Identity = tuple[int, str | None]


class TrainingData:
    """The labelled pictures, numbered from 0, and the inputs that have no labels.

    Attributes:
        seen: Those that the run to go on from has learnt, which are no test of it.
    """

    def __init__(
        self,
        labels: LabelSet,
        inputs: Inputs | None = None,
        images_dir: Path | None = None,
        flip_pairs: Sequence[tuple[str, str]] = (),
    ) -> None:
        self.examples = read_examples(labels, images_dir)
        self.inputs, self.flip_pairs = inputs, flip_pairs
        self.categories = list(self.examples)
        names = {name for category in self.examples for name in category.keypoint_names}
        for name in {name for pair in flip_pairs for name in pair} - names:
            raise unknown_name("keypoint", name, names)
        pictures: dict[ImageEntry, list[Example]] = {}
        for example in flatten(self.examples):
            example.finder.path(example.image)  # Refuse before the slow part.
            pictures.setdefault(example.image, []).append(example)
        self.pictures = list(pictures.values())
        self.seen: set[int] = set()
        self._identities = [self._named(category) for category in self.categories]

    def config(self, recipe: TrackerRecipe, turning: Sequence[int] = ()) -> ModelConfig:
        """The categories in `turning` turn freely, whatever the labels show."""
        geometries, poses = [], []
        for class_id, (category, examples) in enumerate(self.examples.items()):
            names = category.keypoint_names
            pairs = [pair for pair in self.flip_pairs if set(pair) <= set(names)]
            poses.append([pose_of(example.instance) for example in examples])
            choice = {"upright": False, "any": True}.get(recipe.headings)
            geometry = learn_geometry(
                category,
                poses[-1],
                flip_order(names, pairs) or range(len(names)),
                _lone_size(examples),
                turns=True if class_id in turning else choice,
            )
            most, identities = _most_in_a_picture(examples), self._identities[class_id]
            geometry = replace(geometry, calibration=(USUAL,) * len(names))
            geometries.append(replace(geometry, count=most, identities=identities))
        crop, geometries = crop_layout(geometries, poses, recipe.crop_size)
        return ModelConfig(tuple(geometries), crop, recipe.blocks, recipe.width)

    def held_out(self) -> list[int]:
        """About every fifth new picture, but never the last that shows a category."""
        every, chosen = range(len(self.pictures)), list[int]()
        new = [number for number in every if number not in self.seen] or every
        step = max(5, -(-len(new) // _MOST_HELD_OUT))
        for number in new[min(len(new) // 2, 2) :: step]:
            hidden = *chosen, number
            rest = [p for n, p in enumerate(self.pictures) if n not in hidden]
            left = {e.instance.category_id for picture in rest for e in picture}
            if len(left) == len(self.examples):
                chosen.append(number)
        return chosen

    def load(self, number: int) -> np.ndarray:
        return self.pictures[number][0].load()

    def annotations(self, number: int) -> Annotations:
        animals, ids = [], [category.id for category in self.categories]
        for example in self.pictures[number]:
            class_id = ids.index(example.instance.category_id)
            pose = pose_of(example.instance)
            known, own = self._identities[class_id], _identity(example.instance)
            identity = known.index(own) if own in known else None
            weights = np.where(example.instance.hidden, HIDDEN_WEIGHT, pose.labelled)
            animals.append(Animal(class_id, pose.points, weights, identity))
        return Annotations(animals)

    @property
    def animals_in_a_picture(self) -> int:
        return sum(map(_most_in_a_picture, self.examples.values()))

    def heading_trials(self) -> list[int]:
        """The positions of the unlabelled pictures in which to look for headings."""
        return self._spread(_HEADING_TRIALS)

    def to_label(self, animals: int) -> list[int]:
        """The positions of unlabelled pictures that should hold so many animals."""
        return self._spread(-(-animals // self.animals_in_a_picture))

    def _spread(self, count: int) -> list[int]:
        """The positions of up to `count` unlabelled pictures, evenly spaced."""
        total = len(self.inputs.items) if self.inputs else 0
        count = min(count, total, _MOST_PIXELS // self.load(0)[..., 0].size + 1)
        return [(2 * n + 1) * total // (2 * count) for n in range(count)]

    def unlabelled(self, positions: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Those of the pictures at `positions` that can be read."""
        if self.inputs is None:
            return
        entries = [self.inputs.items[position].entry for position in positions]
        for position, read in zip(positions, self.inputs.readers(entries), strict=True):
            try:
                yield position, read()
            except PosekitError as error:
                entry = self.inputs.items[position].entry
                self.inputs.note(Problem.skipped(entry.file_name, error, entry.frame))

    def _named(self, category: Category) -> tuple[Identity, ...]:
        """The individuals that the labels tell apart, if they may be learnt."""
        examples = self.examples[category]
        seen = Counter(_identity(example.instance) for example in examples)
        known = sorted((own for own in seen if own), key=lambda own: own[0])
        if len(seen) == len(known) == 1:
            return tuple(known) if known[0][1] else ()
        distinct = len({number for number, _ in known}) == len(known)
        repeated = all(seen[own] > 1 for own in known)
        enough = 1 < len(known) <= _MOST_IDENTITIES
        return tuple(known) if distinct and repeated and enough else ()


def pose_of(instance: Instance) -> Pose:
    labelled = instance.labelled
    return Pose(to_complex(np.where(labelled[:, None], instance.points, 0)), labelled)


def _identity(instance: Instance) -> Identity | None:
    number = instance.track_id
    return None if number is None else (number, instance.track_name)


def _most_in_a_picture(examples: Sequence[Example]) -> int:
    return max(Counter(example.image for example in examples).values())


def _lone_size(examples: Sequence[Example]) -> float:
    """An animal's length where single points do not show it: its box, or a guess."""
    length = float(np.median([example.size for example in examples]))
    if length > 8:
        return length / (1 + 2 * BOX_MARGIN)
    return min(examples[0].finder.size(examples[0].image)) / 8
