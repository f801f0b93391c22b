"""The scans beside the cumulative sum: linear recurrences, segments, products and log-sums."""

import torch
from torch import Tensor


def recurrence(
    a: Tensor, b: Tensor, dim: int, initial: Tensor | None = None, reverse: bool = False
) -> Tensor:
    """`h[t] = a[t] * h[t - 1] + b[t]` along `dim` of the broadcast shape.

    It starts from `initial`, which lacks that dim, or from 0. `reverse` starts at the far end.
    """
    return torch.ops.hotops.recurrence(a, b, dim, initial, reverse=reverse)


def segmented_cumsum(
    x: Tensor,
    starts: Tensor,
    dim: int,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
) -> Tensor:
    """A `cumsum` within each segment. One begins wherever `starts` is true, in either direction."""
    return torch.ops.hotops.segmented_cumsum(
        x, starts, dim, dtype=dtype, reverse=reverse, exclusive=exclusive
    )


def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None, reverse: bool = False) -> Tensor:
    """`torch.cumprod(x, dim, dtype=dtype)`. `reverse` multiplies from the far end."""
    return torch.ops.hotops.cumprod(x, dim, dtype=dtype, reverse=reverse)


def logcumsumexp(x: Tensor, dim: int, reverse: bool = False) -> Tensor:
    """`torch.logcumsumexp(x, dim)`. `reverse` sums from the far end."""
    return torch.ops.hotops.logcumsumexp(x, dim, reverse=reverse)
