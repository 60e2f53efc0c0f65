"""pandas, Polars and Arrow, in and out. None of them is imported until the caller hands over or asks for a frame."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from wonham.arrays import Array
from wonham.data.channels import Channel, array_channel, list_channel
from wonham.data.factorise import Coded, factorise_array, tidied
from wonham.errors import DataError
from wonham.names import listed

BACKENDS = ("polars", "pandas", "pyarrow")
_NO_ROLES = dict.fromkeys(("by", "time", "inputs", "label"))
_FRAMES = ("DataFrame", "LazyFrame", "Series", "Table", "RecordBatch", "ChunkedArray", "Array")


def is_frame(value: object) -> bool:
    """Whether this is a frame or a series, perhaps of a subclass."""
    return any(kind.__module__.startswith(BACKENDS) and kind.__name__ in _FRAMES for kind in type(value).__mro__)


def wrapped(native: Any) -> Any:
    """A Narwhals frame for a frame or a series. A series with no name is called `observation`."""
    import narwhals as nw

    if type(native).__module__.startswith("pyarrow"):
        import pyarrow as pa

        if isinstance(native, pa.Array | pa.RecordBatch):
            native = pa.chunked_array([native]) if isinstance(native, pa.Array) else pa.table(native)
    try:
        frame = nw.from_native(native, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"Each column needs a name of its own. {error}") from None
    if isinstance(frame, nw.Series):
        return frame.alias("observation" if frame.name in (None, "") else frame.name).to_frame()
    if not isinstance(frame, nw.DataFrame):
        hint = " Collect it first." if isinstance(frame, nw.LazyFrame) else ""
        raise DataError(f"Expected a pandas, Polars or Arrow frame or series, not a {type(native).__name__}.{hint}")
    return frame


def name_list(names: Any) -> list[Any]:
    """A keyword takes nothing, one name or several."""
    if names is None:
        return []
    return list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def assigned(frame: Any, roles: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The columns of each role. By default the observations are those that have no other."""
    named = {role: name_list(names) for role, names in (_NO_ROLES | dict(roles)).items()}
    present = set(frame.columns)
    for role, names in named.items():
        for name in names:
            if not isinstance(name, Hashable) or name not in present:
                raise DataError(
                    f"There is no column {name!r:.60} for {role}=. The columns are {listed(frame.columns)}."
                )
        if role in ("time", "label") and len(names) > 1:
            raise DataError(f"{role}= takes one column, not {listed(names)}.")
    if roles["columns"] is None:
        taken = {name for names in named.values() for name in names}
        named["columns"] = [name for name in frame.columns if name not in taken]
    return named


def channel_number(wanted: Any, names: Sequence[Any] | None, count: int) -> int:
    if names is not None and wanted in names:
        return names.index(wanted)
    if isinstance(wanted, int | np.integer) and 0 <= wanted < count:
        return int(wanted)
    known = f"numbered 0 to {count - 1}" if names is None else listed(names)
    raise DataError(f"There is no column {wanted!r}. The columns are {known}.")


def series_channel(series: Any) -> Channel:
    import narwhals as nw

    series = series.alias("values")  # Polars takes a name such as ^x$ for a pattern
    native, dtype = series.to_native(), series.dtype
    if series.implementation.is_pandas_like() and native.dtype == object:
        return list_channel(native.tolist())
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _factorise_series(native, series.implementation.value)
    if dtype.is_float():
        return array_channel(series.to_numpy())
    if dtype == nw.Boolean or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
        if not series.null_count():
            return array_channel(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0).to_numpy()
        return array_channel(np.ma.masked_array(filled, series.is_null().to_numpy()))
    return list_channel(series.to_list())


def _factorise_series(native: Any, backend: str) -> Coded:
    """Each library hashes its own text far faster than Python can, and reuses the codes of a categorical."""
    if backend == "polars":
        import polars as pl

        if native.dtype != pl.Enum:
            native = native.cast(pl.Enum(native.unique(maintain_order=True).drop_nulls().cast(pl.String)))
        return tidied(native.to_physical().cast(pl.Int32).fill_null(-1).to_numpy(), native.dtype.categories.to_list())
    if backend == "pyarrow":
        coded = native.dictionary_encode().unify_dictionaries().combine_chunks()
        return tidied(coded.indices.cast("int32").fill_null(-1).to_numpy(), coded.dictionary.to_pylist())
    codes, levels = native.factorize()
    return tidied(codes, levels.tolist())


def make_frame(columns: Mapping[str, Array | Sequence[Any]], backend: str | None = None) -> Any:
    """A "polars" (the default), "pandas" or "pyarrow" frame of the given columns."""
    import narwhals as nw

    library: Any = backend or "polars"
    if library not in BACKENDS:
        raise DataError(f"The backend must be one of {listed(BACKENDS)}, not {backend!r}.")
    return nw.from_dict(
        {name: _column(values, library) for name, values in columns.items()}, backend=library
    ).to_native()


def _column(values: Any, backend: Any) -> Any:
    import narwhals as nw

    if backend == "pandas" or not isinstance(values, np.ndarray):
        return values
    if values.dtype == object:
        # A Polars or Arrow column has one type, so names of mixed types can only go in as text.
        items = values.tolist()
        mixed = len(set(map(type, items)) - {type(None)}) > 1
        return [None if item is None else str(item) for item in items] if mixed else items
    if values.dtype.kind == "U" and backend == "polars":
        codes, levels = factorise_array(values)
        return nw.new_series("", levels, nw.String, backend=backend).to_native().gather(codes)
    return values
