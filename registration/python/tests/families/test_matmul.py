import itertools
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch.testing import assert_close

from comparing import in_float64, make, run_both, widen
from families.matmul import FAMILY, draw_product, linear, matmul, route
from generators import for_all
from records import Call
from watching import Calls, taking

ops = torch.ops.hotops

PRODUCTS = [
    Call(matmul, [(2, 5, 8), (8, 6), (6,)]),
    Call(linear, [(2, 5, 8), (6, 8), (6,)]),
    Call(matmul, [(3, 5, 8), (3, 8, 6), (6,)]),
    Call(matmul, [(3, 5, 8), (3, 8, 6), (3, 5, 6)]),
    Call(matmul, [(5, 8), (3, 8, 6)]),
    Call(matmul, [(3, 5, 8), (1, 8, 6)]),
    Call(matmul, [(2, 1, 5, 8), (3, 8, 6)]),
]
each_product = pytest.mark.parametrize("call", PRODUCTS, ids=str)


def products_of(function, *arguments):
    """The matrix products that a call makes, ours and stock's."""
    with Calls() as calls:
        function(*arguments)
    return [name for name in calls.names if name.endswith(("mm", "mv", "matmul", "linear"))]


@each_product
def test_every_mode_of_differentiation_reaches_our_operator(call):
    inputs = call.inputs(grad=True)
    own = f"hotops::{call.name}"
    assert products_of(call.ours, *inputs) == [own]
    assert products_of(call.ours(*inputs).sum().backward) == ["hotops::matmul"] * 2
    assert products_of(func.jvp, call.ours, inputs, inputs) == [own] * 3


@each_product
def test_vmap_makes_one_product_of_ours_whatever_is_mapped(call):
    for in_dims in itertools.product([0, None], repeat=len(call.shapes)):
        if 0 in in_dims:
            pairs = zip(call.inputs(), in_dims, strict=True)
            inputs = [x if dim is None else torch.stack([x, x]) for x, dim in pairs]
            (name,) = products_of(func.vmap(call.ours, in_dims), *inputs)
            assert name.startswith("hotops::"), in_dims


@each_product
@pytest.mark.usefixtures("forced_kernels")
@pytest.mark.filterwarnings("ignore:Input #.* requires gradient and is not a double")
def test_gradcheck_in_float32_which_our_kernels_take(call, device):
    """A product is linear in each input, so a large step makes its differences exact."""
    inputs = call.inputs(device, torch.float32, grad=True)
    checks = {"eps": 1.0, "atol": 1e-4, "rtol": 1e-4, "fast_mode": True}
    with taking(route(call, inputs)):
        assert torch.autograd.gradcheck(call.ours, inputs, check_forward_ad=True, **checks)
        assert torch.autograd.gradgradcheck(call.ours, inputs, check_fwd_over_rev=True, **checks)


@each_product
@pytest.mark.gpu
@pytest.mark.usefixtures("forced_kernels")
def test_per_sample_gradients_take_the_tensor_cores(call):
    def per_sample(function, inputs):
        argnums = tuple(range(len(inputs)))
        return func.vmap(func.grad(lambda *xs: function(*xs).square().sum(), argnums))(*inputs)

    samples = [call.inputs("cuda", torch.float32, seed=seed) for seed in range(3)]
    inputs = [torch.stack(column) for column in zip(*samples, strict=True)]
    with taking(route(call, samples[0])):
        ours = per_sample(call.ours, inputs)
    exact = per_sample(call.stock, list(map(widen, inputs)))
    for actual, expected in zip(ours, exact, strict=True):
        assert (actual - expected).norm() <= 2e-6 * expected.norm()  # Two products in a row.


@pytest.mark.gpu
@pytest.mark.usefixtures("forced_kernels")
@pytest.mark.parametrize("operator", FAMILY.operators, ids=str)
def test_products_of_many_tiles_keep_the_bound(operator):
    def values(shape, _):
        return torch.randn(shape, device="cuda")

    def check(call, specs, generator):
        inputs = make(specs, values, "cuda", generator.chance(0.3))
        if results := run_both(call, inputs, route(call, inputs)):
            ours, stock = results
            assert torch.equal(ours.isnan(), stock.isnan())
            assert torch.equal(ours[stock.isinf()], stock[stock.isinf()])
            bound = in_float64(replace(call, options={}), *map(torch.abs, inputs)) * 2**-16
            assert not (widen(ours) - in_float64(call, *inputs)).abs().gt(bound).any()

    sizes = (130, 516, 768, 1001, 1283, 2048)
    draw = partial(draw_product, transposed=str(operator) == "linear", sizes=sizes)
    for_all(replace(operator, draw=draw), 150, check, dtypes=[torch.float32])


@pytest.mark.parametrize("operator", [ops.matmul, ops.linear])
@pytest.mark.parametrize(
    "weight", [torch.ones(4, 4), torch.ones(4, 4).t()], ids=["rows", "columns"]
)
def test_a_weight_gradient_has_the_strides_of_the_weight(operator, weight):
    weight = weight.detach().requires_grad_()
    (grad,) = torch.autograd.grad(operator(torch.ones(2, 3, 4), weight).sum(), weight)
    assert grad.stride() == weight.stride()


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_operand_is_multiplied_and_differentiated(layout):
    sparse = torch.eye(3).to_sparse(layout=layout)
    dense = torch.randn(3, 3, requires_grad=True)
    for ours, stock in [
        (ops.matmul(sparse, dense), sparse @ dense),
        (ops.linear(dense, sparse), F.linear(dense, sparse)),
    ]:
        assert_close(ours, stock)
        assert_close(*(torch.autograd.grad(y.sin().sum(), dense) for y in (ours, stock)))
    assert_close(ops.matmul(sparse, dense.detach()), dense)


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_nested_tensors(layout, mode):
    rows, weight = [torch.randn(2, 4), torch.randn(3, 4)], torch.randn(5, 4)
    with mode():
        x = torch.nested.nested_tensor(rows, layout=layout)
        result = ops.linear(ops.swiglu(x, x), weight, activation="swish")
        assert_close(result.unbind(), [F.silu(F.linear(F.silu(r) * r, weight)) for r in rows])


@pytest.mark.parametrize("operator", [ops.matmul, ops.linear])
@pytest.mark.parametrize("grad", [False, True])
def test_an_unknown_activation_is_named(operator, grad):
    x = torch.ones(2, 2, requires_grad=grad)
    with pytest.raises(ValueError, match="unknown activation 'tanh'; expected none, swish"):
        operator(x, x, activation="tanh")
