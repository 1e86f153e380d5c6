"""The graphs that a model inferred for its queries, and their .npz file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posekit.io.output import Output
from posekit.io.stored import Stored
from posekit.poses import Category, Instance


@dataclass(frozen=True)
class LabelledPicture:
    name: str
    pixels: np.ndarray
    instance: Instance


@dataclass(frozen=True)
class Explanation:
    """One query, with the graph of each of L decoder layers.

    Attributes:
        graphs: (L, K, K) what the layer uses: normalised, and mixed with those before.
        edges: (L, K, K) what the layer itself inferred, from 0 to 1.
    """

    category: Category
    support: LabelledPicture
    query: LabelledPicture
    graphs: np.ndarray
    edges: np.ndarray


def edge_figures(rows: Sequence[Explanation]) -> dict[str, float]:
    """How far the last layer's edges differ among themselves, and between queries.

    Both are standard deviations, as shares of the mean edge. The rows share supports.
    """
    known = rows[0].query.instance.labelled
    pairs = known & known[:, None] & ~np.eye(len(known), dtype=bool)
    edges = np.array([row.edges[-1][pairs] for row in rows])  # (queries, pairs)
    if not edges.any():
        return {"edge_spread": 0.0, "edge_change": 0.0}
    return {
        "edge_spread": float(edges.std(axis=1).mean() / edges.mean()),
        "edge_change": float(edges.std(axis=0).mean() / edges.mean()),
    }


class _Header(Stored):
    """The arrays that are not numbered. posekit only writes this format."""

    KIND = "an adjacency file"

    images: list[str]


def write_matrices(rows: Sequence[Explanation], output: Output) -> None:
    """For query number i: `adjacency_i`, `edges_i`, `keypoints_i` and `points_i`."""
    header = _Header(images=[row.query.name for row in rows])
    arrays: dict[str, Any] = header.dump()
    for number, row in enumerate(rows):
        arrays[f"adjacency_{number}"] = row.graphs
        arrays[f"edges_{number}"] = row.edges
        arrays[f"keypoints_{number}"] = row.category.keypoint_names
        arrays[f"points_{number}"] = row.query.instance.points
    with output.writing() as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **arrays)
