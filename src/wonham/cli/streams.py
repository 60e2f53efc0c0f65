"""The filter over a file that comes in blocks, each of which may carry on any of the sequences before it."""

import numpy as np

from wonham.arrays import FloatArray
from wonham.data import Data
from wonham.data.ledger import Ledger, grown
from wonham.engine.chain import NO_FLOATS, padded_logs
from wonham.engine.cutting import new_seams
from wonham.engine.job import NO_SEAM, Outputs, Pieces
from wonham.engine.runner import run_pieces
from wonham.engine.trellis import FORWARD
from wonham.errors import DataError
from wonham.model import HMM
from wonham.stream import Stream

_LONGEST_PIECE = 2**15


def carries_over(model: HMM) -> bool:
    """Whether blocks give the answers of the whole file."""
    return model.end is None or _is_memoryless(model)


def streams_for(model: HMM, block: Data, ledger: Ledger) -> "Streams":
    in_bulk = _is_memoryless(model) and (block.origin.has_ids or model.end is not None)
    return (StreamTable if in_bulk else Streams)(model, ledger)


def _is_memoryless(model: HMM) -> bool:
    """Whether the predicted law is all that a sequence passes on to its next row."""
    return model._process.is_memoryless and model._process.chain.owners is None


class Streams:
    """A stream for each sequence."""

    def __init__(self, model: HMM, ledger: Ledger) -> None:
        self.model, self.ledger = model, ledger
        self._streams: list[Stream] = []
        self._totals = np.zeros(0)

    @property
    def totals(self) -> FloatArray:
        """Each sequence's log-likelihood, were it to end here."""
        return self._totals[: len(self.ledger.keys)]

    def filter(self, block: Data) -> FloatArray:
        self._make_room()
        return np.concatenate([self._extend(block[at], number) for at, number in enumerate(self.ledger.numbers)])

    def score(self, block: Data) -> None:
        """Take the block in. An impossible row is no error here."""
        self._make_room()
        for at, number in enumerate(self.ledger.numbers):
            try:
                self._extend(block[at], number)
            except DataError:
                self.model.log_likelihood(block[at])  # raises for a value that is wrong rather than impossible
                self._totals[number] = -np.inf

    def finish(self) -> None:
        """Refuse a sequence that cannot end where it does."""

    def _make_room(self) -> None:
        self._totals = grown(self._totals, len(self.ledger.keys), 0.0)
        self._streams += [self.model.stream() for _ in range(len(self._streams), len(self.ledger.keys))]

    def _extend(self, rows: Data, number: int) -> FloatArray:
        laws = self._streams[number].extend(rows)
        if self._totals[number] > -np.inf:
            self._totals[number] = self._streams[number].log_likelihood
        return laws


class StreamTable(Streams):
    """The same with one row of a table for each sequence, so that a block of any number of them is one pass."""

    def __init__(self, model: HMM, ledger: Ledger) -> None:
        super().__init__(model, ledger)
        self._start = padded_logs(model.initial)
        self._predictions = np.zeros((0, len(self._start)))
        self._unended = np.zeros(0)  # the totals without the chance of ending
        self._cannot_end: dict[int, tuple[Data, int]] = {}

    def filter(self, block: Data) -> FloatArray:
        laws, steps = np.empty((block.n_rows, len(self.model.states))), np.empty(block.n_rows)
        self.score(block, laws, steps)
        if len(impossible := np.flatnonzero(steps == -np.inf)):
            row = impossible[0 if block.order is None else block.order[impossible].argmin()]
            reason = f"no state that the chain can be in by then{', and that its label allows,' * block.has_labels}"
            raise _impossible(block, row, f"{reason} emits it")
        if self.model.end is not None:
            self._note_endings(block)
        return laws

    def score(self, block: Data, laws: FloatArray = NO_FLOATS, steps: FloatArray = NO_FLOATS) -> None:
        numbers, count = self.ledger.numbers, len(self.ledger.keys)
        self._predictions = grown(self._predictions, count, self._start)
        self._totals, self._unended = grown(self._totals, count, 0.0), grown(self._unended, count, 0.0)
        if self.model.end is not None:
            self._totals[numbers] = self._unended[numbers] + self._run(block, Outputs(), ending=True)[0]
        gained, self._predictions[numbers] = self._run(block, Outputs(filtered=laws, step_log_likelihoods=steps))
        self._unended[numbers] += gained
        if self.model.end is None:
            self._totals = self._unended
        if gained.min() == -np.inf:
            self.model.emission.check(block)

    def _run(self, block: Data, out: Outputs, ending: bool = False) -> tuple[FloatArray, FloatArray]:
        """Each sequence's log-likelihood over the block, and its log prediction for the row after."""
        trellis, each = self.model._process.trellis(block), np.arange(block.n_sequences)
        seams, totals = new_seams(len(each), trellis.chain.states), np.zeros(len(each))
        seams.assumed_prediction[:] = self._predictions[self.ledger.numbers]
        for done in range(0, int(block.lengths.max()), _LONGEST_PIECE):
            left, gained = block.lengths - done, np.zeros(len(each))
            after = np.where(ending & (left <= _LONGEST_PIECE), NO_SEAM, each)
            pieces = Pieces(block.offsets[:-1] + done, left.clip(0, _LONGEST_PIECE), each, after)
            run_pieces(FORWARD, trellis, pieces, each[left > 0], seams, out, gained)
            totals += gained
            seams.assumed_prediction[:] = np.where(totals[:, None] > -np.inf, seams.delivered_prediction, self._start)
        return totals, seams.assumed_prediction

    def _note_endings(self, block: Data) -> None:
        last_rows = block.last_rows()
        for at, number in enumerate(self.ledger.numbers.tolist()):
            self._cannot_end.pop(number, None)
            if self._totals[number] == -np.inf:
                self._cannot_end[number] = last_rows, at

    def finish(self) -> None:
        for last_rows, row in self._cannot_end.values():
            raise _impossible(
                last_rows, row, "the sequence stops there, and no state that the chain can be in may end it"
            )


def _impossible(data: Data, row: int, reason: str) -> DataError:
    return DataError(f"The observation at {data.place(row)} has probability zero under the model: {reason}.")
