"""Proportions strictly between 0 and 1."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import betainc, digamma, zeta

from wonham.common.arrays import Array, FloatArray
from wonham.emissions.compiled import Average, Constants, Formula, Summarised, log_gap
from wonham.emissions.family import Shape
from wonham.emissions.numerics import by_state, digamma_gap, log_binomial
from wonham.emissions.training import LEAST_SPREAD, Training
from wonham.engine.simd import inline
from wonham.parameters import POSITIVE, Domain, Parameter, Update

_INSIDE = 1e-290, 1 - 2**-53


@inline
def _terms(y: Any, constants: Constants) -> Any:
    return y, log_gap(y * constants[0]), log_gap((1.0 - y) * constants[1])


@inline
def _density(y: Any, constants: Constants) -> Any:
    per_mean, per_rest, a, b, at_mean = constants
    _, gap, rest_gap = _terms(y, constants)
    return at_mean + (a - 1.0) * gap + (b - 1.0) * rest_gap - (y * per_mean - 1.0) - ((1.0 - y) * per_rest - 1.0)


class _Statistics(NamedTuple):
    weight: FloatArray
    mean: FloatArray
    gaps: FloatArray  # for y and for 1 - y: the logarithm of the mean, less the mean of the logarithms


def _shapes_for(mean: FloatArray, gaps: FloatArray) -> FloatArray:
    """Solve for a and b by Newton's method, from a guess that becomes exact as they grow."""
    means = np.array([mean, 1 - mean])
    deficit = np.maximum(-(means * np.expm1(-gaps)).sum(axis=0), LEAST_SPREAD**2 / 2)
    shapes, logs = 0.5 + means * np.exp(-gaps) / (2 * deficit), np.log(means) - gaps
    rough = (shapes.min(axis=0) < 1e6) & (deficit > 1e-12)
    for _ in range(40):
        total = shapes.sum(axis=0)
        slopes, curvatures = logs - digamma(shapes) + digamma(total), zeta(2, shapes)
        with np.errstate(all="ignore"):
            common = (slopes / curvatures).sum(axis=0) / (1 / zeta(2, total) - (1 / curvatures).sum(axis=0))
            growth = np.where(rough, np.nan_to_num((slopes + common) / curvatures / shapes), 0.0)
        shapes = shapes * (1 + growth / np.maximum(1.0, 2 * np.abs(growth).max(axis=0)))
        if np.abs(growth).max() < 1e-5:
            break
    return shapes


class Beta(Summarised):
    """Proportions above 0 and below 1, with a density in proportion to y**(a - 1) * (1 - y)**(b - 1).

    Parameters
    ----------
    a, b : array_like of shape (states,) or (states, channels)
        The two shapes, above 0. The mean is a / (a + b), and the spread narrows as they grow.

    Examples
    --------
    >>> wh.Beta(a=[2, 9], b=[8, 3]).means()
    array([0.2 , 0.75])
    """

    a: Shape
    b: Shape
    support = Domain("above 0 and below 1", lambda y: (y > 0) & (y < 1))
    formula = Formula(_density, _terms)
    statistics_type = _Statistics

    def constants(self) -> Constants:
        a, b, total = self.a, self.b, self.a + self.b
        return total / a, total / b, a, b, np.log(total) + log_binomial(a, b, a / total, b / total)

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        a, b, total = self.a, self.b, self.a + self.b
        common = digamma_gap(total)
        return {
            "a": np.log(y * total / a) + common - digamma_gap(a),
            "b": np.log((1 - y) * total / b) + common - digamma_gap(b),
        }

    def cdf(self, y: FloatArray) -> FloatArray:
        return betainc(self.a, self.b, np.clip(y, 0.0, 1.0))

    def means(self) -> FloatArray:
        return self.a / (self.a + self.b)

    def sample(self, random: np.random.Generator) -> Array:
        """Keep the draws inside the range, since with small shapes they would round to 0 or 1."""
        return np.clip(random.beta(self.a, self.b), *_INSIDE)

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        total = np.maximum(mean * (1 - mean) / spread**2 - 1, 0.01)
        return {"a": mean * total, "b": (1 - mean) * total}

    def parameters(self, training: Training) -> dict[str, Parameter]:
        # With both shapes at this limit, the standard deviation is at its floor.
        high = np.maximum(training.floor, LEAST_SPREAD) ** -2 / 8
        return {name: Parameter(getattr(self, name), POSITIVE, high=high, collapses=True) for name in "ab"}

    def summary(self, weight: FloatArray, *means: FloatArray) -> _Statistics:
        mean = np.where(weight > 0, np.clip(means[0], *_INSIDE), 0.5)
        return _Statistics(weight, mean, np.maximum(np.subtract(_terms(mean, self._constants)[1:], means[1:3]), 0.0))

    def combined(self, average: Average, *fields: FloatArray) -> tuple[FloatArray, ...]:
        means, gaps = fields
        mean = average(means)
        ratios = means / mean, (1 - means) / (1 - mean)
        return mean, np.array([average(gaps[:, side] - log_gap(ratios[side])) for side in range(2)])

    def _q_by_channel(self, statistics: _Statistics) -> FloatArray:
        """Return the terms of `q_function`, one for each state and channel."""
        weight, mean, gaps = statistics
        return weight * (self.log_density(mean) - (self.a - 1) * gaps[0] - (self.b - 1) * gaps[1])

    def q_function(self, statistics: _Statistics) -> FloatArray:
        return by_state(self._q_by_channel(statistics))

    def derivatives_on_average(self, statistics: _Statistics) -> dict[str, FloatArray]:
        at_mean = self.derivatives(statistics.mean)
        return {name: at_mean[name] - gap for name, gap in zip("ab", statistics.gaps, strict=True)}

    def m_step(self, statistics: _Statistics, update: Update) -> dict[str, FloatArray] | None:
        if any(update.block(name).size < self.a.size for name in "ab"):
            return None
        shapes = _shapes_for(statistics.mean, statistics.gaps)
        # Cutting only the larger shape down to the limit would move the mean.
        shapes /= np.maximum(shapes.max(axis=0) / update.block("a").high, 1.0)
        found = {name: update.block(name).settled(values) for name, values in zip("ab", shapes, strict=True)}
        better = self.with_parameters(found)._q_by_channel(statistics) > self._q_by_channel(statistics)
        return {name: np.where(better, values, getattr(self, name)) for name, values in found.items()}

    def features(self, training: Training) -> FloatArray:
        return np.log(training.values / (1 - training.values))
