"""Read and build pandas, Polars and Arrow frames.

Narwhals says what a column holds and converts it to NumPy. It takes 20 to 45 microseconds to wrap one, which is more
than a whole short call, so the commonest types are listed in `_COMMON_TYPES` and read directly, and results are built
directly. Narwhals has no way to factorise text or to read a pandas index, so each library is asked for those itself.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo
from enum import Enum
from functools import cached_property, lru_cache
from importlib import import_module
from typing import Any, Literal

import numpy as np
lazy import narwhals as nw
lazy import polars as pl

from wonham.common.arrays import Array
from wonham.common.names import listed
from wonham.data.channels import (
    SHORT,
    Channel,
    Table,
    array_channel,
    factorise_array,
    factorise_items,
    list_channel,
    stacked,
    tidied,
)
from wonham.errors import DataError

Kind = Literal["float", "whole", "text", "date", "other"]

BACKENDS = ("polars", "pandas", "pyarrow")
_SERIES = ("Series", "ChunkedArray", "Array")
_FRAMES = ("DataFrame", "LazyFrame", "Table", "RecordBatch")
# By the name of the class of a NumPy, pandas or Polars type, or the name of an Arrow type.
_COMMON_TYPES: dict[str, Kind] = {
    **dict.fromkeys(("Float64DType", "Float32DType", "Float64", "Float32", "double", "float"), "float"),
    **dict.fromkeys(("Int64DType", "Int32DType", "UInt8DType", "Int64", "Int32", "UInt8", "int64", "uint8"), "whole"),
    **dict.fromkeys(("StringDtype", "CategoricalDtype", "String", "Categorical", "Enum", "string"), "text"),
    **dict.fromkeys(("DateTime64DType", "PeriodDtype", "Datetime", "Date"), "date"),
    "ObjectDType": "other",
}


@lru_cache
def _ancestry(kind: type) -> tuple[str, str] | None:
    """The library and the name of the class of frames or series that this one is or extends."""
    bases = ((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)
    return next(((package, name) for package, name in bases if package in BACKENDS and name in _SERIES + _FRAMES), None)


def is_frame(value: Any) -> bool:
    """Whether this is a frame or a series."""
    return _ancestry(value.__class__) is not None


class Column:
    """A pandas, Polars or Arrow series."""

    def __init__(self, native: Any) -> None:
        self.native, self.backend = native, (_ancestry(native.__class__) or ("",))[0]
        name = str(native.type) if self.backend == "pyarrow" else type(native.dtype).__name__
        self._type_name = name
        self._array: Array | None = None
        self.kind = _COMMON_TYPES.get(name) or _kind_of(self._wrapped.dtype)
        self.is_numeric = self.kind in ("float", "whole")

    def _chunked(self) -> Any:
        """Return the series, but an Arrow array as a chunked one, which is the only kind that Narwhals takes."""
        is_bare = self.backend == "pyarrow" and not hasattr(self.native, "chunks")
        return import_module("pyarrow").chunked_array([self.native]) if is_bare else self.native

    @cached_property
    def _wrapped(self) -> nw.Series[Any]:
        return nw.from_native(self._chunked(), series_only=True)

    def array(self) -> Array:
        """Return the values as an array, with NaN for a missing number and times in UTC."""
        if self._array is None:
            if self._type_name.endswith("DType"):  # one of NumPy's, in pandas
                array = self.native.values
            elif self._type_name == "PeriodDtype":
                array = self.native.array.to_timestamp().to_numpy()
            else:
                array = self._chunked().to_numpy() if self._type_name in _COMMON_TYPES else _as_array(self._wrapped)
            is_narrow = self.kind == "whole" and array.dtype == np.float32  # as small integers with gaps come
            self._array = array.astype(np.float64) if is_narrow else array
        return self._array

    def items(self) -> list[Any]:
        """Return the values as Python objects."""
        native = self.native
        if self.backend != "pandas":
            return native.to_list() if self.backend == "polars" else native.to_pylist()
        # to_list makes several calls a row for some types, and spells a gap in ways that no other library reads.
        return (native.to_numpy() if native.dtype == object else native.to_numpy(object, na_value=None)).tolist()

    def head(self, count: int) -> Column:
        return self if len(self.native) <= count else Column(getattr(self.native, "iloc", self.native)[:count])

    def channel(self) -> Channel:
        if self.is_numeric:
            numbers = self.array()
            # Integers with gaps come as floats, which would round the large ones.
            if self.kind == "float" or numbers.dtype.kind != "f" or not (np.abs(numbers) >= 2**53).any():
                return array_channel(numbers)
        elif self.kind == "text":
            return factorise_items(self.items()) if len(self.native) < SHORT else tidied(*self._factorised())
        return list_channel(self.items())

    def _factorised(self) -> tuple[Array, list[Any]]:
        """Return codes, with -1 for missing, and the distinct texts. A library hashes far faster than Python can."""
        if self.backend == "pandas":
            codes, levels = self.native.factorize()
            return codes, levels.tolist()
        if self.backend == "pyarrow":
            coded = self._chunked().dictionary_encode().unify_dictionaries().combine_chunks()
            return coded.indices.cast("int32").fill_null(-1).to_numpy(), coded.dictionary.to_pylist()
        series = self.native.alias("")
        if series.dtype != pl.Enum:
            series = series.cast(pl.Enum(series.unique(maintain_order=True).drop_nulls().cast(pl.String)))
        codes = series.to_physical()
        codes = codes.cast(pl.Int32).fill_null(-1) if codes.has_nulls() else codes
        return codes.to_numpy(), series.dtype.categories.to_list()


def _kind_of(dtype: nw.dtypes.DType) -> Kind:
    """Booleans count as whole numbers, and durations as dates."""
    if dtype.is_float() or (isinstance(dtype, nw.Decimal) and dtype.scale):
        return "float"
    if dtype == nw.Boolean or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):  # which NumPy lacks
        return "whole"
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return "date"
    return "text" if dtype in (nw.String, nw.Categorical, nw.Enum) else "other"


def _as_array(series: nw.Series[Any]) -> Array:
    if series.dtype == nw.Categorical:  # Arrow's own conversion would fill the gaps with values
        return np.array(Column(series.to_native()).items(), object)
    would_be_objects = series.dtype == nw.Decimal or (series.dtype == nw.Boolean and series.null_count())
    return (series.cast(nw.Float64) if would_be_objects else series).to_numpy()


def make_series(items: Any, backend: str) -> Any:
    library = import_module(backend)
    return library.array(items) if backend == "pyarrow" else library.Series(items)


def series_rows(series: Any, rows: slice | Array, backend: str | None) -> Any:
    """Return some rows of a series, in a form that `make_frame` takes."""
    if backend == "pandas":
        return series.array[rows]  # a series would be aligned by its index
    if backend == "polars":
        return series.alias("")[rows]  # Polars takes a name such as ^x$ for a pattern
    return series[rows] if isinstance(rows, slice) else series.take(rows)


class IndexName(Enum):
    """The name of a pandas index that has none, or whose name is taken by a column."""

    UNNAMED = 0

    def __repr__(self) -> str:
        return "the index"


class Frame:
    """A frame, or a series as a frame of one column. A series with no name is called `observation`.

    The levels of a pandas index can be asked for like columns, by their `index_names`.
    """

    def __init__(self, native: Any) -> None:
        self.backend, kind = _ancestry(native.__class__) or ("", "")
        if kind in ("", "LazyFrame"):
            hint = " Collect it first." if kind or hasattr(type(native), "compute") else ""
            raise DataError(f"Expected a pandas, Polars or Arrow frame or series, not a {type(native).__name__}.{hint}")
        self.index: Any = native.index if self.backend == "pandas" else None
        self._native = native
        self._columns: dict[Any, Column] = {}  # pandas takes some 10 microseconds to find one
        if kind in _SERIES:
            name = getattr(native, "name", None)
            self.names = ["observation" if name in (None, "") else name]
            self._columns[self.names[0]] = Column(native)
        elif self.backend == "pandas":
            self.names = native.columns.tolist()
        else:
            self.names = native.columns if self.backend == "polars" else native.column_names
        self._present = set(self.names)
        if len(self._present) < len(self.names):
            twice = max(self.names, key=self.names.count)
            raise DataError(f"Each column needs a name of its own, but several are called {twice!r:.60}.")

        self.index_names: dict[Any, int] = {}  # each level's number
        self.has_date_index = type(index := self.index).__name__ == "DatetimeIndex"
        # An index that has no name and holds numbers only counts the rows.
        if index is not None and (self.has_date_index or index.name is not None or index.dtype.kind not in "iuf"):
            for level, name in enumerate(index.names):
                self.index_names[IndexName.UNNAMED if name is None or name in self._present else name] = level

    def __contains__(self, name: Any) -> bool:
        return name in self._present or name in self.index_names

    def __getitem__(self, name: Any) -> Column:
        if name not in self._columns:
            if name in self.index_names:
                self._columns[name] = Column(make_series(self.index.get_level_values(self.index_names[name]), "pandas"))
            else:
                self._columns[name] = Column(self._native[name])
        return self._columns[name]

    @property
    def index_dates(self) -> Array:
        """The dates of a date index, in UTC and without a copy."""
        return np.asarray(self.index if self.index.tz is None else self.index.tz_convert(None))

    def table(self, names: Sequence[Any]) -> Table:
        if not names:
            raise DataError("The frame has no column left for the observations.")
        return stacked([self[name].channel() for name in names])


def first_column(native: Any) -> Column:
    """Return a series as it is, and the first column of a frame."""
    return (frame := Frame(native))[frame.names[0]]


def is_categorical(column: Any) -> bool:
    """Whether this is a column of a categorical type."""
    type_name = (
        str(getattr(column, "dtype", None) or getattr(column, "type", "")) if type(column) is not np.ndarray else ""
    )
    return type_name.startswith(("category", "Categorical", "Enum", "dictionary"))


def make_frame(columns: Mapping[str, Array | Sequence[Any]], backend: str | None = None, index: Any = None) -> Any:
    """Build a "polars" (the default), "pandas" or "pyarrow" frame. Only pandas has an index."""
    if (backend := backend or "polars") not in BACKENDS:
        raise DataError(f"The backend must be one of {listed(BACKENDS)}, not {backend!r}.")
    library = sys.modules.get(backend) or import_module(backend)
    filled = {name: _for_frame(values, backend) for name, values in columns.items()}
    if backend == "pandas":
        return library.DataFrame(filled, index)
    if backend == "polars":
        return library.DataFrame([library.Series(str(name), values) for name, values in filled.items()])
    return library.table({str(name): values for name, values in filled.items()})


def _for_frame(values: Any, backend: str) -> Any:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "OU":
        return values
    if values.dtype == object and backend != "pandas":
        # A Polars or Arrow column has one type, so names of mixed types can only go in as text.
        items = values.tolist()
        mixed = len(set(map(type, items)) - {type(None)}) > 1
        return [None if item is None else str(item) for item in items] if mixed else items
    if values.dtype.kind == "U" and len(values) >= SHORT:  # each library converts NumPy's text slowly
        codes, levels = factorise_array(values)
        return series_rows(make_series(list(levels), backend), codes, backend)
    return values


def time_zone(times: Any) -> tzinfo | None:
    """Return the zone of the first of these times. A `Data` holds them in UTC."""
    with suppress(ValueError):  # Arrow cannot give nanoseconds without pandas
        if is_frame(times):
            times = first_column(times).head(1).items()
    return getattr(next(iter(times), None), "tzinfo", None)
