"""Learning a regression or an autoregression."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.data import Data, check_independent
from wonham.emissions.regressions.design import Design, PooledFit
from wonham.emissions.regressions.predictor import Predictor
from wonham.emissions.regressions.terms import Values
from wonham.emissions.training import Accumulator, Training, least_spreads, moments_of, robust_spreads
from wonham.parameters import COVARIANCE, POSITIVE, REAL, Parameter, Pivot, Update

# As a share of the response's spread. Residuals come from sums of squares, which resolve no less.
LEAST_NOISE = 1e-6
_ROUNDING = 1e-13  # of a sum of squares


class LinearStatistics(NamedTuple):
    design: Design
    sums: Any  # the response's own statistics


class Linear(Predictor, abstract=True):
    _usual: Design | None = None  # in a search: where the states are compared to put them in order

    @cached_property
    def _responses(self) -> dict[Design, Any]:
        return {}

    def _response(self, design: Design) -> Any:
        """The response to the design's centred regressors."""
        if design not in self._responses:
            self._responses[design] = self._response_for(self._centred(design))
        return self._responses[design]

    def _centred(self, design: Design) -> FloatArray:
        return design.centred(self._weights)

    def _design(self, data: Data, regressors: FloatArray, y: FloatArray) -> tuple[Design, PooledFit, Any]:
        """Also returns the fit that it follows from, and the spread of the observations."""
        pooled, spread = PooledFit.of(regressors, y, data.is_fragment), moments_of(data, data.numbers())[1]
        centre, units = _typical(data, regressors, pooled.centre, pooled.spread)
        level, noise = _typical(data, y, pooled.level, spread)[0], np.maximum(pooled.noise, LEAST_NOISE * spread)
        return Design(centre, units, level, noise), pooled, spread

    def prepare(self, data: Data) -> Training:
        self.check(data)
        table = self._table(data)
        design, pooled, spread = self._design(data, *self._split(table))
        table -= np.concatenate([design.centre, design.level])
        if self.support is not REAL:
            return Training(table, spread, extra=(design, pooled))
        y = self._observed(data)
        floor = np.maximum(least_spreads(data, y, spread), LEAST_NOISE * robust_spreads(data, y, spread))
        return Training(table, spread, extra=(design, pooled), floor=floor)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        design, base, count = training.extra[0], self._terms.names[0], self._n_inputs
        noise = design.noise.reshape(self._shape)
        parameters = {base: Parameter(getattr(self, base), REAL, noise)}
        if count:
            pivot = Pivot(base, design.centre[:count], (len(self._shape) + 1,))
            units = noise[..., None] / design.spread[:count]
            parameters["coefficients"] = Parameter(self.coefficients, REAL, units, pivot=pivot, labels=self.inputs)
        if self.std is not None:
            parameters["std"] = Parameter(self.std, POSITIVE, low=training.floor[0], collapses=True)
        elif self.covariance is not None:
            low = (training.floor / design.noise).min() ** 2
            parameters["covariance"] = Parameter(self.covariance, COVARIANCE, design.noise, low, collapses=True)
        return parameters

    def accumulator(self, training: Training) -> Accumulator:
        return self._response(training.extra[0]).accumulator(training.values)

    def statistics(self, training: Training, sums: FloatArray, laws: FloatArray) -> LinearStatistics:
        design = training.extra[0]
        return LinearStatistics(design, self._response(design).statistics(training.values, sums, laws))

    def q_function(self, statistics: LinearStatistics) -> FloatArray:
        return self._response(statistics.design).q_function(statistics.sums)

    def m_step(self, statistics: LinearStatistics, update: Update) -> Values:
        """The weights given the noise, and then the noise given the weights."""
        (design, products), response = statistics, self._response(statistics.design)
        change, squares = response.least_squares(products, design, self._terms, update)
        values, rows = self._terms.unpacked(self._weights + change), response.by_state(products.weight)
        # Residuals far below the state's own responses are rounding, as when a line passes through two vast outliers.
        channels = np.arange(self.channels)
        whole = response.by_state(products.sums.diagonal(0, 1, 2)[:, -self.channels :])
        variances = self.std[:, None] ** 2 if self.covariance is None else self.covariance.diagonal(0, 1, 2)
        least = np.minimum(_ROUNDING * whole, variances * rows[:, None])
        squares[:, channels, channels] = np.maximum(squares[:, channels, channels], least)
        if self.covariance is not None:
            return values | {"covariance": update.ratio("covariance", squares, rows[:, None, None])}
        return values | {"std": update.ratio("std", squares[:, 0, 0], rows, np.sqrt)}

    def gradient(self, statistics: LinearStatistics, parameters: Mapping[str, Parameter]) -> Values:
        (design, products), response = statistics, self._response(statistics.design)
        crosses, squares = products.of_residuals(response.weights)
        gradient = response.gradient(response.precision @ crosses, design, self._terms)
        squares, rows = response.by_state(squares), response.by_state(products.weight)
        if self.covariance is None:
            return gradient | {"std": (squares[:, 0, 0] / self.std**2 - rows) / self.std}
        precision = self._whitening.mT @ self._whitening
        return gradient | {"covariance": precision @ (squares - rows[:, None, None] * self.covariance) @ precision / 2}

    def features(self, training: Training) -> FloatArray:
        return training.extra[1].residuals

    def _pooled(self, data: Data, names: Sequence[Any]) -> Self:
        """With every state fitted to all the rows. `names` are those of the first regressors, which must differ."""
        design, pooled = self.prepare(data).extra
        regressors, y = self._split(self._table(data))
        check_independent(regressors[(y == y).any(axis=1), : len(names)], names)
        values = self._terms.unpacked(np.tile(self._pooled_weights(pooled), (self.n_states, 1, 1)))
        if self.std is not None:
            values["std"] = design.noise.repeat(self.n_states)
        elif self.covariance is not None:
            values["covariance"] = np.tile(np.diag(design.noise**2), (self.n_states, 1, 1))
        return self.with_parameters(values | {"_usual": design})

    def _pooled_weights(self, pooled: PooledFit) -> FloatArray:
        return np.column_stack([pooled.intercept, pooled.slopes])

    def ranks(self) -> FloatArray:
        """The predictor of the first channel, at the usual regressors."""
        return (self._weights if self._usual is None else self._centred(self._usual))[:, 0, 0]


def _typical(data: Data, table: FloatArray, means: FloatArray, spreads: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each column's centre and unit. Sums about a mean that vast outliers rule would lose the other rows' digits."""
    units, centres = robust_spreads(data, table, spreads), means.copy()
    for column in np.flatnonzero(units < spreads):
        centres[column] = np.nanmedian(table[:, column])
    return centres, units
