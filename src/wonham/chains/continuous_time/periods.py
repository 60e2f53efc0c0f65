"""The periods between the times at which a chain's rates change."""

from datetime import date
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import time_between
from wonham.errors import DataError, ModelError

MOST_CHANGES = 100


class Periods:
    """Period p runs from just after change p - 1 up to change p. An offset is a time in units from the first change."""

    def __init__(self, changes: Any, unit: str | None) -> None:
        self._stamps, self._unit = _checked(changes, unit), unit
        self.offsets = time_between(self._stamps[:1], self._stamps, unit)
        if (np.diff(self.offsets) <= 0).any():
            raise ModelError(f"changes is {changes!r:.60}; each time must be later than the one before.")
        are_dates = self._stamps.dtype.kind == "M"
        # As a model file holds them, and as paths and tables show them.
        self.changes = tuple((np.datetime_as_string(self._stamps, "auto") if are_dates else self._stamps).tolist())
        self.names = tuple(change if are_dates else repr(change).removesuffix(".0") for change in self.changes)

    def offsets_of(self, times: Array) -> FloatArray:
        """Return the offsets of some of the data's times."""
        if (times.dtype.kind == "M") != (self._stamps.dtype.kind == "M") and times.size:
            kinds = ("dates", "numbers") if times.dtype.kind == "M" else ("numbers", "dates")
            raise DataError("The times are {}, but the rates' changes= are {}.".format(*kinds))
        if times.dtype.kind == "m":
            times = time_between(np.zeros(1, times.dtype), times, self._unit)
        return time_between(self._stamps[:1], times, self._unit) if times.size else np.zeros(times.shape)

    def offset_of(self, time: Any) -> float:
        """Return the offset of one time that a user gave."""
        return float(self.offsets_of(_checked(time, self._unit, "The time", 1))[0])

    def at(self, ends: FloatArray) -> IntArray:
        """Return the period in which each gap ends."""
        return self.offsets.searchsorted(ends)

    def overlap(self, period: int, ends: FloatArray, lengths: FloatArray) -> FloatArray:
        """Return how much of each gap lies in a period."""
        since_start = lengths if period == 0 else np.clip(ends - self.offsets[period - 1], 0, lengths)
        since_end = 0.0 if period == len(self.offsets) else np.clip(ends - self.offsets[period], 0, lengths)
        return since_start - since_end

    def spans_a_change(self, ends: FloatArray, lengths: FloatArray) -> Array:
        return ends - np.append(-np.inf, self.offsets)[self.at(ends)] < lengths

    def key(self, ends: FloatArray, lengths: FloatArray) -> FloatArray:
        """Return a number that gaps of one length share if the changes divide them alike."""
        return np.where(self.spans_a_change(ends, lengths), ends, np.append(self.offsets, np.inf)[self.at(ends)])


def _checked(times: Any, unit: str | None, name: str = "changes", most: int = MOST_CHANGES) -> Array:
    given = times if isinstance(times, list | tuple | range) or np.ndim(times) else [times]
    if len(given) > most:
        raise ModelError(f"{name} has {len(given):,} entries, and the most is {most}.")
    given = list(given)
    are_dates = all(isinstance(time, str | date | np.datetime64) for time in given)
    try:
        stamps = np.array(given, "datetime64[us]" if are_dates else np.float64)
        is_valid = stamps.ndim == 1 and np.isfinite(stamps).all()
    except TypeError, ValueError, OverflowError:
        is_valid = False
    if not is_valid:
        raise ModelError(f"{name} is {times!r:.60}; a time must be a finite number, or a date such as '2020-03-01'.")
    if are_dates and unit is None:
        raise ModelError(f"{name} holds a date, so say what the rates are per, as in unit='day'.")
    return stamps
