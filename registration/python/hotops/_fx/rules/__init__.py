"""What is rewritten, a file to a pass."""

from collections.abc import Iterable

from ..engine import Rule
from . import (
    attention,
    conv,
    conv_layout,
    copies,
    cumsum,
    linear,
    norm,
    rotary,
    scan,
    swiglu,
    swish,
)

PASSES = (
    "attention",
    "rotary",
    "swish",
    "swiglu",
    "cumsum",
    "scan",
    "linear",
    "conv",
    "norm",
    "copies",
)

# Each rule goes through the graph once. Where two want the same step, the one that saves more is
# first: the product in `cumsum(swish(x) * mask)` is a mask and no gate, and half of a swiglu is no
# activation.
_RULES = (
    *attention.RULES,
    *rotary.RULES,
    *linear.PRODUCTS,
    *swish.RULES,
    *cumsum.RULES,
    *scan.RULES,
    *swiglu.RULES,
    *linear.ACTIVATIONS,
    *conv.RULES,
    *norm.RULES,
    *linear.LAYERS,
    *copies.RULES,
    *conv_layout.RULES,
)


def _checked(names: Iterable[str]) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in PASSES:
            raise ValueError(f"unknown pass {name!r}; choose from: {', '.join(PASSES)}")
    return names


def chosen_passes(only: Iterable[str] | None, skip: Iterable[str] | None = None) -> list[str]:
    wanted, skipped = _checked(PASSES if only is None else only), _checked(skip or ())
    return [name for name in PASSES if name in wanted and name not in skipped]


def rules_of(only: Iterable[str] | None, skip: Iterable[str] | None = None) -> list[Rule]:
    passes = chosen_passes(only, skip)
    return [rule for rule in _RULES if rule.pass_name in passes]
