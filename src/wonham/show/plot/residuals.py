"""Pseudo-residuals, which are independent and standard normal under the right model."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtr, ndtri

from wonham.common.arrays import FloatArray
from wonham.data import Data
from wonham.errors import DataError
from wonham.inference import Process
from wonham.show.channels import channels_of
from wonham.show.checks import autocorrelations, stored_columns
from wonham.show.plot.panels import guide, trace
from wonham.show.plot.picture import FAINT, INK, MUTED, Picture, blank, styled, whole_ticks
from wonham.show.plot.timeline import Timeline
from wonham.show.words import short

MOST_CHANNELS = 3
_LAGS, _QUANTILES, _FEWEST = 25, 400, 3


@styled()
def residual_checks(process: Process, data: Data, residuals: FloatArray, channels: Any = None) -> Picture:
    timeline, columns = Timeline(data), stored_columns(data, residuals)
    shown, note = channels_of(process, data, channels, MOST_CHANNELS)
    shown = [channel for channel in shown if np.isfinite(columns[:, channel.place]).sum() >= _FEWEST]
    if not shown:
        raise DataError(f"Residual checks need a channel of numbers with at least {_FEWEST} values.")
    picture = blank(0.4 + 3.9 * len(shown), "Residuals, which should be independent and standard normal", note)
    grid = picture.add_gridspec(2 * len(shown), 3, height_ratios=[1, 1.3] * len(shown))
    for at, channel in enumerate(shown):
        values, along = columns[:, channel.place], picture.add_subplot(grid[2 * at, :])
        trace(along, timeline, values)
        guide(along, -1.96, 0, 1.96)
        timeline.divide(along)
        timeline.label(along)
        along.set(ylabel="residual", title=short(channel.name, 40) * (process.emission.channels > 1))
        ordered = np.sort(values[np.isfinite(values)])
        histogram, quantiles, memory = (picture.add_subplot(grid[2 * at + 1, column]) for column in range(3))
        _histogram(histogram, ordered)
        _quantiles(quantiles, ordered)
        _memory(memory, autocorrelations(data, values, max(1, min(_LAGS, int(data.lengths.max()) // 3))), len(ordered))
    return picture


def _histogram(axes: Axes, ordered: FloatArray) -> None:
    reach = max(3.5, -ordered[0], ordered[-1])
    bins, x = int(np.clip(2.5 * len(ordered) ** 0.4, 7, 60)), np.linspace(-reach, reach, 200)
    axes.stairs(*np.histogram(ordered, bins, (-reach, reach), density=True), fill=True, color=FAINT)
    axes.plot(x, np.exp(-x * x / 2) / np.sqrt(2 * np.pi), color=INK)
    axes.set(xlabel="residual", ylabel="density")


def _quantiles(axes: Axes, ordered: FloatArray) -> None:
    """Many points are thinned evenly along the axis, which keeps every one in the far tails."""
    count = len(ordered)
    ranks = np.arange(min(count, _QUANTILES))
    if count > _QUANTILES:
        reach = -ndtri(0.5 / count)
        ranks = np.unique((ndtr(np.linspace(-reach, reach, _QUANTILES)) * count).astype(int))
    axes.axline((0, 0), slope=1, color=MUTED, linewidth=0.8)
    axes.plot(ndtri((ranks + 0.5) / count), ordered[ranks], "o", color=INK, markersize=2)
    axes.set(xlabel="normal quantile", ylabel="residual")


def _memory(axes: Axes, correlations: FloatArray, count: int) -> None:
    axes.bar(np.arange(1, len(correlations) + 1), correlations, 0.5, color=INK)
    guide(axes, -1.96 / count**0.5, 0, 1.96 / count**0.5)
    axes.set(xlabel="lag", ylabel="autocorrelation", xlim=(0.01, len(correlations) + 0.99))
    whole_ticks(axes.xaxis)
