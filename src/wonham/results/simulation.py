"""Sequences drawn from a model."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from wonham.common.arrays import Array, IntArray, frozen
from wonham.common.names import Names
from wonham.data import Data, future_rows
from wonham.engine import walk
from wonham.inference import Process, owned
from wonham.parameters import most_rows, whole_number
from wonham.results.base import Channels, Columns, Result, channel_columns
lazy from wonham import show


class JumpPath(Result):
    """The whole hidden path of a simulation in continuous time, as `Simulation.jumps` holds it.

    The state is `states[n]` from `times[n]` until the next of the times.

    Attributes
    ----------
    times : array of shape (jumps + 1,)
        The start, and then the time of each jump.
    indices : array of shape (jumps + 1,)
        The position in `HMM.states` of the state that begins at each of those times.

    Examples
    --------
    >>> model = wh.HMM(wh.Rates([[-1, 1], [2, -2]]), wh.Poisson([1, 5]))
    >>> jumps = model.simulate(2, times=[0, 3], seed=0).jumps
    >>> jumps.times.round(2), jumps.indices
    (array([0.  , 1.02, 1.03, 1.03, 1.31, 2.94]), array([0, 1, 0, 1, 0, 1]))
    """

    _kind = "JumpPath"
    times: Array
    indices: IntArray
    _names: Names

    def __init__(self, names: Names, times: Array, indices: IntArray) -> None:
        vars(self).update(_names=names, times=frozen(times), indices=frozen(indices))

    def _document(self) -> dict[str, Any]:
        return {"states": self._names.names, "times": self.times, "indices": self.indices}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(Names(document["states"], len(document["states"]), "state"), document["times"], document["indices"])

    @cached_property
    def states(self) -> Array:
        """The name of the state that begins at each of the `times`.

        Examples
        --------
        >>> model = wh.HMM(wh.Rates([[-1, 1], [2, -2]]), wh.Poisson([1, 5]))
        >>> model.simulate(2, times=[0, 3], seed=0).jumps.states
        array([0, 1, 0, 1, 0, 1])
        """
        return frozen(self._names.array[self.indices])

    def plot(self) -> show.Picture:
        """Draw a strip for each state, which is filled while the chain is in it.

        Returns
        -------
        Picture

        Examples
        --------
        >>> model = wh.HMM(wh.Rates([[-1, 1], [2, -2]]), wh.Poisson([1, 5]))
        >>> model.simulate(2, times=[0, 3], seed=0).jumps.plot().save("picture.svg")
        """
        return show.plot_jumps(self._names, self.times, self.indices)

    def _columns(self, rows: Any) -> Columns:
        return [("time", self.times[rows]), ("state", self._names.array[self.indices[rows]])]

    def _count_rows(self) -> int:
        return len(self.times)

    def _heading(self) -> str:
        return "Jumps"


class Simulation(Result):
    """What `HMM.simulate` returns: random observations, and the states that emitted them.

    Attributes
    ----------
    observations : array of shape (rows,) or (rows, channels)
        What each row emitted. Under a `transform` these are not raw values, so give `data` to the model's verbs.
    indices : array of shape (rows,)
        The position of each row's state in `HMM.states`.
    jumps : JumpPath or None
        In continuous time, the whole hidden path, unless its jumps are too many to draw.

    Examples
    --------
    >>> model = wh.load("examples/weather.toml")
    >>> model.simulate(4, seed=0).observations.tolist()
    ['clean', 'clean', 'clean', 'clean']
    """

    _kind = "Simulation"
    observations: Array
    indices: IntArray
    jumps: JumpPath | None
    _rows: Data  # with the times and the inputs

    def __init__(
        self, process: Process, indices: IntArray, observations: Array, rows: Data, jumps: JumpPath | None = None
    ) -> None:
        vars(self).update(
            _process=process, _rows=rows, indices=frozen(indices), observations=frozen(observations), jumps=jumps
        )

    def _document(self) -> dict[str, Any]:
        return {
            "process": self._process,
            "indices": self.indices,
            "observations": self.observations,
            "rows": self._rows,
            "jumps": self.jumps,
        }

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(**document)

    @cached_property
    def states(self) -> Array:
        """The (rows,) name of each row's state.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.simulate(4, seed=0).states.tolist()
        ['sunny', 'sunny', 'sunny', 'sunny']
        """
        return frozen(self._process.states.array[self.indices])

    @cached_property
    def data(self) -> Data:
        """The observations with their times and inputs, as a `Data` that any verb takes.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.filter(model.simulate(4, seed=0).data).probabilities.shape
        (4, 3)
        """
        times, inputs = (
            column if column is None else column[: len(self.indices)]
            for column in (self._rows.times, self._rows.inputs)
        )
        data = Data(self.observations, times=times, inputs=inputs)
        return data.replaced(input_columns=self._rows.input_columns, transform=self._process.transform)

    def plot(self, *, rows: slice | None = None, channels: Channels | None = None) -> show.Picture:
        """Draw the observations, shaded by the states that emitted them.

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
        >>> model.simulate(4, seed=0).plot().save("picture.svg")
        """
        return show.plot_series(self._process, self.data, "Simulation", path=self.indices, rows=rows, channels=channels)

    def _columns(self, rows: Any) -> Columns:
        if self._rows.times is not None:
            yield "time", self._rows.times[rows]
        if self._rows.inputs is not None:
            columns = channel_columns("input", self._rows.inputs[rows])
            yield from zip(self._rows.input_columns or dict(columns), dict(columns).values(), strict=True)
        yield "state", self._process.states.array[self.indices[rows]]
        yield from self._observed(self.observations[rows])

    def _observed(self, values: Array) -> Columns:
        """Name the channels as the model finds them, so that it can read its own simulation."""
        names = self._process.channel_names()
        for name, (numbered, column) in zip(names, channel_columns("observation", values), strict=True):
            if column.dtype == object and all(isinstance(value, int | float) for value in column):
                column = np.array(column.tolist())  # numbers that stood beside symbols
            yield name if isinstance(name, str) and values.ndim > 1 else numbered, column

    def _count_rows(self) -> int:
        return len(self.indices)

    def _heading(self) -> str:
        return "Simulation"


def simulate(process: Process, length: int, random: np.random.Generator, times: Any, inputs: Any) -> Simulation:
    """Draw one sequence of states and observations."""
    dynamics, emission = process.dynamics, process.emission
    length = whole_number(length, "length", 0, most_rows(1 + emission.channels))
    rows = process.with_inputs(future_rows(1, length, emission.channels, times, inputs))
    if length and (drawn := dynamics.simulate_jumps(process.initial, emission, rows, random)):
        jumps = JumpPath(process.states, drawn.jump_times, drawn.jump_states)
        return Simulation(process, drawn.states, drawn.observations, drawn.rows, jumps)
    is_ready = process.is_memoryless and not dynamics.is_approximate
    chain = process.chain if is_ready else dynamics.build(process.start, dynamics.prepare(rows, process.start))
    path = owned(chain, walk(chain, length, random))
    reached = rows if len(path) == length else rows.bare_rows(slice(len(path)))  # the sequence may have ended
    return Simulation(process, path, emission.simulate(path, random, reached), rows)
