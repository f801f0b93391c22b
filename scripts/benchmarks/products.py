"""matmul beside cuBLAS in FP32."""

import functools
import math
import random
from collections.abc import Callable, Iterator

import torch

from . import measure
from .measure import Call, Row

# M, K and N.
SHAPES = [
    (4096, 4096, 4096),
    (8192, 768, 3072),
    (8192, 3072, 768),
    (2048, 16384, 768),
    (4096, 768, 50257),
    (512, 4096, 4096),
    (128, 4096, 4096),
    (1000, 1001, 1003),
    (8, 4096, 4096),
]
LAYOUTS: dict[str, Callable[[int, int], torch.Tensor]] = {
    "n": lambda rows, columns: torch.randn(rows, columns, device="cuda"),
    "t": lambda rows, columns: torch.randn(columns, rows, device="cuda").t(),
    "s": lambda rows, columns: torch.randn(rows, columns + 1, device="cuda")[:, 1:],
}


def _row(name: str, a: torch.Tensor, b: torch.Tensor, **peers: Call) -> Row:
    ours = functools.partial(torch.ops.hotops.matmul, a, b)
    route = measure.routes_of(ours)
    exact = a.double() @ b.double()
    # cuBLAS's own error passes our bound at the largest K.
    stock_route = route == "matmul/stock"
    error = (
        measure.relative_error(ours(), exact)
        if stock_route
        else measure.checked_error(name, ours(), exact)
    )
    ms = measure.time_calls({"ours": ours, "stock": lambda: a @ b, **peers}, "cuda")
    notes = {
        "TFLOP/s": 2 * a.numel() * b.size(1) / ms["ours"] / 1e9,
        "scratch %": 100 * measure.scratch_bytes(ours) / (a.nbytes + b.nbytes),
    }
    return Row(name, route, error, ms, notes)


def _fused(a: torch.Tensor, b: torch.Tensor) -> Row:
    def stock(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        y = a @ b + bias
        return y * torch.sigmoid(y)

    name = "with bias and swish"
    bias = torch.randn_like(b[0])
    ours = functools.partial(torch.ops.hotops.matmul, a, b, bias, activation="swish")
    error = measure.checked_error(name, ours(), stock(a.double(), b.double(), bias.double()))
    calls: dict[str, Call] = {
        "ours": ours,
        "stock": lambda: stock(a, b, bias),
        "plain": lambda: torch.ops.hotops.matmul(a, b),
    }
    return Row(name, measure.routes_of(ours), error, measure.time_calls(calls, "cuda"))


def _training(a: torch.Tensor, b: torch.Tensor) -> Row:
    def step(product: Callable[..., torch.Tensor], dtype: torch.dtype) -> Call:
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in (a, b)]
        seed = grad.to(dtype)
        return lambda: torch.autograd.grad(product(*leaves), leaves, seed)

    name = "forward and backward"
    grad = torch.randn_like(a @ b)
    ours = step(torch.ops.hotops.matmul, torch.float32)
    pairs = zip(ours(), step(torch.matmul, torch.float64)(), strict=True)
    error = max(measure.checked_error(name, got, exact) for got, exact in pairs)
    ms = measure.time_calls({"ours": ours, "stock": step(torch.matmul, torch.float32)}, "cuda")
    return Row(name, measure.routes_of(ours), error, ms)


def headline(with_compile: bool) -> Iterator[Row]:
    a = torch.randn(16, 1024, 2048, device="cuda")
    b = torch.randn(2048, 768, device="cuda")
    peers: dict[str, Call] = {}
    if with_compile:
        from .triton_peer import tf32x3

        measure.checked_error("tf32x3", tf32x3(a, b), a.double() @ b.double())
        peers["tf32x3"] = functools.partial(tf32x3, a, b)
        peers["compile"] = functools.partial(measure.compiled(torch.matmul), a, b)
    yield _row("16x1024x2048 @ 2048x768", a, b, **peers)
    yield _fused(a, b)
    yield _training(a, b)


def _random(m: int, k: int, n: int, layouts: str = "nn") -> Row:
    name = f"{m}x{k} @ {k}x{n}" + ("" if layouts == "nn" else f" {layouts}")
    return _row(name, LAYOUTS[layouts[0]](m, k), LAYOUTS[layouts[1]](k, n))


def shapes() -> Iterator[Row]:
    for shape in SHAPES:
        yield _random(*shape)


def sweep() -> Iterator[Row]:
    """Layouts are n for plain, t for transposed and s for sliced off alignment."""
    rng = random.Random(0)
    for number in range(100):
        # Sizes even in their logarithm are mostly tiny, so most cases start higher.
        lowest = 0 if number % 3 == 0 else 7
        sizes = [round(2 ** rng.uniform(lowest, 14)) for _ in range(3)]
        if number % 2 == 0:
            sizes = [math.ceil(size / 8) * 8 for size in sizes]
        m, k, n = sizes
        yield _random(m, k, n, rng.choice("nntts") + rng.choice("nntts"))
