"""A path's increment over the gap before each row, and the compiled callbacks that score it."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import Clock, Data, clock_of
from wonham.emissions.checks import check_support
from wonham.emissions.numerics import LOG_ROOT_2PI
from wonham.engine import Scorer, run_tasks
from wonham.engine.simd import Callback, Floats, Vectors, across_sum, log, splat, where
from wonham.errors import DataError
from wonham.parameters import REAL

_AT_ONCE = 2**18  # rows


@Callback
def _score(parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, scores: Vectors) -> None:
    """Score each state. The channels are the increments, and last the gap."""
    width = channels - 1
    for step in range(steps):
        gap = observed[width * steps + step]
        inverse, half_log_gap = 1.0 / gap, 0.5 * log(gap)
        for state in range(states):
            total = splat(0.0)
            for channel in range(width):
                entries, increment = parameters[(state * width + channel) * 3 :], observed[channel * steps + step]
                z = (increment - entries[0] * gap) * entries[1]
                term = where(
                    gap > 0.0, entries[2] - half_log_gap - z * z * inverse, where(increment == 0.0, 0.0, -math.inf)
                )
                total = total + where(increment == increment, term, 0.0)
            scores[step * states + state] = total


@Callback
def _accumulate(
    parameters: Floats, observed: Vectors, steps: int, states: int, channels: int, posterior: Vectors, sums: Floats
) -> None:
    """Add up each state's rows, time, and first and second moments of the increments about the drift."""
    width = channels - 1
    for state in range(states):
        for channel in range(width):
            at = state * width + channel
            rows = time = first = second = splat(0.0)
            for step in range(steps):
                increment, gap = observed[channel * steps + step], observed[width * steps + step]
                counts = (increment == increment) & (gap > 0.0)
                weight, gap = where(counts, posterior[step * states + state], 0.0), where(counts, gap, 1.0)
                excess = where(counts, increment - parameters[at * 3] * gap, 0.0)
                rows, time = rows + weight, time + weight * gap
                first, second = first + weight * excess, second + weight * excess * excess / gap
            sums[at * 4] += across_sum(rows)
            sums[at * 4 + 1] += across_sum(time)
            sums[at * 4 + 2] += across_sum(first)
            sums[at * 4 + 3] += across_sum(second)


def scorer_of(drift: FloatArray, noise: FloatArray) -> Scorer:
    """Return the scorer for the table of `with_gaps`. The drift and the noise are (states, channels)."""
    parameters = np.empty((*drift.shape, 3))
    parameters[..., 0], parameters[..., 1] = drift, math.sqrt(0.5) / noise
    parameters[..., 2] = -LOG_ROOT_2PI - np.log(noise)
    return Scorer(_score.address, parameters, False, _accumulate.address)


def is_finite(values: Array) -> bool:
    """Test quickly that no value is missing or infinite. It may also say no for values that are merely vast."""
    if values.dtype.kind != "f":
        return True
    # `vdot` starts soonest, but on many numbers it would start threads of its entries.
    return math.isfinite(np.vdot(values, values) if values.size < 4096 else np.einsum("ij->", values))


def _fill(values: Array, are_increments: bool, out: FloatArray) -> None:
    """Write the increments of all but the first row."""
    if are_increments:
        out[1:] = values[1:]
    else:
        with np.errstate(all="ignore"):
            np.subtract(values[1:], values[:-1], out=out[1:], dtype=np.float64)


def with_gaps(data: Data, clock: Clock, are_increments: bool, increments: FloatArray | None = None) -> FloatArray:
    """Return a table of each channel's increment, which is NaN in a sequence's first row, and last the gap."""
    table = np.empty((data.n_rows, len(data.levels) + 1))
    if increments is None:
        _fill(data.numbers(), are_increments, table[:, :-1])
        table[clock.firsts, :-1] = np.nan
    else:
        table[:, :-1] = increments
    clock.all_gaps(table[:, -1])
    return table


def increments_of(
    data: Data, unit: str | None, are_increments: bool, check: Callable[[Data], None] | None = None
) -> FloatArray:
    """Return the increments alone. `check` is called if some value may be missing or infinite.

    The increments and the check of the times cost half as much as a filter, so the threads share them.
    """
    values = data.numbers()
    increments, finite = np.empty(values.shape), []

    def check_times() -> Iterator[None]:
        clock_of(data, unit)
        yield

    def fill(rows: slice) -> Iterator[None]:
        _fill(values[rows], are_increments, increments[rows])
        finite.append(is_finite(values[rows]))  # while they are in the cache
        yield

    blocks = [fill(slice(first, first + _AT_ONCE + 1)) for first in range(0, len(values), _AT_ONCE)]
    run_tasks([check_times(), *blocks] if len(blocks) > 1 else blocks)
    increments[clock_of(data, unit).firsts] = np.nan
    if check and not all(finite):
        check(data)
    return increments


def checked_increments(data: Data, clock: Clock, are_increments: bool) -> FloatArray:
    """Return the table of `with_gaps`, and refuse a path that moves while no time passes."""
    check_support(data, REAL, "Diffusion")
    table = with_gaps(data, clock, are_increments)
    instants = np.flatnonzero(table[:, -1] == 0)
    if len(jumps := np.argwhere(np.abs(table[instants, :-1]) > 0)):
        row, channel = instants[jumps[0, 0]], jumps[0, 1]
        raise DataError(
            f"The path moves by {table[row, channel]:.12g} at {data.place(row, channel)}, whose time is that of the "
            "row before. A diffusion cannot jump: keep one row for each time."
        )
    return table


def one_state_estimates(data: Data, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Estimate each channel's drift and noise as if there were one state."""
    drift, noise = np.empty((2, values.shape[1] - 1))
    for channel in range(len(drift)):
        name = f"Column {data.columns[channel] if data.columns else channel!r}"
        increments, gaps = values[~np.isnan(values[:, channel]) & (values[:, -1] > 0)][:, [channel, -1]].T
        if not len(increments):
            raise DataError(f"{name} has no increments to learn from.")
        drift[channel] = increments.sum() / gaps.sum()
        noise[channel] = math.sqrt(np.mean((increments - drift[channel] * gaps) ** 2 / gaps))
        if noise[channel] <= 1e-12 * abs(drift[channel]) * math.sqrt(gaps.mean()):
            raise DataError(f"{name} follows a straight line, so its noise cannot be fitted. Leave it out.")
    return drift, noise
