"""The law that a filter carries from row to row."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray
from wonham.engine import Chain, Evidence, Live, Outputs, Table, Trellis, part_of, solve_unfinished, tables_into

_FEWEST_IN_BULK, _FEWEST_IF_DEEP = 16, 128  # rows
_DEEP = 2000  # nats, or powers of two


class Step(NamedTuple):
    """What smoothing needs of a row."""

    working: FloatArray  # the log prediction, followed by the scores
    table: Table | None  # the matrix into the row, if that varies
    chain: Chain


class Impossible(Exception):
    """A row has probability zero. The caller knows how to say which."""

    def __init__(self, row: int) -> None:
        self.row = row


def padded_for(chain: Chain, logs: FloatArray) -> FloatArray:
    return np.append(logs, np.full(len(chain.log_end) - len(logs), -np.inf))


class LiveFilter:
    """Single rows go through a `Live`, and blocks through the engine. Between blocks the law is just a prediction."""

    def __init__(self, chain: Chain, varies: bool, reported: int, lag: int = 0) -> None:
        self.chain, self.varies, self.gained = chain, varies, 0.0
        self._reported, self._lag = reported, lag
        self._start: FloatArray | None = chain.log_initial.ravel()  # padded; None while the `Live` has the law
        self._live: Live | None = None

    def _awake(self) -> Live:
        """The `Live`, with the law in it."""
        if self._live is None or self._live.chain is not self.chain:
            self._live = Live(self.chain, self.varies, self._reported, self._lag > 0)
        if self._start is not None:
            self._live.restart(self._start)
            self._start = None
        return self._live

    def restart(self, log_predicted: FloatArray) -> None:
        self._start = log_predicted

    def restore(self, parts: FloatArray) -> None:
        self._start = None
        self._awake().restore(parts)

    def log_predicted(self, table: Table | None = None) -> FloatArray:
        """For the next row, padded."""
        return self._awake().log_predicted(table) if self._start is None else self._start

    @property
    def parts(self) -> FloatArray | None:
        """The filtered law as `Live` holds it, unless the law is a prediction."""
        return self._live.parts if self._live and self._start is None and self._live.start is None else None

    def checkpoint(self) -> Callable[[], None]:
        """A function that undoes all that follows."""
        was, parts = vars(self).copy(), self.parts
        if parts is None:
            was["_start"] = self.log_predicted()

        def undo() -> None:
            vars(self).update(was)
            if parts is not None:
                self.restore(parts)

        return undo

    def advance(self, evidence: Evidence, table: Table | None, row: int) -> FloatArray | None:
        """As `Live.advance`. The row's log-likelihood is then `gained`."""
        live: Live = self._live if self._start is None else self._awake()  # type: ignore[assignment]
        law = live.advance(evidence, table, row)
        self.gained = live.gained
        return law

    def latest(self, table: Table | None) -> Step:
        return Step(self._awake().working.copy(), table, self.chain)

    def on_one_chain(self, steps: Sequence[Step]) -> tuple[Chain, FloatArray, FloatArray]:
        """A chain for all the steps, the padded log prediction for the first, and the scores of each."""
        workings, states = np.array([step.working for step in steps]), self.chain.states
        return self.chain, padded_for(self.chain, workings[0, :states]), workings[:, states:]

    def table_into(self, trellis: Trellis, row: int) -> Table | None:
        return tables_into(trellis.chain, row, row + 1)[0] if self.varies else None

    def reporting(self, evidence: Evidence) -> Evidence:
        return evidence if evidence.reported == self._reported else evidence._replace(reported=self._reported)

    def ahead(self, trellis: Trellis, first: int, stop: int) -> Trellis:
        """These rows alone, as the next ones."""
        log_predicted = self.log_predicted(self.table_into(trellis, first))
        if (first, stop) == (0, trellis.rows):
            return trellis._replace(log_initial=log_predicted, ends=False)
        return part_of(trellis, np.array([first]), np.array([stop]), log_predicted)

    def extend(self, trellis: Trellis, first: int, stop: int, laws: FloatArray) -> tuple[float, deque[Step]]:
        """Fill in these rows of `laws`. Returns their log-likelihood, and the last steps if there is a lag."""
        if (evidence := self.reporting(trellis.evidence)) is not trellis.evidence:
            trellis = trellis._replace(evidence=evidence)
        total, steps, row = 0.0, deque[Step](maxlen=self._lag + 1), first
        # Rows go singly if their working is wanted, or if the matrix out of them is not known yet.
        singly = stop - (self._lag + 1 if self._lag or self.varies else 0)
        fewest = _FEWEST_IF_DEEP if self._is_deep() else _FEWEST_IN_BULK
        while row < stop:
            if (count := self._at_once(singly - row)) >= fewest:
                total, row = total + self._in_bulk(trellis, row, row + count, laws), row + count
                continue
            for table in tables_into(trellis.chain, row, stop) if self.varies else [None]:
                if (law := self.advance(trellis.evidence, table, row)) is None:
                    raise Impossible(row)
                laws[row], total, row = law, total + self.gained, row + 1
                if self._lag:
                    steps.append(self.latest(table))
        return total, steps

    def _is_deep(self) -> bool:
        """Whether a state is so far behind that its logarithm, which each block rounds, would drift over many."""
        logs = self.log_predicted() if (parts := self.parts) is None else parts[1]
        return bool(np.count_nonzero((logs < -_DEEP) & (logs > -math.inf)))

    def _at_once(self, rows: int) -> int:
        return rows

    def _in_bulk(self, trellis: Trellis, first: int, stop: int, laws: FloatArray) -> float:
        ahead = self.ahead(trellis, first, stop)
        totals, predictions = solve_unfinished(ahead, Outputs(False, laws[first:stop]))
        if (total := totals.item()) == -math.inf:
            steps = engine.step_log_likelihoods(ahead)
            raise Impossible(first + int((steps == -math.inf).argmax()))
        self.restart(predictions[0])
        return total
