"""The hidden path between the rows of a chain in continuous time: interpolated, forecast and simulated."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wonham import engine
from wonham.chains.base import Trajectory
from wonham.chains.continuous_time.gap_matrices import JumpProcess, JumpStatistics, gap_matrices
from wonham.chains.continuous_time.matrix_exponential import exponentials, occupations, reachable
from wonham.chains.continuous_time.schedule import Gaps, Schedule
from wonham.chains.stationary import normalise_rows
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Clock, Data, time_array, time_between, times_after, typed_times
from wonham.emissions import Emission
from wonham.engine import LOWEST, Trellis, logarithm
from wonham.engine.simd import Floats, Ints, Kernel
from wonham.errors import DataError, ModelError

_MOST_JUMPS = 2**24
_AT_ONCE = 2**20  # entries of matrices
_MOST_DRAWS = 2**18  # at once


def blocks(count: int, states: int) -> list[slice]:
    """Cut so many gaps into blocks whose matrices take little memory."""
    step = max(1, _AT_ONCE // states**2)
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


def interpolate(process: JumpProcess, schedule: Schedule, trellis: Trellis, times: Any, smoothed: bool) -> FloatArray:
    """Return the (times, states) probabilities in one sequence, given the rows up to each time or all the rows."""
    stamps, wanted, states = schedule.clock.times, _checked_times(times, schedule.clock), len(process.rates)
    rows = stamps.searchsorted(wanted, "right") - 1
    is_inside, following = rows + 1 < len(stamps), np.minimum(rows + 1, len(stamps) - 1)
    since = time_between(stamps[rows], wanted, process.unit)
    if process.coefficients is not None and since[~is_inside].any():
        raise DataError(f"The covariates after {stamps[-1]} are not known. Use forecast, with times= and inputs=.")
    until = np.where(is_inside, time_between(wanted, stamps[following], process.unit), 0.0)

    predicted, filtered, _ = engine.log_predicted(trellis)
    # The log-likelihood of the rows from each one on, given the state there, up to a constant.
    ratios = logarithm(engine.smoothed(trellis)[0]) - np.maximum(predicted, LOWEST) if smoothed else None
    ends = None if process.periods is None else process.periods.offsets_of(wanted)
    probabilities = np.empty((len(wanted), states))
    for part in blocks(len(wanted), states):
        gaps = schedule.gaps(following[part])
        gaps = gaps._replace(
            lengths=until[part], watched=None if gaps.watched is None else gaps.watched & is_inside[part]
        )
        is_cut = np.ones(len(gaps.lengths), bool)  # no jump is timed at a time of our choosing
        earlier = gaps._replace(lengths=since[part], ends=None if ends is None else ends[part], is_cut=is_cut)
        onward = gap_matrices(process, earlier).matrices().logs
        logs = np.logaddexp.reduce(filtered[rows[part], :, None] + onward, axis=1)
        if ratios is not None:
            onward = gap_matrices(process, gaps).matrices().logs
            future = np.logaddexp.reduce(onward + ratios[following[part], None], axis=2)
            logs += np.where(is_inside[part, None], future, 0.0)
        probabilities[part] = normalise_rows(np.exp(logs - logs.max(axis=1, keepdims=True, initial=LOWEST)))
    return probabilities


def _checked_times(wanted: Any, clock: Clock) -> Array:
    times, kind = typed_times(time_array(wanted)), clock.times.dtype.kind
    if kind == "M" and times.dtype.kind == "U":
        try:
            times = times.astype("datetime64")
        except ValueError as error:
            raise DataError(f"The times must be dates: {error}.") from None
    if len(times) and times.dtype.kind not in (kind if kind in "Mm" else "iuf"):
        raise DataError(f"The time {times[0]} must be of the same kind as the data's, which are {clock.times.dtype}.")
    if not len(clock.times):
        raise DataError("The data has no rows, so no time has state probabilities.")
    times = times if len(times) else clock.times[:0]
    if (odd := ~(np.isfinite(times) & (times >= clock.times[0]))).any():
        raise DataError(f"The time {times[odd][0]} must be finite, and no earlier than the first, {clock.times[0]}.")
    return times


class ForecastGaps(NamedTuple):
    """The gaps before the rows of a forecast. The first three fields are [sequence, step, ...]."""

    opening: FloatArray  # the state probabilities at each gap's start
    lengths: FloatArray
    rates: FloatArray
    reach: Array
    past: Data | None  # the rows before the first gaps

    def time_in_states(self) -> FloatArray:
        """Return the expected time that the chain spends in each state during each gap."""
        times = np.empty(self.opening.shape)
        for sequence in range(len(times)):
            for steps in blocks(self.lengths.shape[1], len(self.reach)):
                rates, lengths = self.rates[sequence, steps], self.lengths[sequence, steps]
                matrices = exponentials(rates, lengths, self.reach)
                shares = self.opening[sequence, steps, :, None] * matrices.plain
                times[sequence, steps] = occupations(rates, lengths, matrices, shares).diagonal(0, 1, 2)
        return times


def time_in_states(process: JumpProcess, gap: Gaps) -> FloatArray:
    """Return the [from, state] expected time spent during one gap."""
    states, matrices = len(process.rates), gap_matrices(process, gap)
    matrix, times = matrices.matrices().plain, np.empty((states, states))
    for state in range(states):
        sums = np.zeros(JumpStatistics.size(process))
        matrices.accumulate(slice(None), matrix * (np.arange(states) == state)[:, None], sums)
        times[state] = JumpStatistics.of(sums.reshape(1 + len(process.later), -1).sum(axis=0), states).exposure[:, 0]
    return times


def total_time_in_states(process: JumpProcess) -> FloatArray:
    """Return the [from, state] expected time spent from now on, under rates that do not change."""
    reach = reachable(process.rates)
    transient = np.flatnonzero((reach & ~reach.T).any(axis=1))
    among, times = np.ix_(transient, transient), np.where(reach, np.inf, 0.0)
    leaving = np.diag(process.rates.sum(axis=1)) - process.rates
    times[among] = np.linalg.inv(leaving[among]) * reach[among]
    return times


def simulate(
    process: JumpProcess,
    schedule: Schedule,
    state: int,
    events: float,
    emission: Emission,
    rows: Data,
    random: np.random.Generator,
) -> Trajectory | None:
    """Draw a path from `state`, and observe it at the rows' times, at each event and at each jump that is timed.

    It ends at the last row or, if `events` is finite, after so many events. The result is None if the jumps are too
    many and the states at the rows are all that the emission needs.
    """
    stamps = schedule.clock.times
    offsets = time_between(stamps[:1], stamps, process.unit)
    ends = offsets if process.coefficients is not None else np.array([offsets[-1] if events == math.inf else math.inf])
    stretches = Gaps(np.diff(ends, prepend=0.0), schedule.inputs)
    if process.periods is not None and schedule.ends is not None:  # a stretch ends at each change too
        changes = process.periods.offsets - schedule.ends[0]
        is_within = (changes > 0) & (changes < ends[-1])
        cuts = np.sort(np.append(ends, changes[is_within]))
        # Each is placed by the change that closes its period, which rounding cannot move into the next.
        places = np.append(process.periods.offsets, np.inf)[changes.searchsorted(cuts)]
        ends, stretches = cuts, stretches.take(ends.searchsorted(cuts))._replace(ends=places)
    if (path := _draw_jumps(process, state, ends, stretches, random, events)) is None:
        if schedule.watched is not None or emission.integrates_path:
            raise ModelError(f"The path has over {_MOST_JUMPS:,} jumps and events. Simulate a shorter time.")
        return None

    times = times_after(stamps[:1], path.times, process.unit)
    is_event, is_entry = path.are_events, np.isin(path.states, process.exact)
    kept = np.flatnonzero(offsets < (path.times[-1] if is_entry[-1] else math.inf))
    added = np.flatnonzero(is_event | is_entry | (process.times_every_jump & (np.arange(len(times)) > 0)))
    order = np.argsort(np.append(offsets[kept], path.times[added]), kind="stable")

    def merged(for_kept: Array, for_added: Array) -> Array:
        return np.append(for_kept, for_added)[order] if len(added) else for_kept

    rows = rows.subset(merged(kept, offsets.searchsorted(path.times[added]).clip(max=len(offsets) - 1)), [0])
    rows.times = np.maximum.accumulate(merged(stamps[kept], times[added]))  # rounding must not turn time back
    offsets = merged(offsets[kept], path.times[added])
    states = path.states_at(offsets)
    if process.events is not None:
        observations = merged(np.zeros(len(kept), np.int64), is_event[added])
    elif emission.integrates_path:
        observations = emission.simulate_along(partial(path.integrals, offsets), random)
    else:
        observations = emission.simulate(states, random, rows)
    return Trajectory(rows, states, observations, times[~is_event], path.states[~is_event])


class _Jumps(NamedTuple):
    """The start, and then each jump or event. An event is a jump from a state to itself."""

    times: FloatArray
    states: IntArray

    @property
    def are_events(self) -> Array:
        return np.append(False, self.states[1:] == self.states[:-1])

    def states_at(self, times: FloatArray) -> IntArray:
        return self.states[self.times.searchsorted(times, "right") - 1]

    def integrals(self, times: FloatArray, amounts: FloatArray) -> FloatArray:
        """Integrate the current state's row of amounts over the gap before each time."""
        cuts = np.sort(np.append(times, self.times), kind="stable")
        pieces = amounts[self.states_at(cuts[:-1])] * np.diff(cuts)[:, None]
        rows = times.searchsorted(cuts[1:])
        return np.column_stack([np.bincount(rows, column, len(times)) for column in pieces.T]).astype(np.float64)


@Kernel
def _jump(
    cumulative: Floats, size: int, ends: Floats, waits: Floats, uniforms: Floats, times: Floats, states: Ints
) -> int:
    """Fill the path after its first entry, until the draws or the stretches run out. Return how many jumps."""
    now, state, stretch = times[0], states[0], 0
    for draw in range(len(waits)):
        wait, rates = waits[draw], cumulative  # in units of the mean wait
        while stretch < len(ends):
            rates = cumulative[(stretch * size + state) * size :]
            if rates[size - 1] > 0.0:
                if wait < rates[size - 1] * (ends[stretch] - now):
                    break
                wait -= rates[size - 1] * (ends[stretch] - now)
            now, stretch = ends[stretch], stretch + 1
        if stretch == len(ends):
            return draw
        now, state, point = min(now + wait / rates[size - 1], ends[stretch]), 0, uniforms[draw] * rates[size - 1]
        while state < size - 1 and rates[state] <= point:
            state += 1
        times[draw + 1], states[draw + 1] = now, state
    return len(waits)


def _draw_jumps(
    process: JumpProcess,
    state: int,
    ends: FloatArray,
    stretches: Gaps,
    random: np.random.Generator,
    events: float = math.inf,
) -> _Jumps | None:
    """Draw a path from time 0 by Gillespie's method, or return None if it would have too many jumps.

    It runs through the stretches, which have these ends, and stops early at so many events or at an exact entry.
    """
    size, now, stretch, count, draws = len(process.rates), 0.0, 0, 0, 256
    # The slowest state would make twice so many jumps. Where the rates vary, nothing is known beforehand.
    is_steady = stretches.inputs is None and process.periods is None
    fewest = process.rates.sum(axis=1).min() * ends[-1] / 2 if is_steady else 0
    if (events if events < math.inf else fewest) > _MOST_JUMPS:
        return None
    parts, left = [_Jumps(np.zeros(1), np.array([state]))], events
    while stretch < len(ends) and left > 0:
        part = slice(stretch, stretch + max(1, _AT_ONCE // size**2))
        rates = process.rates_in(stretches.take(part))
        cumulative = np.cumsum(rates if process.events is None else rates + np.diag(process.events), axis=-1)
        path = _Jumps(np.full(draws + 1, now), np.full(draws + 1, state))
        waits, uniforms = random.standard_exponential(draws), random.random(draws)
        made = _jump.run(np.ascontiguousarray(cumulative), size, ends[part], waits, uniforms, *path)
        parts.append(_Jumps(path.times[1 : made + 1], path.states[1 : made + 1]))
        state, count, left = path.states[made], count + made, left - path.are_events[: made + 1].sum()
        if count > _MOST_JUMPS:
            return None
        if made < draws:
            now, stretch = ends[part][-1], part.stop
        else:
            now, draws = path.times[made], min(4 * draws, _MOST_DRAWS)
            stretch = max(stretch, int(ends.searchsorted(now)))
    path = _Jumps(*map(np.concatenate, zip(*parts, strict=True)))
    is_over = np.isin(path.states, process.exact) | (path.are_events.cumsum() >= events)
    stop = is_over.argmax() + 1 if is_over.any() else None
    return _Jumps(path.times[:stop], path.states[:stop])
