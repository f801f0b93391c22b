"""Every operator against its stock expression, over dtypes, shapes, strides and options."""

from functools import partial

import pytest
import torch
from torch.utils._pytree import tree_leaves

from comparing import in_float64, layout, make, sampled, tolerance, widen
from families import FAMILIES, OPERATORS, family_of, route_of
from generators import FLOATS, for_all
from records import Call, Operator
from watching import taking

pytestmark = pytest.mark.usefixtures("forced_kernels")
each_drawn = pytest.mark.parametrize("operator", [op for op in OPERATORS if op.draw], ids=str)


@each_drawn
def test_results_match_stock(operator, device):
    family = family_of(operator.typical)
    for_all(operator, family.random_calls, partial(family.check_random, device=device))


def gradients(function, inputs, wanted, grads):
    leaves = [x.detach().requires_grad_(want) for x, want in zip(inputs, wanted, strict=True)]
    for result, grad in zip(tree_leaves(function(*leaves)), grads, strict=True):
        if result.requires_grad:
            result.backward(grad.to(result.dtype), retain_graph=True)
    return [leaf.grad for leaf in leaves]


@each_drawn
def test_gradients_match_float64(operator, device):
    def values(shape, dtype):
        """Small and positive, so that no sum cancels and a relative bound holds everywhere."""
        return sampled([0.125, 0.25, 0.375, 0.5] if dtype.is_signed else [0, 1])(shape)

    def check(call, specs, generator):
        inputs = make(specs, values, device)
        wanted = [x.is_floating_point() and generator.chance(0.7) for x in inputs]
        try:
            results = tree_leaves(call.stock(*inputs))
            gradients(call.stock, inputs, wanted, results)
        except (RuntimeError, IndexError):
            return
        grads = [generator.spec(tuple(y.shape), y.dtype).make(values, device) for y in results]
        with taking(route_of(call, inputs)):
            ours = gradients(call.ours, inputs, wanted, grads)
        exact = gradients(partial(in_float64, call), list(map(widen, inputs)), wanted, grads)
        for actual, expected in zip(ours, exact, strict=True):
            if expected is None:  # As for an exclusive scan of a 0-d tensor, which is a constant.
                assert actual is None or not actual.any()
            else:
                rtol = 2 * tolerance(*results, *inputs)
                torch.testing.assert_close(widen(actual), expected, rtol=rtol, atol=0)

    if own := family_of(operator.typical).check_random_gradients:
        check = partial(own, device=device)
    # float16 is left out, since long sums overflow it.
    for_all(operator, 300, check, dtypes=[torch.float32, torch.bfloat16, torch.float64])


@pytest.mark.parametrize(
    ("name", "count", "scalars"), [helper for family in FAMILIES for helper in family.helpers]
)
def test_backward_helpers_lay_results_out_as_meta_says(name, count, scalars, device):
    """Compiled code takes the Meta kernel's word for it."""
    helper = getattr(torch.ops.hotops, name)

    def draw(generator):
        shape, dtype = generator.shape(), generator.dtype()
        return [generator.spec(shape, dtype) for _ in range(count)], {}

    def check(call, specs, generator):
        real, meta = (
            [layout(y) for y in tree_leaves(helper(*make(specs, sampled([1.0]), where), *scalars))]
            for where in (device, "meta")
        )
        assert real == meta

    for_all(Operator(Call(helper, []), [], [], draw=draw), 150, check, dtypes=FLOATS)
