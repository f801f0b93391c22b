"""cumsum becomes ours, and takes in the mask before it and the flips around it."""

from typing import Any

import torch
from torch import Tensor

from ..engine import Rule, matching
from ..patterns import Pattern, argument, either, number, op, tensor

ops = torch.ops.hotops


def _scan_of(x: Pattern, **fixed: bool) -> Pattern:
    options = {name: argument(name) for name in ("dtype", "reverse", "exclusive")}
    return op("hotops.cumsum", x, argument("dim"), **options | fixed)


def _reversed(x: Tensor, dim: int, inner: list[int], outer: list[int], **options: Any) -> Any:
    rank = max(x.dim(), 1)
    if any([other % rank for other in dims] != [dim % rank] for dims in (inner, outer)):
        return None
    return ops.cumsum(x, dim, reverse=True, **options)


def _dropping(
    x: Tensor, keep: Tensor | None = None, drop: Tensor | None = None, **options: Any
) -> Tensor:
    return ops.masked_cumsum(
        x, torch.logical_not(drop) if keep is None else keep, drop_masked=True, **options
    )  # type: ignore[arg-type]


_x, _keep = tensor("x"), tensor("keep")
# Most often a negation of the mask that says what to keep, which is then read directly.
_drop = either(
    op("eq", _keep, number(0)), op(("logical_not", "bitwise_not"), _keep), tensor("drop")
)
_flipped = _scan_of(op("flip", _x, argument("inner")), reverse=False)
_where = either(op("where", _keep, _x, number(0)), op("where", _drop, number(0), _x))

RULES = [
    Rule("cumsum", name, matching(pattern, build), None, with_inductor=True, saves_more=saves_more)
    for name, pattern, build, saves_more in [
        ("cumsum", op("cumsum", _x, argument("dim"), dtype=argument("dtype")), ops.cumsum, False),
        ("flips around a cumsum", op("flip", _flipped, argument("outer")), _reversed, False),
        (
            "x * mask before a cumsum",
            _scan_of(op("mul", _x, tensor("mask"))),
            ops.masked_cumsum,
            False,
        ),
        (
            "masked_fill before a cumsum",
            _scan_of(op("masked_fill", _x, _drop, number(0))),
            _dropping,
            True,
        ),
        ("where before a cumsum", _scan_of(_where), _dropping, True),
    ]
]
