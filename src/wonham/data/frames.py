"""Frames and series of any library, in and out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.common.names import listed
from wonham.data.channels import Channel, array_channel, list_channel
from wonham.data.factorise import SHORT, factorise_array, factorise_items, tidied
from wonham.data.libraries import BACKENDS, Library, library
from wonham.errors import DataError

ROLES = ("columns", "by", "time", "inputs", "label")
_SERIES = ("Series", "ChunkedArray", "Array")
_FRAMES = ("DataFrame", "LazyFrame", "Table", "RecordBatch")


@lru_cache
def _ancestry(kind: type) -> tuple[str, str] | None:
    """The library and the name of the class of frames or series that this one is or extends."""
    bases = ((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)
    return next(((package, name) for package, name in bases if package in BACKENDS and name in _SERIES + _FRAMES), None)


def is_frame(value: Any) -> bool:
    """Whether this is a frame or a series."""
    return _ancestry(value.__class__) is not None


class _Index(Enum):
    """Stands for the name of a pandas index that has none."""

    UNNAMED = 0

    def __repr__(self) -> str:
        return "the index"


class Frame:
    """A frame, or a series as a frame of one column. A series with no name is called `observation`.

    The levels of a pandas index can be asked for like columns, by their `index_names`.
    """

    def __init__(self, native: Any) -> None:
        package, kind = _ancestry(native.__class__) or ("", "")
        if kind in ("", "LazyFrame"):
            hint = " Collect it first." if kind or hasattr(type(native), "compute") else ""
            raise DataError(f"Expected a pandas, Polars or Arrow frame or series, not a {type(native).__name__}.{hint}")
        self.library = library(package)
        self.index: Any = native.index if package == "pandas" else None
        if kind in _SERIES:
            name = getattr(native, "name", None)
            self.names = ["observation" if name in (None, "") else name]
            self._columns = {self.names[0]: native}
        else:
            self.names, self._columns = self.library.names(native), native
        self._present = set(self.names)
        if len(self._present) < len(self.names):
            twice = max(self.names, key=self.names.count)
            raise DataError(f"Each column needs a name of its own, but several are called {twice!r:.60}.")

        self._found: dict[Any, Any] = {}
        self._numbers: dict[Any, Array | None] = {}
        self.index_names: dict[Any, int] = {}  # the levels' numbers
        # An index that has no name and holds numbers only counts the rows.
        if (index := self.index) is not None and (index.name is not None or index.dtype.kind not in "iuf"):
            for level, name in enumerate(index.names):
                self.index_names[_Index.UNNAMED if name is None or name in self._present else name] = level

    def __contains__(self, name: Any) -> bool:
        return name in self._present or name in self.index_names

    @property
    def has_date_index(self) -> bool:
        return bool(self.index_names) and type(self.index).__name__ == "DatetimeIndex"

    @property
    def index_dates(self) -> Array:
        """Those of a date index, in UTC and without a copy."""
        return np.asarray(self.index if self.index.tz is None else self.index.tz_convert(None))

    def numbers(self, name: Any) -> Array | None:
        """A column as an array, if it is of a numeric type."""
        if name not in self._numbers:
            own, column = self.library, self[name]
            self._numbers[name] = own.array(column) if own.kind(column) in ("float", "whole") else None
        return self._numbers[name]

    def __getitem__(self, name: Any) -> Any:
        if name not in self._found:  # pandas takes some 10 microseconds to find a column
            level = self.index_names.get(name)
            is_column = level is None
            self._found[name] = (
                self._columns[name] if is_column else self.library.column(self.index.get_level_values(level))
            )
        return self._found[name]

    def channel(self, name: Any) -> Channel:
        own, column = self.library, self[name]
        if (numbers := self.numbers(name)) is not None:
            # Integers with gaps come as floats.
            is_inexact = numbers.dtype.kind == "f" and own.kind(column) == "whole"
            if not is_inexact or not (np.abs(numbers) >= 2**53).any():
                return array_channel(numbers)
        elif own.kind(column) == "text":
            return factorise_items(own.items(column)) if len(column) < SHORT else tidied(*own.coded(column))
        return list_channel(own.items(column))


def name_list(names: Any) -> list[Any]:
    """A keyword takes nothing, one name or several."""
    if names is None:
        return []
    return list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def channel_number(wanted: Any, names: Sequence[Any] | None, count: int) -> int:
    if names is not None and wanted in names:
        return names.index(wanted)
    if isinstance(wanted, int | np.integer) and 0 <= wanted < count:
        return int(wanted)
    known = f"numbered 0 to {count - 1}" if names is None else listed(names)
    raise DataError(f"There is no column {wanted!r}. The columns are {known}.")


def is_categorical(given: Any) -> bool:
    """Whether this is a column of a categorical type."""
    own = str(getattr(given, "dtype", None) or getattr(given, "type", "")) if type(given) is not np.ndarray else ""
    return own.startswith(("category", "Categorical", "Enum", "dictionary"))


def make_frame(columns: Mapping[str, Array | Sequence[Any]], backend: str | None = None, index: Any = None) -> Any:
    """A "polars" (the default), "pandas" or "pyarrow" frame of the given columns. Only pandas has an index."""
    if backend and backend not in BACKENDS:
        raise DataError(f"The backend must be one of {listed(BACKENDS)}, not {backend!r}.")
    own = library(backend or "polars")
    return own.frame({name: _column(values, own) for name, values in columns.items()}, index)


def _column(values: Any, own: Library) -> Any:
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype == object and own.name != "pandas":
        # A Polars or Arrow column has one type, so names of mixed types can only go in as text.
        items = values.tolist()
        mixed = len(set(map(type, items)) - {type(None)}) > 1
        return [None if item is None else str(item) for item in items] if mixed else items
    if values.dtype.kind == "U" and len(values) >= SHORT:  # each library converts NumPy's text slowly
        codes, levels = factorise_array(values)
        return own.taken(own.column(list(levels)), codes)
    return values


def time_zone(times: Any) -> tzinfo | None:
    """That of the first of these times, which `Data` holds in UTC."""
    with suppress(ValueError):  # Arrow cannot give nanoseconds without pandas
        if is_frame(times):
            own = (frame := Frame(times)).library
            times = own.items(own.taken(frame[frame.names[0]], slice(1)))
    return getattr(next(iter(times), None), "tzinfo", None)
