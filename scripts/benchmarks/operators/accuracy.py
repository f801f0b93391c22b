"""Families of operands that are hard on a split product, and the errors made on them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from .. import measure
from ..measure import Row, Table

Pair = tuple[torch.Tensor, torch.Tensor]
DEPTHS = [128, 1024, 4096, 16384]


def _powers_of_two(line: torch.Tensor, reach: int) -> torch.Tensor:
    """One for each element of `line`."""
    return torch.randint(-reach, reach + 1, line.shape, device=line.device).exp2()


def _one_hot(a: torch.Tensor, b: torch.Tensor) -> Pair:
    return a, (b == b.amax(0)).float()


def _scaled_rows(a: torch.Tensor, b: torch.Tensor) -> Pair:
    return a * _powers_of_two(a[:, :1], 40), b * _powers_of_two(b[0], 40)


def _graded(a: torch.Tensor, b: torch.Tensor) -> Pair:
    grades = _powers_of_two(b[:, 0], 20)
    return a * grades, b / grades[:, None]


# Each makes its operands from two of normal random numbers.
FAMILIES: dict[str, Callable[[torch.Tensor, torch.Tensor], Pair]] = {
    "normal": lambda a, b: (a, b),
    "uniform": lambda a, b: (torch.rand_like(a), torch.rand_like(b)),
    "constant": lambda a, b: (torch.full_like(a, 0.1), torch.full_like(b, 1 / 3)),
    "log-normal": lambda a, b: ((2 * a).exp(), (2 * b).exp()),
    "softmax rows": lambda a, b: ((4 * a).softmax(1), b),
    "softmax columns in b": lambda a, b: (a, (4 * b).softmax(0)),
    "ReLU-sparse": lambda a, b: (a.relu(), b),
    "GELU outputs": lambda a, b: (torch.nn.functional.gelu(3 * a), b),
    "one-hot b": _one_hot,
    "rows scaled by 2^±40": _scaled_rows,
    "K graded by 2^±20": _graded,
}


def operands(family: str, k: int) -> Pair:
    torch.manual_seed(k)
    m, n = (8192, 2048) if k < 1024 else (2048, 1024)
    return FAMILIES[family](torch.randn(m, k, device="cuda"), torch.randn(k, n, device="cuda"))


@dataclass
class Errors:
    norm: float  # ‖c - exact‖ / ‖exact‖
    element: float  # The worst |c - exact| / (|a| @ |b|).


def errors_against(c: torch.Tensor, exact: torch.Tensor, of_magnitudes: torch.Tensor) -> Errors:
    worst = ((c - exact).abs() / of_magnitudes.clamp_min(1e-300)).max().item()
    return Errors(measure.relative_error(c, exact), worst)


def errors(c: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> Errors:
    a, b = a.double(), b.double()
    return errors_against(c, a @ b, a.abs() @ b.abs())


def families() -> Iterator[Row]:
    """The worst errors over all depths, and the times at K = 4096."""
    for family in FAMILIES:
        ours, stock = [], []
        for k in DEPTHS:
            a, b = operands(family, k)
            ours.append(errors(torch.ops.hotops.matmul(a, b), a, b))
            stock.append(errors(a @ b, a, b))
        notes = {
            "stock error": max(e.norm for e in stock),
            "element": max(e.element for e in ours),
            "stock element": max(e.element for e in stock),
        }
        a, b = operands(family, 4096)
        calls = {
            "ours": functools.partial(torch.ops.hotops.matmul, a, b),
            "stock": functools.partial(torch.matmul, a, b),
        }
        yield Row(
            family,
            measure.routes_of(calls["ours"]),
            max(e.norm for e in ours),
            measure.time_calls(calls, "cuda"),
            notes,
        )


def _spiked(value: float, rows: slice) -> Callable[[torch.Tensor, torch.Tensor], Pair]:
    def make(a: torch.Tensor, b: torch.Tensor) -> Pair:
        a[rows, 7] = value
        return a, b

    return make


def repairs() -> Iterator[Row]:
    """Data that is hard on the guard. The error is that of the finite results."""
    cases: list[tuple[str, int, Callable[[torch.Tensor, torch.Tensor], Pair]]] = [
        ("NaN in all rows but one", 2048, _spiked(torch.nan, slice(1, None))),
        ("one infinity", 2048, _spiked(torch.inf, slice(1))),
        ("infinity in every other row", 2048, _spiked(torch.inf, slice(None, None, 2))),
        ("K graded by 2^±20", 2048, _graded),
        ("K graded by 2^±20, K = 256", 256, _graded),
        ("all of a times 2^110", 2048, lambda a, b: (a * 2.0**110, b)),
    ]
    for name, k, make in cases:
        a, b = make(torch.randn(16384, k, device="cuda"), torch.randn(k, 768, device="cuda"))
        ours = functools.partial(torch.ops.hotops.matmul, a, b)
        exact = a.double() @ b.double()
        finite = exact.isfinite()
        torch.testing.assert_close(ours()[~finite], exact[~finite].float(), equal_nan=True)
        error = measure.checked_error(name, ours()[finite], exact[finite])
        calls = {"ours": ours, "stock": functools.partial(torch.matmul, a, b)}
        yield Row(name, measure.routes_of(ours), error, measure.time_calls(calls, "cuda"))


TABLES = [
    Table("matmul-accuracy", lambda _: families()),
    Table("matmul-repairs", lambda _: repairs()),
]
