"""Kernels for the exponential of a generator and its gradient, with a gap in each lane.

With r the fastest rate of leaving, B = Q + r I has no negative entry and exp(Q h) is exp(B h) with its
rows scaled to sum to 1. Taylor's series for a short h = t / 2**s is then squared s times. Nothing is subtracted, so
stiff and defective generators lose nothing, and the same steps can be taken on logarithms where doubles underflow.

The gradient is the same calculation on the pair (B, W), which multiplies as B + eW does when e * e = 0. Its second
part comes out as the integral of exp(Q u) W exp(Q (t - u)) over u.
"""

import math

from wonham.engine.simd import (
    LANES,
    LOG_2,
    Floats,
    Kernel,
    Vector,
    Vectors,
    across_max,
    across_sum,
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
_SHORT_WITH_POWERS = 4.0  # a term then costs far less than a squaring
_LAST_BIT = 2.0**-53
_SPARE_TERMS = 16  # beyond the longest way between two states, after which the series has certainly converged
SPARE_POWERS = 36  # likewise, with three more that are read and not used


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
def _halved(gap: Vector, fastest: Vector, most: float) -> tuple[Vector, int]:
    """The short step h, and the number of squarings."""
    squarings = 0
    while any_lane(fastest * gap > most):
        gap, squarings = gap * 0.5, squarings + 1
    return gap, squarings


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
    short, squarings = _halved(gap, fastest, _SHORT)
    short = log(gap) - squarings * LOG_2 if is_log else short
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


@inline
def _square(raw: Vectors, squarings: int, size: int, layers: int, is_log: bool, total: Vectors) -> None:
    for done in range(squarings + 1):
        _normalise(raw, size, layers, is_log, total)
        if done < squarings:
            _product(total, total, size, layers, is_log, raw)


@inline
def _read_gaps(gaps: Floats, room: Vectors) -> Vector:
    """The first few. A lane that has run out has a gap of 0."""
    for lane in range(LANES):
        scalars(room)[lane] = gaps[lane] if lane < len(gaps) else 0.0
    return room[0]


@inline
def _read_transposed(matrices: Floats, kept: int, size: int, zero: Vector, target: Vectors) -> None:
    """The first few, with zeros for the states that they leave out."""
    for cell in range(size * size):
        target[cell] = zero
    for lane in range(min(LANES, len(matrices) // (kept * kept))):
        for i in range(kept):
            row = matrices[(lane * kept + i) * kept :]
            for j in range(kept):
                scalars(target)[(j * size + i) * LANES + lane] = row[j]


@inline
def _write(total: Vectors, size: int, kept: int, gap: Vector, floors: Floats, out: Floats, doubts: Floats) -> None:
    """The part among the first `kept` states. Where an entry is below its floor, the doubt is the gap, and else 0."""
    doubt, area = splat(0.0), kept * kept
    for i in range(kept):
        for j in range(kept):
            total[i * kept + j] = total[i * size + j]
    for cell in range(len(floors)):
        doubt = where(total[cell] < floors[cell], gap, doubt)
    for lane in range(min(LANES, len(doubts))):
        doubts[lane], source, target = doubt[lane], scalars(total)[lane:], out[lane * area :]
        for cell in range(area):
            target[cell] = source[cell * LANES]


@Kernel
def by_series(
    rates: Floats,
    gaps: Floats,
    directions: Floats,
    size: int,
    kept: int,
    is_log: bool,
    floors: Floats,
    room: Vectors,
    out: Floats,
    doubts: Floats,
) -> None:
    """For one matrix of rates, or one for each gap. With `directions`, the transposes of W, `out` is the integral."""
    area, layers = size * size, 2 if len(directions) else 1
    stride, cells = area if len(rates) > area else 0, layers * area
    step, term, total, raw = room, room[cells:], room[2 * cells :], room[3 * cells :]
    for first in range(0, len(gaps), LANES):
        gap = _read_gaps(gaps[first:], term)
        for lane in range(LANES):
            own = rates[min(first + lane, len(gaps) - 1) * stride :]
            for cell in range(area):
                scalars(step)[cell * LANES + lane] = own[cell]
        if layers == 2:
            _read_transposed(directions[first * kept * kept :], kept, size, _zero(is_log), step[area:])
        squarings = _uniformise(step, gap, size, layers, is_log, term)
        _series(step, size, layers, is_log, term, total, raw)
        _square(raw, squarings, size, layers, is_log, total)
        _write(total[cells - area :], size, kept, gap, floors, out[first * kept * kept :], doubts[first:])


@inline
def _coefficients(x: Vector, longest_way: int, out: Vectors) -> int:
    """x**n / n!, as far as they matter. Returns how many.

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
    """Four entries at a time, so `out` needs room for three more."""
    for cell in range(0, area, 4):
        a = b = c = d = splat(0.0)
        for n in range(count):
            x, power = coefficients[n], powers[n * area + cell :]
            a, b, c, d = a + x * power[0], b + x * power[1], c + x * power[2], d + x * power[3]
        out[cell], out[cell + 1], out[cell + 2], out[cell + 3] = a, b, c, d


@Kernel
def by_powers(
    powers: Floats,
    fastest: float,
    gaps: Floats,
    directions: Floats,
    size: int,
    kept: int,
    floors: Floats,
    room: Vectors,
    out: Floats,
    doubts: Floats,
) -> None:
    """For gaps that share their rates, and so the powers of P = B / r. A term of the series then takes no product.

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
            _write(total, size, kept, gap, floors, out[first * kept * kept :], doubts[first:])
            continue
        for n in range(count):
            coefficient, own = coefficients[n] * (1 / (n + 1)), sums[n * area :]
            for cell in range(area):
                own[cell] = own[cell] + coefficient * total[area + cell]
    for cell in range(len(out) if layers == 2 else 0):
        out[cell] = across_sum(sums[cell])
