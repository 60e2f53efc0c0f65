"""The exponential of a generator, and its gradient, with every entry right to its own last digits.

Uniformisation: with r the fastest rate of leaving, B = Q + r I has no negative entry and exp(Q h) is exp(B h) with its
rows scaled to sum to 1. Taylor's series for a short h = t / 2**s is then squared s times. Nothing is subtracted, so
stiff and defective generators lose nothing, and the same steps can be taken on logarithms where doubles underflow.

The gradient is the same calculation on the pair (B, W), which multiplies as B + eW does when e * e = 0. Its second
part comes out as the integral of exp(Q u) W exp(Q (t - u)) over u.
"""

import math
from typing import NamedTuple

import numpy as np

from wonham.arrays import Array, FloatArray
from wonham.engine.chain import NO_FLOATS, logarithm
from wonham.engine.simd import (
    LANES,
    LOG_2,
    Floats,
    Kernel,
    Vector,
    Vectors,
    across_max,
    aligned,
    any_lane,
    exp,
    inline,
    log,
    maximum,
    minimum,
    scalars,
    splat,
    where,
)

_SHORT = 0.125  # r * h; a shorter step needs fewer terms and more squarings
_LAST_BIT = 2.0**-53
_SPARE_TERMS = 16  # beyond the longest way between two states, after which the series has certainly converged
_MOST_SQUARINGS = 1030
_RANGE = 1e200  # underflow cannot touch an entry above its inverse


@inline
def _zero(is_log: bool) -> Vector:
    return splat(-math.inf if is_log else 0.0)


@inline
def _times(a: Vector, b: Vector, is_log: bool) -> Vector:
    return a + b if is_log else a * b


@inline
def _plus(a: Vector, b: Vector, is_log: bool) -> Vector:
    if not is_log:
        return a + b
    top = maximum(a, b)
    return top + log(1.0 + exp(maximum(minimum(a, b) - top, -700.0)))


@inline
def _product(left: Vectors, right: Vectors, size: int, layers: int, is_log: bool, out: Vectors) -> None:
    """Of matrices, or of pairs: (A, B) (C, D) = (AC, AD + BC). Zeros on the left cost nothing."""
    area, zero = size * size, _zero(is_log)
    for cell in range(layers * area):
        out[cell] = zero
    for part in range(2 * layers - 1):
        a, b, sums = left[area * (part >> 1) :], right[area * (part & 1) :], out[area * min(part, 1) :]
        for i in range(size):
            for k in range(size):
                factor, row, target = a[i * size + k], b[k * size :], sums[i * size :]
                if not any_lane(factor > zero):
                    continue
                if is_log:
                    for j in range(size):
                        target[j] = _plus(target[j], factor + row[j], True)
                else:
                    for j in range(size):
                        target[j] = target[j] + factor * row[j]


@inline
def _uniformise(step: Vectors, gap: Vector, size: int, layers: int, is_log: bool, leaving: Vectors) -> int:
    """Turn the rates in `step` into B h. Returns the number of squarings."""
    fastest = splat(0.0)
    for i in range(size):
        leaving[i] = splat(0.0)
        for j in range(size):
            leaving[i] = leaving[i] + step[i * size + j]
        fastest = maximum(leaving[i], fastest)
    for i in range(size):
        step[i * size + i] = fastest - leaving[i]
    reach, squarings, share = across_max(fastest * gap), 0, 1.0
    while reach * share > _SHORT and squarings < _MOST_SQUARINGS:
        squarings, share = squarings + 1, share / 2
    short = log(gap) - squarings * LOG_2 if is_log else gap * share
    for cell in range(layers * size * size):
        step[cell] = _times(log(step[cell]) if is_log and cell < size * size else step[cell], short, is_log)
    return squarings


@inline
def _series(step: Vectors, size: int, layers: int, is_log: bool, term: Vectors, spare: Vectors, total: Vectors) -> None:
    """Until a term changes no entry, however small that entry is."""
    for cell in range(layers * size * size):
        total[cell] = term[cell] = step[cell]
    for i in range(size):
        total[i * size + i] = _plus(total[i * size + i], splat(0.0 if is_log else 1.0), is_log)
    last_bit = splat(math.log(_LAST_BIT) if is_log else _LAST_BIT)
    for n in range(2, layers * size + _SPARE_TERMS):
        _product(step, term, size, layers, is_log, spare)
        inverse, matters = splat(-math.log(n) if is_log else 1 / n), False
        for cell in range(layers * size * size):
            term[cell] = _times(spare[cell], inverse, is_log)
            total[cell] = _plus(total[cell], term[cell], is_log)
            matters |= any_lane(term[cell] > _times(total[cell], last_bit, is_log))
        if not matters:
            break


@inline
def _normalise(source: Vectors, size: int, layers: int, is_log: bool, out: Vectors) -> None:
    """Rows that sum to 1. Without this each squaring would double the rounding error."""
    for i in range(size):
        row_sum = _zero(is_log)
        for j in range(size):
            row_sum = _plus(row_sum, source[i * size + j], is_log)
        inverse = 0.0 - row_sum if is_log else 1.0 / row_sum
        for layer in range(layers):
            for cell in range((layer * size + i) * size, (layer * size + i + 1) * size):
                out[cell] = _times(source[cell], inverse, is_log)


@Kernel
def _exponentiate(
    rates: Floats,
    gaps: Floats,
    directions: Floats,
    size: int,
    is_log: bool,
    floors: Floats,
    room: Vectors,
    out: Floats,
    doubts: Floats,
) -> None:
    """A gap a lane. With `directions`, `out` is the integral; without, `doubts` flags entries below their floors."""
    area, layers = size * size, 2 if len(directions) else 1
    stride, cells = area if len(rates) > area else 0, layers * area
    step, term, spare, total = room, room[cells:], room[2 * cells :], room[3 * cells :]
    for first in range(0, len(gaps), LANES):
        for lane in range(LANES):
            at = min(first + lane, len(gaps) - 1)
            scalars(term)[lane] = gaps[at]
            for cell in range(area):
                scalars(step)[cell * LANES + lane] = rates[at * stride + cell]
            for cell in range(area, cells):
                scalars(step)[cell * LANES + lane] = directions[at * area + cell - area]

        gap = term[0]
        squarings = _uniformise(step, gap, size, layers, is_log, spare)
        _series(step, size, layers, is_log, term, spare, total)
        for done in range(squarings + 1):
            _normalise(spare if done else total, size, layers, is_log, total)
            if done < squarings:
                _product(total, total, size, layers, is_log, spare)

        doubt = splat(0.0)
        for cell in range(len(floors)):
            doubt = where(total[cell] < floors[cell], gap, doubt)
        for lane in range(min(LANES, len(gaps) - first)):
            doubts[first + lane] = doubt[lane]
            for cell in range(area):
                out[(first + lane) * area + cell] = scalars(total)[(cells - area + cell) * LANES + lane]


class Stack(NamedTuple):
    """Matrices, as logarithms if some entry is too small for a double."""

    entries: FloatArray
    is_log: bool

    @property
    def logs(self) -> FloatArray:
        return self.entries if self.is_log else logarithm(self.entries)


def _run(
    rates: FloatArray, gaps: FloatArray, is_log: bool, directions: FloatArray = NO_FLOATS, floors: Array = NO_FLOATS
) -> tuple[FloatArray, FloatArray]:
    size = rates.shape[-1]
    out, doubts = np.empty((len(gaps), size, size)), np.empty(len(gaps))
    rates, gaps, directions, floors = (np.ascontiguousarray(part, float) for part in (rates, gaps, directions, floors))
    _exponentiate.run(rates, gaps, directions, size, is_log, floors, aligned(8 * size * size), out, doubts)
    return out, doubts


def _of(rates: FloatArray, chosen: Array) -> FloatArray:
    return rates if rates.ndim == 2 else rates[chosen]


def reachable(rates: FloatArray) -> Array:
    """Whether each state can lead to each, itself included."""
    reach = (rates > 0) | np.eye(len(rates), dtype=bool)
    for _ in range((len(rates) - 1).bit_length()):
        reach = reach @ reach
    return reach


def exponentials(rates: FloatArray, gaps: FloatArray, reach: Array) -> Stack:
    """exp(Q gap). `rates` is Q with zeros on its diagonal, one for all the gaps or one each. Where `reach` is set, an
    entry that is too small for a double is still worked out.
    """
    matrices, doubts = _run(rates, gaps, False, floors=reach / _RANGE)
    if not len(doubtful := np.flatnonzero(doubts)):
        return Stack(matrices, False)
    logs = logarithm(matrices)
    logs[doubtful] = _run(_of(rates, doubtful), gaps[doubtful], True)[0]
    return Stack(logs, True)


def occupations(rates: FloatArray, gaps: FloatArray, matrices: Stack, shares: FloatArray) -> FloatArray:
    """Given that a gap begins in state a and ends in b `shares[a, b]` times: the expected number of jumps from i to j,
    and on the diagonal the expected time in i. The gradient for rate (i, j) is jumps / rate - time in i.
    """
    factors = rates + np.eye(rates.shape[-1])
    if not matrices.is_log:
        directions = shares / np.maximum(matrices.entries, 0.5 / _RANGE)  # below that there are only zeros
        return _run(rates, gaps, False, directions.swapaxes(1, 2))[0].swapaxes(1, 2) * factors
    logs = logarithm(shares) - np.where(matrices.entries > -np.inf, matrices.entries, np.inf)
    is_wide = np.asarray(logs.max(axis=(1, 2)) > math.log(_RANGE))
    found, logs = np.empty(shares.shape), logs.swapaxes(1, 2)
    for chosen, is_log in ((~is_wide, False), (is_wide, True)):
        directions = logs[chosen] if is_log else np.exp(logs[chosen])
        integrals = _run(_of(rates, chosen), gaps[chosen], is_log, directions)[0].swapaxes(1, 2)
        own = _of(factors, chosen)
        found[chosen] = np.exp(integrals + logarithm(own)) if is_log else integrals * own
    return found
