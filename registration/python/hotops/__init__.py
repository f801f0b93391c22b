"""Fast drop-in operators for PyTorch: scans, swish, norms, FP32 matmul, attention and convolution.

The functions' options are not keyword-only, since TorchScript could not compile that.
"""

from . import _masked_tensors, _split_recurrences  # noqa: F401
from ._attention import attention
from ._compile import optimize
from ._conv import conv
from ._gate import swiglu, swish
from ._library import __version__, cmake_prefix_path, library_path
from ._matmul import linear, matmul
from ._modules import LayerNorm, Linear, MaskedCumsum, RMSNorm, SwiGLU, Swish, TensorMatmul, patch
from ._norm import add_layer_norm, add_rms_norm, layer_norm, rms_norm
from ._recurrences import cumprod, logcumsumexp, recurrence, segmented_cumsum
from ._rotary import rotary
from ._scan import cumsum, masked_cumsum
from ._transformers import MultiheadAttention, TransformerEncoderLayer

__all__ = [
    "LayerNorm",
    "Linear",
    "MaskedCumsum",
    "MultiheadAttention",
    "RMSNorm",
    "SwiGLU",
    "Swish",
    "TensorMatmul",
    "TransformerEncoderLayer",
    "__version__",
    "add_layer_norm",
    "add_rms_norm",
    "attention",
    "cmake_prefix_path",
    "conv",
    "cumprod",
    "cumsum",
    "layer_norm",
    "library_path",
    "linear",
    "logcumsumexp",
    "masked_cumsum",
    "matmul",
    "optimize",
    "patch",
    "recurrence",
    "rms_norm",
    "rotary",
    "segmented_cumsum",
    "swiglu",
    "swish",
]
