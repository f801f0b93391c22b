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


def consequences(node: Node, example: Tensor, skipped: list[Node]) -> dict[Node, Any] | None:
    """The example values that change if this is the node's. None if that could be noticed."""
    changed: dict[Node, Any] = {node: example}
    waiting = [user for user in readers(node) if user not in skipped]
    heapq.heapify(waiting)
    seen = set(waiting)
    while waiting:
        user = heapq.heappop(waiting)
        if _may_tell(user):
            return None
        args, kwargs = map_arg((user.args, user.kwargs), lambda x: changed.get(x, value(x)))
        try:
            with on_examples(example.fake_mode):  # type: ignore[attr-defined]
                result = evaluate(user.target, args, kwargs)
        except (RuntimeError, ValueError):  # Such as a `view` that these strides do not allow.
            return None
        if not _is_unchanged(value(user), result):
            changed[user] = result
            for later in set(readers(user)) - seen:
                seen.add(later)
                heapq.heappush(waiting, later)
    return changed


def laid_out_as(x: Tensor, model: Tensor) -> Tensor:
    """`x`, copied into the order of dims that `model` has."""
    order = torch._prims_common.compute_elementwise_output_logical_to_physical_perm(model)[0]
    if order == sorted(order):
        return x.clone(memory_format=torch.contiguous_format)
    back = sorted(range(len(order)), key=order.__getitem__)
    return x.permute(order).clone(memory_format=torch.contiguous_format).permute(back)
