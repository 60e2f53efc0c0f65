"""Channels, which are the columns of the observations, and how lists and arrays become them.

A channel holds numbers with NaN for missing, or else one small code a row together with its distinct values, which are
called levels. The code `len(levels)` means missing. A table is several channels side by side.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from numbers import Number
from operator import itemgetter
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.common.names import Name
from wonham.common.tensors import detached
from wonham.errors import DataError
lazy from wonham.data.interleaving import interleaved

Levels = tuple[Any, ...]
Coded = tuple[Array, Levels]
Channel = tuple[Array, Levels | None]
Table = tuple[Array, tuple[Levels | None, ...]]

# How R, SAS, spreadsheets and databases write a gap. These can be symbols, but never numbers.
NOT_AVAILABLE = ("na", "n/a", "#n/a", "nan", "null", "none", ".")
NUMERIC = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")
_INTEGERS = (int, np.integer, np.bool_)
_NUMBERS = (*_INTEGERS, float, np.floating)
_COMPLEX = (complex, np.complexfloating)
_ROWS = (list, tuple, np.ndarray)
SHORT = 256  # Under so many rows, codes fit a byte, and Python's own objects cost less than calls of a library.
_BLOCK = 1 << 16
_BYTE = np.dtype(np.uint8)
_WORDS = np.dtype(np.float64), np.dtype(np.int64)
_TEXT = frozenset({str})


def chunks(length: int) -> Iterator[slice]:
    """Cut a long pass into slices whose temporary arrays stay in the cache."""
    return (slice(start, start + _BLOCK) for start in range(0, length, _BLOCK))


def code_type(top: int) -> type[np.uint8 | np.int32]:
    """Return the smallest type that we use for codes from 0 to `top` inclusive."""
    return np.uint8 if top < 256 else np.int32


def look_up(table: Array, codes: Array) -> Array:
    """Return `table[codes]`, without widening all the codes to 64 bits at once."""
    if len(codes) <= _BLOCK:
        return table.take(codes)
    result = np.empty(len(codes), table.dtype)
    for block in chunks(len(codes)):
        table.take(codes[block], out=result[block], mode="clip")
    return result


def is_missing(value: Any) -> bool:
    """Whether a value is None, NaN, NaT, masked or `pd.NA`."""
    if value is None or value is getattr(sys.modules.get("numpy.ma"), "masked", None):
        return True
    return value is getattr(sys.modules.get("pandas"), "NA", None) or bool(value != value)


def _python_value(value: np.generic) -> Any:
    """As a Python value, a time in nanoseconds would be a bare number."""
    return (value.astype(f"{value.dtype.kind}8[us]") if value.dtype.str.endswith("[ns]") else value).item()


def tidied(codes: Array, found: Sequence[Any]) -> Coded:
    """Merge equal levels and drop those that mean missing. A code of -1 or `len(found)` is missing already."""
    index: dict[Any, int] = {}
    plain = (_python_value(value) if isinstance(value, np.generic) else value for value in found)
    table = np.array([*(-1 if is_missing(value) else index.setdefault(value, len(index)) for value in plain), -1])
    table[table < 0] = len(index)
    return table.astype(code_type(len(index)))[codes], tuple(index)


def factorise_items(items: Sequence[Any]) -> Coded:
    """Factorise Python objects. Raises TypeError if one cannot be hashed."""
    index: dict[Any, int] = defaultdict(count().__next__)
    if 1 < len(items) < SHORT:
        codes = short_codes(items, index)
    else:
        codes = np.fromiter(map(index.__getitem__, items), np.int32, len(items))
        codes = codes.astype(code_type(len(index)), copy=False)
    levels = tuple(index)
    return (codes, levels) if _TEXT.issuperset(map(type, levels)) else tidied(codes, levels)


def short_codes(items: Sequence[Any], index: dict[Any, int]) -> Array:
    """Look up two or more items whose codes fit a byte, at the least cost a call."""
    return np.frombuffer(bytearray(itemgetter(*items)(index)), _BYTE)


def factorise_array(array: Array) -> Coded:
    """Factorise numbers or fixed-width text. A sample gives the common levels, so nothing long is sorted."""
    if len(array) < SHORT:
        return factorise_items(array.tolist())
    if array.dtype == "U1":
        codes, points = factorise_array(array.view(np.uint32))
        return codes, tuple(chr(point).rstrip("\0") for point in points)
    if array.dtype.kind in "iu" and array.min() >= 0 and (top := int(array.max())) < max(_BLOCK, len(array)):
        return _factorise_small(array, top)
    known = np.unique(array[:: len(array) // 256])
    codes = np.empty(len(array), np.int32)
    guess, unmatched = _guesser(known), []
    for block in chunks(len(array)):
        codes[block] = guess(array[block])
        unmatched.append(block.start + np.flatnonzero(known.take(codes[block], mode="clip") != array[block]))
    rows = np.concatenate(unmatched)
    late_codes, late = factorise_items([value if value == value else None for value in array[rows].tolist()])
    codes[rows] = late_codes.astype(np.int32) + len(known)
    return tidied(codes, [*known.tolist(), *late])


def _guesser(known: Array) -> Callable[[Array], Array]:
    """Return a function that finds the positions of values among these sorted ones, if they are there.

    One letter often tells a few words apart, and is quicker to look up than a whole word.
    """
    if known.dtype.kind == "U":
        for at, letters in enumerate(known[:, None].view(np.uint32).T):
            if len(set(letters.tolist())) == len(known) and letters.max() < _BLOCK:
                table = np.zeros(letters.max() + 1, np.int32)
                table[letters] = np.arange(len(known))
                return partial(_by_letter, table, at)
    return known.searchsorted


def _by_letter(table: Array, at: int, words: Array) -> Array:
    return table.take(words[:, None].view(np.uint32)[:, at], mode="clip")


def _factorise_small(array: Array, top: int) -> Coded:
    """Factorise integers from 0 to `top` with a table, and no hashing or sorting."""
    present = np.zeros(top + 1, bool)
    for block in chunks(len(array)):
        present[array[block]] = True
    levels = tuple(np.flatnonzero(present).tolist())
    return look_up((present.cumsum() - 1).astype(code_type(len(levels))), array), levels


def array_table(array: Array) -> Table:
    """Make a table from an array of shape (T,) or (T, D). A numeric array is used in place."""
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
    """Make a table from a list of values, or of rows of values."""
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
    except TypeError, ValueError:
        if any(type(item) is set for item in items):  # of states, for `Observed`
            return list_channel([frozenset(item) if type(item) is set else item for item in items])
        position = next((at for at, item in enumerate(items) if item.__hash__ is None or isinstance(item, tuple)), 0)
        raise DataError(
            f"The value {items[position]!r:.60} at position {position} is neither a number nor a symbol. "
            "For several sequences use Data.from_sequences."
        ) from None


def _list_numbers(items: Sequence[Any]) -> Array | None:
    """Return the items as a numeric array, or None if that would change any of them."""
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
    """Convert a decimal or a fraction to a float, or to an integer if a float would lose its digits."""
    near = float(number)
    return int(number) if 2**53 <= abs(near) < np.inf else near


def fits_float(column: Array) -> bool:
    """Whether float64 holds every value exactly."""
    return column.dtype.kind not in "iu" or not column.size or max(-int(column.min()), int(column.max())) <= 2**53


def stacked(channels: Sequence[Channel]) -> Table:
    """Put channels side by side as a table. Integers that the common type would round become codes."""
    if len(channels) == 1:
        return channels[0][0][:, None], (channels[0][1],)
    if np.result_type(*{values.dtype for values, _ in channels}).kind == "f":
        channels = [channel if fits_float(channel[0]) else factorise_array(channel[0]) for channel in channels]
    columns, levels = zip(*channels, strict=True)
    (kind, rows), *others = {(column.dtype, len(column)) for column in columns}
    is_large = len(columns) >= 4 and rows * len(columns) > _BLOCK and not others and kind in _WORDS
    return (interleaved if is_large else np.column_stack)(columns), levels


def common_type(first: Array, second: Array) -> Any:
    """Return a type for both arrays that changes no value's meaning: numbers never become text or dates."""
    kinds = {first.dtype.kind, second.dtype.kind}
    return np.result_type(first, second) if len(kinds) == 1 or kinds <= set("biuf") else object


def decoded(values: Array, levels: Levels | None) -> Array:
    """Return a channel's original values, with None where a symbol is missing."""
    return values if levels is None else np.fromiter((*levels, None), object)[values.astype(np.intp)]


def decoded_table(values: Array, levels: tuple[Any, ...]) -> Array:
    """Return a table's original values as one array, which is 1-D if there is one channel."""
    if levels.count(None) < len(levels):
        values = np.column_stack([decoded(*channel) for channel in zip(values.T, levels, strict=True)])
    return values[:, 0] if values.shape[1] == 1 else values


def sorted_names(column: Array, levels: Sequence[Any] | None) -> list[Name]:
    """Return the distinct values of a channel as names: numbers before text, each in order."""
    if column.dtype.kind in "iu" and len(column) and 0 <= column.min() <= column.max() < 2**20:
        present = np.flatnonzero(np.bincount(column.astype(np.intp, copy=False))).tolist()
    else:
        present = np.unique(column[column == column]).tolist()
    found = present if levels is None else [levels[int(code)] for code in present if code < len(levels)]
    names = [int(name) if isinstance(name, float) and name.is_integer() else name for name in found]
    if (odd := next((name for name in names if not isinstance(name, Name)), None)) is not None:
        raise DataError(f"The value {odd!r:.60} cannot be a symbol or a state: it must be text or a whole number.")
    return sorted(names, key=lambda name: (isinstance(name, str), name))


def joined_tables(tables: Sequence[Table]) -> Table:
    """Put tables with the same channels end to end, and recode them if their levels differ."""
    levels = tables[0][1]
    if all(known == levels for _, known in tables):
        return np.concatenate([values for values, _ in tables]), levels
    channels = ([(values[:, at], known[at]) for values, known in tables] for at in range(len(levels)))
    return stacked([_joined_channels(blocks) for blocks in channels])


def _joined_channels(blocks: Sequence[Channel]) -> Channel:
    if all(levels is None for _, levels in blocks):
        return np.concatenate([values for values, _ in blocks]), None
    coded = [factorise_array(values) if levels is None else (values, levels) for values, levels in blocks]
    index: dict[Any, int] = {}
    tables = [[index.setdefault(level, len(index)) for level in levels] for _, levels in coded]
    recoded = [
        look_up(np.array([*table, len(index)], code_type(len(index))), codes.astype(np.int32, copy=False))
        for table, (codes, _) in zip(tables, coded, strict=True)
    ]
    return np.concatenate(recoded), tuple(index)
