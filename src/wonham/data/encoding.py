"""Encode a channel as a model needs it: as indices of its symbols or states, or as numbers."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.common.names import Names
from wonham.data.channels import NOT_AVAILABLE, SHORT, Levels, chunks, code_type, factorise_array, look_up, short_codes
from wonham.data.origin import Origin
from wonham.errors import DataError

Place = Callable[[int], str]

# The same among labels, where "none" is more often a state than a gap, and "." a tag.
_UNKNOWN_LABELS = ("NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_UNSIGNED = {np.dtype(code): np.dtype(f"u{np.dtype(code).itemsize}") for code in "?bBhHiIlLqQ"}


def as_indices(column: Array, levels: Levels | None, names: Names, origin: Origin, place: Place) -> Array:
    """Return the index of each value among the names, and `len(names)` where it is missing."""
    if levels is not None:
        return _level_indices(column, levels, names, origin, place, 0)
    count = len(names.names)
    if names.is_default and _all_below(column, count):
        return column.astype(code_type(count), order="C", copy=not column.flags.writeable)
    if 1 < len(column) < SHORT and count < SHORT:
        with suppress(KeyError):
            return short_codes(column.tolist(), names.positions)
    result = np.empty(len(column), code_type(count))
    for block in chunks(len(column)):
        result[block] = _level_indices(*factorise_array(column[block]), names, origin, place, block.start)
    return result


def unknown_labels(levels: Levels | None, origin: Origin) -> list[Any]:
    """Return the labels that stand for a gap unless the model has a state of that name. Tagged text has none."""
    if levels is None or origin.case_matters:
        return []
    gaps = [level for level in levels if level in _UNKNOWN_LABELS]
    are_numbers = all(level in gaps or level == "." or str(level).isdecimal() for level in levels)
    return [*gaps, "."] if "." in levels and are_numbers else gaps


def _all_below(column: Array, count: int) -> bool:
    """Whether these are integers from 0 to `count - 1`, in one pass: seen as unsigned, a negative number is huge."""
    unsigned = _UNSIGNED.get(column.dtype)
    if unsigned is None or not len(column) or (count > 127 and column.itemsize < 4 and column.min() < 0):
        return False
    view = column.view(unsigned)
    top: int = view.item(view.argmax()) if len(view) < 4096 else view.max().item()  # max() is slow to start
    return top < count


def _level_indices(codes: Array, levels: Levels, names: Names, origin: Origin, place: Place, start: int) -> Array:
    """Do the work of `as_indices` for a coded channel whose first row is row `start` of the data."""
    count = len(names.names)
    found = [names.find(level, origin.file is not None, not origin.case_matters) for level in levels]
    if None in found:
        if all(type(name) is int for name in names.names):  # NA among numbers is a gap
            gaps = (str(level).casefold() in NOT_AVAILABLE for level in levels)
            found = [count if index is None and is_gap else index for index, is_gap in zip(found, gaps, strict=True)]
        if (row := _first_row(codes, found)) is not None:
            value = levels[int(codes[row])]
            raise DataError(
                f"Unknown {names.what} {_shown(value)} at {place(start + row)}. "
                f"The model's {names.what}s are {names.describe()}.{origin.hint(start + row, value)}"
            )
        found = [count if index is None else index for index in found]
    return look_up(np.array([*found, count], code_type(count)), _integers(codes))


def as_numbers(codes: Array, levels: Levels, origin: Origin, place: Place) -> Array:
    """Return the numbers that a coded channel stands for, and refuse a level that is not one."""
    found = [_number(level, origin.file is not None) for level in levels]
    if (row := _first_row(codes, found)) is not None:
        value = levels[int(codes[row])]
        raise DataError(
            f"The value {_shown(value)} at {place(row)} is not a number, and the model's "
            f"observations are numbers.{origin.hint(row, value)}"
        )
    return look_up(np.array([*found, None], np.float64), _integers(codes))


def _number(level: Any, from_file: bool) -> float | None:
    if isinstance(level, str) and level.casefold() in NOT_AVAILABLE:
        return np.nan
    if isinstance(level, str | bytes) and (not from_file or "_" in str(level)):
        return None
    try:
        return float(level)
    except TypeError, ValueError, OverflowError:
        return None


def _first_row(codes: Array, found: list[Any]) -> int | None:
    """Return the first row whose level was not found. A categorical column can have levels that no row uses."""
    if None not in found:
        return None
    lost = look_up(np.array([*(item is None for item in found), False]), _integers(codes))
    return int(lost.argmax()) if lost.any() else None


def _integers(codes: Array) -> Array:
    """Return codes as integers. They are stored as floats when they sit beside a channel of floats."""
    return codes.astype(np.int32) if codes.dtype.kind == "f" else codes


def _shown(value: object) -> str:
    return f"{int(value) if isinstance(value, float) and value.is_integer() else value!r:.60}"
