"""Convolutions become ours, and take in the batch norm, residual and activation that follow them.

Max pooling becomes ours too. Inductor lays out a model's convolutions itself, so it keeps them all.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from ..engine import FP32, Rule, matching
from ..patterns import (
    Pattern,
    anything,
    argument,
    either,
    item,
    named,
    number,
    op,
    plus,
    tensor,
    times,
)
from .linear import sum_of
from .swish import swish_of

ops = torch.ops.hotops

_OPERANDS = ("x", "weight", "bias", "stride", "padding", "dilation", "groups")
_NORM = ("norm_weight", "norm_bias", "running_mean", "running_var", "eps")
_AFFINE = ("scale", "shift")


def _rule(name: str, pattern: Pattern, build: Any) -> Rule:
    return Rule("conv", name, matching(pattern, build), FP32, saves_more=False)


def _block(*steps: str) -> Pattern:
    """A `conv_block` that has at most these arguments besides its convolution's."""
    given = {name: argument(name) for name in steps}
    return op("hotops.conv_block", *map(argument, _OPERANDS), **given)


def _build(first: Tensor | None = None, y: Tensor | None = None, **given: Any) -> Tensor | None:
    """`first` is the left term of a sum, and `y` an activation's input."""
    if isinstance(given["padding"], str):
        return None
    if first is not None and first is given["residual"]:
        given["addition"] = "radd"
    operands = [given.pop(name) for name in _OPERANDS]
    return ops.conv_block(*operands, **given)


def _convolution() -> Pattern:
    *front, groups = map(argument, _OPERANDS)
    return either(
        op(["conv1d", "conv2d", "conv3d"], *front, groups),
        op("convolution", *front, False, anything(), groups),
    )


def _normed(y: Pattern) -> Pattern:
    weight, bias, eps = argument("norm_weight"), argument("norm_bias"), argument("eps")
    front = y, weight, bias, tensor("running_mean"), tensor("running_var")
    return either(
        op("batch_norm", *front, False, anything(), eps, anything()),
        item(op("_native_batch_norm_legit_no_training", *front, anything(), eps)),
    )


def _activation(name: str, *spellings: Pattern) -> Rule:
    build = functools.partial(_build, activation=name)
    return _rule(f"{name} after a convolution", either(*spellings), build)


def _max_pool2d() -> Pattern:
    names = "x", "kernel_size", "stride", "padding", "dilation", "ceil_mode"
    inputs = [*map(argument, names)]
    return either(op("max_pool2d", *inputs), item(op("max_pool2d_with_indices", *inputs)))


_y = named("y", _block(*_NORM, *_AFFINE, "residual", "addition"))
_gate = op("clamp", op("clamp", plus(_y, number(3)), min=0), max=6)

RULES = [
    _rule("convolution", _convolution(), _build),
    _rule("batch norm after a convolution", _normed(_block()), _build),
    _rule(
        "scale and shift after a convolution",
        op("add", op("mul", _block(), tensor("scale")), tensor("shift")),
        _build,
    ),
    _rule("residual after a convolution", sum_of(_block(*_NORM, *_AFFINE)), _build),
    _activation("relu", op("relu", _y)),
    _activation("swish", swish_of(_y)),
    _activation("relu6", op("relu6", _y), op("hardtanh", _y, 0, 6)),
    _activation("hardswish", op("hardswish", _y), op("div", times(_y, _gate), number(6))),
    _activation("leaky_relu", op("leaky_relu", _y, number(name="negative_slope"))),
    _activation("gelu", op("gelu", _y)),
    _activation("gelu_tanh", op("gelu", _y, approximate="tanh")),
    _rule("max_pool2d", _max_pool2d(), ops.max_pool2d),
]
