"""Which rows form which sequence: lengths, weights and interleaved groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wonham.arrays import Array, FloatArray, IntArray, frozen
from wonham.data.channels import Channel, decoded
from wonham.data.factorise import factorise_array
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
    n_rows = len(ids[0][0])
    changes = np.logical_or.reduce([values[1:] != values[:-1] for values, _ in ids])
    starts = np.flatnonzero(np.concatenate([[n_rows > 0], changes]))
    runs = np.diff(starts, append=n_rows)

    group = np.zeros(len(starts), np.int64)
    for values, _ in ids:
        codes, levels = factorise_array(values[starts])
        group = factorise_array(group * len(levels) + codes)[0].astype(np.int64)
    first_run = np.full(group.max(initial=-1) + 1, len(starts))
    np.minimum.at(first_run, group, np.arange(len(starts)))

    parts = [decoded(values[starts[np.sort(first_run)]], levels).tolist() for values, levels in ids]
    keys = tuple(parts[0] if len(parts) == 1 else zip(*parts, strict=True))
    if len(keys) == len(starts):
        return keys, runs, None
    # NumPy sorts integers of up to 16 bits in linear time.
    rank = first_run.argsort().argsort().astype(np.min_scalar_type(len(keys)))
    sequence = np.repeat(rank[group], runs)
    return keys, np.bincount(sequence), sequence.argsort(kind="stable")


def first_step_back(times: Array, offsets: IntArray, before: Carried) -> tuple[int, Any] | None:
    """The first row whose time is before that of the row above it in the same sequence, and that other time."""
    if times.dtype.kind not in "iufMm":
        return None
    if before is not None and before[1].dtype != object and (back := times[before[0]] < before[1]).any():
        return int(before[0][back][0]), before[1][back][0]
    rows = np.flatnonzero(times[1:] < times[:-1]) + 1
    rows = rows[~np.isin(rows, offsets)]
    return (int(rows[0]), times[rows[0] - 1]) if len(rows) else None
