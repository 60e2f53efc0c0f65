"""A model as labelled arrows and as tables with a row for each state, from what its chain and emission describe."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from wonham.chains import ChainDescription
from wonham.common.arrays import Array, FloatArray
from wonham.emissions import Emission
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.parameters import as_shown, shown_arguments, shown_durations
from wonham.show.labels import colours, number, short

SILENT = "#8c8c8c"


class Arrow(NamedTuple):
    """One move of a state diagram."""

    source: int
    target: int
    strength: float  # from 0 to 1
    label: str


class StateTable(NamedTuple):
    """Named columns, each with an entry for every state."""

    title: str
    columns: list[tuple[str, Any]]


def arrows(chain: ChainDescription) -> list[Arrow]:
    """Return an arrow for each move, labelled with its weight for each action or with the range of its weights."""

    def label(weights: FloatArray) -> str:
        if chain.actions:
            pairs = zip(chain.actions, weights, strict=True)
            return "\n".join(f"{short(action, 12)}: {number(weight)}" for action, weight in pairs if weight)
        return " to ".join(dict.fromkeys(map(number, weights)))

    strengths = np.full(len(chain.sources), 0.2)
    if chain.weights.size:
        strengths = chain.weights.mean(axis=1) / max(chain.weights.max(), 1e-300)
    labels = map(label, chain.weights)
    return list(map(Arrow, chain.sources.tolist(), chain.targets.tolist(), strengths.tolist(), labels))


def node_colours(states: int, chain: ChainDescription) -> list[str]:
    """Return the states' colours, and then grey for each silent node."""
    return [*colours(states), *[SILENT] * len(chain.silent)]


def state_tables(process: Process, chain: ChainDescription, most: int) -> list[StateTable]:
    """Return all that the arrows leave unsaid, in tables of at most `most` columns."""
    tables = emission_table(process, most), _chain_table(process, chain), _coefficients_table(process, chain, most)
    return [table for table in tables if table.columns]


def emission_table(process: Process, most: int) -> StateTable:
    """Return the emission's first `most` parameters, or the probabilities of its likeliest symbols."""
    emission = process.emission
    axes = _AxisNames(len(process.states), process.channel_names(), process.input_columns or ())
    columns = list(islice(_columns(emission, axes, most), most + 1))
    title = f"{type(emission.public).__name__} emission"
    if symbols := emission.describe().symbols:
        title = "emission probabilities" + f", {most} of {len(symbols):,} symbols" * (len(symbols) > most)
    return StateTable(title + f", the first {most} parameters" * (len(columns) > most), columns[:most])


def _chain_table(process: Process, chain: ChainDescription) -> StateTable:
    """Return each state's probabilities of starting and of ending, and how long it lasts."""
    dynamics = process.dynamics
    ends = {"start": process.initial, "end": dynamics.end}
    columns = [(name, as_shown(probabilities)) for name, probabilities in ends.items() if probabilities is not None]
    with suppress(ModelError):  # not every chain has durations that stay the same
        columns.append(("mean stay", shown_durations(dynamics.expected_durations(), dynamics.is_continuous)))
    if isinstance(chain.durations, Emission):
        columns += _columns(chain.durations, _AxisNames(len(process.states), (), ()), 0, "duration")
    return StateTable("chain", columns)


def _coefficients_table(process: Process, chain: ChainDescription, most: int) -> StateTable:
    """Return the effect of each input on the move to each state, where it is not zero from every state."""
    if (effects := chain.coefficients) is None:
        return StateTable("", [])
    names, inputs = process.states.names, chain.inputs or process.input_columns or ()
    inputs = inputs if len(inputs) == effects.shape[2] else range(effects.shape[2])
    inputs = [short(name, 12) if isinstance(name, str) else f"input {name}" for name in inputs]
    used = np.argwhere(effects.any(axis=0))
    columns = [(f"to {short(names[to], 12)}: {inputs[at]}", effects[:, to, at]) for to, at in used[:most]]
    title = "coefficients of the moves" + f", the first {most} of {len(used):,}" * (len(used) > most)
    return StateTable(title, columns)


class _AxisNames(NamedTuple):
    """What the axes of a parameter may stand for."""

    n_states: int
    channels: Sequence[Any]
    inputs: Sequence[Any]

    def labels(self, parameter: str, shape: tuple[int, ...]) -> list[Sequence[Any]]:
        """Return the names along each axis after that of the states, or numbers where there are none."""
        meant = [self.channels] * len(shape)
        if parameter.endswith("coefficients"):
            meant[-1] = self.inputs
        elif parameter.endswith(("lags", "weights")):
            meant[0] = ()
        return [names if len(names) == size else range(size) for names, size in zip(meant, shape, strict=True)]


def _columns(value: Any, axes: _AxisNames, most: int, name: str = "") -> Iterator[tuple[str, Array]]:
    """Yield a named column for everything in an emission or its arguments that has an entry for each state."""
    if isinstance(value, Emission):
        yield from _emission_columns(value, axes, most, name)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _columns(
                item, axes, most, name if key in ("emission", "components") else f"{name} {key}".strip()
            )
    elif isinstance(value, list | tuple):
        for at, child in enumerate(item for item in value if isinstance(item, Emission)):
            yield from _columns(child, axes, most, f"{name} [{at}]".strip())
    elif isinstance(value, np.ndarray) and value.shape[:1] == (axes.n_states,):
        labels = axes.labels(name, value.shape[1:]) if value.ndim > 1 else []
        for index in np.ndindex(value.shape[1:]):
            entry = ", ".join(short(names[at], 12) for at, names in zip(index, labels, strict=True))
            yield name + f"[{entry}]" * (value[0].size > 1 or name.endswith("coefficients")), value[:, *index]


def _emission_columns(emission: Emission, axes: _AxisNames, most: int, name: str) -> Iterator[tuple[str, Array]]:
    described = emission.describe()
    if (symbols := described.symbols) and (probabilities := described.probabilities) is not None:
        for code in np.sort(np.argsort(-probabilities.max(axis=0), kind="stable")[:most]):
            yield f"{name and f'{name} = '}{short(symbols[code])}", as_shown(probabilities[:, code])
    elif described.parts:
        for key, part in described.parts.items():
            channels = key if isinstance(key, tuple) else [key]
            label = f"{name} {short(key) * (len(channels) == 1)}".strip()
            yield from _emission_columns(part, axes._replace(channels=channels), most, label)
    else:
        axes = axes._replace(inputs=emission.inputs or axes.inputs)
        yield from _columns(described.parameters or shown_arguments(emission), axes, most, name)
