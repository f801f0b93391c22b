"""What one node of a graph is: its operator, arguments and example value.

An example value is a fake tensor, which has a dtype, sizes and strides but no data. Sizes may be
symbolic. A question about them is answered yes only if that holds for all their values.
"""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

Size = Any  # An `int` or a `SymInt`, whose arithmetic type checkers do not follow.

_SYNONYMS = {
    **dict.fromkeys(["concat", "concatenate"], "cat"),
    **dict.fromkeys(["divide", "true_divide"], "div"),
    **dict.fromkeys(["swapaxes", "swapdims"], "transpose"),
    "linalg_matmul": "matmul",
    "multiply": "mul",
    "negative": "neg",
    "special_erf": "erf",
    "special_expit": "sigmoid",
    "special_softmax": "softmax",
}
_COPIES = {"clone", "contiguous"}
_RESHAPES = {"view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
_RESHAPES |= {"view_as", "reshape_as", "alias"}
_FILLS = {"scalar_tensor": "s", "full": "fill_value", "full_like": "fill_value"}
CASTS = ("to", "_to_copy", "type_as")
_CARRIERS = {*CASTS, "alias", "clone", "detach", "lift_fresh_copy"}

LITERAL = (
    "hotops_literal"  # A key of `meta`: the number of an input that is `torch.tensor(number)`.
)


def parts_of(module: GraphModule) -> Iterator[GraphModule]:
    """A module, and the bodies of its branches, loops, checkpoints and `with` blocks.

    The body of a selective checkpoint is left out: its policy knows stock's operators by name.
    """
    if "_checkpoint_context_fn" not in module.meta:
        yield module
        for child in module.children():
            if isinstance(child, GraphModule):
                yield from parts_of(child)


def value(argument: Any) -> Any:
    """A node's example value. Any other argument is its own."""
    if not isinstance(argument, Node):
        return argument
    return argument.meta.get("val", argument.meta.get("example_value"))


def set_value(node: Node, example: Any, like: Any) -> None:
    """The example wants a gradient if the one that it replaces does."""
    if isinstance(example, Tensor) and like.requires_grad:
        example = example.detach().requires_grad_()
    node.meta["val" if "val" in node.meta else "example_value"] = example


def is_plain(example: Any) -> bool:
    """Whether this stands for a dense tensor of no subclass, outside `torch.func` transforms."""
    return type(example) is FakeTensor and example.layout == torch.strided and not example.is_nested


def name_of(node: Any) -> str:
    """The operator's name, such as "add" or "hotops.linear". "add_" is called "add" too."""
    if not isinstance(node, Node) or not isinstance(node.target, OpOverload):
        return "getitem" if getattr(node, "target", None) is operator.getitem else ""
    return _short_name(node.target)


@functools.cache
def _short_name(target: OpOverload) -> str:
    space, name = target._schema.name.split("::")
    if space != "aten":
        return f"{space}.{name}"
    name = name.removesuffix("_")
    return _SYNONYMS.get(name, name)


@functools.cache
def defaults_of(target: OpOverload) -> Mapping[str, Any]:
    """By the names of all its arguments, in the order of its schema."""
    return {argument.name: argument.default_value for argument in target._schema.arguments}


def arguments(node: Any) -> dict[str, Any]:
    """An operator's arguments in the order of its schema, defaults included."""
    defaults = defaults_of(node.target)
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def readers(node: Node) -> list[Node]:
    """A node's users, less the checks of its dtype that `torch.export` puts before each cast."""
    return [user for user in node.users if name_of(user) != "_assert_tensor_metadata"]


def equal(left: Size, right: Size) -> bool:
    return statically_known_true(left == right)


def same_sizes(left: Sequence[Size], right: Sequence[Size]) -> bool:
    return len(left) == len(right) and all(map(equal, left, right))


def same_kind(left: Tensor, right: Tensor) -> bool:
    """Whether two tensors agree in all but their strides."""
    is_alike = left.dtype == right.dtype and left.device == right.device
    return is_alike and same_sizes(left.shape, right.shape)


def same_strides(left: Tensor, right: Tensor) -> bool:
    dims = zip(left.shape, left.stride(), right.stride(), strict=True)
    return all(equal(size, 1) or equal(one, other) for size, one, other in dims)


def is_last_dim(dim: Any, tensor: Tensor) -> bool:
    return dim in (-1, tensor.dim() - 1)


def order_of_dims(node: Any) -> list[int] | None:
    """The argument of the `permute` that a node amounts to."""
    name = name_of(node)
    if name not in ("permute", "transpose", "t", "mT", "numpy_T") or node.target._schema.is_mutable:
        return None
    order = list(range(value(node).dim()))
    if len(order) < 2 or name == "numpy_T":
        return order[::-1]
    if name == "permute":
        return [order[dim] for dim in arguments(node)["dims"]]
    first, second = list(arguments(node).values())[1:] or (-2, -1)
    order[first], order[second] = order[second], order[first]
    return order


def swaps_last_dims(node: Any) -> bool:
    order = order_of_dims(node) or []
    return len(order) > 1 and [*order[:-2], order[-1], order[-2]] == sorted(order)


def is_reshape(node: Any) -> bool:
    """Whether a node holds the elements of its first argument, in the same order."""
    name, order = name_of(node), order_of_dims(node)
    if order is None and name not in _COPIES | _RESHAPES | {"expand", "slice"}:
        return False
    before, after = value(node.args[0]), value(node)
    if node.target._schema.is_mutable or not is_plain(before) or before.dtype != after.dtype:
        return False
    if order is not None:
        moved = [dim for dim in order if not equal(before.shape[dim], 1)]
        return moved == sorted(moved)
    return name in _COPIES | _RESHAPES or same_sizes(before.shape, after.shape)


def reshapes_before(node: Node) -> list[Node]:
    """A node, and all that it is a reshape of, the nearest first."""
    chain: list[Any] = [node]
    while is_reshape(chain[-1]):
        chain.append(chain[-1].args[0])
    return chain


def constant(argument: Any) -> tuple[float, list[Node]] | None:
    """The one real number that an argument holds throughout, and the nodes that make it."""
    if not isinstance(argument, Node):
        return (argument, []) if isinstance(argument, int | float) else None
    name = name_of(argument)
    if name in ("zeros", "zeros_like", "new_zeros"):
        source: Any = 0
    elif name in _FILLS:
        source = arguments(argument)[_FILLS[name]]
    elif name in _CARRIERS or (argument.target is torch.tensor and argument.args):
        source = argument.args[0]
    else:
        source = argument.meta.get(LITERAL)
    known = constant(source)
    # Any other dtype may round it.
    if not known or (known[0] != 0 and value(argument).dtype not in (torch.float32, torch.float64)):
        return None
    return known[0], [argument, *known[1]]
