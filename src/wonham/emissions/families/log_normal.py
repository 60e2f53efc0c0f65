"""Positive amounts whose logarithm is normal."""

import math
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import ndtr

from wonham.common.arrays import Array, FloatArray
from wonham.emissions.compiled import Average, Constants, Formula, Summarised, log
from wonham.emissions.family import Real, Shape
from wonham.emissions.numerics import by_state, first_channel
from wonham.emissions.training import LEAST_SPREAD, Training, least_relative_spread
from wonham.engine.simd import inline
from wonham.parameters import POSITIVE, Parameter, Update


@inline
def _density(y: Any, constants: Constants) -> Any:
    mu, slope, peak = constants[:3]
    logarithm = log(y)
    z = (logarithm - mu) * slope
    return peak - logarithm - z * z


@inline
def _terms(y: Any, constants: Constants) -> Any:
    deviation = log(y) - constants[0]
    return deviation, deviation * deviation


class _Statistics(NamedTuple):
    """The weight of the rows, with the mean and the variance of their logarithms."""

    weight: FloatArray
    mean: FloatArray
    variance: FloatArray


class LogNormal(Summarised):
    """Amounts above 0 whose logarithm is normal: log(y) = mu + sigma * standard normal noise.

    Parameters
    ----------
    mu : array_like of shape (states,) or (states, channels)
        The mean of the natural logarithm. The median of y is exp(mu).
    sigma : array_like of the same shape
        The standard deviation of the natural logarithm, above 0.

    Examples
    --------
    >>> wh.LogNormal(mu=[0, 2], sigma=0.5).means().round(2)
    array([1.13, 8.37])
    """

    mu: Real
    sigma: Shape
    support = POSITIVE
    formula = Formula(_density, _terms)
    statistics_type = _Statistics

    def constants(self) -> Constants:
        return self.mu, math.sqrt(0.5) / self.sigma, -np.log(self.sigma * math.sqrt(2 * math.pi))

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        return self.derivatives_on_average(_Statistics(np.ones(()), np.log(y), np.zeros(())))

    def sample(self, random: np.random.Generator) -> Array:
        return np.asarray(random.lognormal(self.mu, self.sigma))

    def cdf(self, y: FloatArray) -> FloatArray:
        return ndtr((np.log(np.maximum(y, 0.0)) - self.mu) / self.sigma)

    def variances(self) -> FloatArray:
        return np.expm1(self.sigma**2) * self.means() ** 2

    def means(self) -> FloatArray:
        with np.errstate(over="ignore"):
            return np.exp(self.mu + self.sigma**2 / 2)

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        variance = np.log1p((spread / mean) ** 2)
        return {"mu": np.log(mean) - variance / 2, "sigma": np.sqrt(variance)}

    def parameters(self, training: Training) -> dict[str, Parameter]:
        present = (logs[logs == logs] for logs in self.features(training).T)
        spread = np.reshape([logs.std() if len(logs) else 1.0 for logs in present], self.layout[1:])
        low = least_relative_spread(training, LEAST_SPREAD * np.minimum(spread, 1.0))
        return {
            "mu": Parameter(self.mu, self.domains["mu"], spread),
            "sigma": Parameter(self.sigma, POSITIVE, low=low, collapses=True),
        }

    def summary(self, weight: FloatArray, *means: FloatArray) -> _Statistics:
        return _Statistics(weight, self.mu + means[0], np.maximum(means[1] - means[0] ** 2, 0.0))

    def combined(self, average: Average, *fields: FloatArray) -> tuple[FloatArray, ...]:
        means, variances = fields
        return (mean := average(means)), average(variances + (means - mean) ** 2)

    def q_function(self, statistics: _Statistics) -> FloatArray:
        weight, mean, variance = statistics
        return by_state(weight * (self.log_density(np.exp(mean)) - variance / (2 * self.sigma**2)))

    def derivatives_on_average(self, statistics: _Statistics) -> dict[str, FloatArray]:
        z = (statistics.mean - self.mu) / self.sigma
        return {"mu": z / self.sigma, "sigma": (z * z + statistics.variance / self.sigma**2 - 1) / self.sigma}

    def m_step(self, statistics: _Statistics, update: Update) -> dict[str, FloatArray]:
        weight, mean, variance = statistics
        precision = weight * update.precision("mu", self.sigma)
        mu = update.ratio("mu", precision * mean, precision)
        return {"mu": mu, "sigma": update.ratio("sigma", weight * (variance + (mean - mu) ** 2), weight, np.sqrt)}

    def ranks(self) -> FloatArray:
        return first_channel(self.mu)
