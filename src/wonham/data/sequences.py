"""Which rows form which sequence: lengths, weights and interleaved groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wonham.arrays import Array, FloatArray, IntArray, frozen
from wonham.data.channels import Channel, decoded
from wonham.data.factorise import blocks, factorise_array, look_up
from wonham.errors import DataError

Carried = tuple[IntArray, Array] | None  # rows that follow on from an earlier block, and the entry before each


def checked_lengths(given: Any, n_rows: int) -> IntArray:
    lengths = _numbers(given, "lengths")
    _require((lengths >= 0) & (lengths == np.floor(lengths)), lengths, "length", "a whole number, 0 or more")
    if lengths.sum() != n_rows:
        raise DataError(f"The lengths add up to {lengths.sum():.0f}, but there are {n_rows} rows.")
    return lengths.astype(np.int64)


def checked_weights(given: Any, n_sequences: int) -> FloatArray:
    weights = _numbers(given, "weights")
    if len(weights) != n_sequences:
        raise DataError(f"There are {len(weights)} weights for {n_sequences} sequences; give one per sequence.")
    _require(np.isfinite(weights) & (weights >= 0), weights, "weight", "a finite number, 0 or more")
    return frozen(weights)


def _numbers(given: Any, what: str) -> FloatArray:
    try:
        numbers = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        numbers = np.empty(())
    if numbers.ndim != 1:
        raise DataError(f"The {what} must be a list of numbers, one per sequence, not {given!r:.60}.")
    return numbers


def _require(valid: Array, values: Array, what: str, rule: str) -> None:
    if not valid.all():
        sequence = valid.argmin()
        raise DataError(f"The {what} of sequence {sequence} is {values[sequence]:g}; it must be {rule}.")


def grouped(ids: Sequence[Channel]) -> tuple[tuple[Any, ...], IntArray, IntArray | None]:
    """Keys in order of first appearance, their lengths, and the row order that brings each group together."""
    begins = np.zeros(len(ids[0][0]), bool)
    begins[:1] = True
    for values, _ in ids:
        begins[1:] |= values[1:] != values[:-1]
    # A run of rows with one id is looked at once, unless the runs are too short for that to pay.
    starts = np.flatnonzero(begins) if 2 * np.count_nonzero(begins) <= len(begins) else None
    heads = [values if starts is None else values[starts] for values, _ in ids]
    group, count = _numbered(heads)
    firsts = _first_places(group, count)

    parts = [decoded(own[np.sort(firsts)], levels).tolist() for own, (_, levels) in zip(heads, ids, strict=True)]
    keys = tuple(parts[0] if len(parts) == 1 else zip(*parts, strict=True))
    # NumPy sorts integers of up to 16 bits in linear time.
    sequence = look_up(firsts.argsort().argsort().astype(np.min_scalar_type(count)), group)
    runs = None if starts is None else np.diff(starts, append=len(begins))
    lengths = np.bincount(sequence, runs).astype(np.int64)
    if np.count_nonzero(begins) == count:
        return keys, lengths, None
    return keys, lengths, (sequence if runs is None else sequence.repeat(runs)).argsort(kind="stable")


def _numbered(columns: Sequence[Array]) -> tuple[Array, int]:
    """A number for each distinct row, and how many there are."""
    numbers, found = factorise_array(columns[0])
    for column in columns[1:]:
        codes, levels = factorise_array(column)
        numbers, found = factorise_array(numbers.astype(np.int64) * len(levels) + codes)
    return numbers, len(found)


def _first_places(numbers: Array, count: int) -> IntArray:
    """Where each number below `count` first occurs. Interleaved ids have all occurred long before the end."""
    firsts = np.full(count, len(numbers))
    for block in blocks(len(numbers)):
        np.minimum.at(firsts, numbers[block], np.arange(block.start, min(block.stop, len(numbers))))
        if firsts.max() < len(numbers):
            break
    return firsts


def first_step_back(times: Array, offsets: IntArray, before: Carried) -> tuple[int, Any] | None:
    """The first row whose time is before that of the row above it in the same sequence, and that other time."""
    if times.dtype.kind not in "iufMm":
        return None
    if before is not None and before[1].dtype != object and (back := times[before[0]] < before[1]).any():
        return int(before[0][back][0]), before[1][back][0]
    if not np.count_nonzero(is_back := times[1:] < times[:-1]):
        return None
    rows = np.flatnonzero(is_back) + 1
    rows = rows[offsets[offsets.searchsorted(rows)] != rows]
    return (int(rows[0]), times[rows[0] - 1]) if len(rows) else None


def ranges(starts: IntArray, lengths: IntArray) -> IntArray:
    """The numbers of several ranges, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)
