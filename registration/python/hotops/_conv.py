"""The convolution: its function and its DTensor rule."""

from typing import Any

import torch
from torch import Size, Tensor

from ._sharding import Labels, Strategy, broadcast_labels, splits, strategies


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: list[int] | None = None,
    padding: list[int] | None = None,
    dilation: list[int] | None = None,
    groups: int = 1,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    residual: Tensor | None = None,
    activation: str = "none",
    allow_tf32: bool | None = None,
    negative_slope: float = 0.01,
) -> Tensor:
    """`activation(F.convNd(x, weight, bias, ...) * scale + shift + residual)`, for N of 1 to 3.

    `scale` and `shift` have one value for each channel. The activations are those of `matmul`,
    "relu6", "hardswish" and "leaky_relu".
    """
    return torch.ops.hotops.conv(
        x,
        weight,
        bias,
        [1] if stride is None else stride,
        [0] if padding is None else padding,
        [1] if dilation is None else dilation,
        groups,
        scale=scale,
        shift=shift,
        residual=residual,
        activation=activation,
        allow_tf32=allow_tf32,
        negative_slope=negative_slope,
    )


@splits("conv")
def _conv_rule(
    x: Size, weight: Size, bias: Size | None = None, *options: Any, **steps: Any
) -> list[Strategy]:
    """Along the batch, or without groups along the output channels."""
    channels = len(x) - len(weight) + 1  # The dim that has them.
    operands: list[Labels] = [[0] * channels, [channels], *[[channels]] * (bias is not None)]
    dims = [*range(channels), *[channels] * (x[channels] == weight[1])]
    result = [*x[:channels], weight[0], *[-1] * (len(weight) - 2)]
    for name, shape in steps.items():
        if name in ("scale", "shift") and shape is not None:
            operands.append([channels])
        elif name == "residual" and shape is not None:
            operands.append(broadcast_labels(shape[-len(x) :], result))
            if len(shape) > len(x):  # It adds dims to the result, in front of those.
                dims = []
    return strategies(dims, operands)
