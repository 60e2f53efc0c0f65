"""The likelihood of every observed row under a fitted autoregression, on which AIC and BIC compare orders.

An autoregression of order p does not score the first p rows of a sequence, nor the p after a gap. Two orders then have
likelihoods of different rows, and their difference depends on the data's units.

Here those rows are scored too. In each state, the rows of the fit give a joint normal distribution of the regressors
and the response. A row that lacks some regressors has that distribution's density given the ones that it does have.
With j earlier rows this is the state's regression of order j, so two orders score such a row nearly alike.
"""

from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.base import Emission
from wonham.emissions.combinators.composite import Composite
from wonham.emissions.families.gaussian import LOG_ROOT_2PI
from wonham.emissions.numerics.covariances import triangular_inverse
from wonham.emissions.regressions.autoregressive import Autoregressive
from wonham.emissions.regressions.linear import LinearStatistics
from wonham.emissions.training import Accumulator, Training
from wonham.engine import Chain, Part, Scorer, product_scorer, table_scorer
from wonham.parameters import REAL, Parameter

_LEAST_VARIANCE = 1e-12  # as a share of a column's own, so that rounding leaves the covariance positive definite


def unconditional(emission: Emission, statistics: Any) -> Emission:
    """The emission with each of its autoregressions scoring all observed rows. `statistics` are those of its fit."""
    if isinstance(emission, Autoregressive):
        return Unconditional(emission, *_moments(emission, statistics))
    if isinstance(emission, Composite):
        pairs = zip(emission.children.values(), statistics.children, strict=True)
        return emission._with_children([unconditional(*pair) for pair in pairs])
    return emission


def _moments(emission: Autoregressive, statistics: LinearStatistics) -> tuple[FloatArray, FloatArray]:
    """Each state's mean and covariance of the regressors and the response."""
    (design, products), channels = statistics, emission.channels
    # The sums are about each history's own origin, and must have a common one before they are added.
    size, states = products.sums.shape[1], emission.n_states
    origins = products.origin.reshape(states, -1, channels)
    shifts = np.tile(np.eye(size), (*origins.shape[:2], 1, 1))
    shifts[..., -channels:, 0] = origins - origins[:, :1]
    sums = (shifts @ products.sums.reshape(shifts.shape) @ shifts.mT).sum(axis=1)
    rows = sums[:, 0, :1]
    mean = sums[:, 0, 1:] / np.maximum(rows, 1e-12)
    scatter = sums[:, 1:, 1:] - mean[:, :, None] * sums[:, :1, 1:]
    mean[:, -channels:] += origins[:, 0]

    # A state with too few rows to have a covariance takes the rest from one row of independent noise.
    spread, lagged = np.append(design.spread, design.noise), emission.order * channels
    spread[emission._n_inputs : emission._n_inputs + lagged] = np.tile(design.noise, emission.order)
    added = spread**2 / (1 + rows) + _LEAST_VARIANCE * scatter.diagonal(0, 1, 2)
    covariance = (scatter + added[:, None] * np.eye(size - 1)) / np.maximum(rows, 1.0)[..., None]
    return mean + np.append(design.centre, design.level), covariance


class Unconditional(Emission, abstract=True):
    """An autoregression that also scores the rows on which its likelihood is conditional."""

    autoregression: Autoregressive
    mean: FloatArray  # [state, column], for the columns of the autoregression's table
    covariance: FloatArray

    def __init__(self, autoregression: Autoregressive, mean: FloatArray, covariance: FloatArray) -> None:
        vars(self).update(autoregression=autoregression, mean=mean, covariance=covariance)
        vars(self).update(
            {name: getattr(autoregression, name) for name in ("n_states", "channels", "lookback", "inputs")}
        )

    def lifted(self, chain: Chain) -> tuple[Chain, int]:
        return self.autoregression.lifted(chain)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        """The autoregression's table, with one more column that points each unscored row to its scores."""
        scorer, table = self.autoregression.evidence(data, True)
        rows, columns = self.autoregression.unscored_rows(data)
        if not len(rows):
            return scorer, table
        histories = len(self.autoregression._raw.weights) // len(self.mean)
        scores = table_scorer(self._log_densities(columns).repeat(histories, axis=1), is_log=True, logs=True)
        picks = np.full(len(table), np.nan)
        picks[rows] = np.arange(len(rows))
        width = table.shape[1]
        return product_scorer([Part(scorer, 0, width, 0), Part(scores, width, 1, 0)]), np.column_stack([table, picks])

    # A fit's machinery takes it over the data, whether that is in memory or in partitions. Nothing is learnt.

    def prepare(self, data: Data) -> Training:
        scorer, table = self.evidence(data, True)
        return Training(table, extra=(scorer, self.autoregression._observed(data)))

    def parameters(self, training: Training) -> dict[str, Parameter]:
        return {"mean": Parameter(self.mean, REAL, held=True)}

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(training.extra[0], training.values)

    def features(self, training: Training) -> FloatArray:
        return training.extra[1]

    def _log_densities(self, table: FloatArray) -> FloatArray:
        """[row, state]: the log-density of the channels that are observed, given the regressors that are."""
        logs = np.empty((len(table), len(self.mean)))
        patterns, numbers, sizes = np.unique(np.isfinite(table), axis=0, return_inverse=True, return_counts=True)
        groups = np.split(numbers.ravel().argsort(), sizes.cumsum()[:-1])
        for known, rows in zip(patterns, groups, strict=True):
            # The responses come last, so the last rows of the inverse Cholesky factor whiten them given the rest.
            responses = np.count_nonzero(known[-self.channels :])
            whitening = triangular_inverse(np.linalg.cholesky(self.covariance[:, known][..., known]))
            z = (table[rows][:, known] - self.mean[:, None, known]) @ whitening[:, -responses:].mT
            peaks = np.log(whitening.diagonal(0, 1, 2)[:, -responses:]).sum(axis=1) - responses * LOG_ROOT_2PI
            logs[rows] = peaks - (z**2).sum(axis=2).T / 2
        return logs
