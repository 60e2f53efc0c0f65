"""A workbook's sheet as TSV, so that titles, totals and blank rows are treated as in any table."""

import csv
from io import BufferedReader, StringIO

from python_calamine import CalamineSheet, CalamineWorkbook, CellError

from wonham.errors import DataError
from wonham.io.packing import checked_archive
from wonham.io.spelling import Roles, Spelling, folded
from wonham.io.typed import reading_as
from wonham.names import listed


def sheet_text(source: BufferedReader, file: str, roles: Roles, spelling: Spelling) -> str:
    with reading_as(file, "a workbook", Exception):
        book = CalamineWorkbook.from_filelike(checked_archive(file, source.read()))
        names = book.sheet_names
        if spelling.sheet is not None:
            wanted = folded(spelling.sheet)
            names = [name for name in names if folded(name) == wanted] or [
                name for at, name in enumerate(names, 1) if str(at) == wanted
            ]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    sheets = [sheet for sheet in sheets if sheet.start] or sheets[:1]
    if len(sheets) > 1:
        sheets = [sheet for sheet in sheets if _has_columns(sheet, spelling.wanted(roles))]
    if len(sheets) != 1:
        raise DataError(f"{file} has the sheets {listed(book.sheet_names)}. Choose one with sheet= (--sheet).")
    text = StringIO()
    text.write("\n" * (sheets[0].start or [0])[0])
    rows = sheets[0].to_python(preserve_errors=True)
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_shown, row) for row in rows)
    return text.getvalue()


def _has_columns(sheet: CalamineSheet, wanted: list[str]) -> bool:
    names = {folded(name) for name in wanted if not name.isdecimal()}
    return any(names <= set(map(folded, row)) for row in sheet.to_python(nrows=50))


def _shown(cell: object) -> object:
    if isinstance(cell, CellError):
        return cell.value
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
