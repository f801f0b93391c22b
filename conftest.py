"""Fixtures for every Python test. The library is loaded from HOTOPS_BUILD_DIR, or build/."""

import os
from pathlib import Path

import pytest
import torch
from torch.jit import _builtins, _freeze, _script, _serialization, _trace

from watching import has_hopper_kernels

BUILD_DIR = Path(os.environ.get("HOTOPS_BUILD_DIR", Path(__file__).parent / "build")).resolve()

torch.ops.load_library(BUILD_DIR / "lib" / "libhotops.so")

# torch 2.16 still runs TorchScript, but has no public names for making the files that tests need.
for function in (
    _script.script,
    _trace.trace,
    _trace.trace_module,
    _freeze.freeze,
    _freeze.optimize_for_inference,
    _serialization.save,
    _serialization.load,
):
    vars(torch.jit).setdefault(function.__name__, function)

# TorchScript knows operators by `id`, and does not hold them. Once one is freed, as when an
# overload is added, a module's attribute can land at its address and be taken for the operator.
_register_builtin, _registered = _builtins._register_builtin, []


def _register_and_hold(function, name):
    _registered.append(function)
    _register_builtin(function, name)


_builtins._register_builtin = _register_and_hold


@pytest.fixture(scope="session")
def build_dir():
    return BUILD_DIR


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def hopper():
    """For a test of the Hopper kernels alone, on seeded data."""
    if not has_hopper_kernels():
        pytest.skip("no Hopper GPU, or no code for it in this build")
    torch.manual_seed(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        if "HOTOPS_REQUIRE_GPU" in os.environ:
            pytest.fail("a GPU is required and none was found")
        pytest.skip("no GPU")
