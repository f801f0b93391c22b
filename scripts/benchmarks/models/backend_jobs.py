"""The jobs of `--backend`: torch.compile with and without our backend, and our packages."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch._inductor.utils import fresh_cache
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map

import hotops  # noqa: F401  It registers the backend.

from ..measure import relative_error
from . import saved
from .jobs import WaitForTurn, build, describe, median_ms, worst_error

# Ours goes first, so that whatever stays warm in the process favours the other.
BACKENDS = {"hotops": "hotops", "plain": "inductor"}


def _compare(
    step_of: Callable[[Callable], Callable],
    model: torch.nn.Module,
    inputs: saved.Inputs,
    options: argparse.Namespace,
    wait_for_turn: WaitForTurn,
    mode: str | None = None,
) -> tuple[dict[str, Callable], dict[str, Any]]:
    """Compiles with each backend from empty caches, and times the steps in turn."""
    # Else the first side would pay for starting Inductor, and for all that tracing a model imports.
    with fresh_cache(dir=options.scratch, delete=False):
        torch.compile(torch.sin)(torch.ones(8, device=inputs[0].device))
    torch.compile(model, backend="eager")(*inputs)
    torch.compiler.reset()  # Or the sizes of `sin`'s input could make the model's dynamic.
    steps, spans = {}, {}
    for side, backend in BACKENDS.items():
        with fresh_cache(dir=options.scratch, delete=False):
            start = time.monotonic()
            steps[side] = step_of(torch.compile(model, backend=backend, mode=mode))
            steps[side](*inputs)
            spans[side] = start, time.monotonic()

    pauses: list[tuple[float, float]] = []

    def wait_and_note_pauses() -> None:
        pauses.extend(wait_for_turn())

    times = median_ms(list(steps.values()), inputs, options.iters, wait_and_note_pauses)
    figures = describe(inputs)
    for (side, (start, end)), ms in zip(spans.items(), times, strict=True):
        paused = sum(max(0, min(end, until) - max(start, since)) for since, until in pauses)
        figures |= {f"{side}_ms": ms, f"{side}_compile_s": end - start - paused}
    return steps, figures


def inference(name: str, options: argparse.Namespace, wait_for_turn: WaitForTurn) -> dict[str, Any]:
    model, inputs = build(name, options)
    steps, figures = _compare(lambda compiled: compiled, model, inputs, options, wait_for_turn)
    error = worst_error(steps["hotops"](*inputs), steps["plain"](*inputs))
    # As the driver times a package. With no slower model in between, a GPU may lower its clock.
    (alone_ms,) = median_ms([steps["hotops"]], inputs, options.iters, lambda: None)
    return figures | {"relative_error": error, "hotops_alone_ms": alone_ms}


def graphs(name: str, options: argparse.Namespace, wait_for_turn: WaitForTurn) -> dict[str, Any]:
    """As CUDA graphs, which take the host's speed out of the times."""
    model, inputs = build(name, options)
    steps, figures = _compare(
        lambda compiled: compiled, model, inputs, options, wait_for_turn, "reduce-overhead"
    )
    ours = tree_map(torch.clone, steps["hotops"](*inputs))  # The next replay overwrites it.
    figures["relative_error"] = worst_error(ours, steps["plain"](*inputs))
    return {f"graphs_{key}": value for key, value in figures.items()}


def training(name: str, options: argparse.Namespace, wait_for_turn: WaitForTurn) -> dict[str, Any]:
    """A forward and a backward pass, in eval mode so that dropout is off."""
    model, inputs = build(name, options)
    upstream = torch.randn_like(model(*inputs))
    torch.set_grad_enabled(True)

    def step_of(compiled: Callable) -> Callable:
        def step(*inputs: torch.Tensor) -> None:
            model.zero_grad()
            compiled(*inputs).backward(upstream)

        return step

    steps, figures = _compare(step_of, model, inputs, options, wait_for_turn)
    gradients = {}
    for side, step in steps.items():
        model.zero_grad()
        if upstream.is_cuda:
            torch.cuda.reset_peak_memory_stats(upstream.device)
        step(*inputs)
        if upstream.is_cuda:
            figures[f"{side}_peak_bytes"] = torch.cuda.max_memory_allocated(upstream.device)
        found = [p.grad.flatten().cpu() for p in model.parameters() if p.grad is not None]
        gradients[side] = torch.cat(found)
    figures["relative_error"] = relative_error(gradients["hotops"], gradients["plain"])
    return {f"training_{key}": value for key, value in figures.items()}


def _json_of(*command: object, **environment: str) -> dict[str, Any]:
    words = [*map(str, command), "--json"]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise RuntimeError((done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1])
    return json.loads(done.stdout)


def package(name: str, options: argparse.Namespace, wait_for_turn: WaitForTurn) -> dict[str, Any]:
    """Exported, through `python -m hotops optimize --compile`, and timed in the driver."""
    model, inputs = build(name, options)
    if saved.differentiates(inputs):  # torch.export cannot follow `autograd.grad`.
        model, inputs = make_fx(model)(*inputs), tuple(x.detach() for x in inputs)
    stem = options.keep / name
    exported, compiled, arguments = f"{stem}.pt2", f"{stem}-package.pt2", f"{stem}-inputs.pt"
    torch.export.save(torch.export.export(model, inputs), exported)
    torch.save(inputs, arguments)
    device = inputs[0].device
    del model, inputs
    torch.cuda.empty_cache()

    command = [sys.executable, "-m", "hotops", "optimize", exported, "-o", compiled, "--compile"]
    cache = tempfile.mkdtemp(dir=options.scratch)
    report = _json_of(*command, "--iters=0", TORCHINDUCTOR_CACHE_DIR=cache)
    wait_for_turn()
    driver = Path(os.environ["HOTOPS_BUILD_DIR"]) / "bin/hotops"
    timed = _json_of(
        driver, "bench", compiled, arguments, "--device", device, "--iters", options.iters
    )
    return {
        "package_ms": timed["latency"]["median_ms"],
        "package_relative_error": max(one["relative_error"] for one in report["differences"]),
        "package_routes": report["routes"],
    }
