"""The convolution: its function and its DTensor rule."""

from typing import Any

import torch
from torch import Size, Tensor

from ._sharding import Labels, Strategy, broadcast_labels, hand_over, splits, strategies


def _as_list(option: int | list[int]) -> list[int]:
    return [option] if isinstance(option, int) else option


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | list[int] = 1,
    padding: int | list[int] = 0,
    dilation: int | list[int] = 1,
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
        _as_list(stride),
        _as_list(padding),
        _as_list(dilation),
        groups,
        scale=scale,
        shift=shift,
        residual=residual,
        activation=activation,
        allow_tf32=allow_tf32,
        negative_slope=negative_slope,
    )


# DTensor moves only positional arguments to where a rule wants them. So it gets this operator,
# which is `conv` with its keyword tensors right after `x`.
_FRAGMENT = torch.library.Library("hotops", "FRAGMENT")
_FRAGMENT.define(
    "_conv_by_position(Tensor x, Tensor? scale, Tensor? shift, Tensor? residual, Tensor weight, "
    "Tensor? bias=None, SymInt[] stride=[1], SymInt[] padding=[0], SymInt[] dilation=[1], "
    'SymInt groups=1, *, str activation="none", bool? allow_tf32=None, '
    "float negative_slope=0.01) -> Tensor"
)
_STEPS = "scale", "shift", "residual"


def _by_name(x: Tensor, *args: Any, **options: Any) -> Tensor:
    return torch.ops.hotops.conv(x, *args[3:], **dict(zip(_STEPS, args, strict=False)), **options)


def _by_position(_: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
    options = {name: value for name, value in kwargs.items() if name not in _STEPS}
    return torch.ops.hotops._conv_by_position(
        args[0], *map(kwargs.get, _STEPS), *args[1:], **options
    )


_FRAGMENT.impl("_conv_by_position", _by_name, "CompositeExplicitAutograd")
hand_over("conv", _by_position)


@splits("_conv_by_position")
def _conv_rule(
    x: Size,
    scale: Size | None,
    shift: Size | None,
    residual: Size | None,
    weight: Size,
    bias: Size | None = None,
    *_: Any,
    **__: Any,
) -> list[Strategy]:
    """Along the batch, or without groups along the output channels."""
    channels = len(x) - len(weight) + 1  # The dim that has them.
    dims = [*range(channels), *[channels] * (x[channels] == weight[1])]
    if residual is not None and len(residual) > len(x):  # The result has more dims in front.
        dims = []
    result = [*x[:channels], weight[0], *[-1] * (len(weight) - 2)]
    added = broadcast_labels((residual or ())[-len(x) :], result)
    labels: list[Labels] = [[0] * channels, [channels], [channels], added, [channels], [channels]]
    shapes = x, scale, shift, residual, weight, bias
    return strategies(dims, [own for own, s in zip(labels, shapes, strict=True) if s is not None])
