"""The sets of arguments to verify on: those of `--inputs` files, and the program's examples."""

import pickle
import zipfile
from dataclasses import dataclass
from typing import Any, BinaryIO

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .errors import InputError, cause, counted, listing
from .reading import reading
from .values import describe

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
"""By position and by keyword, as `ExportedProgram.example_inputs` has them."""


@dataclass
class ArgumentSet:
    name: str
    arguments: Arguments
    parameters: list[str]
    """The name of each argument, by position and then by keyword."""

    def named(self, arguments: Arguments) -> dict[str, Any]:
        return dict(zip(self.parameters, [*arguments[0], *arguments[1].values()], strict=True))


def argument_sets(program: ExportedProgram, files: list[str]) -> list[ArgumentSet]:
    signature = _Signature(program)
    sets = []
    for path in files:
        with reading(path) as file:
            sets.append(ArgumentSet(path, signature.bind(_load(file)), signature.names))
    if program.example_inputs:
        examples = signature.bind(program.example_inputs)
        sets.append(ArgumentSet("the example inputs", examples, signature.names))
    return sets


def _load(file: BinaryIO) -> Any:
    is_npy = file.read(6) == b"\x93NUMPY"
    members = zipfile.ZipFile(file).namelist() if not is_npy and zipfile.is_zipfile(file) else []
    file.seek(0)
    if is_npy or any(name.endswith(".npy") for name in members):
        return _load_numpy(file)
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError):
        raise InputError(
            "is neither a .npy or .npz file nor a torch.save of tensors, numbers, strings, tuples, "
            "lists and dictionaries"
        ) from None


def _load_numpy(file: BinaryIO) -> Any:
    import numpy

    loaded = numpy.load(file)
    if isinstance(loaded, numpy.ndarray):
        return torch.from_numpy(loaded)
    arrays = {name: x for name, x in loaded.items() if isinstance(x, numpy.ndarray)}
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    is_unnamed = list(tensors) == [f"arr_{i}" for i in range(len(tensors))]
    return list(tensors.values()) if is_unnamed else tensors


class _Signature:
    """What a program takes. Each leaf is a fake tensor, a symbolic integer or a fixed value."""

    def __init__(self, program: ExportedProgram) -> None:
        nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        leaves = [
            spec.arg.value
            if isinstance(spec.arg, torch.export.graph_signature.ConstantArgument)
            else nodes[spec.arg.name].meta["val"]
            for spec in program.graph_signature.input_specs
            if spec.kind == torch.export.graph_signature.InputKind.USER_INPUT
        ]
        positional, keywords = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        call = program.module_call_graph[0].signature
        names = (call and call.forward_arg_names) or [f"arg{i}" for i in range(len(positional))]
        self.positional, self.keywords = names[: len(positional)], list(keywords)
        self.names = self.positional + self.keywords
        self.wanted = dict(zip(self.names, [*positional, *keywords.values()], strict=True))

    def bind(self, given: Any) -> Arguments:
        named = self._by_name(given)
        if unknown := [name for name in named if name not in self.wanted]:
            raise InputError(
                f"there is no parameter {listing(unknown)}; the program takes {listing(self.names)}"
            )
        bound = {name: self._argument(name, named) for name in self.names}
        return tuple(bound[name] for name in self.positional), {k: bound[k] for k in self.keywords}

    def _by_name(self, given: Any) -> dict[str, Any]:
        if isinstance(given, dict):
            return given
        positional = given if isinstance(given, (tuple, list)) else [given]
        keywords: dict[str, Any] = {}
        if [type(part) for part in positional] == [tuple, dict] and (
            set(positional[1]) <= set(self.keywords)
        ):
            positional, keywords = positional
        if len(positional) > len(self.names):
            raise InputError(
                f"holds {counted(len(positional), 'argument')}; "
                f"the program takes {listing(self.names)}"
            )
        return dict(zip(self.names, positional, strict=False)) | keywords

    def _argument(self, name: str, named: dict[str, Any]) -> Any:
        leaves, structure = pytree.tree_flatten(self.wanted[name])
        if name not in named:
            if any(isinstance(leaf, (torch.Tensor, torch.SymInt)) for leaf in leaves):
                raise InputError(f"has no value for '{name}'")
            return self.wanted[name]
        try:
            given = structure.flatten_up_to(named[name])
        except ValueError as error:
            raise InputError(f"'{name}' is not nested as at export ({cause(error)})") from None
        return structure.unflatten(
            [_placed(name, value, leaf) for value, leaf in zip(given, leaves, strict=True)]
        )


def _placed(name: str, value: Any, wanted: Any) -> Any:
    if not isinstance(wanted, torch.Tensor):
        return value
    if not isinstance(value, torch.Tensor) or value.dtype != wanted.dtype:
        raise InputError(
            f"'{name}' has {describe(value)} where the program takes {describe(wanted)}"
        )
    return value.detach().to(wanted.device).requires_grad_(value.requires_grad)
