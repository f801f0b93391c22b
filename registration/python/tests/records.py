"""What a family of operators tells the shared suites about itself. See families/."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce

import torch
from torch.utils._pytree import tree_leaves


@dataclass
class Call:
    """An operator with its options bound, so that only tensors are left to pass."""

    expression: Callable  # The stock expression, under the operator's name.
    shapes: list
    options: dict = field(default_factory=dict)

    def __str__(self):
        shapes = ["x".join(map(str, shape)) or "0d" for shape in self.shapes]
        return "-".join([self.name, *shapes, *(f"{k}={v}" for k, v in self.options.items())])

    @property
    def name(self):
        return self.expression.__name__

    @property
    def operator(self):
        return getattr(torch.ops.hotops, self.name).default

    def arguments(self, *tensors):
        """The operator's positional and keyword arguments."""
        return tensors, self.options

    def apply(self, function, *tensors):
        """Calls a function that takes what the operator does."""
        positional, keywords = self.arguments(*tensors)
        return function(*positional, **keywords)

    def ours(self, *tensors):
        return self.apply(self.operator, *tensors)

    def stock(self, *tensors):
        return self.expression(*tensors, **self.options)

    def reference(self, *tensors):
        """The stock expression, or an equal one where stock's higher derivatives are wrong."""
        return self.stock(*tensors)

    def grown(self, batch, length):
        """A shape for the first input with these sizes, or the first alone, and their dims."""
        return (batch, length, *self.shapes[0]), (0, 1)

    def inputs(self, device="cpu", dtype=torch.float64, grad=False, seed=0):
        generator = torch.Generator().manual_seed(seed)
        values = [torch.randn(shape, generator=generator) for shape in self.shapes]
        return tuple(value.to(device, dtype).requires_grad_(grad) for value in values)


@dataclass
class Operator:
    """One operator of a family."""

    typical: Call
    """A small call that still works when its first input is `grown`, or gets a dim in front."""

    backward: list
    """The names of the operators that the gradients of its first `trained` inputs take."""

    saved: list
    """The shapes of what it saves when only its first input wants a gradient."""

    trained: int = 2

    saves_result: bool = False
    """Whether the backward pass reads the result, as stock's does."""

    trains_on_stock: bool = False
    """Whether stock's own backward pass serves a GPU call that does not take our kernel."""

    draw: Callable | None = None
    """Makes a random call from a `Generator`: a `Spec` for each input, and the options."""

    def __str__(self):
        return self.typical.name


@dataclass
class Family:
    operators: list

    variants: list = field(default_factory=list)
    """Calls like the typical ones, which reach our kernels in another way."""

    corners: list = field(default_factory=list)
    """Small odd calls: 0-d, empty, broadcast."""

    large: list = field(default_factory=list)
    """Calls that fill a GPU, for the tests of threads, streams, graph capture and memory."""

    sharded: list = field(default_factory=list)
    """Calls to try as DTensors, with their first two inputs split in every way."""

    composites: list = field(default_factory=list)
    """Calls of the family's own composites, which only the next release's snapshot takes."""

    helpers: list = field(default_factory=list)
    """For each private operator, its name, its number of tensors, and its other arguments."""

    route: Callable = lambda call, inputs: None
    """The route of our own kernel that a call must take when forced to, or None if it need not."""

    check_random: Callable | None = None
    """Takes a drawn call, its specs, the generator and the device, and holds the call to stock."""

    check_random_gradients: Callable | None = None
    """The same for gradients, where their terms cancel and no bound holds for each element."""

    random_calls: int = 500

    check_shards: Callable = lambda split: None
    """Checks which results stay split. `split(x, dim)` makes a DTensor, replicated for None."""


def loss(results):
    """A number that depends on each element of a result, or of a tuple of them, in its own way."""
    return reduce(torch.add, (result.real.sin().sum() for result in tree_leaves(results)))


def gradients_of(results, inputs, seed=torch.ones_like):
    results = tree_leaves(results)
    return torch.autograd.grad(results, inputs, [seed(result) for result in results])
