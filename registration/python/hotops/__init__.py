"""Fast drop-in operators for PyTorch: masked cumsum, swish and FP32 matmul."""

import torch

from ._functions import cumsum, linear, masked_cumsum, matmul, swiglu, swish
from ._library import __version__, cmake_prefix_path, library_path
from ._modules import Linear, MaskedCumsum, SwiGLU, Swish, TensorMatmul, patch

__all__ = [
    "Linear",
    "MaskedCumsum",
    "SwiGLU",
    "Swish",
    "TensorMatmul",
    "__version__",
    "cmake_prefix_path",
    "cumsum",
    "library_path",
    "linear",
    "masked_cumsum",
    "matmul",
    "patch",
    "swiglu",
    "swish",
]

if torch.distributed.is_available():
    from . import _sharding  # noqa: F401
