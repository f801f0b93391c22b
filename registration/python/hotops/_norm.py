"""Layer norms and RMS norms: their functions and DTensor rules."""

from collections.abc import Sequence

import torch
from torch import Size, Tensor

from ._sharding import PARTIAL, Split, Strategy, broadcast_labels, splits, strategies


def _constant(shape: list[int]) -> list[int]:
    """`torch.jit.trace` follows sizes as tensors, and cannot record a list of those for us."""
    return [int(size) for size in shape] if torch.jit.is_tracing() else shape


def layer_norm(
    x: Tensor,
    shape: list[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`F.layer_norm`, over the last dims of `x`, whose sizes are `shape`."""
    return torch.ops.hotops.layer_norm(x, _constant(shape), weight, bias, eps)


def rms_norm(
    x: Tensor, shape: list[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """`F.rms_norm`, over the last dims of `x`, whose sizes are `shape`."""
    return torch.ops.hotops.rms_norm(x, _constant(shape), weight, eps)


def add_layer_norm(
    x: Tensor,
    residual: Tensor,
    shape: list[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """The layer norm of `x + residual`, and that sum."""
    return torch.ops.hotops.add_layer_norm(x, residual, _constant(shape), weight, bias, eps)


def add_rms_norm(
    x: Tensor,
    residual: Tensor,
    shape: list[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The RMS norm of `x + residual`, and that sum."""
    return torch.ops.hotops.add_rms_norm(x, residual, _constant(shape), weight, eps)


def _by_rows(
    addends: Sequence[Size], dims: int, others: Sequence[object], results: int
) -> list[Strategy]:
    """Rows stay whole. The tensors among `others` are a weight or a bias, which all ranks need."""
    total = torch.broadcast_shapes(*addends)
    labels = [broadcast_labels(addend, total) for addend in addends]
    labels += [[] for other in others if isinstance(other, Size)]
    return strategies(range(len(total) - dims), labels, results)


@splits("layer_norm", "rms_norm")
def _norm_rule(x: Size, shape: list[int], *others: object) -> list[Strategy]:
    return _by_rows([x], len(shape), others, results=1)


@splits("add_layer_norm", "add_rms_norm")
def _add_norm_rule(x: Size, residual: Size, shape: list[int], *others: object) -> list[Strategy]:
    return _by_rows([x, residual], len(shape), others, results=2)


@splits("_norm_backward")
def _backward_rule(
    grad: Size,
    sum_grad: Size | None,
    x: Size,
    weight: Size | None,
    dims: int,
    eps: float,
    is_centered: bool,
    wanted: list[bool],
) -> list[Strategy]:
    def results(dim: Split) -> list[Split]:
        """Each rank sums the gradients of the weight and the bias over its own rows."""
        sums = None if dim is None else PARTIAL
        return [s if want else None for s, want in zip([dim, sums, sums], wanted, strict=True)]

    rows = [shape for shape in (grad, sum_grad, x) if shape is not None]
    return [(results(dim), inputs) for (dim,), inputs in _by_rows(rows, dims, [weight], results=1)]
