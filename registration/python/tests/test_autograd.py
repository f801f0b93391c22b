import pytest
import torch
from torch import func
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from expressions import Calls, each_call, each_operator

ops = torch.ops.hotops


def grads(function, inputs):
    return torch.autograd.grad(function(*inputs).sin().sum(), inputs, allow_unused=True)


@each_call
def test_first_and_second_derivatives_match_finite_differences(call, device):
    inputs = call.inputs(device, grad=True)
    # On a GPU, a whole Jacobian would take thousands of tiny launches.
    checks = {"check_batched_grad": True, "fast_mode": device == "cuda"}
    assert torch.autograd.gradcheck(
        call.ours, inputs, check_forward_ad=True, check_batched_forward_grad=True, **checks
    )
    assert torch.autograd.gradgradcheck(
        call.ours, inputs, check_fwd_over_rev=True, **checks | {"fast_mode": True}
    )


@each_call
@pytest.mark.parametrize("transform", [func.grad, func.jacrev, func.jacfwd, func.hessian])
def test_torch_func_matches_stock(call, transform):
    inputs = call.inputs()
    argnums = tuple(i for i, x in enumerate(inputs) if x.numel()) or 0

    def derivative(function):
        return transform(lambda *xs: function(*xs).sin().sum(), argnums)(*inputs)

    assert_close(derivative(call.ours), derivative(call.stock))


@each_operator
def test_complex_gradients_match_stock(call):
    pairs = zip(call.inputs(), call.inputs(seed=1), strict=True)
    inputs = [torch.complex(*pair).requires_grad_() for pair in pairs]
    assert_close(*(grads(lambda *xs, f=f: f(*xs).real, inputs) for f in (call.ours, call.stock)))


def test_gradients_reach_x_and_a_float_mask(device):
    x = torch.tensor([1.0, 2, 3], device=device, requires_grad=True)
    mask = torch.tensor([1, 0, 0.5], device=device, requires_grad=True)
    ops.masked_cumsum(x, mask, 0).sum().backward()
    assert (x.grad.tolist(), mask.grad.tolist()) == ([3, 0, 0.5], [3, 4, 3])


def test_a_dropping_mask_has_no_gradient_and_lets_no_nan_through(device):
    mask = torch.tensor([1.0, 0, 1], device=device, requires_grad=True)
    x = torch.ones(3, device=device)
    assert not ops.masked_cumsum(x, mask, 0, drop_masked=True).requires_grad
    sums = ops.masked_cumsum(x.requires_grad_(), mask, 0, drop_masked=True)
    sums.backward(torch.tensor([1, torch.inf, 1], device=device))
    assert (x.grad.tolist(), mask.grad) == ([torch.inf, 0, 1], None)


def test_the_gradient_of_swish_is_finite_far_below_zero(device):
    x = torch.tensor([0.0, -100, -1e4, 1e4], device=device, requires_grad=True)
    ops.swish(x).sum().backward()
    assert_close(x.grad.cpu(), torch.tensor([0.5, 0, 0, 1]), rtol=0, atol=1e-30)


@each_operator
def test_backward_is_our_fused_kernels_and_copies_nothing(call, device):
    inputs = call.inputs(device, torch.float32, grad=True)
    wanted = inputs[:1] if call.name == "masked_cumsum" else inputs[:2]
    result = call.ours(*inputs)
    grad = torch.ones_like(result)
    with Calls() as calls:
        torch.autograd.grad(result, wanted, grad)
    assert [name.removeprefix("hotops::") for name in calls.names] == {
        "cumsum": ["cumsum"],
        "masked_cumsum": ["_cumsum_then_mask"],
        "swish": ["_swish_backward"],
        "swiglu": ["_swiglu_backward"],
        "matmul": ["_swish_backward", "matmul", "matmul"],
        "linear": ["matmul", "matmul"],
    }[call.name]


@pytest.mark.parametrize("operator", [ops.matmul, ops.linear])
@pytest.mark.parametrize(
    "weight", [torch.ones(4, 4), torch.ones(4, 4).t()], ids=["rows", "columns"]
)
def test_a_weight_gradient_has_the_strides_of_the_weight(operator, weight):
    weight = weight.detach().requires_grad_()
    (grad,) = torch.autograd.grad(operator(torch.ones(2, 3, 4), weight).sum(), weight)
    assert grad.stride() == weight.stride()


@each_operator
def test_only_what_backward_reads_is_saved(call):
    first, *others = call.inputs()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape), lambda x: x):
        call.ours(first.requires_grad_(), *others)
    assert (
        saved
        == {
            "cumsum": [],
            "masked_cumsum": [(3, 1)],
            "swish": [(3, 4)],
            "swiglu": [(3, 4), (3, 4)],
            "matmul": [(4, 5), (2, 3, 5)],
            "linear": [(5, 4)],
        }[call.name]
    )


@each_operator
def test_changing_a_saved_input_in_place_is_an_error(call):
    inputs = [x.clone() for x in call.inputs(grad=True)]
    result = call.ours(*inputs)
    inputs[0].add_(1)
    if call.name == "cumsum":  # It saves nothing.
        result.sum().backward()
    else:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


@each_operator
def test_the_result_may_be_changed_in_place(call):
    inputs = call.inputs(grad=True)
    assert_close(
        grads(lambda *xs: call.ours(*xs).mul_(2), inputs),
        grads(lambda *xs: call.stock(*xs) * 2, inputs),
    )


def test_a_second_backward_needs_retain_graph():
    loss = ops.swish(torch.ones(3, requires_grad=True)).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


@each_operator
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_gradient(call, reentrant):
    inputs = call.inputs(grad=True)
    checkpoint(lambda *xs: call.ours(*xs).sin(), *inputs, use_reentrant=reentrant).sum().backward()
    assert_close([x.grad for x in inputs], grads(call.ours, inputs), rtol=0, atol=0)
