import pytest


@pytest.fixture
def forced_kernels(monkeypatch):
    """Products take our kernel whatever their size, where the GPU has one."""
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "always")


@pytest.fixture
def decomposed(monkeypatch, forced_kernels):
    """Composites call our attention and matmul wherever that is equal, on a CPU too."""
    monkeypatch.setenv("HOTOPS_DECOMPOSE", "1")
