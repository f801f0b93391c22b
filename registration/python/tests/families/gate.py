import torch

from comparing import assert_stock_or_close, in_float64, make, run_both, tolerance
from records import Call, Family, Operator
from watching import has_kernels


def swish(x, beta=1.0):
    return x * torch.sigmoid(beta * x)


def swiglu(gate, up):
    return swish(gate) * up


def draw_swish(random):
    beta = random.choice([1.0, 1.0, 1.702, 0.5, -1.0, 0.0])
    return [random.spec(random.shape(), random.dtype())], {"beta": beta}


def draw_swiglu(random):
    (gate,), _ = draw_swish(random)
    return random.with_second(gate, random.dtype(gate.dtype)), {}


def check_random(call, specs, random, device):
    def values(shape, dtype):
        return torch.randn(shape) * 2 if dtype.is_signed else torch.randint(4, shape)

    inputs = make(specs, values, device, random.chance(0.3))
    if results := run_both(call, inputs):
        rtol = tolerance(results[0], *inputs)
        assert_stock_or_close(*results, in_float64(call, *inputs), rtol=rtol, atol=rtol * 1e-4)


def route(call, inputs):
    first = inputs[0]
    alike = all(x.dtype == torch.float32 and x.shape == first.shape for x in inputs)
    dense = all(x.is_contiguous() and 0 not in x.stride() and x.numel() for x in inputs)
    if alike and dense and has_kernels(first):
        return f"gate/{first.device.type}"


def check_shards(split):
    rows, columns = (split(torch.randn(4, 4), dim) for dim in (0, 1))
    assert torch.ops.hotops.swish(columns).placements == columns.placements
    assert torch.ops.hotops.swiglu(rows, rows).placements == rows.placements


SWISH = Call(swish, [(3, 4)], {"beta": 1.702})
SWIGLU = Call(swiglu, [(3, 4), (3, 4)])

FAMILY = Family(
    operators=[
        Operator(SWISH, backward=["_swish_backward"], saved=[(3, 4)], draw=draw_swish),
        Operator(SWIGLU, backward=["_swiglu_backward"], saved=[(3, 4), (3, 4)], draw=draw_swiglu),
    ],
    corners=[Call(swish, [()]), Call(swiglu, [(3,), (2, 1)]), Call(swiglu, [(2, 3), (3,)])],
    large=[Call(swish, [(1024, 2049)]), Call(swiglu, [(1024, 2049), (1024, 2049)])],
    sharded=[SWISH, SWIGLU],
    helpers=[("_swish_backward", 2, [1.0]), ("_swiglu_backward", 3, [])],
    route=route,
    check_random=check_random,
    check_shards=check_shards,
)
