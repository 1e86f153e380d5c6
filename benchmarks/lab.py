"""Train and run the tracker on lab jobs, with default settings, and score it.

A job is a folder with support.json, truth.json, and a video or images/. The jobs'
parent folder holds their scorer, score.py. All runs on one thread. The training's time
is the whole command's. The speed is that of `track`'s job once its model is loaded,
with decoding and writing.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

from posekit import Tracker
from posekit.labelling.plan import JobSettings, plan_job
from posekit.labelling.run import run_job
from posekit.results.outputs import Outputs


def train(source: Path, labels: Path, run: Path, *flags: str) -> float:
    """Run `posekit train tracker`, and return its CPU seconds."""
    command = [sys.executable, "-m", "posekit", "train", "tracker", str(source)]
    command += ["--support", str(labels), "--out", str(run), "--overwrite"]
    before = os.times()
    subprocess.run(
        [*command, *flags, "--device", "cpu"],
        check=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=sys.stderr,
    )
    return sum(os.times()[2:4]) - sum(before[2:4])


def measure(job: Path, out: Path, *flags: str) -> dict[str, float]:
    """Train unless `out` holds a timed run already, then track and score."""
    source = next(job.glob("video.*"), job / "images")
    run, found, timing = out / "run", out / "found.json", out / "training.json"
    if not timing.exists():
        timing.write_text(json.dumps(train(source, job / "support.json", run, *flags)))
    tracker = Tracker.load(run, device="cpu")
    start = time.process_time()
    settings, outputs = (
        JobSettings(max_instances="auto"),
        Outputs(out=found, overwrite=True),
    )
    done = run_job(tracker, plan_job([source], [], settings, outputs))
    speed = done.pictures / (time.process_time() - start)
    scorer = [
        sys.executable,
        source.resolve().parents[1] / "score.py",
        job,
        found,
        "--scores",
    ]
    scores = json.loads(subprocess.check_output(scorer))
    return scores | {"training": json.loads(timing.read_text()), "speed": speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", type=Path, help="The folder of jobs.")
    parser.add_argument("jobs", nargs="*", help="Names of jobs; by default all.")
    parser.add_argument("--out", type=Path, default=Path("runs/lab"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    jobs = args.jobs or sorted(p.parent.name for p in args.lab.glob("*/support.json"))
    columns = (
        "Job", "PCK@0.05", "Median px", "Recall", "Switches", "Sure", "Sure but wrong",
        "Training CPU s", "Frames a CPU s",
    )  # fmt: skip
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name in jobs:
        own = measure(args.lab / name, args.out / name)
        assert own["pictures"] == own["of"], f"Some pictures of {name} have no result."
        scores = "pck@0.05", "median_px", "recall", "identity_switches"
        row = name, *(own[key] for key in (*scores, "sure", "sure_but_wrong"))
        row += f"{own['training']:.0f}", f"{own['speed']:.1f}"
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
