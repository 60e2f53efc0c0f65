"""Events at a rate that the state sets: the Markov-modulated Poisson process."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.data import Data, Observations, clock_of, read_times, typed_times
from wonham.emissions.base import Emission
from wonham.emissions.checks import check_support
from wonham.emissions.description import Description
from wonham.emissions.numerics import weighted_sum
from wonham.emissions.predictive import Distribution, Mixed, Points
from wonham.emissions.training import Accumulator, Training
from wonham.engine import Expectations, Scorer, counting, logarithm, table_scorer
from wonham.errors import DataError, ModelError
from wonham.parameters import NON_NEGATIVE, Domain, Parameter, Update, numbers

_MARK = Domain("1 for an event or 0 for none, as Events.at(times) makes them", lambda y: (y == 0) | (y == 1))
_HEADROOM = 4  # how far a fitted rate may exceed that of the most crowded time stamp


class Waits(NamedTuple):
    gaps: FloatArray  # the time watched before each row
    step: float  # the shortest of them above 0, which is taken for the resolution of the stamps
    highest_rate: float | None  # that such stamps can show; None if no two events share one


class EventCounts(NamedTuple):
    events: FloatArray
    time: FloatArray
    usual_rate: float  # by which time becomes a count of rows


class Events(Emission):
    """Events at a rate that the state sets: a Markov-modulated Poisson process. It needs a `Rates` chain.

    A row holds 1 if an event happened at its time and 0 if none did. Either says that none has happened since the row
    before. A missing row says that nobody was watching since then. `Events.at` makes such data.

    Parameters
    ----------
    rate : array of shape (states,)
        The mean number of events in one unit of time.

    Notes
    -----
    To learn one, give `wonham.fit` the class. It has no options.

    Examples
    --------
    >>> model = wh.HMM(wh.Rates([[-0.1, 0.1], [0.2, -0.2]]), wh.Events([1, 8]), states=["quiet", "busy"])
    >>> model.viterbi(wh.Events.at([0.9, 2.3, 4.0, 4.1, 4.15, 4.2, 4.3, 4.35, 4.4])).states.tolist()
    ['quiet', 'quiet', 'busy', 'busy', 'busy', 'busy', 'busy', 'busy', 'busy']
    """

    rate: FloatArray
    n_states: int
    channels = 1
    changes_chain = can_merge = True
    statistics_type = EventCounts
    _public = ("at",)
    _chain: Any  # the model's `Rates`

    def __init__(self, rate: ArrayLike) -> None:
        rates = numbers(rate, "rate", NON_NEGATIVE, [1], "one number for each state")
        vars(self).update(rate=rates, n_states=len(rates))

    @staticmethod
    def at(times: Observations, *, start: object = None, stop: object = None) -> Data:
        """Make the data for some times of events.

        Parameters
        ----------
        times : array of shape (events,)
            Numbers or dates, in order of time or with the newest first.
        start, stop : number or date, optional
            When the watch for events began and ended. By default it begins just after the first event and ends with the
            last.

        Returns
        -------
        Data
            A row for each event, and one each for `start` and `stop`.

        Examples
        --------
        >>> wh.Events.at([0.9, 2.3], start=0, stop=5).times
        array([0. , 0.9, 2.3, 5. ])
        """
        form: dict[str, str] = {}  # start and stop are read as the events are
        events = typed_times(read_times(times, form).values)
        if len(events) > 1 and events[0] > events[-1] and (events[:-1] >= events[1:]).all():
            events = events[::-1]  # a log with the newest first
        opening, closing = (
            [] if time is None else [typed_times(read_times([time], form).values)] for time in (start, stop)
        )
        try:
            stamps = np.concatenate([part for part in (*opening, events, *closing) if len(part)] or [events])
        except TypeError:
            raise DataError("start and stop must be of the same kind as the times: numbers, or dates.") from None
        marks = np.ones(len(stamps), np.uint8)
        marks[:1] = marks[len(marks) - len(closing) :] = 0
        (data := Data(marks)).annotate(stamps, None, None)  # which refuses a start after the stop
        return data

    def coupled(self, dynamics: Any) -> tuple[Any, Emission]:
        if not dynamics.is_continuous:
            raise ModelError("Events happen in continuous time, so the transition must be Rates (--transition rates).")
        return dynamics.with_events(self.rate), self.with_parameters({"_chain": dynamics})

    def _scorer_of(self, logs: bool) -> Scorer:
        return table_scorer(np.array([np.zeros(self.n_states), logarithm(self.rate)]), is_log=True, logs=logs)

    @cached_property
    def _scorer(self) -> Scorer:
        return self._scorer_of(logs=False)

    @cached_property
    def _log_scorer(self) -> Scorer:
        return self._scorer_of(logs=True)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        self.check_channels(data)
        _require_times(data)
        return self._log_scorer if logs else self._scorer, data.numbers()

    def live(self) -> tuple[Scorer, None]:
        return self._scorer, None

    def check(self, data: Data) -> None:
        check_support(data, _MARK, "Events")

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        """Events are drawn with the path's jumps, so all that is left for this is a simulation of no rows."""
        return super().simulate(states, random, rows) if len(states) else np.zeros(0, np.int64)

    def means(self) -> FloatArray:
        """A forecast's mean is the rate of events."""
        return self.rate

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        return Mixed(probabilities, Points(self.rate))

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        raise ModelError("An Events emission has no residuals.")

    def describe(self) -> Description:
        return super().describe()._replace(waits=self._waits_for_events)

    def _waits_for_events(self, data: Data) -> FloatArray:
        clock = clock_of(data, self._chain.unit)
        waits = np.where(data.numbers()[:, 0] == 1, clock.all_gaps(), np.nan)
        waits[clock.firsts] = np.nan
        return waits

    # Learning.

    @classmethod
    def initialise(cls, data: Data, states: int) -> Self:
        return cls(np.full(states, 1 / _waits(data, None)[1]))

    def prepare(self, data: Data) -> Training:
        self.check_channels(data)
        gaps, mean_wait = _waits(data, self._chain.unit)
        return Training(
            np.ascontiguousarray(data.numbers(), np.float64), 1 / mean_wait, extra=_with_resolution(data, gaps)
        )

    def parameters(self, training: Training) -> dict[str, Parameter]:
        high = training.extra.highest_rate
        return {"rate": Parameter(self.rate, NON_NEGATIVE, training.spread / 4, high=high, collapses=high is not None)}

    def finished(self, training: Training, statistics: Any) -> Emission:
        _, step, highest = training.extra
        if highest is not None and statistics is not None and (self.rate[statistics.events > 1] >= highest / 2).any():
            raise DataError(
                f"So many events share a time that a state's rate grows without limit: the times seem rounded to steps "
                f"of {step:.6g}. Move each event by a random part of a step and sort them, or count the events in each "
                "step and use Poisson."
            )
        return self.checked()

    def accumulator(self, training: Training) -> Accumulator:
        scorer = counting(self._scorer)
        return Accumulator(scorer, training.values, scorer.parameters.size)

    def sums(self, expectations: Expectations) -> FloatArray:
        return np.array([expectations.statistics.reshape(-1, self.n_states)[1], self._chain.watched_time(expectations)])

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> EventCounts:
        return EventCounts(sums[0], sums[1], training.spread)

    def merge(self, parts: Sequence[EventCounts], weights: Sequence[float], keep_rows: bool = False) -> EventCounts:
        events, time, _ = zip(*parts, strict=True)
        busiest = max(parts, key=lambda part: part.events.sum())
        return busiest._replace(events=weighted_sum(events, weights), time=weighted_sum(time, weights))

    def q_function(self, statistics: EventCounts) -> FloatArray:
        return statistics.events * np.log(above_zero(self.rate)) - self.rate * statistics.time

    def m_step(self, statistics: EventCounts, update: Update) -> dict[str, FloatArray]:
        events, time, usual = statistics
        return {"rate": update.ratio("rate", events, time * usual, lambda multiple: multiple * usual)}

    def gradient(self, statistics: EventCounts, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        return {"rate": statistics.events / above_zero(self.rate) - statistics.time}

    def features(self, training: Training) -> FloatArray:
        """Cluster on the fourth root of each wait, which is nearly normal if the wait is exponential."""
        waits = (training.extra.gaps * training.spread) ** 0.25
        return np.where(np.isnan(training.values), np.nan, waits[:, None])

    def started(self, training: Training, states: IntArray, random: np.random.Generator) -> Self:
        amounts = training.values[:, 0] == 1, training.extra.gaps
        events, time = (np.bincount(states, amount, self.n_states) for amount in amounts)
        return self.with_parameters({"rate": (events + 1) / (time + 1 / training.spread)})


def _require_times(data: Data) -> None:
    if data.times is None and data.n_rows:
        raise DataError("Give the times of events as Events.at(times), or in a file as --time beside a column of 1s.")


def _waits(data: Data, unit: str | None) -> tuple[FloatArray, float]:
    """Return the time watched before each row, and the mean wait for an event."""
    _require_times(data)
    check_support(data, _MARK, "Events")
    marks = data.numbers()[:, 0]
    gaps = np.where(marks == marks, clock_of(data, unit).all_gaps(), 0.0)
    if not gaps.any() or not (count := np.count_nonzero(marks == 1)):
        if data.is_fragment:
            return gaps, 1.0
        raise DataError("There is nothing to learn from: the data needs an event, and some time spent watching.")
    return gaps, float(gaps.sum() / count)


def _with_resolution(data: Data, gaps: FloatArray) -> Waits:
    """Find the highest rate that the time stamps can show.

    Without that limit, events that share a stamp would give a state that lasts no time an unbounded likelihood.
    """
    step = gaps.min(where=gaps > 0, initial=np.inf)
    is_tied = (gaps == 0) & (data.numbers()[:, 0] == 1) & data.later_rows()
    if step == np.inf or not is_tied.any():
        return Waits(gaps, step, None)
    most = np.diff(np.flatnonzero(~is_tied), append=len(gaps)).max()
    return Waits(gaps, step, float(_HEADROOM * most / step))
