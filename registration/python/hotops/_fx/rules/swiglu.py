"""swish(gate) * up becomes swiglu, and takes in two linear layers of one input."""

import torch
from torch import Tensor

from ..engine import FLOATS, FP32, Rule, WithInductor, matching
from ..nodes import same_kind
from ..patterns import Pattern, argument, either, op, tensor, times
from .swish import swish_of

ops = torch.ops.hotops


def _swiglu_of(gate: Pattern, up: Pattern) -> Pattern:
    return either(op("hotops.swiglu", gate, up), times(swish_of(gate), up))


def _gated_linear(
    x: Tensor, gate: Tensor, gate_bias: Tensor | None, up: Tensor, up_bias: Tensor | None
) -> Tensor | None:
    return ops.gated_linear(x, gate, gate_bias, up, up_bias) if same_kind(gate, up) else None


_x = tensor("x")
_layers = [op("hotops.linear", _x, tensor(n), argument(f"{n}_bias")) for n in ("gate", "up")]
RULES = [
    Rule(
        "swiglu",
        "two linears before a swiglu",
        matching(_swiglu_of(*_layers), _gated_linear),
        FP32,
        WithInductor.WITHOUT_GRADIENTS,
    ),
    Rule(
        "swiglu",
        "swish(gate) * up",
        matching(times(swish_of(tensor("gate")), tensor("up")), ops.swiglu),
        (*FLOATS, torch.float64),
    ),
]
