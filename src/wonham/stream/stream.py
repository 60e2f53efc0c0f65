"""`Stream`: the filter, one observation at a time."""

import math
from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from wonham.arrays import FloatArray, frozen
from wonham.data import Data
from wonham.engine import inference
from wonham.engine.chain import Chain
from wonham.engine.evidence import Evidence, evidence_of
from wonham.engine.job import Outputs
from wonham.engine.live import Live, part_of, tables_into
from wonham.engine.seams import solve_unfinished
from wonham.engine.tables import Table
from wonham.engine.trellis import Trellis
from wonham.errors import DataError, ModelError
from wonham.parameters.checks import whole_number
from wonham.process import Process, by_state, impossible, law_from
from wonham.process.exactness import watch
from wonham.process.saving import from_document, to_document
from wonham.results.forecast import Forecast, forecast_from, rows_ahead
from wonham.stream import saved
from wonham.stream.carrying import carried_on, opening
from wonham.stream.lagged import Step, smoothed_first
from wonham.stream.tail import Row, Tail
from wonham.text.documents import PathLike, read_document, write_document
from wonham.text.schema import naming

MOST_LAG = 10**6
_PLAIN_NUMBERS = frozenset([float, int, np.float64, np.float32, np.int64, np.int32])
_PLAIN_SYMBOLS = _PLAIN_NUMBERS | {str, bool, np.str_}
_FEWEST_IN_BULK = 128  # rows
_MOST_MATRICES, _MOST_WEIGHTS = 256, 2**20  # that a stream keeps


class Stream:
    """Takes one observation at a time, in constant memory. Made by `HMM.stream`."""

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
        self._is_approximate = process.dynamics.is_approximate
        self._matrices: dict[Any, Table] = {}
        self._value = np.zeros(process.emission.channels)
        self._codes: Mapping[Any, int] | None = None
        self._numbers: frozenset[type] = frozenset()
        self._evidence: Any = None
        self._live: Any = None  # a chain that reads data is known only from the first row on
        if not self._varies:
            self._begin(process.chain, 0)

    def _begin(self, chain: Chain, scored: int) -> None:
        emission, states = self._process.emission, len(self._process.states)
        self._live, self._scored = Live(chain, self._varies, states, self._lag > 0), scored
        if not emission.memory and (ready := emission.live()):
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
        if self._remembers:
            row = self._tail.row(y, time, inputs, self.steps)
            table = self._matrices.get(self._tail.step_to(row)) if self._matrices else None
        if table is not None or not self._varies:
            if type(y) in self._numbers:
                self._value[0] = y
                law = self._live.advance(self._evidence, table, 0)
            elif self._codes is not None and type(y) in _PLAIN_SYMBOLS and y in self._codes:
                self._value[0] = self._codes[y]
                law = self._live.advance(self._evidence, table, 0)
            elif self._evidence and (y is None or self._is_plain_row(y)):
                self._value[:] = math.nan if y is None else y
                law = self._live.advance(self._evidence, table, 0)
        if law is None:
            law, table = self._update_with_checks(y, row or self._tail.row(y, time, inputs, self.steps), table)
        if row is not None:
            self._tail.rows.append(row)
        if self._lag:
            self._recent.append((self._live.working.copy(), table))
        self.steps += 1
        self._log_likelihood += self._live.gained
        self._filtered = law
        if self._is_approximate:
            self._watch()
        return law

    def _watch(self) -> None:
        chain = self._live.chain
        watch(self._process, chain.pattern, np.exp(self._live.log_predicted(None)[: chain.states]))

    def _is_plain_row(self, y: Any) -> bool:
        if self._codes is not None:
            return False
        if type(y) is np.ndarray:
            return y.shape == self._value.shape and y.dtype.type in _PLAIN_NUMBERS
        return type(y) in (list, tuple) and len(y) == len(self._value) and _PLAIN_NUMBERS.issuperset(map(type, y))

    def _update_with_checks(self, y: Any, row: Row, table: Table | None) -> tuple[FloatArray, Table | None]:
        process, window, last = self._process, self._tail.window(self.steps, row), len(self._tail.rows)
        if table is not None:
            scorer, values = process.emission.evidence(window, False)
            evidence = evidence_of(scorer, values, self._scored, None, self._live.chain.owners)
        else:
            trellis = self._trellis(window)
            evidence, (table,) = trellis.evidence, self._tables(trellis, last, last + 1)
            if table is not None and process.dynamics.is_homogeneous and (step := self._tail.step_to(row)):
                if len(self._matrices) >= min(_MOST_MATRICES, _MOST_WEIGHTS // table.moves):
                    self._matrices.clear()
                self._matrices[step] = table
        if (law := self._live.advance(self._reporting(evidence), table, last)) is None:
            process.emission.check(window)
            raise impossible(window, last, f"{y!r:.60} ")
        return law, table

    def _reporting(self, evidence: Evidence) -> Evidence:
        states = len(self._process.states)
        return evidence if evidence.reported == states else evidence._replace(reported=states)

    @cached_property
    def _going_on(self) -> Process:
        return carried_on(self._process)

    def _trellis(self, window: Data) -> Trellis:
        if self.steps or not self._varies:
            return self._going_on.trellis(window)
        trellis = opening(self._process, window, self._tail.input_columns)
        self._begin(trellis.chain, trellis.evidence.scored)
        return trellis

    def _tables(self, trellis: Trellis, start: int, stop: int) -> list[Table] | list[None]:
        return tables_into(trellis.chain, start, stop) if self._varies else [None] * (stop - start)

    def _ahead(self, trellis: Trellis, stop: int) -> Trellis:
        """The rows after those held and before `stop`, from the stream's prediction."""
        first = len(self._tail.rows)
        log_predicted = self._live.log_predicted(self._tables(trellis, first, first + 1)[0])
        return part_of(trellis, np.array([first]), np.array([stop]), log_predicted)

    def extend(self, data: Any) -> FloatArray:
        """`update` for a block of rows, at the speed of `HMM.filter`: (rows, states).

        If any row is refused, the stream is left as it was before them all.
        """
        data = self._process.observed(data)
        if data.n_sequences != 1:
            raise DataError(f"A stream follows one sequence, not {data.n_sequences}. Give each a stream of its own.")
        if not data.n_rows:
            return frozen(np.empty((0, len(self._process.states))))
        window = self._tail.before(self.steps, data)
        trellis = self._trellis(window)
        was = self._live.parts, self._live.start
        try:
            laws, gained, recent = self._run(window, trellis)
        except BaseException:
            self._live.restore(*was)
            raise
        self._tail.keep(window, data.n_rows)
        self._recent.extend(recent)
        self.steps += data.n_rows
        self._log_likelihood += gained
        self._filtered = frozen(laws[-1].copy())
        return frozen(laws)

    def _run(self, window: Data, trellis: Trellis) -> tuple[FloatArray, float, deque[Step]]:
        live, first, evidence = self._live, len(self._tail.rows), self._reporting(trellis.evidence)
        laws, gained, recent = np.empty((trellis.rows, evidence.reported)), 0.0, deque[Step](maxlen=self._lag + 1)

        def refusal(row: int) -> DataError:
            self._process.emission.check(window)
            return impossible(window, row)

        # The rows that `lagged` may look back on go one at a time, which leaves their working.
        singly = trellis.rows - self._lag - 1
        if singly - first < _FEWEST_IN_BULK:
            singly = first
        else:
            bulk = self._ahead(trellis._replace(evidence=evidence), singly)
            (gained,), (following,) = solve_unfinished(bulk, Outputs(False, laws[first:singly]))
            if gained == -math.inf:
                raise refusal(first + int((inference.step_log_likelihoods(bulk) == -math.inf).argmax()))
            live.restart(following)
            watch(self._process, live.chain.pattern, bulk)
        for row, table in enumerate(self._tables(trellis, singly, trellis.rows), singly):
            if (law := live.advance(evidence, table, row)) is None:
                raise refusal(row)
            laws[row], gained = law, gained + live.gained
            if self._is_approximate:
                self._watch()
            if self._lag:
                recent.append((live.working.copy(), table))
        return laws[first:], float(gained), recent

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
            return law_from(self._live.chain, self._live.log_predicted(None))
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
        return smoothed_first(self._live.chain, self._recent) if self._lag else self._filtered

    def forecast(self, *, steps: int, times: Any = None, inputs: Any = None) -> Forecast:
        """The next `steps` rows. A model that reads times or inputs needs those of the rows to come."""
        process, future = self._process, rows_ahead(self._process, 1, steps, times, inputs)
        if not self._tail.rows:
            future.earlier = np.array([self.steps])
            return forecast_from(process, None, future, self._live.log_predicted(None) if self.steps else None)
        window = self._tail.before(self.steps, future)
        ahead = self._ahead(self._trellis(window), window.n_rows)
        laws, (total,) = inference.filtered(ahead)
        if total == -math.inf:
            step = (inference.step_log_likelihoods(ahead) == -math.inf).argmax() + 1
            raise ModelError(f"The chain is certain to end before step {step}, so there is nothing to forecast.")
        laws = frozen(by_state(ahead.chain, laws)[None])
        return Forecast(process, laws, self._tail.window(self.steps), future, ahead.log_initial, self._filtered)

    def save(self, path: PathLike) -> None:
        """Write the model and the stream's state to a .json or .toml file, for `load_stream`."""
        write_document(path, to_document(self._process) | {"stream": self._state()})

    def _state(self) -> dict[str, Any]:
        state = {"lag": self._lag, "steps": self.steps, "log_likelihood": self._log_likelihood}
        return state | saved.document(self._filtered, self._live if self.steps else None, self._recent, self._tail)

    def __reduce__(self) -> tuple[Any, ...]:
        return _resumed, (self._process, self._state())

    def __repr__(self) -> str:
        return f"Stream(steps={self.steps}, lag={self._lag}, log_likelihood={self.log_likelihood:.10g})"


def _resumed(process: Process, state: Any) -> Stream:
    saved.check(state)
    stream = Stream(process, state["lag"])
    stream.steps = whole_number(state["steps"], "steps", 0, 2**63 - 1)
    stream._log_likelihood, stream._filtered = saved.totals(state, len(process.states))
    saved.read_tail(state, stream._tail, stream.steps)
    if stream.steps and stream._varies:
        window = stream._tail.window(stream.steps)
        trellis = opening(stream._going_on, window, stream._tail.input_columns)
        stream._begin(trellis.chain, trellis.evidence.scored)
    if stream.steps:
        saved.read_law(state, stream._live)
    held = min(stream.steps, stream.lag + 1) if stream.lag else 0
    stream._recent.extend(saved.read_recent(state, held, stream._live, stream._varies))
    return stream


def load_stream(path: PathLike) -> Stream:
    """Resume a stream that `Stream.save` wrote."""
    document = read_document(path)
    with naming(path):
        if "stream" not in document:
            raise ModelError("It holds a model but no stream; open it with load.")
        state = document.pop("stream")
        return _resumed(from_document(document), state)
