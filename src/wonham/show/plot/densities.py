"""Each state's distribution, over the data that it is meant to explain."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data
from wonham.emissions import Multinomial, Scores, VonMises, ZeroInflated
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.parameters import COUNT
from wonham.show.channels import Channel, channel_names, marginal
from wonham.show.palette import colours
from wonham.show.plot.picture import FAINT, INK, Picture, blank, named_ticks, state_legend, styled, whole_ticks
from wonham.show.plot.series import drawn_channels
from wonham.show.words import short

MOST_STATES = 100
_POINTS, _MOST_BINS, _MOST_BARS, _SAMPLE = 500, 80, 160, 100_000


@styled()
def densities(process: Process, data: Data | None, laws: FloatArray | None, channels: Any = None) -> Picture:
    """With data, `laws` are its smoothed probabilities, and weigh each state by its share of the rows."""
    emission, kind = process.emission, type(process.emission).__name__
    if isinstance(emission, Scores):
        raise ModelError("A Scores emission has no densities to draw: its observations are log-likelihoods already.")
    conditional = ModelError(
        f"What a state of this {kind} emission emits depends on inputs, times or earlier rows, so it has no "
        "one density to draw. The residuals show how well it fits."
    )
    if emission.lookback or emission.inputs != () or emission.changes_chain:
        raise conditional
    if (count := len(process.states)) > MOST_STATES:
        raise ModelError(f"A picture of densities has room for {MOST_STATES} states, not {count:,}.")
    if data is not None and laws is not None and data.weights is not None:
        laws = laws * np.repeat(data.weights, data.lengths)[:, None]
    shown, note = ([], "") if isinstance(emission, Multinomial) else drawn_channels(process, data, channels)
    across, down = 1 + (len(shown) > 1), max(1, -(-len(shown) // 2))
    title = "Each state's distribution" + ", and the data" * (data is not None)
    picture = blank(0.5 + down * (3.0 if across == 1 else 2.3), title, note)
    panels, room = [picture.add_subplot(down, across, at + 1) for at in range(max(1, len(shown)))], 8 / across
    keys: dict[str, Any] = {}
    if isinstance(emission, Multinomial):
        counts = None if data is None or laws is None else laws.T @ np.nan_to_num(data.numbers())
        keys |= _bars(
            panels[0], channel_names(process, data), lambda kept: emission.probabilities[:, kept], counts, room
        )
    for axes, channel in zip(panels, shown, strict=False):
        axes.set_xlabel(short(channel.name, 40))
        try:
            keys |= (_numbers if channel.symbols is None else _symbols)(axes, process, channel, laws, room)
        except DataError:  # the points that were asked about come with no inputs
            raise conditional from None
    for label, key in keys.items():
        key.set_label(label)
    state_legend(picture, process.states, list(keys.values()))
    return picture


def _symbols(axes: Axes, process: Process, channel: Channel, laws: FloatArray | None, room: float) -> dict[str, Any]:
    symbols, codes = np.array(channel.symbols, object), channel.values.astype(np.intp, copy=False)
    counts = None if laws is None else np.array([np.bincount(codes, law, len(symbols) + 1)[:-1] for law in laws.T])
    return _bars(axes, symbols, lambda kept: marginal(process, channel, symbols[kept]).T, counts, room)


def _bars(axes: Axes, names: Any, chances: Any, counts: Array | None, room: float) -> dict[str, Any]:
    """For each name, a bar for its probability in each state, and a mark at its share of that state's `counts`."""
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


def _numbers(axes: Axes, process: Process, channel: Channel, laws: FloatArray | None, room: float) -> dict[str, Any]:
    values, is_count = channel.values, getattr(channel.family, "support", None) is COUNT
    present = np.isfinite(values)
    if not present.all():
        values, laws = values[present], laws if laws is None else laws[present]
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
    atoms = isinstance(channel.family, ZeroInflated) and not is_count
    keys: dict[str, Any] = {}
    shares = np.ones(len(process.states))
    if laws is not None and len(values) and (weights := laws @ shares).any():
        shares, counted = np.ones(len(laws)) @ laws / weights.sum(), weights * (values != 0) if atoms else weights
        heights, edges = np.histogram(values.astype(np.float64, copy=False), bins, (low, high), weights=counted)
        axes.stairs(heights / weights.sum() / width, edges, fill=True, color=FAINT)
        axes.plot(x, curves @ shares, color=INK, linewidth=1.0, linestyle="--", zorder=3)
        keys = {"all states": Line2D([], [], color=INK, linewidth=1.0, linestyle="--"), "data": Patch(color=FAINT)}
    for curve, colour in zip((curves * shares).T, colours(len(shares)), strict=True):
        axes.plot(x, curve, color=colour, linewidth=1.7, **style)  # type: ignore[arg-type]
    outside = np.count_nonzero((values < low) | (values > high))
    notes = [f"{outside:,} beyond this range"] if outside else []
    if atoms:
        zeros = marginal(process, channel, [0.0])[0] @ shares
        notes.append("zeros left out" + (f": {np.mean(values == 0):.1%}, model {zeros:.1%}" if keys else ""))
    axes.set(xlim=(low, high), ylim=(0, None), ylabel="probability" if is_count else "density", title="; ".join(notes))
    return keys


def _span(process: Process, channel: Channel, values: Array) -> tuple[float, float]:
    """That of the data without its far outliers, or else the one that holds nearly all of each state."""
    if len(values):
        inner = np.quantile(values[:: -(-len(values) // _SAMPLE)].astype(np.float64), [0.005, 0.995])
        reach = np.ptp(inner) or np.inf
        low, high = max(float(values.min()), inner[0] - reach), min(float(values.max()), inner[1] + reach)
    elif isinstance(channel.family, VonMises):
        low, high = -np.pi, np.pi
    else:
        alone = np.eye(len(process.states))
        ends = [process.emission.quantiles(alone, level).reshape(len(alone), -1) for level in (0.002, 0.998)]
        low, high = ends[0][:, channel.place].min(), ends[1][:, channel.place].max()
    margin = 0.0 if high > low else max(1.0, abs(low) * 1e-6)
    return low - margin, high + margin
