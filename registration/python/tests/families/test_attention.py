"""What the shared suites miss: masks, dropout, memory, layouts and the private operators."""

import contextlib
import itertools
import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch._subclasses import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

import hotops
from benchmarks.measure import recorded_routes
from comparing import layout
from families.attention import (
    FAMILY,
    assert_close_in_norm,
    attention,
    in_float64,
    inputs_for_stock,
    kernel_route,
    stock_refuses,
)
from generators import FLOATS, for_all

ops, stock = torch.ops.hotops, F.scaled_dot_product_attention
each_setting = pytest.mark.parametrize("setting", ["always", "never"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def heads_inside(batch, heads, length, size, **options):
    """A leaf with the strides that a model's projection gives it."""
    return torch.randn(batch, length, heads, size, **options).transpose(1, 2).requires_grad_()


def three(*sizes, **options):
    return [heads_inside(*sizes, **options) for _ in range(3)]


def with_gradients(function, leaves, *arguments, **options):
    result = function(*leaves, *arguments, **options)
    grad = torch.arange(result.numel(), device=result.device).view(result.shape).sin()
    return [result, *torch.autograd.grad(result, leaves, grad.to(result.dtype))]


def assert_near_float64(function, leaves, *arguments, **options):
    wide = [x.detach().double().requires_grad_() for x in leaves]
    exact = with_gradients(in_float64, wide, *arguments, **options)
    actual = with_gradients(function, leaves, *arguments, **options)
    for pair in zip(actual, exact, strict=True):
        assert_close_in_norm(*pair, leaves[0].dtype)


def fused_kernels_of(run):
    with profile(activities=[ProfilerActivity.CPU], acc_events=True) as trace:
        run()
    return [e.name for e in trace.events() if e.name.startswith("aten::_scaled_dot_product")]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("dropout", [0.0, 0.5])
@pytest.mark.parametrize("mask_kind", [None, "bool", "float", "trained"])
def test_the_stock_route_runs_the_kernels_of_stock(dtype, dropout, mask_kind, device, monkeypatch):
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "never")
    leaves = three(2, 3, 16, 8, dtype=dtype, device=device)
    bias = torch.randn(16, 16, dtype=dtype, device=device, requires_grad=mask_kind == "trained")
    mask = {None: None, "bool": bias > 0}.get(mask_kind, bias)

    def run(function):
        torch.manual_seed(1)
        with torch.no_grad():
            plain = function(*leaves, None if mask is None else mask.detach(), dropout)
        return [plain, *with_gradients(function, leaves, mask, dropout)]

    with recorded_routes() as routes:
        ours = run(hotops.attention)
    assert routes == ["attention/stock"]
    assert_close(ours, run(stock), rtol=0, atol=0)
    assert fused_kernels_of(lambda: run(hotops.attention)) == fused_kernels_of(lambda: run(stock))


@each_setting
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("trains_mask", [False, True])
def test_second_derivatives_pass_the_fused_kernels(
    dtype, trains_mask, setting, device, monkeypatch
):
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", setting)
    leaves = three(2, 2, 16, 8, dtype=dtype, device=device)
    if trains_mask:
        leaves.append(torch.randn(16, 16, dtype=dtype, device=device, requires_grad=True))

    def penalty(function, leaves):
        result = function(*leaves)
        first = torch.autograd.grad(result.square().sum(), leaves, create_graph=True)
        total = result.sum() + sum(x.square().sum() for x in first)
        return torch.cat([x.flatten() for x in torch.autograd.grad(total, leaves)])

    exact = penalty(attention, [x.detach().double().requires_grad_() for x in leaves])
    assert_close_in_norm(penalty(hotops.attention, leaves), exact, dtype)


@pytest.mark.parametrize("options", [{}, {"is_causal": True, "enable_gqa": True}], ids=str)
def test_derivatives_of_a_row_with_no_keys_are_zero(options):
    leaves = three(1, 2, 3, 2, dtype=torch.float64)
    mask = torch.tensor([[False] * 3, [True, False, True], [True] * 3])
    function = partial(hotops.attention, attn_mask=mask, **options)
    assert torch.autograd.gradcheck(function, leaves, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, leaves, check_fwd_over_rev=True)


def test_dropout_has_every_derivative_on_a_cpu():
    def dropped(*leaves):
        torch.manual_seed(2)
        return hotops.attention(*leaves, dropout_p=0.5)

    leaves = three(1, 2, 3, 2, dtype=torch.float64)
    assert torch.autograd.gradcheck(dropped, leaves, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(dropped, leaves)


@pytest.mark.parametrize("mapped", [True, False])
def test_dropout_obeys_the_randomness_of_vmap(mapped):
    x = torch.randn(1, 2, 8, 4)

    def samples(randomness):
        def sample(y):
            return hotops.attention(y if mapped else x, x, x, dropout_p=0.5)

        return func.vmap(sample, randomness=randomness)(x.expand(2, *x.shape))

    assert torch.equal(*samples("same"))
    if mapped:  # Otherwise stock refuses.
        assert not torch.equal(*samples("different"))
    with pytest.raises(RuntimeError, match="randomness"):
        samples("error")


@pytest.mark.parametrize("trains", [False, True])
def test_torch_compile_does_not_merge_two_calls_with_dropout(trains):
    def difference(x):
        return ops.attention(x, x, x, None, 0.5) - ops.attention(x, x, x, None, 0.5)

    x = torch.randn(1, 2, 8, 4, requires_grad=trains)
    assert torch.compile(difference, backend="aot_eager_decomp_partition")(x).any()


@pytest.mark.usefixtures("forced_kernels")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("options", [{}, {"is_causal": True, "enable_gqa": True}], ids=str)
def test_rows_that_padding_masks_whole_get_their_gradients(dtype, options, device):
    """Left padding gives such rows, in some items of a batch. There are more than fit in a step."""
    query = heads_inside(3, 4, 600, 8, dtype=dtype, device=device)
    key, value, _ = three(3, 2 if options else 4, 700, 8, dtype=dtype, device=device)
    if device == "cuda" and not kernel_route([query, key, value]):
        pytest.skip("stock's GPU kernels are not mended")
    positions, padding = (torch.tensor(x, device=device) for x in (range(700), [0, 500, 3]))
    ruled_out = (positions < padding.view(3, 1, 1, 1)) | (positions > positions[:600, None])
    mask = ruled_out.to(dtype) * torch.finfo(dtype).min
    assert_near_float64(hotops.attention, [query, key, value], mask, **options)


@pytest.mark.parametrize("shift", [0.0, -1e30])
@pytest.mark.usefixtures("forced_kernels")
def test_memory_is_linear_in_the_length(shift, device):
    length = 4096
    leaves, mask = three(1, 1, length, 8, device=device), torch.full((1, length), shift).to(device)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as trace:
        with_gradients(hotops.attention, leaves, mask)
    usage = "self_cpu_memory_usage" if device == "cpu" else "self_device_memory_usage"
    assert 0 < max(getattr(event, usage) for event in trace.events()) < length * length


def test_a_mapped_dim_joins_the_batch_so_that_a_fused_kernel_takes_it():
    x = torch.randn(3, 2, 2, 8, 4)
    mapped = func.vmap(lambda query: hotops.attention(query, x[0], x[1]))
    assert fused_kernels_of(lambda: mapped(x)) == fused_kernels_of(lambda: stock(*x))


@pytest.mark.parametrize("mask_shape", [(5, 5), (1, 2, 5, 5), (3, 1, 1, 5)])
def test_mapped_gradients_are_fused_when_nothing_follows(mask_shape):
    leaves, mask = three(3, 2, 5, 4), torch.rand(mask_shape) < 0.7
    grads = torch.randn(4, 3, 2, 5, 4)

    def mapped(function):
        result = function(*leaves, mask)
        return func.vmap(lambda grad: torch.autograd.grad(result, leaves[1:], grad))(grads)

    assert_close(mapped(hotops.attention), mapped(attention))
    assert fused_kernels_of(lambda: mapped(hotops.attention)) == fused_kernels_of(
        lambda: with_gradients(stock, leaves, mask)
    )


def test_fake_tensors_get_the_layouts_of_real_ones(device):
    """Compiled code takes the Meta kernels' word for it."""

    def layouts(inputs, options):
        results = [ops.attention(*inputs, **options)]
        arguments = (*[*inputs, None][:4], *options.values())
        result, statistics = ops._attention_forward(*arguments)
        wanted = [True, False, True]
        gradients = ops._attention_backward(result, result, statistics, *arguments, wanted)
        return list(map(layout, [*results, result, statistics, *gradients]))

    def check(call, specs, generator):
        inputs = inputs_for_stock(specs, device)
        if not stock_refuses(call, inputs):
            real = layouts(inputs, call.options)
            with FakeTensorMode() as mode:
                assert layouts(list(map(mode.from_tensor, inputs)), call.options) == real

    for_all(FAMILY.operators[0], 200, check, dtypes=FLOATS)


@pytest.mark.parametrize("backends", list(itertools.product(["ours", "fused", "math"], repeat=2)))
@pytest.mark.parametrize("groups", [4, 2])
def test_any_route_takes_the_statistics_of_any_other(backends, groups, device, monkeypatch):
    def using(backend):
        monkeypatch.setenv("HOTOPS_TENSOR_CORES", "always" if backend == "ours" else "never")
        return sdpa_kernel(SDPBackend.MATH) if backend == "math" else contextlib.nullcontext()

    leaves = [heads_inside(2, 4, 37, 8, device=device), *three(2, groups, 45, 8, device=device)[:2]]
    mask = torch.rand(2, 1, 37, 45, device=device) < 0.7
    mask[:, :, 5] = False
    arguments = (*(x.detach() for x in leaves), mask, False, None, True)
    grad = torch.randn(2, 4, 37, 8, device=device)
    with using(backends[0]):
        result, statistics = ops._attention_forward(*arguments)
    with using(backends[1]):
        gradients = ops._attention_backward(grad, result, statistics, *arguments, [True] * 3)

    exact = in_float64(*leaves, mask, enable_gqa=True)
    expected = [exact, *torch.autograd.grad(exact, leaves, grad.double())]
    for actual, wide in zip([result, *gradients], expected, strict=True):
        assert_close_in_norm(actual, wide.double(), torch.float32)
        assert actual.transpose(1, 2).is_contiguous()


@each_setting
@pytest.mark.parametrize("trains_mask", [False, True])
def test_one_compiled_graph_trains_at_any_size(trains_mask, setting, device, monkeypatch):
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", setting)
    compiled = torch.compile(hotops.attention, backend="aot_eager", dynamic=True, fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, length in [(2, 24), (5, 40)]:
            leaves = three(batch, 3, length, 8, device=device)
            mask = torch.randn(batch, 1, length, length, device=device)
            if trains_mask:
                assert_near_float64(compiled, [*leaves, mask.requires_grad_()])
            else:
                assert_near_float64(compiled, leaves, mask > -1)


@pytest.mark.parametrize("trains_mask", [False, True])
def test_compiled_autograd_takes_the_fused_kernels(trains_mask):
    leaves = [*three(2, 3, 5, 4), *[torch.randn(5, 5, requires_grad=True)] * trains_mask]
    total = hotops.attention(*leaves).sin().sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        actual = torch.autograd.grad(total, leaves)
    assert_close(actual, torch.autograd.grad(attention(*leaves).sin().sum(), leaves))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (1, 2, 0, 3)])
def test_an_exported_model_takes_any_size_and_can_be_trained(order):
    class Model(torch.nn.Module):
        def forward(self, x):
            x = x.permute(order)
            return hotops.attention(x, x, x, is_causal=True)

    sizes = {dim: torch.export.Dim(f"size{dim}") for dim in range(3)}
    program = torch.export.export(Model(), (torch.randn(2, 3, 5, 4),), dynamic_shapes=(sizes,))
    program = program.run_decompositions()
    assert ops.attention.default in {node.target for node in program.graph.nodes}
    leaves = [torch.randn(7, 2, 1, 4, requires_grad=True)]
    assert_close(with_gradients(program.module(), leaves), with_gradients(Model(), leaves))


def test_a_float32_mask_is_read_right_beside_float64_inputs():
    assert_near_float64(
        hotops.attention, three(1, 2, 32, 4, dtype=torch.float64), torch.randn(32, 32)
    )


def test_a_query_of_sliding_windows_is_read_right():
    def on_windows(function):
        return lambda x, *others: function(x.unfold(-1, 8, 1), *others)

    leaves = [torch.randn(2, 3, 12, requires_grad=True), *three(2, 3, 6, 8)[:2]]
    assert_close(*(with_gradients(on_windows(f), leaves) for f in (hotops.attention, attention)))


def test_autocast_keeps_the_answers_and_derivatives(device):
    x = torch.zeros(1, 1, 2, 8, device=device, requires_grad=True)
    value = torch.tensor([[2.0], [6.0]], device=device).repeat(1, 1, 1, 8)
    with torch.autocast(device, torch.bfloat16):
        result = hotops.attention(x, x, value, is_causal=True, scale=0.0)
    assert (result.dtype, result[0, 0, :, 0].tolist()) == (torch.bfloat16, [2, 4])
    (first,) = torch.autograd.grad(result.sum(), x, create_graph=True)
    assert not torch.autograd.grad(first.sum(), x)[0].any()


@pytest.mark.parametrize("trains", [False, True])
def test_unequal_numbers_of_keys_and_values_are_refused(trains, device):
    x = torch.ones(1, 1, 4, 8, device=device, requires_grad=trains)
    with pytest.raises(RuntimeError, match="got 3 keys and 4 values"):
        hotops.attention(x, x[:, :, :3], x)


def test_the_private_operators_refuse_tensors_that_do_not_fit():
    x = torch.ones(1, 1, 4, 8)
    with pytest.raises(RuntimeError, match="do not fit together"):
        ops._attention_forward(x, x, x[:, :, :3], None, False, None, False)
    with pytest.raises(
        RuntimeError, match=r"statistics is Float\[1, 1, 4, 8\].* Float\[1, 1, 4, 2\]"
    ):
        ops._attention_backward(x, x, x, x, x, x, None, False, None, False, [True] * 3)


@pytest.mark.usefixtures("forced_kernels")
def test_nan_in_a_value_reaches_its_channel_alone(device):
    query, key, value = (x.detach() for x in three(1, 2, 20, 8, device=device))
    value[0, 1, 3, 5] = math.nan
    assert torch.equal(
        hotops.attention(query, key, value).isnan(), attention(query, key, value).isnan()
    )


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("kind", [torch.strided, torch.jagged], ids=str)
def test_nested_tensors_get_the_result_of_stock(kind):
    x = torch.nested.nested_tensor([torch.randn(n, 2, 8) for n in (3, 5)], layout=kind)
    x = x.transpose(1, 2) if kind == torch.jagged else x.transpose(1, 2).contiguous()
    assert_close(hotops.attention(x, x, x).unbind(), stock(x, x, x).unbind())
