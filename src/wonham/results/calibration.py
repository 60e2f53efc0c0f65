"""The level of an alarm for a given time between false alarms, and its delay in finding a fault."""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
lazy from scipy.optimize import brentq

from wonham.common.arrays import Array, IntArray
from wonham.data import Data, as_table, future_rows
from wonham.engine import Chain, Pattern
from wonham.errors import DataError, ModelError
from wonham.inference import Detector, Process, Rule, owned
from wonham.results.scenarios import Horizon

_FEWEST_ROWS = 100  # of normal data
# How many false alarms are counted at the least, in data and in a simulation. Rarer ones are extrapolated.
_FEWEST_SEEN, _FEWEST_SIMULATED = 20, 400
_SIMULATED_ALARMS, _SIMULATED_WORK = 2500, 2**24  # what a simulation aims for, and its most moves and channels in all
_FEWEST_EPISODES = 5  # of false alarms in normal data, without which their rate is a guess
_FAULTS, _FEWEST_FAULTS, _UNDETECTED = 4000, 50, 0.01


def _level_for(alarms: Callable[[float], int], wanted: float, guess: float) -> float:
    """Find the lowest level that gives no more than so many alarms, or one that gives as good as that many."""
    enough: list[float] = []

    @cache
    def excess(level: float) -> float:
        if abs((count := alarms(level)) - wanted) <= max(0.5, 0.005 * wanted):
            enough[:] = [level]
            return 0.0
        if count < wanted:
            enough.append(level)
        return math.log((count + 0.5) / (wanted + 0.5))

    way, near = math.copysign(1.0, excess(guess)), guess
    for doubling in range(24):
        if not excess(near):
            return near
        if way * excess(far := near + way * 2.0**doubling) <= 0:
            brentq(excess, near, far, xtol=1e-3)
            return min(enough)
        near = far
    if way > 0:
        raise ModelError("No threshold gives so few false alarms, since the model is certain of many of them.")
    return 0.0  # no level gives any


def calibrated_level(
    process: Process, is_fault: Array | None, run_length: float, normal: Data | None, random: np.random.Generator
) -> float:
    """Return the level at which false alarms come `run_length` rows apart, in `normal` data or else in the model's."""
    data = _simulated_normal(process, is_fault, run_length, random) if normal is None else normal
    if data.n_rows < _FEWEST_ROWS:
        raise DataError(f"normal has {data.n_rows} rows. Give at least {_FEWEST_ROWS}, and if you can 20 run lengths.")
    trellis = process.trellis(data, True)
    unchecked = Detector(process, Rule(is_fault)).run(trellis)
    highest = np.append(np.sort(unchecked[np.isfinite(unchecked)])[::-1], 0.0)

    def fired(level: float) -> Array:
        return (unchecked if is_fault is None else Detector(process, Rule(is_fault, level)).run(trellis)) >= level

    def level_for(count: float) -> float:
        guess = float(highest[min(round(count) - 1, len(highest) - 1)]) - 1e-9  # clear of that row's rounding
        return _level_for(lambda level: int(np.count_nonzero(fired(level))), count, guess)

    expected, fewest = data.n_rows / run_length, _FEWEST_SIMULATED if normal is None else _FEWEST_SEEN
    level = level_for(counted := max(expected, min(fewest, data.n_rows / 10)))
    if normal is not None:
        episodes = np.count_nonzero(np.diff(np.flatnonzero(fired(level))) > data.n_rows / counted / 10) + 1
        if expected < 1 or episodes < _FEWEST_EPISODES:
            warnings.warn(
                f"The {data.n_rows:,} normal rows hold too few separate extremes to be sure of a run length of "
                f"{run_length:,g}. Check the alarm on other normal data, or give more.",
                stacklevel=4,
            )
    if expected < counted:  # far out, each further step in the level makes alarms rarer by the same factor
        level += (level - level_for(5 * counted)) * math.log(counted / expected, 5)
    return level


def _confined(chain: Chain, is_inside: Array, opening: Any, rows: int) -> Horizon:
    """The chain that neither ends nor leaves some nodes. A node with nowhere else to go stays where it is."""
    pattern, ((weights,), _, is_log) = chain.pattern, chain.matrices(np.zeros(1, np.int64))
    weights = (np.exp(weights) if is_log else weights) * is_inside[pattern.targets]
    stuck = np.flatnonzero(pattern.by_source(weights) == 0)
    pattern = Pattern(chain.states, np.append(pattern.sources, stuck), np.append(pattern.targets, stuck))
    weights = np.append(weights, np.ones(len(stuck)))
    opening = opening * is_inside if (opening * is_inside).any() else 1.0 * is_inside
    return Horizon(
        Chain(opening, pattern, weights / pattern.by_source(weights)[pattern.sources]), np.arange(rows), opening, None
    )


def _emitted(process: Process, chain: Chain, nodes: IntArray, rows: Data, random: np.random.Generator) -> Data:
    values, levels = as_table(process.emission.simulate(owned(chain, nodes.ravel()), random, rows))
    return rows.replaced(values=values, levels=levels, columns=None, transform=process.transform)


def _needs_rows(process: Process) -> bool:
    return process.dynamics.reads_data or process.emission.inputs != ()


def _simulated_normal(process: Process, is_fault: Array | None, run_length: float, random: np.random.Generator) -> Data:
    """Simulate the model while it keeps out of the faulty states."""
    if _needs_rows(process):
        raise ModelError("The model reads times or inputs, so give data to calibrate on with normal=.")
    chain, channels = process.dynamics.build(process.start, None).direct(), process.emission.channels
    rows = int(
        max(10**4, min(_SIMULATED_ALARMS * run_length, _SIMULATED_WORK / (process.chain.pattern.moves + channels)))
    )
    is_inside = np.ones(chain.states, bool) if is_fault is None else ~is_fault[owned(chain, np.arange(chain.states))]
    path = _confined(chain, is_inside, chain.initial, rows).paths(1, random)
    return _emitted(process, chain, path, future_rows(1, rows, channels, None, None), random)


def mean_delay(process: Process, rule: Rule, normal: Data | None, random: np.random.Generator) -> float:
    """Return how many rows of a fault the alarm takes to fire, if the fault begins in mid-run and lasts.

    Each simulated sequence is normal for its first half. The halves are lengthened until nearly every fault is found.
    """
    assert rule.is_fault is not None
    template = normal[int(normal.lengths.argmax())] if normal is not None and _needs_rows(process) else None
    if template is not None and process.dynamics.reads_data:
        chain, initial = process.moves_over(template).at(1).direct(), process.initial
    else:
        chain = process.dynamics.build(process.start, None).direct()
        initial = chain.initial
    half, channels = 16, process.emission.channels
    is_fault, rows = (
        rule.is_fault[owned(chain, np.arange(chain.states))],
        _SIMULATED_WORK // 4 // (chain.pattern.moves + channels),
    )
    longest = (
        max(half, rows // _FEWEST_FAULTS // 2)
        if template is None
        else min(rows // _FEWEST_FAULTS, template.n_rows) // 2
    )
    (weights,), _, is_log = chain.matrices(np.zeros(1, np.int64))
    while True:
        half = max(1, min(half, longest))
        count = int(np.clip(rows // (2 * half), _FEWEST_FAULTS, _FAULTS))
        before = _confined(chain, ~is_fault, initial, half).paths(count, random)
        flows = np.bincount(before[:, -1], None, chain.states)[chain.pattern.sources] * (
            np.exp(weights) if is_log else weights
        )
        after = _confined(chain, is_fault, np.bincount(chain.pattern.targets, flows, chain.states), half).paths(
            count, random
        )
        if template is None:
            blank = future_rows(1, count * 2 * half, channels, None, None)
        else:
            blank = template.bare_rows(np.tile(np.arange(2 * half), count))
        data = _emitted(process, chain, np.hstack([before, after]), blank.cut(np.full(count, 2 * half)), random)
        fired = (Detector(process, rule).run(process.trellis(data, True)) >= rule.level).reshape(count, -1)[:, half:]
        is_found = fired.any(axis=1)
        if half == longest or is_found.mean() >= 1 - _UNDETECTED:
            # A fault that is still unfound counts as if its chance at each row were the average.
            watched = np.where(is_found, fired.argmax(axis=1) + 1, half).sum()
            return float(watched / is_found.sum()) if is_found.any() else math.inf
        half *= 4 if is_found.mean() < 0.5 else 2
