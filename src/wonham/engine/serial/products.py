"""The matrix times one law, LANES target states at a time."""

import math

from wonham.engine.chain import Panels
from wonham.engine.limits import LOWEST
from wonham.engine.pattern import NO_MOVE
from wonham.engine.simd import LANES, Floats, Vectors, any_lane, as_vectors, inline, maximum, scalars, splat
from wonham.engine.wide import Wide, Wides, narrow, times, widen


@inline
def _term(panels: Panels, entry: int, source: Wides) -> Wide:
    state = panels.sources[entry]
    at = state + (state & -LANES)  # each block of states holds its mantissas, then its exponents
    return times(Wide(splat(scalars(source)[at]), splat(scalars(source)[at + LANES])), panels.exact[entry])


@inline
def sum_product(panels: Panels, source: Wides, plain: Vectors, top: float, target: Wides) -> None:
    """target[j] = sum over i of source[i] * A[i, j] / 2**top, where `plain` holds source / 2**top."""
    law, rows, sources = scalars(plain), as_vectors(panels.weights), panels.sources
    for panel in range(len(panels.bounds) - 1):
        first, stop = panels.bounds[panel], panels.bounds[panel + 1]
        rest = stop - ((stop - first) & 3)
        a = b = c = d = splat(0.0)
        for entry in range(first, rest, 4):
            a, b = a + rows[entry] * law[sources[entry]], b + rows[entry + 1] * law[sources[entry + 1]]
            c, d = c + rows[entry + 2] * law[sources[entry + 2]], d + rows[entry + 3] * law[sources[entry + 3]]
        total = (a + b) + (c + d)
        for entry in range(rest, stop):
            total += rows[entry] * law[sources[entry]]

        if any_lane(total < panels.trusted[panel]):
            own_top, total = splat(LOWEST), splat(0.0)
            for entry in range(first, stop):
                own_top = maximum(_term(panels, entry, source).exponent, own_top)
            for entry in range(first, stop):
                total += narrow(_term(panels, entry, source), own_top)
            target[panel] = times(widen(total), Wide(splat(1.0), own_top - top))
        else:
            target[panel] = widen(total)


@inline
def max_product(panels: Panels, source: Floats, target: Vectors) -> None:
    """target[j] = max over i of source[i] + log A[i, j]"""
    rows, sources = as_vectors(panels.weights), panels.sources
    for panel in range(len(panels.bounds) - 1):
        first, stop = panels.bounds[panel], panels.bounds[panel + 1]
        a = b = splat(-math.inf)
        for entry in range(first, stop, 2):
            other = min(entry + 1, stop - 1)
            a, b = maximum(a, rows[entry] + source[sources[entry]]), maximum(b, rows[other] + source[sources[other]])
        target[panel] = maximum(a, b)


@inline
def add_counts(panels: Panels, source: Wides, target: Wides, top: float, factor: float, counts: Vectors) -> None:
    """counts[the entry at i, j] += factor * source[i] * A[i, j] * target[j] / 2**top"""
    for panel in range(len(panels.bounds) - 1):
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            counts[entry] += factor * narrow(times(_term(panels, entry, source), target[panel]), splat(top))


@inline
def move_counts(panels: Panels, counts: Floats, sums: Floats) -> None:
    """From the panels' order to the moves', leaving zeros."""
    for i in range(len(panels.moves)):
        if panels.moves[i] != NO_MOVE:
            sums[panels.moves[i]] += counts[i]
        counts[i] = 0.0
