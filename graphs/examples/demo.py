"""Optimizes a stock example, then times each saved example beside its stock twin.

The models run in the hotops program, which has no Python in it. This script only starts that
program and lays out what it reports.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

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


def run(driver: Path, folder: Path, *words: str) -> str:
    print("$", shlex.join(["hotops", *words]), file=sys.stderr, flush=True)
    done = subprocess.run([driver, *words], cwd=folder, stdout=subprocess.PIPE, text=True)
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

    optimized = "pipeline_optimized.pt"
    words = ["optimize", "pipeline_stock.pt", *inputs["pipeline"], "-o", optimized]
    print(run(driver, folder, *words), flush=True)

    rows = [["model", "stock ms", "hotops ms", "speed-up", "difference", "routes"]]
    for model, name in [*((f"{name}.pt", name) for name in inputs), (optimized, "pipeline")]:
        words = ["bench", model, *inputs[name], "--against", f"{name}_stock.pt", "--json"]
        rows.append(row(json.loads(run(driver, folder, *words, *brief))))

    print(f"\nOn {device['name']} ({device['description']}); the models are in {folder}\n")
    for model, *figures, routes in rows:
        print(f"{model:22}{''.join(f'{figure:>12}' for figure in figures)}  {routes}")
    print("\nTimes are medians. The difference from stock is relative, in norm.")


if __name__ == "__main__":
    main()
