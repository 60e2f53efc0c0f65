"""Turn a column into its distinct values (levels) and one small code a row. Code `len(levels)` means missing."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from operator import itemgetter
from typing import Any

import numpy as np

from wonham.common.arrays import Array

Levels = tuple[Any, ...]
Coded = tuple[Array, Levels]

SHORT = 256  # Under so many rows, codes fit a byte, and Python's own objects cost less than calls of a library.
_BLOCK = 1 << 16
_BYTE = np.dtype(np.uint8)
_TEXT = frozenset({str})


def blocks(length: int) -> Iterator[slice]:
    """Cut a long pass into pieces whose temporary arrays stay in the cache."""
    return (slice(start, start + _BLOCK) for start in range(0, length, _BLOCK))


def code_type(top: int) -> type[np.uint8 | np.int32]:
    """The type of the codes 0 to `top` inclusive."""
    return np.uint8 if top < 256 else np.int32


def look_up(table: Array, codes: Array) -> Array:
    """`table[codes]`, without widening all the codes to 64 bits at once."""
    if len(codes) <= _BLOCK:
        return table.take(codes)
    result = np.empty(len(codes), table.dtype)
    for block in blocks(len(codes)):
        table.take(codes[block], out=result[block], mode="clip")
    return result


def is_missing(value: Any) -> bool:
    if value is None or value is getattr(sys.modules.get("numpy.ma"), "masked", None):
        return True
    return value is getattr(sys.modules.get("pandas"), "NA", None) or bool(value != value)


def tidied(codes: Array, found: Sequence[Any]) -> Coded:
    """Merge equal levels and drop those that mean missing. A code of -1 or `len(found)` is missing already."""
    index: dict[Any, int] = {}
    plain = (value.item() if isinstance(value, np.generic) else value for value in found)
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
    guess, strangers = _guesser(known), []
    for block in blocks(len(array)):
        codes[block] = guess(array[block])
        strangers.append(block.start + np.flatnonzero(known.take(codes[block], mode="clip") != array[block]))
    rows = np.concatenate(strangers)
    late_codes, late = factorise_items([value if value == value else None for value in array[rows].tolist()])
    codes[rows] = late_codes.astype(np.int32) + len(known)
    return tidied(codes, [*known.tolist(), *late])


def _guesser(known: Array) -> Callable[[Array], Array]:
    """Finds the position of values that are among these sorted ones. One letter often tells a few words apart."""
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
    present = np.zeros(top + 1, bool)
    for block in blocks(len(array)):
        present[array[block]] = True
    levels = tuple(np.flatnonzero(present).tolist())
    return look_up((present.cumsum() - 1).astype(code_type(len(levels))), array), levels
