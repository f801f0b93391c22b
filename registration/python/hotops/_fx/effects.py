"""Which nodes may share memory, and where that memory may be written.

This goes by schemas, since the example values of a loaded program share nothing. A call without a
schema may return and write all of its arguments.
"""

import bisect
from collections.abc import Collection
from dataclasses import dataclass, field

import torch
from torch import DispatchKey
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from .nodes import arguments, is_plain, name_of, value

# An operator that is made of others may return its argument, whatever its schema says, as `dropout`
# does. These never do.
_NEW_RESULTS = {"linear", "matmul", "softmax", "layer_norm", "rms_norm", "square", "where"}
_NEW_RESULTS |= {"scaled_dot_product_attention", "batch_norm", "conv1d", "conv2d", "conv3d"}
_NEW_RESULTS |= {"conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "group_norm"}
_NEW_RESULTS |= {"log_softmax", "cross_entropy_loss", "adaptive_avg_pool1d", "adaptive_avg_pool2d"}

# Norms update these in training mode, whatever their schemas say.
_STATISTICS = ("running_mean", "running_var")


@dataclass
class _Memory:
    nodes: list[Node]
    writers: list[Node] = field(default_factory=list)


def _holds_tensors(node: Node) -> bool:
    return any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(value(node)))


def _tensors_in(argument: object) -> list[Node]:
    return [x for x in tree_leaves(argument) if isinstance(x, Node) and _holds_tensors(x)]


def _may_alias(node: Node) -> list[Node]:
    if not isinstance(node.target, OpOverload):
        return _tensors_in(node.all_input_nodes) if _holds_tensors(node) else []
    schema, name = node.target._schema, name_of(node)
    if any(result.alias_info for result in schema.returns):
        given = arguments(node)
        return _tensors_in([given[x.name] for x in schema.arguments if x.alias_info])
    is_new = name in _NEW_RESULTS or name.startswith("hotops.")
    is_composite = node.target.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd)
    is_unsure = (is_composite and not is_new) or "unsafe_" in name
    return _tensors_in(node.all_input_nodes) if is_unsure else []


def written_by(node: Node) -> list[Node]:
    if not isinstance(node.target, OpOverload):
        is_call = node.op.startswith("call_") and name_of(node) != "getitem"
        return _tensors_in(node.all_input_nodes) if is_call else []
    return _tensors_in(
        [
            arguments(node)[x.name]
            for x in node.target._schema.arguments
            if (x.alias_info and x.alias_info.is_write) or x.name in _STATISTICS
        ]
    )


def returned_views(nodes: Collection[Node]) -> set[Node]:
    """The graph's results that may be these nodes or views of them.

    A `clone` counts as a view, since Inductor drops one that changes no stride.
    """
    reached, waiting = set(nodes), list(nodes)
    while waiting:
        node = waiting.pop()
        for user in node.users.keys() - reached:
            if name_of(user) == "clone" or (user.op != "output" and node in _may_alias(user)):
                reached.add(user)
                waiting.append(user)
    return {node for node in reached if any(user.op == "output" for user in node.users)}


def _may_switch_modes(node: Node) -> bool:
    """As the calls do that begin and end `no_grad`, autocast or a stream."""
    if not node.op.startswith("call_") or isinstance(node.target, OpOverload):
        return False
    results = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, int, float, tuple, list)
    return not isinstance(value(node), results)


class Effects:
    def __init__(self, graph: Graph) -> None:
        self._memory: dict[Node, _Memory] = {}
        self._switches = [node for node in graph.nodes if _may_switch_modes(node)]
        for node in graph.nodes:
            self.add(node)
        storages: dict[int, Node] = {}
        for node in graph.find_nodes(op="placeholder"):
            if is_plain(value(node)):
                self.join(node, storages.setdefault(value(node).untyped_storage()._cdata, node))

    def add(self, node: Node) -> None:
        self._memory[node] = _Memory([node])
        for source in _may_alias(node):
            self.join(node, source)
        for target in written_by(node):
            self._memory[target].writers.append(node)

    def join(self, one: Node, other: Node) -> None:
        small, large = sorted((self._memory[one], self._memory[other]), key=lambda m: len(m.nodes))
        if small is not large:
            large.nodes += small.nodes
            large.writers += small.writers
            self._memory.update(dict.fromkeys(small.nodes, large))

    def is_written(
        self, node: Node, after: Node, before: Node | None, but_for: Collection[Node]
    ) -> bool:
        return any(
            after < writer and (before is None or writer < before)
            for writer in self._memory[node].writers
            if not writer._erased and writer not in but_for
        )

    def keeps_its_version(self, node: Node) -> bool:
        """Whether Dynamo, which ran every call, saw no write that autograd would object to."""
        examples = tree_leaves([x.meta.get("example_value") for x in self._memory[node].nodes])
        tensors = [x for x in examples if isinstance(x, torch.Tensor)]
        return bool(tensors) and all(x.is_inference() or x._version == 0 for x in tensors)

    def is_seen_after(self, writer: Node) -> bool:
        """Whether anything but an in-place call's own result can tell that it wrote."""
        earlier = (x for x in self._memory[writer].nodes if not x._erased and x < writer)
        return any(
            not node.op.startswith("call_") or any(writer < user for user in node.users)
            for node in earlier
        )

    def in_same_modes(self, one: Node, other: Node) -> bool:
        return bisect.bisect(self._switches, one) == bisect.bisect(self._switches, other)
