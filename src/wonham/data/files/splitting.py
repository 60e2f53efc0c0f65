"""Split delimited text into rows of cells: find the separator, and tell quoted cells from stray quotation marks."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from wonham.data.files.spelling import Spelling, folded
from wonham.errors import DataError

_SAMPLE = 200  # rows
_FIGURES = re.compile(r"[-+\u2212]?[.,]?\d[-+\d.,:/ eET]*(?<!T)Z?|[-+]?inf")  # 7203.T is a ticker
_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED_DIGITS = re.compile(r"[-+]?\d{1,3}( \d{3})*([.,]\d+)?")
_ALWAYS_QUOTED = ",;"  # Writers of CSV quote a cell that holds a quotation mark. Writers of TSV often do not.


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


def rows(
    file: str, text: str, separator: str, lines_above: int = 0, skip: int = 0, strict: bool = True
) -> Iterator[Row]:
    """The rows of a part of a file, with their line numbers. Spaces around cells are dropped."""
    unread = (line.group().strip(" \n") + "\n" for line in islice(re.finditer(r".*\n|.+", text), skip, None))
    taken: list[str] = []
    given_back: deque[str] = deque()

    def lines() -> Iterator[str]:
        while line := given_back.popleft() if given_back else next(unread, ""):
            taken.append(line)
            yield line

    done, reader = lines_above + skip, csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    while True:
        try:
            if (cells := next(reader, None)) is None:
                return
            is_stray = '"' in taken[0] and _has_stray_quote(taken, separator, len(cells))
        except csv.Error:
            is_stray = len(taken) > 1 and _may_be_unquoted(taken[0], separator)
            if not is_stray and strict:
                raise _unreadable(f"Line {done + 1} of {file}", len(taken) > 1) from None
            if not is_stray:
                return
        if is_stray or cells is None:
            given_back.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = _unquoted_cells(taken[0], separator)
            reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
        yield Row(done + 1, done := done + len(taken), [cell.strip() for cell in cells])
        taken.clear()


def _unreadable(line: str, is_unclosed: bool) -> DataError:
    if is_unclosed:
        return DataError(
            f"{line} opens a quotation mark that is never closed. Close it, or if it belongs to the text, double it "
            'and put the cell in quotes, as in """a".'
        )
    return DataError(f"{line} has a cell of more than {csv.field_size_limit():,} characters.")


def _unquoted_cells(line: str, separator: str) -> list[str]:
    return line.split() if separator == " " else line.rstrip("\n").split(separator)


def _may_be_unquoted(line: str, separator: str) -> bool:
    return separator not in _ALWAYS_QUOTED or '"' in _unquoted_cells(line, separator)[:-1]


def _has_stray_quote(lines: list[str], separator: str, width: int) -> bool:
    """Whether the lines that were read as one row of `width` cells begin with a quotation mark that is only text.

    It is text if the lines that it would swallow are shaped like its own. Raises `csv.Error` if it is never closed.
    """
    if len(lines) == 1:
        is_lone = separator not in _ALWAYS_QUOTED and '"' in _unquoted_cells(lines[0], separator)
        return is_lone or (lines[0].count('"') % 2 == 1 and _may_be_unquoted(lines[0], separator))
    tight = lines if separator == " " else (re.sub('" +', '"', line) for line in lines)
    next(csv.reader(tight, delimiter=separator, skipinitialspace=True, strict=True))
    split = [_unquoted_cells(line, separator) for line in lines if line.strip()]
    first, *others = ([is_figures(cell.strip('" ')) for cell in cells] for cells in split)
    if len(first) > 1 and len(others) > 1 and all(len(other) == len(first) for other in others):
        return True
    return len(first) == width and 2 * others.count(first) > len(others)


def is_figures(cell: str) -> bool:
    """Whether it is a number or a date."""
    return bool(_FIGURES.fullmatch(cell))


def holds_figures(cells: list[str]) -> bool:
    """Whether most of a column's cells are numbers or dates."""
    return 2 * sum(map(is_figures, cells)) > len(cells)


def column_of(sample: list[Row], index: int) -> list[str]:
    """The cells of a column that are not empty."""
    return [row.cells[index] for row in sample if index < len(row.cells) and row.cells[index]]


def usual_width(sample: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in sample)
    return max(counts, key=lambda width: (counts[width], width))


def find_separator(file: str, text: str, wanted: list[str], spelling: Spelling) -> tuple[str, list[Row]]:
    """The separator that splits most of the opening rows, and those rows. A comma loses ties: it may be decimal."""

    def opening(separator: str) -> list[Row]:
        filled = (row for row in rows(file, text, separator, skip=spelling.skip or 0, strict=False) if any(row.cells))
        return list(islice(filled, _SAMPLE))

    samples = {mark: opening(mark) for mark in spelling.separator or ("\t;|" if spelling.decimal == "," else "\t;|,")}
    split = {separator: sum(len(row.cells) > 1 for row in sample) for separator, sample in samples.items()}
    most = max(split.values())
    # A title may hold a comma and no semicolon, so a near tie is a tie.
    best = next(separator for separator, count in split.items() if count >= most or count > max(most - 3, most / 2))
    splits_most = 2 * split[best] >= len(samples[best])
    if spelling.separator is None and (best == "," or not splits_most):
        spaced = [row for row in opening(" ") if not row.cells[0].startswith(("#", "%"))]
        commas_are_decimal = all(_NUMBER.fullmatch(cell) for row in spaced for cell in row.cells if "," in cell)
        if (commas_are_decimal or not splits_most) and _is_table(spaced, wanted, spelling):
            return " ", opening(" ")
    if not splits_most and len(samples[best][0].cells) == 1:
        best = min(split, key=split.__getitem__)
    return best, samples[best]


def _is_table(sample: list[Row], wanted: list[str], spelling: Spelling) -> bool:
    """Whether rows that were split at spaces are a table's, and not single values such as `20.3 °C` or `light rain`."""
    if not sample or (width := usual_width(sample)) < 2:
        return False
    start = next(at for at, row in enumerate(sample) if len(row.cells) == width)
    table = [row for row in sample[start:] if len(row.cells) == width]
    if len(sample) - start - len(table) > max(len(sample) // 5, len(table) > 1):
        return False
    lines, names = [" ".join(row.cells) for row in sample], set(map(folded, wanted))
    if folded(lines[0]) in names and len(sample[0].cells) > 1:
        return False
    if spelling.symbols and any(spelling.symbols.find(" ".join(row.cells), True) is not None for row in table):
        return False
    if any(name not in ("0", "1") and (name.isdecimal() or name in map(folded, table[0].cells)) for name in names):
        return True

    columns = [column_of(table[1:] or table, at) for at in range(width)]
    are_numbers = [2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells) for cells in columns]
    has_header = not any(is_figures(name) or name in cells for name, cells in zip(table[0].cells, columns, strict=True))
    has_unit = any(len(cells) > 1 and len(set(cells)) == 1 and not is_figures(cells[0]) for cells in columns)
    if has_unit and not (has_header and width > 2) and sum(are_numbers) < max(2, width - 1):
        return False
    if start == 1 and len(sample[0].cells) == 1:  # one name, which may stand for all that is below it
        is_grouped = all(map(_GROUPED_DIGITS.fullmatch, lines[1:]))
        counts_rows = all(row.cells[0] == str(at) for at, row in enumerate(table, 1))
        return not is_grouped and (all(are_numbers) or (width == 2 and (are_numbers[-1] or counts_rows)))
    repeats = 2 * len(set(columns[-1])) <= len(columns[-1])
    are_records = width > 2 and 2 * len(set(lines)) > len(lines) == len(table) > 2
    return any(are_numbers) or (has_header and repeats) or are_records
