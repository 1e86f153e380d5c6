"""Fitting one model for a given time, as a single CUDA graph where there is a GPU."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

GPU = torch.cuda.is_available()
DEVICE, CHUNK, WARMUP = ("cuda", 250, 300) if GPU else ("cpu", 4, 40)


def save(model: nn.Module, path: Path) -> None:
    """Write fp16 weights atomically, since the next stage may be waiting for them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if hasattr(model, "save_config"):
        model.save_config(path.parent)
    state = {
        k: (v.half() if v.is_floating_point() else v).cpu().contiguous()
        for k, v in model.state_dict().items()
    }
    save_file(state, path.with_suffix(".part"), {"format": "pt"})
    path.with_suffix(".part").replace(path)


def wait(path: Path) -> None:
    print("waiting for", path.name)
    while not path.exists():
        time.sleep(0.5)


def place(model: nn.Module) -> nn.Module:
    return nn.Module.to(model, DEVICE, memory_format=torch.channels_last)


def autocast() -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=GPU, cache_enabled=False)


def signed(images: Tensor) -> Tensor:
    return (images / 127.5 - 1).contiguous(memory_format=torch.channels_last)


def pick(count: int, batch: int) -> Tensor:
    return torch.randint(count, (batch if GPU else batch // 16,), device=DEVICE)


class Muon:
    """Orthogonalised Nesterov momentum, batched over weights of one shape."""

    def __init__(self, weights: list[Tensor], lr: Tensor) -> None:
        groups = defaultdict(list)
        for weight in weights:
            groups[len(weight), weight[0].numel()].append(weight)
        self.lr, self.groups = (
            lr,
            [(ws, ws[0].new_zeros(len(ws), *shape)) for shape, ws in groups.items()],
        )

    @torch.no_grad()
    def step(self) -> None:
        def flat(t: Tensor) -> Tensor:  # a view, as the weights are channels-last
            return t.movedim(1, -1).reshape(len(t), -1)

        for weights, momentum in self.groups:
            grad = torch.stack([flat(weight.grad) for weight in weights])
            x, tall = (
                grad.lerp(momentum.lerp_(grad, 0.05), 0.95),
                grad.shape[1] > grad.shape[2],
            )
            x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(
                torch.bfloat16 if GPU else torch.float32
            )
            x = x.mT if tall else x
            for _ in range(5):
                gram = x @ x.mT
                x = torch.baddbmm(
                    x,
                    torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315),
                    x,
                    beta=3.4445,
                )
            views = [flat(weight) for weight in weights]
            update = 0.02 * torch.stack(views) + 0.2 * max(grad.shape[1:]) ** 0.5 * (
                x.mT if tall else x
            )
            torch._foreach_sub_(views, (self.lr * update).unbind())


def fit(
    model: nn.Module,
    loss: Callable,
    batch: Callable,
    peak: float,
    seconds: float,
    ready: Callable,
    done: Callable,
) -> None:
    """Capture a step, call `ready`, train, and pass the averaged model to `done`."""
    weights, lr, mix = (
        list(model.parameters()),
        torch.zeros((), device=DEVICE),
        torch.ones((), device=DEVICE),
    )
    hidden = [w for w in weights if w.ndim > 1 and min(w.shape[:2]) > 16]
    rest = [w for w in weights if w.ndim == 1 or min(w.shape[:2]) <= 16]
    muon, adam = (
        Muon(hidden, lr),
        torch.optim.AdamW(
            rest, lr, (0.9, 0.99), weight_decay=0, fused=GPU, capturable=GPU
        ),
    )
    average, running = (
        [w.detach().clone() for w in weights],
        torch.zeros((), device=DEVICE),
    )

    def step() -> None:
        model.zero_grad()
        inputs = batch()
        with autocast():
            value = objective(*inputs)
        value.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        muon.step()
        adam.step()
        with torch.no_grad():
            torch._foreach_lerp_(average, weights, 1.5 / WARMUP)
            running.lerp_(value.float(), mix)

    run, objective = step, loss
    if GPU:
        stream = torch.cuda.Stream()
        for attempt in (torch.compile(loss), loss):
            objective = attempt
            try:
                stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(stream):
                    for _ in range(3):
                        step()
                torch.cuda.synchronize()
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
                    step()
                run = graph.replay
                break
            except Exception as error:
                print("falling back:", repr(error)[:600])
    print(
        f"{sum(w.numel() for w in weights):,} parameters, "
        f"compiled {objective is not loss}, graph {run is not step}"
    )
    ready()
    start, steps, shown = time.time(), 0, 0.0
    try:
        while (progress := (time.time() - start) / seconds) < 1:
            lr.fill_(
                peak
                * min(1, (steps + 10) / WARMUP)
                * (0.505 + 0.495 * math.cos(math.pi * progress))
            )
            mix.fill_(max(0.01, 1 / (steps + 1)))
            for _ in range(10):
                run()
            steps += 10
            if not math.isfinite(running.item()):
                raise FloatingPointError(f"loss diverged at step {steps}")
            if progress >= shown:
                shown += 0.1
                print(f"{progress:4.0%} step {steps} loss {running.item():.5f}")
    finally:
        print(f"finished after {steps} steps, loss {running.item():.5f}")
        with torch.no_grad():
            torch._foreach_copy_(weights, average)
            done(model.eval())
