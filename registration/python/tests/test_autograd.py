import pytest
import torch
from torch import func
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import checkpoint

from comparing import assert_same_outcome
from families import each_call, each_operator, each_record, each_variant, record_of, route_of
from records import loss
from watching import Calls

pytestmark = pytest.mark.usefixtures("own_formulas")


def grads(function, inputs):
    return torch.autograd.grad(loss(function(*inputs)), inputs, allow_unused=True)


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
        return transform(lambda *xs: loss(function(*xs)), argnums)(*inputs)

    assert_close(derivative(call.ours), derivative(call.reference))


@each_operator
def test_complex_gradients_match_stock(call):
    pairs = zip(call.inputs(), call.inputs(seed=1), strict=True)
    inputs = [torch.complex(*pair).requires_grad_() for pair in pairs]
    assert_same_outcome(lambda: grads(call.ours, inputs), lambda: grads(call.stock, inputs))


@each_record
@pytest.mark.usefixtures("forced_kernels")
def test_backward_is_our_fused_kernels_and_copies_nothing(operator, device):
    inputs = operator.typical.inputs(device, torch.float32, grad=True)
    if operator.trains_on_stock and device == "cuda" and not route_of(operator.typical, inputs):
        pytest.skip("no kernel for this GPU")
    results = operator.typical.ours(*inputs)
    seeds = tree_map(torch.ones_like, results)
    with Calls() as calls:
        torch.autograd.grad(results, inputs[: operator.trained], seeds)
    assert [name.split("::")[1] for name in calls.names] == operator.backward


@each_record
def test_only_what_backward_reads_is_saved(operator):
    first, *others = operator.typical.inputs()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape), lambda x: x):
        operator.typical.ours(first.requires_grad_(), *others)
    assert saved == operator.saved


@each_record
def test_changing_a_saved_input_in_place_is_an_error(operator):
    inputs = [x.clone() for x in operator.typical.inputs(grad=True)]
    total = loss(operator.typical.ours(*inputs))
    for x in inputs:
        x.add_(1)
    if any(x.shape in operator.saved for x in inputs):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            total.backward()
    else:
        total.backward()


@each_variant
def test_the_result_may_be_changed_in_place_unless_it_is_saved(call):
    def doubled(*xs):
        return tree_leaves(call.ours(*xs))[0].mul_(2)

    inputs = call.inputs(grad=True)
    try:
        actual = grads(doubled, inputs)
    except RuntimeError as error:
        assert record_of(call).saves_result and "modified by an inplace operation" in str(error)
    else:
        assert_close(actual, grads(lambda *xs: tree_leaves(call.stock(*xs))[0] * 2, inputs))


def test_a_second_backward_needs_retain_graph():
    total = torch.ops.hotops.swish(torch.ones(3, requires_grad=True)).sum()
    total.backward(retain_graph=True)
    total.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        total.backward()


@each_variant
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_gradient(call, reentrant):
    inputs = call.inputs(grad=True)
    checkpoint(lambda *xs: loss(call.ours(*xs)), *inputs, use_reentrant=reentrant).backward()
    assert_close([x.grad for x in inputs], grads(call.ours, inputs), rtol=0, atol=0)
