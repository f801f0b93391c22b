"""Linear layers with what a rewrite fuses into them, beside our own separate operators."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F

from .. import measure
from ..measure import Call, Row, Table

# Rows, the input's width, and each layer's.
RESIDUALS = [(12608, 768, [768]), (12608, 3072, [768]), (16384, 384, [384])]
GATES = [(8192, 576, [1536, 1536]), (8192, 2048, [5632, 5632])]
SIBLINGS = [(12608, 768, [768, 768, 768]), (8192, 576, [576, 192, 192])]


def _row(name: str, fused: Call, apart: Call, first: torch.Tensor, exact: torch.Tensor) -> Row:
    ms = measure.time_calls({"ours": fused, "apart": apart}, "cuda")
    return Row(name, measure.routes_of(fused), measure.checked_error(name, first, exact), ms)


def _case(kind: str, rows: int, depth: int, widths: list[int]) -> Row:
    ops = torch.ops.hotops
    x = torch.randn(rows, depth, device="cuda")
    layers = [(x.new_empty(n, depth).normal_(), x.new_empty(n).normal_()) for n in widths]
    flat = [tensor for layer in layers for tensor in layer]
    exact = [F.linear(x.double(), weight.double(), bias.double()) for weight, bias in layers]
    name = f"{kind} {rows}x{depth} -> {' + '.join(map(str, widths))}"

    def apart() -> list[torch.Tensor]:
        return [ops.linear(x, *layer) for layer in layers]

    if kind == "linears":
        first = ops.linears(x, *flat)[0]
        return _row(name, lambda: ops.linears(x, *flat), apart, first, exact[0])
    if kind == "gated_linear":
        first, gated = ops.gated_linear(x, *flat), F.silu(exact[0]) * exact[1]
        return _row(
            name, lambda: ops.gated_linear(x, *flat), lambda: ops.swiglu(*apart()), first, gated
        )

    # Without the epilogue, the norm that follows would add the residual.
    residual = torch.randn(rows, widths[0], device="cuda")
    return _row(
        f"{name}, then layer_norm",
        lambda: ops.layer_norm(ops.linear_add(x, *flat, residual), widths),
        lambda: ops.add_layer_norm(*apart(), residual, widths),
        ops.linear_add(x, *flat, residual),
        exact[0] + residual,
    )


def fused() -> Iterator[Row]:
    for kind, cases in [("linear_add", RESIDUALS), ("gated_linear", GATES), ("linears", SIBLINGS)]:
        for case in cases:
            yield _case(kind, *case)


TABLES = [Table("matmul-fused", lambda _: fused())]
