"""`hotops optimize` on attention as Python models have it, traced and scripted."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from benchmarks.measure import recorded_routes

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor", "ignore::torch.jit.TracerWarning")


class WrittenOut(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.out, self.drop = nn.Linear(32, 96), nn.Linear(32, 32), nn.Dropout(0.3)
        self.p = 0.3

    def forward(self, x, padding):
        q, k, v = self.project(x).unflatten(2, (3, 4, 8)).permute(2, 0, 3, 1, 4).unbind()
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
        weights = functional.softmax(scores.masked_fill(padding[:, None, None], -1e9), dim=-1)
        mixed = functional.dropout(weights, self.p, self.training) @ v
        return self.drop(self.out(mixed.transpose(1, 2).reshape(x.shape))).relu()


class Grouped(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(32, 64)

    def repeat(self, x):
        batch, heads, length, size = x.shape
        x = x[:, :, None].expand(batch, heads, 2, length, size)
        return x.reshape(batch, heads * 2, length, size)

    def forward(self, x, padding):
        q, k, v = self.project(x).unflatten(2, (8, 8)).transpose(1, 2).split([4, 2, 2], 1)
        mask = ~padding[:, None, None]
        return functional.scaled_dot_product_attention(q, self.repeat(k), self.repeat(v), mask)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(32, 4, 48, activation="gelu", batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)

    def forward(self, x, padding):
        return self.layers(x, src_key_padding_mask=padding)


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.MultiheadAttention(32, 4, batch_first=True)

    def forward(self, x, padding):
        return self.layer(x, x, x, padding, need_weights=False)[0]


MODELS = {
    WrittenOut: "stepwise_attention",
    Grouped: "grouped_attention",
    Encoder: "encoder_layer",
    SelfAttention: "multi_head_attention",
}


def inputs_on(device, lengths=(5, 2, 6)):
    padding = torch.arange(7) >= torch.tensor(lengths)[:, None]
    return torch.randn(len(lengths), 7, 32, device=device), padding.to(device)


def optimized(hotops, model, device):
    model.save("model.pt")
    for tensor, name in zip(inputs_on("cpu"), ["x.pt", "padding.pt"], strict=True):
        torch.save(tensor, name)
    words = "x.pt", "padding.pt", "--device", device, "--iters", 0
    report = hotops.json("optimize", "model.pt", *words, "-o", "fast.pt")
    assert report["verified"]
    assert hotops.json("inspect", "fast.pt")["rewrites"] == []
    return torch.jit.load("fast.pt", device), report


@pytest.mark.parametrize("kind", MODELS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("is_traced", [True, False], ids=["traced", "scripted"])
@torch.no_grad()
def test_a_model_reaches_our_attention_with_the_same_results(
    hotops, kind, is_traced, device, monkeypatch
):
    monkeypatch.setenv("HOTOPS_DECOMPOSE", "1")
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "always")
    torch.manual_seed(0)
    model = kind().to(device).eval()
    saved = torch.jit.trace(model, inputs_on(device)) if is_traced else torch.jit.script(model)
    fast, _ = optimized(hotops, saved, device)
    assert f"hotops::{MODELS[kind]}" in str(fast.inlined_graph)

    inputs = inputs_on(device, (7, 1, 4))
    with recorded_routes() as routes:
        result = fast(*inputs)
    families = {"attention", "matmul", "norm"} if kind is Encoder else {"attention", "matmul"}
    assert {route.split("/")[0] for route in routes} == families
    assert_close(result, model(*inputs), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", [WrittenOut, Encoder], ids=lambda kind: kind.__name__)
def test_a_scripted_model_trains_as_before(hotops, kind):
    fast, _ = optimized(hotops, torch.jit.script(kind().eval()), "cpu")
    inputs = inputs_on("cpu")

    def step(model):
        torch.manual_seed(1)
        result = model.train()(*inputs)
        return result, torch.autograd.grad(result.sin().sum(), list(model.parameters()))

    assert_close(step(fast), step(torch.jit.load("model.pt")), rtol=1e-5, atol=1e-5)


class LengthFirst(nn.Module):
    def forward(self, x):
        x = x.permute(1, 2, 0, 3)
        return ((x @ x.mT).softmax(-1) @ x).transpose(1, 2).flatten(2)


class ByEinsum(nn.Module):
    def forward(self, x):
        x = x.transpose(1, 2)
        weights = torch.einsum("bhqd,bhkd->bhqk", x, x).softmax(-1)
        return torch.einsum("bhqk,bhkd->bhqd", weights, x).reshape(x.shape)


class Flat(nn.Module):
    def forward(self, x):
        return x.view(-1)


@pytest.mark.parametrize("kind", [LengthFirst, ByEinsum], ids=lambda kind: kind.__name__)
def test_another_layer_can_view_the_merged_heads(hotops, kind, monkeypatch):
    monkeypatch.setenv("HOTOPS_DECOMPOSE", "1")
    torch.jit.script(nn.Sequential(kind(), Flat())).save("model.pt")
    hotops.ok("optimize", "model.pt", "randn:5x2x3x8", "--iters", 0, "-o", "fast.pt")
    assert "hotops::stepwise_attention" in str(torch.jit.load("fast.pt").inlined_graph)


def test_a_traced_count_of_heads_may_be_a_tensor(hotops):
    heads = torch.tensor(4)

    def attend(x):
        keys = x[:, :2, None].expand(1, 2, 2, 3, 8).reshape(1, heads, 3, 8)
        return functional.scaled_dot_product_attention(x, keys, keys) * keys.size(1)

    torch.jit.trace(attend, torch.ones(1, 4, 3, 8)).save("model.pt")
    hotops.ok("optimize", "model.pt", "randn:1x4x3x8", "--iters", 0, "-o", "fast.pt")


def test_the_report_says_what_would_exercise_our_attention(hotops):
    _, report = optimized(hotops, torch.jit.script(Grouped().eval()), "cpu")
    notes = "\n".join(report["notes"])
    assert "took hotops::attention/stock, because this build has no kernel" in notes
    assert "FP32 attention on a Hopper GPU" in notes
    assert "took hotops::composite/stock" in notes


def test_our_attention_that_was_traced_with_dropout_is_warned_of(hotops):
    attend = lambda x: torch.ops.hotops.attention(x, x, x, dropout_p=0.5)  # noqa: E731
    torch.jit.trace(attend, torch.ones(2, 4), check_trace=False).save("model.pt")
    assert (
        "training mode stays on in hotops::attention" in hotops("run", "model.pt", "ones:2x4").err
    )


@pytest.mark.parametrize(
    ("ending", "copies"),
    [
        ("return r.transpose(1, 2).contiguous()", 1),
        ("return r", 3),  # The caller sees its strides.
        ("r = r.transpose(1, 2).contiguous()\n  return r, x.zero_()", 4),
    ],
)
def test_heads_are_copied_only_where_that_can_be_seen(hotops, save_script, ending, copies):
    heads = "".join(f"  {n} = {x}.transpose(1, 2).contiguous()\n" for n, x in ("qx", "ky", "vz"))
    call = "  r = torch.ops.aten.scaled_dot_product_attention(q, k, v)\n"
    model = save_script(f"def forward(self, x, y, z):\n{heads}{call}  {ending}\n")
    hotops.ok("optimize", model, *["randn:2x5x3x8"] * 3, "--iters", 0, "-o", "fast.pt")
    assert len(torch.jit.load("fast.pt").graph.findAllNodes("aten::contiguous")) == copies
