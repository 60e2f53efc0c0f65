"""The forward recursion one row at a time, and on a part of a trellis."""

import copy
import math
from functools import partial

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.chain import NO_FLOATS, Chain, Panels, Varying, parts_of_logs
from wonham.engine.evidence import Evidence
from wonham.engine.job import SerialRoom, serial_room
from wonham.engine.serial.forward import weigh_rows, write_logs
from wonham.engine.serial.products import sum_product
from wonham.engine.serial.rows import panels_at, write_law
from wonham.engine.simd import LANES, LOG_2, Floats, Kernel, aligned, inline, load, scalars, splat
from wonham.engine.tables import Table
from wonham.engine.trellis import Trellis
from wonham.engine.wide import Wide, Wides, narrow_all, narrow_fading, times, widen

_FIRST = np.zeros(1, np.int64)


@inline
def _predict(panels: Panels, room: SerialRoom, law: Wides, table: Table | None) -> None:
    narrow_fading(law, len(law), room.plain)
    sum_product(panels_at(panels, table, room, 0, 0, False), law, room.plain, 0.0, room.predicted)


@Kernel
def _look_ahead(panels: Panels, states: int, room: SerialRoom, law: Wides, logs: Floats, table: Table | None) -> None:
    _predict(panels, room, law, table)
    write_logs(room.predicted, 1.0, 0.0, states, room, logs)


@Kernel
def _step(
    panels: Panels,
    states: int,
    room: SerialRoom,
    law: Wides,
    filtered: Floats,
    working: Floats,
    evidence: Evidence,
    table: Table | None,
    row: int,
    moves: bool,
) -> float:
    """Returns log P(row | the rows before). `law` changes only if the row is possible."""
    if moves:
        _predict(panels, room, law, table)
    weigh_rows(evidence, states, room, row, 1)
    for block in range(len(law)):
        if not moves:
            room.predicted[block] = law[block]
        room.weights[block] = Wide(load(room.scores, block * LANES), load(room.exponents, block * LANES))
        room.joint[block] = times(room.predicted[block], room.weights[block])
    top, total = narrow_all(room.joint, len(law), room.plain)
    if not total > 0.0:
        return -math.inf
    for block in range(len(law)):
        mantissa, exponent = room.joint[block]
        law[block] = times(widen(mantissa / total), Wide(splat(1.0), exponent - top))
        room.plain[block] = room.plain[block] * (1.0 / total)
    write_law(evidence, states, scalars(room.plain), filtered, 0)
    if len(working):
        write_logs(room.predicted, 1.0, 0.0, states, room, working)
        write_logs(room.weights, 1.0, 0.0, states, room, working[states:])
    return math.log(total) + top * LOG_2 + room.shifts[0]


class Live:
    """The latest filtered law, with unlimited range, and every argument of the next step made ready beforehand.

    If the chain `varies`, each step takes the matrix into its row as a `Table`, and `chain` only lists the moves.
    """

    def __init__(self, chain: Chain, varies: bool, reported: int, shows_working: bool) -> None:
        self.chain, self._varies = chain, varies
        # [block of states, mantissa or exponent, lane]
        self._law = aligned(2 * len(chain.log_end) // LANES).reshape(-1, 2, LANES)
        self._filtered = np.empty(reported)
        self.working = np.empty(2 * chain.states) if shows_working else NO_FLOATS  # the log prediction, and the scores
        self.start: FloatArray | None = None  # the log prediction for the next row, where that is what the law holds
        self.gained = 0.0
        self._make_room(max(reported, chain.states))
        self.restart(chain.log_initial.ravel())

    def _make_room(self, channels: int) -> None:
        chain, self._channels = self.chain, channels
        panels = chain.serial_sums.forward
        room = serial_room(chain.size._replace(varies=self._varies), panels.bounds[-1], channels, 1, 1)
        self._arguments = panels, chain.states, room, self._law
        step = _step.run_with_all if self._varies else _step.run
        self._step = partial(step, *self._arguments, self._filtered, self.working)

    @property
    def parts(self) -> FloatArray:
        """The mantissas and the exponents: (2, states)."""
        return self._law.swapaxes(0, 1).reshape(2, -1)[:, : self.chain.states].copy()

    def restore(self, parts: FloatArray, start: FloatArray | None = None) -> None:
        whole = np.full((2, self._law.size // 2), [[1.0], [-np.inf]])
        whole[:, : self.chain.states] = parts
        self._law[:], self.start = whole.reshape(2, -1, LANES).swapaxes(0, 1), start

    def restart(self, log_predicted: FloatArray) -> None:
        logs = log_predicted[: self.chain.states].copy()
        mantissas, exponents = parts_of_logs(np.where(logs > -np.inf, logs, 0.0))
        self.restore(np.array([mantissas, np.where(logs > -np.inf, exponents, -np.inf)]), logs)

    def advance(self, evidence: Evidence, table: Table | None, row: int) -> FloatArray | None:
        """The filtered law after a row of the evidence. If the row is impossible, None, and nothing has changed."""
        if evidence.channels > self._channels:
            self._make_room(evidence.channels)
        self.gained = self._step(evidence, table, row, self.start is None)
        if self.gained == -math.inf:
            return None
        self.start, law = None, self._filtered.copy()
        law.setflags(False)  # type: ignore[call-arg]  # a keyword is slower
        return law

    def log_predicted(self, table: Table | None) -> FloatArray:
        """For the next row, padded."""
        logs = np.full(len(self.chain.log_end), -np.inf)
        if self.start is None:
            (_look_ahead.run_with_all if self._varies else _look_ahead.run)(*self._arguments, logs, table)
        else:
            logs[: len(self.start)] = self.start
        return logs


def one_matrix(weights: FloatArray, is_log: bool) -> Table:
    return Table(np.array(weights, np.float64), len(weights), bool(is_log), _FIRST, _FIRST)


def tables_into(chain: Chain, start: int, stop: int) -> list[Table]:
    weights, picks, is_log = chain.matrices(np.arange(start, stop))
    return [one_matrix(weights[pick], is_log) for pick in picks]


def with_matrices(chain: Chain, varying: Varying) -> Chain:
    """The same moves and end, with other weights."""
    if chain.varying is None:
        return Chain(chain.initial, chain.pattern, varying, chain.end, chain.owners)
    twin = copy.copy(chain)
    twin.weights = twin.varying = varying
    return twin


def part_of(trellis: Trellis, starts: IntArray, stops: IntArray, log_initial: FloatArray) -> Trellis:
    """Stretches of rows, each as a sequence that begins with a given prediction and knows the matrix out of its end."""
    chain, evidence, lengths = trellis.chain, trellis.evidence, stops - starts
    offsets = np.append(0, lengths.cumsum())
    if (starts[1:] == stops[:-1]).all():
        rows: slice | IntArray = slice(starts[0], stops[-1])
    else:
        rows = rows_between(starts, stops)
    evidence = evidence._replace(
        values=evidence.values[rows], labels=evidence.labels[rows] if len(evidence.labels) else evidence.labels
    )
    if chain.varying is not None:
        whole, into = chain, np.append(starts[0], rows_between(starts, stops) + 1)
        chain = with_matrices(chain, Varying(len(into), lambda wanted: whole.matrices(into[wanted])))
    return Trellis(chain, evidence, int(offsets[-1]), offsets if len(starts) > 1 else None, log_initial, ends=False)


def rows_between(starts: IntArray, stops: IntArray) -> IntArray:
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)
