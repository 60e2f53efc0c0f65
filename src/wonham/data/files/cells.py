"""Give a column of text its type, where that loses nothing. What stays text is for the model to interpret."""

import warnings

import polars as pl

from wonham.common.names import listed
from wonham.data import NOT_AVAILABLE, Ambiguous, Origin
from wonham.data.files.spelling import Spelling
from wonham.errors import DataError

_GROUPING = {".": "[,' \u00a0\u202f\u2019]", ",": "[.' \u00a0\u202f\u2019]"}  # by decimal mark


def as_ids(column: pl.Series, origin: Origin) -> pl.Series:
    """Ids are never merged on a guess, but two that differ only as slips of typing do are worth a word."""
    column = _as_integers(column)
    if column.dtype != pl.String:
        return column
    column = column.str.normalize("NFC")
    ids = column.unique(maintain_order=True).drop_nulls()
    plain = ids.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    if len(alike := plain.filter(plain.is_duplicated())):
        warnings.warn(
            f"The ids {listed(ids.filter(plain == alike[0]).to_list())} in column {column.name} of {origin.file} "
            "look alike, and are read as separate sequences.",
            stacklevel=2,
        )
    return column


def _as_integers(column: pl.Series) -> pl.Series:
    """Integers if that is exactly how the cells are spelt, which 007 and +1 are not."""
    integers = column.cast(pl.Int64, strict=False)
    return integers if integers.count() == column.count() and integers.cast(pl.String).equals(column) else column


def as_numbers(column: pl.Series, origin: Origin, spelling: Spelling, may_be_symbols: bool = True) -> pl.Series:
    """Floats if the cells are numbers and some are fractions, since those are not symbols. Then NA is a gap.

    Whole numbers with NA among them stay text if they may be symbols, because NA may be one too.
    """
    spelling = spelling._replace(decimal=spelling.decimal or spelling.settled.get(column.name))
    usual = spelling.usual_decimal(column.name)
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.count() < column.count() or usual == ",":
        column = _plain_numbers(column, usual, origin, spelling)
        numbers = column.cast(pl.Float64, strict=False)
    if not any(_has_fractions(column.head(rows), numbers.head(rows)) for rows in (100, len(column))):
        if not may_be_symbols and 0 < numbers.count() < column.count():
            column = column.set(column.str.to_lowercase().is_in(NOT_AVAILABLE).fill_null(False), None)
        return _as_integers(column)
    if numbers.count() == column.count():
        spelling.settled.setdefault(column.name, usual)
        return numbers
    others = column.filter(numbers.is_null()).drop_nulls()
    return numbers if others.str.to_lowercase().is_in(NOT_AVAILABLE).all() else column


def _has_fractions(column: pl.Series, numbers: pl.Series) -> bool:
    return column.filter(numbers.is_not_null()).str.contains("[.eE]").any()


def _plain_numbers(column: pl.Series, usual: str, origin: Origin, spelling: Spelling) -> pl.Series:
    """A column of mostly numbers, respelt with a decimal point and no grouping of digits."""
    fits = {mark: column.str.contains(_number_pattern(mark)).fill_null(False) for mark in spelling.decimal or ".,"}
    mark = max(fits, key=lambda mark: (fits[mark].sum(), mark == usual))
    if 2 * fits[mark].sum() < column.count() - column.str.to_lowercase().is_in(NOT_AVAILABLE).sum():
        return column
    if len(fits) == 2 and fits["."].sum() == fits[","].sum():
        doubtful = (fits["."] & fits[","] & column.str.contains("." if mark == "," else ",", literal=True)).arg_true()
        if len(doubtful):
            raise Ambiguous(
                f"The mark in {column[doubtful[0]]!r} ({place_of(column, doubtful[0], origin)}) could group thousands "
                "or start the decimals. Name the decimal mark with decimal= (--decimal).",
                decimal=".",
            )
    if len({fit.sum() for fit in fits.values()}) == 2:
        spelling.settled[column.name] = mark
    plain = column.str.replace_all(_GROUPING[mark], "").str.replace(",", ".").str.replace("\u2212", "-")
    # A number in the other convention must not pass for one in this.
    if len(strays := (~fits[mark] & column.cast(pl.Float64, strict=False).is_finite()).arg_true()):
        raise DataError(
            f"The number {column[strays[0]]!r} ({place_of(column, strays[0], origin)}) does not have the decimal mark "
            f"{mark!r}. Use one mark throughout."
        )
    return plain.zip_with(fits[mark], column)


def _number_pattern(mark: str) -> str:
    whole = f"([1-9][0-9]{{0,2}}({_GROUPING[mark]}[0-9]{{3}})+|[0-9]+)"
    return f"^[-+\u2212]?({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"


def place_of(column: pl.Series, row: int, origin: Origin) -> str:
    return f"{origin.describe(row, row)[0]}, column {column.name}"
