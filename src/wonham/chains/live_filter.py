"""The filter that a stream carries from row to row. A kind of chain may extend it, through `Dynamics.live_filter`."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray
from wonham.common.schema import check_keys
from wonham.engine import (
    Chain,
    Evidence,
    Matrices,
    MatrixTable,
    RowFilter,
    Trellis,
    Varying,
    evidence_of,
    logarithm,
    one_matrix,
    precomputed_scorer,
    sub_trellis,
    tables_into,
    with_matrices,
)
from wonham.errors import ModelError
from wonham.parameters import Domain, numbers

_FEWEST_IN_BULK, _FEWEST_IF_DEEP = 16, 128  # rows
_DEEP = 2000  # nats, or powers of two
LOG_WEIGHT = Domain("a finite number or minus infinity", lambda x: x < np.inf)
_MANTISSA = Domain("between 0.5 and 2", lambda x: (x >= 0.5) & (x <= 2))
_EXPONENT = Domain("a whole number up to 0, or minus infinity", lambda x: (x <= 0) & (x == np.floor(x)))


class Step(NamedTuple):
    """What fixed-lag smoothing needs to know of a row."""

    working: FloatArray  # the log prediction, followed by the row's log-density in each state
    table: MatrixTable | None  # the matrix into the row, if that varies
    chain: Chain


class Impossible(Exception):
    """A row has probability zero. The caller knows how to tell the user which."""

    def __init__(self, row: int) -> None:
        self.row = row


class LiveFilter:
    """Runs single rows through the engine's `Live`, and longer runs of rows through its forward pass.

    After a single row the `Live` holds the filtered probabilities. After a run, the state is just the log prediction
    for the next row, padded to whole vectors as all log predictions here are.
    """

    saved_keys: ClassVar[tuple[str, ...]] = "log_predicted", "mantissas", "exponents"

    def __init__(self, chain: Chain, varies: bool, n_states: int, lag: int = 0) -> None:
        self.chain, self._varies, self._n_states, self._lag = chain, varies, n_states, lag
        self.gained = 0.0  # the log-likelihood of the latest single row
        self.recent = deque[Step](maxlen=lag + 1)
        self._start: FloatArray | None = chain.log_initial.ravel()  # None while the `Live` holds the state
        self._live: RowFilter | None = None

    def _loaded(self) -> RowFilter:
        """The `Live`, with the present state in it."""
        if self._live is None or self._live.chain is not self.chain:
            self._live = RowFilter(self.chain, self._varies, self._n_states, self._lag > 0)
        if self._start is not None:
            self._live.restart(self._start)
            self._start = None
        return self._live

    @property
    def _parts(self) -> FloatArray | None:
        """The mantissas and exponents of the filtered probabilities, or None if the state is a prediction."""
        return self._live.parts if self._live and self._start is None and self._live.start is None else None

    def _set_parts(self, parts: FloatArray) -> None:
        self._start = None
        self._loaded().restore(parts)

    def restart(self, log_predicted: FloatArray) -> None:
        """Go on from this prediction for the next row."""
        self._start = log_predicted

    def log_predicted(self, table: MatrixTable | None = None) -> FloatArray:
        """The log prediction for the next row, given the matrix into it if that varies."""
        return self._loaded().log_predicted(table) if self._start is None else self._start

    def filtered_nodes(self) -> FloatArray:
        """The probability of each of the chain's nodes at the latest row, if that row was taken singly."""
        if (parts := self._parts) is None:
            raise ModelError("The stream holds only its prediction for the next row. Ask again after that row.")
        weights = parts[0] * np.exp2(parts[1] - parts[1].max())
        return weights / weights.sum()

    def checkpoint(self) -> Callable[[], None]:
        """A function that returns the filter to its present state."""
        attributes, parts = vars(self).copy(), self._parts
        if parts is None:
            attributes["_start"] = self.log_predicted()

        def undo() -> None:
            vars(self).update(attributes)
            if parts is not None:
                self._set_parts(parts)

        return undo

    def advance(self, evidence: Evidence, table: MatrixTable | None, row: int) -> FloatArray | None:
        """The filtered probabilities after a row of the evidence. An impossible row gives None and changes nothing."""
        live: RowFilter = self._live if self._start is None else self._loaded()  # type: ignore[assignment]
        filtered = live.advance(evidence, table, row)
        self.gained = live.gained
        return filtered

    def table_into(self, trellis: Trellis, row: int) -> MatrixTable | None:
        """The matrix into a row, if that varies."""
        return tables_into(trellis.chain, row, row + 1)[0] if self._varies else None

    def reporting(self, evidence: Evidence) -> Evidence:
        """The same evidence, set to report probabilities for the user's states."""
        return evidence if evidence.reported == self._n_states else evidence._replace(reported=self._n_states)

    def continued(self, trellis: Trellis, first: int, stop: int) -> Trellis:
        """The trellis of these rows alone, starting from the present prediction."""
        log_predicted = self.log_predicted(self.table_into(trellis, first))
        if (first, stop) == (0, trellis.rows):
            return trellis._replace(log_initial=log_predicted, ends=False)
        return sub_trellis(trellis, np.array([first]), np.array([stop]), log_predicted)

    def for_forecast(self, steps: int) -> tuple[Any, LiveFilter]:
        """A filter whose chain will do for so many rows to come, and that chain's schedule if it is not the default."""
        return None, self

    def extend(self, trellis: Trellis, first: int, stop: int, probabilities: FloatArray) -> float:
        """Filter these rows of a trellis into the same rows of `probabilities`, and return their log-likelihood."""
        if (evidence := self.reporting(trellis.evidence)) is not trellis.evidence:
            trellis = trellis._replace(evidence=evidence)
        total, steps, row = 0.0, deque[Step](maxlen=self._lag + 1), first
        # The last rows go singly if smoothing or `filtered_nodes` needs them, or if the next matrix is not known yet.
        singly = stop - (self._lag + 1 if self._lag or self._varies or self.chain.owners is not None else 0)
        fewest = _FEWEST_IF_DEEP if self._is_deep() else _FEWEST_IN_BULK
        while row < stop:
            if (count := self._most_at_once(singly - row)) >= fewest:
                total, row = total + self._in_bulk(trellis, row, row + count, probabilities), row + count
                continue
            for table in tables_into(trellis.chain, row, stop) if self._varies else [None]:
                if (filtered := self.advance(trellis.evidence, table, row)) is None:
                    raise Impossible(row)
                probabilities[row], total, row = filtered, total + self.gained, row + 1
                if self._lag:
                    steps.append(self.latest_step(table))
        self.recent.extend(steps)
        return total

    def _is_deep(self) -> bool:
        """Whether a state is so far behind that its logarithm, which each run rounds, would drift over many runs."""
        logs = self.log_predicted() if (parts := self._parts) is None else parts[1]
        return bool(np.count_nonzero((logs < -_DEEP) & (logs > -math.inf)))

    def _most_at_once(self, rows: int) -> int:
        """How many of so many rows may be taken in one run."""
        return rows

    def _in_bulk(self, trellis: Trellis, first: int, stop: int, probabilities: FloatArray) -> float:
        run = self.continued(trellis, first, stop)
        totals, predictions = engine.advance(run, probabilities[first:stop])
        if (total := totals.item()) == -math.inf:
            raise Impossible(first + int((engine.step_log_likelihoods(run) == -math.inf).argmax()))
        self.restart(predictions[0])
        return total

    # Fixed-lag smoothing.

    def latest_step(self, table: MatrixTable | None) -> Step:
        """The record of the row that `advance` last took."""
        return Step(self._loaded().working.copy(), table, self.chain)

    def recent_trellis(self) -> Trellis:
        """The trellis of the recent rows, starting from the prediction for the oldest."""
        chain, log_initial, scores = self._recent_on_one_chain()
        if tables := [_log_weights(step.table) for step in self.recent if step.table is not None]:
            stack = np.array(tables)
            chain = with_matrices(chain, Varying(len(stack), lambda rows: Matrices(stack, rows, True)))
        evidence = evidence_of(precomputed_scorer(), scores, scores.shape[1], None, chain.owners)
        return Trellis(chain, evidence, len(scores), None, log_initial, False)

    def _recent_on_one_chain(self) -> tuple[Chain, FloatArray, FloatArray]:
        """A chain for all the recent rows, the log prediction for the oldest, and the log-densities of each."""
        workings, states = np.array([step.working for step in self.recent]), self.chain.states
        return self.chain, _padded(self.chain, workings[0, :states]), workings[:, states:]

    # Saving.

    def document(self) -> dict[str, Any]:
        """The state as values that JSON and TOML can hold."""
        if (parts := self._parts) is None:
            state = {"log_predicted": spelt_logs(self.log_predicted()[: self.chain.states])}
        else:
            state = {"mantissas": spelt_logs(parts[0]), "exponents": spelt_logs(parts[1])}
        recent = (
            working if table is None else np.append(working, _log_weights(table)) for working, table, _ in self.recent
        )
        return state | {"recent": list(map(spelt_logs, recent))}

    def restore(self, state: dict[str, Any], n_recent: int) -> None:
        """Check a state that `document` gave, which must list so many recent rows, and take it on."""
        if "log_predicted" in state:
            self.restart(saved_prediction(state, "log_predicted", self.chain))
        else:
            check_keys(state, tuple(state), ["mantissas", "exponents"], "a stream")
            domains = {"mantissas": _MANTISSA, "exponents": _EXPONENT}
            self._set_parts(
                np.array([saved_vector(state[key], key, self.chain.states, domains[key]) for key in domains])
            )
        steps = saved_steps(state["recent"], "recent", n_recent)
        for step, chain in zip(steps, self._recent_chains(state, n_recent), strict=True):
            size = 2 * chain.states
            logs = saved_vector(step, "recent", size + chain.pattern.moves * self._varies)
            self.recent.append(Step(logs[:size], one_matrix(logs[size:], True) if self._varies else None, chain))

    def _recent_chains(self, state: dict[str, Any], count: int) -> Sequence[Chain]:
        """The chain on which each of a saved state's recent rows was taken."""
        return [self.chain] * count


def _padded(chain: Chain, logs: FloatArray) -> FloatArray:
    return np.append(logs, np.full(len(chain.log_end) - len(logs), -np.inf))


def _log_weights(table: MatrixTable) -> FloatArray:
    return table.weights if table.is_log else logarithm(table.weights)


def spelt_logs(logs: FloatArray) -> list[Any]:
    """A list with minus infinity as text, since JSON has no number for it."""
    return [log if log > -math.inf else "-inf" for log in logs.tolist()]


def saved_vector(entry: Any, name: str, length: int, domain: Domain = LOG_WEIGHT) -> FloatArray:
    """An entry of a stream's file, checked to be a list of so many numbers."""
    if len(vector := numbers(entry, name, domain, [1], "a list of numbers")) != length:
        raise ModelError(f"{name} has {len(vector)} entries; it must have {length}.")
    return vector


def saved_prediction(state: dict[str, Any], name: str, chain: Chain) -> FloatArray:
    """An entry of a stream's file, as a padded log prediction for the chain's states."""
    return _padded(chain, saved_vector(state[name], name, chain.states))


def saved_steps(entry: Any, name: str, count: int) -> list[Any]:
    """An entry of a stream's file, checked to have an item for each of the recent rows."""
    if not isinstance(entry, list) or len(entry) != count:
        raise ModelError(f"{name} must be a list of {count} steps.")
    return entry
