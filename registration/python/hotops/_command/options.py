"""The command line."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import torch

from .._fx import PASSES
from .._library import __version__
from .errors import InputError, listing

FILES_TAKEN = (
    "This command takes programs from torch.export.save. The `hotops` command optimizes "
    "TorchScript files, and runs those and the packages that --compile writes."
)


@dataclass
class Options:
    model: str
    output: str
    compile: bool
    inputs: list[str]
    ignore: list[str]
    only: list[str] | None
    skip: list[str] | None
    rtol: float | None
    atol: float | None
    iters: int | None
    device: torch.device | None
    fp32: bool
    seed: int
    threads: int | None
    load: list[str]
    json: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'")


def parse_options(words: list[str]) -> Options:
    """Exits after --help and --version."""
    top = _Parser(prog="python -m hotops", epilog=FILES_TAKEN, allow_abbrev=False)
    version = f"hotops {__version__} (torch {torch.__version__})"
    top.add_argument("--version", action="version", version=version)
    purpose = "Rewrite an exported program to our operators, and verify it"
    command = top.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "optimize", help=purpose, description=purpose, epilog=FILES_TAKEN, allow_abbrev=False
    )
    add = command.add_argument

    def add_list(flag: str, metavar: str, text: str) -> None:
        add(flag, action="append", default=[], metavar=metavar, help=text)

    add("model", metavar="MODEL", help="A program from torch.export.save")
    add("-o", "--output", required=True, metavar="MODEL", help="The model to write")
    add("--compile", action="store_true", help="Write an AOTInductor package, which C++ can run")
    add_list("--inputs", "FILE", "One more set of arguments: a torch.save, .npy or .npz file")
    add_list("--ignore", "OUTPUT", "Leave this out of the comparison")
    for flag, text in ("--only", "Run only this pass"), ("--skip", "Leave this pass out"):
        add(flag, action="extend", type=_passes, metavar="PASS", help=f"{text}: {listing(PASSES)}")
    add("--rtol", type=_tolerance, metavar="X", help="Relative tolerance (2e-5 for float32)")
    add("--atol", type=_tolerance, metavar="X", help="Absolute tolerance (0)")
    add(
        "--iters",
        type=_integer(0, 2**31 - 1),
        metavar="N",
        help="Timed calls (about a second's worth); 0 for none",
    )
    add("--device", type=_device, help="Move the program to cpu, cuda or cuda:N")
    add("--fp32", action="store_true", help="Forbid TF32, whatever the environment says")
    add("--seed", type=_integer(0, 2**63 - 1), default=0, metavar="N", help="Seeds the model (0)")
    add("--threads", type=_integer(1, 4096), metavar="N", help="CPU threads")
    add_list("--load", "LIBRARY", "Load a library of operators, or import a Python module")
    add("--json", action="store_true", help="Print JSON")
    options, extra = top.parse_known_args(words)
    if extra:
        advice = "" if extra[0].startswith("-") else "; give arguments with --inputs FILE"
        command.error(f"unrecognized arguments: {' '.join(extra)}{advice}")
    return Options(**vars(options))


def _passes(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in PASSES]:
        raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {listing(PASSES)}")
    return names


def _tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("must be a number, 0 or more")


def _integer(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"must be an integer from {least} to {most}")
        return int(text)

    return parse


def _device(text: str) -> torch.device:
    devices = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    name = "cuda:0" if text == "cuda" else text
    if name not in devices:
        raise argparse.ArgumentTypeError(
            f"there is no device '{text}'; this process has {listing(devices)}"
        )
    return torch.device(name)
