"""Convolutional models through `hotops optimize`, traced, scripted and frozen."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from compiling import operators_run, with_gradients
from hotops import optimize
from hotops._command import optimize as command_module

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _with_torchs_default(monkeypatch):
    """`python -m hotops --fp32` runs in this process, and would leave TF32 forbidden."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)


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


@pytest.mark.parametrize("form", ["traced", "scripted"])
def test_a_transposed_convolution_takes_in_its_steps(hotops, form, device):
    layers = nn.ConvTranspose2d(3, 4, 3, 2, 1, output_padding=1), nn.BatchNorm2d(4), nn.ReLU()
    model, x = nn.Sequential(*layers).eval(), torch.randn(2, 3, 5, 6, device=device)
    optimized(hotops, FORMS[form](model), "--fp32")
    fast = torch.jit.load("fast.pt", device)
    with torch.no_grad(), operators_run() as (every, _):
        result = fast(x)
    assert_close(result.cpu(), model(x.cpu()))
    assert every["hotops::conv_block"] == 1
    assert every["hotops::conv/epilogue"] == x.is_cuda
    assert ("relu" in f"{+every}") == x.is_cpu


@pytest.fixture
def wide():
    """A model and its input, large enough for cuDNN to use TF32."""
    torch.manual_seed(0)
    layers = nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3)
    return nn.Sequential(*layers).cuda().eval(), torch.randn(16, 64, 32, 32, device="cuda")


def has_tf32():
    return torch.cuda.get_device_capability() >= (8, 0)


@pytest.mark.gpu
@pytest.mark.parametrize("front_end", ["TorchScript", "export"])
def test_fp32_reports_both_errors_against_float64(hotops, python_hotops, wide, front_end):
    model, x = wide
    if front_end == "export":
        torch.export.save(torch.export.export(model, (x,)), "model.pt2")
        command, words = python_hotops, ["model.pt2", "-o", "fast.pt2"]
    else:
        torch.jit.trace(model, x).save("model.pt")
        command, words = hotops, ["model.pt", "randn:16x64x32x32", "-o", "fast.pt"]
    words = ["optimize", *words, "--fp32", "--iters", "0", "--device", "cuda"]
    report = command.json(*words)
    (output,) = report["differences"]
    errors = output["against_float64"]
    assert report["verified"] and errors["optimized"] < 2e-6
    assert errors["original"] > 1e-4 or not has_tf32()
    assert "before, with TF32 allowed" in command.ok(*words)


def test_fp32_is_written_into_a_programs_convolutions(python_hotops, model):
    torch.export.save(torch.export.export(model, (torch.randn(2, 3, 16, 16),)), "model.pt2")
    python_hotops.ok("optimize", "model.pt2", "-o", "fast.pt2", "--fp32", "--iters", "0")
    block = torch.ops.hotops.conv_block.default
    blocks = torch.export.load("fast.pt2").graph.find_nodes(op="call_function", target=block)
    assert [node.kwargs["allow_tf32"] for node in blocks] == [False] * 3


@pytest.mark.gpu
@pytest.mark.usefixtures("hopper")
def test_a_result_that_is_more_exact_than_a_tf32_original_is_accepted(hotops, wide, monkeypatch):
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "always")
    torch.jit.trace(*wide).save("model.pt")
    words = "model.pt", "randn:16x64x32x32", "-o", "fast.pt", "--iters", 0, "--device", "cuda"
    report = hotops.json("optimize", *words)
    assert [route["name"] for route in report["routes"]] == ["hotops::conv/hopper"]
    assert [one["verdict"] for one in report["differences"]] == ["rounding"]
    assert report["verified"] and "more exact than the original" in " ".join(report["notes"])


@pytest.mark.gpu
@pytest.mark.parametrize(("flags", "eps"), [([], 1e-2), (["--fp32"], 3e-4)])
def test_tf32s_error_excuses_no_wrong_model(python_hotops, wide, flags, eps, monkeypatch):
    """With --fp32, not even one that is nearer to float64 than the original in TF32."""
    rewrite = command_module.rewrite_program

    def spoiled(*arguments, **options):
        program, rewrites = rewrite(*arguments, **options)
        for node in program.graph.nodes:
            if "running_mean" in node.kwargs:
                node.update_kwarg("eps", eps)
        program.graph_module.recompile()
        return program, rewrites

    monkeypatch.setattr(command_module, "rewrite_program", spoiled)
    torch.export.save(torch.export.export(wide[0], wide[1:]), "model.pt2")
    words = "model.pt2", "-o", "fast.pt2", "--iters", "0", "--device", "cuda", *flags
    outcome = python_hotops("optimize", *words)
    assert outcome.status == 1 and "the pass at fault is conv" in outcome.err
