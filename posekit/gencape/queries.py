"""From a user's picture and box to a query for the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from posekit.errors import PosekitError
from posekit.gencape.engine import Engine
from posekit.gencape.types import Features, Query
from posekit.media.images import read_image, upright_rgb
from posekit.poses import Box
from posekit.poses.crop import Crop, box_extent, clean_box, thickened
from posekit.poses.predictor import as_box

ImageInput = str | Path | np.ndarray | Image.Image


@dataclass(frozen=True)
class BoxQuery:
    """One box of one category, cut out and ready for the device."""

    category_id: int
    box: Box
    crop: Crop
    pixels: np.ndarray
    extent: tuple[float, float] = (0.0, 0.0)
    image: Callable[[], np.ndarray] | None = None
    """Gives the whole picture again, for a second look."""


def cut_box(
    engine: Engine, image: np.ndarray, box: Sequence[float], category_id: int
) -> BoxQuery:
    given, (height, width) = as_box(box), image.shape[:2]
    cleaned = clean_box(thickened(given), width, height)
    if cleaned is None:
        raise PosekitError(f"The box {list(given)} covers none of the image.")
    crop, extent = Crop.around(cleaned), box_extent(cleaned, width, height)
    pixels = engine.crop(image, crop)
    return BoxQuery(category_id, given, crop, pixels, extent, lambda: image)


def encode_boxes(engine: Engine, boxes: Sequence[BoxQuery]) -> list[Query]:
    def encoded(own: BoxQuery, features: Features) -> Query:
        image = own.image
        recut = (lambda crop: engine.crop(image(), crop)) if image else None
        return Query(own.crop, features, own.box, own.extent, recut)

    return list(map(encoded, boxes, engine.features([own.pixels for own in boxes])))


def pixels_of(image: ImageInput) -> np.ndarray:
    if isinstance(image, str | Path):
        return read_image(image)
    if isinstance(image, Image.Image):
        return upright_rgb(image)
    if (
        not isinstance(image, np.ndarray)
        or image.dtype != np.uint8
        or image.shape[2:] != (3,)
        or not image.size
    ):
        got = f"{getattr(image, 'dtype', type(image))} {getattr(image, 'shape', '')}"
        raise PosekitError(f"An image is uint8 RGB of shape (H, W, 3), but got {got}.")
    return image
