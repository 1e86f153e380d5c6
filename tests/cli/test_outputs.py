"""No option of any command can be made to write over a person's labels."""

import shutil
from pathlib import Path

import pytest
import typer

from posekit.cli.app import app
from posekit.formats import read_labels, write_labels

STAND_IN = "--base {root}/examples/figures/base"
STAND_IN += " --controlnet {root}/examples/figures/controlnet"
JOB = "{video} --model {tracker}"
JOB_OUTPUTS = "--out --table --report --flags --overlay --save-frames"
COMMANDS = {
    "predict": (f"{JOB} --out o.json", JOB_OUTPUTS),
    "track": (f"{JOB} --out o.json", JOB_OUTPUTS),
    "convert": ("{labels}", "OUT"),
    "suggest": ("{video} --count 1", "--out"),
    "export": ("{tracker}", "--out"),
    "estimate": ("{video}", "--out"),
    "draw": ("standing", "--out"),
    "generate": (f"--pose standing --prompt a {STAND_IN} --out o", "--out --labels"),
    "doctor": ("", "--json"),
    "benchmark gencape": ("", "--json"),
    "benchmark feed": ("", "--json"),
    "benchmark tracker": ("", "--json"),
    "benchmark controlpose": ("", "--json"),
    "eval predictions": ("{labels} --truth {labels}", "--json"),
    "eval gencape": (
        "--data {labels} --model copy",
        "--json --save-episodes --save-predictions --report",
    ),
    "eval controlpose": ("--data {labels} --generated .", "--json"),
    "visualize adjacency": ("{video} --support {labels}", "--out"),
    "visualize episodes": ("--data {labels} --model copy", "--out"),
    "train tracker": ("--support {labels}", "--out"),
    "train gencape": ("--data {labels} --recipe gencape-demo", "--out"),
    "train controlpose": ("--data {labels}", "--out"),
    "prepare demo": ("", "--out"),
    "prepare mp100": ("--annotations .", "--out"),
    "prepare ubc": (".", "--out"),
    "prepare humanart": (".", "--out"),
    "prepare laion-human": (".", "--out"),
    "reproduce gencape": ("--table 1", "--out"),
    "reproduce controlpose": ("--table S1", "--out"),
}
INPUTS = """
    from
    inputs support boxes images model source data val-data predictions truth found run
    pose generated detections annotations queries results review cache files image
    reference labels adapter download inception poses prompts raw train-data videos
    plugin pictures
"""


def path_options(command=None, words=()):
    command = command or typer.main.get_command(app)
    for name, child in getattr(command, "commands", {}).items():
        yield from path_options(child, (*words, name))
    hints = getattr(command.callback, "__annotations__", {})
    for option in command.params:
        if "Path" in str(hints.get(option.name)) or option.name == "out":
            name = option.opts[0]
            yield " ".join(words), name if name.startswith("-") else name.upper()


OUTPUTS = [(name, option) for name in COMMANDS for option in COMMANDS[name][1].split()]


def test_every_path_option_is_known_as_an_input_or_an_output():
    others = set(path_options()) - set(OUTPUTS)
    assert {o for o in others if o[1].strip("-").lower() not in INPUTS.split()} == set()


@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize(("command", "option"), OUTPUTS)
def test_an_output_option_spares_labels(
    command,
    option,
    forced,
    posekit,
    root,
    bug_job,
    bug_run,
    cards,
    tmp_path,
    monkeypatch,
):
    monkeypatch.chdir(tmp_path)
    write_labels(read_labels(cards), "mine.json")
    before = Path("mine.json").read_bytes()
    video, labels = bug_job
    words = COMMANDS[command][0].split()
    words = [
        w.format(root=root, video=video, labels=labels, tracker=bug_run) for w in words
    ]
    words += ["mine.json"] if option == "OUT" else [option, "mine.json"]
    if forced and "--overwrite" not in posekit(*command.split(), "--help").out:
        return
    done = posekit(*command.split(), *words, *["--overwrite"] * forced)
    assert done.code == 2, done.err
    assert Path("mine.json").read_bytes() == before


def test_earlier_scores_are_replaced_without_a_flag(posekit, bug_job, tmp_path):
    scores = tmp_path / "scores.json"
    scores.touch()
    for _ in range(2):
        command = "eval", "predictions", bug_job[1], "--truth", bug_job[1]
        assert posekit(*command, "--json", scores).code == 0


def test_python_writers_ask_before_replacing(cards, tmp_path):
    from posekit import PosekitError

    labels, path = read_labels(cards), shutil.copy(cards, tmp_path / "mine.json")
    with pytest.raises(PosekitError, match="already exists"):
        write_labels(labels, path)
    assert write_labels(labels, path, overwrite=True) == [path]


def test_a_conversion_may_replace_the_labels_of_the_pictures_it_has(
    posekit, cards, tmp_path
):
    labels = read_labels(cards)
    labels.images = labels.images[:1]
    write_labels(labels, tmp_path / "one.json")
    out = tmp_path / "out.csv"
    assert posekit("convert", tmp_path / "one.json", out).code == 0
    assert posekit("convert", cards, out, "--overwrite").code == 0
    fewer = posekit("convert", tmp_path / "one.json", out, "--overwrite")
    assert fewer.code == 2 and "would be lost" in fewer.err


def test_a_resumed_generation_keeps_other_and_edited_labels(posekit, root, tmp_path):
    made = tmp_path / "made.json"

    def generate(out, *more):
        words = STAND_IN.format(root=root).split()
        words += "--pose", "standing", "--prompt", "a", "--size", "64x64", "--steps", 1
        return posekit(
            "generate", *words, "--labels", made, "--out", tmp_path / out, *more
        )

    assert generate("first").code == generate("first", "--resume").code == 0
    assert generate("second", "--resume").code == 2
    labels = read_labels(made)
    labels.images[0].instances[0].points[9] += 3
    write_labels(labels, made, overwrite=True)
    edited = made.read_bytes()
    assert generate("first", "--resume").code == 2 and made.read_bytes() == edited


@pytest.mark.parametrize("name", ["x.pdf", "x.svg", "x.tif"])
def test_a_picture_s_name_never_becomes_a_folder(name, posekit, tmp_path):
    done = posekit("draw", "standing", "--out", tmp_path / name)
    assert done.code == 2 and ".png" in done.err and not list(tmp_path.iterdir())
