"""One category's supports, and all that is worked out from them when it is needed."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from posekit.gencape.cache import FitCache
from posekit.gencape.engine import FewShotEngine
from posekit.gencape.heads.grid import squared_distances
from posekit.gencape.heads.views import Shots, View
from posekit.gencape.recipe import require_skeleton
from posekit.gencape.supports.features import SupportFeatures
from posekit.gencape.types import Features, Prediction, PseudoLabel, Query, Support
from posekit.io.stored import digest
from posekit.poses import Box, Category, Instance
from posekit.poses.crop import Crop
from posekit.progress import progress_bar
from posekit.runtime.device import autocast, fetch, to_device, upload
from posekit.runtime.prefetch import batched
from posekit.supports.examples import Example

FlipPairs = Sequence[tuple[str, str]]

_FOLDS = 10
_FEWEST_TO_CHECK = 3
_BOX_SLACK = 0.05  # of the crop. Tuned; no weights depend on it.


class Detection(NamedTuple):
    """An instance, with the two figures by which a search judges it."""

    instance: Instance
    agreement: float
    """How well the filters responded: low on a badly placed crop."""
    match: float
    """How much the thing looks like a support: low on anything else."""


class Calibration(NamedTuple):
    """The median figures of a support that the others predict."""

    agreement: float = 0.5
    match: float = 0.0


class SupportSet:
    """Fits its filters, and checks its supports, when that is first asked for.

    Args:
        flip_pairs: Names that swap in a mirror, beyond left and right.
        features: Those of other sets with the same engine, to share.
        fit_cache: Where fits are kept between commands.
        common_labels: Use only the keypoints that every shot labels, as MP-100 does.
    """

    def __init__(
        self,
        engine: FewShotEngine,
        category: Category,
        shots: Iterable[Example],
        flip_pairs: FlipPairs = (),
        *,
        features: SupportFeatures | None = None,
        fit_cache: FitCache | None = None,
        common_labels: bool = False,
    ) -> None:
        require_skeleton(engine.recipe, category)
        self.engine, self.category, self.shots = engine, category, list(shots)
        names = set(category.keypoint_names)
        self._flip_pairs = [pair for pair in flip_pairs if names.issuperset(pair)]
        self._features = features or SupportFeatures(engine)
        self._borrowed: Calibration | None = None
        self._pseudo_labels: Sequence[PseudoLabel] = ()
        self._fit_cache, self._common_labels = fit_cache, common_labels

    def learn(self, pseudo_labels: Sequence[PseudoLabel]) -> None:
        """Take these predictions as pseudo-labels, in place of any before."""
        self._pseudo_labels = pseudo_labels
        vars(self).pop("support", None)

    @property
    def learnt(self) -> str:
        """A digest of the pseudo-labels; empty if there are none."""
        points = b"".join(
            found.points.numpy().tobytes() for _, found in self._pseudo_labels
        )
        return hashlib.sha256(points).hexdigest() if points else ""

    @cached_property
    def labelled(self) -> np.ndarray:
        """(S, K) the labels that are used."""
        labelled = np.array([shot.instance.labelled for shot in self.shots])
        return labelled & labelled.all(axis=0) if self._common_labels else labelled

    @cached_property
    def known(self) -> np.ndarray:
        """(K,) the keypoints that some support labels."""
        return self.labelled.sum(axis=0) > 0

    @cached_property
    def views(self) -> list[View]:
        return self.engine.head.views(self._as_shots())

    @cached_property
    def outline(self) -> Support:
        """`support` without its filters, on the CPU, where reading it costs no wait."""
        if self._fit_cache is None:
            return self.engine.outline(self.category, self.views)
        own = self.support  # A kept fit spares the encoding that its views need.
        return Support(*fetch([own.filters[..., :0], *own[1:]]))

    @cached_property
    def fenced(self) -> bool:
        """Whether the supports' boxes hold their keypoints, as a query's then will."""
        return all(
            (
                abs(s.crop.to_crop(s.instance.points[s.instance.labelled]) - 0.5)
                < np.array(s.box[2:]) / s.crop.size / 2 + _BOX_SLACK
            ).all()
            for s in self.shots
        )

    @property
    def crops(self) -> list[tuple[Example, Crop]]:
        """Every crop that the fit needs."""
        return [
            pair for v in self.views for pair in zip(self.shots, v.crops, strict=True)
        ]

    @cached_property
    def support(self) -> Support:
        """(V,) the filters and shape of each view."""
        support = Support(**self._cached("fit", lambda: self._fit()._asdict()))
        if not self._pseudo_labels:
            return support
        with torch.no_grad(), autocast(self.engine.device, torch.float32):
            return self.engine.head.strengthen(
                support,
                self.views,
                lambda v: self._encoded(self.shots, v.crops),
                self._pseudo_labels,
            )

    @cached_property
    def embeddings(self) -> Tensor:
        """(S, C / 2) each shot's appearance, of unit length."""

        def embed() -> dict[str, Tensor]:
            rows = [
                _embedding(
                    q.tokens, q.crop.to_crop(s.instance.points)[s.instance.labelled]
                )
                for s, q in zip(self.shots, self._as_queries(self.shots), strict=True)
            ]
            return {"rows": torch.stack(rows)}

        return self._cached("embeddings", embed)["rows"]

    @cached_property
    def held_out(self) -> dict[Example, Detection]:
        """Each support as the others predict it; empty with fewer than three."""
        if len(self.shots) < _FEWEST_TO_CHECK:
            return {}
        kept = self._cached("held out", self._leave_out)
        parts = {name: part.cpu().numpy() for name, part in kept.items()}
        return {
            shot: Detection(
                self._scored(
                    *(parts[key][row] for key in ("points", "scores", "known"))
                ),
                *parts["figures"][row].tolist(),
            )
            for row, shot in enumerate(self.shots)
        }

    @property
    def calibration(self) -> Calibration:
        """What a search compares its candidates with."""
        if self._borrowed and "held_out" not in vars(self):
            return self._borrowed
        figures = [found[1:] for found in self.held_out.values()]
        return (
            Calibration(*np.median(figures, axis=0).tolist())
            if figures
            else Calibration()
        )

    def borrow_calibration(self, earlier: "SupportSet | None") -> None:
        """Search by what is known of a similar set, until `held_out` is asked for."""
        known = earlier and ("held_out" in vars(earlier) or earlier._borrowed)
        self._borrowed = earlier.calibration if earlier and known else Calibration()

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the model, the labels and their pictures, but with no path."""
        own = self.category
        labels = [
            (s.content, s.box, s.instance.points, s.instance.visibility)
            for s in self.shots
        ]
        names = own.id, own.name, own.keypoint_names, own.skeleton, self._flip_pairs
        return digest(self.engine.fingerprint, names, self._common_labels, labels)

    def first_fingerprint(self) -> str:
        """What unfinished jobs of 0.2.0 are keyed by."""
        own = self.category
        text = (
            f"({self.engine.first_fingerprint!a}, (Category(id={own.id!a}, "
            f"name={own.name!a}, keypoint_names={own.keypoint_names!a}, "
            f"skeleton={own.skeleton!a}, supercategory={own.supercategory!a}), "
            f"{self._flip_pairs!a}, {self._common_labels}))"
        )
        parts = [text.encode()]
        for shot in self.shots:
            parts += (
                ascii((shot.picture, shot.box)).encode(),
                shot.instance.points.tobytes(),
            )
            parts.append(shot.instance.visibility.tobytes())
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def instance(
        self, found: Prediction, crop: Crop, box: Box | None = None
    ) -> Instance:
        """The prediction for `crop`, in the image's pixels."""
        points = crop.to_image(found.points.numpy())
        instance = self._scored(points, found.scores.double().numpy(), self.known, box)
        if not found.errors.isnan().any():
            errors = (found.errors.double().numpy() * crop.size).round(2)
            instance.errors = errors * self.known
        return instance

    def similarity(self, tokens: Tensor) -> Tensor:
        """(..., N) from 0 to 1, how much each token (..., N, C) is like a support."""
        cosines = F.normalize(_last_block(tokens), dim=-1) @ self.embeddings.T
        return cosines.amax(dim=-1).clamp(min=0)

    def match(self, query: Query, found: Prediction) -> Tensor:
        """How much what was found looks like a support."""
        own = _embedding(query.tokens, found.points.numpy()[self.known])
        return (self.embeddings @ own).max()

    def _as_shots(self) -> Shots:
        shots = self.category, self.shots, self.labelled, self._flip_pairs
        return Shots(*shots, self._encoded)

    def _view_features(self, view: View) -> Iterable[Features]:
        return self._features.get(self.shots, view.crops)

    def _scored(
        self,
        points: np.ndarray,
        scores: np.ndarray,
        known: np.ndarray,
        box: Box | None = None,
    ) -> Instance:
        scores = scores.round(4) * known
        return Instance(
            points=points * known[:, None],
            visibility=2 * known,
            category_id=self.category.id,
            box=box,
            scores=scores,
            origin="predicted",
            score=round(float(scores[known].mean()), 4) if known.any() else 0.0,
        )

    def _cached(
        self, part: str, work: Callable[[], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        if self._fit_cache is None:
            return work()
        engine = self.engine
        how = engine.device.type, engine.precision, engine.cache is None
        kept = self._fit_cache.get([self.fingerprint, how, part], work)
        return {name: to_device(tensor, engine.device) for name, tensor in kept.items()}

    def _fit(self) -> Support:
        self._features.encode(self.crops, f"Encoding {self.category.name}")
        views = progress_bar(len(self.views), "Fitting", "view", brief=True)
        with views:

            def features(view: View) -> Iterable:
                views.update()
                return self._view_features(view)

            return self.engine.fit(self.category, self.views, features)

    def _as_queries(self, shots: Sequence[Example]) -> list[Query]:
        features = self._encoded(shots, [shot.crop for shot in shots])
        # With no extent, as in the search whose thresholds they set.
        return [Query(s.crop, own) for s, own in zip(shots, features, strict=True)]

    def _encoded(self, shots: Sequence[Example], crops: list[Crop]) -> list[Features]:
        self._features.encode(zip(shots, crops, strict=True))
        return list(self._features.get(shots, crops))

    def _leave_out(self) -> dict[str, Tensor]:
        # Past ten supports, a tenth is left out at a time, to bound the cost.
        folds, found = min(len(self.shots), _FOLDS), dict[Example, Detection]()
        with progress_bar(folds, "Checking supports", "fit", brief=True) as bar:
            for fold in range(folds):
                left_out = self.shots[fold::_FOLDS]
                others = SupportSet(
                    self.engine,
                    self.category,
                    [shot for shot in self.shots if shot not in left_out],
                    flip_pairs=self._flip_pairs,
                    features=self._features,
                )
                queries = self._as_queries(left_out)
                predictions = self.engine.locate(
                    [(others.support, query) for query in queries]
                )
                judged = detections([others] * len(queries), queries, predictions)
                found.update(zip(left_out, judged, strict=True))
                bar.update()
        rows = [found[shot] for shot in self.shots]
        parts = {
            "points": [row.instance.points for row in rows],
            "scores": [row.instance.scores for row in rows],
            "known": [row.instance.labelled for row in rows],
            "figures": [row[1:] for row in rows],
        }
        return {name: torch.from_numpy(np.array(part)) for name, part in parts.items()}


def plan_all(sets: Sequence[SupportSet]) -> None:
    """Plan the views of sets that share their features, and encode their crops."""
    if not sets:
        return
    engine, new = sets[0].engine, [own for own in sets if "views" not in vars(own)]
    for some in batched(new, engine.sets_per_pass):
        planned = engine.head.views_of([own._as_shots() for own in some])
        for own, views in zip(some, planned, strict=True):
            own.views = views
    sets[0]._features.encode(crop for own in sets for crop in own.crops)


def fit_all(sets: Sequence[SupportSet]) -> None:
    """Fit sets that share their features and keep no cache, in batches on a GPU."""
    if new := [own for own in dict.fromkeys(sets) if "support" not in vars(own)]:
        plan_all(new)
        work = [(own.outline, own.views, own._view_features) for own in new]
        for own, support in zip(new, new[0].engine.fit_sets(work), strict=True):
            own.support = support


def detections(
    sets: Sequence[SupportSet], queries: Sequence[Query], found: Sequence[Prediction]
) -> list[Detection]:
    """Each set's prediction for its query, judged after one wait for the device."""
    rows = list(zip(sets, queries, found, strict=True))
    matches = torch.stack([own.match(query, one) for own, query, one in rows]).tolist()
    return [
        Detection(own.instance(one, query.crop), float(one.agreement), match)
        for (own, query, one), match in zip(rows, matches, strict=True)
    ]


def _embedding(tokens: Tensor, points: np.ndarray) -> Tensor:
    """The unit mean of tokens (N, C) about points (K, 2)."""
    N = len(tokens)
    at = upload(points, tokens.device)
    weights = torch.exp(-squared_distances(at, N) * N / 2).sum(dim=0)
    return F.normalize(weights @ _last_block(tokens), dim=0)


def _last_block(tokens: Tensor) -> Tensor:
    """It tells kinds of object apart far better than the earlier half of a token."""
    return tokens[..., tokens.shape[-1] // 2 :].float()
