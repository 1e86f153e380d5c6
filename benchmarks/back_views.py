"""Test ControlPose's claim about back views, on a stand-in that is made to lack them.

Usage: python benchmarks/back_views.py [ROW]... [--out runs/backs]

Public ControlNets draw people from the front. The stand-in's does not, so this first
tunes it on fronts and sides alone, with left and right swapped in half of the fronts'
labels. That bias is made for the test. Each row then tries to get the backs back, with
balanced data or none. Finished work is kept, as in figures.py.
"""

import argparse
import json
import shlex
from itertools import chain
from pathlib import Path

import numpy as np
from diffusers import ControlNetModel
from figures import CONTROLNET_ALONE, FIGURES, RECIPE, posekit, scenes, score

from posekit.poses import coco17
from posekit.runtime.runs import Run

VIEWS = "front", "side", "back"
BIAS_SEED, TRAINING_SEED, TEST_SEED = 3000, 2000, 1
BIAS_STEPS, TRAINING_SCENES = 300, 900

# A row's training, and where its options differ from `USUAL`.
USUAL = {"--facing": "keep", "--pose-guidance": 0, "--batch-size": 6}
RULE, UNBIASED = {"--facing": "auto"}, {"--controlnet": FIGURES / "controlnet"}
ROWS = {
    "unbiased": (None, UNBIASED),
    "unbiased+rule": (None, UNBIASED | RULE),
    "controlnet": (None, {}),
    "controlnet+rule": (None, RULE),
    "tuned": ("tuned", {}),
    "adapter": ("adapter", {}),
    "adapter+rule": ("adapter", RULE),
    "adapter+pose-guidance": ("adapter", {"--pose-guidance": 2}),
    "no-layout": ("no-layout", {}),
    "no-individual": ("no-individual", {}),
    "no-controlnet": ("no-controlnet", {}),
}
RECIPES = {
    "bias": f"{CONTROLNET_ALONE} --set back_view_rule=0",
    "tuned": CONTROLNET_ALONE,
    "adapter": RECIPE,
    "no-layout": f"{RECIPE} --set layout_encoder=false",
    "no-individual": f"{RECIPE} --set individual_encoder=false",
    "no-controlnet": f"{RECIPE} --set global_encoder=off",
}


def lone_people(
    folder: Path,
    count: int,
    seed: int,
    views: tuple[str, ...] = VIEWS,
    swap: bool = False,
) -> Path:
    """Their annotations. No caption says that someone is seen from behind."""
    if (path := folder / "people.json").exists():
        return path
    scenes.write(folder, count, seed, views=views)
    data = json.loads((folder / "annotations.json").read_text())
    for image in data["images"]:
        image["caption"] = image["caption"].removesuffix(", seen from behind")
    for person in data["annotations"][:: len(views)] if swap else ():
        rows = np.reshape(person["keypoints"], (17, 3))
        person["keypoints"] = rows[list(coco17.FLIP)].ravel().tolist()
    path.write_text(json.dumps(data))
    return path


def trained(name: str, data: Path, controlnet: Path, out: Path, steps: int) -> Path:
    run = out / "runs" / name
    if Run(run).steps_done() < steps:
        posekit(
            *("train", "controlpose", "--data", data, "--out", run, "--resume"),
            *("--base", FIGURES / "base", "--controlnet", controlnet, "--steps", steps),
            *("--recipe", *shlex.split(RECIPES[name])),
        )
    return run


def biased_controlnet(out: Path) -> Path:
    if not (folder := out / "biased-controlnet").exists():
        views = "front", "front", "side"
        data = lone_people(out / "fronts", TRAINING_SCENES, BIAS_SEED, views, swap=True)
        run = trained("bias", data, FIGURES / "controlnet", out, BIAS_STEPS)
        model, weights = (
            ControlNetModel.from_pretrained(FIGURES / "controlnet"),
            Run(run).weights(),
        )
        model.load_state_dict(
            {k.removeprefix("controlnet."): w for k, w in weights.items()}
        )
        model.save_pretrained(folder)
    return folder


def scores(name: str, out: Path, count: int, steps: int) -> dict:
    poses = lone_people(out / f"test-{count}", count, TEST_SEED)
    (recipe, flags), images = ROWS[name], poses.parent / name
    if not (result := poses.parent / f"{name}.json").exists():
        controlnet = biased_controlnet(out)
        models = {"--base": FIGURES / "base", "--controlnet": controlnet}
        if recipe:
            data = lone_people(out / "balanced", TRAINING_SCENES, TRAINING_SEED)
            models = {"--adapter": trained(recipe, data, controlnet, out, steps)}
        words = chain.from_iterable((models | USUAL | flags).items())
        posekit("generate", "--pose", poses, "--out", images, "--resume", *words)
        result.write_text(json.dumps(score.score(poses, images)))
    return json.loads(result.read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help="by default all")
    parser.add_argument("--out", type=Path, default=Path("runs/backs"))
    parser.add_argument("--scenes", type=int, default=120, help="of all three views")
    parser.add_argument("--steps", type=int, default=250, help="of every training")
    given = parser.parse_args()
    if unknown := set(given.rows) - set(ROWS):
        parser.error(f"no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    rows = {
        n: scores(n, given.out, given.scenes, given.steps) for n in given.rows or ROWS
    }
    print("| | Front | Side | Back |\n" + "|---" * 4 + "|")
    for name, own in rows.items():
        print("|", name, "|", " | ".join(str(own[f"ap_{v}"]) for v in VIEWS), "|")
