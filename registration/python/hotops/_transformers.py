"""PyTorch's attention and encoder layers, on our operators.

Their `forward` methods choose among several paths by dozens of conditions, which change from one
release to the next. So these layers run that very code, in which a few names stand for our
operators. A pickled model names this module, so the layers must stay importable from it.
"""

import functools
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ._attention import attention
from ._matmul import linear


def _with_names(function: Any, **names: object) -> Callable[..., Any]:
    """A copy of a Python function, for which these global names have other values."""
    scope = function.__globals__ | names
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _as_stock_forward(layer: type[nn.Module]) -> Any:
    """A layer's `forward` under another name, by which TorchScript then knows it."""
    forward: Any = layer.forward
    return FunctionType(
        forward.__code__, forward.__globals__, "_stock_forward", forward.__defaults__
    )


def _with_members(module: ModuleType, **members: object) -> ModuleType:
    """A stand-in for a module, in which these members have other values."""
    copy = ModuleType(module.__name__)
    vars(copy).update(members, __getattr__=functools.partial(getattr, module))
    return copy


_functional = _with_members(
    functional,
    multi_head_attention_forward=_with_names(
        functional.multi_head_attention_forward,
        linear=linear,
        scaled_dot_product_attention=attention,
        **{
            name: _with_names(getattr(functional, name), linear=linear)
            for name in ("_in_projection", "_in_projection_packed")
        },
    ),
)
_torch = _with_members(
    torch,
    _native_multi_head_attention=torch.ops.hotops.multi_head_attention.default,
    _transformer_encoder_layer_fwd=torch.ops.hotops.encoder_layer.default,
)
_attend = _with_names(nn.MultiheadAttention.forward, torch=_torch, F=_functional)
_encode = _with_names(nn.TransformerEncoderLayer.forward, torch=_torch)


class MultiheadAttention(nn.MultiheadAttention):
    """`nn.MultiheadAttention` on our `linear` and `attention`, with the same state dict."""

    # For TorchScript and torch.compile, which read a function's source and its module's names.
    _stock_forward = _as_stock_forward(nn.MultiheadAttention)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        options = key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        if not torch.jit.is_scripting():  # noqa: SIM102  TorchScript skips only such a block.
            if not torch.compiler.is_compiling():
                return _attend(self, query, key, value, *options)
        return self._stock_forward(query, key, value, *options)


class TransformerEncoderLayer(nn.TransformerEncoderLayer):
    """`nn.TransformerEncoderLayer` with our `encoder_layer` for PyTorch's fused kernel.

    Where that is not called, as in training, the work is its sublayers', which `patch` makes ours.
    """

    _stock_forward = _as_stock_forward(nn.TransformerEncoderLayer)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102
            if not torch.compiler.is_compiling():
                return _encode(self, src, src_mask, src_key_padding_mask, is_causal)
        return self._stock_forward(src, src_mask, src_key_padding_mask, is_causal)
