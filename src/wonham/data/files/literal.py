"""A short sequence typed in the place of a file's name, such as dirty,dirty,clean."""

import os
import re
import warnings
from collections.abc import Iterable
from typing import Any

from wonham.common.names import Names
from wonham.data import Data, Origin
from wonham.data.files.spelling import Spelling, roles_in
from wonham.errors import DataError

_NAME = "the typed sequence"
_GAP = "?"
_LIKE_A_PATH = re.compile(r"[/\\]|\.[A-Za-z]\w*$")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_literal(
    text: str, *, symbols: Iterable[Any] | None = None, missing: Iterable[str] | None = None, **keywords: Any
) -> Data | None:
    """None if the text is better taken for a file's name, which one word nearly always is. A guess gives a warning."""
    if text == "-" or os.path.lexists(text):
        return None
    known = None if symbols is None else Names(names := tuple(symbols), len(names), "symbol")
    gaps = {"", *(missing or ())} | ({_GAP} if known is None or known.find(_GAP) is None else set())

    def fits(cell: str) -> bool:
        return bool(_NUMBER.fullmatch(cell)) if known is None else known.find(cell, True) is not None

    if re.search(r"[,;\s]", text.strip()):
        rows = [_cells(row) for row in _split(text, ";")] if ";" in text else [[cell] for cell in _cells(text)]
        cells = [cell for row in rows for cell in row if cell not in gaps]
        is_sure = all(map(fits, cells))
        # The words of a file's name are not the model's symbols, and do not recur.
        is_like_steps = len(set(cells)) < len(cells) if known is None else any(map(fits, cells))
        if not is_sure and (_LIKE_A_PATH.search(text) or not is_like_steps):
            return None
    elif known is not None and len(text) > 1 and all(len(str(name)) == 1 for name in known.names):
        rows, is_sure = [[letter] for letter in text], False
        if not all(letter in gaps or known.find(letter, True, False) is not None for letter in text):
            return None
    else:
        return None
    if not is_sure:
        warnings.warn(f"There is no file {text!r:.60}, so it is read as a sequence of {len(rows)} steps.", stacklevel=2)
    return _as_data([[None if cell in gaps else cell for cell in row] for row in rows], known, keywords)


def _split(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.strip().removesuffix(separator).split(separator)]


def _cells(text: str) -> list[str]:
    return _split(text, ",") if "," in text else text.split() or [""]


def _as_data(rows: list[list[str | None]], symbols: Names | None, keywords: dict[str, Any]) -> Data:
    import polars as pl

    from wonham.data.files.columns import Columns

    width = max(map(len, rows))
    rows = [row * width if row == [None] else row for row in rows]
    for number, row in enumerate(rows, 1):
        if len(row) != width:
            raise DataError(
                f"Step {number} of {_NAME} has {len(row)} value(s) and another has {width}; each needs as many."
            )
    cells = {str(at): pl.Series(column, dtype=pl.String) for at, column in enumerate(zip(*rows, strict=True))}
    spelling = Spelling(
        symbols, (), {}, decimal=".", date_format=keywords.get("date_format"), sort=bool(keywords.get("sort"))
    )
    columns = Columns(_NAME, {key: str(int(key) + 1) for key in cells}, False, roles_in(keywords), spelling)
    return columns.data(cells, Origin(file=_NAME, lines=range(1, len(rows) + 1), unit="step"))
