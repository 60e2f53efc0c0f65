"""CSV and its kin. Every cell is read as text, and only the columns in use are given a type."""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import polars as pl

from wonham.data import Data
from wonham.data.frames import name_list
from wonham.data.origin import Origin
from wonham.errors import DataError
from wonham.io.cells import as_ids, as_numbers, as_times
from wonham.io.layout import Layout, find_layout, rows
from wonham.io.spelling import Spelling, folded
from wonham.names import listed

_LINE = "line"  # beside the columns "0", "1", ...
_TOTAL = re.compile(r"((grand |sub ?)?totals?|sum|summe|gesamt|mean|average):?|(source|notes?):.*", re.IGNORECASE)


def read_delimited(file: str, text: str, roles: Mapping[str, Any], spelling: Spelling) -> Data:
    asked = {role: [str(name) for name in name_list(names)] for role, names in roles.items()}
    layout = find_layout(file, text, [name for names in asked.values() for name in names], spelling)
    cells = _cells(file, text, layout)
    names = _names(cells, layout)
    used = {role: [_find(file, name, names, layout) for name in wanted] for role, wanted in asked.items()}
    if roles["columns"] is None:
        used["columns"] = [key for key in names if not any(key in keys for keys in used.values())]
    spelling = spelling._replace(separator=layout.separator)
    cells = _without_footer(file, text, cells, spelling)
    cells = _without_layout_rows(file, text, cells, set(used["columns"]) == set(names), spelling)
    if cells.is_empty():
        raise DataError(
            f"{file} has the header {listed(layout.header or [])} and no rows. "
            "If that line is data, say so with header=False (--no-header)."
        )

    origin = Origin(file=file, lines=cells[_LINE].to_numpy(), header_guessed=layout.header_guessed)
    titles = _distinct(names)
    # The quoted name suits messages, and Polars would take a bare ^name$ for a pattern.
    typed = {
        titles[key]: _typed(cells[key].alias(repr(titles[key])), role, origin, spelling)
        for role, keys in used.items()
        for key in keys
    }
    chosen = {role: [titles[key] for key in keys] for role, keys in used.items()}
    return Data.from_origin(pl.DataFrame(typed), origin, **chosen)


def _typed(column: pl.Series, role: str, origin: Origin, spelling: Spelling) -> pl.Series:
    if role == "by":
        return as_ids(column, origin)
    if spelling.missing:
        column = column.set(column.is_in(spelling.missing).fill_null(False), None)
    if role == "time":
        return as_times(column, origin, spelling)
    if role == "label" or (role == "columns" and spelling.symbols is not None):
        return column
    return as_numbers(column, origin, spelling)


def _cells(file: str, text: str, layout: Layout) -> pl.DataFrame:
    """The rows below the header, trimmed, with null for an empty cell."""
    schema = {str(index): pl.String for index in range(layout.width)}
    cells = _regular_cells(text, layout, schema)
    if cells is None:
        records = []
        for line, _, row in rows(file, text, layout.separator, layout.lines_above):
            if any(row[layout.width :]):
                raise DataError(
                    f"Line {line} of {file} has {len(row)} cells ({listed(row)}) where the table has {layout.width}. "
                    f"Put a cell that holds {layout.separator!r} in quotes, or describe the file with separator= "
                    "and skip= (--separator, --skip)."
                )
            records.append([*(row + [""] * layout.width)[: layout.width], line])
        cells = pl.DataFrame(records, {**schema, _LINE: pl.UInt32}, orient="row")
    trimmed = [pl.col(key).str.strip_chars() for key in schema]
    return cells.with_columns(pl.when(column != "").then(column) for column in trimmed)


def _regular_cells(text: str, layout: Layout, schema: Mapping[str, Any]) -> pl.DataFrame | None:
    """Polars is far faster than the csv module, but needs one row a line and quotes right at the separators."""
    body = text.split("\n", layout.lines_above)[layout.lines_above :]
    if not body or layout.separator == " " or ('"' in body[0] and (' "' in body[0] or '" ' in body[0])):
        return None
    with suppress(pl.exceptions.PolarsError):
        cells = pl.read_csv(body[0].encode(), has_header=False, separator=layout.separator, schema=schema)
        if len(cells) == body[0].count("\n") + (not body[0].endswith("\n")):
            return cells.with_row_index(_LINE, layout.lines_above + 1).select(*schema, _LINE)
    return None


def _names(cells: pl.DataFrame, layout: Layout) -> dict[str, str]:
    """A column with no name goes by its number, and is no column at all if it has no values either."""
    header = enumerate(layout.header or [""] * layout.width)
    return {str(at): name or str(at + 1) for at, name in header if name or cells[str(at)].count()}


def _distinct(names: dict[str, str]) -> dict[str, str]:
    titles = list(names.values())
    return {key: name if titles.count(name) == 1 else f"{name} ({int(key) + 1})" for key, name in names.items()}


def _find(file: str, wanted: str, names: dict[str, str], layout: Layout) -> str:
    keys = (
        [key for key, name in names.items() if name == wanted]
        or [key for key, name in names.items() if folded(name) == folded(wanted)]
        or [key for key in names if str(int(key) + 1) == wanted]
    )
    if len(keys) == 1:
        return keys[0]
    if keys:
        raise DataError(f"{file} has {wanted!r} as columns {listed([int(key) + 1 for key in keys])}. Give the number.")
    if layout.header is None:
        raise DataError(f"{file} has no header, so no column {wanted!r}. Give a number from 1 to {layout.width}.")
    hint = " If those are several, give separator= (--separator)." if len(names) == 1 else ""
    raise DataError(f"{file} has no column {wanted!r}. Its columns are {listed(list(names.values()))}.{hint}")


def _filled(cells: pl.DataFrame) -> pl.Series:
    return cells.select(pl.any_horizontal(pl.exclude(_LINE).is_not_null())).to_series()


def _without_footer(file: str, text: str, cells: pl.DataFrame, spelling: Spelling) -> pl.DataFrame:
    filled = _filled(cells).arg_true()
    if spelling.skip_last:
        kept = len(filled) - spelling.skip_last
        return cells.head(filled[kept - 1] + 1 if kept > 0 else 0)
    if spelling.skip_last is None and len(filled) > 1 and cells.width > 2:
        last = cells.row(filled[-1], named=True)
        key, cell = next((key, cell) for key, cell in last.items() if cell is not None)
        remark = text[-2 * len(cell) - 80 :].rstrip(" \n").endswith(f"\n{cell}") and not cell[0].isdigit()
        if (remark or _TOTAL.fullmatch(cell)) and (cells[key] == cell).sum() == 1:
            raise DataError(
                f"Line {last[_LINE]} of {file} begins with {cell!r} and does not look like data. "
                "Leave it out with skip_last=1 (--skip-last 1), or keep it with 0."
            )
    return cells


def _without_layout_rows(file: str, text: str, cells: pl.DataFrame, bare: bool, spelling: Spelling) -> pl.DataFrame:
    """Drop empty rows that are only spacing. In a `bare` table, of observations alone, one can be a missing step."""
    filled = _filled(cells)
    if filled.all() or spelling.empty_rows == "missing":
        return cells
    if spelling.empty_rows == "skip" or not bare:
        return cells.filter(filled)
    lines = text.split("\n")
    # A line with nothing on it has one empty cell, so it can be a row only of a one-column table, and not at its end.
    end = text.rstrip().count("\n") + 1 if cells.width == 2 else 0
    gaps = [line for line in cells[_LINE].filter(~filled) if line < end or lines[line - 1].strip(" ")]
    if gaps:
        warnings.warn(
            f"Empty rows of {file} are read as missing steps (line {listed(gaps, 5)}). "
            "Settle this with empty_rows='missing' or 'skip' (--empty-rows).",
            stacklevel=4,
        )
    return cells.filter(filled | cells[_LINE].is_in(gaps))
