import json
import logging

import cv2
import numpy as np
import pytest
from fixtures.bugs import dot_tracker, picture, pose, walk

from posekit.errors import PosekitError
from posekit.formats import read_labels
from posekit.runtime.onnx import import_runtime
from posekit.tracking.model.stored import is_tracker
from posekit.tracking.tracker import Tracker


@pytest.mark.parametrize("length", [32, 64, 18])
def test_stills_are_searched_at_any_heading_and_other_sizes(length):
    points = pose(80.3, 60.6, 130, length)
    ((found,),) = dot_tracker()[0].predict_batch([picture([("dim", points)])])
    assert abs(found.points - points).max() < 0.03 * length
    assert found.track_id is None


def test_stills_are_named_by_appearance_and_limited_in_number():
    tracker, frame = dot_tracker(knows_identities=True)[0], picture(walk(3))
    both, none = tracker.predict_batch([frame, 0 * frame], max_instances="auto")
    left, right = sorted(both, key=lambda instance: instance.points[1, 0])
    assert (left.track_name, right.track_name, none) == ("bright", "dim", [])
    assert len(tracker.predict_batch([frame])[0]) == 1


def test_each_box_gets_its_own_animal():
    bugs = walk(11)
    boxes = [(*(points[1] - 21), 42, 42) for _, points in bugs[::-1]]
    (found,) = dot_tracker()[0].predict_batch([picture(bugs)], [boxes])
    assert [instance.box for instance in found] == boxes
    for instance, (_, points) in zip(found, bugs[::-1], strict=True):
        assert abs(instance.points - points).max() < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"category": "fly"}, "fly"),
        ({"max_instances": 0}, "at least 1"),
        ({"boxes": [[(900, 900, 5, 5)]]}, "covers none"),
        ({"boxes": []}, "boxes for 0"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(PosekitError, match=message):
        dot_tracker()[0].predict_batch([picture([])], **options)


def test_a_version_1_run_tracks_a_video(posekit, bug_job, bug_run, tmp_path):
    out = tmp_path / "tracks.json"
    done = posekit("track", bug_job[0], "--model", bug_run, "--out", out)
    assert done.code == 0, done.err
    frames = read_labels(out).images
    assert [entry.frame for entry in frames] == list(range(40))
    for entry in frames:
        assert {i.track_name: i.track_id for i in entry.instances} == {
            "bright": 1,
            "dim": 2,
        }
        for instance in entry.instances:
            truth = dict(walk(entry.frame))[instance.track_name]
            assert abs(instance.points - truth).max() < 2.5


def test_a_job_s_results_are_tied_to_the_precision(bug_run):
    auto, int8, fp32 = (
        Tracker.load(bug_run, device="cpu", precision=precision).fingerprint()
        for precision in ("auto", "int8", "fp32")
    )
    assert auto == int8 != fp32


def test_a_run_labels_a_folder(posekit, bug_run, tmp_path):
    (tmp_path / "stills").mkdir()
    points = pose(70, 50, 33)
    cv2.imwrite(str(tmp_path / "stills/a.png"), picture([("dim", points)])[..., ::-1])
    out = tmp_path / "found.json"
    done = posekit("track", tmp_path / "stills", "--model", bug_run, "--out", out)
    assert done.code == 0, done.err
    ((_, found),) = read_labels(out).instances()
    assert abs(found.points - points).max() < 2


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_torch_gives_the_points_that_onnx_runtime_gives(bug_run, device):
    import torch

    from posekit.runtime.runs import Run
    from posekit.tracking.inference.engines import TorchEngine
    from posekit.tracking.model.runs import load_run

    config, networks = load_run(Run(bug_run))
    other = Tracker(config, TorchEngine(networks, torch.device(device)), [])
    plain = Tracker.load(bug_run, device="cpu", precision="fp32")
    for time in range(6):  # Enough calls for a CUDA graph to be replayed.
        frame = picture(walk(time))
        pairs = list(zip(plain.update(frame), other.update(frame), strict=True))
        assert len(pairs) == 2
        for ours, theirs in pairs:
            np.testing.assert_allclose(ours.points, theirs.points, atol=0.5)


def damage(run, change):
    config = json.loads((run / "config.json").read_text())
    change(config)
    (run / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.pop("design"), "'design' is missing"),
        (lambda c: c["design"].update(crop=[50, 48]), "multiple of 16"),
        (lambda c: c["design"]["bodies"][0].update(flip=[0, 0, 9]), "each keypoint"),
        (lambda c: c["design"]["bodies"][0].update(size=0), "greater than 0"),
        (lambda c: c["design"].update(width=16), "does not hold the weights"),
        (lambda c: c.update(format_version=99), "99"),
        (lambda c: c.update(model="gencape"), "a run of gencape"),
    ],
)
def test_a_damaged_run_is_refused(bug_run, change, message):
    damage(bug_run, change)
    with pytest.raises(PosekitError, match=message):
        Tracker.load(bug_run, device="cpu")


def test_trackers_are_told_from_other_models(bug_run, tmp_path):
    assert is_tracker(bug_run) and is_tracker(bug_run / "model.safetensors")
    damage(bug_run, lambda config: config.update(model="gencape"))
    assert not any(map(is_tracker, [bug_run, tmp_path, "default"]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "Give --support"), (["--model", "run", "--steps", "9"], "for training")],
)
def test_track_needs_labels_or_a_model(posekit, bug_job, tmp_path, flags, message):
    done = posekit("track", bug_job[0], "--out", tmp_path / "out.json", *flags)
    assert (done.code, message in done.err) == (2, True)


def test_loading_leaves_the_root_logger_as_it_was(bug_run, monkeypatch):
    import_runtime()
    from onnxruntime import quantization

    quantize = quantization.quantize_static

    def chatty(*arguments, **options):
        logging.info("As it does when it widens a bias's scale.")
        quantize(*arguments, **options)

    monkeypatch.setattr(quantization, "quantize_static", chatty)
    monkeypatch.setattr(logging.root, "handlers", [])
    Tracker.load(bug_run, device="cpu")
    assert logging.root.handlers == []
