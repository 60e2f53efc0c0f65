"""Successes in a given number of trials."""

from typing import Annotated, Any, ClassVar

import numpy as np

from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.data import Data
from wonham.emissions.checks import check_support
from wonham.emissions.family import Family, Probability
from wonham.emissions.numerics import log_binomial
from wonham.emissions.training import Weighted
from wonham.parameters import COUNT, Domain, Update

_FEW_TRIALS = 32  # a table of so many counts costs less than finding the largest in the data


def binomial_cdf(y: FloatArray, trials: Any, probability: FloatArray) -> FloatArray:
    """Return P(Y <= y) for a binomial count."""
    from scipy.special import betaincc

    y = np.floor(y)
    return np.where((y >= 0) & (y < trials), betaincc(y + 1, trials - y, probability), y >= 0)


class Binomial(Family):
    """The number of successes in n trials: P(y) = C(n, y) * probability**y * (1 - probability)**(n - y).

    Parameters
    ----------
    probability : array_like of shape (states,) or (states, channels)
        The chance that one trial succeeds.
    trials : int or array_like
        The number of trials, n. A fit never changes it.

    Notes
    -----
    `wonham.fit` needs `Binomial.of(trials=n)`, with one number, or one for each channel.

    Examples
    --------
    >>> wh.Binomial(probability=[0.2, 0.7], trials=10).means()
    array([2., 7.])
    """

    probability: Probability
    trials: Annotated[Any, COUNT]
    support = COUNT

    def log_density(self, y: FloatArray) -> FloatArray:
        failures = np.maximum(self.trials - y, 0.0)
        return np.where(y <= self.trials, log_binomial(y, failures, self.probability, 1 - self.probability), -np.inf)

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        return {"probability": y / above_zero(self.probability) - (self.trials - y) / above_zero(1 - self.probability)}

    def sample(self, random: np.random.Generator) -> Array:
        return np.asarray(random.binomial(np.int64(self.trials), self.probability))

    def cdf(self, y: FloatArray) -> FloatArray:
        return binomial_cdf(y, self.trials, self.probability)

    def means(self) -> FloatArray:
        return self.trials * self.probability

    def _largest(self, values: Array) -> float:
        return most if (most := float(np.max(self.trials))) < _FEW_TRIALS else super()._largest(values)

    def check(self, data: Data) -> None:
        most = np.max(np.broadcast_to(self.trials, self.layout), axis=0)
        limits = " and ".join(f"{limit:.0f}" for limit in most.reshape(-1)[: most.size if np.ptp(most) else 1])
        support = Domain(f"a whole number from 0 to {limits}", lambda y: COUNT.contains(y) & (y <= most))
        check_support(data, support, type(self).__name__)

    def m_step(self, statistics: Weighted, update: Update) -> dict[str, FloatArray]:
        successes, trials = statistics.total(statistics.y), statistics.total() * self.trials
        return {"probability": update.ratio("probability", successes, trials)}


class Bernoulli(Binomial):
    """Yes-or-no outcomes, given as 1 and 0 or as booleans: P(1) = probability.

    Parameters
    ----------
    probability : array_like of shape (states,) or (states, channels)
        The chance of a 1.

    Examples
    --------
    >>> model = wh.HMM([[0.8, 0.2], [0.2, 0.8]], wh.Bernoulli(probability=[0.05, 0.95]))
    >>> model.viterbi([False, False, True, True]).states.tolist()
    [0, 0, 1, 1]
    """

    trials: ClassVar[int] = 1  # type: ignore[misc]
