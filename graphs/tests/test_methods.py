"""A model is called as Python calls it: any method, with its hooks, gradients and precision."""

import json
import subprocess

import numpy as np
import pytest
import torch
from torch import Tensor, nn


def double_input(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] * 2,)


def add_100(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + 100


@pytest.mark.parametrize(("before", "after"), [(False, True), (True, False), (True, True)])
def test_the_top_modules_hooks_run(hotops, before, after):
    model = nn.Identity()
    if before:
        model.register_forward_pre_hook(double_input)
    if after:
        model.register_forward_hook(add_100)
    torch.jit.script(model).save("model.pt")
    assert hotops.result("model.pt", "ones:1") == model(torch.ones(1)) != 1
    assert len(hotops.json("inspect", "model.pt")["operators"]) == before + after


class Transducer(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
        self.heads = nn.ModuleList([nn.ReLU()])
        self.heads[0].register_forward_hook(add_100)


def test_methods_of_submodules_are_listed_and_run(hotops, device):
    torch.jit.script(model := Transducer()).save("model.pt")
    info = hotops.json("inspect", "model.pt")
    assert info["methods"] == {
        name: f"{name}(input: Tensor) -> Tensor" for name in ["encoder.forward", "heads.0.forward"]
    }
    assert {"aten::linear": 1, "aten::tanh": 1}.items() <= info["operators"].items()
    for name in ["encoder", "encoder.0", "heads.0"]:
        words = ["model.pt", "ones:2", "--method", f"{name}.forward", "--device", device]
        torch.testing.assert_close(hotops.result(*words), model.get_submodule(name)(torch.ones(2)))
    for name in ["forward", "encoder", "absent.forward", "encoder.0.weight.t"]:
        message = hotops.error("run", "model.pt", "ones:2", "--method", name)
        assert message.endswith("--method from: encoder.forward, heads.0.forward\n")


@pytest.fixture
def force_field(save_script):
    return save_script("""
        def forward(self, x, scale: int = 1):
            (x * x * scale).sum().backward()
            return x.grad
    """)


@pytest.mark.parametrize(
    "word",
    ["ones:2:grad", "x=ones:2:float64:grad", "x.npz#x:float32:grad", "x.npz:grad", "[1.0,1]:grad"],
)
def test_an_input_may_ask_for_its_gradient(hotops, force_field, device, word):
    np.savez("x.npz", x=np.ones(2), scale=1)
    assert hotops.result(force_field, word, "--device", device).tolist() == [2, 2]


def test_a_missing_or_impossible_gradient_is_explained(hotops, force_field):
    assert "as in randn:4x3:grad" in hotops.error("run", force_field, "ones:2", status=1)
    assert "only floating-point" in hotops.error("run", force_field, "randint:2:5:grad")
    assert "absent.npy: no such file" in hotops.error("run", force_field, "absent.npy:grad")


def test_an_error_in_a_traced_model_leaves_out_pythons_traceback(hotops):
    torch.jit.trace(nn.Linear(3, 2), torch.ones(1, 3)).save("model.pt")
    assert hotops.error("run", "model.pt", "ones:1x4", status=1) == (
        "hotops: forward raised: mat1 and mat2 shapes cannot be multiplied (1x4 and 3x2)\n"
    )


class Branches(nn.Module):
    def forward(self, x):
        if not self.training:
            return x.sin()
        return torch.dropout(x.sin(), 0.5, True)


def test_code_that_eval_mode_never_runs_is_told_apart(hotops):
    torch.jit.script(nn.Sequential(Branches())).save("model.pt")
    info = hotops.json("inspect", "model.pt")
    assert info["operators"]["aten::sin"] == 2
    assert info["training_only"] == {"aten::sin": 1, "aten::dropout": 1}
    assert "2  (1 never run in eval mode)" in hotops.ok("inspect", "model.pt")
    assert hotops("run", "model.pt", "ones:2").err == ""


def test_scripted_attention_gets_no_warning_about_training(hotops):
    torch.jit.script(nn.MultiheadAttention(4, 2, dropout=0.1).eval()).save("model.pt")
    outcome = hotops("run", "model.pt", *["ones:3x4"] * 3)
    assert (outcome.status, outcome.err) == (0, "")


def test_inspect_shows_a_frozen_models_constants(hotops):
    torch.jit.freeze(torch.jit.script(nn.Linear(3, 2).eval())).save("model.pt")
    constants = hotops.json("inspect", "model.pt")["constants"]
    assert sorted(constant["shape"] for constant in constants) == [[2], [2, 3]]
    text = hotops.ok("inspect", "model.pt")
    assert "constants: 2 tensors, 8 values" in text
    assert "0 tensors" not in text


def test_what_a_model_prints_stays_out_of_the_json(hotops, program, save_script):
    model = save_script("def forward(self, x):\n  print('hello')\n  return x")
    outcome = hotops("run", model, "1", "--json")
    assert (json.loads(outcome.out)["method"], outcome.err) == ("forward", "hello\n")
    command = [program, "bench", model, "1", "--iters", "1", "--json", "--device", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["method"] == "forward"
    assert "hello" in done.stderr


@pytest.fixture
def tf32_allowed(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)


@pytest.mark.gpu
@pytest.mark.usefixtures("tf32_allowed")
@pytest.mark.parametrize("traced", [False, True], ids=["scripted", "traced"])
def test_fp32_forbids_tf32_in_products_and_convolutions(hotops, traced):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Linear(64, 64)).eval()
    torch.save(x := torch.randn(8, 64, 66, 66), "x.pt")
    (torch.jit.trace(model, x) if traced else torch.jit.script(model)).save("model.pt")
    exact = model.double()(x.double())

    def error(*flags):
        result = hotops.result("model.pt", "x.pt", "--device", "cuda", *flags)
        return (result - exact).norm() / exact.norm()

    assert error("--fp32") < 1e-5
    assert torch.backends.cuda.matmul.allow_tf32
    assert error() > 1e-4 or torch.cuda.get_device_capability() < (8, 0)
