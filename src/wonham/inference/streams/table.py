"""The filter over a file that comes in blocks, each of which may carry on any of the sequences before it."""

from contextlib import ExitStack

import numpy as np

from wonham.chains.live_filter import Impossible
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data, Ledger, Plain, common_type, cut, grown, last_rows, preceded
from wonham.emissions import Backlog
from wonham.engine import FORWARD, NO_FLOATS, Chain, Outputs, Trellis, part_of, rows_between, solve, solve_unfinished
from wonham.inference.process import Process, impossible
from wonham.inference.streams.ageing import Ageing
from wonham.inference.streams.carrying import carried_on


class Streams:
    """One row of a table for each sequence, so that a block of any number of them is one pass.

    What follows a sequence's latest row, an end or a matrix that the next row picks, may not be known yet. The table
    then holds the prediction for that row, and the row is run again with the next block.
    """

    def __init__(self, process: Process, ledger: Ledger) -> None:
        self._process, self._going_on, self._ledger = process, carried_on(process), ledger
        self._again = int(process.dynamics.reads_data or process.dynamics.end is not None)
        self._depth = process.emission.lookback + self._again
        self._tails: dict[str, Array] = {}  # [sequence, one of its last rows]
        self._predictions: FloatArray | None = None
        self._settled, self._totals = np.zeros(0), np.zeros(0)  # without the rows to be run again, and with them
        self._cannot_end: dict[int, tuple[Data, int]] = {}
        self._rows, self._backlog = 0, Backlog(process.emission)
        self._ageing: dict[int, Ageing] = {}

    @property
    def totals(self) -> FloatArray:
        """Each sequence's log-likelihood, were it to end here."""
        return self._totals[: len(self._ledger.keys)]

    def filter(self, block: Data) -> FloatArray:
        """A block that is refused leaves the streams as they were."""
        if self._process.dynamics.is_approximate:
            return self._filter_each(block)
        laws = self._take(block, True)
        if self._process.dynamics.end is not None:
            ends = last_rows(block)
            for at, number in enumerate(self._ledger.numbers.tolist()):
                self._cannot_end.pop(number, None)
                if self._totals[number] == -np.inf:
                    self._cannot_end[number] = ends, at
        return laws

    def score(self, block: Data) -> None:
        """Take the block in. An impossible row is no error here."""
        self._take(block, False)

    def finish(self) -> None:
        """Refuse a sequence that cannot end where it does."""
        for ends, row in self._cannot_end.values():
            raise impossible(ends, row, ending=True)

    def _take(self, block: Data, in_full: bool) -> FloatArray:
        """Asked for `in_full`, it returns the block's filtered laws and refuses an impossible row."""
        assert block.earlier is not None
        numbers, states = self._ledger.numbers, len(self._process.states)
        held = np.minimum(block.earlier, self._depth)
        window = self._window(block, held) if self._depth else block
        trellis = self._going_on.trellis(window)
        trellis = trellis._replace(evidence=trellis.evidence._replace(reported=states))
        predictions = self._predictions_for(block, trellis.chain)
        firsts, stops = window.offsets[:-1] + held, window.offsets[1:]
        starts = firsts - np.minimum(held, self._again)

        def run(part: Trellis) -> tuple[FloatArray, FloatArray, Outputs]:
            laws, steps = (np.empty((part.rows, states)), np.empty(part.rows)) if in_full else (NO_FLOATS, NO_FLOATS)
            return *solve_unfinished(part, out := Outputs(filtered=laws, step_log_likelihoods=steps)), out

        gained, following, out = run(part_of(trellis, starts, stops - self._again, predictions[numbers]))
        self._totals[numbers] = settled = self._settled[numbers] + gained
        following = np.where(gained[:, None] > -np.inf, following, predictions[numbers])
        laws, steps = out.filtered, out.step_log_likelihoods
        if self._again:
            last = part_of(trellis, stops - 1, stops, following)
            self._totals[numbers] += solve(FORWARD, last._replace(ends=True), Outputs())
            if in_full:
                ends, out = (stops - 1 - starts).cumsum(), run(last)[2]
                repeated = (ends - (stops - 1 - starts) + np.arange(len(ends)))[starts < firsts]
                laws = np.delete(np.insert(laws, ends, out.filtered, axis=0), repeated, axis=0)
                steps = np.delete(np.insert(steps, ends, out.step_log_likelihoods), repeated)
        if self._totals[numbers].min() == -np.inf:
            self._process.emission.check(window)
        if in_full and len(refused := np.flatnonzero(steps == -np.inf)):
            raise impossible(block, refused[0 if block.order is None else block.order[refused].argmin()])
        self._settled[numbers], predictions[numbers] = settled, following
        if self._depth:
            self._keep(window)
        self._rows += block.n_rows
        return laws

    def _filter_each(self, block: Data) -> FloatArray:
        """A semi-Markov chain's ladders follow a sequence's visits, so each sequence runs alone."""
        assert block.earlier is not None
        numbers, held = self._ledger.numbers, np.minimum(block.earlier, self._depth)
        window = self._window(block, held) if self._depth else block
        trellis, laws = self._process.trellis(window), np.empty((window.n_rows, len(self._process.states)))
        firsts, stops, gained = window.offsets[:-1] + held, window.offsets[1:], []
        with ExitStack() as undoing:
            for number, first, stop in zip(numbers.tolist(), firsts.tolist(), stops.tolist(), strict=True):
                running = self._ageing[number] = self._ageing.get(number) or Ageing(self._process)
                undoing.callback(running.checkpoint())
                try:
                    gained.append(running.extend(trellis, first, stop, laws)[0])
                except Impossible as refusal:
                    self._process.emission.check(window)
                    raise impossible(window, refusal.row) from None
            undoing.pop_all()
        self._totals = grown(self._totals, len(self._ledger.keys), 0.0)
        self._totals[numbers] += gained
        if self._depth:
            self._keep(window)
        return laws[rows_between(firsts, stops)]

    def _window(self, block: Data, held: IntArray) -> Data:
        assert block.earlier is not None
        stops = (self._ledger.numbers + 1) * self._depth
        rows = rows_between(stops - held, stops)
        heads = {name: tails.reshape(-1, *tails.shape[2:])[rows] for name, tails in self._tails.items()}
        window = preceded(block, Plain(**{"values": None} | heads), held, block.earlier)
        window.order = np.insert(self._in_file(block), np.repeat(block.offsets[:-1], held), 0)
        self._backlog.check(window, held)
        return window

    def _keep(self, window: Data) -> None:
        rows = np.maximum(window.offsets[1:, None] + np.arange(-self._depth, 0), window.offsets[:-1, None])
        for name, part in Plain.of(window, rows.ravel())._asdict().items():
            if part is not None:
                part = part.reshape(*rows.shape, *part.shape[1:])
                kept = self._tails.get(name, part[:0])
                kept = grown(kept.astype(common_type(kept, part), copy=False), len(self._ledger.keys), part[0])
                kept[self._ledger.numbers], self._tails[name] = part, kept

    def _predictions_for(self, block: Data, chain: Chain) -> FloatArray:
        """The table, with room for the sequences that begin in this block and with their starts."""
        count, new = len(self._ledger.keys), np.flatnonzero(block.earlier == 0)
        self._settled, self._totals = grown(self._settled, count, 0.0), grown(self._totals, count, 0.0)
        table = np.zeros((0, len(chain.log_end))) if self._predictions is None else self._predictions
        self._predictions = table = grown(table, count, 0.0)
        if len(new) and self._process.dynamics.reads_data:
            firsts = block.offsets[new]
            part = cut(block.subset(firsts, new.tolist()), np.ones(len(new)))
            openings = preceded(part, Plain(None), none := np.zeros(len(new), np.int64), none)
            openings.order = self._in_file(block)[firsts]
            chain = self._process.trellis(openings).chain
        if len(new):
            table[self._ledger.numbers[new]] = chain.log_initial
        return table

    def _in_file(self, block: Data) -> IntArray:
        """Where each row is in the file, for a model that has a matrix for each."""
        return self._rows + (np.arange(block.n_rows) if block.order is None else block.order)
