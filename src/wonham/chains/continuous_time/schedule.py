"""What a chain in continuous time needs to know of the gap before each row, with repeats found once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from wonham.chains.continuous_time.periods import Periods
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Clock

_TABLE = 2**22  # numbers, at most, in the matrices that are kept for a whole pass
_MOST_DISTINCT = 2**16
_AT_ONCE = _MOST_DISTINCT + 1  # rows, so that the first block can show that all differ
_FEW_ROWS, _FEW_STATES = 128, 6  # whose matrices take less time than a search for repeats


class Gaps(NamedTuple):
    """Stretches of time, each of which has a transition matrix."""

    lengths: FloatArray
    inputs: FloatArray | None = None  # [gap, covariate]
    watched: Array | None = None  # whether an event or an exact entry in it would be on record; None if none would
    ends: FloatArray | None = None  # as offsets from the first change of the rates, if they change
    is_cut: Array | None = None  # whether it ends where there is no row, so that no jump is timed there

    def take(self, which: Array | slice) -> Gaps:
        return Gaps(self.lengths[which], *(_at(part, which) for part in self[1:]))

    @property
    def timed(self) -> Array | None:
        """Whether the row at its end could show a jump at that very time."""
        return self.watched if self.is_cut is None or self.watched is None else self.watched & ~self.is_cut


class Schedule:
    """The gap before each row. If few gaps are distinct, `distinct` holds them and `picks` has each row's number."""

    def __init__(
        self, clock: Clock, inputs: FloatArray | None, watched: Array | None, states: int, periods: Periods | None
    ) -> None:
        self.clock, self.inputs, self.watched, self.rows = clock, inputs, watched, len(clock.times)
        self.ends = None if periods is None else periods.offsets_of(clock.times)
        self.is_uniform = clock.is_regular and inputs is None and watched is None and periods is None
        self.picks: Array | None = None
        self.distinct: Gaps | None = None
        if self.is_uniform or not self.rows or (self.rows <= _FEW_ROWS and states <= _FEW_STATES):
            return
        columns = [] if inputs is None else list(inputs.T)
        if periods is not None and self.ends is not None:
            columns.append(periods.key(self.ends, clock.all_gaps()))
        keys = [clock.gaps, *(column.__getitem__ for column in columns + ([] if watched is None else [watched]))]
        if (found := _numbered(keys, self.rows, min(_MOST_DISTINCT, _TABLE // states**2))) is not None:
            self.picks, self.distinct = found[0], self.gaps(found[1])

    def gaps(self, rows: IntArray) -> Gaps:
        return Gaps(self.clock.gaps(rows), _at(self.inputs, rows), _at(self.watched, rows), _at(self.ends, rows))


def _at(part: Array | None, rows: Array | slice) -> Array | None:
    return None if part is None else part[rows]


def _numbered(keys: list[Callable[[IntArray], Array]], rows: int, most: int) -> tuple[Array, IntArray] | None:
    """Number the distinct combinations of keys. Return each row's number and a row for each, or None if too many."""
    found = None
    for key in keys:
        numbered = _numbered_by(key, rows, most)
        if numbered is not None and found is not None:
            numbered = _numbered_by(partial(_paired, found[0], numbered[0]), rows, most)
        if (found := numbered) is None:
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
    for part in map(block, range(0, rows, _AT_ONCE)):
        numbers[part] = found = distinct.searchsorted(key(part))
        examples[found] = part
    return numbers, examples
