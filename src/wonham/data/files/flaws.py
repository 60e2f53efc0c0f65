"""The rows of a delimited file that may not be what they seem: totals, empty and short rows, and a cut last cell."""

import re
import warnings
from typing import NamedTuple

import polars as pl

from wonham.common.names import listed
from wonham.data import NOT_AVAILABLE, Ambiguous
from wonham.data.files.spelling import Spelling
from wonham.data.files.splitting import is_figures, rows

LINE, WIDTH = "line", "width"  # beside the columns "0", "1", ...: where a row begins, and how many cells it has

_TOTAL = re.compile(r"((grand |sub ?)?totals?|sum|summe|gesamt|mean|average):?|(source|notes?):.*", re.IGNORECASE)
_HABIT = 50  # short rows are a writer's habit only if one row in so many is short
_FEWEST_ABOVE, _MOST_ABOVE = 50, 200  # the rows that show how long a last cell should be
_DOUBLE_SPACED = re.compile(r"(?:.+\n\n){3,}+(.+\n)?")
_CUT_SHORT = "as if the file were cut short. Leave it out with skip_last=1 (--skip-last 1), or keep it with 0."
_OR_WORDS = " If the values are one series however the lines are broken, give format='words' (--data-format words)."


class Block(NamedTuple):
    file: str
    text: str
    above: int  # how many lines come before it
    is_last: bool
    cells: pl.DataFrame  # trimmed, with null for one that is empty or absent

    @property
    def filled(self) -> pl.Series:
        return self.cells.select(pl.any_horizontal(pl.exclude(LINE, WIDTH).is_not_null())).to_series()

    @property
    def has_one_column(self) -> bool:
        return "1" not in self.cells.columns


def without_footer(block: Block, skip_last: int | None) -> Block:
    cells, filled = block.cells, block.filled.arg_true()
    if skip_last:
        kept = len(filled) - skip_last
        return block._replace(cells=cells.head(filled[kept - 1] + 1 if kept > 0 else 0))
    if skip_last is None and len(filled) > 1 and not block.has_one_column:
        last = cells.row(filled[-1], named=True)
        key, cell = next((key, cell) for key, cell in last.items() if cell is not None)
        if not isinstance(cell, str):
            return block
        is_remark = last[WIDTH] == 1 and not cell[0].isdigit()
        if (is_remark or _TOTAL.fullmatch(cell)) and (cells[key] == cell).sum() == 1:
            raise Ambiguous(
                f"Line {last[LINE]} of {block.file} begins with {cell!r} and does not look like data. "
                "Leave it out with skip_last=1 (--skip-last 1), or keep it with 0.",
                skip_last=1,
            )
    return block


def short_rows(block: Block, width: int) -> pl.DataFrame:
    is_short = block.cells[WIDTH] < width
    return block.cells.filter(is_short & block.filled) if is_short.any() else block.cells.clear()


def require_plain_short_rows(block: Block, earlier: Block, width: int, spelling: Spelling) -> None:
    """A row is short because its writer leaves out empty cells at the end, or because it has lost a cell.

    A loss moves the row's last cell to the left, so that cell must be like those of its own column and unlike those of
    the later ones. If the writer plainly leaves such cells out, it need only not be more like the later ones.
    """
    short = short_rows(block, width)
    table = pl.concat([own.cells.filter(own.filled) for own in (earlier, block)])
    whole = table.filter(pl.col(WIDTH) >= width)
    count, hint = len(table) - len(whole), _OR_WORDS if spelling.separator == " " else ""
    if block.is_last and count == 1 and len(whole) and short[0, LINE] == table[-1, LINE]:
        if spelling.skip_last == 0:
            return
        if spelling.skip_last is None:
            raise Ambiguous(f"{_described(block.file, short, width)}, {_CUT_SHORT}{hint}", skip_last=1)
    # Between spaces, an empty cell is left out wherever it stands.
    drops_last_cells = spelling.separator != " " and not whole[str(width - 1)].null_count()
    is_habit = drops_last_cells and count >= max(min(2, len(table)), len(table) / _HABIT)
    doubtful = []
    for (length,), alike in short.partition_by(WIDTH, as_dict=True).items():
        last = _shapes(alike[str(length - 1)])
        own, *later = (_shapes(whole[str(at)].drop_nulls()).unique() for at in range(length - 1, width))
        fits, fits_later = (last.is_in(known.implode()).fill_null(False) for known in (own, pl.concat(later)))
        if not _are_numbers(pl.concat(later)).any():  # such as notes
            fits |= _are_numbers(last)
        is_plain = fits | ~fits_later if is_habit else fits & ~fits_later
        doubtful.append(alike.filter(~is_plain))
    if len(found := pl.concat(doubtful).sort(LINE)):
        raise Ambiguous(
            f"{_described(block.file, found, width)}, and may have lost one before its end. Correct it, or read the "
            f"last cells of short rows as missing with pad_rows=True (--pad-rows).{hint}",
            pad_rows=True,
        )


def _shapes(cells: pl.Series) -> pl.Series:
    """Whole numbers are alike, and so are fractions and dates of one form. A word is like itself."""
    return cells.str.strip_chars_start("-+\u2212").str.replace_all(r"\d+", "9")


def _are_numbers(shapes: pl.Series) -> pl.Series:
    return (shapes.str.contains("^[.,]?9") | shapes.str.to_lowercase().is_in([*NOT_AVAILABLE])).fill_null(False)


def _described(file: str, short: pl.DataFrame, width: int) -> str:
    *cells, line, length = short.row(0)
    shown = listed([cell or "" for cell in cells[:length]])
    return f"Line {line} of {file} has only {length} of the table's {width} cells ({shown})"


def require_whole_last_cell(block: Block, earlier: str, separator: str, used: set[str]) -> None:
    """Many whole files end without a line break, so it takes a last cell that also stops before those above it do."""
    lines = (earlier + block.text).rsplit("\n", _MOST_ABOVE)[-_MOST_ABOVE:]
    written = [row.cells for row in rows(block.file, "\n".join(lines), separator, strict=False) if any(row.cells)]
    if not lines[-1].strip(f" {separator}") or not written or str(at := len(written[-1]) - 1) not in used:
        return
    last, above = written[-1][at], [cells[at] for cells in written[:-1] if at < len(cells)]
    is_unclosed = f"{separator}{lines[-1]}".endswith(f'{separator}"{last}')
    if is_unclosed or _stops_early(last, above):
        line = block.above + block.text.count("\n") + 1
        raise Ambiguous(f"Line {line} of {block.file} ends in {last!r} with no line break, {_CUT_SHORT}", skip_last=1)


def _stops_early(last: str, above: list[str]) -> bool:
    """Under a few rows that often happens by chance, unless their writer fills the decimals up with zeros."""
    is_padded = any(re.search(r"[.,]\d+0$", cell) for cell in above)
    if not last or last in above or len(above) < (8 if is_padded else _FEWEST_ABOVE):
        return False
    if not (figures := [cell for cell in above if is_figures(cell)]):
        return len(set(above)) < len(above) / 5 and any(cell.startswith(last) for cell in above)
    if not is_figures(last):
        return last in ("-", "+")
    # Of a fraction, only the decimals count.
    start = r"^[-+]?\d*(?=[.,]|$)" if all(re.match(r"[-+]?\d*[.,]", cell) for cell in figures) else "^[-+]?"
    own, *lengths = (len(re.sub(start, "", cell)) for cell in (last, *figures))
    return own < min(lengths) - (0 if min(lengths) == max(lengths) else 2)


def is_double_spaced(text: str, is_last: bool) -> bool:
    """Whether a blank line follows each line of a file's first block, as when Windows adds a second return."""
    found = _DOUBLE_SPACED.fullmatch(text)
    return found is not None and not (is_last and found[1])


def without_spacing(block: Block, is_bare: bool, is_spaced: bool, empty_rows: str | None) -> pl.DataFrame:
    """The cells, less the empty rows that are no steps. One can be a step only in a table of bare observations."""
    cells, filled = block.cells, block.filled
    if filled.all() or empty_rows == "missing":
        return cells
    if empty_rows is not None or not is_bare:
        return cells.filter(filled)
    lines, first = block.text.split("\n"), block.above + 1
    # A line with nothing on it has one empty cell, so it can be a row only of a one-column table, and not at its end.
    end = first + (block.text.rstrip() if block.is_last else block.text).count("\n")
    end = end if block.has_one_column and not is_spaced else 0
    gaps = [line for line in cells[LINE].filter(~filled) if line < end or lines[line - first].strip(" ")]
    if gaps:
        warnings.warn(
            f"Empty rows of {block.file} are read as missing steps (line {listed(gaps, 5)}). "
            "Settle this with empty_rows='missing', 'skip' or 'split' (--empty-rows).",
            stacklevel=5,
        )
    return cells.filter(filled | cells[LINE].is_in(gaps))
