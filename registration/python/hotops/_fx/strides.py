"""A replacement may lay its result out differently, as long as nothing can tell."""

import heapq
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from .nodes import name_of, readers, same_strides, value
from .recorder import evaluate, on_examples


def _is_unchanged(old: Any, new: Any) -> bool:
    pairs = zip(tree_leaves(old), tree_leaves(new), strict=True)
    return all(same_strides(*pair) for pair in pairs if isinstance(pair[0], Tensor))


def _may_tell(node: Node) -> bool:
    """Whether a node is a caller, or code that may read strides or depend on a copy."""
    if name_of(node) == "getitem":
        return False
    return (
        not isinstance(node.target, OpOverload)
        or node.target.namespace not in ("aten", "hotops")
        or node.target._schema.is_mutable
        or "unbacked_bindings" in node.meta
        or (
            torch.Tag.nondeterministic_seeded in node.target.tags
            and "attention" not in name_of(node)
        )
        or any(word in name_of(node) for word in ("stride", "storage", "_backward"))
    )


def consequences(
    node: Node, example: Tensor, skipped: list[Node]
) -> tuple[dict[Node, Any], set[Node]]:
    """The example values that change if this is the node's, and the nodes that must not change.

    The search ends at the first step that could notice. The latter nodes are those that lead to it.
    """
    changed: dict[Node, Any] = {}
    waiting, seen = [node], {node}
    while waiting:
        step = heapq.heappop(waiting)
        try:
            result = example if step is node else _evaluated(step, changed, example)
        except (RuntimeError, ValueError):  # Such as a `view` that these strides do not allow.
            return changed, _leading_to(step, changed)
        if _is_unchanged(value(step), result):
            continue
        changed[step] = result
        for user in set(readers(step)).difference(seen, skipped if step is node else ()):
            if _may_tell(user):
                return changed, _leading_to(user, changed)
            seen.add(user)
            heapq.heappush(waiting, user)
    return changed, set()


def _leading_to(step: Node, changed: dict[Node, Any]) -> set[Node]:
    found = {step}
    for node in reversed(changed):  # They are in the graph's order.
        if not found.isdisjoint(node.users):
            found.add(node)
    return found - {step}


def _evaluated(node: Node, changed: dict[Node, Any], example: Any) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), lambda x: changed.get(x, value(x)))
    with on_examples(example.fake_mode):
        return evaluate(node.target, args, kwargs)


def laid_out_as(x: Tensor, model: Tensor) -> Tensor:
    """`x`, copied into the order of dims that `model` has."""
    order = torch._prims_common.compute_elementwise_output_logical_to_physical_perm(model)[0]
    if order == sorted(order):
        return x.clone(memory_format=torch.contiguous_format)
    back = sorted(range(len(order)), key=order.__getitem__)
    return x.permute(order).clone(memory_format=torch.contiguous_format).permute(back)
