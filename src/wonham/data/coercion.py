"""Coerce what a caller gives, be it a list, an array, a tensor or a frame, to a table of channels or to times."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, timedelta
from itertools import chain
from numbers import Number
from os import PathLike
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.common.names import listed
from wonham.common.tensors import detached
from wonham.data.channels import Table, array_table, decoded_table, is_missing, list_table, stacked
from wonham.data.frames import Frame, first_column, is_frame
from wonham.errors import DataError


def as_table(given: Any) -> Table:
    if type(given) is np.ndarray:
        return array_table(given)
    given = detached(given, DataError)
    if isinstance(given, list | tuple):
        return list_table(given)
    if is_frame(given):
        return (frame := Frame(given)).table(frame.names)
    if hasattr(given, "__array__"):
        return array_table(given if np.ma.isMaskedArray(given) else np.asarray(given))
    if isinstance(given, str | bytes | PathLike):
        raise DataError(
            f"The text {given!r:.60} is not a sequence. For one symbol per character use list(text), "
            "for a single symbol [text], and for a file wonham.read(path)."
        )
    if isinstance(given, Mapping | set | frozenset) or not isinstance(given, Iterable):
        raise DataError(f"A sequence must be a list, an array, a series or a data frame, not {given!r:.60}.")
    return list_table(list(given))


def named_columns(columns: Mapping[Any, Any]) -> Array:
    """A mapping from names to columns as one array."""
    tables = [as_table(column) for column in columns.values()]
    if len(shapes := {values.shape for values, _ in tables}) != 1 or min(shapes)[1] != 1:
        found = ", ".join(f"{name!r} has the shape {own.shape}" for name, (own, _) in zip(columns, tables, strict=True))
        raise DataError(f"Each input needs one value a row, but {found or 'none is named'}.")
    return decoded_table(*stacked([(values[:, 0], levels[0]) for values, levels in tables]))


def time_array(given: Any) -> Array:
    """Times as numbers or datetime64 where they are such, and as they are otherwise."""
    if is_frame(given):
        given = first_column(given).array()
    given = detached(given, DataError)
    try:
        times = np.array(given)
    except ValueError:
        raise DataError("The times must be one list with an entry a row, of all the sequences end to end.") from None
    if times.ndim != 1:
        raise DataError(f"The times must be a list with one entry a row, not of shape {times.shape}.")
    if times.dtype != object or not (known := [time for time in times if not is_missing(time)]):
        return times
    if all(isinstance(time, Number) for time in known):
        return np.array([np.nan if is_missing(time) else time for time in times], np.float64)
    if all(isinstance(time, timedelta) for time in known):
        return np.array([None if is_missing(time) else time for time in times], "timedelta64[us]")
    if all(isinstance(time, date) or type(time).__name__ == "Period" for time in known):
        return np.array([None if is_missing(time) else _instant(time) for time in times], "datetime64[us]")
    return times


def _instant(time: Any) -> Any:
    """A pandas period is given by its start, and a time in a zone by its microseconds in UTC."""
    time = getattr(time, "start_time", time)
    return round(time.timestamp() * 1e6) if getattr(time, "tzinfo", None) else time


def concatenated(sequences: Iterable[Any]) -> tuple[Array | list[Any], list[int]]:
    """Sequences end to end, and their lengths."""
    if not np.iterable(sequences):
        raise DataError(f"Give a list of sequences, not {sequences!r:.60}.")
    parts: list[Any] = [
        part if type(part) in (np.ndarray, list, tuple) else decoded_table(*as_table(part)) for part in sequences
    ]
    if not all(type(part) is not np.ndarray or part.ndim for part in parts):
        raise DataError("Each sequence must be a list or an array of steps, not a single value.")
    lengths = list(map(len, parts))
    filled = [part for part in parts if len(part)] or parts[:1]
    if set(map(type, filled)) != {np.ndarray} or len({part.dtype.kind for part in filled}) > 1:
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


def count_rows(given: Any, name: str) -> int:
    """Of times or inputs, which may be a mapping from names to columns."""
    try:
        return len(next(iter(given.values()), ()) if isinstance(given, Mapping) else given)
    except TypeError:
        raise DataError(f"{name} is {given!r:.60}; it must have an entry for each row.") from None
