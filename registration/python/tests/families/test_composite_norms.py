"""Written-out RMS norms and norms of a residual sum: their steps' results, from one pass."""

import itertools
import random
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import composites
from comparing import layout, tolerance
from composites import ops
from watching import Calls, counted_ranges, counted_routes, has_kernels

LLAMA = "to:float32 rsqrt restore rmul"
GEMMA = "to:float32 rsqrt mul restore"
STEPS = [LLAMA, GEMMA, "rsqrt:float32 restore rmul", "rsqrt", "sqrt mul", "rsqrt to:float16 rmul"]
FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
LAYOUTS = {
    "contiguous": lambda x: x,
    "rows transposed": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "columns first": lambda x: x.mT.contiguous().mT,
    "sliced": lambda x: torch.cat([x, x], -1)[..., : x.size(-1)],
    "expanded": lambda x: x[:1].expand_as(x),
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_like(ours, stock, *inputs):
    assert layout(ours) == layout(stock)
    slack = 2 * tolerance(stock, *inputs)
    assert_close(ours, stock, rtol=slack, atol=slack)


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("arrange", LAYOUTS.values(), ids=LAYOUTS)
def test_steps_give_stocks_values_dtype_and_strides(steps, arrange, device):
    narrowest = [torch.ones(0, dtype=torch.float16)] if "float16" in steps else []
    narrowest += [torch.ones(0)] if "float32" in steps else []
    for dtype, weight_dtype, shape in itertools.product(
        [*FLOATS, torch.int32], FLOATS, [[24], [5, 1]]
    ):
        x = arrange((3 * torch.randn(3, 5, 24)).to(device, dtype))
        weight = torch.randn(shape).to(device, weight_dtype) if "mul" in steps else None
        ours, stock = (each.stepwise_rms_norm(x, steps, weight, 1e-3) for each in (ops, composites))
        assert_like(ours, stock, x, *narrowest)


@pytest.mark.parametrize("steps", STEPS[:3])
@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_the_usual_forms_are_one_kernel_and_nothing_else(steps, dtype, device):
    x, weight = (torch.randn(shape).to(device, dtype) for shape in [(6, 40), 40])
    if not has_kernels(x):
        pytest.skip("built without CUDA kernels")
    exact = torch.rms_norm(x.double(), [40], weight.double(), 1e-6)
    for call in (
        lambda: ops.stepwise_rms_norm(x, steps, weight, 1e-6),
        lambda: ops.residual_norm(x, torch.zeros_like(x), steps, None, weight, None, 1e-6)[0],
    ):
        result, ranges = counted_ranges(call)
        assert ranges[f"hotops::norm/{device}"] == 1
        assert not ranges.keys() & {"aten::add", "aten::mul", "aten::copy_", "aten::mean"}
        assert (result - exact).norm() <= max(3e-7, torch.finfo(dtype).eps / 2) * exact.norm()


def test_squares_that_overflow_in_float16_do_as_in_the_steps(device):
    x = torch.full((2, 8), 300, dtype=torch.float16, device=device)
    result, routes = counted_routes(partial(ops.stepwise_rms_norm, x, "rsqrt", None, 1e-6))
    assert routes == {"composite/stock": 1}
    assert not result.any()
    assert_close(ops.stepwise_rms_norm(x, "rsqrt:float32 restore", None, 1e-6), torch.ones_like(x))


@pytest.mark.parametrize("shape", [(), (0, 4), (4, 0)], ids=str)
def test_an_input_without_rows_takes_the_steps(shape, device):
    x = torch.ones(shape, device=device)
    assert_like(*(each.stepwise_rms_norm(x, "rsqrt", None, 1.0) for each in (ops, composites)))
    sums = [each.residual_norm(x, x, "rsqrt", None, None, None, 1.0) for each in (ops, composites)]
    assert_close(*sums)


@pytest.mark.parametrize("trains_x", [False, True])
def test_an_input_that_the_steps_do_not_save_may_be_overwritten(trains_x, device):
    x = torch.randn(4, 8).to(device, torch.bfloat16 if trains_x else torch.float32)
    leaves = x.requires_grad_(trains_x), torch.randn_like(x[0]).requires_grad_()

    def gradients(function):
        x = leaves[0].clone()
        result = function(x, LLAMA, leaves[1], 1e-6)
        x.add_(1)
        return torch.autograd.grad(result.sum(), leaves[not trains_x :])

    assert_close(gradients(ops.stepwise_rms_norm), gradients(composites.stepwise_rms_norm))


def random_call(rng, device):
    dtype = rng.choice(FLOATS)

    def make(*shape):
        return torch.randn(shape).to(device, dtype)

    def term():
        return (
            rng.choice(list(LAYOUTS.values()))(make(3, 5, 8)) if rng.random() < 0.8 else make(5, 8)
        )

    norm = rng.choice(["layer_norm", "rms_norm", LLAMA, GEMMA, "rsqrt"])
    options = {name: rng.random() < 0.5 for name in ("residual_first", "contiguous", "keep_sum")}
    options["sum_shape"] = rng.choice([None, None, [-1, 8], [-1, 4]])
    options["sum_dtype"] = rng.choice([None, None, dtype, torch.float32])
    if rng.random() < 0.3:
        options |= {"linear_weight": make(8, 8) / 3, "linear_bias": rng.choice([None, make(8)])}
    width = (options["sum_shape"] or [8])[-1]
    weight, bias = make(2, width).to(options["sum_dtype"] or dtype)
    return (
        term(), term(), norm, [width] if "_norm" in norm else None,
        None if norm == "rsqrt" else weight, bias if norm == "layer_norm" else None, 0.1,
    ), options  # fmt: skip


@pytest.mark.parametrize("wants_gradient", [False, True])
def test_random_residual_norms_give_stocks_values_dtypes_and_strides(wants_gradient, device):
    rng = random.Random(0)
    for _ in range(400):
        (x, *others), options = random_call(rng, device)
        x = x.detach().requires_grad_(wants_gradient)
        ours, stock = (each.residual_norm(x, *others, **options) for each in (ops, composites))
        casts = [torch.ones(0)] if "float32" in others[1] else []
        assert_like(ours[0], stock[0], x, *casts)
        assert ours[0].requires_grad == wants_gradient
        if options["keep_sum"]:
            assert_like(ours[1], stock[1], x)
        else:
            assert ours[1] is None


@pytest.mark.parametrize("options", [{"keep_sum": False}, {"contiguous": True}], ids=str)
def test_a_transposed_stream_is_added_in_the_norms_pass_if_its_strides_are_free(options, device):
    x = torch.randn(3, 5, 40, device=device)
    if not has_kernels(x):
        pytest.skip("built without CUDA kernels")
    arguments = LAYOUTS["rows transposed"](x), x, "layer_norm", [40], None, None, 1e-5
    results, ranges = counted_ranges(partial(ops.residual_norm, *arguments, **options))
    assert ranges[f"hotops::norm/{device}"] == 1
    assert not ranges.keys() & {"aten::add", "aten::copy_"}
    assert_close(results, composites.residual_norm(*arguments, **options))


def test_a_dispatch_mode_sees_every_step():
    x = torch.randn(4, 8)
    with Calls() as calls:
        ops.residual_norm(x, x, "layer_norm", [8], None, None, 1e-5, linear_weight=x.T @ x)
    assert calls.names[-3:] == ["hotops::linear", "aten::add", "hotops::layer_norm"]


@pytest.mark.parametrize(
    ("steps", "has_weight", "cause"),
    [
        ("", False, "lack rsqrt or sqrt"),
        ("to:float32 mul", True, "lack rsqrt or sqrt"),
        ("rsqrt:int64", False, "name a dtype"),
        ("rsqrt add", False, "unknown word"),
        ("rsqrt mul", False, "one mul or rmul"),
        ("rsqrt", True, "one mul or rmul"),
    ],
)
def test_bad_steps_are_refused_by_their_cause(steps, has_weight, cause):
    x = torch.ones(4)
    with pytest.raises(ValueError, match=f"hotops::stepwise_rms_norm: .*{cause}"):
        ops.stepwise_rms_norm(x, steps, x if has_weight else None, 1e-6)
    with pytest.raises(ValueError, match=f"hotops::residual_norm: .*{cause}"):
        ops.residual_norm(x, x, steps, None, x if has_weight else None, None, 1e-6)


def test_arguments_that_do_not_go_with_the_norm_are_refused():
    x = torch.ones(4)
    for arguments, options, cause in [
        (("layer_norm", None, None, None, 1e-5), {}, "a shape must be given"),
        (("rsqrt", [4], None, None, 1e-5), {}, "a shape must be given"),
        (("layer_norm", [4], None, None, None), {}, "eps must be given"),
        (("rms_norm", [4], None, x, None), {}, "no bias"),
        (("rms_norm", [4], None, None, None), {"linear_bias": x}, "need a linear_weight"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ops.residual_norm(x, x, *arguments, **options)


def test_a_gradient_by_the_kept_sum_passes_through_the_norm(device):
    x, residual, seed = torch.randn(3, 4, 16, device=device)
    arguments = "layer_norm", [16], None, None, 1e-5
    norm, total = torch.ops.hotops.residual_norm(x.requires_grad_(), residual, *arguments)
    by_sum, by_x = torch.autograd.grad(norm, [total, x], seed)
    assert by_x.any()
    assert torch.equal(by_sum, by_x)
