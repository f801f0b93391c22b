"""Element-wise gates: their functions and DTensor rules."""

import torch
from torch import Size, Tensor

from ._sharding import Strategy, broadcasting, splits


def swish(x: Tensor, beta: float = 1.0) -> Tensor:
    """`x * torch.sigmoid(beta * x)`."""
    return torch.ops.hotops.swish(x, beta)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`swish(gate) * up`. The two may be halves of one tensor, which are read in place."""
    return torch.ops.hotops.swiglu(gate, up)


@splits("swish", "_swish_backward", "swiglu")
def _gate_rule(*arguments: Size | float) -> list[Strategy]:
    return broadcasting([shape for shape in arguments if isinstance(shape, Size)])


@splits("_swiglu_backward")
def _two_results_rule(*shapes: Size) -> list[Strategy]:
    return broadcasting(shapes, results=2)
