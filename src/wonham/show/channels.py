"""A model's observations and residuals, one channel at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import Names, listed
from wonham.data import Data, name_list, sorted_names, takes_positions
from wonham.emissions import ChannelDescription, resolve_columns
from wonham.engine import row_scores
from wonham.errors import ModelError
from wonham.inference import Process


class Channel(NamedTuple):
    """One observed column, ready to draw."""

    name: Any
    position: int  # among the emission's channels
    described: ChannelDescription
    values: Array  # numbers with NaN for missing, or indices into `symbols` with its length for missing
    symbols: Sequence[Any] | None


def channels_of(process: Process, data: Data | None, chosen: Any, most: int) -> tuple[list[Channel], str]:
    """Return the channels `chosen` by name or number, or else the first `most`, and a note if any are left out."""
    names, emission = process.channel_names(data), process.emission.describe()
    if chosen is None:
        positions = list(range(min(most, len(names))))
    else:
        positions = [_position(one, names) for one in name_list(chosen)]
        if not 1 <= len(positions) <= most:
            raise ModelError(f"channels names {len(positions)} channels; this picture holds from 1 to {most}.")
    if data is not None and emission.columns:
        data = data.select(resolve_columns(data, emission.columns))
    channels = []
    for at in positions:
        name = names[at] if isinstance(names[at], str) else f"channel {names[at]}"
        name = "observation" if names == range(1) else name
        if process.transform and not takes_positions(process.transform):
            name = process.transform if names == range(1) else f"{process.transform} of {name}"
        channels.append(Channel(name, at, emission.channels[at], *_read(emission.channels[at], data, at)))
    return channels, f"the first {most} of {len(names):,} channels" * (chosen is None and len(names) > most)


def raw_channel(data: Data) -> list[Channel]:
    """Return the series that a transform read, such as a price, if it was one alone and the data still has it."""
    if data.raw is None or data.raw.shape[1] != 1:
        return []
    name = data.raw_columns[0] if data.raw_columns else "raw value"
    return [Channel(name, 0, ChannelDescription(), data.raw[:, 0], None)]


def _position(channel: Any, names: Sequence[Any]) -> int:
    if channel in names:
        return list(names).index(channel)
    if str(channel).isdecimal() and int(channel) < len(names):
        return int(channel)
    raise ModelError(f"There is no channel {channel!r:.60}. The channels are {listed(names)}.")


def _read(described: ChannelDescription, data: Data | None, position: int) -> tuple[Array, Sequence[Any] | None]:
    """Return a channel's values and its symbols. Where unseen symbols are allowed, those are the data's."""
    alphabet = described.alphabet
    if data is None:
        return np.empty(0), None if alphabet is None else alphabet.names
    column = data.select([data.columns[position] if data.columns else position])
    if alphabet is None:
        return column.numbers()[:, 0], None
    if described.accepts_unseen:
        seen = sorted_names(column.values[:, 0], column.levels[0])
        alphabet = Names(seen, len(seen), "symbol")
    return column.codes(alphabet), alphabet.names


def marginal(process: Process, channel: Channel, points: Sequence[Any] | Array) -> FloatArray:
    """Return the (points, states) density or probability of one channel's values, with the other channels missing."""
    rows = np.full((len(points), process.emission.channels), np.nan, float if channel.symbols is None else object)
    rows[:, channel.position] = points
    return np.exp(row_scores(*process.emission.evidence(Data(rows), True), len(process.states)))


def residual_columns(data: Data, residuals: FloatArray) -> FloatArray:
    """Return residuals as (rows, channels), in the stored order."""
    return data.in_stored_order(residuals, "residuals").reshape(data.n_rows, -1)


def autocorrelations(data: Data, values: FloatArray, lags: int) -> FloatArray:
    """Return the autocorrelation at lags 1 to `lags`, over the pairs that lie in one sequence and have both values."""
    centred = np.nan_to_num(values - np.nanmean(values), copy=False)
    sequence = np.repeat(np.arange(data.n_sequences, dtype=np.int32), data.lengths) if data.n_sequences > 1 else None
    products = [
        centred[:-lag] @ (centred[lag:] if sequence is None else centred[lag:] * (sequence[:-lag] == sequence[lag:]))
        for lag in range(1, lags + 1)
    ]
    return np.array(products) / max(centred @ centred, 1e-300)
