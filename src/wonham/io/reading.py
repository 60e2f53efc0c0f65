"""`read`: a file of observations as `Data`."""

import sys
from collections.abc import Iterable
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Any, Literal

from wonham.data import Data
from wonham.data.frames import name_list
from wonham.documents import PathLike
from wonham.errors import DataError
from wonham.io.fasta import is_fasta, read_fasta
from wonham.io.spelling import Spelling
from wonham.names import Names


def read(
    path: PathLike,
    *,
    columns: Any = None,
    by: Any = None,
    time: Any = None,
    inputs: Any = None,
    label: Any = None,
    symbols: Iterable[Any] | None = None,
    missing: str | Iterable[str] = (),
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    skip_last: int | None = None,
    empty_rows: Literal["missing", "skip"] | None = None,
    date_format: str | None = None,
    encoding: str = "utf-8",
) -> Data:
    """Read a CSV, TSV or FASTA file, or standard input for "-".

    `columns`, `by`, `time`, `inputs` and `label` choose columns as in `Data.from_frame`. The other keywords settle
    what the file itself leaves in doubt, and an error names the one that is needed.

    Args:
        symbols: the model's symbols. The observations then stay text, exactly as written.
        missing: cells, or FASTA letters, that mean a missing value. An empty cell always does.
        separator: the character between cells.
        decimal: the decimal mark, "." or ",".
        header: whether the table begins with column names. Without any, the columns are 1, 2 and so on.
        skip: how many lines come before the table.
        skip_last: how many rows at the end, such as totals, are not data.
        empty_rows: whether an empty row is a missing step or is skipped.
        date_format: how the time column spells dates, such as "%d/%m/%Y".
        encoding: the file's text encoding.
    """
    file = "standard input" if path == "-" else str(path)
    text = _text(path, file, encoding)
    roles = {"columns": columns, "by": by, "time": time, "inputs": inputs, "label": label}
    gaps = tuple(map(str, name_list(missing)))
    if is_fasta(file, text):
        if any(names is not None for names in roles.values()):
            raise DataError(f"{file} is FASTA, which has no columns to choose. Each record is one sequence.")
        return read_fasta(file, text, gaps)

    from wonham.io.delimited import read_delimited  # brings in Polars

    known = None if symbols is None else Names(names := tuple(symbols), len(names), "symbol")
    spelling = Spelling(known, gaps, separator, decimal, header, skip, skip_last, empty_rows, date_format)
    return read_delimited(file, text, roles, spelling.checked())


def _text(path: PathLike, file: str, encoding: str) -> str:
    try:
        content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        text = TextIOWrapper(BytesIO(content), encoding).read().removeprefix("\ufeff")
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}.") from None
    except LookupError:
        raise DataError(f"There is no text encoding {encoding!r}. Common ones are utf-8, cp1252 and utf-16.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise DataError(
            f"{file} is not {encoding} text. Save it as UTF-8 CSV, or name its encoding, such as cp1252 or utf-16, "
            "with encoding= (--encoding)."
        )
    if not text or text.isspace():
        raise DataError(f"{file} is empty.")
    return text
