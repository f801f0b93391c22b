from functools import partial

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from comparing import assert_stock_or_close, make, run_both, tolerance, widen
from records import Call, Family, Operator
from watching import has_kernels, taking

KERNEL_DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def layer_norm(x, weight=None, bias=None, dims=1, eps=1e-5):
    return F.layer_norm(x, x.shape[-dims:], weight, bias, eps)


def rms_norm(x, weight=None, dims=1, eps=None):
    return F.rms_norm(x, x.shape[-dims:], weight, eps)


def add_layer_norm(x, residual, *parameters, **options):
    total = x + residual
    return layer_norm(total, *parameters, **options), total


def add_rms_norm(x, residual, *parameters, **options):
    total = x + residual
    return rms_norm(total, *parameters, **options), total


class Norm(Call):
    """In the place of `shape`, it has an option `dims`: how many of the last dims make a row."""

    def split(self, tensors):
        """What is added up and normalized, and then the weight and the bias."""
        count = 2 if self.name.startswith("add_") else 1
        return tensors[:count], tensors[count:]

    def arguments(self, *tensors):
        addends, parameters = self.split(tensors)
        options = dict(self.options)
        shape = torch.broadcast_shapes(*(x.shape for x in addends))[-options.pop("dims", 1) :]
        return (*addends, [int(size) for size in shape], *parameters), options

    def reference(self, *tensors):
        """Stock's layer norm has a wrong second derivative by its weight and x: not symmetric."""
        addends, parameters = self.split(tensors)
        plain = self.stock(*addends)
        if not parameters:
            return plain
        result, *total = tree_leaves(plain)
        result = result * parameters[0] + sum(parameters[1:])
        return (result, *total) if total else result


def draw(random, addends, parameters):
    dtype = random.dtype(*KERNEL_DTYPES)
    specs = [random.spec(random.shape(), dtype)]
    dims = random.choice([1, 1, 1, 2, 3])
    row = specs[0].shape[-dims:]
    if addends == 2:
        specs = random.with_second(specs[0], dtype if random.chance(0.9) else random.dtype())
    for _ in range(random.randint(0, parameters)):
        shape = row if random.chance(0.95) else random.broadcastable(row)
        specs.append(random.spec(shape, dtype if random.chance(0.95) else random.dtype()))
    eps = random.choice([{}, {"eps": 1e-12}, {"eps": 0.25}])
    return specs, {"dims": dims, **eps}


def values(shape, dtype):
    return torch.randn(shape) if dtype.is_signed else torch.randint(4, shape)


def check_random(call, specs, random, device):
    inputs = make(specs, values, device, random.chance(0.2))
    if not (results := run_both(call, inputs, route(call, inputs))):
        return
    ours, stock = map(tree_leaves, results)
    torch.testing.assert_close(ours[1:], stock[1:], rtol=0, atol=0, equal_nan=True)
    x = stock[1] if len(stock) == 2 else inputs[0]
    plain = layer_norm if "layer" in call.name else partial(rms_norm, eps=2.0**-23)
    # On the CPU, since for some widths stock's GPU kernel turns an infinite mean square into NaN.
    wide = [widen(tensor).cpu() for tensor in (x, *call.split(inputs)[1])]
    exact = plain(*wide, **call.options).to(device)
    rtol = tolerance(ours[0])
    assert_stock_or_close(ours[0], stock[0], exact, rtol=rtol, atol=rtol)


def check_random_gradients(call, specs, random, device):
    """Each element is held to the size of its terms, which a large eps keeps near 1."""
    call = Norm(call.expression, call.shapes, call.options | {"eps": 1.0})
    inputs = make(specs, values, device)
    wanted = [random.chance(0.7) for _ in inputs]

    def gradients(function, tensors, grads=None):
        leaves = [x.detach().requires_grad_(want) for x, want in zip(tensors, wanted, strict=True)]
        results = tree_leaves(function(*leaves))
        for result, grad in zip(results, grads or results, strict=True):
            if result.requires_grad:
                result.backward(grad.detach().to(result.dtype), retain_graph=True)
        return results, [leaf.grad for leaf in leaves]

    try:
        results, _ = gradients(call.stock, inputs)
    except RuntimeError:
        return
    grads = [random.spec(tuple(y.shape), y.dtype).make(values, device) for y in results]
    with taking(route(call, inputs)):
        _, ours = gradients(call.ours, inputs, grads)
    _, exact = gradients(call.stock, list(map(widen, inputs)), grads)
    for actual, expected in zip(ours, exact, strict=True):
        assert (actual is None) == (expected is None)
        if expected is not None and expected.numel():
            terms = max(results[0].numel() // expected.numel(), 1)
            rtol = tolerance(*inputs)
            torch.testing.assert_close(widen(actual), expected, rtol=rtol, atol=2 * rtol * terms)


def route(call, inputs):
    first = inputs[0]
    alike = all(x.dtype == first.dtype and x.numel() for x in inputs)
    addends, _ = call.split(inputs)
    # Stock's RMS norm keeps a channels-last format, and so we leave that to it.
    any_format = "layer" in call.name or all(x.dim() < 4 for x in addends)
    if alike and first.dtype in KERNEL_DTYPES and any_format and has_kernels(first):
        return f"norm/{first.device.type}"


def check_shards(split):
    rows, weight = split(torch.randn(4, 4), 0), split(torch.randn(4), None)
    assert torch.ops.hotops.layer_norm(rows, [4], None, weight).placements == rows.placements
    for result in torch.ops.hotops.add_rms_norm(rows, weight, [4], weight):
        assert result.placements == rows.placements


LAYER_NORM = Norm(layer_norm, [(3, 4), (4,), (4,)])
RMS_NORM = Norm(rms_norm, [(3, 4), (4,)])
ADD_LAYER_NORM = Norm(add_layer_norm, [(3, 4), (3, 4), (4,), (4,)], {"eps": 0.25})
ADD_RMS_NORM = Norm(add_rms_norm, [(3, 4), (3, 4), (4,)], {"eps": 0.25})


def record(typical, addends, saved):
    count = len(typical.shapes)
    drawn = partial(draw, addends=addends, parameters=count - addends)
    return Operator(typical, ["_norm_backward"], saved, trained=count, draw=drawn)


FAMILY = Family(
    operators=[
        record(LAYER_NORM, addends=1, saved=[(3, 4), (4,)]),
        record(RMS_NORM, addends=1, saved=[(3, 4), (4,)]),
        record(ADD_LAYER_NORM, addends=2, saved=[(4,), (3, 4)]),
        record(ADD_RMS_NORM, addends=2, saved=[(4,), (3, 4)]),
    ],
    corners=[
        Norm(layer_norm, [(2, 3), (2, 3), (2, 3)], {"dims": 2, "eps": 0.25}),
        Norm(rms_norm, [(2, 2, 3)], {"dims": 2, "eps": 0.25}),
        Norm(rms_norm, [(0, 3), (3,)]),
        Norm(add_layer_norm, [(3,), (2, 1), (3,)]),
        Norm(add_rms_norm, [(2, 3), ()]),
    ],
    large=[
        Norm(layer_norm, [(1024, 2049), (2049,), (2049,)]),
        Norm(add_rms_norm, [(4096, 768), (4096, 768), (768,)]),
    ],
    sharded=[LAYER_NORM, Norm(add_rms_norm, [(2, 3, 4), (3, 4)])],
    route=route,
    check_random=check_random,
    check_random_gradients=check_random_gradients,
    random_calls=300,
    check_shards=check_shards,
)
