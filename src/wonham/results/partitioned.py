"""Results with a row for each row of data in partitions. The rows are worked out when, and where, they are read."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NoReturn

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.data import Partitioned
from wonham.engine import likeliest
from wonham.errors import DataError
from wonham.inference import Process, Rows, Solved, weighted_total
from wonham.parameters import most_rows
from wonham.results.base import RowResult, in_callers_order
from wonham.results.paths import Path
from wonham.results.probabilities import Filtered, Smoothed


def _solved(process: Process, data: Partitioned, output: Any) -> Solved:
    return Solved(process, data.as_expected(process.expected), output)


def _rows(solved: Solved) -> Sequence[Any]:
    """A handle on each partition's results, in the caller's order."""
    return solved.data.layout.as_given(solved.rows())


def log_likelihood(process: Process, data: Partitioned, per: str | None) -> float | FloatArray:
    solved = _solved(process, data, "step_log_likelihoods" if per == "step" else "totals")
    if per == "step":
        return _collected(solved)
    return solved.totals if per == "sequence" else weighted_total(data, solved.totals)


def result(kind: type[RowResult], process: Process, data: Partitioned) -> Any:
    """What stands in for that kind of result."""
    return {Filtered: FilteredPartitions, Smoothed: SmoothedPartitions, Path: PathPartitions}[kind](process, data)


def _collected(solved: Solved, *shape: int, dtype: Any = np.float64) -> Array:
    """All the rows in this process, in the caller's order."""
    data, done = solved.data, 0
    if data.n_rows > most_rows(max(shape, default=1)):
        raise DataError(f"The {data.n_rows:,} rows would not fit in memory. Read them with frames() or to_frame().")
    rows = np.empty((data.n_rows, *shape), dtype)
    for block in data.executor.gather([data.executor.defer(_in_order, handle) for handle in _rows(solved)]):
        rows[done : (done := done + len(block))] = block
    return frozen(rows)


def _in_order(rows: Rows) -> Array:
    assert rows.part.source is not None
    return in_callers_order(rows.part.source, rows.stored)


def step_frames(process: Process, data: Partitioned) -> Iterator[Any]:
    """Each row's log-likelihood, with its id and time."""
    return data.executor.stream(
        [data.executor.defer(_step_frame, handle) for handle in _rows(_solved(process, data, "step_log_likelihoods"))]
    )


def _step_frame(rows: Rows) -> Any:
    assert rows.part.source is not None
    return rows.part.source.to_frame({"log_likelihood": _in_order(rows)})


def _frame(kind: type[RowResult], process: Process, backend: str | None, rows: Rows) -> Any:
    assert rows.part.source is not None
    return kind(process, rows.part.source, rows.stored, rows.totals).to_frame(backend)


class _InPartitions:
    _output: ClassVar[str]
    _kind: ClassVar[type[RowResult]]

    def __init__(self, process: Process, data: Partitioned) -> None:
        self._solved = _solved(process, data, self._output).require_possible()

    def _frames(self, backend: str | None) -> list[Any]:
        solved = self._solved
        if not solved.data.n_rows:
            raise DataError("The data has no rows to make a frame of.")
        convert = partial(_frame, self._kind, solved.process, backend)
        return [solved.data.executor.defer(convert, handle) for handle in _rows(solved)]

    def frames(self, backend: str | None = None) -> Iterator[Any]:
        """A frame for each partition, brought to this process a few at a time."""
        return self._solved.data.executor.stream(self._frames(backend))

    def to_frame(self, backend: str | None = None) -> Any:
        """For a Dask frame, a lazy Dask frame with the same partitions and index. Otherwise one frame in memory."""
        data = self._solved.data
        return data.executor.frame(self._frames(backend), data.layout.as_given(data.layout.numbers.tolist()), backend)

    def plot(self, *_: Any, **__: Any) -> NoReturn:
        raise DataError(
            "A result on partitioned data cannot be drawn, since a picture needs its rows in memory. "
            "Read the part to be shown with wonham.read or Data.from_frame, and give it to model.plot."
        )


class _Laws(_InPartitions):
    @property
    def log_likelihood(self) -> float:
        return float(self._solved.totals.sum())

    @cached_property
    def probabilities(self) -> FloatArray:
        """(rows, states), all in this process's memory."""
        return _collected(self._solved, len(self._solved.process.states))

    @cached_property
    def states(self) -> Array:
        return frozen(self._solved.process.states.array[likeliest(self.probabilities)])

    def __repr__(self) -> str:
        return f"{self._kind.__name__} in partitions: log-likelihood {self.log_likelihood:.10g}"


class FilteredPartitions(_Laws):
    _output, _kind = "filtered", Filtered


class SmoothedPartitions(_Laws):
    _output, _kind = "smoothed", Smoothed


class PathPartitions(_InPartitions):
    _output, _kind = "path", Path

    @property
    def log_probability(self) -> float:
        return float(self._solved.totals.sum())

    @cached_property
    def indices(self) -> IntArray:
        """The number of the state at each row, all in this process's memory."""
        return _collected(self._solved, dtype=np.int64)

    @cached_property
    def states(self) -> Array:
        return frozen(self._solved.process.states.array[self.indices])

    def __repr__(self) -> str:
        return f"Path in partitions: log-probability {self.log_probability:.10g}"
