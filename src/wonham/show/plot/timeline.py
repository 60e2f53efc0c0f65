"""The time axis of a picture, how its rows share the columns of pixels, and the panels drawn along it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.lines import Line2D
from matplotlib.markers import TICKRIGHT, MarkerStyle

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import Names
from wonham.data import Data, time_zone
from wonham.errors import DataError, ModelError
from wonham.show.channels import Channel
from wonham.show.labels import DISTINCT, colours, short, spelt_times, tint
from wonham.show.plot.picture import FAINT, INK, MUTED, named_ticks, whole_ticks

COLUMNS = 600  # so that each is wider than a pixel, and nothing in it can vanish
_SEQUENCES_MARKED, _SEQUENCES_NAMED = 60, 20
_AT_ONCE = 2**16  # numbers
MOST_STRIPS, MOST_SYMBOLS = 20, 12
_MOST_BANDS = 150  # rows of a heat map
_ROOMY_STRIPS = 10
_DOTTED = 120  # rows, up to which each has a marker
_STRIP = 0.86  # of the distance between two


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
    except TypeError, ValueError, IndexError:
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


def observations(axes: Axes, timeline: Timeline, channel: Channel) -> None:
    """Draw one channel's numbers or symbols along time."""
    if channel.symbols is None:
        trace(axes, timeline, channel.values)
    else:
        _symbols(axes, timeline, channel.values, channel.symbols)


def trace(axes: Axes, timeline: Timeline, values: Array) -> None:
    """Draw a line through the values or, if they are many, a band from the least to the greatest in each column."""
    if timeline.count <= 4 * COLUMNS:
        x, y = timeline.x(np.arange(timeline.count)), values[timeline.rows].astype(np.float64)
        x, y = np.insert(x, timeline.breaks, np.nan), np.insert(y, timeline.breaks, np.nan)
        axes.plot(x, y, color=INK, linewidth=1.0 if timeline.count <= _DOTTED else 0.6)
    else:
        x, (low, y) = timeline.centres, timeline.extremes(values)
        axes.fill_between(x, low, y, color=INK, linewidth=0.6)
    absent = np.pad(~np.isfinite(y), 1, constant_values=True)
    dotted = (absent[:-2] & absent[2:]) | (timeline.count <= _DOTTED)  # a line needs two neighbours
    if dotted.any():
        axes.plot(x[dotted], y[dotted], "o", color=INK, markersize=3 if timeline.count <= _DOTTED else 1.5)


def _symbols(axes: Axes, timeline: Timeline, codes: Array, symbols: Sequence[Any]) -> None:
    """Draw a strip for each of the commonest symbols, with a dot where it occurs or a bar for its share of a column."""
    names, count = [short(symbol, 16) for symbol in symbols[:MOST_SYMBOLS]], len(symbols)
    strip_of = np.arange(count + 1, dtype=np.int8) if count <= MOST_SYMBOLS else np.empty(0, np.int8)
    if count > MOST_SYMBOLS:
        counts = np.bincount(codes[timeline.rows].astype(np.intp), minlength=count)[:count]
        seen = np.argsort(-counts, kind="stable")[: max(1, np.count_nonzero(counts))]
        kept = seen if len(seen) <= MOST_SYMBOLS else seen[: MOST_SYMBOLS - 1]
        names = [short(symbols[code], 16) for code in kept]
        names += [f"{len(seen) - len(kept):,} more"] * (len(kept) < len(seen))
        strip_of = np.full(count + 1, len(names) - 1, np.int8)
        strip_of[kept], strip_of[count] = np.arange(len(kept)), len(names)
    strips_of_rows = strip_of[codes.astype(np.intp, copy=False)]
    if timeline.count <= COLUMNS:
        shown = strips_of_rows[timeline.rows]
        rows = np.flatnonzero(shown < len(names))
        dot = {"marker": "o", "markersize": 4} if timeline.count <= _DOTTED else {"marker": "|", "markersize": 7}
        axes.plot(timeline.x(rows), shown[rows], linestyle="", color=INK, **dot)  # type: ignore[arg-type]
    else:
        shares, middles = timeline.shares(strips_of_rows, len(names)), np.arange(len(names))[:, None]
        halves = np.where(shares > 0, np.maximum(shares, 0.01 * len(names)), 0) * _STRIP / 2
        bands(axes, timeline.edges, middles - halves, middles + halves, [INK])
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)


def channel_height(channel: Channel, usual: float) -> float:
    return usual if channel.symbols is None else max(1.0, 0.2 * min(len(channel.symbols), MOST_SYMBOLS))


def bands(axes: Axes, edges: FloatArray, lows: Any, highs: Any, fills: Sequence[str], **style: Any) -> None:
    """Fill between the (bands, columns) heights `lows` and `highs`, leaving the limits of the axes as they are."""
    x, (lows, highs) = edges.repeat(2)[1:-1], (side.repeat(2, axis=1) for side in np.broadcast_arrays(lows, highs))
    corners = np.broadcast_arrays(np.append(x, x[::-1]), np.hstack([lows, highs[:, ::-1]]))
    outlines: Any = np.stack(corners, axis=2)
    axes.add_collection(PolyCollection(outlines, facecolors=fills, linewidths=0, snap=False, **style), autolim=False)


def shade(axes: Axes, edges: FloatArray, shares: FloatArray) -> None:
    """Colour the background by state. A column that holds several states is split by their shares."""
    palette = colours(len(shares))
    if len(shares) > len(DISTINCT):
        tints, scale = ListedColormap([tint(colour, 0.35) for colour in palette]), (-0.5, len(palette) - 0.5)
        commonest, limits = shares.argmax(axis=0)[None], axes.get_ylim()
        axes.pcolormesh(
            edges, [0, 1], commonest, cmap=tints, clim=scale, transform=axes.get_xaxis_transform(), zorder=0
        )
        axes.set_ylim(limits)
        return
    tops, fills = shares.cumsum(axis=0), [tint(colour, 0.3) for colour in palette]
    bands(axes, edges, tops - shares, tops, fills, zorder=0, transform=axes.get_xaxis_transform())


def strips_height(count: int) -> float:
    return 2.6 if count > MOST_STRIPS else count * (0.36 if count <= 4 else 0.26 if count <= _ROOMY_STRIPS else 0.18)


def strips(axes: Axes, edges: FloatArray, means: FloatArray, peaks: FloatArray, names: Any, palette: list[str]) -> None:
    """Draw a strip from 0 to 1 for each name: solid up to a column's mean, and paler up to its greatest value."""
    floors = np.arange(len(palette))[:, None] + _STRIP / 2
    bands(axes, edges[[0, -1]], floors - _STRIP, floors, ["#f1f1f1"], zorder=0)
    if (peaks != means).any():
        bands(axes, edges, floors - _STRIP * peaks, floors, [tint(colour, 0.55) for colour in palette])
    bands(axes, edges, floors - _STRIP * means, floors, palette)
    axes.set_yticks(range(len(palette)), [short(name, 20) for name in names])
    axes.set_ylim(len(palette) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    if len(palette) <= _ROOMY_STRIPS:
        _scale(axes)


def _scale(axes: Axes) -> None:
    """Draw a scale from 0 to 1 to the right of the first strip. A second axis would cost as much as a panel."""
    style: dict[str, Any] = {"color": MUTED, "transform": axes.get_yaxis_transform()}
    ends, tick = [_STRIP / 2, -_STRIP / 2], MarkerStyle(TICKRIGHT)
    axes.add_artist(Line2D([1, 1], ends, linewidth=0.6, marker=tick, markersize=2, clip_on=False, **style))
    for text, end in zip("01", ends, strict=True):
        axes.text(1.007, end, text, size=7, va="center_baseline", **style)


def state_strips(axes: Axes, edges: FloatArray, means: FloatArray, peaks: FloatArray, states: Names) -> None:
    """Draw a strip for each state or, if they are many, a heat map, which for very many leaves out unvisited ends."""
    count = len(states)
    if count <= MOST_STRIPS:
        return strips(axes, edges, means, peaks, states.names, colours(count))
    visited = np.flatnonzero(peaks.max(axis=1) > 1e-3 * peaks.max())
    span = range(count) if count <= _MOST_BANDS else range(visited[0], visited[-1] + 1)
    firsts = np.unique(np.arange(_MOST_BANDS) * len(span) // _MOST_BANDS) + span.start
    heat, style = np.maximum.reduceat(peaks[: span.stop], firsts), {"cmap": "Greys", "norm": PowerNorm(0.5, 0)}
    mesh = axes.pcolormesh(edges, np.append(firsts, span.stop) - 0.5, heat, rasterized=True, **style)  # type: ignore[arg-type]
    axes.figure.colorbar(mesh, axes.inset_axes((1.01, 0, 0.015, 1)), label=axes.get_ylabel())
    sample_ticks(axes.yaxis, states, span)
    axes.set(ylim=(span.stop - 0.5, span.start - 0.5), ylabel="state")
    return None


def sample_ticks(axis: Any, states: Names, span: range, most: int = 10) -> None:
    """Name at most `most` evenly spaced states along an axis."""
    shown = np.unique(np.linspace(span[0], span[-1], most).round().astype(int))
    axis.set_ticks(shown, [short(states.names[state], 16) for state in shown])


def guide(axes: Axes, *levels: float) -> None:
    """Draw faint horizontal lines at these levels."""
    for level in levels:
        axes.axhline(level, color=MUTED if level else FAINT, linewidth=0.7, linestyle=":" if level else "-", zorder=0)
