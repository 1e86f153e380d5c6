"""The one type that every label and pose file is read into and written from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

import numpy as np

from posekit.errors import PosekitError

Box = tuple[float, float, float, float]
"""Left, top, width and height, in pixels."""

Origin = Literal["user", "predicted"]
ImageKind = Literal["still", "video", "embedded"]
Trait = Literal["dataset", "numbered", "nameless", "filtered"]

SURE = 0.5  # The score from which a predicted point counts as sure.
BOX_MARGIN = 0.15  # of the points' extent, on each side of a box that labels lack

# TIFF and GIF are not among these, since one such file may hold many frames.
_STILL_SUFFIXES = frozenset(
    {".bmp", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".webp"}
)
_CONTAINER_SUFFIXES = frozenset({".slp", ".h5", ".hdf5", ".json"})


@dataclass(frozen=True)
class Category:
    """A kind of object. `skeleton` holds pairs of 0-based keypoint indices."""

    id: int
    name: str
    keypoint_names: tuple[str, ...]
    skeleton: tuple[tuple[int, int], ...] = ()
    supercategory: str = ""

    @property
    def num_keypoints(self) -> int:
        return len(self.keypoint_names)


@dataclass(eq=False)
class Instance:
    """One object in one image, in the pixels of the upright image.

    Attributes:
        points: (K, 2) x and y. A row means nothing where `visibility` is 0.
        visibility: (K,) 0 unlabelled, 1 labelled but hidden, 2 visible.
        box: The box that the file gave, if any.
        scores: (K,) confidence per keypoint, for predictions.
        caption: A description of this instance alone; a person's prompt.
        facing: A person's own answer to which way they face.
        parts: Points beyond the category's, each (N, 3) as x, y, confidence:
            OpenPose's "neck", "left_hand", "right_hand" and "face".
        extra: Keys of the source file that posekit carries along unread.
        track_name: What the file calls the individual that `track_id` numbers.
        depth: A person's place from front to back; 0 is nearest.
        errors: (K,) how far off each predicted keypoint is expected to be, in pixels,
            if the model says. A value means nothing if it is NaN or `visibility` is 0.
        origin: Whether a person or a model placed the points. Whoever reads or makes
            an instance says so. Left out, `origin_by_scores` tells.
    """

    points: np.ndarray
    visibility: np.ndarray
    category_id: int = 1
    id: int | None = None
    box: Box | None = None
    area: float | None = None
    crowd: bool = False
    scores: np.ndarray | None = None
    score: float | None = None
    track_id: int | None = None
    caption: str | None = None
    facing: str | None = None
    parts: dict[str, np.ndarray] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    track_name: str | None = None
    depth: float | None = None
    errors: np.ndarray | None = None
    origin: Origin | None = None

    def __post_init__(self) -> None:
        if self.origin is None:
            self.origin = origin_by_scores(self.score, self.scores)
        self.points = np.asarray(self.points, dtype=np.float64)
        self.visibility = np.asarray(self.visibility, dtype=np.uint8)
        if self.visibility.ndim != 1 or self.points.shape != (len(self.visibility), 2):
            raise PosekitError(
                "An instance needs points of shape (K, 2) and visibility of shape "
                f"(K,), but got {self.points.shape} and {self.visibility.shape}."
            )

    @property
    def predicted(self) -> bool:
        return self.origin == "predicted"

    @property
    def labelled(self) -> np.ndarray:
        """(K,) true for the keypoints that have a position."""
        return self.visibility > 0

    @property
    def hidden(self) -> np.ndarray:
        """(K,) true for the covered keypoints. Some tools flag every point with 1."""
        return (self.visibility == 1) & (self.visibility == 2).any()

    def box_or_extent(self) -> Box | None:
        """The given box, else the labelled points' extent grown by 15% a side."""
        if self.box is not None:
            return self.box
        return box_around(self.points[self.labelled]) if self.labelled.any() else None

    def listed_errors(self) -> list[float | None] | None:
        """The expected errors for JSON, with None for each point that has none."""
        if self.errors is None:
            return None
        return [
            round(float(error), 4) if labelled and np.isfinite(error) else None
            for error, labelled in zip(self.errors, self.labelled, strict=True)
        ]


def origin_by_scores(score: float | None, scores: np.ndarray | None) -> Origin:
    """A person's labels have no scores, though some tools give the whole a 1."""
    return "user" if scores is None and score in (None, 1) else "predicted"


def box_around(points: np.ndarray, margin: float = BOX_MARGIN) -> Box:
    """The extent of (N, 2) points, grown on each side by `margin` of its size."""
    low, high = points.min(axis=0), points.max(axis=0)
    # Points on one line would otherwise give a box with no area.
    size = np.maximum(high - low, max(0.1 * (high - low).max(), 1.0))
    width, height = size * (1 + 2 * margin)
    x, y = (low + high) / 2
    return float(x - width / 2), float(y - height / 2), float(width), float(height)


@dataclass(frozen=True)
class ImageRef:
    """Which picture something is on. Equal references mean the same picture.

    Attributes:
        path: The file that holds it, as the labels or the command name that file.
        frame: Its number in a video or container. A still may keep the number of the
            frame that it was saved from.
        dataset: Which of an HDF5 container's videos it is in.
        kind: A file of its own, a video's frame, or a picture inside a label file.
    """

    path: str
    frame: int | None = None
    dataset: str | None = None
    kind: ImageKind = "still"

    @property
    def video(self) -> str | None:
        """The video whose frame this is, if it is one."""
        return self.path if self.kind == "video" else None

    def __str__(self) -> str:
        return self.path if self.frame is None else f"{self.path}, frame {self.frame}"


@dataclass(eq=False)
class ImageEntry:
    """An image and its instances. With `frame`, `file_name` names a video.

    Attributes:
        dataset: See `ImageRef`.
        kind: What `file_name` holds, as its reader found. Left out, its suffix tells.
        accepted: Whether a person has said that the instances are complete.
    """

    id: int
    file_name: str = ""
    width: int | None = None
    height: int | None = None
    instances: list[Instance] = field(default_factory=list)
    caption: str | None = None
    frame: int | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    dataset: str | None = None
    kind: ImageKind | None = None
    accepted: bool = False

    @property
    def ref(self) -> ImageRef:
        kind = self.kind or _kind_by_name(self.file_name, self.frame)
        return ImageRef(self.file_name, self.frame, self.dataset, kind)

    def at(self, ref: ImageRef) -> "ImageEntry":
        """The same labels on the picture's copy, such as a frame saved as a still."""
        return replace(
            self,
            file_name=ref.path,
            frame=ref.frame,
            dataset=ref.dataset,
            kind=ref.kind,
        )


def _kind_by_name(file_name: str, frame: int | None) -> ImageKind:
    suffix = PureWindowsPath(file_name).suffix.lower()  # It takes either slash.
    if suffix in _CONTAINER_SUFFIXES:
        return "embedded"
    return "still" if frame is None or suffix in _STILL_SUFFIXES else "video"


@dataclass(eq=False)
class LabelSet:
    """Categories and images, both in their file's order.

    Attributes:
        source: The file that these labels came from; images are found beside it.
        format: The name of that file's format.
        traits: What its reader knows of such files. A "dataset" has image ids of its
            own and may hold regions to ignore. "numbered" results know a picture by
            its id. "nameless" ones do not say what they show. "filtered" poses have
            lost their faint people and joints already.
        provenance: What made these results, for the formats that have room for it.
    """

    categories: list[Category]
    images: Sequence[ImageEntry]
    source: Path | None = None
    format: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    traits: tuple[Trait, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)

    def category(self, category_id: int) -> Category:
        for category in self.categories:
            if category.id == category_id:
                return category
        raise PosekitError(f"{self.name} has no category with id {category_id}.")

    def instances(self) -> Iterator[tuple[ImageEntry, Instance]]:
        for image in self.images:
            for instance in image.instances:
                yield image, instance

    @property
    def name(self) -> str:
        """What messages call these labels."""
        return str(self.source) if self.source else "The label set"
