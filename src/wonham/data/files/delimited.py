"""CSV and its kin. Cells are read as text, and only the columns in use are given a type."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby, islice
from typing import Any

import polars as pl

from wonham.common.names import listed
from wonham.data import Data, Origin
from wonham.data.files import flaws
from wonham.data.files.columns import Columns, check_size, trimmed
from wonham.data.files.feed import offered
from wonham.data.files.flaws import LINE, WIDTH, Block
from wonham.data.files.layout import Layout, find_layout
from wonham.data.files.source import end_of_rows
from wonham.data.files.spelling import Roles, Spelling
from wonham.data.files.splitting import column_of, holds_figures, rows
from wonham.errors import DataError

_OPENING = 2**14  # characters
_FLOAT = re.compile(r"-?\d+\.\d+(e[-+]\d+)?")


def read_delimited(
    texts: Iterable[tuple[str, bool]], origin: Origin, roles: Roles, spelling: Spelling
) -> Iterator[Data]:
    file, texts = str(origin.file), iter(texts)
    wanted = spelling.wanted(roles)
    text, is_last = next(texts)
    while not is_last and not _reaches_data(file, text, wanted, spelling):
        more, is_last = next(texts)
        text += more
    layout = find_layout(file, text, wanted, spelling)
    origin = origin._replace(header_guessed=layout.header_guessed)
    spelling = spelling._replace(separator=layout.separator)
    above = layout.lines_above
    body = _below(text, above)
    check_size(file, layout.width)
    names = _names(file, body, layout)
    columns = Columns(file, names, layout.header is not None, roles, spelling, layout.numbers_rows)
    if spelling.empty_rows is None and _holds_sentences(file, body[: 4 * _OPENING], layout, columns):
        spelling, origin = spelling._replace(empty_rows="split"), origin._replace(case_matters=True)
    if spelling.empty_rows == "split":
        if roles["by"]:
            raise DataError("by= (--by) and empty_rows='split' both tell sequences apart. Give one of them.")
        name = "sequence" + "_" * sum(name.startswith("sequence") for name in names.values())
        names, roles = names | {str(layout.width): name}, {**roles, "by": [name]}
        columns = Columns(file, names, layout.header is not None, roles, spelling, layout.numbers_rows)
    table, any_rows = _Table(file, layout, columns, spelling, flaws.is_double_spaced(text, is_last)), False

    def parse(body: str, above: int) -> Iterator[Data]:
        nonlocal any_rows
        if len(cells := table.cells(body, above, is_last)):
            any_rows = True
            yield columns.data(cells, origin._replace(lines=cells[LINE].to_numpy()))
        table.remember(body)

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
    if not _below(text, spelling.skip or 0).strip():
        return False
    return bool(_below(text, find_layout(file, text, wanted, spelling).lines_above).strip())


def _holds_sentences(file: str, body: str, layout: Layout, columns: Columns) -> bool:
    """Whether blank rows stand between runs of tokens, and no id, time or row number carries on across them."""
    blank = f'[ "{re.escape(layout.separator)}]*'
    if layout.width == 1 or columns.used["by"] or columns.used["time"] or not re.search(f"\n{blank}\n", body):
        return False
    opening = list(rows(file, body, layout.separator, strict=False))
    runs = [list(run) for is_filled, run in groupby(opening, lambda row: any(row.cells)) if is_filled]
    table = [row for run in runs for row in run]
    cells = {key: column_of(table, int(key)) for key in columns.names}
    if not 1 < len(runs) < len(table) or any(holds_figures(cells[key]) for key in columns.used["columns"]):
        return False
    if len(runs) == 2 and all(2 * len(set(cells[key])) < len(table) for key in columns.used["columns"]):
        return False  # One blank row among a few symbols that repeat is a slip.
    if len(columns.used["columns"]) == len(cells) and any(len(row.cells) > 1 and not any(row.cells) for row in opening):
        return False  # With nothing but observations, empty cells are a missing step.
    return not any(holds_figures(own) and len(set(own)) == len(table) for own in cells.values())


def _below(text: str, lines: int) -> str:
    return "".join(text.split("\n", lines)[lines:])


class _Table:
    """Gives the rows of data in each block. The file's opening shows what the later rows should be like."""

    def __init__(self, file: str, layout: Layout, columns: Columns, spelling: Spelling, is_spaced: bool) -> None:
        self._file, self._layout, self._columns, self._spelling = file, layout, columns, spelling
        self._is_spaced = is_spaced
        # Columns at the end that are wholly empty do not count.
        self._width = 1 + max(at for at in map(int, columns.names) if at < layout.width)
        self._opening = ""
        self._runs = self._runs_after = (0, False)  # how many runs of filled rows have begun, and whether one is open

    def remember(self, text: str) -> None:
        self._runs = self._runs_after
        self._opening += text[: end_of_rows(text[: _OPENING - len(self._opening)])]

    def cells(self, text: str, above: int, is_last: bool) -> pl.DataFrame:
        columns, spelling = self._columns, self._spelling
        block = self._block(text, above, is_last, _floats(text, self._layout, columns))
        _require_no_new_column(self._file, block.cells, columns)
        if not spelling.pad_rows and len(flaws.short_rows(block, self._width)):
            block = self._block(text, above, is_last)  # all as text, to compare how the cells are spelt
            flaws.require_plain_short_rows(block, self._block(self._opening, 0, False), self._width, spelling)
        if is_last and spelling.skip_last is None and not text.endswith("\n"):
            used = {key for keys in columns.used.values() for key in keys}
            flaws.require_whole_last_cell(block, self._opening, self._layout.separator, used)
        if spelling.empty_rows == "split":
            return self._with_sequences(block)
        columns.settle(block.cells)  # an empty row is no step if it lacks a time too
        return flaws.without_spacing(block, columns.is_bare, self._is_spaced, spelling.empty_rows)

    def _with_sequences(self, block: Block) -> pl.DataFrame:
        """The filled rows, with one more column that numbers their runs from 0."""
        (count, is_open), filled = self._runs, block.filled
        counts = (filled & ~filled.shift(fill_value=is_open)).cum_sum().cast(pl.Int64) + count
        self._runs_after = (counts[-1], filled[-1]) if len(filled) else self._runs
        return block.cells.with_columns((counts - 1).alias(str(self._layout.width))).filter(filled)

    def _block(self, text: str, above: int, is_last: bool, floats: Iterable[str] = ()) -> Block:
        block = Block(self._file, text, above, is_last, _cells(self._file, text, self._layout, above, floats))
        return flaws.without_footer(block, self._spelling.skip_last) if is_last else block


def _cells(file: str, body: str, layout: Layout, above: int, floats: Iterable[str] = ()) -> pl.DataFrame:
    """The rows, trimmed, with null for an empty cell."""
    if layout.width > 8:
        check_size(file, layout.width, body.count("\n"), len(body))
    if layout.separator == " " and '"' not in body:
        body = _single_spaced(body)
    schema = {str(index): pl.String for index in range(layout.width)}
    cells = _regular_cells(body, layout, schema | dict.fromkeys(floats, pl.Float64)) if floats else None
    if (cells := _regular_cells(body, layout, schema) if cells is None else cells) is not None:
        cells = cells.with_row_index(LINE, above + 1).select(*schema, LINE, _widths(body, cells, layout).alias(WIDTH))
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
        records.append([*(row + [""] * layout.width)[: layout.width], line, len(row)])
    return trimmed(pl.DataFrame(records, {**schema, LINE: pl.UInt32, WIDTH: pl.UInt32}, orient="row"))


def _single_spaced(body: str) -> str:
    """One space between cells, and none around a line."""
    spaced: str = pl.Series([body]).str.replace_all("[ \t]{2,}|\t", " ").item()
    return spaced.replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def _widths(body: str, cells: pl.DataFrame, layout: Layout) -> pl.Expr:
    """How many cells each line has, since Polars fills up a short row."""
    is_full = not cells[:, -1].null_count() or layout.width == 1
    if is_full or ('"' not in body and body.count(layout.separator) == len(cells) * (layout.width - 1)):
        return pl.lit(layout.width, pl.UInt32)
    lines = pl.Series([body]).str.split("\n")[0].head(len(cells))
    if '"' in body:
        lines = lines.str.replace_all(rf'(^|{pl.escape_regex(layout.separator)})("[^"]*")+', "$1")
    return pl.lit(lines.str.count_matches(layout.separator, literal=True) + 1)


def _floats(body: str, layout: Layout, columns: Columns) -> list[str]:
    """The columns that begin like 1.5, and that would be floats if they went on so. Polars can parse them directly."""
    first = enumerate(body[:4096].partition("\n")[0].split(layout.separator.strip(" ") or None))
    return [str(at) for at, cell in first if _FLOAT.fullmatch(cell) and columns.takes_floats(str(at))]


def _regular_cells(body: str, layout: Layout, schema: Mapping[str, Any]) -> pl.DataFrame | None:
    """Polars is far faster than the csv module, but needs one row a line and quotes right at the separators."""
    if not body or (layout.separator == " " and '"' in body):
        return None
    if (mark := layout.separator) not in ",;" and '"' in body and f'{mark}"{mark}' in f"\n{body}".replace("\n", mark):
        return None  # a quotation mark that is a whole cell
    if '"' in body and (' "' in body or '" ' in body or body.count('"') % 2):  # a lone one can make Polars panic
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
    for key in cells.columns[:-2]:
        if key not in columns.names and columns.takes_the_rest and cells[key].count():
            raise DataError(
                f"Line {cells[LINE][cells[key].is_not_null().arg_true()[0]]} of {file} has a value in column "
                f"{int(key) + 1}, which has no name and was empty until then. Choose with columns= (--column)."
            )
