"""Rows taken out of something longer, whose messages still point at the right place."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wonham.data.core import Data
from wonham.data.sequences import checked_lengths

_STRETCH = 400


class Excerpt(Data):
    """Some consecutive stored rows, as one sequence."""

    def __init__(
        self, whole: Data, start: int, stop: int, place: Callable[[Any, int | None], str] | None = None
    ) -> None:
        self.values, self.levels, self.origin = whole.values[start:stop], whole.levels, whole.origin
        self.name_as(whole)
        self.times, self.inputs = (None if rows is None else rows[start:stop] for rows in (whole.times, whole.inputs))
        if whole._labels is not None:
            self._labels = whole._labels[0][start:stop], whole._labels[1]
        self._start, self._place = start, place or whole.place

    def place(self, row: Any, channel: int | None = None) -> str:
        return self._place(self._start + row, channel)


def rows_between(data: Data, start: int, stop: int) -> Data:
    """Consecutive stored rows, which keep the bounds between their sequences."""
    part, offsets = Excerpt(data, start, stop), data.offsets
    inner = offsets[np.searchsorted(offsets, start, "right") : np.searchsorted(offsets, stop)]
    part.lengths, part.n_sequences = np.diff(inner, prepend=start, append=stop), len(inner) + 1
    return part


def thinned(data: Data, rows: int) -> Data:
    """About `rows` rows in stretches spread evenly over the data, each a sequence of its own."""
    starts = np.arange(0, data.n_rows - _STRETCH + 1, _STRETCH * data.n_rows // rows)
    taken = (starts[:, None] + np.arange(_STRETCH)).ravel()
    sequences = np.searchsorted(data.offsets, taken, "right") - 1
    firsts = np.flatnonzero((np.diff(taken, prepend=-2) != 1) | (np.diff(sequences, prepend=-1) != 0))
    part = data.subset(taken, sequences[firsts].tolist())
    part.lengths, part.n_sequences = np.diff(firsts, append=len(taken)), len(firsts)
    return part


def cut(data: Data, lengths: Any) -> Data:
    """One sequence as several."""
    return data.replaced(lengths=checked_lengths(lengths, data.n_rows), n_sequences=len(lengths))


def last_rows(data: Data) -> Data:
    """The last row of each sequence, which still knows its place."""
    part = data.subset(data.offsets[1:] - 1, list(range(data.n_sequences)))
    part.earlier = data.lengths - 1 + (0 if data.earlier is None else data.earlier)
    part.origin = part.origin._replace(kept={})
    return cut(part, np.ones(data.n_sequences))
