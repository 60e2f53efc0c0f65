"""Successes in a given number of trials."""

from typing import Annotated, Any, ClassVar

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions.checks import check_support
from wonham.emissions.family import Family, Probability
from wonham.emissions.numerics import log_binomial
from wonham.emissions.training import Weighted
from wonham.parameters import COUNT, Domain, Update


def binomial_cdf(y: FloatArray, trials: Any, probability: FloatArray) -> FloatArray:
    from scipy.special import betaincc

    y = np.floor(y)
    return np.where((y >= 0) & (y < trials), betaincc(y + 1, trials - y, probability), y >= 0)


class Binomial(Family):
    """`Binomial(probability, trials)`: the successes in `trials` independent tries, each of that probability.

    A fit never changes `trials`, so `fit` takes `Binomial.of(trials=...)`.
    """

    probability: Probability
    trials: Annotated[Any, COUNT]
    support = COUNT

    def log_density(self, y: FloatArray) -> FloatArray:
        failures = np.maximum(self.trials - y, 0.0)
        return np.where(y <= self.trials, log_binomial(y, failures, self.probability, 1 - self.probability), -np.inf)

    def sample(self, random: np.random.Generator) -> Array:
        return np.asarray(random.binomial(np.int64(self.trials), self.probability))

    def cdf(self, y: FloatArray) -> FloatArray:
        return binomial_cdf(y, self.trials, self.probability)

    def means(self) -> FloatArray:
        return self.trials * self.probability

    def check(self, data: Data) -> None:
        most = np.max(np.broadcast_to(self.trials, self.layout), axis=0)
        limits = " and ".join(f"{limit:.0f}" for limit in most.reshape(-1)[: most.size if np.ptp(most) else 1])
        support = Domain(f"a whole number from 0 to {limits}", lambda y: COUNT.contains(y) & (y <= most))
        check_support(data, support, type(self).__name__)

    def m_step(self, statistics: Weighted, update: Update) -> dict[str, FloatArray]:
        successes, trials = statistics.total(statistics.y), statistics.total() * self.trials
        return {"probability": update.ratio("probability", successes, trials)}


class Bernoulli(Binomial):
    """`Bernoulli(probability)`: 1 or true with that probability, and otherwise 0 or false."""

    trials: ClassVar[int] = 1  # type: ignore[misc]
