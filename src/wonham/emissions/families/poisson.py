"""Counts of independent events."""

# ruff: noqa: RUF001

import numpy as np
lazy from scipy.special import pdtr

from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.emissions.description import WorkedFormula
from wonham.emissions.family import Family, NonNegative
from wonham.emissions.numerics import log_poisson
from wonham.emissions.training import Weighted
from wonham.parameters import COUNT, Update

_FORMULA = WorkedFormula(
    "In state $j$ the observation is a Poisson count, and $b_t(j)$ is the chance of the $y$ seen at step $t$: "
    "$exp(−rate) × rate^y / y!$.",
    "exp(−{rate}) × {rate}^[{count}] / {count}!",
    "Each count $y_t$ counts towards state $j$ with weight $γ_t(j)$, and $m(j)$ is the total weight. The new "
    "rate is the weighted mean:",
    mean="rate",
)


def poisson_cdf(y: FloatArray, rate: FloatArray) -> FloatArray:
    """Return P(Y <= y) for a Poisson count."""
    return np.where(y < 0, 0.0, pdtr(np.maximum(y, 0), rate))


class Poisson(Family):
    """Counts of independent events: P(y) = rate**y * exp(-rate) / y!.

    Parameters
    ----------
    rate : array_like of shape (states,) or (states, channels)
        The mean count, 0 or more.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Poisson(rate=[1, 8]))
    >>> model.viterbi([0, 2, 9, 7]).states.tolist()
    [0, 0, 1, 1]
    """

    rate: NonNegative
    support = COUNT
    worked_formula = _FORMULA

    def log_density(self, y: FloatArray) -> FloatArray:
        return log_poisson(y, self.rate)

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        return {"rate": y / above_zero(self.rate) - 1}

    def sample(self, random: np.random.Generator) -> Array:
        return np.asarray(random.poisson(self.rate))

    def cdf(self, y: FloatArray) -> FloatArray:
        return poisson_cdf(y, self.rate)

    def variances(self) -> FloatArray:
        return self.rate

    def means(self) -> FloatArray:
        return self.rate

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, FloatArray]:
        return {"rate": mean}

    def m_step(self, statistics: Weighted, update: Update) -> dict[str, FloatArray]:
        return {"rate": update.ratio("rate", statistics.total(statistics.y), statistics.total())}
