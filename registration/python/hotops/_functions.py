"""Models that were pickled with release 0.1.0 look for its functions here."""

from ._gate import swiglu, swish
from ._matmul import linear, matmul
from ._scan import cumsum, masked_cumsum

__all__ = ["cumsum", "linear", "masked_cumsum", "matmul", "swiglu", "swish"]
