import json
import os
import shlex
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import typer

from posekit.cli.app import app
from posekit.gencape.recipe import GenCapeRecipe
from posekit.reproduce import speed
from posekit.reproduce.papers import KEYPOINT_TABLES
from posekit.reproduce.plan import Command, TablePlan, duration, run_commands
from posekit.runtime.recipes import load_recipe


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def planned(posekit):
    """Each line of a dry run, as its command's name and parsed options."""

    def run(*arguments):
        outcome = posekit("reproduce", *arguments, "--dry-run")
        assert outcome.code == 0, outcome.err
        root, lines = typer.main.get_command(app), []
        for line in outcome.out.splitlines():
            (first, name, *words), command = shlex.split(line), root
            assert first == "posekit"
            command = root.commands[name]
            if hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            lines.append((name, command.make_context(name, words).params))
        return lines

    return run


@pytest.fixture
def tiny(tiny_dino):
    sets = ["image_size=56", "dim=32", "batch_size=2", "val_episodes=1", "layers=2"]
    words = [word for one in sets for word in ("--set", one)]
    return ["--backbone", tiny_dino, "--steps", 2, "--device", "cpu", *words]


def recipes(lines):
    return [
        load_recipe(
            GenCapeRecipe,
            p["recipe"],
            p["assignments"] or (),
            shots=p["shots"],
            steps=p["steps"],
        )
        for name, p in lines
        if name == "train"
    ]


def names(lines):
    return [name for name, _ in lines]


@pytest.mark.parametrize(
    ("number", "runs"),
    {1: 10, 2: 5, 3: 1, 4: 4, 5: 13, 6: 18, 9: 6, 10: 4, 11: 4, 12: 14, 13: 4}.items(),
)
def test_a_dry_run_trains_and_scores_each_run_once(planned, number, runs):
    lines = planned("gencape", "--table", number, "--out", "my runs; $x")
    assert names(lines) == ["train", "eval"] * runs + ["table"]
    trained, scored = ([p for _, p in lines[start:-1:2]] for start in (0, 1))
    for train, test in zip(trained, scored, strict=True):
        assert [str(train["out"])] == list(test["model"])
        assert [train["split"]] == list(test["split"])
        assert train["shots"] == test["shots"] == (5 if number == 2 else 1)
        assert Path(train["out"]).parent.name == "my runs; $x"
    assert list(lines[-1][1]["results"]) == [test["json"] for test in scored]
    distinct = {(r, p["split"]) for r, p in zip(recipes(lines), trained, strict=True)}
    assert len(distinct) == runs and not any(Path().iterdir())


@pytest.mark.parametrize("base", ["gencape-t", "gencape-cpu"])
@pytest.mark.parametrize("number", ["4", "5", "9", "10"])
def test_a_study_s_rows_differ_from_their_base_only_as_it_says(planned, number, base):
    usual = load_recipe(GenCapeRecipe, base)
    variants = KEYPOINT_TABLES[number].variants
    found = recipes(planned("gencape", "--table", number, "--recipe", base))
    assert set(found) == {replace(usual, **variant.changes) for variant in variants}


def test_small_splits_get_200_epochs(planned, world, tmp_path):
    def steps(*flags):
        return recipes(planned("gencape", "--table", 12, "--split", split, *flags))[0]

    # Five kinds of furniture with MP-100's 200 instances each, in batches of 16.
    split = "furniture-to-human-body"
    assert (steps().steps, steps().validate_every) == (12_500, 1_562)
    labels = world.write(tmp_path / "set", 6, categories=2)
    for part in ("train", "test"):
        shutil.copy(labels, labels.with_name(f"mp100_split{split}_{part}.json"))
    small = steps("--data", labels.parent)
    assert (small.steps, small.warmup_steps) == (200 * 12 // 16, 75)
    assert recipes(planned("gencape", "--table", 3))[0].steps == 175_000


def test_the_estimate_comes_first_and_grows_with_the_work(posekit, monkeypatch):
    from posekit.reproduce import keypoint_plan

    monkeypatch.setattr(
        keypoint_plan, "measure_speed", lambda _: speed.Speed("X", 1e12)
    )
    # 175,000 steps of 16 pairs at 3 x 15.3e9 take 36 hours, and there are four runs.
    said = posekit("reproduce", "gencape", "--table", 4, "--dry-run").err
    assert "8 of 8 commands are left" in said and "on X is 6 days" in said
    assert [duration(s) for s in (80, 600, 20_000, 1e8)] == [
        "a minute or less",
        "10 minutes",
        "6 hours",
        "1,200 days",
    ]


@pytest.mark.parametrize(
    ("statuses", "ran", "worst"), [([0, 1, 0], 3, 1), ([0, 130, 0], 2, 130)]
)
def test_skipped_inputs_go_on_and_an_interruption_stops(statuses, ran, worst):
    commands = [Command([str(n)], 1.0) for n in range(3)] + [Command(["done"], None)]
    seen = []

    def run(words):
        seen.append(words)
        return statuses[int(words[0])]

    assert run_commands(TablePlan("", commands, [], ""), run) == worst
    assert len(seen) == ran


def test_the_demo_s_own_advice_runs(posekit, tiny):
    lines = posekit("prepare", "demo").out.splitlines()
    train, *others = (shlex.split(line)[1:] for line in lines if line.startswith("  "))
    assert [words[0] for words in others] == ["eval", "table", "visualize"]
    others[0][others[0].index("--episodes") + 1] = "1"
    for words in ([*train, *tiny], *others):
        outcome = posekit(*words)
        assert outcome.code == 0, outcome.err
        assert "synthetic" in outcome.out or Path("graph.png").is_file()
    result = json.loads(Path("runs/synthetic.json").read_text())
    assert (result["format_version"], result["split"]) == (1, "1")
    assert result["synthetic"] and result["settings"]["recipe"]["dim"] == 32
    assert result["settings"]["recipe"]["learning_rate"] == 2e-3  # The demo's recipe.


def test_a_table_is_resumed_and_then_skipped(posekit, planned, demo, tiny, monkeypatch):
    from posekit.runtime.training.loop import Trainer

    flags = ["gencape", "--table", 13, "--data", demo, "--episodes", 1, *tiny]
    step, steps = Trainer.step, []

    def interrupt_the_second_run(self, batches):
        steps.append(self.progress.step)
        if len(steps) == 3:
            signal.raise_signal(signal.SIGINT)
        return step(self, batches)

    monkeypatch.setattr(Trainer, "step", interrupt_the_second_run)
    stopped = posekit("reproduce", *flags)
    assert (stopped.code, stopped.out) == (130, "")
    assert stopped.err.index("rough estimate") < stopped.err.index("[1/4]")
    assert names(planned(*flags)) == ["train", "eval", "table"]
    done = posekit("reproduce", *flags, "--format", "csv")
    assert done.code == 0 and steps == [0, 1, 0, 1]
    _, *rows = done.out.splitlines()
    results = sorted(Path("runs").glob("*/results.json"))
    for row, path in zip(rows, results, strict=True):
        assert row.startswith(str(path.parent)) and "synthetic shapes" in row
        assert f"{json.loads(path.read_text())['auc']:.2f}" in row
    again = posekit("reproduce", *flags, "--format", "csv")
    assert again.out == done.out and "all 4 commands are finished" in again.err

    os.utime(results[0], (0, 0))
    assert names(planned(*flags)) == ["eval", "table"]
    assert names(planned(*flags[:5], *tiny)) == ["eval", "eval", "table"]
    refused = posekit("reproduce", *flags, "--set", "seed=1")
    assert refused.code == 2 and "seed=0, not 1" in refused.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--table", 8], "lists the settings"),
        (["--table", 6], "Try --table 4"),
        (["--table", 1, "--split", 6], "no split '6'"),
        (["--table", 4, "--set", "cgt=true"], "decides 'cgt' itself"),
        (["--table", 4, "--recipe", "gencape-x"], "Unknown recipe"),
    ],
)
def test_refusals_come_before_any_work(posekit, demo, flags, cause):
    outcome = posekit("reproduce", "gencape", "--data", demo, *flags)
    assert outcome.code == 2 and cause in outcome.err and not any(Path().iterdir())


def test_one_file_of_labels_is_not_both_trained_and_tested_on(posekit, cards):
    outcome = posekit("reproduce", "gencape", "--table", 4, "--data", cards)
    assert outcome.code == 2 and "has no splits" in outcome.err


def test_table_s1_s_rows_differ_only_in_what_their_names_say(posekit, planned):
    lines = planned("controlpose", "--table", "S1")
    pair = ["generate", "eval"]
    assert names(lines) == [*pair * 3, "train", *pair * 2, "table"]
    made, run = [p for name, p in lines if name == "generate"], lines[6][1]["out"]
    assert [(p["controlnet"], p["adapter"], p["facing"]) for p in made] == [
        ("t2i-adapter", None, "keep"),
        (None, None, "keep"),
        (None, None, "auto"),
        (None, run, "keep"),
        (None, run, "auto"),
    ]
    shared = "steps", "guidance", "seed", "scheduler", "pose_guidance"
    assert len({tuple(p[key] for key in shared) for p in made}) == 1
    for p in made:
        assert p["plain"] or (p["depth_order"] is False and p["no_person_prompts"])
    refused = posekit("reproduce", "controlpose", "--table", "S1")
    assert refused.code == 2 and "posekit prepare ubc" in refused.err


def test_table_s1_on_the_stand_in(
    posekit, planned, root, detector_folder, save_vitpose, monkeypatch
):
    monkeypatch.syspath_prepend(figures := root / "examples/figures")
    import diffusers
    import scenes

    diffusers.T2IAdapter(3, [96, 128, 128], 1).save_pretrained("t2i")
    scenes.write(Path("people"), 3, seed=3)
    sets = ["resolution=32", "batch_size=1", "dim=32", "sample_images=0"]
    flags = [
        *("controlpose", "--table", "S1", "--data", "people", "--train-data", "people"),
        *("--base", figures / "base", "--controlnet", figures / "controlnet"),
        *("--recipe", "controlpose-figures", "--steps", 1, "--t2i-adapter", "t2i"),
        *(word for one in sets for word in ("--set", one)),
        *(
            "--sampling-steps",
            1,
            "--guidance",
            1,
            "--device",
            "cpu",
            "--metrics",
            "pce",
        ),
        *("--detector", detector_folder, "--estimator", save_vitpose()),
    ]
    done = posekit("reproduce", *flags)
    assert done.code == 0, done.err
    rows = [line.split()[1] for line in done.out.splitlines() if line.startswith("All")]
    assert rows == [
        f"runs/table-s1/{n}"
        for n in (
            "t2i-adapter",
            "controlnet",
            "controlnet+rule",
            "controlpose",
            "controlpose+rule",
        )
    ]
    assert "differ in facing" in done.out and "differ in depth" not in done.out
    assert "ControlPose (published)" in done.out
    assert names(planned(*flags)) == ["table"]
    Path("runs/table-s1/controlnet/manifest.json").unlink()
    assert names(planned(*flags)) == ["generate", "eval", "table"]
    for image in Path("runs/table-s1/controlpose").glob("*.png"):
        os.utime(image, (0, 0))
    refused = posekit("reproduce", *flags)
    assert refused.code == 2 and "earlier weights" in refused.err


def test_validation_labels_may_come_from_another_folder(posekit, cards, demo, tiny):
    outcome = posekit("train", "gencape", "--data", cards, "--val-data", demo, *tiny)
    assert outcome.code == 0 and "synthetic validation images" in outcome.out
    name = "gencape-t-labels-1shot-batch_size=2-dim=32-image_size=56-layers=2"
    assert [run.name for run in Path("runs").iterdir()] == [name]
    assert not Path("runs/gencape-t-labels-1shot/holdout.json").exists()


def test_seeds_repeat_each_training(posekit):
    dry = ["reproduce", "gencape", "--table", 3, "--dry-run"]
    once, thrice = (posekit(*dry, "--seeds", n).out.splitlines() for n in (1, 3))
    assert thrice[:2] == once[:2] and len(thrice) == 7
    assert "--seed 2 --out runs/gencape-r50-split1-1shot-seed2" in thrice[4]
    assert "--seed " not in thrice[5] and thrice[6].count("results.json") == 3


def test_a_dry_run_takes_partly_prepared_data(posekit, cards):
    Path("part/annotations").mkdir(parents=True)
    shutil.copy(cards, "part/annotations/mp100_split1_test.json")
    table = ["reproduce", "gencape", "--table", 2, "--data", "part"]
    done = posekit(*table, "--dry-run")
    assert done.code == 0 and len(done.out.splitlines()) == 11
    assert "no train file for split 1" in done.err
    assert posekit(*table).code == 2
