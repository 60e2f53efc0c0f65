"""Write Polars frames of results as CSV, TSV, JSON, JSON Lines, Parquet, Arrow or Excel."""

import math
import os
import re
from collections.abc import Iterable
from datetime import date, datetime
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import polars as pl
lazy from xlsxwriter import Workbook

from wonham.errors import DataError

_SHEET_ROWS, _SHEET_COLUMNS = 2**20 - 1, 2**14
# Text that a spreadsheet would evaluate. A sign alone, or before a number, is harmless.
_FORMULA = r"^[=+\-@\t\r]"
_HARMLESS = r"^[+\-]+$|^[+\-][0-9]*\.?[0-9]+([eE][+\-]?[0-9]+)?$"


def write_frames(frames: Iterable[pl.DataFrame], file: BinaryIO, format: str, digits: int | None = None) -> None:
    """Write one table from one or more blocks of rows. `digits` fixes the decimals of CSV and TSV."""
    try:
        _write(frames, file, format, digits)
    except (OSError, pl.exceptions.PolarsError) as error:
        if code := re.search(r"\(os error (\d+)\)", str(error)):  # how Polars reports a full disk
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
        raise


def _write(frames: Iterable[pl.DataFrame], file: BinaryIO, format: str, digits: int | None) -> None:
    if format in ("parquet", "arrow"):
        return _write_columnar(frames, file, format)
    if format == "xlsx":
        return _write_sheet(frames, file)
    for at, frame in enumerate(frames):
        if format == "json":
            file.write(f"{',' if at else '['}{frame.write_json()[1:-1]}".encode())
        elif format == "jsonl":
            frame.write_ndjson(file)
        else:
            separator = "," if format == "csv" else "\t"
            frame = frame if digits is None else _without_minus_zeros(frame, digits)
            _without_formulas(frame).write_csv(file, include_header=not at, separator=separator, float_precision=digits)
        file.flush()
    file.write(b"]\n" if format == "json" else b"")
    return None


def _write_columnar(frames: Iterable[pl.DataFrame], file: BinaryIO, format: str) -> None:
    """The blocks wait on disk, because a later one may widen a column's type."""
    frames = iter(frames)
    first, second = next(frames), next(frames, None)
    if second is None:
        (first.write_parquet if format == "parquet" else first.write_ipc)(file)
        return
    with TemporaryDirectory() as folder:
        parts = []
        for at, frame in enumerate(chain([first, second], frames)):
            frame.write_ipc(part := Path(folder, str(at)), compression="lz4")
            parts.append(pl.scan_ipc(part, glob=False))
        table = pl.concat(parts, how="vertical_relaxed")
        (table.sink_parquet if format == "parquet" else table.sink_ipc)(file)


def _write_sheet(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Write plain cells, since an Excel table would refuse two names that differ only in letter case."""
    literal = {"strings_to_formulas": False, "strings_to_urls": False, "remove_timezone": True}
    options = {**literal, "default_date_format": "yyyy-mm-dd hh:mm:ss", "in_memory": True}
    with Workbook(content := BytesIO(), options) as book:  # on a full disk the library would leave its own files
        sheet, done = book.add_worksheet(), 0
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.add_write_handler(float, _write_unusual)
        sheet.add_write_handler(int, _write_unusual)
        sheet.add_write_handler(date, _write_early)
        sheet.add_write_handler(datetime, _write_early)
        for frame in frames:
            if done + len(frame) > _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
                raise DataError(
                    f"A sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns at most. Write CSV or Parquet."
                )
            sheet.write_row(0, 0, frame.columns)
            for row in frame.iter_rows():
                sheet.write_row(done := done + 1, 0, row)
    file.write(content.getbuffer())


def _write_unusual(sheet: Any, row: int, column: int, number: float, *style: Any) -> int | None:
    """Write infinity, which a sheet lacks, and a long id, which it would round, as text."""
    exact = abs(number) < (10**15 if isinstance(number, int) else math.inf)
    return None if exact else sheet.write_string(row, column, str(number))


def _write_early(sheet: Any, row: int, column: int, day: date, *style: Any) -> int | None:
    """Write a date before March 1900 as text. Sheets begin in that year, and Excel gives it a 29 February."""
    return None if (day.year, day.month) >= (1900, 3) else sheet.write_string(row, column, str(day))


def _without_minus_zeros(frame: pl.DataFrame, digits: int) -> pl.DataFrame:
    """Drop the sign of what rounds to zero, which is often that of a rounding error."""

    def unsigned(column: pl.Series) -> pl.Series:
        return column.set((column.abs() < 0.5 * 10.0**-digits).fill_null(False), 0.0)

    # Polars would take a name such as ^x$ for a pattern.
    return pl.DataFrame([unsigned(old.alias("")).alias(old.name) if old.dtype.is_float() else old for old in frame])


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    names = _escaped(pl.Series(frame.columns))
    columns = (_escaped(column.alias("")) if column.dtype == pl.String else column for column in frame)
    return pl.DataFrame([column.alias(name) for name, column in zip(names, columns, strict=True)])


def _escaped(text: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would evaluate."""
    distinct = text.unique()
    formulas = distinct.filter(distinct.str.contains(_FORMULA) & ~distinct.str.contains(_HARMLESS))
    return text.replace(formulas, "'" + formulas) if len(formulas) else text
