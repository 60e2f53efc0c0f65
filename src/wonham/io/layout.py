"""Find the table in a delimited file: its separator, where it starts, and whether it has a header."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from wonham.data.meaning import NOT_AVAILABLE
from wonham.errors import DataError
from wonham.io.spelling import Spelling, folded

_SAMPLE = 200
_FIGURES = re.compile(r"[-+\u2212]?[.,]?\d[-+\d.,:/ eET]*Z?|[-+]?inf")
_FRACTION = re.compile(r"-?\d+[.,e][-+\de]+")


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


class Layout(NamedTuple):
    separator: str
    width: int
    header: list[str] | None
    header_guessed: bool
    lines_above: int  # how many lines come before the first row of data
    numbers_rows: bool = False  # the first column has no name and counts the rows, as pandas and R write it


def rows(
    file: str, text: str, separator: str, lines_above: int = 0, skip: int = 0, strict: bool = True
) -> Iterator[Row]:
    """The rows of a part of a file, with their line numbers. Spaces around cells are dropped."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in islice(re.finditer(r".*\n|.+", text), skip, None):
            taken.append(line.group().strip(" \n") + "\n")
            yield taken[-1]

    done = lines_above + skip
    try:
        for cells in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
            if len(taken) > 1:  # A stray quotation mark would swallow the rows as far as the next one.
                tight = taken if separator == " " else (re.sub('" +', '"', line) for line in taken)
                next(csv.reader(tight, delimiter=separator, skipinitialspace=True, strict=True))
            yield Row(done + 1, done := done + len(taken), [cell.strip() for cell in cells])
            taken.clear()
    except csv.Error:
        if strict and len(taken) > 1:
            raise DataError(f"Line {done + 1} of {file} opens a quotation mark that is never closed.") from None
        if strict:
            most = csv.field_size_limit()
            raise DataError(f"Line {done + 1} of {file} has a cell of more than {most:,} characters.") from None


def is_figures(cell: str) -> bool:
    """Whether it is a number or a date."""
    return bool(_FIGURES.fullmatch(cell))


def find_layout(file: str, text: str, wanted: list[str], spelling: Spelling) -> Layout:
    """`wanted` are the column names that the caller has asked for, which give a header away."""
    separator, sample = _separated(file, text, spelling)
    if not sample:
        deque(rows(file, text, separator, skip=spelling.skip or 0), 0)  # names a first row that cannot be read
        raise DataError(f"{file} has no rows{f' after line {spelling.skip}' if spelling.skip else ''}.")
    names = {folded(name) for name in wanted if not name.isdecimal()}
    named = next((at for at, row in enumerate(sample) if names and names <= set(map(folded, row.cells))), None)
    if spelling.header is False or (spelling.skip is not None and named):
        named = None
    start = named or 0
    while named is None and spelling.skip is None and _is_title(sample[start:], spelling):
        start += 1

    first, *below = sample[start:]
    if separator == "," and spelling.separator is None and _has_decimal_commas(sample[max(start - 1, 0) :]):
        if any(len(row.cells) == 1 for row in below):
            return find_layout(file, text, wanted, spelling._replace(separator="\t"))
        raise DataError(
            f"{file} may hold one column with decimal commas, or two columns. "
            "Say which with decimal=',' or separator=',' (--decimal , or --separator ,)."
        )
    numbered = _numbers_columns(first, below)
    is_plain = named is not None or (numbered and (len(first.cells) > 2 or not first.cells[0]))
    evidence = is_plain or _is_header(first, below, spelling)
    if evidence is not False if spelling.header is None else spelling.header:
        guessed = spelling.header is None and named is None and (evidence is None or len(first.cells) == 1)
        return Layout(separator, len(first.cells), first.cells, guessed, first.last_line, _numbers_rows(first, below))
    if numbered and spelling.header is None:
        raise DataError(
            f"{file} begins with {separator.join(first.cells)!r} above fractions, which may be data or the column "
            "numbers that pandas writes. Say which with header=False or header=True (--no-header or --header)."
        )
    above = sample[start - 1].last_line if start else spelling.skip or 0
    width = _usual_width(sample[start:])
    above = above if width == 1 and not start else first.first_line - 1
    return Layout(separator, width, None, False, above)


def _numbers_columns(first: Row, below: list[Row]) -> bool:
    """Whether a row is 0, 1, 2 above nothing but fractions, as pandas heads columns that have no names."""
    start = int(not first.cells[0])
    if not below or any(cell != str(at) for at, cell in enumerate(first.cells[start:])):
        return False
    cells = [cell for row in below for cell in row.cells[start:] if cell]
    return bool(cells) and all(_FRACTION.fullmatch(cell) for cell in cells)


def _numbers_rows(header: Row, below: list[Row]) -> bool:
    counts = [row.cells[0] for row in below]
    is_count = any(counts == [str(start + at) for at in range(len(counts))] for start in (0, 1))
    return is_count and not header.cells[0] and all(header.cells[1:])


def _separated(file: str, text: str, spelling: Spelling) -> tuple[str, list[Row]]:
    """The separator that splits most of the opening rows, and those rows. A comma loses ties: it may be decimal."""
    samples = {}
    for separator in spelling.separator or ("\t;|" if spelling.decimal == "," else "\t;|,"):
        filled = (row for row in rows(file, text, separator, skip=spelling.skip or 0, strict=False) if any(row.cells))
        samples[separator] = list(islice(filled, _SAMPLE))
    split = {separator: sum(len(row.cells) > 1 for row in sample) for separator, sample in samples.items()}
    most = max(split.values())
    # A title may hold a comma and no semicolon, so a near tie is a tie.
    best = next(separator for separator, count in split.items() if count >= most or count > max(most - 3, most / 2))
    if 2 * split[best] < len(samples[best]):
        best = min(split, key=split.__getitem__) if len(samples[best][0].cells) == 1 else best
    return best, samples[best]


def _usual_width(sample: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in sample)
    return max(counts, key=lambda width: (counts[width], width))


def _has_decimal_commas(sample: list[Row]) -> bool:
    """A single name above rows such as 1,5."""
    name, *numbers = (",".join(row.cells) for row in sample)
    return (
        len(sample[0].cells) == 1
        and any("," in number for number in numbers)
        and not is_figures(name)
        and all(re.fullmatch(r"-?\d+(,\d+([eE][-+]?\d+)?)?|NA", number) for number in numbers)
    )


def _is_title(sample: list[Row], spelling: Spelling) -> bool:
    first, *below = sample
    if not below or not first.cells[0] or _is_value(first.cells[0], _column(below, 0), spelling):
        return False
    if first.cells[0].startswith("# "):
        return True
    width = _usual_width(below)
    if width > 1 and (len(first.cells) < width or not any(first.cells[1:])):
        return True
    apart = below[0].first_line > first.last_line + 1
    if width == 1 and not apart:
        return len(first.cells) > 1 and not _is_value(below[0].cells[0], _column(below[1:], 0), spelling)
    return apart and _is_header(below[0], below[1:], spelling) is True


def _is_header(first: Row, below: list[Row], spelling: Spelling) -> bool | None:
    """Whether a row holds names, or None if nothing shows."""
    verdict = None
    for index, cell in enumerate(first.cells):
        column = _column(below, index)
        if cell and _is_value(cell, column, spelling):
            verdict = False
        elif cell and 2 * sum(_is_value(other, [], spelling) for other in column) > len(column):
            return True
    return verdict


def _is_value(cell: str, column: list[str], spelling: Spelling) -> bool:
    if is_figures(cell) or cell in spelling.missing or cell.casefold() in NOT_AVAILABLE:
        return True
    return cell in column or (spelling.symbols is not None and spelling.symbols.find(cell, loosely=True) is not None)


def _column(sample: list[Row], index: int) -> list[str]:
    return [row.cells[index] for row in sample if index < len(row.cells) and row.cells[index]]
