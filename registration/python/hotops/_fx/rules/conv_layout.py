"""Lets a network run channels-last, where nothing can tell.

Example values cannot decide this, since the layout depends on the device that runs the program.
"""

from typing import Any

import torch
from torch.fx import Node

from ..engine import FP32, Fusion, Rewriter, Rule
from ..nodes import arguments, name_of, readers, value

_BLOCK = "hotops.conv_block"
_NEW_MAPS = {_BLOCK, "hotops.max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"}
# The results of these, though not their values, depend on the strides of their inputs.
_PASS_ON = _NEW_MAPS | {"hotops.swish", "hotops.swiglu", "add", "sub", "mul", "div", "clamp"}
_PASS_ON |= {"relu", "relu6", "leaky_relu", "silu", "gelu", "sigmoid", "hardsigmoid", "hardswish"}
_PASS_ON |= {"hardtanh", "batch_norm", "_native_batch_norm_legit_no_training", "getitem"}
_BLIND = {"sym_size", "mean"}


def _starts_a_network(block: Node) -> bool:
    """Whether it is the first convolution that an input meets. Later ones follow its layout."""
    node: Any = block.args[0]
    while name_of(node) not in ("", _BLOCK) and node.args:
        node = node.args[0]
    return isinstance(node, Node) and node.op == "placeholder"


def _flattens(node: Node, source: Node) -> bool:
    """Whether a step gives a contiguous (batch, features) from any layout."""
    is_one_pixel = name_of(source) == "adaptive_avg_pool2d" and list(
        arguments(source)["output_size"]
    ) == [1, 1]
    if name_of(node) in ("view", "reshape"):
        return is_one_pixel and value(node).dim() == 2
    if name_of(node) != "flatten" or list(arguments(node).values())[1:] != [1, -1]:
        return False
    # What was a view may become a copy, which any other reader could tell after a write.
    return is_one_pixel or (name_of(source) in _NEW_MAPS and readers(source) == [node])


def _has_unseen_layout(start: Node) -> bool:
    reached, waiting = {start}, [start]
    while waiting:
        node = waiting.pop()
        for user in set(readers(node)) - reached:
            # A dropout draws its mask in the order of memory.
            keeps_all = name_of(user) == "dropout" and not arguments(user)["train"]
            if "out" in user.kwargs:
                return False
            if keeps_all or name_of(user) in _PASS_ON:
                reached.add(user)
                waiting.append(user)
            elif name_of(user) not in _BLIND and not _flattens(user, node):
                return False
    return True


def _find(node: Node, _: Rewriter) -> Fusion | None:
    if name_of(node) != _BLOCK or node.kwargs.get("any_layout"):
        return None
    if not (_starts_a_network(node) and _has_unseen_layout(node)):
        return None
    block = torch.ops.hotops.conv_block
    return Fusion(
        [node], [node], [], lambda use: block(*use(node.args), **use(node.kwargs), any_layout=True)
    )


RULES = [Rule("conv", "a network in any layout", _find, FP32, saves_more=False)]
