"""matmul beside cuBLAS in FP32."""

import functools
import math
import random
from collections.abc import Callable, Iterator

import torch

from .. import measure
from ..measure import Call, Row, Table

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
LAYOUTS: dict[str, Callable[..., torch.Tensor]] = {
    "n": lambda *shape: torch.randn(shape, device="cuda"),
    "t": lambda *shape: torch.randn(*shape[:-2], shape[-1], shape[-2], device="cuda").mT,
    "s": lambda *shape: torch.randn(*shape[:-1], shape[-1] + 1, device="cuda")[..., 1:],
    # As attention's heads lie: the last batch dim is inside the rows.
    "h": lambda *shape: torch.randn(
        *shape[:-3], shape[-2], shape[-3], shape[-1], device="cuda"
    ).transpose(-3, -2),
}


def _error(name: str, route: str, result: torch.Tensor, exact: torch.Tensor) -> float:
    if "matmul/stock" in route:  # cuBLAS's own error passes our bound at the largest K.
        return measure.relative_error(result, exact)
    return measure.checked_error(name, result, exact)


def _row(name: str, a: torch.Tensor, b: torch.Tensor, **peers: Call) -> Row:
    ours = functools.partial(torch.ops.hotops.matmul, a, b)
    route = measure.routes_of(ours)
    exact = a.double() @ b.double()
    error = _error(name, route, ours(), exact)
    ms = measure.time_calls({"ours": ours, "stock": lambda: a @ b, **peers}, "cuda")
    notes = {
        "TFLOP/s": 2 * exact.numel() * a.size(-1) / ms["ours"] / 1e9,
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


def _training(name: str, a: torch.Tensor, b: torch.Tensor) -> Row:
    def step(product: Callable[..., torch.Tensor], dtype: torch.dtype) -> Call:
        leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in (a, b)]
        seed = grad.to(dtype)
        return lambda: torch.autograd.grad(product(*leaves), leaves, seed)

    grad = torch.randn_like(a @ b)
    ours = step(torch.ops.hotops.matmul, torch.float32)
    pairs = zip(ours(), step(torch.matmul, torch.float64)(), strict=True)
    route = measure.routes_of(ours)
    error = max(_error(name, route, got, exact) for got, exact in pairs)
    calls = {"ours": ours, "stock": step(torch.matmul, torch.float32)}
    memory = measure.peak_bytes(ours) / measure.peak_bytes(calls["stock"])
    return Row(name, route, error, measure.time_calls(calls, "cuda"), {"memory / stock": memory})


def headline(with_compile: bool) -> Iterator[Row]:
    a = torch.randn(16, 1024, 2048, device="cuda")
    b = torch.randn(2048, 768, device="cuda")
    peers: dict[str, Call] = {}
    if with_compile:
        from ..triton_peer import tf32x3

        measure.checked_error("tf32x3", tf32x3(a, b), a.double() @ b.double())
        peers["tf32x3"] = functools.partial(tf32x3, a, b)
        peers["compile"] = functools.partial(measure.compiled(torch.matmul), a, b)
    yield _row("16x1024x2048 @ 2048x768", a, b, **peers)
    yield _fused(a, b)
    yield _training("forward and backward", a, b)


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


def _product_text(a: torch.Tensor, b: torch.Tensor) -> str:
    return f"{measure.shape_text(a.shape)} @ {measure.shape_text(b.shape)}"


def batched() -> Iterator[Row]:
    plain, heads = LAYOUTS["n"], LAYOUTS["h"]
    for a, b, note in [
        (plain(8, 2048, 1024), plain(8, 1024, 2048), ""),
        (plain(64, 512, 512), plain(64, 512, 512), ""),
        (plain(384, 256, 64), plain(384, 64, 256), ""),
        (plain(2048, 1024), plain(8, 1024, 2048), ""),
        (heads(8, 16, 1024, 128), heads(8, 16, 1024, 128).mT, " q @ k.mT"),
    ]:
        name = _product_text(a, b) + note
        yield _row(name, a, b)
        yield _training(f"{name} and backward", a, b)


def batched_sweep() -> Iterator[Row]:
    """One case in four shares its left operand, and one in four has two batch dims."""
    rng = random.Random(0)
    for number in range(60):
        m, k, n = (round(2 ** rng.uniform(2 if number % 3 == 0 else 6, 11.5)) for _ in range(3))
        if number % 2 == 0:
            m, k, n = (math.ceil(size / 8) * 8 for size in (m, k, n))
        most = min(2**27 // max(m * k, k * n, m * n), 1024)
        count = round(2 ** rng.uniform(1, math.log2(most)))
        kind = rng.choice(["plain", "plain", "shared", "heads"])
        batch = (math.ceil(count / 4), 4) if kind == "heads" else (count,)
        layouts = "".join(rng.choices("nhht" if kind == "heads" else "nntts", k=2))
        a = LAYOUTS[layouts[0]](*(() if kind == "shared" else batch), m, k)
        b = LAYOUTS[layouts[1]](*batch, k, n)
        yield _row(f"{_product_text(a, b)} {layouts}", a, b)


TABLES = [
    Table("matmul", headline),
    Table("matmul-shapes", lambda _: shapes()),
    Table("matmul-sweep", lambda _: sweep()),
    Table("matmul-batched", lambda _: batched()),
    Table("matmul-batched-sweep", lambda _: batched_sweep()),
]
