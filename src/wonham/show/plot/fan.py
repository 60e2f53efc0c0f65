"""A forecast: the last of the data, and then a fan of intervals that widens."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions import Events
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.show.channels import Channel, marginal
from wonham.show.palette import tint
from wonham.show.plot.panels import MOST_SYMBOLS, lanes, lanes_height, state_lanes
from wonham.show.plot.picture import INK, MUTED, Picture, styled, whole_ticks
from wonham.show.plot.series import drawn_channels, room_for, stacked
from wonham.show.plot.timeline import on_axis, time_ticks, times_of, zone_of

MOST_STEPS = 10_000
_BANDS = {0.95: 0.14, 0.8: 0.28, 0.5: 0.45}  # coverage, and the strength of its grey
_LEVELS = [0.5 + side * coverage / 2 for coverage in _BANDS for side in (-1, 1)] + [0.5]


@styled()
def fan(process: Process, forecast: Any, past: Data | None, future: Data, note: str, channels: Any) -> Picture:
    """`forecast` is the `Forecast` of one sequence."""
    laws = forecast.probabilities
    if (steps := len(laws)) > MOST_STEPS:
        raise ModelError(f"A picture of a forecast has room for {MOST_STEPS:,} steps, not {steps:,}.")
    shown, left_out = drawn_channels(process, past, channels)
    has_numbers, quantiles = any(channel.symbols is None for channel in shown), np.empty(0)
    try:
        quantiles = forecast.quantile(_LEVELS).reshape(steps, -1, len(_LEVELS)) if has_numbers else quantiles
    except ModelError:
        shown, has_numbers, left_out = [], False, "of the states alone: this emission gives no quantiles"
    if isinstance(process.emission, Events):  # what is forecast is not what was seen
        shown = [shown[0]._replace(name="rate of events")]
    continues = has_numbers and not isinstance(process.emission, Events)
    recent = min(past.n_rows, max(30, min(2 * steps, 1000))) if past is not None and continues else 0
    times = _times(past, future, recent)
    x = np.arange(1.0 - recent, steps + 1) if times is None else on_axis(times)
    gap = (x[-1] - x[0]) / (len(x) - 1) if x[-1] > x[0] else 1.0
    edges = np.r_[x[0] - gap / 2, (x[:-1] + x[1:]) / 2, x[-1] + gap / 2]
    picture, panels = stacked(shown, max(0.7, lanes_height(room_for(process.states))), "Forecast", note, left_out)
    for axes, channel in zip(panels, shown, strict=False):
        if channel.symbols is None:
            seen = channel.values[len(channel.values) - recent :]
            axes.plot(x[:recent], seen, color=INK, linewidth=0.9, marker="o", markersize=2.5 if recent <= 60 else 0)
            _bands(axes, edges[recent:], quantiles[:, channel.place].T)
        else:
            _symbols(axes, edges[recent:], process, channel, laws)
    panels[-1].set(xlim=edges[[0, -1]], ylabel="probability")
    state_lanes(panels[-1], edges[recent:], laws.T, laws.T, process.states)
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


def _bands(axes: Axes, edges: FloatArray, quantiles: FloatArray) -> None:
    """`quantiles` holds the two ends of each band, and then the median."""
    x, (*ends, median) = edges.repeat(2)[1:-1], quantiles.repeat(2, axis=1)
    for (coverage, strength), low, high in zip(_BANDS.items(), ends[::2], ends[1::2], strict=True):
        axes.fill_between(x, low, high, color=tint(INK, strength), linewidth=0, snap=False, label=f"{coverage:.0%}")
    axes.plot(x, median, color=INK, linewidth=1.3, label="median")


def _symbols(axes: Axes, edges: FloatArray, process: Process, channel: Channel, laws: FloatArray) -> None:
    symbols = np.array(channel.family.symbols, object)
    table = marginal(process, channel, symbols)
    kept = np.sort(np.argsort(-(table @ laws.mean(axis=0)), kind="stable")[:MOST_SYMBOLS])
    chances = table[kept] @ laws.T
    lanes(axes, edges, chances, chances, symbols[kept], [MUTED] * len(kept))


def _times(past: Data | None, future: Data, recent: int) -> Array | None:
    """Of the recent rows and those to come. Without times of its own, a forecast continues evenly spaced ones."""
    before, ahead = None if past is None else times_of(past), future.times
    if any(own is not None and own.dtype.kind not in "iufM" for own in (before, ahead)):
        return None
    if ahead is None and before is not None and len(before) > 2:
        before = before[-1000:]
        if before.dtype.kind == "M" and (before.astype("M8[M]") == before).all():
            before = before.astype("M8[M]")  # months differ in length
        if (gaps := np.diff(before))[0].astype(bool) and np.allclose(gaps / gaps[0], 1):
            ahead = before[-1] + gaps[0] * np.arange(1, future.n_rows + 1)
    if ahead is None or not recent:
        return ahead
    if before is None or (before.dtype.kind == "M") != (ahead.dtype.kind == "M"):
        return None
    return np.concatenate([before[-recent:], ahead])
