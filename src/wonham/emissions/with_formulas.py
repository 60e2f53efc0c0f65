"""Any family whose parameters depend on each row's inputs."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.schema import check_keys, naming
from wonham.data import Data, inputs_of_all
from wonham.emissions.base import Emission, ForecastContext
from wonham.emissions.description import Description
from wonham.emissions.family import Family
from wonham.emissions.predictive import Distribution
from wonham.emissions.training import NO_WEIGHT, Accumulator, Training
from wonham.engine import Scorer, precomputed_scorer
from wonham.errors import ModelError
from wonham.formulas import Formulas, ModelMatrix, Predictor, has_inputs
from wonham.parameters import LAW, REAL, Parameter, Values

_AT_ONCE = 2**15  # numbers, so that NumPy's temporaries stay in the cache


class _Rows(NamedTuple):
    """Some data as the emission reads it."""

    y: FloatArray  # (rows, 1) or (rows, 1, channels), to broadcast against the parameters
    matrices: dict[str, ModelMatrix]
    given: Values  # the parameters that the family itself reads from the inputs


class _Statistics(NamedTuple):
    """The rows with their posterior, since no few sums are sufficient."""

    rows: _Rows
    posterior: FloatArray


class WithFormulas(Emission):
    """A family in which some parameters are `inverse_link(intercept + design @ coefficients)` in each row.

    A fit with `formulas=` makes one, and `HMM.at` turns it back into the plain family at some values of the inputs.
    The link is the identity for a real number or an angle, the logarithm for a positive one, and the logit for a
    probability. A `Categorical` has the log-odds of each symbol against its first.

    Parameters
    ----------
    emission : Family or Categorical
        The family, with the parameters that have no formula, which are attributes here too. Its values for the others
        serve only to describe and to order the states: a fit leaves those at the mean of the design's columns.
    predictors : mapping
        For the name of each parameter that has a formula: its "intercept" of the parameter's shape, its
        "coefficients" with one more axis, and its "design", which is a `Design` or the formula's text.

    Examples
    --------
    >>> rate = {"intercept": [0, 1], "coefficients": [[0.5], [0]], "design": "dose"}
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.WithFormulas(wh.Poisson([1, 3]), {"rate": rate}))
    >>> model.at({"dose": 2}).emission.rate.round(2)
    array([2.72, 2.72])
    """

    n_states: int
    emission: Family
    predictors: dict[str, Predictor]

    def __init__(self, emission: Family, predictors: Mapping[str, Any]) -> None:
        family: Any = Emission.from_document(emission) if isinstance(emission, dict) else emission
        if not hasattr(family, "derivatives") or family.lookback or getattr(family, "unseen", None):
            raise ModelError(
                f"Formulas need a family of single numbers, such as Poisson, or a Categorical that refuses "
                f"unseen symbols, not {family!r:.60}."
            )
        if any(getattr(family, name).shape[: len(family.layout)] != family.layout for name in family.domains):
            raise ModelError("Channels that share one spread cannot have formulas. Tie the spreads with shared=.")
        predictors = dict(predictors) if isinstance(predictors, Mapping) else predictors
        check_keys(predictors, [name for name, domain in family.domains.items() if domain.link], (), "predictors")
        if not predictors:
            raise ModelError("predictors is empty; without formulas, use the family as it is.")
        checked = {}
        for name, given in predictors.items():
            with naming(name):
                checked[name] = Predictor.checked(given, family.domains[name], getattr(family, name).shape)
        inputs = inputs_of_all([family.inputs, *(predictor.design.inputs for predictor in checked.values())])
        vars(self).update(emission=family, predictors=checked, inputs=inputs)
        vars(self).update(n_states=family.n_states, channels=family.channels, support=family.support)

    @classmethod
    def of_family(cls, family: Any, formulas: Formulas) -> Emission:
        """Give a family's parameters the formulas that name them, with no effects yet."""
        predictors, needed = {}, _is_seen(family.observed(formulas.data))
        for name, domain in family.domains.items():
            values = getattr(family, name)
            plain = Parameter(values, domain)
            if domain is LAW:
                plain = plain._replace(held=np.arange(values.shape[-1]) == 0, labels=getattr(family, "symbols", None))
            if domain.link and (design := formulas.design(name, plain, needed)):
                predictors[name] = Predictor.starting_at(values, domain, design)
        return cls(family, predictors) if predictors else family

    def __getattr__(self, name: str) -> Any:
        family = vars(self).get("emission")
        if name in vars(self).get("predictors", ()):
            raise AttributeError(f"{name} depends on the inputs. Use model.at(inputs), or predictors[{name!r}].")
        if family is None or name not in family.arguments():
            raise AttributeError(f"A WithFormulas emission has no attribute {name!r}.")
        return getattr(family, name)

    def arguments(self) -> dict[str, Any]:
        predictors = {name: predictor.document() for name, predictor in self.predictors.items()}
        return {"emission": self.emission, "predictors": predictors}

    def document(self) -> dict[str, Any]:
        return super().document() | {"emission": self.emission.document()}

    def __repr__(self) -> str:
        return f"WithFormulas({self.emission!r}, {self.predictors!r})"

    def describe(self) -> Description:
        tabulated = self.emission.describe().parameters or self.emission.arguments()
        shown = {f"typical {name}" if name in self.predictors else name: item for name, item in tabulated.items()}
        for name, predictor in self.predictors.items():
            terms = predictor.design.names[: predictor.design.n_ordinary]
            shown |= {f"{name}: {term}": predictor.coefficients[..., at] for at, term in enumerate(terms)}
        return Description(self.emission.describe().channels, parameters=shown)

    def check(self, data: Data) -> None:
        self.emission.check(data)

    def _read(self, data: Data, needed: Array | None = None) -> _Rows:
        """By default, a row needs its inputs only if it has an observation."""
        y = self.emission.observed(data).astype(np.float64, copy=False).reshape(data.n_rows, self.channels)
        needed = _is_seen(y) if needed is None else needed
        matrices = {name: predictor.design.matrix(data, needed) for name, predictor in self.predictors.items()}
        return _Rows(y[:, None] if len(self.emission.layout) > 1 else y, matrices, self.emission.at_rows(data))

    def _blocks(self, rows: _Rows) -> Iterator[tuple[slice, Values, Family]]:
        """Yield a few rows at a time, with their predictors and the family that has parameters for each of them."""
        step = max(1, _AT_ONCE // self.emission.entries)
        for part in (slice(first, first + step) for first in range(0, len(rows.y), step)):
            linear = {name: predictor.linear(rows.matrices[name], part) for name, predictor in self.predictors.items()}
            values = {name: self.predictors[name].value(linear[name]) for name in linear}
            yield part, linear, self.emission.laid_out(values | {name: at[part] for name, at in rows.given.items()})

    def in_rows(self, data: Data, needed: Array | None = None) -> Family:
        """Return the family with an axis of rows before its parameters' own, and NaN in those that are not `needed`."""
        needed = np.ones(data.n_rows, bool) if needed is None else needed
        values = {name: getattr(self.emission, name) for name in self.emission.domains} | self.emission.at_rows(data)
        for name, predictor in self.predictors.items():
            values[name] = predictor.value(predictor.linear(predictor.design.matrix(data, needed), slice(None)))
            values[name][~needed] = np.nan
        shapes = dict.fromkeys(values, (data.n_rows, *self.emission.layout))
        shapes |= {name: values[name].shape for name in self.predictors}
        return self.emission.with_parameters({name: np.broadcast_to(values[name], shapes[name]) for name in values})

    def _scores(self, rows: _Rows) -> FloatArray:
        scores = np.empty((len(rows.y), self.n_states))
        for part, _, family in self._blocks(rows):
            with np.errstate(all="ignore"):
                terms = np.fmax(family.log_density(y := rows.y[part]), -np.inf)
            if not (valid := (self.support or REAL).contains(y)).all():
                terms = np.where(valid, terms, np.where(np.isnan(y), 0.0, -np.inf))
            scores[part] = terms.sum(axis=2) if terms.ndim > 2 else terms
        return scores

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        self.check_channels(data)
        return precomputed_scorer(), self._scores(self._read(data)) if data.n_rows else np.empty((0, self.n_states))

    def with_formulas(self, formulas: Formulas) -> Emission:
        if any(map(formulas.naming, self.emission.domains)) and not any(map(formulas.has_designed, self.predictors)):
            raise ModelError("The emission has formulas already. To change them, fit a plain model with all of them.")
        return self

    def without_formulas(self) -> Emission:
        return self.emission

    def at_inputs(self, row: Data) -> Emission:
        return self.in_rows(row).taking(0).checked()

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        drawn = self.in_rows(rows, np.arange(rows.n_rows) < len(states)).taking((np.arange(len(states)), states))
        return drawn.draw(np.arange(len(states)), random)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        """A row that has neither its observation nor its inputs has no distribution."""
        return self.in_rows(data, has_inputs(data) | _is_seen(self.emission.observed(data))).predictive(
            probabilities, data
        )

    def forecast(self, context: ForecastContext) -> Distribution:
        return self.in_rows(context.future).predictive(context.probabilities, context.future)

    def forecast_symbols(self, context: ForecastContext) -> FloatArray | None:
        return getattr(self.in_rows(context.future), "probabilities", None)

    def means(self) -> FloatArray:
        raise ModelError("The emission depends on the inputs, so a state has no one mean. Use model.at(inputs).")

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        if self.support is None:  # symbols without an order, which it refuses
            return self.emission.cumulative(data)
        self.check_channels(data)
        rows = self._read(data)
        sides = np.empty((2, data.n_rows, *self.emission.layout))
        for part, _, family in self._blocks(rows):
            with np.errstate(all="ignore"):
                upto = family.cdf(y := np.nan_to_num(rows.y[part]))
                sides[:, part] = np.where(np.isnan(rows.y[part]), np.nan, [family.cdf_below(y, upto), upto])
        below, upto = sides.reshape(2, data.n_rows, self.n_states, self.channels)
        return below, upto

    # Learning. `Training.extra` holds the family's own training, and the rows.

    def prepare(self, data: Data) -> Training:
        plain = self.emission.prepare(data)
        return plain._replace(extra=(plain, self._read(data)))

    def parameters(self, training: Training) -> dict[str, Parameter]:
        (plain, rows), parameters = training.extra, dict[str, Parameter]()
        for name, parameter in self.emission.parameters(plain).items():
            predictor = self.predictors.get(name)
            parameters |= predictor.parameters(name, rows.matrices[name], parameter) if predictor else {name: parameter}
        return parameters

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        family = self.emission.with_parameters({name: array for name, array in values.items() if "." not in name})
        predictors = {name: predictor.with_parameters(name, values) for name, predictor in self.predictors.items()}
        return self._twin({"emission": family, "predictors": predictors})

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(precomputed_scorer(), self._scores(training.extra[1]), wants_posterior=True)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> _Statistics:
        return _Statistics(training.extra[1], posterior)

    def q_function(self, statistics: _Statistics) -> FloatArray:
        rows, posterior = statistics
        return np.einsum("nk,nk->k", posterior, np.where(posterior > NO_WEIGHT, self._scores(rows), 0.0))

    def gradient(self, statistics: _Statistics, parameters: Mapping[str, Parameter]) -> Values:
        """Weigh the derivatives of each row's log-density by the posterior, and pull them back through the designs."""
        (rows, posterior), gradient = statistics, {key: np.zeros(at.values.shape) for key, at in parameters.items()}
        for part, linear, family in self._blocks(rows):
            y, weights = rows.y[part], posterior[part].reshape(-1, self.n_states, *[1] * (rows.y.ndim - 2))
            counted = (y == y) & (weights > NO_WEIGHT)
            with np.errstate(all="ignore"):
                for name, slopes in family.derivatives(y).items():
                    further = (..., *[None] * (slopes.ndim - y.ndim))  # for a parameter that is common to the states
                    slopes = np.where(counted[further], weights[further] * slopes, 0.0)
                    if name in linear:
                        pulled = self.predictors[name].pull(name, rows.matrices[name], part, linear[name], slopes)
                    else:
                        pulled = {name: slopes.reshape(-1, *gradient[name].shape).sum(axis=0)}
                    for key, amounts in pulled.items():
                        gradient[key] += amounts
        return gradient

    def finished(self, training: Training, statistics: Any) -> WithFormulas:
        matrices = training.extra[1].matrices
        typical = {name: predictor.typical(matrices[name]) for name, predictor in self.predictors.items()}
        return type(self)(self.emission.with_parameters(typical).checked(), self.predictors)

    def features(self, training: Training) -> FloatArray:
        """Return what least squares on the designs leaves of the family's own features."""
        plain, rows = training.extra
        features = np.array(self.emission.features(plain), np.float64)
        for matrix in rows.matrices.values():
            seen = np.isfinite(features).all(axis=1) & matrix.needed
            features[seen] = matrix.residuals(features[seen], seen)
        return features

    def ranks(self) -> FloatArray:
        return self.emission.ranks()


def _is_seen(y: Array) -> Array:
    return np.asarray((y == y).any(axis=1))
