"""Choosing the episodes or the instance to picture, and the models' answers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from posekit.errors import PosekitError, unknown_name
from posekit.gencape.engine import FewShotEngine
from posekit.gencape.evaluation.episodes import Episode, copy_coordinates
from posekit.gencape.evaluation.predictions import EpisodePredictions
from posekit.gencape.evaluation.protocol import EpisodeProtocol
from posekit.gencape.evaluation.scoring import category_names, truth_of
from posekit.gencape.explain import explained, picture_of
from posekit.gencape.predictor import KeypointPredictor
from posekit.media.images import read_image
from posekit.poses.predictor import region_of
from posekit.supports.examples import Examples
from posekit.viz.episodes import Comparison
from posekit.viz.explanation import Explanation, LabelledPicture


def choose_episodes(
    examples: Examples,
    protocol: EpisodeProtocol,
    categories: Sequence[str],
    number: int,
    rows: int,
) -> list[Episode]:
    """Episode `number` of those categories, or all, with its first `rows` queries."""
    names = {name: category for category, name in category_names(examples).items()}
    for name in set(categories) - names.keys():
        raise unknown_name("category", name, names)
    if number >= protocol.episodes:
        raise PosekitError(
            f"There is no episode {number}. The last is {protocol.episodes - 1}."
        )
    chosen = [names[name] for name in categories] or list(examples)
    if min(map(len, examples.values())) < protocol.shots + protocol.queries:
        # No evaluation could draw these episodes, so smaller ones will do.
        examples = {category: examples[category] for category in chosen}
        most = min(map(len, examples.values())) - protocol.shots
        protocol = replace(protocol, queries=max(min(most, protocol.queries), 1))
    drawn = {e.category: e for e in protocol.draw(examples) if e.number == number}
    episodes = []
    for episode in (drawn[category] for category in dict.fromkeys(chosen)):
        queries = [query for query in episode.queries if query.present][:rows]
        for example in (*episode.supports, *(queries or episode.queries)):
            example.load()  # Refuse a bad picture before any model loads.
        episodes.append(replace(episode, queries=tuple(queries)))
    return episodes


def compare(
    episodes: Sequence[Episode],
    models: Sequence[str],
    load: Callable[[str], FewShotEngine],
) -> list[Comparison]:
    """A row for each query."""
    found: dict[str, dict[object, np.ndarray]] = {}
    for model in models:
        answers = (
            ((episode, copy_coordinates(episode)) for episode in episodes)
            if model == "copy"
            else EpisodePredictions(load(model))(episodes)
        )
        found[model] = {episode.key: points for episode, points in answers}
    names = category_names({episode.category: None for episode in episodes})
    return [
        Comparison(
            names[episode.category],
            episode.category,
            picture_of(episode.supports[0]),
            picture_of(query),
            truth_of(episode)[1][q],
            {model: own[episode.key][q] for model, own in found.items()},
        )
        for episode in episodes
        for q, query in enumerate(episode.queries)
    ]


def explain(
    predictor: KeypointPredictor,
    path: Path,
    *,
    category: str | None = None,
    search: bool = True,
) -> Explanation:
    """The graphs for the best instance in an image, or without a search all of it."""
    pixels = read_image(path)
    boxes = None if search else [region_of(pixels, None)]
    kinds: list[int | str] = [c.id for c in predictor.categories]
    found = [
        instance
        for kind in ([category] if category else kinds)
        for instance in predictor.predict(pixels, boxes, category=kind, min_match=0)
    ]
    if not found:
        raise PosekitError(f"Nothing like the supports is in {path}. Try --no-search.")
    instance = max(found, key=lambda instance: instance.score or 0)
    supports = predictor.support_set(instance.category_id)
    return explained(supports, LabelledPicture(path.name, pixels, instance))
