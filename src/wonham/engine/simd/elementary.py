"""The exponential and the logarithm of a vector, to within two units in the last place."""

import math
from typing import Any

import numpy as np

from wonham.engine.simd.compiler import inline
from wonham.engine.simd.primitives import Value
from wonham.engine.simd.vectors import DOUBLES, INTEGERS, Vector, lanewise, maximum, minimum, where

LOG_2 = math.log(2)
# log 2 in two parts; the first has so few digits that its product with a whole number is exact.
_LOG_2_HIGH = 0.6931471803691238
_LOG_2_LOW = 1.9082149292705877e-10
_FRACTION_BITS = 52
_BIAS = 1023
# A double of this size has no fraction: adding it rounds, and leaves the whole number in the low bits.
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS


def _bits(number: float) -> int:
    return int(np.float64(number).view(np.int64))


def _polynomial(builder: Any, x: Value, coefficients: list[float]) -> Value:
    """Estrin's scheme, whose chain of dependent operations is far shorter than Horner's."""
    terms = [DOUBLES(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        merged = [builder.fadd(a, builder.fmul(b, x, flags=["contract"]), flags=["contract"]) for a, b in pairs]
        terms, x = merged + terms[2 * len(merged) :], builder.fmul(x, x)
    return terms[0]


@lanewise
def power_of_two(builder: Any, exponent: Value) -> Value:
    """2**exponent for a whole number from -1022 to 1023, and 0 for -1023."""
    biased = builder.bitcast(builder.fadd(exponent, DOUBLES(_ROUNDER + _BIAS)), INTEGERS)
    return builder.bitcast(builder.shl(biased, INTEGERS(_FRACTION_BITS)), DOUBLES)


@lanewise
def binary_exponent(builder: Any, x: Value) -> Value:
    """floor(log2(x)) for a positive x, and -1023 for 0."""
    biased = builder.lshr(builder.bitcast(x, INTEGERS), INTEGERS(_FRACTION_BITS))
    shifted = builder.bitcast(builder.or_(biased, INTEGERS(_bits(_ROUNDER))), DOUBLES)
    return builder.fsub(shifted, DOUBLES(_ROUNDER + _BIAS))


@lanewise
def significand(builder: Any, x: Value) -> Value:
    """x / 2**binary_exponent(x), from 1 up to 2."""
    fraction = builder.and_(builder.bitcast(x, INTEGERS), INTEGERS(2**_FRACTION_BITS - 1))
    return builder.bitcast(builder.or_(fraction, INTEGERS(_bits(1.0))), DOUBLES)


@lanewise
def _exp_near_zero(builder: Any, x: Value) -> Value:
    """Taylor's series, for |x| <= log(2) / 2."""
    return _polynomial(builder, x, [1 / math.factorial(n) for n in range(13)])


@lanewise
def _atanh_over_x(builder: Any, x_squared: Value) -> Value:
    """Taylor's series, for |x| <= 0.172."""
    return _polynomial(builder, x_squared, [1 / (2 * n + 1) for n in range(10)])


@inline
def exp(x: Vector) -> Vector:
    """For x from -708 to 709."""
    twos = (x * (1 / LOG_2) + _ROUNDER) - _ROUNDER
    return _exp_near_zero(x - twos * _LOG_2_HIGH - twos * _LOG_2_LOW) * power_of_two(twos)


@inline
def exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """m near 1 and a whole n with exp(x) = m * 2**n, for any x. Minus infinity gives n of minus infinity."""
    twos = (x * (1 / LOG_2) + _ROUNDER) - _ROUNDER
    # Where x is too large to have a fraction, the remainder is noise or NaN.
    remainder = minimum(maximum(x - twos * _LOG_2_HIGH - twos * _LOG_2_LOW, -1.0), 1.0)
    return _exp_near_zero(remainder), twos


@inline
def log(x: Vector) -> Vector:
    """For finite x of at least 1e-307, and 0."""
    twos = binary_exponent(x * math.sqrt(2))
    near_one = x * power_of_two(0.0 - twos)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    return where(x > 0.0, twos * LOG_2 + 2.0 * ratio * _atanh_over_x(ratio * ratio), -math.inf)
