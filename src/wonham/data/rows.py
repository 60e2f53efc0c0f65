"""Single rows as plain Python values, for streams. Building a `Data` for one would cost ten times its update."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from wonham.data.clock import ticks_in
from wonham.data.core import Data
from wonham.data.inputs import Inputs, input_positions

_NUMBERS = frozenset([float, int])
_ticks_in = cache(ticks_in)


class Row(NamedTuple):
    """One observation, with a value for each channel."""

    values: tuple[Any, ...]
    time: Any
    inputs: tuple[Any, ...] | None
    file: str | None = None  # if it was read from one, whose text may stand for numbers


def are_finite(values: Sequence[Any]) -> bool:
    """Say whether these are all finite floats or integers, which need no further check or conversion."""
    return _NUMBERS.issuperset(map(type, values)) and -1e300 < sum(values) < 1e300


def gap_between(last: Row, row: Row, unit: str | None) -> float:
    """Return the time from one row to the next in units, or NaN unless it is plainly positive and finite."""
    if type(row.time) in _NUMBERS and type(last.time) in _NUMBERS:
        gap = row.time - last.time
    elif type(row.time) is type(last.time) is np.datetime64 and unit and row.time.dtype == last.time.dtype:
        span: Any = row.time - last.time
        ticks = _ticks_in(unit, span.dtype) if np.datetime_data(span.dtype)[0] not in ("Y", "M") else math.nan
        gap = int(span.view(np.int64)) / ticks
    else:
        return math.nan
    return gap if 0 < gap < 1e300 else math.nan


def input_getter(window: Data, names: Inputs | None, count: int, reader: str) -> Callable[[Any], tuple[Any, ...]]:
    """Return a function that picks what a part of a model reads from the `inputs` of a row like the window's."""
    positions = input_positions(window, names, count, reader) if count else []
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1)) if positions else lambda _: ()
