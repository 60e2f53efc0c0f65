"""Coerce what a caller gives, be it a list, an array, a tensor or a frame, to a table of channels or to times."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from itertools import chain, compress
from numbers import Number
from operator import attrgetter
from os import PathLike
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.common.names import listed
from wonham.common.tensors import detached
from wonham.data.channels import Table, array_table, decoded_table, is_missing, list_table, stacked
from wonham.data.frames import Frame, first_column, is_frame
from wonham.errors import DataError


def as_table(source: Any) -> Table:
    """Make a table of channels from one sequence in any of the forms that users give."""
    if type(source) is np.ndarray:
        return array_table(source)
    source = detached(source, DataError)
    if isinstance(source, list | tuple):
        return list_table(source)
    if is_frame(source):
        return (frame := Frame(source)).table(frame.names)
    if hasattr(source, "__array__"):
        return array_table(source if np.ma.isMaskedArray(source) else np.asarray(source))
    if isinstance(source, str | bytes | PathLike):
        raise DataError(
            f"The text {source!r:.60} is not a sequence. For one symbol per character use list(text), "
            "for a single symbol [text], and for a file wonham.read(path)."
        )
    if isinstance(source, Mapping | set | frozenset) or not isinstance(source, Iterable):
        raise DataError(f"A sequence must be a list, an array, a series or a data frame, not {source!r:.60}.")
    return list_table(list(source))


def named_columns(columns: Mapping[Any, Any]) -> Array:
    """Make one array from a mapping of names to columns."""
    tables = [as_table(column) for column in columns.values()]
    if len(shapes := {values.shape for values, _ in tables}) != 1 or min(shapes)[1] != 1:
        found = ", ".join(
            f"{name!r} has the shape {values.shape}" for name, (values, _) in zip(columns, tables, strict=True)
        )
        raise DataError(f"Each input needs one value a row, but {found or 'none is named'}.")
    return decoded_table(*stacked([(values[:, 0], levels[0]) for values, levels in tables]))


def time_array(source: Any) -> Array:
    """Return times as numbers, datetime64 or timedelta64 if they are such, and otherwise as they are."""
    if is_frame(source):
        source = first_column(source).array()
    source = detached(source, DataError)
    try:
        times = np.array(source)
    except ValueError:
        raise DataError("The times must be one list with an entry a row, of all the sequences end to end.") from None
    if times.ndim != 1:
        raise DataError(f"The times must be a list with one entry a row, not of shape {times.shape}.")
    if times.dtype != object or not (known := [time for time in times if not is_missing(time)]):
        return times
    if all(isinstance(time, Number) for time in known):
        return np.array([np.nan if is_missing(time) else time for time in times], np.float64)
    if all(isinstance(time, timedelta | np.timedelta64) for time in known):
        return np.array([None if is_missing(time) else time for time in times], "timedelta64[us]")
    if all(isinstance(time, date | np.datetime64) or type(time).__name__ == "Period" for time in known):
        return np.array([None if is_missing(time) else _instant(time) for time in times], "datetime64[us]")
    return times


def _instant(time: Any) -> Any:
    """Replace a pandas period by its start, and a time in a zone by its microseconds in UTC."""
    time = getattr(time, "start_time", time)
    return round(time.timestamp() * 1e6) if getattr(time, "tzinfo", None) else time


def concatenated(sequences: Iterable[Any]) -> tuple[Array | list[Any], list[int]]:
    """Put sequences end to end, and return their lengths too."""
    if not np.iterable(sequences):
        raise DataError(f"Give a list of sequences, not {sequences!r:.60}.")
    plain = {np.ndarray, list, tuple}
    if not plain.issuperset(map(type, parts := list(sequences))):
        parts = [part if type(part) in plain else decoded_table(*as_table(part)) for part in parts]
    try:
        lengths = list(map(len, parts))
    except TypeError:
        raise DataError("Each sequence must be a list or an array of steps, not a single value.") from None
    filled = list(compress(parts, lengths)) or parts[:1]
    types = set(map(attrgetter("dtype"), filled)) if set(map(type, filled)) == {np.ndarray} else set()
    if len({dtype.kind for dtype in types}) != 1:
        return list(chain.from_iterable(p.tolist() if isinstance(p, np.ndarray) else p for p in filled)), lengths
    try:
        return np.concatenate(filled), lengths
    except ValueError:
        first = np.shape(filled[0])
        odd = next(at for at, part in enumerate(parts) if len(part) and np.shape(part)[1:] != first[1:])
        raise DataError(
            f"Sequence {odd} has the shape {np.shape(parts[odd])} and an earlier one {first}; "
            "all must have the same channels."
        ) from None


def name_list(names: Any) -> list[Any]:
    """Make a list from a keyword that takes None, one name or several."""
    if names is None:
        return []
    return list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def channel_number(wanted: Any, names: Sequence[Any] | None, count: int) -> int:
    """Find a column by its name, or else by its number."""
    if names is not None and wanted in names:
        return names.index(wanted)
    if isinstance(wanted, int | np.integer) and 0 <= wanted < count:
        return int(wanted)
    known = f"numbered 0 to {count - 1}" if names is None else listed(names)
    raise DataError(f"There is no column {wanted!r}. The columns are {known}.")


def count_rows(source: Any, name: str) -> int:
    """Count the rows of times or inputs, which may be a mapping from names to columns."""
    try:
        return len(next(iter(source.values()), ()) if isinstance(source, Mapping) else source)
    except TypeError:
        raise DataError(f"{name} is {source!r:.60}; it must have an entry for each row.") from None
