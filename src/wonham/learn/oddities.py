"""Stretches of long data that no state describes. A rare regime is too small a share of the rows to draw a state."""

from functools import partial
from typing import NamedTuple

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.data import Data
from wonham.data.excerpt import cut
from wonham.data.joining import joined, rows_of
from wonham.data.partitioned import Partitioned
from wonham.learn.clusters import Views
from wonham.partitions.inference import Rows, Solved
from wonham.process import Process

_BLOCK = 128  # rows
_FEWEST_BLOCKS = 32
_ODD = 6.5  # standard deviations among the blocks; chance gives under 6 in a billion rows
_ROWS_AT_ONCE = 2**16
_MOST_FETCHED = 4


class Oddity(NamedTuple):
    size: float  # in standard deviations
    rows: slice


def oddest(features: FloatArray, states: IntArray) -> Oddity | None:
    """The block of rows whose departures from their states' means are the most unusual, in their sum or their size."""
    blocks, found = len(states) // _BLOCK, None
    if blocks < _FEWEST_BLOCKS:
        return None
    counts = np.maximum(np.bincount(states), 1)
    for column in features.T:
        departures = column - (np.bincount(states, column) / counts)[states]
        departures /= np.sqrt(np.bincount(states, departures**2) / counts + 1e-300)[states]
        for measure in (departures, np.sqrt(np.abs(departures))):
            means = measure[: blocks * _BLOCK].reshape(blocks, _BLOCK).mean(axis=1)
            distances = np.abs(means - np.median(means))
            spread = max(1.48 * float(np.median(distances)), float(measure.std()) / _BLOCK**0.5, 1e-9)
            at = int(distances.argmax())
            if (size := distances[at] / spread) > (found.size if found else _ODD):
                found = Oddity(size, slice(at * _BLOCK, (at + 1) * _BLOCK))
    return found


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
    """The oddest stretch of a partition, if any, which ends where its sequence does, if not before."""
    part, own, found = path.part, path.part.own, []
    for start in range(0, len(path.stored), _ROWS_AT_ONCE):
        states = path.stored[start : start + _ROWS_AT_ONCE]
        if len(states) < _FEWEST_BLOCKS * _BLOCK:
            break
        places = np.arange(len(states)) + start
        places = places + own.start if isinstance(own, slice) else own[places]
        lengths = np.diff(np.searchsorted(places, part.offsets))
        fragment = cut(rows_of(part, places), lengths).replaced(is_fragment=True)
        features = process.emission.features(process.emission.training(fragment))
        if oddity := oddest(Views(features).levels, states):
            first = places[oddity.rows.start]
            stop = part.offsets[np.searchsorted(part.offsets, first, "right")]
            found.append((oddity.size, rows_of(part, np.arange(first, min(stop, first + 2 * _BLOCK)))))
    return sorted(found, key=lambda pair: -pair[0])[:1]
