"""The graphs that a trained model infers for a query."""

from dataclasses import replace

import numpy as np
import torch

from posekit.errors import PosekitError
from posekit.gencape.added import ADDED
from posekit.gencape.engine import FewShotEngine
from posekit.gencape.evaluation.episodes import Episode
from posekit.gencape.queries import cut_box, encode_boxes
from posekit.gencape.supports.inference import match, match_augmented, predict
from posekit.gencape.supports.support_set import SupportSet
from posekit.gencape.types import Support
from posekit.poses import Instance
from posekit.supports.examples import Example
from posekit.viz.explanation import Explanation, LabelledPicture


def require_learned_graph(engine: FewShotEngine) -> None:
    model = engine.model
    trained, graph = bool(model.weights()), model.recipe.graph
    if not trained or graph not in ("learned", "attention", *ADDED["graph"]):
        which = f"This run (graph={graph})" if trained else "The model 'ridge'"
        raise PosekitError(
            f"{which} has no learned graph. Leave --model out to see the default's."
        )


def explain_episode(engine: FewShotEngine, episode: Episode) -> list[Explanation]:
    """The graphs for each of its queries, in their true boxes."""
    common = not episode.all_labels
    supports = SupportSet(
        engine, episode.category, episode.supports, common_labels=common
    )
    rows = []
    for query in episode.queries:
        name, pixels = query.image.file_name, query.load()
        (encoded,) = encode_boxes(engine, [cut_box(engine, pixels, query.box)])
        (found,) = predict([(supports, encoded)])
        rows.append(explained(supports, LabelledPicture(name, pixels, found)))
    return rows


def explained(supports: SupportSet, query: LabelledPicture) -> Explanation:
    graphs = layer_graphs(supports, query.pixels, query.instance)
    return Explanation(supports.category, picture_of(supports.shots[0]), query, *graphs)


def picture_of(example: Example) -> LabelledPicture:
    boxed = replace(example.instance, box=example.box)
    return LabelledPicture(example.image.file_name, example.load(), boxed)


@torch.no_grad()
def layer_graphs(
    supports: SupportSet, image: np.ndarray, instance: Instance
) -> np.ndarray:
    """(2, L, K, K) the adjacency that each layer uses for the box, and its own edges.

    Keypoints that go through the model in different chunks share no edge, and edges to
    anchors are left out.
    """
    engine, model = supports.engine, supports.engine.model
    (first,) = encode_boxes(engine, [cut_box(engine, image, instance.box or ())])
    ((query, _),) = match_augmented([supports], match([(supports, first)]))
    tokens, context = query.tokens[None].float(), engine.query_context([query])
    support = engine.head.choose_view(
        Support.stack([supports.support]), tokens, context
    )[0]
    K, skip = supports.category.num_keypoints, engine.head.anchors
    graphs = np.zeros((2, model.recipe.layers, K, K), dtype=np.float32)
    for chunk, part in zip(*model.decode(support, tokens, context), strict=True):
        if len(part.trace.final) != model.recipe.layers:
            raise PosekitError("This head does not pass on a graph for each layer.")
        index = chunk.cpu().numpy()
        layers = torch.stack([torch.cat(part.trace.final), torch.cat(part.trace.edges)])
        graphs[..., index[:, None], index] = layers[..., skip:, skip:].cpu().numpy()
    return graphs * supports.known * supports.known[:, None]
