"""Counts of independent events."""

import numpy as np

from wonham.arrays import Array, FloatArray
from wonham.constraints import Update
from wonham.domains import COUNT
from wonham.emissions.family import Family, NonNegative
from wonham.emissions.training import Weighted

_STIRLING_FROM = 100


class Poisson(Family):
    """`Poisson(rate)`, of shape (states,) or (states, channels)."""

    rate: NonNegative
    support = COUNT

    def log_density(self, y: FloatArray) -> FloatArray:
        from scipy.special import gammaln, xlogy

        plain = xlogy(y, self.rate) - self.rate - gammaln(y + 1)
        if not (large := y >= _STIRLING_FROM).any():
            return plain
        # For large counts those terms nearly cancel, so cancel them by hand in Stirling's series.
        excess = self.rate - y
        log_ratio = np.where(np.abs(excess) < y / 2, np.log1p(excess / y), np.log(self.rate / y))
        series = np.log(2 * np.pi * y) / 2 + (1 / 12 - (1 / 360 - 1 / (1260 * y**2)) / y**2) / y
        return np.where(large, y * log_ratio - excess - series, plain)

    def sample(self, random: np.random.Generator) -> Array:
        return np.asarray(random.poisson(self.rate))

    def cdf(self, y: FloatArray) -> FloatArray:
        from scipy.special import pdtr

        return np.where(y < 0, 0.0, pdtr(np.maximum(y, 0), self.rate))

    def means(self) -> FloatArray:
        return self.rate

    @classmethod
    def guess(cls, mean: FloatArray, spread: FloatArray) -> dict[str, FloatArray]:
        return {"rate": mean}

    def maximised(self, statistics: Weighted, update: Update) -> dict[str, FloatArray]:
        return {"rate": update.ratio("rate", statistics.total(statistics.y), statistics.total())}
