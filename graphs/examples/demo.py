"""Optimizes stock examples, as an exported program and as TorchScript, and times the results.

This script only starts the two hotops commands, and lays out what they report. The table's models
run in the hotops program, which has no Python in it.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import torch

# The headline sizes. Comparing the two swish models holds five tensors of 6 GiB.
LARGE_NEEDS_BYTES = 36 << 30
LARGE = {
    "masked_cumsum": ["rand:32768x32768", "mask:32768x32768"],
    "swish": ["randn:4096x393216"],
    "matmul": ["randn:16x1024x2048", "randn:2048x768"],
    "pipeline": ["randn:16x1024x2048", "randn:2048x768", "mask:16x1024x1"],
}
SMALL = {
    "masked_cumsum": ["rand:4096x4096", "mask:4096x4096"],
    "swish": ["randn:64x262144"],
    "matmul": ["randn:4x256x512", "randn:512x768"],
    "pipeline": ["randn:16x1024x64", "randn:64x768", "mask:16x1024x1"],
}
# Whole models, which have only a stock form.
NETWORKS = {"transformer": ["randn:16x256x384"], "cnn": ["randn:8x3x224x224"]}


def run(command: Path | list[str], folder: Path, *words: str) -> str:
    """`command` is the driver, or Python and its options."""
    start = [str(command)] if isinstance(command, Path) else command
    print("$", shlex.join([Path(start[0]).name, *start[1:], *words]), file=sys.stderr, flush=True)
    done = subprocess.run([*start, *words], cwd=folder, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        print(done.stdout, end="")
        sys.exit(done.returncode)
    return done.stdout


def row(report: dict) -> list[str]:
    routes = [route for operator in report["operators"] for route in operator["routes"]]
    return [
        report["model"],
        f"{report['against']['latency']['median_ms']:.2f}",
        f"{report['latency']['median_ms']:.2f}",
        f"{report['speedup']:.2f}x",
        f"{report['differences'][0]['relative_error']:.1e}",
        ", ".join(route.removeprefix("hotops::") for route in routes),
    ]


def show_exported_path(driver: Path, folder: Path, bench_words: list[str], compiled: bool) -> None:
    words = ["optimize", "pipeline_stock.pt2", "-o", "pipeline_optimized.pt2"]
    if compiled:
        words.append("--compile")
    print(run([sys.executable, "-m", "hotops"], folder, *words), flush=True)
    if compiled:
        print(run(driver, folder, "bench", "pipeline_optimized.pt2", *bench_words), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver", type=Path, help="the hotops program")
    parser.add_argument("folder", type=Path, help="where models.py saved the examples")
    arguments = parser.parse_args()
    driver, folder = arguments.driver.resolve(), arguments.folder

    doctor = json.loads(run(driver, folder, "doctor", "--json"))
    device = doctor["devices"][:2][-1]  # The first GPU, or else the CPU.
    large = device["name"] != "cpu" and device["memory_bytes"] >= LARGE_NEEDS_BYTES
    inputs = LARGE if large else SMALL
    brief = ["--warmup=3", "--iters=5"] if device["name"] == "cpu" else []

    # Where users cannot make TorchScript, a package is what they run from C++. Compiling one takes
    # a minute or more, so it is left out elsewhere. For a GPU, it needs the CUDA Toolkit.
    has_torchscript, has_gpu = hasattr(torch.jit, "script"), torch.cuda.is_available()
    compiled = not has_torchscript and (not has_gpu or shutil.which("nvcc") is not None)
    shapes = LARGE if has_gpu else SMALL  # as models.py exported it
    show_exported_path(driver, folder, [*shapes["pipeline"], *brief], compiled)

    models = [(f"{name}.pt", name) for name in inputs]
    if has_torchscript:
        optimized = "pipeline_optimized.pt"
        words = ["optimize", "pipeline_stock.pt", *inputs["pipeline"], "-o", optimized]
        print(run(driver, folder, *words), flush=True)
        models.append((optimized, "pipeline"))
    for name in NETWORKS:
        run(driver, folder, "optimize", f"{name}_stock.pt", "-o", f"{name}_optimized.pt")
        models.append((f"{name}_optimized.pt", name))
    inputs = inputs | NETWORKS

    rows = [["model", "stock ms", "hotops ms", "speed-up", "difference", "routes"]]
    for model, name in models:
        words = ["bench", model, *inputs[name], "--against", f"{name}_stock.pt", "--json"]
        rows.append(row(json.loads(run(driver, folder, *words, *brief))))

    print(f"\nOn {device['name']} ({device['description']}); the models are in {folder}\n")
    for model, *figures, routes in rows:
        print(f"{model:25}{''.join(f'{figure:>12}' for figure in figures)}  {routes}")
    print("\nTimes are medians. The difference from stock is relative, in norm.")


if __name__ == "__main__":
    main()
