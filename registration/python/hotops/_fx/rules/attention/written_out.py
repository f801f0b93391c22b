"""A product, scales and masks, a softmax and a second product become `attention`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...engine import Fusion, Rewriter, Target
from ...nodes import Size, equal, is_reshape, name_of, readers, same_sizes, value
from ...recorder import Recorder, with_shape
from .masks import Folded, term_of
from .operands import factor_of, is_grouped, operand
from .products import Product, products_at
from .scores import Scores, scores_behind

ops = torch.ops.hotops

_WIDEST_HEAD = 128  # Beyond our kernel's limit, two of our products beat stock's attention.


class _Input:
    """An operand of one of the two products, with `order` bringing its dims into attention's."""

    def __init__(self, node: Node, order: list[int], product: Node, batch: Sequence[Size]) -> None:
        self.node, self.order, self.product, self.batch = node, order, product, batch
        self.shape = [value(node).shape[dim] for dim in order]
        dims = sorted(order)
        is_plain = order[:-2] == dims[:-2] and same_sizes(self.shape[:-2], batch)
        self.found = operand(node, is_transposed=order != dims)
        self._is_traceable = is_plain

    def trace_back(self, rewriter: Rewriter, with_factor: bool, heads: Size) -> None:
        if self._is_traceable:
            self.found = self.found.traced_back(
                self.product, rewriter.effects, with_factor=with_factor, heads=heads
            )

    def as_batch(self, use: Recorder, batch: Sequence[Size]) -> Tensor:
        if self._is_traceable:
            return self.found.as_batch(use, batch)
        matrix = self.shape[-2:]
        x = use(self.node).permute(self.order).expand(*self.batch, *matrix)
        return with_shape(x, [*batch, *matrix])


def _batch_and_heads(scores: Scores) -> Sequence[Size]:
    """Scores of three dims are often viewed as (batch, heads, ...) to be masked."""
    own = value(scores.node).shape[:-2]
    batches = [own, *(step.batch for step in scores.steps), scores.softmax_batch]
    heads = own[-1] if len(own) > 2 else 1
    return next((x for x in batches if len(x) == 2), [math.prod(own) // heads, heads])


def _unfolding(node: Node, shape: Sequence[Size]) -> list[Node]:
    """The reshapes that give a decomposed product this shape again, if there are any."""
    chain = [node]
    while not same_sizes(value(chain[-1]).shape, shape):
        users = readers(chain[-1])
        if len(users) != 1 or not is_reshape(users[0]) or users[0].args[0] is not chain[-1]:
            return [node]
        chain += users
    return chain


def _stepwise(inputs: list[Tensor], folded: Folded, masks: list[Tensor], scale: float) -> Tensor:
    """The composite fuses the calls that want no gradient."""
    words, numbers = ["matmul", "scale"], [scale]
    for index, step in enumerate(folded.masks):
        words.append(step.kind)
        if step.kind != "add":
            numbers.append(float(step.number))
        else:
            masks[index] = term_of(step, masks[index])
    steps = " ".join([*words, "softmax", "matmul"])
    return ops.stepwise_attention(*inputs, steps, masks, numbers, [-1], keep_strides=False)


def _fusion(node: Node, second: Product, scores: Scores, rewriter: Rewriter) -> Fusion | None:
    folded, first = Folded(scores.steps), scores.product
    wants_gradients = rewriter.may_want_gradients(value(node))
    is_stepwise = wants_gradients and not folded.has_gradients()
    can_be_stepwise = rewriter.target is Target.EAGER and not scores.is_safe
    if not folded.is_attention() or (is_stepwise and not can_be_stepwise):
        return None

    *dims, inner, length = first.right_order
    first_batch, last_batch = value(scores.node).shape[:-2], value(second.left).shape[:-2]
    inputs = [
        _Input(first.left, first.left_order, scores.node, first_batch),
        _Input(first.right, [*dims, length, inner], scores.node, first_batch),
        _Input(second.right, second.right_order, node, last_batch),
    ]
    shape = [*last_batch, inputs[0].shape[-2], inputs[2].shape[-1]]
    if any(statically_known_true(x.shape[-1] > _WIDEST_HEAD) for x in inputs):
        return None
    # Values that broadcast the weights, or empty scores, make no attention of this shape.
    if len(second.order) != len(shape) or any(
        equal(size, 0) for size in (*shape, inputs[2].shape[-2])
    ):
        return None
    if not same_sizes(value(node).shape, [shape[dim] for dim in second.order]):
        return None

    batch = _batch_and_heads(scores)
    heads = 1 if is_stepwise else batch[-1]
    for x, with_factor, count in zip(inputs, [True, True, False], [1, heads, heads], strict=True):
        x.trace_back(rewriter, with_factor, count)
    found = [x.found for x in inputs]
    scale = folded.scale * factor_of(*found)
    is_permuted = second.order != sorted(second.order)
    ending = [node] if is_permuted else _unfolding(node, [*batch, *shape[-2:]])

    def build(use: Recorder) -> Tensor:
        query, key, values = (x.as_batch(use, batch) for x in inputs)
        query = folded.query(use, query)
        if is_stepwise:
            result = _stepwise([query, key, values], folded, folded.operands(use, batch), scale)
        else:
            mask = folded.mask(use, query)
            query = folded.without_filled_rows(query, mask) if wants_gradients else query
            grouped = is_grouped(*found)
            result = ops.attention(query, key, values, mask, scale=scale, enable_gqa=grouped)
            result = result if scores.is_safe else folded.with_empty_rows_spoilt(result, mask)
        if len(ending) > 1:
            return result
        result = with_shape(result, shape)
        return result.permute(second.order) if is_permuted else result

    passed = [step for x in found for step in x.passed]
    return Fusion(ending[-1:], scores.nodes + ending, scores.constants + passed, build)


def find(node: Any, rewriter: Rewriter) -> Fusion | None:
    for second in products_at(node) if name_of(node) != "baddbmm" else ():
        is_in_order = second.left_order == sorted(second.left_order)
        if is_in_order and (scores := scores_behind(second.left)):
            return _fusion(node, second, scores, rewriter)
    return None
