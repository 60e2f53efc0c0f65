"""The carry of a stream: one sequence, whose rows may come singly, and which can be saved and resumed."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from wonham import engine
from wonham.chains import LOG_WEIGHT, LiveFilter, saved_vector
from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.common.schema import check_keys
from wonham.data import STEP_COLUMNS, Data, Row, Transform, are_finite, is_missing, latest_raw, takes_positions
from wonham.engine import Chain, Evidence, MatrixTable, Trellis, evidence_of
from wonham.errors import DataError
from wonham.inference.blocks import Carry
from wonham.inference.process import Process, by_state, impossible
from wonham.inference.tail import Tail
from wonham.parameters import Domain, numbers, whole_number

_PLAIN_NUMBERS = frozenset([float, int, np.float64, np.float32, np.int64, np.int32])
_PLAIN_SYMBOLS = _PLAIN_NUMBERS | {str, bool, np.str_}
_MOST_MATRICES, _MOST_WEIGHTS = 256, 2**20
_RAW = Domain("a finite number, or nan", lambda x: ~np.isinf(x))
_REQUIRED_KEYS = "lag", "steps", "log_likelihood", "filtered", "recent"


class StreamCarry(Carry):
    """Besides taking blocks, it takes a single plain row without building a `Data` or a trellis for it."""

    def __init__(self, process: Process, lag: int) -> None:
        super().__init__(process)
        self.lag, self.steps, self.log_likelihood, self.filtered = lag, 0, 0.0, np.zeros(len(process.states))
        self.tail = Tail(process)
        self._varies, self._holds_rows = process.dynamics.reads_data, not process.is_memoryless
        # If the emission can score a row as it comes, `_evidence` reads it from `_value`.
        self._value = np.zeros(process.emission.channels)
        self._evidence: Any = None
        self._row_scorers = _ForInputs(self._row_scorer)
        self._codes: Mapping[Any, int] | None = None
        self._number_types: frozenset[type] = frozenset()
        self.live: Any = None  # the `LiveFilter`; a chain that reads data has one only from the first row on
        if not self._varies:
            self._begin(process.chain, len(process.states))

    def _begin(self, chain: Chain, scored: int) -> None:
        emission, states = self.process.emission, len(self.process.states)
        self.live, self._scored = self._new_filter(chain, self.lag), scored
        self._matrices = _MatrixCache(self.process, chain.states != states)
        if not emission.lookback and (ready := emission.live()):
            scorer, self._codes = ready
            self._evidence = evidence_of(scorer, self._value[None], states, None, chain.owners)
            self._number_types = _PLAIN_NUMBERS if self._codes is None and len(self._value) == 1 else frozenset()

    def _trellis(self, window: Data) -> Trellis:
        if self.steps or not self._varies:
            return self._continuing.trellis(window)
        return self._begin_with(self.process, window)

    def _begin_with(self, process: Process, rows: Data) -> Trellis:
        """Build the filter from the trellis of some rows. A row that no matrix leads into needs no inputs."""
        try:
            trellis = process.trellis(rows)
        except DataError as error:
            if rows.inputs is not None or rows.n_rows > 1 or process.start.initial is None:
                raise
            names = self.tail.input_columns
            unknown = np.full((1, len(names)) if names and len(names) > 1 else 1, np.nan)
            try:
                trellis = process.trellis(rows.replaced(inputs=unknown, input_columns=names))
            except DataError:
                raise error from None
        self._begin(trellis.chain, trellis.evidence.scored)
        return trellis

    # One row.

    def update(self, y: Any, time: Any, inputs: Any) -> FloatArray:
        """Take in one row and return its filtered probabilities. A row that is refused changes nothing."""
        row = table = filtered = None
        if self._holds_rows:
            row = self.tail.row(y, time, inputs, self.steps)
        elif time is not None:
            time = self.tail.checked_time(time, self.steps)
        if self._varies and self.steps:
            table = self._matrices.into(self.tail, row, self.steps)  # type: ignore[arg-type]
        live = self.live
        if table is not None or not self._varies:
            if type(y) in self._number_types:
                self._value[0] = y
                filtered = live.advance(self._evidence, table, 0)
            elif not self._evidence:
                if evidence := self._laid_out(row or self.tail.row(y, time, inputs, self.steps)):
                    filtered = live.advance(evidence, table, 0)
            elif self._store(y):
                filtered = live.advance(self._evidence, table, 0)
        if filtered is None:
            filtered, table = self._update_with_checks(y, row or self.tail.row(y, time, inputs, self.steps), table)
            live = self.live
        if row is not None:
            self.tail.rows.append(row)
        elif time is not None:
            self.tail.latest = time
        if self.lag:
            live.recent.append(live.latest_step(table and table._replace(weights=table.weights.copy())))
        self.steps += 1
        self.log_likelihood += live.gained
        self.filtered = filtered
        return filtered

    def _store(self, y: Any) -> bool:
        """Write the observation into `_value` if it is plain enough to need no checks, and say whether it was."""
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

    def _laid_out(self, row: Row) -> Evidence | None:
        """The evidence of a row whose inputs, time or earlier rows the emission reads, if they are all plain."""
        if (ready := self._row_scorers.suiting(self.tail, row, self.steps)) is None or not self._backlog.is_clear:
            return None
        lay_out, target, evidence = ready
        if len(values := lay_out(self.tail.rows, row)) != len(target) or not are_finite(values):
            return None
        target[:] = values
        return evidence

    def _row_scorer(self, window: Data) -> tuple[Any, FloatArray, Evidence] | None:
        if (found := self.process.emission.row_scorer(window)) is None:
            return None
        target, owners = np.zeros(found.width), self.live.chain.owners
        return found.lay_out, target, evidence_of(found.scorer, target[None], len(self.process.states), None, owners)

    def _update_with_checks(self, y: Any, row: Row, table: MatrixTable | None) -> tuple[FloatArray, MatrixTable | None]:
        emission, window, last = self.process.emission, self.tail.window(self.steps, row), len(self.tail.rows)
        self._backlog.check(window, last)
        if table is not None:
            evidence = evidence_of(*emission.evidence(window, False), self._scored, None, self.live.chain.owners)
        else:
            trellis = self._trellis(window)
            evidence, table = trellis.evidence, self.live.table_into(trellis, last)
            if table is not None and last:
                self._matrices.keep(table)
        if (filtered := self.live.advance(self.live.reporting(evidence), table, last)) is None:
            emission.check(window)
            raise impossible(window, last, f"{y!r:.60} ")
        self.tail.carry_on(window)
        return filtered, table

    # A block of rows.

    def _window(self, block: Data) -> tuple[Data, int]:
        if block.times is not None and not self._holds_rows:
            self.tail.checked_time(block.times[0], self.steps)
        return self.tail.before(self.steps, block), len(self.tail.rows)

    def _advance(self, block: Data, window: Data, held: IntArray | int) -> FloatArray:
        trellis, first = self._trellis(window), len(self.tail.rows)
        probabilities, (gain,) = self._run_filters([self.live], trellis, [first], [trellis.rows])
        self.log_likelihood += gain
        self.filtered = frozen(probabilities[-1].copy())
        return probabilities[first:]

    def _remember(self, block: Data, window: Data) -> None:
        self.tail.keep(window, block.n_rows)
        if block.times is not None and not self._holds_rows:
            self.tail.latest = self.tail.checked_time(block.times[-1], self.steps)
        self.steps += block.n_rows

    # Looking back and ahead.

    def lagged(self) -> FloatArray:
        """The smoothed probabilities of the oldest of the recent rows."""
        trellis = self.live.recent_trellis()
        return by_state(trellis.chain, engine.smoothed(trellis)[0][0])

    @cached_property
    def _along(self) -> Callable[[Any], Process]:
        """`Process.along`, keeping the latest even if it is too large for the process to keep."""
        return lru_cache(1)(self.process.along)

    def continued(self, future: Data) -> tuple[Process, Trellis]:
        """The trellis of the rows to come, starting from the present prediction, and the process that it is of."""
        process, first = self.process, len(self.tail.rows)
        schedule, live = self.live.for_forecast(future.n_rows) if self.live else (None, None)
        if schedule is not None:
            process = self._along(schedule)
        if live is None or not first:
            future.earlier = np.array([self.steps])
            log_initial = live.log_predicted() if live and self.steps else None
            return process, process.trellis(future)._replace(log_initial=log_initial, ends=False)
        window = self.tail.before(self.steps, future)
        return process, live.continued(
            (self._continuing if self._varies else process).trellis(window), first, window.n_rows
        )

    # The "stream" table of a file.

    def document(self) -> dict[str, Any]:
        """The state as values that JSON and TOML can hold."""
        state = {"lag": self.lag, "steps": self.steps, "log_likelihood": self.log_likelihood}
        live = self.live.document() if self.steps else {"recent": []}
        return state | {"filtered": self.filtered.tolist()} | live | self.tail.document()

    def restore(self, state: Any) -> None:
        """Check a state that `document` gave, and take it on."""
        keys = dict.fromkeys((*_REQUIRED_KEYS, *(self.live or LiveFilter).saved_keys, *Tail.saved_keys))
        check_keys(state, tuple(keys), _REQUIRED_KEYS, "a stream")
        self.steps = whole_number(state["steps"], "steps", 0, 2**63 - 1)
        self.log_likelihood = float(numbers(state["log_likelihood"], "log_likelihood", LOG_WEIGHT, [0], "a number"))
        self.filtered = saved_vector(state["filtered"], "filtered", len(self.filtered))
        self.tail.restore(state, self.steps)
        if self.steps:
            if self._varies:
                self._begin_with(self._continuing, self.tail.window(self.steps))
            self.live.restore(state, min(self.steps, self.lag + 1) if self.lag else 0)


class TransformingCarry(StreamCarry):
    """The carry of a model that has a transform. It takes raw rows, and keeps those that the transform reads again."""

    def __init__(self, process: Process, lag: int) -> None:
        super().__init__(process, lag)
        assert process.transform is not None
        self._transform = Transform(process.transform, process.columns, process.step_interval)
        self._width = process.expected.channels
        self._raw = self._transform.timed(np.full((self._transform.memory, self._width), np.nan), None)
        # The emission may read a step and its angle in either order, or one alone.
        named = process.channel_names() if takes_positions(process.transform) else ()
        self._observed = [STEP_COLUMNS.index(name) for name in named if name in STEP_COLUMNS] or slice(None)

    def update(self, y: Any, time: Any, inputs: Any) -> FloatArray:
        values, width = (y,) if type(y) is float else self.tail.values(y), self._width
        if len(values) != width:
            if len(values) != 1 or not is_missing(values[0]):
                raise DataError(f"The model reads {width} value(s) a step, but the row has {len(values)}.")
            values = (math.nan,) * width
        raw = np.array([values] if _PLAIN_NUMBERS.issuperset(map(type, values)) else Data([values]).numbers(), float)
        times = (
            None
            if time is None or not self._transform.interval
            else np.array([self.tail.checked_time(time, self.steps)])
        )
        raw = self._transform.timed(self._transform.checked(raw, lambda *_: f"position {self.steps}"), times)
        rows = np.concatenate([self._raw, raw])
        row = self._transform.of_values(raw, self._raw[::-1, None])[0, self._observed].tolist()
        filtered = super().update(row[0] if len(row) == 1 else row, time, inputs)
        self._raw = rows[1:]
        return filtered

    def filter(self, block: Data) -> FloatArray:
        if block.transform is None and len(block.levels) != self._width:
            self.process.emission.check_channels(self.process.transformed(block))
        block = self.process.transformed(block, self._raw)
        filtered, raw = super().filter(block), latest_raw(self._raw, block)
        self._raw = np.full_like(self._raw, np.nan) if raw is None else raw
        return filtered

    def document(self) -> dict[str, Any]:
        return super().document() | {
            "raw": [value if value == value else "nan" for value in self._raw.ravel().tolist()]
        }

    def restore(self, state: Any) -> None:
        check_keys(state, tuple(state), ["raw"], "a stream")
        super().restore({key: entry for key, entry in state.items() if key != "raw"})
        if self._raw.size:
            self._raw = saved_vector(state["raw"], "raw", self._raw.size, _RAW).reshape(self._raw.shape)


def stream_carry(process: Process, lag: int) -> StreamCarry:
    return (StreamCarry if process.transform is None else TransformingCarry)(process, lag)


def _is_row_of_numbers(y: Any, channels: int) -> bool:
    if type(y) is np.ndarray:
        return y.shape == (channels,) and y.dtype.type in _PLAIN_NUMBERS
    return type(y) in (list, tuple) and len(y) == channels and _PLAIN_NUMBERS.issuperset(map(type, y))


class _ForInputs:
    """What a part of the model has made ready for single rows. It is made again if their inputs change in form."""

    def __init__(self, make: Callable[[Data], Any]) -> None:
        self._make, self._ready = make, None
        self._width, self._names = -1, object()

    def suiting(self, tail: Tail, row: Row, steps: int) -> Any:
        """Return what suits this row, or None. What is wrong with a row is left for the full checks to report."""
        width = 0 if row.inputs is None else len(row.inputs)
        if width != self._width or tail.input_columns is not self._names:
            if not steps:
                return None
            try:
                if (window := tail.window(steps, row)).n_inputs != width:  # the row lacks what the earlier ones have
                    return None
                self._ready = self._make(window)
            except DataError:
                return None
            self._width, self._names = width, tail.input_columns
        return self._ready


class _MatrixCache:
    """The transition matrices that a stream can have without building a chain.

    In a homogeneous chain, a step's matrix follows from its gap and the inputs at its two ends, which often recur.
    """

    def __init__(self, process: Process, is_lifted: bool) -> None:
        """If the emission has lifted the chain, its matrices are not the ones that the chain's kind knows."""
        self._dynamics, self._is_lifted = process.dynamics, is_lifted
        self._direct = _ForInputs(lambda window: None if is_lifted else self._dynamics.row_matrices(window))
        self._tables: dict[Any, MatrixTable] = {}
        self._step: Any = None

    def into(self, tail: Tail, row: Row, number: int) -> MatrixTable | None:
        """The matrix that leads from the tail's last row into row `number`, if it is known."""
        self._step, last = None, tail.rows[-1]
        if (direct := self._direct.suiting(tail, row, number)) and (table := direct(last, row)):
            return table
        if not self._is_lifted and (listed := self._dynamics.listed_matrix(number)) is not None:
            return listed
        if not self._dynamics.is_homogeneous:
            return None
        try:
            gap = None if row.time is None and last.time is None else row.time - last.time
            found = self._tables.get(step := (type(gap), gap, last.inputs, row.inputs))
        except TypeError:
            return None
        self._step = step
        return found

    def keep(self, table: MatrixTable) -> None:
        """Remember the matrix of the step that was last asked for."""
        if self._step is not None:
            if len(self._tables) >= min(_MOST_MATRICES, _MOST_WEIGHTS // table.moves):
                self._tables.clear()
            self._tables[self._step] = table
