"""The default model on a CPU, side by side with another installation of posekit.

Both installations answer the same boxed queries in turns, each on one thread, so that
a busy machine slows them alike. Only the documented Python API is used.
"""

import json
import os
import subprocess
import sys
import time

import numpy as np


def serve(model: str, precision: str) -> None:
    """Answer each request on standard input with the points and their CPU seconds."""
    from posekit import KeypointPredictor

    predictor = KeypointPredictor.from_pretrained(
        model, device="cpu", precision=precision
    )
    for request in map(json.loads, sys.stdin):
        start, points = time.process_time(), []
        if "supports" in request:
            predictor.set_supports(request["supports"])
        else:
            (found,) = predictor.predict(request["image"], [request["box"]])
            points = found.points.tolist()
        print(json.dumps([time.process_time() - start, points]), flush=True)


def main() -> None:
    import tempfile
    from pathlib import Path

    from keypoints_common import (
        chosen_examples,
        errors,
        parser,
        pck,
        print_row,
        shuffled,
    )

    from posekit.formats import write_labels
    from posekit.poses import Instance
    from posekit.supports.examples import as_labels

    options = parser(__doc__)
    options.add_argument("--baseline", required=True, help="The other one's python.")
    options.add_argument("--shots", type=int, default=2)
    options.add_argument("--queries", type=int, default=8, help="Per category.")
    args = options.parse_args()
    scratch = tempfile.TemporaryDirectory()
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "POSEKIT_CACHE_DIR": scratch.name,
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    sides = [
        subprocess.Popen([python, __file__, "--serve", *own], env=environment, **pipes)
        for python, *own in (
            (args.baseline, "default", "auto"),
            (sys.executable, args.model, args.precision),
        )
    ]

    def ask(**request: object) -> list:
        replies = []
        for side in sides:
            print(json.dumps(request), file=side.stdin, flush=True)
            replies.append(json.loads(side.stdout.readline()))
        return replies

    fitting, seconds, missed, apart = [], [], [], []
    for category, members in chosen_examples(args).items():
        members, labels = shuffled(members), Path(scratch.name) / "supports.json"
        write_labels(
            as_labels({category: members[: args.shots]}), labels, overwrite=True
        )
        fitting.append([spent for spent, _ in ask(supports=str(labels))])
        for query in members[args.shots :][: args.queries]:
            replies = ask(
                image=str(query.finder.path(query.image)), box=query.instance.box
            )
            found = [np.array(points) for _, points in replies]
            seconds.append([spent for spent, _ in replies])
            missed.append([errors(Instance(p, p.any(axis=1)), query) for p in found])
            apart.append(np.abs(found[0] - found[1]).max())
    for side in sides:
        side.communicate()
    print_row("", "Baseline", "This one", "Speed-up")
    for name, times in (("Supports", fitting), ("A query", seconds)):
        before, now = np.mean(times, axis=0)
        print_row(name, f"{before:.3f} s", f"{now:.3f} s", f"{before / now:.2f}")
    for threshold in (0.2, 0.05):
        both = (f"{pck(list(own), threshold):.2f}" for own in zip(*missed, strict=True))
        print_row(f"PCK@{threshold}", *both, "")
    print(f"The points differ by at most {max(apart):.3g} pixels.")


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
