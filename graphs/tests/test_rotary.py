"""`hotops optimize` on rotary embeddings as Python models have them, traced and scripted."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from benchmarks.measure import recorded_routes

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


class Whole(nn.Module):
    """An attention whose queries and keys are rotated, as Llama's are."""

    def __init__(self, rotated=16):
        super().__init__()
        self.project = nn.Linear(32, 96)
        self.rates = nn.Buffer(100 ** -torch.linspace(0, 1, rotated // 2).repeat(2))

    def turn(self, x):
        return torch.cat((-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]), dim=-1)

    def rotate(self, x, cos, sin):
        return x * cos + self.turn(x) * sin

    def forward(self, x):
        q, k, v = self.project(x).unflatten(2, (6, 16)).transpose(1, 2).chunk(3, 1)
        angles = torch.arange(x.size(1), device=x.device)[:, None] * self.rates
        cos, sin = angles.cos(), angles.sin()
        q, k = self.rotate(q, cos, sin), self.rotate(k, cos, sin)
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


class Partial(Whole):
    """Rotates the first channels of each head, as GPT-NeoX does."""

    def __init__(self):
        super().__init__(rotated=4)

    def rotate(self, x, cos, sin):
        front, rest = x[..., : cos.size(-1)], x[..., cos.size(-1) :]
        return torch.cat([front * cos + self.turn(front) * sin, rest], -1)


class Chunked(Whole):
    def turn(self, x):
        front, back = x.chunk(2, -1)
        return torch.cat([-back, front], x.ndim - 1)


class Indexed(Whole):
    def rotate(self, x, cos, sin):
        half = cos.size(1) // 2
        return sin * torch.cat([-x[:, :, :, half:], x[:, :, :, :half]], 3) + cos * x


def trace(model):
    return torch.jit.trace(model, torch.randn(2, 7, 32))


def freeze(model):
    return torch.jit.freeze(trace(model))


@pytest.mark.parametrize("kind", [Whole, Partial, Chunked, Indexed], ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("convert", [trace, freeze, torch.jit.script], ids=lambda f: f.__name__)
def test_both_rotations_become_one_kernel_each(hotops, kind, convert):
    model = kind().eval()
    convert(model).save("model.pt")
    report = hotops.json("optimize", "model.pt", "randn:2x7x32", "--iters", 0, "-o", "fast.pt")
    assert report["verified"]
    assert hotops.json("inspect", "fast.pt")["rewrites"] == []

    fast, x = torch.jit.load("fast.pt"), torch.randn(3, 5, 32, requires_grad=True)
    code = str(fast.inlined_graph)
    assert code.count("rotary(") == 2
    assert "aten::neg" not in code
    assert "aten::floor_divide" not in code or kind is Indexed  # Its half is not that of x.
    with recorded_routes() as routes:
        ours, stock = ([y, *torch.autograd.grad(y.sum(), x)] for y in (fast(x), model(x)))
    assert [route for route in routes if route.startswith("rotary")] == ["rotary/cpu"]
    assert_close(ours, stock)


def test_a_trace_that_gets_other_dims_still_does_what_it_did(hotops):
    class Rotation(Whole):
        def forward(self, x):
            return self.rotate(x, x.cos(), x.sin())

    traced = torch.jit.trace(Rotation(), torch.randn(3, 4))
    traced.save("model.pt")
    hotops.ok("optimize", "model.pt", "-o", "fast.pt")
    fast, x = torch.jit.load("fast.pt"), torch.randn(3, 2, 1)
    assert "hotops::sliced_rotary" in str(fast.graph)
    assert traced(x).shape == (3, 2, 2)  # It cuts dim 1, and joins the last.
    assert_close(fast(x), traced(x))
