"""The forward recursion one row at a time, for streams."""

import math
from functools import partial

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.engine.arguments import SerialWorkspace, serial_workspace
from wonham.engine.chain import NO_FLOATS, Chain, Panels, parts_of_logs
from wonham.engine.evidence import Evidence
from wonham.engine.matrix_table import MatrixTable
from wonham.engine.serial.forward import likelihood_rows, write_logs, write_probabilities
from wonham.engine.serial.products import panels_at, sum_product
from wonham.engine.silent_passes import clear_silent
from wonham.engine.simd import LANES, LOG_2, Floats, Kernel, aligned, inline, load, scalars, splat
from wonham.engine.wide import Wide, Wides, narrow_all, narrow_lazily, times, widen

_FIRST = np.zeros(1, np.int64)


@inline
def _predict(panels: Panels, work: SerialWorkspace, current: Wides, table: MatrixTable | None) -> None:
    """work.predicted = current @ A"""
    narrow_lazily(current, len(current), work.plain)
    sum_product(panels_at(panels, table, work, 0, 0, False), current, work.plain, 0.0, work.predicted)
    clear_silent(panels, current)


@Kernel
def _log_prediction(
    panels: Panels, states: int, work: SerialWorkspace, current: Wides, logs: Floats, table: MatrixTable | None
) -> None:
    _predict(panels, work, current, table)
    write_logs(work.predicted, 1.0, 0.0, states, work, logs)


@Kernel
def _step(
    panels: Panels,
    states: int,
    work: SerialWorkspace,
    current: Wides,
    filtered: Floats,
    working: Floats,
    evidence: Evidence,
    table: MatrixTable | None,
    row: int,
    moves: bool,
) -> float:
    """Take in one row and return log P(row | the rows before). `current` changes only if the row is possible."""
    if moves:
        _predict(panels, work, current, table)
    likelihood_rows(evidence, states, work, row, 1)
    for block in range(len(current)):
        if not moves:
            work.predicted[block] = current[block]
        work.weights[block] = Wide(load(work.scores, block * LANES), load(work.exponents, block * LANES))
        work.joint[block] = times(work.predicted[block], work.weights[block])
    top, total = narrow_all(work.joint, len(current), work.plain)
    if not total > 0.0:
        return -math.inf
    for block in range(len(current)):
        mantissa, exponent = work.joint[block]
        current[block] = times(widen(mantissa / total), Wide(splat(1.0), exponent - top))
        work.plain[block] = work.plain[block] * (1.0 / total)
    write_probabilities(evidence, states, scalars(work.plain), filtered, 0)
    if len(working):
        write_logs(work.predicted, 1.0, 0.0, states, work, working)
        write_logs(work.weights, 1.0, 0.0, states, work, working[states:])
    return math.log(total) + top * LOG_2 + work.shifts[0]


class RowFilter:
    """A filter that takes one row at a time, with every argument of its kernel made ready beforehand.

    It holds the latest filtered probabilities with unlimited range or, after `restart`, a prediction. If the chain
    `varies`, each step is passed the matrix into its row, and `chain` only lists the moves.
    """

    def __init__(self, chain: Chain, varies: bool, reported: int, shows_working: bool) -> None:
        self.chain, self._varies = chain, varies
        # [block of states, mantissa or exponent, lane]
        self._current = aligned(2 * len(chain.log_end) // LANES).reshape(-1, 2, LANES)
        self._filtered = np.empty(reported)
        # What a smoother needs of the last row: its log prediction, followed by its scores.
        self.working = np.empty(2 * chain.states) if shows_working else NO_FLOATS
        self.start: FloatArray | None = None  # the next row's log prediction, until a row has been taken in
        self.gained = 0.0  # the last row's log-likelihood
        self._allocate(max(reported, chain.states))
        self.restart(chain.log_initial.ravel())

    def _allocate(self, channels: int) -> None:
        chain, self._channels = self.chain, channels
        panels = chain.serial_sums.forward
        work = serial_workspace(chain.size._replace(varies=self._varies), panels.bounds[-1], channels, 1, 1)
        self._arguments = panels, chain.states, work, self._current
        step = _step.run_with_all if self._varies else _step.run
        self._step = partial(step, *self._arguments, self._filtered, self.working)

    @property
    def parts(self) -> FloatArray:
        """What the filter holds, as mantissas and exponents of shape (2, states)."""
        return self._current.swapaxes(0, 1).reshape(2, -1)[:, : self.chain.states].copy()

    def restore(self, parts: FloatArray, start: FloatArray | None = None) -> None:
        """Go back to the `parts` of an earlier moment."""
        whole = np.full((2, self._current.size // 2), [[1.0], [-np.inf]])
        whole[:, : self.chain.states] = parts
        self._current[:], self.start = whole.reshape(2, -1, LANES).swapaxes(0, 1), start

    def restart(self, log_predicted: FloatArray) -> None:
        """Go on from a log prediction for the next row."""
        logs = log_predicted[: self.chain.states].copy()
        mantissas, exponents = parts_of_logs(np.where(logs > -np.inf, logs, 0.0))
        self.restore(np.array([mantissas, np.where(logs > -np.inf, exponents, -np.inf)]), logs)

    def advance(self, evidence: Evidence, table: MatrixTable | None, row: int) -> FloatArray | None:
        """Take in a row and return the filtered probabilities. An impossible row gives None and changes nothing."""
        if evidence.width > self._channels:
            self._allocate(evidence.width)
        self.gained = self._step(evidence, table, row, self.start is None)
        if self.gained == -math.inf:
            return None
        self.start, filtered = None, self._filtered.copy()
        filtered.setflags(False)  # type: ignore[call-arg]  # a keyword is slower
        return filtered

    def log_predicted(self, table: MatrixTable | None) -> FloatArray:
        """The log prediction for the next row, padded to whole vectors."""
        logs = np.full(len(self.chain.log_end), -np.inf)
        if self.start is None:
            (_log_prediction.run_with_all if self._varies else _log_prediction.run)(*self._arguments, logs, table)
        else:
            logs[: len(self.start)] = self.start
        return logs


def one_matrix(weights: FloatArray, is_log: bool) -> MatrixTable:
    """The table of a single matrix, from the weight of each move."""
    return MatrixTable(np.array(weights, np.float64), len(weights), bool(is_log), _FIRST, _FIRST)


def tables_into(chain: Chain, start: int, stop: int) -> list[MatrixTable]:
    """A table of one matrix for each row from `start` up to `stop`: the matrix into that row."""
    weights, picks, is_log = chain.matrices(np.arange(start, stop))
    return [one_matrix(weights[pick], is_log) for pick in picks]
