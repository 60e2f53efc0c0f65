"""Beliefs about the rate of independent events, from their counts or from the waits between them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import digamma, gammaln

from wonham.common.arrays import FloatArray, above_zero
from wonham.emissions import Accumulator, Exponential, Poisson, Training, Weighted
from wonham.learn.bayes.conjugate import JEFFREYS, Conjugate, Offset, offset_tally, total
from wonham.parameters import Values

_LEAST_VARIATE = 1e-100  # a smaller one would overflow as a variance


@dataclass(frozen=True, eq=False, repr=False)
class Gamma(Conjugate):
    """As if `shape` events had been seen in a time of `rate`."""

    shape: FloatArray
    rate: FloatArray

    def log_deficit(self) -> FloatArray:
        """E[log x] - log E[x]"""
        return digamma(self.shape) - np.log(self.shape)

    def divergence(self, prior: "Gamma") -> float:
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
        return member, offset_tally(member.accumulator(training), 1, self.log_deficit())
