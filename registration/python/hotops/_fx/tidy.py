"""Takes out steps that do nothing, so that no rule has to look through them."""

from typing import Any

from torch.fx import Graph, Node

from .effects import Effects
from .nodes import arguments, is_plain, name_of, order_of_dims, same_kind, value


def _returns_its_argument(node: Node) -> bool:
    """As a cast does that has nothing to cast, and a dropout that is off."""
    name = name_of(node)
    if name == "dropout":
        return arguments(node)["train"] is False or arguments(node)["p"] == 0
    if name not in ("to", "type_as"):
        return False
    given, before, after = arguments(node), value(node.args[0]), value(node)
    copies = any(given.get(option) for option in ("copy", "memory_format", "pin_memory"))
    return not copies and is_plain(before) and is_plain(after) and same_kind(before, after)


def _join_permutes(outer: Any, effects: Effects) -> None:
    """A decomposed `einsum` has pairs of them that undo each other."""
    inner = outer.args[0]
    if (
        name_of(inner) == "permute"
        and len(inner.users) == 1
        and effects.in_same_modes(inner, outer)
    ):
        first, second = order_of_dims(inner) or [], order_of_dims(outer) or []
        outer.args, outer.kwargs = (inner.args[0], [first[dim] for dim in second]), {}
        outer.graph.erase_node(inner)


def tidy(graph: Graph, effects: Effects) -> None:
    for node in graph.nodes:
        if name_of(node) == "permute":
            _join_permutes(node, effects)
        elif _returns_its_argument(node) and all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
