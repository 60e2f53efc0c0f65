"""Read a column of text as times."""

from contextlib import suppress
from datetime import datetime
from typing import Literal

import polars as pl

from wonham.data.origin import Origin
from wonham.errors import DataError
from wonham.io.cells import as_numbers, place_of
from wonham.io.spelling import Spelling

_DATES = [
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(f"{order}{year}" for order in ("%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d.%m.") for year in ("%Y", "%y")),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"),
]
_CLOCKS = ["", *(gap + clock for gap in " T" for clock in ("%H:%M:%S%.f", "%H:%M", "%H:%M:%S%.f%#z"))]
_CLOCKS += [" %I:%M %p", " %I:%M:%S %p"]


def as_times(column: pl.Series, origin: Origin, spelling: Spelling) -> pl.Series:
    """Dates or numbers. Anything else, such as 1954Q3, stays text and is not checked for order."""
    known = spelling.date_format or spelling.settled.get(f"date {column.name}")
    if known is None:
        opening = column.drop_nulls().head(1)
        dates = [date for date in _DATES if len(opening) and _begins_with(opening[0], date)]
    else:
        dates = [known]
    readings = {date: _dates(column, [date + clock for clock in _CLOCKS]) for date in dates}
    if not readings:
        return as_numbers(column, origin, spelling)

    best = max(readings, key=lambda date: readings[date].count())
    times = readings[best]
    if len(unread := (times.is_null() & column.is_not_null()).arg_true()):
        raise DataError(
            f"{column[unread[0]]!r} ({place_of(column, unread[0], origin)}) is not a date of the form {best}. "
            "Correct it, or give the form with date_format= (--date-format)."
        )
    for date, other in readings.items():
        if other.count() == times.count() and len(differs := (other != times).arg_true()):
            raise DataError(
                f"The date {column[differs[0]]!r} ({place_of(column, differs[0], origin)}) could be {best} or {date}. "
                "Say which with date_format= (--date-format)."
            )
    if sum(other.count() == times.count() for other in readings.values()) == 1:
        spelling.settled[f"date {column.name}"] = best
    return times if column.str.contains(":", literal=True).any() or _has_clock(times) else times.dt.date()


def _has_clock(times: pl.Series) -> bool:
    return (times != times.dt.truncate("1d")).any()


def _begins_with(cell: str, date: str) -> bool:
    """Python is stricter than Polars about the digits of a year, so it picks the candidates."""
    for end in (at for at, character in enumerate(f"{cell[:40]} ") if character in " T"):
        with suppress(ValueError):
            return bool(datetime.strptime(cell[:end], date))
    return False


def _dates(column: pl.Series, forms: list[str]) -> pl.Series:
    """Each cell by the first form that fits it. A time with an offset becomes UTC."""
    is_fine = (column.str.len_bytes() > 24).any() and column.str.contains(r":\d\d\.\d{6}0*[1-9]").any()
    unit: Literal["us", "ns"] = "ns" if is_fine else "us"
    times = pl.Series(column.name, dtype=pl.Datetime(unit)).extend_constant(None, len(column))
    for form in forms:
        if times.count() < column.count():
            with suppress(pl.exceptions.PolarsError):
                parsed = column.str.to_datetime(form, time_unit=unit, strict=False)
                times = times.fill_null(parsed.dt.replace_time_zone(None))
    return times
