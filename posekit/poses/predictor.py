"""What jobs, the labelling page and evaluation know of a model. None of it is torch."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from posekit.errors import PosekitError
from posekit.poses.labels import Box, Category, Instance

Boxes = Sequence[Box] | np.ndarray
InstanceLimit = int | Literal["auto"]


@runtime_checkable
class Predictor(Protocol):
    """Finds keypoints in pictures, each of which it treats on its own."""

    @property
    def categories(self) -> list[Category]: ...

    @property
    def batch_size(self) -> int:
        """How many crops are worth handing over in one call."""

    def predict_batch(
        self,
        images: Sequence[np.ndarray],
        boxes: Sequence[Boxes] | None = None,
        *,
        category: int | str | None = None,
        max_instances: InstanceLimit = 1,
        min_match: float | None = None,
        roi: Box | None = None,
    ) -> list[list[Instance]]:
        """The instances of each (H, W, 3) uint8 RGB image, with scores.

        With `boxes` there is one instance for each box, in order. Without them each
        image is searched, and may turn out to hold none.
        """

    def fingerprint(self) -> str:
        """A digest that changes with the weights, the settings and the supports."""


@runtime_checkable
class Learner(Predictor, Protocol):
    """A predictor that can learn from its own answers on unlabelled pictures."""

    @property
    def can_learn(self) -> bool:
        """Whether it has so few supports that this is worth the time."""

    def learn_from(
        self,
        images: Sequence[np.ndarray],
        boxes: Sequence[Boxes] | None = None,
        *,
        category: int | str | None = None,
        max_instances: InstanceLimit = 1,
        min_match: float | None = None,
        roi: Box | None = None,
    ) -> int:
        """Keep the confident answers of `predict_batch`, and return their number.

        They come from the real supports alone, whatever the order of the images, and
        replace what was learnt of those categories before. No images make it forget.
        """


class Follower(Protocol):
    """Follows instances through one clip, whose frames it is given in order."""

    def update(self, frame: np.ndarray) -> list[Instance]:
        """The next frame's instances, with scores and track ids."""

    def state(self) -> dict[str, Any]:
        """Plain JSON values from which `follow` goes on with the same results."""


@runtime_checkable
class VideoPredictor(Predictor, Protocol):
    """A predictor that does better on video by using the frames before."""

    def follow(
        self,
        *,
        max_instances: InstanceLimit = 1,
        roi: Box | None = None,
        state: dict[str, Any] | None = None,
    ) -> Follower: ...


def as_box(box: Sequence[float]) -> Box:
    try:
        left, top, width, height = map(float, box)
    except (TypeError, ValueError):
        left = top = width = height = np.nan
    if not np.isfinite([left, top, width, height]).all():
        raise PosekitError(f"A box is left, top, width and height, but got {box}.")
    return left, top, width, height


def region_of(frame: np.ndarray, region: Box | None) -> Box:
    """The part of `region` that lies in the frame; by default all of the frame."""
    height, width = frame.shape[:2]
    x, y, w, h = (0, 0, width, height) if region is None else as_box(region)
    left, top = max(x, 0), max(y, 0)
    w, h = min(x + w, width) - left, min(y + h, height) - top
    if w <= 0 or h <= 0:
        raise PosekitError(
            f"The region {region} is outside the {width} x {height} image."
        )
    return left, top, w, h
