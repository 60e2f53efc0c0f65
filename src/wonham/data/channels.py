"""Lists and arrays as channels. A channel is a column of numbers, or of codes with their levels."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.common.tensors import detached
from wonham.data.factorise import Levels, factorise_array, factorise_items, is_missing
from wonham.errors import DataError

Channel = tuple[Array, Levels | None]
Table = tuple[Array, tuple[Levels | None, ...]]

NUMERIC = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")
_INTEGERS = (int, np.integer, np.bool_)
_NUMBERS = (*_INTEGERS, float, np.floating)
_COMPLEX = (complex, np.complexfloating)
_ROWS = (list, tuple, np.ndarray)


def array_table(array: Array) -> Table:
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise DataError(
            f"Observations must have the shape (steps,) or (steps, channels), not {array.shape}. "
            "For several sequences use Data.from_sequences."
        )
    if array.dtype.kind not in "biufUSTO":
        raise DataError(f"Observations must be real numbers or symbols, not {array.dtype}.")
    if array.dtype == object and array.ndim == 1:
        return list_table(array.tolist())
    grid = array[:, None] if array.ndim == 1 else array
    if grid.dtype in NUMERIC and not _has_masked(grid):
        return np.asarray(grid), (None,) * grid.shape[1]
    return stacked([array_channel(column) for column in grid.T])


def _has_masked(array: Array) -> bool:
    return type(array) is not np.ndarray and np.ma.is_masked(array)


def list_table(items: Sequence[Any]) -> Table:
    items = detached(items, DataError)
    first = items[0] if items and items[0] is not None else next((item for item in items if item is not None), None)
    if not isinstance(first, _ROWS) or first is np.ma.masked:
        values, levels = list_channel(items)
        return values[:, None], (levels,)
    rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in items]
    width = next((len(row) for row in rows if isinstance(row, _ROWS)), 0)
    for position, row in enumerate(rows):
        if row is not None and not (isinstance(row, _ROWS) and len(row) == width > 0):
            raise DataError(
                f"Each row must hold one value per channel ({width or 'at least 1'}), but position {position} holds "
                f"{row!r:.60}. For several sequences use Data.from_sequences."
            )
    return stacked([list_channel(column) for column in zip(*(row or [None] * width for row in rows), strict=True)])


def array_channel(column: Array) -> Channel:
    kind = column.dtype.kind
    if _has_masked(column):
        if kind in "biuf" and fits_float(np.asarray(column)):
            return np.ma.filled(column.astype(np.float64), np.nan), None
        return list_channel(column.tolist())
    column = np.asarray(column)
    if kind in "biuf":
        native = np.float64 if kind == "f" else column.dtype.newbyteorder("=")
        return column if column.dtype in NUMERIC else column.astype(native), None
    if kind == "S":
        codes, levels = factorise_array(column)
        return codes, tuple(level.decode(errors="backslashreplace") for level in levels)
    return factorise_array(column) if kind == "U" else list_channel(column.tolist())


def list_channel(items: Sequence[Any]) -> Channel:
    if not items or type(items[0]) is not str:
        numbers = _list_numbers(items)
        if numbers is not None:
            return numbers, None
    try:
        return factorise_items(items)
    except (TypeError, ValueError):
        position = next((at for at, item in enumerate(items) if item.__hash__ is None or isinstance(item, tuple)), 0)
        raise DataError(
            f"The value {items[position]!r:.60} at position {position} is neither a number nor a symbol. "
            "For several sequences use Data.from_sequences."
        ) from None


def _list_numbers(items: Sequence[Any]) -> Array | None:
    """The items as a numeric array, if that changes none of them."""
    kinds = set(map(type, items))
    if kinds == {float}:
        return np.fromiter(items, np.float64, len(items))
    if kinds == {int}:
        with suppress(OverflowError):
            return np.fromiter(items, np.int64, len(items))
    others = {kind for kind in kinds if not issubclass(kind, _NUMBERS)}
    if exact := {kind for kind in others if issubclass(kind, Number) and not issubclass(kind, _COMPLEX)}:
        return _list_numbers([_rounded(item) if type(item) in exact else item for item in items])
    if others:
        if any(type(item) in others and (type(item) in _ROWS or not is_missing(item)) for item in items):
            return None
        items = [np.nan if type(item) in others else item for item in items]
    array = np.array(items)
    if array.dtype.kind in "biu":
        return array
    rounded = any(isinstance(item, _INTEGERS) and abs(int(item)) > 2**53 for item in items)
    return None if rounded else array.astype(np.float64, copy=False)


def _rounded(number: Any) -> float | int:
    """A decimal or a fraction as a float. One too large for that to keep its digits, as an id may be, is an integer."""
    near = float(number)
    return int(number) if 2**53 <= abs(near) < np.inf else near


def fits_float(column: Array) -> bool:
    """Whether float64 holds every value exactly."""
    return column.dtype.kind not in "iu" or not column.size or max(-int(column.min()), int(column.max())) <= 2**53


def stacked(channels: Sequence[Channel]) -> Table:
    """Channels side by side. Integers that the common type would round become codes."""
    if len(channels) == 1:
        return channels[0][0][:, None], (channels[0][1],)
    if np.result_type(*{values.dtype for values, _ in channels}).kind == "f":
        channels = [channel if fits_float(channel[0]) else factorise_array(channel[0]) for channel in channels]
    return np.column_stack([values for values, _ in channels]), tuple(levels for _, levels in channels)


def common_type(first: Array, second: Array) -> Any:
    """One that changes no value's meaning: numbers never become text or dates."""
    kinds = {first.dtype.kind, second.dtype.kind}
    return np.result_type(first, second) if len(kinds) == 1 or kinds <= set("biuf") else object


def decoded(values: Array, levels: Levels | None) -> Array:
    """A channel's own values again, with None where a symbol is missing."""
    return values if levels is None else np.fromiter((*levels, None), object)[values.astype(np.intp)]
