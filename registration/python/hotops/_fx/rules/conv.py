"""Convolutions become ours, and take in the batch norm, residual and activation that follow them.

Max pooling becomes ours too. Under Inductor, only the convolutions that are `CHOSEN` do, with the
steps that our kernel computes itself.
"""

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx import Node

from ..engine import FP32, Finder, Fusion, Rewriter, Rule, WithInductor, matching
from ..nodes import equal, same_kind, same_sizes, value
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
from .gelu import erf_gelu_of, tanh_gelu_of
from .linear import sum_of
from .swish import swish_of

ops = torch.ops.hotops

CHOSEN = "hotops_chosen"  # A key of `meta`: the convolution is to be taken from Inductor.

_OPERANDS = ("x", "weight", "bias", "stride", "padding", "dilation", "groups")
_NORM = ("norm_weight", "norm_bias", "running_mean", "running_var", "eps")
_AFFINE = ("scale", "shift")


def _rule(name: str, pattern: Pattern, build: Any) -> Rule:
    """One that Inductor's graphs do without."""
    return Rule("conv", name, matching(pattern, build), FP32, saves_more=False)


def _block_rule(
    name: str, find: Finder, when: WithInductor = WithInductor.WITHOUT_GRADIENTS
) -> Rule:
    def find_alike(node: Node, rewriter: Rewriter) -> Fusion | None:
        fusion = find(node, rewriter)
        if not fusion or rewriter.uses_inductor or not _fits_both_layouts(value(node)):
            return fusion
        # The block would make it contiguous. Whether stock's steps do cannot be told from their
        # examples, which differ from real results here.
        operands = [value(x) for step in fusion.steps for x in step.all_input_nodes]
        return None if any(map(_is_channels_last, operands)) else fusion

    return Rule("conv", name, find_alike, FP32, when, saves_more=False)


def _fits_both_layouts(y: Tensor) -> bool:
    """Then the strides of its dims of size 1 matter: they choose the next convolution's layout."""
    return y.dim() > 3 and (equal(y.shape[1], 1) or all(equal(size, 1) for size in y.shape[2:]))


def _is_channels_last(x: Any) -> bool:
    return isinstance(x, Tensor) and suggest_memory_format(x) != torch.contiguous_format


def _plain(node: Node, rewriter: Rewriter) -> Fusion | None:
    if rewriter.uses_inductor and not node.meta.get(CHOSEN):
        return None
    return matching(_CONVOLUTION, _build)(node, rewriter)


def _block(*steps: str) -> Pattern:
    """A `conv_block` that has at most these arguments besides its convolution's."""
    given: dict[str, Any] = {
        name: argument(name) for name in (*steps, "output_padding", "padding_name")
    }
    return op("hotops.conv_block", *map(argument, _OPERANDS), **given)


def _build(y: Tensor | None = None, **given: Any) -> Tensor | None:
    """`y` is an activation's input, which the new block has no use for."""
    if isinstance(given["padding"], str):
        given |= {"padding": [0], "padding_name": given["padding"]}
    operands = [given.pop(name) for name in _OPERANDS]
    return ops.conv_block(*operands, **given)


def _residual(node: Any, rewriter: Rewriter) -> Fusion | None:
    """An addition stays in place, since under autocast that decides its dtype."""

    def build(first: Tensor, **given: Any) -> Tensor | None:
        if rewriter.uses_inductor and not same_kind(given["residual"], value(node)):
            return None
        is_in_place = node.target._schema.is_mutable
        if first is given["residual"]:
            return None if is_in_place else _build(addition="radd", **given)
        return _build(addition="add_" if is_in_place else "add", **given)

    return matching(_SUM, build)(node, rewriter)


def _is_column(values: Tensor, weight: Tensor) -> bool:
    """Whether it has one FP32 value for each channel of the result, along that dim."""
    dim = 1 - weight.dim()
    if values.dim() < -dim or values.dtype != torch.float32:
        return False
    return same_sizes([values.shape[dim], values.numel()], [weight.shape[0]] * 2)


def _scaled(node: Node, rewriter: Rewriter) -> Fusion | None:
    def build(**given: Any) -> Tensor | None:
        is_fused = all(_is_column(given[name], given["weight"]) for name in _AFFINE)
        return _build(**given) if is_fused or not rewriter.uses_inductor else None

    return matching(_SCALED, build)(node, rewriter)


def _convolution() -> Pattern:
    *front, groups = map(argument, _OPERANDS)
    return either(
        op(["conv1d", "conv2d", "conv3d"], *front, groups),
        op("convolution", *front, False, anything(), groups),
    )


def _transposed_convolution() -> Pattern:
    *front, dilation, groups = map(argument, _OPERANDS)
    output_padding = argument("output_padding")
    names = ["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]
    return either(
        op(names, *front, output_padding, groups, dilation),
        op("convolution", *front, dilation, True, output_padding, groups),
    )


def _normed(y: Pattern) -> Pattern:
    weight, bias, eps = argument("norm_weight"), argument("norm_bias"), argument("eps")
    front = y, weight, bias, tensor("running_mean"), tensor("running_var")
    return either(
        op("batch_norm", *front, False, anything(), eps, anything()),
        item(op("_native_batch_norm_legit_no_training", *front, anything(), eps)),
    )


def _decomposed_norm(is_affine: bool) -> Finder:
    """A batch norm in eval mode, as Inductor writes it out."""

    def spelling(dims: int) -> Pattern:
        def column(values: Pattern) -> Pattern:
            for _ in range(dims):
                values = op("unsqueeze", values, -1)
            return values

        variance = plus(tensor("running_var"), number(name="eps"))
        factor = either(op("rsqrt", variance), op("mul", op("reciprocal", op("sqrt", variance)), 1))
        centred = op("sub", _block(), named("column", column(tensor("running_mean"))))
        y = op("mul", centred, column(factor))
        if not is_affine:
            return y
        return op("add", op("mul", y, column(tensor("norm_weight"))), column(tensor("norm_bias")))

    def build(column: Tensor, **given: Any) -> Tensor | None:
        x, weight = given["x"], given["weight"]
        vectors = [given[name] for name in _NORM if isinstance(given.get(name), Tensor)]
        fits = x.dim() == weight.dim() == column.dim() + 1 and _is_column(column, weight)
        is_alike = all(v.dim() == 1 and same_kind(v, given["running_mean"]) for v in vectors)
        return _build(**given) if fits and is_alike else None

    return matching(either(*map(spelling, (2, 1, 3))), build)


def _clamped_to_6(x: Pattern) -> Pattern:
    return op("clamp_max", op("clamp_min", x, 0), 6)


def _gated_by(gate: Pattern) -> Pattern:
    return op("div", times(_y, gate), number(6))


def _activation(name: str, *spellings: Pattern) -> Rule:
    build = functools.partial(_build, activation=name)
    return _block_rule(f"{name} after a convolution", matching(either(*spellings), build))


def _decomposed_activation(name: str, spelling: Pattern) -> Rule:
    return dataclasses.replace(_activation(name, spelling), with_inductor=WithInductor.ONLY)


def _max_pool2d() -> Pattern:
    names = "x", "kernel_size", "stride", "padding", "dilation", "ceil_mode"
    inputs = [*map(argument, names)]
    return either(op("max_pool2d", *inputs), item(op("max_pool2d_with_indices", *inputs)))


_CONVOLUTION = _convolution()
_SCALED = op("add", op("mul", _block(), tensor("scale")), tensor("shift"))
_SUM = sum_of(_block(*_NORM, *_AFFINE))
_y = named("y", _block(*_NORM, *_AFFINE, "residual", "addition"))
_shifted = plus(_y, number(3))
_slope = number(name="negative_slope")

RULES = [
    Rule("conv", "convolution", _plain, FP32, WithInductor.WITHOUT_GRADIENTS, saves_more=False),
    _rule("transposed convolution", _transposed_convolution(), _build),
    _block_rule("batch norm after a convolution", matching(_normed(_block()), _build)),
    _block_rule(
        "batch norm after a convolution", _decomposed_norm(is_affine=True), WithInductor.ONLY
    ),
    _block_rule(
        "batch norm after a convolution", _decomposed_norm(is_affine=False), WithInductor.ONLY
    ),
    _block_rule("scale and shift after a convolution", _scaled),
    _block_rule("residual after a convolution", _residual),
    _activation("relu", op("relu", _y)),
    _activation("swish", swish_of(_y)),
    _activation("relu6", op("relu6", _y), op("hardtanh", _y, 0, 6)),
    _activation(
        "hardswish",
        op("hardswish", _y),
        _gated_by(op("clamp", op("clamp", _shifted, min=0), max=6)),
    ),
    _activation("leaky_relu", op("leaky_relu", _y, _slope)),
    _activation("gelu", op("gelu", _y)),
    _activation("gelu_tanh", op("gelu", _y, approximate="tanh")),
    _decomposed_activation("swish", op("div", _y, plus(op("exp", op("neg", _y)), number(1)))),
    _decomposed_activation("relu6", _clamped_to_6(_y)),
    _decomposed_activation("hardswish", _gated_by(_clamped_to_6(_shifted))),
    _decomposed_activation("leaky_relu", op("where", op("gt", _y, 0), _y, times(_y, _slope))),
    _decomposed_activation("gelu_erf", erf_gelu_of(_y)),
    _decomposed_activation("gelu_tanh", tanh_gelu_of(_y)),
    _rule("max_pool2d", _max_pool2d(), ops.max_pool2d),
]
