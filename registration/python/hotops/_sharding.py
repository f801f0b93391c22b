"""What the families' DTensor rules are written with.

A rule takes an operator's arguments, with shapes in place of tensors, and lists the ways to split
the work. It labels the dims of every input as an einsum does, a number being that dim of the
result. The work can be split along any label, with the inputs that lack the label replicated.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from . import _library  # noqa: F401  The operators must exist before they get rules.

Labels = list[int | str | None]
Split = int | str | None  # The dim that a tensor is split along, PARTIAL, or None for replicated.
Strategy = tuple[Sequence[Split], Sequence[Split]]  # For the results, and for the tensor inputs.
Rule = TypeVar("Rule", bound=Callable[..., list[Strategy]])

PARTIAL = "partial"  # Each rank holds one term of a sum.


def split_along(label: int | str, inputs: list[Labels]) -> list[Split]:
    return [dims.index(label) if label in dims else None for dims in inputs]


def strategies(dims: Sequence[int], inputs: list[Labels], results: int = 1) -> list[Strategy]:
    """Everything replicated, or the results split along one of `dims`."""
    replicated: Strategy = ([None] * results, [None] * len(inputs))
    return [replicated, *(([dim] * results, split_along(dim, inputs)) for dim in dims)]


def broadcast_labels(shape: Sequence[int], result: Sequence[int]) -> Labels:
    first = len(result) - len(shape)
    return [dim if size == result[dim] else None for dim, size in enumerate(shape, first)]


def broadcasting(
    shapes: Sequence[torch.Size], whole: int | None = None, results: int = 1
) -> list[Strategy]:
    """For inputs that broadcast to the result's shape, whose dim `whole` cannot be split."""
    result = torch.broadcast_shapes(*shapes)
    dims = [dim for dim in range(len(result)) if whole not in (dim, dim - len(result))]
    return strategies(dims, [broadcast_labels(shape, result) for shape in shapes], results)


def splits(*operators: str, with_ranks: bool = False) -> Callable[[Rule], Rule]:
    """Makes the decorated function the rule of these operators.

    `with_ranks` also passes it the size of the mesh, as `ranks`.
    """

    def decorate(rule: Rule) -> Rule:
        if torch.distributed.is_available():
            for name in operators:
                _register(getattr(torch.ops.hotops, name).default, rule, with_ranks)
        return rule

    return decorate


def hand_over(name: str, handler: Callable[..., Any]) -> None:
    """Has DTensor call `handler(operator, args, kwargs)` in the place of a rule."""
    if torch.distributed.is_available():
        from torch.distributed.tensor import DTensor

        DTensor._op_dispatcher._custom_op_handlers[getattr(torch.ops.hotops, name).default] = (
            handler
        )


def _register(
    operator: torch._ops.OpOverload, rule: Callable[..., list[Strategy]], with_ranks: bool
) -> None:
    from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
    from torch.distributed.tensor._dtensor_spec import DTensorSpec
    from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
    from torch.distributed.tensor.experimental import register_sharding

    def shape_of(value: Any) -> Any:
        return torch.Size(value.shape) if isinstance(value, DTensorSpec) else value

    def placement(split: Split) -> Placement:
        return Shard(split) if isinstance(split, int) else Partial() if split else Replicate()

    @register_sharding(operator)
    def placements(*args: Any, **kwargs: Any) -> list[tuple[list[Placement], list[Placement]]]:
        if with_ranks:
            kwargs["ranks"] = args[0].mesh.size()
        choices = rule(*map(shape_of, args), **{key: shape_of(v) for key, v in kwargs.items()})
        return [([*map(placement, results)], [*map(placement, ins)]) for results, ins in choices]

    # DTensor caches its choices by the integer options alone, unless told of the others.
    keywords = [argument.name for argument in operator._schema.arguments if argument.kwarg_only]
    info = RuntimeSchemaInfo(static_argnum=1, static_kwargkey=keywords or None)
    DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[operator] = info
