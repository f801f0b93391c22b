"""How a call is timed, checked and traced."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], Any]

# Each call is repeated for about this long, within these counts.
BUDGET_MS = {"cuda": 30, "cpu": 1500}
FEWEST_RUNS, MOST_RUNS = 3, 200
# The GPU idles this long before a call, so that it never waits for the host inside one.
HEAD_START_CYCLES = 500_000
# Below this traffic, launch and cache count, and the floor is a copy of as many bytes.
LARGE_BYTES = 200e6
# The norm-wise error that a result may have: the promised bound, or one rounding.
BOUNDS = {
    torch.float16: 2.0**-11,
    torch.bfloat16: 2.0**-8,
    torch.float32: 1e-6,
    torch.float64: 1e-12,
}


@dataclass
class Row:
    """One case. `ms` has the median time of "ours" and of each peer."""

    case: str
    route: str
    error: float
    ms: dict[str, float]
    notes: dict[str, float] = field(default_factory=dict)


@functools.cache
def _cache_filler() -> torch.Tensor:
    return torch.zeros(2**26, device="cuda")


def _start(call: Call, device: str) -> Callable[[], float]:
    """Runs a call once, and returns a function that gives its milliseconds."""
    if device == "cpu":
        began = time.perf_counter()
        call()
        elapsed = time.perf_counter() - began
        return lambda: elapsed * 1e3
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(HEAD_START_CYCLES)
    _cache_filler().max()  # Reading empties L2 and leaves nothing in it to be written back.
    start.record()
    call()
    end.record()

    def read() -> float:
        end.synchronize()
        return start.elapsed_time(end)

    return read


def time_calls(calls: Mapping[str, Call], device: str) -> dict[str, float]:
    """Median milliseconds of interleaved runs, after a warm-up."""
    runs = {}
    for name, call in calls.items():
        call()
        # An empty call still costs the head start and a cache flush on the GPU.
        cost = _start(call, device)() + (0.6 if device == "cuda" else 0)
        runs[name] = min(max(int(BUDGET_MS[device] / cost), FEWEST_RUNS), MOST_RUNS)
    rounds = max(runs.values())
    pending: dict[str, list[Callable[[], float]]] = {name: [] for name in calls}
    for number in range(rounds):
        for name, call in calls.items():
            if len(pending[name]) * rounds <= number * runs[name]:
                pending[name].append(_start(call, device))
    return {name: statistics.median(read() for read in reads) for name, reads in pending.items()}


def time_from_python(calls: Mapping[str, Call], repeats: int = 500) -> dict[str, float]:
    """Wall-clock milliseconds per GPU call in a tight loop, so that the host's share counts."""

    def loop(call: Call) -> None:
        for _ in range(repeats):
            call()
        torch.cuda.synchronize()

    loops = {name: functools.partial(loop, call) for name, call in calls.items()}
    rounds = [{name: _start(run, "cpu")() for name, run in loops.items()} for _ in range(7)]
    return {name: statistics.median(r[name] for r in rounds) / repeats for name in calls}


@functools.cache
def copy_ms(traffic: int) -> float:
    source = torch.randint(256, (traffic // 2,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    return time_calls({"copy": lambda: target.copy_(source)}, "cuda")["copy"]


def floor_ms(traffic: int) -> float:
    """The time in which the GPU could read and write this many bytes in all."""
    return copy_ms(traffic) if traffic < LARGE_BYTES else copy_ms(2**33) * traffic / 2**33


def routes_of(call: Call) -> str:
    with profile(activities=[ProfilerActivity.CPU], acc_events=True) as trace:
        call()
    names = (event.name for event in trace.events())
    ours = (name.removeprefix("hotops::") for name in names if name.startswith("hotops::"))
    return " ".join(dict.fromkeys(name for name in ours if "/" in name))


def scratch_bytes(call: Callable[[], torch.Tensor]) -> int:
    """The most GPU memory that a call asks for beyond its result."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = call()
    return torch.cuda.memory_stats()["requested_bytes.all.peak"] - before - result.nbytes


def relative_error(result: torch.Tensor, exact: torch.Tensor) -> float:
    return ((result - exact).norm() / exact.norm().clamp_min(1e-300)).item()


def checked_error(case: str, result: torch.Tensor, exact: torch.Tensor) -> float:
    """The error against float64. A wrong result ends the run, since its time would mean nothing."""
    error = relative_error(result, exact)
    if not error <= BOUNDS.get(result.dtype, 0):
        raise SystemExit(f"{case}: the result is off by {error:.2e}, relative to float64")
    return error


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A fresh torch.compile, specialised to the shapes of its first call."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def shape_text(shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> str:
    suffix = "" if dtype == torch.float32 else " " + str(dtype).removeprefix("torch.")
    return "x".join(map(str, shape)) + suffix
