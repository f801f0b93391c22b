"""Seeded random calls, on tensors of any dtype, shape and strides. Some must be refused."""

import math
import os
import random
from dataclasses import dataclass, replace

import pytest
import torch

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
INTEGERS = [torch.bool, torch.uint8, torch.int32, torch.int64]
DTYPES = [*FLOATS * 4, *INTEGERS * 2, torch.int8, torch.int16, torch.complex64]

# Sizes on both sides of the widths of vectors, warps and tiles.
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 31, 32, 33, 64, 100, 128, 257, 1024, 1025, 4100, 70_001]


@dataclass
class Spec:
    """A view into a larger tensor, whose other elements would spoil a result if they were read."""

    shape: tuple
    dtype: torch.dtype
    order: list  # The dims in memory, outermost first.
    cuts: list  # For each dim: "whole", "padded", "stepped" or "expanded".
    offset: int

    def make(self, values, device):
        """`values(shape, dtype)` gives the elements."""
        pairs = zip(self.shape, self.cuts, strict=True)
        own = [min(n, 1) if cut == "expanded" else n for n, cut in pairs]
        strides, count = [0] * len(own), 1
        for dim in reversed(self.order):
            strides[dim] = count * (2 if self.cuts[dim] == "stepped" else 1)
            count = strides[dim] * (max(own[dim], 1) + (self.cuts[dim] == "padded"))
        poison = math.nan if self.dtype.is_floating_point else 99
        storage = torch.full((count + self.offset,), poison, dtype=self.dtype, device=device)
        view = storage.as_strided(own, strides, self.offset)
        return view.copy_(values(own, self.dtype)).expand(self.shape)


class Generator(random.Random):
    """The parts that a family draws its random calls from."""

    dtypes = DTYPES

    def chance(self, probability):
        return self.random() < probability

    def dtype(self, *likely):
        return self.choice(likely if likely and self.chance(0.8) else self.dtypes)

    def shape(self):
        shape, limit = [], self.choice([100, 5_000, 5_000, 300_000])
        for _ in range(self.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 8])):
            shape.append(self.choice([n for n in SIZES if n * math.prod(shape) <= limit]))
        if shape and self.chance(0.03):
            shape[0] = 0
        return tuple(self.sample(shape, len(shape)))

    def broadcastable(self, shape):
        if self.chance(0.5):
            return shape
        if shape and self.chance(0.05):
            return (*shape[:-1], shape[-1] + 1)
        return tuple(self.choice([n, 1]) for n in shape[self.choice([0, 0, 0, 1, 2, 8]) :])

    def spec(self, shape, dtype):
        order = list(range(len(shape)))
        if self.chance(0.3):
            self.shuffle(order)
        kinds = (
            ["whole"] if self.chance(0.5) else ["whole", "whole", "padded", "stepped", "expanded"]
        )
        return Spec(
            shape, dtype, order, self.choices(kinds, k=len(shape)), self.choice([0, 0, 1, 2])
        )

    def with_second(self, first, dtype):
        inputs = [first, self.spec(self.broadcastable(first.shape), dtype)]
        return inputs[::-1] if self.chance(0.25) else inputs


def for_all(operator, count, check, dtypes=DTYPES):
    """Runs `check(call, specs, generator)` on random calls of a family's operator, smallest first.

    The calls are the same on every run. HOTOPS_SEED gives others, and HOTOPS_EFFORT scales `count`.
    """
    generator = Generator(f"{operator} {os.environ.get('HOTOPS_SEED', 0)}")
    generator.dtypes = dtypes
    count = math.ceil(count * float(os.environ.get("HOTOPS_EFFORT", 1)))
    calls = [operator.draw(generator) for _ in range(count)]
    for specs, options in sorted(calls, key=lambda call: max(math.prod(s.shape) for s in call[0])):
        torch.manual_seed(generator.getrandbits(32))
        call = replace(operator.typical, shapes=[spec.shape for spec in specs], options=options)
        try:
            check(call, specs, generator)
        except (Exception, pytest.fail.Exception) as error:
            raise AssertionError(f"{operator} with {options} on {specs}") from error
