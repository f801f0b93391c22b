"""opcheck, torch.compile, compiled autograd, torch.export and TorchScript."""

import io

import pytest
import torch
import torch._inductor.config
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import expressions
from expressions import each_operator

ops = torch.ops.hotops


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class AllSix(torch.nn.Module):
    def __init__(self, operators):
        super().__init__()
        self.operators = operators

    def forward(self, x, mask, weight, bias):
        x = self.operators.linear(x, weight, bias, activation="swish")
        gate = self.operators.matmul(self.operators.swish(x, 1.702), weight)
        x = self.operators.swiglu(gate, gate)
        x = self.operators.masked_cumsum(x, mask, 1, reverse=True, exclusive=True)
        return self.operators.cumsum(x, -1, exclusive=True)


def inputs_for(batch, length, device="cpu"):
    torch.manual_seed(0)
    x, weight, bias = (
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in [(batch, length, 6), (7, 6), (7,)]
    )
    return x, torch.rand(batch, length, 1, device=device) > 0.3, weight, bias


def with_gradients(model, inputs):
    result = model(*inputs)
    leaves = [x for x in inputs if x.requires_grad]
    return result, torch.autograd.grad(result, leaves, torch.ones_like(result))


@each_operator
def test_opcheck(call, device):
    torch.library.opcheck(call.operator, call.inputs(device, torch.float32, True), call.options)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
# Probing instruction sets and precompiling headers would take most of a minute.
@torch._inductor.config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False})
def test_one_compiled_graph_serves_all_sizes_forward_and_backward(backend):
    counter = CompileCounterWithBackend(backend)
    model = torch.compile(AllSix(ops), backend=counter, fullgraph=True, dynamic=True)
    for sizes in [(3, 5), (4, 2), (9, 33)]:
        inputs = inputs_for(*sizes)
        assert_close(with_gradients(model, inputs), with_gradients(AllSix(expressions), inputs))
    assert counter.frame_count == 1


def test_compiled_autograd_tells_calls_with_other_options_apart():
    x, mask, weight, bias = inputs_for(3, 5)
    compiler = torch.compile(backend="eager", fullgraph=True)
    for beta, dim in [(1.0, 0), (2.0, 0), (2.0, 1)]:
        ours, stock = (
            m.masked_cumsum(m.swish(m.linear(x, weight, bias), beta), mask, dim).sum()
            for m in (ops, expressions)
        )
        with torch._dynamo.compiled_autograd._enable(compiler):
            actual = torch.autograd.grad(ours, [x, weight, bias])
        assert_close(actual, torch.autograd.grad(stock, [x, weight, bias]))


def test_export_keeps_our_operators_and_dynamic_sizes():
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
    program = torch.export.export(
        AllSix(ops),
        tuple(x.detach() for x in inputs_for(3, 5)),
        dynamic_shapes=(sizes, sizes, None, None),
    ).run_decompositions()
    file = io.BytesIO()
    torch.export.save(program, file)
    program = torch.export.load(file)

    called = {node.target for node in program.graph.nodes if node.op == "call_function"}
    assert called == {call.operator for call in expressions.ONE_OF_EACH}
    for inputs in (inputs_for(1, 2), inputs_for(8, 1)):
        assert_close(program.module()(*inputs), AllSix(expressions)(*inputs))


@each_operator
def test_a_traced_call_survives_saving(call):
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(lambda *xs: call.ours(*xs), call.inputs()), file)
    file.seek(0)
    model, inputs = torch.jit.load(file), call.inputs(seed=1, grad=True)
    assert f"hotops::{call.name}" in str(model.graph)
    for _ in range(3):  # The executor changes its plan after the first runs.
        assert_close(with_gradients(model, inputs), with_gradients(call.stock, inputs))
