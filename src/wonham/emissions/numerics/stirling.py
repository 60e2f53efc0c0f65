"""Logarithms of Poisson and binomial terms that stay accurate for large arguments, which need not be whole."""

from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray

_STIRLING_FROM = 50


def log_poisson(y: Any, rate: Any) -> FloatArray:
    """log(rate**y * exp(-rate) / y!)"""
    from scipy.special import gammaln, xlogy

    plain = xlogy(y, rate) - rate - gammaln(y + 1)
    if not np.count_nonzero(large := y >= _STIRLING_FROM):
        return plain
    # For large counts those terms nearly cancel, so cancel them by hand in Stirling's series.
    with np.errstate(all="ignore"):
        excess = rate - y
        log_ratio = np.where(np.abs(excess) < y / 2, np.log1p(excess / y), np.log(rate / y))
        series = np.log(2 * np.pi * y) / 2 + (1 / 12 - (1 / 360 - 1 / (1260 * y**2)) / y**2) / y
        return np.where(large, y * log_ratio - excess - series, plain)


def log_binomial(successes: Any, failures: Any, p: Any, q: Any) -> FloatArray:
    """A binomial count is a Poisson one, given its sum with another. q is 1 - p."""
    trials = successes + failures
    return log_poisson(successes, trials * p) + log_poisson(failures, trials * q) - log_poisson(trials, trials)
