import pytest


@pytest.fixture
def forced_kernels(monkeypatch):
    """Products take our kernel whatever their size, where the device has one."""
    monkeypatch.setenv("HOTOPS_CPU_PRODUCTS", "always")
    monkeypatch.setenv("HOTOPS_TENSOR_CORES", "always")


@pytest.fixture
def own_formulas(monkeypatch):
    """Derivatives in float64 are ours, also where they would be left to stock for speed."""
    monkeypatch.setenv("HOTOPS_DECOMPOSE", "1")


@pytest.fixture
def decomposed(own_formulas, forced_kernels):
    """Composites call our attention and matmul wherever that is equal, on a CPU too."""
