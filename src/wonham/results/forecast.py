"""What comes after the data."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from wonham.arrays import Array, FloatArray, frozen
from wonham.data import Data, make_frame
from wonham.data.future import joined, unobserved
from wonham.domains import Domain
from wonham.emissions import Categorical, Family, Scores
from wonham.engine import inference
from wonham.errors import ModelError
from wonham.parameters import most_rows, numbers, whole_number
from wonham.process import Process, by_state
from wonham.results.base import Result, channel_columns, named_apart

if TYPE_CHECKING:
    from wonham.plot.picture import Picture

MOST_STEPS = 10**6
_LEVEL = Domain("between 0 and 1", lambda level: (level > 0) & (level < 1))


def forecast(process: Process, past: Data | None, steps: int, times: Any, inputs: Any) -> "Forecast":
    """A forecast is the filter, run on over rows that are missing."""
    future = rows_ahead(process, 1 if past is None else past.n_sequences, steps, times, inputs)
    if past is None or process.is_memoryless:
        return forecast_from(process, past, future, None if past is None else process.log_predictions(past))
    whole = joined(past, future)
    laws, totals = inference.filtered(process.trellis(whole)._replace(ends=False))
    process.require_possible(whole, totals)
    rows = whole.offsets[1:, None] + np.arange(-steps, 0)
    return Forecast(process, frozen(by_state(process.trellis(whole).chain, laws[rows])), past, future)


def rows_ahead(process: Process, sequences: int, steps: int, times: Any, inputs: Any) -> Data:
    steps = whole_number(steps, "steps", 1, min(MOST_STEPS, most_rows(sequences * len(process.states))))
    return unobserved(sequences, steps, process.emission.channels, times, inputs)


def forecast_from(process: Process, past: Data | None, future: Data, log_initial: FloatArray | None) -> "Forecast":
    """From the padded log prediction for each sequence's first step to come, or from the model's start."""
    trellis = process.trellis(future)._replace(log_initial=log_initial, ends=False)
    laws, totals = inference.filtered(trellis)
    if totals.min(initial=0.0) == -np.inf:
        step = (inference.step_log_likelihoods(trellis).reshape(len(totals), -1) == -np.inf).any(axis=0).argmax() + 1
        raise ModelError(f"The chain is certain to end before step {step}, so there is nothing to forecast.")
    laws = by_state(trellis.chain, laws).reshape(len(totals), -1, len(process.states))
    return Forecast(process, frozen(laws), past, future)


class Forecast(Result):
    """Row h is h + 1 steps after the data. Several sequences follow each other, and `forecast[i]` is that of one."""

    _process: Process
    _laws: FloatArray  # [sequence, step, state]
    _keys: Sequence[Any] | None
    _past: Data | None
    _future: Data

    def __init__(self, process: Process, laws: FloatArray, past: Data | None, future: Data) -> None:
        vars(self).update(_process=process, _laws=laws, _keys=past and past.keys, _past=past, _future=future)

    def __len__(self) -> int:
        return len(self._laws)

    def __getitem__(self, sequence: int) -> "Forecast":
        part = Forecast(self._process, self._laws[sequence][None], None, self._future[sequence])
        vars(part).update(_keys=self._keys and [self._keys[sequence]], _past=self._past and self._past[sequence])
        return part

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
        laws, emission = self.probabilities, self._process.emission
        return frozen(emission.mixed_means(laws) if isinstance(emission, Family) else laws @ emission.means())

    def quantile(self, q: float | Sequence[float]) -> FloatArray:
        """Shaped like `mean`, with one more axis at the end for several levels."""
        levels = numbers(q, "The quantile's level", _LEVEL, [0, 1], "a level or a list of levels")
        found = [self._process.emission.quantiles(self.probabilities, level) for level in levels.ravel()]
        return np.stack(found, axis=-1) if levels.ndim else found[0]

    def plot(self, *, channels: Any = None) -> "Picture":
        """A fan of intervals after the last of the data, with the states beneath. Of several sequences, the first."""
        from wonham.plot.fan import fan

        first, note = self[0], f"the first of {len(self):,} sequences" * (len(self) > 1)
        return fan(self._process, first, first._past, first._future, note, channels)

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
        if self._future.times is not None:
            yield "time", self._future.times[rows]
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
