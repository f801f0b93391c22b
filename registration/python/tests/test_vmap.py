import itertools

import pytest
import torch
from torch import func
from torch.testing import assert_close
from torch.utils._pytree import tree_map

from families import each_call, each_variant
from records import loss
from watching import Calls

pytestmark = pytest.mark.usefixtures("own_formulas")


@pytest.fixture(autouse=True)
def no_loop_fallback():
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


def stacked(call, in_dims, device="cpu"):
    """Three samples, and the inputs that hold them all."""
    shared = call.inputs(device)
    samples = [
        [x if dim is None else y for x, y, dim in zip(shared, own, in_dims, strict=True)]
        for own in (call.inputs(device, seed=seed) for seed in (1, 2, 3))
    ]
    columns = zip(zip(*samples, strict=True), in_dims, strict=True)
    return samples, [xs[0] if dim is None else torch.stack(xs, dim) for xs, dim in columns]


def stack(results):
    return tree_map(lambda *column: torch.stack(column), *results)


def all_in_dims(call):
    choices = itertools.product([0, -1, None], repeat=len(call.shapes))
    return [in_dims for in_dims in choices if set(in_dims) != {None}]


@each_call
def test_vmap_equals_a_loop(call, device):
    for in_dims in all_in_dims(call):
        samples, inputs = stacked(call, in_dims, device)
        expected = stack(call.stock(*sample) for sample in samples)
        assert_close(func.vmap(call.ours, in_dims)(*inputs), expected)


@each_call
def test_per_sample_gradients_equal_a_loop(call):
    def gradient(function):
        return func.grad(lambda *xs: loss(function(*xs)), tuple(range(len(call.shapes))))

    for in_dims in all_in_dims(call):
        samples, inputs = stacked(call, in_dims)
        expected = stack(gradient(call.stock)(*sample) for sample in samples)
        assert_close(func.vmap(gradient(call.ours), in_dims)(*inputs), expected)


@each_variant
def test_the_whole_batch_is_one_call_of_our_operator(call):
    in_dims = (0, *[None] * (len(call.shapes) - 1))
    _, inputs = stacked(call, in_dims)
    with Calls() as calls:
        func.vmap(call.ours, in_dims)(*inputs)
    assert calls.names == [call.operator._schema.name]


@each_variant
def test_an_inner_vmap_may_leave_the_inputs_unmapped(call):
    in_dims = (0,) * len(call.shapes)
    _, inputs = stacked(call, in_dims)

    def nested(function):
        def total(*xs):
            return loss(func.vmap(lambda scale: loss(function(*xs)) * scale)(torch.arange(3.0)))

        return func.vmap(func.grad(total))(*inputs)

    assert_close(nested(call.ours), nested(call.stock))
