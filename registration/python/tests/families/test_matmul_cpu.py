"""Products on the CPU's own route: their bounds, their bits, and the settings that bear on them."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from benchmarks.operators import accuracy
from comparing import on_threads
from families.matmul import ACTIVATIONS
from watching import counted_routes, has_wide_vectors, taking

pytestmark = pytest.mark.usefixtures("forced_kernels")
ops = torch.ops.hotops


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def product(*arguments, **options):
    with taking("matmul/cpu"):
        return ops.matmul(*arguments, **options)


@pytest.mark.parametrize("family", accuracy.FAMILIES)
def test_every_family_is_within_the_bounds_at_every_depth(family):
    for k in accuracy.DEPTHS:
        a, b = accuracy.FAMILIES[family](torch.randn(20, k), torch.randn(k, 40))
        errors = accuracy.errors(product(a, b), a, b)
        assert errors.element <= 2**-16, k
        assert errors.norm <= 1e-6 or family not in ("normal", "uniform"), k


def test_the_worst_case_for_the_sums_is_within_the_bound():
    # After a leading 1, each step of the first chunk, each further chunk of the first slab and each
    # further slab adds just under half an ulp, and is lost.
    a = torch.full((1, 16384), 0.999 * 2**-24)
    a[:, 192:6144] /= 192
    a[:, 6144:] /= 6144
    a[:, 0] = 1
    b = torch.ones(16384, 1)
    assert accuracy.errors(product(a, b), a, b).element <= 0.9 * 2**-16


def test_both_backward_products_take_the_route():
    inputs = [torch.randn(s, requires_grad=True) for s in [(3, 300, 200), (150, 200), (150,)]]
    grad = torch.randn(3, 300, 150)
    ours, routes = counted_routes(lambda: torch.autograd.grad(ops.linear(*inputs), inputs, grad))
    assert routes == {"matmul/cpu": 3}
    wide = [x.detach().double().requires_grad_() for x in inputs]
    for actual, exact in zip(
        ours, torch.autograd.grad(F.linear(*wide), wide, grad.double()), strict=True
    ):
        assert (actual - exact).norm() <= 1e-6 * exact.norm()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_and_infinity_spread_as_in_stock(activation):
    a, b, bias = torch.randn(13, 21), torch.randn(21, 19), torch.randn(19)
    a[0, 20], a[5, 0], a[12, 20] = torch.nan, torch.inf, -torch.inf
    b[20, 18], b[0, 3], bias[7] = torch.inf, 0, -torch.inf
    # In float64, F.gelu is +inf at +inf on every CPU.
    exact = ACTIVATIONS[activation](a.double() @ b.double() + bias).float()
    torch.testing.assert_close(product(a, b, bias, activation=activation), exact, equal_nan=True)


@pytest.mark.parametrize(("m", "k", "n"), [(701, 800, 333), (9, 5000, 70), (300, 64, 1000)])
def test_any_number_of_threads_gives_the_same_bits(m, k, n):
    call = partial(product, torch.randn(m, k), torch.randn(n, k).T, activation="gelu")
    results = on_threads((1, 2, 7), call)
    assert all(itertools.starmap(torch.equal, itertools.pairwise(results)))


@pytest.mark.skipif(not has_wide_vectors(), reason="products are stock's on this CPU")
def test_a_large_product_with_an_activation_takes_the_route_unforced(monkeypatch):
    monkeypatch.delenv("HOTOPS_CPU_PRODUCTS")
    a = torch.randn(1024, 128)
    product(a, a.T, activation="gelu")
    assert counted_routes(lambda: ops.matmul(a[:8], a.T))[1] == {"matmul/stock": 1}


def test_the_switch_hands_products_to_stock(monkeypatch):
    a = torch.randn(8, 8)
    call = partial(ops.matmul, a, a)
    monkeypatch.setenv("HOTOPS_CPU_PRODUCTS", "sometimes")
    with pytest.raises(
        ValueError, match="HOTOPS_CPU_PRODUCTS is 'sometimes'; set it to always or never"
    ):
        call()
    monkeypatch.setenv("HOTOPS_CPU_PRODUCTS", "never")
    assert counted_routes(call)[1] == {"matmul/stock": 1}


def test_allowing_a_lower_precision_does_not_lower_ours():
    a, b = torch.randn(2, 200, 200)
    torch.set_float32_matmul_precision("medium")
    try:
        c = product(a, b)
    finally:
        torch.set_float32_matmul_precision("highest")
    exact = a.double() @ b.double()
    assert (c - exact).norm() <= 1e-6 * exact.norm()
