"""Autograd for several outputs, beyond what the shared suites check."""

import gc
import itertools

import pytest
import torch
from torch.autograd import forward_ad
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close

from families.add_norm import FAMILY

CALL = FAMILY.operators[0].typical


@pytest.mark.parametrize("output", [0, 1])
def test_any_inputs_may_want_gradients_from_one_output_alone(output):
    for wanted in itertools.product([False, True], repeat=4):
        inputs = [x.requires_grad_(want) for x, want in zip(CALL.inputs(), wanted, strict=True)]
        leaves = [x for x in inputs if x.requires_grad]
        ours, stock = (f(*inputs)[output].sin().sum() for f in (CALL.ours, CALL.stock))
        assert ours.requires_grad == stock.requires_grad
        if stock.requires_grad:
            # Where stock has no gradient, ours must be None too, and not zeros.
            assert_close(
                *(torch.autograd.grad(y, leaves, allow_unused=True) for y in (ours, stock))
            )


def test_an_output_that_is_not_differentiable_has_no_history_and_no_tangent():
    x, *others = CALL.inputs(grad=True)
    with forward_ad.dual_level():
        results = CALL.operator(forward_ad.make_dual(x, torch.ones_like(x)), *others)
        tangents = [forward_ad.unpack_dual(result).tangent for result in results]
    assert [result.requires_grad for result in results] == [True, True, False]
    assert [tangent is not None for tangent in tangents] == [True, True, False]


def test_saved_outputs_live_as_long_as_their_graph_and_no_longer():
    gc.disable()  # A cycle in C++ is beyond the collector anyway.
    try:
        y, *saved = CALL.operator(*CALL.inputs(grad=True))
        storages = [StorageWeakRef(result.untyped_storage()) for result in saved]
        del saved
        assert [storage.expired() for storage in storages] == [False, False]
        del y
        assert [storage.expired() for storage in storages] == [True, True]
    finally:
        gc.enable()


def test_backward_frees_saved_outputs():
    y, *saved = CALL.operator(*CALL.inputs(grad=True))
    storages = [StorageWeakRef(result.untyped_storage()) for result in saved]
    del saved
    y.sum().backward()
    assert [storage.expired() for storage in storages] == [True, True]


@pytest.mark.parametrize("output", [1, 2])
def test_changing_a_saved_output_in_place_is_an_error(output):
    results = CALL.operator(*CALL.inputs(grad=True))
    results[output].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        results[0].sum().backward()


def test_compiled_autograd_tells_apart_which_outputs_are_used():
    torch.compiler.reset()
    inputs, compiler = CALL.inputs(grad=True), torch.compile(backend="eager", fullgraph=True)
    for used in [[0], [0, 1], [1]]:  # Each number is a call, of which that output alone is used.
        leaves = inputs if 0 in used else inputs[:2]
        ours, stock = (
            sum(f(*inputs)[i].sin().sum() for i in used) for f in (CALL.ours, CALL.stock)
        )
        with torch._dynamo.compiled_autograd._enable(compiler):
            actual = torch.autograd.grad(ours, leaves)
        assert_close(actual, torch.autograd.grad(stock, leaves))
