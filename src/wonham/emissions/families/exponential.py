"""Waiting times between independent events."""

import math
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.emissions.compiled import Constants, Formula, Summarised, where
from wonham.emissions.family import Positive
from wonham.emissions.numerics import by_state
from wonham.emissions.training import Training
from wonham.engine.simd import inline
from wonham.parameters import NON_NEGATIVE, POSITIVE, Parameter, Update


@inline
def _density(y: Any, constants: Constants) -> Any:
    rate, peak = constants[:2]
    return where(y >= 0.0, peak - rate * y, -math.inf)


@inline
def _terms(y: Any, constants: Constants) -> Any:
    return (y,)


class _Statistics(NamedTuple):
    weight: FloatArray
    mean: FloatArray


class Exponential(Summarised):
    """Waiting times from 0 up, with the density rate * exp(-rate * y).

    Parameters
    ----------
    rate : array_like of shape (states,) or (states, channels)
        Above 0. The mean is 1 / rate.

    Examples
    --------
    >>> wh.Exponential(rate=[4, 0.5]).means()
    array([0.25, 2.  ])
    """

    rate: Positive
    support = NON_NEGATIVE
    formula = Formula(_density, _terms)
    statistics_type = _Statistics

    def constants(self) -> Constants:
        return self.rate, np.log(self.rate)

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        return {"rate": 1 / self.rate - y}

    def sample(self, random: np.random.Generator) -> Array:
        return random.standard_exponential(self.layout) * self.means()

    def cdf(self, y: FloatArray) -> FloatArray:
        return -np.expm1(-self.rate * np.maximum(y, 0.0))

    def means(self) -> FloatArray:
        return 1 / self.rate

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        return {"rate": 1 / mean}

    def parameters(self, training: Training) -> dict[str, Parameter]:
        """Keep the mean above half the shortest wait or the floor, below which only exact zeros could draw it."""
        shortest = np.min(training.values, axis=0, where=training.values > 0, initial=np.inf).reshape(self.layout[1:])
        shortest = np.where(shortest < np.inf, shortest, 0.0)  # a feed may begin with no wait above 0
        least_mean = np.maximum(np.minimum(training.floor, shortest / 2), 1e-290)
        return {"rate": Parameter(self.rate, POSITIVE, high=1 / least_mean, collapses=True)}

    def summary(self, weight: FloatArray, *means: FloatArray) -> _Statistics:
        return _Statistics(weight, means[0])

    def q_function(self, statistics: _Statistics) -> FloatArray:
        weight, mean = statistics
        return by_state(weight * self.log_density(mean))

    def derivatives_on_average(self, statistics: _Statistics) -> dict[str, FloatArray]:
        return self.derivatives(statistics.mean)

    def m_step(self, statistics: _Statistics, update: Update) -> dict[str, FloatArray]:
        weight, mean = statistics
        return {"rate": update.ratio("rate", weight * mean, weight, lambda wait: 1 / above_zero(wait))}
