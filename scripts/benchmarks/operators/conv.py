"""Convolutions on the CPU, with a batch norm and an activation, beside stock's steps."""

import functools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import measure
from ..measure import Call, Row, Table


@dataclass
class Layer:
    """Its padding keeps the size, unless the windows do not overlap."""

    shape: tuple[int, ...]
    channels: int
    kernel: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    is_bare: bool = False

    def __str__(self) -> str:
        options = {"stride": self.stride, "groups": self.groups, "dilation": self.dilation}
        notes = [f", {name} {number}" for name, number in options.items() if number > 1]
        notes += [", alone"] * self.is_bare
        return f"{measure.shape_text(self.shape)} -> {self.channels}, {self.kernel}{''.join(notes)}"

    def options(self) -> tuple[list[int], list[int], list[int], int]:
        padding = 0 if self.kernel == self.stride else self.kernel // 2 * self.dilation
        return [self.stride], [padding], [self.dilation], self.groups

    def ours(self, x: Tensor, weight: Tensor, mean: Tensor, var: Tensor) -> Tensor:
        steps = {"running_mean": mean, "running_var": var, "activation": "relu"}
        return torch.ops.hotops.conv_block(
            x, weight, None, *self.options(), **({} if self.is_bare else steps)
        )

    def stock(self, x: Tensor, weight: Tensor, mean: Tensor, var: Tensor) -> Tensor:
        y = getattr(F, f"conv{x.dim() - 2}d")(x, weight, None, *self.options())
        return y if self.is_bare else F.batch_norm(y, mean, var).relu_()


LAYERS = [
    Layer((8, 3, 224, 224), 64, 7, stride=2),
    Layer((8, 64, 56, 56), 64, 3),
    Layer((8, 128, 28, 28), 128, 3),
    Layer((8, 256, 14, 14), 256, 3),
    Layer((8, 512, 7, 7), 512, 3),
    Layer((1, 512, 7, 7), 512, 3),
    Layer((8, 64, 56, 56), 256, 1),
    Layer((8, 256, 56, 56), 64, 1),
    Layer((8, 1024, 14, 14), 256, 1),
    Layer((8, 512, 7, 7), 2048, 1),
    Layer((8, 256, 28, 28), 256, 3, stride=2),
    Layer((8, 3, 224, 224), 768, 16, stride=16, is_bare=True),
    Layer((1, 512, 8000), 512, 3, stride=2, is_bare=True),
    Layer((1, 64, 24, 24, 24), 64, 3),
    Layer((8, 144, 56, 56), 144, 3, groups=144),
    Layer((8, 96, 112, 112), 96, 3, stride=2, groups=96),
    Layer((8, 672, 14, 14), 672, 5, groups=672),
]


def _row(layer: Layer) -> Row:
    """Where a layer goes to stock, "forced" shows what our kernel would take."""
    kernel = [layer.kernel] * (len(layer.shape) - 2)
    weight = torch.randn(layer.channels, layer.shape[1] // layer.groups, *kernel)
    weight /= math.sqrt(weight[0].numel())
    statistics = torch.randn(layer.channels) / 4, torch.rand(layer.channels) + 0.5
    inputs = torch.randn(layer.shape), weight, *statistics
    calls: dict[str, Call] = {
        "ours": functools.partial(layer.ours, *inputs),
        "stock": functools.partial(layer.stock, *inputs),
    }
    route = measure.routes_of(calls["ours"])
    result, exact = calls["ours"](), layer.stock(*(tensor.double() for tensor in inputs))
    if route == "conv/stock":
        error = measure.relative_error(result, exact)
        calls["forced"] = functools.partial(measure.forced_on_cpu, calls["ours"])
    else:
        error = measure.checked_error(str(layer), result, exact)
    ms = measure.time_calls(calls, "cpu")
    rate = 2 * result.numel() * weight[0].numel() / ms["ours"] / 1e6
    return Row(str(layer), route, error, ms, {"GFLOP/s": rate})


def random_layers(count: int) -> Iterator[Layer]:
    """Of up to 2 GFLOP and 64 MB, with sizes that are even in their logarithm."""
    rng = random.Random(0)

    def size(most: int) -> int:
        return round(most ** rng.random())

    while count:
        dims, kernel = rng.choice([1, 2, 2, 2, 2, 3]), rng.choice([1, 1, 1, 3, 3, 3, 4, 5, 7])
        side = kernel + size({1: 16000, 2: 256, 3: 32}[dims])
        inputs, outputs = (size(256) * rng.choice([1, 4, 8]) for _ in range(2))
        groups = rng.choice([1, 1, 1, 1, 1, 4, 32, inputs, inputs])
        inputs, outputs = (-(-n // groups) * groups for n in (inputs, outputs))
        if groups == inputs > 1:
            outputs = inputs
        stride, dilation = rng.choice([1, 1, 1, 1, 2, 2, 3, kernel]), rng.choice([1] * 7 + [2])
        shape = (size(32), inputs, *[side] * dims)
        results = shape[0] * outputs * math.ceil(side / stride) ** dims
        work = 2 * results * inputs // groups * kernel**dims
        if work < 2e9 and max(math.prod(shape), results) < 2**24 and side > kernel * dilation:
            count -= 1
            yield Layer(shape, outputs, kernel, stride, groups, dilation, rng.random() < 0.3)


TABLES = [
    Table("conv-cpu", lambda _: map(_row, LAYERS), needs_gpu=False),
    Table("conv-cpu-sweep", lambda _: map(_row, random_layers(100)), needs_gpu=False),
]
