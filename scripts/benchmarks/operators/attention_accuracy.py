"""Families of data that are hard on attention, and the errors made on them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .. import measure
from ..measure import Row, Table

Triple = tuple[Tensor, Tensor, Tensor]
RESULTS = ("result", "dq", "dk", "dv")


def heads(batch: int, count: int, length: int, size: int) -> Tensor:
    """Normal numbers, as a view of (batch, length, heads, size)."""
    return torch.randn(batch, length, count, size, device="cuda").transpose(1, 2)


def _octaves(reach: int, *shape: int) -> Tensor:
    return torch.randint(-reach, reach + 1, shape, device="cuda").exp2()


def _with_outliers(x: Tensor) -> Tensor:
    x[..., 3] *= 1e4
    return x


def _graded(q: Tensor, k: Tensor, v: Tensor) -> Triple:
    grades = _octaves(20, q.size(-1))
    return q * grades, k / grades, v


# Each makes q, k and v from normal random numbers.
FAMILIES: dict[str, Callable[[Tensor, Tensor, Tensor], Triple]] = {
    "normal": lambda q, k, v: (q, k, v),
    "uniform": lambda q, k, v: (torch.rand_like(q), torch.rand_like(k), torch.rand_like(v)),
    "scores times 4": lambda q, k, v: (4 * q, k, v),
    "scores times 100": lambda q, k, v: (100 * q, k, v),
    "v offset by 1": lambda q, k, v: (q, k, v + 1),
    "k and v offset by 10": lambda q, k, v: (q, k + 10, v + 10),
    "a channel of q times 10^4": lambda q, k, v: (_with_outliers(q), k, v),
    "a channel of k times 10^4": lambda q, k, v: (q, _with_outliers(k), v),
    "a channel of v times 10^4": lambda q, k, v: (q, k, _with_outliers(v)),
    "rows of v scaled by 2^±20": lambda q, k, v: (q, k, v * _octaves(20, v.size(-2), 1)),
    "q and k graded by 2^±20": _graded,
}


def math_attention(*inputs: Tensor | None, **options: Any) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(*inputs, **options)  # type: ignore[arg-type]


def contenders() -> dict[str, Callable[..., Tensor]]:
    return {"ours": torch.ops.hotops.attention, "stock": F.scaled_dot_product_attention}


def with_gradients(
    attention: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    grad: Tensor,
    dtype: torch.dtype = torch.float32,
    **options: Any,
) -> list[Tensor]:
    """The RESULTS for q, k, v and perhaps a mask."""
    cast = [x.detach().to(dtype) if x.is_floating_point() else x for x in inputs]
    leaves = [x.requires_grad_() for x in cast[:3]]
    result = attention(*cast, **options)
    return [result.detach(), *torch.autograd.grad(result, leaves, grad.to(dtype))]


def head_errors(result: Tensor, exact: Tensor) -> Tensor:
    """For each (batch, head), relative in norm."""
    error, size = (torch.linalg.matrix_norm(x) for x in (result - exact, exact))
    return error / size.clamp_min(1e-300)


def errors(
    attention: Callable[..., Tensor], inputs: Sequence[Tensor], **options: Any
) -> dict[str, tuple[Tensor, Tensor]]:
    """For each of the RESULTS, the heads' errors and those of stock's math backend in FP32."""
    grad = torch.randn_like(math_attention(*inputs, **options))
    ours = with_gradients(attention, inputs, grad, **options)
    stock = with_gradients(math_attention, inputs, grad, **options)
    exact = with_gradients(math_attention, inputs, grad, torch.float64, **options)
    return {
        name: (head_errors(a, c), head_errors(b, c))
        for name, a, b, c in zip(RESULTS, ours, stock, exact, strict=True)
    }


def share_of_bound(own: Tensor, of_stock: Tensor) -> float:
    """How much of the promised bound the worst head uses up."""
    return (own / (3 * of_stock).clamp_min(1e-6)).max().item()


def backward_call(attention: Callable[..., Tensor], *inputs: Any, **options: Any) -> measure.Call:
    leaves = [x.detach().requires_grad_() for x in inputs[:3]]
    result = attention(*leaves, *inputs[3:], **options)
    grad = torch.randn_like(result)
    return lambda: torch.autograd.grad(result, leaves, grad, retain_graph=True)


def families() -> Iterator[Row]:
    """4 x 8 x 1024 x 64. Errors are those of the worst head."""
    calls = contenders()
    for name, family in FAMILIES.items():
        inputs = family(*(heads(4, 8, 1024, 64) for _ in range(3)))
        found = errors(calls["ours"], inputs)
        forward = {who: functools.partial(call, *inputs) for who, call in calls.items()}
        backward = {who: backward_call(call, *inputs) for who, call in calls.items()}
        backward_ms = measure.time_calls(backward, "cuda")
        notes = {
            "stock error": found["result"][1].max().item(),
            "gradients": max(found[name][0].max().item() for name in RESULTS[1:]),
            "stock gradients": max(found[name][1].max().item() for name in RESULTS[1:]),
            "share of bound": max(share_of_bound(*pair) for pair in found.values()),
            "backward speed-up": backward_ms["stock"] / backward_ms["ours"],
        }
        route, error = measure.routes_of(forward["ours"]), found["result"][0].max().item()
        yield Row(name, route, error, measure.time_calls(forward, "cuda"), notes)


TABLES = [Table("attention-accuracy", lambda _: families())]
