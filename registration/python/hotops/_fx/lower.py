"""Turns the calls in Dynamo's graph that the rules could match into ATen operators.

Dynamo records Python as it was written: `a @ b`, `torch.matmul(a, b)` and `a.matmul(b)` all differ.
Each is run again under a recorder, which gives the operators that `torch.export` would. Other calls
stay as they are.
"""

import operator

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.fx import GraphModule, Node
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from .nodes import is_plain, parts_of, same_kind, same_strides, value
from .recorder import Recorder, UnrecordableError

_NAMES = set(
    """
    add add_ addmm baddbmm bitwise_not bmm chunk clone contiguous cumsum div div_ dropout einsum eq
    erf expand flatten flip float full full_like gelu getitem iadd imul invert itruediv linear
    logical_not masked_fill masked_fill_ matmul mm mul mul_ multi_head_attention_forward new_zeros
    permute pow relu relu_ repeat_interleave reshape reshape_as scaled_dot_product_attention sigmoid
    silu softmax split squeeze swapaxes t tanh tensordot to transpose truediv type_as unbind
    unflatten unsqueeze view view_as where zeros zeros_like
    divide multiply swapdims true_divide _native_multi_head_attention _transformer_encoder_layer_fwd
    """.split()  # noqa: SIM905
)
_FUNCTIONS = {
    getattr(space, name)
    for space in (torch, torch.linalg, torch.special, functional, operator)
    for name in _NAMES
    if callable(getattr(space, name, None))
}

# After one of these, a tensor's example value no longer says what it was before.
_RESHAPES_IN_PLACE = {"as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "unsqueeze_"}
_RESHAPES_IN_PLACE |= {"t_", "transpose_", "swapaxes_", "swapdims_", "requires_grad_", "detach_"}


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).split(".")[0]


def has_true_examples(module: GraphModule) -> bool:
    nodes = (node for part in parts_of(module) for node in part.graph.nodes)
    return not any(_name(node) in _RESHAPES_IN_PLACE for node in nodes)


def _is_known(node: Node) -> bool:
    if node.op == "call_method":
        return node.target in _NAMES
    if node.target is getattr:
        return node.args[1] in ("T", "mT")
    if isinstance(node.target, OpOverloadPacket):
        return _name(node) in _NAMES or node.target._qualified_op_name.startswith("hotops::")
    return not isinstance(node.target, OpOverload) and node.target in _FUNCTIONS


def _is_lowerable(node: Node) -> bool:
    if not node.op.startswith("call_") or not _is_known(node) or "unbacked_bindings" in node.meta:
        return False
    scalars = (int, float, torch.SymInt, torch.SymFloat)
    operands = [value(x) for x in node.all_input_nodes]
    results = [x for x in tree_leaves(value(node)) if x is not None]
    return (
        not node.kwargs.keys() & {"out", "requires_grad"}
        and all(is_plain(x) or isinstance(x, scalars) for x in operands)
        and bool(results)
        and all(map(is_plain, results))
    )


def _lower(node: Node) -> None:
    old, recorder = value(node), Recorder(node, node)
    is_single = isinstance(old, torch.Tensor)
    if not is_single and any(user.target is not operator.getitem for user in node.users):
        return
    try:
        with recorder.recording(next(filter(is_plain, tree_leaves(old))).fake_mode):
            (first, *args), kwargs = recorder((node.args or [None], node.kwargs))
            if isinstance(node.target, str):
                new = getattr(first, node.target)(*args, **kwargs)
            else:
                new = node.target(*([first, *args] if node.args else []), **kwargs)
        results = {node: new} if is_single else {user: new[user.args[1]] for user in node.users}
        replacements = {user: recorder.node_of(result) for user, result in results.items()}
    except UnrecordableError:
        return recorder.undo()
    # They differ under autocast.
    pairs = [(value(user), result) for user, result in results.items() if result is not None]
    if not all(same_kind(*pair) and same_strides(*pair) for pair in pairs):
        return recorder.undo()

    for user, replacement in replacements.items():
        if replacement in recorder.added:
            replacement.meta["example_value"] = value(user)  # It knows if a gradient is wanted.
        user.replace_all_uses_with(replacement)
        node.graph.erase_node(user)
    if not is_single:
        node.graph.erase_node(node)
    for added in recorder.added:
        if isinstance(added.target, OpOverload) and added.target._schema.is_mutable:
            _read_after_write(added)


def _read_after_write(writer: Node) -> None:
    """After `x.relu_()`, code that reads `x` reads the call's result, as it does after export."""
    written = writer.all_input_nodes[0]
    for user in [user for user in written.users if writer < user]:
        user.replace_input_with(written, writer)


def lower(module: GraphModule) -> None:
    for part in parts_of(module):
        for node in list(part.graph.nodes):
            if not node._erased and _is_lowerable(node):
                _lower(node)
