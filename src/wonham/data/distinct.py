"""The symbols and the labels that occur in data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import Array
from wonham.common.names import Name
from wonham.data.core import Data
from wonham.data.meaning import unknown_labels
from wonham.errors import DataError


def sorted_names(column: Array, levels: Sequence[Any] | None) -> list[Name]:
    """The distinct values of a channel, as names: numbers before text, each in order."""
    if column.dtype.kind in "iu" and len(column) and 0 <= column.min() <= column.max() < 2**20:
        present = np.flatnonzero(np.bincount(column.astype(np.intp, copy=False))).tolist()
    else:
        present = np.unique(column[column == column]).tolist()
    found = present if levels is None else [levels[int(code)] for code in present if code < len(levels)]
    names = [int(name) if isinstance(name, float) and name.is_integer() else name for name in found]
    if (odd := next((name for name in names if not isinstance(name, Name)), None)) is not None:
        raise DataError(f"The value {odd!r:.60} cannot be a symbol or a state: it must be text or a whole number.")
    return sorted(names, key=lambda name: (isinstance(name, str), name))


def label_names(data: Data) -> list[Name]:
    if data._labels is None:
        return []
    values, (levels,) = data._labels
    gaps = unknown_labels(levels, data.origin)
    return [name for name in sorted_names(values[:, 0], levels) if name not in gaps]
