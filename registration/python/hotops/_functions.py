"""The six operators. Options are not keyword-only, since TorchScript could not compile that."""

import torch
from torch import Tensor


def cumsum(
    x: Tensor,
    dim: int,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
) -> Tensor:
    """`torch.cumsum(x, dim, dtype=dtype)`.

    `reverse` sums from the far end, and `exclusive` leaves the element itself out.
    """
    return torch.ops.hotops.cumsum(x, dim, dtype=dtype, reverse=reverse, exclusive=exclusive)


def masked_cumsum(
    x: Tensor,
    mask: Tensor,
    dim: int,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    drop_masked: bool = False,
) -> Tensor:
    """`cumsum(x * mask, dim, ...)`, where `dim` refers to the broadcast shape.

    `drop_masked` sums `x.masked_fill(mask == 0, 0)` instead, so that NaN padding cannot spread.
    """
    return torch.ops.hotops.masked_cumsum(
        x, mask, dim, dtype=dtype, reverse=reverse, exclusive=exclusive, drop_masked=drop_masked
    )


def swish(x: Tensor, beta: float = 1.0) -> Tensor:
    """`x * torch.sigmoid(beta * x)`."""
    return torch.ops.hotops.swish(x, beta)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`swish(gate) * up`. The two may be halves of one tensor, which are read in place."""
    return torch.ops.hotops.swiglu(gate, up)


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """`activation(a @ b + bias)`, for "none", "swish", "relu", "gelu" or "gelu_tanh"."""
    return torch.ops.hotops.matmul(a, b, bias, activation=activation)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    """`activation(F.linear(x, weight, bias))`, with the activations of `matmul`."""
    return torch.ops.hotops.linear(x, weight, bias, activation=activation)
