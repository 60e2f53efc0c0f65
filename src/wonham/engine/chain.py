"""A chain's matrix, start and end, packed for the kernels."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from wonham.arrays import FloatArray
from wonham.engine.limits import FLOOR, TRUSTED
from wonham.engine.simd import LANES, Floats, Ints, Vectors
from wonham.engine.wide import Wides, widened

# How many target states the lanes' product works on at once.
BLOCK = 4

NO_FLOATS = np.empty(0)
NO_INTS = np.empty(0, np.int64)


class Panels(NamedTuple):
    """A matrix cut into panels of a few columns. A panel lists only the rows that are not all zero in it.

    Recursions touch the matrix through this alone, so their cost follows its non-zeros.
    """

    bounds: Ints  # panel p owns the entries from bounds[p] up to bounds[p + 1]
    sources: Ints  # the row of each entry
    weights: Floats  # the panel's columns in that row, floored; or their logarithms
    exact: Wides = NO_FLOATS  # the same with unlimited range, for the serial engine
    trusted: Vectors = NO_FLOATS  # the least sum that needs no second look, for each column


class Links(NamedTuple):
    """All that one kernel needs of a chain."""

    states: int
    log_initial: Floats  # padded to whole vectors
    log_end: Floats
    forward: Panels
    backward: Panels  # of the transpose
    log_into: Floats = NO_FLOATS  # log_into[j, i] is the log weight from i into j; j = states stands for the end


def padded(states: int, width: int = LANES) -> int:
    return -(-states // width) * width


def logarithm(weights: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore"):
        return np.log(weights)


def padded_logs(weights: FloatArray) -> FloatArray:
    logs = np.full(padded(len(weights)), -np.inf)
    logs[: len(weights)] = logarithm(weights)
    return logs


def _cut(matrix: FloatArray, width: int) -> Panels:
    states = len(matrix)
    columns = np.zeros((states, padded(states, width)))
    columns[:, :states] = matrix
    by_panel = columns.reshape(states, -1, width).swapaxes(0, 1)
    panel, sources = np.nonzero(by_panel.any(axis=2))
    bounds = np.searchsorted(panel, np.arange(len(by_panel) + 1))
    return Panels(bounds, np.ascontiguousarray(sources), by_panel[panel, sources])


def _floored(panels: Panels) -> Panels:
    return panels._replace(weights=np.where(panels.weights > 0, np.maximum(panels.weights, FLOOR), 0.0))


def _with_range(matrix: FloatArray) -> Panels:
    panels = _cut(matrix, LANES)
    trusted = np.zeros(padded(len(matrix)))
    trusted[: len(matrix)] = TRUSTED * matrix.any(axis=0)
    return _floored(panels)._replace(exact=widened(panels.weights), trusted=trusted)


class Chain:
    """Non-negative weights to start in, move between and end in each state. Nothing needs to sum to 1."""

    def __init__(self, initial: FloatArray, matrix: FloatArray, end: FloatArray | None = None) -> None:
        self.states = len(matrix)
        self.initial = initial
        self.matrix = matrix
        self.end = np.ones(self.states) if end is None else end

    def reversed(self) -> "Chain":
        return Chain(self.end, self.matrix.T, self.initial)

    def _links(self, forward: Panels, backward: Panels) -> Links:
        return Links(self.states, padded_logs(self.initial), padded_logs(self.end), forward, backward)

    def _best_links(self, width: int) -> Links:
        panels = _cut(self.matrix, width)
        panels = panels._replace(weights=logarithm(panels.weights))
        return self._links(panels, panels)._replace(log_into=self.log_into)

    @cached_property
    def log_into(self) -> FloatArray:
        return np.ascontiguousarray(logarithm(np.vstack([self.matrix.T, self.end])))

    @cached_property
    def lane_sums(self) -> Links:
        return self._links(_floored(_cut(self.matrix, BLOCK)), _floored(_cut(self.matrix.T, BLOCK)))

    @cached_property
    def serial_sums(self) -> Links:
        return self._links(_with_range(self.matrix), _with_range(self.matrix.T))

    @cached_property
    def lane_maxima(self) -> Links:
        return self._best_links(BLOCK)

    @cached_property
    def serial_maxima(self) -> Links:
        return self._best_links(LANES)
