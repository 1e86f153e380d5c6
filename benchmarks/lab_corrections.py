"""Add the worst pictures' true labels to a job that lab.py has run, and train again.

It compares going on from the first tracker with training from nothing. All are scored
on the pictures that stay unlabelled.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch
from lab import measure


def with_corrections(job: Path, found: Path, count: int, folder: Path) -> None:
    """Make `folder` the job with `count` pictures moved from truth to supports."""
    sys.path.insert(0, str(job.parent))
    from score import by_picture, distances

    def error(animal: dict, answers: list[dict]) -> float:
        size = max(animal["bbox"][2:])
        shares = [(distances(animal, own) / size).clip(max=1).mean() for own in answers]
        return min(shares, default=1)

    answers, animals = by_picture(found), by_picture(job / "truth.json")
    errors = {
        own[0]["image_id"]: np.mean([error(animal, answers[key]) for animal in own])
        for key, own in animals.items()
        if own
    }
    worst = sorted(errors, key=errors.__getitem__)[-count:]
    support, truth = (
        json.loads((job / n).read_text()) for n in ("support.json", "truth.json")
    )
    for section, key in (("images", "id"), ("annotations", "image_id")):
        support[section] += [own for own in truth[section] if own[key] in worst]
        truth[section] = [own for own in truth[section] if own[key] not in worst]
    for number, annotation in enumerate(support["annotations"], 1):
        annotation["id"] = number
    folder.mkdir(parents=True)
    for path in job.iterdir():
        if path.suffix != ".json":
            (folder / path.name).symlink_to(path.resolve())
    (folder / "support.json").write_text(json.dumps(support))
    (folder / "truth.json").write_text(json.dumps(truth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", type=Path, help="The folder of jobs.")
    parser.add_argument("job")
    parser.add_argument("--pictures", type=int, default=10, help="How many to add.")
    parser.add_argument("--out", type=Path, default=Path("runs/lab"), help="lab.py's.")
    args = parser.parse_args()
    torch.set_num_threads(1)
    first = args.out / args.job
    if not (job := first / f"plus-{args.pictures}").exists():
        with_corrections(args.lab / args.job, first / "found.json", args.pictures, job)
    rows = {
        "First": (first,),
        "Going on": (job / "going-on", "--from", str(first / "run")),
        "From nothing": (job / "anew",),
    }
    print("| Training | PCK@0.05 | PCK@0.02 | Median px | CPU s |\n" + "|---" * 5 + "|")
    for name, arguments in rows.items():
        own = measure(job, *arguments)
        figures = (
            own["pck@0.05"],
            own["pck@0.02"],
            own["median_px"],
            round(own["training"]),
        )
        print("|", name, "|", " | ".join(map(str, figures)), "|", flush=True)


if __name__ == "__main__":
    main()
