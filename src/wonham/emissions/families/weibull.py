"""Lifetimes, with a hazard that rises or falls as a power of age."""

from typing import Any

import numpy as np

from wonham.arrays import FloatArray
from wonham.emissions.compiled import Compiled, Constants, Formula
from wonham.emissions.family import Positive, Shape
from wonham.emissions.numerics.elementwise import exp, log
from wonham.emissions.numerics.newton import newton_ascent
from wonham.emissions.training import LEAST_SPREAD, Training, Weighted
from wonham.engine.simd import inline
from wonham.parameters.constraints import Update
from wonham.parameters.domains import POSITIVE, Parameter


@inline
def _density(y: Any, constants: Constants) -> Any:
    per_scale, shape, level = constants[:3]
    logarithm = log(y * per_scale)
    return level + (shape - 1.0) * logarithm - exp(shape * logarithm)


class Weibull(Compiled):
    """`Weibull(shape, scale)`, with P(Y > y) = exp(-(y / scale)**shape)."""

    shape: Shape
    scale: Positive
    support = POSITIVE
    formula = Formula(_density)

    def constants(self) -> Constants:
        return 1 / self.scale, self.shape, np.log(self.shape / self.scale)

    def distribution(self) -> Any:
        from scipy.stats import weibull_min

        return weibull_min(self.shape, scale=self.scale)

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        return {"shape": 1.0, "scale": mean}

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return {
            "shape": Parameter(self.shape, POSITIVE, high=1 / LEAST_SPREAD, collapses=True),
            "scale": Parameter(self.scale, POSITIVE, training.spread),
        }

    def maximised(self, statistics: Weighted, update: Update) -> dict[str, FloatArray] | None:
        """The best scale for a given shape has a closed form, which leaves one dimension to climb."""
        if update.block("scale").size < self.scale.size:
            return None
        weight, logs = statistics.total(), np.log(statistics.y / self.scale)
        log_sum = statistics.total(logs)

        def powers(shape: FloatArray) -> FloatArray:
            with np.errstate(over="ignore"):
                return statistics.total(np.exp(shape * logs))

        def height(shape: FloatArray) -> FloatArray:
            profile = weight * np.log(shape * weight / powers(shape)) + shape * log_sum
            return np.where(weight > 0, np.where(np.isfinite(profile), profile, -np.inf), 0.0)

        shape = newton_ascent(height, self.shape, update.block("shape"))
        scale = update.ratio("scale", powers(shape), weight, lambda power: self.scale * power ** (1 / shape))
        return {"shape": shape, "scale": scale}

    def features(self, training: Training) -> FloatArray:
        return np.log(training.values)
