"""Instances and categories as the page and the drafts file hold them."""

import hashlib
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from posekit.io.limits import MAX_COORDINATE, MAX_KEYPOINTS
from posekit.poses import Category, Instance

Key = tuple[str, int | None]
"""A picture: its file's name from the labels' folder, and its frame in a video."""

Sources = list[int | None]
"""Each of a category's keypoints' place before a change; None if it is new."""

Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Point(Record):
    """It has a score for as long as it is the model's."""

    x: Coordinate
    y: Coordinate
    hidden: bool = False
    score: float | None = None


class InstanceRecord(Record):
    """An instance. `id` names the annotation that it changes; absent points are None.

    It has fewer points than its category if keypoints were added since.
    """

    category: int
    id: int | None = None
    track: str | None = None
    points: list[Point | None]

    @classmethod
    def of(cls, instance: Instance, *, predicted: bool = False) -> Self:
        scores: list[float | None] = [None] * len(instance.points)
        if predicted:
            whole = 1.0 if instance.score is None else instance.score
            own = whole if instance.scores is None else instance.scores
            known = np.nan_to_num(np.asarray(own, float))
            scores = np.broadcast_to(known, len(scores)).round(3).tolist()
        places = instance.points.round(2 if predicted else 6).tolist()
        rows = zip(places, instance.visibility.tolist(), scores, strict=True)
        points = [
            Point(x=x, y=y, hidden=flag == 1, score=score) if flag else None
            for (x, y), flag, score in rows
        ]
        return cls(
            category=instance.category_id,
            id=None if predicted else instance.id,
            track=track_of(instance),
            points=points,
        )

    def instance(self, size: int) -> Instance:
        """Its points alone, for a category of `size` keypoints."""
        points, visibility = np.zeros((size, 2)), np.zeros(size)
        for k, point in enumerate(self.points[:size]):
            if point is not None:
                points[k], visibility[k] = (point.x, point.y), 1 if point.hidden else 2
        return Instance(points, visibility, self.category)

    def arranged(self, sources: Sources) -> Self:
        points = dict[int | None, Point | None](enumerate(self.points))
        return self.model_copy(update={"points": [points.get(k) for k in sources]})

    def fits(self, categories: list[Category]) -> bool:
        return any(
            c.id == self.category and not any(self.points[c.num_keypoints :])
            for c in categories
        )


class Version(Record):
    """All that a person has done to one picture.

    Attributes:
        label: The accepted instances, which may be none; None if it is not accepted.
        draft: Edits that are not accepted yet.
    """

    label: list[InstanceRecord] | None
    draft: list[InstanceRecord] | None

    @model_validator(mode="after")
    def _check_label(self) -> Self:
        for record in self.label or []:
            if not any(record.points):
                raise ValueError("an accepted instance needs a point")
            if any(point and point.score is not None for point in record.points):
                raise ValueError("the model's points belong in a draft until accepted")
        return self

    def revision(self) -> tuple[str, str]:
        """Digests of the label and the draft, which mean the same after a restart."""
        return _digest(self.label), _digest(self.draft)


class CategoryRecord(Record):
    id: int | None = None
    name: Annotated[str, Field(min_length=1)]
    keypoints: Annotated[tuple[str, ...], Field(max_length=MAX_KEYPOINTS)]
    skeleton: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, category: Category) -> Self:
        return cls(
            id=category.id,
            name=category.name,
            keypoints=category.keypoint_names,
            skeleton=category.skeleton,
        )


def sources_by_name(old: Sequence[str | None], new: Sequence[str]) -> Sources:
    return [old.index(name) if name in old else None for name in new]


def track_of(instance: Instance) -> str | None:
    numbered = None if instance.track_id is None else str(instance.track_id)
    return instance.track_name or numbered


def _digest(records: list[InstanceRecord] | None) -> str:
    content = [
        (
            a.category,
            a.track,
            [(k, p.x, p.y, p.hidden, p.score) for k, p in enumerate(a.points) if p],
        )
        for a in records or []
    ]
    text = ascii((records is None, content))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
