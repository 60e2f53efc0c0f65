"""A path's rise over the gap before each row, and the callbacks that score it."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import Clock, Data, clock_of
from wonham.emissions.checks import check_support
from wonham.emissions.families.gaussian import LOG_ROOT_2PI
from wonham.engine import Scorer, run_tasks
from wonham.engine.simd import Callback, Floats, Vectors, across_sum, log, splat, where
from wonham.errors import DataError
from wonham.parameters import REAL

_AT_ONCE = 2**18  # rows


@Callback
def _score(parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    """The channels are the increments, and last the gap."""
    width = channels - 1
    for step in range(steps):
        gap = observed[width * steps + step]
        inverse, half_log_gap = 1.0 / gap, 0.5 * log(gap)
        for state in range(states):
            total = splat(0.0)
            for channel in range(width):
                own, rise = parameters[(state * width + channel) * 3 :], observed[channel * steps + step]
                z = (rise - own[0] * gap) * own[1]
                term = where(gap > 0.0, own[2] - half_log_gap - z * z * inverse, where(rise == 0.0, 0.0, -math.inf))
                total = total + where(rise == rise, term, 0.0)
            scores[step * states + state] = total


@Callback
def _accumulate(
    parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, posterior: Vectors, sums: Floats
) -> None:
    width = channels - 1
    for state in range(states):
        for channel in range(width):
            at = state * width + channel
            rows = time = first = second = splat(0.0)
            for step in range(steps):
                rise, gap = observed[channel * steps + step], observed[width * steps + step]
                counts = (rise == rise) & (gap > 0.0)
                weight, gap = where(counts, posterior[step * states + state], 0.0), where(counts, gap, 1.0)
                excess = where(counts, rise - parameters[at * 3] * gap, 0.0)
                rows, time = rows + weight, time + weight * gap
                first, second = first + weight * excess, second + weight * excess * excess / gap
            sums[at * 4] += across_sum(rows)
            sums[at * 4 + 1] += across_sum(time)
            sums[at * 4 + 2] += across_sum(first)
            sums[at * 4 + 3] += across_sum(second)


def scorer_of(drift: FloatArray, noise: FloatArray) -> Scorer:
    """For the table of `with_gaps`. Each is (states, channels)."""
    parameters = np.empty((*drift.shape, 3))
    parameters[..., 0], parameters[..., 1] = drift, math.sqrt(0.5) / noise
    parameters[..., 2] = -LOG_ROOT_2PI - np.log(noise)
    return Scorer(_score.address, parameters, False, _accumulate.address)


def is_finite(values: Array) -> bool:
    """A quick test that no value is missing or infinite. It may also say no for values that are merely vast."""
    if values.dtype.kind != "f":
        return True
    # `vdot` starts soonest, but on many numbers it would start threads of its own.
    return math.isfinite(np.vdot(values, values) if values.size < 4096 else np.einsum("ij->", values))


def _fill(values: Array, increments: bool, out: FloatArray) -> None:
    """All but the first row."""
    if increments:
        out[1:] = values[1:]
    else:
        with np.errstate(all="ignore"):
            np.subtract(values[1:], values[:-1], out=out[1:], dtype=np.float64)


def with_gaps(data: Data, clock: Clock, increments: bool, rises: FloatArray | None = None) -> FloatArray:
    """Each channel's rise, which is NaN in a sequence's first row, and last the gap."""
    table = np.empty((data.n_rows, len(data.levels) + 1))
    if rises is None:
        _fill(data.numbers(), increments, table[:, :-1])
        table[clock.firsts, :-1] = np.nan
    else:
        table[:, :-1] = rises
    clock.all_gaps(table[:, -1])
    return table


def rises_of(data: Data, unit: str | None, increments: bool, check: Callable[[Data], None] | None = None) -> FloatArray:
    """The rises alone. `check` is called if some value may be missing or infinite.

    The rises and the check of the times cost half as much as a filter, so the threads share them.
    """
    values = data.numbers()
    rises, finite = np.empty(values.shape), []

    def check_times() -> Iterator[None]:
        clock_of(data, unit)
        yield

    def fill(rows: slice) -> Iterator[None]:
        _fill(values[rows], increments, rises[rows])
        finite.append(is_finite(values[rows]))  # while they are in the cache
        yield

    blocks = [fill(slice(first, first + _AT_ONCE + 1)) for first in range(0, len(values), _AT_ONCE)]
    run_tasks([check_times(), *blocks] if len(blocks) > 1 else blocks)
    rises[clock_of(data, unit).firsts] = np.nan
    if check and not all(finite):
        check(data)
    return rises


def checked_rises(data: Data, clock: Clock, increments: bool) -> FloatArray:
    check_support(data, REAL, "Diffusion")
    table = with_gaps(data, clock, increments)
    instants = np.flatnonzero(table[:, -1] == 0)
    if len(leaps := np.argwhere(np.abs(table[instants, :-1]) > 0)):
        row, channel = instants[leaps[0, 0]], leaps[0, 1]
        raise DataError(
            f"The path moves by {table[row, channel]:.12g} at {data.place(row, channel)}, whose time is that of the "
            "row before. A diffusion cannot jump: keep one row for each time."
        )
    return table


def overall(data: Data, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each channel's drift and noise, were there one state."""
    drift, noise = np.empty((2, values.shape[1] - 1))
    for channel in range(len(drift)):
        name = f"Column {data.columns[channel] if data.columns else channel!r}"
        rises, gaps = values[~np.isnan(values[:, channel]) & (values[:, -1] > 0)][:, [channel, -1]].T
        if not len(rises):
            raise DataError(f"{name} has no increments to learn from.")
        drift[channel] = rises.sum() / gaps.sum()
        noise[channel] = math.sqrt(np.mean((rises - drift[channel] * gaps) ** 2 / gaps))
        if noise[channel] <= 1e-12 * abs(drift[channel]) * math.sqrt(gaps.mean()):
            raise DataError(f"{name} follows a straight line, so its noise cannot be fitted. Leave it out.")
    return drift, noise
