"""Paths through the states."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from operator import index
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from wonham import _unpickle, engine
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.names import Name
from wonham.common.pickling import VERSION
from wonham.data import Data
from wonham.engine import path_log_probabilities
from wonham.inference import Process, by_state, owned, refined
from wonham.parameters import most_rows, whole_number
from wonham.results.base import Channels, Columns, Result, RowResult, in_callers_order, show

MOST_BEST_PATHS = 10_000


class Segment(NamedTuple):
    """A run of one state in a path.

    Attributes
    ----------
    start, stop : int
        The run is at the positions from `start` up to, but not including, `stop` of its sequence.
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

    start: int
    stop: int
    state: Name
    sequence: Hashable

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, ("Segment", VERSION, self._asdict())  # a named tuple cannot subclass `Pickled`

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> "Segment":
        return cls(**document)


def segment_bounds(data: Data, path: IntArray) -> IntArray:
    """Return the stored row where each segment starts, and then the number of rows."""
    starts = np.ones(len(path) + 1, bool)
    starts[1:-1] = path[1:] != path[:-1]
    starts[data.offsets] = True
    return np.flatnonzero(starts)


class Path(RowResult):
    """What `HMM.viterbi` returns: one state for each row.

    The rows are in the order of the data. Of several sequences, `path[i]` is that of sequence i.

    Examples
    --------
    >>> model = wh.load("examples/weather.toml")
    >>> path = model.viterbi(["dirty", "dirty", "clean"])
    >>> path.states.tolist(), path.indices.tolist()
    (['rainy', 'rainy', 'sunny'], [1, 1, 0])
    """

    _kind = "Path"
    _keys = "indices", "log_probabilities"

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
        return frozen(self._process.states.array[self.indices])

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

    def segments(self) -> list[Segment]:
        """List each run of one state, sequence by sequence.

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
        """
        rows, lengths, starts, sequences = self._runs()
        names, keys = self._process.states.names, self._data.keys or range(self._data.n_sequences)
        runs = starts, starts + lengths, self._stored[rows], sequences
        return [
            Segment(start, stop, names[state], keys[sequence])
            for start, stop, state, sequence in zip(*(part.tolist() for part in runs), strict=True)
        ]

    def _runs(self) -> tuple[IntArray, IntArray, IntArray, IntArray]:
        """Return each segment's first stored row, its length, its position in its sequence, and that sequence."""
        data, bounds = self._data, segment_bounds(self._data, self._stored)
        rows, lengths = bounds[:-1], np.diff(bounds)
        sequences = np.searchsorted(data.offsets, rows, "right") - 1
        firsts, stops = data.offsets[sequences], data.offsets[sequences + 1]
        if data.order is None or "reversed" not in data.reordered:
            return rows, lengths, rows - firsts, sequences
        starts = np.where(data.order[firsts] > data.order[stops - 1], stops - rows - lengths, rows - firsts)
        order = np.lexsort((starts, sequences))
        return rows[order], lengths[order], starts[order], sequences[order]

    def plot(
        self,
        kind: Literal["series", "trellis"] | None = None,
        *,
        rows: slice | None = None,
        channels: Channels | None = None,
    ) -> "show.Picture":
        """Draw the data shaded by this path, or the trellis that the path runs through.

        Parameters
        ----------
        kind : {"series", "trellis"}, optional
            By default, the trellis for one short sequence and otherwise the series.
        rows : slice, optional
            The rows to draw.
        channels : list of str or int, optional
            The names or numbers of the channels to draw. By default, the first few.

        Returns
        -------
        Picture

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.viterbi(["dirty", "dirty", "clean"]).plot().save("picture.svg")
        """
        return show.plot_path(self._process, self._data, self._stored, self._smoothed, kind, rows, channels)

    def _smoothed(self) -> FloatArray:
        trellis = refined(self._process, self._data).trellis(self._data)
        return by_state(trellis.chain, engine.smoothed(trellis)[0])

    def _columns(self, rows: Any) -> Columns:
        yield "state", self._process.states.array[self.indices[rows]]

    def _heading(self) -> str:
        return f"Path: log-probability {self.log_probability:.10g}"


class Paths(Result):
    """What `HMM.best_paths` and `HMM.sample_paths` return: several paths through the same data.

    `paths[r]` is the r-th of them, a `Path`.

    Examples
    --------
    >>> model = wh.load("examples/weather.toml")
    >>> paths = model.best_paths(["dirty", "dirty", "clean"], 2)
    >>> len(paths), paths[1].states.tolist()
    (2, ['rainy', 'rainy', 'foggy'])
    """

    _kind = "Paths"
    _data: Data
    _stored: IntArray  # [path, row]
    _score: Callable[[], FloatArray]

    def __init__(self, process: Process, data: Data, stored: IntArray, score: Callable[[], FloatArray]) -> None:
        """`score` gives the [path, sequence] log-probabilities, when they are first read."""
        vars(self).update(_process=process, _data=data, _stored=stored, _score=score)

    @cached_property
    def _totals(self) -> FloatArray:
        return self._score()

    def _document(self) -> dict[str, Any]:
        return {
            "process": self._process,
            "data": self._data,
            "indices": self._stored,
            "log_probabilities": self._totals,
        }

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(document["process"], document["data"], document["indices"], document["log_probabilities"].copy)

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, number: int) -> Path:
        return Path(self._process, self._data, self._stored[index(number)], self._totals[number])

    def __iter__(self) -> Iterator[Path]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def indices(self) -> IntArray:
        """The (rows, paths) position of each state in `HMM.states`.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.best_paths(["dirty", "dirty", "clean"], 2).indices
        array([[1, 1],
               [1, 1],
               [0, 2]])
        """
        return in_callers_order(self._data, self._stored.T)

    @cached_property
    def states(self) -> Array:
        """The (rows, paths) name of each state.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.best_paths(["dirty", "dirty", "clean"], 2).states[-1].tolist()
        ['sunny', 'foggy']
        """
        return frozen(self._process.states.array[self.indices])

    @property
    def log_probability(self) -> FloatArray:
        """The (paths,) joint log-probability of each path and the observations.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.best_paths(["dirty", "dirty", "clean"], 2).log_probability.round(3)
        array([-4.281, -4.687])
        """
        return self._totals.sum(axis=1)

    def plot(self, *, rows: slice | None = None, channels: Channels | None = None) -> "show.Picture":
        """Draw the data, and beneath it each path as a strip in the colours of its states.

        Parameters
        ----------
        rows : slice, optional
            The rows to draw.
        channels : list of str or int, optional
            The names or numbers of the channels to draw. By default, the first few.

        Returns
        -------
        Picture

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.best_paths(["dirty", "dirty", "clean"], 2).plot().save("picture.svg")
        """
        return show.plot_paths(self._process, self._data, self._stored, rows, channels)

    def _frame(self, columns: dict[str, Array], backend: str | None) -> Any:
        return self._data.to_frame(columns, backend)

    def _columns(self, rows: Any) -> Columns:
        for number, path in enumerate(self._process.states.array[self.indices[rows]].T):
            yield f"path {number}", path

    def _count_rows(self) -> int:
        return self._data.n_rows

    def _heading(self) -> str:
        return f"Paths: {len(self)}"


def best_paths(process: Process, data: Data, k: int) -> Paths | tuple[Paths, ...]:
    """Return the k likeliest paths in order, or for several sequences a tuple with those of each."""
    k = whole_number(k, "k", 1, min(MOST_BEST_PATHS, most_rows(data.n_rows)))
    found = []
    for sequence in map(data.__getitem__, range(data.n_sequences)):
        exact = refined(process, sequence, "path", paths=k)
        trellis = exact.trellis(sequence, True)
        best, totals = engine.best_paths(trellis, k)
        if not len(best):
            process.refuse_impossible(data, engine.step_log_likelihoods)
        found.append(Paths(exact, sequence, owned(trellis.chain, best), totals[:, None].copy))
    return found[0] if len(found) == 1 else tuple(found)


def sample_paths(process: Process, data: Data, n: int, random: np.random.Generator) -> Paths:
    """Draw n independent paths, given the data."""
    n = whole_number(n, "n", 1, most_rows(data.n_rows))
    trellis = process.trellis(data)
    process.require_possible(data, engine.log_likelihoods(trellis))
    nodes = engine.sample_paths(trellis, n, random)
    return Paths(
        process, data, owned(trellis.chain, nodes), lambda: path_log_probabilities(process.trellis(data), nodes)
    )
