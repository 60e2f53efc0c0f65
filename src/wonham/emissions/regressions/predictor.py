"""What regressions and autoregressions share: a response about a predictor that is linear in each row's regressors."""

from functools import cached_property
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, frozen
from wonham.data import Data, checked_inputs, covariates
from wonham.emissions.base import Emission
from wonham.emissions.numerics.covariances import check_covariance, triangular_inverse
from wonham.emissions.regressions.least_squares import NormalResponse
from wonham.emissions.regressions.terms import Terms
from wonham.emissions.univariate import check_support
from wonham.engine import MOST_CHANNELS, Scorer
from wonham.errors import ModelError
from wonham.parameters import COVARIANCE, POSITIVE, REAL, Domain, numbers


class Predictor(Emission, abstract=True):
    """Checks the parameters, and scores the rows."""

    n_states: int
    coefficients: Any
    std: Any = None
    covariance: Any = None
    support: Domain = REAL
    _terms: Terms  # the intercept first
    _shape: tuple[int, ...]  # of one observation
    _n_inputs: int = 0

    def _take_terms(self, name: str, intercept: Any, coefficients: Any, inputs: Any) -> None:
        base = numbers(intercept, name, REAL, [1, 2], "of shape (states,) or (states, channels)")
        shape, channels = base.shape[1:], base[0].size
        vars(self).update({name: base}, n_states=len(base), channels=channels, _shape=shape)
        vars(self).update(_terms=Terms(channels, {name: shape}))
        if coefficients is None:
            vars(self).update(coefficients=None, inputs=checked_inputs(inputs, 0) or ())
            return
        axes = "(states, channels, inputs)" if shape else "(states, inputs)"
        slopes = numbers(coefficients, "coefficients", REAL, [base.ndim + 1], f"of shape {axes}")
        count = slopes.shape[-1]
        vars(self).update(
            coefficients=self._for_each_state(slopes, "coefficients", (*shape, count)),
            inputs=checked_inputs(inputs, count),
            _n_inputs=count,
            _terms=Terms(channels, {name: shape, "coefficients": (*shape, count)}),
        )

    def _for_each_state(self, values: FloatArray, name: str, shape: tuple[int, ...]) -> FloatArray:
        """One state's values stand for all."""
        wanted = (self.n_states, *shape)
        if values.shape not in (wanted, shape, (1, *shape)):
            given = f"{self._terms.names[0]} has {(self.n_states, *self._shape)}"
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
                f"Give std= with {self._terms.names[0]} of shape (states,), and covariance= with (states, channels)."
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

    @cached_property
    def _weights(self) -> FloatArray:
        """[state, channel, term]"""
        return self._terms.packed(vars(self))

    @cached_property
    def _whitening(self) -> FloatArray:
        if self.covariance is None:
            return (1 / self.std)[:, None, None]
        return triangular_inverse(np.linalg.cholesky(self.covariance))

    def _response_for(self, weights: FloatArray) -> Any:
        return NormalResponse(weights, self._whitening)

    @cached_property
    def _raw(self) -> Any:
        """The response to regressors as they are given."""
        return self._response_for(self._weights)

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
