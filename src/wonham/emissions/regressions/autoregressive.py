"""Observations that depend on those before them, in a way that switches with the state."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wonham.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.data.covariates import inputs_to_learn
from wonham.emissions.numerics.channels import layout_of
from wonham.emissions.numerics.quantiles import mixture_quantiles
from wonham.emissions.outlook import Outlook
from wonham.emissions.regressions.design import Design, PooledFit
from wonham.emissions.regressions.histories import MOST_HISTORIES, Histories, states_in
from wonham.emissions.regressions.lagged import recur, resting, with_past
from wonham.emissions.regressions.least_squares import NormalResponse, kronecker
from wonham.emissions.regressions.linear import Linear, LinearStatistics, Values
from wonham.emissions.regressions.mean_adjusted import MeanAdjusted
from wonham.emissions.regressions.projection import Components, Recurrence, projected
from wonham.emissions.regressions.table import any_seen, table_of
from wonham.emissions.training import Training
from wonham.engine.chain import Chain
from wonham.engine.normal import MOST_CHANNELS
from wonham.errors import ModelError
from wonham.parameters.checks import flag, numbers, whole_number
from wonham.parameters.constraints import Update
from wonham.parameters.domains import REAL, Parameter, Pivot
from wonham.parameters.freedom import Freedom

_LAGS = ("lags",)


class Autoregressive(Linear):
    """With `intercept`, y[t] = intercept + coefficients @ x[t] + lags @ (y[t - 1], y[t - 2], ...) + noise.

    With `mean` it has Hamilton's mean-adjusted form: z[t] = lags @ (z[t - 1], z[t - 2], ...) + noise, where z[t] is
    y[t] - mean - coefficients @ x[t] in the state of row t. Every parameter is that of the current state.

    `lags` is (states, order), with `std`; or (states, order, channels, channels), with `covariance`. The likelihood is
    conditional on the first `order` rows of a sequence, and on those after a missing value.
    """

    feeds_back = True
    lags: FloatArray
    intercept: Any = None
    mean: Any = None

    def __init__(
        self,
        lags: ArrayLike,
        *,
        intercept: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
        coefficients: ArrayLike | None = None,
        inputs: Any = None,
    ) -> None:
        if (intercept is None) == (mean is None):
            raise ModelError("Give intercept=, or mean= for the mean-adjusted form, with an entry for each state.")
        self._take_terms(*(("intercept", intercept) if mean is None else ("mean", mean)), coefficients, inputs)
        matrix = self._shape * 2
        axes = "(states, order, channels, channels)" if matrix else "(states, order)"
        given = numbers(lags, "lags", REAL, [len(matrix) + 2], f"of shape {axes}")
        order = given.shape[1]
        vars(self).update(lags=self._for_each_state(given, "lags", (order, *matrix)), memory=order)
        vars(self).update(_terms=self._terms + _LAGS)
        self._take_noise(std, covariance, order * self.channels + self._n_inputs * (1 if mean is None else order + 1))
        if mean is not None and self.n_states ** (order + 1) > MOST_HISTORIES:
            raise ModelError(
                f"The mean-adjusted form of order {order} follows {self.n_states}^{order + 1} histories of states, and "
                f"the most is {MOST_HISTORIES:,}. Lower the order, or use the form with an intercept."
            )

    @property
    def order(self) -> int:
        return self.memory

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"inputs": self.inputs or None}

    def lifted(self, chain: Chain) -> tuple[Chain, int]:
        if self.mean is None or self.n_states == 1:
            return super().lifted(chain)
        histories = Histories(chain, self.order)
        return histories, histories.states

    def _packed(self, arrays: Mapping[str, Array], names: tuple[str, ...]) -> Array:
        if self._shape and "lags" in names:
            arrays = {**arrays, "lags": arrays["lags"].swapaxes(1, 2)}
        return super()._packed(arrays, names)

    def _unpacked(self, weights: FloatArray, names: tuple[str, ...]) -> Values:
        values = super()._unpacked(weights, names)
        if self._shape and "lags" in names:
            values["lags"] = values["lags"].reshape(self.n_states, self.channels, -1, self.channels).swapaxes(1, 2)
        return values

    @cached_property
    def _forms(self) -> dict[Design, MeanAdjusted]:
        return {}

    def _adjusted(self, design: Design) -> MeanAdjusted:
        if design not in self._forms:
            self._forms[design] = MeanAdjusted(self._centred(self._terms[:-1], design), self._packed(vars(self), _LAGS))
        return self._forms[design]

    def _weights(self, design: Design) -> FloatArray:
        return super()._weights(design) if self.mean is None else self._adjusted(design).weights

    def _table(self, data: Data) -> FloatArray:
        y, order, is_adjusted = self._observed(data), self.order, self.mean is not None
        usable = with_past(y, data, order)
        x = self._inputs_of(data, any_seen(y) & (usable | is_adjusted)) if self._n_inputs else y[:, :0]
        return table_of(x, y, order, order * is_adjusted, usable)

    def _recurrence(self, x: FloatArray, y: FloatArray) -> Recurrence:
        own = self._predictors(x, self._packed(vars(self), self._terms[:-1]))
        none, root = np.broadcast_to(0.0, own.shape), self._noise.root
        drift, level = (own, none) if self.mean is None else (none, own)
        return Recurrence(self._packed(vars(self), _LAGS), root @ root.mT, drift, level, y)

    @property
    def _noise(self) -> NormalResponse:
        return NormalResponse(np.zeros((self.n_states, self.channels, 1)), self._whitening)

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        path = np.arange(len(states)), states
        recurrence = self._recurrence(self._inputs_of(rows)[: len(states)], np.empty((0, self.channels)))
        values = recur(
            recurrence.lags, states, recurrence.drift[path], self._noise.draw(recurrence.drift[path], states, random)
        )
        return (values + recurrence.level[path]).reshape(-1, *self._shape)

    def _projected(self, outlook: Outlook, means_only: bool) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
        """Each sequence goes on from its last `order` complete rows, or else starts at rest."""
        whole, chain, order = outlook.whole, outlook.chain(), self.order
        y, offsets = self._observed(whole), whole.offsets
        ends = offsets[1:] - outlook.future.lengths
        rows = np.arange(whole.n_rows)
        firsts = np.maximum(offsets[:-1], np.maximum.accumulate(rows * with_past(y, whole, order))[ends])
        lows = np.where(firsts > offsets[:-1], firsts - order, firsts)
        x = self._inputs_of(whole, rows >= np.repeat(firsts if self.mean is None else lows, whole.lengths))
        for low, first, end, stop in zip(lows, firsts, ends, offsets[1:], strict=True):
            if (law := outlook.predicted(first)) is None:
                raise ModelError(f"A stream forecasts the observations only once its last {order} are complete.")
            recurrence, states = self._recurrence(x[first:stop], y[first:end]), np.flatnonzero(law)
            owners = np.arange(chain.states) if chain.owners is None else chain.owners
            values = np.broadcast_to(y[low:first][::-1], (len(states), first - low, self.channels))
            weights = law[states]
            if self.mean is not None:
                histories = states_in(self.n_states, order)[states]
                levels = self._recurrence(x[low:first], y).level[::-1]
                values, states = (
                    values - levels[np.arange(first - low), histories[:, 1 : 1 + first - low]],
                    histories[:, 0],
                )
            if low == first:
                values = np.tile(resting(recurrence.lags, recurrence.drift[0]), order)[owners[states]]
            size = order * self.channels
            mixture = Components(weights, states, values.reshape(-1, size), np.zeros((len(states), size, size)))
            yield from projected(mixture, recurrence, chain, first, means_only)

    def forecast_means(self, outlook: Outlook) -> FloatArray:
        with np.errstate(all="ignore"):  # an explosive process overflows
            found = [weights @ means for weights, means, _ in self._projected(outlook, True)]
        return np.reshape(found, (-1, *self._shape))

    def forecast_quantiles(self, outlook: Outlook, levels: FloatArray) -> FloatArray:
        from scipy.special import ndtr

        def quantiles(weights: FloatArray, means: FloatArray, spreads: FloatArray) -> FloatArray:
            laws, targets = np.tile(weights, (len(levels), 1)), levels[:, None, None]
            found = mixture_quantiles(lambda y: ndtr((y - means) / spreads), laws, (self.channels,), targets, False)  # type: ignore[arg-type]
            return np.where(np.isfinite(means + spreads).all(axis=0), found, np.nan).T

        with np.errstate(all="ignore"):
            found = [quantiles(*row) for row in self._projected(outlook, False)]
        return np.reshape(found, (-1, *self._shape, len(levels)))

    @classmethod
    def neutral(
        cls, data: Data, states: int, order: int = 1, mean_adjusted: bool = False, inputs: Any = None
    ) -> "Autoregressive":
        (names, count), channels = inputs_to_learn(data, inputs), len(data.levels)
        order, shape = whole_number(order, "order", 1, MOST_CHANNELS // channels), layout_of(states, channels)[1:]
        mean_adjusted = flag(mean_adjusted, "mean_adjusted")
        given: dict[str, Any] = {"covariance": np.eye(channels)} if shape else {"std": 1.0}
        given["mean" if mean_adjusted else "intercept"] = np.zeros((states, *shape))
        given["coefficients"] = np.zeros((states, *shape, count)) if count else None
        lagged = [
            f"lag {lag + 1} of {name}" if shape else f"lag {lag + 1}"
            for lag in range(order)
            for name in data.columns or range(channels)
        ]
        blank = cls(np.zeros((states, order, *shape * 2)), inputs=names, **given)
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

    def _lag_columns(self) -> slice:
        return slice(self._n_inputs, self._n_inputs + self.order * self.channels)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        design, parameters = training.extra[0], super().parameters(training)
        shape, columns = (self.order, 1, self.channels) if self._shape else (self.order,), self._lag_columns()
        units = design.noise.reshape(-1, *[1] * len(self._shape)) / design.spread[columns].reshape(shape)
        pivot = Pivot("intercept", design.centre[columns].reshape(shape), (1, 3) if self._shape else (1,))
        parameters["lags"] = Parameter(self.lags, REAL, units, pivot=pivot if self.mean is None else None)
        return {name: parameters[name] for name in (*self._terms, *(parameters.keys() - self._terms))}

    def _least_squares(self, statistics: LinearStatistics, update: Update) -> Values:
        """In the mean-adjusted form, the levels given the lags, and then the lags given the levels."""
        if self.mean is None:
            return super()._least_squares(statistics, update)
        (design, products), names = statistics, self._terms[:-1]
        form, precision = self._adjusted(design), self._response(design).precision
        slope = form.along_levels(precision @ products.of_residuals(form.weights)[0])
        curvature = form.curvature_of_levels(precision, products.of_terms)
        values = self._moved(self._freedom(update, names, design).step(curvature, slope), names)

        form, blocks = self.replaced(values)._adjusted(design), (update.block("lags"),)
        if blocks not in design.freedoms:
            units = design.noise[:, None] / design.spread[self._lag_columns()]
            design.freedoms[blocks] = Freedom(self._packed({"lags": blocks[0].numbers}, _LAGS), units, None)
        slope = self._by_state(precision @ products.of_residuals(form.weights)[0] @ form.deviations.mT)
        squares = self._by_state(form.deviations @ products.of_terms @ form.deviations.mT)
        curvature = kronecker(precision[:: len(precision) // self.n_states], squares)
        return values | self._moved(design.freedoms[blocks].step(curvature, slope), _LAGS)

    def _gradient_of_terms(self, slope: FloatArray, design: Design) -> Values:
        if self.mean is None:
            return super()._gradient_of_terms(slope, design)
        form = self._adjusted(design)
        of_lags = self._unpacked(self._by_state(slope @ form.deviations.mT), _LAGS)
        return self._uncentred(form.along_levels(slope), self._terms[:-1], design) | of_lags

    def ranks(self) -> FloatArray:
        if self.mean is None or self._usual is None:
            return super().ranks()
        return self._centred(self._terms[:-1], self._usual)[:, 0, 0]
