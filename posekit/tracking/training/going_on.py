"""Starting a tracker's training from an earlier run, when there are more labels."""

from collections.abc import Sequence
from dataclasses import replace

from posekit.errors import PosekitError
from posekit.poses import Category
from posekit.runtime.runs import Run
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.model.network import Networks
from posekit.tracking.model.runs import TrackerConfig, load_run

STEPS = 300
"""A third of a first training's. No stored weights depend on it."""


def has_keypoints(run: Run, categories: Sequence[Category]) -> bool:
    geometries = run.read_config(TrackerConfig).design.restored().geometries
    known = [own.category.keypoint_names for own in geometries]
    return known == [own.keypoint_names for own in categories]


def from_earlier(run: Run, new: ModelConfig) -> tuple[ModelConfig, Networks]:
    """Its crops stay as they were, since its weights only work on those."""
    if not has_keypoints(run, [own.category for own in new.geometries]):
        raise PosekitError(
            f"{run.folder} has other keypoints than these labels, or has them in "
            "another order. Leave out --from."
        )
    before, trained = load_run(run)
    geometries = tuple(
        replace(old, category=own.category, count=own.count, identities=own.identities)
        for old, own in zip(before.geometries, new.geometries, strict=True)
    )
    config = replace(
        before, geometries=geometries, offset=new.offset, knows_identities=False
    )
    networks = Networks(config)
    weights, earlier = networks.state_dict(), trained.state_dict()
    # With other individuals, the layer that tells them apart starts anew.
    weights |= {k: own for k, own in earlier.items() if own.shape == weights[k].shape}
    networks.load_state_dict(weights)
    return config, networks
