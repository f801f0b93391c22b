"""The norms beyond what the shared suites check. test_norm_kernels.py has their accuracy."""

import copy
import gc
import itertools
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close

import hotops
from benchmarks.measure import recorded_routes
from comparing import layout
from families.norm import ADD_LAYER_NORM, FAMILY
from records import loss
from watching import Calls

ops = torch.ops.hotops
CALL = ADD_LAYER_NORM


@pytest.mark.parametrize("output", [0, 1])
def test_any_inputs_may_want_gradients_from_one_output_alone(output):
    for wanted in itertools.product([False, True], repeat=4):
        inputs = [x.requires_grad_(want) for x, want in zip(CALL.inputs(), wanted, strict=True)]
        leaves = [x for x in inputs if x.requires_grad]
        ours, stock = (f(*inputs)[output].sin().sum() for f in (CALL.ours, CALL.stock))
        assert ours.requires_grad == stock.requires_grad
        if stock.requires_grad:
            # Where stock has no gradient, ours must be None too, and not zeros.
            assert_close(
                *(torch.autograd.grad(y, leaves, allow_unused=True) for y in (ours, stock))
            )


@pytest.mark.parametrize("release", [torch.Tensor.detach_, lambda y: y.sum().backward()])
def test_the_saved_sum_lives_until_its_graph_is_dropped_or_used(release):
    gc.disable()  # A cycle in C++ is beyond the collector anyway.
    try:
        y, total = CALL.ours(*CALL.inputs(grad=True))
        storage = StorageWeakRef(total.untyped_storage())
        del total
        assert not storage.expired()
        release(y)
        assert storage.expired()
    finally:
        gc.enable()


def test_changing_the_saved_sum_in_place_is_an_error_as_in_stock():
    for function in (CALL.ours, CALL.stock):
        y, total = function(*CALL.inputs(grad=True))
        total.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_compiled_autograd_tells_apart_which_outputs_are_used():
    torch.compiler.reset()
    inputs, compiler = CALL.inputs(grad=True), torch.compile(backend="eager", fullgraph=True)
    for used in [[0], [0, 1], [1]]:  # Each number is a call, of which that output alone is used.
        leaves = inputs if 0 in used else inputs[:2]
        ours, stock = (
            sum(f(*inputs)[i].sin().sum() for i in used) for f in (CALL.ours, CALL.stock)
        )
        with torch._dynamo.compiled_autograd._enable(compiler):
            actual = torch.autograd.grad(ours, leaves)
        assert_close(actual, torch.autograd.grad(stock, leaves))


@pytest.mark.parametrize("transform", [func.jacfwd, func.jacrev])
@pytest.mark.usefixtures("own_formulas")
def test_third_derivatives_match_those_of_the_norm_written_out(transform):
    def third(norm):
        return transform(transform(transform(lambda x: loss(norm(x)))))(x)

    x = torch.tensor([0.5, -1, 2], dtype=torch.float64)
    expected = third(lambda x: (x - x.mean()) * (x.var(correction=0) + 1e-5).rsqrt())
    assert_close(third(lambda x: ops.layer_norm(x, [3])), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("is_centered", [True, False])
def test_the_backward_operator_lays_results_out_as_meta_says(is_centered, dtype, device):
    """Compiled code takes the Meta kernel's word for it."""

    def layouts(where, dims, wanted):
        x = torch.ones(4, 3, 2, device=where, dtype=dtype).permute(2, 1, 0)
        results = ops._norm_backward(x, x, x, None, dims, 1e-5, is_centered, wanted)
        return list(map(layout, results))

    for dims, wanted in itertools.product([1, 2, 3], itertools.product([False, True], repeat=3)):
        assert layouts(device, dims, wanted) == layouts("meta", dims, wanted)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize("shape", [[], [5], [4, 3], [1, 3, 4], [-4]], ids=str)
def test_a_shape_that_does_not_fit_raises_the_error_of_stock(name, shape, device):
    x = torch.ones(3, 4, device=device)
    with pytest.raises((RuntimeError, ValueError)) as stock:
        getattr(F, name)(x, shape)
    for operator, inputs in [(name, [x]), (f"add_{name}", [x, x])]:
        with pytest.raises(stock.type) as ours:
            getattr(ops, operator)(*inputs, shape)
        assert str(ours.value) == str(stock.value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_the_default_eps_of_an_rms_norm_is_that_of_stock(dtype, device):
    def with_gradient(norm):
        y = norm(x, [4])
        return y, torch.autograd.grad(y[0], x)

    tiny = 1e-8 if dtype == torch.float64 else 3e-4  # Its square is about the default.
    x = torch.full([4], tiny, dtype=dtype, device=device, requires_grad=True)
    assert_close(with_gradient(ops.rms_norm), with_gradient(F.rms_norm))


@pytest.mark.parametrize(
    "residual",
    [torch.ones(8), torch.ones(2, 1, 8), torch.ones(3, 2, 8).transpose(0, 1)],
    ids=["a row", "one for each sample", "transposed"],
)
def test_a_residual_with_contiguous_rows_is_read_in_place(residual):
    x = torch.ones(2, 3, 8)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True
    ) as trace:
        ops.add_layer_norm(x, residual, [8])
    assert [event.name for event in trace.events()] == [
        "hotops::add_layer_norm",
        "hotops::norm/cpu",
    ]


@pytest.mark.parametrize("operator", FAMILY.operators, ids=str)
def test_float64_takes_the_stock_route(operator, device):
    with recorded_routes() as routes:
        operator.typical.ours(*operator.typical.inputs(device))
    assert routes == ["norm/stock"]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_traced_function_may_take_the_shape_from_its_input():
    traced = torch.jit.trace(lambda x: hotops.layer_norm(x, x.shape[-1:]), torch.randn(2, 4))
    x = torch.randn(3, 4)
    assert_close(traced(x), F.layer_norm(x, [4]))


def test_an_rms_norm_stays_channels_last():
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_close(ops.rms_norm(x, [5]), F.rms_norm(x, [5]), check_stride=True)
    assert_close(ops.add_rms_norm(x, x, [5]), (F.rms_norm(x + x, [5]), x + x), check_stride=True)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("kind", [torch.strided, torch.jagged], ids=str)
def test_nested_tensors(kind):
    x = torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)], layout=kind)
    stock = nn.LayerNorm(4)
    assert_close(hotops.patch(copy.deepcopy(stock))(x).unbind(), stock(x).unbind())


@pytest.mark.parametrize(
    "stock",
    [
        nn.LayerNorm(4),
        nn.LayerNorm((3, 4), eps=0.5, bias=False),
        nn.LayerNorm(4, elementwise_affine=False),
        nn.RMSNorm(4),
        nn.RMSNorm((3, 4), eps=0.5, elementwise_affine=False),
    ],
    ids=str,
)
def test_patch_swaps_a_norm_and_keeps_its_state_and_hooks(stock):
    for parameter in stock.parameters():
        nn.init.normal_(parameter)
    layer, x = copy.deepcopy(stock), torch.randn(2, 3, 4, requires_grad=True)
    parameters = list(layer.parameters())
    hook = layer.register_forward_hook(lambda layer, inputs, output: output + 1)

    assert type(hotops.patch(layer)) is getattr(hotops, type(stock).__name__)
    with Calls() as seen:
        result = layer(x)
    name = "layer_norm" if isinstance(stock, nn.LayerNorm) else "rms_norm"
    assert seen.names == [f"hotops::{name}", "aten::add"]
    assert_close(result, stock(x) + 1)
    assert list(map(id, layer.parameters())) == list(map(id, parameters))
    assert_close(layer.state_dict(), stock.state_dict())
    hook.remove()
    for version in (torch.jit.script(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(version(x), stock(x))


def test_patch_leaves_a_subclass_of_a_norm_alone():
    class ChannelsFirst(nn.LayerNorm):
        def forward(self, x):
            return super().forward(x.mT).mT

    assert type(hotops.patch(ChannelsFirst(4))) is ChannelsFirst
