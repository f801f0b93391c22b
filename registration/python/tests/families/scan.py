from dataclasses import replace

import torch

from comparing import assert_stock_or_close, make, run_both, sampled
from records import Call, Family, Operator
from watching import has_kernels


def cumsum(x, dim, dtype=None, reverse=False, exclusive=False):
    if reverse and x.dim():
        return cumsum(x.flip(dim), dim, dtype, False, exclusive).flip(dim)
    sums = torch.cumsum(x, dim, dtype=dtype)
    if not exclusive:
        return sums
    if x.dim() == 0:
        return torch.zeros_like(sums)
    first = sums.new_zeros([1 if d == dim % x.dim() else n for d, n in enumerate(x.shape)])
    return torch.cat([first, sums], dim).narrow(dim, 0, x.size(dim)).contiguous()


def masked_cumsum(x, mask, dim, drop_masked=False, **options):
    return cumsum(x.masked_fill(mask == 0, 0) if drop_masked else x * mask, dim, **options)


def draw_cumsum(random):
    x = random.spec(random.shape(), random.dtype())
    rank = max(len(x.shape), 1)
    out_of_range = random.chance(0.03)
    return [x], {
        "dim": random.choice([rank, -rank - 1]) if out_of_range else random.randrange(-rank, rank),
        "dtype": random.dtype(None),
        "reverse": random.chance(0.5),
        "exclusive": random.chance(0.5),
    }


def draw_masked_cumsum(random):
    (x,), options = draw_cumsum(random)
    inputs = random.with_second(x, random.dtype(torch.bool, torch.bool, torch.uint8, x.dtype))
    return inputs, options | {"drop_masked": random.chance(0.4)}


def check_random(call, specs, random, device):
    """Scans are exact on values whose sums float32 holds."""
    result = call.options["dtype"]
    dtypes = [spec.dtype for spec in specs] + ([result] if result else [])

    def values(shape, dtype):
        if dtype.is_floating_point or dtype.is_complex:
            # Casting a negative float to an unsigned integer is undefined.
            return sampled([0, 0, 1, 1.5, 0.5, 2, 0 if result == torch.uint8 else -1])(shape)
        if any(other.is_floating_point or other.is_complex for other in dtypes):
            return sampled([0, 1, 2])(shape)
        return sampled([0, 0, 1, 3, -1, 200, 2**30 + 1, 2**62 + 1])(shape)  # These wrap.

    real = torch.complex64 not in dtypes and (result is None or result.is_floating_point)
    inputs = make(specs, values, device, specials=real and random.chance(0.3))
    if results := run_both(call, inputs):
        ours, stock = results
        exact = stock
        if stock.is_floating_point():
            exact = replace(call, options=call.options | {"dtype": torch.float64}).stock(*inputs)
        assert_stock_or_close(ours, stock, exact, rtol=0, atol=0)


def route(call, inputs):
    plain = all(x.dtype == torch.float32 and x.numel() and 0 < x.dim() < 4 for x in inputs)
    if plain and call.options.get("dtype") is None and has_kernels(inputs[0]):
        return f"scan/{inputs[0].device.type}"


def check_shards(split):
    ops, x = torch.ops.hotops, torch.randn(4, 4)
    rows, columns, wide = split(x, 0), split(x, 1), split(x.double(), 0)
    assert ops.cumsum(rows, 1).placements == rows.placements
    assert ops.masked_cumsum(columns, columns, 0).placements == columns.placements
    # The same inputs with other options must not get the cached answer.
    assert ops.masked_cumsum(rows, wide, 1).dtype == torch.float64
    assert ops.masked_cumsum(rows, wide, 1, drop_masked=True).dtype == torch.float32


CUMSUM = Call(cumsum, [(3, 4)], {"dim": 1, "reverse": True, "exclusive": True})
MASKED = Call(masked_cumsum, [(2, 3, 4), (3, 1)], {"dim": -2})

FAMILY = Family(
    operators=[
        Operator(CUMSUM, backward=["cumsum"], saved=[], draw=draw_cumsum),
        Operator(
            MASKED,
            backward=["_cumsum_then_mask"],
            trained=1,
            saved=[(3, 1)],
            draw=draw_masked_cumsum,
        ),
    ],
    variants=[Call(masked_cumsum, [(3, 4), (4,)], {"dim": 1, "reverse": True, "exclusive": True})],
    corners=[
        Call(cumsum, [()], {"dim": -1, "reverse": True}),
        Call(cumsum, [(3, 0)], {"dim": 1, "exclusive": True}),
        Call(masked_cumsum, [(3,), (2, 3)], {"dim": 0, "reverse": True, "exclusive": True}),
        Call(masked_cumsum, [(2, 3), (3,)], {"dim": 1, "drop_masked": True}),
        Call(masked_cumsum, [(3,), ()], {"dim": 0}),
    ],
    # In the first three, blocks wait for one another.
    large=[
        Call(cumsum, [(3_000_001,)], {"dim": 0}),
        Call(cumsum, [(100_003, 32)], {"dim": 0, "reverse": True}),
        Call(masked_cumsum, [(3, 1_000_000), (1_000_000,)], {"dim": 1}),
        Call(masked_cumsum, [(1024, 2049), (1024, 2049)], {"dim": 1, "exclusive": True}),
    ],
    sharded=[CUMSUM, MASKED],
    helpers=[("_cumsum_then_mask", 2, [0])],
    route=route,
    check_random=check_random,
    random_calls=1000,
    check_shards=check_shards,
)
