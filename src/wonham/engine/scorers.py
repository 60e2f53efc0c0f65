"""Evidence that needs no family of its own: rows of a table, and scores that the caller has computed."""

import math

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.engine.chain import NO_FLOATS, logarithm
from wonham.engine.evidence import Scorer
from wonham.engine.simd import (
    LANES,
    Callback,
    Floats,
    Vector,
    Vectors,
    gather,
    inline,
    lane_numbers,
    load,
    minimum,
    nearest_count,
    pick,
    scalars,
    scratch,
    splat,
    store,
    transpose,
    where,
)

_SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)


@inline
def _table_row(code: Vector, codes: int) -> Vector:
    """After the codes' own rows, a table has one for a missing value and one for a value that is no code."""
    is_code = minimum(nearest_count(code), codes - 1) == code
    return where(is_code, code, where(code == code, splat(codes + 1), codes))


@Callback
def _look_up(table: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    codes, whole, square = len(table) // states - 2, states - states % LANES, scratch(LANES)
    for step in range(steps):
        row = observed[step] = _table_row(observed[step], codes) * states
        # Transposing LANES states at a time is far quicker than gathering each.
        for first in range(0, whole, LANES):
            for lane in range(LANES):
                square[lane] = load(table, int(scalars(observed)[step * LANES + lane]) + first)
            transpose(square, 1, scores[step * states + first :], 1)
        for state in range(whole, states):
            scores[step * states + state] = gather(table[state:], row)


@Callback
def _pick(table: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    """`_look_up` for a table so short that a state's column fits in a vector."""
    codes = len(table) // states - 2
    for step in range(steps):
        observed[step] = _table_row(observed[step], codes)
    for state in range(states):
        column = gather(table[state:], minimum(lane_numbers(), codes + 1) * states)
        for step in range(steps):
            scores[step * states + state] = pick(column, observed[step])


@Callback
def _count(
    table: Floats, observed: Vectors, steps: int, states: int, channels: int, posterior: Vectors, counts: Floats
) -> None:
    codes, whole, square = len(table) // states - 2, states - states % LANES, scratch(LANES)
    for step in range(steps):
        observed[step] = _table_row(observed[step], codes) * states
        for first in range(0, whole, LANES):
            transpose(posterior[step * states + first :], 1, square, 1)
            for lane in range(LANES):
                at = int(scalars(observed)[step * LANES + lane]) + first
                store(counts, at, load(counts, at) + square[lane])
        for lane in range(LANES if whole < states else 0):
            row = counts[int(scalars(observed)[step * LANES + lane]) :]
            for state in range(whole, states):
                row[state] += scalars(posterior)[(step * states + state) * LANES + lane]


def table_scorer(table: FloatArray, *, is_log: bool, logs: bool) -> Scorer:
    """Scores a whole number c with `table[c]`, which holds probabilities or, if `is_log`, their logarithms.

    Unless the recursion needs `logs`, plain probabilities are kept where they fit a double, which saves an exponential
    for every row and state.
    """
    if is_log:
        linear = not logs and not ((table > 0) | ((table < -700) & (table > -np.inf))).any()
        table = np.exp(table) if linear else table
    else:
        linear = not logs and not ((table < _SMALLEST_NORMAL) & (table > 0)).any()
        table = table if linear else logarithm(table)
    rows = np.empty((len(table) + 2, table.shape[1]))
    rows[:-2] = table
    rows[-2], rows[-1] = (1.0, 0.0) if linear else (0.0, -np.inf)
    return Scorer((_pick if len(rows) <= LANES else _look_up).address, rows, linear)


def counting(scorer: Scorer) -> Scorer:
    """Make a table's scorer add up the posterior weight of each of the table's entries, as its statistics."""
    return scorer._replace(accumulate=_count.address)


@Callback
def _copy(_: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    for step in range(steps):
        present, valid = splat(0.0), splat(0.0)
        for state in range(states):
            value = observed[state * steps + step]
            present, valid = present + where(value == value, 1.0, 0.0), valid + where(value < math.inf, 1.0, 0.0)
        otherwise = where(present == 0.0, 0.0, -math.inf)
        for state in range(states):
            scores[step * states + state] = where(valid == states, observed[state * steps + step], otherwise)


def precomputed_scorer() -> Scorer:
    """The scorer of data whose channels are the states' log-likelihoods. A row of NaN is missing."""
    return Scorer(_copy.address, NO_FLOATS)
