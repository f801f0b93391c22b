"""Saved models of every kind load and run, or say why not."""

import importlib.util
import io
import math
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

ROOT = Path(__file__).resolve().parents[2]
SPEC = importlib.util.spec_from_file_location("models", ROOT / "graphs/examples/models.py")
EXAMPLE_INPUTS = {
    "masked_cumsum": ("x", "mask"),
    "swish": ("x",),
    "matmul": ("x", "w"),
    "pipeline": ("x", "w", "mask"),
}


def rewrite(path, change):
    """Applies change(name, content) to each record of an archive."""
    source = zipfile.ZipFile(io.BytesIO(Path(path).read_bytes()))
    with zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))


@pytest.fixture(scope="module")
def twins():
    SPEC.loader.exec_module(module := importlib.util.module_from_spec(SPEC))
    return module.TWINS


@pytest.mark.parametrize("traced", [False, True], ids=["scripted", "traced"])
@pytest.mark.parametrize("name", EXAMPLE_INPUTS)
def test_examples_match_their_stock_twins_in_float64(hotops, twins, device, name, traced):
    torch.manual_seed(0)
    tensors = {"x": torch.rand(2, 33, 16), "w": torch.rand(16, 16)}
    tensors["mask"] = torch.rand(2, 33, 1) < 0.5
    inputs = tuple(tensors[key] for key in EXAMPLE_INPUTS[name])
    ours, stock = twins[name]
    (torch.jit.trace(ours, inputs) if traced else torch.jit.script(ours)).save("model.pt")
    torch.save(inputs, "inputs.pt")
    assert any(op.startswith("hotops::") for op in hotops.json("inspect", "model.pt")["operators"])
    result = hotops.result("model.pt", "inputs.pt", "--device", device)
    expected = stock(*(tensor.double() for tensor in inputs))
    assert (result - expected).norm() <= 1e-6 * expected.norm()


def test_the_program_runs_our_operators_without_python(hotops, program, save_script):
    model = save_script("def forward(self, x):\n  return torch.ops.hotops.cumsum(x, 0)")
    command = ["env", "LD_DEBUG=files", program, "run", model, "ones:3"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "output: float32[3]  min 1  max 3  mean 2\n  1, 2, 3\n"
    assert "libhotops.so" in done.stderr
    assert "libpython" not in done.stderr
    assert "libtorch_python" not in done.stderr


def test_outputs_are_named_by_their_place(hotops, save_script):
    model = save_script("""
        def forward(self, x):
            return {"y": 2 * x}, [x / 0, x.long()], 3, "text", None
    """)
    y, quotient, integers, *rest = hotops.json("run", model, "[0.0, 1.5]")["outputs"]
    assert y == {"name": "output.0.y", "dtype": "float32", "shape": [2], "first": [0, 3]} | {
        "min": 0, "max": 3, "mean": 1.5, "nan": 0, "inf": 0,
    }  # fmt: skip
    assert [quotient[key] for key in ("nan", "inf", "max", "first")] == [1, 1, None, ["nan", "inf"]]
    assert (integers["name"], integers["first"]) == ("output.1.1", [0, 1])
    assert rest == [{"name": f"output.{i}", "value": v} for i, v in enumerate([3, "text", None], 2)]
    model = save_script("def forward(self, x):\n  return {'y': 2 * x}")
    assert hotops.ok("run", model, "1") == "output.y: int64[]\n  2\n"


def test_sparse_and_conjugated_outputs_are_written_as_their_values(hotops, save_script):
    model = save_script("def forward(self, x):\n  return x.to_sparse(), (x * 1j).conj()")
    hotops.ok("run", model, "[0.0, 2.0]", "-o", "y.npz")
    assert [array.tolist() for array in np.load("y.npz").values()] == [[0, 2], [0, -2j]]


def test_a_method_is_chosen_by_name(hotops, save_script):
    model = save_script("def enc(self, x):\n  return x + 1\ndef dec(self, x):\n  return x - 1")
    assert hotops.result(model, "1", "--method", "enc") == 2
    assert "choose with --method from: enc, dec" in hotops.error("run", model, "1")


def test_training_mode_is_switched_off_or_warned_of(hotops):
    model = nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(4, eps=1e-30))
    torch.jit.script(model).save("scripted.pt")
    torch.jit.trace(model, torch.ones(8, 4), check_trace=False).save("traced.pt")
    torch.jit.trace(model.eval(), torch.ones(8, 4)).save("eval.pt")
    assert torch.equal(hotops.result("scripted.pt", "ones:8x4"), torch.ones(8, 4))
    assert hotops("run", "scripted.pt", "ones:8x4").err == ""
    assert hotops("run", "eval.pt", "ones:8x4").err == ""
    outcome = hotops("run", "traced.pt", "ones:8x4")
    assert outcome.status == 0
    assert "training mode stays on in aten::batch_norm, aten::dropout" in outcome.err


@pytest.mark.parametrize("frozen", [False, True])
def test_float64_input_for_a_float32_model_says_how_to_cast(hotops, device, frozen):
    model = torch.jit.script(layer := nn.Linear(2, 3).eval())
    (torch.jit.freeze(model) if frozen else model).save("model.pt")
    np.save("x.npy", np.ones((1, 2)))
    message = hotops.error("run", "model.pt", "x.npy", "--device", device, status=1)
    assert "input 'input' is float64 and the model's weights are float32" in message
    assert "x.npy:float32" in message
    result = hotops.result("model.pt", "x.npy:float32", "--device", device)
    torch.testing.assert_close(result, layer(torch.ones(1, 2)))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("raise ValueError('no: never')", "builtins.ValueError: no: never"),
        ("return x.view(5)", "shape '[5]' is invalid for input of size 2"),
    ],
)
def test_a_model_that_raises_exits_with_1(hotops, save_script, body, cause):
    model = save_script(f"def forward(self, x):\n  {body}")
    assert hotops.error("run", model, "ones:2", status=1) == f"hotops: forward raised: {cause}\n"


def test_a_model_may_take_gradients(hotops, save_script):
    model = save_script("""
        def forward(self, x):
            x = x.detach().requires_grad_()
            return torch.autograd.grad([(x * x).sum()], [x])[0]
    """)
    assert hotops.result(model, "[1.0, 2.0]").tolist() == [2, 4]


def test_the_seed_decides_a_random_model(hotops, save_script):
    model = save_script("def forward(self, x):\n  return torch.rand_like(x) - x")
    first, again, other = (hotops.result(model, "rand:4", "--seed", seed) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert first.all()


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor([2.0]))

    def forward(self, x):
        return x * self.scale + torch.arange(x.shape[0] // 2, device=x.device).sum()


@pytest.mark.parametrize("saved_on", [b"cpu", b"cuda:7"])
def test_a_model_traced_on_another_device_runs(hotops, device, saved_on):
    def relabel(name, content):
        if name.endswith("data.pkl"):
            return content.replace(b"\3\0\0\0cpu", len(saved_on).to_bytes(4, "little") + saved_on)
        return content.replace(b'"cpu"', b'"%s"' % saved_on) if name.endswith(".py") else content

    torch.jit.trace(Positions(), torch.ones(4)).save("model.pt")
    rewrite("model.pt", relabel)
    assert hotops.result("model.pt", "ones:6", "--device", device).tolist() == [5] * 6


@pytest.mark.parametrize("frozen", [False, True])
def test_a_flatbuffer_runs_and_is_inspected(hotops, device, frozen):
    model = torch.jit.script(nn.Linear(2, 3).eval())
    saved = torch.jit.freeze(model) if frozen else model
    torch.jit._serialization.save_jit_module_to_flatbuffer(saved, "model.ff")
    result = hotops.result("model.ff", "ones:2", "--device", device)
    torch.testing.assert_close(result, model(torch.ones(2)))
    assert hotops.json("inspect", "model.ff")["operators"] == {"aten::linear": 1}
    assert hotops.json("optimize", "model.ff", "ones:2", "-o", "fast.pt")["verified"]
    torch.testing.assert_close(torch.jit.load("fast.pt")(torch.ones(2)), result)


def test_a_model_saved_under_a_name_that_is_not_utf8_runs(hotops):
    torch.jit.script(nn.ReLU())._c.save(b"mod\xe8le.pt")
    assert hotops.result("mod\udce8le.pt", "ones:2").tolist() == [1, 1]


def test_an_old_archive_keeps_its_meaning(hotops, save_script):
    model = save_script("def forward(self, x, y):\n  return torch.div(x, y)")
    assert hotops.result(model, "7", "2") == 3.5
    # Up to archive version 3, which PyTorch 1.5 wrote, dividing integers truncated.
    rewrite(model, lambda name, content: b"3\n" if name.endswith("/version") else content)
    assert hotops.result(model, "7", "2") == 3


class NeedsPlugin(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 2, bias=False))
        self.sizes = {"a": [1, 2]}

    def forward(self, x, note: str = "ops.fake.call(") -> torch.Tensor:
        return torch.ops.hotops.swish(self.layers(x))

    @torch.jit.export
    def count(self) -> int:
        return len(self.sizes["a"])


@pytest.fixture
def needs_plugin(hotops):
    """Saves model.pt, and plugin.pt, which calls an operator of another library in its place."""
    torch.jit.script(NeedsPlugin()).save("model.pt")
    shutil.copy("model.pt", "plugin.pt")
    rewrite("plugin.pt", lambda _, content: content.replace(b"ops.hotops.swish", b"ops.plugin.sin"))


@pytest.mark.usefixtures("needs_plugin")
def test_inspect_describes_a_model_whether_or_not_it_loads(hotops):
    loaded, unloadable = hotops.json("inspect", "model.pt"), hotops.json("inspect", "plugin.pt")
    assert (loaded["missing"], unloadable["missing"]) == ([], ["plugin::sin"])
    assert loaded["operators"]["hotops::swish"] == unloadable["operators"]["plugin::sin"] == 1
    for info in (loaded, unloadable):
        assert info["methods"] == {
            "count": "count() -> int",
            "forward": 'forward(x: Tensor, note: str="ops.fake.call(") -> Tensor',
        }
        assert info["operators"]["aten::linear"] == 2
        for kind in ("parameters", "buffers"):
            expected = getattr(NeedsPlugin(), f"named_{kind}")()
            assert [(w["name"], w["shape"]) for w in info[kind]] == [
                (name, list(tensor.shape)) for name, tensor in expected
            ]
    text = hotops.ok("inspect", "plugin.pt")
    assert "parameters: 5 tensors, 14 values, 56 B" in text
    assert "--load:\n  plugin::sin\n" in text


@pytest.mark.usefixtures("needs_plugin")
def test_a_missing_operator_is_named_and_load_supplies_it(hotops, program, build_dir):
    message = hotops.error("run", "plugin.pt", "ones:1x2")
    assert "needs plugin::sin, which no loaded library provides; use --load" in message
    # In a process of its own, since a library cannot be unloaded. A copy of ours is harmless.
    loads = ["--load", build_dir / "lib/libhotops_test_plugin.so"] * 2
    loads += ["--load", shutil.copy(build_dir / "lib/libhotops.so", "copy.so")]
    subprocess.run([program, "run", *loads, "plugin.pt", "ones:1x2", "-o", "y.npy"], check=True)
    hidden = torch.jit.load("model.pt").eval().layers(torch.ones(1, 2))
    assert np.load("y.npy")[0, 0] == pytest.approx(math.sin(hidden[0, 0].item()), abs=1e-6)
    listed = subprocess.run([program, "ops", *loads], capture_output=True, text=True, check=True)
    assert "plugin::sin(Tensor x) -> Tensor" in listed.stdout


def test_a_bad_library_is_refused(hotops, build_dir):
    Path("text.so").write_text("text")
    Path("cut.so").write_bytes((build_dir / "lib/libhotops_test_plugin.so").read_bytes()[:9000])
    assert "absent.so: No such file" in hotops.error("ops", "--load", "absent.so")
    assert "text.so: is not a 64-bit shared library" in hotops.error("ops", "--load", "text.so")
    assert "cut.so: truncated" in hotops.error("ops", "--load", "cut.so")


def test_the_manuals_cpp_example_runs(hotops, build_dir, save_script):
    model = save_script("def forward(self, x):\n  return {'y': torch.ops.hotops.cumsum(x, 0)}")
    command = [build_dir / "bin/manual_example", model, "ones:3"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("output.y [3]\nmedian ")
    assert safetensors.torch.load_file("result.safetensors")["output.y"].tolist() == [1, 2, 3]


def test_inspect_shows_what_optimize_would_do_and_what_it_did(hotops, twins):
    torch.jit.script(twins["swish"][1]).save("stock.pt")
    before = hotops.json("inspect", "stock.pt")
    assert before["optimized"] is None
    assert [(row["pass"], row["count"]) for row in before["rewrites"]] == [("swish", 1)]
    assert "optimize would rewrite:\n  swish" in hotops.ok("inspect", "stock.pt")
    hotops.ok("optimize", "stock.pt", "-o", "fast.pt")
    after = hotops.json("inspect", "fast.pt")
    assert (after["optimized"]["passes"], after["rewrites"]) == (["swish"], [])
    assert "with the passes swish" in hotops.ok("inspect", "fast.pt")
