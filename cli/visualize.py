"""`posekit visualize`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from posekit.errors import PosekitError
from posekit.files import refuse_same_file

from . import console, options
from . import keypoint_options as shared

commands = typer.Typer()


@commands.command(
    "adjacency",
    epilog="Example: posekit visualize adjacency cat.jpg --support labels.json "
    "--model runs/mine --out graph.png",
)
def adjacency(
    queries: Annotated[list[Path], Argument(help="Images; each makes a row.")],
    support: shared.Support,
    out: Annotated[Path, Option(help="A PNG, SVG or PDF. An .npz goes beside it.")],
    model: shared.Model = "default",
    category: Annotated[
        str | None, Option(help="The supports' category; else the best match.")
    ] = None,
    search: Annotated[
        bool, Option(help="Without a search, the whole image is the box.")
    ] = True,
    edges: Annotated[
        int | None, Option(min=1, help="Edges to draw; by default one per keypoint.")
    ] = None,
    images: options.Images = None,
    backbone: shared.Backbone = None,
    device: options.Device = None,
) -> None:
    """Picture the graph that each decoder layer infers between the keypoints."""
    from posekit.formats.images import read_image
    from posekit.viz.adjacency import (
        Picture,
        Row,
        check_figure_path,
        write_figure,
        write_matrices,
    )

    check_figure_path(out)
    refuse_same_file(queries, [out])
    pictures = [read_image(path) for path in queries]

    from posekit.gencape.explain import layer_graphs, require_learned_graph
    from posekit.gencape.predictor import KeypointPredictor

    predictor = KeypointPredictor.from_pretrained(
        model, backbone=backbone, device=device
    )
    require_learned_graph(predictor)
    predictor.set_supports(support, images=images)
    rows = []
    for path, pixels in zip(queries, pictures, strict=True):
        boxes = None if search else [(0, 0, pixels.shape[1], pixels.shape[0])]
        found = predictor.predict(pixels, boxes, category=category, min_match=0)
        if not found:
            raise PosekitError(
                f"Nothing like the supports is in {path}. Try --no-search."
            )
        instance = max(found, key=lambda instance: instance.score or 0)
        target = predictor.target(instance.category_id)
        shot = target.shots[0]
        rows.append(
            Row(
                target.category,
                Picture(shot.image.file_name, shot.load(), shot.instance),
                Picture(path.name, pixels, instance),
                layer_graphs(predictor, pixels, instance),
            )
        )
    write_figure(rows, out, edges)
    write_matrices(rows, out.with_suffix(".npz"))
    console.say(f"Wrote {out} and {out.with_suffix('.npz')}")
