import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from comparing import make, run_both
from records import Call, Family, Operator
from watching import has_hopper_kernels, taking


def attention(*inputs, **options):
    """Stock's fused kernels lack most derivatives, and are wrong on some inputs."""
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(*inputs, **options)


def as_stock_picks(*inputs, **options):
    return F.scaled_dot_product_attention(*inputs, **options)


as_stock_picks.__name__ = "attention"


def in_float64(query, key, value, mask=None, is_causal=False, **options):
    """Takes a mask beside `is_causal`, as the fused kernels do."""
    if mask is not None and mask.is_floating_point():
        mask = mask.double()
    if mask is not None and is_causal:
        seen = query.new_ones(query.shape[-2], key.shape[-2], dtype=torch.bool).tril()
        mask, is_causal = mask.where(seen, -math.inf if mask.is_floating_point() else False), False
    elif mask is not None and mask.dim() < 2:
        mask = mask.view(1, -1)
    inputs = query.double(), key.double(), value.double()
    return attention(*inputs, mask, is_causal=is_causal, **options)


def draw(random):
    batch, groups, group = random.choices([1, 1, 2, 3], k=3)
    queries, keys = random.choices([1, 2, 5, 17, 33, 70], k=2)
    size = random.choice([1, 3, 4, 8, 8, 24, 64])
    options = {
        "is_causal": random.chance(0.25),
        "scale": random.choice([None] * 4 + [0.5, 0.0, -0.25]),
        "enable_gqa": random.chance(0.25),
    }
    heads = groups * group
    own = groups if options["enable_gqa"] else heads
    leads = [(batch, heads), (batch, own), (batch, own)]
    if random.chance(0.15):
        leads[random.randrange(3)] = random.choice([(), (own,), (1, own), (batch, 1), (2, 1, 1)])
    elif random.chance(0.15):
        leads = [random.choice([lead[1:], lead[1:], (2, *lead)]) for lead in leads]
    elif random.chance(0.03):
        leads = [(0, lead[1]) for lead in leads]
    ends = [
        (queries, size + random.chance(0.02)),
        (keys, size),
        (keys, random.choice([size] * 5 + [4])),
    ]
    dtype = random.dtype(torch.float32, torch.float32, *random.dtypes[:4])
    specs = []
    for lead, end in zip(leads, ends, strict=True):
        spec = random.spec((*lead, *end), random.dtype() if random.chance(0.01) else dtype)
        if random.chance(0.8):  # The fused kernels want whole rows.
            last = len(spec.order) - 1
            spec.order = [*(dim for dim in spec.order if dim != last), last]
            spec.cuts[-1] = "whole"
        specs.append(spec)
    if random.chance(0.1 if options["is_causal"] else 0.6):
        shape = (*random.broadcastable((*leads[0], queries)), keys)
        kind = random.choice([torch.bool] * 5 + [dtype] * 4 + [torch.float32, random.dtype()])
        specs.append(random.spec(shape, kind))
    return specs, options


def random_values(shape, dtype):
    return torch.rand(shape) < 0.7 if dtype == torch.bool else torch.randn(shape)


def kernel_route(inputs):
    first = inputs[0]
    fits = all(x.dtype == torch.float32 and x.numel() and x.shape[-1] <= 128 for x in inputs[:3])
    if first.is_cuda and fits and has_hopper_kernels():
        return "attention/hopper"


def route(call, inputs):
    """A float mask may come to want a gradient, which our kernels do not give."""
    return None if any(x.is_floating_point() for x in inputs[3:]) else kernel_route(inputs)


def inputs_for_stock(specs, device):
    """Stock's GPU kernels refuse misaligned views, or fault on them."""
    if device == "cuda":
        specs = [
            replace(s, order=sorted(s.order), cuts=["whole"] * len(s.cuts), offset=0) for s in specs
        ]
    return make(specs, random_values, device)


def inputs_for_us(call, specs, accepted):
    """Our kernels get the odd views too, unless stock's answer depends on the strides."""
    if not kernel_route(accepted) or (call.options["is_causal"] and len(specs) == 4):
        return accepted
    return make(specs, random_values, "cuda")


def stock_refuses(call, inputs):
    try:
        as_stock_picks(*inputs, **call.options)
    except (RuntimeError, IndexError):
        return True
    return False


def assert_close_in_norm(actual, exact, dtype):
    """The terms of a sum have a size of about 1, however much of them cancels."""
    assert (actual.shape, actual.dtype) == (exact.shape, dtype)
    eps = torch.finfo(dtype).eps * (2 if dtype.itemsize == 2 else 32)
    assert (actual.double() - exact).norm() <= eps * (exact.norm() + exact.numel() ** 0.5)


def has_the_layout_of_stock(query, enable_gqa):
    """docs/operators.md names the exceptions."""
    if query.is_cuda:
        return query.dtype.itemsize > 2 and not enable_gqa
    return query.stride(-1) > 1 or query.shape[-1] == 1 or query.stride().count(1) < 2


def without_cudnn():
    """Stock takes it for 16-bit inputs, and it gives no zeros for a row that is masked whole."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


def check_random(call, specs, random, device):
    inputs = inputs_for_stock(specs, device)
    if has_the_layout_of_stock(inputs[0], call.options["enable_gqa"]):
        if not run_both(replace(call, expression=as_stock_picks), inputs):
            return
    elif stock_refuses(call, inputs):
        return
    inputs = inputs_for_us(call, specs, inputs)
    with taking(kernel_route(inputs)), without_cudnn():
        result = call.ours(*inputs)
    if inputs[0].is_floating_point():
        assert_close_in_norm(result, in_float64(*inputs, **call.options), inputs[0].dtype)


def check_random_gradients(call, specs, random, device):
    inputs = inputs_for_stock(specs, device)
    if stock_refuses(call, inputs):
        return
    wanted = [i for i, x in enumerate(inputs) if x.is_floating_point() and random.chance(0.7)]
    wanted = wanted or [0]
    if 3 not in wanted:
        inputs = inputs_for_us(call, specs, inputs)
    elif call.options["is_causal"]:  # Stock's math refuses both masks.
        return
    leaves = [inputs[i].requires_grad_() for i in wanted]
    wide = [
        x.detach().double().requires_grad_() if i in wanted else x for i, x in enumerate(inputs)
    ]
    exact = in_float64(*wide, **call.options)
    grad = random.spec(tuple(exact.shape), inputs[0].dtype)
    (grad,) = inputs_for_stock([grad], device)
    with taking(None if 3 in wanted else kernel_route(inputs)), without_cudnn():
        ours = torch.autograd.grad(call.ours(*inputs), leaves, grad)
    expected = torch.autograd.grad(exact, [wide[i] for i in wanted], grad.double())
    for actual, leaf, wide_gradient in zip(ours, leaves, expected, strict=True):
        coarsest = max(leaf.dtype, inputs[0].dtype, key=lambda dtype: torch.finfo(dtype).eps)
        assert_close_in_norm(actual.to(coarsest), wide_gradient, coarsest)


def check_shards(split):
    ours = torch.ops.hotops.attention
    x = torch.randn(2, 12, 4, 4)
    for dim in (0, 1):
        assert ours(*[split(x, dim)] * 3).placements == split(x, dim).placements
    queries, copied = split(x, 2), split(x, None)
    assert ours(queries, copied, copied).placements == queries.placements
    # The same inputs with other options must not get the cached answer.
    causal = ours(queries, copied, copied, is_causal=True)
    torch.testing.assert_close(causal.full_tensor(), attention(x, x, x, is_causal=True))
    heads, groups = split(x, 1), split(x[:, :4], 1)
    assert ours(heads, groups, groups, enable_gqa=True).placements == heads.placements


QUERY, KEY = (1, 2, 3, 4), (1, 2, 5, 4)
TYPICAL = Call(attention, [QUERY, KEY, KEY])

FAMILY = Family(
    operators=[
        Operator(
            TYPICAL,
            backward=["_attention_backward"],
            saved=[QUERY, KEY, KEY, QUERY, (1, 2, 3, 2)],
            trained=3,
            saves_result=True,
            trains_on_stock=True,
            draw=draw,
        )
    ],
    variants=[
        Call(attention, [(1, 4, 2, 4), KEY, KEY], {"is_causal": True, "enable_gqa": True}),
        Call(attention, [QUERY, KEY, KEY, (3, 5)], {"scale": 0.25}),
    ],
    corners=[
        Call(attention, [(2, 1, 2, 2)] * 3, {"is_causal": True, "scale": -1.0}),
        Call(attention, [(2, 1, 2, 2), (2, 1, 3, 2), (2, 1, 3, 2), (2, 1, 1, 3)]),
        Call(attention, [(2, 3), (4, 3), (4, 2)]),
        Call(attention, [(2, 2, 2)] * 3),
        Call(attention, [(2, 3), (2, 1, 2, 3), (2, 2, 1), (2,)]),
        Call(attention, [(0, 1, 2, 4)] * 3),
    ],
    large=[
        Call(attention, [(8, 16, 512, 64)] * 3),
        Call(
            attention,
            [(2, 32, 777, 80), (2, 8, 1030, 80), (2, 8, 1030, 80)],
            {"is_causal": True, "enable_gqa": True},
        ),
    ],
    sharded=[
        Call(attention, [(2, 3, 3, 4), (2, 3, 5, 4), (2, 3, 5, 4)]),
        Call(
            attention,
            [(2, 4, 3, 4), (2, 2, 3, 4), (2, 2, 3, 4)],
            {"is_causal": True, "enable_gqa": True},
        ),
        Call(attention, [(1, 6, 2, 2), (1, 3, 2, 2), (1, 3, 2, 2)], {"enable_gqa": True}),
    ],
    route=route,
    check_random=check_random,
    check_random_gradients=check_random_gradients,
    check_shards=check_shards,
)
