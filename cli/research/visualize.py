"""`posekit visualize`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from posekit.errors import PosekitError
from posekit.io.output import Output

from .. import console, options
from ..keypoints import keypoint_options as shared
from ..keypoints.job_options import spliced
from .eval_gencape import Subset

if TYPE_CHECKING:
    from posekit.gencape.evaluation.episodes import Episode

commands = typer.Typer()


@dataclass(frozen=True, kw_only=True)
class _Draw:
    """Which episode of a dataset. The same options make `eval gencape` draw it."""

    split: Annotated[str, Option(help="The MP-100 split.")] = "1"
    subset: Annotated[Subset, Option(help="The part of the split.")] = Subset.test
    episode: Annotated[int, Option(min=0, help="Of each category, from 0.")] = 0
    rows: Annotated[
        int | None,
        Option(min=1, help="Queries to show of each category: 1, or 3 of an only one."),
    ] = None
    shots: Annotated[int, Option(min=1, help="Labelled images per episode.")] = 1
    episodes: Annotated[int, Option(min=1, help="Episodes drawn per category.")] = 200
    queries: Annotated[int, Option(min=1, help="Queries drawn per episode.")] = 15
    seed: Annotated[int, Option(help="Of the episodes.")] = 1

    def choose(
        self, data: Path, images: Path | None, categories: list[str], *, one: bool
    ) -> list["Episode"]:
        from posekit.datasets.splits import open_split
        from posekit.gencape.evaluation.protocol import EpisodeProtocol
        from posekit.gencape.qualitative import choose_episodes
        from posekit.supports.examples import read_examples

        split = open_split(data, self.split, images)
        examples = read_examples(split.file(self.subset), split.images, benchmark=True)
        several = len(categories or examples) > 1
        if one and several:
            names = ", ".join(category.name for category in examples)
            raise PosekitError(f"Choose a --category from: {names}.")
        protocol = EpisodeProtocol(
            shots=self.shots,
            episodes=self.episodes,
            queries=self.queries,
            seed=self.seed,
        )
        rows = self.rows or (1 if several else 3)
        return choose_episodes(examples, protocol, categories, self.episode, rows)


@commands.command(
    "adjacency",
    epilog="Example: posekit visualize adjacency cat.jpg --support labels.json "
    "--out graph.png",
)
@spliced
def adjacency(
    *,
    pictures: Annotated[
        list[Path] | None, Argument(help="Images; each makes a row.")
    ] = None,
    support: Annotated[
        Path | None, Option(help="Labelled examples, in any label format.")
    ] = None,
    data: Annotated[
        Path | None,
        Option(
            help="In place of images and supports: a dataset to take an episode of."
        ),
    ] = None,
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
    draw: _Draw,
    images: options.Images = None,
    plugins: shared.Plugins = None,
    backbone: shared.Backbone = None,
    device: options.Device = None,
) -> None:
    """Picture the graph that each decoder layer infers between the keypoints."""
    from posekit.media.images import image_size
    from posekit.viz.adjacency import write_figure
    from posekit.viz.explanation import write_matrices
    from posekit.viz.figures import figure_output

    pictures = pictures or []
    if (pictures or support) if data else not (pictures and support):
        raise PosekitError("Give either images and --support, or --data.")
    if not data and draw != _Draw():
        raise PosekitError("The options that choose an episode need --data.")
    figure = figure_output(out, [*pictures, *filter(None, [support, data])])
    matrices = Output.report(out.with_suffix(".npz"), b"format_version")
    for path in pictures:
        image_size(path)  # Refuse a bad one before the model loads.
    names = [category] if category else []
    chosen = draw.choose(data, images, names, one=True) if data else []

    from posekit.gencape.explain import explain_episode, require_learned_graph
    from posekit.gencape.predictor import KeypointPredictor
    from posekit.gencape.qualitative import explain

    predictor = KeypointPredictor.from_pretrained(
        model, backbone=backbone, device=device
    )
    require_learned_graph(predictor.engine)
    if support:
        predictor.set_supports(support, images_dir=images)
        rows = [
            explain(predictor, p, category=category, search=search) for p in pictures
        ]
    else:
        rows = explain_episode(predictor.engine, chosen[0])
    write_figure(rows, figure, edges)
    write_matrices(rows, matrices)
    console.say(f"Wrote {figure} and {matrices}")


@commands.command(
    "episodes",
    epilog="Example: posekit visualize episodes --data data/mp100 --category bed "
    "--model default --model copy --out beds.pdf",
)
@spliced
def episodes(
    *,
    data: shared.Data = shared.DEFAULT_DATA,
    out: Annotated[Path, Option(help="A PNG, SVG or PDF.")],
    category: Annotated[
        list[str] | None, Option(help="May be repeated. By default all of them.")
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            help="As for `eval gencape`. Each makes a column; by default 'default'."
        ),
    ] = None,
    draw: _Draw,
    images: options.Images = None,
    plugins: shared.Plugins = None,
    quality: shared.Quality = None,
    backbone: shared.Backbone = None,
    device: options.Device = None,
) -> None:
    """Picture supports, the truth and each model's keypoints side by side."""
    from posekit.datasets.splits import require_data
    from posekit.viz.episodes import write_comparisons
    from posekit.viz.figures import figure_output

    require_data(data, "visualize", "episodes", "--out", str(out))
    figure = figure_output(out, [data])
    chosen = draw.choose(data, images, category or [], one=False)

    from posekit.gencape.pretrained import load_engine
    from posekit.gencape.qualitative import compare

    load = partial(load_engine, quality=quality, backbone=backbone, device=device)
    names = [name.replace("{split}", draw.split) for name in model or ["default"]]
    write_comparisons(compare(chosen, names, load), figure)
    console.say(f"Wrote {figure}")
