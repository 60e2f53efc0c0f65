"""The law of a chain in continuous time between its rows."""

from typing import Any

import numpy as np

from wonham import engine
from wonham.chains import Passage, Spans
from wonham.common.arrays import Array, FloatArray, frozen
from wonham.data import Clock, Data, elapsed, gather, typed
from wonham.engine import LOWEST, logarithm
from wonham.errors import DataError, ModelError
from wonham.inference import Process, law_from
from wonham.results.continuous import rates_of

_AT_ONCE = 2**20  # numbers


def laws_at(process: Process, data: Data, times: Any, smoothed: bool) -> FloatArray:
    """The law of the state at each time, given the rows up to it or, if `smoothed`, all of them."""
    rates = rates_of(process)
    if data.n_sequences != 1:
        raise DataError(f"There are {data.n_sequences} sequences; choose one, as in result[0].at(times).")
    schedule, trellis = rates.prepare(data, process.start), process.trellis(data)
    if trellis.chain.states != rates.n_states:
        raise ModelError("The emission depends on the states of earlier rows, so there is no law between them.")
    stamps, wanted = schedule.clock.times, _checked_times([times] if np.ndim(times) == 0 else times, schedule.clock)
    rows = stamps.searchsorted(wanted, "right") - 1
    is_inside, following = rows + 1 < len(stamps), np.minimum(rows + 1, len(stamps) - 1)
    since = elapsed(stamps[rows], wanted, rates.unit)
    if rates.n_covariates and since[~is_inside].any():
        raise DataError(f"The covariates after {stamps[-1]} are not known. Use forecast, with times= and inputs=.")
    until = np.where(is_inside, elapsed(wanted, stamps[following], rates.unit), 0.0)

    predicted, filtered, _ = engine.log_predicted(trellis)
    # What the rows from the next on make of each state there.
    ratios = logarithm(engine.smoothed(trellis)[0]) - np.maximum(predicted, LOWEST) if smoothed else None
    laws, step = np.empty((len(wanted), rates.n_states)), max(1, _AT_ONCE // rates.n_states**2)
    for part in (slice(first, first + step) for first in range(0, len(wanted), step)):
        _, inputs, watched = schedule.spans(following[part])
        watched = None if watched is None else watched & is_inside[part]
        # Nothing is entered exactly at a time of our choosing.
        flow = rates.flow._replace(exact=rates.flow.exact[:0])
        onward = Passage(flow, Spans(since[part], inputs, watched)).matrices().logs
        logs = np.logaddexp.reduce(filtered[rows[part], :, None] + onward, axis=1)
        if ratios is not None:
            onward = Passage(rates.flow, Spans(until[part], inputs, watched)).matrices().logs
            ahead = np.logaddexp.reduce(onward + ratios[following[part], None], axis=2)
            logs += np.where(is_inside[part, None], ahead, 0.0)
        laws[part] = law_from(trellis.chain, logs)
    return frozen(laws[0] if np.ndim(times) == 0 else laws)


def predictions_without_events(process: Process, data: Data, filtered: FloatArray) -> FloatArray:
    """The law at each row given the rows before, without what the row says of events and entries since then."""
    rates = rates_of(process)
    schedule, laws = rates.prepare(data, process.start), np.empty_like(filtered)
    for rows in np.array_split(np.arange(data.n_rows), 1 + data.n_rows * rates.n_states**2 // _AT_ONCE):
        entries, is_log = Passage(rates.flow, schedule.spans(rows)._replace(watched=None)).matrices()
        laws[rows] = np.einsum("ri,rij->rj", filtered[rows - 1], np.exp(entries) if is_log else entries)
    laws[schedule.clock.firsts] = process.initial
    return laws


def _checked_times(given: Any, clock: Clock) -> Array:
    times, kind = typed(gather.time_array(given)), clock.times.dtype.kind
    if kind == "M" and times.dtype.kind == "U":
        try:
            times = times.astype("datetime64")
        except ValueError as error:
            raise DataError(f"The times must be dates: {error}.") from None
    if len(times) and times.dtype.kind not in (kind if kind in "Mm" else "iuf"):
        raise DataError(f"The time {times[0]} must be of the same kind as the data's, which are {clock.times.dtype}.")
    if not len(clock.times):
        raise DataError("The data has no rows, so no time has a law.")
    times = times if len(times) else clock.times[:0]
    if (odd := ~(np.isfinite(times) & (times >= clock.times[0]))).any():
        raise DataError(f"The time {times[odd][0]} must be finite, and no earlier than the first, {clock.times[0]}.")
    return times
