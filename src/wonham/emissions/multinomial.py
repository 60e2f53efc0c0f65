"""Counts of several kinds, given their total."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.domains import COUNT
from wonham.emissions.binomial import Binomial
from wonham.emissions.proportions import Proportions
from wonham.emissions.training import Tally, Training, moments_of
from wonham.emissions.univariate import check_support
from wonham.engine.evidence import Scorer
from wonham.engine.scorers import given_scorer
from wonham.errors import DataError, ModelError
from wonham.parameters import laws, whole_number


class _Counts(NamedTuple):
    """Rows of counts, reduced to what their scores need."""

    counts: FloatArray  # 0 where missing
    totals: FloatArray
    ways: FloatArray  # the logarithm of the multinomial coefficient, or minus infinity for an invalid row
    partial: IntArray  # the rows with missing counts
    present: FloatArray  # for each of those, 1 where a count is there


def _reduced(values: Array) -> _Counts:
    from scipy.special import gammaln

    missing, valid = np.isnan(values), COUNT.contains(values)
    counts = np.where(valid, values, 0.0).astype(np.float64, copy=False)
    totals, partial = counts.sum(axis=1), np.flatnonzero(missing.any(axis=1))
    ways = np.where((valid | missing).all(axis=1), gammaln(totals + 1) - gammaln(counts + 1).sum(axis=1), -np.inf)
    return _Counts(counts, totals, ways, partial, 1.0 - missing[partial])


class Multinomial(Proportions):
    """`probabilities[k, m]` is the chance that a trial in state k adds to the count in channel m.

    A row is scored given the total of the counts that it has, so totals may vary and any count may be missing.
    `trials` is the total that simulations and forecasts assume.
    """

    trials: int | None

    def __init__(self, probabilities: ArrayLike, trials: int | None = None) -> None:
        table = laws(probabilities, "probabilities", [2], "a matrix with a row for each state")
        trials = trials if trials is None else whole_number(trials, "trials", 1, 2**53)
        vars(self).update(probabilities=table, trials=trials, n_states=len(table), channels=table.shape[1])

    def _reach(self, rows: _Counts) -> FloatArray:
        """For each partial row and state, the probability of the kinds that were counted."""
        return np.maximum(rows.present @ self.probabilities.T, 1e-300)

    def _scores(self, rows: _Counts) -> FloatArray:
        never = self.probabilities.T == 0
        scores = rows.counts @ np.log(self.probabilities.T + never) + rows.ways[:, None]
        scores[rows.partial] -= rows.totals[rows.partial, None] * np.log(self._reach(rows))
        return np.where(rows.counts @ never > 0, -np.inf, scores) if never.any() else scores

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        self.check_channels(data)
        return given_scorer(), self._scores(_reduced(data.numbers().reshape(-1, self.channels)))

    def check(self, data: Data) -> None:
        check_support(data, COUNT, "Multinomial")

    def _margins(self) -> Binomial:
        if self.trials is None:
            raise ModelError("To simulate or forecast, a Multinomial needs trials=, the total of a row's counts.")
        return Binomial(self.probabilities, self.trials)

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        return random.multinomial(int(self._margins().trials.max()), self.probabilities[states])

    def means(self) -> FloatArray:
        return self._margins().means()

    def quantiles(self, laws: FloatArray, level: float) -> FloatArray:
        return self._margins().quantiles(laws, level)

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        from scipy.stats import binom

        self.check_channels(data)
        y = data.numbers().astype(np.float64)[:, None]
        counted = self.probabilities * (y == y)
        chances = counted / np.maximum(counted.sum(axis=2, keepdims=True), 1e-300)
        margins = binom(np.nansum(y, axis=2, keepdims=True), chances)
        return margins.cdf(y - 1), margins.cdf(y)

    @classmethod
    def neutral(cls, data: Data, states: int, trials: int | None = None) -> Self:
        """Without `trials`, it is the median of the rows' totals."""
        check_support(data, COUNT, "Multinomial")
        if (values := data.numbers()).shape[1] < 2:
            raise DataError("Multinomial data has a column of counts for each kind. For symbols use Categorical.")
        shares, totals = moments_of(data, values, False)[0] + 1e-3, values.sum(axis=1)
        if trials is None and (totals > 0).any():
            trials = round(np.median(totals[totals > 0]))
        return cls(np.tile(shares / shares.sum(), (states, 1)), trials)

    def training(self, data: Data) -> Training:
        training = super().training(data)
        return training._replace(extra=_reduced(training.values))

    def tally(self, training: Training) -> Tally:
        return Tally(given_scorer(), self._scores(training.extra), wants_laws=True)

    def statistics(self, training: Training, sums: FloatArray, laws: FloatArray) -> FloatArray:
        """The expected count of each kind in each state, with the trials that fell on kinds that were not counted."""
        rows = training.extra
        trials = laws[rows.partial] * rows.totals[rows.partial, None] / self._reach(rows)
        return laws.T @ rows.counts + trials.T @ (1 - rows.present) * self.probabilities

    def features(self, training: Training) -> FloatArray:
        return np.sqrt(training.values / np.maximum(training.extra.totals, 1)[:, None])
