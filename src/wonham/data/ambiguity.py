"""What a table leaves in doubt. Each refusal comes with the keywords that would settle it."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from wonham.arrays import Array, FloatArray
from wonham.data.core import Data
from wonham.data.frames import Frame
from wonham.data.roles import FEWEST_ROWS, Ambiguous
from wonham.data.sequences import first_disorder, grouped, time_order
from wonham.names import listed

_ID_NAME = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$")
_TIME_NAME = re.compile(r"(?i)(^|[\W_])date$|^(index|year)$")  # not "heat index"
_MOST_TRIED = 30  # columns


def to_observe(data: Data, emission: Any = None) -> Data:
    """The data that a search should model, where the model has yet to say which columns it observes.

    A mapping of emissions names its columns. Otherwise constant text, such as a ticker, is left out, and of several
    columns one that behaves like an id or a time is refused.
    """
    roles, names = data.roles, data.columns or ()
    if isinstance(emission, Mapping):
        named = [name for key in emission for name in (key if isinstance(key, tuple) else [key])]
        return data.select(named) if any(name in data.origin.unobserved for name in named) else data
    if roles is None or "columns" in roles.asked or len(names) < 2:
        return data
    varied = [name for name, levels in zip(names, data.levels, strict=True) if levels is None or len(levels) > 1]
    if 0 < len(varied) < len(names):
        data, names = data.select(varied).replaced(roles=roles), tuple(varied)
    signs = dict(_signs(data.sample or data, names)) if len(names) > 1 else {}
    if not signs:
        return data
    name, (_, sign) = next(iter(signs.items()))
    keywords: dict[str, Any] = {"columns": [name for name in names if name not in signs] or [names[-1]]}
    others = [name for name in signs if name not in keywords["columns"]]
    if ids := [name for name in others if signs[name][0] == "by"]:
        keywords["by"] = [*roles.by, *ids]
    if not roles.time and (times := [name for name in others if signs[name][0] == "time"]):
        keywords["time"] = times[0]
        if _has_falling_ties(data.sample or data, times[0]):
            keywords["sort"] = True
    raise Ambiguous(
        f"Column {name!r}{f' of {data.origin.file}' * bool(data.origin.file)} {sign} like a time or an id. If it is a "
        f"measurement, name it among the observations, which can be any of {listed(names)}.",
        **keywords,
    ).with_call(roles.call, roles.asked)


def _column(data: Data, name: Any) -> FloatArray:
    return data.values[:, (data.columns or ()).index(name)].astype(np.float64)


def _has_falling_ties(data: Data, name: Any) -> bool:
    steps = _steps(_column(data, name), data)
    return bool((steps < 0).any() and (steps == 0).any())


def _signs(data: Data, names: Collection[Any]) -> Iterable[tuple[Any, tuple[str, str]]]:
    """The columns that do what a time or an id would, each with its likely role and what it does."""
    assert data.roles is not None
    for name in names:
        column, levels = _column(data, name), data.levels[(data.columns or ()).index(name)]
        is_whole = not any((np.floor(some) < some).any() for some in (column[:100], column))
        is_complete = not np.isnan(column).any() if levels is None else column.max(initial=-1) < len(levels)
        as_id = "by" if is_complete else ""
        if name in data.roles.keys:
            yield name, (as_id, "names its folders,")
        elif levels is not None and len(levels) >= len(column) >= FEWEST_ROWS:
            yield name, ("", "never repeats a value,")
        elif is_whole and (sign := _pattern(column, data)):
            yield name, (as_id, sign)
        elif levels is None and data.times is None and (sign := _direction(column, data)):
            yield name, ("time", sign)
        elif _ID_NAME.search(str(name)):
            yield name, (as_id if 2 * len(np.unique(column)) <= len(column) else "", "is named")
        elif _TIME_NAME.search(str(name)):
            yield name, ("", "is named")


@np.errstate(invalid="ignore")  # the fit itself refuses an infinity
def _steps(column: FloatArray, data: Data) -> FloatArray:
    steps = np.diff(column, append=np.nan)
    steps[data.offsets[1:] - 1] = np.nan
    return steps


def _direction(column: FloatArray, data: Data) -> str | None:
    steps = _steps(column, data)
    rises, falls = (steps > 0).any(), (steps < 0).any()
    if rises == falls or np.isfinite(steps).sum() < FEWEST_ROWS - 1:
        return None
    return "never falls," if rises else "never rises,"


def _pattern(column: FloatArray, data: Data) -> str | None:
    """That of ids which come in blocks, in turn, or once at each time."""
    distinct = len(np.unique(column))
    if distinct == 1 or len(column) < max(FEWEST_ROWS, 2 * distinct):
        return None
    if (column[distinct:] == column[:-distinct]).all():
        return "goes round its values in turn,"
    if data.times is not None and data.n_sequences == 1 and data.times.dtype.kind in "iufMm":
        # Rows that all have times of their own are one sequence, so a count that only grows is a measurement.
        if 2 * np.count_nonzero(data.times[1:] == data.times[:-1]) < len(column) - 1:
            return None
        return "has each value once at each time," if _parts_times([(column, None)], data.times) else None
    return "never returns to a value," if np.count_nonzero(np.diff(column)) < distinct else None


def _parts_times(ids: list[Any], times: Array, may_sort: bool = False) -> bool:
    """Whether the rows that agree in these ids form long sequences, each in order and with no time repeated."""
    keys, lengths, order = grouped(ids)
    if 2 * len(keys) > len(times):
        return False
    times, offsets = times if order is None else times[order], np.append(0, lengths.cumsum())
    times = times if (order := time_order(times, offsets, may_sort)) is None else times[order]
    repeats = np.delete(times[1:] == times[:-1], offsets[1:-1] - 1)
    return first_disorder(times, offsets, None) is None and not repeats.any()


def likely_id(frame: Frame, names: Iterable[Any], by: Collection[Any], times: Array, may_sort: bool) -> Any:
    """The first of these columns that would part the rows into sequences with no time repeated, or None."""
    known = times[times == times]
    if len(np.unique(known)) == len(known):
        return None
    ids = [frame.channel(name) for name in by]
    for name in [name for name in names if frame.library.kind(frame[name]) in ("whole", "text")][:_MOST_TRIED]:
        values, levels = channel = frame.channel(name)
        is_complete = (values == values if levels is None else values < len(levels)).all()
        if is_complete and _parts_times([*ids, channel], times, may_sort):
            return name
    return None
