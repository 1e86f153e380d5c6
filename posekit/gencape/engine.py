"""Running a model: crops to tokens, supports to filters, queries to points."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from posekit.errors import PosekitError
from posekit.gencape.backbones.cache import FeatureCache
from posekit.gencape.backbones.models import DinoBackbone
from posekit.gencape.backbones.quantised import QuantisedDino, can_quantise, is_quicker
from posekit.gencape.model import GenCape
from posekit.gencape.ridge.layout import reflect_layout
from posekit.gencape.supports.examples import Example
from posekit.gencape.supports.mirrors import Mirror
from posekit.gencape.supports.views import View, plan_views, reflections
from posekit.gencape.types import Features, Prediction, Query, Support, Surround
from posekit.poses import Category
from posekit.poses.crop import Crop
from posekit.poses.flips import flip_order
from posekit.runtime.cuda_graphs import Graphed
from posekit.runtime.device import ShrinkingBatches, autocast, pick_dtype, stack_on
from posekit.runtime.fallback import TunedPath

_Encoder = Callable[[Tensor, bool], Tensor]  # pixels, and whether they are centred


class Engine:
    """A model on its device, with the precision, batches and cache to run it in.

    It takes the model over: in half precision, a frozen backbone is cast for good.
    """

    def __init__(
        self,
        model: GenCape,
        device: torch.device,
        *,
        precision: str = "auto",
        batch_size: int | None = None,
        cache: str | Path | None = None,
    ) -> None:
        self.fingerprint = _digest(model)  # Of the weights as they were given.
        self.model, self.recipe, self.device = model.to(device), model.recipe, device
        frozen = not any(p.requires_grad for p in model.backbone.parameters())
        quantised = _quantises(model, device, precision, frozen)
        self.dtype = pick_dtype("fp32" if quantised else precision, device)
        self.precision = "int8" if quantised else str(self.dtype).removeprefix("torch.")
        self.cache = (
            FeatureCache(cache, model.backbone, self.precision) if cache else None
        )
        self._backbone_autocast = self.dtype
        if frozen and self.dtype != torch.float32:
            model.backbone.halve(self.dtype)
            self._backbone_autocast = torch.float32
        self.batch_size = batch_size or (128 if device.type == "cuda" else 16)
        # A CPU is fastest on one image at a time, which stays in its caches.
        self.crops_per_pass = 1 if device.type == "cpu" else self.batch_size
        self._image_batches = ShrinkingBatches(self.crops_per_pass)
        self._pair_batches = ShrinkingBatches(self.batch_size)
        graphed = Graphed(lambda pixels: [model.backbone(pixels)])
        self._backbone: _Encoder = lambda pixels, _: graphed(pixels)[0]
        self._head = Graphed(
            lambda query, detail, extent, *views: model(
                Support(*views), query, Surround(detail, extent)
            )
        )
        if quantised and isinstance(dino := model.backbone, DinoBackbone):
            self._backbone = TunedPath[[Tensor, bool], Tensor](
                "the int8 backbone", lambda: QuantisedDino(dino), self._backbone
            )

    def crop(self, image: np.ndarray, crop: Crop) -> np.ndarray:
        """The (size, size, 3) pixels that the backbone gets. Any thread may ask."""
        return self.model.head.crop(image, crop, self.recipe.image_size)

    @torch.no_grad()
    def encode(
        self, crops: Sequence[np.ndarray], *, centred: bool = True
    ) -> list[Tensor]:
        """Each crop's tokens (N, C), on the device.

        Args:
            centred: Whether each crop is cut about an object, so that its margin is
                only context. A tile of a search is not.
        """
        encode = partial(self._encode, centred=centred)
        if self.cache is None:
            return self._image_batches.map(encode, crops)
        paths = [self.cache.path(pixels, centred) for pixels in crops]
        known = {path: self.cache.read(path) for path in paths}
        found = {path: tokens for path, tokens in known.items() if tokens is not None}
        new = {
            path: crop
            for path, crop in zip(paths, crops, strict=True)
            if path not in found
        }
        encoded = self._image_batches.map(encode, list(new.values()))
        found |= {p: self.cache.write(p, t) for p, t in zip(new, encoded, strict=True)}
        return [found[path].to(self.device) for path in paths]

    @torch.no_grad()
    def features(self, crops: Sequence[np.ndarray]) -> list[Features]:
        """Each crop's tokens, with what the fine stage needs of it."""
        tokens = self.encode(crops)
        if not self.model.head.refined:
            return list(map(Features, tokens))
        details = self._image_batches.map(
            lambda some: list(self.model.head.detail(stack_on(self.device, some))),
            crops,
        )
        return list(map(Features, tokens, details))

    def plan(
        self,
        category: Category,
        shots: Sequence[Example],
        labelled: np.ndarray | None = None,
        flip_pairs: Iterable[tuple[str, str]] = (),
        mirror: Mirror | None = None,
    ) -> list[View]:
        """The views that the recipe asks for. By default every label is used.

        Without a `mirror`, keypoints are paired by name.
        """
        if labelled is None:
            labelled = np.array([shot.instance.labelled for shot in shots])
        flip = (
            flip_order(category.keypoint_names, flip_pairs)
            if self.recipe.mirror
            else None
        )
        views = plan_views(
            shots,
            labelled,
            rotations=self.recipe.rotations,
            flip=mirror.partners if mirror else flip,
            anchors=self.model.head.anchors,
            aligned=self.model.head.closed_form,
            mirror_penalty=mirror.penalty if mirror else None,
            eighths=self.model.head.refined and self.recipe.rotations >= 4,
        )
        if self.model.head.refined and not self.recipe.mirror:
            views += reflections(views[0], self.model.head.anchors)
        return views

    @torch.no_grad()
    def fit(
        self,
        category: Category,
        views: Sequence[View],
        features: Callable[[View], Iterable[Features]],
    ) -> Support:
        """The support (V,), from the `features` of each view's crops."""
        skeleton = self._tensor(skeleton_matrix(category, self.model.head.anchors))
        supports = []
        for view in views:
            points = self._tensor(view.points)
            labelled = self.model.head.usable(
                points, self._tensor(view.labelled).bool()
            )
            with autocast(self.device, torch.float32):
                filters = self.model.head.fit(features(view), points, labelled)
            if view.reflected:
                filters = reflect_layout(filters)
            shape, view_penalty = (
                self._tensor(view.shape),
                self._tensor(view.view_penalty),
            )
            supports.append(
                Support(filters, shape, labelled.sum(dim=0), skeleton, view_penalty)
            )
        return Support.stack(supports)

    @torch.no_grad()
    def locate(self, pairs: Sequence[tuple[Support, Query]]) -> list[Prediction]:
        """Predict for pairs of a support (V,) and a query, onto the CPU."""
        alike: dict[torch.Size, list[int]] = {}
        for index, (support, _) in enumerate(pairs):
            alike.setdefault(support.shots.shape, []).append(index)
        predictions: dict[int, Prediction] = {}
        for indices in alike.values():
            found = self._pair_batches.map(self._locate, [pairs[i] for i in indices])
            predictions.update(zip(indices, found, strict=True))
        return [predictions[index] for index in range(len(pairs))]

    def surround(self, queries: Sequence[Query]) -> Surround:
        return Surround(
            torch.stack([query.features.detail for query in queries]),
            self._tensor(np.array([query.extent for query in queries])),
        )

    def _encode(self, crops: Sequence[np.ndarray], centred: bool) -> list[Tensor]:
        pixels = stack_on(self.device, crops)
        with autocast(self.device, self._backbone_autocast):
            return list(self._backbone(pixels, centred))

    def _locate(self, pairs: Sequence[tuple[Support, Query]]) -> list[Prediction]:
        supports, queries = zip(*pairs, strict=True)
        if all(support is supports[0] for support in supports):
            views = [part.expand(len(pairs), *part.shape) for part in supports[0]]
        else:
            views = list(Support.stack(supports))
        tokens = torch.stack([query.tokens for query in queries]).float()
        surround = self.surround(queries)
        with autocast(self.device, self.dtype):
            parts = self._head(tokens, *surround, *views)
        return [
            Prediction(*row)
            for row in zip(*(part.cpu() for part in parts), strict=True)
        ]

    def _tensor(self, values: np.ndarray | float) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32).to(self.device)


def _quantises(
    model: GenCape, device: torch.device, precision: str, frozen: bool
) -> bool:
    possible = frozen and device.type == "cpu" and can_quantise(model.backbone)
    if precision == "int8" and not possible:
        raise PosekitError(
            "--precision int8 is for a DINOv2 backbone on a CPU. Add --device cpu, or "
            "leave the option out."
        )
    if precision == "auto":
        return possible and model.recipe.cpu_int8 and is_quicker(model.backbone)
    return precision == "int8"


def _digest(model: GenCape) -> str:
    digest = hashlib.sha256(repr(model.recipe).encode())
    for tensor in model.state_dict().values():
        digest.update(tensor.float().cpu().contiguous().numpy())
    return digest.hexdigest()


def skeleton_matrix(category: Category, anchors: int = 0) -> np.ndarray:
    """The annotated edges as a symmetric matrix, after rows for the anchors."""
    matrix = np.zeros((anchors + category.num_keypoints,) * 2, dtype=np.float32)
    for first, second in (
        np.array(category.skeleton, dtype=int).reshape(-1, 2) + anchors
    ):
        matrix[first, second] = matrix[second, first] = first != second
    return matrix
