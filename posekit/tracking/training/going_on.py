"""Starting a tracker's training from an earlier run, when there are more labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posekit.errors import PosekitError
from posekit.poses import Category
from posekit.runtime.runs import Run
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.model.geometry import CategoryGeometry
from posekit.tracking.model.network import Networks
from posekit.tracking.model.runs import TrackerConfig, load_run
from posekit.tracking.training.data import TrainingData
from posekit.tracking.training.digests import labelled_digests


def has_keypoints(run: Run, categories: Sequence[Category]) -> bool:
    geometries = run.read_config(TrackerConfig).design.restored().geometries
    known = [own.category.keypoint_names for own in geometries]
    return known == [own.keypoint_names for own in categories]


def has_grown(stored: TrackerConfig, data: TrainingData) -> bool:
    """Whether pictures were added to a run's, and none of its labels was changed."""
    return bool(stored.pictures) and set(stored.pictures) < set(labelled_digests(data))


def seen_by(run: Run) -> list[str]:
    """The pictures that it and the runs before it learnt from, if all are known."""
    stored = run.read_config(TrackerConfig)
    if stored.started_from and not stored.inherited:
        return []
    return sorted({*stored.inherited, *(picture for picture, _ in stored.pictures)})


def from_earlier(run: Run, new: ModelConfig) -> tuple[ModelConfig, Networks]:
    """Its crops stay as they were, unless the new labels show that the animals turn."""
    if not has_keypoints(run, [own.category for own in new.geometries]):
        raise PosekitError(
            f"{run.folder} has other keypoints than these labels, or has them in "
            "another order. Leave out --from."
        )
    before, trained = load_run(run)
    pairs = list(zip(before.geometries, new.geometries, strict=True))
    config = replace(new, blocks=before.blocks, width=before.width)
    if all(old.turns >= own.turns and old.flip == own.flip for old, own in pairs):
        geometries = tuple(_widened(*pair) for pair in pairs)
        config = replace(config, geometries=geometries, crop=before.crop)
    networks = Networks(config)
    weights, earlier = networks.state_dict(), trained.state_dict()
    # With other individuals, the layer that tells them apart starts anew.
    weights |= {k: own for k, own in earlier.items() if own.shape == weights[k].shape}
    networks.load_state_dict(weights)
    return config, networks


def _widened(old: CategoryGeometry, new: CategoryGeometry) -> CategoryGeometry:
    """The old crops, with all else that the new labels show."""
    sizes = *old.size_range, *new.size_range
    return replace(
        old,
        category=new.category,
        # A keypoint that is labelled for the first time is learnt, but places nothing.
        stiffness=tuple(np.maximum(old.stiffness, 1e-5 * new.known).tolist()),
        size_range=(min(sizes), max(sizes)),
        mirrors=old.mirrors or new.mirrors,
        count=new.count,
        calibration=new.calibration,
        identities=new.identities,
    )
