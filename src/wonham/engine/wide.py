"""Numbers of unlimited range: a mantissa near 1 and an exponent of its own. Zero has exponent minus infinity.

Unlike logarithms they lose no digits as they grow, and adding them needs no exponential.
"""

import math
from typing import Annotated, Any, NamedTuple

from numba import types

from wonham.engine.limits import FLOOR, LOG_FLOOR, LOWEST
from wonham.engine.simd import (
    Vector,
    Vectors,
    across_max,
    across_sum,
    binary_exponent,
    exp,
    exp_parts,
    inline,
    maximum,
    power_of_two,
    significand,
    span_of,
    splat,
    where,
)
from wonham.engine.simd.vectors import vector

_NEGLIGIBLE = math.log2(FLOOR)
_FADED, _GROWN = 1e-30, 1e6


class Wide(NamedTuple):
    mantissa: Vector
    exponent: Vector


Wides = Annotated[Any, span_of(types.NamedUniTuple(vector, 2, Wide))]


@inline
def floored(weights: Vector, is_log: bool) -> Vector:
    """The weights as plain doubles, with positive ones raised to FLOOR as the underflow rule requires."""
    if is_log:
        return where(weights > -math.inf, exp(maximum(weights, LOG_FLOOR)), 0.0)
    return where(weights > 0.0, maximum(weights, FLOOR), 0.0)


@inline
def widen(plain: Vector) -> Wide:
    """Split plain doubles into mantissas and exponents."""
    return Wide(significand(plain), where(plain > 0.0, binary_exponent(plain), -math.inf))


@inline
def wide_exp(logs: Vector) -> Wide:
    """exp(logs), with unlimited range."""
    mantissa, exponent = exp_parts(logs)
    return Wide(mantissa, exponent)


@inline
def times(a: Wide, b: Wide) -> Wide:
    return Wide(a.mantissa * b.mantissa, a.exponent + b.exponent)


@inline
def narrow(wide: Wide, exponent: Vector) -> Vector:
    """wide / 2**exponent as plain doubles, with whatever is below FLOOR dropped."""
    shift = wide.exponent - exponent
    return where(shift > _NEGLIGIBLE, wide.mantissa * power_of_two(shift), 0.0)


@inline
def narrow_all(wides: Wides, count: int, plain: Vectors) -> tuple[float, float]:
    """Write wides / 2**top to `plain`, where top is their largest exponent. Returns top and the sum of `plain`."""
    tops = splat(LOWEST)
    for i in range(count):
        tops = maximum(wides[i].exponent, tops)
    top = across_max(tops)
    total = splat(0.0)
    for i in range(count):
        plain[i] = narrow(wides[i], splat(top))
        total += plain[i]
    return top, across_sum(total)


@inline
def narrow_lazily(wides: Wides, count: int, plain: Vectors) -> tuple[float, float]:
    """As `narrow_all`, for numbers that drift from about 1: top is 0 until their sum is far from it.

    Finding the largest exponent is slow, and the next step would have to wait for it.
    """
    totals = splat(0.0)
    for i in range(count):
        plain[i] = narrow(wides[i], splat(0.0))
        totals += plain[i]
    return rescale_if_far(totals, wides, count, plain)


@inline
def rescale_if_far(totals: Vector, wides: Wides, count: int, plain: Vectors) -> tuple[float, float]:
    """Return a top of 0 and the sum of `totals` if that is near enough to 1, and otherwise `narrow_all`."""
    total = across_sum(totals)
    return (0.0, total) if _FADED < total < _GROWN else narrow_all(wides, count, plain)
