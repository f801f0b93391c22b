import pytest


@pytest.fixture
def forced_kernels(monkeypatch):
    """Products take our kernel whatever their size, where the GPU has one."""
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "always")
