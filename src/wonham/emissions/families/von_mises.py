"""Directions: the normal distribution's counterpart on the circle."""

import math
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import i0e, i1e
lazy from scipy.stats import vonmises

from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.emissions.compiled import Average, Constants, Formula, where
from wonham.emissions.families.circular import WIDEST, OnCircle, deviations, mean_direction, pooled_direction
from wonham.emissions.family import Angle, NonNegative
from wonham.emissions.numerics import by_state
from wonham.emissions.training import LEAST_SPREAD, Training
from wonham.engine.simd import inline
from wonham.parameters import ANGLE, NON_NEGATIVE, Parameter, Update, wrapped

_SHARP = 1e5  # a concentration


@inline
def _terms(y: Any, constants: Constants) -> Any:
    return deviations(y, constants[0])


@inline
def _density(y: Any, constants: Constants) -> Any:
    concentration, peak = constants[1:3]
    return where(y * y <= WIDEST**2, peak - concentration * _terms(y, constants)[1], -math.inf)


class _Statistics(NamedTuple):
    weight: FloatArray
    direction: FloatArray
    variance: FloatArray  # 1 less the length of the mean unit vector


def _length(concentration: FloatArray) -> FloatArray:
    """Return the length of the mean unit vector at this concentration."""
    return i1e(concentration) / i0e(concentration)


def _concentration_for(variance: FloatArray) -> FloatArray:
    """Solve 1 - _length(concentration) = variance."""
    wanted = np.clip(1 - variance, 1e-15, 1 - 1e-5)
    concentration = wanted * (2 - wanted**2) / (1 - wanted**2)
    for _ in range(4):
        length = _length(concentration)
        concentration = concentration - (length - wanted) / (1 - length**2 - length / concentration)
    return np.where(variance > 1e-5, concentration, 0.5 / np.maximum(variance, 1e-30) + 0.25)


class VonMises(OnCircle):
    """Directions, with a density in proportion to exp(concentration * cos(y - mean)).

    Angles are in radians, from -2 pi to 2 pi.

    Parameters
    ----------
    mean : array_like of shape (states,) or (states, channels)
        The mean direction.
    concentration : array_like of the same shape
        0 or more. With 0, every direction is as likely.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.VonMises(mean=[0, np.pi], concentration=4))
    >>> model.viterbi([0.2, -0.1, 3.0, -3.0]).states.tolist()
    [0, 0, 1, 1]
    """

    mean: Angle
    concentration: NonNegative
    formula = Formula(_density, _terms)
    statistics_type = _Statistics

    def constants(self) -> Constants:
        return wrapped(self.mean), self.concentration, -np.log(2 * np.pi * i0e(self.concentration))

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        return self.derivatives_on_average(_Statistics(np.ones(()), y, np.zeros(())))

    def sample(self, random: np.random.Generator) -> Array:
        return np.asarray(random.vonmises(wrapped(self.mean), self.concentration))

    def turns(self, y: Any) -> FloatArray:
        return vonmises.cdf(y - self.mean, above_zero(self.concentration))

    def lengths(self) -> FloatArray:
        return _length(self.concentration)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        high = np.maximum(training.floor, LEAST_SPREAD) ** -2
        concentration = Parameter(self.concentration, NON_NEGATIVE, high=high, collapses=True)
        return {"mean": Parameter(self.mean, ANGLE), "concentration": concentration}

    def summary(self, weight: FloatArray, *means: FloatArray) -> _Statistics:
        return _Statistics(weight, *mean_direction(self.mean, *means[:2]))

    def combined(self, average: Average, *fields: FloatArray) -> tuple[FloatArray, ...]:
        return pooled_direction(average, *fields)

    def q_function(self, statistics: _Statistics) -> FloatArray:
        weight, direction, variance = statistics
        scatter = self.concentration * variance * np.cos(direction - self.mean)
        return by_state(weight * (self.log_density(direction) - scatter))

    def derivatives_on_average(self, statistics: _Statistics) -> dict[str, FloatArray]:
        length, (sine, versine) = 1 - statistics.variance, _terms(statistics.direction, (self.mean,))
        # 1 - _length cancels for a large concentration, so a series takes over.
        inverse = 1 / np.maximum(self.concentration, _SHARP)
        expected = np.where(self.concentration < _SHARP, 1 - _length(self.concentration), inverse * (4 + inverse) / 8)
        return {
            "mean": self.concentration * length * sine,
            "concentration": expected - statistics.variance - length * versine,
        }

    def m_step(self, statistics: _Statistics, update: Update) -> dict[str, FloatArray]:
        weight, direction, variance = statistics
        block, pull = update.block("mean"), weight * (1 - variance) * (self.concentration + 1e-30)
        east, north = block.pooled(pull * np.cos(direction)), block.pooled(pull * np.sin(direction))
        mean = block.settled(np.where(np.hypot(east, north) > 0, np.arctan2(north, east), self.mean))
        about_mean = variance + (1 - variance) * _terms(direction, (mean,))[1]
        return {
            "mean": mean,
            "concentration": update.ratio("concentration", weight * about_mean, weight, _concentration_for),
        }
