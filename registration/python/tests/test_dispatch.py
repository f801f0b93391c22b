"""Autocast, inference mode, and the layouts and devices that go to the stock expression."""

import itertools
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import hotops
from comparing import assert_same_outcome
from families import calls, each_call, each_operator
from records import gradients_of


def each_mix_of_dtypes(call, device, grad=False):
    choices = [torch.float32, torch.bfloat16]
    for dtypes in itertools.product(choices, repeat=len(call.shapes)):
        pairs = zip(call.inputs(), dtypes, strict=True)
        yield [x.to(device, dtype).requires_grad_(grad) for x, dtype in pairs]


@each_operator
def test_autocast_gives_the_dtypes_and_values_of_stock(call, device):
    for inputs in each_mix_of_dtypes(call, device, grad=True):
        with torch.autocast(device, torch.bfloat16):
            try:
                expected = call.stock(*inputs)
            except RuntimeError:  # The CPU's layer norm takes few mixes.
                with pytest.raises(RuntimeError):
                    call.ours(*inputs)
                continue
            results = [call.ours(*inputs), expected]
        # Stock rounds to bfloat16 after each of its steps.
        assert_close(*results, rtol=2**-5, atol=2**-5)
        assert_close(*(gradients_of(y, inputs) for y in results), rtol=2**-4, atol=2**-4)


@each_operator
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_modes_without_gradients(call, mode, device):
    parameters = call.inputs(device, grad=True)
    with mode():
        for inputs in (parameters, call.inputs(device)):
            result = call.ours(*inputs)
            assert not any(y.requires_grad for y in tree_leaves(result))
            assert_close(result, call.stock(*inputs))


@each_call
def test_meta_tensors_get_the_shape_dtype_and_strides(call):
    meta, real = (
        [(y.shape, y.dtype, y.stride()) for y in tree_leaves(call.ours(*call.inputs(device)))]
        for device in ("meta", "cpu")
    )
    assert meta == real


@each_operator
def test_lazily_negated_and_conjugated_views_are_resolved(call):
    for view in (lambda x: (x * 1j).conj(), lambda x: (x * 1j).conj().imag):
        inputs = [view(x) for x in call.inputs()]
        assert_same_outcome(partial(call.ours, *inputs), partial(call.stock, *inputs))


@pytest.mark.skipif(not hasattr(torch.Tensor, "refine_names"), reason="no named tensors")
@pytest.mark.filterwarnings("ignore:Named tensors")
@each_operator
def test_named_tensors_are_refused_with_the_way_out(call):
    first, *others = call.inputs()
    with pytest.raises(RuntimeError, match=r"drop names via `tensor = tensor.rename\(None\)`"):
        call.ours(first.refine_names(..., "last"), *others)


@pytest.mark.filterwarnings("ignore:.*MaskedTensor")
@pytest.mark.parametrize("call", calls(), ids=str)
def test_masked_tensors_work_or_raise_as_in_stock(call):
    def present(x):
        return torch.arange(x.numel()).view(x.shape) % 3 > 0

    inputs = [torch.masked.masked_tensor(x, present(x)) for x in call.inputs()]
    ours = partial(call.apply, getattr(hotops, call.name))
    try:
        expected = call.stock(*inputs)
    except (TypeError, ValueError) as error:
        with pytest.raises(type(error)):
            ours(*inputs)
    else:
        assert_close(ours(*inputs).to_tensor(torch.inf), expected.to_tensor(torch.inf))


@pytest.mark.gpu
@each_call
def test_mixed_devices_work_or_raise_as_in_stock(call):
    for index in range(len(call.shapes)):
        inputs = list(call.inputs("cuda", torch.float32))
        inputs[index] = inputs[index].cpu()
        try:
            expected = call.stock(*inputs)
        except RuntimeError:
            with pytest.raises(RuntimeError):
                call.ours(*inputs)
        else:
            assert_close(call.ours(*inputs), expected)
