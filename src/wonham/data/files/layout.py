"""Find the table in a delimited file: where it starts, its header if it has one, and the rows of units under that."""

import re
from collections import deque
from typing import NamedTuple

from wonham.data import NOT_AVAILABLE, Ambiguous
from wonham.data.files.spelling import Spelling, folded
from wonham.data.files.splitting import Row, column_of, find_separator, holds_figures, is_figures, rows, usual_width
from wonham.errors import DataError

_MOST_UNIT_ROWS = 3
_FRACTION = re.compile(r"-?\d+[.,e][-+\de]+")
_DECIMAL_COMMA = re.compile(r"(-?0|-?[1-9]\d*)(?:,(\d+)([eE][-+]?\d+| ?[^\d,]+)?)?|NA")
_WORDED = re.compile(r"[^\W\d]|[%°$€£]")
_PLAINLY_A_UNIT = re.compile(r"[(\[].*[)\]]|.*[%°µ²³].*|[a-z]+([A-Z]\w*|/[a-z]+)")


class Layout(NamedTuple):
    separator: str
    width: int
    header: list[str] | None
    header_guessed: bool
    lines_above: int  # how many lines come before the first row of data
    numbers_rows: bool = False  # the first column has no name and names the rows, as pandas and R write it


def find_layout(file: str, text: str, wanted: list[str], spelling: Spelling) -> Layout:
    """`wanted` are the column names that the caller has asked for, which give a header away."""
    separator, sample = find_separator(file, text, wanted, spelling)
    if not sample:
        deque(rows(file, text, separator, skip=spelling.skip or 0), 0)  # names a first row that cannot be read
        raise DataError(f"{file} has no rows{f' after line {spelling.skip}' if spelling.skip else ''}.")
    may_be_decimal = separator == "," and spelling.separator is None and '",' not in text[:4096]
    if may_be_decimal and _is_one_column(file, sample, wanted):
        return find_layout(file, text, wanted, spelling._replace(separator="\t"))
    names = {folded(name) for name in wanted if not name.isdecimal() and spelling.header is not False}

    def has_names(cells: list[str]) -> bool:
        return bool(names) and names <= set(map(folded, cells))

    start = 0
    while spelling.skip is None and _is_title(sample[start:], separator, spelling):
        start += 1
    header, below = _header_and_data(sample[start:], spelling)
    evidence = _is_header(sample[start], below, spelling)
    commented = _commented_header(sample[:start], usual_width(sample[start:]), separator)
    if commented and evidence is False and spelling.header is not False and (has_names(commented) or not names):
        return Layout(separator, len(commented), commented, False, sample[start].first_line - 1)
    if not has_names(header.cells):
        named = next((at for at, row in enumerate(sample) if has_names(row.cells)), None)
        if named is not None and (spelling.skip is None or not named):
            start, (header, below) = named, _header_and_data(sample[named:], spelling, own_names=True)

    first, is_named = sample[start], has_names(header.cells)
    numbered = _numbers_columns(first, below)
    evidence = is_named or (numbered and (len(first.cells) > 2 or not first.cells[0])) or evidence
    if evidence is not False if spelling.header is None else spelling.header:
        guessed = spelling.header is None and not is_named and (evidence is None or len(header.cells) == 1)
        is_nameless = [not name and bool(column_of(below, at)) for at, name in enumerate(header.cells)]
        has_row_names = is_nameless[0] and sum(is_nameless) == 1 < len(is_nameless) and _are_row_names(below)
        return Layout(separator, len(header.cells), header.cells, guessed, header.last_line, has_row_names)
    if numbered and spelling.header is None:
        raise Ambiguous(
            f"{file} begins with {separator.join(first.cells)!r} above fractions, which may be data or the column "
            "numbers that pandas writes. Say which with header=False or header=True (--no-header or --header).",
            header=True,
        )
    above = sample[start - 1].last_line if start else spelling.skip or 0
    width = usual_width(sample[start:])
    above = above if width == 1 and not start else first.first_line - 1
    return Layout(separator, width, None, False, above)


def _is_one_column(file: str, sample: list[Row], wanted: list[str]) -> bool:
    """Whether rows such as 1,5 hold one number with a decimal comma. If they may do, the file is refused."""
    lines = [",".join(row.cells) for row in sample]
    start = next((at for at, line in enumerate(lines) if is_figures(line.partition(",")[0])), len(lines))
    if (start and len(sample[start - 1].cells) > 1) or "2" in wanted:
        return False
    numbers = [_DECIMAL_COMMA.fullmatch(line) for line in lines[start:]]
    parts = [(number[1], number[2]) for number in numbers if number and number[2]]
    if not all(numbers) or not parts:
        return False
    wholes, decimals = zip(*parts, strict=True)
    if not start and len(set(wholes)) == len(wholes) > 4:  # as times are
        return False
    # A whole number is not written 05 or -0.
    if "-0" in wholes or any(re.match(r"0\d", digits) for digits in decimals) or (start and len(parts) < len(numbers)):
        return True
    is_even = len(set(map(len, decimals))) == 1 and len({digits[0] for digits in decimals}) >= 8
    if start or is_even:
        raise Ambiguous(
            f"{file} may hold one column with decimal commas, or two columns. "
            "Say which with decimal=',' or separator=',' (--decimal , or --separator ,).",
            decimal=",",
        )
    return False


def _is_title(sample: list[Row], separator: str, spelling: Spelling) -> bool:
    first, *below = sample
    if below and (_is_comment(first, separator) or first.cells[0] == "TOA5"):  # the mark of a Campbell logger
        return True
    if not below or not first.cells[0] or _is_value(first.cells[0], column_of(below, 0), spelling):
        return False
    width, apart = usual_width(below), below[0].first_line > first.last_line + 1
    if not apart and _omits_row_names(first, below, spelling):
        return False
    if width > 1 and (
        len(first.cells) < width or (not any(first.cells[1:]) and any(any(row.cells[1:]) for row in below))
    ):
        return True
    if width == 1 and not apart:
        return len(first.cells) > 1 and not _is_value(below[0].cells[0], column_of(below[1:], 0), spelling)
    if separator == " " and len(first.cells) > width:
        return True
    evidence, words = _is_header(below[0], below[1:], spelling), column_of(below[1:], 0)
    stands_out = evidence is None and 0 < 8 * len(set(words)) <= len(words)  # from a few words that repeat
    return (apart or len(first.cells) > width) and (evidence or stands_out)


def _is_comment(row: Row, separator: str) -> bool:
    return row.cells[0].startswith(("#", "%") if separator == " " else "# ")


def _commented_header(titles: list[Row], width: int, separator: str) -> list[str] | None:
    """The names in a comment just above the data, as NumPy's `savetxt` writes them. A second one holds units."""
    found = None
    for row in reversed(titles):
        cells = [row.cells[0].lstrip("#% "), *row.cells[1:]]
        cells = cells[1:] if separator == " " and not cells[0] else cells
        if not _is_comment(row, separator) or len(cells) != width or (width == 1 and " " in cells[0]):
            break
        if len(set(cells)) == width and all(cell and not is_figures(cell) for cell in cells):
            found = cells
    return found


def _header_and_data(sample: list[Row], spelling: Spelling, own_names: bool = False) -> tuple[Row, list[Row]]:
    """The first row and any rows of units under it as one row of names, and the rows below those."""
    first, *below = sample
    count = 0
    for row, after in ((row, below[at + 1 :]) for at, row in enumerate(below[:-1][:_MOST_UNIT_ROWS])):
        names_index = count and not any(row.cells[1:]) and len(row.cells) > 1 and not re.search(r"\d", row.cells[0])
        if not _holds_units(row, after, spelling) and not (names_index and row.cells[0] not in column_of(after, 0)):
            break
        count += 1
    heading, below = sample[: count + 1], below[count:]
    cells = first.cells if own_names or not count else _names([row.cells for row in heading])
    cells = ["", *cells] if _omits_row_names(first, below, spelling) else cells
    return Row(first.first_line, heading[-1].last_line, cells), below


def _holds_units(row: Row, below: list[Row], spelling: Spelling) -> bool:
    """Whether a row has words, such as units or tickers, where the rows below have numbers, and no value anywhere."""
    if all(re.fullmatch("[-=]{3,}", cell) for cell in row.cells) and row.cells[0] not in column_of(below, 0):
        return True  # a rule under the names
    if len(row.cells) == 1 and usual_width(below) == 1 and not _PLAINLY_A_UNIT.fullmatch(row.cells[0]):
        return False
    if any(map(is_figures, row.cells)):
        return False
    is_worded, data = False, below[_MOST_UNIT_ROWS - 1 :] or below[-1:]
    for at, cell in enumerate(row.cells):
        column = column_of(data, at)
        if not cell or _is_value(cell, [], spelling._replace(symbols=None)):
            continue
        if _is_value(cell, column, spelling):
            return False
        if holds_figures([other for other in column if is_figures(other) or not _is_value(other, [], spelling)]):
            # A dash says that there is no unit, in a row that has no id or time.
            is_worded |= bool(_WORDED.search(cell)) or (
                cell == "-" and not row.cells[0] and _is_key(column_of(data, 0))
            )
        elif re.search(r"\d", cell):
            return False
    return is_worded


def _is_key(column: list[str]) -> bool:
    return bool(column) and not any(map(_FRACTION.fullmatch, column))


def _names(heading: list[list[str]]) -> list[str]:
    """One name for each column, from the first of the header's rows that tells the most columns apart."""
    width = len(heading[0])
    heading = [(cells + [""] * width)[:width] for cells in heading]
    index_name = heading.pop()[0] if width > 1 and heading[-1][0] and not any(heading[-1][1:]) else None  # of pandas
    best = max(heading, key=lambda cells: len(set(cells[0 if heading[0][0] else 1 :]) - {""}))
    joined = [" ".join(dict.fromkeys(filter(None, cells))) for cells in zip(*heading, strict=True)]
    names = [name if best.count(name) == 1 and name else both for name, both in zip(best, joined, strict=True)]
    return [index_name or best[0], *names[1:]]


def _omits_row_names(header: Row, below: list[Row], spelling: Spelling) -> bool:
    """Whether a header is one cell short because the rows begin with their names, as in R's `write.table`."""
    width = len(header.cells) + 1
    if not below or usual_width(below) != width or not all(header.cells) or not column_of(below, width - 1):
        return False
    names = column_of(below, 0)
    is_distinct = len(set(names)) == len(below) and _are_row_names(below)
    return is_distinct and _is_header(below[0], below[1:], spelling) is not True


def _are_row_names(below: list[Row]) -> bool:
    """Whether the first cells are whole numbers or distinct texts."""
    names = column_of(below, 0)
    is_distinct = len(set(names)) == len(names) and _is_key(names)
    return len(names) == len(below) and (is_distinct or all(map(str.isdecimal, names)))


def _numbers_columns(first: Row, below: list[Row]) -> bool:
    """Whether a row is 0, 1, 2 above nothing but fractions, as pandas heads columns that have no names."""
    start = int(not first.cells[0])
    if not below or any(cell != str(at) for at, cell in enumerate(first.cells[start:])):
        return False
    cells = [cell for row in below for cell in row.cells[start:] if cell]
    return bool(cells) and all(_FRACTION.fullmatch(cell) for cell in cells)


def _is_header(first: Row, below: list[Row], spelling: Spelling) -> bool | None:
    """Whether a row holds names, or None if nothing shows."""
    verdict = None
    for index, cell in enumerate(first.cells):
        column = column_of(below, index)
        if cell and _is_value(cell, column, spelling):
            verdict = False
        elif cell and 2 * sum(_is_value(other, [], spelling) for other in column) > len(column):
            return True
    return verdict


def _is_value(cell: str, column: list[str], spelling: Spelling) -> bool:
    if is_figures(cell) or cell in spelling.missing or cell.casefold() in NOT_AVAILABLE:
        return True
    return cell in column or (spelling.symbols is not None and spelling.symbols.find(cell, loosely=True) is not None)
