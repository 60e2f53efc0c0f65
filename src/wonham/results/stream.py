"""`Stream`: the filter, one observation at a time."""

import math
from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from wonham import engine
from wonham.common.arrays import FloatArray, frozen
from wonham.common.documents import PathLike, read_document, write_document
from wonham.common.pickling import Pickled
from wonham.common.schema import naming
from wonham.data import Data
from wonham.emissions import Backlog
from wonham.engine import Chain, Table, Trellis, evidence_of
from wonham.errors import DataError, ModelError
from wonham.inference import (
    Ageing,
    Impossible,
    KeptMatrices,
    Process,
    Row,
    Step,
    Tail,
    by_state,
    carried_on,
    from_document,
    impossible,
    law_from,
    opening,
    running_for,
    smoothed_first,
    to_document,
)
from wonham.inference.streams import saved
from wonham.parameters import whole_number
from wonham.results.forecasts import Forecast, forecast_from, rows_ahead

MOST_LAG = 10**6
_PLAIN_NUMBERS = frozenset([float, int, np.float64, np.float32, np.int64, np.int32])
_PLAIN_SYMBOLS = _PLAIN_NUMBERS | {str, bool, np.str_}


class Stream(Pickled):
    """Takes one observation at a time, in bounded memory. Made by `HMM.stream`."""

    _kind = "Stream"

    def __init__(self, process: Process, lag: int = 0) -> None:
        if process.input_shifts:
            raise ModelError(
                "The model was fitted to shifted inputs, and a stream shifts none. Use "
                "model.without_shifts().stream(), and give each row the inputs that act on it."
            )
        self._process, self._lag = process, whole_number(lag, "lag", 0, MOST_LAG)
        self.steps, self._log_likelihood, self._filtered = 0, 0.0, np.zeros(len(process.states))
        self._tail, self._recent = Tail(process), deque[Step](maxlen=self._lag + 1)
        self._varies, self._remembers = process.dynamics.reads_data, not process.is_memoryless
        self._matrices, self._backlog = KeptMatrices(process), Backlog(process.emission)
        self._value = np.zeros(process.emission.channels)
        self._codes: Mapping[Any, int] | None = None
        self._numbers: frozenset[type] = frozenset()
        self._evidence: Any = None  # of `_value`, if the emission can score a row as it comes
        self._running: Any = None  # a chain that reads data is known only from the first row on
        if not self._varies:
            self._begin(process.chain, len(process.states))

    def _begin(self, chain: Chain, scored: int) -> None:
        emission, states = self._process.emission, len(self._process.states)
        self._running, self._scored = running_for(self._process, chain, self._lag), scored
        if not emission.lookback and (ready := emission.live()):
            scorer, self._codes = ready
            self._evidence = evidence_of(scorer, self._value[None], states, None, chain.owners)
            self._numbers = _PLAIN_NUMBERS if self._codes is None and len(self._value) == 1 else frozenset()

    def update(self, y: Any = None, *, time: Any = None, inputs: Any = None) -> FloatArray:
        """The law of the state given `y` and all before it. For a missing `y`, None or NaN, it is the prediction.

        `time` and `inputs` are this row's, for a model that reads them; several inputs are a list or a mapping by name.
        So are several channels, if the model knows its columns' names.
        An observation that is refused leaves the stream as it was.
        """
        row = table = law = None
        if time is not None and not self._remembers:
            time = self._tail.checked_time(time, self.steps)
        if self._remembers:
            row = self._tail.row(y, time, inputs, self.steps)
            if self._varies and self.steps:
                table = self._matrices.into(self._tail.rows[-1], row, self.steps)
        if table is not None or not self._varies:
            if type(y) in self._numbers:
                self._value[0] = y
                law = self._running.advance(self._evidence, table, 0)
            elif self._evidence and self._took(y):
                law = self._running.advance(self._evidence, table, 0)
        if law is None:
            law, table = self._update_with_checks(y, row or self._tail.row(y, time, inputs, self.steps), table)
        if row is not None:
            self._tail.rows.append(row)
        elif time is not None:
            self._tail.latest = time
        if self._lag:
            self._recent.append(self._running.latest(table))
        self.steps += 1
        self._log_likelihood += self._running.gained
        self._filtered = law
        return law

    def _took(self, y: Any) -> bool:
        """Whether the observation is plain enough to go straight into `_value`, where it then is."""
        if y is None:
            self._value[:] = math.nan
        elif self._codes is not None:
            if type(y) not in _PLAIN_SYMBOLS or y not in self._codes:
                return False
            self._value[0] = self._codes[y]
        elif _is_row_of_numbers(y, len(self._value)):
            self._value[:] = y
        else:
            return False
        return True

    def _update_with_checks(self, y: Any, row: Row, table: Table | None) -> tuple[FloatArray, Table | None]:
        emission, window, last = self._process.emission, self._tail.window(self.steps, row), len(self._tail.rows)
        self._backlog.check(window, last)
        if table is not None:
            evidence = evidence_of(*emission.evidence(window, False), self._scored, None, self._running.chain.owners)
        else:
            trellis = self._trellis(window)
            evidence, table = trellis.evidence, self._running.table_into(trellis, last)
            if table is not None and last:
                self._matrices.keep(table)
        if (law := self._running.advance(self._running.reporting(evidence), table, last)) is None:
            emission.check(window)
            raise impossible(window, last, f"{y!r:.60} ")
        return law, table

    @cached_property
    def _going_on(self) -> Process:
        return carried_on(self._process)

    def _trellis(self, window: Data) -> Trellis:
        if self.steps or not self._varies:
            return self._going_on.trellis(window)
        trellis = opening(self._process, window, self._tail.input_columns)
        self._begin(trellis.chain, trellis.evidence.scored)
        return trellis

    def extend(self, data: Any) -> FloatArray:
        """`update` for a block of rows, and much faster: (rows, states).

        A block that runs strictly backwards is taken in time order, and its results line up with its rows. It must come
        after the rows that the stream has had. If any row is refused, the stream is left as it was before them all.
        """
        data = self._process.observed(data)
        if data.n_sequences != 1:
            raise DataError(f"A stream follows one sequence, not {data.n_sequences}. Give each a stream of its own.")
        if not data.n_rows:
            return frozen(np.empty((0, len(self._process.states))))
        if data.times is not None and not self._remembers:
            self._tail.checked_time(data.times[0], self.steps)
        window, first = self._tail.before(self.steps, data), len(self._tail.rows)
        self._backlog.check(window, first)
        trellis = self._trellis(window)
        laws, undo = engine.by_row(window.n_rows, len(self._filtered)), self._running.checkpoint()
        try:
            gained, recent = self._running.extend(trellis, first, window.n_rows, laws)
        except Impossible as refusal:
            undo()
            self._process.emission.check(window)
            raise impossible(window, refusal.row) from None
        except BaseException:
            undo()
            raise
        self._tail.keep(window, data.n_rows)
        if data.times is not None and not self._remembers:
            self._tail.latest = self._tail.checked_time(data.times[-1], self.steps)
        self._recent.extend(recent)
        self.steps += data.n_rows
        self._log_likelihood += gained
        self._filtered = frozen(laws[-1].copy())
        return frozen(data.in_callers_order(laws[first:]))

    @property
    def lag(self) -> int:
        return self._lag

    @property
    def log_likelihood(self) -> float:
        """Of the observations so far. The feed has not ended, so no end probability is in it."""
        return self._log_likelihood

    @property
    def predicted(self) -> FloatArray:
        """The law of the state at the next observation. If that depends on its time or inputs, use `forecast`."""
        if not self._varies:
            return law_from(self._running.chain, self._running.log_predicted())
        if not self.steps and self._process.initial is not None:
            return self._process.initial
        try:
            return self.forecast(steps=1).probabilities[0]
        except DataError as error:
            raise DataError(
                f"The next state's law depends on the next row: use forecast(steps=1, times=, inputs=). {error}"
            ) from None

    @property
    def lagged(self) -> FloatArray | None:
        """The law of the state `lag` steps before the latest observation, given them all. None until there is one."""
        if self.steps <= self._lag:
            return None
        return smoothed_first(self._running, self._recent) if self._lag else self._filtered

    def forecast(self, *, steps: int, times: Any = None, inputs: Any = None) -> Forecast:
        """The next `steps` rows. A model that reads times or inputs needs those of the rows to come."""
        process, future = self._process, rows_ahead(self._process, 1, steps, times, inputs)
        running, first = self._running, len(self._tail.rows)
        if isinstance(running, Ageing):
            process, running = running.for_forecast(future.n_rows)
        if not first:
            future.earlier = np.array([self.steps])
            return forecast_from(process, None, future, running.log_predicted() if self.steps else None)
        window = self._tail.before(self.steps, future)
        trellis = (self._going_on if self._varies else process).trellis(window)
        ahead = running.ahead(trellis, first, window.n_rows)
        laws, (total,) = engine.filtered(ahead)
        if total == -math.inf:
            step = (engine.step_log_likelihoods(ahead) == -math.inf).argmax() + 1
            raise ModelError(f"The chain is certain to end before step {step}, so there is nothing to forecast.")
        laws = frozen(by_state(ahead.chain, laws)[None])
        return Forecast(process, laws, self._tail.window(self.steps), future, ahead.log_initial, self._filtered)

    def save(self, path: PathLike) -> None:
        """Write the model and the stream's state to a .json or .toml file, for `load_stream`."""
        write_document(path, to_document(self._process) | {"stream": self._state()})

    def _state(self) -> dict[str, Any]:
        state = {"lag": self._lag, "steps": self.steps, "log_likelihood": self._log_likelihood}
        return state | saved.document(self._filtered, self._running if self.steps else None, self._recent, self._tail)

    def _restore(self, state: dict[str, Any]) -> None:
        self.steps = whole_number(state["steps"], "steps", 0, 2**63 - 1)
        self._log_likelihood, self._filtered = saved.totals(state, len(self._filtered))
        saved.read_tail(state, self._tail, self.steps)
        if self.steps and self._varies:
            trellis = opening(self._going_on, self._tail.window(self.steps), self._tail.input_columns)
            self._begin(trellis.chain, trellis.evidence.scored)
        if self.steps:
            saved.read_law(state, self._running)
        self._recent.extend(saved.read_recent(state, min(self.steps, self._lag + 1) if self._lag else 0, self._running))

    def _document(self) -> dict[str, Any]:
        return {"process": self._process, "state": self._state()}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        saved.check(state := document["state"])
        stream = cls(document["process"], state["lag"])
        stream._restore(state)
        return stream

    def __repr__(self) -> str:
        return f"Stream(steps={self.steps}, lag={self._lag}, log_likelihood={self.log_likelihood:.10g})"


def _is_row_of_numbers(y: Any, channels: int) -> bool:
    if type(y) is np.ndarray:
        return y.shape == (channels,) and y.dtype.type in _PLAIN_NUMBERS
    return type(y) in (list, tuple) and len(y) == channels and _PLAIN_NUMBERS.issuperset(map(type, y))


def load_stream(path: PathLike) -> Stream:
    """Resume a stream that `Stream.save` wrote."""
    document = read_document(path)
    with naming(path):
        if "stream" not in document:
            raise ModelError("It holds a model but no stream; open it with load.")
        state = document.pop("stream")
        return Stream._from_document({"process": from_document(document), "state": state})
