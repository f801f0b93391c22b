import itertools

import pytest
import torch
from torch import func
from torch.testing import assert_close

from expressions import Calls, each_call, each_operator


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


def all_in_dims(call):
    choices = itertools.product([0, -1, None], repeat=len(call.shapes))
    return [in_dims for in_dims in choices if set(in_dims) != {None}]


@each_call
def test_vmap_equals_a_loop(call, device):
    for in_dims in all_in_dims(call):
        samples, inputs = stacked(call, in_dims, device)
        expected = torch.stack([call.stock(*sample) for sample in samples])
        assert_close(func.vmap(call.ours, in_dims)(*inputs), expected)


@each_call
def test_per_sample_gradients_equal_a_loop(call):
    def gradient(function):
        return func.grad(lambda *xs: function(*xs).sum(), tuple(range(len(call.shapes))))

    for in_dims in all_in_dims(call):
        samples, inputs = stacked(call, in_dims)
        each = [gradient(call.stock)(*sample) for sample in samples]
        expected = [torch.stack(column) for column in zip(*each, strict=True)]
        assert_close(func.vmap(gradient(call.ours), in_dims)(*inputs), expected)


@each_operator
def test_the_whole_batch_is_one_call_of_our_operator(call):
    in_dims = (0, *[None] * (len(call.shapes) - 1))
    _, inputs = stacked(call, in_dims)
    with Calls() as calls:
        func.vmap(call.ours, in_dims)(*inputs)
    assert calls.names == [f"hotops::{call.name}"]


@each_operator
def test_an_inner_vmap_may_leave_the_inputs_unmapped(call):
    in_dims = (0,) * len(call.shapes)
    _, inputs = stacked(call, in_dims)

    def nested(function):
        def loss(*xs):
            return func.vmap(lambda scale: function(*xs) * scale)(torch.arange(3.0)).sin().sum()

        return func.vmap(func.grad(loss))(*inputs)

    assert_close(nested(call.ours), nested(call.stock))


def test_a_mapped_scalar_does_not_widen_the_result():
    x, scalars = torch.ones(4, dtype=torch.float16), torch.ones(3)
    assert func.vmap(lambda s: torch.ops.hotops.masked_cumsum(x, s, 0))(scalars).dtype == x.dtype
    assert func.vmap(lambda s: torch.ops.hotops.swiglu(x, s))(scalars).dtype == x.dtype


def test_a_dim_out_of_range_does_not_reach_the_batch():
    with pytest.raises(IndexError):
        func.vmap(lambda x: torch.ops.hotops.cumsum(x, -2))(torch.ones(2, 3))
