"""Stretches of long data that no state describes. A rare regime is too small a share of the rows to draw a state."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.data import Data
from wonham.data.excerpt import cut
from wonham.data.joining import joined, rows_of
from wonham.data.partitioned import Partitioned
from wonham.partitions.inference import Rows, Solved
from wonham.process import Process

_WIDTHS = 2, 4, 8, 16, 32, 64, 128, 256  # of the windows, in rows
_FEWEST_ROWS = 1024
_USUAL = 64  # a window that has this many odder ones is the measure of what chance gives
_ODD = 11.0  # nats beyond that window; by chance the oddest of all is 5 beyond it, and more with more channels
_MOST_DISCRETE = 100  # distinct values
_ROWS_AT_ONCE = 2**16
_MOST_FETCHED, _AROUND = 16, 256  # stretches, and their rows on either side


class Oddity(NamedTuple):
    size: float  # in nats
    first: int  # row of the oddest window
    rows: IntArray  # of that and of the others that are nearly as odd


def oddest(features: FloatArray, states: IntArray) -> Oddity | None:
    """The windows of rows that would gain the most from a Gaussian of their own, in place of their states'."""
    if len(states) < _FEWEST_ROWS or not features.size:
        return None
    found, by_width = None, list(_gains(features[:, 0], states))
    for column in features.T[1:]:
        for total, gains in zip(by_width, _gains(column, states), strict=True):
            total += gains
    odd = _ODD + 3 * math.log(features.shape[1])
    for width, gains in zip(_WIDTHS, by_width, strict=True):
        rank, stride = min(_USUAL, len(gains) // 4 + 1), width // 2
        excess = gains - max(np.partition(gains, -rank)[-rank], 0.0)
        if (size := float(excess.max())) > (found.size if found else odd):
            firsts = stride * np.flatnonzero(excess > size / 3)
            found = Oddity(size, stride * int(excess.argmax()), (firsts[:, None] + np.arange(width)).ravel())
    return found


def _gains(column: FloatArray, states: IntArray) -> Iterator[FloatArray]:
    """For each width, the gain of each window. They overlap by half."""
    halves, usual = _terms(column, states)
    for _ in _WIDTHS:
        sums = halves[:, :-1] + halves[:, 1:]
        halves = sums[:, ::2]
        (counts, firsts, seconds, deviances), rows = sums, np.maximum(sums[0], 1)
        # A few rows always lie close together, so it takes many to show a small variance.
        own = np.maximum(seconds / rows - (firsts / rows) ** 2, 0.0) + usual / (rows * rows * rows)
        yield (deviances - counts * (1 + np.log(own))) / 2


def _terms(column: FloatArray, states: IntArray) -> tuple[FloatArray, float]:
    """Each row's count, value, square and deviance in its state; and the usual variance within a state."""
    present = column == column
    values = np.where(present, column - np.nansum(column) / max(present.sum(), 1), 0.0)
    counts, rounding = np.maximum(np.bincount(states, present), 1), _rounding(values, values[present])
    squares = present * ((values - (np.bincount(states, values) / counts)[states]) ** 2 + rounding)
    usual = squares.sum() / counts.sum() + 1e-12 * values.var() + 1e-280
    variances = np.bincount(states, squares) / counts + 1e-12 * usual
    deviances = squares / variances[states] + present * np.log(variances)[states]
    return np.array([present, values, values**2 + present * rounding, deviances]), usual


def _rounding(values: FloatArray, known: FloatArray) -> FloatArray | float:
    """Each value's variance, if it stands for all that round to it. Without it a run of one symbol would be odd."""
    if not len(known):
        return 0.0
    distinct = np.unique(np.append(known[:: 1 + len(known) // _FEWEST_ROWS], [known.min(), known.max()]))
    return np.interp(values, distinct, np.gradient(distinct) ** 2 / 12) if 1 < len(distinct) <= _MOST_DISCRETE else 0.0


def sample_with_oddities(process: Process, data: Partitioned) -> Data | None:
    """The data's oddest stretches and then its sample, or None if nothing is odd."""
    sample, executor = data.survey.sample, data.executor
    if sample.n_rows == data.n_rows:
        return None
    paths = Solved(process, data, "path").rows()
    found: list[tuple[float, Data]] = []
    for own in executor.gather([executor.defer(partial(_oddest_rows, process), path) for path in paths]):
        found = sorted([*found, *own], key=lambda pair: -pair[0])[:_MOST_FETCHED]
    if not found:
        return None
    stretches = [rows for _, rows in found]
    sample = process.observed(sample)
    weights = None if sample.weights is None else np.append([sample.weights.mean()] * len(found), sample.weights)
    lengths = np.append([stretch.n_rows for stretch in stretches], sample.lengths)
    return cut(joined([*stretches, sample]), lengths).replaced(weights=weights, moments=sample.moments)


def _oddest_rows(process: Process, path: Rows) -> list[tuple[float, Data]]:
    """The oddest stretches of a partition. None goes past the end of its sequence."""
    part, own, found = path.part, path.part.own, []
    for start in range(0, len(path.stored), _ROWS_AT_ONCE):
        states = path.stored[start : start + _ROWS_AT_ONCE]
        if len(states) < _FEWEST_ROWS:
            break
        places = np.arange(len(states)) + start
        places = places + own.start if isinstance(own, slice) else own[places]
        lengths = np.diff(np.searchsorted(places, part.offsets))
        fragment = cut(rows_of(part, places), lengths).replaced(is_fragment=True)
        features = process.emission.features(process.emission.training(fragment))
        if oddity := oddest(features, states):
            first = places[oddity.first]
            begins, ends = part.offsets[np.searchsorted(part.offsets, first, "right") - 1 :][:2]
            # The rows before it show the way into the regime, which would otherwise be only a way to start.
            rows = np.arange(max(begins, first - _AROUND), min(ends, first + _AROUND))
            found.append((oddity.size, rows_of(part, rows)))
    return sorted(found, key=lambda pair: -pair[0])[:_MOST_FETCHED]
