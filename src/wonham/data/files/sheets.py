"""Turn a workbook's sheet into TSV, so that titles, totals and blank rows are treated as in any table."""

import csv
from io import BufferedReader, BytesIO, StringIO
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from python_calamine import CalamineSheet, CalamineWorkbook, CellError

from wonham.common.names import listed
from wonham.data import Ambiguous
from wonham.data.files.options import ReadOptions, normalised
from wonham.data.files.source import checked_archive, reading_as
from wonham.errors import DataError

Range = tuple[tuple[int, int], tuple[int, int]]  # the row and column of its first cell, and of its last

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def sheet_text(source: BufferedReader, options: ReadOptions) -> str:
    """Choose the sheet that is asked for, or else the only one that has the wanted columns."""
    file = options.file
    with reading_as(file, "a workbook", Exception):
        archive = checked_archive(file, source.read())
        spans = _opendocument_spans(file, archive)
        archive.seek(0)
        book = CalamineWorkbook.from_filelike(archive)
        names = book.sheet_names
        if options.sheet is not None:
            wanted = normalised(options.sheet)
            names = [name for name in names if normalised(name) == wanted] or [
                name for at, name in enumerate(names, 1) if str(at) == wanted
            ]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=spans is None) for name in names]
    sheets = [sheet for sheet in sheets if sheet.start] or sheets[:1]
    fullest = max(sheets, key=lambda sheet: sheet.height, default=None)
    if len(sheets) > 1:
        sheets = [sheet for sheet in sheets if _has_columns(sheet, options.wanted_names)]
    if len(sheets) != 1:
        reason = f"{file} has the sheets {listed(book.sheet_names)}. Choose one with sheet= (--sheet)."
        raise DataError(reason) if fullest is None else Ambiguous(reason, sheet=fullest.name)
    (sheet,), text = sheets, StringIO()
    top, left = sheet.start or (0, 0)
    rows = sheet.to_python(preserve_errors=True)
    _unmerge(rows, sheet.merged_cell_ranges if spans is None else spans.get(sheet.name, []), top, left)
    text.write("\n" * top)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_shown, row) for row in rows)
    return text.getvalue()


def _unmerge(rows: list[list[Any]], ranges: list[Range], top: int, left: int) -> None:
    """Give a merged cell's value to all the cells that it covers. `rows` begin at the sheet's cell (top, left)."""
    for (first_row, first), (last_row, last) in ranges:
        row, column = first_row - top, first - left
        is_title = column == 0 and last > first
        if not is_title and 0 <= row < len(rows) and 0 <= column < len(rows[row]):
            for cells in rows[row : last_row - top + 1]:
                covered = cells[column : last - left + 1]
                cells[column : column + len(covered)] = [rows[row][column]] * len(covered)


def _opendocument_spans(file: str, archive: BytesIO) -> dict[str, list[Range]] | None:
    """Find each sheet's merged cells, which Calamine does not give for OpenDocument. For Excel, return None."""
    if not archive.getvalue().startswith(b"PK") or not is_zipfile(archive):
        return None
    with ZipFile(archive) as members:
        if any(name.lower().startswith(("xl/", "xl\\")) for name in members.namelist()):
            return None
        if "content.xml" not in members.namelist():
            raise DataError(f"{file} is a ZIP archive, and no workbook. Unpack it first; only gzip is read as it is.")
        content = members.read("content.xml")
    spans: dict[str, list[Range]] = {}
    for table in ElementTree.fromstring(content).iter(f"{_TABLE}table") if b"-spanned=" in content else ():
        ranges, row = spans.setdefault(table.get(f"{_TABLE}name", ""), []), 0
        for cells in table.iter(f"{_TABLE}table-row"):
            column = 0
            for cell in cells:
                down, across = _number_of(cell, "rows-spanned"), _number_of(cell, "columns-spanned")
                if down * across > 1:
                    ranges.append(((row, column), (row + down - 1, column + across - 1)))
                column += _number_of(cell, "columns-repeated")
            row += _number_of(cells, "rows-repeated")
    return spans


def _number_of(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _has_columns(sheet: CalamineSheet, names: set[str]) -> bool:
    return any(names <= set(map(normalised, row)) for row in sheet.to_python(nrows=50))


def _shown(cell: object) -> object:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, str):  # On one line, each row keeps its number.
        return " ".join(cell.splitlines())
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
