"""Fast drop-in operators for PyTorch: masked cumsum, swish, FP32 matmul and attention.

The functions' options are not keyword-only, since TorchScript could not compile that.
"""

from . import _masked_tensors  # noqa: F401
from ._attention import attention
from ._gate import swiglu, swish
from ._library import __version__, cmake_prefix_path, library_path
from ._matmul import linear, matmul
from ._modules import Linear, MaskedCumsum, SwiGLU, Swish, TensorMatmul, patch
from ._rotary import rotary
from ._scan import cumsum, masked_cumsum
from ._transformers import MultiheadAttention, TransformerEncoderLayer

__all__ = [
    "Linear",
    "MaskedCumsum",
    "MultiheadAttention",
    "SwiGLU",
    "Swish",
    "TensorMatmul",
    "TransformerEncoderLayer",
    "__version__",
    "attention",
    "cmake_prefix_path",
    "cumsum",
    "library_path",
    "linear",
    "masked_cumsum",
    "matmul",
    "patch",
    "rotary",
    "swiglu",
    "swish",
]
