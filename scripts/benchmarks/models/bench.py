"""Times FP32 models as traced, after `hotops optimize`, with TF32 allowed, and under torch.compile.

Getting a model ready takes far longer than timing it, so many get ready at once, in a process each.
While one is timed, the others are suspended. A failure or a time limit loses no other figures.
A name that ends in -eager has its attention written out, and one that ends in -1 a batch of one.
"""

import argparse
import contextlib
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

MODELS = [
    *["bert", "bert-eager", "minilm", "gpt2", "smollm2", "t5", "whisper", "wav2vec2", "vit"],
    *["swin", "convnext", "encoder", "resnet", "efficientnet", "pipeline"],
    *["bert-1", "minilm-1", "smollm2-1", "vit-1", "resnet-1"],
]
ON_REQUEST = [f"{name}-eager" for name in ("gpt2", "smollm2", "t5", "whisper", "vit")]
COLUMNS = [
    *["original ms", "optimized ms", "speed-up", "TF32 ms", "over TF32"],
    *["compile ms", "over compile", "error", "TF32 error"],
]
READY = "ready"

Row = dict[str, Any]


def work(name: str, job: str, options: argparse.Namespace, pipe: Connection) -> None:
    def wait_for_turn() -> None:
        pipe.send(READY)
        pipe.recv()

    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Standard output is the table's alone.
    try:
        from . import jobs  # The parent forks, so it must not have loaded torch.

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


def results(options: argparse.Namespace) -> Generator[tuple[str, Row], None, None]:
    """Each job's model and figures, as they come."""
    start = time.monotonic()

    def time_left() -> float | None:
        return options.time_limit and max(0.0, start + options.time_limit - time.monotonic())

    jobs = ["torchscript"] if options.no_compile else ["torchscript", "compiled"]
    waiting = [(name, job) for job in jobs for name in options.models]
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
                for other in others:
                    other.signal(signal.SIGSTOP)
                worker.pipe.send(READY)
                message = worker.receive(time_left())
                for other in others:
                    other.signal(signal.SIGCONT)
            worker.end()
            workers = others
            print(
                f"[{time.monotonic() - start:.0f} s] {worker.name}: {worker.job}", file=sys.stderr
            )
            yield worker.name, message
    finally:
        for worker in workers:
            worker.end()


def format_line(name: str, cells: list[str]) -> str:
    return name.ljust(14) + "".join(cell.rjust(13) for cell in cells)


def format_row(name: str, row: Row) -> str:
    def figure(key: str, form: str = ".2f") -> str:
        return format(row[key], form) if key in row else "-"

    def ratio(key: str) -> str:
        return (
            f"{row[key] / row['optimized_ms']:.2f}x" if {key, "optimized_ms"} <= set(row) else "-"
        )

    cells = [figure("original_ms"), figure("optimized_ms"), ratio("original_ms")]
    cells += [figure("tf32_ms"), ratio("tf32_ms"), figure("compiled_ms"), ratio("compiled_ms")]
    cells += [figure("relative_error", ".1e"), figure("tf32_relative_error", ".1e")]
    return format_line(name, cells) + "".join(f"  {key}: {row[key]}" for key in failures(row))


def failures(row: Row) -> list[str]:
    return [key for key in row if key.endswith("_failure")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench-models", description=__doc__)
    add = parser.add_argument
    add(
        "--models",
        nargs="+",
        choices=MODELS + ON_REQUEST,
        default=MODELS,
        metavar="NAME",
        help=f"by default {', '.join(MODELS)}; also {', '.join(ON_REQUEST)}",
    )
    add("--device", help="by default CUDA, where there is one")
    add("--small", action="store_true", help="one layer and a small batch, to try it on a CPU")
    add("--no-compile", action="store_true", help="leave torch.compile out")
    cores = len(os.sched_getaffinity(0))
    add(
        "--jobs",
        type=int,
        default=cores,
        metavar="N",
        help="processes that get ready at once (one a core)",
    )
    add("--iters", type=int, default=10, metavar="N", help="timed calls of each model (10)")
    add("--time-limit", type=float, metavar="SECONDS", help="give up on what is unfinished by then")
    add("--json", type=Path, metavar="FILE", help="also write the figures here, as they come")
    add("--keep", type=Path, metavar="DIR", help="leave the saved models here")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    for number in signal.SIGTERM, signal.SIGHUP:  # Leaves no worker behind.
        signal.signal(number, lambda *_: sys.exit(1))
    # Inductor would start a compiler for every core, in every worker.
    threads = max(1, len(os.sched_getaffinity(0)) // min(options.jobs, len(options.models)))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(threads))
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")

    rows: dict[str, Row] = {name: {} for name in options.models}
    with tempfile.TemporaryDirectory() as scratch:
        options.keep = options.keep or Path(scratch)
        options.keep.mkdir(parents=True, exist_ok=True)
        print(format_line("so far", COLUMNS), file=sys.stderr, flush=True)
        with contextlib.closing(results(options)) as finished:
            for name, figures in finished:
                rows[name] |= figures
                print(format_row(name, rows[name]), file=sys.stderr, flush=True)
                if options.json:
                    options.json.write_text(json.dumps(rows, indent=2) + "\n")

    print(format_line("model", COLUMNS))
    for name, row in rows.items():
        print(format_row(name, row))
    return int(any(failures(row) for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
