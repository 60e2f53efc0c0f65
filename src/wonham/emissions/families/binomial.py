"""Successes in a given number of trials."""

from typing import Annotated, Any, ClassVar

import numpy as np
lazy from scipy.special import betaincc

from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.emissions.families.trials import OverTrials
from wonham.emissions.family import Probability
from wonham.emissions.numerics import log_binomial
from wonham.emissions.training import Weighted
from wonham.parameters import COUNT, Update


def binomial_cdf(y: FloatArray, trials: Any, probability: FloatArray) -> FloatArray:
    """Return P(Y <= y) for a binomial count."""
    y = np.floor(y)
    return np.where((y >= 0) & (y < trials), betaincc(y + 1, trials - y, probability), y >= 0)


class Binomial(OverTrials):
    """The number of successes in n trials: P(y) = C(n, y) * probability**y * (1 - probability)**(n - y).

    Parameters
    ----------
    probability : array_like of shape (states,) or (states, channels)
        The chance that one trial succeeds.
    trials : int, array_like, str or list of str
        The number of trials, n, which a fit never changes. Or the name of the input that holds each row's own, with
        one name for all the channels or one for each. A row of 0 trials is no evidence.

    Notes
    -----
    `wonham.fit` needs `Binomial.of(trials=n)`, with one number or name, or one for each channel.

    Examples
    --------
    >>> wh.Binomial(probability=[0.2, 0.7], trials=10).means()
    array([2., 7.])
    >>> reads = wh.Data([1, 30, 4], inputs={"depth": [5, 60, 5]})
    >>> wh.fit(reads, 1, wh.Binomial.of(trials="depth")).model.emission.probability
    array([0.5])
    """

    probability: Probability
    trials: Annotated[Any, COUNT]

    def log_density(self, y: FloatArray) -> FloatArray:
        failures = np.maximum(self._numeric_trials() - y, 0.0)
        return np.where(y <= self.trials, log_binomial(y, failures, self.probability, 1 - self.probability), -np.inf)

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        return {"probability": y / above_zero(self.probability) - (self.trials - y) / above_zero(1 - self.probability)}

    def sample(self, random: np.random.Generator) -> Array:
        return np.asarray(random.binomial(np.int64(self._numeric_trials()), self.probability))

    def cdf(self, y: FloatArray) -> FloatArray:
        return binomial_cdf(y, self._numeric_trials(), self.probability)

    def means(self) -> FloatArray:
        return self._numeric_trials() * self.probability

    def variances(self) -> FloatArray:
        return self.means() * (1 - self.probability)

    def m_step_from_rows(self, rows: Weighted, update: Update) -> dict[str, FloatArray]:
        successes, trials = rows.total(rows.y), rows.total(np.broadcast_to(self.trials, rows.weights.shape))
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
