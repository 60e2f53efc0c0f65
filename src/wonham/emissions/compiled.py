"""Families whose density is one formula, which runs on NumPy's arrays and, compiled, inside the engine."""

import math
import zlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from wonham.arrays import FloatArray
from wonham.emissions.family import Family
from wonham.emissions.in_place import ScoredInPlace
from wonham.emissions.numerics import elementwise
from wonham.emissions.training import Tally, Training, Weighted
from wonham.engine.evidence import Scorer
from wonham.engine.simd import Callback, Floats, Vectors, across_sum, inline, maximum, splat, where
from wonham.parameters.constraints import Update

Constants = tuple[Any, ...]
_WIDTH = 5  # the most constants of a state and channel
_SUMS = 4  # the weight and three terms


@inline
def _constants(parameters: Floats, entry: int) -> Constants:
    own = parameters[entry * _WIDTH :]
    return splat(own[0]), splat(own[1]), splat(own[2]), splat(own[3]), splat(own[4])


def formula_callback(function: Callable[..., None], formula: Callable[..., Any]) -> Callback:
    """Named after the formula and its sources, which Numba's cache would not watch."""
    sources = Path(formula.__code__.co_filename), Path(elementwise.__file__)
    version = zlib.crc32(b"".join(source.read_bytes() for source in sources))
    function.__qualname__ = f"{sources[0].stem}{formula.__name__}_{version:08x}"
    return Callback(function)


class Formula:
    """`density(y, constants)` is the log-density; compiled, it must give NaN or minus infinity outside the support.

    `terms(y, constants)` gives three numbers whose weighted means are sufficient statistics, if the family has any.
    """

    def __init__(self, density: Callable[..., Any], terms: Any = None) -> None:
        def score(own: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
            for state in range(states):
                for channel in range(channels):
                    constants = _constants(own, state * channels + channel)
                    for step in range(steps):
                        y = observed[channel * steps + step]
                        term = where(y == y, maximum(density(y, constants), -math.inf), 0.0)
                        scores[step * states + state] = scores[step * states + state] + term if channel else term

        def tally(
            own: Floats, observed: Vectors, steps: int, states: int, channels: int, posterior: Vectors, sums: Floats
        ) -> None:
            for state in range(states):
                for channel in range(channels):
                    constants = _constants(own, state * channels + channel)
                    count = first = second = third = splat(0.0)
                    for step in range(steps):
                        y = observed[channel * steps + step]
                        weight = where(y == y, posterior[step * states + state], 0.0)
                        (a, b, c), counted = terms(y, constants), weight > 0.0
                        count, first = count + weight, where(counted, first + weight * a, first)
                        second, third = (
                            where(counted, second + weight * b, second),
                            where(counted, third + weight * c, third),
                        )
                    for at, total in enumerate((count, first, second, third)):
                        sums[(state * channels + channel) * _SUMS + at] += across_sum(total)

        self.density, self.terms = density, terms
        self.score, self.tally = formula_callback(score, density), formula_callback(tally, terms or density)


class Compiled(ScoredInPlace, Family, abstract=True):
    """A subclass gives a `formula` and its `constants` and, if the formula has terms, their `summary`."""

    formula: ClassVar[Formula]

    def constants(self) -> Constants:
        """What the formula needs of the parameters."""
        raise NotImplementedError

    def summary(self, weight: FloatArray, *means: FloatArray) -> Any:
        """The statistics, from the weighted means of the formula's terms. Where there is no weight, those are 0."""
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

    def tally(self, training: Training) -> Tally:
        if self.formula.terms is None:
            return Tally(self.scorer, training.values, wants_laws=True)
        scorer = self.scorer._replace(tally=self.formula.tally.address)
        return Tally(scorer, training.values, math.prod(self.layout) * _SUMS)

    def statistics(self, training: Training, sums: FloatArray, laws: FloatArray) -> Any:
        if self.formula.terms is None:
            y, weights = super().statistics(training, sums, laws)
            # In column order NumPy's inner loops run over the rows, not over a few states.
            return Weighted(np.asfortranarray(np.broadcast_to(y, weights.shape)), np.asfortranarray(weights))
        return self._summarised(*sums.reshape(-1, _SUMS).T.reshape(_SUMS, *self.layout))

    def _summarised(self, weight: FloatArray, *sums: FloatArray) -> Any:
        return self.summary(weight, *(total / np.where(weight > 0, weight, 1.0) for total in sums))

    def maximised_on(self, rows: Weighted, update: Update) -> dict[str, FloatArray] | None:
        if self.formula.terms is None:
            return self.maximised(rows, update)
        sums = map(rows.total, self.formula.terms(rows.y, self._constants))
        return self.maximised(self._summarised(rows.total(), *sums), update)
