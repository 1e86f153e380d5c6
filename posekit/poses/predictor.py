"""What jobs, the labelling page and evaluation know of a model. None of it is torch."""

from collections.abc import Iterable, Sequence, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, runtime_checkable

import numpy as np

from posekit.errors import PosekitError, unknown_name
from posekit.poses.labels import Box, Category, Instance, LabelSet

if TYPE_CHECKING:
    from PIL.Image import Image

ImageInput: TypeAlias = "str | Path | np.ndarray | Image"
"""A file, a Pillow image, or (H, W, 3) uint8 RGB. `media.images.pixels_of` reads it."""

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
        images: Sequence[ImageInput],
        boxes: Sequence[Boxes] | None = None,
        *,
        category: int | str | None = None,
        max_instances: InstanceLimit = 1,
        min_match: float | None = None,
        roi: Box | None = None,
    ) -> list[list[Instance]]:
        """The instances of each image, with scores.

        With `boxes` there is one instance for each box, in order. Without them each
        image is searched, and may turn out to hold none.
        """

    def fingerprint(self) -> str:
        """A digest that changes with the weights, the settings and the supports."""


@runtime_checkable
class Learner(Predictor, Protocol):
    """A predictor that can learn from its own predictions on unlabelled pictures."""

    @property
    def can_learn(self) -> bool:
        """Whether it has so few supports that this is worth the time."""

    def learn_from(
        self,
        images: Sequence[ImageInput],
        boxes: Sequence[Boxes] | None = None,
        *,
        category: int | str | None = None,
        max_instances: InstanceLimit = 1,
        min_match: float | None = None,
        roi: Box | None = None,
    ) -> int:
        """Keep the confident predictions of `predict_batch`, and return their number.

        They come from the real supports alone, whatever the order of the images, and
        replace what was learnt of those categories before. No images make it forget.
        """


class SupportErrors(Protocol):
    """How well one category's supports predict each other."""

    @property
    def category(self) -> Category: ...

    @property
    def errors(self) -> np.ndarray:
        """(S, K) as a share of the box's longer side; NaN where not measured."""

    @property
    def pixels(self) -> np.ndarray:
        """(S, K) the same in pixels."""

    @property
    def suspects(self) -> list[tuple[str, list[str]]]:
        """The supports that disagree: each one's image, and the keypoints in doubt."""

    def by_keypoint(self) -> list[tuple[str, float, float]]:
        """Each measured keypoint's name and mean error, in pixels and % of the box."""


@runtime_checkable
class FewShotPredictor(Predictor, Protocol):
    """A predictor that takes its categories from labelled examples."""

    def set_supports(
        self,
        labels: str | Path | LabelSet,
        *,
        images_dir: str | Path | None = None,
        recalibrate: bool = True,
    ) -> None:
        """Use these examples in place of any before."""

    def embed(self, images: Sequence[ImageInput]) -> np.ndarray:
        """(N, D) descriptions of whole pictures, for comparing them."""

    def check_supports(self) -> Sequence[SupportErrors]:
        """Leave-one-out errors for each category with three or more supports."""


class OnlineTracker(Protocol):
    """Follows instances through one clip, whose frames it is given in order."""

    def update(self, frame: np.ndarray) -> list[Instance]:
        """The next frame's instances, with scores and track ids."""

    def look_back(self, frames: Iterable[np.ndarray]) -> list[list[Instance]]:
        """For animals that the last frame brought back, what it missed before that.

        Args:
            frames: Those before the last one, the newest first.

        Returns:
            The instances to add to each, for as many of them as have any.
        """

    def state(self) -> dict[str, Any]:
        """Plain JSON values from which `follow` goes on with the same results."""


@runtime_checkable
class VideoPredictor(Predictor, Protocol):
    """A predictor that does better on video by using the frames before."""

    def follow(
        self,
        *,
        max_instances: InstanceLimit = "auto",
        roi: Box | None = None,
        state: dict[str, Any] | None = None,
    ) -> OnlineTracker: ...


@runtime_checkable
class BatchFollower(Protocol):
    """A video predictor that is quicker on several clips at a time."""

    clips_at_once: int

    def update_each(
        self, trackers: Sequence[Any], frames: Sequence[np.ndarray]
    ) -> list[list[Instance]]:
        """What each of its online trackers' `update` gives for its frame."""


def chosen_categories(
    categories: Sequence[Category], category: int | str | None
) -> list[Category]:
    """Those that an id or a name stands for; all of them for None."""
    if chosen := [own for own in categories if category in (None, own.id, own.name)]:
        return chosen
    raise unknown_name("category", str(category), (own.name for own in categories))


def check_batch(
    images: Sequence[ImageInput] | np.ndarray,
    boxes: Sequence[Boxes] | None,
    chosen: Sequence[object],
) -> None:
    """Refuse a call of `predict_batch` that is unclear, for the `chosen` categories."""
    if isinstance(images, str) or not isinstance(images, Sized):
        raise PosekitError("predict_batch takes a list of images, not one image.")
    if boxes is not None and len(chosen) > 1:
        raise PosekitError("The model knows several categories. Pass category=.")
    if boxes is not None and len(boxes) != len(images):
        raise PosekitError(
            f"There are {len(images)} images, but boxes for {len(boxes)}."
        )


def most_instances(max_instances: InstanceLimit, auto: int) -> int:
    most = auto if max_instances == "auto" else max_instances
    if not isinstance(most, int) or most < 1:
        raise PosekitError(f"max_instances is 'auto' or at least 1, not {most!r}.")
    return most


def as_box(box: Sequence[float]) -> Box:
    try:
        left, top, width, height = map(float, box)
    except (TypeError, ValueError):
        left = top = width = height = np.nan
    if not np.isfinite([left, top, width, height]).all():
        raise PosekitError(f"A box is left, top, width and height, but got {box}.")
    if not width or not height:
        side = "height" if width else "width"
        raise PosekitError(f"The box {[left, top, width, height]} has no {side}.")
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
