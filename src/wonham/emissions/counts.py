"""Counts are scored by looking them up, since they repeat. Any family of counts is then as fast as the simplest.

A table is [code, channel, state], and a code is a small count itself or stands for a large one. The engine's own table
serves one channel. With several, a row's score is the sum of one run of states from each channel, so the kernels here
put states in the lanes of a vector, and transpose.
"""

import math

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.engine import Scorer, counting, table_scorer
from wonham.engine.simd import (
    LANES,
    Callback,
    Floats,
    Ints,
    Vector,
    Vectors,
    across_sum,
    aligned,
    as_vectors,
    inline,
    lane_numbers,
    minimum,
    nearest_count,
    scratch,
    splat,
    store,
    transpose,
    view,
    where,
)

_MOST_ENTRIES = 2**23
_RUN = 64  # how many channels are taken at once


@inline
def _panels(states: int) -> int:
    """The number of vectors that hold one number for each state."""
    return (states + LANES - 1) // LANES


@inline
def _locate(observed: Vectors, steps: int, first: int, count: int, channels: int, codes: int, places: Ints) -> None:
    """Find each lane's place in a panel for `count` channels. After the codes come a missing and an invalid value."""
    for at in range(count):
        code = observed[(first + at) * steps]
        is_code = minimum(nearest_count(code), codes - 1) == code
        row = where(is_code, code, where(code == code, splat(codes + 1), codes))
        store(places, at * LANES, row * channels + (first + at))


@inline
def _add_four(entries: Vectors, places: Ints, count: int, width: int, sums: Vectors) -> None:
    """Add up the first `width` states' entries over `count` channels, for four rows."""
    a = b = c = d = splat(0.0)
    is_kept = lane_numbers() < width
    for at in range(count):
        place = places[at * LANES :]
        a, b = where(is_kept, a + entries[place[0]], 0.0), where(is_kept, b + entries[place[1]], 0.0)
        c, d = where(is_kept, c + entries[place[2]], 0.0), where(is_kept, d + entries[place[3]], 0.0)
    sums[0], sums[1], sums[2], sums[3] = a, b, c, d


@Callback
def _score(table: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    size = len(table) // (LANES * _panels(states))
    places = view(scratch(_RUN), np.int64)
    by_lane, by_state = scratch(LANES), scratch(LANES)
    for step in range(steps):
        for first in range(0, channels, _RUN):
            count = min(_RUN, channels - first)
            _locate(observed[step:], steps, first, count, channels, size // channels - 2, places)
            for panel in range(_panels(states)):
                entries, target = as_vectors(table)[panel * size :], scores[step * states + panel * LANES :]
                for lane in range(0, LANES, 4):
                    if states > LANES // 2:
                        _add_four(entries, places[lane:], count, LANES, by_lane[lane:])
                    else:  # the compiler then leaves out the upper half of each vector
                        _add_four(entries, places[lane:], count, LANES // 2, by_lane[lane:])
                transpose(by_lane, 1, by_state, 1)
                for state in range(min(LANES, states - panel * LANES)):
                    target[state] = target[state] + by_state[state] if first else by_state[state]


@Callback
def _count(
    table: Floats, observed: Vectors, steps: int, states: int, channels: int, posterior: Vectors, counts: Floats
) -> None:
    size = len(table) // (LANES * _panels(states))
    places = view(scratch(_RUN), np.int64)
    by_lane, by_state = scratch(LANES), scratch(LANES)
    for step in range(steps):
        for first in range(0, channels, _RUN):
            count = min(_RUN, channels - first)
            _locate(observed[step:], steps, first, count, channels, size // channels - 2, places)
            for panel in range(_panels(states)):
                entries, source = as_vectors(counts)[panel * size :], posterior[step * states + panel * LANES :]
                for state in range(LANES):
                    by_state[state] = source[state] if panel * LANES + state < states else splat(0.0)
                transpose(by_state, 1, by_lane, 1)
                for lane in range(LANES):
                    weights = by_lane[lane]
                    for at in range(count):
                        entries[places[at * LANES + lane]] += weights


# With two possible codes and few states it is quicker to keep rows in the lanes, and to choose between two entries.


@Callback
def _score_binary(table: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    for step in range(steps):
        base = splat(0.0)
        for channel in range(channels):
            y = observed[channel * steps + step]
            base = where(y == 0.0, base, where(y == 1.0, base, where(y == y, -math.inf, base)))
        for first in range(0, states, 4):
            a = b = c = d = base
            for channel in range(channels):
                y, no = observed[channel * steps + step], table[channel * LANES + first :]
                is_no, is_yes, yes = y == 0.0, y == 1.0, no[channels * LANES :]
                a, b = _add_either(a, is_no, no[0], is_yes, yes[0]), _add_either(b, is_no, no[1], is_yes, yes[1])
                c, d = _add_either(c, is_no, no[2], is_yes, yes[2]), _add_either(d, is_no, no[3], is_yes, yes[3])
            for state in range(first, min(states, first + 4)):
                scores[step * states + state], a, b, c = a, b, c, d


@inline
def _add_either(total: Vector, is_no: Vector, no: float, is_yes: Vector, yes: float) -> Vector:
    total = where(is_no, total + no, total)
    return where(is_yes, total + yes, total)


@Callback
def _count_binary(
    table: Floats, observed: Vectors, steps: int, states: int, channels: int, posterior: Vectors, counts: Floats
) -> None:
    for channel in range(channels):
        for state in range(0, states, 2):
            other = min(state + 1, states - 1)
            no = yes = other_no = other_yes = splat(0.0)
            for step in range(steps):
                y, weights = observed[channel * steps + step], posterior[step * states :]
                is_no, is_yes, weight, other_weight = y == 0.0, y == 1.0, weights[state], weights[other]
                no, other_no = where(is_no, no + weight, no), where(is_no, other_no + other_weight, other_no)
                yes, other_yes = where(is_yes, yes + weight, yes), where(is_yes, other_yes + other_weight, other_yes)
            entry = counts[channel * LANES + state :]
            entry[0] += across_sum(no)
            entry[channels * LANES] += across_sum(yes)
            if other > state:
                entry[1] += across_sum(other_no)
                entry[channels * LANES + 1] += across_sum(other_yes)


def has_room(codes: int, states: int, channels: int) -> bool:
    """Say whether a table of this size is small enough to make."""
    return channels == 1 or (codes + 2) * channels * _panels(states) * LANES <= _MOST_ENTRIES


def lookup_scorer(table: FloatArray, logs: bool) -> Scorer:
    """Make the scorer of a (codes, states, channels) table of log-probabilities. Its statistics are expected counts."""
    codes, states, channels = table.shape
    if channels == 1:
        return counting(table_scorer(table[..., 0], is_log=True, logs=logs))
    panels = aligned(_panels(states) * (codes + 2) * channels).reshape(-1, codes + 2, channels, LANES)
    for panel, first in zip(panels, range(0, states, LANES), strict=True):
        panel[:-2, :, : states - first] = table[:, first : first + LANES].mT
    panels[:, -1] = -math.inf
    if states <= 3 * LANES // 4 and codes >= 2 and table[2:].max(initial=-math.inf) == -math.inf:
        return Scorer(_score_binary.address, panels, False, _count_binary.address)
    return Scorer(_score.address, panels, False, _count.address)


def expected_counts(sums: FloatArray, codes: int, states: int, channels: int) -> FloatArray:
    """Turn the statistics of a `lookup_scorer` into the (codes, states, channels) weight of each entry of its table."""
    if channels == 1:
        return sums.reshape(-1, states, 1)[:codes]
    panels = sums.reshape(_panels(states), -1, channels, LANES)[:, :codes, :, :states]
    return panels.transpose(1, 0, 3, 2).reshape(codes, -1, channels)[:, :states]


def _ranked(values: Array) -> tuple[Array, Array]:
    """Return the distinct values in order, and each value's place among them. Small whole numbers need no sorting."""
    if values.dtype.kind in "iu" and values.max() < 4 * len(values):
        is_present = np.bincount(values := values.astype(np.intp, copy=False)) > 0
        return np.flatnonzero(is_present), (is_present.cumsum() - 1)[values]
    return (distinct := np.unique(values)), distinct.searchsorted(values)


def coded(values: Array, small: int = 0) -> tuple[Array, FloatArray]:
    """Return a code for each of the (rows, channels) values, and the (codes, channels) values that they stand for.

    A value below `small` is its own code, and the distinct larger ones of each channel follow. A channel that has
    fewer codes than another repeats its last value.
    """
    channels = values.shape[1]
    large = np.flatnonzero(values.ravel() >= small)
    if not len(large):
        return values, np.arange(1.0 * small)[:, None].repeat(channels, axis=1)
    numbers, ranks = _ranked(values.take(large))
    pairs, cases = _ranked(large % channels * len(numbers) + ranks)
    owners, ranks = np.divmod(pairs, len(numbers))
    places = small + np.arange(len(pairs)) - owners.searchsorted(owners)
    distinct = np.zeros((places.max() + 1, channels))
    distinct[:small], distinct[places, owners] = np.arange(small)[:, None], numbers[ranks]
    codes = np.array(values, np.int64 if values.dtype.kind != "f" else np.float64, order="C")
    codes.put(large, places[cases])
    return codes, np.maximum.accumulate(distinct)


def compact(codes: Array, count: int) -> Array:
    """Return valid codes below `count` in the smallest type that the engine reads. NaN needs doubles."""
    if codes.dtype.kind == "f" and np.isnan(codes).any():
        return codes.astype(np.float64, copy=False)
    return codes.astype(np.uint8 if count <= 256 else np.int32, copy=False)
