"""Follows attention weights back through their softmax, masks and scales to a product."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch._inductor.pattern_matcher import Match
from torch.fx import Node

from ...nodes import (
    Size,
    arguments,
    constant,
    equal,
    is_last_dim,
    is_plain,
    name_of,
    reshapes_before,
    same_kind,
    same_sizes,
    value,
)
from ...patterns import anything, argument, either, named, number, op, tensor
from .operands import scaling
from .products import Product, products_at

_MOST_STEPS = 8  # Between the product and the softmax. This bounds the search through sums.

_scores, _dim = tensor("scores"), argument("dim")
_softmax = op(("softmax", "_softmax"), _scores, _dim, dtype=anything(), half_to_float=False)
# The softmax inside `scaled_dot_product_attention`, which gives 0 for a row of -inf.
_is_empty = op(
    "logical_not", op("any", op("logical_not", op("eq", _scores, number(-math.inf))), _dim, True)
)
_safe_softmax = either(
    op("_safe_softmax", _scores, _dim), op("where", _is_empty, number(0), _softmax)
)
_any_softmax = either(named("safe", _safe_softmax), _softmax)


@dataclass(frozen=True)
class Step:
    """The scores, s, become one of these. `batch` is their dims before the last two at that point.

    scale: s * number     add: s + operand * number        fill: where(operand, number, s)
    mul: s * operand      div: s / operand                 keep: where(operand, s, number)
    """

    kind: Literal["scale", "mul", "div", "add", "fill", "keep"]
    operand: Any
    number: float
    batch: Sequence[Size]


@dataclass
class Scores:
    """The steps from a product to its softmax."""

    node: Node
    product: Product
    steps: list[Step] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: list[Node] = field(default_factory=list)
    softmax_batch: Sequence[Size] = ()
    is_safe: bool = False  # Whether a row of -inf gives 0, and not NaN.


def _steps_at(node: Any) -> Iterator[tuple[Any, Step, list[Node]]]:
    """Each way to read a node as a step: the scores before it, the step and its constants."""
    name, batch = name_of(node), value(node).shape[:-2]
    if scaled := scaling(node):
        yield scaled[0], Step("scale", None, scaled[1], batch), scaled[2]
    elif name in ("mul", "div") and not arguments(node).get("rounding_mode"):
        for x, factor in [node.args[:2], node.args[1::-1]][: 2 if name == "mul" else 1]:
            sizes = getattr(value(factor), "shape", ())
            if not constant(factor) and all(equal(size, 1) for size in sizes[-1:]):
                yield x, Step("mul" if name == "mul" else "div", factor, 1, batch), []
    elif name == "add" and arguments(node)["alpha"] == 1:
        for x, term in [node.args[:2], node.args[1::-1]]:
            if is_plain(value(term)) and value(term).device == value(node).device:
                yield x, Step("add", term, 1, batch), []
    elif name == "masked_fill" and (known := constant(node.args[2])):
        yield node.args[0], Step("fill", node.args[1], known[0], batch), known[1]
    elif name == "where" and len(node.args) == 3 and value(node.args[0]).dtype == torch.bool:
        condition, if_true, if_false = node.args
        if known := constant(if_false):
            yield if_true, Step("keep", condition, known[0], batch), known[1]
        elif known := constant(if_true):
            yield if_false, Step("fill", condition, known[0], batch), known[1]


def _of_product(node: Node, product: Product) -> Scores | None:
    scores = Scores(node, product)
    if name_of(node) != "baddbmm":
        return scores
    given, batch = arguments(node), value(node).shape[:-2]
    alpha, beta = given["alpha"], given["beta"]
    if not isinstance(alpha, int | float) or not isinstance(beta, int | float) or alpha <= 0:
        return None
    scores.steps = [Step("scale", None, alpha, batch)]
    scores.steps += [Step("add", given["self"], beta, batch)] if beta else []
    return scores


def _follow(last: Node, matrix: Sequence[Size], budget: int) -> Scores | None:
    *_, node = chain = reshapes_before(last)
    if not budget or not name_of(node) or not same_sizes(value(node).shape[-2:], matrix):
        return None
    for product in products_at(node):
        if product.order == sorted(product.order) and (scores := _of_product(node, product)):
            scores.nodes += chain
            return scores
    for before, step, constants in _steps_at(node):
        is_alike = is_plain(value(before)) and same_kind(value(before), value(node))
        if is_alike and (scores := _follow(before, matrix, budget - 1)):
            scores.steps.append(step)
            scores.nodes += chain
            scores.constants += constants
            return scores
    return None


def scores_behind(weights: Node) -> Scores | None:
    *reshapes, last = reshapes_before(weights)
    match = _any_softmax.match(last)
    if not isinstance(match, Match):
        return None
    before, matrix = match.kwargs["scores"], value(weights).shape[-2:]
    is_by_rows = is_last_dim(match.kwargs["dim"], value(last))
    if not is_by_rows or not same_kind(value(before), value(last)):
        return None
    scores = _follow(before, matrix, _MOST_STEPS)
    if not scores or not same_sizes(value(last).shape[-2:], matrix):
        return None
    scores.nodes += [*reshapes, *match.nodes]
    scores.constants += match.args
    scores.softmax_batch, scores.is_safe = value(last).shape[:-2], "safe" in match.kwargs
    return scores
