"""What comes after the data."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from wonham.arrays import Array, FloatArray, frozen
from wonham.data import make_frame
from wonham.domains import Domain
from wonham.emissions import Categorical, Scores
from wonham.errors import ModelError
from wonham.parameters import most_rows, numbers, whole_number
from wonham.process import Process
from wonham.results.base import Result, channel_columns, named_apart

MOST_STEPS = 10**6
_LEVEL = Domain("between 0 and 1", lambda level: (level > 0) & (level < 1))


def forecast(process: Process, next_laws: FloatArray, steps: int, keys: Sequence[Any] | None = None) -> "Forecast":
    """From each sequence's law at its first step to come."""
    steps = whole_number(steps, "steps", 1, min(MOST_STEPS, most_rows(next_laws.size)))
    laws = np.empty((len(next_laws), steps, len(process.states)))
    laws[:, 0] = next_laws
    for step in range(1, steps):
        laws[:, step] = process.dynamics.advance(laws[:, step - 1])
    if (ended := ~laws.any(axis=2).all(axis=0)).any():
        raise ModelError(
            f"The chain is certain to end before step {ended.argmax() + 1}, so there is nothing to forecast."
        )
    return Forecast(process, frozen(laws), keys)


class Forecast(Result):
    """Row h is h + 1 steps after the data. Several sequences follow each other, and `forecast[i]` is that of one."""

    _process: Process
    _laws: FloatArray  # [sequence, step, state]
    _keys: Sequence[Any] | None

    def __init__(self, process: Process, laws: FloatArray, keys: Sequence[Any] | None) -> None:
        vars(self).update(_process=process, _laws=laws, _keys=keys)

    def __len__(self) -> int:
        return len(self._laws)

    def __getitem__(self, sequence: int) -> "Forecast":
        return Forecast(self._process, self._laws[sequence][None], self._keys and [self._keys[sequence]])

    @property
    def probabilities(self) -> FloatArray:
        """(steps, states)"""
        return self._laws.reshape(-1, self._laws.shape[2])

    @cached_property
    def symbols(self) -> FloatArray:
        """The law of the symbol: (steps, symbols)."""
        return frozen(self.probabilities @ self._symbol_table())

    @cached_property
    def joint(self) -> FloatArray:
        """The joint law of the state and the symbol: (steps, states, symbols)."""
        return frozen(self.probabilities[:, :, None] * self._symbol_table())

    def _symbol_table(self) -> FloatArray:
        if not isinstance(emission := self._process.emission, Categorical):
            raise ModelError(f"A {type(emission).__name__} emission has no symbols.")
        return emission.probabilities

    @cached_property
    def mean(self) -> FloatArray:
        """(steps,) or (steps, channels)"""
        return frozen(self.probabilities @ self._process.emission.means())

    def quantile(self, q: float | Sequence[float]) -> FloatArray:
        """Shaped like `mean`, with one more axis at the end for several levels."""
        levels = numbers(q, "The quantile's level", _LEVEL, [0, 1], "a level or a list of levels")
        found = [self._process.emission.quantiles(self.probabilities, level) for level in levels.ravel()]
        return np.stack(found, axis=-1) if levels.ndim else found[0]

    def to_frame(self, backend: str | None = None, *, quantiles: Sequence[float] = ()) -> Any:
        columns = list(self._columns(slice(None)))
        for level in quantiles:
            columns += channel_columns(f"quantile {level:g}", self.quantile(level))
        return make_frame(named_apart(columns), backend)

    def _columns(self, rows: Any) -> Iterable[tuple[object, Array]]:
        emission, (count, steps, _) = self._process.emission, self._laws.shape
        if self._keys is not None or count > 1:
            keys = [key if isinstance(key, int | float | str) else str(key) for key in self._keys or range(count)]
            yield "sequence", np.repeat(keys, steps)[rows]
        yield "step", np.tile(np.arange(1, steps + 1), count)[rows]
        yield from zip(self._process.states.names, self.probabilities[rows].T, strict=True)
        if isinstance(emission, Categorical):
            clash = not set(map(str, emission.symbols)).isdisjoint(map(str, self._process.states.names))
            for symbol, law in zip(
                emission.symbols, (self.probabilities[rows] @ emission.probabilities).T, strict=True
            ):
                yield f"symbol {symbol}" if clash else symbol, law
        elif not isinstance(emission, Scores):
            yield from channel_columns("mean", self.mean[rows])

    def _count_rows(self) -> int:
        return len(self.probabilities)

    def _heading(self) -> str:
        return "Forecast"
