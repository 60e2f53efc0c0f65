"""A model's parameters, as columns with a row for each state."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array
from wonham.emissions import Categorical, Diffusion, Joint
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.parameters import Component, as_shown, shown_arguments, shown_durations
from wonham.show.channels import channel_names
from wonham.show.words import short


class Table(NamedTuple):
    title: str
    columns: list[tuple[str, Array]]


def tables_of(process: Process, most: int) -> list[Table]:
    """All that the moves leave unsaid, in at most `most` columns each."""
    tables = emission_table(process, most), _chain_table(process), _effects_table(process, most)
    return [table for table in tables if table.columns]


def emission_table(process: Process, most: int) -> Table:
    emission = process.emission
    axes = _Axes(len(process.states), channel_names(process), process.input_columns or ())
    columns = list(islice(_columns(emission, axes, most), most + 1))
    title = f"{type(emission).__name__} emission"
    if isinstance(emission, Categorical):
        title = "emission probabilities"
        if len(emission.symbols) > most:
            title += f", {most} of {len(emission.symbols):,} symbols"
    return Table(title + f", the first {most} parameters" * (len(columns) > most), columns[:most])


def _chain_table(process: Process) -> Table:
    """What this kind of chain knows about each state, apart from its moves."""
    laws = {"start": process.initial, "end": process.dynamics.end}
    columns = [(name, as_shown(law)) for name, law in laws.items() if law is not None]
    with suppress(ModelError):
        columns.append(
            ("mean stay", shown_durations(process.dynamics.expected_durations(), process.dynamics.is_continuous))
        )
    if isinstance(durations := getattr(process.dynamics, "durations", None), Component):
        columns += _columns(durations, _Axes(len(process.states), (), ()), 0, "duration")
    return Table("chain", columns)


def _effects_table(process: Process, most: int) -> Table:
    effects, names = getattr(process.dynamics, "coefficients", None), process.states.names
    if effects is None:
        return Table("", [])
    inputs = getattr(process.dynamics, "inputs", None) or process.input_columns or ()
    inputs = inputs if len(inputs) == effects.shape[2] else range(effects.shape[2])
    inputs = [short(name, 12) if isinstance(name, str) else f"input {name}" for name in inputs]
    used = np.argwhere(effects.any(axis=0))
    columns = [(f"to {short(names[to], 12)}: {inputs[at]}", effects[:, to, at]) for to, at in used[:most]]
    return Table("coefficients of the moves" + f", the first {most} of {len(used):,}" * (len(used) > most), columns)


class _Axes(NamedTuple):
    """What the axes of a parameter may stand for."""

    states: int
    channels: Sequence[Any]
    inputs: Sequence[Any]

    def labels(self, parameter: str, shape: tuple[int, ...]) -> list[Sequence[Any]]:
        """For each axis after the states."""
        meant = [self.channels] * len(shape)
        if parameter.endswith("coefficients"):
            meant[-1] = self.inputs
        elif parameter.endswith(("lags", "weights")):
            meant[0] = ()
        return [names if len(names) == size else range(size) for names, size in zip(meant, shape, strict=True)]


def _columns(part: Any, axes: _Axes, most: int, name: str = "") -> Iterator[tuple[str, Array]]:
    """Whatever a component is built from that has an entry for each state."""
    if isinstance(part, Categorical):
        likeliest = np.sort(np.argsort(-part.probabilities.max(axis=0), kind="stable")[:most])
        for code in likeliest:
            yield f"{name and f'{name} = '}{short(part.symbols[code])}", as_shown(part.probabilities[:, code])
    elif isinstance(part, Joint):
        for key, own in part.parts.items():
            columns = key if isinstance(key, tuple) else [key]
            label = f"{name} {short(key) * (len(columns) == 1)}".strip()
            yield from _columns(own, axes._replace(channels=columns), most, label)
    elif isinstance(part, Diffusion):  # its noise may be common to the states
        full = dict(zip(("drift", "noise"), np.broadcast_arrays(part.drift, part.noise), strict=True))
        yield from _columns(full, axes, most, name)
    elif isinstance(part, Component | Mapping):
        axes = axes._replace(inputs=getattr(part, "inputs", None) or axes.inputs)
        for key, own in (shown_arguments(part) if isinstance(part, Component) else part).items():
            yield from _columns(own, axes, most, name if key in ("emission", "components") else f"{name} {key}".strip())
    elif isinstance(part, list | tuple):
        for at, child in enumerate(item for item in part if isinstance(item, Component)):
            yield from _columns(child, axes, most, f"{name} [{at}]".strip())
    elif isinstance(part, np.ndarray) and part.shape[:1] == (axes.states,):
        labels = axes.labels(name, part.shape[1:]) if part.ndim > 1 else []
        for index in np.ndindex(part.shape[1:]):
            entry = ", ".join(short(names[at], 12) for at, names in zip(index, labels, strict=True))
            yield name + f"[{entry}]" * (part[0].size > 1 or name.endswith("coefficients")), part[:, *index]
