"""A plain tiled Triton product in its `tf32x3` mode: the fastest FP32-grade peer."""

import torch
import triton  # type: ignore
import triton.language as tl  # type: ignore

CONFIGS = [
    triton.Config({"rows": rows, "columns": columns, "steps": steps}, num_warps=8, num_stages=3)
    for rows, columns, steps in [(128, 128, 32), (128, 128, 64), (256, 64, 32)]
]


@triton.autotune(CONFIGS, key=["k", "n"])
@triton.jit
def _product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    k: tl.constexpr,
    n: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    steps: tl.constexpr,
) -> None:
    row = tl.program_id(1) * rows + tl.arange(0, rows)[:, None]
    column = tl.program_id(0) * columns + tl.arange(0, columns)[None, :]
    step = tl.arange(0, steps)
    total = tl.zeros((rows, columns), tl.float32)
    for first in range(0, k, steps):
        left = tl.load(a + row * k + first + step[None, :])
        right = tl.load(b + column * k + first + step[:, None])
        total = tl.dot(left, right, total, input_precision="tf32x3")
    tl.store(c + row * n + column, total)


def tf32x3(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """a @ b for a contiguous a and sizes that the tiles divide. TF32 wants b by columns."""
    (k, n), m = b.shape, a.numel() // len(b)
    c = a.new_empty(*a.shape[:-1], n)
    _product[lambda tile: (n // tile["columns"], m // tile["rows"])](a, b.t().contiguous(), c, k, n)
    return c
