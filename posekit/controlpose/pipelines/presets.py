"""The settings that a base's folder or an adapter's run brings along."""

import os
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

from pydantic import ConfigDict, Field, field_validator

from posekit.controlpose.conditioning.control import Facing
from posekit.controlpose.pipelines.sampling import Sampling
from posekit.controlpose.pipelines.schedulers import SCHEDULERS
from posekit.io.paths import is_file
from posekit.io.stored import Stored

FILE_NAME = "posekit.json"


class Preset(Stored):
    """posekit.json. People write it, so a key that is misspelt is refused.

    Attributes:
        controlnet: As for `--controlnet`. "./" and "../" start at the file's folder.
    """

    KIND: ClassVar[str] = "a model's settings for posekit"
    UNVERSIONED: ClassVar[bool] = True
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)

    controlnet: str | None = None
    scheduler: str | None = None
    steps: int | None = Field(default=None, ge=1, lt=1000)
    guidance: float | None = Field(default=None, ge=0)
    pose_guidance: float | None = Field(default=None, ge=0)
    pose_guidance_start: float | None = Field(default=None, ge=0, lt=1)
    facing: Facing | None = None

    @field_validator("scheduler")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        if name not in (None, *SCHEDULERS, "model"):
            raise ValueError(f"it must be model or one of {', '.join(SCHEDULERS)}")
        return name

    @classmethod
    def of(cls, model: str | Path) -> Self:
        """An empty one for a hub id, a single file, or a folder without the file."""
        if not is_file(path := Path(model, FILE_NAME)):
            return cls()
        own = cls.read(path)
        if own.controlnet and own.controlnet.startswith(("./", "../")):
            own.controlnet = os.path.normpath(Path(model, own.controlnet))
        return own

    def under(self, other: "Preset") -> Self:
        """With what `other` says in place of its own."""
        return self.model_copy(update=other.model_dump(exclude_none=True))

    def applied_to(self, defaults: Sampling) -> Sampling:
        sampling = defaults.changed(
            steps=self.steps, guidance=self.guidance, facing=self.facing
        )
        most = max(sampling.guidance - 1, 0.0)
        return replace(
            sampling,
            pose_guidance=min(self.pose_guidance or 0.0, most),
            pose_guidance_start=self.pose_guidance_start or 0.0,
        )
