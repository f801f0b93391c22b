"""Matrix products: their functions and DTensor rules."""

import torch
from torch import Size, Tensor

from ._sharding import PARTIAL, Labels, Strategy, broadcast_labels, split_along, splits, strategies


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """`activation(a @ b + bias)`: "none", "swish", "relu", "gelu", "gelu_tanh" or "gelu_erf"."""
    return torch.ops.hotops.matmul(a, b, bias, activation=activation)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    """`activation(F.linear(x, weight, bias))`, with the activations of `matmul`."""
    return torch.ops.hotops.linear(x, weight, bias, activation=activation)


@splits("matmul")
def _matmul_rule(
    a: Size, b: Size, bias: Size | None = None, activation: str = "none", transposed: bool = False
) -> list[Strategy]:
    b = b[::-1] if transposed else b
    batch = torch.broadcast_shapes(a[:-2], b[:-2])
    rows, columns = a[-2:-1], b[1:][-1:]  # Empty for a vector.
    shape = (*batch, *rows, *columns)
    a_labels: Labels = [*broadcast_labels(a[:-1], (*batch, *rows)), "k"]
    b_labels: Labels = [*broadcast_labels(b[:-2], batch), "k", *[len(shape) - 1] * len(columns)]
    operands = [a_labels, b_labels[::-1] if transposed else b_labels]
    if bias is not None and torch.broadcast_shapes(bias, shape) != shape:
        return strategies([], [[], [], []])

    biases = [] if bias is None else [broadcast_labels(bias, shape)]
    choices = strategies(range(len(shape)), operands + biases)
    if activation == "none":  # Partial sums can be added later only if nothing bends them first.
        choices.append(([PARTIAL], [*split_along("k", operands), *[PARTIAL] * len(biases)]))
    return choices


@splits("linear")
def _linear_rule(
    x: Size, weight: Size, bias: Size | None = None, activation: str = "none"
) -> list[Strategy]:
    return _matmul_rule(x, weight, bias, activation, transposed=True)
