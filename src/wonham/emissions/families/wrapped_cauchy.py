"""Directions with a sharper peak and heavier tails than von Mises's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.emissions.compiled import Average, Constants, Formula, log, where
from wonham.emissions.families.circular import WIDEST, OnCircle, deviations, mean_direction, pooled_direction
from wonham.emissions.family import Angle, Probability
from wonham.emissions.numerics import by_state
from wonham.emissions.training import LEAST_SPREAD, Training
from wonham.engine.simd import inline
from wonham.errors import ModelError
from wonham.parameters import ANGLE, PROBABILITY, Parameter, Update, wrapped


@inline
def _thinness(versine: Any, constants: Constants) -> Any:
    """Return the uniform density over this one, from 1 less the cosine of the deviation."""
    return constants[1] + constants[2] * versine


@inline
def _density(y: Any, constants: Constants) -> Any:
    return where(
        y * y <= WIDEST**2, -1.0 * log(2 * np.pi * _thinness(deviations(y, constants[0])[1], constants)), -np.inf
    )


@inline
def _terms(y: Any, constants: Constants) -> Any:
    sine, versine = deviations(y, constants[0])
    pull = 1.0 / _thinness(versine, constants)
    return pull, pull * sine, pull * versine, log(pull)


class _Statistics(NamedTuple):
    """The rows, each weighted also by its `pull`: its density at the E-step over the uniform one (Kent and Tyler)."""

    weight: FloatArray
    pull: FloatArray  # the mean pull
    direction: FloatArray
    variance: FloatArray  # 1 less the length of the mean unit vector
    log_pull: FloatArray  # the mean logarithm of the pull


class WrappedCauchy(OnCircle):
    """Directions, with the density (1 - r**2) / (2 pi (1 + r**2 - 2 r cos(y - mean))), where r is the concentration.

    Angles are in radians, from -2 pi to 2 pi. It has more of both straight runs and sharp turns than `VonMises`.

    Parameters
    ----------
    mean : array_like of shape (states,) or (states, channels)
        The mean direction.
    concentration : array_like of the same shape
        The length of the mean unit vector, from 0 to below 1. With 0, every direction is as likely.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.WrappedCauchy(mean=[0, np.pi], concentration=0.8))
    >>> model.viterbi([0.2, -0.1, 3.0, -3.0]).states.tolist()
    [0, 0, 1, 1]
    """

    mean: Angle
    concentration: Probability
    formula = Formula(_density, _terms)
    statistics_type = _Statistics

    def _take(self, arguments: Mapping[str, Any]) -> None:
        super()._take(arguments)
        if (self.concentration == 1).any():
            raise ModelError("A concentration is 1; it must be below that, or the angle would be certain.")

    def constants(self) -> Constants:
        r = self.concentration
        return wrapped(self.mean), (1 - r) / (1 + r), 2 * r / ((1 - r) * (1 + r))

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        return self.derivatives_on_average(_Statistics(np.ones(()), _terms(y, self._constants)[0], y, *np.zeros(2)))

    def sample(self, random: np.random.Generator) -> Array:
        return wrapped(self.mean + 2 * np.arctan(self._constants[1] * random.standard_cauchy(self.layout)))

    def turns(self, y: Any) -> FloatArray:
        deviation, r = y - self.mean, self.concentration
        return (deviation / 2 + np.arctan2(r * np.sin(deviation), 1 - r + r * deviations(y, self.mean)[1])) / np.pi

    def lengths(self) -> FloatArray:
        return self.concentration

    def parameters(self, training: Training) -> dict[str, Parameter]:
        high = np.exp(-np.maximum(training.floor, LEAST_SPREAD))
        concentration = Parameter(self.concentration, PROBABILITY, high=high, collapses=True)
        return {"mean": Parameter(self.mean, ANGLE), "concentration": concentration}

    def summary(self, weight: FloatArray, *means: FloatArray) -> _Statistics:
        pull = np.where(weight > 0, means[0], 1.0)
        return _Statistics(weight, pull, *mean_direction(self.mean, means[1] / pull, means[2] / pull), means[3])

    def combined(self, average: Average, *fields: FloatArray) -> tuple[FloatArray, ...]:
        pulls, directions, variances, log_pulls = fields
        pull = average(pulls)
        return (
            pull,
            *pooled_direction(lambda terms: average(pulls * terms) / pull, directions, variances),
            average(log_pulls),
        )

    @staticmethod
    def _versine(statistics: _Statistics, mean: FloatArray) -> FloatArray:
        """Return the rows' mean of 1 less the cosine of their deviation from a direction."""
        return statistics.variance + (1 - statistics.variance) * deviations(statistics.direction, mean)[1]

    def q_function(self, statistics: _Statistics) -> FloatArray:
        """Return Jensen's lower bound, which touches the expected log-density at the parameters of the E-step."""
        thinness = _thinness(self._versine(statistics, self.mean), self._constants)
        return by_state(statistics.weight * (statistics.log_pull - np.log(2 * np.pi * statistics.pull * thinness)))

    def derivatives_on_average(self, statistics: _Statistics) -> dict[str, FloatArray]:
        r, sine = self.concentration, (1 - statistics.variance) * np.sin(statistics.direction - self.mean)
        along = ((1 - r) ** 2 - (1 + r * r) * self._versine(statistics, self.mean)) / ((1 - r) * (1 + r)) ** 2
        return {"mean": statistics.pull * self._constants[2] * sine, "concentration": 2 * statistics.pull * along}

    def m_step(self, statistics: _Statistics, update: Update) -> dict[str, FloatArray] | None:
        if any(update.block(name).is_shared or update.block(name).pseudocounts is not None for name in self.domains):
            return None
        weight = statistics.weight
        mean = update.ratio("mean", weight * statistics.direction, weight)
        versine = np.minimum(self._versine(statistics, mean), 1.0)
        # The mean cosine is 2 r / (1 + r**2).
        concentration = (1 - versine) / (1 + np.sqrt(above_zero(versine * (2 - versine))))
        return {"mean": mean, "concentration": update.ratio("concentration", weight * concentration, weight)}
