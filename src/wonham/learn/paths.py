"""Parameters by path, as in `fixed=["initial", "transition[0, 1]", "emission.std"]`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from wonham.arrays import Array, IntArray
from wonham.errors import ModelError
from wonham.names import Names
from wonham.parameters.constraints import FIXED
from wonham.parameters.domains import COVARIANCE, LAW, Moves, Parameter
from wonham.text.schema import suggestion

_PATH = re.compile(r"\s*(?P<name>.+?)\s*(?:\[(?P<index>[^\[\]]*)\])?\s*")
_SLICE = re.compile(r"(-?\d*):(-?\d*)")


def public_parts(parameters: Mapping[str, Parameter]) -> dict[str, tuple[str, Any]]:
    """For each path that users know, the parameter that holds it and its index there."""
    return {
        path: (key, index)
        for key, parameter in parameters.items()
        for path, index in (parameter.parts or {key: ...}).items()
    }


def select(path: str, parameters: Mapping[str, Parameter], states: Names) -> list[tuple[str, IntArray]]:
    """The parameters that a path names, each with the flat positions of the entries meant, states first."""
    parts = public_parts(parameters)
    match = _PATH.fullmatch(path) if isinstance(path, str) else None
    name, index = (path, None) if match is None or path in parts else match.group("name", "index")
    found = [
        known
        for known, (key, _) in parts.items()
        if known == name or ((index is None or parameters[key].moves) and known.startswith(f"{name}."))
    ]
    if not found:
        raise ModelError(f"The model has no parameter {name!r} to fit.{suggestion(str(name), parts)}")
    selected = []
    for key, part in map(parts.__getitem__, found):
        shape = parameters[key].values.shape
        positions = np.arange(np.prod(shape)).reshape(shape)[part]
        if index is not None:
            try:
                if moves := parameters[key].moves:
                    positions = positions[_among(moves, _index(index, states, 2), len(states), positions.ndim)]
                else:
                    positions = positions[_index(index, states, 1 + parameters[key].between_states)]
            except (IndexError, ValueError):
                raise ModelError(
                    f"{path!r} is not an entry of {name}, whose shape is {positions.shape}. "
                    f"An index is a number from 0, a range such as 0:2, or a state's name ({states.describe()})."
                ) from None
        selected.append((key, positions))
    if parameters[key].moves and not (selected := [pair for pair in selected if pair[1].size]):
        raise ModelError(f"{path!r} names none of the chain's moves. Its zeros stay zero in any case.")
    return selected


def _among(moves: Moves, slices: tuple[slice, ...], states: int, axes: int) -> Array:
    """Which packed entries an index of the whole matrix names; with one axis, which end probabilities."""
    if len(slices) > axes:
        raise IndexError
    sources, targets, *_ = (np.arange(states)[part] for part in (*slices, slice(None)))
    rows = np.isin(moves.sources, sources)
    return rows if axes == 1 else rows[:, None] & np.isin(moves.targets, targets)


def whole_index(parameter: Parameter, path: str, index: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    """The path and the index that users know an entry by, which for a sparse matrix are not those it is packed at."""
    if not (moves := parameter.moves):
        return path, index
    target = [int(moves.targets[index])] if len(index) > 1 else []
    return path.partition(".")[0], (int(moves.sources[index[0]]), *target)


def _index(text: str, states: Names, state_axes: int) -> tuple[slice, ...]:
    """Slices alone, so that every axis is kept."""
    slices = []
    for axis, item in enumerate(part.strip() for part in text.split(",")):
        if bounds := _SLICE.fullmatch(item):
            slices.append(slice(*(int(bound) if bound else None for bound in bounds.groups())))
            continue
        named = states.find(item.strip("'\"")) if axis < state_axes and not item.lstrip("-").isdigit() else None
        position = int(item) if named is None else named
        slices.append(slice(position, position + 1 or None))
    return tuple(slices)


def as_paths(paths: str | Iterable[str]) -> list[str]:
    return list(paths) if np.iterable(paths) and not isinstance(paths, str) else [paths]


def groups_of(
    parameters: Mapping[str, Parameter], states: Names, fixed: Iterable[str], shared: Iterable[str]
) -> dict[str, IntArray]:
    """For each parameter, an array in which entries that are shared have one number, and fixed ones FIXED."""
    groups = {key: np.arange(parameter.values.size) for key, parameter in parameters.items()}
    for path in shared:
        for key, positions in _checked(path, parameters, states, whole_laws=True):
            for numbers in groups[key][positions].reshape(len(positions), -1).T:
                groups[key][np.isin(groups[key], numbers) if "[" in path else numbers] = numbers.min()
    for path in fixed:
        for key, positions in _checked(path, parameters, states, whole_laws=False):
            groups[key][np.isin(groups[key], groups[key][positions])] = FIXED
    return {key: numbers.reshape(parameters[key].values.shape) for key, numbers in groups.items()}


def _checked(
    path: str, parameters: Mapping[str, Parameter], states: Names, whole_laws: bool
) -> list[tuple[str, IntArray]]:
    selected = select(path, parameters, states)
    for key, positions in selected:
        values, domain = parameters[key][:2]
        if not positions.size:
            raise ModelError(f"{path!r} is not an entry of {key}, whose shape is {values.shape}.")
        if domain is COVARIANCE and positions.shape[-2:] != values.shape[-2:]:
            raise ModelError(f"{path!r} is a part of a covariance matrix; name whole matrices.")
        if whole_laws and parameters[key].moves:
            raise ModelError(f"{path!r} is sparse, so each state has moves of its own, which states cannot share.")
        if domain is LAW and whole_laws and (positions.ndim < 2 or positions.shape[-1] != values.shape[-1]):
            raise ModelError(f"{path!r} is a part of a set of probabilities that sum to 1; states share whole rows.")
    return selected
