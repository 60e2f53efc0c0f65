"""A response that depends on each row's inputs, in a way that switches with the state."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.schema import suggestion
from wonham.data import Data, inputs_to_learn
from wonham.emissions.forecast_context import ForecastContext
from wonham.emissions.numerics.channels import layout_of
from wonham.emissions.numerics.quantiles import mixture_quantiles
from wonham.emissions.regressions.design import Design, PooledFit
from wonham.emissions.regressions.glm import BernoulliResponse, GeneralisedResponse, PoissonResponse
from wonham.emissions.regressions.linear import Linear, LinearStatistics
from wonham.emissions.regressions.table import any_seen, table_of
from wonham.emissions.regressions.terms import Values
from wonham.errors import DataError, ModelError
from wonham.parameters import Parameter, Update

_RESPONSES: dict[str, type[GeneralisedResponse] | None] = {
    "gaussian": None,
    "poisson": PoissonResponse,
    "bernoulli": BernoulliResponse,
}
_LONGEST_STEP = 4.0  # in the predictor, for one standard deviation of a regressor
_HALVINGS = 20


class Regression(Linear):
    """In state k, row t has the predictor `intercept[k] + coefficients[k] @ x[t]`.

    That is the mean of a "gaussian" response, the log-rate of a "poisson" one and the log-odds of a "bernoulli" one.
    A Gaussian has `std`; or several channels, with `intercept` of shape (states, channels) and `covariance`.
    `inputs` picks the columns of x from the data's inputs, by name or number.
    """

    intercept: FloatArray
    response: str
    _generalised: type[GeneralisedResponse] | None

    def __init__(
        self,
        intercept: ArrayLike,
        coefficients: ArrayLike,
        std: ArrayLike | None = None,
        *,
        covariance: ArrayLike | None = None,
        response: Any = "gaussian",
        inputs: Any = None,
    ) -> None:
        response = _name_of(response)
        vars(self).update(response=response, _generalised=_RESPONSES[response])
        self._take_terms("intercept", intercept, () if coefficients is None else coefficients, inputs)
        if self._generalised is None:
            self._take_noise(std, covariance, self._n_inputs)
        elif self._shape or std is not None or covariance is not None:
            raise ModelError(f"A {response} response is one number a row, and has no std or covariance.")
        else:
            vars(self).update(support=self._generalised.support)

    def _response_for(self, weights: FloatArray) -> Any:
        return self._generalised(weights) if self._generalised else super()._response_for(weights)

    def _table(self, data: Data) -> FloatArray:
        y = self._observed(data)
        return table_of(self._inputs_of(data, any_seen(y)), y)

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        predictors = self._predictors(self._inputs_of(rows)[: len(states)], self._raw.weights)
        return self._raw.draw(predictors[np.arange(len(states)), states], states, random).reshape(-1, *self._shape)

    def forecast_means(self, context: ForecastContext) -> FloatArray:
        means = self._raw.mean(self._predictors(self._inputs_of(context.future), self._raw.weights))
        laws = context.laws[..., None]
        return (laws * np.where(laws > 0, means, 0.0)).sum(axis=1).reshape(-1, *self._shape)

    def forecast_quantiles(self, context: ForecastContext, levels: FloatArray) -> FloatArray:
        predictors = self._predictors(self._inputs_of(context.future), self._raw.weights)

        def cdf(y: FloatArray) -> FloatArray:
            return self._raw.cdf(y, predictors)

        whole = self._generalised is not None
        found = [mixture_quantiles(cdf, context.laws, (self.channels,), level, whole) for level in levels]
        return np.stack(found, axis=-1).reshape(-1, *self._shape, len(levels))

    @classmethod
    def initialise(cls, data: Data, states: int, response: Any = "gaussian", inputs: Any = None) -> "Regression":
        (names, count), response, channels = inputs_to_learn(data, inputs), _name_of(response), len(data.levels)
        if not count:
            raise DataError("A Regression needs regressors: give inputs= (--input).")
        shape = layout_of(states, channels)
        noise: dict[str, Any] = {}
        if response == "gaussian":
            noise = {"covariance": np.eye(channels)} if channels > 1 else {"std": 1.0}
        blank = cls(np.zeros(shape), np.zeros((*shape, count)), response=response, inputs=names, **noise)
        return blank._pooled(data, names or range(count))

    def _design(self, data: Data, regressors: FloatArray, y: FloatArray) -> tuple[Design, PooledFit, Any]:
        if self._generalised is None:
            return super()._design(data, regressors, y)
        pooled = PooledFit.of(regressors, self._generalised.linked(y), data.is_fragment)
        return Design(pooled.centre, pooled.spread, np.zeros(1), np.ones(1)), pooled, 1.0

    def m_step(self, statistics: LinearStatistics, update: Update) -> Values:
        """Without a closed form, one step of Newton's method that is halved until it climbs."""
        if self._generalised is None:
            return super().m_step(statistics, update)
        (design, rows), response = statistics, self._response(statistics.design)
        freedom, height = design.freedom(self._terms, update), response.q_function(rows).sum()
        change = freedom.step(response.curvature(rows), response.slope(rows), _LONGEST_STEP)
        for halvings in range(_HALVINGS):
            values = self._terms.unpacked(self._weights + change / 2**halvings)
            if self.with_parameters(values).q_function(statistics).sum() >= height - 1e-14 * abs(height):
                return values
        return self._terms.unpacked(self._weights)

    def gradient(self, statistics: LinearStatistics, parameters: Mapping[str, Parameter]) -> Values:
        if self._generalised is None:
            return super().gradient(statistics, parameters)
        design, rows = statistics
        return design.uncentred(self._response(design).slope(rows), self._terms)


def _name_of(response: Any) -> str:
    """A family such as `Poisson` stands for its name."""
    name = getattr(response, "family", None) if isinstance(response, type) else response
    if not isinstance(name, str) or name.lower() not in _RESPONSES:
        raise ModelError(f"response is {name or response!r:.60}.{suggestion(str(name), _RESPONSES)}")
    return name.lower()
