"""Numbers with heavy tails."""

from typing import Any, Self

import numpy as np

from wonham.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.compiled import Compiled, Constants, Formula
from wonham.emissions.families.gaussian import LOG_ROOT_2PI
from wonham.emissions.family import Positive, Real, Shape
from wonham.emissions.numerics.channels import first_channel
from wonham.emissions.numerics.elementwise import log1p
from wonham.emissions.numerics.newton import newton_ascent
from wonham.emissions.numerics.stirling import log_poisson
from wonham.emissions.training import Training, Weighted
from wonham.engine.simd import inline
from wonham.parameters.constraints import Update
from wonham.parameters.domains import POSITIVE, Parameter

_DF = 0.1, 1e6  # the limits of a fit; at the upper one the distribution is as good as normal


@inline
def _density(y: Any, constants: Constants) -> Any:
    location, slope, power, peak = constants[:4]
    z = (y - location) * slope
    return peak - power * log1p(z * z)


def _log_peak(df: FloatArray) -> FloatArray:
    """At a scale of 1. The ratio of gamma functions goes through Stirling's series, so it is smooth for large df."""
    half, more = df / 2, (df + 1) / 2
    ratio = (half - 0.5) * np.log1p(1 / df) - 0.5 + log_poisson(half, half) - log_poisson(more, more)
    return ratio - LOG_ROOT_2PI


def _bulk(values: Array, otherwise: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each channel's centre and spread by its quantiles, since a few outliers rule the mean and the variance."""
    low, median, high = np.nanquantile(values.astype(np.float64), [0.16, 0.5, 0.84], axis=0)
    return median, np.where(high > low, (high - low) / 2, otherwise)


class StudentT(Compiled):
    """`StudentT(location, scale, df)`: (y - location) / scale has Student's t with `df` degrees of freedom.

    With `df` of 1 or less it has no mean.
    """

    location: Real
    scale: Positive
    df: Shape
    formula = Formula(_density)

    def constants(self) -> Constants:
        slope = 1 / (self.scale * np.sqrt(self.df))
        return self.location, slope, (self.df + 1) / 2, _log_peak(self.df) - np.log(self.scale)

    def distribution(self) -> Any:
        from scipy.stats import t

        return t(self.df, self.location, self.scale)

    def means(self) -> FloatArray:
        return np.where(self.df > 1, self.location, np.nan)

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        return {"location": mean, "scale": spread, "df": 8.0}

    @classmethod
    def neutral(cls, data: Data, states: int, **given: Any) -> Self:
        rough = super().neutral(data, states, **given)
        median, spread = _bulk(data.numbers(), rough.scale[0])
        return cls(np.broadcast_to(median, rough.layout), np.broadcast_to(spread, rough.layout), rough.df)

    def training(self, data: Data) -> Training:
        training = super().training(data)
        if data.is_fragment:
            return training._replace(extra=0.0)
        median, spread = _bulk(training.values, training.spread)
        return training._replace(spread=spread.reshape(self.layout[1:]), extra=median)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return super().parameters(training) | {"df": Parameter(self.df, POSITIVE, 1.0, *_DF)}

    def maximised(self, statistics: Weighted, update: Update) -> dict[str, FloatArray]:
        """Each row is normal with a hidden precision, which gives the location and the scale. Then df climbs."""
        weight, z = statistics.total(), (statistics.y - self.location) / self.scale
        normal = Weighted(z, statistics.weights * ((self.df + 1) / (self.df + z * z)))
        precision = update.precision("location", self.scale)
        shift, total = precision * normal.total(z) * self.scale, precision * normal.total()
        location = update.ratio("location", shift, total, lambda move: self.location + move)
        squares = (statistics.y - location) ** 2
        scale = update.ratio("scale", normal.total(squares), weight, np.sqrt)
        squares /= scale**2

        def height(df: FloatArray) -> FloatArray:
            return weight * _log_peak(df) - (df + 1) / 2 * statistics.total(np.log1p(squares * (1 / df)))

        return {"location": location, "scale": scale, "df": newton_ascent(height, self.df, update.block("df"))}

    def features(self, training: Training) -> FloatArray:
        """Outliers are drawn in, or each would be a cluster of its own."""
        return np.arcsinh((training.values - training.extra) / (2 * training.spread))

    def ranks(self) -> FloatArray:
        return first_channel(self.location)
