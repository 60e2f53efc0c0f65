"""`read`: a file of observations as `Data`."""

import os
from collections.abc import Generator, Iterable, Iterator
from io import BufferedReader
from itertools import chain
from typing import Any, Literal

from wonham.common.documents import PathLike
from wonham.common.names import Names, listed
from wonham.data import ROLES, Ambiguous, Data, Ledger, Origin, name_list
from wonham.data.files.binary import binary_format
from wonham.data.files.fasta import read_fasta, read_letters
from wonham.data.files.feed import Feed, mapped
from wonham.data.files.kinds import TEXT_FORMATS, text_format
from wonham.data.files.source import Pace, opened, release, texts
from wonham.data.files.spelling import Roles, Spelling, roles_in
from wonham.errors import DataError


def read(
    path: PathLike,
    *,
    columns: Any = None,
    by: Any = None,
    time: Any = None,
    inputs: Any = None,
    label: Any = None,
    sort: bool = False,
    symbols: Iterable[Any] | None = None,
    missing: str | Iterable[str] = (),
    format: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    skip_last: int | None = None,
    empty_rows: Literal["missing", "skip", "split"] | None = None,
    pad_rows: bool = False,
    date_format: str | None = None,
    encoding: str = "utf-8",
) -> Data:
    """Read a file, or standard input for "-". It may be packed with gzip.

    The formats are CSV and its kin, Parquet, Arrow, Excel, JSON Lines, NumPy, FASTA, CoNLL, words and letters.

    `columns`, `by`, `time`, `inputs`, `label` and `sort` are as in `Data.from_frame`. The other keywords settle
    what the file itself leaves in doubt, and an error names the one that is needed.

    Args:
        symbols: the model's symbols. The observations then stay text, exactly as written.
        missing: cells, or FASTA letters, that mean a missing value. An empty cell always does.
        format: how to read text: "csv", "jsonl", "fasta", "tagged", "words" or "letters".
        sheet: the name or number of a workbook's sheet.
        separator: the character between cells.
        decimal: the decimal mark, "." or ",".
        header: whether the table begins with column names. Without any, the columns are 1, 2 and so on.
        skip: how many lines come before the table.
        skip_last: how many rows at the end, such as totals, are not data.
        empty_rows: whether an empty row is a missing step, is skipped, or splits the rows into sequences.
        pad_rows: whether every row that stops short has only its last cells missing.
        date_format: how the time column spells dates, such as "%d/%m/%Y".
        encoding: the file's text encoding.
    """
    (data,) = read_blocks(pace="whole", **locals())
    return data


def read_blocks(
    path: PathLike, pace: Pace, *, symbols: Iterable[Any] | None = None, missing: Any = (), **keywords: Any
) -> Generator[Data, None, None]:
    """`read`, a block of rows at a time. A block that is the whole file has no `origin.ledger`."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Give the path of a file, not {path!r:.60}. For data in memory, use Data or Data.from_frame.")
    file = "standard input" if path == "-" else str(path)
    roles = roles_in({role: keywords.pop(role, None) for role in ROLES})
    known = None if symbols is None else Names(names := name_list(symbols), len(names), "symbol")
    spelling = Spelling(known, tuple(map(str, name_list(missing))), {}, **keywords).checked()
    if spelling.format not in (None, *TEXT_FORMATS):
        raise DataError(f"format must be one of {listed(TEXT_FORMATS)}, not {spelling.format!r}.")
    if spelling.skip_last and pace == "live":
        raise DataError("A live feed has no last rows to skip.")
    pace = "whole" if (spelling.skip_last or 0) > 100 else pace  # a longer footer might reach beyond the last block
    origin = Origin(file=file, ledger=None if pace == "whole" else Feed() if pace == "live" else Ledger())

    def handed_on(data: Data) -> Data:
        release(source)
        return data

    try:
        with opened(path, file) as source:
            yield from mapped(handed_on, _read_any(source, origin, roles, spelling, pace))
    except Ambiguous as error:
        if str(error) != error.reason:  # It already ends with its call.
            raise
        asked = {role: names for role, names in roles.items() if names is not None}
        raise error.with_call(f"wonham.read({str(path)!r}{spelling.as_keywords()}", asked) from None


def _read_any(
    source: BufferedReader, origin: Origin, roles: Roles, spelling: Spelling, pace: Pace
) -> Generator[Data, None, None]:
    file = str(origin.file)
    kind = binary_format(file, source.peek(8))
    if kind is None:
        yield from _read_text(texts(source, file, spelling.encoding, pace), origin, roles, spelling, pace)
        return

    from wonham.data.files import typed

    if kind == "excel":
        from wonham.data.files.sheets import sheet_text

        sheet = iter([(sheet_text(source, file, roles, spelling), True)])
        yield from _read_text(sheet, origin, roles, spelling._replace(format="csv", separator="\t"), "whole")
        return
    _refuse_skips(file, kind, spelling)
    frames = typed.numpy_frames(source, file) if kind == "numpy" else typed.columnar_frames(source, kind, origin, pace)
    yield from typed.read_frames(frames, roles, spelling)


def _refuse_skips(file: str, kind: str, spelling: Spelling) -> None:
    if kind != "csv" and (spelling.skip or spelling.skip_last):
        raise DataError(f"{file} is read as {kind}. skip= and skip_last= (--skip, --skip-last) are for CSV and sheets.")


def _read_text(
    blocks: Iterator[tuple[str, bool]], origin: Origin, roles: Roles, spelling: Spelling, pace: Pace
) -> Iterator[Data]:
    file, (text, is_last) = str(origin.file), next(blocks)
    while not is_last and text.isspace():
        more, is_last = next(blocks)
        text += more
    if not text or text.isspace():
        raise DataError(f"{file} is empty.")
    kind = text_format(file, text, roles, spelling, pace == "live")
    _refuse_skips(file, kind, spelling)
    origin, blocks = origin._replace(ledger=None) if is_last else origin, chain(iter([(text, is_last)]), blocks)
    if kind in ("fasta", "letters", "words") and any(roles.values()):
        raise DataError(f"{file} is read as {kind}, which has no columns to choose.")
    if kind in ("fasta", "letters", "tagged") and spelling.sort:
        raise DataError(f"{file} is read as {kind}, which has no times to sort by. Leave out sort= (--sort).")
    if kind in ("fasta", "letters", "tagged") and pace == "live":
        raise DataError(f"{file} is read as {kind}, which cannot be followed. Send CSV, JSON Lines or plain words.")
    if kind in ("fasta", "letters"):
        yield (read_fasta if kind == "fasta" else read_letters)(file, "".join(text for text, _ in blocks), spelling)
        return

    from wonham.data.files import conll, delimited, tokens, typed

    if kind == "tagged":
        yield conll.read_tagged(file, "".join(text for text, _ in blocks), roles, spelling)
    elif kind == "words":
        yield from tokens.read_words(blocks, origin, roles, spelling)
    elif kind == "jsonl":
        yield from typed.read_frames(typed.json_frames(blocks, origin), roles, spelling)
    else:
        yield from delimited.read_delimited(blocks, origin, roles, spelling)
