"""A tracker's config on disk, in a run of `train tracker` or in an export."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from posekit.io.paths import is_file
from posekit.io.stored import Schema
from posekit.io.text import read_json
from posekit.poses import Category
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.model.geometry import CategoryGeometry

MODEL = "tracker"
DESCRIPTION = "tracker.json"


_CropSide = Annotated[int, Field(gt=0, multiple_of=16)]


class _Category(Schema):
    id: int
    name: str
    keypoint_names: tuple[str, ...]
    skeleton: tuple[tuple[int, int], ...] = ()
    supercategory: str = ""


class _Geometry(Schema):
    category: _Category
    shape: tuple[tuple[float, float], ...]
    stiffness: tuple[float, ...]
    flip: tuple[int, ...]
    size: PositiveFloat
    size_range: tuple[PositiveFloat, PositiveFloat]
    zoom: PositiveFloat
    turns: bool
    mirrors: bool
    count: PositiveInt
    identities: tuple[tuple[int, str | None], ...] = ()
    calibration: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _covers_the_keypoints(self) -> Self:
        keypoints = list(range(len(self.category.keypoint_names)))
        if not len(self.shape) == len(self.stiffness) == len(keypoints):
            raise ValueError("it needs a shape and a stiffness for each keypoint")
        if len(self.calibration) not in (0, len(keypoints)):
            raise ValueError("its calibration needs a value for each keypoint")
        if sorted(self.flip) != keypoints:
            raise ValueError("its flip must name each keypoint once")
        return self


class StoredConfig(Schema):
    """The "design" of config.json and tracker.json.

    The fields are copied by name, so one that is renamed in memory is an error here.
    """

    bodies: tuple[_Geometry, ...] = Field(min_length=1)
    crop: tuple[_CropSide, _CropSide]
    blocks: tuple[PositiveInt, PositiveInt, PositiveInt]
    width: PositiveInt
    offset: tuple[float, float]
    knows_identities: bool

    @classmethod
    def of(cls, config: ModelConfig) -> Self:
        fields = vars(config) | {"bodies": config.geometries}
        return cls.model_validate(fields, from_attributes=True)

    def restored(self) -> ModelConfig:
        fields = dict(self)
        bodies = [dict(own) for own in fields.pop("bodies")]
        for body in bodies:
            body["category"] = Category(**dict(body["category"]))
        return ModelConfig(tuple(CategoryGeometry(**b) for b in bodies), **fields)


def fingerprint(config: ModelConfig, precision: str, files: Sequence[Path]) -> str:
    """Unfinished jobs are keyed by this, so the text that it hashes must not change."""
    geometries = ", ".join(
        f"Body(category={category_text(own.category)}, shape={own.shape}, "
        f"stiffness={own.stiffness}, flip={own.flip}, size={own.size}, "
        f"size_range={own.size_range}, zoom={own.zoom}, turns={own.turns}, "
        f"mirrors={own.mirrors}, count={own.count}, identities={own.identities})"
        for own in config.geometries
    )
    text = (
        f"Design(bodies=({geometries}{',' * (len(config.geometries) == 1)}), "
        f"crop={config.crop}, blocks={config.blocks}, width={config.width}, "
        f"offset={config.offset}, knows_identities={config.knows_identities})"
    )
    text += "".join(str(own.calibration or "") for own in config.geometries)
    parts = (text + precision).encode(), *(file.read_bytes() for file in files)
    return hashlib.sha256(b"".join(parts)).hexdigest()


def category_text(category: Category) -> str:
    """A category as stored digests spell it."""
    return (
        f"Category(id={category.id!r}, name={category.name!r}, "
        f"keypoint_names={category.keypoint_names}, skeleton={category.skeleton}, "
        f"supercategory={category.supercategory!r})"
    )


def is_export(path: str | Path) -> bool:
    """An export inside its run may be older than the weights, which come first."""
    in_run = all(is_file(Path(path, n)) for n in ("config.json", "model.safetensors"))
    return is_file(Path(path, DESCRIPTION)) and not in_run


def is_tracker(path: str | Path) -> bool:
    """Whether `Tracker.load` is the loader for `path`. This loads no model."""
    folder = Path(path).parent if Path(path).suffix == ".safetensors" else Path(path)
    if not is_file(folder / "config.json"):
        return is_export(folder)
    config = read_json(folder / "config.json")
    return isinstance(config, dict) and config.get("model") == MODEL
