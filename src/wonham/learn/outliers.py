"""Outlying segments: stretches of long data that no state describes, and that are too short to attract a state."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data, Partitioned, concatenate_rows
from wonham.emissions import compress_outliers
from wonham.inference import Process, Rows, Solved

_WIDTHS = 2, 4, 8, 16, 32, 64, 128, 256  # of the windows, in rows
FEWEST_ROWS = 1024
_USUAL = 64  # the window of this rank measures what chance gives
_THRESHOLD = 11.0  # nats beyond that window; by chance the first is 5 beyond it, and more with more channels
_MOST_DISCRETE = 100  # distinct values
_ROWS_AT_ONCE = 2**15
_MOST_FETCHED, _AROUND = 16, 256  # stretches, and their rows on either side


class OutlyingSegment(NamedTuple):
    size: float  # in nats
    first: int  # row of the most outlying window
    rows: IntArray  # of that window, and of the others that stand out nearly as much


def most_outlying(features: FloatArray, states: IntArray) -> OutlyingSegment | None:
    """Find the windows of rows that would gain the most from a Gaussian fitted to them, in place of their states'."""
    if len(states) < FEWEST_ROWS or not features.size:
        return None
    features = compress_outliers(features)
    found, by_width = None, list(_gains(features[:, 0], states))
    for column in features.T[1:]:
        for total, gains in zip(by_width, _gains(column, states), strict=True):
            total += gains
    threshold = _THRESHOLD + 3 * math.log(features.shape[1])
    for width, gains in zip(_WIDTHS, by_width, strict=True):
        excess, stride = gains - _by_chance(gains, width), max(2, width // 2)
        if (size := float(excess.max())) > (found.size if found else threshold):
            firsts = stride * np.flatnonzero(excess > size / 3)
            found = OutlyingSegment(size, stride * int(excess.argmax()), (firsts[:, None] + np.arange(width)).ravel())
    return found


def _by_chance(gains: FloatArray, width: int) -> float:
    """Return the gain that `_USUAL` windows reach. The widest use their median, which a long regime leaves alone."""
    rank = len(gains) // 2 if width == _WIDTHS[-1] else min(_USUAL, len(gains) // 4)
    return max(float(np.partition(gains, -rank)[-rank]), 0.0) + math.log(max(1.0, rank / _USUAL))


def _gains(column: FloatArray, states: IntArray) -> Iterator[FloatArray]:
    """Yield the gain of each window, a width at a time. Windows of more than two rows overlap by half."""
    sums, usual = _sums_of_pairs(column, states)
    for width in _WIDTHS:
        if width > 2:
            halves = sums if width == 4 else sums[:, ::2]
            sums = halves[:, :-1] + halves[:, 1:]
        (counts, firsts, seconds, deviances), rows = sums, np.maximum(sums[0], 1)
        # A few rows always lie close together, so it takes many to show a small variance.
        variance = np.maximum(seconds / rows - (firsts / rows) ** 2, 0.0) + usual / (rows * rows * rows)
        yield (deviances - counts * (1 + np.log(variance))) / 2


def _sums_of_pairs(column: FloatArray, states: IntArray) -> tuple[FloatArray, float]:
    """Sum the counts, values, squares and deviances of each pair of rows. Also return the usual variance in a state."""
    present = column == column
    values = np.where(present, column - np.nansum(column) / max(present.sum(), 1), 0.0)
    counts, rounding = np.maximum(np.bincount(states, present), 1), _rounding(values, values[present])
    squares = present * ((values - (np.bincount(states, values) / counts)[states]) ** 2 + rounding)
    usual = squares.sum() / counts.sum() + 1e-12 * values.var() + 1e-280
    variances = np.bincount(states, squares) / counts + 1e-12 * usual
    sums = np.empty((4, len(column) // 2))
    sums[0], sums[1] = _pairs(present), _pairs(values)
    sums[2] = _pairs(values**2) + _pairs(present * rounding)
    sums[3] = _pairs(squares / variances[states]) + _pairs(present * np.log(variances)[states])
    return sums, usual


def _pairs(terms: Array) -> FloatArray:
    return np.add(terms[:-1:2], terms[1::2], dtype=np.float64)


def _rounding(values: FloatArray, known: FloatArray) -> FloatArray | float:
    """Return each value's variance as a rounded number. Without it, any run of one symbol would stand out."""
    if not len(known):
        return 0.0
    distinct = np.unique(np.append(known[:: 1 + len(known) // FEWEST_ROWS], [known.min(), known.max()]))
    return np.interp(values, distinct, np.gradient(distinct) ** 2 / 12) if 1 < len(distinct) <= _MOST_DISCRETE else 0.0


def sample_with_outlying_segments(process: Process, data: Partitioned) -> Data | None:
    """Return the partitions' most outlying segments followed by their sample, or None if nothing stands out."""
    sample, executor = data.survey.sample, data.executor
    if sample.n_rows == data.n_rows:
        return None
    paths = Solved(process, data, "path").rows()
    found: list[tuple[float, Data]] = []
    for segments in executor.gather([executor.defer(partial(_outlying_rows, process), path) for path in paths]):
        found = sorted([*found, *segments], key=lambda pair: -pair[0])[:_MOST_FETCHED]
    if not found:
        return None
    stretches = [rows for _, rows in found]
    sample = process.observed(sample)
    weights = None if sample.weights is None else np.append([sample.weights.mean()] * len(found), sample.weights)
    lengths = np.append([stretch.n_rows for stretch in stretches], sample.lengths)
    return concatenate_rows([*stretches, sample]).cut(lengths).replaced(weights=weights, moments=sample.moments)


def _outlying_rows(process: Process, path: Rows) -> list[tuple[float, Data]]:
    """Return the most outlying segments of a partition, each with its size."""
    part, counted, found = path.part, path.part.interior, []
    bounds = np.linspace(0, len(path.stored), 2 + len(path.stored) // _ROWS_AT_ONCE).astype(np.int64)
    for start, stop in pairwise(bounds) if len(path.stored) >= FEWEST_ROWS else ():
        states, places = path.stored[start:stop], np.arange(start, stop)
        places = places + counted.start if isinstance(counted, slice) else counted[places]
        if segment := most_outlying(_features(process, part, places), states):
            # A regime that fills most of these rows makes the others look outlying, and it has the middle one.
            centres = [segment.first, len(places) // 2] if len(segment.rows) > 2 * _AROUND else [segment.first]
            found += [(segment.size, _around(part, row)) for row in places[centres]]
    return sorted(found, key=lambda pair: -pair[0])[:_MOST_FETCHED]


def _around(part: Data, row: int) -> Data:
    """Return the rows around one, within its sequence.

    The rows before it show the way into a regime, which would otherwise be only a way to start.
    """
    sequence = np.searchsorted(part.offsets, row, "right") - 1
    begins, ends = part.offsets[sequence : sequence + 2]
    return part.bare_rows(np.arange(max(begins, row - _AROUND), min(ends, row + _AROUND)))


def _features(process: Process, part: Data, rows: IntArray) -> FloatArray:
    fragment = part.bare_rows(rows).cut(np.diff(np.searchsorted(rows, part.offsets))).replaced(is_fragment=True)
    return process.emission.features(process.emission.prepare(fragment))
