"""Holds the TorchScript and the FX front end to one table of cases, and to the original."""

import functools

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from compiling import operators_run, with_gradients, without_code_generation
from hotops import optimize
from hotops._fx import rewrite_program
from rewrite_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::FutureWarning")
EXAMPLE, OTHER = (3, 5), (2, 7)  # Batch and length.
each_case = pytest.mark.parametrize("name", CASES)


@pytest.fixture(autouse=True)
def composites_come_apart(monkeypatch):
    monkeypatch.setenv("HOTOPS_DECOMPOSE", "1")
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "always")
    monkeypatch.setenv("HOTOPS_CPU_PRODUCTS", "always")
    # A trace of a convolution would hold this, and compiled ones would round otherwise.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@functools.lru_cache(1)
def exported(name, device):
    case = CASES[name]
    sizes = [[Dim.AUTO if isinstance(size, str) else Dim.STATIC for size in x] for x in case.dims()]
    model, inputs = case.model(device), case.inputs(device, *EXAMPLE)
    return torch.export.export(model, inputs, dynamic_shapes=(tuple(sizes),))


def check_results(case, model, fast, inputs):
    """Returns the operators that a call without gradients runs."""
    close = functools.partial(assert_close, rtol=2e-5, atol=2e-5, equal_nan=True)
    with torch.no_grad():
        fast(*inputs)
        with operators_run() as counts:
            result = fast(*inputs)
        close(tree_leaves(result), tree_leaves(model(*inputs)))
    if case.has_gradients:
        close(with_gradients(fast, inputs), with_gradients(model, inputs))
    return counts


def check_operators(case, every, own):
    assert not case.runs or every[f"hotops::{case.runs}"], every
    assert not every[f"hotops::{case.never}"]
    assert not any(own[f"aten::{name}"] for name in case.gone.split()), +own
    assert not case.stays or own[f"aten::{case.stays}"], +own


@each_case
def test_torchscript(hotops, name, device):
    case = CASES[name]
    model = case.model(device)
    torch.jit.trace(model, case.inputs(device, *EXAMPLE)).save("model.pt")
    hotops.ok("optimize", "model.pt", "-o", "fast.pt")
    fast = torch.jit.load("fast.pt")
    with torch.jit.optimized_execution(False):
        check_operators(case, *check_results(case, model, fast, case.inputs(device, *OTHER)))


@pytest.mark.parametrize("is_decomposed", [False, True], ids=["exported", "decomposed"])
@each_case
def test_export(name, is_decomposed, device):
    case, program = CASES[name], exported(name, device)
    fast = optimize(program.run_decompositions() if is_decomposed else program)
    assert rewrite_program(fast)[1] == []
    counts = check_results(case, case.model(device), fast.module(), case.inputs(device, *OTHER))
    # Decomposition also undoes writes, and with them what stood in the way.
    if not (is_decomposed and "overwritten" in name):
        check_operators(case, *counts)


@each_case
def test_compile(name, device, monkeypatch):
    without_code_generation(monkeypatch)
    case = CASES[name]
    model = case.model(device)
    fast = torch.compile(model, backend="hotops", fullgraph=True)
    every, own = check_results(case, model, fast, case.inputs(device, *EXAMPLE))
    assert not every[f"hotops::{case.never}"]
    taken = "attention", "cumsum", "linear", "scan"
    if name.startswith(taken) or case.runs == "gated_linear":
        assert not case.runs or every[f"hotops::{case.runs}"], every
        assert not any(own[f"aten::{name}"] for name in case.gone.split()), +own
    else:  # Element-wise work is Inductor's. test_fx_conv.py has its convolutions.
        left = "rotary", "swish", "layer_norm", "rms_norm", "max_pool2d", "rearrange"
        if device == "cpu" or torch.cuda.get_device_capability() != (9, 0):
            left += ("conv_block", "_short_conv_block")
        assert not any(every[f"hotops::{x}"] for x in left)
