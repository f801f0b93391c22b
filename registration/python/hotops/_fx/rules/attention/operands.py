"""The query, key and value behind the copies, scales and repeats that a model makes of them."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.fx import Node

from ...effects import Effects
from ...nodes import (
    Size,
    arguments,
    constant,
    equal,
    is_plain,
    is_reshape,
    name_of,
    order_of_dims,
    same_kind,
    same_sizes,
    swaps_last_dims,
    value,
)
from ...recorder import Recorder, transposed, with_shape


def scaling(node: Any) -> tuple[Node, float, list[Node]] | None:
    """For a tensor times or over a positive constant: the tensor, the factor and its nodes."""
    if name_of(node) not in ("mul", "div") or arguments(node).get("rounding_mode"):
        return None
    for x, other in [node.args[:2], node.args[1::-1]][: 2 if name_of(node) == "mul" else 1]:
        known = constant(other)
        is_alike = isinstance(value(x), Tensor) and same_kind(value(x), value(node))
        if known and is_alike and 1e-30 < known[0] < 1e30:
            return x, known[0] if name_of(node) == "mul" else 1 / known[0], known[1]
    return None


def _is_transpose(node: Node, matrix: Sequence[Size]) -> bool:
    """Of matrices of this shape. Decomposed `einsum`s also move dims of size 1 about."""
    order, shape = order_of_dims(node), value(node).shape
    if order is None or swaps_last_dims(node):
        return order is not None and same_sizes(shape[-2:], matrix)
    dims = [(dim, size) for dim, size in zip(order, shape, strict=True) if not equal(size, 1)]
    moved = [dim for dim, _ in dims[:-2] + dims[:-3:-1]]
    return moved == sorted(moved) and same_sizes([size for _, size in dims[-2:]], matrix)


def _repeats(node: Any) -> Size | None:
    """How often a node repeats each matrix of its argument, side by side."""
    name = name_of(node)
    if name not in ("expand", "repeat_interleave") or value(node).dim() < 3:
        return None
    before, after = value(node.args[0]).shape, value(node).shape
    if not same_sizes([*before[:-3], *before[-2:]], [*after[:-3], *after[-2:]]) or len(before) < 3:
        return None
    if name == "expand":
        return after[-3]
    given = arguments(node)
    is_even = isinstance(given["repeats"], int) and given["dim"] in (-3, len(after) - 3)
    return given["repeats"] if is_even else None


@dataclass(frozen=True)
class Operand:
    """The matrices of `source`, perhaps transposed, times `factor` and each repeated."""

    source: Node
    matrix: Sequence[Size]  # The last two sizes of `source`.
    is_transposed: bool = False
    factor: float = 1
    repeats: Size = 1
    passed: tuple[Node, ...] = ()

    def traced_back(
        self, reader: Node, effects: Effects, *, with_factor: bool, heads: Size = 1
    ) -> "Operand":
        """The earliest form whose rows are contiguous. It may stand for a divisor of `heads`."""
        best, form = self, self._earlier(with_factor, heads)
        while form and effects.in_same_modes(form.passed[-1], reader):
            example = value(form.source)
            if is_plain(example) and same_sizes(example.shape[-2:], form.matrix):
                best = form if equal(example.stride(-2 if form.is_transposed else -1), 1) else best
            form = form._earlier(with_factor, heads)
        return best

    def as_batch(self, use: Recorder, batch: Sequence[Size]) -> Tensor:
        """With these dims before the matrices, less the repeats in the last."""
        heads = [size // self.repeats for size in batch[-1:]]
        x = with_shape(use(self.source), [*batch[:-1], *heads, *self.matrix])
        return transposed(x) if self.is_transposed else x

    def _earlier(self, with_factor: bool, heads: Size) -> "Operand | None":
        node: Any = self.source
        if not name_of(node) or name_of(node) == "getitem" or node.target._schema.is_mutable:
            return None
        changes: dict[str, Any] = {"passed": (*self.passed, node)}
        if is_reshape(node) and not swaps_last_dims(node):
            pass
        elif _is_transpose(node, self.matrix):
            changes |= {"matrix": self.matrix[::-1], "is_transposed": not self.is_transposed}
        elif with_factor and (scaled := scaling(node)):
            source, factor, constants = scaled
            passed = (*self.passed, *constants, node)
            changes = {"source": source, "factor": self.factor * factor, "passed": passed}
        elif (count := _repeats(node)) and same_sizes(value(node).shape[-2:], self.matrix):
            if not equal(heads % (self.repeats * count), 0):
                return None
            changes["repeats"] = self.repeats * count
        else:
            return None
        return dataclasses.replace(self, **{"source": node.args[0]} | changes)


def operand(node: Node, is_transposed: bool = False) -> Operand:
    return Operand(node, value(node).shape[-2:], is_transposed)


def factor_of(*operands: Operand) -> float:
    return math.prod(x.factor for x in operands)


def is_grouped(*operands: Operand) -> bool:
    return not all(equal(x.repeats, 1) for x in operands)
