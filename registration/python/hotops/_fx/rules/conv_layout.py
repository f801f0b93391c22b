"""Lets a network run channels-last, where nothing can tell.

Example values cannot decide this, since the layout depends on the device that runs the program.
"""

from typing import Any

import torch
from torch.fx import Node

from ..engine import FP32, Fusion, Rewriter, Rule
from ..nodes import arguments, name_of, readers, value

_BLOCK = "hotops.conv_block"
_MOST_NODES = 4096  # That are followed, which keeps the time linear.
# These compute the same values in any layout, and hand their inputs' on to their results.
_PASS_ON = {_BLOCK, "hotops.max_pool2d", "hotops.swish", "hotops.swiglu", "avg_pool2d", "getitem"}
_PASS_ON |= {"batch_norm", "_native_batch_norm_legit_no_training", "add", "sub", "mul", "div"}
_PASS_ON |= {"clamp", "relu", "relu6", "leaky_relu", "silu", "gelu", "sigmoid", "tanh"}
_PASS_ON |= {"hardsigmoid", "hardswish", "hardtanh"}


def _starts_a_network(block: Node) -> bool:
    """Whether it is the first convolution that an input meets. Later ones follow its layout."""
    node: Any = block.args[0]
    while name_of(node) not in ("", _BLOCK) and node.args:
        node = node.args[0]
    return isinstance(node, Node) and node.op == "placeholder"


def _pools_to_one_pixel(node: Node) -> bool:
    return name_of(node) == "adaptive_avg_pool2d" and [*arguments(node)["output_size"]] == [1, 1]


def _passes_layout_on(node: Node) -> bool:
    """No dropout does, since it draws its mask in the order of memory. One that is off is gone."""
    return name_of(node) in _PASS_ON or _pools_to_one_pixel(node)


def _ends_layout(node: Node, source: Node) -> bool:
    """Whether a step's result is the same in any layout, strides included.

    Flattening a larger map would be so too, but a later decomposition could make a `view` of that.
    """
    if name_of(node) in ("flatten", "view", "reshape"):
        return _pools_to_one_pixel(source) and value(node).dim() == 2
    return name_of(node) in ("sym_size", "mean")


def _has_unseen_layout(start: Node) -> bool:
    reached, waiting = {start}, [start]
    while waiting:
        node = waiting.pop()
        for user in set(readers(node)) - reached:
            if "out" in user.kwargs or len(reached) > _MOST_NODES:
                return False
            if _passes_layout_on(user):
                reached.add(user)
                waiting.append(user)
            elif not _ends_layout(user, node):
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
