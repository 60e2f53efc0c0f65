"""Which rows a picture shows, where they lie on its axis, and how they share its columns of pixels."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data, time_zone
from wonham.errors import DataError, ModelError
from wonham.show.labels import short, spelt_times
from wonham.show.plot.picture import MUTED, named_ticks, whole_ticks

COLUMNS = 600  # so that each is wider than a pixel, and nothing in it can vanish
_SEQUENCES_MARKED, _SEQUENCES_NAMED = 60, 20
_AT_ONCE = 2**16  # numbers


def zone_of(data: Data | None) -> tzinfo:
    """Return the time zone of the frame's time column or index. `Data.times` holds such times in UTC."""
    if data is None or not data.origin.has_times:
        return UTC
    columns = [column for name, column in data.origin.kept.items() if name not in data.origin.ids]
    return (time_zone(columns[0]) if columns else getattr(data.origin.index, "tz", None)) or UTC


def spelt_locally(times: Array, zone: tzinfo) -> list[str]:
    """Format times as the clocks of a zone show them."""
    if times.dtype.kind == "M" and zone is not UTC:
        seconds = times.astype("M8[s]").astype(np.int64).tolist()
        times = times + np.array([datetime.fromtimestamp(second, zone).utcoffset() for second in seconds], "m8[s]")
    return spelt_times(times)


def on_axis(times: Array) -> FloatArray:
    """Convert times to Matplotlib's coordinates."""
    if times.dtype.kind == "m":
        return times / np.timedelta64(1, "s")
    return dates.date2num(times) if times.dtype.kind == "M" else times.astype(np.float64)  # type: ignore[no-untyped-call]


def time_ticks(axes: Axes, times: Array, name: Any = "time", zone: tzinfo = UTC) -> None:
    """Put ticks and a label for these times along the bottom."""
    if times.dtype.kind != "M":
        axes.locator_params("x", integer=times.dtype.kind in "iu", nbins=8)
        axes.set_xlabel(short(name) + " (seconds)" * (times.dtype.kind == "m"))
        return
    locator = dates.AutoDateLocator(zone, minticks=3, maxticks=9)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))  # type: ignore[no-untyped-call]


def chosen_rows(data: Data, rows: slice | None) -> slice:
    """Check a user's choice of rows, and return it as a slice with both its ends."""
    if not data.n_rows:
        raise DataError("The data has no rows, so there is nothing to draw.")
    try:
        span = range(data.n_rows)[slice(None) if rows is None else rows]
    except (TypeError, ValueError, IndexError):
        span = range(0)
    if not isinstance(span, range) or span.step != 1 or not span:
        raise ModelError(f"rows is {rows!r:.60}; it must be a slice that holds some of the {data.n_rows:,} rows.")
    return slice(span.start, span.stop)


def _code_counts(codes: Array, bounds: Array, count: int) -> Array:
    """Count each code in each column, as (codes, columns)."""
    columns = len(bounds) - 1
    cells = np.repeat(np.arange(columns) * count, np.diff(bounds)) + codes
    return np.bincount(cells, minlength=columns * count).reshape(columns, count).T


class Timeline:
    """The rows that a picture shows, divided among its columns of pixels.

    Column c holds the rows from `bounds[c]` up to `bounds[c + 1]`, and lies between `edges[c]` and `edges[c + 1]`.
    Several sequences lie end to end, since their times may overlap.
    """

    def __init__(self, data: Data, rows: slice | None = None) -> None:
        self.data, self.rows = data, chosen_rows(data, rows)
        self.count = count = self.rows.stop - self.rows.start
        offsets = data.offsets
        self.breaks = np.unique(offsets[(offsets > self.rows.start) & (offsets < self.rows.stop)]) - self.rows.start
        times = None if len(self.breaks) else data.times
        self.stamps = None if times is None else times[self.rows]
        stamps = self.stamps
        self.times = stamps if stamps is not None and stamps.dtype.kind in "iufMm" and stamps[-1] > stamps[0] else None
        shares = np.arange(COLUMNS) / COLUMNS
        if self.times is None:
            starts = np.arange(COLUMNS) * count // COLUMNS
        else:
            offset = shares * (self.times[-1] - self.times[0])
            starts = self.times.searchsorted((self.times[0] + offset).astype(self.times.dtype))
        self.bounds = np.union1d(starts, [0, count])
        firsts, lasts = self.x(self.bounds[:-1]), self.x(self.bounds[1:] - 1)
        margin = (lasts[-1] - firsts[0]) / (count - 1) / 2 if count > 1 else 0.5
        self.edges = np.concatenate([[firsts[0] - margin], (lasts[:-1] + firsts[1:]) / 2, [lasts[-1] + margin]])
        self.centres = (firsts + lasts) / 2

    def x(self, rows: Array) -> FloatArray:
        """Return the places on the axis of some of the rows shown."""
        return rows + (self.rows.start + 1.0) if self.times is None else on_axis(self.times[rows])

    def _blocks(self, values: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the values of a few columns at a time, with the bounds of those columns among them."""
        shown, bounds = values[self.rows], self.bounds
        _, firsts = np.unique(bounds[:-1] // max(1, _AT_ONCE // shown[0].size), return_index=True)
        for first, stop in pairwise([*firsts.tolist(), len(bounds) - 1]):
            yield shown[bounds[first] : bounds[stop]], bounds[first : stop + 1] - bounds[first]

    def extremes(self, values: Array) -> tuple[FloatArray, FloatArray]:
        """Return the least and greatest value in each column, or NaN if all its values are missing."""
        low, high = (extreme.reduceat(values[self.rows], self.bounds[:-1]) for extreme in (np.fmin, np.fmax))
        return low.astype(np.float64), high.astype(np.float64)

    def shares(self, codes: Array, count: int) -> FloatArray:
        """Return the (codes, columns) share of each column's rows that has each code. Code `count` stands for none."""
        counts = [_code_counts(block, bounds, count + 1) for block, bounds in self._blocks(codes)]
        return np.hstack(counts)[:count] / np.diff(self.bounds)

    def reduced(self, probabilities: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return three (states, columns) arrays: the mean probability, the greatest, and the share of rows won."""
        found = []
        for block, bounds in self._blocks(probabilities):
            by_state = np.ascontiguousarray(block.T)  # NumPy reduces long rows far faster than long columns
            sums, peaks = (ufunc.reduceat(by_state, bounds[:-1], axis=1) for ufunc in (np.add, np.maximum))
            found.append((sums, peaks, _code_counts(block.argmax(axis=1), bounds, len(by_state))))
        sums, peaks, counts = map(np.hstack, zip(*found, strict=True))
        return sums / np.diff(self.bounds), peaks, counts / np.diff(self.bounds)

    def divide(self, axes: Axes) -> None:
        """Mark where one sequence ends and the next begins, unless there are too many."""
        if len(self.breaks) < _SEQUENCES_MARKED:
            for x in self.x(self.breaks) - 0.5:
                axes.axvline(x, color=MUTED, linewidth=0.7, linestyle=(0, (3, 2)))

    def label(self, axes: Axes, room: float = 7.5) -> None:
        """Set the limits, ticks and label of the time axis, which is `room` inches long."""
        data, origin = self.data, self.data.origin
        axes.set_xlim(self.edges[0], self.edges[-1])
        names = [name for name in origin.kept if name not in origin.ids]
        name: Any = names[0] if len(names) == 1 else "time"
        if self.times is not None:
            time_ticks(axes, self.times, name, zone_of(data))
        elif self.stamps is not None:
            rows = np.unique(np.linspace(0, self.count - 1, max(2, int(room))).round().astype(int))
            named_ticks(axes, self.x(rows), list(self.stamps[rows]), room / len(rows))
            axes.set_xlabel(short(name))
        elif len(self.breaks):
            bounds, whole = np.r_[0, self.breaks, self.count], f"{len(self.breaks) + 1:,} sequences, end to end"
            gaps = np.diff(middles := (bounds[:-1] + bounds[1:] - 1) / 2) * room / self.count
            if len(middles) > _SEQUENCES_NAMED or gaps.min() < 0.15:
                whole_ticks(axes.xaxis)
                axes.set_xlabel(f"step ({whole})")
            else:
                numbers = data.offsets.searchsorted(bounds[:-1] + self.rows.start, "right") - 1
                named_ticks(axes, self.x(middles), [data.keys[at] if data.keys else at for at in numbers], gaps.min())
                axes.set_xlabel(whole)
        else:
            whole_ticks(axes.xaxis)
            axes.set_xlabel("step")
