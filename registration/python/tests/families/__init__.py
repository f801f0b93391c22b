"""Gathers the records: each module here that is not a test has one, named FAMILY."""

import importlib
import pkgutil

import pytest

FAMILIES = [
    importlib.import_module(f"{__name__}.{module.name}").FAMILY
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("test_")
]
OPERATORS = [operator for family in FAMILIES for operator in family.operators]


def calls(*kinds):
    """The typical call of each operator, and the families' lists of these names."""
    typical = [operator.typical for family in FAMILIES for operator in family.operators]
    return typical + [call for kind in kinds for f in FAMILIES for call in getattr(f, kind)]


def family_of(call):
    return next(f for f in FAMILIES if call.name in map(str, f.operators))


def record_of(call):
    return next(operator for operator in OPERATORS if str(operator) == call.name)


def route_of(call, inputs):
    return family_of(call).route(call, inputs)


each_record = pytest.mark.parametrize("operator", OPERATORS, ids=str)
each_operator = pytest.mark.parametrize("call", calls(), ids=lambda call: call.name)
each_variant = pytest.mark.parametrize("call", calls("variants"), ids=str)
each_call = pytest.mark.parametrize("call", calls("variants", "corners"), ids=str)
