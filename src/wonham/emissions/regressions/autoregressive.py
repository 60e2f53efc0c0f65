"""Switching autoregressions, whose observations depend on those before them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data, Row, input_getter, inputs_to_learn
from wonham.emissions.base import Emission, ForecastContext, RowScorer, Series
from wonham.emissions.families.gaussian import Gaussian
from wonham.emissions.gaps import check_gaps
from wonham.emissions.numerics import LOG_ROOT_2PI, correlated_noise, layout_of, triangular_inverse
from wonham.emissions.predictive import ByRow, Correlated, Distribution, Mixed
from wonham.emissions.regressions.design import Design, PooledFit, Terms, any_seen, table_of
from wonham.emissions.regressions.linear import InputsLike, Linear, LinearStatistics
from wonham.emissions.regressions.mean_adjusted import MOST_HISTORIES, Histories, MeanAdjusted, states_in
from wonham.emissions.regressions.projection import (
    Components,
    Recurrence,
    at_rest,
    forecast_mixtures,
    resting_values,
    simulate_recurrence,
)
from wonham.emissions.training import Accumulator, Training
from wonham.engine import MOST_CHANNELS, Chain, Scorer, ScorerPart, product_scorer, table_scorer
from wonham.errors import ModelError
from wonham.parameters import REAL, Parameter, Pivot, flag, numbers, whole_number

_LEAST_VARIANCE = 1e-12  # this share is added to each variance, so that rounding leaves a covariance positive definite


class Autoregressive(Linear):
    """Observations that depend on those before them, with parameters that switch with the state.

    With `intercept`, y[t] = intercept + coefficients @ x[t] + lags @ (y[t - 1], y[t - 2], ...) + noise.

    With `mean` it has Hamilton's mean-adjusted form: z[t] = lags @ (z[t - 1], z[t - 2], ...) + noise, where
    z[t] = y[t] - mean - coefficients @ x[t]. In both, every parameter is that of row t's state.

    The likelihood is conditional on the first `order` rows of a sequence, and on the `order` rows after a missing
    value. Data in which gaps would leave most rows unscored is refused.

    Parameters
    ----------
    lags : array_like of shape (states, order) or (states, order, channels, channels)
        `lags[k, l, i, j]` is the effect on channel i of channel j, l + 1 rows back. One state's lags stand for all.
    intercept, mean : array_like of shape (states,) or (states, channels)
        Give exactly one of them.
    std : float or array_like of shape (states,), optional
        The standard deviation of the noise, for one channel.
    covariance : array_like of shape (states, channels, channels) or (channels, channels), optional
        In place of `std`, for several channels.
    coefficients : array_like of shape (states, inputs) or (states, channels, inputs), optional
        The effects of the inputs x.
    inputs : str, int or sequence of them, optional
        Which of the data's inputs make x, by name or number. With `coefficients`, all do by default.

    Notes
    -----
    For `wonham.fit`, use `Autoregressive.of(order=1, mean_adjusted=False, inputs=None)`.

    Examples
    --------
    >>> emission = wh.Autoregressive(lags=[[0.9], [-0.9]], intercept=[0, 0], std=0.5)
    >>> wh.HMM([[0.9, 0.1], [0.1, 0.9]], emission).viterbi([3, 2.8, 2.5, -2.2, 2.1]).states.tolist()
    [0, 0, 0, 1, 1]
    """

    is_autoregressive = True
    advice_on_gaps = (
        "Fill the gaps, or leave out their rows if they come at regular steps. Leave out a channel that is often "
        "missing, or give each channel an Autoregressive of its own in a Joint. To ignore a stretch, make all its "
        "values missing."
    )
    lags: FloatArray
    intercept: Any = None
    mean: Any = None
    _level_terms: Terms
    _lag_terms: Terms
    _public = (*Emission._public, "order")

    def __init__(
        self,
        lags: ArrayLike,
        *,
        intercept: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
        coefficients: ArrayLike | None = None,
        inputs: InputsLike = None,
    ) -> None:
        if (intercept is None) == (mean is None):
            raise ModelError("Give intercept=, or mean= for the mean-adjusted form, with an entry for each state.")
        self._take_terms(*(("intercept", intercept) if mean is None else ("mean", mean)), coefficients, inputs)
        matrix = self._shape * 2
        axes = "(states, order, channels, channels)" if matrix else "(states, order)"
        weights = numbers(lags, "lags", REAL, [len(matrix) + 2], f"of shape {axes}")
        order = weights.shape[1]
        vars(self).update(lags=self._for_each_state(weights, "lags", (order, *matrix)), lookback=order)
        levels, shapes = self._terms, {"lags": (order, *matrix)}
        vars(self).update(_level_terms=levels, _lag_terms=Terms(self.channels, shapes, levels.width))
        vars(self).update(_terms=Terms(self.channels, {**levels.shapes, **shapes}))
        self._take_noise(std, covariance, order * self.channels + self._n_inputs * (1 if mean is None else order + 1))
        if mean is not None and self.n_states ** (order + 1) > MOST_HISTORIES:
            raise ModelError(
                f"The mean-adjusted form of order {order} follows {self.n_states}^{order + 1} histories of states, and "
                f"the most is {MOST_HISTORIES:,}. Lower the order, or use the form with an intercept."
            )

    @property
    def order(self) -> int:
        """How many earlier rows an observation depends on.

        Examples
        --------
        >>> wh.Autoregressive([[0.5, 0.2]], intercept=[0], std=1).order
        2
        """
        return self.lookback

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"inputs": self.inputs or None}

    def lifted(self, chain: Chain) -> tuple[Chain, int]:
        if self.mean is None or self.n_states == 1:
            return super().lifted(chain)
        histories = Histories(chain, self.order)
        return histories, histories.states

    def repeated(self, count: int) -> Self | None:
        """Hamilton's form scores histories of states, and so not each state by itself."""
        return super().repeated(count) if self.mean is None else None

    def _response_for(self, weights: FloatArray) -> Any:
        if self.mean is None:
            return super()._response_for(weights)
        return MeanAdjusted(weights, self._whitening, self._level_terms, self._lag_terms)

    def _centred(self, design: Design) -> FloatArray:
        if self.mean is None:
            return super()._centred(design)
        levels, lags = self._weights[..., self._level_terms.columns], self._weights[..., self._lag_terms.columns]
        return np.concatenate([design.centred(levels), lags], axis=2)

    def series(self, data: Data) -> Iterator[Series]:
        yield Series(self._observed(data), 0, self.order)

    def _with_past(self, y: FloatArray, data: Data) -> Array:
        """Mark the rows that follow `order` complete rows of their sequence, and refuse gaps that come too often."""
        return check_gaps(self, data, Series(y, 0, self.order))[0]

    def _table(self, data: Data) -> FloatArray:
        y, order, is_adjusted = self._observed(data), self.order, self.mean is not None
        usable = self._with_past(y, data)
        x = self._inputs_of(data, any_seen(y) & (usable | is_adjusted)) if self._n_inputs else y[:, :0]
        return table_of(x, y, order, order * is_adjusted, usable)

    def row_scorer(self, window: Data) -> RowScorer | None:
        if self.mean is not None:  # Hamilton's form scores histories of states
            return None
        x = input_getter(window, self.inputs, self._n_inputs, type(self).__name__)

        def lay_out(earlier: Sequence[Row], row: Row) -> tuple[Any, ...]:
            values = x(row.inputs)
            for lagged in reversed(earlier):
                values += lagged.values
            return values + row.values

        return RowScorer(self._raw.scorer, self._n_inputs + (self.order + 1) * self.channels, lay_out)

    def unscored_rows(self, data: Data) -> tuple[IntArray, FloatArray]:
        """Return the observed rows on which the likelihood is conditional, with their regressors and responses.

        The columns are those of the table that is scored, with NaN for what is missing or precedes the sequence. All
        that precedes the latest incomplete row is NaN too: were a higher order to reach across a gap, it would gain on
        a lower one that is just as true.
        """
        y = self._observed(data)
        rows = np.flatnonzero(any_seen(y) & ~self._with_past(y, data))
        x = self._inputs_of(data, np.zeros(len(y), bool)) if self._n_inputs else y[:, :0]
        starts = data.offsets[data.offsets.searchsorted(rows, "right") - 1]
        earlier = rows[:, None] - np.arange(1, self.order + 1)
        is_known = earlier >= starts[:, None]
        is_known[:, 1:] &= ~np.isnan(y[np.maximum(earlier[:, :-1], 0)]).any(axis=2).cumsum(axis=1).astype(bool)
        lagged = [
            np.where(is_known[..., None], values[np.maximum(earlier, 0)], np.nan)
            for values in ([y] if self.mean is None else [y, x])
        ]
        flat = (values.reshape(len(rows), self.order * values.shape[2]) for values in lagged)
        return rows, np.hstack([x[rows], *flat, y[rows]])

    def _recurrence(self, x: FloatArray, y: FloatArray) -> Recurrence:
        predictors = self._predictors(x, self._level_terms.packed(vars(self)))
        none, root = np.broadcast_to(0.0, predictors.shape), self._root
        drift, level = (predictors, none) if self.mean is None else (none, predictors)
        return Recurrence(self._lag_terms.packed(vars(self)), root @ root.mT, drift, level, y)

    @cached_property
    def _root(self) -> FloatArray:
        """The Cholesky factor of each state's noise."""
        return triangular_inverse(self._whitening)

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        path = np.arange(len(states)), states
        recurrence = self._recurrence(self._inputs_of(rows)[: len(states)], np.empty((0, self.channels)))
        drift = recurrence.drift[path]
        values = simulate_recurrence(
            recurrence.lags, states, drift, drift + correlated_noise(self._root, states, random)
        )
        return (values + recurrence.level[path]).reshape(-1, *self._shape)

    def _projected(
        self, context: ForecastContext, means_only: bool
    ) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
        """Forecast each row to come. A sequence goes on from its last `order` complete rows, or else from rest."""
        whole, chain = context.whole, context.chain()
        y, rows = self._observed(whole), np.arange(whole.n_rows)
        starts, stops = whole.offsets[:-1], whole.offsets[1:]
        # In each sequence the complete rows run from `low` up to `first`, and those to come from `end` up to `stop`.
        ends = stops - context.future.lengths
        firsts = np.maximum(starts, np.maximum.accumulate(rows * self._with_past(y, whole))[ends])
        lows = np.where(firsts > starts, firsts - self.order, firsts)
        x = self._inputs_of(whole, rows >= np.repeat(firsts if self.mean is None else lows, whole.lengths))
        for low, first, end, stop in zip(lows, firsts, ends, stops, strict=True):
            if (predicted := context.predicted(first)) is None:
                raise ModelError(f"A stream forecasts the observations only once its last {self.order} are complete.")
            recurrence = self._recurrence(x[first:stop], y[first:end])
            mixture = self._after(predicted, x[low:first], y[low:first])
            if low == first:
                mixture = at_rest(mixture, recurrence, chain)
            yield from forecast_mixtures(mixture, recurrence, chain, first, means_only)

    def _after(self, predicted: FloatArray, x: FloatArray, y: FloatArray) -> Components:
        """Return the mixture at the row after some complete ones, from the lifted chain's probabilities at that row."""
        states = np.flatnonzero(predicted)
        weights, values = predicted[states], np.broadcast_to(y[::-1], (len(states), *y.shape))
        if self.mean is not None:
            histories, levels = states_in(self.n_states, self.order)[states], self._recurrence(x, y).level[::-1]
            states, values = histories[:, 0], values - levels[np.arange(len(y)), histories[:, 1 : 1 + len(y)]]
        size = self.order * self.channels
        return Components(weights, states, values.reshape(len(states), -1), np.zeros((len(states), size, size)))

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        if not self._shape:
            return super().predictive(probabilities, data)
        return Correlated(probabilities, self._family_at(self._split(self._table(data))[0]), self._raw.root)

    def forecast(self, context: ForecastContext) -> Distribution:
        def rows(means_only: bool) -> Iterator[Distribution]:
            for weights, means, spreads in self._projected(context, means_only):
                normals = Gaussian.at(mean=means.reshape(-1, *self._shape), std=spreads.reshape(-1, *self._shape))
                yield Mixed(weights[None], normals, self._shape)

        return ByRow(len(context.probabilities), self._shape, rows)

    def scenarios(self, paths: IntArray, whole: Data, random: np.random.Generator) -> Array:
        """Go on from the last `order` rows, or else from rest. In Hamilton's form the paths are of histories."""
        (count, steps), order, y = paths.shape, self.order, self._observed(whole)
        first = whole.n_rows - steps
        if first and (first < order or np.isnan(y[first - order : first]).any()):
            raise ModelError(f"Scenarios go on from the last {order} row(s), which must be complete.")
        held = order * bool(first)
        is_needed = np.arange(whole.n_rows) >= first - held * (self.mean is not None)
        recurrence = self._recurrence(self._inputs_of(whole, is_needed)[first - held :], y[:0])
        latest = np.broadcast_to(y[first - held : first][::-1], (count, held, self.channels))
        if self.mean is not None:
            histories = states_in(self.n_states, order)[paths]
            paths = histories[..., 0]
            latest = latest - recurrence.level[np.arange(held)[::-1], histories[:, 0, 1 : 1 + held]]
        if not held:
            latest = resting_values(recurrence.lags, recurrence.drift[0])[paths[:, :1]].repeat(order, axis=1)
        latest, rows = latest.reshape(count, -1), np.arange(held, held + steps)
        values = correlated_noise(self._root, paths.ravel(), random).reshape(count, steps, -1)
        values += recurrence.drift[rows, paths]
        for step in range(steps):
            values[:, step] += np.einsum("ncv,nv->nc", recurrence.lags[paths[:, step]], latest)
            latest = np.hstack([values[:, step], latest[:, : -self.channels]])
        return (values + recurrence.level[rows, paths]).reshape(count, steps, *self._shape)

    @classmethod
    def initialise(
        cls, data: Data, states: int, order: int = 1, mean_adjusted: bool = False, inputs: InputsLike = None
    ) -> Autoregressive:
        (names, count), channels = inputs_to_learn(data, inputs), len(data.levels)
        order, shape = whole_number(order, "order", 1, MOST_CHANNELS // channels), layout_of(states, channels)[1:]
        mean_adjusted = flag(mean_adjusted, "mean_adjusted")
        arguments: dict[str, Any] = {"covariance": np.eye(channels)} if shape else {"std": 1.0}
        arguments["mean" if mean_adjusted else "intercept"] = np.zeros((states, *shape))
        arguments["coefficients"] = np.zeros((states, *shape, count)) if count else None
        lagged = [
            f"lag {lag + 1} of {name}" if shape else f"lag {lag + 1}"
            for lag in range(order)
            for name in data.columns or range(channels)
        ]
        blank = cls(np.zeros((states, order, *shape * 2)), inputs=names, **arguments)
        return blank._pooled(data, [*(names or range(count)), *lagged])

    def _design(self, data: Data, regressors: FloatArray, y: FloatArray) -> tuple[Design, PooledFit, Any]:
        design, pooled, spread = super()._design(data, regressors, y)
        if self.mean is not None:
            # A level is taken from the earlier rows as from the current one, so they must have one centre.
            x = design.centre[: self._n_inputs]
            centre = np.concatenate([x, np.tile(design.level, self.order), np.tile(x, self.order)])
            design = replace(design, centre=centre)
        return design, pooled, spread

    def _pooled_weights(self, pooled: PooledFit) -> FloatArray:
        if self.mean is None:
            return super()._pooled_weights(pooled)
        slopes = pooled.slopes[:, : self._n_inputs + self.order * self.channels]
        return np.column_stack([pooled.level - slopes[:, : self._n_inputs] @ pooled.centre[: self._n_inputs], slopes])

    def parameters(self, training: Training) -> dict[str, Parameter]:
        design, parameters = training.extra[0], super().parameters(training)
        shape = (self.order, 1, self.channels) if self._shape else (self.order,)
        columns = slice(self._n_inputs, self._n_inputs + self._lag_terms.width)
        units = design.noise.reshape(-1, *[1] * len(self._shape)) / design.spread[columns].reshape(shape)
        pivot = Pivot("intercept", design.centre[columns].reshape(shape), (1, 3) if self._shape else (1,))
        parameters["lags"] = Parameter(self.lags, REAL, units, pivot=pivot if self.mean is None else None)
        return {name: parameters[name] for name in self._terms.names} | parameters

    def unconditional(self, statistics: LinearStatistics) -> Emission:
        return Unconditional(self, *_moments(self, statistics))


def _moments(emission: Autoregressive, statistics: LinearStatistics) -> tuple[FloatArray, FloatArray]:
    """Return each state's mean and covariance of the regressors and the response."""
    (design, products), channels = statistics, emission.channels
    # The sums are about each history's own origin, and must have a common one before they are added.
    size, states = products.sums.shape[1], emission.n_states
    origins = products.origin.reshape(states, -1, channels)
    shifts = np.zeros(products.sums.shape[:2])
    shifts[:, -channels:] = (origins - origins[:, :1]).reshape(-1, channels)
    sums = products.shifted(shifts).reshape(states, -1, size, size).sum(axis=1)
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
    """An autoregression that also scores the rows on which its likelihood is conditional, for AIC and BIC.

    An autoregression of order p does not score the first p rows of a sequence, nor the p after a gap. Two orders then
    have likelihoods of different rows, and their difference depends on the data's units.

    Here those rows are scored too. In each state, the rows of the fit give a joint normal distribution of the
    regressors and the response. A row that lacks some regressors has that distribution's density given the ones that it
    does have. With j earlier rows this is the state's regression of order j, so two orders score such a row nearly
    alike.
    """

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
        """Add a column to the autoregression's table, which points each unscored row to its scores."""
        scorer, table = self.autoregression.evidence(data, True)
        rows, columns = self.autoregression.unscored_rows(data)
        if not len(rows):
            return scorer, table
        histories = len(self.autoregression._raw.weights) // len(self.mean)
        scores = table_scorer(self._log_densities(columns).repeat(histories, axis=1), is_log=True, logs=True)
        picks = np.full(len(table), np.nan)
        picks[rows] = np.arange(len(rows))
        width = table.shape[1]
        return product_scorer([ScorerPart(scorer, 0, width, 0), ScorerPart(scores, width, 1, 0)]), np.column_stack(
            [table, picks]
        )

    # These let a fit's E-step score the data, in memory or in partitions. Nothing is learnt.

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
        """Return the (rows, states) log-densities of the observed channels, given the observed regressors."""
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
