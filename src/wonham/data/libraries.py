"""The few things that pandas, Polars and Arrow each spell in their own way. None is imported until it is needed."""

from abc import ABC, abstractmethod
from functools import cache
from typing import Any, Literal

import numpy as np

from wonham.common.arrays import Array

Kind = Literal["float", "whole", "text", "date", "other"]


class Library(ABC):
    """A column is a series of the library's own. In all three `frame[name]` gives one, and `len` counts its rows."""

    name: str

    @abstractmethod
    def names(self, frame: Any) -> list[Any]: ...

    @abstractmethod
    def kind(self, column: Any) -> Kind:
        """Booleans are whole numbers. Durations are dates. Whole numbers that NumPy has no type for are "other"."""

    @abstractmethod
    def array(self, column: Any) -> Array:
        """With NaN for a missing number, and times in UTC."""

    @abstractmethod
    def coded(self, column: Any) -> tuple[Array, list[Any]]:
        """Text as indices, -1 where missing, and its distinct values. A library hashes far faster than Python can."""

    def items(self, column: Any) -> list[Any]:
        return column.to_list()

    def head(self, column: Any, count: int) -> Any:
        return column if len(column) <= count else column[:count]

    @abstractmethod
    def column(self, items: Any) -> Any: ...

    @abstractmethod
    def taken(self, column: Any, rows: slice | Array) -> Any:
        """Some rows, in a form that `frame` takes."""

    @abstractmethod
    def frame(self, columns: dict[Any, Any], index: Any) -> Any: ...


class _Polars(Library):
    """A series that is worked on loses its name first, since Polars takes one such as ^x$ for a pattern."""

    name = "polars"

    def __init__(self) -> None:
        import polars as pl

        self._pl = pl
        whole = pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64
        self._kinds: dict[type, Kind] = {pl.Float32: "float", pl.Float64: "float"}
        self._kinds.update(dict.fromkeys(whole, "whole"))
        self._kinds.update(dict.fromkeys((pl.String, pl.Categorical, pl.Enum), "text"))
        self._kinds.update(dict.fromkeys((pl.Date, pl.Datetime, pl.Duration), "date"))

    def names(self, frame: Any) -> list[Any]:
        return frame.columns

    def kind(self, column: Any) -> Kind:
        return self._kinds.get(type(dtype := column.dtype)) or ("float" if getattr(dtype, "scale", 0) else "other")

    def array(self, column: Any) -> Array:
        # Narrow whole numbers with gaps would come as single floats.
        kind = type(column.dtype)
        if kind is self._pl.Decimal or (self._kinds.get(kind) == "whole" and column.has_nulls()):
            column = column.cast(self._pl.Float64)
        return column.to_numpy()

    def coded(self, column: Any) -> tuple[Array, list[Any]]:
        pl, column = self._pl, column.alias("")
        if column.dtype != pl.Enum:
            column = column.cast(pl.Enum(column.unique(maintain_order=True).drop_nulls().cast(pl.String)))
        codes = column.to_physical()
        codes = codes.cast(pl.Int32).fill_null(-1) if codes.has_nulls() else codes
        return codes.to_numpy(), column.dtype.categories.to_list()

    def column(self, items: list[Any]) -> Any:
        return self._pl.Series(items)

    def taken(self, column: Any, rows: slice | Array) -> Any:
        return column.alias("")[rows]

    def frame(self, columns: dict[Any, Any], index: Any) -> Any:
        return self._pl.DataFrame([self._pl.Series(str(name), values) for name, values in columns.items()])


class _Pandas(Library):
    name = "pandas"

    def __init__(self) -> None:
        import pandas as pd

        self._pd = pd

    def names(self, frame: Any) -> list[Any]:
        return frame.columns.tolist()

    def kind(self, column: Any) -> Kind:
        if (dtype := column.dtype).kind in "biuf":
            return "float" if dtype.kind == "f" else "whole"
        if dtype.kind in "Mm" or isinstance(dtype, self._pd.PeriodDtype):
            return "date"
        is_text = dtype.kind == "U" or isinstance(dtype, self._pd.StringDtype | self._pd.CategoricalDtype)
        return "text" if is_text else "other"

    def array(self, column: Any) -> Array:
        if isinstance(dtype := column.dtype, np.dtype):
            return column.values
        if dtype.kind in "biuf" and column.hasnans:
            return column.to_numpy(np.float64, na_value=np.nan)
        if isinstance(dtype, self._pd.PeriodDtype):
            return column.array.to_timestamp().to_numpy()
        if dtype.kind == "M" and dtype.type is self._pd.Timestamp and column.dt.tz is not None:
            column = column.dt.tz_convert(None)
        return column.to_numpy()

    def coded(self, column: Any) -> tuple[Array, list[Any]]:
        codes, levels = column.factorize()
        return codes, levels.tolist()

    def items(self, column: Any) -> list[Any]:
        # to_list makes several calls a row for some types, and spells a gap in ways that no other library reads.
        return (column.to_numpy() if column.dtype == object else column.to_numpy(object, na_value=None)).tolist()

    def head(self, column: Any, count: int) -> Any:
        return column if len(column) <= count else column.iloc[:count]

    def column(self, items: Any) -> Any:
        return self._pd.Series(items, copy=False)

    def taken(self, column: Any, rows: slice | Array) -> Any:
        return column.array[rows]  # a series would be aligned by its index

    def frame(self, columns: dict[Any, Any], index: Any) -> Any:
        return self._pd.DataFrame(columns, index)


class _Arrow(Library):
    name = "pyarrow"

    def __init__(self) -> None:
        import pyarrow as pa

        self._pa = pa

    def names(self, frame: Any) -> list[Any]:
        return frame.column_names

    def kind(self, column: Any) -> Kind:
        types, own = self._pa.types, column.type
        if types.is_floating(own) or types.is_integer(own) or types.is_boolean(own):
            return "float" if types.is_floating(own) else "whole"
        if types.is_timestamp(own) or types.is_date(own) or types.is_duration(own):
            return "date"
        return "text" if types.is_string(own) or types.is_large_string(own) or types.is_dictionary(own) else "other"

    def array(self, column: Any) -> Array:
        if column.null_count and self._pa.types.is_boolean(column.type):
            column = column.cast("int8")
        return column.to_numpy(zero_copy_only=False)

    def coded(self, column: Any) -> tuple[Array, list[Any]]:
        coded = self._pa.chunked_array(getattr(column, "chunks", [column])).dictionary_encode()
        coded = coded.unify_dictionaries().combine_chunks()
        return coded.indices.cast("int32").fill_null(-1).to_numpy(), coded.dictionary.to_pylist()

    def items(self, column: Any) -> list[Any]:
        return column.to_pylist()

    def column(self, items: list[Any]) -> Any:
        return self._pa.array(items)

    def taken(self, column: Any, rows: slice | Array) -> Any:
        return column[rows] if isinstance(rows, slice) else column.take(rows)

    def frame(self, columns: dict[Any, Any], index: Any) -> Any:
        return self._pa.table({str(name): values for name, values in columns.items()})


_LIBRARIES = {kind.name: kind for kind in (_Polars, _Pandas, _Arrow)}
BACKENDS = tuple(_LIBRARIES)


@cache
def library(name: str) -> Library:
    return _LIBRARIES[name]()
