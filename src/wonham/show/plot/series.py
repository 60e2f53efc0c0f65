"""The observations along time, shaded by state, with the states beneath."""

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
from wonham.show.channels import Channel, channels_of
from wonham.show.labels import colours, short
from wonham.show.plot.panels import channel_height, observations, shade, state_strips, strips_height
from wonham.show.plot.picture import Picture, new_picture, state_legend, styled, whole_ticks
from wonham.show.plot.timeline import COLUMNS, Timeline, on_axis, time_ticks

MOST_CHANNELS, MOST_PATHS, MOST_STATES = 6, 100, 10_000
_LETTERS_AN_INCH = 13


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
def plot_jumps(states: Names, times: Array, path: IntArray) -> Picture:
    """Draw a path in continuous time. When its last state ends is not known, so that state is drawn only briefly."""
    x, count = on_axis(times), checked_state_count(states)
    x = np.append(x, x[-1] + ((x[-1] - x[0]) / 50 or 1.0))
    edges = np.linspace(x[0], x[-1], COLUMNS + 1)
    cuts = np.union1d(x, edges)
    cells = path[x.searchsorted(cuts[:-1], "right") - 1] * COLUMNS + edges.searchsorted(cuts[:-1], "right") - 1
    shares = np.bincount(cells, np.diff(cuts), count * COLUMNS).reshape(count, -1) / (edges[1] - edges[0])
    picture, (axes,) = stacked_axes([], max(0.7, strips_height(count)), "Jumps")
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
