"""Measure checking, characters and re-posing on the stand-in, and draw their pictures.

Usage: python benchmarks/generation.py [checking|characters|reposing]... [--out DIR]

Each part prints one line of JSON and writes into DIR the pictures that the docs show.
"""

import argparse
import json
import sys
import time
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image
from scipy.ndimage import binary_dilation

from posekit import PoseGenerator
from posekit.controlpose.conditioning.skeleton import draw_skeletons
from posekit.formats import read_poses
from posekit.metrics.ap import (
    average_precision,
    keypoint_similarity,
    people_counting_error,
)
from posekit.poses import ImageEntry, Instance, LabelSet, coco17

FIGURES = Path(__file__).resolve().parent.parent / "examples/figures"
sys.path.insert(0, str(FIGURES))

import estimator  # noqa: E402
import scenes  # noqa: E402

SIDE, SEED = scenes.SIZE, 3
SAMPLING = {"pose_guidance": 0, "facing": "auto"}
CHECKS = (0.8, 3), (0.9, 3)  # --min-oks and --retries
MODEL = estimator.load()


def people_in(image: Image.Image | np.ndarray) -> list[Instance]:
    """What the stand-in's estimator finds, with each shirt's colour as the caption."""
    found = estimator.detect(MODEL, Image.fromarray(np.asarray(image)))
    return [
        Instance(
            rows[:, :2], np.full(17, 2), score=score, caption=list(scenes.SHIRTS)[shirt]
        )
        for rows, score, shirt in found
    ]


class Chooser:
    """Sees a mirrored and noisy copy, so that it errs otherwise than the scorer."""

    images = 0

    def estimate(self, rgb: np.ndarray) -> list[Instance]:
        self.images += 1
        rng = np.random.default_rng(zlib.crc32(rgb.tobytes()))
        noisy = (rgb[:, ::-1] + rng.normal(0, 4, rgb.shape)).clip(0, 255)
        return [
            replace(p, points=(p.points * (-1, 1) + (SIDE, 0))[list(coco17.FLIP)])
            for p in people_in(noisy.astype(np.uint8))
        ]


def rendered(folder: Path, count: int, several: bool) -> LabelSet:
    if not (folder / "annotations.json").exists():
        scenes.write(folder, count, SEED, several)
    return read_poses(folder / "annotations.json")


def scores(entries: list[ImageEntry], images: list) -> dict[str, float]:
    pairs = [(e.instances, people_in(i)) for e, i in zip(entries, images, strict=True)]
    ap, pce = average_precision(pairs), people_counting_error(pairs)
    return {"images": len(pairs), "ap": round(ap, 1), "pce": round(pce, 3)}


def skeletons(entry: ImageEntry) -> np.ndarray:
    return draw_skeletons(entry.instances, SIDE, SIDE)


def sheet(rows: list[list], path: Path) -> None:
    cells = [
        [np.pad(c, ((2, 2), (2, 2), (0, 0)), constant_values=255) for c in r]
        for r in rows
    ]
    Image.fromarray(np.vstack([np.hstack(row) for row in cells])).save(path)


def checking(generator: PoseGenerator, out: Path) -> dict:
    poses, sample, made = (
        rendered(out / "several", 100, True),
        generator.family.sample,
        {},
    )

    def remembered(*arguments: Any, **more: Any) -> list:
        """All rows try the same seeds, so each image is made once."""
        if (seeds := tuple(arguments[2])) not in made:
            made[seeds] = sample(*arguments, **more)
        return made[seeds]

    with patch.object(generator.family, "sample", remembered):
        once = generator.generate(poses, **SAMPLING)
        result = {"first_attempts": scores(poses.images, once)}
        for min_oks, retries in CHECKS:
            folder = out / f"checked-{min_oks}"
            result[folder.name] = checked(
                generator, poses, once, folder, min_oks, retries
            )
    return result


def checked(
    generator: PoseGenerator,
    poses: LabelSet,
    once: list,
    folder: Path,
    min_oks: float,
    retries: int,
) -> dict:
    chooser = Chooser()
    job = {"out": folder, "labels": folder / "labels.json", "overwrite": True}
    check = {"min_oks": min_oks, "retries": retries, "estimator": chooser}
    kept = generator.generate(poses, **SAMPLING, **job, **check)
    labels = read_poses(folder / "labels.json").images
    asked = {entry.id: entry for entry in poses.images}
    error = max(
        np.abs(ours.points - theirs.points)[ours.labelled].max()
        for entry in labels
        for ours, theirs in zip(
            entry.instances, asked[entry.extra["pose_id"]].instances, strict=True
        )
    )
    paths = {path.name: path for path in folder.rglob("*.png")}
    best = [Image.open(paths[entry.file_name]).convert("RGB") for entry in poses.images]
    retried = [e.extra["pose_id"] - 1 for e in labels if e.extra["attempts"] > 1][:6]
    rows = [skeletons(e) for e in poses.images], once, best
    sheet(
        [[row[n] for n in retried] for row in rows],
        folder.with_name(f"{folder.name}.png"),
    )
    return {
        "best_attempts": scores(poses.images, best),
        "kept": scores(labels, kept),
        "kept_scenes_unchecked": scores(
            labels, [once[e.extra["pose_id"] - 1] for e in labels]
        ),
        "generated": chooser.images,
        "largest_label_error": float(error),
    }


def crossing(pair: list[Instance]) -> LabelSet:
    """Two people change sides in six frames. Each frame lists them left to right."""
    frames = []
    for number, x in enumerate(np.linspace(28, 100, 6), 1):
        people = [
            Instance(
                person.points + np.array([place - person.points[11:13, 0].mean(), 0]),
                2 * person.labelled,
                area=person.area,
                track_id=n,
                depth=n,
            )
            for n, (person, place) in enumerate(zip(pair, (x, SIDE - x), strict=True))
        ]
        people.sort(key=lambda person: person.points[11:13, 0].mean())
        frames.append(ImageEntry(number, "", SIDE, SIDE, people))
    return LabelSet([coco17.PERSON], frames)


def characters(generator: PoseGenerator, out: Path) -> dict:
    entries = rendered(out / "several", 100, True).images
    pairs = [e.instances for e in entries if len(e.instances) == 2][:16]
    rng, rows, worn = np.random.default_rng(SEED), [], {"apart": [], "overlapping": []}
    for seed, pair in enumerate(pairs):
        story, colours = crossing(pair), rng.permutation(list(scenes.SHIRTS))[:2]
        images = generator.generate(
            story,
            f"two people {rng.choice(list(scenes.BACKGROUNDS))}",
            characters={
                n: f"a person {scenes.wearing(c)}" for n, c in enumerate(colours)
            },
            seed=seed,
            same_seed=True,
            **SAMPLING,
        )
        rows.append(images)
        for frame, image in zip(story.images, images, strict=True):
            found = people_in(image)
            for person in frame.instances:
                near = [(keypoint_similarity(person, p), p.caption) for p in found]
                oks, shirt = max(near, default=(0, None))
                right = shirt == colours[person.track_id] if oks >= 0.5 else None
                worn["overlapping" if frame.id in (3, 4) else "apart"].append(right)
    sheet(rows[:3], out / "characters.png")
    worn["all"] = worn["apart"] + worn["overlapping"]
    return {
        name: {
            "right": own.count(True),
            "wrong": own.count(False),
            "not_found": own.count(None),
        }
        for name, own in worn.items()
    }


def spoilt_background(image: Image.Image, old: ImageEntry, new: ImageEntry) -> float:
    """The share of the background that is far from the old scene's true, empty one."""
    drawn = scenes.sample(max(old.id, new.id), SEED)
    before, after = (drawn.take(slice(entry.id - 1, entry.id)) for entry in (old, new))
    # The background is the same from left to right, so any free column shows it.
    (pixels,), (masks,) = scenes.render(before)
    free = ~masks.any(0).view(SIDE, 2, SIDE, 2).any(3).any(1)
    empty = pixels[:, range(SIDE), free.byte().argmax(1)].T.numpy()[:, None]
    people = scenes.render(after)[1][0].any(0)[::2, ::2].numpy()
    wrong = np.abs(np.array(image, int) - empty).max(-1) > 25
    return float(wrong[~binary_dilation(people, iterations=4)].mean())


def reposing(generator: PoseGenerator, out: Path, count: int = 60) -> dict:
    """Each render's people take the poses of a later scene with as many people."""
    poses = rendered(out / "mixed", 2 * count, False)
    olds, news, reposed, fresh, untouched = poses.images[:count], [], [], [], []
    photos = [Image.open(out / "mixed/images" / old.file_name) for old in olds]
    for seed, (old, photo) in enumerate(zip(olds, photos, strict=True)):
        later = poses.images[seed + 1 :]
        news.append(next(e for e in later if len(e.instances) == len(old.instances)))
        new = replace(poses, images=[replace(news[-1], caption=old.caption)])
        job = {"person_prompts": [p.caption for p in old.instances], "seed": seed}
        fresh += generator.generate(new, **job, **SAMPLING)
        before = replace(poses, images=[old])
        reposed += generator.generate(
            new, image=photo, image_pose=before, **job, **SAMPLING
        )
        untouched.append((np.array(photo) == reposed[-1]).all(-1).mean())
    spoilt = np.array(list(map(spoilt_background, reposed, olds, news)))
    rows = photos, [skeletons(entry) for entry in news], reposed
    sheet([row[:6] for row in rows], out / "reposing.png")
    return {
        "fresh": scores(news, fresh),
        "reposed": scores(news, reposed),
        "background_spoilt": round(float(spoilt.mean()), 4),
        "images_over_1_percent": int((spoilt > 0.01).sum()),
        "pixels_untouched": round(float(np.mean(untouched)), 2),
    }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (checking, characters, reposing)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="by default all")
    parser.add_argument("--out", type=Path, default=Path("runs/generation"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    stand_in = PoseGenerator.from_pretrained(FIGURES / "base", device="cpu")
    for name in arguments.parts or parts:
        start = time.process_time()
        result = parts[name](stand_in, arguments.out)
        result["cpu_seconds"] = round(time.process_time() - start)
        print(name, json.dumps(result), flush=True)
