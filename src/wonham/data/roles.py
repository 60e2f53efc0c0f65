"""Give each column of a table one role: observed, time, id, input, label, weight or ignored.

`assign_roles` decides for frames, files and partitions alike. It looks at a table's first rows, once, so the roles do
not change from one block to the next. What a fit must not observe without being told is in `ambiguity.py`.
"""

import re
from collections.abc import Collection, Container, Hashable, Mapping
from datetime import date, time, timedelta
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array
from wonham.common.names import listed
from wonham.data.coercion import name_list, time_array
from wonham.data.dates import holds_times, month_numbers, read_times
from wonham.data.frames import Column, Frame, IndexName
from wonham.data.sequences import grouped
from wonham.errors import DataError

ROLES = ("columns", "by", "time", "inputs", "label", "weights", "ended")
SAMPLE = 4096  # the rows that are looked at
FEWEST_ROWS = 10  # in which an order is no accident

# The names of columns that hold one part of a date or a time, with its unit and the least and greatest value.
_PARTS = {
    **dict.fromkeys(("year", "yr", "yyyy"), ("Y", 1000, 2999)),
    **dict.fromkeys(("quarter", "qtr"), ("Q", 1, 4)),
    **dict.fromkeys(("month", "mon", "mo"), ("M", 1, 12)),
    "day": ("D", 1, 31),
    "hour": ("h", 0, 24),
    "minute": ("m", 0, 59),
    "second": ("s", 0, 60),
}
_FINER = {"Y": "MQ", "M": "D", "D": "ch", "h": "m", "m": "s"}  # what can follow each part; c is a clock time
_TIME_NAME = re.compile(
    r"(t|ts|step|frame|period|epoch|unix|(time ?)?stamp|(date ?|unix ?)?time( ?step)?|(\w+ )?(date|timestamp)"
    r"|year|yr|yyyy|quarter|month|week|day|hour|minute|second)( [(\[]?(s|ms|ns|sec|min|h|utc)[)\]]?)?"
)
_INDEX_NAME = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?")
_ROW_NAME = re.compile(r"(row|record) ?(names?|number|num|nr|no)?|index|idx|level 0")


class Roles(NamedTuple):
    """The columns that have each role. The observations are `columns`."""

    columns: tuple[Any, ...]
    by: tuple[Any, ...] = ()
    time: tuple[Any, ...] = ()  # several if each holds a part, as a date and a clock time do
    inputs: tuple[Any, ...] = ()
    label: tuple[Any, ...] = ()
    ignored: Mapping[Any, str] = {}  # those that would otherwise be observed, each with what it holds
    asked: Mapping[str, Any] = {}  # the keywords that the caller gave
    call: str = ""  # how a call that reads the table begins, for messages
    names: tuple[Any, ...] = ()  # all the table's columns in order, if their values had a say
    keys: tuple[Any, ...] = ()  # the observed columns that come from the names of folders
    weights: tuple[Any, ...] = ()
    ended: tuple[Any, ...] = ()

    @property
    def used(self) -> tuple[Any, ...]:
        return (*self.columns, *self.by, *self.time, *self.inputs, *self.label, *self.weights, *self.ended)

    @property
    def set_aside(self) -> tuple[Any, ...]:
        """The columns that are not observed, though the caller gave them no other role."""
        unnamed = () if "columns" in self.asked or "time" in self.asked else self.time
        return (*self.ignored, *(name for name in unnamed if name in self.names))

    def document(self) -> dict[str, Any]:
        """Return the fields as built-in values. An index with no name is written as an ellipsis."""
        return self._asdict() | {"time": tuple(... if name is IndexName.UNNAMED else name for name in self.time)}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Roles:
        roles = cls(**document)
        return roles._replace(time=tuple(IndexName.UNNAMED if name is ... else name for name in roles.time))


class RememberedRoles(NamedTuple):
    """What a model remembers of the table that it was fitted to. The caller's own keywords come first."""

    columns: tuple[Any, ...] | None = None
    time: Any = None
    channels: int = 1
    ids: tuple[Any, ...] | None = None


def assign_roles(
    frame: Frame,
    asked: Mapping[str, Any],
    expected: RememberedRoles = RememberedRoles(),  # noqa: B008  # it is immutable
    indexes: Collection[Any] = (),
    date_format: str | None = None,
    call: str = "",
) -> Roles:
    """Give each column its role. `asked` holds the caller's keywords of `Data.from_frame`.

    `indexes` are columns that a file's format marks as row names. Such a column, like the index of a pandas frame, can
    be the time but is observed only if it is named. `call` is for `Roles.call`.
    """
    if not asked and (obvious := _obvious_roles(frame, expected, call)) is not None:
        return obvious
    named = _named(frame, asked)
    chosen = {role: names for role, names in named.items() if asked.get(role) is not None}
    if not isinstance(sort := asked.get("sort", False), bool | np.bool_):
        raise DataError(f"sort is {sort!r:.60}; it must be True or False.")
    if sort:
        chosen["sort"] = True  # type: ignore[assignment]
    require_ids(expected, frame, named["by"], "the data")
    if "columns" not in chosen and expected.columns and set(expected.columns) <= set(frame.names):
        named["columns"] = expected.columns
    takes_the_rest = "columns" not in chosen and not named["columns"]
    taken = {name for names in named.values() for name in names}
    free = [name for name in frame.names if name not in taken]
    levels = [name for name in frame.index_names if name not in taken]
    is_lone = takes_the_rest and len(free) == 1
    is_time_plain = "time" in chosen or frame.has_date_index or len(levels) + len(free) == int(is_lone)
    if (is_lone or not takes_the_rest) and is_time_plain:
        if "time" not in chosen:
            is_remembered = expected.time is not None and not is_lone and expected.time in free
            named["time"] = (
                (expected.time,) if is_remembered else tuple(levels) or _dated_input(frame, named, date_format)
            )
        if is_lone:
            named["columns"] = tuple(free)
        return Roles(**named, asked=chosen, call=call)  # type: ignore[arg-type]

    sample = _Sample(frame, named["by"], date_format)
    indexes = {*indexes, *levels, *(name for name in free if is_index_name(name))}
    contents = {name: found for name in (*levels, *free) if (found := sample.content(name, name in indexes))}
    if takes_the_rest:
        # A counter is a measurement where the observations would be too few without it.
        spare = [
            name for name in reversed(free) if name in contents and name not in indexes and not contents[name].is_date
        ]
        lacking = expected.channels - sum(name not in contents and name not in indexes for name in free)
        for name in spare[: max(lacking, 0)]:
            del contents[name]
    if "time" not in chosen and (contents or expected.time is not None):
        named["time"] = (
            (expected.time,)
            if expected.time in (*levels, *free) and expected.time is not None
            else _time(contents, sample, levels, takes_the_rest or "sort" in chosen)
        )
    if "time" not in chosen and not named["time"]:
        named["time"] = _dated_input(frame, named, date_format)
    ignored = {}
    if takes_the_rest:
        is_dated = any(sample.unit(name) == "Y" or sample.holds_dates(name) for name in named["time"])
        for name in (name for name in free if name not in named["time"]):
            if name in indexes or (name in contents and contents[name].what):
                ignored[name] = contents[name].what if name in contents and contents[name].what else "an index"
            elif name in contents and is_dated:
                ignored[name] = "a part of the date"
        named["columns"] = tuple(name for name in free if name not in ignored and name not in named["time"])
    return Roles(**named, ignored=ignored, asked=chosen, call=call, names=tuple(frame.names))


def _dated_input(frame: Frame, named: Mapping[str, tuple[Any, ...]], date_format: str | None) -> tuple[Any, ...]:
    """Return the one input that holds time stamps, if any. It may drive a daily cycle and be the time as well."""
    sample = _Sample(frame, named["by"], date_format)
    texts = (name for name in named["inputs"] if not frame[name].is_numeric)
    dated = tuple(name for name in texts if (found := sample.content(name, False)) and found.is_date)
    return dated if len(dated) == 1 else ()


def _obvious_roles(frame: Frame, expected: RememberedRoles, call: str) -> Roles | None:
    """Settle the usual frame of a short call at little cost, and return None for any other.

    All the columns of such a frame are observed, and its date index, if it has one, is the time.
    """
    names, time = tuple(frame.names), tuple(frame.index_names)
    if expected.ids or expected.time not in (None, *time) or (time and not frame.has_date_index):
        return None
    if len(names) == 1 or names == expected.columns:
        return Roles(names, time=time, call=call)
    if expected.columns:
        return None
    for name in names:
        if not (column := frame[name]).is_numeric or _names_time_or_row(name) or is_index_name(name):
            return None
        if _may_count(column.array()[:3].tolist()):
            return None
    return Roles(names, time=time, call=call, names=names)


def roles_of(
    frame: Frame,
    asked: Mapping[str, Any],
    expected: RememberedRoles = RememberedRoles(),  # noqa: B008
    call: str = "wonham.Data.from_frame(frame",
) -> Roles:
    """Assign the roles, and end any refusal with a call that would work."""
    try:
        return assign_roles(frame, asked, expected, call=call)
    except Ambiguous as error:
        chosen = {key: value for key, value in asked.items() if value is not None and (key != "sort" or value)}
        raise error.with_call(call, chosen) from None


def as_remembered(roles: Roles, expected: RememberedRoles) -> Roles:
    """Change roles that were assigned without a model to those it remembers. If none changes, return `roles` itself."""
    if "columns" in roles.asked or not roles.names:
        return roles
    columns, spare, time = roles.columns, roles.set_aside, roles.time
    if expected.columns:
        columns += tuple(name for name in spare if name in expected.columns and name not in columns)
    elif len(columns) < expected.channels == len(columns) + len(spare):
        columns = tuple(name for name in roles.names if name in spare or name in columns)
    is_free = expected.time in (*spare, *columns) and expected.time not in (expected.columns or ())
    if is_free and expected.time is not None and "time" not in roles.asked and columns != (expected.time,):
        columns, time = tuple(name for name in columns if name != expected.time), (expected.time,)
    return roles if (columns, time) == (roles.columns, roles.time) else roles._replace(columns=columns, time=time)


def require_ids(expected: RememberedRoles, present: Container[Any], by: Collection[Any], source: str) -> None:
    """Refuse a table that has the id columns of a model's own data, unless the caller has named some."""
    if expected.ids and not by and all(name in present for name in expected.ids):
        raise Ambiguous(
            f"The model was fitted to sequences told apart by {listed(expected.ids)}, which {source} has too. "
            "Name that with by= (--by), or all the rows would be taken for one sequence.",
            by=expected.ids,
        )


def _named(frame: Frame, asked: Mapping[str, Any]) -> dict[str, tuple[Any, ...]]:
    """Check and return the columns that the keywords name. `time=False` says that none is the time."""
    named: dict[str, tuple[Any, ...]] = dict.fromkeys(ROLES, ())
    for role, argument in asked.items():
        if role not in named or argument is None or argument is False:
            continue
        names = named[role] = tuple(name_list(argument))
        for name in names:
            if not isinstance(name, Hashable) or name not in frame:
                raise DataError(f"There is no column {name!r:.60} for {role}=. The columns are {listed(frame.names)}.")
        if role in ("time", "label", "weights", "ended") and len(names) > 1:
            raise DataError(f"{role}= takes one column, not {listed(names)}.")
    return named


class _Content(NamedTuple):
    """What a column holds, where that may be something other than measurements."""

    what: str  # in words. It is empty for a part of a date, which on its own could be a measurement
    values: Array
    is_time: bool  # whether it could be the time by itself

    @property
    def is_date(self) -> bool:
        return self.values.dtype.kind in "Mm" and self.is_time


@lru_cache(maxsize=1024)
def plain_name(name: Any) -> str:
    """Return a column's name in lower case, with single spaces for underscores."""
    return " ".join(str(name).casefold().replace("_", " ").split())


@lru_cache(maxsize=1024)
def _names_time_or_row(name: Any) -> bool:
    """Whether this is a name for a time, for a part of one or for row numbers."""
    plain = plain_name(name)
    return bool(_TIME_NAME.fullmatch(plain) or _ROW_NAME.fullmatch(plain) or plain in _PARTS)


def is_index_name(name: Any) -> bool:
    """Whether this is what pandas or Dask calls a column that was an index."""
    return isinstance(name, str) and bool(_INDEX_NAME.fullmatch(name))


def unit_of(name: Any) -> str:
    """Return the unit of a column that is named for a part of a date, such as "M" for month, and otherwise ""."""
    return _PARTS.get(plain_name(name), ("",))[0]


def _may_count(opening: list[float], has_ids: bool = False) -> bool:
    """Whether numbers that begin with these could be row numbers, years or dates."""
    if not opening or opening[0] % 1:
        return False
    return opening[0] > 1e5 or has_ids or abs(opening[-1] - opening[0]) == len(opening) - 1


class _Sample:
    """A table's first rows, from which the contents of its columns are judged."""

    def __init__(self, frame: Frame, by: tuple[Any, ...], date_format: str | None) -> None:
        self._frame, self._by, self._date_format = frame, by, date_format
        self._units: dict[Any, str] = {}

    def _head(self, name: Any) -> Column:
        return self._frame[name].head(SAMPLE)

    @cached_property
    def _sequences(self) -> tuple[Array, Array | None]:
        """Where each sequence but the first begins, once the rows are in the order that brings them together."""
        ids = [self._head(name).channel()[0] for name in self._by]
        # A missing id is refused later, with its place.
        _, lengths, order = grouped([(np.nan_to_num(values), None) for values in ids])
        return lengths.cumsum()[:-1], order

    def steps(self, values: Array) -> Array:
        """Return the differences from each known value to the next of its sequence."""
        if values.dtype.kind in "Mm":
            values = np.where(values == values, values.view(np.int64), np.nan)
        values = values.astype(np.float64, copy=False)
        with np.errstate(invalid="ignore"):
            if self._by and len(values):
                starts, order = self._sequences
                steps = np.delete(np.diff(values if order is None else values[order]), starts - 1)
            else:
                steps = values[1:] - values[:-1]
        return steps[steps == steps]

    def direction(self, values: Array) -> int | None:
        """Return 1 if the values rise, -1 if they fall, 0 if they do neither and None if they do both."""
        steps = self.steps(values)
        rises, falls = bool((steps > 0).any()), bool((steps < 0).any())
        return None if rises and falls else rises - falls

    def unit(self, name: Any) -> str:
        """Return which part of a date a column holds: one of NumPy's units, Q for a quarter or c for a clock time."""
        return self._units.get(name, "")

    def holds_dates(self, name: Any) -> bool:
        if name not in self._units:
            self.content(name, False)
        return name in self._units and self._units[name] in ("D", "")

    def content(self, name: Any, is_index: bool) -> _Content | None:
        """Return what a column holds, or None if it seems to hold measurements."""
        if name in self._frame.index_names and self._frame.has_date_index:
            return self._of_dates(name, self._frame.index_dates[:SAMPLE])
        if (column := self._frame[name]).is_numeric:
            return self._of_numbers(name, column.array()[:SAMPLE], is_index)
        if unit_of(name) == "M" and (months := month_numbers(self._head(name).items())) is not None:
            self._units[name] = "M"
            return _Content("", months, False)
        if (times := time_array(self._head(name).native) if column.kind == "date" else self._parsed(name)) is None:
            return None
        if times.dtype.kind == "M":
            return self._of_dates(name, times)
        # A clock time that is in no order may be how long something took.
        self._units[name] = "c"
        steps = self.steps(times)
        is_orderly = min((steps > 0).sum(), (steps < 0).sum()) <= len(steps) // FEWEST_ROWS
        is_time = bool(is_orderly or is_index or _TIME_NAME.fullmatch(plain_name(name)))
        return _Content("clock times" if is_time else "", times, is_time)

    def _parsed(self, name: Any) -> Array | None:
        cells = self._head(name).items()
        first = next((cell for cell in cells if cell is not None and not isinstance(cell, float)), None)
        if isinstance(first, date | timedelta | time):
            times = read_times(cells).values
            return times if times.dtype.kind in "Mm" else None
        return holds_times(cells, self._date_format) if isinstance(first, str) else None

    def _of_dates(self, name: Any, times: Array) -> _Content:
        known = times[times == times]
        self._units[name] = "D" if (known.astype("M8[D]") == known).all() else ""
        return _Content("dates", times, True)

    def _of_numbers(self, name: Any, values: Array, is_index: bool) -> _Content | None:
        is_named, plain, opening = _names_time_or_row(name), plain_name(name), values[:3].tolist()
        if not opening or values.dtype.kind == "b" or not (is_named or _may_count(opening, bool(self._by))):
            return None
        if (is_named or len(values) >= FEWEST_ROWS) and (times := read_times(values).values).dtype.kind == "M":
            return self._of_dates(name, times)
        steps, known = self.steps(values), values[values == values]
        unit, least, most = _PARTS.get(plain, ("", 0, -1))
        if len(known) and least <= known.min() and known.max() <= most and (unit == "s" or not (known % 1).any()):
            self._units[name] = unit
            if unit == "Y":
                return _Content("years", values, True)
        # A few rows show nothing, unless the name agrees and their steps are even.
        is_long = len(steps) >= FEWEST_ROWS - 1 or (is_named and len(steps) > 1 and (steps == steps[0]).all())
        if is_long and _TIME_NAME.fullmatch(plain) and self.direction(values):
            return _Content("times", values, True)
        if is_long and not (known % 1).any():
            # Row numbers run through the whole table, or start again in each sequence.
            if any((gaps == 1).all() or (gaps == -1).all() for gaps in (steps, np.diff(values.astype(np.float64)))):
                are_years = not is_index and known.min() >= 1500 and known.max() <= 2200
                return _Content("years" if are_years else "row numbers", values, are_years)
            if _ROW_NAME.fullmatch(plain) and len(np.unique(known)) == len(known):
                return _Content("row numbers", values, False)
        return _Content("", values, False) if name in self._units else None


def _time(contents: Mapping[Any, _Content], sample: _Sample, levels: list[Any], is_wanted: bool) -> tuple[Any, ...]:
    """Choose the column that is the time, with any that hold its finer parts.

    Dates come before clock times, and those before plain numbers. Unless a time `is_wanted`, plain numbers are taken
    only if they run backwards, since otherwise they would change nothing but the output.
    """
    candidates = {name: content.values for name, content in contents.items() if content.is_time}
    for group in (
        [name for name in levels if name in candidates and candidates[name].dtype.kind in "Mm"],
        [name for name, values in candidates.items() if values.dtype.kind == "M"],
        [name for name in candidates if contents[name].what == "years"],
        [name for name, values in candidates.items() if values.dtype.kind == "m"],
        list(candidates),
    ):
        if group:
            break
    else:
        return ()
    if len(group) > 1:
        directions = {name: sample.direction(candidates[name]) for name in group}
        ordered = [name for name in group if directions[name]]
        ordered = ordered or [name for name in group if directions[name] is None] or group
        if len({directions[name] for name in ordered}) > 1:
            raise Ambiguous(
                f"Any of the columns {listed(ordered)} could be the time, and they run in opposite directions.",
                time=ordered[0],
            )
        group = [max(ordered, key=lambda name: len(np.unique(candidates[name])))]
    parts = {sample.unit(name): name for name in reversed(list(contents)) if contents[name].what != "dates"}
    while finer := next((parts[unit] for unit in _FINER.get(sample.unit(group[-1]), "") if unit in parts), None):
        group.append(finer)
    values = candidates[group[0]]
    return tuple(group) if is_wanted or values.dtype.kind in "Mm" or sample.direction(values) == -1 else ()


class Ambiguous(DataError):
    """A table can be read in more than one way. `keywords` would settle it in the way that was most likely meant."""

    def __init__(self, reason: str, **keywords: Any) -> None:
        super().__init__(reason)
        self.reason, self.keywords = reason, keywords

    def with_call(self, call: str, asked: Mapping[str, Any]) -> Ambiguous:
        """End the message with a whole call that would work."""
        spelt = (f"{key}={_as_typed(value)!r}" for key, value in {**asked, **self.keywords}.items())
        self.args = (f"{self.reason} This would work: {', '.join([call, *spelt])})",)
        return self


def _as_typed(value: Any) -> Any:
    """Write a list of names as a user would: one name without brackets, and none as False."""
    return (value[0] if len(value) == 1 else list(value) or False) if isinstance(value, list | tuple) else value


def describe_roles(data: Any, columns: Collection[Any] | None = None) -> str:
    """Say in a sentence or two which columns were read as what, and in which order. It is empty for a plain array.

    `data` is a `Data` or a `Partitioned`. `columns` are those that the model observes, if not all of the data's.
    """
    roles: Roles | None = data.roles
    order = {
        "reversed": "The rows ran backwards in time, and were read in time order.",
        "partly reversed": "Some sequences ran backwards in time, and were read in time order.",
        "sorted": "The rows were sorted by time.",
    }.get(data.reordered, "")
    if roles is None:
        return order
    observed = tuple(columns or getattr(data, "columns", None) or roles.columns)
    times = [name for name in roles.time if name not in observed]
    parts = [f"{listed(observed)} as the observations"]
    if times:
        parts.append(f"{' with '.join(map(repr, times))} as the time")
    for names, role in (
        (roles.by, "id"),
        (roles.inputs, "input" + "s" * (len(roles.inputs) > 1)),
        (roles.label, "labels"),
        (roles.weights, "weights"),
        (roles.ended, "mark of an end"),
    ):
        if names:
            parts.append(f"{listed(names)} as the {role}")
    read = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    left = [f"{name!r} ({what})" for name, what in roles.ignored.items() if name not in observed]
    left += [repr(name) for name in roles.columns if name not in observed]
    unused = f", and left out {', '.join(left[:12])}{f' and {len(left) - 12} more' * (len(left) > 12)}" * bool(left)
    usual = "The rows were in time order." if times else "The rows were taken in the order given."
    return f"Read {read}{unused}. {order or usual}"
