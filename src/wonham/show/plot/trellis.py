"""The trellis: a node for each step and state, and a path through them."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from wonham.common.arrays import FloatArray, IntArray
from wonham.data import Data
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.show.channels import Channel
from wonham.show.moves import possible_steps
from wonham.show.palette import colours, tint
from wonham.show.plot.picture import FAINT, INK, Picture, blank, styled, text_width
from wonham.show.plot.series import drawn_channels
from wonham.show.plot.timeline import spelt_locally, times_of, window, zone_of
from wonham.show.words import number, short

MOST_STEPS, MOST_STATES = 24, 24
_CHANNELS_SHOWN = 3
_NODE = 23  # points across


def holds(process: Process, data: Data) -> bool:
    return data.n_rows <= MOST_STEPS and len(process.states) <= MOST_STATES


@styled()
def trellis(
    process: Process, data: Data, path: IntArray, laws: FloatArray, rows: slice | None = None, channels: Any = None
) -> Picture:
    """Each node holds its probability given all the data."""
    if (count := len(process.states)) > MOST_STATES:
        raise ModelError(f"A trellis has room for {MOST_STATES} states, not {count:,}. Draw the series instead.")
    asked = window(data, rows)
    sequence = int(data.offsets.searchsorted(asked.start, "right")) - 1
    first, after = data.offsets[sequence : sequence + 2].tolist()
    span = slice(asked.start, min(asked.stop, asked.start + MOST_STEPS, after))
    x = np.arange(span.start, span.stop) - first + 1
    notes = [
        f"sequence {short(data.keys[sequence] if data.keys else sequence)}" * (data.n_sequences > 1),
        f"steps {x[0]:,} to {x[-1]:,} of {after - first:,}" * (len(x) < after - first),
    ]
    shown = drawn_channels(process, data, channels)[0][:_CHANNELS_SHOWN]
    seen = [", ".join(_seen(channel, row) for channel in shown) for row in range(span.start, span.stop)]
    times = times_of(data)
    steps = [f"{step:,}" for step in x]
    if times is not None:
        steps = [short(time, 22) for time in spelt_locally(times[span], zone_of(data))]
    names = [short(name, 20) for name in process.states.names]

    pitch = min(1.2, max(0.48, 8 / len(x)))
    upright = [max(map(text_width, labels)) * (max(map(text_width, labels)) > pitch - 0.06) for labels in (seen, steps)]
    width = max(6.0, pitch * len(x) + max(map(text_width, names)) + 0.3)
    title = "The path, and each state's probability given all the data"
    picture = blank(count * (0.7 if count <= 4 else 0.45) + 1.2 + sum(upright), title, *notes, width=width)
    axes = picture.subplots()
    pairs = np.argwhere(possible_steps(process.dynamics))
    links = [[(step, i), (step + 1, j)] for step in x[:-1] for i, j in pairs]
    axes.add_collection(LineCollection(links, color=FAINT, linewidth=0.6 if count <= 4 else 0.35, zorder=1))
    axes.plot(x, path[span], color=INK, linewidth=2.2, zorder=2)
    for state, colour in enumerate(colours(count)):
        law, on_path = laws[span, state], path[span] == state
        fills, rims = [tint(colour, 0.6 * share) for share in law], [INK if on else colour for on in on_path]
        axes.scatter(x, [state] * len(x), _NODE**2, fills, edgecolors=rims, linewidths=0.9 + 1.1 * on_path, zorder=3)
        for step, share in zip(x, law, strict=True):
            axes.text(step, state, f"{share:.2f}", ha="center", va="center_baseline", size=7, zorder=4)
    axes.set(xlim=(x[0] - 0.5, x[-1] + 0.5), ylim=(count - 0.5, -0.5), xlabel="step" if times is None else "")
    axes.set_yticks(range(count), names)
    axes.set_xticks(x, steps, rotation=90 * bool(upright[1]))
    above = axes.secondary_xaxis("top", functions=(np.positive, np.positive))
    above.set_xticks(x, seen, rotation=90 * bool(upright[0]))
    for own in (axes, above):
        own.tick_params(length=0)
        own.spines[:].set_visible(False)
    return picture


def _seen(channel: Channel, row: int) -> str:
    value = channel.values[row]
    if channel.symbols is None:
        return "?" if value != value else number(float(value))
    return short(channel.symbols[int(value)], 16) if value < len(channel.symbols) else "?"
