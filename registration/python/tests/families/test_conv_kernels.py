"""The GPU's convolution kernels against float64, in each of their paths and on hard data."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from benchmarks.operators import accuracy
from comparing import layout
from families.conv import ACTIVATIONS, convolved
from watching import counted_ranges, counted_routes, has_kernels, taking

pytestmark = pytest.mark.gpu
ops = torch.ops.hotops
each_layout = pytest.mark.parametrize("is_last", [False, True], ids=["planes", "channels-last"])
# Taps and stride. All but the last two have unrolled kernels.
WINDOWS = [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (4, 1), (2, 3)]


@pytest.fixture(autouse=True)
def _seeded():
    if not has_kernels(torch.empty(0, device="cuda")):
        pytest.skip("this build has no GPU kernels")
    torch.manual_seed(0)


def laid_out(x, is_last):
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else x.contiguous()


def whole(*shape):
    """Sums of their products are exact."""
    return torch.randint(-3, 4, shape, device="cuda").float()


def randn(*shape):
    return torch.randn(shape, device="cuda")


def shifted(x):
    """The same strides, one element past an aligned address."""
    return x.new_empty(x.numel() + 1)[1:].as_strided(x.shape, x.stride()).copy_(x)


def exact_conv(x, weight, bias, *window):
    return convolved(x.double(), weight.double(), bias if bias is None else bias.double(), *window)


def check_exactly(route, x, weight, *window, place=lambda residual: residual):
    """With every step of the epilogue, and in stock's layout."""
    bias, scale, shift = whole(3, len(weight))
    stock = convolved(x, weight, bias, *window)
    residual = place(torch.empty_like(stock).copy_(whole(*stock.shape)))
    steps = {"scale": scale, "shift": shift, "residual": residual, "negative_slope": 2}
    with taking(route):
        ours = ops.conv(x, weight, bias, *window, **steps, activation="leaky_relu")
    column = [-1] + [1] * (x.dim() - 2)
    exact = exact_conv(x, weight, bias, *window) * scale.view(column) + shift.view(column)
    assert torch.equal(ours.double(), F.leaky_relu(exact + residual, 2)), (x.shape, window)
    assert layout(ours) == layout(stock) or 1 in stock.shape


@each_layout
@pytest.mark.parametrize(("taps", "stride"), WINDOWS)
def test_depthwise_planes_of_any_size_come_out_exactly(taps, stride, is_last):
    sizes = [(3, 44, 7, 7), (2, 36, 14, 15), (1, 4, 57, 30), (70, 8, 9, 8), (1, 4, 17, 1000)]
    for shape, padding in zip(sizes, [taps // 2, taps // 2, 0, 9, 1], strict=True):
        x, channels = laid_out(whole(*shape), is_last), shape[1]
        weight = whole(channels, 1, taps, taps)
        check_exactly("conv/cuda", x, weight, [stride], [padding], [1], channels)


@pytest.mark.parametrize("taps", [3, 5, 7])
def test_depthwise_volumes_come_out_exactly(taps):
    """The last two are thinner than the window, so that some of its layers lie outside x.

    The reference is a CPU's, since compute-sanitizer's racecheck aborts in stock's call on a GPU.
    """
    sizes = [(2, 5, 9, 30, 57), (3, 7, 11, 7, 7), (1, 3, 2, 9, 8), (1, 1, 1, 40, 9)]
    for shape, deep, dilation in zip(sizes, [taps, 3, 5, 3], [1, 2, 1, 3], strict=True):
        x, channels = shifted(whole(*shape)), shape[1]
        window = [1], [deep // 2 * dilation, taps // 2, 1], [dilation, 1, 1]
        operands = x, whole(channels, 1, deep, taps, taps), whole(channels)
        with taking("conv/cuda"):
            ours = ops.conv(*operands, *window, channels, activation="relu")
        exact = exact_conv(*(tensor.cpu() for tensor in operands), *window, channels).relu()
        assert torch.equal(ours.cpu().double(), exact), shape


@each_layout
def test_a_large_layer_of_an_uncommon_window_comes_out_exactly(is_last):
    x = laid_out(whole(8, 50, 61, 75), is_last)
    check_exactly("conv/cuda", x, whole(50, 1, 3, 2), [1], [2], [2], 50)


VIEWS = {
    "misaligned": shifted,
    "some channels": lambda x: torch.cat([x, x], 1)[:, 4:16],
    "cropped": lambda x: x[:, :, 1:, 2:],
    "every other column": lambda x: x[..., ::2],
    "expanded": lambda x: x[:1].expand_as(x),
}


@each_layout
@pytest.mark.parametrize("view", VIEWS)
def test_depthwise_views_come_out_exactly(view, is_last):
    x = VIEWS[view](laid_out(whole(3, 12, 16, 19), is_last))
    check_exactly("conv/cuda", x, whole(12, 1, 3, 3), [1], [1], [1], 12)


@each_layout
def test_a_misaligned_residual_comes_out_exactly(is_last):
    x = laid_out(whole(3, 12, 16, 19), is_last)
    check_exactly("conv/cuda", x, whole(12, 1, 3, 3), [1], [1], [1], 12, place=shifted)


def random_window(rng, dims):
    taps = rng.choices([1, 2, 3, 5], k=dims)
    stride, dilation = rng.choices([1, 1, 2, 3], k=dims), rng.choices([1, 1, 2], k=dims)
    sizes = [9 + rng.randrange([300, 30, 6][dims - 1]) for _ in range(dims)]
    return sizes, taps, (stride, rng.choices([0, 1, 4], k=dims), dilation)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_any_depthwise_window_comes_out_exactly(dims):
    rng = random.Random(dims)
    for _ in range(12):
        (sizes, taps, window), channels = random_window(rng, dims), rng.choice([2, 7, 40])
        x = laid_out(whole(2, channels, *sizes), rng.random() < 0.5)
        check_exactly("conv/cuda", x, whole(channels, 1, *taps), *window, channels)


@pytest.mark.parametrize("taps", [(1,), (8,), (31,), (1, 7), (17, 9)])
def test_long_windows_come_out_exactly(taps):
    for length, padding in (31, 0), (100, 16), (5000, 3):
        x = whole(2, 5, length, *[20] * (len(taps) - 1))
        check_exactly("conv/cuda", x, whole(5, 1, *taps), [1], [padding], [1], 5)


@pytest.mark.usefixtures("hopper", "forced_kernels")
@each_layout
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("taps", [1, 3])
def test_views_of_a_product_come_out_exactly(view, taps, is_last):
    x = VIEWS[view](laid_out(whole(3, 12, 16, 20), is_last))
    check_exactly("conv/hopper", x, whole(10, 12, taps, taps), [1], [taps // 2], [1], 1)


@pytest.mark.usefixtures("hopper", "forced_kernels")
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_any_product_comes_out_exactly(dims):
    rng = random.Random(dims)
    for _ in range(12):
        sizes, taps, window = random_window(rng, dims)
        inputs, outputs = rng.choice([3, 16, 70]), rng.choice([5, 64, 136])
        x = laid_out(whole(2, inputs, *sizes), rng.random() < 0.5)
        weight = laid_out(whole(outputs, inputs, *taps), dims > 1 and rng.random() < 0.3)
        check_exactly("conv/hopper", x, weight, *window, 1)


@pytest.mark.usefixtures("hopper", "forced_kernels")
@each_layout
@pytest.mark.parametrize("family", accuracy.FAMILIES)
def test_every_family_of_data_is_within_the_bounds_of_a_product(family, is_last):
    for k in 189, 4608:
        a, b = accuracy.FAMILIES[family](randn(72, k), randn(k, 200))
        # Each column of b is one window of 3 x 3, and they lie side by side.
        x = b.reshape(-1, 3, 3, 200).transpose(2, 3).reshape(1, -1, 3, 600)
        with taking("conv/hopper"):
            y = ops.conv(laid_out(x, is_last), a.reshape(72, -1, 3, 3).contiguous(), None, [3])
        errors = accuracy.errors(y[0, :, 0], a, b)
        assert errors.element <= 2**-16, k
        assert errors.norm <= 1e-6 or family not in ("normal", "uniform"), k


@pytest.fixture(params=["cuda", "epilogue", "hopper"])
def route_and_groups(request):
    """For a layer of 12 channels."""
    if request.param == "hopper":
        request.getfixturevalue("hopper")
        request.getfixturevalue("forced_kernels")
    return f"conv/{request.param}", {"cuda": 12, "epilogue": 2, "hopper": 1}[request.param]


def normed_block(route, x, weight, groups, norm, residual, activation):
    names = "running_mean", "running_var", "norm_weight", "norm_bias"
    steps = dict(zip(names, norm, strict=True)) | {"residual": residual, "activation": activation}
    y, routes = counted_routes(
        lambda: ops.conv_block(x, weight, None, [1], [1], [1], groups, **steps, allow_tf32=False)
    )
    assert (routes[route], routes["conv/stock"]) == (1, route == "conv/epilogue")
    return y


@each_layout
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_block_is_within_its_bound_and_repeats(route_and_groups, activation, is_last):
    route, groups = route_and_groups
    x, residual = (laid_out(randn(3, 12, 20, 21), is_last) for _ in range(2))
    weight, norm = randn(12, 12 // groups, 3, 3), randn(4, 12).abs() + 0.1
    ours, again = (
        normed_block(route, x, weight, groups, norm, residual, activation) for _ in range(2)
    )
    exact = F.batch_norm(exact_conv(x, weight, None, [1], [1], [1], groups), *norm.double())
    exact = ACTIVATIONS[activation](exact + residual)
    assert (ours - exact).norm() <= 1e-6 * exact.norm()
    assert torch.equal(ours, again) and layout(ours) == layout(x)


@each_layout
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_and_infinity_are_treated_as_by_stock(route_and_groups, activation, is_last):
    route, groups = route_and_groups
    x, residual = (laid_out(randn(3, 12, 7, 7), is_last) for _ in range(2))
    # cuDNN's algorithms may spread them beyond their windows.
    for odd in [residual] if route == "conv/epilogue" else [residual, x]:
        odd[0, 1, 6, 6], odd[1, 2, 0, 6], odd[2, 4, 3, 0] = math.nan, math.inf, -math.inf
    weight, norm = randn(12, 12 // groups, 3, 3) / 8, randn(4, 12).abs() + 0.5
    ours = normed_block(route, x, weight, groups, norm, residual, activation)
    exact = exact_conv(x.cpu(), weight.cpu(), None, [1], [1], [1], groups).cuda()
    exact = ACTIVATIONS[activation](F.batch_norm(exact, *norm.double()) + residual)
    assert_close(ours, exact.float(), equal_nan=True)


@each_layout
@pytest.mark.parametrize(
    "shape", [(2, 6, 1, 1), (3, 10, 7, 7), (2, 4, 70, 71), (2, 4100, 1, 3), (9, 14, 5, 4, 6)]
)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_steps_after_stocks_convolution_come_out_exactly_in_one_pass(
    shape, is_transposed, is_last
):
    x, dims = laid_out(whole(*shape), is_last), len(shape) - 2
    weight, (bias, scale, shift) = whole(shape[1], shape[1] // 2, *[1] * dims), whole(3, shape[1])
    scale, shift = (values.view(-1, *[1] * dims) for values in (scale, shift))
    convolve = getattr(F, f"conv{'_transpose' * is_transposed}{dims}d")
    stock = convolve(x, weight, bias, groups=2) * scale + shift
    for residual in x, shifted(x):
        steps = {"scale": scale, "shift": shift, "residual": residual, "activation": "relu"}
        steps["output_padding"] = [0] if is_transposed else None
        ours, ranges = counted_ranges(
            lambda steps=steps: ops.conv_block(x, weight, bias, [1], [0], [1], 2, **steps)
        )
        assert torch.equal(ours, (stock + residual).relu()) and layout(ours) == layout(stock)
        assert ranges["hotops::conv/epilogue"] == 1
        assert not any(ranges[f"aten::{name}"] for name in ("add", "add_", "mul", "relu_"))


def test_a_residual_in_another_layout_is_left_to_stock():
    x, weight = randn(2, 8, 9, 9), randn(8, 1, 3, 3)
    residual = laid_out(x, is_last=True)
    steps = {"residual": residual, "addition": "radd", "activation": "relu"}
    ours, ranges = counted_ranges(
        lambda: ops.conv_block(x, weight, None, [1], [1], [1], 8, **steps)
    )
    stock = (residual + F.conv2d(x, weight, None, 1, 1, 1, 8)).relu()
    assert (ranges["hotops::conv/cuda"], ranges["aten::add"]) == (1, 1)
    assert layout(ours) == layout(stock)
    assert_close(ours, stock)


@each_layout
@pytest.mark.parametrize(("taps", "padding"), [(3, 0), (3, 1), (2, 0)])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_max_pooling_gives_stocks_bits(taps, padding, ceil_mode, is_last):
    values = torch.tensor([-math.inf, math.inf, math.nan, *[0.0, -0.0, -1, -2, -3] * 8]).cuda()
    for shape in (3, 44, 7, 7), (2, 36, 112, 60), (2, 5, 16, 33):
        x = laid_out(values[torch.randint(len(values), shape)], is_last)
        options = [taps] * 2, [2, 2], [padding] * 2, [1, 1], ceil_mode
        with taking("conv/cuda"):
            ours = ops.max_pool2d(x, *options)
        stock = torch.max_pool2d(x, *options)
        assert layout(ours) == layout(stock)
        assert torch.equal(ours.view(torch.int32), stock.view(torch.int32)), shape
