"""Score images against the annotations that they were made from, as one JSON line.

Usage: python score.py annotations.json IMAGES_DIR

ap*: COCO keypoint AP in percent: overall, lone people by view, and several people.
pce: mean absolute error of the head count.
shirt, shirt_multi: share of the people matched at OKS 0.5 who wear their own colour.
A figure is null where there is nothing to measure.
"""

import argparse
import contextlib
import io
import json
from pathlib import Path

import estimator
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scenes import SHIRTS


def _evaluate(
    truth: COCO, found: COCO, ids: list[int]
) -> tuple[float | None, list[bool]]:
    """AP over some images, and whether each matched person's shirt is right."""
    if not ids:
        return None, []
    run = COCOeval(truth, found, "keypoints")
    run.params.imgIds, run.params.areaRng, run.params.areaRngLbl = (
        ids,
        [[0, 1e10]],
        ["all"],
    )
    run.evaluate()
    run.accumulate()
    shirts = [
        truth.anns[person]["shirt"] == found.anns[int(match)]["shirt"]
        for image in filter(None, run.evalImgs)
        for person, match in zip(image["gtIds"], image["gtMatches"][0], strict=True)
        if match
    ]
    return round(100 * float(run.eval["precision"].mean()), 1), shirts


def _mean(values: list) -> float | None:
    return round(sum(values) / len(values), 3) if values else None


def score(annotations: Path, images: Path) -> dict:
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        truth, model, results, errors = COCO(annotations), estimator.load(), [], []
        groups = {
            "ap": list(truth.imgs),
            "ap_front": [],
            "ap_side": [],
            "ap_back": [],
            "ap_multi": [],
        }
        for key, image in truth.imgs.items():
            with Image.open(images / image["file_name"]) as picture:
                people = estimator.detect(
                    model, picture.resize((image["width"], image["height"]))
                )
            wanted = truth.imgToAnns[key]
            errors.append(abs(len(people) - len(wanted)))
            groups[
                f"ap_{wanted[0]['view']}" if len(wanted) == 1 else "ap_multi"
            ].append(key)
            results += [
                {
                    "image_id": key,
                    "category_id": 1,
                    "keypoints": rows.ravel().tolist(),
                    "score": s,
                    "shirt": list(SHIRTS)[c],
                }
                for rows, s, c in people
            ]
        found = truth.loadRes(results) if results else COCO()
        runs = {name: _evaluate(truth, found, ids) for name, ids in groups.items()}
    return {
        **{name: ap for name, (ap, _) in runs.items()},
        "pce": _mean(errors),
        "shirt": _mean(runs["ap"][1]),
        "shirt_multi": _mean(runs["ap_multi"][1]),
        "matched": len(runs["ap"][1]),
        "people": len(truth.anns),
        "images": len(truth.imgs),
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
