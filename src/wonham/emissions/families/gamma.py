"""Positive amounts, skewed to the right."""

from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.emissions.compiled import Average, Constants, Formula, Summarised, log_gap
from wonham.emissions.family import Positive, Shape
from wonham.emissions.numerics import by_state, log_poisson
from wonham.emissions.training import Training, least_relative_spread
from wonham.engine.simd import inline
from wonham.parameters import POSITIVE, Parameter, Update


@inline
def _density(y: Any, constants: Constants) -> Any:
    per_mean, shape, at_mean = constants[:3]
    ratio = y * per_mean
    return at_mean + (shape - 1.0) * log_gap(ratio) - (ratio - 1.0)


@inline
def _terms(y: Any, constants: Constants) -> Any:
    ratio = y * constants[0]
    return ratio, log_gap(ratio)


class _Statistics(NamedTuple):
    weight: FloatArray
    mean: FloatArray
    gap: FloatArray  # the logarithm of the mean, less the mean of the logarithms


def _shape_for(gap: FloatArray) -> FloatArray:
    """Solve log(shape) - digamma(shape) = gap."""
    from scipy.special import digamma, zeta

    gap = np.maximum(gap, 1e-30)
    shape = rough = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    for _ in range(3):
        shape = np.minimum(shape, 1e5)
        shape = shape / (1 + (np.log(shape) - digamma(shape) - gap) / (1 - shape * zeta(2, shape)))
    return np.where(rough < 1e5, shape, rough)  # beyond, the first guess is the more accurate


class Gamma(Summarised):
    """Amounts above 0 and skewed to the right, with a density in proportion to y**(shape - 1) * exp(-y / scale).

    Parameters
    ----------
    shape, scale : array_like of shape (states,) or (states, channels)
        Both are above 0. The mean is shape * scale, and the variance is shape * scale**2.

    Examples
    --------
    >>> wh.Gamma(shape=[1, 2], scale=[0.5, 4]).means()
    array([0.5, 8. ])
    """

    shape: Shape
    scale: Positive
    support = POSITIVE
    formula = Formula(_density, _terms)
    statistics_type = _Statistics

    def constants(self) -> Constants:
        return 1 / self.means(), self.shape, log_poisson(self.shape, self.shape) - np.log(self.scale)

    def cdf(self, y: FloatArray) -> FloatArray:
        from scipy.special import gammainc

        return gammainc(self.shape, np.maximum(y, 0.0) / self.scale)

    def sample(self, random: np.random.Generator) -> Array:
        """Keep the draws above 0, to which they would round with a small shape."""
        return np.maximum(random.gamma(self.shape), 1e-290) * self.scale

    def means(self) -> FloatArray:
        return self.shape * self.scale

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        return {"shape": (mean / spread) ** 2, "scale": spread / mean * spread}

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return {
            "shape": Parameter(self.shape, POSITIVE, high=least_relative_spread(training) ** -2, collapses=True),
            "scale": Parameter(self.scale, POSITIVE, training.unit),
        }

    def summary(self, weight: FloatArray, *means: FloatArray) -> _Statistics:
        ratio = np.where(means[0] > 0, means[0], 1.0)
        return _Statistics(weight, ratio * self.means(), log_gap(ratio) - means[1])

    def combined(self, average: Average, *fields: FloatArray) -> tuple[FloatArray, ...]:
        means, gaps = fields
        return (mean := average(means)), average(gaps - log_gap(means / mean))

    def q_function(self, statistics: _Statistics) -> FloatArray:
        weight, mean, gap = statistics
        return by_state(weight * (self.log_density(mean) - (self.shape - 1) * gap))

    def m_step(self, statistics: _Statistics, update: Update) -> dict[str, FloatArray] | None:
        weight, mean, gap = statistics
        if update.block("shape").size and update.block("scale").size < self.scale.size:
            return None
        shape = update.ratio("shape", weight * gap, weight, _shape_for)
        return {"shape": shape, "scale": update.ratio("scale", weight * mean, weight * shape)}
