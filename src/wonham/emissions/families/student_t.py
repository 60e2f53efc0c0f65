"""Numbers with heavy tails."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
lazy from scipy.special import stdtr

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.compiled import Compiled, Constants, Formula, log1p
from wonham.emissions.families.gaussian import Moments
from wonham.emissions.family import Positive, Real, Shape
from wonham.emissions.numerics import (
    LOG_ROOT_2PI,
    by_state,
    digamma_gap,
    first_channel,
    newton_ascent,
    stirling_error,
    trigamma_gap,
)
from wonham.emissions.training import Training, Weighted
from wonham.engine.simd import inline
from wonham.parameters import POSITIVE, Parameter, Update

DF_LIMITS = 0.1, 1e6  # the limits of a fit; at the upper one the distribution is as good as normal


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


def log_peak(df: Any, channels: Any = 1) -> FloatArray:
    """Return the log-density at the location for a scale of 1, in a form in which no log-gammas nearly cancel."""
    half, more = df / 2, channels / 2
    of_gammas = stirling_error(half + more) - stirling_error(half)
    return (half + more - 0.5) * np.log1p(more / half) - more + of_gammas - channels * LOG_ROOT_2PI


def peak_slope(df: Any, channels: Any = 1) -> FloatArray:
    """Return the derivative of `log_peak` in log(df)."""
    half, more = df / 2, channels / 2
    return half * (digamma_gap(half + more) - digamma_gap(half) + np.log1p(more / half)) - more


def along_df(df: Any, channels: Any, weight: Any, logs: Any, shares: Any, squared_pulls: Any) -> FloatArray:
    """Return the part of the Q function that depends on df, with its first and second derivatives in log(df).

    With s for a row's squared distance over df, the last three are the weighted sums of log(1 + s), s / (1 + s) and
    s / (1 + s)**2.
    """
    half, more, slope = df / 2, channels / 2, peak_slope(df, channels)
    power = half + more
    bend = slope + half**2 * (trigamma_gap(power) - trigamma_gap(half)) + more**2 / power
    return np.array(
        [
            weight * log_peak(df, channels) - power * logs,
            weight * slope - half * logs + power * shares,
            weight * bend - half * logs + df * shares - power * squared_pulls,
        ]
    )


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
        return self.location, slope, (self.df + 1) / 2, log_peak(self.df) - np.log(self.scale)

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        logs, _, pulls, shares, _ = _terms(y, self._constants)
        return self._gradient(1.0, logs, pulls, shares)

    def _gradient(self, weight: Any, logs: FloatArray, pulls: FloatArray, shares: FloatArray) -> dict[str, FloatArray]:
        return {
            "location": (self.df + 1) * pulls * self._constants[1],
            "scale": ((self.df + 1) * shares - weight) / self.scale,
            "df": (weight * peak_slope(self.df) + (self.df + 1) / 2 * shares) / self.df - logs / 2,
        }

    def sample(self, random: np.random.Generator) -> Array:
        return self.location + self.scale * random.standard_t(self.df)

    def cdf(self, y: FloatArray) -> FloatArray:
        return stdtr(self.df, (y - self.location) / self.scale)

    def means(self) -> FloatArray:
        return np.where(self.df > 1, self.location, np.nan)

    def variances(self) -> FloatArray:
        return self.scale**2 * self.df / np.maximum(self.df - 2, 0.0)

    def shortfall_below(self, y: FloatArray) -> FloatArray:
        tail = (self.df * self.scale**2 + (y - self.location) ** 2) / np.maximum(self.df - 1, 0.0)
        return (y - self.location) * self.cdf(y) + tail * np.exp(self.log_density(y))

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
        return super().parameters(training) | {"df": Parameter(self.df, POSITIVE, 1.0, *DF_LIMITS)}

    def q_function(self, statistics: Weighted) -> FloatArray:
        weight, logs = self.totals(statistics)[:2]
        power, peak = self._constants[2:]
        return by_state(weight * peak - power * logs)

    def gradient(self, statistics: Weighted, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        weight, logs, _, pulls, shares, _ = self.totals(statistics)
        return self._gradient(weight, logs, pulls, shares)

    def m_step(self, statistics: Weighted, update: Update) -> dict[str, FloatArray]:
        """Fit the location and the scale as of a normal with a hidden precision in each row, and then df by Newton."""
        weight, _, precisions, pulls, shares, _ = self.totals(statistics)
        gain, unit = 1 + 1 / self.df, 1 / self._constants[1]
        normal = Moments(self.location, gain * precisions, gain * unit * pulls, gain * unit**2 * shares)
        location = normal.mean(update, "location", self.scale)
        values = {"location": location, "scale": update.ratio("scale", normal.scatter_about(location), weight, np.sqrt)}

        def measure(df: FloatArray) -> FloatArray:
            return along_df(df, 1, *self.with_parameters(values | {"df": df}).totals(statistics)[[0, 1, 4, 5]])

        return values | {"df": newton_ascent(measure, self.df, update.block("df"))}

    def features(self, training: Training) -> FloatArray:
        """Draw the outliers in, since each would otherwise be a cluster to itself."""
        return np.arcsinh((training.values - training.extra) / (2 * training.unit))

    def ranks(self) -> FloatArray:
        return first_channel(self.location)
