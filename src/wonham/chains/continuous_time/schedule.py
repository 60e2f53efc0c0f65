"""What a chain in continuous time needs to know of the stretch before each row, with repeats found once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Clock, Data, Inputs, covariates, later_rows

_TABLE = 2**22  # numbers, at most, in the matrices that are kept for a whole pass
_MOST_DISTINCT = 2**16
_AT_ONCE = _MOST_DISTINCT + 1  # rows, so that the first block can show that all differ
_FEW_ROWS, _FEW_STATES = 128, 6  # whose matrices take less time than a search for repeats


class Spans(NamedTuple):
    """Stretches of time, each of which has a matrix."""

    gaps: FloatArray
    inputs: FloatArray | None = None  # [span, covariate]
    watched: Array | None = None  # whether an event or an exact entry in it would be on record; None if none would


class Schedule:
    """If few spans are distinct, `distinct` has them and `picks` has each row's. Otherwise no span is kept."""

    def __init__(self, clock: Clock, inputs: FloatArray | None, watched: Array | None, states: int) -> None:
        self.clock, self.inputs, self.watched, self.rows = clock, inputs, watched, len(clock.times)
        self.is_uniform = clock.is_regular and inputs is None and watched is None
        self.picks: Array | None = None
        self.distinct: Spans | None = None
        if self.is_uniform or not self.rows or (self.rows <= _FEW_ROWS and states <= _FEW_STATES):
            return
        columns = [] if inputs is None else list(inputs.T)
        keys = [clock.gaps, *(column.__getitem__ for column in columns + ([] if watched is None else [watched]))]
        if (found := _numbered(keys, self.rows, min(_MOST_DISTINCT, _TABLE // states**2))) is not None:
            self.picks, self.distinct = found[0], self.spans(found[1])

    def spans(self, rows: IntArray) -> Spans:
        return Spans(self.clock.gaps(rows), _at(self.inputs, rows), _at(self.watched, rows))


def chosen(spans: Spans, which: Array | slice) -> Spans:
    return Spans(spans.gaps[which], _at(spans.inputs, which), _at(spans.watched, which))


def _at(part: Array | None, rows: Array | slice) -> Array | None:
    return None if part is None else part[rows]


def _numbered(keys: list[Callable[[IntArray], Array]], rows: int, most: int) -> tuple[Array, IntArray] | None:
    """A number for each row that is the same where all the keys are, and a row of each; None if there are too many."""
    found = None
    for key in keys:
        own = _numbered_by(key, rows, most)
        if own is not None and found is not None:
            own = _numbered_by(partial(_paired, found[0], own[0]), rows, most)
        if (found := own) is None:
            break
    return found


def _paired(first: Array, second: Array, rows: IntArray) -> Array:
    return first[rows].astype(np.int64) * _MOST_DISTINCT + second[rows]


def _numbered_by(key: Callable[[IntArray], Array], rows: int, most: int) -> tuple[Array, IntArray] | None:
    def block(start: int) -> IntArray:
        return np.arange(start, min(start + _AT_ONCE, rows))

    distinct = key(np.arange(0))
    for start in range(0, rows, _AT_ONCE):
        values = np.sort(np.concatenate([distinct, key(block(start))]))
        if len(distinct := values[np.append(True, values[1:] != values[:-1])]) > most:
            return None
    numbers, examples = np.empty(rows, np.uint16), np.empty(len(distinct), np.int64)
    for own in map(block, range(0, rows, _AT_ONCE)):
        numbers[own] = found = distinct.searchsorted(key(own))
        examples[found] = own
    return numbers, examples


def covariates_of(data: Data, names: Inputs | None, count: int) -> FloatArray:
    """A first row has no gap to act on, so it may lack them."""
    return np.nan_to_num(covariates(data, names, count, "Rates", later_rows(data)), copy=False)
