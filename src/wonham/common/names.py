"""The names of states and symbols, and how a value finds its index among them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from wonham.common.arrays import Array, frozen
from wonham.errors import ModelError

Name = str | int | bool


class Names:
    """An ordered set of names: text in any script, integers or booleans. `None` stands for 0 to `count - 1`."""

    def __init__(self, names: Iterable[Any] | None, count: int, what: str) -> None:
        self.what = what
        self.names: tuple[Name, ...] = tuple(range(count)) if names is None else _checked(names, count, what)
        self.positions: dict[Any, int] = {name: index for index, name in enumerate(self.names)}
        self.is_default = all(type(name) is int and name == index for index, name in enumerate(self.names))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def array(self) -> Array:
        """The names as an array, so that `array[indices]` names a whole path."""
        array = np.array(self.names)
        retyped = [(type(name), name) for name in array.tolist()] != [(type(name), name) for name in self.names]
        return frozen(np.array(self.names, dtype=object) if retyped else array)

    def find(self, value: object, loosely: bool = False, any_case: bool = True) -> int | None:
        """The index of a value, or None.

        Files have no types, so `loosely` also compares text forms, and then, with `any_case`, ignores letter case. A
        value that would match two names in this way matches neither.
        """
        try:
            index = self.positions.get(value)
        except TypeError:
            return None
        if index is None and isinstance(value, str):
            index = self._composed.get(_compose(value))
        if index is None and loosely:
            tables = self._loose[: 1 + any_case]
            index = next((table[key] for form, table in tables if (key := form(value)) in table), None)
        return index

    def by_label(self, given: Any) -> Any:
        """A pandas series whose index holds these names, or some of them, as a mapping, and anything else as it is."""
        axes = axis_labels(given)
        is_named = len(axes) == 1 and axes[0] and all(self.find(label) is not None for label in axes[0])
        return dict(given.items()) if is_named else given

    def describe(self) -> str:
        """The names in a few words, for a message."""
        first, last = self.names[0], self.names[-1]
        if len(self) > 1 and all(type(name) is int and name - index == first for index, name in enumerate(self.names)):
            return f"{first} to {last}"
        return listed(self.names)

    @cached_property
    def _composed(self) -> dict[object, int]:
        return {_compose(name): index for index, name in enumerate(self.names)}

    @cached_property
    def _loose(self) -> list[tuple[Callable[[object], str], dict[str, int | None]]]:
        tables = []
        for form in (_text, _folded):
            table: dict[str, int | None] = {}
            for index, name in enumerate(self.names):
                table[form(name)] = None if form(name) in table else index
            tables.append((form, table))
        return list(tables)


def axis_labels(given: Any) -> list[list[Any]]:
    """The labels along each axis of a pandas series or frame. An axis that only counts from 0 has none."""
    axes = getattr(given, "axes", ()) if type(given).__module__.startswith("pandas") else ()
    return [[] if (labels := axis.tolist()) == list(range(len(axis))) else labels for axis in axes]


def listed(values: Sequence[object], most: int = 12) -> str:
    """Values for a message, shortened when there are many."""
    shown = ", ".join(f"{value!r:.80}" for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most} more"


def _checked(given: Iterable[Any], count: int, what: str) -> tuple[Name, ...]:
    if isinstance(given, str | bytes | set | frozenset | Mapping) or not np.iterable(given):
        raise ModelError(f"The {what}s must be a list of {count} names in order, not {given!r:.60}.")
    names = tuple(name.item() if isinstance(name, np.generic) else name for name in islice(given, count + 10**6))
    if len(names) != count:
        number = len(given) if isinstance(given, Sized) else len(names)
        raise ModelError(f"The model has {count} {what}s but {number} {what} names: {listed(names) or 'none'}.")
    seen: dict[object, int] = {}
    for index, name in enumerate(names):
        if not isinstance(name, Name):
            raise ModelError(f"The {what} name {name!r:.60} at position {index} must be text, an integer or a boolean.")
        if isinstance(name, str) and not name.isascii() and re.search("[\ud800-\udfff]", name):
            raise ModelError(f"The {what} name {name!r:.60} at position {index} is not valid Unicode.")
        if (first := seen.setdefault(_compose(name), index)) != index:
            raise ModelError(
                f"The {what} name {name!r:.60} is at both positions {first} and {index}; names must differ."
            )
    return names


def _compose(value: object) -> object:
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _text(value: object) -> str:
    return str(_compose(value))


def _folded(value: object) -> str:
    """Undo what programs do to a cell: 2.0 for 2, and an apostrophe before what a spreadsheet would evaluate."""
    return re.sub(r"^(-?\d+)\.0+$|^'(?=[-+=@])", r"\1", _text(value).casefold())
