"""The ways to spell a batch of matrix products."""

from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from ...nodes import arguments, equal, name_of, value


@dataclass(frozen=True)
class Product:
    """`(left.permute(left_order) @ right.permute(right_order)).permute(order)`."""

    left: Node
    right: Node
    left_order: list[int]
    right_order: list[int]
    order: list[int]


def _dims(node: Node) -> list[int]:
    return list(range(value(node).dim()))


def _of_einsum(node: Node) -> list[Product]:
    equation, operands, _ = arguments(node).values()
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow or len(operands) != 2:
        return []
    # Digits stand for the dims of an ellipsis.
    left, right, result = (
        term.replace("...", "0123456789"[: max(value(x).dim() - len(term) + 3, 0)])
        for term, x in zip([*inputs.split(","), output], [*operands, node], strict=True)
    )
    batch = "".join(letter for letter in result if letter in left and letter in right)
    inner = "".join((set(left) & set(right)) - set(result))
    rows, columns = ("".join(set(term) - set(batch + inner)) for term in (left, right))
    is_product = (
        all(len(x) == 1 for x in (inner, rows, columns)) and rows in result and columns in result
    )
    if not is_product or not len(left) == len(right) == len(result) == len(batch) + 2:
        return []

    def product(a: Node, a_dims: str, row: str, b: Node, b_dims: str, column: str) -> Product:
        return Product(
            a,
            b,
            [a_dims.index(letter) for letter in batch + row + inner],
            [b_dims.index(letter) for letter in batch + inner + column],
            [(batch + row + column).index(letter) for letter in result],
        )

    first, second = (operands[0], left, rows), (operands[1], right, columns)
    if not equal(*(value(x).shape[dims.index(inner)] for x, dims, _ in (first, second))):
        return []
    return [product(*first, *second), product(*second, *first)]


def products_at(node: Any) -> list[Product]:
    """Each way to read a node as a product: either operand of an `einsum` can be the left one."""
    name = name_of(node)
    if name == "einsum":
        return _of_einsum(node)
    if name not in ("matmul", "mm", "bmm", "baddbmm") or node.target._schema.is_mutable:
        return []
    left, right = node.args[1:3] if name == "baddbmm" else node.args[:2]
    if min(value(left).dim(), value(right).dim()) < 2:
        return []
    return [Product(left, right, _dims(left), _dims(right), _dims(node))]
