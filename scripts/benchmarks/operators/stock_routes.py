"""Calls that our operators hand to stock, beside the stock expression, in each grad mode.

They are timed by the wall clock, since what we add is the host's time, and from two callers. In
TorchScript both sides are called alike. From Python, `torch.ops` takes longer to reach any operator
than the bindings of `torch.matmul` and its kind do.
"""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from .. import measure
from ..measure import Call, Row, Table

Function = Callable[..., torch.Tensor]

# A stock route may be this much slower, or this many microseconds, whichever is more.
ALLOWED_SHARE, ALLOWED_MICROSECONDS = 0.05, 3

# Each gives the values of a contiguous tensor in other strides.
LAYOUTS: dict[str, Function] = {
    "plain": lambda x: x,
    "columns": lambda x: x.mT.contiguous().mT,
    "swapped": lambda x: x.transpose(-3, -2).contiguous().transpose(-3, -2) if x.dim() > 2 else x,
    "sliced": lambda x: F.pad(x, (0, 4))[..., :-4],
}
MODES: dict[str, Callable[[], contextlib.AbstractContextManager[Any]]] = {
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "forward": torch.enable_grad,
    "backward": torch.enable_grad,
}


def _operator(name: str) -> Function:
    return getattr(torch.ops.hotops, name)


@dataclass
class Case:
    name: str
    stock: Function
    shapes: list[tuple[int, ...]]
    layouts: list[str]  # For each input, and then for the gradient.
    trained: list[bool]
    mode: str
    dtype: torch.dtype = torch.float32
    options: tuple[Any, ...] = ()

    def __str__(self) -> str:
        inputs = zip(self.shapes, self.layouts, self.trained, strict=False)
        words = [f"{measure.shape_text(s)} {layout}" + "*" * grad for s, layout, grad in inputs]
        mode = self.mode + f" {self.layouts[-1]}" * (self.mode == "backward")
        return f"{self.name}({', '.join(words)}) {str(self.dtype).removeprefix('torch.')} {mode}"

    def calls(self, device: str, traced: bool = False) -> dict[str, Call]:
        """Ours and stock's, to be run inside `MODES[self.mode]`."""

        def make(shape: tuple[int, ...], layout: str) -> torch.Tensor:
            x = torch.randn(shape, device=device, dtype=self.dtype)
            return (LAYOUTS[layout](x) if x.dim() > 1 else x).detach()

        inputs = [make(*pair) for pair in zip(self.shapes, self.layouts, strict=False)]
        arguments = (*inputs, *self.options)
        grad = make(self.stock(*arguments).shape, self.layouts[-1])
        leaves = [
            x.requires_grad_() for x, wanted in zip(inputs, self.trained, strict=True) if wanted
        ]

        def bound(function: Function) -> Call:
            call = functools.partial(function, *arguments)
            if traced:
                script = torch.jit.trace(
                    lambda *tensors: function(*tensors, *self.options), inputs, check_trace=False
                )
                call = functools.partial(script, *inputs)
            if self.mode == "backward" and leaves:
                return lambda: torch.autograd.grad(call(), leaves, grad)
            return call

        return {"ours": bound(_operator(self.name)), "stock": bound(self.stock)}


def products(m: int, k: int, n: int, batch: int) -> list[tuple[str, Function, list[Any]]]:
    """Each way in which stock's products treat their operands' dims."""
    return [
        ("linear", F.linear, [(m, k), (n, k), (n,)]),
        ("linear", F.linear, [(m, batch, k), (n, k), (n,)]),
        ("linear", F.linear, [(batch, m, k), (n, k)]),
        ("matmul", torch.matmul, [(m, k), (k, n)]),
        ("matmul", torch.matmul, [(batch, m, k), (k, n)]),
        ("matmul", torch.matmul, [(m, k), (batch, k, n)]),
        ("matmul", torch.matmul, [(batch, m, k), (batch, k, n)]),
        ("matmul", torch.matmul, [(batch, m, k), (1, k, n)]),
        ("matmul", torch.matmul, [(1, m, k), (batch, k, n)]),
        ("matmul", torch.matmul, [(2, batch, m, k), (2, batch, k, n)]),
        ("matmul", torch.matmul, [(2, batch, m, k), (2, 1, k, n)]),
    ]


def _others(m: int, n: int) -> list[tuple[str, Function, list[Any], tuple[int, ...]]]:
    """The scans and gates leave complex numbers to stock."""
    return [
        ("cumsum", torch.cumsum, [(m, n)], (1,)),
        ("masked_cumsum", lambda x, mask, dim: (x * mask).cumsum(dim), [(m, n), (n,)], (0,)),
        ("swish", lambda x: x * x.sigmoid(), [(m, n)], ()),
        ("swiglu", lambda gate, up: gate * gate.sigmoid() * up, [(m, n), (m, n)], ()),
    ]


def _norms(m: int, n: int) -> list[tuple[str, Function, list[Any], tuple[Any, ...]]]:
    """They leave float64 to stock."""
    return [
        ("layer_norm", torch.layer_norm, [(m, n)], ([n],)),
        ("rms_norm", torch.rms_norm, [(m, n)], ([n],)),
    ]


def _random_case(rng: random.Random, device: str) -> Case:
    m, k, n = (round(2 ** rng.uniform(3, 9.5)) for _ in range(3))
    kind = rng.random()
    if kind < 0.7:
        name, stock, shapes = rng.choice(products(m, k, n, batch=rng.choice([2, 4, 8])))
        dtype = rng.choice([torch.float32, torch.bfloat16] if device == "cuda" else [torch.float32])
        options: tuple[Any, ...] = ()
    elif kind < 0.8:
        name, stock, shapes, options = rng.choice(_norms(m, n))
        dtype = torch.float64
    else:
        name, stock, shapes, options = rng.choice(_others(m, n))
        dtype = torch.complex64
    layouts = rng.choices([*LAYOUTS, "plain"], k=len(shapes) + 1)
    trained = [rng.random() < 0.7 for _ in shapes]
    return Case(name, stock, shapes, layouts, trained, rng.choice(list(MODES)), dtype, options)


def _excess(ms: dict[str, float]) -> float:
    return 1e3 * (ms["ours"] - ms["stock"])


def _is_slow(ms: dict[str, float]) -> bool:
    return _excess(ms) > max(ALLOWED_SHARE * 1e3 * ms["stock"], ALLOWED_MICROSECONDS)


def _timed(case: Case, device: str, traced: bool) -> dict[str, float]:
    """A case that seems slow is timed again for longer, and that time stands."""
    calls = case.calls(device, traced)
    with MODES[case.mode](), torch.jit.optimized_execution(False):
        once = max(measure.time_from_python(calls, device, repeats=2, rounds=3).values())
        timed = functools.partial(measure.time_from_python, calls, device, max(1, round(1 / once)))
        ms = timed(rounds=11)
        return timed(rounds=51) if _is_slow(ms) else ms


def _checked(case: Case, device: str, ms: dict[str, float], from_python: dict[str, float]) -> Row:
    calls = case.calls(device)
    with MODES[case.mode]():
        route = measure.routes_of(calls["ours"]) or "stock"
        ours, stock = (torch.cat([y.flatten() for y in _listed(c())]) for c in calls.values())
    notes = {"µs over": _excess(ms), "too slow": float(_is_slow(ms))}
    notes |= {"from Python": _excess(from_python), "too slow there": float(_is_slow(from_python))}
    return Row(f"{device} {case}", route, measure.relative_error(ours, stock), ms, notes)


def _listed(results: torch.Tensor | tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def sweep() -> Iterator[Row]:
    """A star marks an input that requires a gradient. The error is the difference from stock."""
    rng = random.Random(0)
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    cases = [(_random_case(rng, device), device) for device in devices for _ in range(100)]
    # All are timed before the profiler is first used.
    times = [(_timed(*case, traced=True), _timed(*case, traced=False)) for case in cases]
    checked = (_checked(*case, *ms) for case, ms in zip(cases, times, strict=True))
    rows = [row for row in checked if row.route.endswith("stock") and " " not in row.route]
    yield from rows
    slow = [sum(row.notes[name] for row in rows) for name in ("too slow", "too slow there")]
    print(
        f"  = of {len(rows)}, slower by over {ALLOWED_SHARE:.0%} and {ALLOWED_MICROSECONDS} µs:"
        f" {slow[0]:.0f} in TorchScript, {slow[1]:.0f} from Python"
    )


TABLES = [Table("stock-routes", lambda _: sweep(), needs_gpu=False, wall_clock=True)]
