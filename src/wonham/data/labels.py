"""What is known of a row's state: the state itself, a set that it lies in, or a weight for each state.

As a level of a channel, a set is a frozenset of names, and weights are a frozenset of (name, weight) pairs.
"""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import Name, Names
from wonham.data.channels import Levels, Table, list_table, sorted_names, tidied
from wonham.data.coercion import as_table
from wonham.data.encoding import Place, as_indices, unknown_labels
from wonham.data.frames import first_column, is_frame
from wonham.data.origin import Origin
from wonham.errors import DataError

_SETS = (set, frozenset, list, tuple, range, np.ndarray)
_WRITTEN = re.compile(r"\{.*[,:].*\}")  # a set or a mapping in the cell of a file
_MOST_WEIGHTS = 2**27  # distinct labels times states


class LabelWeights(NamedTuple):
    """The factors by which labels multiply each state's likelihood. Row t has `table[codes[t]]`."""

    table: FloatArray  # (distinct labels, states)
    codes: Array


class KnownStates(NamedTuple):
    """Labels in the terms of one model."""

    codes: Array  # each row's state where only one is possible, and otherwise the number of states
    weights: LabelWeights | None = None  # if some label is a set or a mapping

    def factors(self, states: int) -> FloatArray:
        """Return the (rows, states) factors by which the labels multiply the likelihood."""
        if self.weights is not None:
            return self.weights.table[self.weights.codes]
        return 1.0 * ((self.codes[:, None] == np.arange(states)) | (self.codes == states)[:, None])


def label_table(labels: Any) -> Table:
    """Make a table of one channel from the user's labels."""
    if is_frame(labels):
        items = () if hasattr(labels, "columns") or (column := first_column(labels)).kind != "other" else column.items()
    else:
        items = labels if isinstance(labels, list | tuple) or getattr(labels, "dtype", None) == "O" else ()
    kinds = set(map(type, items))
    # Lists that all have one length are the rows of a table, unless they are the cells of a column.
    is_table = not is_frame(labels) and kinds <= {list, tuple, np.ndarray} and len(set(map(len, items))) == 1
    if is_table or not any(issubclass(kind, (Mapping, *_SETS)) for kind in kinds):
        values, levels = as_table(labels)
    else:
        values, levels = list_table(_as_levels(items))
    if len(levels) > 1:
        raise DataError(
            f"The labels must be one state a row, not {len(levels)}. For a state that is only partly known, give a "
            "set of states, or a mapping from states to weights."
        )
    return values, levels


def _as_levels(labels: Iterable[Any]) -> list[Any]:
    """Make a level of each label. Labels mostly repeat, so each distinct one is checked once."""
    levels, known = [], dict[Any, Any]()
    for at, label in enumerate(labels):
        try:
            key = (type(label), *label) if type(label) in (list, tuple, set, frozenset) else label
            levels.append(known[key])
        except KeyError:
            levels.append(known.setdefault(key, as_level(label, f"The label at position {at}")))
        except TypeError:  # it cannot be hashed
            levels.append(as_level(label, f"The label at position {at}"))
    return levels


def with_written_sets(labels: Table) -> Table:
    """Read the cells of a file that spell a set or a mapping, such as `{mild, severe}` and `{1: 0.8, 2: 0.2}`."""
    values, (levels,) = labels
    if not levels or not any(isinstance(level, str) and _WRITTEN.fullmatch(level) for level in levels):
        return labels
    column, levels = tidied(values[:, 0].astype(np.intp), [_parsed(level) for level in levels])
    return column[:, None], (levels,)


def _parsed(cell: Any) -> Any:
    if not (isinstance(cell, str) and _WRITTEN.fullmatch(cell)):
        return cell
    items = (item.partition(":") for item in cell[1:-1].split(","))
    try:
        weights = {name.strip().strip("'\""): float(weight) if colon else 1.0 for name, colon, weight in items}
    except ValueError:
        raise DataError(f"The label {cell!r:.60} has a weight that is not a number.") from None
    return as_level(weights, f"The label {cell!r:.60}")


def as_level(label: Any, subject: str) -> Any:
    """Check a set or a mapping, and return it as a level. Anything else is returned as it is."""
    if not isinstance(label, (Mapping, *_SETS)):
        return label
    weights = {}
    for name, weight in label.items() if isinstance(label, Mapping) else _pairs(label):
        name = name.item() if isinstance(name, np.generic) else name
        if not isinstance(name := int(name) if isinstance(name, float) and name.is_integer() else name, Name):
            raise DataError(f"{subject} holds {name!r:.60}, but a state is text or a whole number.")
        if not (isinstance(weight, Real | np.bool_) and 0 <= float(weight) < math.inf):
            raise DataError(
                f"{subject} gives {name!r:.60} the weight {weight!r:.60}; it must be finite and at least 0."
            )
        weights[name] = float(weight)
    if not any(weights.values()):
        raise DataError(f"{subject} allows no state. For a state that is not known, give None.")
    if set(weights.values()) != {1.0}:
        return frozenset(weights.items())
    return frozenset(weights) if len(weights) > 1 else next(iter(weights))


def _pairs(members: Iterable[Any]) -> Iterable[tuple[Any, Any]]:
    """List the (name, weight) pairs of a set or of a level."""
    is_level = type(members) is frozenset
    return (member if is_level and type(member) is tuple else (member, 1.0) for member in members)


def as_given(level: Any) -> Any:
    """Return a level as a user would write it."""
    if type(level) is frozenset:
        return dict(level) if all(type(member) is tuple for member in level) else set(level)
    return int(level) if isinstance(level, float) and level.is_integer() else level


def named_states(column: Array, levels: Levels | None, origin: Origin) -> list[Name]:
    """Return the states that occur in a channel, alone or in sets, in sorted order."""
    if levels and frozenset in map(type, levels):
        present = (levels[int(code)] for code in np.unique(column) if code < len(levels))
        members = (_pairs(level) if type(level) is frozenset else [(level, 1.0)] for level in present)
        levels = tuple({name for pairs in members for name, _ in pairs})
        column = np.arange(len(levels))
    gaps = unknown_labels(levels, origin)
    return [name for name in sorted_names(column, levels) if name not in gaps]


def known_states(column: Array, levels: Levels | None, states: Names, origin: Origin, place: Place) -> KnownStates:
    """Look a channel of labels up among a model's states."""
    gaps = [gap for gap in unknown_labels(levels, origin) if states.find(gap) is None]
    partial = [code for code, level in enumerate(levels or ()) if type(level) is frozenset]
    if not levels or not (gaps or partial):
        return KnownStates(as_indices(column, levels, states, origin, place).astype(np.int32))
    column = column.astype(np.intp)
    plain = tidied(column, [None if type(level) is frozenset or level in gaps else level for level in levels])
    codes = as_indices(*plain, states, origin, place).astype(np.int32)
    if not partial or not len(partial := np.intersect1d(partial, column).tolist()):
        return KnownStates(codes)
    if (len(levels) + 1) * len(states) > _MOST_WEIGHTS:
        raise DataError(f"The distinct labels times the states are more than {_MOST_WEIGHTS:,}. Use fewer sets.")

    table, single = np.zeros((len(levels) + 1, len(states))), np.full(len(levels) + 1, len(states), np.int32)
    single[column] = codes
    table[single == len(states)] = 1.0
    table[single < len(states), single[single < len(states)]] = 1.0
    table[partial] = 0.0
    for code in partial:
        for name, weight in _pairs(levels[code]):
            if (state := states.find(name, origin.file is not None)) is None:
                raise DataError(
                    f"Unknown state {name!r:.60} at {place(int((column == code).argmax()))}. "
                    f"The model's states are {states.describe()}."
                )
            table[code, state] = weight
    is_certain = np.count_nonzero(table, axis=1) == 1
    single[is_certain] = table[is_certain].argmax(axis=1)
    return KnownStates(single[column], LabelWeights(table, column))
