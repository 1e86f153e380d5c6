"""Make the table of docs/generate.md: the stand-in, on 300 scenes that it never saw.

Usage: python benchmarks/figures.py [ROW]... [--out runs/figures]

Each row runs the public commands and ends in OUT/ROW.json. Finished rows and trainings
are kept, so the script may be stopped and started again.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

from posekit.cli.app import main

FIGURES = Path(__file__).resolve().parent.parent / "examples/figures"
MODELS = "--base", FIGURES / "base", "--controlnet", FIGURES / "controlnet"
SAMPLING = "--scheduler", "ddim", "--steps", 10, "--guidance", 3, "--batch-size", 4
LITERAL = "--facing", "keep"
ONE_PROMPT = *LITERAL, "--no-person-prompts"
SHORT = "controlpose-figures", "--steps", "150"
RECIPES = {
    "adapter": ("controlpose-figures",),
    "controlnet": ("controlpose-figures-controlnet",),
    "tokens": ("controlpose-figures-tokens",),
    "no-layout": (*SHORT, "--set", "layout_encoder=false"),
    "no-individual": (*SHORT, "--set", "individual_encoder=false"),
}


class Row(NamedTuple):
    run: str | None
    flags: tuple[str, ...]


ROWS = {
    "untrained": Row(None, ONE_PROMPT),
    "person-prompts": Row(None, LITERAL),
    "defaults": Row(None, ()),
    "adapter": Row("adapter", ONE_PROMPT),
    "adapter-defaults": Row("adapter", ()),
    "controlnet": Row("controlnet", ONE_PROMPT),
    "no-layout": Row("no-layout", ONE_PROMPT),
    "no-individual": Row("no-individual", ONE_PROMPT),
    "tokens": Row("tokens", ONE_PROMPT),
}


def posekit(*arguments: object) -> None:
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        if stop.code:
            raise


def rendered(folder: Path, count: int, seed: int, several: bool = False) -> Path:
    import scenes

    if not (folder / "annotations.json").exists():
        scenes.write(folder, count, seed, several)
    return folder / "annotations.json"


def trained(name: str, out: Path) -> Path:
    data, run = rendered(out / "train", 3500, 2000, several=True), out / "runs" / name
    posekit(
        *("train", "controlpose", "--data", data, *MODELS, "--out", run, "--resume"),
        *("--recipe", *RECIPES[name]),
    )
    return run


def measure(name: str, out: Path) -> dict:
    import score

    result = out / f"{name}.json"
    if not result.exists():
        row, poses = ROWS[name], rendered(out / "test", 300, 1)
        start = time.process_time()
        models = ("--adapter", trained(row.run, out)) if row.run else MODELS
        ready = time.process_time()
        posekit(
            *("generate", "--pose", poses, *models, *SAMPLING, *row.flags),
            *("--out", out / name, "--overwrite"),
        )
        seconds = {"train": ready - start, "generate": time.process_time() - ready}
        figures = score.score(poses, out / name) | {"cpu_seconds": seconds}
        result.write_text(json.dumps(figures))
    return json.loads(result.read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("runs/figures"))
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(unknown)}")
    sys.path.insert(0, str(FIGURES))
    for name in arguments.rows or ROWS:
        print(name, json.dumps(measure(name, arguments.out)), flush=True)
