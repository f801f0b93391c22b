import contextlib
import itertools

import pytest
import torch
from torch import func
from torch._subclasses import FakeTensorMode

from families.scan import masked_cumsum

ops = torch.ops.hotops


def test_gradients_reach_x_and_a_float_mask(device):
    x = torch.tensor([1.0, 2, 3], device=device, requires_grad=True)
    mask = torch.tensor([1, 0, 0.5], device=device, requires_grad=True)
    ops.masked_cumsum(x, mask, 0).sum().backward()
    assert (x.grad.tolist(), mask.grad.tolist()) == ([3, 0, 0.5], [3, 4, 3])


def test_a_dropping_mask_has_no_gradient_and_lets_no_nan_through(device):
    mask = torch.tensor([1.0, 0, 1], device=device, requires_grad=True)
    x = torch.ones(3, device=device)
    assert not ops.masked_cumsum(x, mask, 0, drop_masked=True).requires_grad
    sums = ops.masked_cumsum(x.requires_grad_(), mask, 0, drop_masked=True)
    sums.backward(torch.tensor([1, torch.inf, 1], device=device))
    assert (x.grad.tolist(), mask.grad) == ([torch.inf, 0, 1], None)


@contextlib.contextmanager
def cuda_autocast_without_a_gpu():
    torch.set_autocast_enabled("cuda", True)
    try:
        with FakeTensorMode():
            yield
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.skipif(torch.version.cuda is None, reason="this torch has no CUDA devices to fake")
@pytest.mark.parametrize("option", [None, torch.float16])
def test_cuda_autocast_widens_the_scans_as_it_does_cumsum(option):
    dtypes = [torch.float16, torch.float64, torch.bool]
    with cuda_autocast_without_a_gpu():
        for first, second, drop in itertools.product(dtypes, dtypes, [False, True]):
            x, mask = (torch.empty(3, dtype=dtype, device="cuda") for dtype in (first, second))
            assert ops.cumsum(x, 0, dtype=option).dtype == x.cumsum(0, dtype=option).dtype
            options = {"dtype": option, "drop_masked": drop}
            expected = masked_cumsum(x, mask, 0, **options)
            assert ops.masked_cumsum(x, mask, 0, **options).dtype == expected.dtype


def test_a_mapped_scalar_does_not_widen_the_result():
    x = torch.ones(4, dtype=torch.float16)
    assert func.vmap(lambda s: ops.masked_cumsum(x, s, 0))(torch.ones(3)).dtype == x.dtype


def test_a_dim_out_of_range_does_not_reach_the_batch():
    with pytest.raises(IndexError):
        func.vmap(lambda x: ops.cumsum(x, -2))(torch.ones(2, 3))
