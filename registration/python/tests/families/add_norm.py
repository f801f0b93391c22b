"""The operator of cpp_tests/registration/add_norm.cpp, which tests the shared code."""

import torch

from _hotops import PREFIX
from records import Call, Family, Operator

torch.ops.load_library(PREFIX / "lib/liboperator_under_test.so")


def add_norm(x, residual, weight, bias=None):
    total = x + residual
    y = total * ((total * total).mean(-1, keepdim=True) + 1).rsqrt() * weight
    return y if bias is None else y + bias, total


class AddNorm(Call):
    operator = torch.ops.hotops_test.add_norm.default

    def ours(self, *tensors):
        return self.operator(*tensors)[:2]  # The third result is for the backward pass.


FAMILY = Family(
    operators=[
        Operator(
            AddNorm(add_norm, [(3, 4), (3, 4), (4,), (4,)]),
            backward=["_add_norm_backward", "add"],
            saved=[(4,), (3, 4), (3, 1)],
        )
    ],
    corners=[AddNorm(add_norm, [(2, 3), (3,), (3,)])],
    public=False,
)
