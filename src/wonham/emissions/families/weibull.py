"""Lifetimes, with a hazard that rises or falls as a power of age."""

from collections.abc import Mapping
from typing import Any

import numpy as np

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
    """The logarithm of (y / scale)**shape, and that power times 1, the logarithm and its square."""
    logarithm = constants[1] * log(y * constants[0])
    power = exp(logarithm)
    return logarithm, power, power * logarithm, power * logarithm * logarithm


def _profile(shape: FloatArray, totals: FloatArray) -> FloatArray:
    """The expected log-density at the best scale, with its slope and its bend in the logarithm of the shape."""
    weight, logs, powers, first, second = totals[:5]
    mean = first / powers
    height, tilt = weight * np.log(shape * weight / powers) + logs, logs - weight * mean
    height = np.where(np.isfinite(height), height, -np.inf)
    return np.where(weight > NO_WEIGHT, [height, weight + tilt, tilt - weight * (second / powers - mean**2)], 0.0)


class Weibull(Compiled):
    """`Weibull(shape, scale)`, with P(Y > y) = exp(-(y / scale)**shape)."""

    shape: Shape
    scale: Positive
    support = POSITIVE
    formula = Formula(_density, _terms)

    def constants(self) -> Constants:
        return 1 / self.scale, self.shape, np.log(self.shape / self.scale)

    def sample(self, random: np.random.Generator) -> Array:
        """A small shape gives draws that would round to 0."""
        return np.maximum(random.weibull(self.shape), 1e-290) * self.scale

    def cdf(self, y: FloatArray) -> FloatArray:
        return -np.expm1(-np.exp(self.shape * np.log(np.maximum(y, 0.0) / self.scale)))

    def means(self) -> FloatArray:
        from scipy.special import gamma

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
        weight, logs, powers, first = self.totals(statistics)[:4]
        return {"shape": (weight + logs - first) / self.shape, "scale": (powers - weight) * self.shape / self.scale}

    def m_step(self, statistics: Weighted, update: Update) -> dict[str, FloatArray] | None:
        """The best scale for a given shape has a closed form, which leaves one dimension to climb."""
        if update.block("scale").size < self.scale.size:
            return None

        def totals(shape: FloatArray) -> FloatArray:
            return self.with_parameters({"shape": shape}).totals(statistics)

        shape = newton_ascent(lambda shape: _profile(shape, totals(shape)), self.shape, update.block("shape"))
        weight, _, powers = totals(shape)[:3]
        scale = update.ratio("scale", powers, weight, lambda power: self.scale * power ** (1 / shape))
        return {"shape": shape, "scale": scale}

    def features(self, training: Training) -> FloatArray:
        return np.log(training.values)
