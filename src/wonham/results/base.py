"""What results have in common: they are tables, and those of data line up with its rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, Immutable, frozen
from wonham.common.names import Names
from wonham.common.pickling import Pickled
from wonham.data import Data, make_frame
from wonham.engine import run_in_background
from wonham.inference import Process
from wonham.parameters import Domain, numbers
lazy from wonham import show

type Channels = str | int | Sequence[str | int]
type Columns = Iterable[tuple[object, Array]]
_LEVEL = Domain("between 0 and 1", lambda level: (level > 0) & (level < 1))


class Result(Immutable, Pickled):
    """A table that can be printed, shown in a notebook and turned into a frame."""

    _process: Process

    @cached_property
    def _names(self) -> Names:
        return self._process.states

    def _columns(self, rows: Any) -> Columns:
        """Yield the name and the chosen rows of each column of the table."""
        raise NotImplementedError

    def _heading(self) -> str:
        raise NotImplementedError

    def _count_rows(self) -> int:
        raise NotImplementedError

    def to_frame(self, backend: str | None = None) -> Any:
        """Return the result as a table, with the data's id and time columns where it has rows of data.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. By default, the one that the data came from, or else one that is installed.

        Returns
        -------
        data frame

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.viterbi(["dirty", "dirty", "clean"]).to_frame("pandas")
           state
        0  rainy
        1  rainy
        2  sunny
        """
        return self._frame(with_unique_names(self._columns(slice(None))), backend)

    def _frame(self, columns: dict[str, Array], backend: str | None) -> Any:
        return make_frame(columns, backend)

    def __repr__(self) -> str:
        return show.result_text(self._heading(), self._count_rows(), self._columns)

    def _repr_html_(self) -> str:
        return show.result_card(self._heading(), self._count_rows(), self._columns, self._names)


def with_unique_names(columns: Columns) -> dict[str, Array]:
    """Collect columns by name. A name that is already taken gains an underscore."""
    apart: dict[str, Array] = {}
    for name, values in columns:
        text = str(name)
        while text in apart:
            text += "_"
        apart[text] = values
    return apart


class RowResult(Result):
    """A result with an entry for each row of the data, in the caller's order. `result[i]` is that of sequence i."""

    _keys: ClassVar[tuple[str, str]]  # what a document calls the rows and the totals
    _data: Data
    _stored: Array  # in the data's stored order
    _rows: Array  # in the caller's
    _totals: FloatArray  # one for each sequence

    def __init__(self, process: Process, data: Data, stored: Array, totals: FloatArray) -> None:
        fields = self.__dict__  # `vars(self).update` would slow a short call
        fields["_process"], fields["_data"], fields["_stored"], fields["_totals"] = process, data, stored, totals
        fields["_rows"] = in_callers_order(data, stored)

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

    def _frame(self, columns: dict[str, Array], backend: str | None) -> Any:
        return self._data.to_frame(columns, backend)

    def _document(self) -> dict[str, Any]:
        rows, totals = self._keys
        return {"process": self._process, "data": self._data, rows: self._stored, totals: self._totals}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(document["process"], document["data"], *(document[key] for key in cls._keys))


def in_callers_order(data: Data, stored: Array) -> Array:
    return frozen(data.in_callers_order(stored))


def channel_columns(name: str, values: Array, channels: Sequence[Any] | None = None) -> list[tuple[object, Array]]:
    """Split values into columns, which are told apart by the names of the `channels` or else by their numbers."""
    if values.ndim == 1:
        return [(name, values)]
    names = [f"{name}_{channel}" for channel in channels or range(values.shape[1])]
    return list(zip(names, values.T, strict=True))


def sequence_names(data: Data) -> Array | None:
    """Return what a table calls each sequence, or None if there is one alone and it has no id."""
    if data.keys is None:
        return None if data.n_sequences == 1 else np.arange(data.n_sequences)
    return np.array([key if isinstance(key, int | float | str) else str(key) for key in data.keys])


def checked_levels(q: Any) -> FloatArray:
    return numbers(q, "The quantile's level", _LEVEL, [0, 1], "a level or a list of levels")


def copy_in_background(data: Data) -> Callable[[], Data]:
    """Start copying the data, and return a function that gives the copy.

    Some results are worked out when first read, by when the caller may have reused the array.
    """
    return run_in_background(data.copy) if data.values.size >= 100_000 and data.is_exposed else data.copy
