"""Linear layers on the CPU, with what follows them, beside stock's."""

import functools
import random
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import measure
from ..measure import Call, Row, Table

Layer = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # x, weight, bias, and one more tensor.

# What follows the product: our call, and stock's.
EPILOGUES: dict[str, tuple[Layer, Layer]] = {
    "bias": (
        lambda x, w, b, _: torch.ops.hotops.linear(x, w, b),
        lambda x, w, b, _: F.linear(x, w, b),
    ),
    "relu": (
        lambda x, w, b, _: torch.ops.hotops.linear(x, w, b, activation="relu"),
        lambda x, w, b, _: F.relu(F.linear(x, w, b)),
    ),
    "gelu": (
        lambda x, w, b, _: torch.ops.hotops.linear(x, w, b, activation="gelu"),
        lambda x, w, b, _: F.gelu(F.linear(x, w, b)),
    ),
    "residual": (
        lambda x, w, b, residual: torch.ops.hotops.linear_add(x, w, b, residual),
        lambda x, w, b, residual: F.linear(x, w, b) + residual,
    ),
    "swiglu": (
        lambda x, w, b, up: torch.ops.hotops.gated_linear(x, w, b, up, None),
        lambda x, w, b, up: F.silu(F.linear(x, w, b)) * F.linear(x, up),
    ),
}
# M, K, N and the epilogue.
CASES = [
    (2048, 768, 3072, "bias"),
    (2048, 768, 3072, "gelu"),
    (512, 768, 3072, "gelu"),
    (2048, 384, 1536, "gelu"),
    (8192, 384, 1536, "gelu"),
    (2048, 576, 1536, "swiglu"),
    (16384, 768, 768, "residual"),
    (512, 3072, 768, "residual"),
    (128, 768, 3072, "gelu"),
    (16, 768, 3072, "gelu"),
]


def _row(m: int, k: int, n: int, epilogue: str, layouts: str = "nt", force: bool = False) -> Row:
    """`layouts` has n for rows and t for columns, for x and then for the transposed weight."""
    x = torch.randn(m, k) if layouts[0] == "n" else torch.randn(k, m).T
    weight = (torch.randn(k, n).T if layouts[1] == "n" else torch.randn(n, k)) / k**0.5
    other = torch.randn_like(weight) if epilogue == "swiglu" else torch.randn(m, n)
    inputs = x, weight, torch.randn(n), other
    ours, stock = EPILOGUES[epilogue]
    calls: dict[str, Call] = {
        "ours": functools.partial(ours, *inputs),
        "stock": functools.partial(stock, *inputs),
    }
    name = f"{m}x{k} @ {k}x{n} {layouts}, {epilogue}"
    route = measure.routes_of(calls["ours"])
    result, exact = calls["ours"](), stock(*(tensor.double() for tensor in inputs))
    if "matmul/stock" in route:
        error = measure.relative_error(result, exact)
        if force:
            calls["forced"] = functools.partial(measure.forced_on_cpu, calls["ours"])
    else:
        error = measure.checked_error(name, result, exact)
    ms = measure.time_calls(calls, "cpu")
    products = 2 if epilogue == "swiglu" else 1
    return Row(name, route, error, ms, {"GFLOP/s": products * 2 * m * k * n / ms["ours"] / 1e6})


def layers() -> Iterator[Row]:
    """Where a case goes to stock, "forced" shows what our kernel would take."""
    for case in CASES:
        yield _row(*case, force=True)


def sweep() -> Iterator[Row]:
    rng = random.Random(0)
    for number in range(60):
        # Sizes even in their logarithm are mostly too small for our kernel, so most start higher.
        m, n = (round(2 ** rng.uniform(3 if number % 3 == 0 else 9.5, 12.5)) for _ in range(2))
        k = round(2 ** rng.uniform(6.5, 10.5))
        if number % 2 == 0:
            k, n = (-(-size // 32) * 32 for size in (k, n))
        yield _row(m, k, n, rng.choice(list(EPILOGUES)), rng.choice("nnnt") + rng.choice("ntt"))


TABLES = [
    Table("matmul-cpu", lambda _: layers(), needs_gpu=False),
    Table("matmul-cpu-sweep", lambda _: sweep(), needs_gpu=False),
]
