"""The exponential of a generator, and its gradient, with every entry right to its own last digits.

`rates` is the generator with zeros on its diagonal, one for all the gaps or one for each. It may end with states that
are never left, which the other matrices leave out.

The method is uniformisation. With r the fastest rate of leaving, B = Q + r I has no negative entry, and exp(Q h) is
exp(B h) with its rows scaled to sum to 1. Taylor's series for a short h = t / 2**s is then squared s times. Nothing is
subtracted, so stiff and defective generators lose nothing, and the same steps can be taken on logarithms where doubles
underflow.

The gradient is the same calculation on the pair (B, W), which multiplies as B + eW does when e * e = 0. Its second
part comes out as the integral of exp(Q u) W exp(Q (t - u)) over u.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.engine import NO_FLOATS, logarithm
from wonham.engine.simd import (
    LANES,
    LOG_2,
    Floats,
    Kernel,
    Vector,
    Vectors,
    across_max,
    across_sum,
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

_RANGE = 1e200  # underflow cannot touch an entry above its inverse
_MOST_STATES_WITH_POWERS = 32
# From so many gaps on, the powers of one generator repay their making; and their use in a gradient.
_MANY_GAPS, _MANY_GAPS_TO_ADD = 64, 256
_SHORT = 0.125  # r * h; a shorter step needs fewer terms and more squarings
_SHORT_WITH_POWERS = 4.0  # a term then costs far less than a squaring
_LAST_BIT = 2.0**-53
_SPARE_TERMS = 16  # beyond the longest way between two states, after which the series has certainly converged
_SPARE_POWERS = 36  # likewise, with three more that are read and not used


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
    """Mark whether each state can lead to each, itself included."""
    reach = (rates > 0) | np.eye(len(rates), dtype=bool)
    for _ in range((len(rates) - 1).bit_length()):
        reach = reach @ reach
    return reach


def _for_gaps(rates: FloatArray, chosen: Array) -> FloatArray:
    return rates if rates.ndim == 2 else rates[chosen]


def _suits_powers(rates: FloatArray) -> bool:
    return rates.ndim == 2 and len(rates) <= _MOST_STATES_WITH_POWERS


@lru_cache(maxsize=4)
def _powers(rates: bytes, size: int) -> tuple[FloatArray, float]:
    """Return the powers of the chain that takes a step at the fastest rate of leaving, and that rate."""
    matrix = np.frombuffer(rates).reshape(size, size)
    leaving = matrix.sum(axis=1)
    fastest, count = float(leaving.max()), 2 * size + _SPARE_POWERS
    powers, step = np.eye(size)[None], (matrix + np.diag(fastest - leaving)) / (fastest or 1.0)
    while len(powers) < count:
        powers, step = np.concatenate([powers, powers[: count - len(powers)] @ step]), step @ step
    return powers, fastest


def _run_kernel(
    rates: FloatArray,
    gaps: FloatArray,
    kept: int,
    is_log: bool,
    directions: FloatArray = NO_FLOATS,
    floors: FloatArray = NO_FLOATS,
) -> tuple[FloatArray, FloatArray]:
    """Return a matrix for each gap, and a number that is not 0 where one of its entries is below its floor."""
    size, out, underflows = rates.shape[-1], np.empty((len(gaps), kept, kept)), np.empty(len(gaps))
    gaps, directions = np.ascontiguousarray(gaps, float), np.ascontiguousarray(directions)
    if len(gaps) >= _MANY_GAPS and _suits_powers(rates) and not is_log and not len(directions):
        powers, fastest = _powers(rates.tobytes(), size)
        room = aligned(4 * size * size + 3 + len(powers))
        _by_powers.run(powers, fastest, gaps, directions, size, kept, floors, room, out, underflows)
    else:
        room = aligned(8 * size * size)
        _by_series.run(np.ascontiguousarray(rates), gaps, directions, size, kept, is_log, floors, room, out, underflows)
    return out, underflows


def exponentials(rates: FloatArray, gaps: FloatArray, reach: Array) -> Stack:
    """Return exp(Q gap) for each gap. Where `reach` is set, an entry too small for a double is still worked out."""
    matrices, underflows = _run_kernel(rates, gaps, len(reach), False, floors=np.divide(reach, _RANGE, order="C"))
    if not np.count_nonzero(underflows):
        return Stack(matrices, False)
    logs, too_small = logarithm(matrices), np.flatnonzero(underflows)
    logs[too_small] = _run_kernel(_for_gaps(rates, too_small), gaps[too_small], len(reach), True)[0]
    return Stack(logs, True)


def one_exponential(rates: FloatArray, reach: Array, out: FloatArray) -> Callable[[float], bool]:
    """Return a function that writes exp(Q gap) to `out`, and says whether every entry fits a double."""
    size, gaps, underflows = len(rates), np.empty(1), np.empty(1)
    sizes, floors = (size, len(reach)), np.divide(reach, _RANGE, order="C")
    if _suits_powers(rates):
        powers, fastest = _powers(rates.tobytes(), size)
        room = aligned(4 * size * size + 3 + len(powers))
        run = partial(_by_powers.run, powers, fastest, gaps, NO_FLOATS, *sizes, floors, room, out, underflows)
    else:
        rates, room = np.ascontiguousarray(rates), aligned(8 * size * size)
        run = partial(_by_series.run, rates, gaps, NO_FLOATS, *sizes, False, floors, room, out, underflows)

    def write(gap: float) -> bool:
        gaps[0] = gap
        run()
        return not underflows[0]

    return write


def _directions(entries: FloatArray, shares: FloatArray) -> FloatArray:
    floored = np.maximum(entries, 0.5 / _RANGE, order="C")  # below that there are only zeros
    return np.divide(shares, floored, out=floored)


def occupations(rates: FloatArray, gaps: FloatArray, matrices: Stack, shares: FloatArray) -> FloatArray:
    """Return each gap's expected number of jumps from i to j, and on the diagonal its expected time in i.

    The gap begins in state a and ends in state b `shares[a, b]` times. The gradient in the rate from i to j is then
    jumps / rate - time in i.
    """
    kept = shares.shape[-1]
    factors = rates[..., :kept, :kept] + np.eye(kept)
    if not matrices.is_log:
        return _run_kernel(rates, gaps, kept, False, _directions(matrices.entries, shares))[0].mT * factors
    logs = logarithm(shares) - np.where(matrices.entries > -np.inf, matrices.entries, np.inf)
    is_wide, found = np.asarray(logs.max(axis=(1, 2)) > math.log(_RANGE)), np.empty(shares.shape)
    for chosen, is_log in ((~is_wide, False), (is_wide, True)):
        directions = logs[chosen] if is_log else np.exp(logs[chosen])
        integrals, scale = (
            _run_kernel(_for_gaps(rates, chosen), gaps[chosen], kept, is_log, directions)[0].mT,
            _for_gaps(factors, chosen),
        )
        found[chosen] = np.exp(integrals + logarithm(scale)) if is_log else integrals * scale
    return found


def total_occupations(rates: FloatArray, gaps: FloatArray, matrices: Stack, shares: FloatArray) -> FloatArray:
    """Return the sum of `occupations` over the gaps."""
    if len(gaps) < _MANY_GAPS_TO_ADD or not _suits_powers(rates) or matrices.is_log:
        return np.einsum("sij->ij", occupations(rates, gaps, matrices, shares))
    size, kept = len(rates), shares.shape[-1]
    powers, fastest = _powers(rates.tobytes(), size)
    terms, room = np.empty(powers.shape), aligned(4 * size * size + 3 + len(powers) + powers.size)
    gaps, directions = np.ascontiguousarray(gaps, float), _directions(matrices.entries, shares)
    _by_powers.run(powers, fastest, gaps, directions, size, kept, NO_FLOATS, room, terms, NO_FLOATS)
    for n in range(len(terms) - 2, -1, -1):  # Horner's scheme, for the powers on the right
        terms[n] += terms[n + 1] @ powers[1]
    integral = np.add.reduce(powers @ terms)
    return integral.T[:kept, :kept] * (rates[:kept, :kept] + np.eye(kept))


# The kernels have a gap in each lane.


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
    """Multiply matrices, or pairs: (A, B) (C, D) = (AC, AD + BC). Zeros on the left cost nothing."""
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
def _halved(gap: Vector, fastest: Vector, most: float) -> tuple[Vector, int]:
    """Return the short step h, and the number of squarings."""
    squarings = 0
    while any_lane(fastest * gap > most):
        gap, squarings = gap * 0.5, squarings + 1
    return gap, squarings


@inline
def _uniformise(step: Vectors, gap: Vector, size: int, layers: int, is_log: bool, leaving: Vectors) -> int:
    """Turn the rates in `step` into B h, and return the number of squarings."""
    fastest = splat(0.0)
    for i in range(size):
        leaving[i] = splat(0.0)
        for j in range(size):
            leaving[i] = leaving[i] + step[i * size + j]
        fastest = maximum(leaving[i], fastest)
    for i in range(size):
        step[i * size + i] = fastest - leaving[i]
    short, squarings = _halved(gap, fastest, _SHORT)
    short = log(gap) - squarings * LOG_2 if is_log else short
    for cell in range(layers * size * size):
        step[cell] = _times(log(step[cell]) if is_log and cell < size * size else step[cell], short, is_log)
    return squarings


@inline
def _series(step: Vectors, size: int, layers: int, is_log: bool, term: Vectors, spare: Vectors, total: Vectors) -> None:
    """Sum Taylor's series until a term changes no entry, however small that entry is."""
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
    """Scale the rows to sum to 1. Without this, each squaring would double the rounding error."""
    for i in range(size):
        row_sum = _zero(is_log)
        for j in range(size):
            row_sum = _plus(row_sum, source[i * size + j], is_log)
        inverse = 0.0 - row_sum if is_log else 1.0 / row_sum
        for layer in range(layers):
            for cell in range((layer * size + i) * size, (layer * size + i + 1) * size):
                out[cell] = _times(source[cell], inverse, is_log)


@inline
def _square(raw: Vectors, squarings: int, size: int, layers: int, is_log: bool, total: Vectors) -> None:
    for done in range(squarings + 1):
        _normalise(raw, size, layers, is_log, total)
        if done < squarings:
            _product(total, total, size, layers, is_log, raw)


@inline
def _read_gaps(gaps: Floats, room: Vectors) -> Vector:
    """Load the first few gaps. A lane that has run out has a gap of 0."""
    for lane in range(LANES):
        scalars(room)[lane] = gaps[lane] if lane < len(gaps) else 0.0
    return room[0]


@inline
def _read_transposed(matrices: Floats, kept: int, size: int, zero: Vector, target: Vectors) -> None:
    """Load the first few matrices transposed, with zeros for the states that they leave out."""
    for cell in range(size * size):
        target[cell] = zero
    for lane in range(min(LANES, len(matrices) // (kept * kept))):
        for i in range(kept):
            row = matrices[(lane * kept + i) * kept :]
            for j in range(kept):
                scalars(target)[(j * size + i) * LANES + lane] = row[j]


@inline
def _write(total: Vectors, size: int, kept: int, gap: Vector, floors: Floats, out: Floats, underflows: Floats) -> None:
    """Store the first `kept` states' part. The underflow is the gap if an entry is below its floor, and else 0."""
    underflow, area = splat(0.0), kept * kept
    for i in range(kept):
        for j in range(kept):
            total[i * kept + j] = total[i * size + j]
    for cell in range(len(floors)):
        underflow = where(total[cell] < floors[cell], gap, underflow)
    for lane in range(min(LANES, len(underflows))):
        underflows[lane], source, target = underflow[lane], scalars(total)[lane:], out[lane * area :]
        for cell in range(area):
            target[cell] = source[cell * LANES]


@Kernel
def _by_series(
    rates: Floats,
    gaps: Floats,
    directions: Floats,
    size: int,
    kept: int,
    is_log: bool,
    floors: Floats,
    room: Vectors,
    out: Floats,
    underflows: Floats,
) -> None:
    """Exponentiate by the series. With `directions`, the transposes of W, `out` is the gradient's integral."""
    area, layers = size * size, 2 if len(directions) else 1
    stride, cells = area if len(rates) > area else 0, layers * area
    step, term, total, raw = room, room[cells:], room[2 * cells :], room[3 * cells :]
    for first in range(0, len(gaps), LANES):
        gap = _read_gaps(gaps[first:], term)
        for lane in range(LANES):
            entries = rates[min(first + lane, len(gaps) - 1) * stride :]
            for cell in range(area):
                scalars(step)[cell * LANES + lane] = entries[cell]
        if layers == 2:
            _read_transposed(directions[first * kept * kept :], kept, size, _zero(is_log), step[area:])
        squarings = _uniformise(step, gap, size, layers, is_log, term)
        _series(step, size, layers, is_log, term, total, raw)
        _square(raw, squarings, size, layers, is_log, total)
        _write(total[cells - area :], size, kept, gap, floors, out[first * kept * kept :], underflows[first:])


@inline
def _coefficients(x: Vector, longest_way: int, out: Vectors) -> int:
    """Fill in x**n / n! as far as they matter, and return how many there are.

    A walk is a way without loops and some further steps. Those with m more add at most x**m / m! of the way's term.
    """
    count, largest, bound = 0, across_max(x), 1.0
    while bound > _LAST_BIT:
        count += 1
        bound *= largest / count
    out[0] = splat(1.0)
    for n in range(1, count + longest_way):
        out[n] = out[n - 1] * (x * (1 / n))
    return count + longest_way


@inline
def _combine(powers: Floats, coefficients: Vectors, count: int, area: int, out: Vectors) -> None:
    """Sum the powers times their coefficients, four entries at a time, so `out` needs room for three more."""
    for cell in range(0, area, 4):
        a = b = c = d = splat(0.0)
        for n in range(count):
            x, power = coefficients[n], powers[n * area + cell :]
            a, b, c, d = a + x * power[0], b + x * power[1], c + x * power[2], d + x * power[3]
        out[cell], out[cell + 1], out[cell + 2], out[cell + 3] = a, b, c, d


@Kernel
def _by_powers(
    powers: Floats,
    fastest: float,
    gaps: Floats,
    directions: Floats,
    size: int,
    kept: int,
    floors: Floats,
    room: Vectors,
    out: Floats,
    underflows: Floats,
) -> None:
    """Exponentiate gaps that share their rates, and so the powers of P = B / r. A term then takes no product.

    The series of the integral is linear in W and commutes with the squarings, so it can wait until all the gaps are
    added up. With `directions`, `out[n]` is the V for which the sum of P**j V P**(n - j) over j and n is their total.
    `room` must then hold zeros.
    """
    area, layers = size * size, 2 if len(directions) else 1
    total, raw, coefficients = room, room[2 * area :], room[4 * area + 3 :]
    sums = coefficients[len(powers) // area :]
    for first in range(0, len(gaps), LANES):
        gap = _read_gaps(gaps[first:], total)
        short, squarings = _halved(gap, splat(fastest), _SHORT_WITH_POWERS)
        count = _coefficients(short * fastest, layers * size - 1, coefficients)
        _combine(powers, coefficients, count, area, raw)
        if layers == 2:
            _read_transposed(directions[first * kept * kept :], kept, size, splat(0.0), raw[area:])
            for cell in range(area, 2 * area):
                raw[cell] = raw[cell] * short
        _square(raw, squarings, size, layers, False, total)
        if layers == 1:
            _write(total, size, kept, gap, floors, out[first * kept * kept :], underflows[first:])
            continue
        for n in range(count):
            coefficient, entries = coefficients[n] * (1 / (n + 1)), sums[n * area :]
            for cell in range(area):
                entries[cell] = entries[cell] + coefficient * total[area + cell]
    for cell in range(len(out) if layers == 2 else 0):
        out[cell] = across_sum(sums[cell])
