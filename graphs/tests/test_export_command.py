"""`python -m hotops optimize`: its inputs, files and errors, and the packages that it compiles."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import hotops as package
from compiling import extra_files
from quick_inductor import QUICK_INDUCTOR


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x, mask, *, gain):
        hidden = self.layer(x)
        return {"sums": torch.cumsum(hidden * mask, 1), "rest": [hidden.tanh() * gain]}


def arguments(rows=3):
    return torch.randn(rows, 8), torch.rand(rows, 8) < 0.5


@pytest.fixture(scope="module")
def exported():
    rows = {0: torch.export.Dim("rows")}
    return torch.export.export(Model(), arguments(), {"gain": 2}, dynamic_shapes=(rows, rows, None))


@pytest.fixture
def model(exported, python_hotops):
    torch.export.save(exported, "model.pt2", extra_files={"notes/a.txt": "kept"})
    return "model.pt2"


def save_edited(source, name, old, new):
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(name, "w") as edited:
        for record in archive.namelist():
            edited.writestr(record, archive.read(record).replace(old, new))


def in_shell(script, *words):
    """Runs `script`, in which "$@" is the command."""
    command = ["sh", "-c", script, "sh", sys.executable, "-m", "hotops", "optimize", *words]
    search = {"PYTHONPATH": str(Path(package.__file__).parents[1])}
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | search)


def test_the_new_file_calls_our_operators_and_keeps_all_else(python_hotops, model, device):
    words = [model, "-o", "fast.pt2", "--iters", "5", "--device", device]
    report = python_hotops.json("optimize", *words)
    assert report["written"] and report["verified"] and report["ran_our_kernels"]
    assert [one["name"] for one in report["differences"]] == ["output.sums", "output.rest.0"]
    assert report["original"]["iterations"] == 5
    assert f"hotops::scan/{device}" in [route["name"] for route in report["routes"]]
    assert "aten::tanh" in [operator["name"] for operator in report["left"]]
    assert sum(one["share"] for one in report["routes"] + report["left"]) == pytest.approx(1)

    fast, original = torch.export.load("fast.pt2"), torch.export.load(model)
    assert torch.ops.hotops.masked_cumsum.default in [node.target for node in fast.graph.nodes]
    x, mask = arguments(5)
    torch.testing.assert_close(
        fast.module()(x.to(device), mask.to(device), gain=2),
        original.module()(x, mask, gain=2),
        check_device=False,
    )
    extras = extra_files("fast.pt2")
    assert extras["notes/a.txt"] == "kept"
    record = json.loads(extras["hotops.json"])
    assert (record["version"], set(record["passes"])) == (package.__version__, {"cumsum", "linear"})


def test_the_report_has_the_drivers_fields_and_notes(python_hotops, hotops, save_script, model):
    script = save_script("def forward(self, x):\n  return x @ x.t()")
    theirs = hotops.json("optimize", script, "randn:3x8", "-o", "fast.pt", "--iters", "1")
    ours = python_hotops.json("optimize", model, "-o", "fast.pt2", "--iters", "1", "--only=linear")
    assert set(ours) == {*theirs, "compiled"}
    for field in "rewrites", "differences", "routes":
        assert set(ours[field][0]) == set(theirs[field][0])
    assert ours["notes"] == theirs["notes"] != []


def test_passes_can_be_chosen_and_the_record_gathers_them(python_hotops, model):
    text = python_hotops.ok("optimize", model, "-o", model, "--only", "cumsum", "--iters", "1")
    for part in "Rewrites:\n  cumsum", "Verified the program", "Time: ", "hotops::scan/cpu":
        assert part in text
    assert "  linear" not in text and text.endswith("Wrote model.pt2\n")
    assert "Nothing to rewrite" in python_hotops.ok("optimize", model, "-o", model, "--skip=linear")
    python_hotops.ok("optimize", model, "-o", model, "--iters", "0")
    assert json.loads(extra_files(model)["hotops.json"])["passes"] == ["cumsum", "linear"]


def test_each_inputs_file_is_one_more_set(python_hotops, model):
    x, mask = arguments(4)
    torch.save((x, mask), "tuple.npy.pt")
    torch.save({"mask": mask, "x": x, "gain": 2}, "named.pt")
    torch.save(((x, mask), {"gain": 2}), "pair.pt")
    np.savez("named.npz", mask=mask, x=x)
    np.savez("unnamed.npz", x, mask)
    with zipfile.ZipFile("named.npz", "a") as archive:
        archive.writestr("notes.txt", "no array")
    files = ["tuple.npy.pt", "named.pt", "pair.pt", "named.npz", "unnamed.npz"]
    words = [f"--inputs={file}" for file in files]
    report = python_hotops.json("optimize", model, *words, "-o", "fast.pt2", "--iters", "0")
    assert report["verified"] and "speedup" not in report
    assert {one["argument_set"] for one in report["differences"]} == set(range(6))
    assert {route["calls"] for route in report["routes"]} == {6}


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (torch.ones(3, 8), 2, "has no value for 'mask'"),
        ({"y": 1}, 2, "there is no parameter y; the program takes x, mask, gain"),
        ((1, 2, 3, 4), 2, "holds 4 arguments"),
        ((torch.ones(3, 8).double(), None), 2, "'x' has a tensor of float64[3, 8] where"),
        (nn.ReLU(), 2, "is neither a .npy or .npz file nor a torch.save of tensors"),
        ((torch.ones(3, 7), torch.ones(3, 8).bool()), 1, "forward raised: "),
    ],
)
def test_inputs_that_do_not_fit_are_named(python_hotops, model, content, status, cause):
    torch.save(content, "x.pt")
    words = ["optimize", model, "--inputs", "x.pt", "-o", "fast.pt2"]
    assert f"x.pt: {cause}" in python_hotops.error(*words, status=status)
    assert not Path("fast.pt2").exists()


def test_a_program_without_examples_needs_inputs_to_be_verified(python_hotops):
    program = torch.export.export(Talker(), (torch.ones(2),))
    program.example_inputs = None
    torch.export.save(program, "bare.pt2")
    words = ["optimize", "bare.pt2", "-o", "fast.pt2", "--iters", "0"]
    report = python_hotops.json(*words)
    assert report["written"] and not report["verified"]
    assert "give --inputs" in python_hotops.error(*words, "--compile")
    np.save("x.npy", np.ones(2, np.float32))
    assert python_hotops.json(*words, "--inputs", "x.npy")["verified"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--only", "gelu"], "'gelu' is not one of attention"),
        (["--rtol", "nan"], "--rtol: must be a number, 0 or more"),
        (["--iters", "-1"], "--iters: must be an integer from 0"),
        (["--device", "cuda:99"], "there is no device 'cuda:99'"),
        (["randn:3x8"], "give arguments with --inputs FILE"),
        (["--ignore", "output.sum"], "no 'output.sum' to ignore; the values are output.rest.0, "),
        (["--load", "absent.so"], "absent.so: cannot load: "),
        (["--load", "absent_module"], "No module named 'absent_module'"),
        (["--inputs", "absent.pt"], "absent.pt: cannot read: No such file"),
        (["-o", "absent/fast.pt2"], "absent/fast.pt2: cannot write: No such file"),
        (["-o", "."], "cannot write: not a regular file"),
        (["-o", ""], "cannot write: not a regular file"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_usage_is_one_line_and_writes_nothing(python_hotops, model, words, cause):
    assert cause in python_hotops.error("optimize", model, "-o", "fast.pt2", *words)
    assert os.listdir() == [model]


def test_other_files_are_told_apart(python_hotops, model, identity):
    whole = Path(model).read_bytes()
    weights = torch.export.load(model).state_dict["layer.weight"].detach().numpy().tobytes()
    torch.save({"weight": torch.ones(2)}, "state.pt")
    Path("text.pt2").write_text("text")
    Path("short.pt2").write_bytes(whole[: len(whole) // 2])
    Path("flipped.pt2").write_bytes(whole.replace(weights, weights[::-1]))
    save_edited(model, "needy.pt2", b"torch.ops.aten.tanh", b"torch.ops.absent.tanh")
    save_edited(model, "broken.pt2", b'"graph_module"', b'"graph"')
    Path("two.pt2").write_bytes(whole)
    with zipfile.ZipFile("two.pt2", "a") as archive:
        archive.writestr("model/models/other.json", "{}")
    for name, cause in {
        identity: "is a TorchScript model, not an exported program; use 'hotops optimize'",
        "state.pt": "is a torch.save file",
        "text.pt2": "is not an exported program",
        "short.pt2": "damaged",
        "flipped.pt2": "damaged: the checksum",
        "needy.pt2": "needs absent::tanh, which no loaded library provides",
        "broken.pt2": f"torch {torch.__version__} cannot load it",
        "two.pt2": "holds models/model.json, models/other.json",
        "absent.pt2": "cannot read: No such file",
        ".": "is not a regular file",
    }.items():
        assert f"{name}: {cause}" in python_hotops.error("optimize", name, "-o", "fast.pt2")
    outcome = python_hotops("optimize", "text.pt2", "-o", "fast.pt2", "--json")
    failure = outcome.err.removeprefix("hotops: ").strip()
    assert json.loads(outcome.out) == {"written": False, "verified": False, "failure": failure}


def test_the_driver_points_here(hotops, model):
    for words in ["optimize", model, "-o", "fast.pt2"], ["run", model], ["inspect", model]:
        assert "python -m hotops optimize" in hotops.error(*words)
    for words in [], ["optimize"]:
        assert "torch.export.save (.pt2): python -m hotops optimize" in hotops.ok(*words, "--help")


def test_the_output_may_not_name_an_input(python_hotops, model):
    torch.save(arguments(), "x.pt")
    os.symlink("x.pt", "link.pt2")
    for option in "--inputs", "--load":
        error = python_hotops.error("optimize", model, option, "x.pt", "-o", "link.pt2")
        assert "is an input, which writing would destroy" in error
    assert len(torch.load("x.pt")) == 2


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_links_and_modes_are_kept(python_hotops, model, monkeypatch, has_unnamed_files):
    if not has_unnamed_files:
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # as an old kernel reads it
    Path("real.pt2").touch(0o600)
    links = {"a": "real.pt2", "b": "new.pt2", "loop": "loop", "lost": "absent/../lost"}
    for name, target in links.items():
        os.symlink(target, name)
        outcome = python_hotops("optimize", model, "-o", name, "--iters", "0")
        assert outcome.status == (0 if target.endswith(".pt2") else 2)
        assert os.readlink(name) == target
    assert "hotops.json" in extra_files("real.pt2").keys() & extra_files("new.pt2").keys()
    assert os.stat("real.pt2").st_mode & 0o777 == 0o600
    assert set(os.listdir()) == {model, "real.pt2", "new.pt2", *links}


def test_a_write_that_runs_out_of_room_leaves_the_old_file(model):
    before = Path(model).read_bytes()
    done = in_shell('ulimit -f 4; exec "$@"', model, "-o", model)
    assert (done.returncode, done.stderr) == (2, f"hotops: {model}: cannot write: File too large\n")
    assert Path(model).read_bytes() == before
    assert os.listdir() == [model]


class Talker(nn.Module):
    def forward(self, x):
        torch.ops.aten._print("chatter")
        return torch.cumsum(x, 0)


def test_what_a_model_prints_reaches_neither_the_report_nor_the_file(python_hotops):
    torch.export.save(torch.export.export(Talker(), (torch.ones(3),)), "model.pt2")
    outcome = python_hotops("optimize", "model.pt2", "-o", "fast.pt2", "--iters", "0", "--json")
    assert json.loads(outcome.out)["verified"] and "chatter" in outcome.err

    # Files that open before the command starts, as a GPU driver's do, get the closed numbers.
    Path("sitecustomize.py").write_text("held = [open(__file__) for _ in range(3)]")
    script = 'PYTHONPATH="$PYTHONPATH:$PWD" exec "$@" <&- >&- 2>&-'
    done = in_shell(script, "model.pt2", "-o", "model.pt2", "--iters", "0")
    assert done.returncode == 0
    assert "hotops.json" in extra_files("model.pt2")
    assert b"chatter\n" not in Path("model.pt2").read_bytes()


class Counting(Model):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 8))

    def forward(self, x, mask, *, gain):
        self.total += x[:2]
        return super().forward(x + self.total[0], mask, gain=gain)


def test_a_compiled_package_runs_in_the_driver(python_hotops, hotops, program, device):
    # One test, because compiling takes half a minute. The header is used once, so is not
    # compiled, and probing the vector instruction sets would take minutes more.
    model, (x, mask) = Counting(), arguments()
    any_batch = {0: torch.export.Dim.DYNAMIC}
    sizes = {"x": any_batch, "mask": any_batch, "gain": None}
    exported = torch.export.export(model, (x, mask), {"gain": 2}, dynamic_shapes=sizes)
    torch.export.save(exported, "model.pt2", extra_files={"notes/a.txt": "kept"})
    words = ["model.pt2", "-o", "fast.pt2", "--compile", "--device", device, "--iters", "1"]
    with torch._inductor.config.patch(QUICK_INDUCTOR):
        report = python_hotops.json("optimize", *words)
    assert report["compiled"] and report["verified"] and report["ran_our_kernels"]
    assert any("which a package hides" in note for note in report["notes"])
    assert extra_files("fast.pt2")["notes/a.txt"] == "kept"

    x, mask = x[:1], mask[:1]
    torch.save((x, mask), "x.pt")
    subprocess.run([program, "run", "fast.pt2", "x.pt", "gain=null", "-o", "y.pt"], check=True)
    torch.testing.assert_close(torch.load("y.pt"), model(x, mask, gain=2))
    info = hotops.json("inspect", "fast.pt2")
    assert "hotops::masked_cumsum" in info["operators"]
    assert "cumsum" in info["optimized"]["passes"]

    assert "python -m hotops optimize" in hotops.error("optimize", "fast.pt2", "-o", "again.pt2")
    assert "compiled already" in python_hotops.error("optimize", "fast.pt2", "-o", "again.pt2")
