"""Read a column as times: dates, months, quarters, weeks and clock times, whether typed or written as text.

Polars does the parsing, and is imported only when some text looks like a time.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
lazy import polars as pl

from wonham.common.arrays import Array
from wonham.data.channels import NOT_AVAILABLE
from wonham.data.coercion import time_array
from wonham.data.frames import first_column, is_frame
from wonham.errors import DataError

_DATES = (
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "/", ".", "")),
    *(f"{order}{year}" for order in ("%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d.%m.") for year in ("%Y", "%y")),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%d%b%Y"),
    *("%A, %B %d, %Y", "%A, %d %B %Y", "%a, %d %b %Y"),
)
_MONTHS = (
    *("%Y-%m", "%Y/%m", "%YM%m", "%m/%Y", "%m-%Y"),
    *("%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%Y %b", "%Y-%b", "%Y %B"),
)
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M %p", "%I:%M:%S %p")
# What may follow a date.
_ENDINGS = ("", *(f" {clock}" for clock in _CLOCKS), *(f"T{clock}" for clock in _CLOCKS[:2]))
_ENDINGS += (*(f"{gap}%H:%M:%S%.f%#z" for gap in " T"), " %H:%M:%S%.f %#z", " %H:%M:%S%.f UTC", "T%H%M%S")
# The forms that no format string describes, each with a pattern.
_QUARTER, _WEEK, _CLOCK = "a quarter", "a week", "a clock time"
_PATTERNS = {
    _QUARTER: r"(?i)^(?:(\d{4})[-/:. ]?Q([1-4])|Q([1-4])[-/ ]?(\d{4}))$",
    _WEEK: r"^(\d{4})-?W(\d\d)$",
    _CLOCK: r"(?i)^\d\d?:\d\d(:\d\d(\.\d+)?)?( [AP]M)?$",
}
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, None)}
_YEARS = 1600, 2200  # between which a run of digits is taken for a date
_SHARE_OF_TIMES = 0.8  # of a column's cells. The rest are then mistakes, and not signs that it holds something else
_FEWEST_MONTHS = 13  # which show a turn of the year
_FIRST_ROWS, _LONG = 64, 10_000  # rows


class Times(NamedTuple):
    """A column that has been read as times."""

    values: Array  # numbers, datetime64, timedelta64 since midnight, or text that is no time
    is_clock: bool = False
    dates: pl.Series | None = None  # the parsed column, if text gave whole dates
    text: Array | None = None  # the cells, if day and month could be swapped. `values` then show only their order


def read_times(
    source: Any,
    settled: dict[str, str] | None = None,
    name: str = "",
    date_format: str | None = None,
    place: Callable[[int], str] = "position {}".format,
    is_whole: bool = True,
) -> Times:
    """Read a series, an array or a list as times.

    `settled` remembers the format of the column `name` from one block of rows to the next. `is_whole` says that there
    are no other blocks. `place` describes a row for a message.
    """
    settled, key = {} if settled is None else settled, f"date {name}"
    known = date_format or settled.get(key)
    if (cells := _text(source)) is None:
        values = time_array(source)
        if known is None and len(values) and values.dtype.kind in "iuf":
            known = settled[key] = _compact_form(values)
        if not known or values.dtype.kind not in "iuf":
            return Times(values)
        cells = _digits(values)
    opening = cells.drop_nulls().head(_FIRST_ROWS).to_list()
    forms = [known] if known else forms_of(opening)
    readings = {form: _parsed(cells, form) for form in forms}
    best = max(readings, key=lambda form: readings[form].count(), default=None)
    if best is None or (not known and best not in _DATES and readings[best].count() < _SHARE_OF_TIMES * cells.count()):
        return Times(time_array(source))
    times = readings[best]
    if times.count() < cells.count():
        unread = (times.is_null() & ~cells.str.to_lowercase().is_in(NOT_AVAILABLE)).arg_true()
        if len(unread):
            raise DataError(
                f"{cells[unread[0]]!r} ({place(unread[0])}) is not "
                f"{best if best in _PATTERNS else f'a date of the form {best}'}. "
                "Correct it, or give a file's form with date_format= (--date-format)."
            )
    readings = _evenly_spaced({form: reading for form, reading in readings.items() if reading.count() == times.count()})
    (best, times), *others = readings.items()
    for form, other in others:
        if len(differs := (other != times).arg_true()):
            if is_whole and times.rank("dense").equals(other.rank("dense")):
                return Times(times.to_numpy(), text=cells.to_numpy())
            raise ambiguous_date(cells[differs[0]], place(differs[0]), best, form)
    if not others:
        settled[key] = best
    return _as_times(times, cells, best)


def ambiguous_date(cell: str, place: str, *forms: str) -> DataError:
    return DataError(
        f"The date {cell!r} ({place}) could be {' or '.join(forms)}. "
        "Say which with date_format= (--date-format), or in a frame convert the column to dates."
    )


def _as_times(times: pl.Series, cells: pl.Series, form: str) -> Times:
    if form == _CLOCK:
        return Times(times.to_numpy() - np.datetime64(0, "D"), is_clock=True)
    shows_clock = any(some.str.contains(":", literal=True).any() for some in (cells.head(1), cells))
    if not shows_clock and not (times != times.dt.truncate("1d")).any():
        times = times.dt.date()
    return Times(times.to_numpy(), dates=times if "%d" in form and form != "%Y%m%d" else None)


def _evenly_spaced(readings: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """Of several ways to read the same dates, keep the only one that spaces them evenly, if there is one.

    The first days of twelve months could also be the first twelve days of January, but not for several years.
    """
    if len(readings) < 2:
        return readings
    gaps = {form: np.diff(times.drop_nulls().unique().sort().to_numpy()) for form, times in readings.items()}
    even = [form for form, steps in gaps.items() if len(steps) >= _FEWEST_MONTHS - 1 and steps.max() < 2 * steps.min()]
    return {even[0]: readings[even[0]]} if len(even) == 1 else readings


def _text(source: Any) -> pl.Series | None:
    """Return the cells as Polars text if they are clock times or text that may hold times, and otherwise None."""
    if is_frame(source):
        if (column := first_column(source)).kind in ("float", "whole", "date"):
            return None
        cells = column.native if column.backend == "polars" else column.items()
    elif isinstance(source, list | tuple) or getattr(getattr(source, "dtype", None), "kind", None) in ("U", "O"):
        cells = source if isinstance(source, list | tuple) else np.asarray(source).tolist()
    else:
        return None
    first = next((cell for cell in cells[:_FIRST_ROWS] if cell is not None and type(cell) is not float), None)
    if not isinstance(first, str | time) or (isinstance(first, str) and not re.search(r"\d", "".join(_some(cells)))):
        return None
    if isinstance(cells, pl.Series):
        return (cells.dt.to_string("%H:%M:%S%.f") if cells.dtype == pl.Time else cells.cast(pl.String)).alias("")
    texts = [str(cell) if isinstance(cell, str | time) else None for cell in cells]
    return pl.Series(texts, dtype=pl.String).str.strip_chars().replace("", None)


def _some(cells: Any) -> list[str]:
    return [cell for cell in cells[:_FIRST_ROWS] if isinstance(cell, str)]


def _digits(values: Array) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(pl.Int64, strict=False).cast(pl.String)


def _compact_form(values: Array) -> str:
    """Return the format of numbers that all spell dates, as 20240131 or 202401 do, and "" for any others."""
    first = next((value for value in values[:_FIRST_ROWS].tolist() if value == value), 0)
    for form, scale in (("%Y%m%d", 10_000), ("%Y%m", 100)):
        low, high = _YEARS[0] * scale, _YEARS[1] * scale
        if not low < first < high or not 1 <= first * 100 // scale % 100 <= 12:
            continue
        known = values[values == values]
        if (known % 1).any() or known.min() < low or known.max() > high:
            continue
        is_enough = scale == 10_000 or len(np.unique(known)) >= _FEWEST_MONTHS
        if is_enough and not _parsed(_digits(known), form).has_nulls():
            return form
    return ""


def forms_of(cells: Sequence[Any]) -> tuple[str, ...]:
    """Return the formats of time that fit the first of these cells to hold a digit."""
    first = next((cell for cell in cells if isinstance(cell, str) and re.search(r"\d", cell)), "")
    return _forms_of(first.strip()[:40])


@lru_cache
def _forms_of(cell: str) -> tuple[str, ...]:
    """Let Python pick the candidates, since it is stricter than Polars about the digits of a year."""
    if found := tuple(form for form, pattern in _PATTERNS.items() if re.match(pattern, cell)):
        return found
    if not re.search(r"\d\d.*\d|\d.*\d\d|[A-Za-z]{3}-\d\d", cell):
        return ()
    openings = [cell[:end] for end, character in enumerate(f"{cell} ") if character in " T"]
    dates = tuple(form for form in _DATES if any(_fits(opening, form) for opening in openings))
    return dates or tuple(form for form in _MONTHS if _fits(cell, form))


def _fits(cell: str, form: str) -> bool:
    with suppress(ValueError):
        year = datetime.strptime(cell, form).year
        return form != "%Y%m%d" or (len(cell) == 8 and _YEARS[0] <= year < _YEARS[1])
    return False


def holds_times(cells: Sequence[Any], date_format: str | None = None) -> Array | None:
    """Return the times if most of these cells spell one, with NaT for the others, and otherwise None."""
    forms = forms_of(cells[:_FIRST_ROWS])
    if not forms and not date_format:
        return None
    if (text := _text(cells)) is None:
        return None
    readings = {form: _parsed(text, form) for form in (*filter(None, [date_format]), *forms)}
    best = max(readings, key=lambda form: readings[form].count())
    filled = text.count() - text.str.to_lowercase().is_in(NOT_AVAILABLE).arg_true().len()
    return _as_times(readings[best], text, best).values if readings[best].count() >= _SHARE_OF_TIMES * filled else None


def _parsed(cells: pl.Series, form: str) -> pl.Series:
    """Parse cells as datetimes, with null where one does not have this format. A period is given by its start."""
    if form == _QUARTER:
        cells = cells.str.replace(_PATTERNS[form], "${1}${4}-Q${2}${3}")
        return _first_fit(
            cells.str.replace_many(["Q1", "Q2", "Q3", "Q4"], ["01", "04", "07", "10"]) + "-01", ["%Y-%m-%d"]
        )
    if form == _WEEK:
        return _first_fit(cells.str.replace(_PATTERNS[form], "${1}-W${2}-1"), ["%G-W%V-%u"])
    if form == _CLOCK:
        return _first_fit("1970-01-01 " + cells, [f"%Y-%m-%d {clock}" for clock in _CLOCKS])
    if not re.search("%-?[dejuwsFDxc+]", form):
        parts = {"%d": "%d", "%m": "%[mbB]", "%Y": "%[Yy]"}
        lacking = [part for part, pattern in parts.items() if not re.search(pattern, form)]
        filling = " ".join("1970" if part == "%Y" else "01" for part in lacking)
        return _first_fit(f"{filling} " + cells, [f"{' '.join(lacking)} {form}"])
    return _first_fit(cells, [form + ending for ending in _ENDINGS])


def _first_fit(cells: pl.Series, forms: list[str]) -> pl.Series:
    """Parse each cell by the first format that fits it. A time with an offset becomes UTC."""
    is_fine = (cells.str.len_bytes() > 24).any() and cells.str.contains(r":\d\d\.\d{6}0*[1-9]").any()
    unit: Literal["us", "ns"] = "ns" if is_fine else "us"

    def parsed(some: pl.Series, form: str) -> pl.Series:
        with suppress(pl.exceptions.PolarsError):
            times = some.str.to_datetime(form, time_unit=unit, strict=False, cache="%S" not in form)
            return times.dt.replace_time_zone(None)
        return pl.Series(dtype=pl.Datetime(unit)).extend_constant(None, len(some))

    if len(cells) > _LONG:  # A form that does not fit costs as much as one that does, so the opening's goes first.
        opening = cells.head(_FIRST_ROWS)
        whole_seconds = [form.removesuffix("%.f") for form in forms if form.endswith("%.f")]  # far faster in Polars
        forms = sorted([*whole_seconds, *forms], key=lambda form: not parsed(opening, form).count())
    times = parsed(cells, forms[0])
    for form in forms[1:]:
        if times.count() < cells.count():
            rows = (times.is_null() & cells.is_not_null()).arg_true()
            times = times.scatter(rows, parsed(cells.gather(rows), form))
    return times


def month_numbers(cells: Sequence[Any]) -> Array | None:
    """Return numbers from 1 to 12 if the cells are all months' names in English, whole or as three letters."""
    numbers = [_MONTH_NUMBERS.get(cell.casefold()) if isinstance(cell, str) else None for cell in cells]
    return None if None in numbers or not numbers else np.array(numbers)


def combined(parts: Sequence[Array], units: Sequence[str]) -> Array:
    """Make one time from columns that each hold a part of it, coarsest first.

    A part is a datetime or a duration, or else a count in one of NumPy's units, or in quarters for "Q".
    """
    total: Any = np.datetime64(0, "Y")
    for part, unit in zip(parts, units, strict=True):
        if part.dtype.kind not in "Mm":
            counted = part.astype(np.float64) - {"Y": 1970, "Q": 1, "M": 1, "D": 1}.get(unit, 0)
            factor, unit = {"Q": (3, "M"), "s": (10**6, "us")}.get(unit, (1, unit))
            part = np.round(counted * factor).astype(f"m8[{unit}]")
        total = part if part.dtype.kind == "M" else total + part
    return total.astype("M8[D]" if np.can_cast(total.dtype, "M8[D]") else np.result_type(total.dtype, "M8[us]"))
