"""A forecast: the last of the data, and then a fan of intervals that widens."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.show.channels import Channel, marginal
from wonham.show.labels import tint
from wonham.show.plot.panels import MOST_SYMBOLS, state_strips, strips, strips_height
from wonham.show.plot.picture import INK, MUTED, Picture, styled, whole_ticks
from wonham.show.plot.series import checked_state_count, drawn_channels, stacked_axes
from wonham.show.plot.timeline import on_axis, time_ticks, zone_of

MOST_STEPS = 10_000
_BANDS = {0.95: 0.14, 0.8: 0.28, 0.5: 0.45}  # coverage, and the strength of its grey
_LEVELS = [0.5 + side * coverage / 2 for coverage in _BANDS for side in (-1, 1)] + [0.5]


@styled()
def plot_forecast(
    process: Process, forecast: Any, past: Data | None, future: Data, note: str, channels: Any
) -> Picture:
    """Draw the `Forecast` of one sequence, with the last of the `past` before it and the states beneath."""
    probabilities = forecast.probabilities
    if (steps := len(probabilities)) > MOST_STEPS:
        raise ModelError(f"A picture of a forecast has room for {MOST_STEPS:,} steps, not {steps:,}.")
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
    times = _times(past, future, recent)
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
            _bands(axes, edges[recent:], quantiles[:, channel.position].T)
        else:
            _symbols(axes, edges[recent:], process, channel, probabilities)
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


def _bands(axes: Axes, edges: FloatArray, quantiles: FloatArray) -> None:
    """Draw the intervals. `quantiles` holds the two ends of each one, and then the median."""
    x, (*ends, median) = edges.repeat(2)[1:-1], quantiles.repeat(2, axis=1)
    for (coverage, strength), low, high in zip(_BANDS.items(), ends[::2], ends[1::2], strict=True):
        axes.fill_between(x, low, high, color=tint(INK, strength), linewidth=0, snap=False, label=f"{coverage:.0%}")
    axes.plot(x, median, color=INK, linewidth=1.3, label="median")


def _symbols(axes: Axes, edges: FloatArray, process: Process, channel: Channel, probabilities: FloatArray) -> None:
    """Draw a strip for the probability of each of the likeliest symbols."""
    assert channel.described.alphabet is not None
    symbols = np.array(channel.described.alphabet.names, object)
    table = marginal(process, channel, symbols)
    kept = np.sort(np.argsort(-(table @ probabilities.mean(axis=0)), kind="stable")[:MOST_SYMBOLS])
    chances = table[kept] @ probabilities.T
    strips(axes, edges, chances, chances, symbols[kept], [MUTED] * len(kept))


def _times(past: Data | None, future: Data, recent: int) -> Array | None:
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
