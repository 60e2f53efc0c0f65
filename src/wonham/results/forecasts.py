"""What comes after the data."""

from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from wonham import engine
from wonham.chains import Fixed, normalise_rows
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.names import listed
from wonham.data import Data, future_rows, local_times, make_frame, with_future_rows, with_inputs_as
from wonham.emissions import ByRow, Distribution, ForecastContext, Gaussian, Sampled, Scenarios
from wonham.engine import Chain, Trellis, rows_between, sub_trellis
from wonham.errors import DataError, ModelError
from wonham.inference import Process, by_state, refined
from wonham.parameters import most_rows, whole_number
from wonham.results.base import Channels, Columns, sequence_names
from wonham.results.predictions import Predictions
from wonham.results.scenarios import Horizon
lazy from wonham import show

MOST_STEPS = 10**6
_ROWS_KEPT = 1000  # of each sequence: the most that a picture shows
_MOST_STATES_SUMMED = 100  # for which the variance of a running sum is exact, at a cost of their square


def forecast(process: Process, past: Data | None, steps: int, times: Any, inputs: Any) -> Forecast:
    """Forecast the rows after the data, by running the filter on over rows that are missing."""
    future = rows_to_forecast(process, 1 if past is None else past.n_sequences, steps, times, inputs)
    if process.dynamics.is_approximate:
        process = refined(process, future if past is None else _join(past, future))
    if past is None or process.is_memoryless:
        log_next = None if past is None else process.log_predictions(past)
        trellis = process.trellis(future)._replace(log_initial=log_next, ends=False)
    else:
        trellis = process.trellis(whole := _join(past, future))
        starts, stops = whole.offsets[:-1], whole.offsets[1:]
        totals, log_next = engine.advance(sub_trellis(trellis, starts, stops - steps, trellis.chain.log_initial))
        process.require_possible(whole, totals)
        trellis = sub_trellis(trellis, stops - steps, stops, log_next)
    recent = None if past is None else _recent_rows(process, past)
    return Forecast(process, past=recent, future=future, **filter_future(process, trellis))


def _recent_rows(process: Process, past: Data) -> Data:
    """Copy the rows that means, quantiles and pictures need, since those are worked out when first read."""
    if process.emission.lookback or process.dynamics.is_per_step or past.n_rows <= _ROWS_KEPT * past.n_sequences:
        return past.copy()
    stops, lengths = past.offsets[1:], np.minimum(past.lengths, _ROWS_KEPT)
    recent = past.subset(rows_between(stops - lengths, stops), list(range(past.n_sequences)))
    return recent.replaced(lengths=lengths, n_sequences=past.n_sequences)


def rows_to_forecast(process: Process, sequences: int, steps: int, times: Any, inputs: Any) -> Data:
    """Return the rows to come, with their times and inputs and no observations."""
    steps = whole_number(steps, "steps", 1, min(MOST_STEPS, most_rows(sequences * len(process.states))))
    future = process.with_inputs(future_rows(sequences, steps, process.emission.channels, times, inputs))
    if future.inputs is None and process.emission.inputs != ():
        raise DataError("The emission reads inputs, so give those of the rows to come with inputs= (--future).")
    return future


def _join(past: Data, future: Data) -> Data:
    """Append the rows to come, keeping only those of the past's times and inputs that they have too."""
    past = past.replaced(**{name: None for name in ("times", "inputs") if getattr(future, name) is None})
    past = with_inputs_as(past, future.input_columns)
    if past.input_columns and future.input_columns not in (None, past.input_columns):
        future = with_inputs_as(future, past.input_columns)
        if future.input_columns != past.input_columns and past.n_inputs > 1:
            coming, before = listed(future.input_columns or ()), listed(past.input_columns)
            raise DataError(f"The rows to come have the inputs {coming}, but the data has {before}.")
    return with_future_rows(past, future)


def filter_future(process: Process, trellis: Trellis) -> dict[str, Any]:
    """Return a `Forecast`'s `probabilities`, `opening` and `survival`, from a trellis of the rows to come."""
    chain, steps = trellis.chain, np.empty(trellis.rows)
    probabilities, totals = engine.filtered(trellis, steps)
    gains, opening = steps.reshape(len(totals), -1), None
    if totals.min(initial=0.0) == -np.inf:
        step = (gains == -np.inf).any(axis=0).argmax() + 1
        raise ModelError(f"The chain is certain to end before step {step}, so there is nothing to forecast.")
    if chain.owners is not None:
        logs = np.atleast_2d(chain.log_initial if trellis.log_initial is None else trellis.log_initial)[
            :, : chain.states
        ]
        opening = normalise_rows(np.exp(logs - logs.max(axis=1, keepdims=True)))
    return {
        "probabilities": frozen(by_state(chain, probabilities).reshape(len(totals), -1, len(process.states))),
        "opening": opening,
        "survival": None if chain.end is None else np.exp(gains.cumsum(axis=1)),
    }


def _mixed(probabilities: FloatArray, table: FloatArray) -> FloatArray:
    return probabilities @ table if table.ndim == 2 else np.einsum("tk,tkm->tm", probabilities, table)


class Forecast(Predictions):
    """What `HMM.forecast` returns: the states and the observations of the rows after the data.

    Row h is h + 1 steps after the data. With several sequences, their rows follow each other, and `forecast[i]` is
    the forecast for sequence i.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 5], [1, 1]))
    >>> forecast = model.forecast([0.1, 5.2], steps=2)
    >>> forecast.probabilities.round(2)
    array([[0.2 , 0.8 ],
           [0.34, 0.66]])
    >>> forecast.mean.round(2)
    array([4. , 3.3])
    """

    _kind = "Forecast"
    _by_sequence: FloatArray  # [sequence, step, state]
    _past: Data | None
    _future: Data
    # A stream's `past` is only its last rows, so it gives these two as well.
    _log_next: FloatArray | None  # the log prediction for the first row to come
    _latest: FloatArray | None  # the filtered probabilities at the last row
    _joined: Data | None  # `_whole`, where this is one sequence of a larger forecast
    _opening: FloatArray | None  # [sequence, node] at the first row, unless the chain's nodes are the user's states
    _survival: FloatArray | None  # [sequence, step], if the chain has ends

    def __init__(
        self,
        process: Process,
        probabilities: FloatArray,
        past: Data | None,
        future: Data,
        log_next: FloatArray | None = None,
        latest: FloatArray | None = None,
        joined: Data | None = None,
        opening: FloatArray | None = None,
        survival: FloatArray | None = None,
    ) -> None:
        vars(self).update(_process=process, _by_sequence=probabilities, _past=past, _future=future)
        vars(self).update(_log_next=log_next, _latest=latest, _joined=joined, _opening=opening, _survival=survival)

    def _document(self) -> dict[str, Any]:
        return super()._document() | {
            "probabilities": self._by_sequence,
            "past": self._past,
            "future": self._future,
            "log_next": self._log_next,
            "latest": self._latest,
            "joined": self._joined,
            "opening": self._opening,
            "survival": self._survival,
        }

    def __len__(self) -> int:
        return len(self._by_sequence)

    def __getitem__(self, sequence: int) -> Forecast:
        return self._with(
            probabilities=self._by_sequence[sequence][None],
            past=self._past and self._past[sequence],
            future=self._future[sequence],
            joined=self._whole[sequence],
            opening=None if self._opening is None else self._opening[sequence][None],
            survival=None if self._survival is None else self._survival[sequence][None],
        )

    @property
    def probabilities(self) -> FloatArray:
        """The (steps, states) probability of each state.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.forecast(["dirty", "dirty", "clean"], steps=2).probabilities.round(2)
        array([[0.51, 0.31, 0.18],
               [0.49, 0.34, 0.17]])
        """
        return self._by_sequence.reshape(-1, self._by_sequence.shape[2])

    @property
    def survival(self) -> FloatArray:
        """The (steps,) probability that the sequence lasts until each row. All else is forecast given that it does.

        Examples
        --------
        >>> wh.HMM([[0.5]], wh.Poisson([2]), end=[0.5]).forecast([1], steps=2).survival
        array([0.5 , 0.25])
        """
        return frozen(np.ones(len(self.probabilities)) if self._survival is None else self._survival.ravel())

    @cached_property
    def symbols(self) -> FloatArray:
        """The (steps, symbols) probability of each symbol, for a `Categorical` emission.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.forecast(["dirty", "dirty", "clean"], steps=2).symbols.round(2)
        array([[0.37, 0.63],
               [0.39, 0.61]])
        """
        return frozen(_mixed(self.probabilities, self._symbol_table(1)))

    @cached_property
    def joint(self) -> FloatArray:
        """The (steps, states, symbols) joint probability of each state and symbol, for a `Categorical` emission.

        Examples
        --------
        >>> model = wh.load("examples/weather.toml")
        >>> model.forecast(["dirty", "dirty", "clean"], steps=2).joint[0].round(2)
        array([[0.05, 0.46],
               [0.25, 0.06],
               [0.07, 0.11]])
        """
        return frozen(self.probabilities[:, :, None] * self._symbol_table(self._by_sequence.shape[2]))

    def _symbol_table(self, copies: int) -> FloatArray:
        """Return the ([steps,] states, symbols) probabilities, if so many for each symbol and step fit in memory."""
        emission = self._process.emission
        description = emission.describe()
        (alphabet, *_), table = description.channels[0], description.probabilities
        if alphabet is not None and emission.channels == 1:
            copies = self._by_sequence.shape[2] if table is None else copies
            if len(self.probabilities) > (most := most_rows(copies * len(alphabet))):
                raise ModelError(f"With {len(alphabet):,} symbols this table can have at most {most:,} steps.")
            if table is not None or (table := emission.forecast_symbols(self._context)) is not None:
                return table
        raise ModelError(f"A {type(emission).__name__} emission has no symbols.")

    @cached_property
    def _whole(self) -> Data:
        """The rows to come, which follow the past if the emission looks back."""
        if self._joined is not None:
            return self._joined
        past, emission = self._past, self._process.emission
        needs_past = emission.lookback and not emission.integrates_path  # the gaps give that kind its past
        return _join(past, self._future) if past is not None and needs_past else self._future

    @cached_property
    def _context(self) -> ForecastContext:
        process, past, future, whole = self._process, self._past, self._future, self._whole

        @cache
        def at_every_row() -> FloatArray:
            return engine.log_predictions(process.trellis(whole))

        def predicted(row: int) -> FloatArray | None:
            if self._log_next is not None and row == whole.n_rows - future.n_rows:
                logs = self._log_next.ravel()
            elif past is None or past.earlier is None or not past.earlier.any():
                logs = at_every_row()[row]
            else:
                return None
            return np.exp(logs - logs.max())

        gaps = self._gaps() if process.emission.integrates_path else None

        def paths(sequence: int, count: int, random: np.random.Generator) -> IntArray:
            return self._horizon(sequence).paths(count, random)

        chain = partial(process.moves_over, whole)
        return ForecastContext(self.probabilities, future, whole, chain, predicted, paths, gaps)

    def _gaps(self) -> Any:
        """Describe the gap before each row to come, from the state probabilities at its start."""
        past, opening = self._past, np.concatenate([self._by_sequence[:, :1], self._by_sequence[:, :-1]], axis=1)
        if past is not None and len(begun := np.flatnonzero(past.lengths)):
            if (latest := self._latest) is None:
                latest = engine.filtered(self._process.trellis(past))[0][past.offsets[1:][begun] - 1]
            opening[begun, 0] = latest
        return self._process.dynamics.forecast_gaps(past, self._future, opening)

    @cached_property
    def _distribution(self) -> Distribution:
        emission, context, steps = self._process.emission, self._context, self._by_sequence.shape[1]
        if self._emission is None:
            rows = self._sampled_sum(emission.forecast(context), context.scenarios(emission))
        else:
            rows = self._emission.forecast(context)
        if not self._is_cumulative:
            return rows
        if self._process.dynamics.end is not None:  # each row is given that the sequence has lasted so long
            return Sampled(self._scenarios)

        def means() -> FloatArray:
            return self._summed(rows.means()[None])[0]

        variances = partial(self._variances_of_sums, rows.shape)
        if rows.is_normal and self._state_moments is not None:
            moments = enumerate(self._state_moments)
            sums = [self._horizon(at).sums_of_normals(each[0], each[1], rows.shape) for at, each in moments]
            if all(sums):
                exact = ByRow(rows.rows, rows.shape, lambda _: filter(None, sums))
                return Sampled(self._scenarios, exact, np.ones(rows.rows, bool), means, variances)
        is_first = np.arange(rows.rows) % steps == 0 if self._can_be_added.all() or self._weights is not None else None
        return Sampled(self._scenarios, rows, is_first, means, variances)

    @property
    def _scenarios(self) -> Scenarios:
        scenarios = self._of_weighted_sum(self._context.scenarios(self._process.emission))
        if not self._is_cumulative:
            return scenarios
        return scenarios._replace(draw=lambda n, random: self._summed(scenarios.draw(n, random)))

    def _summed(self, values: Array) -> FloatArray:
        """Return each sequence's running sums of (any, rows[, channels]) values."""
        values = values if self._weights is not None else self._amounts(values, 2)
        return values.reshape(len(values), *self._by_sequence.shape[:2], -1).cumsum(axis=2).reshape(values.shape)

    @cached_property
    def _state_moments(self) -> FloatArray | None:
        """The [sequence, mean or variance, step, state, channel] of rows that are independent given the states."""
        emission, (count, steps, states) = self._emission, self._by_sequence.shape
        if emission is None or emission.lookback or states > _MOST_STATES_SUMMED:
            return None
        alone = [emission.predictive(np.tile(state, (count * steps, 1)), self._future) for state in np.eye(states)]
        moments = np.array([(each.means(), each.variances()) for each in alone])
        return moments.reshape(states, 2, count, steps, -1).transpose(2, 1, 3, 0, 4)

    def _variances_of_sums(self, shape: tuple[int, ...]) -> FloatArray | None:
        if self._state_moments is None:
            return None
        found = [self._horizon(at).variances_of_sums(*each) for at, each in enumerate(self._state_moments)]
        summed = np.concatenate(found).reshape(-1, *shape)
        return summed if self._weights is not None else self._amounts(summed, 1)

    @cached_property
    def _future_chain(self) -> tuple[Chain, int, IntArray]:
        """The chain, how many of its nodes the emission tells apart, and where in it each sequence stops."""
        process, rows = self._process, self._future
        if process.dynamics.reads_data and self._past is not None:
            rows = _join(self._past, rows)
        return *process.emission.lifted(process.moves_over(rows).direct()), rows.offsets[1:]

    def _horizon(self, sequence: int) -> Horizon:
        chain, scored, stops = self._future_chain
        opening = (self._by_sequence[:, 0] if self._opening is None else self._opening)[sequence]
        if len(opening) != chain.states:
            raise ModelError("This forecast was pickled without what scenarios need. Make it again.")
        rows = np.arange(stops[sequence] - self._by_sequence.shape[1], stops[sequence])
        return Horizon(chain, rows, opening, None if scored == chain.states else chain.owners)

    @property
    def _names_from(self) -> Data | None:
        return self._past

    def plot(self, *, channels: Channels | None = None) -> show.Picture:
        """Draw a fan of intervals after the data, with the states beneath. Of several sequences, it draws the first.

        Parameters
        ----------
        channels : list of str or int, optional
            The names or numbers of the channels to draw. By default, the first few.

        Returns
        -------
        Picture

        Examples
        --------
        >>> model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 5], [1, 1]))
        >>> model.forecast([0.1, 5.2], steps=2).plot().save("picture.svg")
        """
        note = f"the first of {len(self):,} sequences" * (len(self) > 1)
        process, past = self._process, self._past and self._past[0]
        if self._subject():  # a sum does not go on from the observations
            note, past = ", ".join(filter(None, [self._subject().strip(), note])), None
        if self._weights is not None:
            states = process.states
            process = Process(
                Fixed(np.eye(len(states))), Gaussian(np.zeros(len(states)), 1), states.names, states.names[0], None
            )
        return show.plot_forecast(process, self[0], past, self._future[0], note, channels)

    def _frame(self, columns: dict[str, Array], backend: str | None) -> Any:
        return make_frame(columns, backend or (self._past.origin.backend if self._past else None))

    def _columns(self, rows: Any) -> Columns:
        description, (count, steps, _) = self._process.emission.describe(), self._by_sequence.shape
        if self._past is not None and (keys := sequence_names(self._past)) is not None:
            yield "sequence", keys.repeat(steps)[rows]
        yield "step", np.tile(np.arange(1, steps + 1), count)[rows]
        if self._future.times is not None:
            yield "time", local_times(self._future, rows)
        if self._survival is not None:
            yield "survival", self.survival[rows]
        yield from zip(self._process.states.names, self.probabilities[rows].T, strict=True)
        if len(description.channels) == 1 and (alphabet := description.channels[0].alphabet) and not description.parts:
            symbols, table = alphabet.names, description.probabilities
            clash = not set(map(str, symbols)).isdisjoint(map(str, self._process.states.names))
            names = [f"symbol {symbol}" if clash else symbol for symbol in symbols]
            yield from zip(
                names, (self.symbols[rows] if table is None else self.probabilities[rows] @ table).T, strict=True
            )
        else:
            yield from self._mean_columns(rows)

    def _count_rows(self) -> int:
        return len(self.probabilities)

    def _heading(self) -> str:
        return f"Forecast{self._subject()}"
