"""`hotops.optimize` on exported programs: what it keeps, and the kinds of program that it takes."""

import copy
import io
from collections import Counter

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.testing import assert_close

from compiling import Block, Forces, Function, with_gradients
from hotops import optimize
from hotops._fx import rewrite_program, strides

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def calls_in(program):
    parts = (part for part in program.graph_module.modules() if hasattr(part, "graph"))
    return Counter(
        str(node.target).rsplit(".", 1)[0] for part in parts for node in part.graph.nodes
    )


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file)


@pytest.fixture(scope="module")
def program():
    torch.manual_seed(0)
    sizes = {0: Dim("batch", max=100), 1: 2 * Dim("half", max=50)}
    return export(
        nn.Sequential(Block(), Block()).eval(),
        (torch.randn(3, 6, 32),),
        dynamic_shapes=(sizes,),
        preserve_module_call_signature=("1",),
    )


@pytest.mark.parametrize("prepare", [copy.copy, reloaded, lambda x: x.run_decompositions()])
def test_only_the_code_changes_and_only_in_the_copy(program, prepare):
    program = prepare(program)
    before, guards = str(program), list(program._guards_code)
    fast = optimize(program)
    assert (str(program), program._guards_code) == (before, guards)

    assert fast.graph_signature == program.graph_signature
    assert fast.module_call_graph == program.module_call_graph
    assert fast.range_constraints == program.range_constraints
    assert fast.example_inputs is program.example_inputs
    assert list(fast.state_dict) == list(program.state_dict)
    assert all(fast.state_dict[name] is weight for name, weight in program.state_dict.items())
    calls = calls_in(fast)
    for name in ("attention", "linears", "gated_linear", "residual_norm"):
        assert calls[f"hotops.{name}"] == 2
    for shape in [(1, 4, 32), (5, 10, 32)]:
        x = [torch.randn(shape)]
        expected = with_gradients(program.module(), x)
        assert_close(with_gradients(fast.module(), x), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "go_on",
    [
        lambda fast: reloaded(fast).module(),
        lambda fast: fast.run_decompositions().module(),
        torch.export.unflatten,
    ],
    ids=["saved", "decomposed", "unflattened"],
)
@pytest.mark.parametrize("preserved", [(), ("0", "1.k", "2")])
def test_the_result_is_a_program_like_any_other(go_on, preserved):
    x, last = torch.randn(2, 8, 32), Function(lambda x: functional.rms_norm(x + x.sin(), [32]))
    model = nn.Sequential(Block(), Block(), last)
    program = export(model, (x,), preserve_module_call_signature=preserved)
    assert_close(go_on(optimize(program))(x), program.module()(x))


def test_a_join_into_a_given_tensor_is_left_alone():
    model = Function(lambda x: torch.cat([x] * 8, out=x.new_empty(16)))
    x = torch.randn(2)
    assert_close(optimize(export(model, (x,))).module()(x), model(x))


def test_passes_are_chosen_by_name(program):
    def ours(**choice):
        return {name for name in calls_in(optimize(program, **choice)) if "hotops" in name}

    assert ours(only=["attention"]) == {"hotops.attention"}
    assert ours(only=["swiglu", "norm"], skip=["norm"]) == {"hotops.swiglu"}
    assert ours(only=[]) == set()
    with pytest.raises(ValueError, match="unknown pass 'fast'; choose from: attention, rotary"):
        optimize(program, skip=["fast"])
    with pytest.raises(TypeError, match=r"takes an ExportedProgram, and got a Block.*torch.export"):
        optimize(Block())


def test_each_rewrite_is_named_and_the_first_few_can_be_made_alone(program):
    _, rewrites = rewrite_program(program)
    assert (rewrites[1].pass_name, rewrites[1].module) == ("attention", "1")
    assert "compiling.py:" in rewrites[1].source
    fast, first = rewrite_program(program, limit=1)
    assert first == rewrites[:1]
    assert calls_in(fast)["aten.scaled_dot_product_attention"] == 1


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.keys = nn.Linear(8, 8), nn.Buffer(torch.zeros(1, 2, 4, 8))

    def forward(self, x):
        self.keys.add_(self.project(x).relu())
        x.mul_(0.5)
        return functional.scaled_dot_product_attention(x, self.keys, self.keys)


@pytest.mark.parametrize("is_decomposed", [False, True])
@torch.no_grad()
def test_buffers_and_arguments_are_still_written(is_decomposed):
    model, x = Cached(), torch.randn(1, 2, 4, 8)
    program = export(copy.deepcopy(model), (x.clone(),))
    fast = optimize(program.run_decompositions() if is_decomposed else program)
    assert calls_in(fast)["hotops.attention"] == calls_in(fast)["hotops.linear"] == 1
    module, own = fast.module(), x.clone()
    for _ in range(2):
        assert_close((module(own), own, module.keys), (model(x), x, model.keys))


def with_blocks(x, w):
    with torch.no_grad():
        frozen = (x @ w).relu()
    with torch.autocast("cpu", torch.bfloat16):
        narrow = x @ w
    chosen = torch.cond(x.sum() > 0, lambda a: a @ w, lambda a: a * a.sigmoid(), (x,))
    return frozen * x, narrow, chosen


def test_branches_and_with_blocks_are_rewritten_unless_autocast_is_on():
    inputs = torch.rand(4, 8), torch.randn(8, 8)
    program = export(Function(with_blocks), inputs)
    calls = calls_in(fast := optimize(program))
    assert (calls["hotops.matmul"], calls["hotops.swish"], calls["aten.matmul"]) == (2, 1, 1)
    for sign in (1, -1):
        given = inputs[0] * sign, inputs[1]
        assert_close(fast.module()(*given), with_blocks(*given))


def by_the_data(x, w, b):
    rows = x[x[:, 0] > 0]
    rows = functional.layer_norm(rows + functional.linear(rows, w, b), [8])
    return ((rows @ rows.T).softmax(-1) @ rows).cumsum(0), x @ rows.T + rows.sum(1)


def test_sizes_may_depend_on_the_data():
    x, w, b = torch.randn(9, 8), torch.randn(8, 8), torch.randn(8)
    fast = optimize(export(Function(by_the_data), (x, w, b)))
    assert {"hotops.residual_norm", "hotops.cumsum"} <= calls_in(fast).keys()
    for given in (x, -x, -x.abs()):
        assert_close(fast.module()(given, w, b), by_the_data(given, w, b), rtol=1e-4, atol=1e-4)


def test_a_model_that_differentiates_gets_our_products_both_ways():
    model, x = Forces().eval(), torch.randn(5, 3, requires_grad=True)
    calls = calls_in(fast := optimize(export(make_fx(model)(x), (x.detach(),))))
    assert calls["hotops.linear"] + calls["hotops.matmul"] == 6
    assert not calls.keys() & {"aten.mm", "aten.addmm"}
    assert_close(fast.module()(x), model(x))


@torch.library.custom_op("hotops_test::contiguous_only", mutates_args=())
def contiguous_only(x: torch.Tensor) -> torch.Tensor:
    assert x.is_contiguous()
    return x + 1


contiguous_only.register_fake(torch.empty_like)


def test_another_librarys_operator_gets_the_strides_that_it_got():
    def attend(x):
        x = x.transpose(1, 2)
        return contiguous_only((x @ x.mT).softmax(-1) @ x).sum(0)

    x = torch.randn(2, 5, 3, 8)
    fast = optimize(export(Function(attend), (x,)))
    assert calls_in(fast)["hotops.attention"] == 1
    assert_close(fast.module()(x), attend(x))


def test_a_sparse_operand_keeps_its_stock_product():
    inputs = torch.eye(4).to_sparse(), torch.randn(4, 4)
    fast = optimize(export(Function(lambda a, x: a @ x @ x), inputs))
    assert calls_in(fast)["hotops.matmul"] == calls_in(fast)["aten.matmul"] == 1
    assert_close(fast.module()(*inputs), inputs[1] @ inputs[1])


def test_nodes_may_share_an_example_value():
    x = torch.randn(4, 4)
    program = export(Function(lambda x: x @ x.sin()), (x,))
    first, second, *_ = program.graph.nodes
    second.meta["val"] = first.meta["val"]
    assert_close(optimize(program).module()(x), x @ x.sin())


def test_other_dtypes_keep_the_stock_products():
    program = export(Block().bfloat16().eval(), (torch.randn(3, 6, 32).bfloat16(),))
    ours = {name for name in calls_in(optimize(program)) if "hotops" in name}
    assert ours == {"hotops.rms_norm", "hotops.residual_norm", "hotops.swiglu"}


def test_a_transposed_stream_becomes_contiguous_unless_that_shows():
    def stream(x, y):
        x = x.mT + y
        x = x + functional.layer_norm(x, [8]).sin()
        return functional.layer_norm(x, [8]), x

    inputs = torch.randn(2, 8, 5), torch.randn(5, 8)
    for function, is_contiguous in [(lambda *xs: stream(*xs)[:1], True), (stream, False)]:
        fast = optimize(export(Function(function), inputs))
        first = fast.graph.find_nodes(
            op="call_function", target=torch.ops.hotops.residual_norm.default
        )[0]
        assert first.kwargs.get("contiguous", False) is is_contiguous
        assert_close(fast.module()(*inputs), function(*inputs), check_stride=True)


def test_a_stream_that_must_stay_transposed_is_followed_once(monkeypatch):
    def stream(x):
        x = x.mT
        for _ in range(layers):
            x = x + functional.layer_norm(x, [8]).sin()
        return x

    layers, steps, evaluate = 20, [], strides.evaluate
    monkeypatch.setattr(strides, "evaluate", lambda *call: steps.append(call) or evaluate(*call))
    x = torch.randn(2, 8, 5)
    fast = optimize(export(Function(stream), (x,)))
    assert 0 < len(steps) <= 4 * layers
    assert_close(fast.module()(x), stream(x), check_stride=True, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("end", [torch.sin, lambda x: x.log_softmax(-1)], ids=["sin", "composite"])
def test_a_stream_becomes_contiguous_after_the_last_step_that_shows_its_strides(end):
    def stream(x, y):
        first = x.mT + y
        second = first + functional.layer_norm(first, [8]).sin()
        return functional.layer_norm(second, [8]), end(second).sum(-1), first * 2

    inputs = torch.randn(2, 8, 5), torch.randn(5, 8)
    fast = optimize(export(Function(stream), inputs))
    norm = torch.ops.hotops.residual_norm.default
    norms = fast.graph.find_nodes(op="call_function", target=norm)
    assert [node.kwargs.get("contiguous", False) for node in norms] == [False, True]
    assert_close(fast.module()(*inputs), stream(*inputs), check_stride=True)


def scale_and_shift(y):
    return y * torch.full([1, 1, 1], 2.0) + torch.ones(1, 1, 1)


@pytest.mark.parametrize(("channels", "side"), [(1, 5), (4, 3), (4, 5)])
@pytest.mark.parametrize(
    "step",
    [nn.ReLU(), nn.ReLU(inplace=True), nn.ReLU6(), Function(scale_and_shift)],
    ids=["relu", "relu_", "relu6", "scale"],
)
@pytest.mark.parametrize("sizes", [None, {0: Dim.AUTO}], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    "layout", [torch.contiguous_format, torch.channels_last, torch.channels_last_3d], ids=str
)
def test_a_map_of_one_channel_or_pixel_hands_on_its_layout(channels, side, step, sizes, layout):
    dims = 3 if layout == torch.channels_last_3d else 2
    first, last = getattr(nn, f"Conv{dims}d"), getattr(nn, f"ConvTranspose{dims}d")
    model = nn.Sequential(first(3, channels, 3), step, last(channels, 5, 2))
    x = torch.randn(2, 3, *[side] * dims).contiguous(memory_format=layout)
    fast = optimize(export(model, (x,), dynamic_shapes=[sizes]))
    assert_close(fast.module()(x), model(x), check_stride=True)
    stock = {name for name in calls_in(fast) if name.startswith("aten.")}
    is_fused = stock <= {"aten.full", "aten.ones"}
    assert is_fused == (layout == torch.contiguous_format or (channels, side) == (4, 5))


def test_a_returned_copy_becomes_no_view_of_what_the_backward_pass_reads():
    def stream(x, y):
        total = x.mT + y
        return functional.layer_norm(total, [8]), total.reshape(-1)

    def gradient(function):
        x = inputs[0].clone().requires_grad_()
        normed, flat = function(x, inputs[1])
        return torch.autograd.grad(normed.sin().sum() + flat.mul_(2).sum(), x)

    torch.manual_seed(0)
    inputs = torch.randn(2, 8, 5), torch.randn(5, 8)
    fast = optimize(export(Function(stream), inputs))
    assert calls_in(fast)["hotops.residual_norm"] == 1
    assert_close(gradient(fast.module()), gradient(stream))


def column(values):
    return values.unsqueeze(-1).unsqueeze(-1)


@pytest.mark.parametrize(
    "after",
    [
        lambda y, v: (y - column(v)) * column((v + 1e-5).rsqrt()),
        lambda y, v: y.clamp_min(0).clamp_max(6) * column(v),
        lambda y, v: (y * (y + 3).clamp_min(0).clamp_max(6) / 6) * column(v),
    ],
    ids=["norm", "clamp", "hardswish"],
)
def test_steps_in_inductors_spelling_keep_their_own_gradients_in_a_program(after):
    model = Function(lambda x, weight, v: after(functional.conv2d(x, weight), v))
    # The results are 0, 3 and 6, and at its bounds `clamp` has another slope than `relu6`.
    inputs = torch.arange(3.0).view(1, 1, 1, 3), torch.full((2, 1, 1, 1), 3.0), torch.ones(2)
    fast = optimize(export(model, inputs))
    assert calls_in(fast)["hotops.conv_block"] == 1
    assert_close(with_gradients(fast.module(), inputs), with_gradients(model, inputs))


def test_the_kernel_that_attention_decomposes_into_on_a_gpu_is_known():
    def attend(q, mask):
        kernel = torch.ops.aten._scaled_dot_product_efficient_attention
        return kernel(q, q, q, mask, False, scale=0.2)[0].transpose(1, 2).flatten(2)

    with FakeTensorMode():
        inputs = torch.empty(2, 4, 16, 8), torch.empty(2, 4, 16, 16)
    fast = optimize(export(Function(attend), inputs))
    q, mask = torch.randn(2, 4, 16, 8), torch.randn(2, 4, 16, 16)
    expected = functional.scaled_dot_product_attention(q, q, q, mask, scale=0.2)
    assert_close(fast.module()(q, mask), expected.transpose(1, 2).flatten(2))
