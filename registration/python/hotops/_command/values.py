"""Names the parts of a result, and measures how two of them differ."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .errors import counted

# Tensors are compared in float64, this many elements at a time, to bound the memory.
PIECE = 1 << 22


@dataclass
class Difference:
    name: str
    mismatch: str = ""
    """What differs and has no size: a shape, a dtype, integers, the places of NaN."""
    max_error: float = 0.0
    max_reference: float = 0.0
    """The largest magnitude in the reference, among the elements that differ."""
    relative_error: float = 0.0
    dtype: torch.dtype = torch.float32


def lies_within(name: str, outer: str) -> bool:
    return name == outer or name.startswith(outer + ".")


def flatten(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each tensor, number, string and None, under a name such as `output.0.KEY`."""
    parts: Any
    if isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, Tensor) and value.is_nested:
        parts = enumerate(value.unbind())
    elif pytree.tree_is_leaf(value):
        yield name, value
        return
    elif dataclasses.is_dataclass(value):
        parts = vars(value).items()
    else:
        parts = enumerate(pytree.tree_leaves(value, is_leaf=lambda part: part is not value))
    for key, part in parts:
        yield from flatten(part, f"{name}.{key}")


def describe(value: Any) -> str:
    if not isinstance(value, Tensor):
        return repr(value)[:80]
    return f"a tensor of {str(value.dtype).removeprefix('torch.')}{list(value.shape)}"


def as_dense(value: Any) -> Tensor | None:
    """A tensor or a number as a plain tensor, and None for anything else."""
    if isinstance(value, (bool, int, float)):
        return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    if not isinstance(value, Tensor):
        return None
    tensor = value.detach()
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor.to_dense().resolve_conj().resolve_neg()


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def is_identical(first: Any, second: Any) -> bool:
    """NaN equals NaN here."""
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        is_plain = first.layout == second.layout == torch.strided
        if is_plain and first.dtype == second.dtype and first.equal(second):
            return True  # the usual case, and much quicker to see
    difference = compare("", first, second)
    return not difference.mismatch and difference.max_error == 0


def compare(name: str, result: Any, reference: Any) -> Difference:
    found = Difference(name)
    ours, theirs = as_dense(result), as_dense(reference)
    if ours is None or theirs is None:
        is_same_kind = ours is theirs and result == reference
    else:
        found.dtype = theirs.dtype
        if ours.shape == theirs.shape:
            _compare_elements(ours, theirs, found)
        is_same_kind = ours.shape == theirs.shape and ours.dtype == theirs.dtype
    if not is_same_kind:
        found.mismatch = f"{describe(result)} instead of {describe(reference)}"
    return found


def _compare_elements(result: Tensor, reference: Tensor, found: Difference) -> None:
    if reference.numel() == 0:
        return
    is_complex = result.is_complex() or reference.is_complex()
    integers = result.dtype == reference.dtype and not (is_complex or result.is_floating_point())
    error_norm = reference_norm = 0.0
    unequal = 0
    pieces = (tensor.flatten().split(PIECE) for tensor in (result, reference))
    for ours, theirs in zip(*pieces, strict=True):
        ours = ours.to(theirs.device)
        a, b = (
            torch.view_as_real(x.cdouble()) if is_complex else x.double() for x in (ours, theirs)
        )
        if integers:
            unequal += int((ours != theirs).sum())
        if not (a.sum() + b.sum()).isfinite():
            finite = a.isfinite() & b.isfinite()
            unequal += int((~(finite | (a == b) | (a.isnan() & b.isnan()))).sum())
            a, b = a.where(finite, 0), b.where(finite, 0)
        error = (a - b).abs_()
        found.max_error = max(found.max_error, float(error.max()))
        found.max_reference = max(found.max_reference, float(b.abs().mul_(error.sign()).max()))
        error_norm = math.hypot(error_norm, error.norm())
        reference_norm = math.hypot(reference_norm, b.norm())
    if error_norm:
        found.relative_error = error_norm / reference_norm if reference_norm else math.inf
    if unequal:
        kind = "other integers" if integers else "NaN or infinity differs"
        found.mismatch = f"{kind} at {unequal} of {counted(reference.numel(), 'element')}"
