"""Counts of several kinds, given their total."""

import math
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.data import Data
from wonham.emissions.base import Emission, ScoredInPlace
from wonham.emissions.checks import check_support, require_room
from wonham.emissions.description import Description
from wonham.emissions.families.binomial import Binomial, binomial_cdf
from wonham.emissions.families.categorical import Proportions
from wonham.emissions.predictive import Distribution
from wonham.emissions.training import Accumulator, Training, moments_of
from wonham.engine import Scorer, logarithm
from wonham.engine.simd import (
    Callback,
    Floats,
    Vector,
    Vectors,
    any_lane,
    gather,
    inline,
    log,
    maximum,
    minimum,
    nearest_count,
    splat,
    where,
)
from wonham.errors import DataError, ModelError
from wonham.parameters import COUNT, whole_number

_SMALL = 16  # up to this count, log-factorials are looked up
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(_SMALL + 1)])
_PLAIN_TOTAL = 2.0**18  # below this total, a case's key is exact in a double
_LEAST_REACH = 1e-300  # a floor on the total probability of the counts that are not missing


@inline
def _log_factorial(table: Floats, count: Vector) -> Vector:
    """Look up log(count!), or take Stirling's series beyond the table."""
    large = maximum(count, _SMALL)
    inverse = 1.0 / large
    square = inverse * inverse
    series = (1 / 12 - (1 / 360 - (1 / 1260 - (1 / 1680 - square / 1188) * square) * square) * square) * inverse
    stirling = (large + 0.5) * log(large) - large + (math.log(2 * math.pi) / 2 + series)
    return where(count > _SMALL, stirling, gather(table, minimum(count, _SMALL)))


@Callback
def _score(parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    """Score rows of counts. `parameters` has the probabilities, their logarithms and the table of log-factorials."""
    logs, table = parameters[states * channels :], parameters[2 * states * channels :]
    for step in range(steps):
        total = ways = absent = splat(0.0)
        for channel in range(channels):
            y = observed[channel * steps + step]
            whole = nearest_count(y)
            ways = where(y == y, where(y == whole, ways - _log_factorial(table, whole), -math.inf), ways)
            total, absent = total + whole, where(y == y, absent, 1.0)
        ways += _log_factorial(table, total)
        for state in range(states):
            score, reach = ways, splat(0.0)
            for channel in range(channels):
                y = observed[channel * steps + step]
                score = where(y > 0.0, score + y * logs[state * channels + channel], score)
                reach = where(y == y, reach + parameters[state * channels + channel], reach)
            if any_lane(absent > 0.0):
                score -= total * absent * log(maximum(reach, _LEAST_REACH))
            scores[step * states + state] = maximum(score, -math.inf)


def _distinct_cases(y: FloatArray, totals: FloatArray) -> tuple[Array, Array, Array]:
    """Find the distinct cases of channel, count and total, since they repeat and SciPy's sums are slow.

    Returns a row and a channel at which each case occurs, and the case of each entry. Every entry of a row that has
    gaps or a vast total is a separate case.
    """
    keys = (totals[:, None] * _PLAIN_TOTAL + y) * y.shape[1] + np.arange(y.shape[1])
    is_plain = y.sum(axis=1, keepdims=True) < _PLAIN_TOTAL
    keys = np.where(is_plain, keys, -1 - np.arange(y.size).reshape(y.shape))
    distinct, cases = np.unique(keys.ravel(), return_inverse=True)
    entries = np.empty(len(distinct), np.intp)
    entries[cases] = np.arange(y.size)
    return *np.divmod(entries, y.shape[1]), cases.reshape(y.shape)


class _Counts(NamedTuple):
    counts: FloatArray  # 0 where missing
    totals: FloatArray
    partial: IntArray  # the rows with missing counts
    present: FloatArray  # for each of those, 1 where a count is there


class Multinomial(ScoredInPlace, Proportions):
    """Counts of several kinds, one to a channel: P(y) = n! * prod(p[m]**y[m] / y[m]!), where n is their total.

    A row is scored given the total of the counts that it has, so totals may vary and any count may be missing.

    Parameters
    ----------
    probabilities : array_like of shape (states, channels)
        The chance p that a trial adds to each channel's count. Each row sums to 1.
    trials : int, optional
        The total that simulations and forecasts assume.

    Notes
    -----
    For `wonham.fit`, `Multinomial.of(trials=n)` sets that total. By default it is the median of the rows' totals.

    Examples
    --------
    >>> emission = wh.Multinomial([[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]])
    >>> wh.HMM([[0.9, 0.1], [0.1, 0.9]], emission).viterbi([[9, 1, 0], [0, 1, 4]]).states.tolist()
    [0, 1]
    """

    trials: int | None
    _public = (*Emission._public, "means")

    def __init__(self, probabilities: ArrayLike, trials: int | None = None) -> None:
        self._take(probabilities, "channels")
        trials = trials if trials is None else whole_number(trials, "trials", 1, 2**53)
        vars(self).update(trials=trials, channels=self.probabilities.shape[1])

    @cached_property
    def scorer(self) -> Scorer:
        table = self.probabilities.ravel()
        return Scorer(_score.address, np.concatenate([table, logarithm(table), _LOG_FACTORIALS]))

    def check(self, data: Data) -> None:
        check_support(data, COUNT, "Multinomial")

    @cached_property
    def _margins(self) -> Binomial:
        if self.trials is None:
            raise ModelError("To simulate or forecast, a Multinomial needs trials=, the total of a row's counts.")
        return Binomial(self.probabilities, self.trials)

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        return random.multinomial(int(self._margins.trials[0, 0]), self.probabilities[states])

    def means(self) -> FloatArray:
        return self._margins.means()

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        return self._margins.predictive(probabilities, data)

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        """Treat each count alone, as binomial given the total of its row."""
        self.check_channels(data)
        y = data.numbers().astype(np.float64)
        present, totals = y == y, np.nansum(y, axis=1)
        rows, channels, cases = _distinct_cases(y, totals)
        chances = self.probabilities.T[channels] / above_zero(present[rows] @ self.probabilities.T)
        counts = y[rows, channels][:, None]
        sides = binomial_cdf(np.array([counts - 1, counts]), totals[rows, None], np.minimum(chances, 1.0))
        below, upto = np.where(counts == counts, sides, np.nan).take(cases, axis=1).swapaxes(2, 3)
        return below, upto

    def describe(self) -> Description:
        return super().describe()._replace(probabilities=self.probabilities)

    @classmethod
    def initialise(cls, data: Data, states: int, trials: int | None = None) -> Self:
        """Start from the overall shares. Without `trials`, take the median of the rows' totals."""
        require_room(states, len(data.levels), "channels")
        check_support(data, COUNT, "Multinomial")
        if (values := data.numbers()).shape[1] < 2:
            raise DataError("Multinomial data has a column of counts for each kind. For symbols use Categorical.")
        shares, totals = moments_of(data, values, False)[0] + 1e-3, values.sum(axis=1)
        if trials is None and (totals > 0).any():
            trials = round(np.median(totals[totals > 0]))
        return cls(np.tile(shares / shares.sum(), (states, 1)), trials)

    def prepare(self, data: Data) -> Training:
        training = super().prepare(data)
        missing = np.isnan(training.values)
        counts, partial = np.where(missing, 0.0, training.values), np.flatnonzero(missing.any(axis=1))
        return training._replace(extra=_Counts(counts, counts.sum(axis=1), partial, 1.0 - missing[partial]))

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(self.scorer, training.values, wants_posterior=True)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> FloatArray:
        """Return each state's expected count of each kind, including the trials that fell on missing counts."""
        rows = training.extra
        reach = np.maximum(rows.present @ self.probabilities.T, _LEAST_REACH)
        trials = posterior[rows.partial] * rows.totals[rows.partial, None] / reach
        return posterior.T @ rows.counts + trials.T @ (1 - rows.present) * self.probabilities

    def features(self, training: Training) -> FloatArray:
        return np.sqrt(training.values / np.maximum(training.extra.totals, 1)[:, None])
