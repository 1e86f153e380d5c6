"""`posekit.KeypointPredictor`, the front door for finding keypoints."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from posekit.errors import PosekitError, unknown_name
from posekit.gencape.cache import FitCache
from posekit.gencape.detection.candidates import tiles
from posekit.gencape.detection.detector import MOST_INSTANCES, Detector
from posekit.gencape.engine import FewShotEngine
from posekit.gencape.heads.grid import grid_size
from posekit.gencape.pretrained import load_engine
from posekit.gencape.queries import BoxQuery, cut_box, encode_boxes
from posekit.gencape.supports.checks import SupportCheck, check_supports
from posekit.gencape.supports.features import SupportFeatures
from posekit.gencape.supports.inference import predict
from posekit.gencape.supports.learning import learn_from_predictions
from posekit.gencape.supports.support_set import FlipPairs, SupportSet
from posekit.media.images import pixels_of
from posekit.poses import Box, Category, Instance, LabelSet
from posekit.poses.predictor import (
    Boxes,
    ImageInput,
    InstanceLimit,
    check_batch,
    chosen_categories,
    most_instances,
    region_of,
)
from posekit.runtime.prefetch import batched, prefetched
from posekit.supports.examples import Examples, flatten, read_examples

logger = logging.getLogger(__name__)

_EMBEDDING_GRID = 4


class KeypointPredictor:
    """Finds the keypoints that a few labelled images show.

    Example:
        predictor = KeypointPredictor.from_pretrained()
        predictor.set_supports("labels.json")
        for instance in predictor.predict("photo.jpg"):
            print(instance.points, instance.scores)
    """

    def __init__(self, engine: FewShotEngine, *, keep_fits: bool = True) -> None:
        self.engine, self._keep_fits = engine, keep_fits
        self._sets: dict[int, SupportSet] = {}
        self._features = SupportFeatures(engine)
        self._flip_pairs: FlipPairs = ()
        self._fallback: KeypointPredictor | None = None

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path = "default",
        *,
        quality: str | None = None,
        backbone: str | Path | None = None,
        rotations: int | None = None,
        mirror: bool | None = None,
        device: str | torch.device | None = None,
        precision: str = "auto",
        batch_size: int | None = None,
        cache: str | Path | None = None,
    ) -> "KeypointPredictor":
        """Load "default", "ridge", a run's folder or hub id, or a GraphCape file.

        The other arguments are the options of `posekit predict` with the same names.
        """
        engine = load_engine(
            model,
            quality=quality,
            backbone=None if backbone is None else str(backbone),
            rotations=rotations,
            mirror=mirror,
            device=device,
            precision=precision,
            batch_size=batch_size,
            cache=cache,
        )
        return cls(engine)

    def set_supports(
        self,
        labels: str | Path | LabelSet,
        *,
        images_dir: str | Path | None = None,
        flip_pairs: FlipPairs = (),
        recalibrate: bool = True,
    ) -> None:
        """Encode labelled examples of one or more categories, in place of any before.

        Only examples that are new to this predictor are encoded.

        Args:
            labels: A label file in any format, or labels in memory.
            images_dir: Where to look first for their images.
            flip_pairs: Names of keypoints that swap in a mirror, beyond left and right.
            recalibrate: A search sets its thresholds by leave-one-out fits. If false,
                it keeps those of the earlier supports until `check_supports` is called.
        """
        examples = read_examples(labels, images_dir)
        names = {name for category in examples for name in category.keypoint_names}
        for name in {name for pair in flip_pairs for name in pair} - names:
            raise unknown_name("keypoint", name, names)
        for example in flatten(examples):
            example.finder.path(example.image)  # Refuse before the slow part.
        earlier = self._sets
        self._use(examples, flip_pairs)
        if not recalibrate:
            for number, supports in self._sets.items():
                supports.borrow_calibration(earlier.get(number))

    @property
    def support_sets(self) -> list[SupportSet]:
        if not self._sets:
            raise PosekitError("There are no supports yet. Call set_supports first.")
        return list(self._sets.values())

    def support_set(self, category: int | str) -> SupportSet:
        return self._chosen(category)[0]

    @property
    def categories(self) -> list[Category]:
        return [supports.category for supports in self.support_sets]

    @property
    def batch_size(self) -> int:
        return self.engine.batch_size

    def fingerprint(self) -> str:
        """A digest that changes with the weights, the settings and the supports."""
        return self._digest(lambda own: own.fingerprint)

    def first_fingerprint(self) -> str:
        """What unfinished jobs of 0.2.0 are keyed by. It holds paths."""
        return self._digest(SupportSet.first_fingerprint)

    def _digest(self, of_set: Callable[[SupportSet], str]) -> str:
        parts = [of_set(own) + own.learnt for own in self.support_sets]
        return hashlib.sha256(f"{parts} {self.engine.precision}".encode()).hexdigest()

    def support_images(self) -> Iterator[np.ndarray]:
        """The supports' pictures, each once, as (H, W, 3) RGB."""
        shots = {s.picture: s for supports in self.support_sets for s in supports.shots}
        return (shot.load() for shot in shots.values())

    def embed(self, images: Sequence[ImageInput]) -> np.ndarray:
        """(N, D) whole pictures' features on a coarse grid. It needs no supports."""

        def whole(image: ImageInput) -> np.ndarray:
            pixels = pixels_of(image)
            return self.engine.crop(pixels, tiles(region_of(pixels, None), 0)[0])

        rows = []
        for batch in batched(
            prefetched(whole, images, self.batch_size), self.batch_size
        ):
            for tokens in self.engine.encode(batch):
                grid = tokens.float().cpu().T.unflatten(1, (grid_size(len(tokens)), -1))
                rows.append(
                    F.adaptive_avg_pool2d(grid, _EMBEDDING_GRID).flatten().numpy()
                )
        width = self.engine.model.backbone.width * _EMBEDDING_GRID**2
        return np.array(rows, np.float32).reshape(len(rows), width)

    def check_supports(self) -> list[SupportCheck]:
        """Leave-one-out errors for each category with three or more supports."""
        return [check for s in self.support_sets if (check := check_supports(s))]

    def predict(
        self,
        image: ImageInput,
        boxes: Boxes | None = None,
        *,
        category: int | str | None = None,
        max_instances: InstanceLimit = 1,
        min_match: float | None = None,
        roi: Box | None = None,
    ) -> list[Instance]:
        """The instances in one image: a path, a PIL image, or (H, W, 3) uint8 RGB.

        Args:
            boxes: Left, top, width and height of each object. Without them the image
                is searched, and may turn out to hold none.
            category: An id or a name. Boxes need one if the supports have several.
            max_instances: How many to search for, per category.
            min_match: The least match, from 0 to 1, that the search accepts.
            roi: The only part of the image to search, as a box.
        """
        return self.predict_batch(
            [image],
            None if boxes is None else [boxes],
            category=category,
            max_instances=max_instances,
            min_match=min_match,
            roi=roi,
        )[0]

    def predict_batch(
        self,
        images: Sequence[ImageInput] | np.ndarray,
        boxes: Sequence[Boxes] | None = None,
        *,
        category: int | str | None = None,
        max_instances: InstanceLimit = 1,
        min_match: float | None = None,
        roi: Box | None = None,
    ) -> list[list[Instance]]:
        """`predict` for several images at once; `boxes` holds a list for each."""
        chosen = self._chosen(category)
        check_batch(images, boxes, chosen)
        if boxes is None:
            frames = list(prefetched(pixels_of, images, len(images)))
            return self._search(frames, category, max_instances, min_match, roi)

        def cut_all(pair: tuple[ImageInput, Boxes]) -> list[BoxQuery]:
            pixels = pixels_of(pair[0])
            queries = (cut_box(self.engine, pixels, box) for box in pair[1])
            # A file is read again if need be, so that waiting crops hold no picture.
            return [replace(own, image=partial(pixels_of, pair[0])) for own in queries]

        # Threads cut the next crops while the device works.
        cut = prefetched(cut_all, zip(images, boxes, strict=True), self.batch_size)
        batches = batched(chain.from_iterable(cut), self.batch_size)
        found = chain.from_iterable(self._in_boxes(chosen * len(b), b) for b in batches)
        return [[next(found) for _ in own] for own in boxes]

    @property
    def can_learn(self) -> bool:
        """Whether `learn_from` would change anything."""
        return bool(self._learners(None))

    def learn_from(
        self,
        images: Sequence[ImageInput] | np.ndarray,
        boxes: Sequence[Boxes] | None = None,
        *,
        category: int | str | None = None,
        max_instances: InstanceLimit = 1,
        min_match: float | None = None,
        roi: Box | None = None,
    ) -> int:
        """Keep the confident predictions on unlabelled pictures as pseudo-labels.

        Only categories with one or two supports learn, until `set_supports` is called.
        The arguments are those of `predict_batch`. The order of the images does not
        matter, and with no images the model forgets what it has learnt.

        Returns:
            How many predictions were kept.
        """
        if not (learners := self._learners(category)):
            return 0
        for supports in learners:
            supports.learn(())
        found = self.predict_batch(
            images,
            boxes,
            category=category,
            max_instances=max_instances,
            min_match=min_match,
            roi=roi,
        )
        predictions = [
            (im, own) for im, row in zip(images, found, strict=True) for own in row
        ]
        return sum(
            learn_from_predictions(supports, predictions) for supports in learners
        )

    def _learners(self, category: int | str | None) -> list[SupportSet]:
        most = self.engine.head.most_shots_to_learn
        return [own for own in self._chosen(category) if len(own.shots) <= most]

    def _in_boxes(
        self, sets: Sequence[SupportSet], boxes: Sequence[BoxQuery]
    ) -> list[Instance]:
        return predict(list(zip(sets, encode_boxes(self.engine, boxes), strict=True)))

    def _use(self, examples: Examples, flip_pairs: FlipPairs) -> None:
        folder = self.engine.cache.folder.parent if self.engine.cache else None
        before, sets = {s.fingerprint: s for s in self._sets.values()}, {}
        for category, shots in examples.items():
            new = SupportSet(
                self.engine,
                category,
                shots,
                flip_pairs=flip_pairs,
                features=self._features,
                fit_cache=FitCache(folder) if self._keep_fits else None,
            )
            same = before.get(new.fingerprint, new)
            # Copies of the pictures fit alike, but the earlier files may be gone.
            moved = [s.picture for s in same.shots] != [s.picture for s in shots]
            sets[category.id] = new if moved else same
            if sets[category.id].learnt:
                sets[category.id].learn(())
            sets[category.id].support  # noqa: B018  Fitted now, so faults show here.
        self._sets, self._flip_pairs = sets, flip_pairs
        self._features.keep_only(list(flatten(examples)))

    def _search(
        self,
        frames: Sequence[np.ndarray],
        category: int | str | None,
        max_instances: InstanceLimit,
        min_match: float | None,
        roi: Box | None,
    ) -> list[list[Instance]]:
        most = most_instances(max_instances, auto=MOST_INSTANCES)
        regions = [region_of(frame, roi) for frame in frames]
        searcher = self._searcher()
        detect = Detector(searcher.engine, most, min_match)
        found = detect(frames, regions, searcher._chosen(category))
        if searcher is self:
            return found
        return [
            self._in_boxes(
                [self._sets[own.category_id] for own in instances],
                [cut_box(self.engine, frame, own.box or ()) for own in instances],
            )
            for frame, instances in zip(frames, found, strict=True)
        ]

    def _searcher(self) -> "KeypointPredictor":
        """The predictor that searches: this one, unless its head names another."""
        if (name := self.engine.head.detector()) is None:
            return self
        if self._fallback is None:
            # The boxes decide the points, so an exact run needs an exact search.
            exact = self.engine.precision == "float32"
            try:
                self._fallback = KeypointPredictor.from_pretrained(
                    name,
                    device=self.engine.device,
                    precision="fp32" if exact else "auto",
                )
            except PosekitError as error:
                raise PosekitError(
                    "This run needs boxes, and the model that would find them "
                    f"did not load. Pass --boxes or --no-search. {error}"
                ) from error
        examples = {supports.category: supports.shots for supports in self.support_sets}
        self._fallback._use(examples, self._flip_pairs)
        return self._fallback

    def _chosen(self, category: int | str | None) -> list[SupportSet]:
        return [self._sets[c.id] for c in chosen_categories(self.categories, category)]
