"""CSV and its kin. Cells are read as text, and only the columns in use are given a type."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import polars as pl

from wonham.data import Data
from wonham.data.origin import Origin
from wonham.errors import DataError
from wonham.io.columns import Columns, check_size, trimmed
from wonham.io.feed import offered
from wonham.io.layout import Layout, find_layout, rows
from wonham.io.spelling import Roles, Spelling
from wonham.names import listed

_LINE = "line"  # beside the columns "0", "1", ...
_LAST_ROWS = 1000  # that show whether a file's rows are wont to stop short
_TOTAL = re.compile(r"((grand |sub ?)?totals?|sum|summe|gesamt|mean|average):?|(source|notes?):.*", re.IGNORECASE)


def read_delimited(
    texts: Iterable[tuple[str, bool]], origin: Origin, roles: Roles, spelling: Spelling
) -> Iterator[Data]:
    file, texts, any_rows = str(origin.file), iter(texts), False
    wanted = spelling.wanted(roles)
    text, is_last = next(texts)
    while not is_last and not _reaches_data(file, text, wanted, spelling):
        more, is_last = next(texts)
        text += more
    layout = find_layout(file, text, wanted, spelling)
    origin, spelling = (
        origin._replace(header_guessed=layout.header_guessed),
        spelling._replace(separator=layout.separator),
    )
    above = layout.lines_above
    body = "".join(text.split("\n", above)[above:])
    check_size(file, layout.width)
    columns = Columns(file, _names(file, body, layout), layout.header is not None, roles, spelling, layout.numbers_rows)
    if layout.may_have_header:
        warnings.warn(
            f"The first row of {file} is read as data, but it may be the column numbers that pandas writes. "
            "Settle this with header=True or False (--header, --no-header).",
            stacklevel=5,
        )

    def parse(body: str, above: int) -> Iterator[Data]:
        nonlocal any_rows
        cells = _cells(file, body, layout, above, _floats(body, layout, columns))
        _require_no_new_column(file, cells, columns)
        if is_last:
            cells = _without_footer(file, body, cells, spelling)
            if spelling.skip_last is None:
                _require_whole_last_row(file, body, cells, layout, above)
        bare = set(columns.used["columns"]) == set(columns.names)
        cells = _without_layout_rows(file, body, above, cells, bare, is_last, spelling)
        if len(cells):
            any_rows = True
            yield columns.data(cells, origin._replace(lines=cells[_LINE].to_numpy()))

    while True:
        yield from offered(parse, body, above, origin)
        if is_last:
            break
        above, (body, is_last) = above + body.count("\n"), next(texts)
    if not any_rows:
        raise DataError(
            f"{file} has the header {listed(layout.header or [])} and no rows. "
            "If that line is data, say so with header=False (--no-header)."
        )


def _reaches_data(file: str, text: str, wanted: list[str], spelling: Spelling) -> bool:
    """A live feed may so far have sent only its title or its header."""
    if not "".join(text.split("\n", spelling.skip or 0)[spelling.skip or 0 :]).strip():
        return False
    above = find_layout(file, text, wanted, spelling).lines_above
    return bool("".join(text.split("\n", above)[above:]).strip())


def _cells(file: str, body: str, layout: Layout, above: int, floats: Iterable[str] = ()) -> pl.DataFrame:
    """The rows, trimmed, with null for an empty cell."""
    if layout.width > 8:
        check_size(file, layout.width, body.count("\n"), len(body))
    schema = {str(index): pl.String for index in range(layout.width)}
    cells = _regular_cells(body, layout, schema | dict.fromkeys(floats, pl.Float64)) if floats else None
    if (cells := _regular_cells(body, layout, schema) if cells is None else cells) is not None:
        cells = cells.with_row_index(_LINE, above + 1).select(*schema, _LINE)
        is_plain = body.isascii() and not any(mark in body for mark in ' \t"' if mark != layout.separator)
        return cells if is_plain else trimmed(cells)
    records = []
    for line, _, row in rows(file, body, layout.separator, above):
        if any(row[layout.width :]):
            raise DataError(
                f"Line {line} of {file} has {len(row)} cells ({listed(row)}) where the table has {layout.width}. "
                f"Put a cell that holds {layout.separator!r} in quotes, or describe the file with separator= "
                "and skip= (--separator, --skip)."
            )
        records.append([*(row + [""] * layout.width)[: layout.width], line])
    return trimmed(pl.DataFrame(records, {**schema, _LINE: pl.UInt32}, orient="row"))


def _floats(body: str, layout: Layout, columns: Columns) -> list[str]:
    """The columns that begin like 1.5, and that would be floats if they went on so. Polars can parse them directly."""
    first = enumerate(body[:4096].partition("\n")[0].split(layout.separator))
    return [str(at) for at, cell in first if re.fullmatch(r"-?\d+\.\d+", cell) and columns.takes_floats(str(at))]


def _regular_cells(body: str, layout: Layout, schema: Mapping[str, Any]) -> pl.DataFrame | None:
    """Polars is far faster than the csv module, but needs one row a line and quotes right at the separators."""
    if not body or layout.separator == " " or ('"' in body and (' "' in body or '" ' in body)):
        return None
    with suppress(pl.exceptions.PolarsError):
        cells = pl.read_csv(body.encode(), has_header=False, separator=layout.separator, schema=schema)
        if len(cells) == body.count("\n") + (not body.endswith("\n")):
            return cells
    return None


def _names(file: str, body: str, layout: Layout) -> dict[str, str]:
    """A column with no name goes by its number, and is no column at all if it has no values either."""
    header = layout.header or [""] * layout.width
    filled = [bool(name) for name in header]
    for _, _, row in islice(rows(file, body, layout.separator, strict=False), 10):
        filled = [known or any(row[at : at + 1]) for at, known in enumerate(filled)]
    if not all(filled):
        cells = _cells(file, body, layout, layout.lines_above)
        filled = [known or cells[str(at)].count() > 0 for at, known in enumerate(filled)]
    return {str(at): name or str(at + 1) for at, name in enumerate(header) if filled[at]}


def _require_no_new_column(file: str, cells: pl.DataFrame, columns: Columns) -> None:
    for key in cells.columns[:-1]:
        if key not in columns.names and columns.takes_the_rest and cells[key].count():
            raise DataError(
                f"Line {cells[_LINE][cells[key].is_not_null().arg_true()[0]]} of {file} has a value in column "
                f"{int(key) + 1}, which has no name and was empty until then. Choose with columns= (--column)."
            )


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
        if not isinstance(cell, str):
            return cells
        remark = text[-2 * len(cell) - 80 :].rstrip(" \n").endswith(f"\n{cell}") and not cell[0].isdigit()
        if (remark or _TOTAL.fullmatch(cell)) and (cells[key] == cell).sum() == 1:
            raise DataError(
                f"Line {last[_LINE]} of {file} begins with {cell!r} and does not look like data. "
                "Leave it out with skip_last=1 (--skip-last 1), or keep it with 0."
            )
    return cells


def _require_whole_last_row(file: str, text: str, cells: pl.DataFrame, layout: Layout, above: int) -> None:
    """A file that was cut off ends in a short row, whose last cell may have lost digits too.

    Some programs leave out the empty cells at the end of every row, so it is no sign if the rows above do the same.
    """
    last = cells.tail(_LAST_ROWS)
    last = last.filter(_filled(last))
    if not len(last) or last[-1, layout.width - 1] is not None:
        return
    tail = rows(file, text, layout.separator, above, skip=last[0, _LINE] - above - 1, strict=False)
    written = [row for row in tail if any(row.cells)]
    short = [row for row in written if len(row.cells) < layout.width]
    is_lone_line = len(written) == 1 and text.endswith("\n")
    if short and short == written[-1:] and not is_lone_line:
        (final,) = short
        raise DataError(
            f"Line {final.first_line} of {file} has only {len(final.cells)} of the table's {layout.width} cells "
            f"({listed(final.cells)}), as if the file were cut short. "
            "Leave it out with skip_last=1 (--skip-last 1), or read the absent cells as missing with 0."
        )


def _without_layout_rows(
    file: str, text: str, above: int, cells: pl.DataFrame, bare: bool, is_last: bool, spelling: Spelling
) -> pl.DataFrame:
    """Drop empty rows that are only spacing. In a `bare` table, of observations alone, one can be a missing step."""
    filled = _filled(cells)
    if filled.all() or spelling.empty_rows == "missing":
        return cells
    if spelling.empty_rows == "skip" or not bare:
        return cells.filter(filled)
    lines = text.split("\n")
    # A line with nothing on it has one empty cell, so it can be a row only of a one-column table, and not at its end.
    filled_lines = text.rstrip().count("\n") + 1 if is_last else len(lines)
    end = above + filled_lines if cells.width == 2 else 0
    gaps = [line for line in cells[_LINE].filter(~filled) if line < end or lines[line - above - 1].strip(" ")]
    if gaps:
        warnings.warn(
            f"Empty rows of {file} are read as missing steps (line {listed(gaps, 5)}). "
            "Settle this with empty_rows='missing' or 'skip' (--empty-rows).",
            stacklevel=5,
        )
    return cells.filter(filled | cells[_LINE].is_in(gaps))
