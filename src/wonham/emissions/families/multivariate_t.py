"""Student's t distribution, with correlated channels.

A row is normal with the covariance `scale / u`, where u is a hidden gamma variable. Both its density and its M-step
therefore come from the kernels of the multivariate normal, which deal with missing channels.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.emissions.base import Emission, ScoredInPlace
from wonham.emissions.compiled import log1p
from wonham.emissions.families.multivariate_gaussian import (
    CrossMoments,
    MultivariateGaussian,
    check_size,
    checked_mean_and_matrices,
)
from wonham.emissions.families.student_t import DF_LIMITS, StudentT, along_df, log_peak
from wonham.emissions.numerics import LOG_ROOT_2PI, correlated_noise, first_channel, newton_ascent
from wonham.emissions.predictive import Distribution
from wonham.emissions.training import KEPT_ROWS, Accumulator, Training
from wonham.engine import Scorer, normal_scorer, row_scores
from wonham.engine.simd import Callback, Floats, Vectors, any_lane, call, gather, head, maximum, scratch, splat, where
from wonham.errors import ModelError
from wonham.parameters import POSITIVE, REAL, Parameter, Update, numbers

_NORMALS = {"mean": "location", "covariance": "scale"}


@Callback
def _score(parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    """The parameters are the normal's callback, a table, and two sets of the normal's own parameters.

    Each state's row of the table has its df, and its peak for each number of channels that are present. With the first
    set the normal gives minus half the squared distance, plus what leaving out channels does to its own peak. With the
    second it gives that change alone.
    """
    normal, table, width = int(parameters[0]), parameters[1:], channels + 2
    size = (len(table) - states * width) // 2
    whole, peaks_only = head(table[states * width :], size), table[states * width + size :]
    row, gains = scratch(channels), scratch(1)
    call(normal, whole, observed, steps, states, channels, scores)
    for step in range(steps):
        present = splat(0.0)
        for channel in range(channels):
            row[channel] = y = observed[channel * steps + step]
            present += where(y == y, 1.0, 0.0)
        has_gaps = any_lane((present > 0.0) & (present < channels))
        for state in range(states):
            df, gains[0] = table[state * width], splat(0.0)
            if has_gaps:
                call(normal, head(peaks_only[state * (size // states) :], size // states), row, 1, 1, channels, gains)
            half_distance = maximum(gains[0] - scores[step * states + state], 0.0)
            peak = gather(table[state * width + 1 :], present) + gains[0]
            density = maximum(peak - 0.5 * (df + present) * log1p(half_distance * (2 / df)), -math.inf)
            density = where(scores[step * states + state] > -math.inf, density, -math.inf)
            scores[step * states + state] = where(present > 0.0, density, 0.0)


class _Rows(NamedTuple):
    y: FloatArray  # (rows, channels), with NaN for a missing value
    weights: FloatArray  # (rows, states)


class MultivariateStudentT(ScoredInPlace):
    """Correlated channels with heavy tails, in which the extremes of all the channels come together.

    With z for the Mahalanobis distance of y from the location, under `scale`, the density is in proportion to
    (1 + z**2 / df)**(-(df + channels) / 2). Any channel of any row may be missing. Quantiles and residuals are those of
    each channel alone.

    Parameters
    ----------
    location : array_like of shape (states, channels)
        The centre. There may be 500 channels.
    scale : array_like of shape (states, channels, channels) or (channels, channels)
        Symmetric and positive definite. The covariance is scale * df / (df - 2), if df is above 2.
    df : float or array_like of shape (states,)
        The degrees of freedom, above 0. A fit keeps it from 0.1 to 1,000,000.

    Examples
    --------
    >>> together, opposed = [[1, 0.9], [0.9, 1]], [[1, -0.9], [-0.9, 1]]
    >>> emission = wh.MultivariateStudentT(location=[[0, 0], [0, 0]], scale=[together, opposed], df=4)
    >>> wh.HMM([[0.9, 0.1], [0.1, 0.9]], emission).viterbi([[1, 1], [-9, -8], [3, -3], [-2, 2]]).states.tolist()
    [0, 0, 1, 1]
    """

    location: FloatArray
    scale: FloatArray
    df: FloatArray
    support = REAL
    _public = (*Emission._public, "means")
    statistics_type = _Rows
    keeps_rows = True

    def __init__(self, location: ArrayLike, scale: ArrayLike, df: ArrayLike) -> None:
        location, scale = checked_mean_and_matrices(location, scale, ("location", "scale"), type(self).__name__)
        (states, channels), df = location.shape, numbers(df, "df", POSITIVE, [0, 1], "a number for each state")
        if df.shape not in ((), (states,)):
            raise ModelError(f"df has {len(df)} entries, but location has {states} states.")
        vars(self).update(
            location=location, scale=scale, df=np.broadcast_to(df, states), n_states=states, channels=channels
        )

    @property
    def entries(self) -> int:
        return self.scale.size

    @cached_property
    def _normal(self) -> MultivariateGaussian:
        return MultivariateGaussian.unchecked(self.location, self.scale)

    @cached_property
    def _distance_scorers(self) -> tuple[Scorer, Scorer]:
        """The two sets of parameters that `_score` describes."""
        whitening, precision, peak = self._normal.factors
        whole, peaks_only = (
            normal_scorer(self.location, root, precision, 0 * peak) for root in (whitening, 0 * whitening)
        )
        return whole, peaks_only

    @cached_property
    def scorer(self) -> Scorer:
        present, df = np.arange(self.channels + 1.0), self.df[:, None]
        table = np.hstack([df, log_peak(df, present) + present * LOG_ROOT_2PI + self._normal.factors[2][:, None]])
        whole, peaks_only = self._distance_scorers
        return Scorer(
            _score.address, np.concatenate([[whole.score], table, whole.parameters, peaks_only.parameters], axis=None)
        )

    @cached_property
    def _marginals(self) -> StudentT:
        spreads = np.sqrt(self.scale.diagonal(axis1=1, axis2=2))
        return StudentT(self.location, spreads, np.broadcast_to(self.df[:, None], spreads.shape))

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        noise, df = correlated_noise(np.linalg.cholesky(self.scale), states, random), self.df[states]
        return self.location[states] + noise * np.sqrt(df / np.maximum(random.chisquare(df), 1e-290))[:, None]

    def means(self) -> FloatArray:
        return self._marginals.means()

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        return self._marginals.cumulative(data)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        return self._marginals.predictive(probabilities, data)

    def weighted_sum(self, weights: FloatArray) -> StudentT:
        return StudentT(self.location @ weights, np.sqrt(self.scale @ weights @ weights), self.df)

    # Learning.

    @classmethod
    def initialise(cls, data: Data, states: int) -> MultivariateStudentT:
        check_size(states, len(data.levels), cls.__name__)
        apart = StudentT.initialise(data, 1)
        return cls(np.tile(apart.location.ravel(), (states, 1)), np.diag(apart.scale.ravel() ** 2), 8.0)

    def prepare(self, data: Data) -> Training:
        super().prepare(data)
        return self._normal.prepare(data)._replace(extra=self._marginals.prepare(data))

    def parameters(self, training: Training) -> dict[str, Parameter]:
        of_normal = {_NORMALS[name]: parameter for name, parameter in self._normal.parameters(training).items()}
        return of_normal | {"df": Parameter(self.df, POSITIVE, 1.0, *DF_LIMITS)}

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(self.scorer, training.values, wants_posterior=True)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> _Rows:
        return _Rows(training.values, posterior)

    def merge(self, parts: Sequence[_Rows], weights: Sequence[float], keep_rows: bool = False) -> _Rows | None:
        if not keep_rows:
            return None
        shares = [weight * part.weights for part, weight in zip(parts, weights, strict=True)]
        return _Rows(np.concatenate([part.y for part in parts])[-KEPT_ROWS:], np.concatenate(shares)[-KEPT_ROWS:])

    def _present(self, y: FloatArray) -> Any:
        """Count the channels that each row has, as a column, or as one number if none is missing."""
        return self.channels - missing.sum(axis=1, keepdims=True) if (missing := np.isnan(y)).any() else self.channels

    def _distances(self, y: FloatArray, present: Any) -> FloatArray:
        """Return the (rows, states) squared distances from the locations, over the channels that are present."""
        (whole, peaks_only), states = self._distance_scorers, len(self.df)
        halves = -row_scores(whole, y, states)
        if np.ndim(present):
            partial = np.flatnonzero(present < self.channels)
            halves[partial] += row_scores(peaks_only, y[partial], states)
        return 2 * np.maximum(halves, 0.0)

    def _moments(self, rows: _Rows, present: Any, distances: FloatArray) -> tuple[CrossMoments, FloatArray]:
        """Return the moments with each row weighted by its expected u too, and the (states, 1) plain weights."""
        weights = rows.weights * (present > 0) if np.ndim(present) else rows.weights
        scaled = weights * (self.df + present) / (self.df + distances)
        moments = self._normal.moments_of(rows.y, scaled)
        if np.ndim(present):  # The doubt about a missing value grows as 1 / u, so it counts by the plain weight.
            partial = np.flatnonzero(present < self.channels)
            centred, blank = MultivariateGaussian.unchecked(0 * self.location, self.scale), 0 * rows.y[partial]
            plain, counted = (centred.moments_of(blank, shares[partial]).second for shares in (weights, scaled))
            moments = moments._replace(second=moments.second + (plain - counted))
        return moments, weights.sum(axis=0)[:, None]

    def _along_df(self, df: FloatArray, weights: FloatArray, present: Any, distances: FloatArray) -> FloatArray:
        """Return the part of the Q function that depends on df, with its first two derivatives in log(df)."""
        found = np.zeros((3, len(df)))
        for count in np.unique(present):
            rows = np.flatnonzero(present == count) if np.ndim(present) else slice(None)
            ratios, shares = distances[rows] / df, weights[rows]
            inverses = 1 / (1 + ratios)
            pulls = ratios * inverses
            sums = (np.einsum("nk,nk->k", shares, terms) for terms in (np.log1p(ratios), pulls, pulls * inverses))
            found += along_df(df, count, np.einsum("nk->k", shares), *sums)
        return found

    def q_function(self, statistics: _Rows) -> FloatArray:
        scores = row_scores(self.scorer, statistics.y, len(self.df))
        return np.einsum("nk,nk->k", statistics.weights, np.where(statistics.weights > 0, scores, 0.0))

    def gradient(self, statistics: _Rows, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        distances = self._distances(statistics.y, present := self._present(statistics.y))
        of_normal = self._normal.gradient_given(*self._moments(statistics, present, distances))
        along = self._along_df(self.df, statistics.weights, present, distances)[1] / self.df
        return {_NORMALS[name]: slopes for name, slopes in of_normal.items()} | {"df": along}

    def m_step(self, statistics: _Rows, update: Update) -> dict[str, FloatArray] | None:
        """Fit the location and the scale as of a normal with a hidden precision in each row, and then df by Newton."""
        y, present = statistics.y, self._present(statistics.y)
        moments, weight = self._moments(statistics, present, self._distances(y, present))
        if (values := self._normal.m_step_given(moments, weight, update, ("location", "scale"))) is None:
            return None
        distances = self.with_parameters(values)._distances(y, present)

        def measure(df: FloatArray) -> FloatArray:
            return self._along_df(df, statistics.weights, present, distances)

        return values | {"df": newton_ascent(measure, self.df, update.block("df"))}

    def features(self, training: Training) -> FloatArray:
        return self._marginals.features(training.extra)

    def ranks(self) -> FloatArray:
        return first_channel(self.location)
