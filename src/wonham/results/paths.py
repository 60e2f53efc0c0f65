"""Paths through the states."""

from collections.abc import Callable, Iterator
from functools import cached_property
from operator import index
from typing import Any, Literal, Self

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.data import Data
from wonham.engine import path_log_probabilities
from wonham.inference import Process, by_state, owned, refined
from wonham.parameters import most_rows, whole_number
from wonham.results.base import Channels, Columns, Result, in_callers_order
from wonham.results.segments import Segmented
lazy from wonham import show

MOST_BEST_PATHS = 10_000


class Path(Segmented):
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

    @cached_property
    def nodes(self) -> Array:
        """The names of all the nodes that the path passes, which in a `Graph` include the silent ones.

        Between two states it takes the likeliest way. Several sequences follow each other, each in order of time.

        Examples
        --------
        >>> graph = wh.Graph({("a", "gap"): 1, ("gap", "b"): 1}, start="a", end="b", emits={"a": 0, "b": 0})
        >>> wh.HMM(graph, wh.Poisson([2])).viterbi([1, 3]).nodes.tolist()
        ['a', 'gap', 'b']
        """
        data, along = self._data, self._process.dynamics.nodes_along
        ends = np.broadcast_to(True if data.ended is None else data.ended, len(self)).tolist()
        paths = np.split(self._stored, data.offsets[1:-1])
        return frozen(np.concatenate([along(path, self._names, flag) for path, flag in zip(paths, ends, strict=True)]))

    def plot(
        self,
        kind: Literal["series", "trellis"] | None = None,
        *,
        rows: slice | None = None,
        channels: Channels | None = None,
    ) -> show.Picture:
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

    def plot(self, *, rows: slice | None = None, channels: Channels | None = None) -> show.Picture:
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
