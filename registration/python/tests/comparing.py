"""Makes the inputs of a random call, and compares its result with stock's and with float64."""

import math

import pytest
import torch
from torch.utils._pytree import tree_leaves

from watching import taking


def sampled(choices):
    table = torch.tensor(choices)
    return lambda shape, dtype=None: table[torch.randint(len(table), shape)]


def make(specs, values, device, specials=False):
    """With `specials`, each floating-point input gets a NaN or an infinity in a few places."""

    def spiked(shape, dtype):
        result = values(shape, dtype)
        if specials and dtype.is_floating_point and result.numel():
            spikes = sampled([math.nan, math.inf, -math.inf])([2])
            result.view(-1)[torch.randint(result.numel(), [2])] = spikes.to(result.device)
        return result

    return [spec.make(spiked, device) for spec in specs]


def widen(tensor):
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def layout(tensor):
    """Strides that matter: those of an empty tensor, or of a dim of one element, do not."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    strides = [stride for size, stride in pairs if size > 1 and tensor.numel()]
    return tensor.shape, tensor.dtype, strides


def stored(tensor):
    return torch.tensor([], dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def run_both(call, inputs, route=None):
    """Our result and stock's, or None if both refuse. Checks all but the values."""
    try:
        stock = call.stock(*inputs)
    except (RuntimeError, IndexError) as error:
        with pytest.raises(Exception) as raised:
            call.ours(*inputs)
        assert raised.type is type(error), (raised.value, error)
        return None
    before = [stored(tensor).clone() for tensor in inputs]
    with taking(route):
        ours = call.ours(*inputs)
    for result, expected in zip(tree_leaves(ours), tree_leaves(stock), strict=True):
        assert (layout(result), result.device) == (layout(expected), expected.device)
        assert not any(torch._C._is_alias_of(result, tensor) for tensor in inputs)
    for tensor, content in zip(inputs, before, strict=True):
        assert torch.equal(stored(tensor), content), "an input was written to"
    return ours, stock


def assert_same_outcome(ours, stock):
    """Both functions give close results, or both find that stock has no kernel for the dtype."""
    try:
        expected = stock()
    except NotImplementedError:
        with pytest.raises(NotImplementedError):
            ours()
    else:
        torch.testing.assert_close(ours(), expected)


def assert_stock_or_close(ours, stock, exact, **tolerance):
    """A stock route gives stock's bits. Our own kernels answer to float64."""
    if ours.dtype == torch.complex32:  # Few operators take it.
        ours, stock, exact = map(widen, (ours, stock, exact))
    if not torch.isclose(ours, stock, rtol=0, atol=0, equal_nan=True).all():
        torch.testing.assert_close(ours, exact.to(ours.dtype), equal_nan=True, **tolerance)


def tolerance(*tensors):
    """Two roundings in a 16-bit dtype, or some for each step in a wider one."""
    dtypes = [t.dtype if t.is_floating_point() else torch.float32 for t in tensors]
    return max(torch.finfo(dtype).eps * (2 if dtype.itemsize == 2 else 32) for dtype in dtypes)


def in_float64(call, *inputs):
    """An expression that float64 inputs do not suit has another as its `for_float64`."""
    expression = getattr(call.expression, "for_float64", call.expression)
    options = {key: value for key, value in call.options.items() if key != "dtype"}
    return expression(*map(widen, inputs), **options)


def on_threads(counts, function):
    """Its result on each of these numbers of threads."""
    before, results = torch.get_num_threads(), []
    try:
        for count in counts:
            torch.set_num_threads(count)
            results.append(function())
    finally:
        torch.set_num_threads(before)
    return results
