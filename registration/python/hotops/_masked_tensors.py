"""A `MaskedTensor` knows stock operators alone. Importing this gives it our stock expressions."""

from typing import Any

import torch
from torch.masked import MaskedTensor

from . import _library  # noqa: F401  The operators must exist first.


def _stock_expression(
    _: type, operator: torch._ops.OpOverload, types: Any, args: Any, kwargs: Any
) -> Any:
    return operator._op_dk(torch.DispatchKey.CompositeExplicitAutograd, *args, **(kwargs or {}))


for name in torch._C._dispatch_get_all_op_names():
    if name.startswith("hotops::"):
        torch.library.register_torch_dispatch(name, MaskedTensor, _stock_expression)
