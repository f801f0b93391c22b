import math

import pytest
import torch
from torch import func
from torch.testing import assert_close

from benchmarks.measure import recorded_routes
from comparing import layout, make, sampled
from families.rotary import FAMILY, KERNEL_DTYPES, rotary, sliced_rotary
from generators import FLOATS, for_all
from watching import Calls, has_kernels, taking

ops = torch.ops.hotops
each_dtype = pytest.mark.parametrize("dtype", KERNEL_DTYPES, ids=str)

# Halves on both sides of 16 bytes, and of the widths of vectors, warps and blocks.
WIDTHS = [*range(1, 19), 24, 31, 32, 33, 40, 63, 64, 65, 66, 72, 80, 96, 127, 128, 130, 256, 257]
WIDTHS += [520, 1023, 1024, 1026, 2056, 4096, 4099, 8190, 8191, 8192]


@pytest.fixture
def randn(device, dtype):
    if not has_kernels(torch.empty(0, device=device)):
        pytest.skip("no kernels for this device")
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape).to(device, dtype)


def with_gradient(function, x, cos, sin, grad):
    x = x.detach().requires_grad_()
    result = function(x, cos, sin)
    return result.detach(), *torch.autograd.grad(result, x, grad)


def check(x, cos, sin, grad=None):
    """Holds the result and the gradient to the bounds of docs/accuracy.md."""
    inputs = x, cos, sin, x if grad is None else grad
    with taking(f"rotary/{x.device.type}"):
        ours = with_gradient(ops.rotary, *inputs)
    # The references run on the CPU, which spares a GPU many tiny launches.
    stock = with_gradient(rotary, *(t.cpu() for t in inputs))
    exact = with_gradient(rotary, *(t.cpu().double() for t in inputs))
    assert layout(ours[0]) == layout(rotary(x, cos, sin))
    for actual, plain, expected in zip(ours, stock, exact, strict=True):
        actual, case = actual.cpu().double(), f"shape {x.shape}, strides {x.stride()}"
        if x.dtype == torch.float32:
            error, stock_error = ((y - expected).norm(dim=-1) for y in (actual, plain))
            assert (error <= torch.maximum(3e-7 * expected.norm(dim=-1), 2 * stock_error)).all(), (
                case
            )
        else:
            info = torch.finfo(x.dtype)
            one_rounding = expected.abs().clamp_min(info.tiny) * (info.eps / 2 + 2**-23)
            assert ((actual - expected).abs() <= one_rounding).all(), case


@each_dtype
def test_every_width(randn):
    for width in WIDTHS:
        rows = 3 + 2000 // width
        check(randn(2, rows, width), randn(rows, width), randn(rows, width), randn(2, rows, width))


@each_dtype
@pytest.mark.parametrize("width", [6, 64, 80, 129])
def test_heads_are_read_in_place_from_a_packed_projection(randn, width):
    query = randn(3, 37, 3, 5, width)[:, :, 1].transpose(1, 2)
    for angles in [(37, width), (3, 1, 37, width), (1, 5, 1, width), (width,)]:
        check(query, randn(*angles), randn(*angles))


@each_dtype
def test_each_input_may_be_misaligned_by_its_start_or_its_pitch(randn):
    for index in range(4):
        for start, pitch in [(1, 72), (2, 72), (4, 72), (0, 65), (0, 66), (0, 68)]:
            inputs = [randn(9, 64) for _ in range(4)]
            inputs[index] = randn(9, pitch)[:, start : start + 64]
            check(*inputs)


@each_dtype
@pytest.mark.parametrize("width", [1, 7, 32])
def test_six_dims_of_rows_that_do_not_merge(randn, width):
    x = randn(2, 3, 4, 3, 2, 5, width)
    cos, sin = randn(2, 1, 4, 1, 2, 1, width), randn(3, 1, 3, 1, 5, width)
    check(x, cos, sin.expand_as(x), randn(5, 2, 3, 4, 3, 2, width).permute(5, 4, 3, 2, 1, 0, 6))
    check(randn(3, 4, 5, 4, 3, 6, width)[1:, 1:, 1:, 1:, 1:, 1:], cos, sin)


@each_dtype
@pytest.mark.parametrize("shape", [(2, 4099, 2, 16), (1, 70_001, 1, 3), (1, 1, 1, 70_002)], ids=str)
def test_many_rows_and_very_wide_ones(randn, shape):
    _, length, _, width = shape
    check(randn(*shape).transpose(1, 2), randn(length, width), randn(length, width))


@each_dtype
def test_expanded_and_transposed_gradients_take_our_kernel(randn):
    inputs = randn(3, 5, 8), randn(5, 8), randn(5, 8)
    for grad in [randn().expand(3, 5, 8), randn(5, 8).expand(3, 5, 8), randn(3, 8, 5).mT]:
        check(*inputs, grad)


@each_dtype
@pytest.mark.parametrize("width", [5, 64])
def test_nan_and_infinity_reach_only_their_pair(randn, width):
    x, cos, sin = randn(3, width), randn(width), randn(width)
    x[0, 1], x[1, -1], cos[2] = math.nan, math.inf, -math.inf
    with taking(f"rotary/{x.device.type}"):
        ours = ops.rotary(x, cos, sin)
    stock = rotary(x, cos, sin)
    for test in (torch.isnan, torch.isposinf, torch.isneginf):
        assert torch.equal(test(ours), test(stock))


def test_the_backward_pass_lays_its_result_out_as_meta_says(device):
    """Compiled code takes the Meta kernel's word for it."""

    def check_layout(call, specs, generator):
        real, meta = (make(specs, sampled([1.0]), where) for where in (device, "meta"))
        if route := FAMILY.route(call, real):
            with taking(route):
                result = ops._rotary_backward(*real)
            assert layout(result) == layout(ops._rotary_backward(*meta))

    for_all(FAMILY.operators[0], 150, check_layout, dtypes=FLOATS)


def test_autocast_refuses_the_other_16_bit_dtype_as_stock_does():
    x = torch.ones(4, dtype=torch.float16)
    with torch.autocast("cpu", torch.bfloat16):
        try:
            expected = rotary(x, x, x)
        except RuntimeError:
            with pytest.raises(RuntimeError):
                ops.rotary(x, x, x)
        else:
            assert_close(ops.rotary(x, x, x), expected)


@pytest.mark.parametrize(
    ("shape", "cut", "route"),
    [
        ((2, 6), (), "cpu"),
        ((2, 7), (1, None, -1), "cpu"),
        ((2, 7), (-1, 3, 1), "cpu"),
        ((2, 7), (-1, -4, -1), "cpu"),
        ((2, 7), (-1, 4, -1), "stock"),
        ((2, 6), (-1, 9, -1), "stock"),
        ((4, 6), (0, None, 0), "stock"),
        ((2, 1), (0, None, -1), "stock"),
        ((1, 2), (-1, None, 0), "stock"),
    ],
    ids=str,
)
def test_sliced_rotary_is_rotary_only_where_it_halves_the_last_dim(shape, cut, route):
    inputs = torch.randn(3, *shape)
    with recorded_routes() as routes:
        result = ops.sliced_rotary(*inputs, *cut)
    assert routes == [f"rotary/{route}"]
    assert_close(result, sliced_rotary(*inputs, *cut), rtol=0, atol=0)


@pytest.mark.parametrize("split", [None, 2, 1])
def test_sliced_rotary_can_be_differentiated_mapped_and_compiled(split):
    def ours(*inputs):
        return ops.sliced_rotary(*inputs, 1, split, 1)

    inputs = [torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    sample = [x[0] for x in inputs]
    expected = sliced_rotary(*inputs, 2, split, 2)
    assert torch.autograd.gradcheck(ours, sample, check_forward_ad=True, fast_mode=True)
    assert_close(torch.compile(ours, backend="aot_eager", dynamic=True)(*sample), expected[0])
    with Calls() as calls:
        assert_close(func.vmap(ours)(*inputs), expected)
    assert calls.names.count("hotops::rotary") == (split != 1)
