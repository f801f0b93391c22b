"""AOTInductor packages that call our operators run and bench like any model."""

import io
import json
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from quick_inductor import QUICK_INDUCTOR


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gain", torch.arange(4.0)[None])  # A short vector would be inlined.
        self.register_buffer("outliers", torch.zeros(1, 4))

    def forward(self, x, extra, *, steps):
        self.outliers += (x > 1).sum(0)
        y = torch.ops.hotops.masked_cumsum(torch.ops.hotops.swish(x), extra["mask"], 1)
        return {"y": y, "more": [y * steps * self.gain + extra["offset"], None]}


def inputs(rows, device):
    x = torch.linspace(-1, 1, rows * 4, device=device).reshape(rows, 4)
    return x, {"mask": x[0] > -0.9, "offset": x[1].clone()}


def export(device):
    shapes = {"x": {0: torch.export.Dim("rows")}, "extra": {"mask": None, "offset": None}}
    return torch.export.export(
        Model().to(device), inputs(3, device), {"steps": 2}, dynamic_shapes=shapes | {"steps": None}
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_package_runs_benches_and_checks_its_inputs(hotops, program, build_dir, device):
    # One test, because compiling takes half a minute.
    torch._inductor.aoti_compile_and_package(
        export(device),
        package_path="model.pt2",
        inductor_configs=dict(QUICK_INDUCTOR),
    )
    x, extra = inputs(5, "cpu")
    np.save("x.npy", x)
    np.savez("extra.npz", offset=extra["offset"], mask=extra["mask"])
    words = ["model.pt2", "x.npy", "extra.npz", "steps=null"]

    subprocess.run([program, "run", *words, "-o", "y.pt"], check=True)
    torch.testing.assert_close(torch.load("y.pt"), Model()(x, extra, steps=2))

    command = [program, "bench", *words, "--iters", "3", "--json"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert report["device"].startswith(device)
    assert {"hotops::swish", "hotops::masked_cumsum"} <= {op["name"] for op in report["operators"]}

    for x_word, changed in [("x.npy", []), ("randn:100x4", ["state.outliers"])]:
        options = ["--clients", 3, "--iters", 5, "--device", device]
        clients = hotops.json("bench", "model.pt2", x_word, *words[2:], *options)["clients"]
        assert (clients["latency"]["iterations"], clients["changed_state"]) == (15, changed)

    options = ["randn:100x4", *words[2:], "--device", device]
    replayed = hotops.json("bench", "model.pt2", *options, "--replay", "--iters", 5)["replay"]
    assert (replayed["replayed_calls"] > 0) == (device == "cuda"), replayed["notes"]
    result = hotops.result(*words, "--device", device, "--replay")
    torch.testing.assert_close(result, Model()(x, extra, steps=2), check_device=False)
    served = subprocess.check_output([build_dir / "bin/serving_example", *words], text=True)
    assert served == "answered 100 requests\n"

    info = hotops.json("inspect", "model.pt2")
    assert info["operators"] == {"hotops::masked_cumsum": 1, "hotops::swish": 1}
    assert info["methods"]["forward"].startswith("forward(arg0: Optional[Tensor], arg1: {mask: ")

    for x_word, cause in [("ones:5x3", "float32[5, 3]"), ("x.npy:float64", "'arg0' is float64")]:
        outcome = hotops("run", "model.pt2", x_word, *words[2:], "--device", device)
        assert outcome.status == 1
        assert "unmatched" in outcome.err
        assert cause in outcome.err
    assert "--method from: forward" in hotops.error("run", *words, "--method", "other")
    if device == "cuda":
        assert "was compiled for cuda" in hotops.error("run", *words, "--device", "cpu")

    source = zipfile.ZipFile(io.BytesIO(Path("model.pt2").read_bytes()))

    def save_edited(pattern, replacement):
        with zipfile.ZipFile("other.pt2", "w") as other:
            for name in source.namelist():
                other.writestr(name, re.sub(pattern, replacement, source.read(name)))

    # What aot_inductor.package_constants_in_so=False changes in the source.
    save_edited(rb"(std::move\(cubin_dir\),\s*)true", rb"\1false")
    assert "keeps its weights outside its library" in hotops.error("run", "other.pt2")
    save_edited(b"hotops::swish", b"absent::swish")
    assert "needs absent::swish" in hotops.error("run", "other.pt2")
    assert hotops.json("inspect", "other.pt2")["missing"] == ["absent::swish"]


def test_a_program_that_is_not_compiled_says_how_to_compile_it(hotops):
    torch.export.save(export("cpu"), "model.pt2")
    assert "aoti_compile_and_package" in hotops.error("run", "model.pt2")
