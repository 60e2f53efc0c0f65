"""Families whose density is written once and runs both on NumPy's arrays and, compiled, inside the engine.

The functions `where`, `log`, `log1p`, `exp` and `sin` here accept both kinds of argument, so formulas are made of them.
"""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numba.extending import overload

from wonham.common.arrays import FloatArray
from wonham.emissions.base import ScoredInPlace
from wonham.emissions.family import Family
from wonham.emissions.training import NO_WEIGHT, Accumulator, Training, Weighted
from wonham.engine import Scorer, row_statistics, simd
from wonham.engine.simd import Callback, Floats, Vectors, across_sum, inline, maximum, scratch, splat
from wonham.parameters import POSITIVE, Parameter

_Function = Callable[..., Any]
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(11)))
Constants = tuple[Any, ...]
Average = Callable[[FloatArray], FloatArray]
_WIDTH = 5  # the most constants that one state and channel may have
_SUMS = 6  # the sums of one state and channel: the weight and five terms


def _twin_of(on_arrays: _Function) -> Callable[[_Function], _Function]:
    """Make a function that calls `on_arrays` in Python, and the decorated function in compiled code."""

    def join(on_vectors: _Function) -> _Function:
        def function(*arguments: Any) -> Any:
            return on_arrays(*arguments)

        overload(function, {"forceinline": True}, strict=False)(lambda *_: on_vectors)
        return function

    return join


@_twin_of(np.where)
def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return simd.where(condition, chosen, otherwise)


@_twin_of(np.log)
def log(x: Any) -> Any:
    """Take the logarithm. On vectors the result is NaN unless x is positive and finite."""
    small = x < 1e-300
    raised = simd.log(simd.where(small, x * 2.0**64, x)) - simd.where(small, 64 * simd.LOG_2, 0.0)
    return simd.where((x > 0.0) & (x < math.inf), raised, math.nan)


@_twin_of(np.log1p)
def log1p(x: Any) -> Any:
    rounded = 1.0 + x
    return log(rounded) - (rounded - 1.0 - x) / rounded


@_twin_of(np.exp)
def exp(x: Any) -> Any:
    return simd.where(x < 709.0, simd.exp(simd.maximum(x, -708.0)), math.inf)


@_twin_of(np.sin)
def sin(x: Any) -> Any:
    """Take the sine of an angle of a few turns at most."""
    x = x - simd.nearest(x / (2 * math.pi)) * (2 * math.pi)
    x = simd.maximum(simd.minimum(x, math.pi - x), -math.pi - x)
    series = simd.splat(0.0)
    for coefficient in _SINE:
        series = series * (x * x) + coefficient
    return series * x


@simd.inline
def log_gap(ratio: Any) -> Any:
    """Return log(ratio) - (ratio - 1). A density written with it has no large terms that must cancel."""
    return log(ratio) - (ratio - 1.0)


@inline
def _constants(parameters: Floats, entry: int) -> Constants:
    stored = parameters[entry * _WIDTH :]
    return splat(stored[0]), splat(stored[1]), splat(stored[2]), splat(stored[3]), splat(stored[4])


def formula_callback(function: Callable[..., None], formula: Callable[..., Any]) -> Callback:
    """Wrap a kernel for the engine, under a name that follows the formula's source, which Numba's cache ignores."""
    sources = Path(formula.__code__.co_filename), Path(__file__)
    version = zlib.crc32(b"".join(source.read_bytes() for source in sources))
    function.__qualname__ = f"{sources[0].stem}{formula.__name__}_{version:08x}"
    return Callback(function)


class Formula:
    """A family's log-density and the terms that it learns from, with the compiled kernels that apply them.

    `density(y, constants)` is the log-density. When compiled, it must give NaN or minus infinity outside the support.
    `terms(y, constants)` gives up to five numbers, from whose weighted sums the family learns.
    """

    def __init__(self, density: Callable[..., Any], terms: Callable[..., Any]) -> None:
        def score(
            parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors
        ) -> None:
            for state in range(states):
                for channel in range(channels):
                    constants = _constants(parameters, state * channels + channel)
                    for step in range(steps):
                        y = observed[channel * steps + step]
                        term = where(y == y, maximum(density(y, constants), -math.inf), 0.0)
                        scores[step * states + state] = scores[step * states + state] + term if channel else term

        def accumulate(
            parameters: Floats,
            observed: Vectors,
            steps: int,
            states: int,
            channels: int,
            posterior: Vectors,
            sums: Floats,
        ) -> None:
            totals = scratch(_SUMS)
            for state in range(states):
                for channel in range(channels):
                    constants = _constants(parameters, state * channels + channel)
                    for at in range(_SUMS):
                        totals[at] = splat(0.0)
                    for step in range(steps):
                        y, weight = observed[channel * steps + step], posterior[step * states + state]
                        counted = (y == y) & (weight > NO_WEIGHT)
                        totals[0] += where(counted, weight, 0.0)
                        for at, term in enumerate(terms(y, constants), 1):
                            totals[at] = where(counted, totals[at] + weight * term, totals[at])
                    for at in range(_SUMS):
                        sums[(state * channels + channel) * _SUMS + at] += across_sum(totals[at])

        self.density = density
        self.score, self.accumulate = formula_callback(score, density), formula_callback(accumulate, terms)


class Compiled(ScoredInPlace, Family, abstract=True):
    """A family that is scored by compiled code. A subclass gives a `formula` and its `constants`.

    Its statistics are the rows with their weights, over which it takes `totals` at whatever parameters it tries.
    """

    formula: ClassVar[Formula]
    keeps_rows = True

    def constants(self) -> Constants:
        """Return the functions of the parameters that the formula needs, of which there may be five."""
        raise NotImplementedError

    @cached_property
    def _constants(self) -> Constants:
        return self.constants()

    @cached_property
    def scorer(self) -> Scorer:
        parameters = np.zeros((*self.layout, _WIDTH))
        for position, constant in enumerate(self._constants):
            parameters[..., position] = constant
        return Scorer(self.formula.score.address, parameters)

    def log_density(self, y: FloatArray) -> FloatArray:
        return self.formula.density(y, self._constants)

    def totals(self, rows: Weighted) -> FloatArray:
        """Return the weight of the rows and the weighted sum of each of the formula's terms, along a first axis."""
        (count, states), sums = rows.weights.shape[:2], np.empty((self.layout[0], self.channels, _SUMS))
        y, weights = rows.y.reshape(count, self.channels), rows.weights.reshape(count, states, self.channels)
        parameters = self.scorer.parameters.reshape(states, self.channels, _WIDTH)
        for channel in range(self.channels):  # each may have weights of its own
            scorer = Scorer(0, np.ascontiguousarray(parameters[:, channel]), accumulate=self.formula.accumulate.address)
            found = row_statistics(scorer, y[:, channel, None], weights[..., channel], states * _SUMS)
            sums[:, channel] = found.reshape(states, _SUMS)
        return self._by_term(sums)

    def _by_term(self, sums: FloatArray) -> FloatArray:
        return sums.reshape(-1, _SUMS).T.reshape(_SUMS, *self.layout)

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(self.scorer, training.values, wants_posterior=True)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> Any:
        """Keep the rows. Missing values stay as they are, since the kernel skips them."""
        return self._rows(training.values, posterior)

    def features(self, training: Training) -> FloatArray:
        return np.log(training.values) if self.support is POSITIVE else super().features(training)


class Summarised(Compiled, abstract=True):
    """A compiled family for which the weighted means of the formula's terms are sufficient, so a fit keeps no rows."""

    keeps_rows = False
    can_merge = True

    def summary(self, weight: FloatArray, *means: FloatArray) -> Any:
        """Make the statistics from the weight and the means of the terms, which are 0 where there is no weight."""
        raise NotImplementedError

    def combined(self, average: Average, *fields: FloatArray) -> tuple[FloatArray, ...]:
        """Return the fields that follow the weight in merged statistics.

        Each of `fields` has the parts along its first axis, and `average` takes the weighted mean along that axis.
        """
        return tuple(map(average, fields))

    def merge(self, parts: Sequence[Any], weights: Sequence[float], keep_rows: bool = False) -> Any:
        rows, *fields = map(np.array, zip(*parts, strict=True))
        rows = (rows.T * weights).T
        total = rows.sum(axis=0)
        shares = np.where(total > 0, rows / np.where(total > 0, total, 1.0), 1 / len(parts))
        return self.statistics_type(total, *self.combined(lambda terms: (shares * terms).sum(axis=0), *fields))

    def _summarised(self, totals: FloatArray) -> Any:
        weight = totals[0]
        return self.summary(weight, *(totals[1:] / np.where(weight > 0, weight, 1.0)))

    def accumulator(self, training: Training) -> Accumulator:
        scorer = self.scorer._replace(accumulate=self.formula.accumulate.address)
        return Accumulator(scorer, training.values, self.entries * _SUMS)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> Any:
        return self._summarised(self._by_term(sums))

    def statistics_of(self, rows: Weighted) -> Any:
        return self._summarised(self.totals(rows))

    def derivatives_on_average(self, statistics: Any) -> dict[str, FloatArray]:
        """Return the weighted mean of `derivatives` over the rows that the statistics summarise."""
        raise NotImplementedError

    def gradient(self, statistics: Any, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        return {name: statistics.weight * mean for name, mean in self.derivatives_on_average(statistics).items()}
