"""A sequence drawn from a model."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from wonham.arrays import Array, IntArray, frozen
from wonham.data import make_frame
from wonham.names import Names
from wonham.results.base import Result, channel_columns, named_apart


class Simulation(Result):
    observations: Array
    indices: IntArray
    _names: Names

    def __init__(self, names: Names, indices: IntArray, observations: Array) -> None:
        vars(self).update(_names=names, indices=frozen(indices), observations=frozen(observations))

    @cached_property
    def states(self) -> Array:
        return frozen(self._names.array[self.indices])

    def to_frame(self, backend: str | None = None) -> Any:
        return make_frame(named_apart(self._columns(slice(None))), backend)

    def _columns(self, rows: Any) -> Iterable[tuple[object, Array]]:
        yield "state", self._names.array[self.indices[rows]]
        yield from channel_columns("observation", self.observations[rows])

    def _count_rows(self) -> int:
        return len(self.indices)

    def _heading(self) -> str:
        return "Simulation"
