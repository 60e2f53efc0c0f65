"""Exact paths in continuous time, drawn jump by jump (Gillespie's method)."""

import math
from typing import NamedTuple

import numpy as np

from wonham.chains.continuous_time.passage import Flow
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine.simd import Floats, Ints, Kernel

MOST_JUMPS = 2**24
_RATES_AT_ONCE = 2**20
_MOST_DRAWS = 2**18  # at once


class Jumps(NamedTuple):
    """The start, and then each jump or event. An event is a jump from a state to itself."""

    times: FloatArray
    states: IntArray

    @property
    def are_events(self) -> Array:
        return np.append(False, self.states[1:] == self.states[:-1])

    def states_at(self, times: FloatArray) -> IntArray:
        return self.states[self.times.searchsorted(times, "right") - 1]


@Kernel
def _jump(
    cumulative: Floats, size: int, ends: Floats, waits: Floats, uniforms: Floats, times: Floats, states: Ints
) -> int:
    """Fill the path after its first entry, until the draws or the stretches run out. Returns how many jumps."""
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


def jumps_of(
    flow: Flow,
    state: int,
    ends: FloatArray,
    inputs: FloatArray | None,
    random: np.random.Generator,
    events: float = math.inf,
) -> Jumps | None:
    """A path from time 0 through stretches with these ends and inputs, or until this many events or an exact entry.

    None if it would take more than MOST_JUMPS.
    """
    size, now, stretch, count, draws = len(flow.rates), 0.0, 0, 0, 256
    # The slowest state would make twice so many jumps. With covariates, nothing is known beforehand.
    fewest = flow.rates.sum(axis=1).min() * ends[-1] / 2 if inputs is None else 0
    if (events if events < math.inf else fewest) > MOST_JUMPS:
        return None
    parts, left = [Jumps(np.zeros(1), np.array([state]))], events
    while stretch < len(ends) and left > 0:
        own = slice(stretch, stretch + max(1, _RATES_AT_ONCE // size**2))
        rates = flow.rates_at(None if inputs is None else inputs[own])
        cumulative = np.cumsum(rates if flow.events is None else rates + np.diag(flow.events), axis=-1)
        path = Jumps(np.full(draws + 1, now), np.full(draws + 1, state))
        waits, uniforms = random.standard_exponential(draws), random.random(draws)
        made = _jump.run(np.ascontiguousarray(cumulative), size, ends[own], waits, uniforms, *path)
        parts.append(Jumps(path.times[1 : made + 1], path.states[1 : made + 1]))
        state, count, left = path.states[made], count + made, left - path.are_events[: made + 1].sum()
        if count > MOST_JUMPS:
            return None
        if made < draws:
            now, stretch = ends[own][-1], own.stop
        else:
            now, draws = path.times[made], min(4 * draws, _MOST_DRAWS)
            stretch = max(stretch, int(ends.searchsorted(now)))
    path = Jumps(*map(np.concatenate, zip(*parts, strict=True)))
    is_over = np.isin(path.states, flow.exact) | (path.are_events.cumsum() >= events)
    stop = is_over.argmax() + 1 if is_over.any() else None
    return Jumps(path.times[:stop], path.states[:stop])
