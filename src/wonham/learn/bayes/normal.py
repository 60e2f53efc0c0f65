"""Beliefs about a normal distribution's mean and spread.

The mean is known as well as `weight` rows would tell it, and the spread as well as `dof` rows whose squared deviations
add up to `scale`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import digamma, gammaln

from wonham.common.arrays import FloatArray, IntArray
from wonham.data import Data
from wonham.emissions import (
    Accumulator,
    CrossMoments,
    Gaussian,
    Moments,
    MultivariateGaussian,
    Training,
    triangular_inverse,
)
from wonham.errors import ModelError
from wonham.learn.bayes.conjugate import Conjugate, offset_tally, total
from wonham.learn.bayes.gamma import Gamma
from wonham.parameters import REAL, Domain, Values

_DOF = 2.0
_REACH = 3.0  # how far a state's mean may be from the data's, in the data's standard deviations
_QUARTILE_OF_STEPS = 0.4506  # of the distance between two standard normal variates
_NUMBERS_AT_ONCE = 2**20


def _weak_fields(training: Training) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each channel's mean, weight and scale.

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
    """Of means given the precision. `distance` is the mean square of their shift, in the state's own spreads."""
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
        return member, offset_tally(
            member.accumulator(training), 2, (self._precision.log_deficit() - 1 / self.weight) / 2
        )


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
        """Bartlett's: the squared diagonal of the whitened precision's Cholesky factor has these distributions."""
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

    def overridden(self, given: Any, what: str) -> Self:
        """One number as the scale stands for so many times the identity."""
        prior, channels = super().overridden(given, what), self.mean.shape[1]
        if isinstance(given, Mapping) and "scale" in given and np.ndim(given["scale"]) == 0:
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
        own, before = self._pivots, prior._pivots
        terms = (own.shape - before.shape) * digamma(own.shape)
        terms += gammaln(before.shape) - gammaln(own.shape)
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
        return member, offset_tally(member.accumulator(training), 0, terms.sum(axis=1) / 2)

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
