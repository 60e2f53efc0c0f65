"""Exact simulation in continuous time."""

import math
from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from wonham.chains import MOST_JUMPS, Jumps, jumps_of
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.names import Names
from wonham.data import Data, elapsed, later
from wonham.emissions import Diffusion
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.results.base import Result
from wonham.results.continuous import rates_of
from wonham.results.simulation import Simulation

if TYPE_CHECKING:
    from wonham.show import Picture


class JumpPath(Result):
    """The state is `states[n]` from `times[n]` until the next of them. The first is the start."""

    times: Array
    indices: IntArray
    _names: Names

    def __init__(self, names: Names, times: Array, indices: IntArray) -> None:
        vars(self).update(_names=names, times=frozen(times), indices=frozen(indices))

    @cached_property
    def states(self) -> Array:
        return frozen(self._names.array[self.indices])

    def plot(self) -> "Picture":
        """A strip for each state, filled while the chain is in it."""
        from wonham.show import jumps

        return jumps(self._names, self.times, self.indices)

    def _columns(self, rows: Any) -> Iterable[tuple[object, Array]]:
        return [("time", self.times[rows]), ("state", self._names.array[self.indices[rows]])]

    def _count_rows(self) -> int:
        return len(self.times)

    def _heading(self) -> str:
        return "Jumps"


def simulate_exactly(process: Process, rows: Data, random: np.random.Generator) -> Simulation | None:
    """Draw the path jump by jump, and observe it at the rows' times, at each event and on entering an exact state.

    None if the jumps are too many, and the states at the rows are all that is needed.
    """
    rates, emission = rates_of(process), process.emission
    flow, events = rates.flow, math.inf
    if flow.events is not None and rows.times is None and not rates.n_covariates:
        rows, events = Data([0], times=[0.0]), rows.n_rows - 1
    schedule = rates.prepare(rows, process.start)
    stamps = schedule.clock.times
    offsets = elapsed(stamps[:1], stamps, rates.unit)
    ends = offsets if rates.n_covariates else np.array([offsets[-1] if events == math.inf else math.inf])
    path = jumps_of(flow, int(random.choice(rates.n_states, p=process.initial)), ends, schedule.inputs, random, events)
    if path is None:
        if schedule.watched is not None or isinstance(emission, Diffusion):
            raise ModelError(f"The path has over {MOST_JUMPS:,} jumps and events. Simulate a shorter time.")
        return None

    times = later(stamps[:1], path.times, rates.unit)
    is_event, is_entry = path.are_events, np.isin(path.states, flow.exact)
    given = np.flatnonzero(offsets < (path.times[-1] if is_entry[-1] else math.inf))
    added = np.flatnonzero(is_event | is_entry)
    order = np.argsort(np.append(offsets[given], path.times[added]), kind="stable")

    def merged(for_given: Array, for_added: Array) -> Array:
        return np.append(for_given, for_added)[order] if len(added) else for_given

    rows = rows.subset(merged(given, offsets.searchsorted(path.times[added]).clip(max=len(offsets) - 1)), [0])
    rows.times = np.maximum.accumulate(merged(stamps[given], times[added]))  # rounding must not turn time back
    offsets = merged(offsets[given], path.times[added])
    states = path.states_at(offsets)
    if flow.events is not None:
        observations = merged(np.zeros(len(given), np.int64), is_event[added])
    elif isinstance(emission, Diffusion):
        observations = emission.simulate_along(partial(_integrals, path, offsets), random)
    else:
        observations = emission.simulate(states, random, rows)
    jumps = JumpPath(process.states, times[~is_event], path.states[~is_event])
    return Simulation(process, states, observations, rows, jumps)


def _integrals(path: Jumps, offsets: FloatArray, amounts: FloatArray) -> FloatArray:
    """Of the state's row of amounts, over the gap before each offset."""
    cuts = np.sort(np.append(offsets, path.times), kind="stable")
    pieces = amounts[path.states_at(cuts[:-1])] * np.diff(cuts)[:, None]
    rows = offsets.searchsorted(cuts[1:])
    return np.column_stack([np.bincount(rows, column, len(offsets)) for column in pieces.T]).astype(np.float64)
