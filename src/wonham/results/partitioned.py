"""Results with a row for each row of data in partitions. The rows are computed when, and where, they are read."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.pickling import Pickled
from wonham.data import Handle, Partitioned
from wonham.engine import likeliest
from wonham.errors import DataError
from wonham.inference import Output, Process, Rows, Solved, weighted_total
from wonham.parameters import most_rows
from wonham.results.base import RowResult, in_callers_order
from wonham.results.paths import Path
from wonham.results.probabilities import Filtered, Smoothed


def _solve(process: Process, data: Partitioned, output: Output) -> Solved:
    return Solved(process, data.as_expected(process.expected), output)


def _on_each(solved: Solved, task: Callable[[Rows], Any]) -> list[Handle]:
    """A handle on what the task makes of each partition's rows, in the caller's order."""
    return [solved.data.executor.defer(task, handle) for handle in solved.data.layout.as_given(solved.rows())]


def _collected(solved: Solved, *shape: int, dtype: Any = np.float64) -> Array:
    """Bring all the rows to this process, in the caller's order."""
    data, done = solved.data, 0
    if data.n_rows > most_rows(max(shape, default=1)):
        raise DataError(f"The {data.n_rows:,} rows would not fit in memory. Read them with frames() or to_frame().")
    rows = np.empty((data.n_rows, *shape), dtype)
    for block in data.executor.gather(_on_each(solved, _in_order)):
        rows[done : (done := done + len(block))] = block
    return frozen(rows)


def _in_order(rows: Rows) -> Array:
    assert rows.part.source is not None
    return in_callers_order(rows.part.source, rows.stored)


def _step_frame(rows: Rows) -> Any:
    assert rows.part.source is not None
    return rows.part.source.to_frame({"log_likelihood": _in_order(rows)})


def _frame(kind: type[RowResult], process: Process, backend: str | None, rows: Rows) -> Any:
    assert rows.part.source is not None
    return kind(process, rows.part.source, rows.stored, rows.totals).to_frame(backend)


def log_likelihood(process: Process, data: Partitioned, per: str | None) -> float | FloatArray:
    """`HMM.log_likelihood` for data in partitions."""
    if per == "step":
        return _collected(_solve(process, data, "step_log_likelihoods"))
    totals = _solve(process, data, "totals").totals
    return totals if per == "sequence" else weighted_total(data, totals)


def step_frames(process: Process, data: Partitioned) -> Iterator[Any]:
    """Yield a frame for each partition, with each row's log-likelihood, id and time."""
    return data.executor.stream(_on_each(_solve(process, data, "step_log_likelihoods"), _step_frame))


class _InPartitions(Pickled):
    _output: ClassVar[Output]
    _in_memory: ClassVar[type[RowResult]]  # the kind of result that this stands in for

    def __init__(self, process: Process, data: Partitioned) -> None:
        self._process, self._data = process, data
        self._totals = self._solved.totals

    @cached_property
    def _solved(self) -> Solved:
        """The pass over the partitions. After unpickling, it is run again when rows are first read."""
        return _solve(self._process, self._data, self._output).require_possible()

    def _document(self) -> dict[str, Any]:
        return {"process": self._process, "data": self._data, "totals": self._totals}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        result = cls.__new__(cls)
        result._process, result._data, result._totals = document["process"], document["data"], document["totals"]
        return result

    def _frames(self, backend: str | None) -> list[Handle]:
        if not self._solved.data.n_rows:
            raise DataError("The data has no rows to make a frame of.")
        return _on_each(self._solved, partial(_frame, self._in_memory, self._solved.process, backend))

    def frames(self, backend: str | None = None) -> Iterator[Any]:
        """Yield a frame for each partition. Only a few are in memory at a time.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frames. By default it is that of the data.

        Returns
        -------
        iterator of frames

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1))
        >>> [len(frame) for frame in model.smooth(wh.scan(np.zeros(5), rows=2)).frames()]
        [2, 2, 1]
        """
        return self._solved.data.executor.stream(self._frames(backend))

    def to_frame(self, backend: str | None = None) -> Any:
        """Return all the rows as one frame.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. By default it is that of the data.

        Returns
        -------
        frame
            For Dask data, a lazy Dask frame with the same partitions and index. Otherwise a frame in memory.

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1))
        >>> model.smooth(wh.scan(np.zeros(5), rows=2)).to_frame().shape
        (5, 3)
        """
        data = self._solved.data
        return data.executor.frame(self._frames(backend), data.layout.as_given(data.layout.numbers.tolist()), backend)

    def plot(self, *_: object, **__: object) -> NoReturn:
        """Raise `DataError`, since a picture needs its rows in memory. Read a part and give it to `HMM.plot`."""
        raise DataError(
            "A result on partitioned data cannot be drawn, since a picture needs its rows in memory. "
            "Read the part to be shown with wonham.read or Data.from_frame, and give it to model.plot."
        )


class _ProbabilitiesInPartitions(_InPartitions):
    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of all the data.

        >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1))
        >>> round(model.filter(wh.scan(np.zeros(5), rows=2)).log_likelihood, 1)
        -5.7
        """
        return float(self._totals.sum())

    @cached_property
    def probabilities(self) -> FloatArray:
        """The probability of each state at each row, of shape (rows, states). Reading it brings them all into memory.

        >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1))
        >>> model.filter(wh.scan(np.zeros(5), rows=2)).probabilities.shape
        (5, 2)
        """
        return _collected(self._solved, len(self._process.states))

    @cached_property
    def states(self) -> Array:
        """The name of the likeliest state at each row. Reading it brings all the probabilities into memory.

        >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1), states=["low", "high"])
        >>> model.smooth(wh.scan(np.array([0.0, 0, 4]), rows=2)).states.tolist()
        ['low', 'low', 'high']
        """
        return frozen(self._process.states.array[likeliest(self.probabilities)])

    def __repr__(self) -> str:
        return f"{self._in_memory.__name__} in partitions: log-likelihood {self.log_likelihood:.10g}"


class FilteredPartitions(_ProbabilitiesInPartitions):
    """What `HMM.filter` returns for data from `wonham.scan` or `Data.from_dask`.

    The rows are computed when they are read, so the data must not change while the result is in use.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1))
    >>> model.filter(wh.scan(np.zeros(5), rows=2)).to_frame().shape
    (5, 3)
    """

    _kind, _output, _in_memory = "FilteredPartitions", "filtered", Filtered


class SmoothedPartitions(_ProbabilitiesInPartitions):
    """What `HMM.smooth` returns for data from `wonham.scan` or `Data.from_dask`.

    The rows are computed when they are read, so the data must not change while the result is in use.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1))
    >>> model.smooth(wh.scan(np.zeros(5), rows=2)).probabilities.shape
    (5, 2)
    """

    _kind, _output, _in_memory = "SmoothedPartitions", "smoothed", Smoothed


class PathPartitions(_InPartitions):
    """What `HMM.viterbi` returns for data from `wonham.scan` or `Data.from_dask`.

    The rows are computed when they are read, so the data must not change while the result is in use.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1))
    >>> [len(frame) for frame in model.viterbi(wh.scan(np.zeros(5), rows=2)).frames()]
    [2, 2, 1]
    """

    _kind, _output, _in_memory = "PathPartitions", "path", Path

    @property
    def log_probability(self) -> float:
        """The log of the joint probability of the path and the data.

        >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1))
        >>> round(model.viterbi(wh.scan(np.zeros(5), rows=2)).log_probability, 1)
        -5.7
        """
        return float(self._totals.sum())

    @cached_property
    def indices(self) -> IntArray:
        """The number of the state at each row. Reading it brings them all into memory.

        >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1))
        >>> model.viterbi(wh.scan(np.array([0.0, 0, 4]), rows=2)).indices
        array([0, 0, 1])
        """
        return _collected(self._solved, dtype=np.int64)

    @cached_property
    def states(self) -> Array:
        """The name of the state at each row. Reading it brings them all into memory.

        >>> model = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Gaussian([0, 3], 1), states=["low", "high"])
        >>> model.viterbi(wh.scan(np.array([0.0, 0, 4]), rows=2)).states.tolist()
        ['low', 'low', 'high']
        """
        return frozen(self._process.states.array[self.indices])

    def __repr__(self) -> str:
        return f"Path in partitions: log-probability {self.log_probability:.10g}"
