"""Cumulative sums: their functions, and each rank's share of them on DTensors."""

import torch
from torch import Tensor

from ._split_scan import Ranks, scans_shards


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


@scans_shards("cumsum")
def _cumsum_shard(
    ranks: Ranks, x: Tensor, dim: int, dtype: torch.dtype | None = None, **options: bool
) -> Tensor:
    dtype = dtype or sum_dtype(x.dtype)
    return _wide_sums(ranks, x.to(dtype), dim, **options).to(dtype)


@scans_shards("masked_cumsum")
def _masked_cumsum_shard(
    ranks: Ranks,
    x: Tensor,
    mask: Tensor,
    dim: int,
    dtype: torch.dtype | None = None,
    drop_masked: bool = False,
    **options: bool,
) -> Tensor:
    product = x.dtype if drop_masked else torch.result_type(x, mask)
    dtype = dtype or sum_dtype(product)
    if dtype == product == x.dtype:  # The kernels then round the sums alone.
        terms = _masked(x.to(wide_dtype(x)), mask, drop_masked)
    else:
        terms = _masked(x, mask, drop_masked).to(dtype)
    return _wide_sums(ranks, terms, dim, **options).to(dtype)


@scans_shards("_cumsum_then_mask")
def _cumsum_then_mask_shard(
    ranks: Ranks,
    x: Tensor,
    mask: Tensor,
    dim: int,
    dtype: torch.dtype | None = None,
    drop_masked: bool = False,
    **options: bool,
) -> Tensor:
    terms = x.to(dtype or sum_dtype(x.dtype))
    sums = _masked(_wide_sums(ranks, terms, dim, **options), mask, drop_masked)
    return sums.to(terms.dtype if drop_masked else torch.result_type(terms, mask))


def _wide_sums(
    ranks: Ranks, terms: Tensor, dim: int, reverse: bool = False, exclusive: bool = False
) -> Tensor:
    """This rank's part of the sums, not yet rounded to the dtype of `terms`."""
    sums = cumsum(terms, dim, wide_dtype(terms), reverse, exclusive)
    end = (*[slice(None)] * dim, slice(1) if reverse else slice(-1, None))
    last = sums[end] + terms[end] if exclusive else sums[end]
    total = last.sum(dim, keepdim=True)  # An empty shard has no last element, and this gives 0.
    return sums.add_(ranks.carry_in(total, lambda all_: cumsum(all_, 0, exclusive=True), reverse))


def _masked(x: Tensor, mask: Tensor, drop_masked: bool) -> Tensor:
    return x.masked_fill(mask == 0, 0) if drop_masked else x * mask


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.int64


def wide_dtype(x: Tensor) -> torch.dtype:
    """What the kernels of x's device add in. Integers that wrap later wrap to the same values."""
    if sum_dtype(x.dtype) == torch.int64:
        return torch.int64
    return torch.promote_types(x.dtype, torch.float64 if x.is_cpu else torch.float32)
