"""Refuse to fit columns that behave like ids or times, and suggest the keywords that would settle their roles."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.common.names import listed
from wonham.data.core import Data
from wonham.data.roles import FEWEST_ROWS, Ambiguous
from wonham.data.sequences import grouped, separates_times
from wonham.data.transforms import Transform, checked_transform, coordinates, takes_positions, usual_interval
from wonham.errors import DataError

_ID_NAME = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$")
_TIME_NAME = re.compile(r"(?i)(^|[\W_])date$|^(index|year)$")  # not "heat index"


def select_observed(data: Data, emission: Any = None) -> Data:
    """Return the columns that a fit should model, where no model says yet which it observes.

    A mapping of emissions names its columns. Otherwise constant text, such as a ticker, is left out, and of several
    columns one that behaves like an id or a time is refused.
    """
    roles, names = data.roles, data.columns or ()
    if isinstance(emission, Mapping):
        named = _columns_named(emission)
        is_known = all(isinstance(name, str) and name in names for name in named) and len(set(named)) == len(named) > 0
        return data.select(named) if is_known or any(name in data.origin.unobserved for name in named) else data
    if roles is None or data.transform or "columns" in roles.asked or len(names) < 2:
        return data
    varied = [name for name, levels in zip(names, data.levels, strict=True) if levels is None or len(levels) > 1]
    if 0 < len(varied) < len(names):
        data, names = data.select(varied).replaced(roles=roles), tuple(varied)
    signs = dict(_suspects(data.sample or data, names)) if len(names) > 1 else {}
    if not signs:
        return data
    name, (_, sign) = next(iter(signs.items()))
    keywords = _likely_keywords(data.sample or data, names, signs)
    raise Ambiguous(
        f"Column {name!r}{f' of {data.origin.file}' * bool(data.origin.file)} {sign} like a time or an id. If it is a "
        f"measurement, name it among the observations, which can be any of {listed(names)}.",
        **keywords,
    ).with_call(roles.call, roles.asked)


def transformed_for_fit(data: Data, transform: Any, emission: Any = None) -> Data:
    """Apply a fit's `transform`, if it has one, to the columns that it should model."""
    if (name := checked_transform(transform)) is None or name == data.transform:
        return data
    if data.transform is not None:
        raise DataError(f"The data has been through transform={data.transform!r} already.")
    if takes_positions(name):
        data = select_observed(coordinates(data))
    elif isinstance(emission, Mapping) and data.columns:
        known = {*data.columns, *data.origin.unobserved}
        data = data.select(named) if known.issuperset(named := _columns_named(emission)) else data
    else:
        data = select_observed(data)
    return Transform(name, data.columns, usual_interval(name, data))(data)


def _columns_named(emission: Mapping[Any, Any]) -> list[Any]:
    return [name for key in emission for name in (key if isinstance(key, tuple) else [key])]


def _likely_keywords(data: Data, names: Sequence[Any], signs: dict[Any, tuple[str, str]]) -> dict[str, Any]:
    """Return the keywords that give the doubtful columns their likely roles, and observe the rest."""
    roles = data.roles
    assert roles is not None
    observed = [name for name in names if name not in signs] or [names[-1]]
    keywords: dict[str, Any] = {"columns": observed}
    times = [name for name in signs if signs[name][0] == "time" and name not in observed]
    if ids := _fewest_ids(data, [name for name in signs if signs[name][0] == "by" and name not in observed]):
        keywords["by"] = [*roles.by, *ids]
        # A time may show only within each sequence.
        _, lengths, order = grouped([(_column(data, name), None) for name in ids])
        data = data.replaced(values=data.values if order is None else data.values[order])
        offsets, numbers = np.append(0, lengths.cumsum()), [name for name in names if _is_numeric(data, name)]
        steps = {name: _steps(_column(data, name), offsets) for name in numbers if name not in ids}
        times = [name for name, gaps in steps.items() if _direction(gaps) and 2 * (gaps == 0).sum() < len(gaps)]
        times = [] if roles.time else sorted(times, key=lambda name: name in observed)
        keywords["columns"] = observed = [name for name in observed if name not in times] or observed
    else:
        steps = {name: _steps(_column(data, name), data.offsets) for name in times}
    if times := [name for name in times if name not in observed]:
        keywords["time"] = times[0]
        if (steps[times[0]] < 0).any() and (steps[times[0]] == 0).any():
            keywords["sort"] = True
    return keywords


def _is_numeric(data: Data, name: Any) -> bool:
    return data.levels[(data.columns or ()).index(name)] is None


def _column(data: Data, name: Any) -> FloatArray:
    return data.values[:, (data.columns or ()).index(name)].astype(np.float64)


def _fewest_ids(data: Data, names: list[Any]) -> list[Any]:
    """Return the columns that are plainly ids, or else the likeliest one. The others may count the steps."""
    keys = data.roles.keys if data.roles else ()
    plain = [name for name in names if name in keys or _ID_NAME.search(str(name)) or not _is_numeric(data, name)]
    return plain or sorted(names, key=lambda name: np.count_nonzero(np.diff(_column(data, name))))[:1]


def _suspects(data: Data, names: Collection[Any]) -> Iterable[tuple[Any, tuple[str, str]]]:
    """Yield the columns that behave like a time or an id, each with its likely role and the behaviour in words."""
    assert data.roles is not None
    has_ties = data.times is None or bool((data.times[1:] == data.times[:-1]).any())  # as ids would explain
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
            yield name, (as_id if has_ties else "", sign)
        elif levels is None and data.times is None and (sign := _direction(_steps(column, data.offsets))):
            yield name, ("time", sign)
        elif _ID_NAME.search(str(name)):
            yield name, (as_id if 2 * len(np.unique(column)) <= len(column) else "", "is named")
        elif _TIME_NAME.search(str(name)):
            yield name, ("", "is named")


@np.errstate(invalid="ignore")  # the fit itself refuses an infinity
def _steps(column: FloatArray, offsets: Array) -> FloatArray:
    steps = np.diff(column, append=np.nan)
    steps[offsets[1:] - 1] = np.nan
    return steps


def _direction(steps: FloatArray) -> str | None:
    rises, falls = (steps > 0).any(), (steps < 0).any()
    if rises == falls or np.isfinite(steps).sum() < FEWEST_ROWS - 1:
        return None
    return "never falls," if rises else "never rises,"


def _pattern(column: FloatArray, data: Data) -> str | None:
    """Describe values that come in runs, in turn or once at each time, as ids do, and otherwise return None."""
    distinct = len(np.unique(column))
    if distinct == 1 or len(column) < max(FEWEST_ROWS, 2 * distinct):
        return None
    if (column[distinct:] == column[:-distinct]).all():
        return "goes round its values in turn,"
    if data.times is not None and data.n_sequences == 1 and data.times.dtype.kind in "iufMm":
        # Rows that all have times of their own are one sequence, so a count that only grows is a measurement.
        if 2 * np.count_nonzero(data.times[1:] == data.times[:-1]) < len(column) - 1:
            return None
        return "has each value once at each time," if separates_times([(column, None)], data.times) else None
    return "never returns to a value," if np.count_nonzero(np.diff(column)) < distinct else None
