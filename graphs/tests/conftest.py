"""Runs the hotops command inside the test process, since loading libtorch takes a second."""

import ctypes
import json
import os
import textwrap
from dataclasses import dataclass

import pytest
import torch
from torch._inductor import config

from quick_inductor import QUICK_INDUCTOR


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Driver:
    def __init__(self, entry, capfd):
        self.entry, self.capfd = entry, capfd

    def __call__(self, *words):
        if words[:1] in [("run",), ("bench",), ("optimize",)] and "--device" not in words:
            words += ("--device", "cpu")  # Tests that want a GPU ask for it.
        self.capfd.readouterr()
        status = self.entry([str(word) for word in words])
        return Outcome(status, *self.capfd.readouterr())

    def ok(self, *words):
        outcome = self(*words)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def json(self, *words):
        return json.loads(self.ok(*words, "--json"))

    def result(self, *words):
        """What `hotops run` computes, as Python reads it back."""
        assert self.ok("run", *words, "-o", "result.pt") == ""
        return torch.load("result.pt", weights_only=True)

    def error(self, *words, status=2):
        """The one line with which the command fails."""
        outcome = self(*words)
        assert (outcome.status, outcome.out) == (status, ""), outcome.err
        assert outcome.err.startswith("hotops: ")
        assert outcome.err.count("\n") == 1
        return outcome.err


@pytest.fixture(scope="session")
def entry(build_dir):
    library = ctypes.CDLL(str(build_dir / "lib" / "libhotops_graphs.so"))

    def main(words):
        argv = [b"hotops", *map(os.fsencode, words)]
        return library.hotops_main(len(argv), (ctypes.c_char_p * len(argv))(*argv))

    return main


@pytest.fixture
def hotops(entry, capfd, tmp_path, monkeypatch):
    """The driver, working in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Driver(entry, capfd)


@pytest.fixture
def python_hotops(hotops, capfd):
    """`python -m hotops`, in the same folder."""
    from hotops._command.cli import main

    return Driver(main, capfd)


@pytest.fixture
def empty_caches(monkeypatch, tmp_path):
    """For Inductor."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()
    with config.patch(QUICK_INDUCTOR):
        yield


@pytest.fixture
def program(build_dir):
    return build_dir / "bin" / "hotops"


@pytest.fixture
def save_script(tmp_path):
    """Saves a model made of the given methods, as model.pt unless named otherwise."""

    def save(source, name="model.pt"):
        module = torch.jit.script(type("Model", (torch.nn.Module,), {})())
        module.define(textwrap.dedent(source) + "\n")
        module.save(str(tmp_path / name))
        return name

    return save


@pytest.fixture
def echo(save_script):
    """A model that returns its one argument, whatever it is."""
    return save_script("def forward(self, value: Any):\n  return value", "echo.pt")


@pytest.fixture
def identity(save_script):
    return save_script("def forward(self, x):\n  return x", "identity.pt")
