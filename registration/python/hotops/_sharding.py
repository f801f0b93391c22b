"""DTensor sharding rules; importing this registers them.

A rule labels the dims of every input as an einsum does, a number being that dim of the result. The
work can be split along any label, with the inputs that lack the label replicated.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec as Spec
from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
from torch.distributed.tensor.experimental import register_sharding

Labels = list[int | str | None]
Strategy = tuple[list[Placement], list[Placement]]  # For the results, and for the tensor inputs.
Rule = Callable[..., list[Strategy]]

ops = torch.ops.hotops


def split_along(label: int | str, inputs: list[Labels]) -> list[Placement]:
    return [Shard(dims.index(label)) if label in dims else Replicate() for dims in inputs]


def strategies(dims: Sequence[int], inputs: list[Labels], results: int = 1) -> list[Strategy]:
    """Everything replicated, or the results split along one of `dims`."""
    choices: list[Strategy] = [([Replicate()] * results, [Replicate()] * len(inputs))]
    for dim in dims:
        choices.append(([Shard(dim)] * results, split_along(dim, inputs)))
    return choices


def broadcast_labels(shape: Sequence[int], result: Sequence[int]) -> Labels:
    first = len(result) - len(shape)
    return [dim if size == result[dim] else None for dim, size in enumerate(shape, first)]


def broadcasting(specs: list[Spec], whole: int | None = None, results: int = 1) -> list[Strategy]:
    """For inputs that broadcast to the result's shape, whose dim `whole` cannot be split."""
    shape = torch.broadcast_shapes(*(spec.shape for spec in specs))
    dims = [dim for dim in range(len(shape)) if whole not in (dim, dim - len(shape))]
    return strategies(dims, [broadcast_labels(spec.shape, shape) for spec in specs], results)


def scan(*args: Any, **_: Any) -> list[Strategy]:
    *specs, dim = args
    return broadcasting(specs, whole=dim)


def gate(*args: Any, results: int = 1) -> list[Strategy]:
    return broadcasting([arg for arg in args if isinstance(arg, Spec)], results=results)


def product(
    a: Spec, b: Spec, bias: Spec | None = None, activation: str = "none", transposed: bool = False
) -> list[Strategy]:
    b_shape = b.shape[::-1] if transposed else b.shape
    batch = torch.broadcast_shapes(a.shape[:-2], b_shape[:-2])
    rows, columns = a.shape[-2:-1], b_shape[1:][-1:]  # Empty for a vector.
    shape = (*batch, *rows, *columns)
    a_labels = [*broadcast_labels(a.shape[:-1], (*batch, *rows)), "k"]
    b_labels = [*broadcast_labels(b_shape[:-2], batch), "k", *[len(shape) - 1] * len(columns)]
    operands = [a_labels, b_labels[::-1] if transposed else b_labels]
    if bias is not None and torch.broadcast_shapes(bias.shape, shape) != shape:
        return strategies([], [[], [], []])

    biases = [] if bias is None else [broadcast_labels(bias.shape, shape)]
    choices = strategies(range(len(shape)), operands + biases)
    if activation == "none":  # Partial sums can be added later only if nothing bends them first.
        choices.append(([Partial()], split_along("k", operands) + [Partial()] * len(biases)))
    return choices


def register(operator: torch._ops.OpOverload, rule: Rule) -> None:
    register_sharding(operator)(rule)
    # DTensor caches its choices by the integer options alone, unless told of the others.
    keywords = [argument.name for argument in operator._schema.arguments if argument.kwarg_only]
    info = RuntimeSchemaInfo(static_argnum=1, static_kwargkey=keywords or None)
    DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[operator] = info


register(ops.cumsum.default, scan)
register(ops.masked_cumsum.default, scan)
register(ops._cumsum_then_mask.default, scan)
register(ops.swish.default, gate)
register(ops._swish_backward.default, gate)
register(ops.swiglu.default, gate)
register(ops._swiglu_backward.default, partial(gate, results=2))
register(ops.matmul.default, product)
register(ops.linear.default, partial(product, transposed=True))
