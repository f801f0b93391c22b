"""opcheck, torch.compile, compiled autograd, torch.export and TorchScript."""

import io

import pytest
import torch
import torch._inductor.config
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from families import calls, each_operator, each_variant, route_of
from quick_inductor import QUICK_INDUCTOR
from records import gradients_of, loss
from watching import taking

CALLS = calls("variants")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class EveryCall(torch.nn.Module):
    def __init__(self, stock=False):
        super().__init__()
        self.functions = [call.stock if stock else call.ours for call in CALLS]

    def forward(self, inputs):
        return [function(*xs) for function, xs in zip(self.functions, inputs, strict=True)]


def inputs_for(batch, length):
    """The first input of each call has these sizes."""
    torch.manual_seed(0)
    shapes = [[call.grown(batch, length)[0], *call.shapes[1:]] for call in CALLS]
    return [
        [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in own]
        for own in shapes
    ]


def with_gradients(model, *inputs):
    results = model(*inputs)
    return results, gradients_of(results, tree_leaves(inputs))


@each_variant
@pytest.mark.usefixtures("forced_kernels")
def test_opcheck(call, device):
    inputs = call.inputs(device, torch.float32, grad=True)
    with taking(route_of(call, inputs)):
        call.ours(*inputs)
    torch.library.opcheck(call.operator, *call.arguments(*inputs))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@torch._inductor.config.patch(QUICK_INDUCTOR)
def test_one_compiled_graph_serves_all_sizes_forward_and_backward(backend):
    counter = CompileCounterWithBackend(backend)
    model = torch.compile(EveryCall(), backend=counter, fullgraph=True)
    for sizes in [(6, 7), (4, 2), (9, 33)]:
        inputs = inputs_for(*sizes)
        for call, (first, *_) in zip(CALLS, inputs, strict=True):
            torch._dynamo.mark_dynamic(first, call.grown(*sizes)[1])
        assert_close(with_gradients(model, inputs), with_gradients(EveryCall(stock=True), inputs))
    assert counter.frame_count == 1


def test_compiled_autograd_matches_stock():
    inputs = inputs_for(3, 5)
    ours, stock = (loss(EveryCall(stock)(inputs)) for stock in (False, True))
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        actual = torch.autograd.grad(ours, tree_leaves(inputs))
    assert_close(actual, torch.autograd.grad(stock, tree_leaves(inputs)))


def test_compiled_autograd_tells_calls_with_other_options_apart():
    x = torch.randn(3, 3, dtype=torch.float64, requires_grad=True)
    compiler = torch.compile(backend="eager", fullgraph=True)
    for beta, dim in [(1.0, 0), (2.0, 0), (2.0, 1)]:
        ours = torch.ops.hotops.cumsum(torch.ops.hotops.swish(x, beta), dim).sum()
        with torch._dynamo.compiled_autograd._enable(compiler):
            actual = torch.autograd.grad(ours, x)
        stock = (x * torch.sigmoid(beta * x)).cumsum(dim).sum()
        assert_close(actual, torch.autograd.grad(stock, x))


def test_export_keeps_our_operators_and_dynamic_sizes():
    dims = torch.export.dims("batch", "length")
    sizes = [dict(zip(call.grown(6, 7)[1], dims, strict=False)) for call in CALLS]
    program = torch.export.export(
        EveryCall(),
        (tree_map(torch.detach, inputs_for(6, 7)),),
        dynamic_shapes=(
            [
                [own, *[None] * (len(call.shapes) - 1)]
                for call, own in zip(CALLS, sizes, strict=True)
            ],
        ),
    ).run_decompositions()
    file = io.BytesIO()
    torch.export.save(program, file)
    program = torch.export.load(file)

    targets = {node.target for node in program.graph.nodes}
    called = {target for target in targets if isinstance(target, torch._ops.OpOverload)}
    assert called == {call.operator for call in CALLS}
    for inputs in (inputs_for(1, 2), inputs_for(8, 1)):
        assert_close(program.module()(inputs), EveryCall(stock=True)(inputs))


@each_operator
def test_a_traced_call_survives_saving(call):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(lambda *xs: call.ours(*xs), call.inputs()), file)
    file.seek(0)
    model, inputs = torch.jit.load(file), call.inputs(seed=1, grad=True)
    assert call.operator._schema.name in str(model.graph)
    for _ in range(3):  # The executor changes its plan after the first runs.
        assert_close(with_gradients(model, *inputs), with_gradients(call.stock, *inputs))
