"""Read CSV and its kin. Cells are read as text and validated, and only the columns in use are given a type."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import groupby, islice
from typing import Any

import polars as pl

from wonham.common.names import listed
from wonham.data import NOT_AVAILABLE, Ambiguous, Data, Origin
from wonham.data.files.columns import Columns, check_size, trimmed
from wonham.data.files.dialect import Dialect, column_of, is_not_data, is_numeric, mostly_numeric, sniff, split_rows
from wonham.data.files.feed import parsed_blocks
from wonham.data.files.options import ReadOptions
from wonham.data.files.source import TextBlocks, end_of_rows
from wonham.errors import DataError

# A frame of cells has the columns "0", "1", ... and then these: where each row begins, and how many cells it has.
_LINE, _WIDTH = "line", "width"
_IS_FILLED = pl.any_horizontal(pl.exclude(_LINE, _WIDTH).is_not_null())

_OPENING = 2**14  # the characters of a file that show what its later rows should be like
_MOST_REPEATED = 20  # lines above the data that are looked for again below
_HABIT = 50  # short rows are a writer's habit only if one row in so many is short
_FEWEST_ABOVE, _MOST_ABOVE = 50, 200  # the rows that show how long a last cell should be
_FLOAT = re.compile(r"-?\d+\.\d+(e[-+]\d+)?")
_TOTAL = re.compile(r"((grand |sub ?)?totals?|sum|summe|gesamt|mean|average):?|(source|notes?):.*", re.IGNORECASE)
_DOUBLE_SPACED = re.compile(r"(?:.+\n\n){3,}+(.+\n)?")
_CUT_SHORT = "as if the file were cut short. Leave it out with skip_last=1 (--skip-last 1), or keep it with 0."
_OR_WORDS = " If the values are one series however the lines are broken, give format='words' (--data-format words)."


def read_delimited(blocks: TextBlocks, origin: Origin, options: ReadOptions) -> Iterator[Data]:
    text, is_last = next(blocks)
    while not is_last and not _reaches_data(text, options):
        more, is_last = next(blocks)
        text += more
    table = _Table(text, is_last, origin, options)
    above = table.dialect.lines_above
    text = _below(text, above)
    while True:
        yield from parsed_blocks(partial(table.parse, is_last=is_last), text, above, origin)
        if is_last:
            break
        above, (text, is_last) = above + text.count("\n"), next(blocks)
    if not table.has_rows:
        raise DataError(
            f"{options.file} has the header {listed(table.dialect.header or [])} and no rows. "
            "If that line is data, say so with header=False (--no-header)."
        )


def _reaches_data(text: str, options: ReadOptions) -> bool:
    """Whether there is a row of data yet. A live feed may so far have sent only its title or its header."""
    return bool(_below(text, options.skip or 0).strip() and _below(text, sniff(text, options).lines_above).strip())


def _below(text: str, lines: int) -> str:
    return "".join(text.split("\n", lines)[lines:])


class _Table:
    """A delimited file, set up from its first block, that turns each block of its text into `Data`."""

    def __init__(self, text: str, is_last: bool, origin: Origin, options: ReadOptions) -> None:
        self.dialect = dialect = sniff(text, options)
        self.file, self.options = options.file, options._replace(separator=dialect.separator)
        self.origin, self.has_rows = origin._replace(header_guessed=dialect.header_guessed), False
        check_size(self.file, dialect.width)
        *heading, body = text.split("\n", dialect.lines_above)
        self._heading = [line for line in heading[-_MOST_REPEATED:] if line.strip()]
        self._is_not_data = cache(partial(is_not_data, dialect=dialect, options=options))
        # Windows programs sometimes add a second return to each line.
        spaced = _DOUBLE_SPACED.fullmatch(text)
        self._is_double_spaced = spaced is not None and not (is_last and spaced[1])
        self._opening = ""
        self._runs = (0, False)  # how many runs of filled rows have begun, and whether the last is still open

        names = self._names(body)
        self._width = 1 + max(map(int, names))  # Columns at the end that are wholly empty do not count.
        self.columns = Columns(names, dialect.header is not None, self.options, dialect.has_row_names)
        if options.empty_rows is None and self._holds_sentences(body[: 4 * _OPENING]):
            self.options = self.options._replace(empty_rows="split")
            self.origin = self.origin._replace(case_matters=True)
        if self.options.empty_rows == "split":
            if options.roles["by"]:
                raise DataError("by= (--by) and empty_rows='split' both tell sequences apart. Give one of them.")
            name = "sequence" + "_" * sum(name.startswith("sequence") for name in names.values())
            names[str(dialect.width)] = name
            self.options = self.options._replace(roles={**options.roles, "by": [name]})
            self.columns = Columns(names, dialect.header is not None, self.options, dialect.has_row_names)

    def _names(self, body: str) -> dict[str, str]:
        """Name the columns. One with no name goes by its number, and is left out if it has no values either."""
        header, body = self.dialect.header or [""] * self.dialect.width, self._without_comments(body, 0)[0]
        filled = [bool(name) for name in header]
        for row in islice(split_rows(self.file, body, self.dialect.separator, strict=False), 10):
            filled = [known or any(row.cells[at : at + 1]) for at, known in enumerate(filled)]
        if not all(filled):
            cells = _split_cells(self.file, body, self.dialect, self.dialect.lines_above)
            filled = [known or cells[str(at)].count() > 0 for at, known in enumerate(filled)]
        return {str(at): name or str(at + 1) for at, name in enumerate(header) if filled[at]}

    def _holds_sentences(self, body: str) -> bool:
        """Whether blank rows stand between runs of tokens, and no id, time or row number carries on across them."""
        used, separator = self.columns.used, self.dialect.separator
        if self.dialect.width == 1 or used["by"] or used["time"]:
            return False
        if not re.search(f'\n[ "{re.escape(separator)}]*\n', body):
            return False
        body, comments = self._without_comments(body, 0)
        rows = [row for row in split_rows(self.file, body, separator, strict=False) if row.first_line not in comments]
        runs = [list(run) for is_filled, run in groupby(rows, lambda row: any(row.cells)) if is_filled]
        table = [row for run in runs for row in run]
        cells = {key: column_of(table, int(key)) for key in self.columns.names}
        if not 1 < len(runs) < len(table) or any(mostly_numeric(cells[key]) for key in used["columns"]):
            return False
        if len(runs) == 2 and all(2 * len(set(cells[key])) < len(table) for key in used["columns"]):
            return False  # One blank row among a few symbols that repeat is a slip.
        if len(used["columns"]) == len(cells) and any(len(row.cells) > 1 and not any(row.cells) for row in rows):
            return False  # With nothing but observations, empty cells are a missing step.
        return not any(mostly_numeric(column) and len(set(column)) == len(table) for column in cells.values())

    def parse(self, text: str, above: int, is_last: bool) -> Iterator[Data]:
        """Yield the rows of a block that has `above` lines before it. It is remembered only if nobody refuses it."""
        text, comments = self._without_comments(text, above)
        cells, runs = self._cells(text, above, is_last, comments, self._float_columns(text)), self._runs
        self._validate_unnamed_columns(cells)
        if not self.options.pad_rows and len(self._short_rows(cells)):
            cells = self._cells(text, above, is_last, comments)  # all as text, to compare how the cells are spelt
            self._validate_short_rows(cells, is_last)
        if is_last and self.options.skip_last is None and not text.endswith("\n"):
            self._validate_last_cell(text, above)
        if self.options.empty_rows == "split":
            cells, runs = self._with_sequence_numbers(cells)
        else:
            self.columns.assign_roles(cells)  # An empty row is no step if it lacks a time too.
            cells = self._without_empty_rows(cells, text, above, is_last)
        if len(cells):
            self.has_rows = True
            yield self.columns.data(cells, self.origin._replace(lines=cells[_LINE].to_numpy()))
        self._runs = runs
        self._opening += text[: end_of_rows(text[: _OPENING - len(self._opening)])]

    def _float_columns(self, text: str) -> list[str]:
        """The columns that begin like 1.5 and would become floats, which is far faster if Polars parses them."""
        first = enumerate(text[:4096].partition("\n")[0].split(self.dialect.separator.strip(" ") or None))
        return [str(at) for at, cell in first if _FLOAT.fullmatch(cell) and self.columns.takes_floats(str(at))]

    def _cells(
        self, text: str, above: int, is_last: bool, comments: Mapping[int, str], floats: Iterable[str] = ()
    ) -> pl.DataFrame:
        """Split a block into cells, and leave out its comments and the rows of `skip_last`."""
        cells, skip_last = _split_cells(self.file, text, self.dialect, above, floats), self.options.skip_last
        if is_last and skip_last:
            filled = cells.select(_IS_FILLED | pl.col(_LINE).is_in(list(comments))).to_series().arg_true()
            cells = cells.head(filled[-skip_last - 1] + 1 if len(filled) > skip_last else 0)
        if comments:
            cells = cells.filter(~pl.col(_LINE).is_in(list(comments)))
        if is_last and skip_last is None and self.dialect.width > 1:
            self._validate_last_row(cells)
        if self.dialect.width == 1 and (repeats := [at for at, line in comments.items() if not line.startswith("#")]):
            warnings.warn(
                f"{self.file} repeats its header, which is left out (line {listed(repeats, 5)}).", stacklevel=2
            )
        return cells

    # Lines that are not rows.

    def _without_comments(self, text: str, above: int) -> tuple[str, dict[int, str]]:
        """Blank out comments and repeated headers, and return those lines too, by their numbers."""
        # One character is found far faster than a whole line, and most tables of numbers have no letter at all.
        repeated = [re.escape(line) for line in self._heading if max(line) in text and line in text]
        if not repeated and "#" not in text:
            return text, {}
        kept, found, end, number, quotes = [], {}, 0, above + 1, 0
        for match in re.finditer(f"(?m)^\ufeff?({'|'.join(['#.*', *repeated])})$\n?", text):
            kept.append(before := text[end : match.start()])
            end, number, quotes = match.start(), number + before.count("\n"), quotes + before.count('"')
            if quotes % 2 == 0 and self._is_not_data(match[1]):  # An odd count is inside a quoted cell.
                kept.append("\n")
                found[number], end, number = match[1], match.end(), number + 1
        return "".join([*kept, text[end:]]), found

    def _with_sequence_numbers(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, tuple[int, bool]]:
        """Keep the filled rows, add a column that numbers their runs from 0, and return the next value of `_runs`."""
        (count, is_open), filled = self._runs, cells.select(_IS_FILLED).to_series()
        counts = (filled & ~filled.shift(fill_value=is_open)).cum_sum().cast(pl.Int64) + count
        runs = (counts[-1], filled[-1]) if len(filled) else self._runs
        return cells.with_columns((counts - 1).alias(str(self.dialect.width))).filter(filled), runs

    def _without_empty_rows(self, cells: pl.DataFrame, text: str, above: int, is_last: bool) -> pl.DataFrame:
        """Leave out the empty rows that are not missing steps. Only a table of bare observations has such steps."""
        filled = cells.select(_IS_FILLED).to_series()
        if filled.all() or self.options.empty_rows == "missing":
            return cells
        if self.options.empty_rows is not None or not self.columns.are_all_observed:
            return cells.filter(filled)
        lines, first = text.split("\n"), above + 1
        # A blank line has one empty cell, so it can be a row only of a one-column table, and not at its end.
        end = first + (text.rstrip() if is_last else text).count("\n")
        end = end if self.dialect.width == 1 and not self._is_double_spaced else 0
        gaps = [line for line in cells[_LINE].filter(~filled) if line < end or lines[line - first].strip(" ")]
        if gaps:
            warnings.warn(
                f"Empty rows of {self.file} are read as missing steps (line {listed(gaps, 5)}). "
                "Settle this with empty_rows='missing', 'skip' or 'split' (--empty-rows).",
                stacklevel=2,
            )
        return cells.filter(filled | cells[_LINE].is_in(gaps))

    # Rows that may not be what they seem.

    def _validate_unnamed_columns(self, cells: pl.DataFrame) -> None:
        for key in cells.columns[:-2]:
            if key not in self.columns.names and self.columns.observes_the_rest and cells[key].count():
                raise DataError(
                    f"Line {cells[_LINE][cells[key].is_not_null().arg_true()[0]]} of {self.file} has a value in column "
                    f"{int(key) + 1}, which has no name and was empty until then. Choose with columns= (--column)."
                )

    def _validate_last_row(self, cells: pl.DataFrame) -> None:
        """Refuse a last row that is a total or a remark."""
        if len(filled := cells.select(_IS_FILLED).to_series().arg_true()) < 2:
            return
        last = cells.row(filled[-1], named=True)
        key, cell = next((key, cell) for key, cell in last.items() if cell is not None)
        is_footer = isinstance(cell, str) and ((last[_WIDTH] == 1 and not cell[0].isdigit()) or _TOTAL.fullmatch(cell))
        if is_footer and (cells[key] == cell).sum() == 1:
            raise Ambiguous(
                f"Line {last[_LINE]} of {self.file} begins with {cell!r} and does not look like data. "
                "Leave it out with skip_last=1 (--skip-last 1), or keep it with 0.",
                skip_last=1,
            )

    def _short_rows(self, cells: pl.DataFrame) -> pl.DataFrame:
        is_short = cells[_WIDTH] < self._width
        return cells.filter(is_short, _IS_FILLED) if is_short.any() else cells.clear()

    def _validate_short_rows(self, cells: pl.DataFrame, is_last: bool) -> None:
        """Refuse a short row, unless its writer has plainly just left out empty cells at the end.

        A cell lost from the middle moves the row's last cell to the left. So that cell must look like the others in its
        column and unlike those of the later columns. If the writer often leaves cells out, either sign is enough.
        """
        width, is_spaced, short = self._width, self.dialect.separator == " ", self._short_rows(cells)
        table = pl.concat([_split_cells(self.file, self._opening, self.dialect, 0), cells]).filter(_IS_FILLED)
        whole = table.filter(pl.col(_WIDTH) >= width)
        count, hint = len(table) - len(whole), _OR_WORDS if is_spaced else ""

        def described(rows: pl.DataFrame) -> str:
            *row, line, length = rows.row(0)
            shown = listed([cell or "" for cell in row[:length]])
            return f"Line {line} of {self.file} has only {length} of the table's {width} cells ({shown})"

        if is_last and count == 1 and len(whole) and short[0, _LINE] == table[-1, _LINE]:
            if self.options.skip_last == 0:
                return
            if self.options.skip_last is None:
                raise Ambiguous(f"{described(short)}, {_CUT_SHORT}{hint}", skip_last=1)
        # Between spaces, an empty cell is left out wherever it stands.
        drops_last_cells = not is_spaced and not whole[str(width - 1)].null_count()
        is_habit = drops_last_cells and count >= max(min(2, len(table)), len(table) / _HABIT)
        doubtful = []
        for (length,), alike in short.partition_by(_WIDTH, as_dict=True).items():
            last = _shapes(alike[str(length - 1)])
            here, *later = (_shapes(whole[str(at)].drop_nulls()).unique() for at in range(length - 1, width))
            fits, fits_later = (last.is_in(known.implode()).fill_null(False) for known in (here, pl.concat(later)))
            if not _are_numbers(pl.concat(later)).any():  # such as notes
                fits |= _are_numbers(last)
            doubtful.append(alike.filter(~(fits | ~fits_later if is_habit else fits & ~fits_later)))
        if len(found := pl.concat(doubtful).sort(_LINE)):
            raise Ambiguous(
                f"{described(found)}, and may have lost one before its end. Correct it, or read the last cells of "
                f"short rows as missing with pad_rows=True (--pad-rows).{hint}",
                pad_rows=True,
            )

    def _validate_last_cell(self, text: str, above: int) -> None:
        """Refuse a file that ends without a line break, in a cell that stops before those above it do."""
        lines, separator = (self._opening + text).rsplit("\n", _MOST_ABOVE)[-_MOST_ABOVE:], self.dialect.separator
        rows = [row.cells for row in split_rows(self.file, "\n".join(lines), separator, strict=False) if any(row.cells)]
        if not lines[-1].strip(f" {separator}") or not rows or not self.columns.roles_of(str(at := len(rows[-1]) - 1)):
            return
        last, others = rows[-1][at], [cells[at] for cells in rows[:-1] if at < len(cells)]
        is_unclosed = f"{separator}{lines[-1]}".endswith(f'{separator}"{last}')
        if is_unclosed or _stops_early(last, others):
            line = above + text.count("\n") + 1
            raise Ambiguous(
                f"Line {line} of {self.file} ends in {last!r} with no line break, {_CUT_SHORT}", skip_last=1
            )


def _shapes(cells: pl.Series) -> pl.Series:
    """Drop signs and turn each run of digits into 9, so that numbers or dates of one form compare equal."""
    return cells.str.strip_chars_start("-+\u2212").str.replace_all(r"\d+", "9")


def _are_numbers(shapes: pl.Series) -> pl.Series:
    return (shapes.str.contains("^[.,]?9") | shapes.str.to_lowercase().is_in([*NOT_AVAILABLE])).fill_null(False)


def _stops_early(last: str, above: list[str]) -> bool:
    """Whether a cell is too short for chance. That takes many rows to show, unless they are padded with zeros."""
    is_padded = any(re.search(r"[.,]\d+0$", cell) for cell in above)
    if not last or last in above or len(above) < (8 if is_padded else _FEWEST_ABOVE):
        return False
    if not (numbers := [cell for cell in above if is_numeric(cell)]):
        return len(set(above)) < len(above) / 5 and any(cell.startswith(last) for cell in above)
    if not is_numeric(last):
        return last in ("-", "+")
    # Of a fraction, only the decimals count.
    start = r"^[-+]?\d*(?=[.,]|$)" if all(re.match(r"[-+]?\d*[.,]", cell) for cell in numbers) else "^[-+]?"
    length, *lengths = (len(re.sub(start, "", cell)) for cell in (last, *numbers))
    return length < min(lengths) - (0 if min(lengths) == max(lengths) else 2)


# Splitting text into a frame of cells.


def _split_cells(file: str, text: str, dialect: Dialect, above: int, floats: Iterable[str] = ()) -> pl.DataFrame:
    """Split text into trimmed cells, with null for an empty one. The columns in `floats` may come back parsed."""
    if dialect.width > 8:
        check_size(file, dialect.width, text.count("\n"), len(text))
    if dialect.separator == " " and '"' not in text:
        text = pl.Series([text]).str.replace_all("[ \t]{2,}|\t", " ").item()
        text = text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")
    schema = {str(index): pl.String for index in range(dialect.width)}
    cells = _regular_cells(text, dialect.separator, schema | dict.fromkeys(floats, pl.Float64)) if floats else None
    if (cells := _regular_cells(text, dialect.separator, schema) if cells is None else cells) is not None:
        widths = _widths(text, cells, dialect.separator).alias(_WIDTH)
        cells = cells.with_row_index(_LINE, above + 1).select(*schema, _LINE, widths)
        is_trimmed = text.isascii() and not any(mark in text for mark in ' \t"' if mark != dialect.separator)
        return cells if is_trimmed else trimmed(cells)
    records = []
    for line, _, row in split_rows(file, text, dialect.separator, above):
        if any(row[dialect.width :]):
            raise DataError(
                f"Line {line} of {file} has {len(row)} cells ({listed(row)}) where the table has {dialect.width}. "
                f"Put a cell that holds {dialect.separator!r} in quotes, or describe the file with separator= "
                "and skip= (--separator, --skip)."
            )
        records.append([*(row + [""] * dialect.width)[: dialect.width], line, len(row)])
    return trimmed(pl.DataFrame(records, {**schema, _LINE: pl.UInt32, _WIDTH: pl.UInt32}, orient="row"))


def _regular_cells(text: str, separator: str, schema: Mapping[str, Any]) -> pl.DataFrame | None:
    """Split with Polars, which is far faster, if there is one row a line and every quote is right at a separator."""
    if '"' in text:
        if separator == " " or ' "' in text or '" ' in text or text.count('"') % 2:  # a lone one can make Polars panic
            return None
        if separator not in ",;" and f'{separator}"{separator}' in f"\n{text}".replace("\n", separator):
            return None  # a quotation mark that is a whole cell
    with suppress(pl.exceptions.PolarsError):
        cells = pl.read_csv(text.encode(), has_header=False, separator=separator, schema=schema) if text else None
        if cells is not None and len(cells) == text.count("\n") + (not text.endswith("\n")):
            return cells
    return None


def _widths(text: str, cells: pl.DataFrame, separator: str) -> pl.Expr:
    """Count the cells on each line, since Polars fills up a short row."""
    is_full = not cells[:, -1].null_count() or cells.width == 1
    if is_full or ('"' not in text and text.count(separator) == len(cells) * (cells.width - 1)):
        return pl.lit(cells.width, pl.UInt32)
    lines = pl.Series([text]).str.split("\n")[0].head(len(cells))
    if '"' in text:
        lines = lines.str.replace_all(rf'(^|{pl.escape_regex(separator)})("[^"]*")+', "$1")
    return pl.lit(lines.str.count_matches(separator, literal=True) + 1)
