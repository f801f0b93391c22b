"""Convolutional models through `hotops optimize`, traced, scripted and frozen."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from compiling import operators_run, with_gradients
from hotops import optimize

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU6(True))
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.relu = nn.ReLU(inplace=True)
        self.head = nn.Sequential(nn.Conv1d(8, 4, 1), nn.BatchNorm1d(4, affine=False), nn.SiLU())

    def forward(self, x):
        x = self.pool(self.stem(x))
        y = self.norm(self.conv(x))
        y += x
        return self.head(self.relu(y).flatten(2))


@pytest.fixture
def model(monkeypatch):
    """With statistics of its own."""
    monkeypatch.setenv("HOTOPS_CPU_PRODUCTS", "always")
    torch.manual_seed(0)
    model = Residual()
    model(torch.randn(4, 3, 16, 16) * 3 + 1)
    return model.eval()


def optimized(hotops, module, *options):
    module.save("model.pt")
    hotops.ok("optimize", "model.pt", "randn:2x3x16x16", "--iters", "0", *options, "-o", "fast.pt")
    return torch.jit.load("fast.pt")


FORMS = {
    "traced": lambda model: torch.jit.trace(model, torch.randn(1, 3, 8, 8)),
    "scripted": torch.jit.script,
    "frozen": lambda model: torch.jit.freeze(torch.jit.script(model)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_step_is_in_our_kernel(hotops, model, form):
    fast, x = optimized(hotops, FORMS[form](model)), torch.randn(3, 3, 21, 19)
    with torch.no_grad(), operators_run() as (every, _):
        result = fast(x)
    assert_close(result, model(x))
    assert every["hotops::conv/cpu"] == 4
    assert not any(name in f"{+every}" for name in ("batch_norm", "relu", "aten::add", "silu"))


def test_a_callers_autocast_gives_the_dtype_of_the_original(hotops, model):
    x = torch.randn(2, 3, 16, 16)
    traced = optimized(hotops, FORMS["traced"](model))
    exported = optimize(torch.export.export(model, (x,))).module()
    with torch.no_grad(), torch.autocast("cpu"):
        for fast in traced, exported:
            assert_close(fast(x), model(x), rtol=2**-5, atol=2**-5)


def test_an_exported_sum_stays_in_place():
    class Shortcut(nn.Conv1d):
        def forward(self, x):
            return super().forward(x).add_(x)

    x = torch.randn(1, 2, 3)
    fast = optimize(torch.export.export(Shortcut(2, 2, 1), (x,))).module()
    assert "add_" in fast.code and "aten.add" not in fast.code
    with torch.autocast("cpu"):
        assert fast(x).dtype == torch.bfloat16


def test_statistics_that_are_loaded_later_are_seen(hotops, model):
    fast, x = optimized(hotops, FORMS["traced"](model)), torch.randn(3, 3, 16, 16)
    with torch.no_grad():
        fast(x)
        other = Residual().eval()
        fast.load_state_dict(other.state_dict())
        assert_close(fast(x), other(x))


def test_a_scripted_model_trains_as_before_and_one_norm_may_train_alone(hotops, model):
    fast, x = optimized(hotops, torch.jit.script(copy.deepcopy(model))), torch.randn(3, 3, 16, 16)
    for version in model, fast:
        version.norm.train()
    with torch.no_grad():
        assert_close(fast(x), model(x))
    assert_close(*(with_gradients(version.train(), [x]) for version in (fast, model)))
    assert_close(fast.state_dict(), model.state_dict())
    with pytest.raises(torch.jit.Error, match="more than 1 value per channel"):
        fast(torch.ones(1, 3, 1, 1))


@pytest.mark.parametrize("form", ["traced", "scripted"])
def test_fp32_is_written_into_every_convolution(hotops, model, form):
    graph = optimized(hotops, FORMS[form](model), "--fp32").inlined_graph
    blocks = graph.findAllNodes("hotops::conv_block")
    assert len(blocks) >= 3
    assert all(block.namedInput("allow_tf32").toIValue() is False for block in blocks)


def test_a_result_may_be_used_with_and_without_its_norm(hotops):
    def both(x, weight, mean, variance):
        y = torch.conv1d(x, weight)
        return nn.functional.batch_norm(y, mean, variance, eps=1e-9), y

    inputs = torch.full((1, 1, 1), 3.0), torch.full((1, 1, 1), 2.0), *torch.tensor([[2.0], [4.0]])
    torch.jit.trace(both, inputs).save("model.pt")
    hotops.ok("optimize", "model.pt", "-o", "fast.pt")
    assert [y.item() for y in torch.jit.load("fast.pt")(*inputs)] == [2, 6]
