"""Cumulative sums: their functions and DTensor rules."""

import torch
from torch import Size, Tensor

from ._sharding import Strategy, broadcasting, splits


def cumsum(
    x: Tensor,
    dim: int,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
) -> Tensor:
    """`torch.cumsum(x, dim, dtype=dtype)`.

    `reverse` sums from the far end, and `exclusive` leaves the element itself out.
    """
    return torch.ops.hotops.cumsum(x, dim, dtype=dtype, reverse=reverse, exclusive=exclusive)


def masked_cumsum(
    x: Tensor,
    mask: Tensor,
    dim: int,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    drop_masked: bool = False,
) -> Tensor:
    """`cumsum(x * mask, dim, ...)`, where `dim` refers to the broadcast shape.

    `drop_masked` sums `x.masked_fill(mask == 0, 0)` instead, so that NaN padding cannot spread.
    """
    return torch.ops.hotops.masked_cumsum(
        x, mask, dim, dtype=dtype, reverse=reverse, exclusive=exclusive, drop_masked=drop_masked
    )


@splits("cumsum")
def _cumsum_rule(x: Size, dim: int, **_: object) -> list[Strategy]:
    return broadcasting([x], whole=dim)


@splits("masked_cumsum", "_cumsum_then_mask")
def _masked_rule(x: Size, mask: Size, dim: int, **_: object) -> list[Strategy]:
    return broadcasting([x, mask], whole=dim)
