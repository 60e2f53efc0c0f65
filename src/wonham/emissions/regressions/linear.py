"""What regressions and autoregressions share: a response about a predictor that is linear in each row's regressors."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.arrays import Array, FloatArray, frozen
from wonham.data import Data
from wonham.data.covariates import check_independent, checked_inputs, covariates
from wonham.emissions.base import Emission
from wonham.emissions.numerics.covariances import check_covariance, triangular_inverse
from wonham.emissions.regressions.design import Design, PooledFit
from wonham.emissions.regressions.least_squares import NormalResponse
from wonham.emissions.training import Tally, Training, moments_of
from wonham.emissions.univariate import check_support
from wonham.engine.evidence import Scorer
from wonham.engine.normal import MOST_CHANNELS
from wonham.errors import ModelError
from wonham.parameters.checks import numbers
from wonham.parameters.constraints import Update
from wonham.parameters.domains import COVARIANCE, POSITIVE, REAL, Domain, Parameter, Pivot
from wonham.parameters.freedom import Freedom, numbered

# As a share of the response's spread. Residuals come from sums of squares, which resolve no less.
LEAST_NOISE = 1e-6

Values = dict[str, FloatArray]


class LinearStatistics(NamedTuple):
    design: Design
    sums: Any  # the response's own statistics


class Linear(Emission, abstract=True):
    """Inside, the parameters named in `_terms` lie side by side as weights: [state, channel, term]."""

    n_states: int
    coefficients: Any
    std: Any = None
    covariance: Any = None
    support: Domain = REAL
    _terms: tuple[str, ...]  # the intercept first
    _shape: tuple[int, ...]  # of one observation
    _n_inputs: int = 0
    _usual: Design | None = None  # in a search: where the states are compared to put them in order

    def _take_terms(self, name: str, intercept: Any, coefficients: Any, inputs: Any) -> None:
        base = numbers(intercept, name, REAL, [1, 2], "of shape (states,) or (states, channels)")
        own = vars(self)
        own.update({name: base}, n_states=len(base), channels=base[0].size, _shape=base.shape[1:], _terms=(name,))
        if coefficients is None:
            own.update(coefficients=None, inputs=checked_inputs(inputs, 0) or ())
            return
        axes = "(states, channels, inputs)" if self._shape else "(states, inputs)"
        slopes = numbers(coefficients, "coefficients", REAL, [base.ndim + 1], f"of shape {axes}")
        own.update(
            coefficients=self._for_each_state(slopes, "coefficients", (*self._shape, slopes.shape[-1])),
            inputs=checked_inputs(inputs, slopes.shape[-1]),
            _n_inputs=slopes.shape[-1],
            _terms=(name, "coefficients"),
        )

    def _for_each_state(self, values: FloatArray, name: str, shape: tuple[int, ...]) -> FloatArray:
        """One state's values stand for all."""
        wanted = (self.n_states, *shape)
        if values.shape not in (wanted, shape, (1, *shape)):
            given = f"{self._terms[0]} has {(self.n_states, *self._shape)}"
            raise ModelError(f"{name} has the shape {values.shape}; as {given}, it must have {wanted}.")
        return frozen(np.broadcast_to(values, wanted).copy())

    def _take_noise(self, std: Any, covariance: Any, regressors: int) -> None:
        if regressors + self.channels > MOST_CHANNELS:
            raise ModelError(
                f"A row has {regressors + self.channels:,} regressors and responses; the most is {MOST_CHANNELS}."
            )
        wanted, unwanted = (covariance, std) if self._shape else (std, covariance)
        if wanted is None or unwanted is not None:
            raise ModelError(
                f"Give std= with {self._terms[0]} of shape (states,), and covariance= with (states, channels)."
            )
        if not self._shape:
            spread = numbers(std, "std", POSITIVE, [0, 1], "a number, or one for each state")
            vars(self).update(std=self._for_each_state(spread, "std", ()))
            return
        matrices = numbers(covariance, "covariance", COVARIANCE, [2, 3], "a matrix, or one for each state")
        matrices = self._for_each_state(matrices, "covariance", self._shape * 2)
        for state, matrix in enumerate(matrices):
            check_covariance(matrix, f"covariance[{state}]")
        vars(self).update(covariance=frozen(matrices / 2 + matrices.mT / 2))

    def _packed(self, arrays: Mapping[str, Array], names: tuple[str, ...]) -> Array:
        return np.concatenate([arrays[name].reshape(self.n_states, self.channels, -1) for name in names], axis=2)

    def _unpacked(self, weights: FloatArray, names: tuple[str, ...]) -> Values:
        values, first = {}, 0
        for name in names:
            own = getattr(self, name)
            stop = first + own[0].size // self.channels
            values[name], first = weights[..., first:stop].reshape(own.shape), stop
        return values

    def _centred(self, names: tuple[str, ...], design: Design) -> FloatArray:
        weights = self._packed(vars(self), names)
        weights[..., 0] += weights[..., 1:] @ design.centre[: weights.shape[2] - 1] - design.level
        return weights

    def _weights(self, design: Design) -> FloatArray:
        """For each state that the scorer tells apart."""
        return self._centred(self._terms, design)

    @cached_property
    def _whitening(self) -> FloatArray:
        if self.covariance is None:
            return (1 / self.std)[:, None, None]
        return triangular_inverse(np.linalg.cholesky(self.covariance))

    def _response_for(self, weights: FloatArray) -> Any:
        return NormalResponse(weights, self._whitening.repeat(len(weights) // self.n_states, axis=0))

    @cached_property
    def _responses(self) -> dict[Design, Any]:
        return {}

    def _response(self, design: Design) -> Any:
        if design not in self._responses:
            self._responses[design] = self._response_for(self._weights(design))
        return self._responses[design]

    @cached_property
    def _raw(self) -> Any:
        """The response to regressors as they are given."""
        regressors = (self._n_inputs + self.channels) * (self.memory + 1)
        return self._response_for(self._weights(Design.raw(regressors, self.channels)))

    def _inputs_of(self, data: Data, needed: Array | None = None) -> FloatArray:
        return covariates(data, self.inputs, self._n_inputs, type(self).__name__, needed)

    def _observed(self, data: Data) -> FloatArray:
        self.check_channels(data)
        return np.ascontiguousarray(data.numbers(), np.float64).reshape(-1, self.channels)

    def _table(self, data: Data) -> FloatArray:
        """The regressors and then the response. A row that does not count is NaN throughout."""
        raise NotImplementedError

    def _split(self, table: FloatArray) -> tuple[FloatArray, FloatArray]:
        return table[:, : -self.channels], table[:, -self.channels :]

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        return self._raw.scorer, self._table(data)

    def check(self, data: Data) -> None:
        check_support(data, self.support, type(self).__name__)

    def _predictors(self, regressors: FloatArray, weights: FloatArray) -> FloatArray:
        """[row, state, channel]"""
        return weights[..., 0] + np.tensordot(regressors, weights[..., 1:], (1, 2))

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        regressors, y = self._split(self._table(data))
        predictors = self._predictors(regressors, self._raw.weights)
        upto = self._raw.cdf(y[:, None], predictors)
        return upto if self.support is REAL else self._raw.cdf(y[:, None] - 1, predictors), upto

    def means(self) -> FloatArray:
        raise ModelError(f"What a {type(self).__name__} emits changes from row to row, so a state has no one law.")

    def _design(self, data: Data, regressors: FloatArray, y: FloatArray) -> tuple[Design, PooledFit, Any]:
        """Also returns the fit that it follows from, and the spread of the observations."""
        pooled, spread = PooledFit.of(regressors, y, data.is_fragment), moments_of(data, data.numbers())[1]
        noise = np.maximum(pooled.noise, LEAST_NOISE * spread)
        return Design(pooled.centre, pooled.spread, pooled.level, noise), pooled, spread

    def training(self, data: Data) -> Training:
        self.check(data)
        table = self._table(data)
        design, pooled, spread = self._design(data, *self._split(table))
        table -= np.concatenate([design.centre, design.level])
        return Training(table, spread, extra=(design, pooled))

    def parameters(self, training: Training) -> dict[str, Parameter]:
        design, base, count = training.extra[0], self._terms[0], self._n_inputs
        noise = design.noise.reshape(self._shape)
        parameters = {base: Parameter(getattr(self, base), REAL, noise)}
        if count:
            pivot = Pivot(base, design.centre[:count], (len(self._shape) + 1,))
            units = noise[..., None] / design.spread[:count]
            parameters["coefficients"] = Parameter(self.coefficients, REAL, units, pivot=pivot, labels=self.inputs)
        if self.std is not None:
            parameters["std"] = Parameter(self.std, POSITIVE, low=LEAST_NOISE * training.spread[0], collapses=True)
        elif self.covariance is not None:
            low = (LEAST_NOISE * training.spread / design.noise).max() ** 2
            parameters["covariance"] = Parameter(self.covariance, COVARIANCE, design.noise, low, collapses=True)
        return parameters

    def tally(self, training: Training) -> Tally:
        return self._response(training.extra[0]).tally(training.values)

    def statistics(self, training: Training, sums: FloatArray, laws: FloatArray) -> LinearStatistics:
        design = training.extra[0]
        return LinearStatistics(design, self._response(design).statistics(training.values, sums, laws))

    def _by_state(self, amounts: FloatArray) -> FloatArray:
        if len(amounts) == self.n_states:
            return amounts
        return np.add.reduce(amounts.reshape(self.n_states, -1, *amounts.shape[1:]), 1)

    def expected(self, statistics: LinearStatistics) -> FloatArray:
        return self._by_state(self._response(statistics.design).expected(statistics.sums))

    def _freedom(self, update: Update, names: tuple[str, ...], design: Design) -> Freedom:
        """Of the terms named, which are the first ones."""
        blocks = tuple(map(update.block, names))
        if blocks not in design.freedoms:
            entries = self._packed(dict(zip(names, numbered(blocks), strict=True)), names)
            regressors = entries.shape[2] - 1
            units = design.noise[:, None] / np.append(1.0, design.spread[:regressors])
            design.freedoms[blocks] = Freedom(entries, units, design.centre[:regressors])
        return design.freedoms[blocks]

    def _moved(self, change: FloatArray, names: tuple[str, ...]) -> Values:
        return self._unpacked(self._packed(vars(self), names) + change, names)

    def _least_squares(self, statistics: LinearStatistics, update: Update) -> Values:
        (design, products), response = statistics, self._response(statistics.design)
        freedom, crosses = self._freedom(update, self._terms, design), products.of_residuals(response.weights)[0]
        if self.channels > 1 and freedom.is_whole:
            # The noise then drops out, and each channel has a small system of its own.
            curvature = products.of_terms[:, None] / design.noise[:, None, None] ** 2
            return self._moved(freedom.step(curvature, crosses / design.noise[:, None] ** 2), self._terms)
        return self._moved(freedom.step(response.curvature(products), response.precision @ crosses), self._terms)

    def maximised(self, statistics: LinearStatistics, update: Update) -> Values:
        """The weights given the noise, and then the noise given the weights."""
        (design, products), values = statistics, self._least_squares(statistics, update)
        squares = self._by_state(products.of_residuals(self.replaced(values)._weights(design))[1])
        rows = self._by_state(products.weight)
        if self.covariance is not None:
            return values | {"covariance": update.ratio("covariance", squares, rows[:, None, None])}
        return values | {"std": update.ratio("std", np.maximum(squares[:, 0, 0], 0.0), rows, np.sqrt)}

    def _uncentred(self, slope: FloatArray, names: tuple[str, ...], design: Design) -> Values:
        """A gradient in the centred weights, as one in the parameters."""
        return self._unpacked(slope + slope[..., :1] * np.append(0.0, design.centre[: slope.shape[2] - 1]), names)

    def _gradient_of_terms(self, slope: FloatArray, design: Design) -> Values:
        return self._uncentred(slope, self._terms, design)

    def gradient(self, statistics: LinearStatistics, parameters: Mapping[str, Parameter]) -> Values:
        (design, products), response = statistics, self._response(statistics.design)
        crosses, squares = products.of_residuals(response.weights)
        gradient = self._gradient_of_terms(response.precision @ crosses, design)
        squares, rows = self._by_state(squares), self._by_state(products.weight)
        if self.covariance is None:
            return gradient | {"std": (squares[:, 0, 0] / self.std**2 - rows) / self.std}
        precision = self._whitening.mT @ self._whitening
        return gradient | {"covariance": precision @ (squares - rows[:, None, None] * self.covariance) @ precision / 2}

    def features(self, training: Training) -> FloatArray:
        return training.extra[1].residuals

    def _pooled(self, data: Data, names: Sequence[Any]) -> Self:
        """With every state fitted to all the rows. `names` are those of the first regressors, which must differ."""
        design, pooled = self.training(data).extra
        regressors, y = self._split(self._table(data))
        check_independent(regressors[(y == y).any(axis=1), : len(names)], names)
        values = self._unpacked(np.tile(self._pooled_weights(pooled), (self.n_states, 1, 1)), self._terms)
        if self.std is not None:
            values["std"] = design.noise.repeat(self.n_states)
        elif self.covariance is not None:
            values["covariance"] = np.tile(np.diag(design.noise**2), (self.n_states, 1, 1))
        return self.replaced(values | {"_usual": design})

    def _pooled_weights(self, pooled: PooledFit) -> FloatArray:
        return np.column_stack([pooled.intercept, pooled.slopes])

    def ranks(self) -> FloatArray:
        """The predictor of the first channel, at the usual regressors."""
        if self._usual is None:
            return self._packed(vars(self), self._terms)[:, 0, 0]
        return self._centred(self._terms, self._usual)[:, 0, 0]
