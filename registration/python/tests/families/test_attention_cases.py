"""Small calls whose answers are known, alone and embedded in sizes that fill tiles."""

from dataclasses import dataclass, field

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import hotops
from families.attention import in_float64, kernel_route
from watching import taking

pytestmark = pytest.mark.usefixtures("forced_kernels")
LOWEST = torch.finfo(torch.float32).min


@dataclass
class Case:
    """One head of size 1. `of_values` is the gradient of the summed result."""

    values: list
    result: list
    of_values: list
    mask: list | None = None
    query: float = 0.0
    key: float = 0.0
    options: dict = field(default_factory=dict)


CAUSAL = {"is_causal": True}
CASES = {
    "a row with no keys": Case([2, 6], [4, 0], [0.5, 0.5], [[True, True], [False, False]]),
    "a float mask": Case([2, 6], [3.0757657], [0.7310586, 0.2689414], [[1.0, 0.0]]),
    "a bool mask": Case([2, 6], [2], [1, 0], [[True, False]]),
    "whole tiles at the lowest float": Case(
        list(range(600)), [555.5], [0] * 512 + [1 / 88] * 88, [[LOWEST] * 512 + [0] * 88]
    ),
    "a whole row at the lowest float": Case([2, 6], [4], [0.5, 0.5], [[LOWEST, LOWEST]]),
    "causal with more keys": Case([2, 4, 6, 8], [2, 3], [1.5, 0.5, 0, 0], options=CAUSAL),
    "causal with scale 0": Case([2, 6], [2, 4], [1.5, 0.5], options=CAUSAL | {"scale": 0.0}),
    "causal with scale -1": Case([2, 6], [2, 4], [1.5, 0.5], options=CAUSAL | {"scale": -1.0}),
    "scores far below 0": Case([2, 6], [4], [0.5, 0.5], query=-400, key=500),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def tensors_of(case, device):
    def column(numbers):
        return torch.tensor(numbers, dtype=torch.float32, device=device).view(1, 1, -1, 1)

    mask = None if case.mask is None else torch.tensor(case.mask, device=device)
    query, key = column([case.query] * len(case.result)), column([case.key] * len(case.values))
    return query, key, column(case.values), mask, column(case.result), column(case.of_values)


def check(query, key, value, mask, result, of_values, **options):
    """Holds the first rows of the result to `result`, and the gradients of their sum."""
    leaves = [x.clone().requires_grad_() for x in (query, key, value)]
    rows = result.shape[-2]
    with taking(kernel_route(leaves)):
        plain = hotops.attention(query, key, value, mask, **options)[..., :rows, :]
        trained = hotops.attention(*leaves, mask, **options)[..., :rows, :]
        gradients = torch.autograd.grad(trained.sum(), leaves)
    for actual in (plain, trained):
        assert_close(actual, result.expand_as(actual), rtol=2e-6, atol=0)
    assert_close(gradients[2], of_values.expand_as(value), rtol=2e-6, atol=0)

    total = in_float64(*leaves, mask, **options)[..., :rows, :].sum()
    exact = torch.autograd.grad(total, leaves[:2])
    # A query's gradient is a sum of keys times values that cancels, and a key's is one of queries.
    terms = 2e-6 * value.abs().sum(-1).max().item() * key.abs().max().item()
    assert_close(gradients[0], exact[0], rtol=0, atol=terms)
    assert_close(gradients[1], exact[1], rtol=4e-6, atol=0)


@each_case
def test_a_case_alone(case, device):
    check(*tensors_of(case, device), **case.options)


@each_case
@pytest.mark.parametrize("size", [24, 64])
def test_a_case_in_a_large_call(case, size, device):
    query, key, value, mask, result, of_values = tensors_of(case, device)
    if case.options.get("is_causal"):  # Later positions change nothing.
        query, key, of_values = (F.pad(x, (0, 0, 0, 300)) for x in (query, key, of_values))
        value = F.pad(value, (0, 0, 0, 300), value=9)
    else:  # Nor do copies of each key, while copies of the queries add up.
        queries, keys = 150, 1 if len(case.values) > 100 else 128
        query, result = query.repeat(1, 1, queries, 1), result.repeat(1, 1, queries, 1)
        key, value, of_values = (x.repeat_interleave(keys, 2) for x in (key, value, of_values))
        of_values = of_values * queries / keys
        if mask is not None:
            mask = mask.repeat(queries, 1).repeat_interleave(keys, 1)
    query, key = (F.pad(x, (size - 1, 0)).repeat(2, 3, 1, 1) for x in (query, key))
    options = {"scale": 1.0} | case.options
    check(query, key, value.repeat(2, 3, 1, size), mask, result, of_values, **options)


@pytest.mark.parametrize(("length", "size"), [(1, 1), (256, 64)])
def test_neighbouring_query_heads_share_a_value_head(length, size, device):
    def heads(numbers):
        column = torch.tensor(numbers, dtype=torch.float32, device=device).view(1, -1, 1, 1)
        return column.repeat(1, 1, length, size)

    query, key, value = heads([0] * 6), heads([0, 0]), heads([3, 7])
    check(query, key, value, None, heads([3, 3, 3, 7, 7, 7]), heads([3, 3]), enable_gqa=True)
