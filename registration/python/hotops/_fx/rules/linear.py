"""Matrix products become ours, and take in the bias, the activation or the residual that follows.

Linear layers of one input become one call.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ..engine import FP32, Finder, Fusion, Rewriter, Rule, WithInductor, matching, same_call
from ..nodes import (
    arguments,
    equal,
    is_reshape,
    name_of,
    readers,
    reshapes_before,
    same_sizes,
    swaps_last_dims,
    value,
)
from ..patterns import Pattern, argument, either, named, number, op, plus, reshaped, tensor
from ..recorder import Recorder, transposed, with_shape
from .gelu import erf_gelu_of, tanh_gelu_of
from .swish import swish_of

ops = torch.ops.hotops


def _rule(name: str, find: Finder) -> Rule:
    return Rule("linear", name, find, FP32, WithInductor.ALWAYS, saves_more=False)


def _epilogue(name: str, find: Finder) -> Rule:
    return Rule("linear", name, find, FP32, WithInductor.WITHOUT_GRADIENTS, saves_more=False)


def _unrepeated(b: Any, a: Node) -> list[Any]:
    """`b`, back to the one matrix that it repeats for each of those of `a`, if it does that.

    Decomposition repeats a weight for a batch that it cannot fold.
    """
    chain: list[Any] = reshapes_before(b)
    matrix = chain[-1].args[0] if name_of(chain[-1]) == "expand" else None
    if matrix is None or value(matrix).dim() != 2:
        return [b]
    is_repeated = same_sizes(value(b).shape, [*value(a).shape[:-2], *value(matrix).shape])
    return [*chain, matrix] if is_repeated else [b]


def _product(*names: str) -> Finder:
    """A stock product. With a matrix that is a transposed weight, or a bias, it is a `linear`."""

    def find(node: Any, rewriter: Rewriter) -> Fusion | None:
        name = name_of(node)
        if name not in names or node.target._schema.is_mutable:
            return None
        given = arguments(node)
        if given.pop("alpha", 1) != 1 or given.pop("beta", 1) != 1 or "out_dtype" in given:
            return None
        operands: list[Any] = [*given.values(), None]
        a, b, bias = (*operands[1:3], operands[0]) if name == "addmm" else operands[:3]
        # Inductor makes element-wise code of these, and fuses it with what is around.
        widths = [*value(a).shape[-1:], *value(node).shape[-1:]]
        if rewriter.uses_inductor and any(equal(width, 1) for width in widths):
            return None
        if name == "linear":
            return Fusion([node], [node], [], lambda use: ops.linear(*use([a, b, bias])))
        *views, b = _unrepeated(b, a)
        if value(b).dim() == 2 and swaps_last_dims(b):
            views.append(b)
            return Fusion([node], [node], views, lambda use: ops.linear(*use([a, b.args[0], bias])))
        if bias is not None:
            return Fusion(
                [node], [node], views, lambda use: ops.linear(use(a), transposed(use(b)), use(bias))
            )
        return Fusion([node], [node], views, lambda use: ops.matmul(*use([a, b])))

    return find


def _is_contraction(node: Node) -> bool:
    """Whether an `einsum` has two operands, and sums over a letter that both have."""
    operands, _, result = arguments(node)["equation"].partition("->")
    letters = [set(filter(str.isalpha, operand)) for operand in operands.split(",")]
    return len(letters) == 2 and bool((letters[0] & letters[1]) - set(result))


def _unfolded(node: Node, _: Rewriter) -> Fusion | None:
    """Decomposition folds a product's batch dims into one, and copies an operand where it must."""
    if not is_reshape(node) or not _is_bare(node.args[0], with_bias=True):
        return None
    product: Any = node.args[0]
    (a, b, bias, _activation), shape = arguments(product).values(), value(node).shape
    is_batched = value(b).dim() > 2
    kept = 2 if is_batched else 1
    if value(b).dim() < 2 or (bias is not None and value(bias).dim() > 1):
        return None
    folded = value(product).shape
    if same_sizes(shape, folded) or not same_sizes(shape[-kept:], folded[-kept:]):
        return None

    def before_folding(operand: Node) -> list[Node]:
        chain, wanted = reshapes_before(operand), [*shape[:-kept], *value(operand).shape[-kept:]]
        while chain and not same_sizes(value(chain[-1]).shape, wanted):
            chain.pop()
        return chain

    left, right = before_folding(a), before_folding(b) if is_batched else [b]
    if not left or not right:
        return None
    return Fusion(
        [node],
        [node, product],
        left[:-1] + right[:-1],
        lambda use: product.target(*use([left[-1], right[-1], bias])),
    )


def _is_bare(node: Any, with_bias: bool) -> bool:
    if name_of(node) not in ("hotops.linear", "hotops.matmul"):
        return False
    given = arguments(node)
    return given["activation"] == "none" and (with_bias or given["bias"] is None)


def _our_product(bias: Any) -> Pattern:
    a, b = tensor("a"), tensor("b")
    return either(op("hotops.matmul", a, b, bias), op("hotops.linear", a, tensor("weight"), bias))


def _again(
    a: Tensor, bias: Tensor | None, b: Any = None, weight: Any = None, activation: str = "none"
) -> Tensor:
    """What `_our_product` matched, with another bias or activation."""
    function, matrix = (ops.linear, weight) if b is None else (ops.matmul, b)
    return function(a, matrix, bias, activation=activation)


def _with_bias(product: Tensor, bias: Tensor, **operands: Any) -> Tensor | None:
    is_row = bias.dim() == 1 and bias.dtype == product.dtype
    has_columns = operands["b" if "b" in operands else "weight"].dim() > 1
    if is_row and has_columns and equal(bias.shape[0], product.shape[-1]):
        return _again(bias=bias, **operands)
    return None


PRODUCTS = [
    _rule("linear", _product("linear")),
    _rule("matmul", _product("matmul", "mm")),
    _rule("addmm", _product("addmm")),
    _rule("bmm", _product("bmm")),
    _rule(
        "baddbmm",
        matching(
            op(
                "baddbmm",
                *map(tensor, ("bias", "a", "b")),
                beta=number(name="beta"),
                alpha=number(name="alpha"),
            ),
            ops.bmm,
        ),
    ),
    _rule("tensordot", same_call("tensordot", ops.tensordot)),
    _rule(
        "einsum",
        same_call(
            "einsum", lambda equation, tensors, _: ops.einsum(equation, tensors), _is_contraction
        ),
    ),
    _rule("reshapes around a product", _unfolded),
    _rule(
        "bias after a product",
        matching(plus(named("product", _our_product(None)), tensor("bias")), _with_bias),
    ),
]


def _activation(name: str, pattern: Pattern) -> Rule:
    def build(x: Tensor, **operands: Any) -> Tensor:
        return with_shape(_again(activation=name, **operands), x.shape)

    return _epilogue(f"{name} after a product", matching(pattern, build))


_x = named("x", reshaped(_our_product(argument("bias"))))

ACTIVATIONS = [
    _activation("swish", swish_of(_x)),
    _activation("relu", op("relu", _x)),
    _activation("gelu", op("gelu", _x)),
    _activation("gelu_erf", erf_gelu_of(_x)),
    _activation("gelu_tanh", tanh_gelu_of(_x)),
]


def reshaped_layer() -> Pattern:
    """A `linear` with no activation, for `rows_of`."""
    layer = op("hotops.linear", tensor("x"), tensor("weight"), argument("bias"))
    return named("product", reshaped(layer))


def rows_of(product: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """`x` in the shape that spares its product the reshapes. None if there is none."""
    if weight.dim() != 2 or (bias is not None and bias.dim() > 1):
        return None
    if not same_sizes(product.shape[-1:], weight.shape[:1]):
        return None
    return with_shape(x, [*product.shape[:-1], x.shape[-1]])


def sum_of(term: Pattern) -> Pattern:
    """`term` and a tensor called "residual". The one on the left is also called "first"."""
    residual = tensor("residual")
    return either(
        *(op("add", named("first", a), b) for a, b in [(term, residual), (residual, term)])
    )


_SUM = sum_of(reshaped_layer())


def _linear_add(node: Node, rewriter: Rewriter) -> Fusion | None:
    def build(first: Tensor, residual: Tensor, **layer: Any) -> Tensor | None:
        rows, residual_first = rows_of(**layer), first is residual
        if rows is None or not same_sizes(residual.shape, layer["product"].shape):
            return None
        if makes_contiguous:
            residual = residual.clone(memory_format=torch.contiguous_format)
        weight, bias = layer["weight"], layer["bias"]
        return ops.linear_add(rows, weight, bias, residual, residual_first=residual_first)

    # Our kernel cannot add to a transposed stream, such as one that a convolution starts. Inductor
    # joins the one copy with the step before it.
    fusion = matching(_SUM, build)(node, rewriter)
    makes_contiguous = fusion and rewriter.uses_inductor and rewriter.may_be_contiguous(node)
    return fusion


def _siblings(count: int, node: Node, _: Rewriter) -> Fusion | None:
    def is_layer(other: Node) -> bool:
        return (
            name_of(other) == "hotops.linear"
            and _is_bare(other, with_bias=True)
            and other.args[0] is node.args[0]
            and value(other.args[1]).dim() == 2
            and not node < other
        )

    if not is_layer(node):
        return None
    x: Any = node.args[0]
    layers = sorted(filter(is_layer, readers(x)))[-count:]
    if len(layers) < count:
        return None

    def build(use: Recorder) -> list[Tensor]:
        parameters = [arguments(layer)[name] for layer in layers for name in ("weight", "bias")]
        *others, last = ops.linears(*use([x, *parameters]))[:count]
        return [last, *others]

    return Fusion([node, *layers[:-1]], layers, [], build)


LAYERS = [
    _epilogue("residual after a linear", _linear_add),
    _epilogue("three linears of one input", functools.partial(_siblings, 3)),
    _epilogue("two linears of one input", functools.partial(_siblings, 2)),
]
