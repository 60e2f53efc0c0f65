"""What regressions and autoregressions share: a linear predictor, a normal response about it, and least squares."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.data import Data, check_independent, checked_inputs
from wonham.emissions.base import Emission
from wonham.emissions.checks import symmetric_covariances
from wonham.emissions.families.gaussian import Gaussian
from wonham.emissions.family import Family
from wonham.emissions.numerics import correlated_noise, mirrored, triangular_inverse, weighted_sum
from wonham.emissions.predictive import Distribution, Mixed
from wonham.emissions.regressions.design import Design, PooledFit, Terms, Values
from wonham.emissions.training import Accumulator, Training, least_spreads, moments_of, robust_spreads
from wonham.engine import MOST_CHANNELS, Scorer, normal_scorer
from wonham.errors import ModelError
from wonham.formulas import Covariates
from wonham.parameters import COVARIANCE, POSITIVE, REAL, Domain, Parameter, Update, numbers

InputsLike = str | int | Sequence[str | int] | None  # some of the data's inputs, by name or number

_ROOT_2PI = math.sqrt(2 * math.pi)
# The least noise, as a share of the response's spread. Residuals come from sums of squares, which resolve no less.
LEAST_NOISE = 1e-6
_ROUNDING = 1e-13  # the relative error of a sum of squares


def kronecker(outer: FloatArray, inner: FloatArray) -> FloatArray:
    """Take the Kronecker product of each pair of square matrices."""
    return (outer[:, :, None, :, None] * inner[:, None, :, None]).reshape(
        len(outer), -1, outer.shape[1] * inner.shape[1]
    )


class Products(NamedTuple):
    """The statistics of a normal regression: each state's weighted sum of d d', d = (1, regressors, y - origin)."""

    origin: FloatArray
    sums: FloatArray

    @property
    def weight(self) -> FloatArray:
        return self.sums[:, 0, 0]

    @property
    def of_terms(self) -> FloatArray:
        terms = self.sums.shape[1] - self.origin.shape[1]
        return self.sums[:, :terms, :terms]

    def shifted(self, shifts: FloatArray) -> FloatArray:
        """Return the sums that would have been found with `shifts`, as [state, column], added to every d."""
        matrices = np.tile(np.eye(self.sums.shape[1]), (len(self.sums), 1, 1))
        matrices[..., 0] += shifts
        return matrices @ self.sums @ matrices.mT

    def of_residuals(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the sums of the residuals' products with the terms, and with themselves."""
        terms, slopes = weights.shape[2], weights.copy()
        slopes[..., 0] -= self.origin
        with_all = self.sums[:, terms:] - slopes @ self.sums[:, :terms]
        with_terms = with_all[..., :terms]
        return with_terms, with_all[..., terms:] - with_terms @ slopes.mT


class NormalResponse:
    """A normal response about a linear predictor.

    `weights` is [state, channel, term], and `whitening` is the inverse of the noise's Cholesky factor. To the engine,
    regressors and response together are one multivariate normal whose precision ignores the regressors' spread. So that
    family's scorer, its sums of products and its treatment of missing channels all serve as they are.
    """

    statistics_type = Products

    def __init__(self, weights: FloatArray, whitening: FloatArray) -> None:
        self.weights, self.whitening = weights, whitening
        self._peak = np.add.reduce(np.log(whitening.diagonal(0, 1, 2) / _ROOT_2PI), 1)

    @cached_property
    def precision(self) -> FloatArray:
        return self.whitening.mT @ self.whitening

    @cached_property
    def scorer(self) -> Scorer:
        states, channels, terms = self.weights.shape
        width = terms - 1 + channels
        mean, whitening = np.zeros((states, width)), np.zeros((states, width, width))
        mean[:, -channels:], rows = self.weights[..., 0], whitening[:, -channels:]
        rows[..., :-channels], rows[..., -channels:] = -self.whitening @ self.weights[..., 1:], self.whitening
        with np.errstate(over="ignore"):  # the precision is read only to fill in a missing channel
            return normal_scorer(mean, whitening, rows.mT @ rows, self._peak)

    def accumulator(self, values: FloatArray) -> Accumulator:
        return Accumulator(self.scorer, values, len(self.weights) * (values.shape[1] + 1) ** 2)

    def statistics(self, values: FloatArray, sums: FloatArray, posterior: FloatArray) -> Products:
        size = values.shape[1] + 1
        return Products(self.weights[..., 0], mirrored(sums.reshape(-1, size, size)))

    def q_function(self, products: Products) -> FloatArray:
        squares = products.of_residuals(self.weights)[1]
        return self.by_state(products.weight * self._peak - (self.precision * squares).sum(axis=(1, 2)) / 2)

    def by_state(self, amounts: FloatArray) -> FloatArray:
        """Add up amounts over the states that the scorer tells apart, to give one for each of the user's states."""
        return amounts

    def least_squares(
        self, products: Products, design: Design, terms: Terms, update: Update
    ) -> tuple[FloatArray, FloatArray]:
        """Return the best change in the weights given the noise, and each state's squared residuals after it."""
        freedom, crosses = design.freedom(terms, update), products.of_residuals(self.weights)[0]
        if terms.channels > 1 and freedom.is_whole:
            # The noise then drops out, and each channel has a small system of its own.
            variances = design.noise[:, None] ** 2
            change = freedom.step(products.of_terms[:, None] / variances[..., None], crosses / variances)
        else:
            change = freedom.step(kronecker(self.precision, products.of_terms), self.precision @ crosses)
        return change, products.of_residuals(self.weights + design.centred(change, is_change=True))[1]

    def gradient(self, slope: FloatArray, design: Design, terms: Terms) -> Values:
        """Convert a gradient in `weights` to one in the parameters."""
        return design.uncentred(slope, terms)

    # These take predictors as [row, state, channel], or along a path as [row, channel].

    @cached_property
    def root(self) -> FloatArray:
        return triangular_inverse(self.whitening)

    def family(self, predictors: FloatArray) -> Family:
        return Gaussian.at(mean=predictors, std=np.hypot.reduce(self.root, axis=2, initial=0.0))

    def draw(self, predictors: FloatArray, states: IntArray, random: np.random.Generator) -> FloatArray:
        return predictors + correlated_noise(self.root, states, random)


class LinearStatistics(NamedTuple):
    """The statistics of a regression, with the design under which they were gathered."""

    design: Design
    sums: Any  # the response's own statistics

    def centres(self) -> FloatArray:
        """Return the point about which each state's `Products` were taken, as [state, column]."""
        centre, origin = np.append(0.0, self.design.centre), self.sums.origin
        return np.hstack([np.broadcast_to(centre, (len(origin), len(centre))), self.design.level + origin])


class Linear(Emission, abstract=True):
    """An emission whose response is distributed about a predictor that is linear in each row's regressors.

    A subclass makes the table of regressors. `Training.extra` holds the `Design` and the `PooledFit`.
    """

    n_states: int
    coefficients: Any
    std: Any = None
    covariance: Any = None
    support: Domain = REAL
    _terms: Terms  # the layout of the predictor's weights, with the intercept first
    _shape: tuple[int, ...]  # the shape of one observation
    _covariates = Covariates("", (), None, 0)
    _usual: Design | None = None  # in a search, the design at whose centre the states are put in order

    def _take_terms(self, name: str, intercept: Any, coefficients: Any, inputs: Any, design: Any = None) -> None:
        """Check and keep the intercept, which is called `name`, with the coefficients and their inputs."""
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
        covariates = Covariates.of("", inputs, design, (*base.shape, count))
        vars(self).update(
            coefficients=self._for_each_state(slopes, "coefficients", (*shape, count)),
            inputs=covariates.inputs,
            _covariates=covariates,
            _terms=Terms(channels, {name: shape, "coefficients": (*shape, count)}),
        )

    @property
    def _n_inputs(self) -> int:
        return self._covariates.width

    def _for_each_state(self, values: FloatArray, name: str, shape: tuple[int, ...]) -> FloatArray:
        """Check a parameter's shape. One state's values stand for all."""
        wanted = (self.n_states, *shape)
        if values.shape not in (wanted, shape, (1, *shape)):
            first = f"{self._terms.names[0]} has {(self.n_states, *self._shape)}"
            raise ModelError(f"{name} has the shape {values.shape}; as {first}, it must have {wanted}.")
        return frozen(np.broadcast_to(values, wanted).copy())

    def _take_noise(self, std: Any, covariance: Any, regressors: int) -> None:
        """Check and keep the `std` of one channel, or the `covariance` of several."""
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
        vars(self).update(covariance=symmetric_covariances(matrices))

    @cached_property
    def _weights(self) -> FloatArray:
        """The parameters of the predictor, as [state, channel, term]."""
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
        """The response to the regressors as the data has them, without centring."""
        return self._response_for(self._weights)

    def _inputs_of(self, data: Data, needed: Array | None = None) -> FloatArray:
        return self._covariates.values(data, needed, type(self).__name__)

    def _observed(self, data: Data) -> FloatArray:
        self.check_channels(data)
        return np.ascontiguousarray(data.numbers(), np.float64).reshape(-1, self.channels)

    def _table(self, data: Data) -> FloatArray:
        """Return the regressors and then the response. A row that is not scored is NaN throughout."""
        raise NotImplementedError

    def _split(self, table: FloatArray) -> tuple[FloatArray, FloatArray]:
        return table[:, : -self.channels], table[:, -self.channels :]

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        return self._raw.scorer, self._table(data)

    def _predictors(self, regressors: FloatArray, weights: FloatArray) -> FloatArray:
        """Return the linear predictors, as [row, state, channel]."""
        return weights[..., 0] + np.tensordot(regressors, weights[..., 1:], (1, 2))

    def _family_at(self, regressors: FloatArray) -> Family:
        """Return each channel's distribution, with parameters as [row, state, channel]."""
        return self._raw.family(self._predictors(regressors, self._raw.weights))

    def _mixed(self, probabilities: FloatArray, regressors: FloatArray) -> Distribution:
        family = self._family_at(regressors)
        return Mixed(probabilities, family if self._shape else family.taking(np.s_[..., 0]), self._shape)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        return self._mixed(probabilities, self._split(self._table(data))[0])

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        regressors, y = self._split(self._table(data))
        family, y = self._family_at(regressors), y[:, None]
        upto = np.where(y == y, family.cdf(y), np.nan)
        return upto if self.support is REAL else np.where(y == y, family.cdf(y - 1), np.nan), upto

    def means(self) -> FloatArray:
        raise ModelError(f"What a {type(self).__name__} emits changes from row to row, so a state has no one law.")

    # Learning.

    @cached_property
    def _responses(self) -> dict[Design, Any]:
        return {}

    def _response(self, design: Design) -> Any:
        """Return the response to the design's centred regressors."""
        if design not in self._responses:
            self._responses[design] = self._response_for(self._centred(design))
        return self._responses[design]

    def _centred(self, design: Design) -> FloatArray:
        return design.centred(self._weights)

    def _design(self, data: Data, regressors: FloatArray, y: FloatArray) -> tuple[Design, PooledFit, Any]:
        """Return the design, the pooled fit that it follows from, and the spread of the observations."""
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
            scaling = design.centre[:count], design.spread[:count]
            parameters |= self._covariates.parameters(self.coefficients, scaling, parameters[base], base)
        if self.std is not None:
            parameters["std"] = Parameter(self.std, POSITIVE, low=training.floor[0], collapses=True)
        elif self.covariance is not None:
            low = (training.floor / design.noise).min() ** 2
            parameters["covariance"] = Parameter(self.covariance, COVARIANCE, design.noise, low, collapses=True)
        return parameters

    def accumulator(self, training: Training) -> Accumulator:
        return self._response(training.extra[0]).accumulator(training.values)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> LinearStatistics:
        design = training.extra[0]
        return LinearStatistics(design, self._response(design).statistics(training.values, sums, posterior))

    @property
    def can_merge(self) -> bool:
        return self.support is REAL

    def merge(self, parts: Sequence[LinearStatistics], weights: Sequence[float], keep_rows: bool = False) -> Any:
        """Each part has centred its regressors and response in its own way. All take the centres of the heaviest."""
        if not self.can_merge:
            return None
        heaviest = parts[int(np.argmax(np.multiply(weights, [part.sums.weight.sum() for part in parts])))]
        sums = [part.sums.shifted(part.centres() - heaviest.centres()) for part in parts]
        return heaviest._replace(sums=heaviest.sums._replace(sums=weighted_sum(sums, weights)))

    def statistics_to_arrays(self, statistics: LinearStatistics) -> Any:
        design, products = statistics
        return (design.centre, design.spread, design.level, design.noise), tuple(products)

    def statistics_from_arrays(self, arrays: Any) -> LinearStatistics:
        return LinearStatistics(Design(*arrays[0]), self._raw.statistics_type(*arrays[1]))

    def q_function(self, statistics: LinearStatistics) -> FloatArray:
        return self._response(statistics.design).q_function(statistics.sums)

    def m_step(self, statistics: LinearStatistics, update: Update) -> Values | None:
        """Fit the weights given the noise, and then the noise given the weights."""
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
        """Fit every state to all the rows. `names` are those of the first regressors, which must not be collinear."""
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

    def repeated(self, count: int) -> Self | None:
        return self._twin({"n_states": count * self.n_states})

    def ranks(self) -> FloatArray:
        """Order the states by the predictor of the first channel, at the usual regressors."""
        return (self._weights if self._usual is None else self._centred(self._usual))[:, 0, 0]


def _typical(data: Data, table: FloatArray, means: FloatArray, spreads: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's centre and unit. Sums about a mean that outliers dominate would lose the rest's digits."""
    units, centres = robust_spreads(data, table, spreads), means.copy()
    for column in np.flatnonzero(units < spreads):
        centres[column] = np.nanmedian(table[:, column])
    return centres, units
