"""What the models are told about a scene, alike in training and in generation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from posekit.controlpose.conditioning.depth import by_feet, far_to_near
from posekit.controlpose.conditioning.scene import PoseScene
from posekit.controlpose.conditioning.skeleton import SkeletonStyle, draw_skeletons
from posekit.people.facing import view_of
from posekit.poses.labels import Instance

Facing = Literal["auto", "keep"]

_BEHIND = "seen from behind"
# Who stands in front is settled while the noise is above this share of the timesteps.
# Erasing skeletons any longer costs the far person limbs. Tuned on the stand-in;
# an adapter that was trained with depth order depends on it.
ORDER_SETTLED = 0.45


class Conditioning(NamedTuple):
    skeletons: np.ndarray  # (height, width, 3) RGB
    keypoints: np.ndarray  # (people, 17, 3), as model/masks.py takes them
    prompts: list[str | None]  # for each person; None leaves them to the scene's
    people: Sequence[Instance] = ()  # in the order of these rows
    depth_order: bool = False  # The rows run from far to near, and bodies hide others.
    unhidden: np.ndarray | None = None  # `skeletons` with the hidden limbs too

    def grid(self, cell: int = 1) -> tuple[int, int]:
        """The height and width, in cells of that many pixels."""
        return self.skeletons.shape[0] // cell, self.skeletons.shape[1] // cell

    def skeletons_at(self, time: float) -> np.ndarray:
        """What a ControlNet is shown at a time from 1, pure noise, down to 0."""
        if self.unhidden is None or time >= ORDER_SETTLED:
            return self.skeletons
        return self.unhidden


def make_conditioning(
    scene: PoseScene, style: SkeletonStyle, facing: Facing, depth_order: bool = False
) -> Conditioning:
    # Either way an order of our own, so that the order in a file changes no pixel.
    people = (far_to_near if depth_order else by_feet)(scene.people)
    keypoints = np.zeros((len(people), 17, 3), np.float32)
    for rows, person in zip(keypoints, people, strict=True):
        rows[person.labelled, :2] = person.points[person.labelled]
        rows[:, 2] = person.visibility
    keypoints[..., :2] = np.clip(
        keypoints[..., :2] / (scene.width, scene.height), -4, 5
    )
    if not (keypoints[..., 2] == 2).any():  # Such a file writes 1 for "present".
        keypoints[..., 2] *= 2
    people = [
        _from_behind(p, scene.prompt) if _shows_back(p, facing) else p for p in people
    ]
    draw = partial(draw_skeletons, people, scene.width, scene.height, style)
    unhidden = draw() if depth_order and len(people) > 1 else None
    prompts = [person.caption or None for person in people]
    return Conditioning(
        draw(depth_order), keypoints, prompts, people, depth_order, unhidden
    )


def _shows_back(person: Instance, facing: Facing) -> bool:
    """What a pose file says of one person comes before what the job says of all."""
    if person.facing not in (None, "auto"):
        return person.facing == "back"
    return facing == "auto" and view_of(person) == "back"


def _from_behind(person: Instance, scene_prompt: str) -> Instance:
    """Without nose, eyes and face, as OpenPose reports a back, and described as one."""
    visibility = person.visibility.copy()
    visibility[:3] = 0
    prompt = person.caption or scene_prompt
    if _BEHIND not in prompt.lower():
        prompt = f"{prompt}, {_BEHIND}" if prompt else f"a person {_BEHIND}"
    parts = {name: rows for name, rows in person.parts.items() if name != "face"}
    return replace(person, visibility=visibility, caption=prompt, parts=parts)
