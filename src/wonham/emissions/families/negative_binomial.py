"""Counts that vary more than Poisson's."""

from typing import Any

import numpy as np
lazy from scipy.special import betaincc

from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.emissions.family import Family, NonNegative, Shape
from wonham.emissions.numerics import digamma_gap, log_poisson, log_ratio, newton_ascent, stirling_error, trigamma_gap
from wonham.emissions.training import Training, Weighted
from wonham.parameters import COUNT, POSITIVE, Link, Parameter, Update

_LARGEST_SIZE = 1e6  # times the data's variance; there the distribution is as good as a Poisson's


def size_link(unit: Any, largest: Any) -> Link:
    """Make a link for the size, whose coordinate u has unit / size = sinh(u)**2 + unit / (2 largest).

    Well below `unit`, u is as good as the logarithm. In the logarithm the likelihood is flat near the Poisson limit,
    and an optimiser that strays there stays. In u that limit is an ordinary point.
    """
    least = unit / (2 * largest)  # so a start at the limit is beside u = 0, where the gradient vanishes, not on it

    def size(u: FloatArray) -> FloatArray:
        return unit / (np.sinh(u) ** 2 + least)

    def coordinate(size: FloatArray) -> FloatArray:
        return np.arcsinh(np.sqrt(unit / np.minimum(size, largest) - least))

    return Link(coordinate, size, lambda u: -np.sinh(2 * u) * size(u) ** 2 / unit)


def _less_poisson(y: FloatArray, mean: FloatArray, size: FloatArray) -> FloatArray:
    """Return the log-probability less that of a Poisson count whose rate is y. No large terms cancel in this form."""
    total, spread, count = y + size, mean + size, np.maximum(y, 1e-100)
    excess = (y - mean) / spread
    of_counts = np.where(y > 0, y * log_ratio(mean / count * (total / spread), -size / count * excess), 0.0)
    of_gammas = stirling_error(total) - stirling_error(size) - np.log1p(y / size) / 2
    return of_counts + size * log_ratio(total / spread, excess) + of_gammas


def log_negative_binomial(y: FloatArray, mean: FloatArray, size: FloatArray) -> FloatArray:
    """Return the log-probability of a count."""
    with np.errstate(all="ignore"):
        return log_poisson(y, y) + _less_poisson(y, mean, size)


def _along_size(y: FloatArray, mean: FloatArray, size: FloatArray) -> FloatArray:
    """Return the derivative of the log-probability in the size."""
    total, excess = y + size, (y - mean) / (mean + size)
    return digamma_gap(total) - digamma_gap(size) + (log_ratio(total / (mean + size), excess) - excess)


class NegativeBinomial(Family):
    """Counts that vary more than a Poisson's, with the variance mean + mean**2 / size.

    The count is Poisson, at a rate drawn from a gamma distribution of this mean and of shape `size`. With
    p = mean / (mean + size), P(y) = C(y + size - 1, y) * p**y * (1 - p)**size.

    Parameters
    ----------
    mean : array_like of shape (states,) or (states, channels)
        The mean count, 0 or more.
    size : array_like of the same shape
        Above 0. As it grows, the distribution nears a Poisson's.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.NegativeBinomial(mean=[1, 30], size=2))
    >>> model.viterbi([0, 1, 55, 12]).states.tolist()
    [0, 0, 1, 1]
    """

    mean: NonNegative
    size: Shape
    support = COUNT

    def log_density(self, y: FloatArray) -> FloatArray:
        return log_negative_binomial(y, self.mean, self.size)

    def derivatives(self, y: FloatArray) -> dict[str, FloatArray]:
        along_mean = (y / above_zero(self.mean) - 1) * self.size / (self.mean + self.size)
        return {"mean": along_mean, "size": _along_size(y, self.mean, self.size)}

    def sample(self, random: np.random.Generator) -> Array:
        return np.asarray(random.poisson(random.gamma(self.size) * self.mean / self.size))

    def cdf(self, y: FloatArray) -> FloatArray:
        return np.where(y < 0, 0.0, betaincc(np.clip(y, 0, 1e18) + 1, self.size, self.mean / (self.mean + self.size)))

    def variances(self) -> FloatArray:
        return self.mean + self.mean**2 / self.size

    def means(self) -> FloatArray:
        return self.mean

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, Any]:
        return {"mean": mean, "size": np.clip((mean / spread) ** 2, 0.01, 100)}

    def parameters(self, training: Training) -> dict[str, Parameter]:
        largest = _LARGEST_SIZE * (1 + training.spread**2)
        size = Parameter(self.size, POSITIVE, low=1e-8, high=largest, link=size_link(1 + self.mean.min(), largest))
        return super().parameters(training) | {"size": size}

    def m_step(self, statistics: Weighted, update: Update) -> dict[str, FloatArray] | None:
        if update.block("mean").is_shared:
            return None
        y = statistics.y
        mean = update.ratio("mean", statistics.total(y), statistics.total())

        def measure(size: FloatArray) -> FloatArray:
            total = y + size
            bend = trigamma_gap(total) - trigamma_gap(size) + ((y - mean) / (mean + size)) ** 2 / total
            slope = size * statistics.total(_along_size(y, mean, size))
            return np.array(
                [statistics.total(_less_poisson(y, mean, size)), slope, slope + size**2 * statistics.total(bend)]
            )

        return {"mean": mean, "size": newton_ascent(measure, self.size, update.block("size"))}
