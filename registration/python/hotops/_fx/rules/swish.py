"""x * sigmoid(beta * x) becomes swish. A lone `silu` is one kernel already, and stays."""

import torch
from torch import Tensor

from ..engine import FLOATS, Rule, matching
from ..patterns import Pattern, either, number, op, tensor, times

ops = torch.ops.hotops

_LARGEST_BETA = (
    65504  # That of fp16. A larger one can overflow in one precision and not in another.
)


def swish_of(x: Pattern) -> Pattern:
    """With a beta of 1, however it is spelled."""
    return either(op("silu", x), op("hotops.swish", x), times(x, op("sigmoid", x)))


def _build(x: Tensor, beta: float = 1.0) -> Tensor | None:
    return ops.swish(x, float(beta)) if abs(beta) <= _LARGEST_BETA else None


_x = tensor("x")
RULES = [
    Rule("swish", name, matching(times(_x, op("sigmoid", inner)), _build), (*FLOATS, torch.float64))
    for name, inner in [
        ("x * sigmoid(x)", _x),
        ("x * sigmoid(beta * x)", times(_x, number(name="beta"))),
    ]
]
