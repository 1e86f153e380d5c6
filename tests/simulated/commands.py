"""Runs commands on the simulated device. It belongs in a process of its own."""

import json
import os
import pkgutil
from contextlib import ExitStack, nullcontext
from pathlib import Path
from unittest.mock import patch

import torch
from simulated.device import simulated_device

from posekit.runtime import device

_pick_device = device.pick_device


def pick_device(name=None):
    if str(name).startswith("simulated"):
        return torch.device("simulated", 0)
    return _pick_device(name)


def start():
    """Before any other module imports `pick_device`."""
    device.pick_device = pick_device
    torch.accelerator.synchronize = lambda: None
    torch.inference_mode = torch.no_grad  # Its tensors cannot be wrapped.
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)
    with simulated_device():  # Autograd counts the devices once.
        pass


def run(folder, words, name, probes=()):
    """The exit status, and the waits and stalls in each call of the `probes`."""
    from posekit.cli.app import main

    Path(folder).mkdir(exist_ok=True)
    os.chdir(folder)
    os.environ["POSEKIT_CACHE_DIR"] = str(Path(f"{folder}-cache"))
    calls = {probe: [] for probe in probes}
    with ExitStack() as stack:
        simulation = simulated_device() if name != "cpu" else nullcontext((0, None))
        _, counts = stack.enter_context(simulation)
        stack.enter_context(patch("posekit.web.server.serve", _suggest_once))
        for probe in probes:
            stack.enter_context(_counting(probe, counts, calls[probe]))
        try:
            main([*map(str, words), "--device", name, "--debug"])
        except SystemExit as stop:
            return stop.code or 0, calls, counts and counts["operations"]


def _counting(probe, counts, calls):
    owner, _, name = probe.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    function = getattr(owner, name)

    def counted(*arguments, **options):
        before = counts.copy()
        result = function(*arguments, **options)
        calls.append(tuple(counts[k] - before[k] for k in ("waits", "stalls")))
        return result

    static = isinstance(vars(owner).get(name), staticmethod)
    return patch.object(owner, name, staticmethod(counted) if static else counted)


def _suggest_once(opened, load, *_):
    """In place of the page's server, whose model runs in a thread of its own."""
    predictor = load()
    predictor.set_supports(opened.project.path)
    (found,) = predictor.predict(next(predictor.support_images()))
    Path("found.json").write_text(json.dumps(found.points.tolist()))
