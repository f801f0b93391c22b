"""The convolution's kernel, `conv_block` and `max_pool2d`, beyond what the shared suites ask."""

import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from benchmarks.operators import accuracy
from comparing import layout, on_threads
from families.conv import ACTIVATIONS
from watching import counted_ranges, counted_routes, has_kernels, taking

pytestmark = pytest.mark.usefixtures("forced_kernels")
ops = torch.ops.hotops
WINDOW = [1], [1], [1], 1


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def conv(*arguments, **options):
    with taking("conv/cpu"):
        return ops.conv(*arguments, **options)


@pytest.mark.parametrize("family", accuracy.FAMILIES)
def test_every_family_of_data_is_within_the_bounds_of_a_product(family):
    for k in 9, 189, 4608, 11520:
        a, b = accuracy.FAMILIES[family](torch.randn(20, k), torch.randn(k, 40))
        # Each column of b is one window of 3 x 3, and they lie side by side.
        x = b.reshape(-1, 3, 3, 40).transpose(2, 3).reshape(-1, 3, 120)
        errors = accuracy.errors(
            conv(x, a.reshape(20, -1, 3, 3).contiguous(), None, [3])[:, 0], a, b
        )
        assert errors.element <= 2**-16, k
        assert errors.norm <= 1e-6 or family not in ("normal", "uniform"), k


def test_a_sum_too_long_for_the_bound_goes_to_stock():
    x, weight = torch.ones(1, 11521, 2), torch.ones(2, 11521, 1)
    assert counted_routes(lambda: ops.conv(x, weight))[1] == {"conv/stock": 1}


@pytest.mark.parametrize("groups", [1, 5])
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_and_infinity_reach_their_own_windows_alone(activation, stride, groups):
    x, weight = torch.randn(3, 5, 7, 7), torch.randn(5, 5 // groups, 3, 3)
    x[0, 1, 6, 6], x[1, 2, 0, 6], x[2, 4, 3, 0] = math.nan, math.inf, -math.inf
    exact = ACTIVATIONS[activation](
        F.conv2d(x.double(), weight.double(), None, stride, 1, 1, groups)
    )
    ours = conv(x, weight, None, [stride], [1], [1], groups, activation=activation)
    assert_close(ours, exact.float(), equal_nan=True)


@pytest.mark.parametrize(
    ("shape", "filters", "groups"),
    [
        ((5, 30, 23, 23), (410, 30, 3, 3), 1),
        ((1, 500, 7, 7), (100, 500, 1, 1), 1),
        ((3, 44, 50, 50), (44, 1, 5, 5), 44),
    ],
)
def test_any_number_of_threads_gives_the_same_right_bits(shape, filters, groups):
    x, weight = torch.randn(shape), torch.randn(filters)
    results = on_threads((1, 2, 7), lambda: conv(x, weight, None, [1], [1], [1], groups))
    assert all(itertools.starmap(torch.equal, itertools.pairwise(results)))
    exact = F.conv2d(x.double(), weight.double(), None, 1, 1, 1, groups)
    assert (results[0] - exact).norm() <= 1e-6 * exact.norm()


def test_the_slope_is_passed_on():
    y = conv(
        torch.tensor([[-2.0, 2]]), torch.ones(1, 1, 1), activation="leaky_relu", negative_slope=3
    )
    assert y.tolist() == [[-6, 2]]


def test_a_negative_slope_has_a_tangent():
    def leaky(x):
        return ops.conv(x, torch.ones(1, 1, 1), activation="leaky_relu", negative_slope=-0.5)

    x = torch.tensor([[-2.0, 2]])
    assert torch.func.jvp(leaky, (x,), (torch.ones(1, 2),))[1].tolist() == [[-0.5, 1]]


@pytest.mark.parametrize("allow_tf32", [None, False, True])
def test_autocast_applies_whatever_cudnn_is_told(allow_tf32, device):
    x = torch.ones(2, 2, 2, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert ops.conv(x, x, allow_tf32=allow_tf32).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": torch.ones(3)}, r"scale has the shape \[3\].* each of the 2 output channels"),
        ({"shift": torch.ones(2, 1)}, r"shift has the shape \[2, 1\]"),
        ({"activation": "tanh"}, "unknown activation 'tanh'; expected relu6, .* or gelu_erf"),
        ({"weight": torch.ones(2, 3)}, "the weight has 2 dims, and needs 3, 4 or 5"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ops.conv(**{"x": torch.ones(1, 3, 4), "weight": torch.ones(2, 3, 1)} | options)


def test_the_switch_hands_convolutions_to_stock(monkeypatch):
    monkeypatch.setenv("HOTOPS_CPU_PRODUCTS", "never")
    x = torch.ones(2, 2, 2)
    assert counted_routes(lambda: ops.conv(x, x))[1] == {"conv/stock": 1}


def block(x, weight, norm=None, scale=None, shift=None, residual=None, addition="add"):
    y = F.conv2d(x, weight, padding=1)
    y = y if norm is None else F.batch_norm(y, *norm, eps=0.1)
    y = y if scale is None else y * scale + shift
    if residual is not None:
        y = residual + y if addition == "radd" else getattr(y, addition)(residual)
    return y.relu()


def our_block(x, weight, norm=(), **steps):
    names = "running_mean", "running_var", "norm_weight", "norm_bias"
    steps |= dict(zip(names, norm, strict=False))
    return ops.conv_block(x, weight, None, *WINDOW, eps=0.1, activation="relu", **steps)


def rand(*shape, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=dtype)


NORM = rand(4, 4).unbind()
COLUMN, WHOLE = rand(4, 1, 1), rand(2, 4, 4, 4)


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        ({"norm": NORM, "residual": WHOLE, "addition": "add_"}, ""),
        ({"norm": (*NORM[:2], None, None), "residual": WHOLE, "addition": "radd"}, ""),
        ({"scale": COLUMN, "shift": COLUMN[None], "residual": WHOLE}, ""),
        ({"scale": rand(4), "shift": rand(4, 1)}, "mul add"),
        ({"scale": rand(2, 4, 1, 1), "shift": COLUMN}, "mul add"),
        ({"scale": COLUMN[None, None], "shift": COLUMN}, "mul add"),
        ({"scale": COLUMN.double(), "shift": COLUMN}, "mul add"),
        ({"norm": NORM, "scale": COLUMN, "shift": COLUMN}, "mul add"),
        ({"norm": NORM, "residual": COLUMN}, "add"),
        ({"residual": WHOLE.mT, "addition": "radd"}, "add"),
        ({"residual": WHOLE.double(), "addition": "add_"}, "add_"),
        ({"residual": rand(3, 2, 4, 4, 4)}, "add"),
    ],
)
def test_a_block_fuses_the_steps_that_it_can_and_runs_the_rest(steps, left):
    x, weight = torch.randn(2, 3, 4, 4), torch.randn(4, 3, 3, 3)
    ours, ranges = counted_ranges(lambda: our_block(x, weight, **steps))
    stock = block(x, weight, **steps)
    assert layout(ours) == layout(stock)
    assert_close(ours, stock, rtol=1e-5, atol=1e-5)
    assert ranges["hotops::conv/cpu"] == 1
    ran = [name for name in ("batch_norm", "mul", "add", "add_") if ranges[f"aten::{name}"]]
    assert (ran, bool(ranges["aten::relu_"])) == (left.split(), bool(left))


def test_without_a_batch_dim_the_norm_is_along_the_rows_as_in_stock():
    x, weight = torch.randn(3, 4, 4), torch.randn(4, 3, 3, 3)
    assert_close(our_block(x, weight, NORM), block(x, weight, NORM))


def test_a_block_that_wants_gradients_is_stocks_steps(device):
    tensors = [torch.randn(2, 3, 4, 4), torch.randn(4, 3, 3, 3), *NORM[2:], WHOLE]
    x, weight, *affine, residual = inputs = [
        t.to(device).double().requires_grad_() for t in tensors
    ]
    steps = {"norm": (*(t.to(device).double() for t in NORM[:2]), *affine), "residual": residual}
    results = [f(x, weight, **steps, addition="add_") for f in (our_block, block)]
    assert_close(*([y, torch.autograd.grad(y.sin().sum(), inputs)] for y in results))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("taps", [(4,), (3, 2), (2, 3, 4)])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_padding_by_name_is_stocks(taps, batch):
    x, weight = torch.randn(*batch, 3, *[10] * len(taps)), torch.randn(5, 3, *taps)
    stock = getattr(F, f"conv{len(taps)}d")
    for name, dilation in itertools.product(["same", "valid"], [1, 2, 3]):
        ours = ops.conv_block(x, weight, None, [1], [0], [dilation], 1, padding_name=name)
        assert_close(ours, stock(x, weight, None, 1, name, dilation))
    for name, stride, message in ("same", 2, "not supported for strided"), ("full", 1, "Invalid"):
        with pytest.raises(RuntimeError, match=message):
            ops.conv_block(x, weight, None, [stride], [0], [1], 1, padding_name=name)


def test_a_channels_last_block_stays_so():
    x, weight = torch.randn(2, 4, 4, 3).movedim(-1, 1), torch.randn(4, 3, 3, 3)
    ours, stock = our_block(x, weight, NORM), block(x, weight, NORM)
    assert layout(ours) == layout(stock)
    assert_close(ours, stock, rtol=0, atol=0)


@pytest.mark.parametrize(("channels", "side"), [(1, 4), (4, 1)])
def test_a_block_of_one_channel_or_pixel_leads_to_the_layout_that_stock_does(channels, side):
    x, weight = torch.randn(2, side, side, 3).movedim(-1, 1), torch.randn(channels, 3, 3, 3)
    widening = torch.randn(channels, 5, 2, 2)
    ours, stock = (F.conv_transpose2d(f(x, weight), widening) for f in (our_block, block))
    assert_close(ours.view(2, -1), stock.view(2, -1), rtol=0, atol=0)
    for mode in torch.no_grad, torch.enable_grad:
        with mode():
            assert not our_block(x, weight.requires_grad_())._is_view()


def test_max_pooling_gives_stocks_bits_or_its_error(device):
    rng, taken = random.Random(0), 0
    values = torch.tensor([-math.inf, math.inf, math.nan, *[0.0, -0.0, -1, -2, -3, 1] * 4])
    for _ in range(400):
        shape = [
            *rng.choice([(), (1,), (3,)]),
            rng.choice([1, 9]),
            *rng.choices([1, 4, 7, 37], k=2),
        ]
        x = values[torch.randint(len(values), shape)].to(device)
        kernel, stride, dilation = (rng.choices([1, 2, 3], k=rng.choice([1, 2])) for _ in range(3))
        options = (
            kernel,
            rng.choice([stride, []]),
            [rng.choice([0, 0, 1])],
            dilation,
            rng.random() < 0.5,
        )
        try:
            stock = torch.max_pool2d(x, *options)
        except RuntimeError:
            with pytest.raises(RuntimeError):
                ops.max_pool2d(x, *options)
            continue
        ours, routes = counted_routes(lambda x=x, options=options: ops.max_pool2d(x, *options))
        taken += routes[f"conv/{device}"]
        assert layout(ours) == layout(stock)
        assert torch.equal(ours.view(torch.int32), stock.view(torch.int32)), (shape, options)
    assert taken > 150 or not has_kernels(x)
