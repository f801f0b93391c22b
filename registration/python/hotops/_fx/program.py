"""Rewrites a copy of an `ExportedProgram`."""

import copy
import dataclasses
from collections.abc import Iterable

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from .engine import Rewrite, Rewriter, Target
from .nodes import LITERAL
from .rules import rules_of


def _names_in_signatures(program: ExportedProgram) -> set[str]:
    arguments = [spec.arg for spec in program.graph_signature.output_specs]
    for entry in program.module_call_graph:
        if entry.signature:
            arguments += [*entry.signature.inputs, *entry.signature.outputs]
    return {argument.name for argument in arguments}


def _hold(graph: Graph, names: set[str]) -> Node:
    """A second output, which keeps the nodes of these names from being fused away."""
    return graph.output({node.name: node for node in graph.nodes if node.name in names})


def _release(holder: Node) -> None:
    """Gives each name to the node that has taken its place."""
    for name, node in holder.args[0].items():  # type: ignore[union-attr]
        node.name = name
    holder.graph.erase_node(holder)


def _literals(program: ExportedProgram, graph: Graph) -> dict[Node, float]:
    """Export makes an input of each `torch.tensor(number)` in the code."""
    targets = program.graph_signature.inputs_to_lifted_tensor_constants
    literals = {}
    for node in graph.find_nodes(op="placeholder"):
        if "lifted_tensor" in targets.get(node.name, ""):
            tensor = program.constants[targets[node.name]]
            if type(tensor) is torch.Tensor and tensor.dim() == 0 and not tensor.is_meta:
                literals[node] = tensor.item()
    return literals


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
    holder = _hold(module.graph, _names_in_signatures(program))
    literals = _literals(program, module.graph)
    for node, number in literals.items():
        node.meta[LITERAL] = number
    rewriter.rewrite_module(module)
    for node in literals:
        del node.meta[LITERAL]
    _release(holder)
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
