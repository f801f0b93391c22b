"""Times and profiles calls by the driver's own code, in graphs/driver/python_entries.cpp."""

import ctypes
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .._library import library_path
from .errors import ModelError

Call = Callable[[], object]
_Step = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int)


@dataclass
class Measurement:
    fields: dict[str, Any]
    """Its part of the JSON report."""
    text: str
    """Its lines of the text report."""
    notes: list[str]


def time_calls(before: Call, after: Call, device: torch.device, iters: int | None) -> Measurement:
    def step(number: int) -> None:
        (before, after)[number]()

    return _measure("hotops_time", step, device, ctypes.c_int64(iters or 0))


def find_reach(
    prepare: Callable[[int], Call], sets: int, device: torch.device, operators: list[str]
) -> Measurement:
    """Profiles the call that `prepare` gives for each set. `operators` are ours in the model."""
    prepared: list[Call] = []

    def step(number: int) -> None:
        if number % 2 == 0:
            prepared.clear()  # One copy of the model at a time.
            prepared.append(prepare(number // 2))
        else:
            prepared[0]()

    if not torch.cuda.is_available():  # The profiler of a CUDA torch would log an error.
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    names = json.dumps(operators).encode()
    return _measure("hotops_reach", step, device, ctypes.c_int64(sets), names)


def _measure(
    name: str, step: Callable[[int], None], device: torch.device, *arguments: object
) -> Measurement:
    raised: list[BaseException] = []

    def guarded(number: int) -> bool:
        try:
            step(number)
        except BaseException as error:  # It cannot pass through C++.
            raised.append(error)
        return not raised

    entry = ctypes.CDLL(str(Path(library_path).with_name("libhotops_graphs.so")))[name]
    entry.restype = ctypes.c_char_p
    answer = json.loads(entry(_Step(guarded), str(device).encode(), *arguments))
    if raised:
        raise raised[0]
    if "failure" in answer:
        raise ModelError(answer["failure"])
    return Measurement(**answer)
