"""Score images against the annotations that they were made from, as one JSON line.

Usage: python score.py annotations.json IMAGES_DIR

ap*: COCO keypoint AP in percent: overall, lone people by view, and several people.
pce: mean absolute error of the head count.
shirt, shirt_multi: share of the people matched at OKS 0.5 who wear their own colour.
order: share of the overlapping pairs in which the nearer person is in front.
background: share of the images whose sky and ground are both those of the caption.
A figure is null where there is nothing to measure.
"""

import argparse
import contextlib
import io
import json
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import estimator
import numpy as np
import scenes
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

# A pair counts if swapping them would change this many pixels by this much, in RGB.
LEAST_PIXELS, LEAST_CHANGE = 40, 0.25


class Verdict(NamedTuple):
    """All that the scores need to know of one image."""

    view: str  # of a lone person, or "multi"
    scores: list[float]  # of the people who were found
    matched: list[list[bool]]  # for each OKS threshold, whether each of those matched
    people: int
    shirts: list[bool]  # for each matched person, whether the colour is right
    orders: list[bool]  # for each overlapping pair, whether the order is right
    background: bool | None = None


def _alone(person: dict, colour: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The person's colours (3, SIZE, SIZE) and mask, with nobody in front of them."""
    figure = {key: torch.tensor([value]) for key, value in person["figure"].items()}
    shirt = torch.tensor([scenes.SHIRTS[colour]])
    (rgb,), (mask,) = scenes.paint(**figure, shirt=shirt, side=scenes.SIZE)
    return rgb, mask


def right_orders(
    picture: Image.Image, people: Sequence[dict], seen: dict[int, str]
) -> list[bool]:
    """For each overlapping pair, whether their overlap looks more like the nearer one.

    Args:
        seen: The shirts in the picture, by annotation id. People are compared in these,
            so that a wrong colour is not a wrong order. They never decide which pairs
            count.
    """
    if len(people) < 2 or any("figure" not in person for person in people):
        return []
    people = sorted(people, key=lambda person: person["depth"])
    pixels = torch.from_numpy(np.array(picture.convert("RGB"))).permute(2, 0, 1) / 255
    own, masks = zip(*(_alone(p, p["shirt"]) for p in people), strict=True)
    errors = []
    for person, rgb in zip(people, own, strict=True):
        colour = seen.get(person["id"], person["shirt"])
        worn = rgb if colour == person["shirt"] else _alone(person, colour)[0]
        errors.append((pixels - worn).norm(dim=0))
    orders = []
    for near, far in combinations(range(len(people)), 2):
        overlap = masks[near] & masks[far]
        for nearer in masks[:near]:
            overlap &= ~nearer
        changed = overlap & ((own[near] - own[far]).norm(dim=0) > LEAST_CHANGE)
        if changed.sum() >= LEAST_PIXELS:
            orders.append(bool((errors[near] - errors[far])[overlap].sum() < 0))
    return orders


def right_background(
    picture: Image.Image, people: Sequence[dict], caption: str
) -> bool | None:
    """Whether the sky's and the ground's median colours are the named place's."""
    named = [place in caption for place in scenes.BACKGROUNDS]
    if sum(named) != 1 or any("figure" not in person for person in people):
        return None
    pixels = np.array(picture.convert("RGB")) / 255
    free = ~torch.stack([_alone(p, p["shirt"])[1] for p in people]).any(0).numpy()
    rows = np.arange(scenes.SIZE)[:, None] / scenes.SIZE
    seen = [np.median(pixels[free & own], 0) for own in (rows < 0.4, rows > 0.7)]
    shaded = 0.94 * np.array(list(scenes.BACKGROUNDS.values()))  # (places, 2, 3)
    nearest = np.linalg.norm(shaded - seen, axis=2).argmin(0)
    return bool((nearest == named.index(True)).all())


def _judge(truth: COCO, key: int, picture: Image.Image, found: list) -> Verdict:
    wanted, colours = truth.imgToAnns[key], list(scenes.SHIRTS)
    results = [
        {
            "image_id": key,
            "category_id": 1,
            "keypoints": rows.ravel().tolist(),
            "score": confidence,
            "shirt": colours[shirt],
        }
        for rows, confidence, shirt in found
    ]
    detections = truth.loadRes(results) if results else COCO()
    run = COCOeval(truth, detections, "keypoints")
    run.params.imgIds, run.params.areaRng = [key], [[0, 1e10]]
    run.evaluate()
    [image] = run.evalImgs
    seen = {
        person: detections.anns[int(match)]["shirt"]
        for person, match in zip(image["gtIds"], image["gtMatches"][0], strict=True)
        if match
    }
    return Verdict(
        wanted[0]["view"] if len(wanted) == 1 else "multi",
        image["dtScores"],
        (image["dtMatches"] > 0).tolist(),
        len(wanted),
        [truth.anns[person]["shirt"] == colour for person, colour in seen.items()],
        right_orders(picture, wanted, seen),
        right_background(picture, wanted, truth.imgs[key].get("caption", "")),
    )


def judge(annotations: Path, images: Path) -> list[Verdict]:
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        truth, model, verdicts = COCO(annotations), estimator.load(), []
        for key, image in truth.imgs.items():
            with Image.open(images / image["file_name"]) as file:
                picture = file.resize((image["width"], image["height"]))
            found = estimator.detect(model, picture)
            verdicts.append(_judge(truth, key, picture, found))
    return verdicts


def _average_precision(verdicts: Sequence[Verdict]) -> float | None:
    """As COCOeval's, which cannot count an image twice as a bootstrap must."""
    if not verdicts:
        return None
    order = np.argsort([-s for one in verdicts for s in one.scores], kind="stable")
    hits = np.hstack([one.matched for one in verdicts])[:, order].cumsum(1)
    precisions = np.pad(hits / np.arange(1, len(order) + 1), [(0, 0), (0, 1)])
    precisions = np.maximum.accumulate(precisions[:, ::-1], 1)[:, ::-1]
    recalls, steps = hits / sum(one.people for one in verdicts), np.linspace(0, 1, 101)
    curves = [
        p[r.searchsorted(steps)] for p, r in zip(precisions, recalls, strict=True)
    ]
    return 100 * float(np.mean(curves))


def _mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None


def summary(verdicts: Sequence[Verdict]) -> dict:
    """The scores of these images, which may hold one several times."""
    views = {
        view: [one for one in verdicts if one.view == view]
        for view in ("front", "side", "back", "multi")
    }
    shirts = [right for one in verdicts for right in one.shirts]
    orders = [right for one in verdicts for right in one.orders]
    return {
        "ap": _average_precision(verdicts),
        **{f"ap_{view}": _average_precision(some) for view, some in views.items()},
        "pce": _mean([abs(len(one.scores) - one.people) for one in verdicts]),
        "shirt": _mean(shirts),
        "shirt_multi": _mean([right for one in views["multi"] for right in one.shirts]),
        "order": _mean(orders),
        "background": _mean(
            [v.background for v in verdicts if v.background is not None]
        ),
        "pairs": len(orders),
        "matched": len(shirts),
        "people": sum(one.people for one in verdicts),
        "images": len(verdicts),
    }


def score(annotations: Path, images: Path) -> dict:
    return {
        key: value and round(value, 1 if key.startswith("ap") else 3)
        for key, value in summary(judge(annotations, images)).items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    try:
        print(json.dumps(score(**vars(parser.parse_args()))))
    except FileNotFoundError as error:
        parser.error(str(error))
