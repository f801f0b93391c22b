"""`hotops optimize` on what only Python can save: traces, frozen models, nn modules and hooks."""

import collections
import json
import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.jit._async import fork, wait
from torch.jit._script import interface
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


@pytest.fixture
def optimize(hotops):
    """Saves a model and optimizes it. Gives the result, loaded, and the report."""

    def run(model, *arguments, extra_files=None):
        torch.jit.save(model, "model.pt", _extra_files=extra_files)
        report = hotops.json("optimize", "model.pt", *arguments, "-o", "fast.pt", "--iters", 3)
        return torch.jit.load("fast.pt"), report

    return run


def calls(method):
    """How often an inlined method calls each of our operators."""
    return collections.Counter(re.findall(r"hotops::(\w+)", str(method.inlined_graph)))


def stock_calls(method):
    names = "linear|addmm|matmul|cumsum|flip|sigmoid|silu_?|relu_?|gelu|tanh|where"
    return re.findall(rf"aten::({names})\(", str(method.inlined_graph))


class Conv1D(nn.Module):
    """A projection as GPT-2 has it."""

    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, width) / width**0.5)
        self.bias = nn.Parameter(torch.randn(width))

    def forward(self, x):
        return torch.addmm(self.bias, x.view(-1, x.size(-1)), self.weight).view(x.size())


class TanhGelu(nn.Module):
    def forward(self, x):
        inner = math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))
        return 0.5 * x * (1.0 + torch.tanh(inner))


class GatedMlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate, self.up = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.activation = nn.SiLU(inplace=True)

    def forward(self, x):
        return self.activation(self.gate(x)) * self.up(x)


class Network(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        activations = [nn.SiLU(), nn.SiLU(inplace=True), nn.ReLU(inplace=True), nn.GELU()]
        layers = [nn.Sequential(nn.Linear(width, width), each) for each in activations]
        self.layers = nn.Sequential(
            *layers, nn.LayerNorm(width), Conv1D(width), TanhGelu(), GatedMlp(width)
        )

    def forward(self, x, mask):
        x = self.layers(x)
        x = x * torch.sigmoid(1.702 * x)
        return torch.where(mask, x, 0.0).flip([1]).cumsum(1).flip([1]), (mask * x).cumsum(1)


SAVERS = {
    "scripted": lambda model, inputs: torch.jit.script(model),
    "traced": torch.jit.trace,
    "frozen": lambda model, inputs: torch.jit.freeze(torch.jit.trace(model, inputs)),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_every_pattern_fuses_across_submodules(optimize, saver, device):
    torch.manual_seed(0)
    model = Network().to(device).eval()
    inputs = torch.randn(2, 5, 16, device=device), torch.rand(2, 5, 1, device=device) < 0.5
    fast, report = optimize(
        SAVERS[saver](model, inputs), "randn:2x5x16", "mask:2x5x1", "--device", device
    )

    assert report["verified"]
    assert report["speedup"] > 0
    assert calls(fast.forward) == {
        "linear": 5,
        "gated_linear": 1,
        "layer_norm": 1,
        "swish": 1,
        "masked_cumsum": 2,
    }
    assert stock_calls(fast.forward) == []
    assert {parameter.device.type for parameter in fast.parameters()} <= {device}
    assert_close(fast(*inputs), model(*inputs))


def test_a_traced_beta_promotes_as_it_did(optimize):
    torch.manual_seed(0)
    beta = torch.tensor(1.702, dtype=torch.float64)

    def gate(x, mask):
        kept = torch.where(mask, x, torch.zeros_like(x))
        return x * torch.sigmoid(1.702 * x), x * torch.sigmoid(beta * x), kept.cumsum(0)

    fast, _ = optimize(torch.jit.trace(gate, (torch.randn(3), torch.randn(3) > 0)))
    original = torch.jit.load("model.pt")
    assert calls(fast.forward) == {"swish": 2, "masked_cumsum": 1}
    for x in torch.arange(3), torch.tensor(1.5), torch.randn(3).half(), torch.randn(3).double():
        inputs = x, torch.ones_like(x, dtype=torch.bool)
        assert_close(fast(*inputs), original(*inputs))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(16, 32)

    def forward(self, x):
        gates, b = self.project(x).chunk(2, -1)
        a, h, states = gates.sigmoid(), torch.zeros_like(b[:, 0]), []
        for t in range(x.size(1)):
            h = a[:, t] * h + b[:, t]
            states.append(h)
        return torch.stack(states, 1), h


@pytest.mark.parametrize("saver", SAVERS)
def test_a_recurrent_loop_becomes_one_scan(optimize, saver):
    model, x = Recurrent().eval(), torch.randn(2, 9, 16)
    fast, report = optimize(SAVERS[saver](model, (x,)), "randn:2x9x16")
    assert report["verified"] and report["ran_our_kernels"]
    assert calls(fast.forward) == {"linear": 1, "stepwise_recurrence": 1}
    assert "prim::Loop" not in str(fast.forward.inlined_graph)
    assert_close(fast(x), model(x))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 4), nn.SiLU(), nn.Dropout(), nn.BatchNorm1d(4))
        self.decoder = nn.Linear(4, 4)
        self.decoder.weight = self.encoder[0].weight
        self.decoder.bias.requires_grad_(False)
        self.labels = ["cat", "dog"]
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return self.decode(self.encoder(x), 1.0) * self.calls

    @torch.jit.export
    def decode(self, x, scale: float = 2.0):
        return F.relu(self.decoder(x)) * scale


def test_methods_state_extra_files_and_training_survive(optimize):
    model = torch.jit.script(Stateful())
    extra = {"vocabulary.txt": b"cat\ndog\n", "blob": bytes(range(256))}
    fast, report = optimize(model, "randn:8x4", "--device", "cpu", extra_files=extra)
    assert report["verified"]

    found = dict.fromkeys([*extra, "hotops.json"], "")
    torch.jit.load("fast.pt", _extra_files=found)
    assert json.loads(found.pop("hotops.json"))["passes"] == ["linear"]
    assert found == extra
    assert (fast.training, fast.calls, fast.labels) == (True, 0, ["cat", "dog"])
    assert_close(fast.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert [p.requires_grad for p in fast.parameters()] == [
        p.requires_grad for p in model.parameters()
    ]
    assert calls(fast.decode) == calls(fast.decoder.forward) == {"linear": 1}
    x = torch.randn(8, 4)
    assert_close(fast.decode(x), model.decode(x))

    for each in model, fast:
        torch.manual_seed(0)
        optimizer = torch.optim.SGD(each.parameters(), lr=0.01)
        for _ in range(2):
            optimizer.zero_grad()
            each(x).square().mean().backward()
            optimizer.step()
    assert_close(fast.state_dict(), model.state_dict())


@interface
class Layer(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


@torch.jit.script
class Totals:
    def __init__(self, dim: int):
        self.dim = dim

    def of(self, x: Tensor) -> Tensor:
        return x.cumsum(self.dim)


def swish(x):
    return x * x.sigmoid()


def swish_hook(module, inputs: tuple[Tensor], output: Tensor):
    return swish(output)


def project(x, weight, bias: Tensor | None):
    y = x @ weight
    if bias is not None:
        y = y + bias
    return y


class Indirect(nn.Module):
    layer: Layer

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.hooked = nn.Sequential(nn.Linear(4, 4))
        self.hooked.register_forward_hook(swish_hook)

    def forward(self, x):
        future = fork(swish, x)
        y = project(self.hooked(self.layer(x)), x, x[0]).relu()
        return Totals(0).of(y) + project(wait(future), x, None)


def test_functions_classes_forks_interfaces_and_hooks_are_reached(optimize):
    model = torch.jit.script(Indirect())
    fast, _ = optimize(model)
    x = torch.randn(4, 4)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = fast(x)
    ours = {event.name for event in profile.events()}
    assert {"hotops::swish", "hotops::cumsum", "hotops::linear", "hotops::matmul"} <= ours
    assert stock_calls(fast.forward) == []
    assert_close(result, model(x))
    assert_close(fast.hooked(x), model.hooked(x))


class Modes(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return self.linear(x)

    @torch.jit.export
    def detached(self, x):
        y = x @ self.linear.weight
        with torch.no_grad():
            y = y.relu()
        return y

    @torch.jit.export
    def affine(self, x):
        weight, bias = self.linear.weight, self.linear.bias
        return torch.addmm(bias, x, weight), x @ weight + bias


def test_autocast_and_no_grad_keep_their_effect(optimize):
    fast, report = optimize(torch.jit.script(Modes()))
    x = torch.randn(4, 4)
    assert fast(x).dtype == torch.bfloat16
    assert any("autocast" in note for note in report["notes"])
    assert not fast.detached(x).requires_grad
    assert calls(fast.affine) == {"linear": 1, "matmul": 1}
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert [y.dtype for y in fast.affine(x)] == [torch.bfloat16, torch.float32]


@pytest.mark.filterwarnings("ignore:.*(nested|Sparse)")
def test_other_layouts_still_run(optimize):
    model = torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.SiLU(), GatedMlp(4)).eval())
    fast, _ = optimize(model)
    nested = torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)])
    sparse = torch.randn(3, 4).to_sparse()
    with torch.no_grad():
        assert_close(fast(nested).unbind(), model(nested).unbind())
        assert_close(fast(sparse), model(sparse))


def test_inspect_shows_what_would_be_rewritten_and_what_was(optimize, hotops):
    optimize(torch.jit.script(nn.Sequential(nn.Linear(4, 4), nn.SiLU())))
    before, after = hotops.ok("inspect", "model.pt"), hotops.ok("inspect", "fast.pt")
    assert "swish after a product" in before
    assert "swish after a product" not in after
    assert re.search(r"\d+\.\d+\.\d+.*linear", after)


@pytest.mark.parametrize("before", [nn.Identity(), nn.Linear(4, 4)], ids=["alone", "after linear"])
def test_a_gate_on_a_sparse_tensor_is_differentiated_as_before(optimize, before):
    class SparseGate(nn.Module):
        def __init__(self):
            super().__init__()
            self.before = before

        def forward(self, gate, up):
            return F.silu(self.before(gate)) * up

    model = torch.jit.script(SparseGate())
    fast, _ = optimize(model)
    assert calls(fast)["swiglu"] == 1
    gate, up = torch.randn(3, 4, requires_grad=True), torch.randn(3, 4).relu().to_sparse()
    for inputs in [(gate, up), (gate, up.clone().requires_grad_())]:
        leaves = [x for x in inputs if x.requires_grad]
        ours, stock = (
            torch.autograd.grad(m(*inputs).to_dense().sum(), leaves) for m in (fast, model)
        )
        assert_close([g.to_dense() for g in ours], [g.to_dense() for g in stock])


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_written_out_gelu_keeps_infinity(optimize, mode):
    class WrittenOut(nn.Linear):
        def forward(self, x):
            p = F.linear(x, self.weight, self.bias)
            return p * 0.5 * (1.0 + torch.erf(p / 1.4142135623730951))

    model = torch.jit.script(WrittenOut(1, 64))
    fast, _ = optimize(model)
    assert "aten::erf" not in str(fast.inlined_graph)
    x = torch.tensor([[torch.inf], [1.0], [-torch.inf]])
    with mode():
        assert model(x).isposinf().any()
        assert_close(fast(x), model(x), equal_nan=True)
