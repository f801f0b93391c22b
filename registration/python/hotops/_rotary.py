"""Rotary position embeddings: the function and its DTensor rule."""

import torch
from torch import Size, Tensor

from ._sharding import Strategy, broadcasting, splits


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """`x * cos + cat([-x[..., h:], x[..., :h]], -1) * sin`, where `h` is `x.size(-1) // 2`."""
    return torch.ops.hotops.rotary(x, cos, sin)


@splits("rotary", "_rotary_backward")
def _rotary_rule(*shapes: Size) -> list[Strategy]:
    return broadcasting(shapes, whole=-1)
