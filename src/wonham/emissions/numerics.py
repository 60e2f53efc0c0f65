"""Arithmetic that several emissions share: layouts, log-probabilities, Newton's method and covariances."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
lazy from scipy.special import digamma, gammaln, xlogy

from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.parameters import Block

LOG_ROOT_2PI = math.log(2 * math.pi) / 2
_STIRLING_FROM, _SERIES_FROM = 50, 16.0
_Function = Callable[[FloatArray], FloatArray]
_LONGEST = 2.0  # the longest step of Newton's method, in the logarithm
# After a step this short, or one that gains so few nats near an optimum, the next pass of EM does as well as another.
_NEAR, _LITTLE = 0.1, 0.05


def layout_of(states: int, channels: int) -> tuple[int, ...]:
    """Return the shape of a family's parameters, which has no axis of channels if there is only one."""
    return (states, channels) if channels > 1 else (states,)


def by_state(terms: FloatArray) -> FloatArray:
    """Sum (states,) or (states, channels) terms over the channels."""
    return terms.reshape(len(terms), -1).sum(axis=1)


def first_channel(values: FloatArray) -> FloatArray:
    """Return each state's value for the first channel."""
    return values.reshape(len(values), -1)[:, 0]


def weighted_sum(arrays: Sequence[FloatArray], weights: Sequence[float]) -> FloatArray:
    """Add up arrays of one shape, each times its weight."""
    return np.tensordot(weights, arrays, 1)


def log_poisson(y: Any, rate: Any) -> FloatArray:
    """Return log(rate**y * exp(-rate) / y!), accurately even for large y, which need not be whole."""
    plain = xlogy(y, rate) - rate - gammaln(y + 1)
    if not np.count_nonzero(large := y >= _STIRLING_FROM):
        return plain
    # For large counts those terms nearly cancel, so cancel them by hand in Stirling's series.
    with np.errstate(all="ignore"):
        excess = rate - y
        series = np.log(2 * np.pi * y) / 2 + (1 / 12 - (1 / 360 - 1 / (1260 * y**2)) / y**2) / y
        return np.where(large, y * log_ratio(rate / y, excess / y) - excess - series, plain)


def log_binomial(successes: Any, failures: Any, p: Any, q: Any) -> FloatArray:
    """Return the binomial log-probability, as that of a Poisson count given its sum with another. q is 1 - p."""
    trials = successes + failures
    return log_poisson(successes, trials * p) + log_poisson(failures, trials * q) - log_poisson(trials, trials)


def stirling_error(x: Any) -> FloatArray:
    """Return log(gamma(x)) less Stirling's formula, (x - 1/2) log(x) - x + log(2 pi) / 2."""
    small, inverse = np.minimum(x, _SERIES_FROM), 1 / np.maximum(x, _SERIES_FROM)
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188))))
    return np.where(x < _SERIES_FROM, gammaln(small) - (small - 0.5) * np.log(small) + small - LOG_ROOT_2PI, series)


def digamma_gap(x: Any) -> FloatArray:
    """Return digamma(x) - log(x), which keeps its digits for large x."""
    small, inverse = np.minimum(x, _SERIES_FROM), 1 / np.maximum(x, _SERIES_FROM)
    square = inverse * inverse
    series = square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square * (1 / 240 - square / 132))))
    return np.where(x < _SERIES_FROM, digamma(small) - np.log(small), -inverse / 2 - series)


def trigamma_gap(x: Any) -> FloatArray:
    """Return the derivative of `digamma_gap`, to the seven digits that Newton's method can use. SciPy's is slow."""
    inverse = 1 / (x + 5)
    series = inverse * inverse * (1 / 2 + inverse * (1 / 6 - inverse * inverse * (1 / 30 - inverse * inverse / 42)))
    return series + sum(1 / ((x + shift) ** 2 * (x + (shift + 1))) for shift in range(5))


def log_ratio(ratio: Any, excess: Any) -> FloatArray:
    """Return log(ratio), accurately both near 1 and far from it. `excess` is ratio - 1, worked out without rounding."""
    return np.where(np.abs(excess) < 0.5, np.log1p(np.maximum(excess, -0.5)), np.log(ratio))


def newton_ascent(measure: _Function, values: FloatArray, block: Block) -> FloatArray:
    """Raise an objective of positive parameters by Newton's steps in their logarithms, none of which lowers it.

    Each entry has a term of the objective to itself. `measure` returns those terms, with their first and second
    derivatives in the logarithm.
    """

    def measured(values: FloatArray) -> FloatArray:
        return np.array([block.pooled(amounts) for amounts in measure(values)])

    if not block.size:
        return values
    with np.errstate(all="ignore"):
        here, longest = measured(values), np.full(values.shape, _LONGEST)
        for _ in range(12):
            objective, slope, curvature = here
            step = np.minimum(np.maximum(slope / above_zero(-curvature), -longest), longest)
            trial = block.settled(values * np.exp(np.where(step == step, step, 0.0)))
            there = measured(trial)
            gain, length = there[0] - objective, np.abs(np.log(trial / values))
            better = gain > 0
            values, here = np.where(better, trial, values), np.where(better, there, here)
            longest = np.where(better, longest, length / 8)
            goes_on = (length > _NEAR) & ((gain > _LITTLE) | (curvature >= 0))
            if not np.where(better, goes_on, length > _NEAR / 100).any():
                break
    return values


def triangular_inverse(lower: Array) -> FloatArray:
    # Elimination exchanges no rows of an upper triangle, so this is plain substitution whatever the units.
    """Invert each of a stack of lower triangular matrices."""
    return np.asarray(np.linalg.inv(lower.mT).mT, np.float64)


@cache
def _lower(size: int) -> Array:
    return np.tri(size, dtype=bool)


def mirrored(lower: FloatArray) -> FloatArray:
    """Return the symmetric matrices that have these lower triangles."""
    return np.where(_lower(lower.shape[-1]), lower, lower.mT)


def correlated_noise(roots: Array, states: IntArray, random: np.random.Generator) -> FloatArray:
    """Draw normal noise for each of the states, whose covariances have the Cholesky factors `roots`."""
    draws = random.standard_normal((len(states), roots.shape[-1]))
    for state, root in enumerate(roots):
        rows = states == state
        draws[rows] = draws[rows] @ root.T
    return draws
