"""The names of a model's parameters and of their entries, such as "emission.std" and "transition[calm, wild]".

Typed paths and printed labels both come from `Paths`, so a label that is typed back means the same entry.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import Names, listed
from wonham.common.schema import suggestion
from wonham.errors import ModelError
from wonham.parameters.domains import COVARIANCE, Moves, Parameter

_ITEM = re.compile(r"""\s*('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,]*?)\s*(?:,|$)""", re.DOTALL)
_RANGE = re.compile(r"(#?-?\d*):(#?-?\d*)")
_WHOLE = re.compile(r"-?\d+")
_NEEDS_QUOTES = re.compile(r"""^$|^[\s'"]|\s$|,|^-?\d*:-?\d*$""")
_DERIVED_FROM = {"hazard_ratio": "transition.coefficients"}  # entry by entry, so with the same axes
_CHANNEL_AXES = {"lags": (2, 3), "weights": ()}  # where they do not come straight after the states


class Selection(NamedTuple):
    """The entries of one parameter that a path names."""

    key: str
    positions: IntArray  # in the flattened parameter, with an axis for each of its own
    shape: tuple[int, ...]  # as the user sees them, which for a sparse matrix includes its zeros
    places: tuple[IntArray, ...] | None = None  # for a sparse matrix, where each position lies in that shape

    def taken(self, whole: FloatArray) -> FloatArray:
        """From an array of `shape`, the value for each position."""
        return whole if self.places is None else whole[self.places]


def shaped(values: FloatArray, shape: tuple[int, ...], name: str) -> FloatArray:
    """Values for a selection, which may leave out its axes of length 1 or be common to many entries."""
    if values.squeeze().shape == tuple(size for size in shape if size != 1):
        return values.reshape(shape)
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise ModelError(f"{name} has shape {values.shape}, not {shape}.") from None


class Paths:
    """`parts` has, for each path that users know, the key of the parameter that holds it and its index there."""

    def __init__(
        self, parameters: Mapping[str, Parameter], states: Names, channels: Mapping[str, Sequence[Any]] | None = None
    ) -> None:
        """`channels` has the names of the columns that the parameters below some paths describe."""
        self.parameters, self.states, self._channels = parameters, states, channels or {}
        self.parts: dict[str, tuple[str, Any]] = {
            path: (key, index)
            for key, parameter in parameters.items()
            for path, index in (parameter.parts or {key: ...}).items()
        }

    def select(self, path: str, may_be_empty: bool = False) -> list[Selection]:
        """What a path names. One that stops at a dot, such as "emission", names every parameter below it."""
        name, index = self._split(path)
        found = [
            known
            for known, (key, _) in self.parts.items()
            if known == name or ((index is None or self.parameters[key].moves) and known.startswith(f"{name}."))
        ]
        if not found:
            raise ModelError(f"The model has no parameter {name!r:.60} to fit.{suggestion(name, self.parts)}")
        selected = [self._selection(known, index, path) for known in found]
        if may_be_empty or (selected := [one for one in selected if one.positions.size]):
            return selected
        raise ModelError(f"{path!r} names none of the chain's moves. Its zeros stay zero in any case.")

    def _split(self, path: Any) -> tuple[str, str | None]:
        """The name and the index. A name may itself hold brackets, as a column's can."""
        if not isinstance(path, str):
            raise ModelError(f"The model has no parameter {path!r:.60}. A path is text, such as 'emission.std'.")
        if (text := path.strip()) in self.parts or not text.endswith("]") or "[" not in text:
            return text, None
        known = [name for name in self.parts if text.startswith(name) and text[len(name) :].lstrip().startswith("[")]
        name = max(known, key=len, default=text.partition("[")[0].rstrip())
        return name, text[len(name) :].strip()[1:-1]

    def _selection(self, name: str, index: str | None, path: str) -> Selection:
        key, part = self.parts[name]
        parameter = self.parameters[key]
        positions = np.arange(parameter.values.size).reshape(parameter.values.shape)[part]
        axes = self._axes(name, positions.ndim)
        shape = tuple(map(len, axes)) if parameter.moves else positions.shape
        try:
            slices = _slices(index, axes, shape)
        except ValueError:
            names = f" or a name ({listed(next(filter(None, axes)))})" if any(axes) else ""
            raise ModelError(
                f"{path!r} is not an entry of {name}, whose shape is {shape}. An index is a range such as 0:2, "
                f"a number from 0{names}. Where the names are whole numbers, a number means the name, and #0 the first."
            ) from None
        if parameter.moves:
            return _among_moves(key, positions, parameter.moves, slices, shape[0])
        return Selection(key, positions[slices], positions[slices].shape)

    def source_of(self, path: str) -> str:
        """The parameter whose entries a derived array has, or else the path itself."""
        return _DERIVED_FROM.get(path, path)

    def _axes(self, path: str, count: int) -> list[Sequence[Any]]:
        """The names along each axis, which are empty where entries go by their positions."""
        axes: list[Sequence[Any]] = [()] * count
        path = self.source_of(path)
        states, parameter = self.states.names, self.parameters[self.parts[path][0]] if path in self.parts else None
        if parameter is None:  # what is derived from the chain runs over its states
            return [states] * count
        if parameter.moves:
            return [parameter.moves.nodes or states] * count
        if len(parameter.values) == len(states) and parameter.is_by_state:  # and not common to them all
            axes[0] = states
        if count > 1 and (parameter.between_states or parameter.labels):
            axes[1] = states if parameter.between_states else ()
            if parameter.domain is COVARIANCE:
                axes[1] = parameter.labels or ()
            axes[-1] = parameter.labels or axes[-1]
        below = max((start for start in self._channels if path.startswith(f"{start}.")), key=len, default=None)
        if below and not all(_WHOLE.fullmatch(str(name)) for name in self._channels[below]):
            names, shape = self._channels[below], parameter.values[self.parts[path][1]].shape
            usual = (1, 2) if parameter.domain is COVARIANCE else (1,)
            for axis in _CHANNEL_AXES.get(path.rpartition(".")[2], usual):
                if axis < count and not axes[axis] and shape[axis] == len(names) > 1:
                    axes[axis] = names
        return axes

    def label(self, path: str, index: Sequence[int]) -> str:
        """The path of one entry, by the names of its states, symbol or input."""
        axes = self._axes(path, len(index))
        if path in self.parts and (moves := self.parameters[self.parts[path][0]].moves):
            path, index = path.partition(".")[0], [moves.sources[index[0]], *moves.targets[index[0], index[1:]]]
        items = (_spelt(names, at) for names, at in zip(axes, index, strict=True))
        return f"{path}[{', '.join(items)}]"

    def label_at(self, key: str, position: int) -> str:
        """`label`, for a position in a flattened parameter."""
        values = self.parameters[key].values
        here = np.arange(values.size).reshape(values.shape) == position
        parts = ((path, part) for path, (holder, part) in self.parts.items() if holder == key)
        return next(self.label(path, index.tolist()) for path, part in parts for index in np.argwhere(here[part]))


def _spelt(names: Sequence[Any], position: int) -> str:
    text = str(names[position] if names else position)
    return repr(text) if _NEEDS_QUOTES.search(text) or not text.isprintable() else text


def _slices(index: str | None, axes: list[Sequence[Any]], shape: tuple[int, ...]) -> tuple[slice, ...]:
    """One for each axis, so that every axis is kept."""
    items = [] if index is None else [match[1] for match in _ITEM.finditer(index) if match[0]]
    items += [":"] * (len(axes) - len(items))
    slices = []
    for item, names, size in zip(items, axes, shape, strict=True):
        if bounds := _RANGE.fullmatch(item):
            slices.append(slice(*(_position(bound, names) if bound else None for bound in bounds.groups())))
        else:
            slices.append(slice(position := _position(item, names), position + 1 or None))
        if not range(size)[slices[-1]]:
            raise ValueError
    return tuple(slices)


def _position(item: str, names: Sequence[Any]) -> int:
    texts = Names(list(map(str, names)), len(names), "name") if len(set(map(str, names))) == len(names) else None
    try:
        text = ast.literal_eval(item) if item[:1] in ("'", '"') else item
    except SyntaxError:
        raise ValueError from None
    if texts is not None and (position := texts.find(text)) is not None:
        return position
    if item.startswith("#"):  # a position, whatever the names are
        return int(item[1:])
    are_numbers = names and all(_WHOLE.fullmatch(str(name)) for name in names)
    if are_numbers and list(map(int, names)) != list(range(len(names))):
        raise ValueError
    return int(item)


def _among_moves(key: str, positions: IntArray, moves: Moves, slices: tuple[slice, ...], states: int) -> Selection:
    """The packed entries that an index of the whole matrix names; with one axis, the end probabilities."""
    ends = [moves.sources] if positions.ndim == 1 else np.broadcast_arrays(moves.sources[:, None], moves.targets)
    ranges = [range(states)[part] for part in slices]
    is_named: Array = np.all([(at >= own.start) & (at < own.stop) for at, own in zip(ends, ranges, strict=True)], 0)
    places = tuple(at[is_named] - own.start for at, own in zip(ends, ranges, strict=True))
    return Selection(key, positions[is_named], tuple(map(len, ranges)), places)
