"""Autocast, inference mode, and the layouts and devices that go to the stock expression."""

import contextlib
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import expressions
from expressions import each_call, each_operator

ops = torch.ops.hotops


def each_mix_of_dtypes(call, device, grad=False):
    choices = [torch.float32, torch.bfloat16]
    for dtypes in itertools.product(choices, repeat=len(call.shapes)):
        pairs = zip(call.inputs(), dtypes, strict=True)
        yield [x.to(device, dtype).requires_grad_(grad) for x, dtype in pairs]


@each_operator
def test_autocast_gives_the_dtypes_and_values_of_stock(call, device):
    for inputs in each_mix_of_dtypes(call, device, grad=True):
        with torch.autocast(device, torch.bfloat16):
            results = [call.ours(*inputs), call.stock(*inputs)]
        # Stock rounds to bfloat16 after each of its steps.
        assert_close(*results, rtol=2**-5, atol=2**-5)
        assert_close(
            *(torch.autograd.grad(y.sum(), inputs) for y in results), rtol=2**-4, atol=2**-4
        )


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
            expected = expressions.masked_cumsum(x, mask, 0, **options)
            assert ops.masked_cumsum(x, mask, 0, **options).dtype == expected.dtype


@each_operator
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_modes_without_gradients(call, mode, device):
    parameters = call.inputs(device, grad=True)
    with mode():
        for inputs in (parameters, call.inputs(device)):
            result = call.ours(*inputs)
            assert not result.requires_grad
            assert_close(result, call.stock(*inputs))


@each_call
def test_meta_tensors_get_the_shape_dtype_and_strides(call):
    meta, real = (call.ours(*call.inputs(device)) for device in ("meta", "cpu"))
    assert (meta.shape, meta.dtype, meta.stride()) == (real.shape, real.dtype, real.stride())


@each_operator
def test_lazily_negated_and_conjugated_views_are_resolved(call):
    for view in (lambda x: (x * 1j).conj(), lambda x: (x * 1j).conj().imag):
        inputs = [view(x) for x in call.inputs()]
        assert_close(call.ours(*inputs), call.stock(*inputs))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_operand_is_multiplied_and_differentiated(layout):
    sparse = torch.eye(3).to_sparse(layout=layout)
    dense = torch.randn(3, 3, requires_grad=True)
    for ours, stock in [
        (ops.matmul(sparse, dense), sparse @ dense),
        (ops.linear(dense, sparse), F.linear(dense, sparse)),
    ]:
        assert_close(ours, stock)
        assert_close(*(torch.autograd.grad(y.sin().sum(), dense) for y in (ours, stock)))
    assert_close(ops.matmul(sparse, dense.detach()), dense)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")
def test_mkldnn_tensors():
    x = torch.randn(3, 4)
    assert_close(ops.swish(x.to_mkldnn()).to_dense(), F.silu(x))


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_nested_tensors(layout, mode):
    rows, weight = [torch.randn(2, 4), torch.randn(3, 4)], torch.randn(5, 4)
    with mode():
        x = torch.nested.nested_tensor(rows, layout=layout)
        result = ops.linear(ops.swiglu(x, x), weight, activation="swish")
        assert_close(result.unbind(), [F.silu(F.linear(F.silu(r) * r, weight)) for r in rows])


@pytest.mark.parametrize("operator", [ops.matmul, ops.linear])
@pytest.mark.parametrize("grad", [False, True])
def test_an_unknown_activation_is_named(operator, grad):
    x = torch.ones(2, 2, requires_grad=grad)
    with pytest.raises(ValueError, match="unknown activation 'tanh'; expected none, swish"):
        operator(x, x, activation="tanh")


@pytest.mark.gpu
@each_call
def test_mixed_devices_work_or_raise_as_in_stock(call):
    for index in range(len(call.shapes)):
        inputs = list(call.inputs("cuda", torch.float32))
        inputs[index] = inputs[index].cpu()
        try:
            expected = call.stock(*inputs)
        except RuntimeError:
            with pytest.raises(RuntimeError):
                call.ours(*inputs)
        else:
            assert_close(call.ours(*inputs), expected)
