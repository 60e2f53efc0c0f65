"""Checks of a model against its data: each state's distribution, and the pseudo-residuals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
lazy from scipy.special import ndtr, ndtri

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.show.channels import Channel, autocorrelations, channels_of, marginal, residual_columns
from wonham.show.labels import colours, short
from wonham.show.plot.picture import (
    FAINT,
    INK,
    MUTED,
    Picture,
    named_ticks,
    new_picture,
    state_legend,
    styled,
    whole_ticks,
)
from wonham.show.plot.series import drawn_channels
from wonham.show.plot.timeline import Timeline, guide, trace

MOST_STATES = 100
_POINTS, _MOST_BINS, _MOST_BARS, _SAMPLE = 500, 80, 160, 100_000
_MOST_RESIDUAL_CHANNELS = 3
_LAGS, _QUANTILES, _FEWEST = 25, 400, 3


@styled()
def plot_densities(
    process: Process, data: Data | None, probabilities: FloatArray | None, channels: Any = None
) -> Picture:
    """Draw each state's distribution. With data, the smoothed `probabilities` give each state its weight."""
    emission, kind = process.emission, type(process.emission).__name__
    if (described := emission.describe()).reads_scores:
        raise ModelError(f"A {kind} emission has no densities to draw: its observations are log-likelihoods already.")
    conditional = ModelError(
        f"What a state of this {kind} emission emits depends on inputs, times or earlier rows, so it has no "
        "one density to draw. The residuals show how well it fits."
    )
    if emission.lookback or emission.inputs != () or emission.changes_chain:
        raise conditional
    if (count := len(process.states)) > MOST_STATES:
        raise ModelError(f"A picture of densities has room for {MOST_STATES} states, not {count:,}.")
    if data is not None and probabilities is not None and data.weights is not None:
        probabilities = probabilities * np.repeat(data.weights, data.lengths)[:, None]
    # An emission that shares counts among its channels has one panel, with a bar for each channel.
    by_channel = described.probabilities if described.channels[0].alphabet is None else None
    shown, note = ([], "") if by_channel is not None else drawn_channels(process, data, channels)
    across, down = 1 + (len(shown) > 1), max(1, -(-len(shown) // 2))
    title = "Each state's distribution" + ", and the data" * (data is not None)
    picture = new_picture(0.5 + down * (3.0 if across == 1 else 2.3), title, note)
    panels, room = [picture.add_subplot(down, across, at + 1) for at in range(max(1, len(shown)))], 8 / across
    keys: dict[str, Any] = {}
    if by_channel is not None:
        counts = None if data is None or probabilities is None else probabilities.T @ np.nan_to_num(data.numbers())
        keys |= _bars(panels[0], process.channel_names(data), lambda kept: by_channel[:, kept], counts, room)
    for axes, channel in zip(panels, shown, strict=False):
        axes.set_xlabel(short(channel.name, 40))
        try:
            keys |= (_numbers if channel.symbols is None else _symbols)(axes, process, channel, probabilities, room)
        except DataError:  # the points that were asked about come with no inputs
            raise conditional from None
    for label, key in keys.items():
        key.set_label(label)
    state_legend(picture, process.states, list(keys.values()))
    return picture


def _symbols(
    axes: Axes, process: Process, channel: Channel, probabilities: FloatArray | None, room: float
) -> dict[str, Any]:
    """Draw a channel of symbols as bars, and return the keys for the legend."""
    symbols, codes = np.array(channel.symbols, object), channel.values.astype(np.intp, copy=False)
    counts = (
        None
        if probabilities is None
        else np.array([np.bincount(codes, weights, len(symbols) + 1)[:-1] for weights in probabilities.T])
    )
    return _bars(axes, symbols, lambda kept: marginal(process, channel, symbols[kept]).T, counts, room)


def _bars(axes: Axes, names: Any, chances: Any, counts: Array | None, room: float) -> dict[str, Any]:
    """Draw a bar for each name's probability in each state, and a mark at its share of that state's `counts`.

    `chances` takes the indices of some names, and returns their (states, names) probabilities.
    """
    ranking = chances(slice(None)) if counts is None else counts
    states = len(ranking)
    most = max(2, int(min(30, _MOST_BARS / (states + 1)) * room / 8))
    kept = np.sort(np.argsort(-ranking.sum(axis=0), kind="stable")[:most])
    width, x = 0.8 / states, np.arange(len(kept))
    for state, (heights, colour) in enumerate(zip(chances(kept), colours(states), strict=True)):
        left = x - 0.4 + state * width
        axes.bar(left, heights, width, align="edge", color=colour)
        if counts is not None and counts[state].any():
            axes.hlines(counts[state, kept] / counts[state].sum(), left, left + width, color=INK, linewidth=1.5)
    named_ticks(axes, x, [names[code] for code in kept], 0.9 * room / len(kept))
    axes.set(ylabel="probability", title=f"the {most} commonest of {len(names):,}" * (len(names) > most))
    return {} if counts is None else {"share in the data": Line2D([], [], color=INK, linewidth=1.5)}


def _numbers(
    axes: Axes, process: Process, channel: Channel, probabilities: FloatArray | None, room: float
) -> dict[str, Any]:
    """Draw a channel of numbers as curves over a histogram, and return the keys for the legend."""
    values, is_count = channel.values, channel.described.is_count
    present = np.isfinite(values)
    if not present.all():
        values, probabilities = values[present], probabilities if probabilities is None else probabilities[present]
    low, high = _span(process, channel, values)
    if is_count:
        low, high = np.floor(low), np.ceil(high)
        width = np.ceil((high - low + 1) / _MOST_BINS)
        bins, x = int(np.ceil((high - low + 1) / width)), np.unique(np.linspace(low, high, _POINTS).round())
        low, high = low - 0.5, low - 0.5 + bins * width
        whole_ticks(axes.xaxis)
    else:
        bins = int(np.clip(2.5 * len(values) ** 0.4, 8, _MOST_BINS))
        width, x = (high - low) / bins, low + (np.arange(_POINTS) + 0.5) * (high - low) / _POINTS
    curves, style = marginal(process, channel, x), {"marker": "o", "markersize": 3} if len(x) <= 50 else {}
    has_zero_mass = channel.described.has_zero_mass
    keys: dict[str, Any] = {}
    shares = np.ones(len(process.states))
    if probabilities is not None and len(values) and (weights := probabilities @ shares).any():
        shares, counted = (
            np.ones(len(probabilities)) @ probabilities / weights.sum(),
            weights * (values != 0) if has_zero_mass else weights,
        )
        heights, edges = np.histogram(values.astype(np.float64, copy=False), bins, (low, high), weights=counted)
        axes.stairs(heights / weights.sum() / width, edges, fill=True, color=FAINT)
        axes.plot(x, curves @ shares, color=INK, linewidth=1.0, linestyle="--", zorder=3)
        keys = {"all states": Line2D([], [], color=INK, linewidth=1.0, linestyle="--"), "data": Patch(color=FAINT)}
    for curve, colour in zip((curves * shares).T, colours(len(shares)), strict=True):
        axes.plot(x, curve, color=colour, linewidth=1.7, **style)  # type: ignore[arg-type]
    outside = np.count_nonzero((values < low) | (values > high))
    notes = [f"{outside:,} beyond this range"] if outside else []
    if has_zero_mass:
        zeros = marginal(process, channel, [0.0])[0] @ shares
        notes.append("zeros left out" + (f": {np.mean(values == 0):.1%}, model {zeros:.1%}" if keys else ""))
    axes.set(xlim=(low, high), ylim=(0, None), ylabel="probability" if is_count else "density", title="; ".join(notes))
    return keys


def _span(process: Process, channel: Channel, values: Array) -> tuple[float, float]:
    """Return the range of the data without its far outliers, or else one that holds nearly all of each state."""
    if len(values):
        inner = np.quantile(values[:: -(-len(values) // _SAMPLE)].astype(np.float64), [0.005, 0.995])
        reach = np.ptp(inner) or np.inf
        low, high = max(float(values.min()), inner[0] - reach), min(float(values.max()), inner[1] + reach)
    elif channel.described.span:
        low, high = channel.described.span
    else:
        alone = np.eye(len(process.states))
        states = process.emission.predictive(alone, Data(np.full((len(alone), process.emission.channels), np.nan)))
        with np.errstate(all="ignore"):
            ends = states.quantiles(np.array([0.002, 0.998])).reshape(2, len(alone), -1)
        low, high = ends[0][:, channel.position].min(), ends[1][:, channel.position].max()
    margin = 0.0 if high > low else max(1.0, abs(low) * 1e-6)
    return low - margin, high + margin


@styled()
def plot_residuals(process: Process, data: Data, residuals: FloatArray, channels: Any = None) -> Picture:
    """Draw pseudo-residuals, which are independent and standard normal under the right model."""
    timeline, columns = Timeline(data), residual_columns(data, residuals)
    shown, note = channels_of(process, data, channels, _MOST_RESIDUAL_CHANNELS)
    shown = [channel for channel in shown if np.isfinite(columns[:, channel.position]).sum() >= _FEWEST]
    if not shown:
        raise DataError(f"Residual checks need a channel of numbers with at least {_FEWEST} values.")
    picture = new_picture(0.4 + 3.9 * len(shown), "Residuals, which should be independent and standard normal", note)
    grid = picture.add_gridspec(2 * len(shown), 4, height_ratios=[1, 1.3] * len(shown))
    for at, channel in enumerate(shown):
        values, along = columns[:, channel.position], picture.add_subplot(grid[2 * at, :])
        trace(along, timeline, values)
        guide(along, -1.96, 0, 1.96)
        timeline.divide(along)
        timeline.label(along)
        along.set(ylabel="residual", title=short(channel.name, 40) * (process.emission.channels > 1))
        ordered = np.sort(values[np.isfinite(values)])
        histogram, quantiles, *correlograms = (picture.add_subplot(grid[2 * at + 1, column]) for column in range(4))
        _histogram(histogram, ordered)
        _normal_quantiles(quantiles, ordered)
        lags = max(1, min(_LAGS, int(data.lengths.max()) // 3))
        for axes, series, label in zip(correlograms, (values, values**2), ("", " of squares"), strict=True):
            _correlogram(axes, autocorrelations(data, series, lags), len(ordered), label)
    return picture


def _histogram(axes: Axes, ordered: FloatArray) -> None:
    reach = max(3.5, -ordered[0], ordered[-1])
    bins, x = int(np.clip(2.5 * len(ordered) ** 0.4, 7, 60)), np.linspace(-reach, reach, 200)
    axes.stairs(*np.histogram(ordered, bins, (-reach, reach), density=True), fill=True, color=FAINT)
    axes.plot(x, np.exp(-x * x / 2) / np.sqrt(2 * np.pi), color=INK)
    axes.set(xlabel="residual", ylabel="density")


def _normal_quantiles(axes: Axes, ordered: FloatArray) -> None:
    """Draw a Q-Q plot. Many points are thinned evenly along the axis, which keeps every one in the far tails."""
    count = len(ordered)
    ranks = np.arange(min(count, _QUANTILES))
    if count > _QUANTILES:
        reach = -ndtri(0.5 / count)
        ranks = np.unique((ndtr(np.linspace(-reach, reach, _QUANTILES)) * count).astype(int))
    axes.axline((0, 0), slope=1, color=MUTED, linewidth=0.8)
    axes.plot(ndtri((ranks + 0.5) / count), ordered[ranks], "o", color=INK, markersize=2)
    axes.set(xlabel="normal quantile", ylabel="residual")


def _correlogram(axes: Axes, correlations: FloatArray, count: int, label: str) -> None:
    axes.bar(np.arange(1, len(correlations) + 1), correlations, 0.5, color=INK)
    guide(axes, -1.96 / count**0.5, 0, 1.96 / count**0.5)
    axes.set(xlabel="lag", ylabel=f"autocorrelation{label}", xlim=(0.01, len(correlations) + 0.99))
    whole_ticks(axes.xaxis)
