"""Which rows form which sequence, and in what order: lengths, weights, interleaved ids and time order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.tensors import detached
from wonham.data.channels import Channel, chunks, decoded, factorise_array, fits_float, look_up
from wonham.errors import DataError

Carried = tuple[IntArray, Array] | None  # rows that follow on from an earlier block, and the entry before each


def checked_lengths(argument: Any, n_rows: int) -> IntArray:
    lengths = _numbers(argument, "lengths")
    _require((lengths >= 0) & (lengths == np.floor(lengths)), lengths, "length", "a whole number, 0 or more")
    if lengths.sum() != n_rows:
        raise DataError(f"The lengths add up to {lengths.sum():.0f}, but there are {n_rows} rows.")
    return lengths.astype(np.int64)


def checked_weights(argument: Any, n_sequences: int) -> FloatArray:
    weights = _numbers(argument, "weights")
    if len(weights) != n_sequences:
        raise DataError(f"There are {len(weights)} weights for {n_sequences} sequences; give one per sequence.")
    _require(np.isfinite(weights) & (weights >= 0), weights, "weight", "a finite number, 0 or more")
    return frozen(weights)


def _numbers(argument: Any, what: str) -> FloatArray:
    argument = detached(argument, DataError)
    try:
        numbers = np.array(argument, dtype=np.float64)
    except TypeError, ValueError:
        numbers = np.empty(())
    if numbers.ndim != 1:
        raise DataError(f"The {what} must be a list of numbers, one per sequence, not {argument!r:.60}.")
    return numbers


def _require(valid: Array, values: Array, what: str, rule: str) -> None:
    if not valid.all():
        sequence = valid.argmin()
        raise DataError(f"The {what} of sequence {sequence} is {values[sequence]:g}; it must be {rule}.")


def grouped(ids: Sequence[Channel]) -> tuple[tuple[Any, ...], IntArray, IntArray | None]:
    """Return the ids in order of first appearance, their lengths, and the row order that brings each together.

    The order is None if the rows of each id are together already.
    """
    begins = np.zeros(len(ids[0][0]), bool)
    begins[:1] = True
    for values, _ in ids:
        begins[1:] |= values[1:] != values[:-1]
    # A run of rows with one id is looked at once, unless the runs are too short for that to pay.
    starts = np.flatnonzero(begins) if 2 * np.count_nonzero(begins) <= len(begins) else None
    heads = [values if starts is None else values[starts] for values, _ in ids]
    if starts is not None and len(ids) == 1 and _rises(heads[0]):  # the usual table, sorted by a whole-numbered id
        return tuple(decoded(heads[0], ids[0][1]).tolist()), np.append(starts[1:], len(begins)) - starts, None
    group, count = _numbered(heads)
    firsts = _first_places(group, count)

    parts = [decoded(head[np.sort(firsts)], levels).tolist() for head, (_, levels) in zip(heads, ids, strict=True)]
    keys = tuple(parts[0] if len(parts) == 1 else zip(*parts, strict=True))
    # NumPy sorts integers of up to 16 bits in linear time.
    sequence = look_up(firsts.argsort().argsort().astype(np.min_scalar_type(count)), group)
    runs = None if starts is None else np.diff(starts, append=len(begins))
    lengths = np.bincount(sequence, runs).astype(np.int64)
    if np.count_nonzero(begins) == count:
        return keys, lengths, None
    return keys, lengths, (sequence if runs is None else sequence.repeat(runs)).argsort(kind="stable")


def _rises(values: Array) -> bool:
    return values.dtype.kind in "iu" and len(values) > 0 and bool((values[1:] > values[:-1]).all())


def _numbered(columns: Sequence[Array]) -> tuple[Array, int]:
    """Number the distinct rows of some columns, and count them."""
    numbers, found = factorise_array(columns[0])
    for column in columns[1:]:
        codes, levels = factorise_array(column)
        numbers, found = factorise_array(numbers.astype(np.int64) * len(levels) + codes)
    return numbers, len(found)


def _first_places(numbers: Array, count: int) -> IntArray:
    """Find where each number below `count` first occurs. Interleaved ids have all occurred long before the end."""
    firsts = np.full(count, len(numbers))
    for block in chunks(len(numbers)):
        np.minimum.at(firsts, numbers[block], np.arange(block.start, min(block.stop, len(numbers))))
        if firsts.max() < len(numbers):
            break
    return firsts


class OutOfOrder(DataError):
    """The rows are not in time order. `fault` says where, without the advice on what to do."""

    def __init__(self, fault: str, cure: str = "") -> None:
        super().__init__(f"{fault} {cure}".strip())
        self.fault = fault


def _steps(times: Array, offsets: IntArray) -> tuple[IntArray, IntArray, Array]:
    """For each known time that follows another of its sequence, return both rows and whether time falls."""
    rows = np.flatnonzero(times == times)
    follows = np.ones(len(rows) + 1, bool)
    follows[rows.searchsorted(offsets)] = False
    at = np.flatnonzero(follows[:-1])
    return rows[at], rows[at - 1], times[rows[at]] < times[rows[at - 1]]


def _runs_forwards(times: Array, offsets: IntArray) -> bool:
    """Check for the usual case in one pass. A missing time may make the answer False."""
    if times.dtype.kind not in "iufMm" or len(times) < 2:
        return True
    if times.dtype.kind in "Mm":  # integers compare faster, and NaT is the least of them
        times = times.view(np.int64)
    is_fine = times[1:] >= times[:-1]
    if len(offsets) > 2:
        is_fine[offsets[(offsets > 0) & (offsets < len(times))] - 1] = True
    return np.count_nonzero(is_fine) == len(is_fine)


def time_order(times: Array, offsets: IntArray, sort: bool = False) -> IntArray | None:
    """Return the row order that reverses each sequence that runs strictly backwards or, with `sort`, sorts each.

    It is None if no row moves. Sorted rows that have the same time keep their order.
    """
    if _runs_forwards(times, offsets):
        return None
    if len(offsets) == 2 and (times[1:] < times[:-1]).all():
        return np.arange(len(times) - 1, -1, -1)
    lengths = np.diff(offsets)
    sequences = np.repeat(np.arange(len(lengths)), lengths)
    rows, _, falls = _steps(times, offsets)
    if not falls.any():
        return None
    if sort:
        return np.lexsort((times, sequences))
    steps, fallen = (np.bincount(sequences[some], minlength=len(lengths)) for some in (rows, rows[falls]))
    is_backwards = (steps == fallen) & (steps > 0)
    if not is_backwards.any():
        return None
    stored = np.arange(len(times))
    return np.where(is_backwards[sequences], (offsets[:-1] + offsets[1:] - 1)[sequences] - stored, stored)


def first_disorder(times: Array, offsets: IntArray, before: Carried) -> tuple[int, Any, bool] | None:
    """Find the first row that is out of order, the time above it, and whether its sequence otherwise runs backwards."""
    if times.dtype.kind not in "iufMm":
        return None
    if before is not None and before[1].dtype != object and (back := times[before[0]] < before[1]).any():
        return int(before[0][back][0]), before[1][back][0], False
    if _runs_forwards(times, offsets):
        return None
    rows, above, falls = _steps(times, offsets)
    if not falls.any():
        return None
    sequence = offsets.searchsorted(rows[first := falls.argmax()], "right") - 1
    within = slice(*rows.searchsorted(offsets[sequence : sequence + 2]))
    rises = np.count_nonzero(times[rows[within]] > times[above[within]])
    is_backwards = bool(2 * rises < falls[within].sum() < len(falls[within]) and falls[within].sum() > 1)
    first = within.start + falls[within].argmin() if is_backwards else first
    return int(rows[first]), times[above[first]], is_backwards


def past_midnight(clocks: Array, offsets: IntArray, before: Carried) -> Array:
    """Add days to clock times, if that leaves them in order. A jump of over 12 hours the wrong way starts a day."""
    day, lengths = np.timedelta64(1, "D"), np.diff(offsets)
    rows, above, falls = _steps(clocks, offsets)
    steps, days = clocks[rows] - clocks[above], np.zeros(len(clocks), np.int64)
    way = -1 if before is None and 2 * falls.sum() > len(falls) + 1 else 1
    is_new_day = way * steps < -np.timedelta64(12, "h")
    if before is None and (is_new_day != (way * steps < np.timedelta64(0, "s"))).any():
        return clocks
    days[rows] = way * is_new_day
    if before is not None:
        firsts, latest = before[0][known := before[1] == before[1]], before[1][known]
        days[firsts] = latest // day + (clocks[firsts] - latest % day < -np.timedelta64(12, "h"))
    days = np.append(0, days.cumsum())
    return clocks + (days[1:] - np.repeat(days[offsets[:-1]], lengths)) * day


def ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """Return the numbers of several ranges, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def separates_times(ids: list[Any], times: Array, may_sort: bool = False) -> bool:
    """Whether the rows that agree in these ids form long sequences, each in order and with no time repeated."""
    keys, lengths, order = grouped(ids)
    if 2 * len(keys) > len(times):
        return False
    times, offsets = times if order is None else times[order], np.append(0, lengths.cumsum())
    times = times if (order := time_order(times, offsets, may_sort)) is None else times[order]
    repeats = np.delete(times[1:] == times[:-1], offsets[1:-1] - 1)
    return first_disorder(times, offsets, None) is None and not repeats.any()


def moved_down(rows: Array, lengths: IntArray, steps: int, before: Carried) -> Array:
    """Move rows down within each sequence, and leave NaN or None in their place."""
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise DataError(f"Inputs can be shifted by a whole number of rows, 0 or more, not {steps!r}.")
    if not steps:
        return rows
    numeric = rows.dtype.kind in "biuf" and fits_float(rows) and (before is None or before[1].dtype != object)
    moved = np.full(rows.shape, np.nan if numeric else None)
    positions = np.arange(len(rows)) - np.repeat(lengths.cumsum() - lengths, lengths)
    filled = np.flatnonzero(positions >= steps)
    moved[filled] = rows[filled - min(steps, len(rows))]
    if before is not None:
        moved[before[0]] = before[1]
    return moved
