"""Score generation on the stand-in, on scenes that no model was trained on.

Usage: python benchmarks/figures.py TABLE [ROW]... [--out runs/figures]

depth: people who overlap, with and without depth order.
crowds: 4, 6 and 8 people, with and without depth order.
adapter: other settings, and rows that are trained alike, against the defaults.

Every method runs the public commands. Finished images and trainings are kept, so the
script may be stopped and started again. After a change to posekit, give another --out.
Intervals hold 95% of 1,000 resamplings of the scenes, and leave out a training's luck.
"""

import argparse
import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from posekit.cli.app import main

FIGURES = Path(__file__).resolve().parent.parent / "examples/figures"
sys.path.insert(0, str(FIGURES))

import scenes  # noqa: E402
import score  # noqa: E402

BASE = "--base", FIGURES / "base"
TEST_SEED, TRAINING_SEED = 1, 2000
TEST_SCENES = {"depth": 250, "crowds": 8, "adapter": 150}
TRAINING_SCENES = 1600

RENDERS = "renders"  # This row has the answer, and so shows the room to gain.
UNGUIDED = "--pose-guidance 0"
DEPTH_ROWS = {
    "no-depth-order": f"{UNGUIDED} --no-depth-order",
    "depth-order": UNGUIDED,
    RENDERS: RENDERS,
}

RECIPE = "controlpose-figures-example"
CONTROLNET_ALONE = (
    f"{RECIPE} --set global_encoder=tuned --set layout_encoder=false "
    "--set individual_encoder=false --set control_scale=1 --set skeleton_dropout=0 "
    "--set controlnet_learning_rate=2e-4"
)
RECIPES = {
    "supplement": f"{RECIPE} --set fourier_sign=-1 --set joint_identity=false "
    "--set hidden_offset=false",
    "controlnet": CONTROLNET_ALONE,
}
# A row's training, and its flags. The stand-in comes with a run of `RECIPE` itself.
ADAPTER_ROWS = {
    "defaults": (None, ""),
    "no-pose-guidance": (None, "--pose-guidance 0"),
    "guided-from-the-start": (None, "--pose-guidance-start 0"),
    "back-view-rule": (None, "--facing auto"),
    "sd15-settings": (
        None,
        "--scheduler unipc --steps 20 --guidance 7.5 --pose-guidance 0",
    ),
    "adapter": ("adapter", ""),
    "supplement": ("supplement", ""),
    "controlnet": ("controlnet", ""),
    RENDERS: (None, RENDERS),
}


def posekit(*arguments: object) -> None:
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        if stop.code:
            raise


def rendered(out: Path, count: int, seed: int, crowd: int = 0) -> Path:
    """The annotations of scenes with several people."""
    folder = out / f"{count}-of-seed-{seed}{f'-with-{crowd}' if crowd else ''}"
    if not (folder / "annotations.json").exists():
        scenes.write(folder, count, seed, several=True, crowd=crowd)
    return folder / "annotations.json"


def overlapping(poses: Path) -> Path:
    """Those of the scenes in which a pair overlaps. The others say little."""
    data, path = json.loads(poses.read_text()), poses.with_name("overlapping.json")
    verdicts = zip(data["images"], judged(poses, RENDERS), strict=True)
    data["images"] = [image for image, verdict in verdicts if verdict.orders]
    kept = {image["id"] for image in data["images"]}
    data["annotations"] = [a for a in data["annotations"] if a["image_id"] in kept]
    path.write_text(json.dumps(data))
    return path


def trained(name: str, out: Path, steps: int) -> Path:
    if name == "adapter":
        return FIGURES / name
    data = rendered(out, TRAINING_SCENES, TRAINING_SEED)
    run = out / "runs" / f"{name}-{steps}"
    posekit(
        *("train", "controlpose", "--data", data, *BASE, "--out", run, "--resume"),
        *("--steps", steps, "--recipe", *shlex.split(RECIPES[name])),
    )
    return run


def judged(poses: Path, flags: str, run: Path | None = None) -> list[score.Verdict]:
    name = "_".join([poses.stem, run.name if run else "untrained", *flags.split()])
    images, result = poses.parent / name, poses.parent / f"{name}.json"
    if not result.exists():
        if flags == RENDERS:
            images = poses.parent / "images"
        else:
            posekit(
                *("generate", "--pose", poses, "--out", images, "--resume"),
                *(("--adapter", run) if run else BASE),
                *("--batch-size", 5, *shlex.split(flags)),
            )
        result.write_text(json.dumps(score.judge(poses, images)))
    return [score.Verdict(*verdict) for verdict in json.loads(result.read_text())]


def line(verdicts: list[score.Verdict], baseline: list[score.Verdict]) -> str:
    """A row's scores. A resampling takes the same scenes of it and of the baseline."""

    def measure(rows: Sequence[int]) -> list[float]:
        own, base = (score.summary([v[r] for r in rows]) for v in (verdicts, baseline))
        order = np.nan if own["order"] is None else 100 * own["order"]
        return [own["ap"], own["ap"] - base["ap"], order]

    count, scores = len(verdicts), score.summary(verdicts)
    draws = np.random.default_rng(0).integers(count, size=(1000, count))
    lows, highs = np.nanquantile([measure(rows) for rows in draws], (0.025, 0.975), 0)
    cells = [
        f"{value:.1f} ({low:.1f} to {high:.1f})"
        for value, low, high in zip(measure(range(count)), lows, highs, strict=True)
    ]
    return " | ".join(
        [
            *cells,
            f"{scores['shirt'] or 0:.1%}",
            f"{scores['background'] or 0:.1%}",
            f"{scores['pce']:.2f}",
        ]
    )


def show(title: str, rows: dict[str, list[score.Verdict]]) -> str:
    """A Markdown table, whose first row is the baseline."""
    baseline = next(iter(rows.values()))
    size = "{images} scenes, {people} people, {pairs} overlapping pairs"
    return "\n".join(
        [
            f"\n{title}: {size.format(**score.summary(baseline))}\n",
            "| | AP | Gain | Right order, % | Shirt | Background | Head count error |",
            "|---" * 7 + "|",
            *(f"| {name} | {line(own, baseline)} |" for name, own in rows.items()),
        ]
    )


def tables(
    table: str,
    names: list[str],
    out: Path,
    count: int,
    steps: int,
    seed: int = TEST_SEED,
) -> str:
    if table == "adapter":
        poses, rows = rendered(out, count, seed), {}
        for name in names:
            recipe, flags = ADAPTER_ROWS[name]
            run = trained(recipe, out, steps) if recipe else None
            rows[name] = judged(poses, flags, run)
        return show(f"Against the defaults, with {steps} training steps", rows)
    if table == "crowds":
        sets = {f"{n} people": rendered(out, count, seed, n) for n in (4, 6, 8)}
    else:
        sets = {"People who overlap": overlapping(rendered(out, count, seed))}
    return "\n".join(
        show(title, {name: judged(poses, DEPTH_ROWS[name]) for name in names})
        for title, poses in sets.items()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=TEST_SCENES)
    parser.add_argument("rows", nargs="*", help="beside the baseline; by default all")
    parser.add_argument("--out", type=Path, default=Path("runs/figures"))
    parser.add_argument("--scenes", type=int, help=f"by default {TEST_SCENES}")
    parser.add_argument("--steps", type=int, default=250, help="of every training")
    parser.add_argument("--seed", type=int, default=TEST_SEED, help="of the scenes")
    given = parser.parse_args()
    known = list(ADAPTER_ROWS if given.table == "adapter" else DEPTH_ROWS)
    if unknown := set(given.rows) - set(known):
        parser.error(f"no row {', '.join(unknown)}; choose from {', '.join(known)}")
    names = list(dict.fromkeys([known[0], *(given.rows or known)]))
    count = given.scenes or TEST_SCENES[given.table]
    print(tables(given.table, names, given.out, count, given.steps, given.seed))
