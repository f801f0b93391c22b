"""The spellings of GELU, for the passes whose operators take in an activation."""

import math

from ..patterns import Pattern, either, number, op, plus, times


def _written_out(x: Pattern, curve: Pattern) -> Pattern:
    """0.5 * x * (1 + curve), however it is bracketed."""
    half, step = number(0.5), plus(curve, number(1))
    return either(
        times(times(x, half), step), times(x, times(step, half)), times(times(x, step), half)
    )


def erf_gelu_of(x: Pattern) -> Pattern:
    """Written out. At infinity, a call of `gelu` may differ from this."""
    scaled = either(op("div", x, number(math.sqrt(2))), times(x, number(math.sqrt(0.5))))
    return _written_out(x, op("erf", scaled))


def tanh_gelu_of(x: Pattern) -> Pattern:
    cube = either(op("pow", x, number(3)), times(times(x, x), x))
    cubic = plus(x, times(cube, number(0.044715)))
    tanh = op("tanh", times(cubic, number(math.sqrt(2 / math.pi))))
    return either(op("gelu", x, approximate="tanh"), _written_out(x, tanh))
