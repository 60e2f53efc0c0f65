"""Numbers with heavy tails."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.compiled import Compiled, Constants, Formula, log1p
from wonham.emissions.families.gaussian import LOG_ROOT_2PI, Moments
from wonham.emissions.family import Positive, Real, Shape
from wonham.emissions.numerics import by_state, first_channel, newton_ascent, with_derivatives
from wonham.emissions.training import Training, Weighted
from wonham.engine.simd import inline
from wonham.parameters import POSITIVE, Parameter, Update

_DF = 0.1, 1e6  # the limits of a fit; at the upper one the distribution is as good as normal
_SERIES_FROM = 50.0


@inline
def _density(y: Any, constants: Constants) -> Any:
    location, slope, power, peak = constants[:4]
    z = (y - location) * slope
    return peak - power * log1p(z * z)


@inline
def _terms(y: Any, constants: Constants) -> Any:
    """Return the terms of the M-step. With z in units of scale * sqrt(df), a row's precision goes as 1 / (1 + z**2)."""
    z = (y - constants[0]) * constants[1]
    precision = 1.0 / (1.0 + z * z)
    pull = precision * z
    return log1p(z * z), precision, pull, pull * z, pull * pull


def _log_peak(df: FloatArray) -> FloatArray:
    """Return the log-density at the location for a scale of 1, by a series where log-gammas would nearly cancel."""
    from scipy.special import gammaln

    inverse, half = 1 / np.maximum(df, _SERIES_FROM), np.minimum(df, _SERIES_FROM) / 2
    square = inverse * inverse
    series = inverse * (square * (1 / 24 - square * (1 / 20 - square * (17 / 112))) - 1 / 4)
    return np.where(df < _SERIES_FROM, gammaln(half + 0.5) - gammaln(half) - np.log(half) / 2, series) - LOG_ROOT_2PI


def _along_df(df: FloatArray, totals: FloatArray) -> FloatArray:
    """Return the part of the Q function that depends on df, with its first and second derivatives in log(df)."""
    weight, logs, _, _, shares, squared_pulls = totals
    power, half = (df + 1) / 2, df / 2
    tails = [power * logs, half * logs - power * shares, half * logs - df * shares + power * squared_pulls]
    return weight * with_derivatives(_log_peak, df) - tails


def _median_and_spread(values: Array, otherwise: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Measure each channel's centre and spread by quantiles, since a few outliers dominate the mean and variance."""
    low, median, high = np.nanquantile(values.astype(np.float64), [0.16, 0.5, 0.84], axis=0)
    return median, np.where(high > low, (high - low) / 2, otherwise)


class StudentT(Compiled):
    """Numbers with heavy tails: (y - location) / scale has Student's t distribution.

    With z for that ratio, the density is in proportion to (1 + z**2 / df)**(-(df + 1) / 2).

    Parameters
    ----------
    location : array_like of shape (states,) or (states, channels)
        The median.
    scale : array_like of the same shape
        The spread, above 0.
    df : array_like of the same shape
        The degrees of freedom, above 0. With 1 or less there is no mean. A fit keeps it from 0.1 to 1,000,000.

    Examples
    --------
    >>> model = wh.HMM([[0.99, 0.01], [0.01, 0.99]], wh.StudentT(location=[0, 5], scale=1, df=2))
    >>> model.viterbi([0.1, -0.4, 30.0, 0.2, 0.5]).states.tolist()  # the outlier is no change of state
    [0, 0, 0, 0, 0]
    """

    location: Real
    scale: Positive
    df: Shape
    formula = Formula(_density, _terms)

    def constants(self) -> Constants:
        slope = 1 / (self.scale * np.sqrt(self.df))
        return self.location, slope, (self.df + 1) / 2, _log_peak(self.df) - np.log(self.scale)

    def sample(self, random: np.random.Generator) -> Array:
        return self.location + self.scale * random.standard_t(self.df)

    def cdf(self, y: FloatArray) -> FloatArray:
        from scipy.special import stdtr

        return stdtr(self.df, (y - self.location) / self.scale)

    def means(self) -> FloatArray:
        return np.where(self.df > 1, self.location, np.nan)

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        return {"location": mean, "scale": spread, "df": 8.0}

    @classmethod
    def initialise(cls, data: Data, states: int, **constants: Any) -> Self:
        rough = super().initialise(data, states, **constants)
        median, spread = _median_and_spread(data.numbers(), rough.scale[0])
        return cls(np.broadcast_to(median, rough.layout), np.broadcast_to(spread, rough.layout), rough.df)

    def prepare(self, data: Data) -> Training:
        training = super().prepare(data)
        if data.is_fragment:
            return training._replace(extra=0.0)
        median, spread = _median_and_spread(training.values, training.unit)
        return training._replace(unit=spread.reshape(self.layout[1:]), extra=median)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return super().parameters(training) | {"df": Parameter(self.df, POSITIVE, 1.0, *_DF)}

    def q_function(self, statistics: Weighted) -> FloatArray:
        weight, logs = self.totals(statistics)[:2]
        power, peak = self._constants[2:]
        return by_state(weight * peak - power * logs)

    def gradient(self, statistics: Weighted, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        weight, _, _, pulls, shares, _ = totals = self.totals(statistics)
        return {
            "location": (self.df + 1) * pulls * self._constants[1],
            "scale": ((self.df + 1) * shares - weight) / self.scale,
            "df": _along_df(self.df, totals)[1] / self.df,
        }

    def m_step(self, statistics: Weighted, update: Update) -> dict[str, FloatArray]:
        """Fit the location and the scale as of a normal with a hidden precision in each row, and then df by Newton."""
        weight, _, precisions, pulls, shares, _ = self.totals(statistics)
        gain, unit = 1 + 1 / self.df, 1 / self._constants[1]
        normal = Moments(self.location, gain * precisions, gain * unit * pulls, gain * unit**2 * shares)
        location = normal.mean(update, "location", self.scale)
        values = {"location": location, "scale": update.ratio("scale", normal.scatter_about(location), weight, np.sqrt)}

        def measure(df: FloatArray) -> FloatArray:
            return _along_df(df, self.with_parameters(values | {"df": df}).totals(statistics))

        return values | {"df": newton_ascent(measure, self.df, update.block("df"))}

    def features(self, training: Training) -> FloatArray:
        """Draw the outliers in, since each would otherwise be a cluster to itself."""
        return np.arcsinh((training.values - training.extra) / (2 * training.unit))

    def ranks(self) -> FloatArray:
        return first_channel(self.location)
