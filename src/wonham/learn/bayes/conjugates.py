"""The conjugate priors, and which family has which.

Each is a distribution over a family's parameters that the data updates in closed form, and holds all that the
Bayesian fits must know of that family. In the two normal ones, the mean is known as well as `weight` rows would tell
it, and the spread as well as `dof` rows whose squared deviations add up to `scale`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import digamma, expit, gammaln, softmax

from wonham.common.arrays import Array, FloatArray, IntArray, above_zero, frozen
from wonham.common.pickling import Pickled
from wonham.common.schema import check_keys
from wonham.data import Data
from wonham.emissions import (
    Accumulator,
    Bernoulli,
    Binomial,
    Categorical,
    CrossMoments,
    Exponential,
    Family,
    Gaussian,
    Moments,
    Multinomial,
    MultivariateGaussian,
    Poisson,
    Training,
    Weighted,
    triangular_inverse,
)
from wonham.errors import DataError, ModelError
from wonham.parameters import POSITIVE, REAL, Domain, Values, numbers

JEFFREYS = 0.5  # of a count
_BY_NAME: dict[str, type[Conjugate]] = {}  # pickles hold these names

# A half for each of many symbols would outweigh the data, and next to nothing would freeze a state's alphabet.
_PRIOR_SYMBOLS = 10.0
_LEAST_CONCENTRATION = 0.05

_LEAST_VARIATE = 1e-100  # a smaller one would overflow as a variance

_DOF = 2.0
_REACH = 3.0  # how far a state's mean may be from the data's, in the data's standard deviations
_QUARTILE_OF_STEPS = 0.4506  # of the distance between two standard normal variates
_NUMBERS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class Conjugate(Pickled):
    """A prior or a posterior. Its fields are arrays whose first axis runs over the states."""

    domains: ClassVar[Mapping[str, Domain]] = {}  # of the fields that need not be positive

    def __init_subclass__(cls) -> None:
        cls._kind = "Conjugate"
        _BY_NAME[cls.__name__] = cls

    def _document(self) -> dict[str, Any]:
        return {"name": type(self).__name__, "fields": self.fields()}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Any:
        return _BY_NAME[document["name"]](**{name: frozen(field) for name, field in document["fields"].items()})

    def fields(self) -> dict[str, FloatArray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def weak(cls, emission: Any, training: Training) -> Self:
        """Return the default prior, which is the same for every state."""
        raise NotImplementedError

    @classmethod
    def check(cls, emission: Any, data: Data, training: Training) -> None:
        """Refuse the forms of the family, and the data, to which this is not conjugate."""

    @classmethod
    def adapted(cls, emission: Any) -> Any:
        """Return the form of the emission that a Bayesian fit uses."""
        return emission

    @classmethod
    def emission_of(cls, emission: Any, states: Array) -> Any:
        """Return the emission with only these states."""
        return emission.taking(states)

    @classmethod
    def options_by_state(cls, emission: Any) -> list[Array]:
        """Return the emission's options that are not fitted, but may tell its states apart."""
        return []

    @classmethod
    def axes(cls, emission: Any, channels: Sequence[Any]) -> dict[str, Sequence[Any]]:
        """Return what the parameters' axes after the first run over, and the names along each."""
        return {"channel": channels, "other_channel": channels}

    def updated(self, statistics: Any, emission: Any) -> Self:
        """Return the posterior, given the family's sufficient statistics."""
        raise NotImplementedError

    def divergence(self, prior: Self) -> float:
        """Return the Kullback-Leibler divergence of this distribution from the prior."""
        raise NotImplementedError

    def estimate(self) -> Values:
        """Return the family's parameters at their means. A spread is that of the mean precision."""
        raise NotImplementedError

    def draw(self, random: np.random.Generator) -> Values:
        raise NotImplementedError

    def averaged(self, emission: Any, training: Training) -> tuple[Any, Accumulator]:
        """Return the emission whose statistics are to be gathered, and an accumulator that scores E[log density].

        That mean is the log-density of one member of the family, plus a constant for each value that is present.
        """
        raise NotImplementedError

    def completed(self, emission: Any, training: Training, path: IntArray, random: np.random.Generator) -> Training:
        """Return the data with a draw in each gap that would spoil conjugacy."""
        return training

    def taking(self, states: Array) -> Self:
        return type(self)(**{name: field[states] for name, field in self.fields().items()})

    def overridden(self, prior: Any, what: str) -> Self:
        """Return it with the fields that a user names. One that has a single field may be given that alone."""
        fields = self.fields()
        if isinstance(prior, Conjugate) and isinstance(self, type(prior)):
            prior = prior.fields()
        elif len(fields) == 1 and not isinstance(prior, Mapping):
            prior = dict.fromkeys(fields, prior)
        check_keys(dict(prior) if isinstance(prior, Mapping) else prior, fields, (), f"the prior of {what}")
        chosen = dict(fields)
        for name, value in prior.items():
            title, shape = f"The {name} of the prior of {what}", fields[name].shape
            array = numbers(value, title, self.domains.get(name, POSITIVE), range(4), "a number or an array")
            if array.shape != shape[len(shape) - array.ndim :]:
                for_all = f"{shape[1:]} for all states alike, " if len(shape) > 1 else ""
                raise ModelError(f"{title} has shape {array.shape}; give {shape}, {for_all}or one number.")
            chosen[name] = np.broadcast_to(array, shape)
        return type(self)(**chosen)

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=64):
            shown = (f"{name}={np.array2string(field, separator=', ')}" for name, field in self.fields().items())
            return f"{type(self).__name__}({' '.join(', '.join(shown).split())})"


def total(terms: FloatArray) -> float:
    """Sum all the terms, with less overhead on a few numbers than `sum` has."""
    return float(np.add.reduce(terms, None))


def with_offset(accumulator: Accumulator, slot: int, excess: FloatArray) -> Accumulator:
    """Add a constant to a compiled scorer that keeps its constant term in this slot of its parameters' last axis."""
    parameters = accumulator.scorer.parameters.copy()
    parameters[..., slot] += excess
    return accumulator._replace(scorer=accumulator.scorer._replace(parameters=parameters))


class Offset(Family, abstract=True):
    """A family that is scored from its `log_density`, with a constant added to that."""

    family_itself: Family
    excess: FloatArray

    def __init__(self, family: Family, excess: FloatArray) -> None:
        vars(self).update(family_itself=family, excess=excess, support=family.support)
        self._lay_out(family.layout)

    def log_density(self, y: FloatArray) -> FloatArray:
        return self.family_itself.log_density(y) + self.excess


@dataclass(frozen=True, eq=False, repr=False)
class Dirichlet(Conjugate):
    """A distribution over the probabilities along the last axis."""

    concentration: FloatArray

    @classmethod
    def weak(cls, emission: Any, training: Training) -> Self:
        shape = emission.probabilities.shape
        return cls(np.full(shape, np.clip(_PRIOR_SYMBOLS / shape[1], _LEAST_CONCENTRATION, JEFFREYS)))

    @classmethod
    def emission_of(cls, emission: Any, states: Array) -> Any:
        return emission.with_parameters({"probabilities": emission.probabilities[states], "n_states": len(states)})

    def updated(self, statistics: FloatArray, emission: Any = None) -> Self:
        return type(self)(self.concentration + statistics)

    def mean(self) -> FloatArray:
        return self.concentration / self.concentration.sum(axis=-1, keepdims=True)

    @cached_property
    def _logs(self) -> tuple[FloatArray, float]:
        """E[log p], and the logarithm of the density's normalising constant."""
        sums = np.add.reduce(self.concentration, -1, keepdims=True)
        return digamma(self.concentration) - digamma(sums), total(gammaln(self.concentration)) - total(gammaln(sums))

    @property
    def mean_logs(self) -> FloatArray:
        return self._logs[0]

    def weights(self) -> FloatArray:
        """Return exp E[log p], which sums to less than 1. None is zero, since nothing is ruled out."""
        return above_zero(np.exp(self.mean_logs))

    def draw_probabilities(self, random: np.random.Generator) -> FloatArray:
        """Draw in logarithms, because a gamma variate of a small shape underflows."""
        shape = self.concentration
        return softmax(np.log(random.standard_gamma(shape + 1)) - random.standard_exponential(shape.shape) / shape, -1)

    def divergence(self, prior: Self) -> float:
        (mean_logs, after), (_, before) = self._logs, prior._logs
        return total((self.concentration - prior.concentration) * mean_logs) + before - after

    def estimate(self) -> Values:
        return {"probabilities": self.mean()}

    def draw(self, random: np.random.Generator) -> Values:
        return {"probabilities": self.draw_probabilities(random)}

    def averaged(self, emission: Any, training: Training) -> tuple[Any, Accumulator]:
        member = emission.with_parameters({"probabilities": self.weights()})
        return member, member.accumulator(training)


class DirichletCategorical(Dirichlet):
    @classmethod
    def adapted(cls, emission: Categorical) -> Categorical:
        """Let unseen symbols take their share of the prior, which acts as a pseudocount."""
        if emission.unseen in ("rare", "text"):
            raise ModelError(
                f"A Categorical with unseen={emission.unseen!r} has no conjugate prior; use unseen='symbol'."
            )
        if emission.unseen == "auto":
            return Categorical(emission.probabilities, emission.alphabet, "symbol")
        return emission

    @classmethod
    def axes(cls, emission: Categorical, channels: Sequence[Any]) -> dict[str, Sequence[Any]]:
        return {"symbol": emission.symbols}


class DirichletMultinomial(Dirichlet):
    @classmethod
    def check(cls, emission: Multinomial, data: Data, training: Training) -> None:
        missing = np.isnan(training.values)
        if (partial := missing.any(axis=1) & ~missing.all(axis=1)).any():
            raise DataError(
                f"Only some of the counts are missing at {data.place(partial.argmax())}, and a Multinomial then "
                "has no conjugate prior. Mark the whole row as missing, or use fit."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Beta(Conjugate):
    """A distribution over the probability of a success."""

    successes: FloatArray
    failures: FloatArray

    @cached_property
    def _as_dirichlet(self) -> Dirichlet:
        return Dirichlet(np.stack([self.successes, self.failures], axis=-1))

    @classmethod
    def weak(cls, emission: Binomial, training: Training) -> Self:
        return cls(*np.full((2, *emission.layout), JEFFREYS))

    @classmethod
    def options_by_state(cls, emission: Binomial) -> list[Array]:
        return [] if emission.inputs else [np.broadcast_to(emission.trials, emission.layout)]

    def updated(self, statistics: Weighted, emission: Binomial) -> Self:
        emission, statistics = emission.with_rows(statistics)
        failures = statistics.total(emission.trials - statistics.y)
        return type(self)(self.successes + statistics.total(statistics.y), self.failures + failures)

    def divergence(self, prior: Self) -> float:
        return self._as_dirichlet.divergence(prior._as_dirichlet)

    def estimate(self) -> Values:
        return {"probability": self._as_dirichlet.mean()[..., 0]}

    def draw(self, random: np.random.Generator) -> Values:
        return {"probability": self._as_dirichlet.draw_probabilities(random)[..., 0]}

    def averaged(self, emission: Binomial, training: Training) -> tuple[Any, Accumulator]:
        success, failure = np.moveaxis(self._as_dirichlet.mean_logs, -1, 0)
        member = emission.with_parameters({"probability": expit(success - failure)})
        tabled = member.for_table(training)
        return member, Offset(tabled, tabled.trials * np.logaddexp(success, failure)).accumulator(training)


@dataclass(frozen=True, eq=False, repr=False)
class Gamma(Conjugate):
    """A distribution over a rate, as if `shape` events had been seen in a time of `rate`."""

    shape: FloatArray
    rate: FloatArray

    def log_deficit(self) -> FloatArray:
        """E[log x] - log E[x]"""
        return digamma(self.shape) - np.log(self.shape)

    def divergence(self, prior: Gamma) -> float:
        ratio = prior.rate / self.rate
        terms = (self.shape - prior.shape) * digamma(self.shape) - gammaln(self.shape) + gammaln(prior.shape)
        return total(terms - prior.shape * np.log(ratio) + self.shape * (ratio - 1))

    def estimate(self) -> Values:
        return {"rate": self.shape / self.rate}

    def draw(self, random: np.random.Generator) -> Values:
        return {"rate": np.maximum(random.standard_gamma(self.shape), _LEAST_VARIATE) / self.rate}


class GammaPoisson(Gamma):
    @classmethod
    def weak(cls, emission: Poisson, training: Training) -> Self:
        """Its mean is the largest count, so it takes at most half an event from any state."""
        largest = np.nanmax(training.values if training.distinct is None else training.distinct, axis=0)
        return cls(np.full(emission.layout, JEFFREYS), np.full(emission.layout, JEFFREYS / np.maximum(largest, 1)))

    def updated(self, statistics: Weighted, emission: Any) -> Self:
        return type(self)(self.shape + statistics.total(statistics.y), self.rate + statistics.total())

    def averaged(self, emission: Poisson, training: Training) -> tuple[Any, Accumulator]:
        mean, deficit = self.shape / self.rate, self.log_deficit()
        member = emission.with_parameters({"rate": above_zero(mean * np.exp(deficit))})
        return member, Offset(member, mean * np.expm1(deficit)).accumulator(training)


class GammaExponential(Gamma):
    @classmethod
    def weak(cls, emission: Exponential, training: Training) -> Self:
        """Half an event after a short wait, so that it does not slow a quick state."""
        short = np.array([np.quantile(waits[waits > 0], 0.1) for waits in training.values.T])
        return cls(np.full(emission.layout, JEFFREYS), np.full(emission.layout, JEFFREYS * short))

    def updated(self, statistics: tuple[FloatArray, FloatArray], emission: Any) -> Self:
        events, mean_wait = statistics
        return type(self)(self.shape + events, self.rate + events * mean_wait)

    def averaged(self, emission: Exponential, training: Training) -> tuple[Any, Accumulator]:
        member = emission.with_parameters(self.estimate())
        return member, with_offset(member.accumulator(training), 1, self.log_deficit())


def _weak_fields(training: Training) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each channel's default mean, weight and scale.

    Too large a scale would widen every narrow state, while too small a one costs little. So the guess of a state's
    spread is not the data's, but half of what the smaller steps between neighbouring rows suggest.
    """
    spreads, noises = np.reshape(training.spread, -1), []
    for column in training.values.T:
        steps = np.abs(np.diff(column[column == column]))
        noises.append(np.quantile(steps[steps > 0], 0.25) / _QUARTILE_OF_STEPS)
    guess = np.minimum(noises, spreads) / 2
    return np.nanmean(training.values, axis=0), (guess / (_REACH * spreads)) ** 2, _DOF * guess**2


def _mean_divergence(prior_weight: FloatArray, weight: FloatArray, distance: FloatArray) -> float:
    """Return the divergence of the means, given the precision. `distance` is their squared shift, in spreads."""
    ratio = prior_weight / weight
    return total(ratio - 1 - np.log(ratio) + prior_weight * distance) / 2


@dataclass(frozen=True, eq=False, repr=False)
class NormalGamma(Conjugate):
    """1 / std^2 ~ Gamma(dof / 2, rate scale / 2), and the state's mean ~ Normal(mean, std^2 / weight)."""

    mean: FloatArray
    weight: FloatArray
    dof: FloatArray
    scale: FloatArray
    domains: ClassVar[Mapping[str, Domain]] = {"mean": REAL}

    @cached_property
    def _precision(self) -> Gamma:
        return Gamma(self.dof / 2, self.scale / 2)

    @classmethod
    def weak(cls, emission: Gaussian, training: Training) -> Self:
        mean, weight, scale = _weak_fields(training)
        return cls(*(np.full(emission.layout, field) for field in (mean, weight, _DOF, scale)))

    @classmethod
    def check(cls, emission: Gaussian, data: Data, training: Training) -> None:
        if emission.std.shape != emission.mean.shape:
            raise ModelError("A spherical Gaussian has no Bayesian fit; give each channel its own std.")

    def updated(self, statistics: Moments, emission: Any) -> Self:
        weight = self.weight + statistics.weight
        shift = statistics.deviation_from(self.mean) / weight
        squares = statistics.scatter_about(mean := self.mean + shift) + self.weight * shift**2
        return type(self)(mean, weight, self.dof + statistics.weight, self.scale + squares)

    def divergence(self, prior: Self) -> float:
        distance = (self.mean - prior.mean) ** 2 * (self.dof / self.scale)
        return self._precision.divergence(prior._precision) + _mean_divergence(prior.weight, self.weight, distance)

    def estimate(self) -> Values:
        return {"mean": self.mean, "std": np.sqrt(self.scale / self.dof)}

    def draw(self, random: np.random.Generator) -> Values:
        std = self._precision.draw(random)["rate"] ** -0.5
        return {"mean": self.mean + std / np.sqrt(self.weight) * random.standard_normal(std.shape), "std": std}

    def averaged(self, emission: Gaussian, training: Training) -> tuple[Any, Accumulator]:
        member = emission.with_parameters(self.estimate())
        excess = (self._precision.log_deficit() - 1 / self.weight) / 2
        return member, with_offset(member.accumulator(training), 2, excess)


@dataclass(frozen=True, eq=False, repr=False)
class NormalWishart(Conjugate):
    """covariance ~ InverseWishart(dof, scale), and the state's mean ~ Normal(mean, covariance / weight)."""

    mean: FloatArray
    weight: FloatArray
    dof: FloatArray
    scale: FloatArray
    domains: ClassVar[Mapping[str, Domain]] = {"mean": REAL, "scale": REAL}

    @cached_property
    def _pivots(self) -> Gamma:
        """The distribution of the squared diagonal of the whitened precision's Cholesky factor, after Bartlett."""
        halves = (self.dof[:, None] - np.arange(self.mean.shape[1])) / 2
        return Gamma(halves, np.full(halves.shape, 0.5))

    @classmethod
    def weak(cls, emission: MultivariateGaussian, training: Training) -> Self:
        """Each variance has a Gaussian's default prior, and the correlations lean to the data's."""
        (mean, weight, scale), (states, channels) = _weak_fields(training), emission.mean.shape
        standard = np.nan_to_num((training.values - mean) / training.spread)
        standard /= np.linalg.norm(standard, axis=0)
        matrix = (standard.T @ standard + 1e-9 * np.eye(channels)) * np.outer(np.sqrt(scale), np.sqrt(scale))
        fields = mean, weight.min(), _DOF + channels - 1, matrix
        return cls(*(np.full((states, *np.shape(field)), field) for field in fields))

    @classmethod
    def emission_of(cls, emission: MultivariateGaussian, states: Array) -> MultivariateGaussian:
        values: dict[str, Any] = {"mean": emission.mean[states], "covariance": emission.covariance[states]}
        values["n_states"] = len(states)
        return emission.with_parameters(values)

    def overridden(self, fields: Any, what: str) -> Self:
        """One number as the scale stands for so many times the identity."""
        prior, channels = super().overridden(fields, what), self.mean.shape[1]
        if isinstance(fields, Mapping) and "scale" in fields and np.ndim(fields["scale"]) == 0:
            prior = replace(prior, scale=prior.scale * np.eye(channels))
        if prior.dof.min() < channels:
            raise ModelError(
                f"The dof of the prior of {what} is {prior.dof.min():.12g}; it must be at least {channels}."
            )
        try:
            return replace(prior, scale=MultivariateGaussian(prior.mean, prior.scale).covariance)
        except ModelError as error:
            raise ModelError(f"In the prior of {what}, {str(error).replace('covariance', 'scale')}") from None

    def updated(self, statistics: CrossMoments, emission: Any) -> Self:
        rows = statistics.weight[:, 0]
        weight = self.weight + rows
        shift = statistics.deviation_from(self.mean) / weight[:, None]
        pull = self.weight[:, None, None] * (shift[:, :, None] * shift[:, None])
        products = statistics.scatter_about(mean := self.mean + shift) + pull
        return type(self)(mean, weight, self.dof + rows, self.scale + products)

    def divergence(self, prior: Self) -> float:
        whitening = triangular_inverse(np.linalg.cholesky(self.scale))
        ratio, dof = whitening @ np.linalg.cholesky(prior.scale), self.dof[:, None]
        distance = dof * (whitening @ (self.mean - prior.mean)[:, :, None])[:, :, 0] ** 2
        after, before = self._pivots, prior._pivots
        terms = (after.shape - before.shape) * digamma(after.shape)
        terms += gammaln(before.shape) - gammaln(after.shape)
        terms += dof * ((ratio**2).sum(axis=2) - 1) / 2 - prior.dof[:, None] * np.log(ratio.diagonal(axis1=1, axis2=2))
        return total(terms) + _mean_divergence(prior.weight[:, None], self.weight[:, None], distance)

    def estimate(self) -> Values:
        return {"mean": self.mean, "covariance": self.scale / self.dof[:, None, None]}

    def draw(self, random: np.random.Generator) -> Values:
        pivots = np.sqrt(self._pivots.draw(random)["rate"])
        factor = np.tril(random.standard_normal(self.scale.shape), -1) + pivots[:, None] * np.eye(pivots.shape[1])
        root = np.linalg.cholesky(self.scale) @ np.linalg.inv(factor.mT)
        noise = (root @ random.standard_normal((*pivots.shape, 1)))[:, :, 0]
        return {"mean": self.mean + noise / np.sqrt(self.weight)[:, None], "covariance": root @ root.mT}

    def averaged(self, emission: MultivariateGaussian, training: Training) -> tuple[Any, Accumulator]:
        """The missing channels of a row are inferred along with its state, so it takes the whole constant."""
        member = emission.with_parameters(self.estimate())
        terms = digamma(self._pivots.shape) - (np.log(self.dof / 2) + 1 / self.weight)[:, None]
        return member, with_offset(member.accumulator(training), 0, terms.sum(axis=1) / 2)

    def completed(
        self, emission: MultivariateGaussian, training: Training, path: IntArray, random: np.random.Generator
    ) -> Training:
        """Draw the whole row, then move its missing channels by their regression on the errors in the others."""
        missing = np.isnan(training.values)
        if not len(partial := np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1))):
            return training
        values, identity = training.values.copy(), np.eye(emission.channels)
        for rows in np.array_split(partial, 1 + len(partial) * identity.size // _NUMBERS_AT_ONCE):
            drawn, gaps, covariance = emission.draw(path[rows], random), missing[rows], emission.covariance[path[rows]]
            among_present = np.where(gaps[:, :, None] | gaps[:, None], identity, covariance)
            errors = np.where(gaps, 0.0, values[rows] - drawn)[:, :, None]
            moved = drawn + (covariance @ np.linalg.solve(among_present, errors))[:, :, 0]
            values[rows] = np.where(gaps, moved, values[rows])
        return training._replace(values=values)


_CONJUGATES: dict[type, type[Conjugate]] = {
    Categorical: DirichletCategorical,
    Multinomial: DirichletMultinomial,
    Bernoulli: Beta,
    Binomial: Beta,
    Poisson: GammaPoisson,
    Exponential: GammaExponential,
    Gaussian: NormalGamma,
    MultivariateGaussian: NormalWishart,
}


def conjugate_of(family: type) -> type[Conjugate]:
    """Return a family's conjugate prior, and refuse a family that has none."""
    if family not in _CONJUGATES:
        known = ", ".join(kind.__name__ for kind in _CONJUGATES)
        raise ModelError(f"A {family.__name__} emission has no conjugate prior here. Use fit, or one of {known}.")
    return _CONJUGATES[family]
