"""A state for each row, and its runs: as a list, as a table, as dwell times and as BED."""

import re
from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wonham import _unpickle
from wonham.common.arrays import Array, IntArray, frozen
from wonham.common.names import Name
from wonham.common.pickling import VERSION
from wonham.data import Data, make_frame
from wonham.errors import DataError
from wonham.parameters import flag
from wonham.results.base import Columns, RowResult


class Segment(NamedTuple):
    """A run of one state in a path.

    Attributes
    ----------
    start, stop : int
        The run is at the positions from `start` up to, but not including, `stop` of its sequence. They are
        times if those were asked for.
    state : str or int
        The state's name.
    sequence : hashable
        The sequence's key, or its number if the data has no keys.

    Examples
    --------
    >>> model = wh.load("examples/weather.toml")
    >>> model.viterbi(["dirty", "dirty", "clean"]).segments()[0]
    Segment(start=0, stop=2, state='rainy', sequence=0)
    """

    start: Any
    stop: Any
    state: Name
    sequence: Hashable

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, ("Segment", VERSION, self._asdict())  # a named tuple cannot subclass `Pickled`

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Segment:
        return cls(**document)


def segment_bounds(data: Data, path: IntArray) -> IntArray:
    """Return the stored row where each segment starts, and then the number of rows."""
    starts = np.ones(len(path) + 1, bool)
    starts[1:-1] = path[1:] != path[:-1]
    starts[data.offsets] = True
    return np.flatnonzero(starts)


class Runs(NamedTuple):
    """The segments of a path, as arrays."""

    rows: IntArray  # the first stored row of each
    lengths: IntArray
    starts: IntArray  # that row's position in its sequence, as the caller counts
    sequences: IntArray


class Segmented(RowResult):
    """A result with one state for each row."""

    @property
    def indices(self) -> IntArray:
        """The (rows,) position of each row's state in `HMM.states`.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.viterbi(["dirty", "dirty", "clean"]).indices
        array([1, 1, 0])
        """
        return self._rows

    @cached_property
    def states(self) -> Array:
        """The (rows,) name of each row's state.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.viterbi(["dirty", "dirty", "clean"]).states.tolist()
        ['rainy', 'rainy', 'sunny']
        """
        return frozen(self._names.array[self.indices])

    @property
    def log_probability(self) -> float:
        """The joint log-probability of the path and the observations.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> round(model.viterbi(["dirty", "dirty", "clean"]).log_probability, 3)
        -4.281
        """
        return float(self._totals.sum())

    def segments(self, *, times: bool = False) -> list[Segment]:
        """List each run of one state, sequence by sequence.

        Parameters
        ----------
        times : bool
            Give the data's own times or coordinates in place of positions. A run stops at the time of the next row,
            and a sequence's last row lasts as long as the one before it. In continuous time, a sequence stops at
            its last row.

        Returns
        -------
        list of Segment
            Positions are the caller's, also in a sequence that was given latest first. After `Data.sort`, they count
            the rows in time order.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> [(run.state, run.stop - run.start) for run in model.viterbi(["dirty", "dirty", "clean"]).segments()]
        [('rainy', 2), ('sunny', 1)]
        >>> model.viterbi(wh.Data(["dirty", "dirty", "clean"], times=[0, 0.5, 1])).segments(times=True)[1]
        Segment(start=1.0, stop=1.5, state='sunny', sequence=0)
        """
        runs, names, keys = self._runs(), self._names.names, self._data.keys or range(len(self))
        if flag(times, "times") and self._data.times is None:
            raise DataError("The data has no times. Give them with Data(times=) or time= (--time).")
        # As a Python value, a time in nanoseconds would be a bare number.
        spans = (list(part) if part.dtype.kind in "mM" else part.tolist() for part in self._spans(runs, times))
        columns = *spans, self._stored[runs.rows].tolist(), runs.sequences.tolist()
        return [Segment(start, stop, names[state], keys[at]) for start, stop, state, at in zip(*columns, strict=True)]

    def segment_frame(self, backend: str | None = None) -> Any:
        """Return the `segments` as a table, with their times and durations if the data has times.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. By default, the one that the data came from, or else one that is installed.

        Returns
        -------
        data frame

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.viterbi(["dirty", "dirty", "clean"]).segment_frame("pandas")
           state  start  stop  rows
        0  rainy      0     2     2
        1  sunny      2     3     1
        """
        runs, data = self._runs(), self._data
        columns: dict[str, Any] = {"sequence": self._labels("")[runs.sequences]} if len(self) > 1 else {}
        columns |= {"state": self._names.array[self._stored[runs.rows]], "start": runs.starts}
        columns |= {"stop": runs.starts + runs.lengths, "rows": runs.lengths}
        if data.times is not None:
            starts, stops = self._spans(runs, True)
            columns |= {"start_time": starts, "stop_time": stops, "duration": stops - starts}
        return make_frame(columns, backend or data.origin.backend)

    def dwell_times(self, backend: str | None = None) -> Any:
        """Return a table of how long the visits to each state last: in the data's times if it has any, or else in rows.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame. By default, the one that the data came from, or else one that is installed.

        Returns
        -------
        data frame
            It has a row for each state that is visited. `censored` counts the visits that touch an end of their
            sequence, and so may have been longer. They are among the others.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.viterbi(["dirty", "dirty", "clean"]).dwell_times("pandas")
           state  visits  censored  total  mean  median  shortest  longest
        0  sunny       1         1      1   1.0     1.0         1        1
        1  rainy       1         1      2   2.0     2.0         2        2
        """
        runs, data = self._runs(), self._data
        starts, stops = self._spans(runs, data.times is not None)
        order = np.lexsort((durations := stops - starts, states := self._stored[runs.rows]))
        visited, firsts, visits = np.unique(states[order], return_index=True, return_counts=True)
        is_censored = (runs.starts == 0) | (runs.starts + runs.lengths == data.lengths[runs.sequences])
        durations = durations[order].astype("m8[us]" if durations.dtype.kind == "m" else durations.dtype)
        total = np.add.reduceat(durations, firsts)
        columns = {
            "state": self._names.array[visited],
            "visits": visits,
            "censored": np.add.reduceat(is_censored[order], firsts, dtype=np.int64),
            "total": total,
            "mean": total / visits,
            "median": (durations[firsts + (visits - 1) // 2] + durations[firsts + visits // 2]) / 2,
            "shortest": durations[firsts],
            "longest": durations[firsts + visits - 1],
        }
        return make_frame(columns, backend or data.origin.backend)

    def to_bed(self, name: str = "sequence") -> str:
        """Write the `segments` in the BED format of genome browsers.

        The coordinates are the data's times if it has any, which must then be whole numbers, and otherwise positions.

        Parameters
        ----------
        name : str
            The name of a sequence that has no key. Several are numbered too. A key is cut at its first space.

        Returns
        -------
        str
            A line for each segment, with its sequence, start, stop and state.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.viterbi(["dirty", "dirty", "clean"]).to_bed("week").splitlines()
        ['week\\t0\\t2\\trainy', 'week\\t2\\t3\\tsunny']
        """
        runs, times = self._runs(), self._data.times
        if times is not None and (times.dtype.kind not in "iuf" or not ((times >= 0) & (times % 1 == 0)).all()):
            raise DataError("BED takes coordinates that are whole numbers from 0, and the data's times are not.")
        sequences = [_bed_field((str(key).split() or [""])[0]) for key in self._labels(name).tolist()]
        states, spans = list(map(_bed_field, self._names.names)), self._spans(runs, times is not None)
        columns = (part.astype(np.int64).tolist() for part in (runs.sequences, *spans, self._stored[runs.rows]))
        lines = zip(*columns, strict=True)
        return "".join(f"{sequences[at]}\t{start}\t{stop}\t{states[state]}\n" for at, start, stop, state in lines)

    def _labels(self, name: str) -> Array:
        """Each sequence's key as one value or, if there are no keys, its number after `name`."""
        if keys := self._data.keys:
            return np.array(["_".join(map(str, key)) if isinstance(key, tuple) else key for key in keys], object)
        return np.array([f"{name}{at if len(self) > 1 else ''}" if name else at for at in range(len(self))])

    def _bounds(self) -> tuple[IntArray, IntArray]:
        """Return the first stored row of each segment, and its length."""
        bounds = segment_bounds(self._data, self._stored)
        return bounds[:-1], np.diff(bounds)

    def _runs(self) -> Runs:
        data, (rows, lengths) = self._data, self._bounds()
        sequences = np.searchsorted(data.offsets, rows, "right") - 1
        firsts, stops = data.offsets[sequences], data.offsets[sequences + 1]
        if data.order is None or "reversed" not in data.reordered:
            return Runs(rows, lengths, rows - firsts, sequences)
        starts = np.where(data.order[firsts] > data.order[stops - 1], stops - rows - lengths, rows - firsts)
        order = np.lexsort((starts, sequences))
        return Runs(rows[order], lengths[order], starts[order], sequences[order])

    def _spans(self, runs: Runs, in_times: bool) -> tuple[Array, Array]:
        """Return where each segment starts and stops."""
        if not in_times or (times := self._data.times) is None:
            return runs.starts, runs.starts + runs.lengths
        last, offsets = runs.rows + runs.lengths - 1, self._data.offsets
        beyond = times[last]
        if not ((process := vars(self).get("_process")) and process.dynamics.is_continuous):
            beyond = beyond + (beyond - times[np.maximum(last - 1, offsets[runs.sequences])])
        is_followed = last + 1 < offsets[runs.sequences + 1]
        return times[runs.rows], np.where(is_followed, times[last + is_followed], beyond)

    def _columns(self, rows: Any) -> Columns:
        yield "state", self._names.array[self.indices[rows]]

    def _heading(self) -> str:
        return f"{type(self).__name__}: log-probability {self.log_probability:.10g}"


def _bed_field(name: object) -> str:
    """A field has no white space, and a line that began with # would be a comment."""
    return re.sub(r"^#|[\s\x00-\x1f\x7f]", "_", str(name)) or "_"
