"""Sniff the dialect of delimited text: its separator, its header, and the titles and units around the header."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from wonham.data import NOT_AVAILABLE, Ambiguous
from wonham.data.files.options import ReadOptions, normalised
from wonham.errors import DataError

_SAMPLE = 200  # rows
_MOST_UNIT_ROWS = 3
_ALWAYS_QUOTED = ",;"  # Writers of CSV quote a cell that holds a quotation mark. Writers of TSV often do not.
_NUMBER_OR_DATE = re.compile(r"[-+\u2212]?[.,]?\d[-+\d.,:/ eET]*(?<!T)Z?|[-+]?inf")  # 7203.T is a ticker
_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_FRACTION = re.compile(r"-?\d+[.,e][-+\de]+")
_GROUPED_DIGITS = re.compile(r"[-+]?\d{1,3}( \d{3})*([.,]\d+)?")
_DECIMAL_COMMA = re.compile(r"(-?0|-?[1-9]\d*)(?:,(\d+)([eE][-+]?\d+| ?[^\d,]+)?)?|NA")
_LETTER_OR_UNIT_SIGN = re.compile(r"[^\W\d]|[%°$€£]")
_PLAINLY_A_UNIT = re.compile(r"[(\[].*[)\]]|.*[%°µ²³].*|[a-z]+([A-Z]\w*|/[a-z]+)")
_HASH_VALUE = re.compile(r"#(#*|\d.*|[A-Z/0_]+[!?])")  # such as the id #12, or a spreadsheet's #DIV/0!


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


class Dialect(NamedTuple):
    separator: str
    width: int
    header: list[str] | None
    lines_above: int  # how many lines come before the first row of data
    sample: list[Row]  # the first rows of data
    header_guessed: bool = False  # nothing but its place shows that the header is not data
    has_row_names: bool = False  # the first column has no name and names the rows, as pandas and R write it


def sniff(text: str, options: ReadOptions) -> Dialect:
    """Find the table in the opening of a file. The columns and symbols in the options help to spot its header."""
    separator, sample = find_separator(text, options)
    if not sample:
        deque(split_rows(options.file, text, separator, skip=options.skip or 0), 0)  # refuses an unreadable first row
        raise DataError(f"{options.file} has no rows{f' after line {options.skip}' if options.skip else ''}.")
    sample = _first_of_concatenated(sample, separator, options)
    may_be_decimal = separator == "," and options.separator is None and '",' not in text[:4096]
    if may_be_decimal and _has_only_decimal_commas(sample, options):
        return sniff(text, options._replace(separator="\t"))
    names = set() if options.header is False else options.wanted_names

    def has_names(cells: list[str]) -> bool:
        return bool(names) and names <= set(map(normalised, cells))

    start = 0
    while options.skip is None and _is_title(sample[start:], separator, options):
        start += 1
    header, below = _header_and_data(sample[start:], options)
    evidence = _is_header(sample[start], below, options)
    commented = _commented_header(sample[:start], _usual_width(sample[start:]), separator)
    if commented and evidence is False and options.header is not False and (has_names(commented) or not names):
        return Dialect(separator, len(commented), commented, sample[start].first_line - 1, sample[start:])
    if not has_names(header.cells):
        named = next((at for at, row in enumerate(sample) if has_names(row.cells)), None)
        if named is not None and (options.skip is None or not named):
            start, (header, below) = named, _header_and_data(sample[named:], options, first_row_only=True)

    first, is_named = sample[start], has_names(header.cells)
    numbered = _numbers_columns(first, below)
    evidence = is_named or (numbered and (len(first.cells) > 2 or not first.cells[0])) or evidence
    if evidence is not False if options.header is None else options.header:
        guessed = options.header is None and not is_named and (evidence is None or len(header.cells) == 1)
        is_nameless = [not name and bool(column_of(below, at)) for at, name in enumerate(header.cells)]
        has_row_names = is_nameless[0] and sum(is_nameless) == 1 < len(is_nameless) and _are_row_names(below)
        return Dialect(separator, len(header.cells), header.cells, header.last_line, below, guessed, has_row_names)
    if numbered and options.header is None:
        raise Ambiguous(
            f"{options.file} begins with {separator.join(first.cells)!r} above fractions, which may be data or the "
            "column numbers that pandas writes. Say which with header=False or header=True (--no-header or --header).",
            header=True,
        )
    width = _usual_width(sample[start:])
    above = options.skip or 0 if width == 1 and not start else first.first_line - 1  # a blank line may be a gap
    return Dialect(separator, width, None, above, sample[start:])


# Rows and cells.


def split_rows(
    file: str, text: str, separator: str, lines_above: int = 0, skip: int = 0, strict: bool = True
) -> Iterator[Row]:
    """Split text into rows of trimmed cells. A stray quotation mark is read as text, and so swallows no rows."""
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

    It is text if the lines that it would swallow are shaped like the first. Raises `csv.Error` if it is never closed.
    """
    if len(lines) == 1:
        is_lone = separator not in _ALWAYS_QUOTED and '"' in _unquoted_cells(lines[0], separator)
        return is_lone or (lines[0].count('"') % 2 == 1 and _may_be_unquoted(lines[0], separator))
    tight = lines if separator == " " else (re.sub('" +', '"', line) for line in lines)
    next(csv.reader(tight, delimiter=separator, skipinitialspace=True, strict=True))
    split = [_unquoted_cells(line, separator) for line in lines if line.strip()]
    first, *others = ([is_numeric(cell.strip('" ')) for cell in cells] for cells in split)
    if len(first) > 1 and len(others) > 1 and all(len(other) == len(first) for other in others):
        return True
    return len(first) == width and 2 * others.count(first) > len(others)


def is_numeric(cell: str) -> bool:
    """Whether a cell is a number or a date written in digits."""
    return bool(_NUMBER_OR_DATE.fullmatch(cell))


def mostly_numeric(cells: list[str]) -> bool:
    return 2 * sum(map(is_numeric, cells)) > len(cells)


def _is_value(cell: str, options: ReadOptions) -> bool:
    """Whether a cell is plainly data: a number, a date, a gap or one of the model's symbols."""
    return is_numeric(cell) or cell in options.missing or cell.casefold() in NOT_AVAILABLE or options.is_symbol(cell)


def _belongs_to(column: list[str], cell: str, options: ReadOptions) -> bool:
    return cell in column or _is_value(cell, options)


def _mostly_values(column: list[str], options: ReadOptions) -> bool:
    return 2 * sum(_is_value(cell, options) for cell in column) > len(column)


def column_of(sample: list[Row], index: int) -> list[str]:
    """The cells of one column that are not empty."""
    return [row.cells[index] for row in sample if index < len(row.cells) and row.cells[index]]


def _usual_width(sample: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in sample)
    return max(counts, key=lambda width: (counts[width], width))


# The separator.


def find_separator(text: str, options: ReadOptions) -> tuple[str, list[Row]]:
    """Choose the separator that splits most of the opening rows, and return those rows too.

    A comma loses a tie, since it may be a decimal mark.
    """

    def opening(separator: str) -> list[Row]:
        rows = split_rows(options.file, text, separator, skip=options.skip or 0, strict=False)
        return list(islice((row for row in rows if any(row.cells)), _SAMPLE))

    samples = {mark: opening(mark) for mark in options.separator or ("\t;|" if options.decimal == "," else "\t;|,")}
    split = {separator: sum(len(row.cells) > 1 for row in sample) for separator, sample in samples.items()}
    most = max(split.values())
    # A title may hold a comma and no semicolon, so a near tie is a tie.
    best = next(separator for separator, count in split.items() if count >= most or count > max(most - 3, most / 2))
    splits_most = 2 * split[best] >= len(samples[best])
    if options.separator is None and (best == "," or not splits_most):
        spaced = [row for row in opening(" ") if not _is_comment(row, " ")]
        commas_are_decimal = all(_NUMBER.fullmatch(cell) for row in spaced for cell in row.cells if "," in cell)
        if (commas_are_decimal or not splits_most) and _is_spaced_table(spaced, options):
            return " ", opening(" ")
    if not splits_most and len(samples[best][0].cells) == 1:
        best = min(split, key=split.__getitem__)
    return best, samples[best]


def _is_spaced_table(sample: list[Row], options: ReadOptions) -> bool:
    """Whether rows that were split at spaces are a table's, and not single values such as `20.3 °C` or `light rain`."""
    if not sample or (width := _usual_width(sample)) < 2:
        return False
    start = next(at for at, row in enumerate(sample) if len(row.cells) == width)
    table = [row for row in sample[start:] if len(row.cells) == width]
    if len(sample) - start - len(table) > max(len(sample) // 5, len(table) > 1):
        return False
    lines, names = [" ".join(row.cells) for row in sample], set(map(normalised, options.wanted_columns))
    if normalised(lines[0]) in names and len(sample[0].cells) > 1:
        return False
    if any(options.is_symbol(" ".join(row.cells)) for row in table):
        return False
    if any(name.isdecimal() or name in map(normalised, table[0].cells) for name in names - {"0", "1"}):
        return True

    columns = [column_of(table[1:] or table, at) for at in range(width)]
    are_numbers = [2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells) for cells in columns]
    has_header = not any(is_numeric(name) or name in cells for name, cells in zip(table[0].cells, columns, strict=True))
    has_unit = any(len(cells) > 1 and len(set(cells)) == 1 and not is_numeric(cells[0]) for cells in columns)
    if has_unit and not (has_header and width > 2) and sum(are_numbers) < max(2, width - 1):
        return False
    if start == 1 and len(sample[0].cells) == 1:  # one name, which may stand for all that is below it
        is_grouped = all(map(_GROUPED_DIGITS.fullmatch, lines[1:]))
        counts_rows = all(row.cells[0] == str(at) for at, row in enumerate(table, 1))
        return not is_grouped and (all(are_numbers) or (width == 2 and (are_numbers[-1] or counts_rows)))
    repeats = 2 * len(set(columns[-1])) <= len(columns[-1])
    are_records = width > 2 and 2 * len(set(lines)) > len(lines) == len(table) > 2
    return any(are_numbers) or (has_header and repeats) or are_records


def _has_only_decimal_commas(sample: list[Row], options: ReadOptions) -> bool:
    """Whether rows such as 1,5 hold one number each. A file that could be read either way is refused."""
    lines = [",".join(row.cells) for row in sample]
    start = next((at for at, line in enumerate(lines) if is_numeric(line.partition(",")[0])), len(lines))
    if (start and len(sample[start - 1].cells) > 1) or "2" in options.wanted_columns:
        return False
    numbers = [_DECIMAL_COMMA.fullmatch(line) for line in lines[start:] if not line.startswith("# ")]
    parts = [(number[1], number[2]) for number in numbers if number and number[2]]
    if not all(numbers) or not parts:
        return False
    wholes, decimals = zip(*parts, strict=True)
    if not start and len(set(wholes)) == len(wholes) > 4:  # distinct, as times are
        return False
    # A whole number is not written 05 or -0.
    if "-0" in wholes or any(re.match(r"0\d", digits) for digits in decimals) or (start and len(parts) < len(numbers)):
        return True
    is_even = len(set(map(len, decimals))) == 1 and len({digits[0] for digits in decimals}) >= 8
    if start or is_even:
        raise Ambiguous(
            f"{options.file} may hold one column with decimal commas, or two columns. "
            "Say which with decimal=',' or separator=',' (--decimal , or --separator ,).",
            decimal=",",
        )
    return False


# The lines above the data.


def _is_header(first: Row, below: list[Row], options: ReadOptions) -> bool | None:
    """Whether a row holds names: True if it has a word above values, False if it has a value, and otherwise None."""
    verdict = None
    for index, cell in enumerate(first.cells):
        column = column_of(below, index)
        if cell and _belongs_to(column, cell, options):
            verdict = False
        elif cell and _mostly_values(column, options):
            return True
    return verdict


def _is_title(sample: list[Row], separator: str, options: ReadOptions) -> bool:
    """Whether the first row is a title or a comment, rather than the header or data."""
    first, *below = sample
    if below and (_is_comment(first, separator) or first.cells[0] == "TOA5"):  # the mark of a Campbell logger
        return True
    if not below or not first.cells[0] or _belongs_to(column_of(below, 0), first.cells[0], options):
        return False
    width, apart = _usual_width(below), below[0].first_line > first.last_line + 1
    if not apart and _omits_row_names(first, below, options):
        return False
    is_one_cell = not any(first.cells[1:]) and any(any(row.cells[1:]) for row in below)
    if width > 1 and (len(first.cells) < width or is_one_cell):
        return True
    if width == 1 and not apart:
        return len(first.cells) > 1 and not _belongs_to(column_of(below[1:], 0), below[0].cells[0], options)
    if separator == " " and len(first.cells) > width:
        return True
    evidence, words = _is_header(below[0], below[1:], options), column_of(below[1:], 0)
    stands_out = evidence is None and 0 < 8 * len(set(words)) <= len(words)  # from a few words that repeat
    return (apart or len(first.cells) > width) and (evidence or stands_out)


def _is_comment(row: Row, separator: str) -> bool:
    return row.cells[0].startswith(("#", "%") if separator == " " else "# ")


def _commented_header(titles: list[Row], width: int, separator: str) -> list[str] | None:
    """Find names in a comment just above the data, as NumPy's `savetxt` writes them. A second comment holds units."""
    found = None
    for row in reversed(titles):
        cells = [row.cells[0].lstrip("#% "), *row.cells[1:]]
        cells = cells[1:] if separator == " " and not cells[0] else cells
        if not _is_comment(row, separator) or len(cells) != width or (width == 1 and " " in cells[0]):
            break
        if len(set(cells)) == width and all(cell and not is_numeric(cell) for cell in cells):
            found = cells
    return found


def _header_and_data(sample: list[Row], options: ReadOptions, first_row_only: bool = False) -> tuple[Row, list[Row]]:
    """Merge the first row and any rows of units under it into one row of names, and return the rows below too."""
    first, *below = sample
    count = 0
    for row, after in ((row, below[at + 1 :]) for at, row in enumerate(below[:-1][:_MOST_UNIT_ROWS])):
        names_index = count and not any(row.cells[1:]) and len(row.cells) > 1 and not re.search(r"\d", row.cells[0])
        if not _holds_units(row, after, options) and not (names_index and row.cells[0] not in column_of(after, 0)):
            break
        count += 1
    heading, below = sample[: count + 1], below[count:]
    units = [row.cells for row in heading[1:] if not row.cells[0].startswith("#")]
    cells = first.cells if first_row_only or not units else _merged_names([first.cells, *units])
    cells = ["", *cells] if _omits_row_names(first, below, options) else cells
    return Row(first.first_line, heading[-1].last_line, cells), below


def _holds_units(row: Row, below: list[Row], options: ReadOptions) -> bool:
    """Whether a row has words, such as units or tickers, where the rows below have numbers, and no value anywhere."""
    if all(re.fullmatch("[-=]{3,}", cell) for cell in row.cells) and row.cells[0] not in column_of(below, 0):
        return True  # a rule under the names
    if len(row.cells) == 1 and _usual_width(below) == 1 and not _PLAINLY_A_UNIT.fullmatch(row.cells[0]):
        return False
    if any(map(is_numeric, row.cells)):
        return False
    has_unit, data = False, below[_MOST_UNIT_ROWS - 1 :] or below[-1:]
    for at, cell in enumerate(row.cells):
        column = column_of(data, at)
        if not cell or _is_value(cell, options._replace(symbols=None)):
            continue
        if _belongs_to(column, cell, options):
            return False
        if mostly_numeric([other for other in column if is_numeric(other) or not _is_value(other, options)]):
            means_no_unit = cell == "-" and not row.cells[0] and _may_be_keys(column_of(data, 0))
            has_unit |= means_no_unit or bool(_LETTER_OR_UNIT_SIGN.search(cell))
        elif re.search(r"\d", cell):
            return False
    return has_unit


def _may_be_keys(column: list[str]) -> bool:
    return bool(column) and not any(map(_FRACTION.fullmatch, column))


def _merged_names(heading: list[list[str]]) -> list[str]:
    """Name each column from the first of the header's rows that tells the most columns apart."""
    width = len(heading[0])
    heading = [(cells + [""] * width)[:width] for cells in heading]
    index_name = heading.pop()[0] if width > 1 and heading[-1][0] and not any(heading[-1][1:]) else None  # of pandas
    best = max(heading, key=lambda cells: len(set(cells[0 if heading[0][0] else 1 :]) - {""}))
    joined = [" ".join(dict.fromkeys(filter(None, cells))) for cells in zip(*heading, strict=True)]
    names = [name if best.count(name) == 1 and name else both for name, both in zip(best, joined, strict=True)]
    return [index_name or best[0], *names[1:]]


def _omits_row_names(header: Row, below: list[Row], options: ReadOptions) -> bool:
    """Whether a header is one cell short because the rows begin with their names, as in R's `write.table`."""
    width = len(header.cells) + 1
    if not below or _usual_width(below) != width or not all(header.cells) or not column_of(below, width - 1):
        return False
    is_distinct = len(set(column_of(below, 0))) == len(below) and _are_row_names(below)
    return is_distinct and _is_header(below[0], below[1:], options) is not True


def _are_row_names(below: list[Row]) -> bool:
    """Whether the rows' first cells are whole numbers or distinct texts."""
    names = column_of(below, 0)
    is_distinct = len(set(names)) == len(names) and _may_be_keys(names)
    return len(names) == len(below) and (is_distinct or all(map(str.isdecimal, names)))


def _numbers_columns(first: Row, below: list[Row]) -> bool:
    """Whether a row is 0, 1, 2 above nothing but fractions, as pandas heads columns that have no names."""
    start = int(not first.cells[0])
    if not below or any(cell != str(at) for at, cell in enumerate(first.cells[start:])):
        return False
    cells = [cell for row in below for cell in row.cells[start:] if cell]
    return bool(cells) and all(_FRACTION.fullmatch(cell) for cell in cells)


# Comments and repeated headers among the data.


def _first_of_concatenated(sample: list[Row], separator: str, options: ReadOptions) -> list[Row]:
    """Cut the sample where a first row of words recurs under numbers, since a second file begins there."""
    first = sample[0].cells
    end = next((at for at, row in enumerate(sample) if at > 1 and row.cells == first), None)
    if end is None or not re.search(r"[^\W\d]", "".join(first)) or any(_is_value(cell, options) for cell in first):
        return sample
    # Among whole numbers, a lone word may be one more symbol, as in the results 1, X and 2.
    is_evidence = _FRACTION.fullmatch if len(sample[end - 1].cells) == 1 or len(set(first)) < len(first) else is_numeric
    ends_in_numbers = not _is_comment(sample[end - 1], separator) and any(map(is_evidence, sample[end - 1].cells))
    return sample[:end] if ends_in_numbers else sample


def is_not_data(line: str, dialect: Dialect, options: ReadOptions) -> bool:
    """Whether a line that starts with `#`, or repeats one from above the data, could not be a row of the table."""
    row = next(split_rows(options.file, line, dialect.separator, strict=False), None)
    cells, is_comment = row.cells if row else [line], line.startswith("#")
    words = [at for at, cell in enumerate(cells) if cell and not _is_value(cell, options)]
    words_among_numbers = [at for at in words if mostly_numeric(column_of(dialect.sample, at))]
    if is_comment and not line.startswith("# "):  # It may begin with a value, as #N/A, #12 and #tag do.
        is_rule = len(cells) == 1 < dialect.width and not line.strip("#")
        return 0 in words_among_numbers and (is_rule or not _HASH_VALUE.fullmatch(cells[0]))
    if words_among_numbers or any(cells[dialect.width :]):
        return True
    if is_comment:
        return len(words) == len(cells) < max(2, dialect.width)
    is_sure_header = options.header is None and not dialect.header_guessed and dialect.width > 1
    return is_sure_header and cells == dialect.header and len(words) == len(cells)
