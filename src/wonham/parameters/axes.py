"""The labels on parameters that were given as series or frames.

Parameters are read by position, so wherever the same labels appear twice in a model they must be in one order.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

from wonham.common.names import listed
from wonham.errors import ModelError


class Axis(NamedTuple):
    parameter: str
    labels: tuple[Any, ...]
    is_first: bool  # that of the states, in most parameters

    def permutes(self, names: Sequence[Any]) -> bool:
        """Whether it has these names, in any order."""
        return len(self.labels) == len(names) and set(self.labels) == set(names)


def axes_of(given: Any, parameter: str, is_first: bool = True) -> Iterator[Axis]:
    """Those of a series or a frame, of a model's part, or of a list or mapping of any of these."""
    if hasattr(given, "labelled_axes"):
        yield from (axis._replace(parameter=f"{parameter}.{axis.parameter}") for axis in given.labelled_axes)
    elif isinstance(given, Mapping):
        for key, item in given.items():
            yield from axes_of(item, f"{parameter}[{key!r}]", is_first)
    elif isinstance(given, list | tuple):
        for position, item in enumerate(() if given and isinstance(given[0], Number | str) else given):
            yield from axes_of(item, f"{parameter}[{position}]", False)
    elif (library := type(given).__module__.partition(".")[0]) == "pandas":
        for position, index in enumerate(getattr(given, "axes", ())):
            if not (type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)):  # the default
                yield Axis(parameter, tuple(index.tolist()), is_first and not position)
    elif library in ("polars", "pyarrow") and hasattr(given, "columns"):
        yield Axis(parameter, tuple(given.schema.names if library == "pyarrow" else given.columns), False)


def require_order(axes: Iterable[Axis], names: Sequence[Any], what: str) -> None:
    """Refuse an axis that has these names in another order."""
    for axis in axes:
        if axis.permutes(names) and axis.labels != tuple(names):
            raise ModelError(
                f"{axis.parameter} is labelled in the order {listed(axis.labels)}, but the {what} are {listed(names)}. "
                f"Put it in the order of the {what}, as .loc does."
            )


def require_one_order(states: Sequence[Any], **parts: Any) -> None:
    """Refuse a model's parts if their labels disagree with the order of its states, or with each other."""
    axes = [axis for name, part in parts.items() for axis in axes_of(part, name)]
    require_order(axes, states, "states")
    firsts: dict[frozenset[Any], Axis] = {}
    for axis in axes:
        first = firsts.setdefault(frozenset(axis.labels), axis)
        if axis.permutes(first.labels) and axis.labels != first.labels:
            found = f"is labelled {listed(first.labels)} but {axis.parameter} is labelled {listed(axis.labels)}"
            if axis.parameter == first.parameter:
                found = f"has the rows {listed(first.labels)} but the columns {listed(axis.labels)}"
            raise ModelError(f"{first.parameter} {found}. Give both one order.")
