"""How images are sampled. This needs no torch, so that mistakes are refused early."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self, get_args

from posekit.controlpose.conditioning.control import Facing
from posekit.errors import PosekitError, unknown_name


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """The settings that all images of a job share, with Stable Diffusion's defaults.

    Attributes:
        pose_guidance: How many times over guidance adds the pose control's effect.
        pose_guidance_start: The share of the steps after which it does. The early ones
            settle the background and who stands in front, which it disturbs.
        control_start, control_end: The share of the steps in which the pose acts.
        reference_scale: The strength of characters' reference images.
        depth_order: Whether nearer people hide those behind them.
        plain: Whether to run the stock pipeline on literal skeletons, as a baseline.
    """

    steps: int = 20
    guidance: float = 7.5
    pose_guidance: float = 0.0
    pose_guidance_start: float = 0.0
    negative_prompt: str = ""
    control_scale: float = 1.0
    control_start: float = 0.0
    control_end: float = 1.0
    reference_scale: float = 0.7
    facing: Facing = "auto"
    depth_order: bool = True
    plain: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.steps < 1000:
            raise PosekitError(f"--steps must be from 1 to 999, but is {self.steps}.")
        if self.facing not in get_args(Facing):
            raise unknown_name("facing", self.facing, get_args(Facing))
        numbers = {
            "--guidance": self.guidance,
            "--pose-guidance": self.pose_guidance,
            "--control-scale": self.control_scale,
            "--reference-scale": self.reference_scale,
        }
        for flag, value in numbers.items():
            if not 0 <= value < math.inf:
                raise PosekitError(f"{flag} must be 0 or more, but is {value}.")
        if self.pose_guidance and (self.guidance <= 1 or self.negative_pose < -1e-9):
            raise PosekitError(
                f"--pose-guidance {self.pose_guidance:g} needs a --guidance of at "
                f"least {self.pose_guidance + 1:g}, but that is {self.guidance:g}."
            )
        if not 0 <= self.pose_guidance_start < 1:
            raise PosekitError(
                "--pose-guidance-start must be at least 0 and under 1, but is "
                f"{self.pose_guidance_start}."
            )
        if not 0 <= self.control_start < self.control_end <= 1:
            raise PosekitError(
                "--control-start must be less than --control-end, and both from 0 to "
                f"1, but they are {self.control_start} and {self.control_end}."
            )

    @property
    def negative_pose(self) -> float:
        """The pose control's strength on the negative side of guidance, from 0 to 1."""
        return 1 - self.pose_guidance / (self.guidance - 1) if self.pose_guidance else 1

    def changed(self, **settings: Any) -> Self:
        """With those of `settings` that are not None."""
        given = {key: value for key, value in settings.items() if value is not None}
        if given.get("plain"):
            if given.get("depth_order") or given.get("pose_guidance"):
                raise PosekitError(
                    "--plain is the baseline without --depth-order and "
                    "--pose-guidance. Leave one of them out."
                )
            given |= {"depth_order": False, "pose_guidance": 0.0}
        # A model's own pose guidance gives way to a lower guidance of the user's.
        most = max(given.get("guidance", self.guidance) - 1, 0.0)
        given.setdefault("pose_guidance", min(self.pose_guidance, most))
        changed = replace(self, **given)
        # Without pose guidance its start means nothing, and must not stop a resumption.
        return (
            changed
            if changed.pose_guidance
            else replace(changed, pose_guidance_start=0.0)
        )
