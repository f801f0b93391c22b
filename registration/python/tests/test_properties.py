"""Every operator against its stock expression, over dtypes, shapes, strides and options."""

import math
from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_leaves

import expressions
from expressions import Call
from generators import FLOATS, for_all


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


def run_both(call, inputs):
    """Our result and stock's, or None if both refuse. Checks all but the values."""
    try:
        stock = call.stock(*inputs)
    except (RuntimeError, IndexError) as error:
        with pytest.raises(Exception) as raised:
            call.ours(*inputs)
        assert raised.type is type(error), (raised.value, error)
        return None
    before = [stored(tensor).clone() for tensor in inputs]
    ours = call.ours(*inputs)
    assert (layout(ours), ours.device) == (layout(stock), stock.device)
    for tensor, content in zip(inputs, before, strict=True):
        assert torch.equal(stored(tensor), content), "an input was written to"
        assert not torch._C._is_alias_of(ours, tensor)
    return ours, stock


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


def call_of(name, options):
    return Call(getattr(expressions, name), [], options)


def in_float64(call, *inputs):
    inputs = list(map(widen, inputs))
    options = {key: value for key, value in call.options.items() if key != "dtype"}
    if call.name == "linear":  # What F.linear refuses depends on strides, which widening changes.
        return expressions.matmul(inputs[0], inputs[1].t(), *inputs[2:], **options)
    return call.expression(*inputs, **options)


@pytest.mark.parametrize("name", ["cumsum", "masked_cumsum"])
def test_scans_are_exact_on_values_whose_sums_float32_holds(name, device):
    def check(specs, options, generator):
        result = options["dtype"]
        dtypes = [spec.dtype for spec in specs] + ([result] if result else [])

        def values(shape, dtype):
            if dtype.is_floating_point or dtype.is_complex:
                # Casting a negative float to an unsigned integer is undefined.
                return sampled([0, 0, 1, 1.5, 0.5, 2, 0 if result == torch.uint8 else -1])(shape)
            if any(other.is_floating_point or other.is_complex for other in dtypes):
                return sampled([0, 1, 2])(shape)
            return sampled([0, 0, 1, 3, -1, 200, 2**30 + 1, 2**62 + 1])(shape)  # These wrap.

        real = torch.complex64 not in dtypes and (result is None or result.is_floating_point)
        inputs = make(specs, values, device, specials=real and generator.chance(0.3))
        if results := run_both(call_of(name, options), inputs):
            ours, stock = results
            exact = stock
            if stock.is_floating_point():
                exact = call_of(name, options | {"dtype": torch.float64}).stock(*inputs)
            assert_stock_or_close(ours, stock, exact, rtol=0, atol=0)

    for_all(name, 1000, check)


@pytest.mark.parametrize("name", ["swish", "swiglu"])
def test_gates_match_stock(name, device):
    def values(shape, dtype):
        return torch.randn(shape) * 2 if dtype.is_signed else torch.randint(4, shape)

    def check(specs, options, generator):
        call, inputs = call_of(name, options), make(specs, values, device, generator.chance(0.3))
        if results := run_both(call, inputs):
            rtol = tolerance(results[0], *inputs)
            exact = in_float64(call, *inputs)
            assert_stock_or_close(*results, exact, rtol=rtol, atol=rtol * 1e-4)

    for_all(name, 500, check)


@pytest.mark.parametrize("name", ["matmul", "linear"])
def test_products_match_stock(name, device):
    def check(specs, options, _):
        call, inputs = call_of(name, options), make(specs, sampled([0, 1, 2, -1]), device)
        if results := run_both(call, inputs):
            bound = tolerance(results[0], *inputs)
            assert_stock_or_close(*results, in_float64(call, *inputs), rtol=bound, atol=bound)

    for_all(name, 500, check)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["matmul", "linear"])
def test_products_large_enough_for_tensor_cores_keep_the_bound(name):
    def values(shape, _):
        return torch.randn(shape, device="cuda")

    def check(specs, options, generator):
        call, inputs = call_of(name, options), make(specs, values, "cuda", generator.chance(0.3))
        if results := run_both(call, inputs):
            ours, stock = results
            assert torch.equal(ours.isnan(), stock.isnan())
            assert torch.equal(ours[stock.isinf()], stock[stock.isinf()])
            bound = in_float64(call_of(name, {}), *map(torch.abs, inputs)) * 2**-16
            assert not (widen(ours) - in_float64(call, *inputs)).abs().gt(bound).any()

    for_all(
        name, 150, check, dtypes=[torch.float32], matrix_sizes=(130, 516, 768, 1001, 1283, 2048)
    )


def gradients(function, inputs, wanted, grad):
    leaves = [x.detach().requires_grad_(want) for x, want in zip(inputs, wanted, strict=True)]
    result = function(*leaves)
    if result.requires_grad:
        result.backward(grad.to(result.dtype))
    return [leaf.grad for leaf in leaves]


@pytest.mark.parametrize("name", [call.name for call in expressions.ONE_OF_EACH])
def test_gradients_match_float64(name, device):
    def values(shape, dtype):
        """Small and positive, so that no sum cancels and a relative bound holds everywhere."""
        return sampled([0.125, 0.25, 0.375, 0.5] if dtype.is_signed else [0, 1])(shape)

    def check(specs, options, generator):
        call, inputs = call_of(name, options), make(specs, values, device)
        wanted = [x.is_floating_point() and generator.chance(0.7) for x in inputs]
        try:
            result = call.stock(*inputs)
            gradients(call.stock, inputs, wanted, result)
        except (RuntimeError, IndexError):
            return
        grad = generator.spec(tuple(result.shape), result.dtype).make(values, device)
        exact = gradients(partial(in_float64, call), list(map(widen, inputs)), wanted, grad)
        for actual, expected in zip(gradients(call.ours, inputs, wanted, grad), exact, strict=True):
            if expected is None:  # Stock's exclusive scan of a 0-d tensor is a constant.
                assert actual is None or not actual.any()
            else:
                rtol = 2 * tolerance(result, *inputs)
                torch.testing.assert_close(widen(actual), expected, rtol=rtol, atol=0)

    # float16 is left out, since long sums overflow it.
    for_all(name, 300, check, dtypes=[torch.float32, torch.bfloat16, torch.float64])


@pytest.mark.parametrize(
    ("name", "count", "scalars"),
    [("_swish_backward", 2, [1.0]), ("_swiglu_backward", 3, []), ("_cumsum_then_mask", 2, [0])],
)
def test_backward_helpers_lay_results_out_as_meta_says(name, count, scalars, device):
    """Compiled code takes the Meta kernel's word for it."""
    operator = getattr(torch.ops.hotops, name)

    def check(specs, _, generator):
        specs = [generator.spec(specs[0].shape, specs[0].dtype) for _ in range(count)]
        real, meta = (
            [
                layout(y)
                for y in tree_leaves(operator(*make(specs, sampled([1.0]), where), *scalars))
            ]
            for where in (device, "meta")
        )
        assert real == meta, specs

    for_all("swish", 150, check, dtypes=FLOATS)
