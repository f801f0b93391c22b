import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch.testing import assert_close

from benchmarks.measure import recorded_routes

ops = torch.ops.hotops


def test_the_gradient_of_swish_is_finite_far_below_zero(device):
    x = torch.tensor([0.0, -100, -1e4, 1e4], device=device, requires_grad=True)
    ops.swish(x).sum().backward()
    assert_close(x.grad.cpu(), torch.tensor([0.5, 0, 0, 1]), rtol=0, atol=1e-30)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
def test_mkldnn_tensors():
    x = torch.randn(3, 4)
    assert_close(ops.swish(x.to_mkldnn()).to_dense(), F.silu(x))


def test_a_mapped_scalar_does_not_widen_the_result():
    x = torch.ones(4, dtype=torch.float16)
    assert func.vmap(lambda s: ops.swiglu(x, s))(torch.ones(3)).dtype == x.dtype


@pytest.mark.parametrize(
    ("gate", "routes"),
    [
        (torch.ones(4), ["gate/cpu"]),
        (torch.ones(3, 1), ["gate/cpu"]),
        (torch.ones(3, 4).bfloat16(), ["gate/cpu"]),
        (torch.ones(4).expand(3, 4), []),
    ],
    ids=["fewer dims", "broadcast", "another dtype", "expanded"],
)
def test_no_backward_pass_takes_the_stock_route_which_is_slower_than_stock(gate, routes):
    leaves = [gate.detach().requires_grad_(), torch.ones(3, 4, requires_grad=True)]
    with recorded_routes() as taken:
        torch.autograd.grad(ops.swiglu(*leaves), leaves, torch.ones(3, 4))
    assert taken == routes
