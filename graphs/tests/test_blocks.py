"""`hotops optimize` on all that lies between a transformer's products, as Python models have it."""

from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
WIDTH = 32


class CastingNorm(nn.Module):
    """As in Llama."""

    def __init__(self, width):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.randn(width)), 1e-6

    def forward(self, x):
        wide = x.to(torch.float32)
        scaled = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * scaled.to(x.dtype)


class OffsetNorm(CastingNorm):
    """As in Gemma."""

    def forward(self, x):
        wide = x.float()
        scaled = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)
        return (scaled * (1.0 + self.weight.float())).type_as(x)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=i != 1) for i in range(4))

    def heads(self, x):
        return x.view(x.size(0), x.size(1), 4, -1).transpose(1, 2)

    def forward(self, x):
        q, k, v = self.heads(self.q(x)), self.heads(self.k(x)), self.heads(self.v(x))
        return self.out(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(WIDTH, 48), nn.Linear(WIDTH, 48, bias=False)
        self.down, self.bias = (
            nn.Parameter(torch.randn(48, WIDTH) / 7),
            nn.Parameter(torch.randn(WIDTH)),
        )

    def forward(self, x):
        rows = (functional.silu(self.gate(x)) * self.up(x)).view(-1, 48)
        return torch.addmm(self.bias, rows, self.down).view(x.shape)  # As in GPT-2.


class PreNorm(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.attention, self.gated, self.drop = Attention(), Gated(), nn.Dropout(0.2)
        self.first, self.second = norm(WIDTH), norm(WIDTH)

    def forward(self, x, extra):
        x = x + self.drop(self.attention(self.first(x)))
        return x + self.drop(self.gated(self.second(x))), extra


class PostNorm(PreNorm):
    def forward(self, x, extra):
        x = self.first(self.drop(self.attention(x)) + x)
        return self.second(self.drop(self.gated(x)) + x), extra


class Stack(nn.Module):
    """Its stream starts out transposed, as one does that comes from a convolution."""

    def __init__(self, block, norm):
        super().__init__()
        self.positions = nn.Parameter(torch.randn(7, WIDTH))
        self.blocks = nn.ModuleList(block(norm) for _ in range(2))
        self.last, self.head = norm(WIDTH), nn.Linear(WIDTH, 8)

    def forward(self, x):
        x, extra = x.transpose(1, 2) + self.positions, x.sum()
        for block in self.blocks:
            x, extra = block(x, extra)
        return self.head(self.last(x)), extra


NORMS = [nn.LayerNorm, nn.RMSNorm, CastingNorm, OffsetNorm]
SAVERS = {
    "traced": torch.jit.trace,
    "scripted": lambda model, _: torch.jit.script(model),
    "frozen": lambda model, x: torch.jit.freeze(torch.jit.trace(model, x)),
}


def optimized(hotops, saved, device, *options):
    saved.save("model.pt")
    words = f"randn:3x{WIDTH}x7", "--device", device, "--iters", 0, *options
    report = hotops.json("optimize", "model.pt", *words, "-o", "fast.pt")
    assert report["verified"]
    return torch.jit.load("fast.pt", device), report


def operators_run(model, x):
    """How often the model itself calls each operator."""
    with (
        torch.jit.optimized_execution(False),
        profile(activities=[ProfilerActivity.CPU], acc_events=True) as trace,
    ):
        result = model(x)
    outermost = (e for e in trace.events() if not (e.cpu_parent and "::" in e.cpu_parent.name))
    return result, Counter(event.name for event in outermost)


@pytest.mark.parametrize("block", [PreNorm, PostNorm], ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("norm", NORMS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("saver", SAVERS)
@torch.no_grad()
def test_every_norm_residual_gate_and_projection_is_fused(
    hotops, block, norm, saver, device, monkeypatch
):
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "always")
    torch.manual_seed(0)
    model, x = Stack(block, norm).to(device).eval(), torch.randn(3, WIDTH, 7, device=device)
    fast, report = optimized(hotops, SAVERS[saver](model, x), device)
    assert hotops.json("inspect", "fast.pt")["rewrites"] == []
    assert saver == "scripted" or "never reached" not in " ".join(report["notes"])

    result, calls = operators_run(fast, x)
    assert calls["hotops::residual_norm"] == (5 if block is PreNorm else 4)
    assert (calls["hotops::linears"], calls["hotops::gated_linear"]) == (2, 2)
    assert calls["hotops::linear"] == 1
    assert not calls.keys() & {"aten::mul", "aten::rsqrt", "aten::layer_norm", "aten::rms_norm"}
    assert_close(result, model(x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("norm", NORMS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("saver", ["traced", "scripted"])
def test_the_model_keeps_its_parameters_and_trains_as_before(hotops, norm, saver):
    torch.manual_seed(0)
    x = torch.randn(3, WIDTH, 7)
    fast, _ = optimized(hotops, SAVERS[saver](Stack(PreNorm, norm).eval(), x), "cpu")
    original = torch.jit.load("model.pt")
    assert_close(fast.state_dict(), original.state_dict(), rtol=0, atol=0)

    def step(model):
        torch.manual_seed(1)
        result = model.train()(x)[0]
        return result, *torch.autograd.grad(result.sum(), list(model.parameters()))

    with torch.jit.optimized_execution(False):
        for ours, stock in zip(step(fast), step(original), strict=True):
            assert (ours - stock).norm() <= 1e-5 * stock.norm()


@pytest.mark.parametrize("saver", SAVERS)
def test_a_transposed_stream_becomes_contiguous_at_its_first_sum(hotops, saver):
    x = torch.randn(3, WIDTH, 7)
    fast, _ = optimized(hotops, SAVERS[saver](Stack(PreNorm, nn.LayerNorm).eval(), x), "cpu")
    graph = fast.inlined_graph
    assert graph.findNode("hotops::residual_norm").namedInput("contiguous").toIValue() is True


def test_a_16_bit_model_is_verified(hotops):
    torch.manual_seed(0)
    model, x = Stack(PreNorm, CastingNorm).bfloat16().eval(), torch.randn(3, WIDTH, 7).bfloat16()
    torch.jit.trace(model, x).save("model.pt")
    words = f"randn:3x{WIDTH}x7:bfloat16", "--iters", 0, "-o", "fast.pt"
    assert hotops.json("optimize", "model.pt", *words)["verified"]
    _, calls = operators_run(torch.jit.load("fast.pt"), x)
    assert calls["hotops::residual_norm"] == 5
    assert "aten::to" not in calls


def test_each_pass_can_be_left_out(hotops):
    x = torch.randn(3, WIDTH, 7)
    traced = torch.jit.trace(Stack(PreNorm, nn.LayerNorm).eval(), x)
    for skipped, expected in [
        ("norm", {"hotops::linear_add": 4, "aten::layer_norm": 5, "hotops::linears": 2}),
        ("linear", {"hotops::residual_norm": 5, "hotops::swiglu": 2, "hotops::linears": 0}),
    ]:
        _, calls = operators_run(optimized(hotops, traced, "cpu", "--skip", skipped)[0], x)
        assert {name: calls[name] for name in expected} == expected
