"""The products of the transition matrix with one vector of states, LANES target states at a time."""

import math

from wonham.engine.arguments import SerialWorkspace
from wonham.engine.chain import SILENT_FIELDS, Panels
from wonham.engine.limits import LOWEST
from wonham.engine.matrix_table import MatrixTable, as_logs
from wonham.engine.pattern import NO_MOVE
from wonham.engine.silent_passes import count_silent, pass_silent_maxima, pass_silent_sums
from wonham.engine.simd import (
    LANES,
    Floats,
    Vector,
    Vectors,
    any_lane,
    as_vectors,
    gather,
    inline,
    lane_numbers,
    load,
    load_whole,
    maximum,
    nearest,
    pick,
    scalars,
    splat,
    where,
)
from wonham.engine.wide import Wide, Wides, floored, narrow, times, wide_exp, widen


@inline
def panels_at(
    panels: Panels, table: MatrixTable | None, work: SerialWorkspace, piece: int, step: int, logs: bool
) -> Panels:
    """The panels of the matrix out of a step of a piece. A varying chain's weights are loaded into `work`."""
    if table is None:
        return panels
    matrix = table.weights[table.picks[table.origins[piece] + step] * table.moves :]
    for entry in range(len(panels.moves) // LANES):
        moves = load_whole(panels.moves, entry * LANES)
        weights = where(moves < 0.0, -math.inf if table.is_log else 0.0, gather(matrix, maximum(moves, 0.0)))
        if logs:
            work.matrix[entry] = as_logs(weights, table.is_log)
        else:
            work.matrix[entry] = floored(weights, table.is_log)
            work.exact[entry] = wide_exp(weights) if table.is_log else widen(weights)
    bounds, sources, numbers, _, _, trusted, is_diagonal, emitting, silent = panels
    return Panels(bounds, sources, numbers, scalars(work.matrix), work.exact, trusted, is_diagonal, emitting, silent)


@inline
def _gathers(panels: Panels) -> bool:
    """Whether each column of an entry has a source of its own."""
    return len(panels.sources) == len(panels.moves)


@inline
def _gathered(panels: Panels, entry: int, values: Floats) -> Vector:
    return gather(values, load_whole(panels.sources, entry * LANES))


@inline
def _window(panels: Panels, entry: int) -> int:
    """The first of the LANES states that a diagonal entry reads. It is moved inward if they would not all be states."""
    return min(max(panels.sources[entry], 0), (len(panels.bounds) - 2) * LANES)


@inline
def _shifted(panels: Panels, entry: int, window: Vector) -> Vector:
    """Move each state of an entry's window into the lane that reads it. The other lanes have no move."""
    shift = panels.sources[entry] - _window(panels, entry)
    return pick(window, lane_numbers() + float(shift)) if shift else window


@inline
def _along(panels: Panels, entry: int, values: Floats) -> Vector:
    return _shifted(panels, entry, load(values, _window(panels, entry)))


@inline
def _term(panels: Panels, entry: int, source: Wides) -> Wide:
    """One entry's source[i] * A[i, j], with unlimited range."""
    # Each block of states holds its mantissas, then its exponents, so the blocks before a state count twice.
    mantissas, exponents = scalars(source), scalars(source)[LANES:]
    if panels.is_diagonal:  # the window runs from one block into the next
        first = _window(panels, entry)
        at, past = first + (first & -LANES), first & (LANES - 1)
        is_early, between = lane_numbers() < float(LANES - past), load(exponents, at)
        late = load(exponents, at + (LANES if past else 0))
        values = Wide(
            _shifted(panels, entry, where(is_early, load(mantissas, at), between)),
            _shifted(panels, entry, where(is_early, between, late)),
        )
    elif _gathers(panels):
        states = load_whole(panels.sources, entry * LANES)
        places = states + LANES * nearest((states + 0.5) * (1 / LANES) - 0.5)
        values = Wide(gather(mantissas, places), gather(exponents, places))
    else:
        at = panels.sources[entry] + (panels.sources[entry] & -LANES)
        values = Wide(splat(mantissas[at]), splat(exponents[at]))
    return times(values, panels.exact[entry])


@inline
def _plain_sum(panels: Panels, first: int, stop: int, values: Floats) -> Vector:
    """One panel's sums in plain doubles, in four running totals so that they need not wait for each other."""
    rows, sources = as_vectors(panels.weights), panels.sources
    a = b = c = d = splat(0.0)
    if panels.is_diagonal:
        for entry in range(first, stop):
            a += rows[entry] * _along(panels, entry, values)
        return a
    if _gathers(panels):
        for entry in range(first, stop):
            a += rows[entry] * _gathered(panels, entry, values)
        return a
    rest = stop - ((stop - first) & 3)
    for entry in range(first, rest, 4):
        a, b = a + rows[entry] * values[sources[entry]], b + rows[entry + 1] * values[sources[entry + 1]]
        c, d = c + rows[entry + 2] * values[sources[entry + 2]], d + rows[entry + 3] * values[sources[entry + 3]]
    total = (a + b) + (c + d)
    for entry in range(rest, stop):
        total += rows[entry] * values[sources[entry]]
    return total


@inline
def sum_product(panels: Panels, source: Wides, plain: Vectors, top: float, target: Wides) -> None:
    """target[j] = sum over i of source[i] * A[i, j] / 2**top, where `plain` holds source / 2**top.

    The weights of any silent nodes are left in `source`, for the counts of the moves.
    """
    if len(panels.silent):
        pass_silent_sums(panels, source, plain, top)
    for panel in range(len(panels.bounds) - 1):
        first, stop = panels.bounds[panel], panels.bounds[panel + 1]
        total = _plain_sum(panels, first, stop, scalars(plain))
        # A sum too small to be trusted is done again with unlimited range.
        if any_lane(total < panels.trusted[panel]):
            sum_top, total = splat(LOWEST), splat(0.0)
            for entry in range(first, stop):
                term = _term(panels, entry, source)
                earlier, sum_top = Wide(total, sum_top), maximum(term.exponent, sum_top)
                total = narrow(earlier, sum_top) + narrow(term, sum_top)
            target[panel] = times(widen(total), Wide(splat(1.0), sum_top - top))
        else:
            target[panel] = widen(total)
    for block in range(panels.emitting // LANES, len(panels.bounds) - 1):
        plain[block] = where(lane_numbers() < float(panels.emitting - block * LANES), plain[block], 0.0)


@inline
def max_product(panels: Panels, source: Floats, target: Vectors) -> None:
    """target[j] = max over i of source[i] + log A[i, j]"""
    pass_silent_maxima(panels, source)
    rows, sources = as_vectors(panels.weights), panels.sources
    for panel in range(len(panels.bounds) - 1):
        first, stop = panels.bounds[panel], panels.bounds[panel + 1]
        a = b = splat(-math.inf)
        if panels.is_diagonal:
            for entry in range(first, stop):
                a = maximum(a, rows[entry] + _along(panels, entry, source))
        elif _gathers(panels):
            for entry in range(first, stop):
                a = maximum(a, rows[entry] + _gathered(panels, entry, source))
        else:
            for entry in range(first, stop, 2):
                other = min(entry + 1, stop - 1)
                a = maximum(a, rows[entry] + source[sources[entry]])
                b = maximum(b, rows[other] + source[sources[other]])
        target[panel] = maximum(a, b)


@inline
def add_counts(panels: Panels, source: Wides, target: Wides, top: float, factor: float, counts: Vectors) -> None:
    """counts[the entry at i, j] += factor * source[i] * A[i, j] * target[j] / 2**top"""
    for panel in range(len(panels.bounds) - 1):
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            counts[entry] += factor * narrow(times(_term(panels, entry, source), target[panel]), splat(top))
    count_silent(panels, source, target, top, factor, scalars(counts)[len(panels.moves) :])


@inline
def move_counts(panels: Panels, counts: Floats, sums: Floats) -> None:
    """Add the counts, which are in the panels' order, to `sums` in the moves' order, and clear them."""
    for i in range(len(panels.moves)):
        if panels.moves[i] != NO_MOVE:
            sums[panels.moves[i]] += counts[i]
        counts[i] = 0.0
    for i in range(len(panels.silent) // SILENT_FIELDS):
        sums[int(panels.silent[(i + 1) * SILENT_FIELDS - 1])] += counts[len(panels.moves) + i]
        counts[len(panels.moves) + i] = 0.0
