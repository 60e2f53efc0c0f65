"""The forward pass over data that comes a block at a time.

A `Carry` holds all that passes from one block to the next, and `Carry.filter` takes a block. Streams, long files,
followed feeds and long arrays differ only in where their blocks come from and in how the carry is laid out.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from wonham import engine
from wonham.chains import Impossible, LiveFilter
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data, RawRows, SequenceCarry, common_type, slice_rows, with_capacity, with_earlier_rows
from wonham.emissions import GapCounter
from wonham.engine import NO_FLOATS, Chain, Trellis, rows_between, sub_trellis
from wonham.inference.process import Process, first_given, impossible

_CONVERTED_AT_ONCE = 2**21  # numbers


class Carry:
    """For each sequence: the prediction for its next row, the last rows that the model looks back on, and its total.

    A window is a block with each sequence's remembered rows put in front. Those rows are said to be held.
    """

    def __init__(self, process: Process) -> None:
        self.process, self._backlog = process, GapCounter(process.emission)

    def filter(self, block: Data) -> FloatArray:
        """Take in a block and return its filtered probabilities. A block that is refused changes nothing."""
        window, held = self._window(block)
        self._backlog.check(window, held)
        try:
            probabilities = self._advance(block, window, held)
        except Impossible as refusal:
            self.process.emission.check(window)
            raise impossible(window, refusal.row) from None
        self._remember(block, window)
        return probabilities

    def _window(self, block: Data) -> tuple[Data, IntArray | int]:
        """The block's window, and how many rows of each sequence are held."""
        raise NotImplementedError

    def _advance(self, block: Data, window: Data, held: IntArray | int) -> FloatArray:
        """Move the predictions and the totals on to the end of the block, or raise `Impossible`."""
        raise NotImplementedError

    def _remember(self, block: Data, window: Data) -> None:
        """Keep the rows that the next block will look back on."""
        raise NotImplementedError

    @cached_property
    def _continuing(self) -> Process:
        """The process for rows that follow others. Its start goes unused, so it must not depend on the first row."""
        process, states = self.process, len(self.process.states)
        if not process.dynamics.reads_data or process.start.initial is not None:
            return process
        return process.starting_from(np.full(states, 1 / states))

    def _new_filter(self, chain: Chain, lag: int = 0) -> LiveFilter:
        along = self.process.along
        return self.process.dynamics.live_filter(chain, lambda schedule: along(schedule).chain, lag)

    def _run_filters(
        self, filters: Sequence[LiveFilter], trellis: Trellis, firsts: Sequence[int], stops: Sequence[int]
    ) -> tuple[FloatArray, list[float]]:
        """Run each filter over its rows, or none if any fails. Returns the probabilities and the log-likelihoods."""
        probabilities, gains, undoing = engine.allocate_table(trellis.rows, len(self.process.states)), [], []
        try:
            for live, first, stop in zip(filters, firsts, stops, strict=True):
                undoing.append(live.checkpoint())
                gains.append(live.extend(trellis, first, stop, probabilities))
        except BaseException:
            for undo in undoing:
                undo()
            raise
        return probabilities, gains


class TableCarry(Carry):
    """A carry with one row of a table for each sequence, so that a block of any number of them is one pass.

    The `sequence_carry` says which sequences a block continues; without one, there is a single sequence. A carry that
    `only_scores` returns no probabilities, and gives an impossible sequence a total of minus infinity.

    If the chain reads the data, the matrix out of a sequence's latest row is not known until the next row comes. The
    table then holds the prediction for the latest row itself, and that row is run again with the next block.
    """

    def __init__(
        self, process: Process, sequence_carry: SequenceCarry | None = None, only_scores: bool = False
    ) -> None:
        super().__init__(process)
        self._ledger, self._only_scores = sequence_carry, only_scores
        self._numbers, self._count = np.zeros(1, np.int64), 1  # the block's sequences, and how many have been seen
        self._rerun = int(process.dynamics.reads_data)
        self._depth = process.emission.lookback + self._rerun
        self._tails: dict[str, Array] = {}  # for the values, times, inputs and labels: [sequence, held row]
        self._carries = np.zeros((0, process.emission.carry_size))  # the emission's, at each first held row
        self._predictions: FloatArray | None = None
        self._filters: dict[int, LiveFilter] = {}  # in place of the predictions, for an approximate chain
        self._settled, self._totals = np.zeros(0), np.zeros(0)  # without the rows to be run again, and with them
        self._cannot_end: dict[int, tuple[Data, int]] = {}
        self._rows = 0

    @property
    def totals(self) -> FloatArray:
        """Each sequence's log-likelihood, were it to end here."""
        return self._totals[: self._count]

    def finish(self) -> None:
        """Refuse a sequence that cannot end where it does."""
        for ends, row in self._cannot_end.values():
            raise impossible(ends, row, ending=True)

    def _window(self, block: Data) -> tuple[Data, IntArray]:
        assert block.earlier is not None
        if self._ledger is not None:
            self._numbers, self._count = self._ledger.numbers, len(self._ledger.keys)
        self._settled, self._totals = (
            with_capacity(self._settled, self._count, 0.0),
            with_capacity(self._totals, self._count, 0.0),
        )
        held, stops = np.minimum(block.earlier, self._depth), (self._numbers + 1) * self._depth
        if not self._depth:
            return block, held
        rows = rows_between(stops - held, stops)
        heads = {name: tails.reshape(-1, *tails.shape[2:])[rows] for name, tails in self._tails.items()}
        window = with_earlier_rows(block, RawRows(**{"values": None} | heads), held, block.earlier)
        window.order = np.insert(self._in_file(block), np.repeat(block.offsets[:-1], held), 0)
        if self.process.emission.carry_size:
            self._carries = with_capacity(self._carries, self._count, np.nan)
            window.carry = self._carries[self._numbers]
        return window, held

    def _advance(self, block: Data, window: Data, held: IntArray | int) -> FloatArray:
        trellis, firsts, stops = self._continuing.trellis(window), window.offsets[:-1] + held, window.offsets[1:]
        if self._only_scores or not self.process.dynamics.is_approximate:
            return self._advance_together(block, window, trellis, firsts)
        # An approximate chain is refined to suit each sequence's rows, so each has a filter of its own.
        numbers = self._numbers.tolist()
        self._filters |= {number: self._new_filter(trellis.chain) for number in numbers if number not in self._filters}
        filters = [self._filters[number] for number in numbers]
        probabilities, gains = self._run_filters(filters, trellis, firsts.tolist(), stops.tolist())
        self._totals[numbers] += gains
        return probabilities[rows_between(firsts, stops)]

    def _advance_together(self, block: Data, window: Data, trellis: Trellis, firsts: IntArray) -> FloatArray:
        numbers, states, stops = self._numbers, len(self.process.states), window.offsets[1:]
        trellis = trellis._replace(evidence=trellis.evidence._replace(reported=states))
        predictions = self._predictions_for(block, trellis.chain)
        starts = np.maximum(firsts - self._rerun, window.offsets[:-1])

        def run(part: Trellis, before: FloatArray) -> tuple[FloatArray, ...]:
            """Returns the totals, the next predictions, and the rows' probabilities and log-likelihoods."""
            rows = (NO_FLOATS, NO_FLOATS) if self._only_scores else (np.empty((part.rows, states)), np.empty(part.rows))
            gains, following = engine.advance(part, *rows)
            return before + gains, np.where(gains[:, None] > -np.inf, following, predictions[numbers]), *rows

        # Each last row is run apart if it will be run again, or if the total must allow for an end after it.
        apart = int(self._rerun or self.process.dynamics.end is not None)
        part = sub_trellis(trellis, starts, stops - apart, predictions[numbers])
        settled, following, probabilities, steps = run(part, self._settled[numbers])
        totals = settled
        if apart:
            last = sub_trellis(trellis, stops - 1, stops, following)
            totals = settled + engine.log_likelihoods(last._replace(ends=block.ends))
            *after_last, last_probabilities, last_steps = run(last, settled)
            settled, following = (settled, following) if self._rerun else after_last
            if not self._only_scores:  # Put each last row in its place, and drop the rows that were run again.
                lengths = stops - 1 - starts
                ends = lengths.cumsum()
                repeated = (ends - lengths + np.arange(len(ends)))[starts < firsts]
                probabilities = np.delete(np.insert(probabilities, ends, last_probabilities, axis=0), repeated, axis=0)
                steps = np.delete(np.insert(steps, ends, last_steps), repeated)
        if len(refused := np.flatnonzero(steps == -np.inf)):
            raise Impossible(first_given(window, rows_between(firsts, stops)[refused]))
        if totals.min() == -np.inf:
            self.process.emission.check(window)
        self._settled[numbers], self._totals[numbers], predictions[numbers] = settled, totals, following
        return probabilities

    def _remember(self, block: Data, window: Data) -> None:
        self._rows += block.n_rows
        if self.process.dynamics.end is not None and not self._only_scores:
            ends = block.last_rows()
            for at, number in enumerate(self._numbers.tolist()):
                self._cannot_end.pop(number, None)
                if self._totals[number] == -np.inf:
                    self._cannot_end[number] = ends, at
        if not self._depth:
            return
        rows = np.maximum(window.offsets[1:, None] + np.arange(-self._depth, 0), window.offsets[:-1, None])
        if self.process.emission.carry_size:
            self._carries[self._numbers] = self.process.emission.carry_at(window, rows[:, 0])
        for name, part in RawRows.of(window, rows.ravel())._asdict().items():
            if part is not None:
                part = part.reshape(*rows.shape, *part.shape[1:])
                kept = self._tails.get(name, part[:0])
                kept = with_capacity(kept.astype(common_type(kept, part), copy=False), self._count, part[0])
                kept[self._numbers], self._tails[name] = part, kept

    def _predictions_for(self, block: Data, chain: Chain) -> FloatArray:
        """The table of log predictions, with a row added for each sequence that begins in this block."""
        new = np.flatnonzero(block.earlier == 0)
        table = np.zeros((0, len(chain.log_end))) if self._predictions is None else self._predictions
        self._predictions = table = with_capacity(table, self._count, 0.0)
        if len(new) and self.process.dynamics.reads_data:  # A sequence's start may depend on its first row.
            firsts, none = block.offsets[new], np.zeros(len(new), np.int64)
            first_rows = with_earlier_rows(block.subset(firsts, new.tolist(), none + 1), RawRows(None), none, none)
            first_rows.order = self._in_file(block)[firsts]
            chain = self.process.trellis(first_rows).chain
        if len(new):
            table[self._numbers[new]] = chain.log_initial
        return table

    def _in_file(self, block: Data) -> IntArray:
        """The position of each row among all so far, for a model that has a matrix for each."""
        return self._rows + (np.arange(block.n_rows) if block.order is None else block.order)


def log_likelihoods(process: Process, data: Data) -> FloatArray:
    """Each sequence's log-likelihood. Values that must be converted are taken in blocks, so memory stays bounded."""
    if len(data.values) * process.row_size <= _CONVERTED_AT_ONCE or not process.is_memoryless or data.ended is not None:
        return engine.log_likelihoods(process.trellis(data))
    if process.emission.reads_in_place(data) and not data.has_labels:
        return engine.log_likelihoods(process.trellis(data))
    rows, totals, offsets = max(1, _CONVERTED_AT_ONCE // process.row_size), np.zeros(data.n_sequences), data.offsets
    first = 0
    while first < data.n_sequences:
        # Take as many whole sequences as fit in a block, or else the one that does not.
        stop = max(first + 1, int(np.searchsorted(offsets, offsets[first] + rows, "right")) - 1)
        start, end = int(offsets[first]), int(offsets[stop])
        if end - start <= rows:
            trellis = process.trellis(slice_rows(data, start, end))
            totals[first:stop] = engine.log_likelihoods(trellis._replace(offsets=offsets[first : stop + 1] - start))
        else:
            carry = TableCarry(process, only_scores=True)
            for row in range(start, end, rows):
                block = slice_rows(data, row, min(row + rows, end))
                block.earlier = np.array([row - start])
                carry.filter(block)
            totals[first:stop] = carry.totals
        first = stop
    return totals
