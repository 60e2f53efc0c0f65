"""The time that passes between rows, for models in continuous time."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.schema import suggestion
from wonham.data.core import Data
from wonham.data.dates import ambiguous_date, forms_of
from wonham.errors import DataError, ModelError

_DAY = 86_400
_SECONDS = {
    "nanosecond": 1e-9,
    "microsecond": 1e-6,
    "millisecond": 1e-3,
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": _DAY,
    "week": 7 * _DAY,
    "month": 365.25 * _DAY / 12,
    "year": 365.25 * _DAY,
}
_AT_ONCE = 2**15  # rows, so that the gaps stay in the cache
_ROUNDING = 4 * np.finfo(np.float64).eps  # of the largest stamp: how far apart the gaps of one grid can come out
_UNEVENNESS = 1e-6  # of a gap: any more is kept, even if rounding is its cause
_NOT_A_TIME = np.iinfo(np.int64).min


def seconds_in(unit: str) -> float:
    """Return the length of a unit of time, such as "day"."""
    return _SECONDS[str(checked_unit(unit))]


def checked_unit(unit: Any) -> str | None:
    """Check a unit of time, and return its name in the singular."""
    name = unit.lower().removesuffix("s") if isinstance(unit, str) else unit
    if unit is not None and not (isinstance(name, str) and name in _SECONDS):
        raise ModelError(f"unit is {unit!r:.60}, which is not a unit of time.{suggestion(str(unit), _SECONDS)}")
    return name


def typed_times(times: Array) -> Array:
    """Convert times to numbers, datetimes or durations if they can be. Months and years become days."""
    if times.dtype == object and not any(isinstance(time, str) for time in times):
        for kind in (np.float64, "datetime64[us]", "timedelta64[us]"):
            try:
                return times.astype(kind)
            except TypeError, ValueError:
                continue
    is_coarse = times.dtype.kind in "Mm" and np.datetime_data(times.dtype)[0] in ("Y", "M")
    return times.astype(f"{times.dtype.kind}8[D]") if is_coarse else times


def ticks_in(unit: str | None, kind: np.dtype[Any]) -> float:
    """Return how many steps of the stamps' type make one unit. Plain numbers are in that unit already."""
    if kind.kind not in "Mm":
        return 1.0
    if unit is None:
        raise DataError(
            "The times are dates or durations, so say what the rates are per, as in unit='day' "
            """(--transition "rates(unit='day')")."""
        )
    name, count = np.datetime_data(kind)
    return _SECONDS[unit] * float(np.timedelta64(1, "s") / np.timedelta64(count, name))  # type: ignore[call-overload]


class Clock:
    """The data's checked times. The gaps between them are worked out on demand, so it takes no memory for each row."""

    def __init__(self, data: Data, unit: str | None) -> None:
        if data.times is None and data.n_rows:
            raise DataError("A model in continuous time needs each row's time: give times= (--time).")
        self.times = times = np.zeros(0) if data.times is None else typed_times(data.times)
        if times.dtype.kind not in "iufMm":
            if len(forms := forms_of(times[:1].tolist())) > 1:
                raise ambiguous_date(times[0], data.place(0), *forms)
            raise DataError(f"The time {str(times[0])!r:.60} at {data.place(0)} must be a number or a date.")
        self.ticks = ticks_in(unit, times.dtype)
        # Whole stamps are subtracted as they are: nanoseconds since 1970 do not fit a double.
        self._stamps: Array = (
            times.view(np.int64)
            if times.dtype.kind in "Mm"
            else times.astype(np.float64 if times.dtype.kind == "f" else np.int64, copy=False)
        )
        self.firsts, lasts = data.first_rows(), data.offsets[1:][data.lengths > 0] - 1
        with np.errstate(all="ignore"):
            shortest, longest = self._extent()
        openings = self._stamps[self.firsts]
        is_absent = times.dtype.kind in "Mm" and self._stamps.min(initial=0) == _NOT_A_TIME
        if is_absent or not (shortest >= 0 and longest < math.inf and np.isfinite(openings).all()):
            raise self._invalid_time(data)

        steps = len(times) - len(self.firsts)
        self.mean_gap = float((self._stamps[lasts] - openings).sum(dtype=np.float64)) / max(1, steps) / self.ticks
        largest = max(-openings.min(), self._stamps[lasts].max()) if steps and times.dtype.kind == "f" else 0
        # Whether every gap is `mean_gap`, as far as the stamps can tell.
        self.is_regular = steps > 0 and longest - shortest <= min(_ROUNDING * largest, _UNEVENNESS * shortest)

    def _extent(self) -> tuple[Any, Any]:
        """Return the shortest and the longest gap within a sequence, in ticks. They are NaN if any gap is."""
        stamps, shortest, longest = self._stamps, math.inf, 0.0
        for start in range(1, len(stamps), _AT_ONCE):
            stop = min(start + _AT_ONCE, len(stamps))
            gaps = stamps[start:stop] - stamps[start - 1 : stop - 1]
            if len(self.firsts) > 1:
                gaps = np.delete(gaps, self.firsts[slice(*self.firsts.searchsorted([start, stop]))] - start)
            if len(gaps):
                shortest, longest = np.minimum(shortest, gaps.min()), np.maximum(longest, gaps.max())
        return shortest, longest

    def _invalid_time(self, data: Data) -> DataError:
        """Return the error for the first time that is missing, infinite or out of order."""
        times = self.times
        if not (known := np.isfinite(times)).all():
            row = known.argmin()
            return DataError(f"The time at {data.place(row)} is {times[row]}; every row needs a finite time.")
        with np.errstate(all="ignore"):
            gaps = self.gaps(np.arange(len(times)))
        row = ((gaps < 0) | (gaps == math.inf)).argmax()
        return DataError(
            f"The time {times[row]} at {data.place(row)} follows {times[row - 1]}; "
            "it must be no earlier, and not so much later that the gap overflows."
        )

    def gaps(self, rows: IntArray) -> FloatArray:
        """Return the time that leads into each of these rows, which is 0 for the first of a sequence."""
        gaps = (self._stamps[rows] - self._stamps[rows - 1]) / self.ticks
        if len(self.firsts) > 1:
            gaps[self.firsts[self.firsts.searchsorted(rows, "right") - 1] == rows] = 0.0
        else:
            gaps[rows == 0] = 0.0
        return gaps

    def all_gaps(self, out: FloatArray | None = None) -> FloatArray:
        """Return `gaps` for all the rows, of shape (T,)."""
        gaps = np.empty(len(self._stamps)) if out is None else out
        with np.errstate(over="ignore"):  # between two sequences
            np.subtract(self._stamps[1:], self._stamps[:-1], out=gaps[1:])
        gaps[self.firsts] = 0.0
        gaps /= self.ticks
        return gaps


_CLOCKS: WeakKeyDictionary[Data, dict[str | None, Clock]] = WeakKeyDictionary()


def clock_of(data: Data, unit: str | None) -> Clock:
    """Return the data's clock, which is cached.

    The chain and the emission both ask for it, and a pass over the stamps costs a fifth of a filter.
    """
    clocks = _CLOCKS.setdefault(data, {})
    if unit not in clocks:
        clocks[unit] = Clock(data, unit)
    return clocks[unit]


def with_numeric_times(data: Data, unit: str | None) -> Data:
    """Replace dates and durations by the number of units since the first row's."""
    if unit is None or data.times is None or (times := typed_times(data.times)).dtype.kind not in "Mm":
        return data
    clock_of(data, unit)  # which checks them
    return data.replaced(times=time_between(times[:1], times, unit))


def time_between(start: Any, stop: Any, unit: str | None) -> FloatArray:
    """Return the time from some stamps to others, in units."""
    if start.dtype.kind not in "Mm":
        return (stop - start.astype(np.float64 if start.dtype.kind == "f" else np.int64)).astype(np.float64)
    spans = stop - start
    return spans.astype(np.int64) / ticks_in(unit, spans.dtype)


def times_after(start: Any, spans: FloatArray, unit: str | None) -> Array:
    """Return the stamps that lie these spans after `start`. Dates are to the microsecond, or finer if given so."""
    if start.dtype.kind not in "Mm":
        return start + spans
    kind = np.result_type(start - start, "timedelta64[us]")
    return start + np.round(spans * ticks_in(unit, kind)).astype(np.int64).view(kind)
