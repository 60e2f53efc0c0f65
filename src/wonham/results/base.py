"""What results have in common: they are tables, and those of data line up with its rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray, Immutable, frozen
from wonham.common.names import Names
from wonham.data import Data, make_frame
from wonham.engine import alongside
from wonham.inference import Process
from wonham.show import table

_ROWS_SHOWN = 10


class Result(Immutable):
    _process: Process

    @cached_property
    def _names(self) -> Names:
        return self._process.states

    def _columns(self, rows: Any) -> Iterable[tuple[object, Array]]:
        """The name and the chosen rows of each column of the table."""
        raise NotImplementedError

    def _heading(self) -> str:
        raise NotImplementedError

    def _count_rows(self) -> int:
        raise NotImplementedError

    def to_frame(self, backend: str | None = None) -> Any:
        """A frame of `backend`: "polars", "pandas" or "pyarrow"."""
        return make_frame(named_apart(self._columns(slice(None))), backend)

    def _glimpse(self) -> tuple[list[tuple[object, Array]], int | None]:
        """The first and last rows, and how many come before the gap between them."""
        from wonham.show import spelt_times

        count, half = self._count_rows(), _ROWS_SHOWN // 2
        rows = np.arange(count) if count <= _ROWS_SHOWN else np.r_[:half, count - half : count]
        columns = [
            (name, np.array(spelt_times(values)) if values.dtype.kind == "M" else values)
            for name, values in self._columns(rows)
        ]
        return [("", rows), *columns], half if count > _ROWS_SHOWN else None

    def __repr__(self) -> str:
        return f"{self._heading()}\n{table(*self._glimpse())}"

    def _repr_html_(self) -> str:
        from wonham.show import markup

        return markup.card(self._heading(), markup.result_table(self._names, *self._glimpse()))


def named_apart(columns: Iterable[tuple[object, Array]]) -> dict[str, Array]:
    """A name that is already taken gains an underscore."""
    apart: dict[str, Array] = {}
    for name, values in columns:
        text = str(name)
        while text in apart:
            text += "_"
        apart[text] = values
    return apart


class RowResult(Result):
    """One entry for each row of the data, in the caller's order. `result[i]` is that of sequence i."""

    _data: Data
    _stored: Array  # in the data's stored order
    _rows: Array  # in the caller's
    _totals: FloatArray  # one for each sequence

    def __init__(self, process: Process, data: Data, stored: Array, totals: FloatArray) -> None:
        own = self.__dict__
        own["_process"], own["_data"], own["_stored"], own["_totals"] = process, data, stored, totals
        own["_rows"] = in_callers_order(data, stored)

    def __len__(self) -> int:
        return self._data.n_sequences

    def __getitem__(self, sequence: int) -> Self:
        data, sequence = self._data[sequence], sequence % len(self)
        start, stop = self._data.offsets[sequence : sequence + 2]
        return type(self)(self._process, data, self._stored[start:stop], self._totals[sequence : sequence + 1])

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def _count_rows(self) -> int:
        return len(self._stored)

    def to_frame(self, backend: str | None = None) -> Any:
        """A frame of the library that the data came from, or of `backend`: "polars", "pandas" or "pyarrow"."""
        return self._data.to_frame(named_apart(self._columns(slice(None))), backend)


def in_callers_order(data: Data, stored: Array) -> Array:
    return frozen(data.in_callers_order(stored))


def channel_columns(name: str, values: Array, channels: Sequence[Any] | None = None) -> list[tuple[object, Array]]:
    """A table's columns are told apart by the names of the `channels`, or else by their numbers."""
    if values.ndim == 1:
        return [(name, values)]
    return [(f"{name}_{own}", column) for own, column in zip(channels or range(values.shape[1]), values.T, strict=True)]


def keeping(data: Data) -> Callable[[], Data]:
    """Some results are worked out when first read, by when the caller may have reused the array. So they copy it."""
    return data.copy if data.values.size < 100_000 else alongside(data.copy)


def log_likelihoods_per(per: str, process: Process, data: Data) -> FloatArray:
    """Of each "sequence" or each "step"."""
    if per == "sequence":
        parts = process.log_likelihoods(data)
    else:
        parts = in_callers_order(data, engine.step_log_likelihoods(process.trellis(data)))
    if parts.min(initial=0.0) == -np.inf:
        process.emission.check(data)
    return parts
