"""What comes after the data."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from wonham import engine
from wonham.common.arrays import Array, FloatArray, frozen
from wonham.common.names import listed
from wonham.data import Data, count_inputs, followed_by, local_times, make_frame, unobserved, with_inputs_as
from wonham.emissions import Categorical, Diffusion, ForecastContext
from wonham.engine import Trellis, part_of, rows_between, solve_unfinished
from wonham.errors import DataError, ModelError
from wonham.inference import Process, by_state, suited
from wonham.parameters import Domain, most_rows, numbers, whole_number
from wonham.results.base import Result, channel_columns, named_apart
from wonham.results.by_chain import log_predicted
from wonham.results.continuous.drift import Drifting

if TYPE_CHECKING:
    from wonham.show import Picture

MOST_STEPS = 10**6
_ROWS_KEPT = 1000  # of each sequence: the most that a picture shows
_LEVEL = Domain("between 0 and 1", lambda level: (level > 0) & (level < 1))


def forecast(process: Process, past: Data | None, steps: int, times: Any, inputs: Any) -> "Forecast":
    """A forecast is the filter, run on over rows that are missing."""
    future = rows_ahead(process, 1 if past is None else past.n_sequences, steps, times, inputs)
    if process.dynamics.is_approximate:
        process = suited(process, future if past is None else _joined(past, future))
    if past is None:
        return forecast_from(process, None, future, None)
    if process.is_memoryless:
        return forecast_from(process, _kept(process, past), future, process.log_predictions(past))
    trellis = process.trellis(whole := _joined(past, future))
    starts, stops = whole.offsets[:-1], whole.offsets[1:]
    totals, log_next = solve_unfinished(part_of(trellis, starts, stops - steps, trellis.chain.log_initial))
    process.require_possible(whole, totals)
    laws = laws_ahead(process, part_of(trellis, stops - steps, stops, log_next))
    return Forecast(process, laws, _kept(process, past), future)


def _kept(process: Process, past: Data) -> Data:
    """A copy of the rows that means, quantiles and pictures need, since those are worked out when first read."""
    if process.emission.lookback or past.n_rows <= _ROWS_KEPT * past.n_sequences:
        return past.copy()
    stops, lengths = past.offsets[1:], np.minimum(past.lengths, _ROWS_KEPT)
    recent = past.subset(rows_between(stops - lengths, stops), list(range(past.n_sequences)))
    return recent.replaced(lengths=lengths, n_sequences=past.n_sequences)


def rows_ahead(process: Process, sequences: int, steps: int, times: Any, inputs: Any) -> Data:
    steps = whole_number(steps, "steps", 1, min(MOST_STEPS, most_rows(sequences * len(process.states))))
    if inputs is None and process.emission.inputs != ():
        raise DataError("The emission reads inputs, so give those of the rows to come with inputs= (--future).")
    return process.with_inputs(unobserved(sequences, steps, process.emission.channels, times, inputs))


def _joined(past: Data, future: Data) -> Data:
    """Of the past's times and inputs, just those that the rows to come have too. A model that reads more says so."""
    past = past.replaced(**{name: None for name in ("times", "inputs") if getattr(future, name) is None})
    past = with_inputs_as(past, future.input_columns)
    if past.input_columns and future.input_columns not in (None, past.input_columns):
        future = with_inputs_as(future, past.input_columns)
        if future.input_columns != past.input_columns and count_inputs(past) > 1:
            ahead, before = listed(future.input_columns or ()), listed(past.input_columns)
            raise DataError(f"The rows to come have the inputs {ahead}, but the data has {before}.")
    return followed_by(past, future)


def forecast_from(process: Process, past: Data | None, future: Data, log_initial: FloatArray | None) -> "Forecast":
    """From the padded log prediction for each sequence's first step to come, or from the model's start."""
    trellis = process.trellis(future)._replace(log_initial=log_initial, ends=False)
    return Forecast(process, laws_ahead(process, trellis), past, future)


def laws_ahead(process: Process, trellis: Trellis) -> FloatArray:
    """[sequence, step, state], from a trellis of the rows to come."""
    laws, totals = engine.filtered(trellis)
    if totals.min(initial=0.0) == -np.inf:
        step = (engine.step_log_likelihoods(trellis).reshape(len(totals), -1) == -np.inf).any(axis=0).argmax() + 1
        raise ModelError(f"The chain is certain to end before step {step}, so there is nothing to forecast.")
    return frozen(by_state(trellis.chain, laws).reshape(len(totals), -1, len(process.states)))


class Forecast(Result):
    """Row h is h + 1 steps after the data. Several sequences follow each other, and `forecast[i]` is that of one."""

    _process: Process
    _laws: FloatArray  # [sequence, step, state]
    _past: Data | None
    _future: Data
    _log_next: FloatArray | None
    _latest: FloatArray | None

    def __init__(
        self,
        process: Process,
        laws: FloatArray,
        past: Data | None,
        future: Data,
        log_next: FloatArray | None = None,
        latest: FloatArray | None = None,
    ) -> None:
        """A stream's `past` is only its last rows, so it gives the next row's log prediction and the latest law."""
        vars(self).update(_process=process, _laws=laws, _past=past, _future=future, _log_next=log_next, _latest=latest)

    def __len__(self) -> int:
        return len(self._laws)

    def __getitem__(self, sequence: int) -> "Forecast":
        laws, past, future = self._laws[sequence][None], self._past and self._past[sequence], self._future[sequence]
        part = Forecast(self._process, laws, past, future, self._log_next, self._latest)
        vars(part).update(_whole=self._whole[sequence])
        return part

    @property
    def probabilities(self) -> FloatArray:
        """(steps, states)"""
        return self._laws.reshape(-1, self._laws.shape[2])

    @cached_property
    def symbols(self) -> FloatArray:
        """The law of the symbol: (steps, symbols)."""
        return frozen(self.probabilities @ self._fitting(self._symbol_table(), 1))

    @cached_property
    def joint(self) -> FloatArray:
        """The joint law of the state and the symbol: (steps, states, symbols)."""
        return frozen(self.probabilities[:, :, None] * self._fitting(self._symbol_table(), self._laws.shape[2]))

    def _fitting(self, table: FloatArray, states: int) -> FloatArray:
        if len(self.probabilities) > (most := most_rows(states * table.shape[1])):
            raise ModelError(f"With {table.shape[1]:,} symbols this table can have at most {most:,} steps.")
        return table

    def _symbol_table(self) -> FloatArray:
        if not isinstance(emission := self._process.emission, Categorical):
            raise ModelError(f"A {type(emission).__name__} emission has no symbols.")
        return emission.probabilities

    @cached_property
    def _whole(self) -> Data:
        """The rows to come, after the past where the emission looks back."""
        past, future = self._past, self._future
        return _joined(past, future) if past is not None and self._process.emission.lookback else future

    @cached_property
    def _outlook(self) -> ForecastContext:
        process, past, future, whole = self._process, self._past, self._future, self._whole

        @cache
        def at_every_row() -> FloatArray:
            return log_predicted(process.trellis(whole))

        def predicted(row: int) -> FloatArray | None:
            if self._log_next is not None and row == whole.n_rows - future.n_rows:
                logs = self._log_next.ravel()
            elif past is None or past.earlier is None or not past.earlier.any():
                logs = at_every_row()[row]
            else:
                return None
            return np.exp(logs - logs.max())

        return ForecastContext(self.probabilities, future, whole, partial(process.moves_over, whole), predicted)

    @cached_property
    def _drifting(self) -> Drifting | None:
        if not isinstance(self._process.emission, Diffusion):
            return None
        return Drifting.of(self._process, self._past, self._future, self._laws, self._latest)

    @cached_property
    def mean(self) -> FloatArray:
        """(steps,) or (steps, channels)"""
        if self._drifting is not None:
            return frozen(self._drifting.means())
        return frozen(self._process.emission.forecast_means(self._outlook))

    def quantile(self, q: float | Sequence[float]) -> FloatArray:
        """Shaped like `mean`, with one more axis at the end for several levels."""
        levels = numbers(q, "The quantile's level", _LEVEL, [0, 1], "a level or a list of levels")
        if self._drifting is not None:
            found = self._drifting.quantiles(levels.ravel())
        else:
            found = self._process.emission.forecast_quantiles(self._outlook, levels.ravel())
        return found if levels.ndim else found[..., 0]

    def plot(self, *, channels: Any = None) -> "Picture":
        """A fan of intervals after the last of the data, with the states beneath. Of several sequences, the first."""
        from wonham.show import fan

        note = f"the first of {len(self):,} sequences" * (len(self) > 1)
        return fan(self._process, self[0], self._past and self._past[0], self._future[0], note, channels)

    def to_frame(self, backend: str | None = None, *, quantiles: Sequence[float] = ()) -> Any:
        columns = list(self._columns(slice(None)))
        if len(quantiles):
            for level, found in zip(quantiles, np.moveaxis(self.quantile(quantiles), -1, 0), strict=True):
                columns += self._of_numbers(f"quantile {level:g}", found)
        return make_frame(named_apart(columns), backend or (self._past.origin.backend if self._past else None))

    def _columns(self, rows: Any) -> Iterable[tuple[object, Array]]:
        emission, (count, steps, _) = self._process.emission, self._laws.shape
        if (given := self._past and self._past.keys) is not None or count > 1:
            keys = [key if isinstance(key, int | float | str) else str(key) for key in given or range(count)]
            yield "sequence", np.repeat(keys, steps)[rows]
        yield "step", np.tile(np.arange(1, steps + 1), count)[rows]
        if self._future.times is not None:
            yield "time", local_times(self._future, rows)
        yield from zip(self._process.states.names, self.probabilities[rows].T, strict=True)
        if isinstance(emission, Categorical):
            clash = not set(map(str, emission.symbols)).isdisjoint(map(str, self._process.states.names))
            names = [f"symbol {symbol}" if clash else symbol for symbol in emission.symbols]
            yield from zip(names, (self.probabilities[rows] @ emission.probabilities).T, strict=True)
        else:
            with suppress(ModelError):  # not every emission has a mean
                yield from self._of_numbers("mean", self.mean[rows])

    def _of_numbers(self, name: str, values: FloatArray) -> list[tuple[object, Array]]:
        """A column for each channel, but for those of symbols."""
        from wonham.show import channel_names, families_of

        columns = channel_columns(name, values, channel_names(self._process, self._past))
        families = families_of(self._process.emission)
        return [own for own, family in zip(columns, families, strict=True) if not isinstance(family, Categorical)]

    def _count_rows(self) -> int:
        return len(self.probabilities)

    def _heading(self) -> str:
        return "Forecast"
