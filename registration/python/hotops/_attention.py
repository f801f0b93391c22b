"""Attention: its function and DTensor rules."""

from typing import Any

import torch
from torch import Size, Tensor

from ._sharding import PARTIAL, Labels, Split, Strategy, broadcast_labels, splits, strategies


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`F.scaled_dot_product_attention`, with the same arguments."""
    # Jagged tensors know the stock function by its Python name alone.
    is_nested = not torch.jit.is_scripting() and query.is_nested is True
    # TorchScript takes no custom operator for random, and would merge two equal calls that drop.
    if is_nested or ((torch.jit.is_scripting() or torch.jit.is_tracing()) and dropout_p != 0):
        return torch.nn.functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    return torch.ops.hotops.attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


@splits("attention", with_ranks=True)
def _attention_rule(
    query: Size,
    key: Size,
    value: Size,
    attn_mask: Size | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    ranks: int,
) -> list[Strategy]:
    """Batch dims, heads and queries can be split. Keys cannot, since the softmax needs them all."""
    batches = [key[:-2], value[:-2]]
    whole = set()
    if enable_gqa:
        groups = [batch[-1] for batch in batches if batch[-1] not in (1, query[-3])]
        if any(count % ranks for count in groups):  # A group would be cut in two.
            whole.add(-2)
        batches = [Size([*b[:-1], query[-3] if b[-1] > 1 else 1]) for b in batches]
    if is_causal:  # Each rank would count its queries from 0.
        whole.add(-1)

    rows = (*torch.broadcast_shapes(query[:-2], *batches), query[-2])
    inputs: list[Labels] = [broadcast_labels(query[:-1], rows)]
    inputs += [broadcast_labels(batch, rows[:-1]) for batch in batches]
    if attn_mask is not None:
        inputs.append(broadcast_labels(attn_mask[:-1], rows))
    return strategies([dim for dim in range(len(rows)) if dim - len(rows) not in whole], inputs)


@splits("_attention_forward", with_ranks=True)
def _forward_rule(
    query: Size,
    key: Size,
    value: Size,
    attn_mask: Size | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    *,
    ranks: int,
) -> list[Strategy]:
    choices = _attention_rule(
        query, key, value, attn_mask, is_causal=is_causal, enable_gqa=enable_gqa, ranks=ranks
    )
    return [([result, result], inputs) for (result,), inputs in choices]


@splits("_attention_backward", with_ranks=True)
def _backward_rule(*arguments: Any, ranks: int) -> list[Strategy]:
    _grad, _result, _statistics, *of_forward, wanted = arguments

    def gradient(result: Split, source: Split) -> Split:
        """Every rank adds to the gradient of an input that is not split when the work is."""
        return PARTIAL if source is None and result is not None else source

    return [
        (
            [gradient(result, x) if w else None for x, w in zip(inputs[:3], wanted, strict=True)],
            [result, result, result, *inputs],
        )
        for (result, _), inputs in _forward_rule(*of_forward, ranks=ranks)
    ]
