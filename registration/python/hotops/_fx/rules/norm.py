"""Layer norms and RMS norms become ours, and take in the residual sum before them."""

import torch
from torch import Tensor
from torch._inductor.pattern_matcher import Match
from torch.fx import Node

from ..engine import FLOATS, Finder, Fusion, Rewriter, Rule, matching
from ..nodes import CASTS, arguments, is_last_dim, name_of, readers, same_sizes, value
from ..patterns import (
    Pattern,
    anything,
    argument,
    call_of,
    either,
    item,
    named,
    number,
    op,
    plus,
    reshaped,
    tensor,
    times,
)
from ..recorder import Recorder, with_shape
from .linear import reshaped_layer, rows_of, sum_of

ops = torch.ops.hotops

_x, _shape, _weight, _eps = tensor("x"), argument("shape"), argument("weight"), argument("eps")


def _stock(names: tuple[str, str], *others: Pattern) -> Pattern:
    """By its public name, or as the first result of what that decomposes into."""
    public, native = names
    given = (_x, _shape, _weight, *others)
    return either(op(public, *given, cudnn_enable=anything()), item(op(native, *given)))


def _written_out(x: Tensor, squared: Tensor, dim: int, eps: float) -> Tensor | None:
    # Squares in fp16 can overflow, and ours do not.
    if squared.dtype not in (torch.float32, torch.bfloat16) or not is_last_dim(dim, x):
        return None
    if x.dim() == 0 or torch.promote_types(x.dtype, squared.dtype) != squared.dtype:
        return None
    return ops.rms_norm(x if x is squared else x.to(squared.dtype), x.shape[-1:], None, eps)


def _with_weight(x: Tensor, shape: list[int], weight: Tensor, eps: float | None) -> Tensor | None:
    fits = weight.dtype == x.dtype and same_sizes(weight.shape, shape)
    return ops.rms_norm(x, shape, weight, eps) if fits else None


def _without_casts(x: Tensor, wide: Tensor, shape: list[int], eps: float) -> Tensor | None:
    """Our kernels compute in FP32 anyway."""
    is_widened = x.dtype in FLOATS and wide.dtype == torch.float32
    return ops.rms_norm(x, shape, None, eps) if is_widened else None


_squared = named("squared", either(_x, call_of(CASTS, _x)))
_squares = either(op("pow", _squared, number(2)), op("square", _squared), times(_squared, _squared))
_mean = plus(op("mean", _squares, [argument("dim")], True), number(name="eps"))
_scaled = either(times(_x, op("rsqrt", _mean)), op("div", _x, op("sqrt", _mean)))
_widened = op(
    "hotops.rms_norm", named("wide", call_of(CASTS, _x)), _shape, None, number(name="eps")
)


def _with_sum(term: Pattern) -> Finder:
    pattern = call_of(
        ("hotops.layer_norm", "hotops.rms_norm"), reshaped(named("sum", sum_of(term)))
    )

    def find(node: Node, rewriter: Rewriter) -> Fusion | None:
        match = pattern.match(node)
        if not isinstance(match, Match):
            return None
        found, norm = dict(match.kwargs), arguments(node)
        total, first, residual = (found.pop(name) for name in ("sum", "first", "residual"))
        shape = norm["shape"]
        if not same_sizes(value(total).shape[-len(shape) :], shape) or not all(
            isinstance(n, int) for n in shape
        ):
            return None
        # The sum, or the view of it that the norm reads, may go on to the next block.
        kept = [
            step
            for step in match.nodes
            if step is not node
            and not step < total
            and any(user not in match.nodes for user in readers(step))
        ]

        if len(kept) > 1:
            return None

        def build(use: Recorder) -> list[Tensor] | None:
            layer = use(found)
            x = rows_of(**layer) if "product" in layer else layer["x"]
            if x is None or value(total).dtype != value(node).dtype:
                return None
            result, kept_sum = ops.residual_norm(
                x,
                use(residual),
                name_of(node).removeprefix("hotops."),
                *use([shape, norm["weight"], norm.get("bias"), norm["eps"]]),
                linear_weight=layer.get("weight"),
                linear_bias=layer.get("bias"),
                residual_first=first is residual,
                contiguous=makes_contiguous,
                keep_sum=bool(kept),
            )
            sums = [with_shape(kept_sum, value(step).shape) for step in kept]
            return [with_shape(result, value(node).shape), *sums]

        # A transposed stream, such as one that a convolution starts, would be copied at each norm.
        makes_contiguous = rewriter.may_be_contiguous(total)
        return Fusion([node, *kept], match.nodes, [], build)

    return find


RULES = [
    Rule("norm", name, find, FLOATS)
    for name, find in [
        (
            "layer_norm",
            matching(
                _stock(("layer_norm", "native_layer_norm"), argument("bias"), _eps), ops.layer_norm
            ),
        ),
        ("rms_norm", matching(_stock(("rms_norm", "_fused_rms_norm"), _eps), ops.rms_norm)),
        ("written-out RMS norm", matching(_scaled, _written_out)),
        ("casts around an RMS norm", matching(call_of(CASTS, _widened), _without_casts)),
        (
            "weight after an RMS norm",
            matching(
                times(op("hotops.rms_norm", _x, _shape, None, _eps), tensor("weight")), _with_weight
            ),
        ),
        ("linear and residual before a norm", _with_sum(reshaped_layer())),
        ("residual before a norm", _with_sum(_x)),
    ]
]
