"""Each operator's stock expression, and one call of each for the tests that cover them all."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode


def cumsum(x, dim, dtype=None, reverse=False, exclusive=False):
    if reverse and x.dim():
        return cumsum(x.flip(dim), dim, dtype, False, exclusive).flip(dim)
    sums = torch.cumsum(x, dim, dtype=dtype)
    if not exclusive:
        return sums
    if x.dim() == 0:
        return torch.zeros_like(sums)
    first = sums.new_zeros([1 if d == dim % x.dim() else n for d, n in enumerate(x.shape)])
    return torch.cat([first, sums], dim).narrow(dim, 0, x.size(dim)).contiguous()


def apply_mask(x, mask, drop_masked=False):
    return x.masked_fill(mask == 0, 0) if drop_masked else x * mask


def masked_cumsum(x, mask, dim, drop_masked=False, **options):
    return cumsum(apply_mask(x, mask, drop_masked), dim, **options)


def swish(x, beta=1.0):
    return x * torch.sigmoid(beta * x)


def swiglu(gate, up):
    return swish(gate) * up


ACTIVATIONS = {
    "none": lambda x: x,
    "swish": swish,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}


def matmul(a, b, bias=None, activation="none"):
    return ACTIVATIONS[activation](a @ b if bias is None else a @ b + bias)


def linear(x, weight, bias=None, activation="none"):
    return ACTIVATIONS[activation](F.linear(x, weight, bias))


@dataclass
class Call:
    """An operator with its options bound, so that only tensors are left to pass."""

    expression: Callable
    shapes: list
    options: dict = field(default_factory=dict)

    def __str__(self):
        shapes = ["x".join(map(str, shape)) or "0d" for shape in self.shapes]
        return "-".join([self.name, *shapes, *(f"{k}={v}" for k, v in self.options.items())])

    @property
    def name(self):
        return self.expression.__name__

    @property
    def operator(self):
        return getattr(torch.ops.hotops, self.name).default

    def ours(self, *tensors):
        return self.operator(*tensors, **self.options)

    def stock(self, *tensors):
        return self.expression(*tensors, **self.options)

    def inputs(self, device="cpu", dtype=torch.float64, grad=False, seed=0):
        generator = torch.Generator().manual_seed(seed)
        values = [torch.randn(shape, generator=generator) for shape in self.shapes]
        return tuple(value.to(device, dtype).requires_grad_(grad) for value in values)


ONE_OF_EACH = [
    Call(cumsum, [(3, 4)], {"dim": 1, "reverse": True, "exclusive": True}),
    Call(masked_cumsum, [(2, 3, 4), (3, 1)], {"dim": -2}),
    Call(swish, [(3, 4)], {"beta": 1.702}),
    Call(swiglu, [(3, 4), (3, 4)]),
    Call(matmul, [(2, 3, 4), (4, 5), (5,)], {"activation": "swish"}),
    Call(linear, [(2, 3, 4), (5, 4), (5,)]),
]

CORNERS = [
    Call(cumsum, [()], {"dim": -1, "reverse": True}),
    Call(cumsum, [(3, 0)], {"dim": 1, "exclusive": True}),
    Call(masked_cumsum, [(3,), (2, 3)], {"dim": 0, "reverse": True, "exclusive": True}),
    Call(masked_cumsum, [(2, 3), (3,)], {"dim": 1, "drop_masked": True}),
    Call(masked_cumsum, [(3,), ()], {"dim": 0}),
    Call(swish, [()]),
    Call(swiglu, [(3,), (2, 1)]),
    Call(matmul, [(3,), (3, 2), (2,)], {"activation": "gelu"}),
    Call(matmul, [(2, 0), (0, 2), (2,)]),
    Call(matmul, [(2, 3), (2, 3, 2), (2, 1, 1, 1)], {"activation": "relu"}),
    Call(matmul, [(2, 3), (3,)]),
    Call(linear, [(2, 3), (4, 3)], {"activation": "gelu_tanh"}),
    Call(linear, [(2, 3), (4, 3), (2, 4)], {"activation": "swish"}),
]

each_operator = pytest.mark.parametrize("call", ONE_OF_EACH, ids=lambda call: call.name)
each_call = pytest.mark.parametrize("call", ONE_OF_EACH + CORNERS, ids=str)


class Calls(TorchDispatchMode):
    """Lists the operators that reach a backend and do work, which views do not."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.names.append(operator._schema.name)
        return operator(*args, **(kwargs or {}))
