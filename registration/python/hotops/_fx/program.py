"""Rewrites a copy of an `ExportedProgram`."""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from .engine import Rewrite, Rewriter, Target
from .nodes import LITERAL, name_of
from .rules import rules_of


@contextlib.contextmanager
def _keeping_names(program: ExportedProgram, graph: Graph) -> Iterator[None]:
    """Signatures name nodes. Those are not fused away, and what replaces one takes its name."""
    inner = {
        argument.name
        for entry in program.module_call_graph
        if entry.signature
        for argument in (*entry.signature.inputs, *entry.signature.outputs)
    }
    names = inner | {spec.arg.name for spec in program.graph_signature.output_specs}
    holder = graph.output({node.name: node for node in graph.nodes if node.name in names})
    yield
    for name, node in holder.args[0].items():  # type: ignore[union-attr]
        # Decomposition would lose track of one of a composite's results.
        if node.name != name and name in inner and name_of(node) == "getitem":
            with graph.inserting_after(node):
                item, node = node, graph.call_function(torch.ops.aten.alias.default, (node,))
            item.replace_all_uses_with(node, lambda user, alias=node: user is not alias)
            node.meta = dict(item.meta)
        node.name = name
    graph.erase_node(holder)


def _boundary() -> None:
    """Nothing fuses across a call of this, since it could do anything."""


@contextlib.contextmanager
def _keeping_modules_apart(program: ExportedProgram, graph: Graph) -> Iterator[None]:
    """A module whose call signature is preserved can be swapped for another after `unflatten`."""
    preserved = {entry.fqn for entry in program.module_call_graph if entry.signature}

    def scope(node: Node) -> set[str]:
        stack = node.meta.get("nn_module_stack", {})
        return {call for call, (path, _) in stack.items() if path and path in preserved}

    boundaries = []
    for before, after in itertools.pairwise(list(graph.nodes)):
        if scope(before) != scope(after):
            with graph.inserting_before(after):
                boundaries.append(graph.call_function(_boundary))
    yield
    for node in boundaries:
        graph.erase_node(node)


@contextlib.contextmanager
def _knowing_literals(program: ExportedProgram, graph: Graph) -> Iterator[None]:
    """Export makes an input of each `torch.tensor(number)` in the code."""
    targets = program.graph_signature.inputs_to_lifted_tensor_constants
    inputs = graph.find_nodes(op="placeholder")
    for node in inputs:
        if "lifted_tensor" in targets.get(node.name, ""):
            tensor = program.constants[targets[node.name]]
            if type(tensor) is torch.Tensor and tensor.dim() == 0 and not tensor.is_meta:
                node.meta[LITERAL] = tensor.item()
    yield
    for node in inputs:
        node.meta.pop(LITERAL, None)


def rewrite_program(
    program: ExportedProgram,
    only: Iterable[str] | None = None,
    skip: Iterable[str] | None = None,
    *,
    for_inductor: bool = False,
    limit: int | None = None,
) -> tuple[ExportedProgram, list[Rewrite]]:
    """The new program, and what was rewritten: no more places than `limit`."""
    if not isinstance(program, ExportedProgram):
        raise TypeError(
            f"hotops.optimize takes an ExportedProgram, and got a {type(program).__name__}. Export "
            'the model with torch.export.export, or use torch.compile(model, backend="hotops").'
        )
    target = Target.PACKAGE if for_inductor else Target.EAGER
    rewriter = Rewriter(rules_of(only, skip), target, limit)
    module = copy.deepcopy(program.graph_module)
    for node, original in zip(module.graph.nodes, program.graph.nodes, strict=True):
        node.name = original.name  # Copying renames those that are called as a built-in is.
    with (
        _keeping_names(program, module.graph),
        _keeping_modules_apart(program, module.graph),
        _knowing_literals(program, module.graph),
    ):
        rewriter.rewrite_module(module)
    module.recompile()

    result = copy.copy(program)
    result._graph_module = module
    result._graph_signature = copy.deepcopy(program.graph_signature)
    result._module_call_graph = [dataclasses.replace(entry) for entry in program.module_call_graph]
    result._state_dict = copy.copy(program.state_dict)
    result._constants = copy.copy(program.constants)
    result._range_constraints = copy.copy(program.range_constraints)
    result.validate()
    return result, rewriter.made
