"""A Polars frame of results as CSV, TSV, JSON, JSON Lines, Parquet or Arrow."""

from typing import BinaryIO

import polars as pl

# Text that a spreadsheet would evaluate. A sign alone, or before a number, is harmless.
_FORMULA = r"^[=+\-@\t\r]"
_HARMLESS = r"^[+\-]+$|^[+\-][0-9]*\.?[0-9]+([eE][+\-]?[0-9]+)?$"


def write_frame(frame: pl.DataFrame, file: BinaryIO, kind: str, digits: int | None = None) -> None:
    """`digits` fixes the decimals of CSV and TSV, which otherwise read back exactly."""
    if kind in ("csv", "tsv"):
        _inert_frame(frame).write_csv(file, separator="," if kind == "csv" else "\t", float_precision=digits)
    elif kind == "json":
        file.write(f"{frame.write_json()}\n".encode())
    elif kind == "jsonl":
        frame.write_ndjson(file)
    elif kind == "parquet":
        frame.write_parquet(file)
    else:
        frame.write_ipc(file)


def _inert_frame(frame: pl.DataFrame) -> pl.DataFrame:
    names = _inert(pl.Series(frame.columns))
    columns = (_inert(column.alias("")) if column.dtype == pl.String else column for column in frame)
    return pl.DataFrame([column.alias(name) for name, column in zip(names, columns, strict=True)])


def _inert(text: pl.Series) -> pl.Series:
    """An apostrophe tells a spreadsheet that a cell is text."""
    distinct = text.unique()
    formulas = distinct.filter(distinct.str.contains(_FORMULA) & ~distinct.str.contains(_HARMLESS))
    return text.replace(formulas, "'" + formulas) if len(formulas) else text
