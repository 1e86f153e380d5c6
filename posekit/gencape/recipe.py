"""The settings from which a GenCape model is assembled and trained."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from posekit.errors import PosekitError, unknown_name
from posekit.gencape.added import ADDED, BUILT_IN
from posekit.io.stored import Fields
from posekit.poses import Category
from posekit.runtime.cards import Card
from posekit.runtime.recipes import build_recipe, require_at_least
from posekit.runtime.runs import Run, RunConfig
from posekit.runtime.training.task import LoopSettings


@dataclass(frozen=True, kw_only=True)
class GenCapeRecipe(LoopSettings):
    """docs/train-gencape.md explains each key. The model's defaults are GenCape-T's.

    The table of heads has the checks that depend on the head.
    """

    backbone: str = "timm/swinv2_tiny_window16_256.ms_in1k"
    image_size: int = 256
    grid: int = 16
    drop_path: float = 0.0
    train_backbone: bool = True
    cpu_int8: bool = False

    proposals: str = "learned"
    rotations: Literal[1, 2, 4, 8] = 1
    mirror: bool = False
    dim: int = 256
    layers: int = 3
    dropout: float = 0.1
    norm_eps: float = 1e-6

    graph: str = "learned"
    order_free: bool = False
    symmetric: bool = True
    iterative: bool = True
    latent_dim: int = 32
    samples: int = 3
    cgt: bool = True
    sample_fusion: Literal["bayesian", "query"] = "bayesian"
    layer_fusion: Literal["bayesian", "query"] = "query"
    uncertainty: Literal["deviation", "variance"] = "variance"

    heatmap_weight: float = 2.0
    kl: bool = True
    beta: float = 0.1
    gamma: float = 1e-3

    shots: int = 1
    other_shots: tuple[int, ...] = ()
    augment: bool = True
    cache_gigabytes: float = 8.0
    support_sets: int = 16
    holdout: float = 0.2
    val_episodes: int = 0

    depth: bool = False
    from_default: bool = False
    detail_steps: int = 0
    query_pool: int = 40
    simulated: float = 0.0

    options: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, added in ADDED.items():
            if (name := getattr(self, key)) not in (known := [*BUILT_IN[key], *added]):
                raise PosekitError(
                    f"{unknown_name(key, name, known)} If a Python file adds it, name "
                    "that file with --plugin."
                )
        require_at_least(self, 1, "shots", "layers", "latent_dim", "samples", "dim")
        require_at_least(self, 1, "support_sets", "grid", "query_pool")
        require_at_least(self, 0, "detail_steps", "cache_gigabytes")
        require_at_least(self, 28, "image_size")
        require_at_least(
            self, 0, "norm_eps", "heatmap_weight", "beta", "gamma", "val_episodes"
        )
        for key in ("holdout", "dropout", "drop_path", "simulated"):
            if not 0 <= getattr(self, key) < 1:
                raise PosekitError(f"'{key}' must be at least 0 and below 1.")
        if min(self.shot_counts) < 1:
            raise PosekitError("Each of 'other_shots' must be at least 1.")

    @property
    def shot_counts(self) -> list[int]:
        """Every number of supports that training and validation use."""
        return sorted({self.shots, *self.other_shots})


def require_skeleton(recipe: GenCapeRecipe, category: Category) -> None:
    if (
        recipe.graph == "skeleton"
        and not category.skeleton
        and category.num_keypoints > 1
    ):
        raise PosekitError(
            f"This model's graph is the skeleton, and '{category.name}' has none. Add "
            "one to its labels, or use a model with a learned graph."
        )


_DIGESTED_KEYS = """
    steps batch_size micro_batch_size learning_rate weight_decay warmup_steps schedule
    clip_norm precision seed workers cuda_graphs log_every validate_every
    checkpoint_every backbone image_size grid drop_path train_backbone cpu_int8
    proposals rotations mirror dim layers dropout norm_eps graph order_free symmetric
    iterative latent_dim samples cgt sample_fusion layer_fusion uncertainty
    heatmap_weight kl beta gamma shots other_shots augment support_sets holdout
    val_episodes from_default detail_steps query_pool simulated
"""


def digested_text(recipe: GenCapeRecipe) -> str:
    """What fingerprints hold of a recipe. Any change voids unfinished jobs."""
    keys = _DIGESTED_KEYS.split()
    keys += [key for key in ("options", "depth") if getattr(recipe, key)]
    values = (f"{key}={getattr(recipe, key)!r}" for key in keys)
    return f"GenCapeRecipe({', '.join(values)})"


UNKNOWN_SPLIT = "unknown"


class GenCapeConfig(RunConfig):
    """A run's config.json.

    Attributes:
        architecture: What rebuilds the backbone without a download.
        instances: How many of each category, as "ID NAME", it was trained on.
        data, split: The label file that they came from.
        started_from: What --from named.
        inherited: The categories that those weights had been trained on.
        graphcape_split: The MP-100 split of the GraphCape checkpoint that it goes back
            to. Such a file lists no categories.
    """

    MODEL: ClassVar[str] = "gencape"
    LATER_KEYS: ClassVar[Fields] = {
        "other_shots": [],
        "cpu_int8": False,
        "norm_eps": 1e-5,
        "uncertainty": "deviation",
        "from_default": False,
        "detail_steps": 0,
        "query_pool": 40,
        "simulated": 0.0,
        "cache_gigabytes": 0.0,
        "depth": False,
    }

    architecture: Fields = Field(default_factory=dict)
    instances: dict[str, int] = Field(default_factory=dict)
    data: str | None = None
    split: str | None = None
    started_from: str | None = None
    inherited: list[str] = Field(default_factory=list)
    graphcape_split: str | None = None

    def card(self) -> Card:
        return Card(
            "A GenCape model, which finds keypoints from a few labelled images.",
            "keypoint-detection",
            "posekit predict photos --support labels.json --out found.json --model",
            base=self.recipe["backbone"],
        )


SHIPPED = Run(Path(__file__).parent / "weights")
"""The default model, as `make weights` trains it."""

QUALITIES = {
    "fast": ("facebook/dinov2-small", 224),
    "balanced": ("facebook/dinov2-small", 336),
    "best": ("facebook/dinov2-base", 448),
}


def shipped_recipe() -> GenCapeRecipe:
    return build_recipe(GenCapeRecipe, SHIPPED.read_config(GenCapeConfig).recipe)


def ridge_recipe(quality: str = "balanced") -> GenCapeRecipe:
    """The recipe of `--model ridge`, which needs no training."""
    if quality not in QUALITIES:
        raise unknown_name("quality", quality, QUALITIES)
    backbone, image_size = QUALITIES[quality]
    return GenCapeRecipe(
        backbone=backbone,
        image_size=image_size,
        train_backbone=False,
        cpu_int8=True,
        proposals="fitted",
        order_free=True,
        rotations=4,
        mirror=True,
        # Unused without weights, but part of the fingerprint.
        norm_eps=1e-5,
        uncertainty="deviation",
    )
