"""A `MaskedTensor` knows stock operators alone. Importing this gives it our stock expressions."""

from typing import Any

import torch
from torch.masked import MaskedTensor

from . import _library  # noqa: F401  The operators must exist first.


def _stock_expression(
    _: type, operator: torch._ops.OpOverload, types: Any, args: Any, kwargs: Any
) -> Any:
    # It needs composites such as `rms_norm` taken apart, which happens at the Autograd keys.
    keys = torch.DispatchKey
    with torch.no_grad(), torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False):
        return operator._op_dk(keys.CompositeExplicitAutograd, *args, **(kwargs or {}))


for name in torch._C._dispatch_get_all_op_names():
    if name.startswith("hotops::"):
        torch.library.register_torch_dispatch(name, MaskedTensor, _stock_expression)
