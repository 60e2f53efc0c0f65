"""The exponential and the logarithm of a vector, to within a few units in the last place."""

import math
from collections.abc import Sequence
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
_ALL_WHOLE = 2.0**_FRACTION_BITS
_ROUNDER = 1.5 * _ALL_WHOLE


def _bits(number: float) -> int:
    return int(np.float64(number).view(np.int64))


def _polynomial(builder: Any, x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's scheme on the even and the odd terms apart, which halves the chain of dependent operations."""

    def horner(point: Value, terms: Sequence[Value]) -> Value:
        if len(terms) == 1:
            return terms[0]
        product = builder.fmul(horner(point, terms[1:]), point, flags=["contract"])
        return builder.fadd(product, terms[0], flags=["contract"])

    square, terms = builder.fmul(x, x), [DOUBLES(float(coefficient)) for coefficient in coefficients]
    return horner(x, [horner(square, terms[::2]), horner(square, terms[1::2])])


def _into_exponent(builder: Any, biased: Value) -> Value:
    return builder.bitcast(builder.shl(builder.bitcast(biased, INTEGERS), INTEGERS(_FRACTION_BITS)), DOUBLES)


_low_bits_as_exponent = lanewise(_into_exponent)


@lanewise
def power_of_two(builder: Any, exponent: Value) -> Value:
    """2**exponent for a whole number from -1022 to 1023, and 0 for -1023."""
    return _into_exponent(builder, builder.fadd(exponent, DOUBLES(_ROUNDER + _BIAS)))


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
    """exp(x) for |x| <= log(2) / 2. Taylor's series needs 13 terms; economised in Chebyshev's basis it needs 11."""
    slope = np.polynomial.Polynomial([1 / math.factorial(n + 1) for n in range(16)])  # (exp(x) - 1) / x
    economised = slope.convert([-LOG_2 / 2, LOG_2 / 2], np.polynomial.Chebyshev).truncate(10)
    return _polynomial(builder, x, [1.0, *economised.convert(kind=np.polynomial.Polynomial).coef])


@lanewise
def _atanh_over_x(builder: Any, x_squared: Value) -> Value:
    """atanh(x) / x by Taylor's series, for |x| <= 0.172."""
    return _polynomial(builder, x_squared, [1 / (2 * n + 1) for n in range(10)])


@inline
def nearest(x: Vector) -> Vector:
    """The nearest whole number, for |x| below 2**51."""
    return (x + _ROUNDER) - _ROUNDER


@inline
def nearest_count(x: Vector) -> Vector:
    """The nearest whole number from 0 to 2**52, beyond which every double is whole. NaN gives 0."""
    return minimum((maximum(x, 0.0) + _ALL_WHOLE) - _ALL_WHOLE, _ALL_WHOLE)


@inline
def exp(x: Vector) -> Vector:
    """The exponential, for x from -708 to 709."""
    biased = x * (1 / LOG_2) + (_ROUNDER + _BIAS)
    twos = biased - (_ROUNDER + _BIAS)
    return _exp_near_zero(x - twos * _LOG_2_HIGH - twos * _LOG_2_LOW) * _low_bits_as_exponent(biased)


@inline
def exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """m near 1 and a whole n with exp(x) = m * 2**n, for any x. Minus infinity gives n of minus infinity."""
    twos = nearest(x * (1 / LOG_2))
    # Where x is too large to have a fraction, the remainder is noise or NaN.
    remainder = minimum(maximum(x - twos * _LOG_2_HIGH - twos * _LOG_2_LOW, -0.35), 0.35)
    return _exp_near_zero(remainder), twos


@inline
def log(x: Vector) -> Vector:
    """The logarithm, for 0 and for finite x of at least 1e-307."""
    twos = binary_exponent(x * math.sqrt(2))
    near_one = x * power_of_two(0.0 - twos)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    return where(x > 0.0, twos * LOG_2 + 2.0 * ratio * _atanh_over_x(ratio * ratio), -math.inf)
