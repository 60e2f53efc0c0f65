"""A model's observations, one channel at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import Names, listed
from wonham.data import Data, name_list, sorted_names
from wonham.emissions import Categorical, Emission, Joint, Mixture, found_columns
from wonham.engine import row_scores
from wonham.errors import ModelError
from wonham.inference import Process


class Channel(NamedTuple):
    name: Any
    place: int  # among the emission's channels
    family: Any  # the emission that observes it
    values: Array  # numbers with NaN for missing, or indices into `symbols` with its length for missing
    symbols: Sequence[Any] | None


def families_of(emission: Emission) -> list[Emission]:
    """For each channel, the emission inside any combinators that observes it."""
    if isinstance(emission, Mixture):
        return families_of(emission.components[0])
    if not isinstance(emission, Joint):
        return [emission] * emission.channels
    by_column = {
        column: family
        for key, part in emission.parts.items()
        for column, family in zip(key if isinstance(key, tuple) else [key], families_of(part), strict=True)
    }
    return [by_column[column] for column in emission.columns]


def channel_names(process: Process, data: Data | None = None) -> Sequence[Any]:
    count = process.emission.channels
    known = getattr(process.emission, "columns", None), process.columns, data and data.columns
    return next((names for names in known if names and len(names) == count), range(count))


def channels_of(process: Process, data: Data | None, chosen: Any, most: int) -> tuple[list[Channel], str]:
    """Those `chosen` by name or number, or else the first few and a note that says so."""
    names, families = channel_names(process, data), families_of(process.emission)
    if chosen is None:
        places = list(range(min(most, len(names))))
    else:
        places = [_place(one, names) for one in name_list(chosen)]
        if not 1 <= len(places) <= most:
            raise ModelError(f"channels names {len(places)} channels; this picture holds from 1 to {most}.")
    if data is not None and (columns := getattr(process.emission, "columns", None)):
        data = data.select(found_columns(data, columns))
    channels = []
    for place in places:
        name = names[place] if isinstance(names[place], str) else f"channel {names[place]}"
        name = "observation" if names == range(1) else name
        channels.append(Channel(name, place, families[place], *_read(families[place], data, place)))
    return channels, f"the first {most} of {len(names):,} channels" * (chosen is None and len(names) > most)


def _place(channel: Any, names: Sequence[Any]) -> int:
    if channel in names:
        return list(names).index(channel)
    if str(channel).isdecimal() and int(channel) < len(names):
        return int(channel)
    raise ModelError(f"There is no channel {channel!r:.60}. The channels are {listed(names)}.")


def _read(family: Emission, data: Data | None, place: int) -> tuple[Array, Sequence[Any] | None]:
    if data is None:
        return np.empty(0), getattr(family, "symbols", None)
    own = data.select([data.columns[place] if data.columns else place])
    if not isinstance(family, Categorical):
        return own.numbers()[:, 0], None
    if not family.unseen:
        return own.codes(family.alphabet), family.symbols
    seen = sorted_names(own.values[:, 0], own.levels[0])
    return own.codes(Names(seen, len(seen), "symbol")), seen


def marginal(process: Process, channel: Channel, points: Sequence[Any] | Array) -> FloatArray:
    """The (points, states) density or probability of one channel's values, with the other channels missing."""
    rows = np.full((len(points), process.emission.channels), np.nan, float if channel.symbols is None else object)
    rows[:, channel.place] = points
    return np.exp(row_scores(*process.emission.evidence(Data(rows), True), len(process.states)))
