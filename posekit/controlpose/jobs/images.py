"""A generated image, and the settings that its file records."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from PIL import Image
from pydantic import ConfigDict

from posekit import __version__
from posekit.controlpose.conditioning.pictures import short_digest
from posekit.controlpose.jobs.requests import Request
from posekit.errors import PosekitError
from posekit.io.stored import Fields, Schema, Stored
from posekit.io.text import parse_json

SETTINGS_KEY = "posekit"  # of a PNG's text, and of a Pillow image's `info`


class Verdict(Schema):
    """What the pose check found in one image.

    Attributes:
        oks: For each person asked for; 0 if they were not found.
        extra_people: How many more were found, whom labels would leave out.
        attempts: How many images were made for this one.
    """

    oks: list[float]
    extra_people: int
    passed: bool
    attempts: int

    @property
    def rank(self) -> tuple[bool, int, float]:
        """Of several attempts, that with the highest is kept."""
        return self.passed, -self.extra_people, sum(self.oks)

    def __str__(self) -> str:
        fault = f"its worst person has an OKS of {min(self.oks, default=1):.2f}"
        if self.extra_people:
            fault += f", and it shows {self.extra_people} more than were asked for"
        return f"in the best of {self.attempts} attempt(s), {fault}"


class SharedSettings(Schema):
    """The options that a job's images share. Those that are unset are not written."""

    # A setting that went unrecorded would let a resumed job mix two kinds of image.
    model_config = ConfigDict(extra="forbid")

    seed: int
    steps: int
    guidance: float
    pose_guidance: float
    pose_guidance_start: float = 0.0
    negative_prompt: str
    control_scale: float
    control_start: float
    control_end: float
    reference_scale: float
    facing: str
    depth_order: bool
    plain: bool
    base: str | None = None
    controlnet: str | None = None
    adapter: str | None = None
    loras: list[str] | None = None
    scheduler: str | None = None
    sticks: str | None = None
    precision: str | None = None
    ip_adapter: str | None = None
    min_oks: float | None = None
    retries: int | None = None


class ImageSettings(Stored, SharedSettings):
    """How to make one image again.

    Attributes:
        poses, skeletons, image, references: Digests of those inputs.
        attempt: Which try this image was, from 1. `seed` is that try's.
    """

    KIND: ClassVar[str] = "the settings of a generated image"
    UNVERSIONED: ClassVar[bool] = True

    version: str
    prompt: str
    person_prompts: list[str | None]
    poses: str | None
    width: int
    height: int
    skeletons: str | None = None
    image: str | None = None
    references: dict[str, str] | None = None
    attempt: int = 1
    check: Verdict | None = None

    @classmethod
    def upgrade(cls, fields: Fields, version: int) -> Fields:
        lacked_by_0_1_0 = {
            "poses": None,
            "pose_guidance": 0.0,
            "control_start": 0.0,
            "control_end": 1.0,
            "reference_scale": 0.7,
            "depth_order": False,
            "plain": False,
        }
        return fields if version else lacked_by_0_1_0 | fields

    @classmethod
    def of(cls, request: Request, job: SharedSettings) -> Self:
        people = request.scene.people
        return cls(
            **job.model_dump(exclude_unset=True, exclude={"seed"}),
            **request.pictures.digests,
            seed=request.seed,
            version=__version__,
            prompt=request.scene.prompt,
            person_prompts=[person.caption for person in people],
            poses=short_digest([p.points[p.labelled].round(2) for p in people]),
            width=request.size[0],
            height=request.size[1],
        )

    @classmethod
    def read(cls, path: str | Path) -> Self:
        try:
            with Image.open(path) as image:
                text = image.info[SETTINGS_KEY]
        except (OSError, KeyError, Image.DecompressionBombError):
            raise PosekitError(
                f"Cannot resume: {path} is not a PNG that posekit made. Move it away, "
                "or give another --out."
            ) from None
        return cls.parse(parse_json(text, path), path)

    @property
    def text(self) -> dict[str, str]:
        return {SETTINGS_KEY: json.dumps(self.dump(exclude_unset=True))}


@dataclass(frozen=True)
class GeneratedImage:
    pixels: np.ndarray  # (height, width, 3) RGB
    skeletons: np.ndarray  # what the ControlNet was shown, at the same size
    settings: ImageSettings
    withheld: bool  # blacked out by the model's safety checker
