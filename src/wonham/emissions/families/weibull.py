"""Lifetimes, with a hazard that rises or falls as a power of age."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from scipy.special import gamma

from wonham.common.arrays import Array, FloatArray
from wonham.emissions.compiled import Compiled, Constants, Formula, exp, log
from wonham.emissions.family import Positive, Shape
from wonham.emissions.numerics import by_state, newton_ascent
from wonham.emissions.training import NO_WEIGHT, Training, Weighted, least_relative_spread
from wonham.engine.simd import inline
from wonham.parameters import POSITIVE, Parameter, Update


@inline
def _density(y: Any, constants: Constants) -> Any:
    per_scale, shape, level = constants[:3]
    logarithm = log(y * per_scale)
    return level + (shape - 1.0) * logarithm - exp(shape * logarithm)


@inline
def _terms(y: Any, constants: Constants) -> Any:
    """With p = (y / scale)**shape, return log(p), p, p * log(p) and p * log(p)**2."""
    logarithm = constants[1] * log(y * constants[0])
    power = exp(logarithm)
    return logarithm, power, power * logarithm, power * logarithm * logarithm


def _profile(shape: FloatArray, totals: FloatArray) -> FloatArray:
    """Return the Q function at the best scale, with its first and second derivatives in log(shape)."""
    weight, logs, powers, first, second = totals[:5]
    mean = first / powers
    objective, tilt = weight * np.log(shape * weight / powers) + logs, logs - weight * mean
    objective = np.where(np.isfinite(objective), objective, -np.inf)
    return np.where(weight > NO_WEIGHT, [objective, weight + tilt, tilt - weight * (second / powers - mean**2)], 0.0)


class Weibull(Compiled):
    """Lifetimes above 0, with P(Y > y) = exp(-(y / scale)**shape).

    Parameters
    ----------
    shape : array_like of shape (states,) or (states, channels)
        Above 0. The hazard falls with age if it is below 1, and rises if it is above.
    scale : array_like of the same shape
        Above 0, in the data's units.

    Examples
    --------
    >>> wh.Weibull(shape=[1, 2], scale=10).means().round(2)
    array([10.  ,  8.86])
    """

    shape: Shape
    scale: Positive
    support = POSITIVE
    formula = Formula(_density, _terms)

    def constants(self) -> Constants:
        return 1 / self.scale, self.shape, np.log(self.shape / self.scale)

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        return self._gradient(1.0, *_terms(y, self._constants)[:3])

    def _gradient(self, weight: Any, logs: FloatArray, powers: FloatArray, first: FloatArray) -> dict[str, FloatArray]:
        return {"shape": (weight + logs - first) / self.shape, "scale": (powers - weight) * self.shape / self.scale}

    def sample(self, random: np.random.Generator) -> Array:
        """Keep the draws above 0, to which they would round with a small shape."""
        return np.maximum(random.weibull(self.shape), 1e-290) * self.scale

    def cdf(self, y: FloatArray) -> FloatArray:
        return -np.expm1(-np.exp(self.shape * np.log(np.maximum(y, 0.0) / self.scale)))

    def means(self) -> FloatArray:
        return self.scale * gamma(1 + 1 / self.shape)

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        return {"shape": 1.0, "scale": mean}

    def parameters(self, training: Training) -> dict[str, Parameter]:
        # For a large shape, the standard deviation over the mean is pi / sqrt(6) / shape.
        high = np.pi / np.sqrt(6) / least_relative_spread(training)
        return {
            "shape": Parameter(self.shape, POSITIVE, high=high, collapses=True),
            "scale": Parameter(self.scale, POSITIVE, training.unit),
        }

    def q_function(self, statistics: Weighted) -> FloatArray:
        weight, logs, powers = self.totals(statistics)[:3]
        return by_state(weight * self._constants[2] + (1 - 1 / self.shape) * logs - powers)

    def gradient(self, statistics: Weighted, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        return self._gradient(*self.totals(statistics)[:4])

    def m_step(self, statistics: Weighted, update: Update) -> dict[str, FloatArray] | None:
        """Fit the shape by Newton's method, with the scale profiled out by its closed form."""
        if update.block("scale").size < self.scale.size:
            return None

        def totals(shape: FloatArray) -> FloatArray:
            return self.with_parameters({"shape": shape}).totals(statistics)

        shape = newton_ascent(lambda shape: _profile(shape, totals(shape)), self.shape, update.block("shape"))
        weight, _, powers = totals(shape)[:3]
        scale = update.ratio("scale", powers, weight, lambda power: self.scale * power ** (1 / shape))
        return {"shape": shape, "scale": scale}
