"""stepwise_recurrence is its loop for any input, and one scan where that cannot be told."""

import pytest
import torch
from torch.testing import assert_close

from comparing import layout, sampled
from composites import ops, run_and_tell, stepwise_recurrence
from generators import Generator

STEPS = ["a * h + b", "h * a + b", "b + a * h", "b + h * a"]


def draw(generator):
    shape = [generator.choice([1, 2, 3, 5]) for _ in range(generator.randrange(5))]
    length, dtype = (
        generator.choice([0, 1, 3, 8, 9, 9]),
        generator.dtype(torch.float32, torch.int64),
    )

    def operand(has_steps):
        sizes, dim = list(generator.broadcastable(tuple(shape))), None
        if has_steps:
            dim = generator.randint(0, len(sizes))
            sizes.insert(dim, max(length + generator.choice([0, 0, 0, 0, 2, -1]), 0))
            dim -= generator.choice([0, len(sizes)])
        own = dtype if generator.chance(0.9) else generator.dtype()
        return generator.spec(tuple(sizes), own).make(sampled([0, 1, 1, 2]), "cpu"), dim

    (a, a_dim), (b, b_dim), (initial, _) = map(operand, [generator.chance(0.8), True, False])
    dim = generator.randint(-len(shape) - 1, len(shape))
    return a, b, initial, length, a_dim, b_dim, dim, generator.choice(STEPS)


def test_values_dtypes_strides_and_errors_are_those_of_the_loop():
    generator, fused = Generator(0), 0
    torch.manual_seed(0)
    for _ in range(600):
        arguments = draw(generator)
        try:
            expected = stepwise_recurrence(*arguments)
        except (RuntimeError, IndexError) as error:
            with pytest.raises(type(error)):
                ops.stepwise_recurrence(*arguments)
            continue
        results, is_fused = run_and_tell(lambda given=arguments: ops.stepwise_recurrence(*given))
        fused += is_fused
        assert list(map(layout, results)) == list(map(layout, expected))
        assert_close(results, expected, rtol=0, atol=0)
        assert not any(result._is_view() for result in results)
    assert fused > 80


def test_16_bit_states_are_rounded_at_each_step_as_in_the_loop():
    ones = torch.ones(300, dtype=torch.bfloat16)
    (_, last), is_fused = run_and_tell(
        lambda: ops.stepwise_recurrence(ones, ones, ones[0], 300, 0, 0, 0)
    )
    assert (last.item(), is_fused) == (256, False)


def test_another_step_is_refused_by_name():
    x = torch.ones(3)
    with pytest.raises(RuntimeError, match=r"step is 'a \* h - b'"):
        ops.stepwise_recurrence(x, x, x, 3, 0, 0, 0, "a * h - b")
