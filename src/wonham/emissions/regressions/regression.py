"""Switching regressions, with a Gaussian, Poisson or Bernoulli response."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import expit

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.schema import suggestion
from wonham.data import Data, input_getter, inputs_to_learn
from wonham.emissions.base import Emission, ForecastContext, RowScorer
from wonham.emissions.compiled import exp, formula_callback, log1p
from wonham.emissions.families.binomial import Bernoulli
from wonham.emissions.families.gaussian import Gaussian
from wonham.emissions.families.multivariate_gaussian import MultivariateGaussian
from wonham.emissions.families.poisson import Poisson
from wonham.emissions.family import Family
from wonham.emissions.numerics import layout_of, mirrored
from wonham.emissions.predictive import Distribution
from wonham.emissions.regressions.design import Design, PooledFit, Values, any_seen, table_of
from wonham.emissions.regressions.linear import InputsLike, Linear, LinearStatistics
from wonham.emissions.training import NO_WEIGHT, Accumulator, Training
from wonham.engine import Scorer, row_statistics
from wonham.engine.simd import (
    Callback,
    Floats,
    Vector,
    Vectors,
    across_sum,
    gather,
    inline,
    log,
    maximum,
    minimum,
    nearest_count,
    scratch,
    splat,
    where,
)
from wonham.errors import DataError, ModelError
from wonham.formulas import Design as FormulaDesign
from wonham.formulas import Formulas
from wonham.parameters import COUNT, REAL, Domain, Parameter, Update

_LARGEST_RATE = 1e18  # the largest from which NumPy can draw a count
_SMALL = 50  # up to this count, the peaks of `_count_terms` are looked up
_PEAKS = np.array([count * math.log(count or 1) - count - math.lgamma(count + 1) for count in range(_SMALL + 1)])
_LONGEST_STEP = 4.0  # Newton's longest step in the predictor, for one standard deviation of a regressor
_HALVINGS = 20


@inline
def _count_terms(y: Vector, peaks: Floats) -> tuple[Vector, Vector]:
    """Return what every state needs of a count: its logarithm, and its log-probability at the best rate for it."""
    log_y, inverse, count = log(maximum(y, 1.0)), 1.0 / y, nearest_count(y)
    stirling = (1 / 12 - (1 / 360 - inverse * inverse * (1 / 1260)) * inverse * inverse) * inverse
    peak = where(y > _SMALL, -0.5 * (log_y + math.log(2 * math.pi)) - stirling, gather(peaks, minimum(count, _SMALL)))
    return log_y, where((y < math.inf) & (minimum(y, 2.0**52) == count), peak, -math.inf)


@inline
def _poisson_density(predictor: Vector, y: Vector, log_y: Vector, peak: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the log-density and its first and negated second derivatives. From the peak, nothing large cancels."""
    excess = predictor - log_y
    rate = maximum(y, 1.0) * exp(excess)
    return peak + y * excess - (rate - y), y - rate, rate


@inline
def _outcome_terms(y: Vector, _: Floats) -> tuple[Vector, Vector]:
    """Return what all the states need of an outcome: its sign, and minus infinity if it is neither 0 nor 1."""
    return 2.0 * y - 1.0, where(y * (1.0 - y) == 0.0, 0.0, -math.inf)


@inline
def _bernoulli_density(predictor: Vector, y: Vector, sign: Vector, peak: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the log-density and its first and negated second derivatives in the predictor."""
    against = 0.0 - sign * predictor
    odds = exp(0.0 - maximum(against, 0.0 - against))
    other = where(against > 0.0, 1.0, odds) / (1.0 + odds)
    return peak - maximum(against, 0.0) - log1p(odds), sign * other, odds / ((1.0 + odds) * (1.0 + odds))


@inline
def _predictor(weights: Floats, row: Vectors, steps: int, regressors: int) -> Vector:
    total = splat(weights[0])
    for column in range(regressors):
        total += row[column * steps] * weights[column + 1]
    return total


def _callbacks(prepared: Callable[..., Any], formula: Callable[..., Any]) -> tuple[Callback, Callback]:
    """Make the kernels that score a response and that add up its Q function, gradient and curvature.

    Their channels are the regressors and the response, and their parameters are the weights and `_PEAKS`.
    """

    def score(weights: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
        for step in range(steps):
            y = observed[(channels - 1) * steps + step]
            link, peak = prepared(y, weights[states * channels :])
            for state in range(states):
                predictor = _predictor(weights[state * channels :], observed[step:], steps, channels - 1)
                density = formula(predictor, y, link, peak)[0]
                scores[step * states + state] = where(y == y, maximum(density, -math.inf), 0.0)

    def accumulate(
        weights: Floats, observed: Vectors, steps: int, states: int, width: int, posterior: Vectors, sums: Floats
    ) -> None:
        terms, slopes, seconds = scratch(steps), scratch(steps), scratch(steps)
        responses, links, peaks = observed[(width - 1) * steps :], scratch(steps), scratch(steps)
        for step in range(steps):
            links[step], peaks[step] = prepared(responses[step], weights[states * width :])
        for state in range(states):
            totals, q = sums[state * (1 + width + width * width) :], splat(0.0)
            for step in range(steps):
                y, weight = responses[step], posterior[step * states + state]
                predictor = _predictor(weights[state * width :], observed[step:], steps, width - 1)
                density, slope, second = formula(predictor, y, links[step], peaks[step])
                counted = (y == y) & (weight > NO_WEIGHT)
                q += where(counted, weight * density, 0.0)
                slopes[step], seconds[step] = (
                    where(counted, weight * slope, 0.0),
                    where(counted, weight * second, 0.0),
                )
            totals[0] += across_sum(q)
            for i in range(width):
                total = splat(0.0)
                for step in range(steps):
                    x = _term(observed, steps, i, step)
                    terms[step], total = seconds[step] * x, total + slopes[step] * x
                totals[1 + i] += across_sum(total)
                for j in range(i + 1):
                    total = splat(0.0)
                    for step in range(steps):
                        total += terms[step] * _term(observed, steps, j, step)
                    totals[1 + (i + 1) * width + j] += across_sum(total)

    return formula_callback(score, formula), formula_callback(accumulate, formula)


@inline
def _term(observed: Vectors, steps: int, term: int, step: int) -> Vector:
    if not term:
        return splat(1.0)
    x = observed[(term - 1) * steps + step]
    return where(x == x, x, 0.0)


class RowStatistics(NamedTuple):
    """The rows with their posterior, since no few sums are sufficient, and the sums at the E-step's `weights`."""

    values: FloatArray
    posterior: FloatArray
    weights: FloatArray
    sums: FloatArray


class GeneralisedResponse:
    """A count or an outcome, related to a linear predictor by its canonical link. `weights` is [state, 1, term]."""

    statistics_type = RowStatistics
    support: ClassVar[Domain]
    callbacks: ClassVar[tuple[Callback, Callback]]

    def __init__(self, weights: FloatArray) -> None:
        self.weights, self._terms = np.ascontiguousarray(weights), weights.shape[2]
        self._size = len(weights) * (1 + self._terms + self._terms**2)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.callbacks[0].address, np.concatenate([self.weights.ravel(), _PEAKS]))

    def accumulator(self, values: FloatArray) -> Accumulator:
        return Accumulator(
            self.scorer._replace(accumulate=self.callbacks[1].address), values, self._size, wants_posterior=True
        )

    def statistics(self, values: FloatArray, sums: FloatArray, posterior: FloatArray) -> RowStatistics:
        return RowStatistics(values, posterior, self.weights, sums)

    def _sums(self, rows: RowStatistics) -> FloatArray:
        sums = rows.sums
        if rows.weights is not self.weights:
            sums = row_statistics(self.accumulator(rows.values).scorer, rows.values, rows.posterior, self._size)
        return sums.reshape(len(self.weights), -1)

    def q_function(self, rows: RowStatistics) -> FloatArray:
        return self._sums(rows)[:, 0]

    def slope(self, rows: RowStatistics) -> FloatArray:
        return self._sums(rows)[:, None, 1 : 1 + self._terms]

    def curvature(self, rows: RowStatistics) -> FloatArray:
        return mirrored(self._sums(rows)[:, 1 + self._terms :].reshape(-1, self._terms, self._terms))

    @staticmethod
    def linked(y: FloatArray) -> FloatArray:
        """Return a finite stand-in for the predictor that would fit each response exactly."""
        raise NotImplementedError


class PoissonResponse(GeneralisedResponse):
    """A count at the rate exp(predictor)."""

    support = COUNT
    callbacks = _callbacks(_count_terms, _poisson_density)

    @staticmethod
    def linked(y: FloatArray) -> FloatArray:
        return np.log(y + 0.5)

    def mean(self, predictors: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            return np.exp(predictors)

    def family(self, predictors: FloatArray) -> Family:
        return Poisson.at(rate=self.mean(predictors))

    def draw(self, predictors: FloatArray, states: IntArray, random: np.random.Generator) -> Array:
        if (rates := self.mean(predictors)).max(initial=0.0) > _LARGEST_RATE:
            raise ModelError(f"The rate at row {rates.argmax()} is {rates.max():.3g}, too large to draw a count from.")
        return np.asarray(random.poisson(rates))


class BernoulliResponse(GeneralisedResponse):
    """An outcome that is 1 with the probability 1 / (1 + exp(-predictor))."""

    support = Domain("0 or 1", lambda y: (y == 0) | (y == 1))
    callbacks = _callbacks(_outcome_terms, _bernoulli_density)

    @staticmethod
    def linked(y: FloatArray) -> FloatArray:
        return 4 * y - 2

    def mean(self, predictors: FloatArray) -> FloatArray:
        return expit(predictors)

    def family(self, predictors: FloatArray) -> Family:
        return Bernoulli.at(probability=self.mean(predictors))

    def draw(self, predictors: FloatArray, states: IntArray, random: np.random.Generator) -> Array:
        return (random.random(predictors.shape) < self.mean(predictors)).astype(np.int64)


_RESPONSES: dict[str, type[GeneralisedResponse] | None] = {
    "gaussian": None,
    "poisson": PoissonResponse,
    "bernoulli": BernoulliResponse,
}


class Regression(Linear):
    """A response to each row's inputs x, with the predictor `intercept[k] + coefficients[k] @ x` in state k.

    Parameters
    ----------
    intercept : array_like of shape (states,) or (states, channels)
        Only a Gaussian response may have several channels.
    coefficients : array_like of shape (states, inputs) or (states, channels, inputs)
        One state's coefficients, in a first axis of length 1, stand for all.
    std : float or array_like of shape (states,), optional
        The standard deviation of a Gaussian response's noise.
    covariance : array_like of shape (states, channels, channels) or (channels, channels), optional
        In place of `std`, for several channels.
    response : {"gaussian", "poisson", "bernoulli"}
        The predictor is the mean, the log-rate or the log-odds of a 1.
    inputs : str, int or sequence of them, optional
        Which of the data's inputs make x, by name or number. By default, all do.
    design : Design or str, optional
        A formula whose columns make x, in place of `inputs`. A formula on a `MultivariateGaussian`'s mean sets it.

    Notes
    -----
    For `wonham.fit`, `Regression.of(response="gaussian", inputs=None)` takes the same two options.

    Examples
    --------
    >>> emission = wh.Regression(intercept=[0, 0], coefficients=[[1], [-1]], std=0.5)
    >>> data = wh.Data([1.1, 1.9, -3.2], inputs=[1, 2, 3])
    >>> wh.HMM([[0.9, 0.1], [0.1, 0.9]], emission).viterbi(data).states.tolist()
    [0, 0, 1]
    """

    intercept: FloatArray
    response: str
    design: FormulaDesign | None
    _generalised: type[GeneralisedResponse] | None

    def __init__(
        self,
        intercept: ArrayLike,
        coefficients: ArrayLike,
        std: ArrayLike | None = None,
        *,
        covariance: ArrayLike | None = None,
        response: str | type[Family] = "gaussian",
        inputs: InputsLike = None,
        design: FormulaDesign | str | None = None,
    ) -> None:
        response = _name_of(response)
        vars(self).update(response=response, _generalised=_RESPONSES[response])
        self._take_terms("intercept", intercept, () if coefficients is None else coefficients, inputs, design)
        vars(self).update(design=self._covariates.design)
        if self._generalised is None:
            self._take_noise(std, covariance, self._n_inputs)
        elif self._shape or std is not None or covariance is not None:
            raise ModelError(f"A {response} response is one number a row, and has no std or covariance.")
        else:
            vars(self).update(support=self._generalised.support)

    @classmethod
    def of_mean(cls, normal: MultivariateGaussian, formulas: Formulas) -> Emission:
        """Give a multivariate normal's mean the formulas that name it, with no effects yet."""
        seen = any_seen(formulas.data.numbers())
        if (design := formulas.design("mean", Parameter(normal.mean, REAL), seen)) is None:
            return normal
        return cls(
            normal.mean, design.first_coefficients(normal.mean.shape), covariance=normal.covariance, design=design
        )

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self._covariates.arguments()

    def _plain(self, x: FloatArray) -> Emission:
        predictors = self.intercept + self.coefficients @ x
        if self._generalised is not None:
            return Emission.named(self.response)(self._raw.mean(predictors))
        return MultivariateGaussian(predictors, self.covariance) if self._shape else Gaussian(predictors, self.std)

    def at_inputs(self, row: Data) -> Emission:
        return self._plain(self._inputs_of(row)[0])

    def without_formulas(self) -> Emission:
        return self if self.design is None or self._usual is None else self._plain(self._usual.centre)

    def _response_for(self, weights: FloatArray) -> Any:
        return self._generalised(weights) if self._generalised else super()._response_for(weights)

    def _table(self, data: Data) -> FloatArray:
        y = self._observed(data)
        return table_of(self._inputs_of(data, any_seen(y)), y)

    def row_scorer(self, window: Data) -> RowScorer | None:
        if self.design is not None:
            return None
        x = input_getter(window, self.inputs, self._n_inputs, type(self).__name__)
        return RowScorer(self._raw.scorer, self._n_inputs + self.channels, lambda _, row: x(row.inputs) + row.values)

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        predictors = self._predictors(self._inputs_of(rows)[: len(states)], self._raw.weights)
        return self._raw.draw(predictors[np.arange(len(states)), states], states, random).reshape(-1, *self._shape)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        return self._mixed(probabilities, self._inputs_of(data, np.zeros(data.n_rows, bool)))

    def forecast(self, context: ForecastContext) -> Distribution:
        return self._mixed(context.probabilities, self._inputs_of(context.future))

    @classmethod
    def initialise(
        cls, data: Data, states: int, response: str | type[Family] = "gaussian", inputs: InputsLike = None
    ) -> Regression:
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

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        return self._twin({**values, "coefficients": self._covariates.joined(values)} if self.design else values)

    def finished(self, training: Training, statistics: Any) -> Emission:
        return self.checked()._twin({"_usual": training.extra[0]} if self.design else {})

    def m_step(self, statistics: LinearStatistics, update: Update) -> Values | None:
        """For a count or an outcome, take one step of Newton's method, halved until it raises the Q function."""
        if self._covariates.is_penalised:
            return None
        if self._generalised is None:
            return super().m_step(statistics, update)
        (design, rows), response = statistics, self._response(statistics.design)
        freedom, q = design.freedom(self._terms, update), response.q_function(rows).sum()
        change = freedom.step(response.curvature(rows), response.slope(rows), _LONGEST_STEP)
        for halvings in range(_HALVINGS):
            values = self._terms.unpacked(self._weights + change / 2**halvings)
            if self.with_parameters(values).q_function(statistics).sum() >= q - 1e-14 * abs(q):
                return values
        return self._terms.unpacked(self._weights)

    def gradient(self, statistics: LinearStatistics, parameters: Mapping[str, Parameter]) -> Values:
        if self._generalised is None:
            gradient = super().gradient(statistics, parameters)
        else:
            gradient = statistics.design.uncentred(
                self._response(statistics.design).slope(statistics.sums), self._terms
            )
        of_terms = self._covariates.split(gradient.pop("coefficients"))
        return gradient | of_terms


def _name_of(response: Any) -> str:
    """Check the name of a response. A family such as `Poisson` stands for its name."""
    name = getattr(response, "family", None) if isinstance(response, type) else response
    if not isinstance(name, str) or name.lower() not in _RESPONSES:
        raise ModelError(f"response is {name or response!r:.60}.{suggestion(str(name), _RESPONSES)}")
    return name.lower()
