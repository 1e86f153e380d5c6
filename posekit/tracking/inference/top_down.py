"""Finding animals in one picture, and reading their poses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Protocol

import cv2
import numpy as np

from posekit.errors import PosekitError
from posekit.poses import Box
from posekit.poses.crop import Crop
from posekit.poses.predictor import InstanceLimit, most_instances, region_of
from posekit.poses.similarity import to_complex
from posekit.tracking.inference.predictions import (
    CERTAIN,
    LIKELY,
    SAME_ANIMAL,
    PredictedInstance,
    Proposal,
    agreed,
    concur,
    distinct,
)
from posekit.tracking.model.boxes import OrientedBox, rescale_points, rescaled
from posekit.tracking.model.config import CENTROID_LENGTH, STRIDE, ModelConfig
from posekit.tracking.model.geometry import CategoryGeometry

_MOST_UNEXPECTED = 50  # animals beyond those expected, which bounds the work

# Tuned with the recipe. No stored weights depend on these.
_FAINTEST_PEAK = 0.04
_RIGHT_WAY = 0.6  # the quality from which an animal is not tried back to front
_MOST_CENTROID_PIXELS = 4_000_000  # for sizes that the labels do not show
# Test-time augmentation: each view's turn in radians, and its scale.
_VIEWS = (0, 1), (0.12, 0.93), (-0.12, 1.07), (-0.1, 0.95), (0.1, 1.05)


class TrackerEngine(Protocol):
    precision: str
    """The type that it computes in, such as "int8" or "float32"."""

    def pose(self, crops: np.ndarray) -> list[np.ndarray]:
        """(B, H, W, 3) to (B, K, 2) points, (B, K) scores and (B, F) class outputs."""

    def centroids(self, picture: np.ndarray) -> list[np.ndarray]:
        """(C, H/4, W/4) centres and (3, H/4, W/4) axes of an (H, W, 3) picture."""


@dataclass
class TopDownPredictor:
    config: ModelConfig
    engine: TrackerEngine

    def find(
        self, picture: np.ndarray, class_id: int, expected: int, roi: Box | None = None
    ) -> list[PredictedInstance]:
        """What may be animals, each once and the likeliest first. Some will be none.

        If no animal turns up, it also tries sizes that the labels lack.
        """
        proposals = self.propose(picture, class_id, roi)
        found = self.verify(picture, proposals, expected, roi)
        if found and found[0].belief >= LIKELY:
            return found
        proposals = self.propose(picture, class_id, roi, other_sizes=True)
        found += self.verify(picture, proposals, expected, roi)
        return distinct(found)

    def propose(
        self,
        picture: np.ndarray,
        class_id: int,
        roi: Box | None = None,
        *,
        other_sizes: bool = False,
    ) -> list[Proposal]:
        """The centroid peaks, strongest first, at each octave of the labelled sizes."""
        geometry = self.config.geometries[class_id]
        low, high = (round(math.log2(s / geometry.size)) for s in geometry.size_range)
        octaves = list(range(low, high + 1))
        if other_sizes:
            zoom = CENTROID_LENGTH / geometry.size / 2 ** (low - 1)
            affordable = picture[..., 0].size * zoom**2 < _MOST_CENTROID_PIXELS
            octaves = [high + 1, low - 1] if affordable else [high + 1]
        proposals = []
        for octave in octaves:
            proposals += self._peaks(picture, class_id, geometry.size * 2**octave, roi)
        return sorted(proposals, key=lambda proposal: -proposal.strength)

    def verify(
        self,
        picture: np.ndarray,
        proposals: Sequence[Proposal],
        expected: int,
        roi: Box | None = None,
        besides: Sequence[PredictedInstance] = (),
    ) -> list[PredictedInstance]:
        """Examine the `expected` and the strong proposals, and a few that may win.

        The animals `besides` are known already, and are left out.
        """
        for known in (own.obb for own in besides):
            proposals = [p for p in proposals if not p.obb.meets(known, SAME_ANIMAL)]
        strong = sum(own.strength > CERTAIN**2 for own in proposals)
        first = max(expected, min(strong, expected + _MOST_UNEXPECTED))

        def examined(some: Sequence[Proposal]) -> list[PredictedInstance]:
            return [s for s in self.examine(picture, some) if s.is_within(picture, roi)]

        found = distinct(examined(proposals[:first]), besides)
        # A belief is at most the root of its strength, so a weak peak cannot win.
        bar = found[expected - 1].belief if 0 < expected <= len(found) else 0
        spare = proposals[first : expected and expected + 2 + expected // 2]
        found += examined([own for own in spare if own.strength > bar**2])
        return distinct(found, besides)

    def _peaks(
        self, picture: np.ndarray, class_id: int, size: float, roi: Box | None
    ) -> list[Proposal]:
        left, top, width, height = region_of(picture, roi)
        x, y = int(left), int(top)
        part = picture[y : math.ceil(top + height), x : math.ceil(left + width)]
        small, scale = rescaled(part, CENTROID_LENGTH / size)
        below, right = (-side % 16 for side in small.shape[:2])
        padded = np.pad(small, ((0, below), (0, right), (0, 0)))
        centres, axes = self.engine.centroids(padded)
        own = centres[class_id]
        tops = (own == cv2.dilate(own, np.ones((3, 3)))) & (own > _FAINTEST_PEAK)
        rows, columns = np.nonzero(tops)
        cells = (columns + 1j * rows) * STRIDE + (STRIDE - 1) / 2 * (1 + 1j)
        origins = rescale_points(cells, 1 / scale) + complex(x, y)
        cos, sin, growth = axes[:, rows, columns].astype(float)
        turns = self.config.geometries[class_id].turns
        lengths = size * np.exp(growth.clip(-1, 1) + 1j * turns * np.arctan2(sin, cos))
        obbs = map(OrientedBox, origins.tolist(), lengths.tolist())
        return list(map(partial(Proposal, class_id), obbs, own[tops].tolist()))

    def examine(
        self, picture: np.ndarray, proposals: Sequence[Proposal], headings: int = 2
    ) -> list[PredictedInstance]:
        """Read each at the best of some headings, then again about that pose.

        Of two headings, the reverse is tried only if the proposed one is in doubt.
        """
        best, tries = self.read(picture, proposals), []
        for own, pred in zip(proposals, best, strict=True):
            settled = headings == 2 and pred.quality > _RIGHT_WAY
            turns = self.config.geometries[own.class_id].turns and not settled
            steps = range(1, headings if turns else 1)
            tries.append([own.turned(2 * np.pi * n / headings) for n in steps])
        others = self.read_each([picture] * len(tries), tries)
        groups = zip(best, others, strict=True)
        best = [max([own, *rest], key=lambda s: s.quality) for own, rest in groups]
        return self.read(picture, [pred.proposal for pred in best])

    def read(
        self,
        picture: np.ndarray,
        proposals: Sequence[Proposal],
        mirrored: Sequence[bool] = (),
    ) -> list[PredictedInstance]:
        """One pass of the pose network over each proposal."""
        return self.read_each([picture], [proposals], mirrored)[0]

    def read_each(
        self,
        pictures: Sequence[np.ndarray],
        proposals: Sequence[Sequence[Proposal]],
        mirrored: Sequence[bool] = (),
    ) -> list[list[PredictedInstance]]:
        """`read` for several pictures, in one batch."""
        every = [proposal for own in proposals for proposal in own]
        if not every:
            return [[] for _ in pictures]
        pairs = zip(every, mirrored or [False] * len(every), strict=True)
        crops = [self.config.crop_at(s.class_id, s.obb, flip) for s, flip in pairs]
        sources = (p for p, own in zip(pictures, proposals, strict=True) for _ in own)
        outputs = self.engine.pose(np.stack(list(map(Crop.cut_grid, crops, sources))))
        preds = map(self._decode, every, crops, *outputs)
        return [list(islice(preds, len(own))) for own in proposals]

    def _decode(
        self, proposal: Proposal, crop: Crop, *outputs: np.ndarray
    ) -> PredictedInstance:
        xy, scores, classes = (output.astype(float) for output in outputs)
        config, class_id = self.config, proposal.class_id
        geometry, keypoints = config.geometries[class_id], config.keypoints(class_id)
        order = list(geometry.flip) if crop.mirrored else slice(None)
        points = crop.from_grid(to_complex(xy[keypoints]))[order]
        points = points + complex(*config.offset)
        confidence = scores[keypoints][order]
        visibility = classes[config.visibility(class_id)][order] * geometry.known
        obb = geometry.fit_obb(points, confidence * visibility + 1e-6 * geometry.known)
        presence = float(classes[class_id])
        probs = classes[config.identities(class_id)] + 1e-6
        proposal, probs = proposal._replace(obb=obb), probs / probs.sum()
        return PredictedInstance(
            proposal, points, confidence, visibility, presence, probs
        )

    def refine(
        self,
        picture: np.ndarray,
        preds: Sequence[PredictedInstance],
        *,
        thorough: bool = True,
    ) -> list[PredictedInstance]:
        """Test-time augmentation. Points on which the views differ lose confidence.

        Unless `thorough`, it stops at a second view that agrees with the first.
        """
        views = [[own] for own in preds]
        for some in (range(1), range(1, len(_VIEWS))):
            wanted = [own for own in views if thorough or not concur(own)]
            asked = [(own, n) for own in wanted for n in some]
            proposals = [own[0].proposal.turned(*_VIEWS[n]) for own, n in asked]
            mirrored = [
                n % 2 == 0 and self.config.geometries[own[0].proposal.class_id].mirrors
                for own, n in asked
            ]
            seen = self.read(picture, proposals, mirrored)
            for (own, _), view in zip(asked, seen, strict=True):
                own.append(view)
        return list(map(agreed, preds, views))


def limits(geometry: CategoryGeometry, max_instances: InstanceLimit) -> tuple[int, int]:
    """How many animals to expect, and the most to report."""
    most = most_instances(max_instances, auto=2 * geometry.count + _MOST_UNEXPECTED)
    return geometry.count if max_instances == "auto" else most, most


def as_pixels(frame: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8, from that or from a grey camera's (H, W)."""
    if isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.size:
        if frame.shape[2:] == (3,):
            return frame
        if frame.ndim > 1 and frame.shape[2:] in ((), (1,)):
            return np.dstack([frame] * 3)
    got = f"{getattr(frame, 'dtype', type(frame))} {getattr(frame, 'shape', '')}"
    raise PosekitError(
        f"A frame is a uint8 array, (H, W, 3) RGB or (H, W) grey, but got {got}."
    )
