"""The learned graphs as a figure, after the paper's Figures 3, 8 and 9."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from posekit.io.output import Output
from posekit.viz.explanation import Explanation, edge_figures
from posekit.viz.figures import Edge, draw_picture, figure_to

_MOST_NAMES = 70
_NEAR_UNIFORM = 0.1  # of `edge_spread`. An untrained table has about 0.04.


def strongest_edges(graph: np.ndarray, count: int) -> list[Edge]:
    """The `count` heaviest pairs of different keypoints, with weights up to 1."""
    first, second = np.triu_indices(len(graph), k=1)
    weights = (graph + graph.T)[first, second]
    order = np.argsort(-weights, kind="stable")[:count]
    return [
        (int(first[i]), int(second[i]), float(weights[i] / weights.max()))
        for i in order
        if weights[i] > 0
    ]


def write_figure(
    rows: Sequence[Explanation], output: Output, edges: int | None = None
) -> None:
    """One row per query. `edges` is how many to draw; by default one per keypoint."""
    layers = len(rows[0].graphs)
    skeleton = any(row.category.skeleton for row in rows)
    names = min(max(row.category.num_keypoints for row in rows), _MOST_NAMES)
    side = max(3.4, 1.2 + 0.085 * names)  # inches, so that each name has a line
    columns = layers + 3 + skeleton
    size = (side * (columns - 0.25 * (columns - layers)), (side + 0.3) * len(rows))
    with figure_to(output, size, font_size=2.8 * side) as figure:
        widths = [0.9, 0.9, *[1.0] * layers, *[0.9] * (1 + skeleton)]
        grid = figure.subplots(len(rows), columns, squeeze=False, width_ratios=widths)
        for axes, row in zip(grid, rows, strict=True):
            annotated = [(a, b, 0.6) for a, b in row.category.skeleton]
            count = edges or row.category.num_keypoints
            learned = strongest_edges(row.edges[-1], count)
            title = f"Strongest in layer {layers}"
            if edge_figures([row])["edge_spread"] < _NEAR_UNIFORM:
                learned, title = [], "Near uniform: no edge stands out"
            draw_picture(axes[0], "Support", row.support, annotated)
            draw_picture(
                axes[1],
                f"Query: {PurePath(row.query.name).name[-22:]}",
                row.query,
                None,
            )
            _matrices(figure, axes[2 : 2 + layers], row)
            draw_picture(axes[2 + layers], title, row.query, learned)
            if skeleton:
                draw_picture(axes[-1], "Annotated skeleton", row.query, annotated)


def _matrices(figure: Any, axes: Sequence[Any], row: Explanation) -> None:
    names = row.category.keypoint_names
    ticks = range(0, len(names), -(-len(names) // _MOST_NAMES))
    labels = [names[k][:18] for k in ticks]
    # The diagonal would otherwise take the whole colour scale.
    top = (row.edges * (1 - np.eye(len(names)))).max() or 1.0
    for layer, (axis, graph) in enumerate(zip(axes, row.edges, strict=True), 1):
        image = axis.imshow(
            graph, vmin=0, vmax=top, cmap="viridis", interpolation="nearest"
        )
        axis.set_title(f"Layer {layer}")
        size = 7 if len(names) < 25 else 5.5
        axis.set_xticks(ticks, labels, rotation=90, fontsize=size)
        axis.set_yticks(ticks, labels, fontsize=size)
        axis.tick_params(length=1.5, pad=1)
    figure.colorbar(image, ax=axes, shrink=0.7, pad=0.01).ax.tick_params(labelsize=7)
