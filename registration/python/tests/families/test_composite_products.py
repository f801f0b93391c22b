"""bmm, tensordot and einsum: stock's values, strides and errors, on random calls."""

import math
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from comparing import layout
from composites import bmm, ops, run_and_tell, tensordot
from generators import Generator

pytestmark = pytest.mark.usefixtures("decomposed")
SIZES = [1, 1, 2, 3, 4, 5]


def make(random, shape, device):
    """Now and then with a size that broadcasts, or that does not fit."""
    if shape and random.chance(0.15):
        shape[random.randrange(len(shape))] = random.choice([0, 1, 1, 1, 6])
    spec = random.spec(tuple(shape), torch.float32)
    return spec.make(lambda own, dtype: torch.randn(own), device)


def draw_bmm(random, device):
    batch, m, k, n = random.choices(SIZES, k=4)
    inputs = [make(random, shape, device) for shape in ([batch, m, k], [batch, k, n])]
    if random.chance(0.3):
        return inputs, {}
    bias = make(random, list(random.broadcastable((batch, m, n))), device)
    factors = {name: random.choice([1, 1, 0, -0.5]) for name in ("beta", "alpha")}
    return [*inputs, bias if factors["beta"] else bias * math.nan], factors


def draw_tensordot(random, device):
    shapes = [random.choices(SIZES, k=random.randint(1, 4)) for _ in range(2)]
    count = random.randint(0, min(map(len, shapes)))
    dims = [random.sample(range(-len(shape), 0), count) for shape in shapes]
    for of_a, of_b in zip(*dims, strict=True):
        shapes[1][of_b] = shapes[0][of_a]
    if count and random.chance(0.3):
        dims[0][0] = random.randint(0, 3)
    return [*(make(random, shape, device) for shape in shapes), *dims], {}


def draw_einsum(random, device):
    sizes = {letter: [random.choice(SIZES)] for letter in "abcdZ"}
    sizes["..."] = random.choices(SIZES, k=random.randint(0, 2))
    terms = [random.sample(list(sizes), random.randint(1, 4)) for _ in range(2)]
    if random.chance(0.05):
        terms[0].append(terms[0][0])
    result = [x for x in sizes if random.chance([0.01, 0.95, 0.3][sum(x in t for t in terms)])]
    random.shuffle(result)
    equation = ", ".join(map("".join, terms)) + random.choice(["", *[f"->{''.join(result)}"] * 3])
    shapes = [[n for letter in term for n in sizes[letter]] for term in terms]
    return [equation, [make(random, shape, device) for shape in shapes]], {}


@pytest.mark.parametrize(
    ("operator", "stock", "draw"),
    [
        (ops.bmm, bmm, draw_bmm),
        (ops.tensordot, tensordot, draw_tensordot),
        (ops.einsum, torch.einsum, draw_einsum),
    ],
    ids=["bmm", "tensordot", "einsum"],
)
def test_random_calls_match_stock(operator, stock, draw, device):
    random, decomposed, count = Generator(0), 0, 500
    torch.manual_seed(0)
    for _ in range(count):
        inputs, options = draw(random, device)
        case = str([getattr(x, "shape", x) for x in tree_leaves(inputs)] + [options])
        try:
            expected = stock(*inputs, **options)
        except (RuntimeError, IndexError) as error:
            with pytest.raises(type(error)):
                operator(*inputs, **options)
            continue
        actual, is_decomposed = run_and_tell(partial(operator, *inputs, **options))
        decomposed += is_decomposed
        assert layout(actual) == layout(expected), case
        assert_close(actual, expected, equal_nan=True, msg=lambda text, c=case: f"{c}: {text}")
    assert decomposed > count / 5


def test_an_ignored_bias_gets_a_gradient_of_zeros():
    bias, a = torch.full((2,), math.nan, requires_grad=True), torch.ones(1, 2, 2)
    result = ops.bmm(a, a, bias, beta=0)
    assert result.eq(2).all()
    assert torch.autograd.grad(result.sum(), bias)[0].tolist() == [0, 0]


def test_factors_without_a_bias_are_refused():
    with pytest.raises(ValueError, match="need a bias"):
        ops.bmm(torch.ones(1, 2, 2), torch.ones(1, 2, 2), alpha=2)
