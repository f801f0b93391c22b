import dataclasses

import torch

from comparing import assert_stock_or_close, in_float64, make, run_both, tolerance, widen
from records import Call, Family, Operator
from watching import has_kernels, taking

KERNEL_DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def sliced_rotary(x, cos, sin, dim=-1, split=None, cat_dim=-1):
    split = x.size(dim) // 2 if split is None else split
    before = (slice(None),) * (dim % x.dim())
    front, back = x[(*before, slice(split))], x[(*before, slice(split, None))]
    return x * cos + torch.cat([-back, front], cat_dim) * sin


def rotary(x, cos, sin):
    half = x.size(-1) // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


def draw(random):
    """Most calls have the whole, contiguous rows that our kernels take."""
    shape, dtype = random.shape(), random.dtype(*KERNEL_DTYPES)
    if not shape or random.chance(0.25):
        shapes = [shape, random.broadcastable(shape), random.broadcastable(shape)]
        random.shuffle(shapes)
        return [random.spec(own, random.dtype(dtype)) for own in shapes], {}

    def with_rows(leading):
        spec, last = random.spec((*leading, shape[-1]), dtype), len(leading)
        order = [*(dim for dim in spec.order if dim != last), last]
        cuts = [*spec.cuts[:-1], random.choice(["whole", "padded"])]
        return dataclasses.replace(spec, order=order, cuts=cuts)

    factors = [with_rows(random.broadcastable(shape[:-1])) for _ in range(2)]
    return [with_rows(shape[:-1]), *factors], {}


def route(call, inputs):
    x = inputs[0]

    def has_rows_of_x(t):
        if t.dtype != x.dtype or not 0 < t.dim() <= x.dim():
            return False
        broadcasts = all(n in (1, m) for n, m in zip(t.shape[::-1], x.shape[::-1], strict=False))
        return broadcasts and t.size(-1) == x.size(-1) and t.stride(-1) == 1

    readable = x.dtype in KERNEL_DTYPES and x.numel() and x.dim() <= 7 and 0 not in x.stride()
    if readable and all(map(has_rows_of_x, inputs)) and has_kernels(x):
        return f"rotary/{x.device.type}"


def check_random(call, specs, random, device):
    def values(shape, dtype):
        """Their products are exact in FP32, so that a relative bound holds where they cancel."""
        return torch.randint(-127, 128, shape) / 32 if dtype.is_signed else torch.randint(4, shape)

    inputs = make(specs, values, device, random.chance(0.3))
    if results := run_both(call, inputs, route(call, inputs)):
        rtol = tolerance(results[0])
        assert_stock_or_close(*results, in_float64(call, *inputs), rtol=rtol, atol=0)


def check_random_gradients(call, specs, random, device):
    """Each gradient is held to its dtype's rounding of the largest that its terms could sum to."""

    def values(shape, dtype):
        return torch.rand(shape) * 2 - 1

    def gradients(function, inputs, grad):
        leaves = [x.detach().requires_grad_(want) for x, want in zip(inputs, wanted, strict=True)]
        return torch.autograd.grad(function(*leaves), [x for x in leaves if x.requires_grad], grad)

    inputs = make(specs, values, device)
    wanted = random.choice([[True, False, False], [True, True, True], [False, False, True]])
    try:
        result = call.stock(*inputs)
    except (RuntimeError, IndexError):
        return
    grad = random.spec(tuple(result.shape), result.dtype).make(values, device)
    with taking(route(call, inputs)):
        ours = gradients(call.ours, inputs, grad)
    exact = gradients(call.stock, list(map(widen, inputs)), widen(grad))
    for actual, expected in zip(ours, exact, strict=True):
        terms = 2 * result.numel() / max(actual.numel(), 1)
        eps = max(torch.finfo(x.dtype).eps for x in inputs)
        torch.testing.assert_close(widen(actual), expected, rtol=0, atol=eps * terms)


def check_shards(split):
    heads, angles = split(torch.randn(2, 3, 4), 0), split(torch.randn(3, 4), None)
    assert torch.ops.hotops.rotary(heads, angles, angles).placements == heads.placements


ROTARY = Call(rotary, [(2, 3, 4), (3, 4), (3, 4)])
ODD = Call(rotary, [(2, 5), (2, 5), (5,)])

FAMILY = Family(
    operators=[
        Operator(
            ROTARY, backward=["_rotary_backward"], saved=[(3, 4), (3, 4)], trained=1, draw=draw
        )
    ],
    variants=[ODD],
    corners=[
        Call(rotary, [(2, 1), (1,), (2, 1)]),
        Call(rotary, [(2, 1), (3,), (3,)]),
        Call(rotary, [(3,), (2, 3), (2, 3)]),
        Call(rotary, [(2, 4), (), (2, 1)]),
    ],
    large=[Call(rotary, [(16, 1024, 130), (1024, 130), (1024, 130)])],
    sharded=[ROTARY],
    composites=[Call(sliced_rotary, ROTARY.shapes, {"dim": 2, "split": 2})],
    route=route,
    check_random=check_random,
    check_random_gradients=check_random_gradients,
    random_calls=250,
    check_shards=check_shards,
)
