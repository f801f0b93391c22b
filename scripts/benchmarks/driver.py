"""What the hotops command costs: loading a large tensor file, calling a model, rewriting one."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from torch import nn
from torch.jit._script import script  # Recent releases no longer export these from torch.jit.
from torch.jit._serialization import load

REPEATS = 5
# A child starts with its parent's peak memory, so a small process stands in between.
MEASURE = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10)"""


class Count(nn.Module):
    def forward(self, x: torch.Tensor) -> int:
        return x.numel()


class Weights(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8, 8) / 1000)
        self.bias = nn.Parameter(torch.zeros(8))


def seconds_and_bytes(*command: str | Path) -> list[float]:
    report = subprocess.check_output([sys.executable, "-c", MEASURE, *command])
    return [float(word) for word in report.split()]


def measure_loading(driver: Path, folder: Path, size: int) -> None:
    script(Count()).save(str(folder / "count.pt"))
    command: list[str | Path] = [driver, "run", folder / "count.pt", "--device", "cpu"]
    npy, tensors = folder / "x.npy", folder / "x.safetensors"
    array = np.ones(size // 4, np.float32)
    np.save(npy, array)
    safetensors.numpy.save_file({"x": array}, tensors)
    del array
    os.sync()  # Writing back would compete with the reads.
    rounds, numpy_seconds = [], math.inf
    for _ in range(REPEATS):
        rounds.append([seconds_and_bytes(*command, word) for word in ("ones:1", npy, tensors)])
        numpy_seconds = min(numpy_seconds, timeit.timeit(lambda: np.load(npy), number=1))
    idle, *loads = np.min(rounds, axis=0)
    print(f"Loading {size / 2**30:g} GiB, above the idle driver; numpy.load: {numpy_seconds:.2f} s")
    for path, (seconds, peak) in zip((npy, tensors), loads - idle, strict=True):
        ratios = f"{seconds / numpy_seconds:.2f}x numpy.load, memory {peak / size:.3f}x its size"
        print(f"  {path.name:14} {seconds:.2f} s, {ratios}")


def python_median_ms(path: Path, shape: tuple[int, int], device: str, calls: int) -> float:
    model, x = load(path, device).eval(), torch.randn(shape, device=device)
    times = []
    with torch.inference_mode():
        for _ in range(calls + 5):
            start = time.perf_counter()
            model(x)
            if x.is_cuda:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
    return statistics.median(times[5:]) * 1e3


def measure_calls(driver: Path, folder: Path) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"Median time per call on {device}, best of {REPEATS}")
    for layers, rows, width, calls in [(1, 1, 8, 2000), (24, 8, 64, 500), (4, 256, 512, 50)]:
        blocks = [
            nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width)) for _ in range(layers)
        ]
        script(nn.Sequential(*blocks)).save(str(path := folder / "layers.pt"))
        words = [
            f"randn:{rows}x{width}",
            f"--iters={calls}",
            f"--threads={torch.get_num_threads()}",
        ]
        ours, python = [], []
        for _ in range(REPEATS):
            report = json.loads(subprocess.check_output([driver, "bench", path, *words, "--json"]))
            ours.append(report["latency"]["median_ms"])
            python.append(python_median_ms(path, (rows, width), device, calls))
        case = f"{layers} x {width} wide, batch {rows}"
        print(f"  {case:26} hotops bench {min(ours):.4f} ms, Python {min(python):.4f} ms")


def measure_optimize(driver: Path, folder: Path) -> None:
    print("optimize on blocks of `h = silu(linear(x)) * linear(x); h += x`")
    block = (
        "  gate = torch.ops.aten.silu(torch.ops.aten.linear(x, self.weight, self.bias))\n"
        "  h = gate * torch.ops.aten.linear(x, self.weight)\n"
        "  h += x\n"
        "  x = h\n"
    )
    for blocks in (300, 3000):
        model = script(type(f"Blocks{blocks}", (Weights,), {})())  # A class has one `forward`.
        model.define(f"def forward(self, x):\n{block * blocks}  return x\n")
        model.save(str(path := folder / "blocks.pt"))
        command: list[str | Path] = [driver, "optimize", path, "-o", folder / "fast.pt"]
        alone, verified = (seconds_and_bytes(*command, *words)[0] for words in ([], ["randn:4x8"]))
        nodes = len(list(model.graph.nodes()))
        print(f"  {nodes:6} nodes: {alone:.1f} s, and {verified:.1f} s with inputs to verify on")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-driver", description=__doc__)
    parser.add_argument("driver", type=Path, help="the hotops program")
    parser.add_argument("--gib", type=float, default=2, help="the size of the tensor files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure_loading(arguments.driver, Path(folder), int(arguments.gib * 2**30))
        measure_calls(arguments.driver, Path(folder))
        measure_optimize(arguments.driver, Path(folder))


if __name__ == "__main__":
    main()
