"""Times FP32 models as traced, after `hotops optimize`, with TF32 allowed, and under torch.compile.
With --backend, it times torch.compile(backend="hotops") beside plain torch.compile instead.
With --replay, it times both files in the driver, as ordinary calls and as CUDA graphs.

Getting a model ready takes far longer than timing it, so many get ready at once, in a process each.
While one is timed, the others are suspended. A failure or a time limit loses no other figures.
A name that ends in -eager has its attention written out, one that ends in -1 a batch of one,
and one that ends in -cpu an eighth of the batch, with 128 tokens.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Generator
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from .tables import TABLES, Row, failures, format_row, heading

AT_BATCH_1 = ["bert-1", "minilm-1", "smollm2-1", "vit-1", "resnet-1"]
MODELS = [
    *["bert", "bert-eager", "minilm", "gpt2", "smollm2", "t5", "whisper", "wav2vec2", "vit"],
    *["swin", "convnext", "encoder", "resnet", "efficientnet", "pipeline", "forcefield"],
    *AT_BATCH_1,
]
ON_REQUEST = [f"{name}-eager" for name in ("gpt2", "smollm2", "t5", "whisper", "vit")]
ON_REQUEST += [f"{name}-cpu" for name in MODELS if "-" not in name]
# The jobs of --backend, the longest first, and the models that have each.
CASES = {
    "package": ["bert", "vit", "smollm2", "forcefield"],
    "training": ["bert", "bert-eager", "vit", "vit-eager"],
    "inference": MODELS + ON_REQUEST,
    "graphs": ["resnet", "efficientnet", *AT_BATCH_1],
}
READY = "ready"


def work(name: str, job: str, options: argparse.Namespace, pipe: Connection) -> None:
    def wait_for_turn() -> list[tuple[float, float]]:
        pipe.send(READY)
        return pipe.recv()

    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is the table's alone.
    try:
        # The parent forks, so it must not have loaded torch.
        jobs = importlib.import_module(".backend_jobs" if job in CASES else ".jobs", __package__)

        pipe.send(getattr(jobs, job)(name, options, wait_for_turn))
    except Exception as error:
        traceback.print_exc()
        pipe.send({f"{job}_failure": f"{type(error).__name__}: {error}".splitlines()[0]})


class Worker:
    def __init__(self, name: str, job: str, options: argparse.Namespace) -> None:
        self.name, self.job = name, job
        self.pipe, far_end = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=work, args=(name, job, options, far_end)
        )
        self.process.start()
        far_end.close()
        assert self.process.pid
        self.group = self.process.pid
        os.setpgid(self.group, self.group)  # so that signals reach the compilers that it starts

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.group, number)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.join()

    def failure(self, cause: str) -> Row:
        return {f"{self.job}_failure": cause}

    def receive(self, timeout: float | None) -> Any:
        try:
            return self.pipe.recv() if self.pipe.poll(timeout) else self.failure("out of time")
        except (EOFError, OSError):
            return self.failure("its process died")


def plan(options: argparse.Namespace) -> list[tuple[str, str]]:
    """Each model with each of its jobs."""
    if options.onnxruntime:
        return [(name, "onnxruntime") for name in options.models]
    if options.replay:
        return [(name, "replay") for name in options.models]
    if options.fp32:
        return [(name, "fp32") for name in options.models]
    if options.backend is None:
        jobs = ["torchscript"] if options.no_compile else ["torchscript", "compiled"]
        return [(name, job) for job in jobs for name in options.models]
    cases = [case for case in CASES if case in (options.backend or CASES)]
    return [(name, case) for case in cases for name in options.models if name in CASES[case]]


def results(options: argparse.Namespace) -> Generator[tuple[str, str, Row], None, None]:
    """Each job's model, name and figures, as they come."""
    start = time.monotonic()

    def time_left() -> float | None:
        return options.time_limit and max(0.0, start + options.time_limit - time.monotonic())

    waiting = plan(options)
    pauses: list[tuple[float, float]] = []  # when a worker was timed, and the others suspended
    workers: list[Worker] = []
    try:
        while workers or waiting:
            while waiting and len(workers) < options.jobs:
                workers.append(Worker(*waiting.pop(0), options))
            ready = wait([worker.pipe for worker in workers], time_left())
            worker = next((w for w in workers if w.pipe in ready), workers[0])
            others = [other for other in workers if other is not worker]
            message = worker.receive(0)
            if message == READY:
                since = time.monotonic()
                for other in others:
                    other.signal(signal.SIGSTOP)
                worker.pipe.send(pauses)
                message = worker.receive(time_left())
                for other in others:
                    other.signal(signal.SIGCONT)
                pauses.append((since, time.monotonic()))
            worker.end()
            workers = others
            print(
                f"[{time.monotonic() - start:.0f} s] {worker.name}: {worker.job}", file=sys.stderr
            )
            yield worker.name, worker.job, message
    finally:
        for worker in workers:
            worker.end()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench-models", description=__doc__)
    add = parser.add_argument
    add(
        "--models",
        nargs="+",
        choices=MODELS + ON_REQUEST,
        metavar="NAME",
        help=f"by default {', '.join(MODELS)}; also {', '.join(ON_REQUEST)}",
    )
    add("--device", help="by default CUDA, where there is one")
    add("--small", action="store_true", help="one layer and a small batch, to try it on a CPU")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    mode.add_argument(
        "--fp32",
        action="store_true",
        help="time the result of `optimize --fp32` beside the model traced in true FP32 and the "
        "file, with the errors of all three against float64",
    )
    mode.add_argument(
        "--onnxruntime",
        action="store_true",
        help="time ONNX Runtime beside the two files, on the CPU; install it and onnx first",
    )
    mode.add_argument(
        "--replay",
        action="store_true",
        help="time both files with and without replay; by default, the models at batch 1",
    )
    mode.add_argument(
        "--backend",
        nargs="*",
        choices=list(CASES),
        metavar="CASE",
        help="time our torch.compile backend beside the plain one, with compile times from empty "
        "caches. By default in all of: inference; graphs, which is inference with "
        f"mode='reduce-overhead' ({', '.join(CASES['graphs'])}); training "
        f"({', '.join(CASES['training'])}); and package, which is AOTInductor's in the driver "
        f"({', '.join(CASES['package'])})",
    )
    cores = len(os.sched_getaffinity(0))
    add(
        "--jobs",
        type=int,
        default=cores,
        metavar="N",
        help="processes that get ready at once (one a core)",
    )
    add("--iters", type=int, metavar="N", help="timed calls of each model (10; with --replay, 50)")
    add("--time-limit", type=float, metavar="SECONDS", help="give up on what is unfinished by then")
    add("--json", type=Path, metavar="FILE", help="also write the figures here, as they come")
    add("--keep", type=Path, metavar="DIR", help="leave the saved models here")
    options = parser.parse_args()
    options.models = options.models or (AT_BATCH_1 if options.replay else MODELS)
    options.iters = options.iters or (50 if options.replay else 10)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not plan(options):
        parser.error("none of these models has one of these cases")
    return options


def main() -> int:
    options = parse_options()
    for number in signal.SIGTERM, signal.SIGHUP:  # Leaves no worker behind.
        signal.signal(number, lambda *_: sys.exit(1))
    # Inductor would start a compiler for every core, in every worker.
    threads = max(1, len(os.sched_getaffinity(0)) // min(options.jobs, len(plan(options))))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(threads))
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

    rows: dict[str, Row] = {name: {} for name in options.models}
    with tempfile.TemporaryDirectory() as options.scratch:
        options.keep = options.keep or Path(options.scratch)
        options.keep.mkdir(parents=True, exist_ok=True)
        shown = None
        with contextlib.closing(results(options)) as finished:
            for name, job, figures in finished:
                rows[name] |= figures
                table = TABLES.get(job, TABLES["torchscript"])
                if table is not shown:
                    print(heading("so far", shown := table), file=sys.stderr)
                print(format_row(name, rows[name], table), file=sys.stderr, flush=True)
                if options.json:
                    options.json.write_text(json.dumps(rows, indent=2) + "\n")

    for title, table in TABLES.items():
        if names := [name for name, job in plan(options) if job == title]:
            print(heading(title if title in CASES else "model", table))
            for name in names:
                print(format_row(name, rows[name], table))
    return int(any(failures(row) for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
