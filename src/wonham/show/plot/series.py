"""Pictures along time: the observations with their states, several paths, jumps, and a forecast."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import Names
from wonham.data import Data
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.show.channels import Channel, channels_of, marginal, raw_channel
from wonham.show.labels import colours, short, tint
from wonham.show.plot.picture import INK, MUTED, Picture, new_picture, state_legend, styled, whole_ticks
from wonham.show.plot.timeline import (
    COLUMNS,
    MOST_SYMBOLS,
    Timeline,
    channel_height,
    observations,
    on_axis,
    shade,
    state_strips,
    strips,
    strips_height,
    time_ticks,
    zone_of,
)

MOST_CHANNELS, MOST_PATHS, MOST_STATES = 6, 100, 10_000
_LETTERS_AN_INCH = 13
_MOST_FORECAST_STEPS = 10_000
_BANDS = {0.95: 0.14, 0.8: 0.28, 0.5: 0.45}  # coverage, and the strength of its grey
_LEVELS = [0.5 + side * coverage / 2 for coverage in _BANDS for side in (-1, 1)] + [0.5]


def drawn_channels(process: Process, data: Data | None, chosen: Any) -> tuple[list[Channel], str]:
    """Return the channels to draw along time, and a note if any are left out."""
    emission = process.emission.describe()
    if emission.reads_scores:
        return [], ""
    channels, note = channels_of(process, data, chosen, MOST_CHANNELS)
    if emission.waits and data is not None:  # events all have one value, and only their times differ
        return [channels[0]._replace(name="wait for the event", values=emission.waits(data))], note
    return channels, note


def checked_state_count(states: Names) -> int:
    if len(states) > MOST_STATES:
        raise ModelError(f"A picture along time has room for {MOST_STATES:,} states, not {len(states):,}.")
    return len(states)


def stacked_axes(channels: list[Channel], below: float, title: str, *notes: str) -> tuple[Picture, list[Axes]]:
    """Make a picture with axes for each channel and one more that is `below` inches high, all sharing their time."""
    heights = [*(channel_height(channel, 2.2 if len(channels) == 1 else 1.3) for channel in channels), below]
    picture = new_picture(sum(heights) + 0.1 * len(heights) + 0.85, title, *notes)
    panels = list(picture.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0])
    for axes in panels:
        axes.xaxis.set_visible(axes is panels[-1])
        axes.spines[:].set_in_layout(False)  # to measure one, Matplotlib works out all its ticks again
    for axes, channel, height in zip(panels, channels, heights, strict=False):
        letters = int(height * _LETTERS_AN_INCH)
        axes.set_ylabel(textwrap.fill(short(channel.name, 2 * letters - 4), letters))
    picture.align_ylabels(panels[:-1])
    return picture, panels


@styled()
def plot_series(
    process: Process,
    data: Data,
    title: str,
    *,
    path: IntArray | None = None,
    probabilities: FloatArray | None = None,
    rows: slice | None = None,
    channels: Any = None,
) -> Picture:
    """Draw the observations shaded by the path, or else by the likeliest state.

    Beneath them lie the (rows, states) probabilities, or else the path. Both are in the data's stored order.
    """
    timeline, count = Timeline(data, rows), checked_state_count(process.states)
    shown, note = drawn_channels(process, data, channels)
    shown = raw_channel(data) + shown
    picture, panels = stacked_axes(shown, max(0.7, strips_height(count)), title, note)
    if probabilities is not None:
        means, peaks, shares = timeline.reduced(probabilities)
        panels[-1].set_ylabel("probability")
    if path is not None:
        shares = timeline.shares(path, count)
    if probabilities is None:
        means, peaks = shares, np.sign(shares)
    state_strips(panels[-1], timeline.edges, means, peaks, process.states)
    _finish(panels, timeline, shown, shares)
    return picture


@styled()
def plot_paths(process: Process, data: Data, paths: IntArray, rows: slice | None, channels: Any) -> Picture:
    """Draw the observations, and beneath them each path as a strip in the colours of its states."""
    timeline, count, total, paths = (
        Timeline(data, rows),
        checked_state_count(process.states),
        len(paths),
        paths[:MOST_PATHS],
    )
    shown, note = drawn_channels(process, data, channels)
    left_out = f"the first {MOST_PATHS} of {total:,}" * (total > MOST_PATHS)
    picture, panels = stacked_axes(shown, min(3.0, 0.5 + 0.16 * len(paths)), "Paths", left_out, note)
    commonest = [timeline.shares(path, count).argmax(axis=0) for path in paths]
    style = {"cmap": ListedColormap(colours(count)), "clim": (-0.5, count - 0.5), "rasterized": True}
    panels[-1].pcolormesh(timeline.edges, np.arange(len(paths) + 1) - 0.5, commonest, **style)  # type: ignore[arg-type]
    if len(paths) <= 30:
        panels[-1].hlines(np.arange(1, len(paths)) - 0.5, *timeline.edges[[0, -1]], color="white", linewidth=1.5)
    panels[-1].set(ylabel="path", ylim=(len(paths) - 0.5, -0.5))
    whole_ticks(panels[-1].yaxis)
    _finish(panels, timeline, shown, None)
    state_legend(picture, process.states)
    return picture


@styled()
def plot_jumps(states: Names, times: Array, path: IntArray, title: str = "Jumps") -> Picture:
    """Draw a path in continuous time. When its last state ends is not known, so that state is drawn only briefly."""
    x, count = on_axis(times), checked_state_count(states)
    x = np.append(x, x[-1] + ((x[-1] - x[0]) / 50 or 1.0))
    edges = np.linspace(x[0], x[-1], COLUMNS + 1)
    cuts = np.union1d(x, edges)
    cells = path[x.searchsorted(cuts[:-1], "right") - 1] * COLUMNS + edges.searchsorted(cuts[:-1], "right") - 1
    shares = np.bincount(cells, np.diff(cuts), count * COLUMNS).reshape(count, -1) / (edges[1] - edges[0])
    picture, (axes,) = stacked_axes([], max(0.7, strips_height(count)), title)
    state_strips(axes, edges, shares, np.sign(shares), states)
    axes.set_xlim(x[0], x[-1])
    time_ticks(axes, times)
    return picture


def _finish(panels: list[Axes], timeline: Timeline, channels: list[Channel], shares: FloatArray | None) -> None:
    """Draw the observations, their shading and the time axis."""
    for axes, channel in zip(panels, channels, strict=False):
        observations(axes, timeline, channel)
        if shares is not None:
            shade(axes, timeline.edges, shares)
    for axes in panels:
        timeline.divide(axes)
    timeline.label(panels[-1])


@styled()
def plot_forecast(
    process: Process, forecast: Any, past: Data | None, future: Data, note: str, channels: Any
) -> Picture:
    """Draw the `Forecast` of one sequence, with the last of the `past` before it and the states beneath."""
    probabilities = forecast.probabilities
    if (steps := len(probabilities)) > _MOST_FORECAST_STEPS:
        raise ModelError(f"A picture of a forecast has room for {_MOST_FORECAST_STEPS:,} steps, not {steps:,}.")
    shown, left_out = drawn_channels(process, past, channels)
    has_numbers, quantiles = any(channel.symbols is None for channel in shown), np.empty(0)
    try:
        quantiles = forecast.quantile(_LEVELS).reshape(steps, -1, len(_LEVELS)) if has_numbers else quantiles
    except ModelError:
        shown, has_numbers, left_out = [], False, "of the states alone: this emission gives no quantiles"
    of_events = process.emission.describe().waits is not None
    if of_events:  # what is forecast is not what was seen
        shown = [shown[0]._replace(name="rate of events")]
    continues = has_numbers and not of_events
    recent = min(past.n_rows, max(30, min(2 * steps, 1000))) if past is not None and continues else 0
    times = _forecast_times(past, future, recent)
    x = np.arange(1.0 - recent, steps + 1) if times is None else on_axis(times)
    gap = (x[-1] - x[0]) / (len(x) - 1) if x[-1] > x[0] else 1.0
    edges = np.r_[x[0] - gap / 2, (x[:-1] + x[1:]) / 2, x[-1] + gap / 2]
    picture, panels = stacked_axes(
        shown, max(0.7, strips_height(checked_state_count(process.states))), "Forecast", note, left_out
    )
    for axes, channel in zip(panels, shown, strict=False):
        if channel.symbols is None:
            seen = channel.values[len(channel.values) - recent :]
            axes.plot(x[:recent], seen, color=INK, linewidth=0.9, marker="o", markersize=2.5 if recent <= 60 else 0)
            _intervals(axes, edges[recent:], quantiles[:, channel.position].T)
        else:
            _symbol_forecast(axes, edges[recent:], process, channel, probabilities)
    panels[-1].set(xlim=edges[[0, -1]], ylabel="probability")
    state_strips(panels[-1], edges[recent:], probabilities.T, probabilities.T, process.states)
    if times is None:
        whole_ticks(panels[-1].xaxis)
        panels[-1].set_xlabel("step" if past is None else "steps ahead")
    else:
        time_ticks(panels[-1], times, zone=zone_of(past))
    for axes in panels * bool(recent):
        axes.axvline(edges[recent], color=MUTED, linewidth=0.7, linestyle=(0, (3, 2)))
    if has_numbers:
        keys = next(axes for axes, channel in zip(panels, shown, strict=False) if channel.symbols is None)
        picture.legend(*keys.get_legend_handles_labels(), loc="outside lower center", ncols=len(_BANDS) + 1)
        picture.set_figheight(picture.get_figheight() + 0.25)
    return picture


def _intervals(axes: Axes, edges: FloatArray, quantiles: FloatArray) -> None:
    """Draw the intervals. `quantiles` holds the two ends of each one, and then the median."""
    x, (*ends, median) = edges.repeat(2)[1:-1], quantiles.repeat(2, axis=1)
    for (coverage, strength), low, high in zip(_BANDS.items(), ends[::2], ends[1::2], strict=True):
        axes.fill_between(x, low, high, color=tint(INK, strength), linewidth=0, snap=False, label=f"{coverage:.0%}")
    axes.plot(x, median, color=INK, linewidth=1.3, label="median")


def _symbol_forecast(
    axes: Axes, edges: FloatArray, process: Process, channel: Channel, probabilities: FloatArray
) -> None:
    """Draw a strip for the probability of each of the likeliest symbols."""
    assert channel.described.alphabet is not None
    symbols = np.array(channel.described.alphabet.names, object)
    table = marginal(process, channel, symbols)
    kept = np.sort(np.argsort(-(table @ probabilities.mean(axis=0)), kind="stable")[:MOST_SYMBOLS])
    chances = table[kept] @ probabilities.T
    strips(axes, edges, chances, chances, symbols[kept], [MUTED] * len(kept))


def _forecast_times(past: Data | None, future: Data, recent: int) -> Array | None:
    """Return the times of the recent rows and of those to come. A forecast with none continues evenly spaced ones."""
    before, coming = None if past is None else past.times, future.times
    if any(times is not None and times.dtype.kind not in "iufM" for times in (before, coming)):
        return None
    if coming is None and before is not None and len(before) > 2:
        before = before[-1000:]
        if before.dtype.kind == "M" and (before.astype("M8[M]") == before).all():
            before = before.astype("M8[M]")  # months differ in length
        if (gaps := np.diff(before))[0].astype(bool) and np.allclose(gaps / gaps[0], 1):
            coming = before[-1] + gaps[0] * np.arange(1, future.n_rows + 1)
    if coming is None or not recent:
        return coming
    if before is None or (before.dtype.kind == "M") != (coming.dtype.kind == "M"):
        return None
    return np.concatenate([before[-recent:], coming])
