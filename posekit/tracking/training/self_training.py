"""What training has worked out between its stages, kept so that it can resume."""

from pathlib import Path
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from posekit.errors import PosekitError
from posekit.io.stored import Schema, Stored
from posekit.poses.similarity import to_complex, to_real
from posekit.tracking.model.boxes import OrientedBox
from posekit.tracking.training.annotations import Animal, Annotations

_Point = tuple[float, float]


class HeldOut(Schema):
    """The errors on labels that the network had not seen by `step`, as stored.

    Attributes:
        median, mean: In pixels, with the crop about the labelled pose.
        near: The share of points within `NEAR` lengths.
        found: How many of the animals a search of the whole picture came upon.
        recognised: The share of known individuals that it named rightly.
        keypoints: The name and the mean error in pixels of each that was labelled.
    """

    step: int
    pictures: int
    animals: int
    median: float
    mean: float
    near: float
    found: int
    recognised: float
    keypoints: list[tuple[str, float]] = Field(default_factory=list)


class _StoredAnnotations(Schema):
    """An animal is `Animal`'s fields in order, and a box is its centre and axis."""

    animals: list[tuple[int, list[_Point], list[float], int | None]]
    complete: bool
    unsure: list[tuple[_Point, _Point]]
    decoys: list[tuple[_Point, _Point]]

    @classmethod
    def of(cls, annotations: Annotations) -> Self:
        return cls(
            animals=[
                (class_id, to_real(points).tolist(), weights.tolist(), identity)
                for class_id, points, weights, identity in annotations.animals
            ],
            complete=bool(annotations.complete),
            unsure=to_real(np.array(annotations.unsure)).tolist(),
            decoys=to_real(np.array(annotations.hard_negatives)).tolist(),
        )

    def restored(self) -> Annotations:
        animals = [
            Animal(class_id, to_complex(np.array(points)), np.array(weights), identity)
            for class_id, points, weights, identity in self.animals
        ]
        unsure, hard_negatives = (
            [OrientedBox(complex(*centre), complex(*axis)) for centre, axis in obbs]
            for obbs in (self.unsure, self.decoys)
        )
        return Annotations(animals, self.complete, unsure, hard_negatives)


_Annotations = Annotated[
    Annotations,
    PlainValidator(lambda fields: _StoredAnnotations.model_validate(fields).restored()),
    PlainSerializer(_StoredAnnotations.of, _StoredAnnotations),
]


class SelfTrainingState(Stored):
    """A run's lessons.json.

    Attributes:
        reviews: How many of the two rounds between the stages are done.
        teacher_near: The few-shot model's share of held-out points, if it was tried.
        taught: How many of the pseudo-labels the few-shot model corrected.
        labelled: By number, the annotations of labelled pictures that were searched.
        pseudo_labels: By position in the inputs, those of unlabelled pictures.
    """

    KIND: ClassVar[str] = "a tracker's state between stages"

    reviews: int = Field(ge=0, le=2)
    held_out: HeldOut | None
    teacher_near: float | None
    taught: int
    labelled: dict[int, _Annotations]
    pseudo_labels: dict[int, _Annotations] = Field(alias="answers")

    @classmethod
    def empty(cls) -> Self:
        unknown = {"held_out": None, "teacher_near": None, "reviews": 0, "taught": 0}
        return cls.model_validate(unknown | {"labelled": {}, "answers": {}})

    @classmethod
    def read(cls, path: str | Path) -> Self:
        try:
            return super().read(path)
        except PosekitError as error:
            raise PosekitError(f"{error} --overwrite starts the run again.") from error
