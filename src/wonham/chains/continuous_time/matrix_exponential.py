"""The exponential of a generator, and its gradient, with every entry right to its own last digits.

`rates` is the generator with zeros on its diagonal, one for all the gaps or one each. It may end with states that are
never left, which the other matrices leave out.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wonham.chains.continuous_time.uniformisation import SPARE_POWERS, by_powers, by_series
from wonham.common.arrays import Array, FloatArray
from wonham.engine import NO_FLOATS, logarithm
from wonham.engine.simd import aligned

_RANGE = 1e200  # underflow cannot touch an entry above its inverse
_MOST_STATES_WITH_POWERS = 32
# From so many gaps on, the powers of one generator repay their making; and their use in a gradient.
_MANY_GAPS, _MANY_GAPS_TO_ADD = 64, 256


class Stack(NamedTuple):
    """Matrices, as logarithms if some entry is too small for a double."""

    entries: FloatArray
    is_log: bool

    @property
    def logs(self) -> FloatArray:
        return self.entries if self.is_log else logarithm(self.entries)

    @property
    def plain(self) -> FloatArray:
        return np.exp(self.entries) if self.is_log else self.entries


def reachable(rates: FloatArray) -> Array:
    """Whether each state can lead to each, itself included."""
    reach = (rates > 0) | np.eye(len(rates), dtype=bool)
    for _ in range((len(rates) - 1).bit_length()):
        reach = reach @ reach
    return reach


def _of(rates: FloatArray, chosen: Array) -> FloatArray:
    return rates if rates.ndim == 2 else rates[chosen]


def _suits_powers(rates: FloatArray) -> bool:
    return rates.ndim == 2 and len(rates) <= _MOST_STATES_WITH_POWERS


@lru_cache(maxsize=4)
def _powers(rates: bytes, size: int) -> tuple[FloatArray, float]:
    """Those of the chain that takes a step at the fastest rate of leaving; and that rate."""
    matrix = np.frombuffer(rates).reshape(size, size)
    leaving = matrix.sum(axis=1)
    fastest, count = float(leaving.max()), 2 * size + SPARE_POWERS
    powers, step = np.eye(size)[None], (matrix + np.diag(fastest - leaving)) / (fastest or 1.0)
    while len(powers) < count:
        powers, step = np.concatenate([powers, powers[: count - len(powers)] @ step]), step @ step
    return powers, fastest


def _run(
    rates: FloatArray,
    gaps: FloatArray,
    kept: int,
    is_log: bool,
    directions: FloatArray = NO_FLOATS,
    floors: FloatArray = NO_FLOATS,
) -> tuple[FloatArray, FloatArray]:
    """A matrix and a doubt for each gap."""
    size, out, doubts = rates.shape[-1], np.empty((len(gaps), kept, kept)), np.empty(len(gaps))
    gaps, directions = np.ascontiguousarray(gaps, float), np.ascontiguousarray(directions)
    if len(gaps) >= _MANY_GAPS and _suits_powers(rates) and not is_log and not len(directions):
        powers, fastest = _powers(rates.tobytes(), size)
        room = aligned(4 * size * size + 3 + len(powers))
        by_powers.run(powers, fastest, gaps, directions, size, kept, floors, room, out, doubts)
    else:
        room = aligned(8 * size * size)
        by_series.run(np.ascontiguousarray(rates), gaps, directions, size, kept, is_log, floors, room, out, doubts)
    return out, doubts


def exponentials(rates: FloatArray, gaps: FloatArray, reach: Array) -> Stack:
    """exp(Q gap). Where `reach` is set, an entry that is too small for a double is still worked out."""
    matrices, doubts = _run(rates, gaps, len(reach), False, floors=np.divide(reach, _RANGE, order="C"))
    if not np.count_nonzero(doubts):
        return Stack(matrices, False)
    logs, doubtful = logarithm(matrices), np.flatnonzero(doubts)
    logs[doubtful] = _run(_of(rates, doubtful), gaps[doubtful], len(reach), True)[0]
    return Stack(logs, True)


def _directions(entries: FloatArray, shares: FloatArray) -> FloatArray:
    floored = np.maximum(entries, 0.5 / _RANGE, order="C")  # below that there are only zeros
    return np.divide(shares, floored, out=floored)


def occupations(rates: FloatArray, gaps: FloatArray, matrices: Stack, shares: FloatArray) -> FloatArray:
    """Given that a gap begins in state a and ends in b `shares[a, b]` times: the expected number of jumps from i to j,
    and on the diagonal the expected time in i. The gradient for rate (i, j) is jumps / rate - time in i.
    """
    kept = shares.shape[-1]
    factors = rates[..., :kept, :kept] + np.eye(kept)
    if not matrices.is_log:
        return _run(rates, gaps, kept, False, _directions(matrices.entries, shares))[0].mT * factors
    logs = logarithm(shares) - np.where(matrices.entries > -np.inf, matrices.entries, np.inf)
    is_wide, found = np.asarray(logs.max(axis=(1, 2)) > math.log(_RANGE)), np.empty(shares.shape)
    for chosen, is_log in ((~is_wide, False), (is_wide, True)):
        directions = logs[chosen] if is_log else np.exp(logs[chosen])
        integrals, own = _run(_of(rates, chosen), gaps[chosen], kept, is_log, directions)[0].mT, _of(factors, chosen)
        found[chosen] = np.exp(integrals + logarithm(own)) if is_log else integrals * own
    return found


def total_occupations(rates: FloatArray, gaps: FloatArray, matrices: Stack, shares: FloatArray) -> FloatArray:
    """The sum of `occupations` over the gaps."""
    if len(gaps) < _MANY_GAPS_TO_ADD or not _suits_powers(rates) or matrices.is_log:
        return np.einsum("sij->ij", occupations(rates, gaps, matrices, shares))
    size, kept = len(rates), shares.shape[-1]
    powers, fastest = _powers(rates.tobytes(), size)
    terms, room = np.empty(powers.shape), aligned(4 * size * size + 3 + len(powers) + powers.size)
    gaps, directions = np.ascontiguousarray(gaps, float), _directions(matrices.entries, shares)
    by_powers.run(powers, fastest, gaps, directions, size, kept, NO_FLOATS, room, terms, NO_FLOATS)
    for n in range(len(terms) - 2, -1, -1):  # Horner's scheme, for the powers on the right
        terms[n] += terms[n + 1] @ powers[1]
    integral = np.add.reduce(powers @ terms)
    return integral.T[:kept, :kept] * (rates[:kept, :kept] + np.eye(kept))
