"""The settings of a tracker's training."""

from dataclasses import dataclass
from typing import Literal

from posekit.errors import PosekitError
from posekit.runtime.recipes import require_at_least
from posekit.runtime.training.task import LoopSettings


@dataclass(frozen=True, kw_only=True)
class TrackerRecipe(LoopSettings):
    """The loop's keys, and these. The defaults are tuned on benchmarks/lab.py's jobs.

    Attributes:
        steps: For five labelled pictures. Left out, `usual_steps` sets it.
        backbone: A timm ResNet-18 to start from; "" starts from random weights.
        blocks: The residual blocks, 1 or 2, in each of the pose network's three stages.
        width: The channels of the first stage. A backbone needs 64.
        crop_size: A crop has about this many pixels squared, or fewer for tiny animals.
        headings: Whether animals turn freely. "auto" reads it from the pictures.
        augment: How strongly pictures are bent and relit.
        paste: The share of crops that get a neighbour, or another background.
        cover: The share in which something lies over part of the animal.
        late_holdout: Whether, of ten labelled pictures or more, the held-out ones stay
            out of the second stage too. Their error is then nearer the final one.
        extra_labels: How many animals the tracker labels for its last stage.
        extra_share: The share of that stage's samples that come from them, at most.
        teacher: Whether the few-shot model corrects those labels. "auto" has it do so
            if it does better than the network on the held-out labels.
        taught_labels: How many of them it corrects.
    """

    steps: int = 1200
    batch_size: int = 8
    learning_rate: float = 2e-3
    weight_decay: float = 0.05
    warmup_steps: int = 20
    schedule: Literal["constant", "step", "cosine"] = "cosine"
    checkpoint_every: int = 250
    backbone: str = "timm/resnet18.a1_in1k"
    blocks: tuple[int, int, int] = (1, 1, 1)
    width: int = 64
    crop_size: int = 112
    headings: Literal["auto", "upright", "any"] = "auto"
    augment: float = 1.0
    paste: float = 0.5
    cover: float = 0.3
    late_holdout: bool = True
    extra_labels: int = 160
    extra_share: float = 0.6
    teacher: Literal["auto", "always", "never"] = "auto"
    taught_labels: int = 80

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, 32, "crop_size")
        require_at_least(self, 1, "width", "taught_labels")
        require_at_least(self, 0, "augment", "paste", "cover")
        require_at_least(self, 0, "extra_labels", "extra_share")
        if not set(self.blocks) <= {1, 2}:
            raise PosekitError(f"'blocks' takes three of 1 or 2, not {self.blocks}.")
        if self.backbone and self.width != 64:
            raise PosekitError(
                "A backbone needs width=64. Set backbone= to do without."
            )


def usual_steps(pictures: int, *, going_on: bool = False) -> int:
    """The steps for so many labelled pictures, unless the user or a recipe says."""
    steps = TrackerRecipe.steps * min(max(pictures / 5, 1) ** 0.5, 10)
    return round(max(steps / 6, TrackerRecipe.steps / 4) if going_on else steps)
