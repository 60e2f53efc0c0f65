"""The panels that pictures along time are made of."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.lines import Line2D
from matplotlib.markers import TICKRIGHT, MarkerStyle

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import Names
from wonham.show.channels import Channel
from wonham.show.labels import DISTINCT, colours, short, tint
from wonham.show.plot.picture import FAINT, INK, MUTED
from wonham.show.plot.timeline import COLUMNS, Timeline

MOST_STRIPS, MOST_SYMBOLS = 20, 12
_MOST_BANDS = 150  # rows of a heat map
_ROOMY_STRIPS = 10
_DOTTED = 120  # rows, up to which each has a marker
_STRIP = 0.86  # of the distance between two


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
