"""How many points `posekit label` leaves to correct, against clicking them all.

A script stands in for the person, and takes the page's own pictures and predictions.
It knows the true labels. It moves each point that is too far off, adds those that the
prediction lacks, removes those that the truth lacks, and accepts the rest as they are.
Every picture must hold one record.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from posekit import KeypointPredictor
from posekit.formats import read_labels
from posekit.poses import Instance
from posekit.web.choosing import Chooser
from posekit.web.opening import open_project
from posekit.web.predicting import page_predictor
from posekit.web.records import InstanceRecord, Version

TOO_FAR = 0.05  # of the longer side of the true box
COLUMNS = ("Points", "Moved", "Added", "Removed", "Corrections", "CPU s")


def correct(prediction: Instance, truth: Instance) -> tuple[Instance, list[int]]:
    """The corrected instance, and how many points were moved, added and removed."""
    box = truth.box_or_extent()
    far = np.linalg.norm(prediction.points - truth.points, axis=1) > TOO_FAR * max(
        box[2:]
    )
    moved = prediction.labelled & truth.labelled & far
    added, removed = (
        truth.labelled & ~prediction.labelled,
        prediction.labelled & ~truth.labelled,
    )
    points = np.where((moved | added)[:, None], truth.points, prediction.points)
    counts = [int(kind.sum()) for kind in (moved, added, removed)]
    return Instance(points, truth.visibility), counts


def print_row(*cells: object) -> None:
    texts = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path, help="A folder with images/ and truth.json.")
    parser.add_argument("--pictures", type=int, default=20)
    parser.add_argument("--in-order", action="store_true", help="Not most useful next.")
    parser.add_argument("--model", default="default", help="As for the commands.")
    args = parser.parse_args()
    labels = read_labels(args.job / "truth.json")
    truths = {Path(entry.file_name).name: i for entry, i in labels.instances()}
    names = labels.categories[0].keypoint_names
    with (
        TemporaryDirectory() as folder,
        open_project(
            [args.job / "images"], Path(folder, "labels.json"), keypoints=names
        ) as opened,
    ):
        project = opened.project
        predictor = page_predictor(
            KeypointPredictor.from_pretrained(args.model), project
        )
        chooser = Chooser(len(project.pictures))
        # The page does this while the first picture is being clicked.
        while not args.in_order and chooser.compare_one(predictor.embed):
            pass
        print_row("Picture", *COLUMNS)
        index, checked, rows = 0, 0, []
        for number in range(1, args.pictures + 1):
            started, key = time.process_time(), project.pictures.key(index)
            found = (
                predictor.search(index, predictor.pixels(index))
                if predictor.learn()
                else []
            )
            seconds = time.process_time() - started
            if number - 1 > 1.25 * checked:  # As the page does for a quick person.
                predictor.check()
                checked = number - 1
            prediction = found[0] if found else InstanceRecord(category=1, points=[])
            truth = truths[Path(key[0]).name]
            corrected, counts = correct(prediction.instance(len(names)), truth)
            accepted = Version(label=[InstanceRecord.of(corrected)], draft=None)
            project.save(key, project.version(key).revision(), accepted)
            rows.append([int(truth.labelled.sum()), *counts, sum(counts), seconds])
            print_row(number, *rows[-1])
            done = project.accepted()
            while chooser.choose(done, done, predictor.embed):
                pass
            index = number if args.in_order else chooser.choice(done)
    for first, last in ((1, 1), (2, 5), (6, 10), (11, len(rows)), (1, len(rows))):
        if first <= last <= len(rows):
            print_row(f"{first} to {last}", *np.mean(rows[first - 1 : last], axis=0))


if __name__ == "__main__":
    main()
