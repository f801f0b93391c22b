"""Sets the process up, runs the command, and turns its end into a report and an exit status."""

import contextlib
import importlib
import json
import os
import signal
import warnings

import torch

from .atomic_file import AtomicFile
from .console import STDERR, STDOUT, Progress, output_diverted, printable, write
from .errors import InputError, cause
from .optimize import optimize
from .options import Options, parse_options
from .report import Report


def main(words: list[str]) -> int:
    options = None
    try:
        options = parse_options(words)
        report = _run(options)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:  # also out of memory, or a GPU fault that shows late
        if options and options.json:
            failed = {"written": False, "verified": False, "failure": cause(error)}
            write(STDOUT, json.dumps(failed, indent=2) + "\n")
        return _fail(cause(error), 2 if isinstance(error, InputError) else 1)

    text = json.dumps(report.as_json(), indent=2) + "\n" if options.json else report.as_text()
    is_printed = write(STDOUT, text)
    if report.result.failure:
        return _fail(report.refusal(), 1)
    return 0 if is_printed else _fail("cannot write to standard output", 2)


def _fail(message: str, status: int) -> int:
    write(STDERR, f"hotops: {printable(message)}\n")
    return status


def _run(options: Options) -> Report:
    for path in options.inputs + options.load:
        _spare(path, options.output)
    with output_diverted(), Progress() as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Torch warns of its own ways, on every load.
        if options.threads:
            torch.set_num_threads(options.threads)
        for library in options.load:
            _load_library(library, options.output)
        if options.fp32:
            _forbid_tf32()
        with AtomicFile(options.output) as file:
            return optimize(options, file, progress)


def _spare(path: str, output: str) -> None:
    with contextlib.suppress(OSError):
        if os.path.samefile(path, output):
            raise InputError(
                f"{output}: is an input, which writing would destroy; choose another name"
            )


def _load_library(name: str, output: str) -> None:
    try:
        if os.path.isfile(name) or "/" in name or name.endswith(".so"):
            return torch.ops.load_library(name)
        module = importlib.import_module(name)
    except Exception as error:
        raise InputError(f"{name}: cannot load: {cause(error.__cause__ or error)}") from None
    _spare(getattr(module, "__file__", None) or "", output)


def _forbid_tf32() -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    # With these, cuBLAS, cuDNN and oneDNN lower the precision whatever torch asks for.
    for name in "NVIDIA_TF32_OVERRIDE", "ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE":
        os.environ.pop(name, None)
