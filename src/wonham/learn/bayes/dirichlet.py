"""Beliefs about probabilities: of the start, of moves, of symbols and of successes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import digamma, expit, gammaln, softmax

from wonham.common.arrays import FloatArray, above_zero
from wonham.data import Data
from wonham.emissions import Accumulator, Binomial, Multinomial, Training, Weighted
from wonham.errors import DataError, ModelError
from wonham.learn.bayes.conjugate import JEFFREYS, Conjugate, Offset, total
from wonham.parameters import Values

# A half for each of many symbols would outweigh the data, and next to nothing would freeze a state's alphabet.
_PRIOR_SYMBOLS = 10.0
_LEAST_CONCENTRATION = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Dirichlet(Conjugate):
    """Over laws along the last axis."""

    concentration: FloatArray

    @classmethod
    def weak(cls, emission: Any, training: Training) -> Self:
        shape = emission.probabilities.shape
        return cls(np.full(shape, np.clip(_PRIOR_SYMBOLS / shape[1], _LEAST_CONCENTRATION, JEFFREYS)))

    @classmethod
    def check(cls, emission: Any, data: Data, training: Training) -> None:
        if (policy := getattr(emission, "unseen", None)) in ("rare", "text"):
            raise ModelError(f"A Categorical with unseen={policy!r} has no conjugate prior; use unseen='symbol'.")
        if isinstance(emission, Multinomial):
            missing = np.isnan(training.values)
            if (partial := missing.any(axis=1) & ~missing.all(axis=1)).any():
                raise DataError(
                    f"Only some of the counts are missing at {data.place(partial.argmax())}, and a Multinomial then "
                    "has no conjugate prior. Mark the whole row as missing, or use fit."
                )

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
        """exp E[log p], which sums to less than 1. None is zero, since nothing is ruled out."""
        return above_zero(np.exp(self.mean_logs))

    def laws(self, random: np.random.Generator) -> FloatArray:
        """A draw. It is made in logarithms, because a gamma variate of a small shape underflows."""
        shape = self.concentration
        return softmax(np.log(random.standard_gamma(shape + 1)) - random.standard_exponential(shape.shape) / shape, -1)

    def divergence(self, prior: Self) -> float:
        (mean_logs, own), (_, before) = self._logs, prior._logs
        return total((self.concentration - prior.concentration) * mean_logs) + before - own

    def estimate(self) -> Values:
        return {"probabilities": self.mean()}

    def draw(self, random: np.random.Generator) -> Values:
        return {"probabilities": self.laws(random)}

    def averaged(self, emission: Any, training: Training) -> tuple[Any, Accumulator]:
        member = emission.with_parameters({"probabilities": self.weights()})
        return member, member.accumulator(training)


@dataclass(frozen=True, eq=False, repr=False)
class Beta(Conjugate):
    """Over the probability of a success: a Dirichlet of two kinds."""

    successes: FloatArray
    failures: FloatArray

    @cached_property
    def _as_dirichlet(self) -> Dirichlet:
        return Dirichlet(np.stack([self.successes, self.failures], axis=-1))

    @classmethod
    def weak(cls, emission: Binomial, training: Training) -> Self:
        return cls(*np.full((2, *emission.layout), JEFFREYS))

    def updated(self, statistics: Weighted, emission: Binomial) -> Self:
        failures = statistics.total(emission.trials - statistics.y)
        return type(self)(self.successes + statistics.total(statistics.y), self.failures + failures)

    def divergence(self, prior: Self) -> float:
        return self._as_dirichlet.divergence(prior._as_dirichlet)

    def estimate(self) -> Values:
        return {"probability": self._as_dirichlet.mean()[..., 0]}

    def draw(self, random: np.random.Generator) -> Values:
        return {"probability": self._as_dirichlet.laws(random)[..., 0]}

    def averaged(self, emission: Binomial, training: Training) -> tuple[Any, Accumulator]:
        success, failure = np.moveaxis(self._as_dirichlet.mean_logs, -1, 0)
        member = emission.with_parameters({"probability": expit(success - failure)})
        return member, Offset(member, emission.trials * np.logaddexp(success, failure)).accumulator(training)
