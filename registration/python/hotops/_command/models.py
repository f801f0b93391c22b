"""Fresh copies of a model to run: of a program, of that in float64, or of a package."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import AOTICompiledModel
from torch.utils import _pytree as pytree

from .values import wide_dtype


@dataclass
class Instance:
    """A model that nothing has called yet."""

    call: Callable[..., Any]
    state: dict[str, Tensor] | None = None
    """Its parameters, buffers and constants, which calls may change. A package hides its own."""
    saved_state: dict[str, Tensor] = field(default_factory=dict)
    """The same as they were at first."""


Source = Callable[[], Instance]


def instance_of_program(program: ExportedProgram) -> Instance:
    module = program.module()
    tensors = program.state_dict | program.constants
    saved = {name: value for name, value in tensors.items() if isinstance(value, Tensor)}
    state = copy.deepcopy({name: _leaf(tensor) for name, tensor in saved.items()})
    for name, tensor in state.items():
        if isinstance(saved[name], torch.nn.Parameter):
            tensor = state[name] = torch.nn.Parameter(tensor, tensor.requires_grad)
        owner, _, attribute = name.rpartition(".")
        setattr(module.get_submodule(owner), attribute, tensor)
    return Instance(module, state, saved)


def instance_of_package(path: str, device: torch.device) -> Instance:
    # Without this, a package reads past the end of an input that is too small.
    os.environ.setdefault("AOTI_RUNTIME_CHECK_INPUTS", "1")
    index = -1 if device.index is None else device.index
    # torch's own `aoti_load_package` wants a name that ends in .pt2, or makes a copy.
    loader = torch._C._aoti.AOTIModelPackageLoader(path, "model", False, 1, index)  # type: ignore[call-arg]
    return Instance(AOTICompiledModel(loader))


def instance_in_float64(program: ExportedProgram) -> Instance:
    """Changes the program."""
    for tensor in [*program.state_dict.values(), *program.constants.values()]:
        if isinstance(tensor, Tensor):
            tensor.data = tensor.data.to(wide_dtype(tensor.dtype))
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.args, node.kwargs = pytree.tree_map_only(
                    torch.dtype, wide_dtype, (node.args, dict(node.kwargs))
                )
            module.recompile()
    narrow = instance_of_program(program)

    def call(*positional: Any, **keywords: Any) -> Any:
        # Operators such as `ones`, and the division of integers, give the default dtype.
        with _default_dtype(torch.float64):
            return narrow.call(*positional, **keywords)

    return Instance(call, narrow.state, narrow.saved_state)


def widened(tensor: Tensor) -> Tensor:
    return _leaf(tensor.to(wide_dtype(tensor.dtype)))


def _leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
