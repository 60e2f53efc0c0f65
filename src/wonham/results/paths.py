"""Paths through the states."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.names import Name
from wonham.data import Data
from wonham.engine import Chain, path_log_probabilities
from wonham.errors import ModelError
from wonham.inference import Process, by_state, of_best_paths, owned, suited
from wonham.parameters import most_rows, whole_number
from wonham.results.base import Result, RowResult, in_callers_order, named_apart

if TYPE_CHECKING:
    from wonham.show import Picture

MOST_BEST_PATHS = 10_000


class Segment(NamedTuple):
    """A run of one state: positions `start` up to but not including `stop` of a sequence."""

    start: int
    stop: int
    state: Name
    sequence: Any


def segment_bounds(data: Data, path: IntArray) -> IntArray:
    """The stored row where each segment starts, and then the number of rows."""
    starts = np.ones(len(path) + 1, bool)
    starts[1:-1] = path[1:] != path[:-1]
    starts[data.offsets] = True
    return np.flatnonzero(starts)


class Path(RowResult):
    """One state for each row."""

    @property
    def indices(self) -> IntArray:
        """The number of the state at each row."""
        return self._rows

    @cached_property
    def states(self) -> Array:
        """The name of the state at each row."""
        return frozen(self._process.states.array[self.indices])

    @property
    def log_probability(self) -> float:
        """log P(the path and the observations)"""
        return float(self._totals.sum())

    def segments(self) -> list[Segment]:
        """Each run of one state, sequence by sequence.

        Positions are the caller's, also in a sequence that was given latest first. After `sort`, they count the rows in
        time order.
        """
        rows, lengths, starts, sequences = self._runs()
        names, keys = self._process.states.names, self._data.keys or range(self._data.n_sequences)
        runs = starts, starts + lengths, self._stored[rows], sequences
        return [
            Segment(start, stop, names[state], keys[sequence])
            for start, stop, state, sequence in zip(*(part.tolist() for part in runs), strict=True)
        ]

    def _runs(self) -> tuple[IntArray, IntArray, IntArray, IntArray]:
        """Each segment's first stored row, its length, its position in its sequence, and that sequence."""
        data, bounds = self._data, segment_bounds(self._data, self._stored)
        rows, lengths = bounds[:-1], np.diff(bounds)
        sequences = np.searchsorted(data.offsets, rows, "right") - 1
        firsts, stops = data.offsets[sequences], data.offsets[sequences + 1]
        if data.order is None or "reversed" not in data.reordered:
            return rows, lengths, rows - firsts, sequences
        starts = np.where(data.order[firsts] > data.order[stops - 1], stops - rows - lengths, rows - firsts)
        order = np.lexsort((starts, sequences))
        return rows[order], lengths[order], starts[order], sequences[order]

    def plot(self, kind: str | None = None, *, rows: slice | None = None, channels: Any = None) -> "Picture":
        """The "series" shaded by this path, or the "trellis" that it runs through: the default for a short one."""
        from wonham.show.plot import series, trellis

        process, data = self._process, self._data
        if kind not in (None, "series", "trellis"):
            raise ModelError(f"kind is {kind!r:.60}; it must be 'series' or 'trellis'.")
        if kind == "series" or (kind is None and not (trellis.holds(process, data) and data.n_sequences == 1)):
            return series.series(process, data, "The path", path=self._stored, rows=rows, channels=channels)
        whole = suited(process, data).trellis(data)
        laws = by_state(whole.chain, engine.smoothed(whole)[0])
        return trellis.trellis(process, data, self._stored, laws, rows, channels)

    def _columns(self, rows: Any) -> Iterable[tuple[object, Array]]:
        yield "state", self._process.states.array[self.indices[rows]]

    def _heading(self) -> str:
        return f"Path: log-probability {self.log_probability:.10g}"


class Paths(Result):
    """Several paths through the same data. `paths[r]` is the r-th, a `Path`."""

    _data: Data
    _walked: IntArray  # [path, row], in the chain's states
    _stored: IntArray  # the same in the user's

    def __init__(
        self, process: Process, data: Data, chain: Chain, walked: IntArray, totals: FloatArray | None = None
    ) -> None:
        vars(self).update(_process=process, _data=data, _walked=walked, _stored=owned(chain, walked))
        if totals is not None:
            vars(self).update(_totals=totals)

    @cached_property
    def _totals(self) -> FloatArray:
        """[path, sequence]"""
        return path_log_probabilities(self._process.trellis(self._data), self._walked)

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, number: int) -> Path:
        return Path(self._process, self._data, self._stored[index(number)], self._totals[number])

    def __iter__(self) -> Iterator[Path]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def indices(self) -> IntArray:
        """(rows, paths)"""
        return in_callers_order(self._data, self._stored.T)

    @cached_property
    def states(self) -> Array:
        """(rows, paths)"""
        return frozen(self._process.states.array[self.indices])

    @property
    def log_probability(self) -> FloatArray:
        """log P(the path and the observations), for each path."""
        return self._totals.sum(axis=1)

    def plot(self, *, rows: slice | None = None, channels: Any = None) -> "Picture":
        """The data, and beneath it each path as a strip in the colours of its states."""
        from wonham.show import bundle

        return bundle(self._process, self._data, self._stored, rows, channels)

    def to_frame(self, backend: str | None = None) -> Any:
        return self._data.to_frame(named_apart(self._columns(slice(None))), backend)

    def _columns(self, rows: Any) -> Iterable[tuple[object, Array]]:
        for number, path in enumerate(self._process.states.array[self.indices[rows]].T):
            yield f"path {number}", path

    def _count_rows(self) -> int:
        return self._data.n_rows

    def _heading(self) -> str:
        return f"Paths: {len(self)}"


def best_paths(process: Process, data: Data, k: int) -> Paths | tuple[Paths, ...]:
    k = whole_number(k, "k", 1, min(MOST_BEST_PATHS, most_rows(data.n_rows)))
    found = []
    for sequence in map(data.__getitem__, range(data.n_sequences)):
        exact = suited(process, sequence, partial(of_best_paths, k))
        trellis = exact.trellis(sequence, True)
        best, totals = engine.best_paths(trellis, k)
        if not len(best):
            process.refuse_impossible(data, engine.step_log_likelihoods)
        found.append(Paths(exact, sequence, trellis.chain, best, totals[:, None]))
    return found[0] if len(found) == 1 else tuple(found)
