"""Quantiles of a mixture of states."""

from collections.abc import Callable

import numpy as np

from wonham.common.arrays import Array, FloatArray

_SIGN = np.int64(-(2**63))


def _flipped(bits: Array) -> Array:
    """Takes a double's bits to an integer that sorts as the double does, and back."""
    return np.where(bits < 0, _SIGN - bits, bits)


def mixture_quantiles(
    cdf: Callable[[FloatArray], FloatArray], laws: FloatArray, channels: tuple[int, ...], level: float, whole: bool
) -> FloatArray:
    """The least value at which each mixture's distribution function reaches `level`.

    Bisecting the doubles' bit patterns needs no bracket, whatever the units, and ends on the exact double.
    """
    shape, weights = (len(laws), 1, *channels), laws.reshape(*laws.shape, *[1] * len(channels))
    low, high = (_flipped(np.full(shape, bound).view(np.int64)) for bound in (-1e300, 1e300))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        y = _flipped(middle).view(np.float64)
        with np.errstate(all="ignore"):
            reached = (weights * cdf(np.floor(y) if whole else y)).sum(axis=1, keepdims=True) >= level
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return _flipped(high).view(np.float64)[:, 0]
