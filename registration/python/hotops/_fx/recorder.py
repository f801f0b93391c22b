"""Runs PyTorch code on example values, and writes the operators that it calls into a graph.

So a replacement is plain code, such as `ops.linear(x, weight.t())`. Unlike `make_fx`, this keeps
composite operators whole, and makes no graph of its own for each of a model's hundreds of places.
"""

import contextlib
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._sympy.functions import FloorDiv

from .nodes import Size, is_plain, same_sizes, value

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ARITHMETIC = {sympy.Add: operator.add, sympy.Mul: operator.mul, FloorDiv: operator.floordiv}

# Where a node came from, and what its author asked for it. New nodes inherit these.
_PROVENANCE = ("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn", "from_node")
_PROVENANCE_AND_TAGS = (*_PROVENANCE, "custom", "seq_nr", "recompute", "ac_graph_id")


class UnrecordableError(Exception):
    """The code used a tensor or a size that no node at hand holds."""


@contextlib.contextmanager
def on_examples(fake_mode: FakeTensorMode) -> Iterator[None]:
    """For running operators on example values, without narrowing the sizes that the graph takes."""
    sizes = fake_mode.shape_env
    with (
        fake_mode,
        sizes.suppress_guards() if sizes else contextlib.nullcontext(),
        torch.no_grad(),
        torch._C._DisableAutocast(),
    ):
        yield


def evaluate(target: Any, args: Any, kwargs: Any) -> Any:
    """Composite operators must come apart at the Autograd keys to choose as they do in earnest."""
    with (
        torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.AutogradFunctionality, False),
        enable_python_dispatcher(),
    ):
        return target(*args, **kwargs)


def with_shape(x: torch.Tensor, shape: Sequence[Size]) -> torch.Tensor:
    """`x.reshape(shape)`, which records nothing if there is nothing to do."""
    return x if same_sizes(x.shape, shape) else x.reshape(shape)


def transposed(x: torch.Tensor) -> torch.Tensor:
    """`x.mT`, in the one spelling that Inductor still takes once it has decomposed a graph."""
    *batch, rows, columns = range(x.dim())
    return x.permute(*batch, columns, rows)


class Recorder(TorchDispatchMode):
    """New nodes go before `place`, and are said to come from `origin`."""

    def __init__(self, place: Node, origin: Node) -> None:
        super().__init__()
        self.added: list[Node] = []
        self._place, self._origin = place, origin
        self._examples: dict[Node, Any] = {}
        self._tensors: dict[int, Node] = {}
        self._scalars: dict[sympy.Basic, Node] = {}

    @contextlib.contextmanager
    def recording(self, fake_mode: FakeTensorMode) -> Iterator[None]:
        # Below autograd, a composite operator arrives whole.
        with on_examples(fake_mode), torch._C._AutoDispatchBelowAutograd(), self:
            yield

    def __call__(self, argument: Any) -> Any:
        """The argument with example values in the place of its nodes, for the code to use."""
        return map_arg(argument, self._example_of)

    def node_of(self, example: Any) -> Any:
        """The other way round."""
        return map_aggregate(example, self._node_of_leaf)

    def undo(self) -> None:
        while self.added:
            self._place.graph.erase_node(self.added.pop())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = evaluate(func, args, kwargs or {})
        if func.namespace != "prim":  # A fake tensor answers for its device this way.
            node = self._add(func, self.node_of(args), self.node_of(kwargs or {}), result)
            for index, part in enumerate(result if isinstance(result, tuple | list) else ()):
                if part is not None:
                    self._add(operator.getitem, (node, index), {}, part)
        return result

    def _example_of(self, node: Node) -> Any:
        if node not in self._examples:
            example = value(node)
            if id(example) in self._tensors:  # Nodes may share one, and are told apart by it.
                with _disable_current_modes():
                    example = example.detach()
            self._bind(node, example)
        return self._examples[node]

    def _bind(self, node: Node, example: Any) -> None:
        self._examples[node] = example
        if isinstance(example, torch.Tensor):
            self._tensors[id(example)] = node
        elif isinstance(example, _SYMBOLIC):
            self._scalars[example.node.expr] = node

    def _add(self, target: Any, args: Any, kwargs: Any, result: Any) -> Node:
        graph, meta = self._place.graph, self._origin.meta
        with graph.inserting_before(self._place):
            node = graph.call_function(target, tuple(args), dict(kwargs))
        node.meta = {key: meta[key] for key in _PROVENANCE_AND_TAGS if key in meta}
        node.meta["example_value" if "example_value" in meta else "val"] = result
        self.added.append(node)
        self._bind(node, result)
        return node

    def _node_of_leaf(self, example: Any) -> Any:
        if isinstance(example, _SYMBOLIC):
            return self._scalar(example.node.expr)
        if not isinstance(example, torch.Tensor):
            return example
        if id(example) not in self._tensors:
            raise UnrecordableError
        return self._tensors[id(example)]

    def _scalar(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression in self._scalars:
            return self._scalars[expression]
        # A size that is read off an input keeps no intermediate result alive.
        for node in (*self._place.graph.find_nodes(op="placeholder"), *self._tensors.values()):
            example = value(node)
            if isinstance(example, _SYMBOLIC) and example.node.expr == expression:
                return node
            for dim, size in enumerate(example.shape if is_plain(example) else ()):
                if isinstance(size, torch.SymInt) and size.node.expr == expression:
                    return self._add(torch.ops.aten.sym_size.int, (node, dim), {}, size)
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            function, terms = operator.mul, [expression.base] * int(expression.exp)
        elif expression.func in _ARITHMETIC:
            function, terms = _ARITHMETIC[expression.func], expression.args
        else:
            raise UnrecordableError

        def combine(left: Any, right: Any) -> Node:
            return self._add(function, (left, right), {}, function(value(left), value(right)))

        return functools.reduce(combine, map(self._scalar, terms))
