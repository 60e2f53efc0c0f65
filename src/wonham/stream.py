"""The filter for a live feed."""

import math
from collections import deque
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from wonham.arrays import FloatArray, frozen
from wonham.data import as_data
from wonham.data.excerpt import Excerpt
from wonham.documents import PathLike, read_document, write_document
from wonham.domains import Domain
from wonham.engine import inference
from wonham.engine.evidence import evidence_of
from wonham.engine.job import Outputs
from wonham.engine.live import Live
from wonham.engine.scorers import given_scorer
from wonham.engine.seams import solve_unfinished
from wonham.engine.trellis import Trellis
from wonham.errors import DataError, ModelError
from wonham.parameters import numbers, whole_number
from wonham.process import Process, law_from
from wonham.results.forecast import Forecast, forecast_from, rows_ahead
from wonham.saving import from_document, to_document
from wonham.schema import check_keys, naming

MOST_LAG = 10**6
_PLAIN_NUMBERS = frozenset([float, int, np.float64, np.float32, np.int64, np.int32])
_PLAIN_SYMBOLS = _PLAIN_NUMBERS | {str, bool, np.str_}
_LOG = Domain("a finite number or minus infinity", lambda x: x < np.inf)
_STATE_KEYS = ("lag", "steps", "log_likelihood", "filtered", "log_predicted", "recent")


class Stream:
    """Takes one observation at a time, in constant memory. Made by `HMM.stream`."""

    def __init__(self, process: Process, lag: int = 0) -> None:
        if not process.is_memoryless:
            raise ModelError("This kind of model cannot be streamed.")
        self._process = process
        self._lag = whole_number(lag, "lag", 0, MOST_LAG)
        self.steps = 0
        self._live = Live(process.chain, process.emission.channels, len(process.states))
        # For each of the last lag + 1 steps: the log prediction before it, and its scores.
        self._recent: deque[tuple[FloatArray, FloatArray]] = deque(maxlen=self._lag + 1)
        self._value = np.zeros(process.emission.channels)
        self._codes: Mapping[Any, int] | None
        scorer, self._codes = process.emission.live() or (None, None)
        self._evidence: Any = scorer and evidence_of(
            scorer, self._value[None], len(process.states), None, process.chain.owners
        )
        self._numbers = _PLAIN_NUMBERS if scorer and self._codes is None and len(self._value) == 1 else frozenset()

    def update(self, y: Any = None, *, time: Any = None, inputs: Any = None) -> FloatArray:
        """The law of the state given `y` and all before it. For a missing `y`, None or NaN, it is the prediction.

        An observation that is refused leaves the stream as it was.
        """
        live, law = self._live, None
        earlier = live.log_predicted.copy() if self._lag else None
        if type(y) in self._numbers:
            self._value[0] = y
            law = live.advance(self._evidence)
        elif self._codes is not None and type(y) in _PLAIN_SYMBOLS and y in self._codes:
            self._value[0] = self._codes[y]
            law = live.advance(self._evidence)
        elif (
            self._evidence
            and self._codes is None
            and type(y) is np.ndarray
            and y.shape == self._value.shape
            and y.dtype == np.float64
        ):
            self._value[:] = y
            law = live.advance(self._evidence)
        if law is None:
            law = self._update_with_checks(y)
        if earlier is not None:
            self._recent.append((earlier, live.last_scores()))
        self.steps += 1
        return law

    def _update_with_checks(self, y: Any) -> FloatArray:
        emission = self._process.emission
        if y is None or y is np.ma.masked or (isinstance(y, float | np.floating) and math.isnan(y)):
            y = None if emission.channels == 1 else [None] * emission.channels
        data = Excerpt(
            as_data(y[None] if isinstance(y, np.ndarray) else [y]), 0, 1, lambda *_: f"position {self.steps}"
        )
        if (law := self._live.advance(self._process.trellis(data).evidence)) is None:
            emission.check(data)
            raise DataError(
                f"The observation {y!r:.60} at position {self.steps} has probability zero under the model: "
                "no state that the chain can be in by then emits it."
            )
        return law

    def extend(self, data: Any) -> FloatArray:
        """`update` for a block of rows, at the speed of `HMM.filter`: (rows, states).

        If any row is refused, the stream is left as it was before them all.
        """
        process, live, data = self._process, self._live, self._process.observed(data)
        if data.n_sequences != 1:
            raise DataError(f"A stream follows one sequence, not {data.n_sequences}. Give each a stream of its own.")
        laws, recent = np.empty((data.n_rows, len(process.states))), []
        log_predicted, gained = live.log_predicted.copy(), 0.0
        # The rows that `lagged` may look back on go one at a time, which leaves their predictions and scores.
        bulk = max(0, data.n_rows - self._lag - 1) if self._lag else data.n_rows
        for start, stop in pairwise([0, *range(bulk, data.n_rows + 1)]):
            rows = data if stop - start == data.n_rows else Excerpt(data, start, stop)
            trellis = process.trellis(rows)._replace(log_initial=log_predicted, ends=False)
            (total,), (following,) = solve_unfinished(trellis, Outputs(False, laws[start:stop]))
            if total == -math.inf:
                process.emission.check(data)
                row = start + (inference.step_log_likelihoods(trellis) == -math.inf).argmax()
                raise DataError(
                    f"The observation at {data.place(row)} has probability zero under the model: no state that the "
                    f"chain can be in by then{', and that its label allows,' * data.has_labels} emits it."
                )
            if start >= bulk and stop > start:
                probe = Live(process.chain, process.emission.channels, len(process.states))
                probe.log_predicted[:] = log_predicted
                probe.advance(trellis.evidence)
                recent.append((log_predicted, probe.last_scores()))
            log_predicted, gained = following, gained + float(total)
        if data.n_rows:
            live.log_predicted[:], live.filtered = log_predicted, frozen(laws[-1].copy())
            live.log_likelihood += gained
            self._recent.extend(recent)
            self.steps += data.n_rows
        return frozen(laws)

    @property
    def lag(self) -> int:
        return self._lag

    @property
    def log_likelihood(self) -> float:
        """Of the observations so far. The feed has not ended, so no end probability is in it."""
        return self._live.log_likelihood

    @property
    def predicted(self) -> FloatArray:
        """The law of the state at the next observation."""
        return law_from(self._process.chain, self._live.log_predicted)

    @property
    def lagged(self) -> FloatArray | None:
        """The law of the state `lag` steps before the latest observation, given them all. None until there is one."""
        if self.steps <= self._lag:
            return None
        if not self._lag:
            return self._live.filtered
        evidence = evidence_of(
            given_scorer(), np.array([scores for _, scores in self._recent]), self._process.chain.states
        )
        window = Trellis(self._process.chain, evidence, len(self._recent), None, self._recent[0][0], ends=False)
        return inference.smoothed(window)[0][0]

    def forecast(self, *, steps: int) -> Forecast:
        future = rows_ahead(self._process, 1, steps, None, None)
        return forecast_from(self._process, None, future, self._live.log_predicted)

    def save(self, path: PathLike) -> None:
        """Write the model and the stream's state to a .json or .toml file, for `load_stream`."""
        write_document(path, to_document(self._process) | {"stream": self._state()})

    def _state(self) -> dict[str, Any]:
        states = len(self._process.states)
        return {
            "lag": self._lag,
            "steps": self.steps,
            "log_likelihood": self.log_likelihood,
            "filtered": self._live.filtered.tolist(),
            "log_predicted": _spelt(self._live.log_predicted[:states]),
            "recent": [_spelt(np.append(earlier[:states], scores)) for earlier, scores in self._recent],
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _resumed, (self._process, self._state())

    def __repr__(self) -> str:
        return f"Stream(steps={self.steps}, lag={self._lag}, log_likelihood={self.log_likelihood:.10g})"


def _spelt(logs: FloatArray) -> list[float | str]:
    """JSON has no infinity."""
    return [log if log > -math.inf else "-inf" for log in logs.tolist()]


def _resumed(process: Process, state: Any) -> Stream:
    check_keys(state, _STATE_KEYS, _STATE_KEYS, "a stream")
    stream, states = Stream(process, state["lag"]), len(process.states)
    live = stream._live

    def vector(given: Any, name: str, length: int) -> FloatArray:
        if len(found := numbers(given, name, _LOG, [1], "a list of numbers")) != length:
            raise ModelError(f"{name} has {len(found)} entries; it must have {length}.")
        return found

    stream.steps = whole_number(state["steps"], "steps", 0, 2**63)
    live.log_likelihood = float(numbers(state["log_likelihood"], "log_likelihood", _LOG, [0], "a number"))
    live.filtered = vector(state["filtered"], "filtered", states)
    held = min(stream.steps, stream.lag + 1) if stream.lag else 0
    if not isinstance(state["recent"], list) or len(state["recent"]) != held:
        raise ModelError(f"recent must be a list of {held} steps.")
    for step in state["recent"]:
        live.log_predicted[:states], scores = vector(step, "recent", 2 * states).reshape(2, states)
        stream._recent.append((live.log_predicted.copy(), scores))
    live.log_predicted[:states] = vector(state["log_predicted"], "log_predicted", states)
    return stream


def load_stream(path: PathLike) -> Stream:
    """Resume a stream that `Stream.save` wrote."""
    document = read_document(path)
    with naming(path):
        if "stream" not in document:
            raise ModelError("It holds a model but no stream; open it with load.")
        state = document.pop("stream")
        return _resumed(from_document(document), state)
