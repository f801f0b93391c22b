"""cumsum becomes ours, and takes in the mask before it and the flips around it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..engine import Rule, WithInductor, matching
from ..patterns import Pattern, argument, either, number, op, tensor
from .scan import reversing

ops = torch.ops.hotops


def _scan_of(x: Pattern, **fixed: bool) -> Pattern:
    options: dict[str, Any] = {name: argument(name) for name in ("dtype", "reverse", "exclusive")}
    return op("hotops.cumsum", x, argument("dim"), **options | fixed)


def _dropping(x: Tensor, keep: Any = None, drop: Any = None, **options: Any) -> Tensor:
    return ops.masked_cumsum(
        x, torch.logical_not(drop) if keep is None else keep, drop_masked=True, **options
    )


_x, _keep = tensor("x"), tensor("keep")
# Most often a negation of the mask that says what to keep, which is then read directly.
_drop = either(
    op("eq", _keep, number(0)), op(("logical_not", "bitwise_not"), _keep), tensor("drop")
)
_flipped = _scan_of(op("flip", _x, argument("inner")), reverse=False)
_filled = op("masked_fill", _x, _drop, number(0))
_where = either(op("where", _keep, _x, number(0)), op("where", _drop, number(0), _x))


def _rule(name: str, pattern: Pattern, build: Callable[..., Any], saves_more: bool = False) -> Rule:
    return Rule("cumsum", name, matching(pattern, build), None, WithInductor.ALWAYS, saves_more)


RULES = [
    _rule("cumsum", op("cumsum", _x, argument("dim"), dtype=argument("dtype")), ops.cumsum),
    _rule("flips around a cumsum", op("flip", _flipped, argument("outer")), reversing(ops.cumsum)),
    _rule("x * mask before a cumsum", _scan_of(op("mul", _x, tensor("mask"))), ops.masked_cumsum),
    _rule("masked_fill before a cumsum", _scan_of(_filled), _dropping, saves_more=True),
    _rule("where before a cumsum", _scan_of(_where), _dropping, saves_more=True),
]
