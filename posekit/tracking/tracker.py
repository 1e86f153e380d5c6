"""`posekit.Tracker`, the front door to a trained tracker."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from posekit.errors import PosekitError
from posekit.media.images import pixels_of
from posekit.poses import Box, Category, Instance
from posekit.poses.labels import BOX_MARGIN
from posekit.poses.predictor import (
    Boxes,
    ImageInput,
    InstanceLimit,
    as_box,
    check_batch,
    chosen_categories,
    region_of,
)
from posekit.supports.boxes import usable_box
from posekit.tracking.export import load_export
from posekit.tracking.inference.online import PoseTracker
from posekit.tracking.inference.predictions import (
    LIKELY,
    Proposal,
    accepted,
    as_instance,
    likeliest_identities,
)
from posekit.tracking.inference.top_down import (
    TopDownPredictor,
    TrackerEngine,
    as_pixels,
    limits,
)
from posekit.tracking.model.boxes import OrientedBox
from posekit.tracking.model.config import ModelConfig
from posekit.tracking.model.stored import fingerprint, is_export

if TYPE_CHECKING:
    import torch


class Tracker:
    """A network trained for one project, which follows its animals through video.

    Example:
        tracker = Tracker.load("runs/flies")
        for frame in camera:
            for fly in tracker.update(frame):
                print(fly.track_id, fly.points)
    """

    batch_size = 8
    update_each = staticmethod(PoseTracker.update_each)

    def __init__(
        self,
        config: ModelConfig,
        engine: TrackerEngine,
        files: Sequence[Path],
        precision: str = "",
    ) -> None:
        """`precision` is the engine's, unless `files` differ with it as an export's."""
        self._predictor, self._config = TopDownPredictor(config, engine), config
        self.clips_at_once: int = getattr(engine, "clips_at_once", 1)
        self._fingerprint = fingerprint(config, precision, files)

    @classmethod
    def load(
        cls,
        model: str | Path,
        *,
        device: "str | torch.device | None" = None,
        precision: str = "auto",
    ) -> "Tracker":
        """Load a run of `posekit train tracker`, or a folder from `posekit export`.

        An export runs on the CPU, and does not import torch. On a CPU, the precision
        "auto" is int8.
        """
        if is_export(model):
            if str(device or "auto") not in ("auto", "cpu"):
                raise PosekitError(
                    f"{model} is an export, which posekit runs on the CPU. Give its "
                    f"run to use {device}."
                )
            return cls(*load_export(Path(model), precision))
        from posekit.runtime.device import pick_device
        from posekit.runtime.runs import Run
        from posekit.tracking.inference.engines import engine_for
        from posekit.tracking.model.runs import load_run

        run = Run(model)
        config, networks = load_run(run)
        engine = engine_for(networks, config, pick_device(device), precision)
        return cls(config, engine, [run.weights_path()], engine.precision)

    @property
    def categories(self) -> list[Category]:
        return [geometry.category for geometry in self._config.geometries]

    def fingerprint(self) -> str:
        """A digest that changes with the weights and the precision."""
        return self._fingerprint

    def update(self, frame: np.ndarray) -> list[Instance]:
        """The animals in a camera's next frame: (H, W, 3) uint8 RGB, or (H, W) grey.

        For a second camera, a known number of animals or a region, use `follow`.
        """
        return self._online.update(frame)

    def follow(
        self,
        *,
        max_instances: InstanceLimit = "auto",
        roi: Box | None = None,
        state: dict[str, Any] | None = None,
    ) -> PoseTracker:
        """An online tracker for one video, with an `update` of its own.

        Args:
            max_instances: How many there are per category. "auto" expects as many as
                the labels show, and takes more only if it is certain of them.
            roi: The only part of the frames in which to report animals.
            state: What an earlier one's `state` gave, to go on from there.
        """
        return PoseTracker(self._predictor, max_instances, roi, state)

    def predict_batch(
        self,
        images: Sequence[ImageInput],
        boxes: Sequence[Boxes] | None = None,
        *,
        category: int | str | None = None,
        max_instances: InstanceLimit = 1,
        min_match: float | None = None,
        roi: Box | None = None,
    ) -> list[list[Instance]]:
        """The animals in unrelated pictures: one for each box, or those it finds."""
        chosen = chosen_categories(self.categories, category)
        check_batch(images, boxes, chosen)
        class_ids = [self.categories.index(own) for own in chosen]
        # An array may also be a grey camera's.
        pictures = (
            as_pixels(own) if isinstance(own, np.ndarray) else pixels_of(own)
            for own in images
        )
        if boxes is not None:
            return [
                self._in_boxes(picture, class_ids[0], [as_box(box) for box in own])
                for picture, own in zip(pictures, boxes, strict=True)
            ]
        least = LIKELY if min_match is None else min_match
        return [
            self._search(own, class_ids, max_instances, least, roi) for own in pictures
        ]

    @cached_property
    def _online(self) -> PoseTracker:
        return self.follow()

    def _search(
        self,
        picture: np.ndarray,
        class_ids: list[int],
        max_instances: InstanceLimit,
        least: float,
        roi: Box | None,
    ) -> list[Instance]:
        config, predictor, instances = self._config, self._predictor, []
        for class_id in class_ids:
            expected, most = limits(config.geometries[class_id], max_instances)
            found = predictor.find(picture, class_id, expected, roi)
            found = accepted(found, expected, most, least)
            found = predictor.refine(picture, found, thorough=False)
            ids = likeliest_identities(found) if config.knows_identities else {}
            for index, pred in enumerate(found):
                instances.append(as_instance(config, pred, ids.get(index)))
        return instances

    def _in_boxes(
        self, picture: np.ndarray, class_id: int, boxes: list[Box]
    ) -> list[Instance]:
        geometry, proposals = self._config.geometries[class_id], []
        for box in boxes:
            usable_box(box, picture.shape[1], picture.shape[0])  # Or it is refused.
            left, top, width, height = region_of(picture, box)
            size = geometry.steady(max(box[2:]) / (1 + 2 * BOX_MARGIN))
            centre = complex(left + width / 2, top + height / 2)
            proposals.append(Proposal(class_id, OrientedBox(centre, complex(size))))
        found = self._predictor.examine(picture, proposals, headings=8)
        pairs = zip(self._predictor.refine(picture, found), boxes, strict=True)
        return [replace(as_instance(self._config, own), box=box) for own, box in pairs]
