"""A sequence drawn from a model."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from wonham.common.arrays import Array, IntArray, frozen
from wonham.data import Data
from wonham.inference import Process
from wonham.results.base import Result, channel_columns

if TYPE_CHECKING:
    from wonham.show import Picture


class Simulation(Result):
    """Random `observations` and the `states` that emitted them, whose numbers are `indices`."""

    observations: Array
    indices: IntArray
    jumps: Any
    """In continuous time, the whole path, unless its jumps are too many to draw; otherwise None."""
    _rows: Data

    def __init__(self, process: Process, indices: IntArray, observations: Array, rows: Data, jumps: Any = None) -> None:
        vars(self).update(
            _process=process, _rows=rows, indices=frozen(indices), observations=frozen(observations), jumps=jumps
        )

    @cached_property
    def states(self) -> Array:
        return frozen(self._process.states.array[self.indices])

    @cached_property
    def data(self) -> Data:
        """The observations with their times and inputs, ready for any verb."""
        times, inputs = (
            given if given is None else given[: len(self.indices)] for given in (self._rows.times, self._rows.inputs)
        )
        return Data(self.observations, times=times, inputs=inputs).replaced(input_columns=self._rows.input_columns)

    def plot(self, *, rows: slice | None = None, channels: Any = None) -> "Picture":
        """The observations, shaded by the states that emitted them."""
        from wonham.show import series

        return series(self._process, self.data, "Simulation", path=self.indices, rows=rows, channels=channels)

    def _columns(self, rows: Any) -> Iterable[tuple[object, Array]]:
        if self._rows.times is not None:
            yield "time", self._rows.times[rows]
        if self._rows.inputs is not None:
            columns = channel_columns("input", self._rows.inputs[rows])
            yield from zip(self._rows.input_columns or dict(columns), dict(columns).values(), strict=True)
        yield "state", self._process.states.array[self.indices[rows]]
        yield from self._observed(self.observations[rows])

    def _observed(self, values: Array) -> Iterable[tuple[object, Array]]:
        """Channels that the model finds by name have those names, so that it can read its own simulation."""
        from wonham.show import channel_names

        names = channel_names(self._process)
        for own, (numbered, column) in zip(names, channel_columns("observation", values), strict=True):
            if column.dtype == object and all(isinstance(value, int | float) for value in column):
                column = np.array(column.tolist())  # numbers that stood beside symbols
            yield own if isinstance(own, str) and values.ndim > 1 else numbered, column

    def _count_rows(self) -> int:
        return len(self.indices)

    def _heading(self) -> str:
        return "Simulation"
