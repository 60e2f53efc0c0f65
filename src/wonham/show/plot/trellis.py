"""The trellis: a node for each step and state, and a path through them."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from wonham.chains import Dynamics
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.show.channels import Channel
from wonham.show.labels import colours, number, short, tint
from wonham.show.plot.picture import FAINT, INK, Picture, new_picture, styled, text_width
from wonham.show.plot.series import drawn_channels
from wonham.show.plot.timeline import chosen_rows, spelt_locally, zone_of

MOST_STEPS, MOST_STATES = 24, 24
_CHANNELS_SHOWN = 3
_NODE = 23  # points across


def fits_trellis(process: Process, data: Data) -> bool:
    """Say whether a trellis has room for all the steps and states."""
    return data.n_rows <= MOST_STEPS and len(process.states) <= MOST_STATES


@styled()
def plot_trellis(
    process: Process,
    data: Data,
    path: IntArray,
    probabilities: FloatArray,
    rows: slice | None = None,
    channels: Any = None,
) -> Picture:
    """Draw a node for each step and state, holding its smoothed probability, and the path through them."""
    if (count := len(process.states)) > MOST_STATES:
        raise ModelError(f"A trellis has room for {MOST_STATES} states, not {count:,}. Draw the series instead.")
    asked = chosen_rows(data, rows)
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
    times = data.times
    steps = [f"{step:,}" for step in x]
    if times is not None:
        steps = [short(time, 22) for time in spelt_locally(times[span], zone_of(data))]
    names = [short(name, 20) for name in process.states.names]

    pitch = min(1.2, max(0.48, 8 / len(x)))
    upright = [max(map(text_width, labels)) * (max(map(text_width, labels)) > pitch - 0.06) for labels in (seen, steps)]
    width = max(6.0, pitch * len(x) + max(map(text_width, names)) + 0.3)
    title = "The path, and each state's probability given all the data"
    picture = new_picture(count * (0.7 if count <= 4 else 0.45) + 1.2 + sum(upright), title, *notes, width=width)
    axes = picture.subplots()
    pairs = np.argwhere(_possible_steps(process.dynamics))
    links = [[(step, i), (step + 1, j)] for step in x[:-1] for i, j in pairs]
    axes.add_collection(LineCollection(links, color=FAINT, linewidth=0.6 if count <= 4 else 0.35, zorder=1))
    axes.plot(x, path[span], color=INK, linewidth=2.2, zorder=2)
    for state, colour in enumerate(colours(count)):
        shares, on_path = probabilities[span, state], path[span] == state
        fills, rims = [tint(colour, 0.6 * share) for share in shares], [INK if on else colour for on in on_path]
        axes.scatter(x, [state] * len(x), _NODE**2, fills, edgecolors=rims, linewidths=0.9 + 1.1 * on_path, zorder=3)
        for step, share in zip(x, shares, strict=True):
            axes.text(step, state, f"{share:.2f}", ha="center", va="center_baseline", size=7, zorder=4)
    axes.set(xlim=(x[0] - 0.5, x[-1] + 0.5), ylim=(count - 0.5, -0.5), xlabel="step" if times is None else "")
    axes.set_yticks(range(count), names)
    axes.set_xticks(x, steps, rotation=90 * bool(upright[1]))
    above = axes.secondary_xaxis("top", functions=(np.positive, np.positive))
    above.set_xticks(x, seen, rotation=90 * bool(upright[0]))
    for side in (axes, above):
        side.tick_params(length=0)
        side.spines[:].set_visible(False)
    return picture


def _possible_steps(dynamics: Dynamics) -> Array:
    """Return, as (from, to), whether one state can follow another in the next row."""
    chain, count = dynamics.describe(), dynamics.n_states
    possible = np.eye(count + len(chain.silent), dtype=bool) & chain.may_stay
    possible[chain.sources, chain.targets] = True
    for node in range(count, len(possible)):  # a step may pass through silent nodes
        possible[possible[:, node]] |= possible[node]
    possible = possible[:count, :count]
    # In continuous time any number of jumps may fall between two rows.
    return np.linalg.matrix_power(possible, count) if dynamics.is_continuous else possible


def _seen(channel: Channel, row: int) -> str:
    value = channel.values[row]
    if channel.symbols is None:
        return "?" if value != value else number(float(value))
    return short(channel.symbols[int(value)], 16) if value < len(channel.symbols) else "?"
