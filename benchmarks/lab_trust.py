"""How the trackers that lab.py has trained do on covered and on resting animals.

One end of a labelled animal is covered with a flat grey, a photograph or another part
of the picture. A video's tracker sees the clean frame, and then three covered ones. For
rest, one picture is repeated 300 times with a camera's noise.
"""

import argparse
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
import torch

from posekit import Tracker
from posekit.formats import read_labels
from posekit.media.images import pixels_of
from posekit.media.inputs import list_inputs
from posekit.poses import ImageEntry, Instance
from posekit.poses.labels import SURE
from posekit.poses.similarity import to_complex
from posekit.results.smoothing import RADIUS, smoothed

PHOTOS = sorted((Path(__file__).parents[1] / "examples/faces/photos").iterdir())
KINDS = "grey", "photograph", "scene"
TRIALS = 60  # for each kind
NOISE = 3.0  # grey levels


def cover(
    picture: np.ndarray, animal: Instance, kind: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The picture with a third of the animal's points covered, and which those are."""
    size, (height, width, _) = size_of(animal), picture.shape
    points, known = to_complex(animal.points), animal.labelled
    centre = points[known].mean()
    axis = np.exp(0.5j * np.angle(((points[known] - centre) ** 2).sum()))
    axis *= rng.choice([-1, 1]) * size
    along = ((points - centre) / axis).real
    edge = np.quantile(along[known], 0.65)
    grid = (np.arange(width) + 1j * np.arange(height)[:, None] - centre) / axis - edge
    mask = (grid.real > -0.02) & (grid.real < 1) & (abs(grid.imag) < 0.6)
    if kind == "grey":
        fill = np.full_like(picture, rng.integers(40, 215))
    elif kind == "photograph":
        photo = pixels_of(PHOTOS[rng.integers(len(PHOTOS))])
        side = round(2 * size)
        photo = cv2.resize(photo, (side, side), interpolation=cv2.INTER_AREA)
        if np.ptp(picture, axis=2).mean() < 3:  # A grey camera's.
            photo = photo[..., [1, 1, 1]]
        fill = np.tile(photo, (height // side + 1, width // side + 1, 1))
    else:
        shift = (rng.uniform(0.3, 0.7, 2) * (height, width)).astype(int)
        fill = np.roll(picture, shift, (0, 1))
    covered = np.where(mask[..., None], fill[:height, :width], picture)
    return covered, known & (along > edge)


def size_of(animal: Instance) -> float:
    return max(animal.box_or_extent()[2:])


def labelled_pictures(job: Path) -> Iterator[tuple[np.ndarray, ImageEntry]]:
    source = list_inputs([next(job.glob("video.*"), job / "images")])
    truth = {
        (Path(entry.file_name).name, entry.frame): entry
        for entry in read_labels(job / "truth.json").images
        if any(own.labelled.sum() > 3 for own in entry.instances)
    }
    entries = [item.entry for item in source.items]
    entries = [e for e in entries if (Path(e.file_name).name, e.frame) in truth]
    entries = entries[:: -(-len(entries) // TRIALS)]
    for entry, read in zip(entries, source.readers(entries), strict=True):
        yield read(), truth[Path(entry.file_name).name, entry.frame]


def under_cover(tracker: Tracker, job: Path) -> list[float]:
    """In percent: by kind, the covered points that are sure and wrong. Then the other
    points that are sure and right, and the animals that are found."""
    rng, found, sure, wrong = np.random.default_rng(0), [], [], {k: [] for k in KINDS}
    for picture, entry in labelled_pictures(job):
        animals = [own for own in entry.instances if own.labelled.sum() > 3]
        for kind, animal in zip(KINDS, cycle(rng.permutation(animals))):
            covered, under = cover(picture, animal, kind, rng)
            if entry.frame is None:
                (answers,) = tracker.predict_batch([covered], max_instances="auto")
            else:
                online = tracker.follow()
                *_, answers = map(online.update, [picture, *[covered] * 3])
            own, errors = nearest(answers, animal, animal.labelled & ~under)
            found.append(own is not None)
            trusted = own.scores >= SURE if own else np.zeros_like(under)
            sure += list((trusted & (errors <= 0.1))[animal.labelled & ~under])
            wrong[kind] += list((trusted & (errors > 0.1))[under])
    return [100 * np.mean(own) for own in (*wrong.values(), sure, found)]


def nearest(
    answers: list[Instance], animal: Instance, shown: np.ndarray
) -> tuple[Instance | None, np.ndarray]:
    """The answer that fits the shown points, if any, and its errors in sizes."""
    best, least, errors = None, 0.3, np.zeros(len(shown))
    for own in answers:
        apart = np.linalg.norm(own.points - animal.points, axis=1) / size_of(animal)
        if (cost := apart[shown].clip(max=1).mean()) < least:
            best, least, errors = own, cost, apart
    return best, errors


def at_rest(tracker: Tracker, job: Path) -> list[float]:
    """The mean way of a sure point in pixels, raw and smoothed."""
    (picture, _), rng = next(labelled_pictures(job)), np.random.default_rng(0)
    online, frames = tracker.follow(), []
    for time in range(300):
        noise = NOISE * rng.standard_normal((*picture.shape[:2], 1), np.float32)
        noisy = (picture + noise).round().clip(0, 255).astype(np.uint8)
        frames.append(ImageEntry(time, frame=time, instances=online.update(noisy)[:1]))
    ways = []
    for entries in (frames, smoothed(frames, RADIUS)):
        track = [own for entry in entries for own in entry.instances]
        steps = abs(np.diff([to_complex(own.points) for own in track], axis=0))
        sure = np.median([own.scores for own in track], axis=0) >= SURE
        ways.append(steps.sum(axis=0)[sure].mean())
    return ways


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", type=Path, help="The folder of jobs.")
    parser.add_argument("jobs", nargs="+", help="Names of jobs.")
    parser.add_argument("--out", type=Path, default=Path("runs/lab"), help="lab.py's.")
    args = parser.parse_args()
    torch.set_num_threads(1)
    columns = "Job", *KINDS, "Others sure", "Found", "At rest, raw", "At rest, smoothed"
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name in args.jobs:
        tracker, job = (
            Tracker.load(args.out / name / "run", device="cpu"),
            args.lab / name,
        )
        figures = *under_cover(tracker, job), *at_rest(tracker, job)
        print(
            "|", name, "|", " | ".join(f"{own:.1f}" for own in figures), "|", flush=True
        )


if __name__ == "__main__":
    main()
