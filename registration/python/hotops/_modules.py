"""The operators as layers, all of which `torch.jit.script` compiles.

A pickled model names this module, so the layers must stay importable from it.
"""

from typing import TypeVar

import torch
from torch import Tensor, nn

from ._gate import swiglu, swish
from ._matmul import linear, matmul
from ._norm import layer_norm, rms_norm
from ._scan import masked_cumsum
from ._transformers import MultiheadAttention, TransformerEncoderLayer

Model = TypeVar("Model", bound=nn.Module)


class MaskedCumsum(nn.Module):
    """`masked_cumsum` along a fixed dim."""

    def __init__(
        self, dim: int, *, reverse: bool = False, exclusive: bool = False, drop_masked: bool = False
    ) -> None:
        super().__init__()
        self.dim = dim
        self.reverse = reverse
        self.exclusive = exclusive
        self.drop_masked = drop_masked

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return masked_cumsum(
            x, mask, self.dim, None, self.reverse, self.exclusive, self.drop_masked
        )

    def extra_repr(self) -> str:
        flags = [name for name in ("reverse", "exclusive", "drop_masked") if getattr(self, name)]
        return ", ".join([f"dim={self.dim}", *(f"{name}=True" for name in flags)])


class Swish(nn.Module):
    """`swish` with a fixed beta. Takes the place of `nn.SiLU`."""

    def __init__(self, beta: float = 1.0) -> None:
        super().__init__()
        self.beta = float(beta)

    def forward(self, input: Tensor) -> Tensor:
        return swish(input, self.beta)

    def extra_repr(self) -> str:
        return f"beta={self.beta}"


class SwiGLU(nn.Module):
    """`swiglu` of its two inputs."""

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        return swiglu(gate, up)


class TensorMatmul(nn.Module):
    """`matmul` of its inputs, with a fixed activation."""

    def __init__(self, *, activation: str = "none") -> None:
        super().__init__()
        self.activation = activation

    def forward(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        return matmul(a, b, bias, self.activation)

    def extra_repr(self) -> str:
        return f"activation={self.activation}"


class Linear(nn.Linear):
    """`nn.Linear` on our `linear`, with the same state dict and an optional activation."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        activation: str = "none",
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, self.activation)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self.activation}"


class LayerNorm(nn.LayerNorm):
    """`nn.LayerNorm` on our `layer_norm`, with the same state dict."""

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, list(self.normalized_shape), self.weight, self.bias, self.eps)


class RMSNorm(nn.RMSNorm):
    """`nn.RMSNorm` on our `rms_norm`, with the same state dict."""

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, list(self.normalized_shape), self.weight, self.eps)


def patch(model: Model) -> Model:
    """Turns the plain layers of `model` into ours, in place.

    Those are `nn.Linear`, `nn.SiLU`, `nn.LayerNorm`, `nn.RMSNorm`, `nn.MultiheadAttention` and
    `nn.TransformerEncoderLayer`.

    Each layer stays the same object, so its parameters, hooks and ties are kept. Subclasses,
    in-place `nn.SiLU` layers and weights of a tensor subclass (quantized ones, say) are left alone.
    """
    for layer in model.modules():
        if type(layer) is nn.Linear and _is_plain(layer.weight):
            _become(layer, Linear, activation="none")
        elif type(layer) is nn.SiLU and not layer.inplace:
            _become(layer, Swish, beta=1.0)
        elif type(layer) is nn.LayerNorm and _is_plain(*layer.parameters()):
            _become(layer, LayerNorm)
        elif type(layer) is nn.RMSNorm and _is_plain(*layer.parameters()):
            _become(layer, RMSNorm)
        elif type(layer) is nn.MultiheadAttention and _is_plain(*layer.parameters()):
            _become(layer, MultiheadAttention)
        elif type(layer) is nn.TransformerEncoderLayer and _is_plain(*layer.parameters()):
            _become(layer, TransformerEncoderLayer)
    return model


def _is_plain(*weights: Tensor) -> bool:
    return all(type(weight) in (nn.Parameter, Tensor) for weight in weights)


def _become(layer: nn.Module, kind: type[nn.Module], **options: object) -> None:
    # A layer that has an attribute of that name for a purpose of its own is not plain.
    if not any(hasattr(layer, name) for name in options):
        layer.__class__ = kind
        vars(layer).update(options)
