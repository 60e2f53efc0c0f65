"""`read`, which hands a file to the reader of its format, and sequences that are typed in place of a file."""

import os
import re
import warnings
from collections.abc import Generator, Iterable, Iterator
from io import BufferedReader
from itertools import chain
from typing import Any, Literal

import polars as pl

from wonham.common.documents import PathLike
from wonham.common.names import Name
from wonham.data import Ambiguous, ColumnNames, Data, Origin, SequenceCarry
from wonham.data.files.columns import Columns
from wonham.data.files.delimited import read_delimited
from wonham.data.files.feed import Feed, mapped
from wonham.data.files.options import ReadOptions
from wonham.data.files.source import Pace, TextBlocks, binary_format, opened, release, text_blocks
from wonham.data.files.tokens import read_fasta, read_letters, read_tagged, read_words, text_format
from wonham.data.files.typed import read_columnar, read_json, read_numpy
from wonham.errors import DataError
lazy from wonham.data.files.sheets import sheet_text

_READ_WHOLE = {"fasta": read_fasta, "letters": read_letters, "tagged": read_tagged}
_READ_IN_BLOCKS = {"csv": read_delimited, "jsonl": read_json, "words": read_words}
_LONGEST_FOOTER = 100  # rows. A longer one might reach beyond the last block
_LIKE_A_PATH = re.compile(r"[/\\]|\.[A-Za-z]\w*$")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read(
    path: PathLike,
    *,
    columns: ColumnNames | None = None,
    by: ColumnNames | None = None,
    time: str | int | Literal[False] | None = None,
    inputs: ColumnNames | None = None,
    label: str | int | None = None,
    weights: str | int | None = None,
    ended: str | int | bool | None = None,
    sort: bool = False,
    symbols: Iterable[Name] | None = None,
    missing: str | float | Iterable[str | float] = (),
    format: Literal["csv", "jsonl", "fasta", "tagged", "words", "letters"] | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    skip: int | None = None,
    skip_last: int | None = None,
    empty_rows: Literal["missing", "skip", "split"] | None = None,
    pad_rows: bool = False,
    date_format: str | None = None,
    encoding: str = "utf-8",
) -> Data:
    """Read a file of observations.

    The file may be CSV or other delimited text, Excel, Parquet, Arrow, JSON Lines, NumPy, FASTA, CoNLL, words or
    letters, and may be packed with gzip. The keywords up to `sort` choose columns, each by its name in any letter case
    or by its number from 1. The others are seldom needed: if the file leaves a doubt, the error names the one to give.

    Parameters
    ----------
    path : str or path
        The file, or "-" for standard input.
    columns : str, int or list, optional
        The observations. By default, every column that has no other role and is not a date or a row number.
    by : str, int or list, optional
        The id that tells sequences apart. By default all the rows are one sequence.
    time : str, int or False, optional
        The time of each row. By default, a column of dates if there is one. False takes the rows as they come.
    inputs : str, int or list, optional
        The covariates that drive the transitions or a regression.
    label : str or int, optional
        Known states, with an empty cell where the state is unknown. A cell may hold a set, as in `{2, 3}`.
    weights : str or int, optional
        How many times each sequence counts. All its rows must agree.
    ended : str, int or bool, optional
        The column that says, at each sequence's last row, whether it has ended. False says that all are still running.
    sort : bool, default False
        Whether to put rows that are out of order in time order, rather than refuse them.
    symbols : list, optional
        The model's symbols. The observations then stay text, so that `1.10` is not read as the number 1.1.
    missing : str, number or list, optional
        Cells, or FASTA letters, that mark a missing value. An empty cell always does.
    format : {"csv", "jsonl", "fasta", "tagged", "words", "letters"}, optional
        How to read a text file. By default its name and content decide.
    sheet : str or int, optional
        The sheet of a workbook, by name or by number from 1.
    separator : str, optional
        The character between cells, or "tab" or "space".
    decimal : {".", ","}, optional
        The decimal mark.
    header : bool, optional
        Whether the table begins with column names.
    skip : int, optional
        How many lines come before the table, in delimited text or a sheet.
    skip_last : int, optional
        How many rows at the end, such as a total, are not data.
    empty_rows : {"missing", "skip", "split"}, optional
        Whether an empty row is a missing step, is skipped, or ends a sequence.
    pad_rows : bool, default False
        Whether a row that stops short lacks only its last cells, which are then missing.
    date_format : str, optional
        How dates are written, such as "%d/%m/%Y".
    encoding : str, default "utf-8"
        The text encoding. A byte-order mark overrides the default.

    Returns
    -------
    Data
        The observations, of shape (rows, channels), with any ids, times, inputs and labels.

    Raises
    ------
    DataError
        If the file cannot be read, or could be read in more than one way.

    See Also
    --------
    scan : For Parquet or NumPy files that do not fit in memory.
    Data.from_frame : For a table that is already in memory.

    Examples
    --------
    >>> wh.read("examples/weather.csv")
    Data(rows=4, channels=1, sequences=1)
    >>> wh.read("examples/sensors.csv", columns=["load", "alarms"], by="sensor", time="hour")
    Data(rows=60, channels=2, sequences=2)
    """
    (data,) = read_blocks(pace="whole", **locals())
    return data


def read_blocks(path: PathLike, pace: Pace, **keywords: Any) -> Generator[Data]:
    """Read as `read` does, a block of rows at a time. A block that is the whole file has no `origin.sequence_carry`."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Give the path of a file, not {path!r:.60}. For data in memory, use Data or Data.from_frame.")
    options = ReadOptions.of("standard input" if path == "-" else str(path), **keywords)
    if options.skip_last and pace == "live":
        raise DataError("A live feed has no last rows to skip.")
    if (options.skip_last or 0) > _LONGEST_FOOTER or (
        (options.roles["weights"] or options.roles["ended"]) and pace != "live"
    ):
        pace = "whole"

    def released(data: Data) -> Data:
        release(source)
        data.mark_ends(options.have_ended)
        return data

    try:
        with opened(path, options.file) as source:
            yield from mapped(released, _read_source(source, options, pace))
    except Ambiguous as error:
        if str(error) != error.reason:  # It already ends with its call.
            raise
        call = f"wonham.read({str(path)!r}{options.as_keywords(without=error.keywords)}"
        raise error.with_call(call, options.named_roles) from None


def _read_source(source: BufferedReader, options: ReadOptions, pace: Pace) -> Generator[Data]:
    format = binary_format(options.file, source.peek(8))
    if format is None:
        yield from _read_text(text_blocks(source, options.file, options.encoding, pace), options, pace)
    elif format == "excel":
        blocks = iter([(sheet_text(source, options), True)])
        yield from _read_text(blocks, options._replace(format="csv", separator="\t"), "whole")
    else:
        _validate_options(format, options, pace)
        yield from read_numpy(source, options) if format == "numpy" else read_columnar(source, format, options, pace)


def _read_text(blocks: TextBlocks, options: ReadOptions, pace: Pace) -> Iterator[Data]:
    text, is_last = next(blocks)
    while not is_last and text.isspace():
        more, is_last = next(blocks)
        text += more
    if not text or text.isspace():
        raise DataError(f"{options.file} is empty.")
    format = text_format(text, options, pace == "live")
    _validate_options(format, options, pace)
    blocks = chain(iter([(text, is_last)]), blocks)
    if format in _READ_WHOLE:
        yield _READ_WHOLE[format]("".join(text for text, _ in blocks), options)
    else:
        sequence_carry = None if is_last else Feed() if pace == "live" else SequenceCarry()
        yield from _READ_IN_BLOCKS[format](blocks, Origin(file=options.file, sequence_carry=sequence_carry), options)


def _validate_options(format: str, options: ReadOptions, pace: Pace) -> None:
    """Refuse the options that a format has no use for."""
    subject = f"{options.file} is read as {format}"
    if format != "csv" and (options.skip or options.skip_last):
        raise DataError(f"{subject}. skip= and skip_last= (--skip, --skip-last) are for CSV and sheets.")
    if format in ("fasta", "letters", "words") and any(options.roles.values()):
        raise DataError(f"{subject}, which has no columns to choose.")
    if format in _READ_WHOLE and options.sort:
        raise DataError(f"{subject}, which has no times to sort by. Leave out sort= (--sort).")
    if format in _READ_WHOLE and pace == "live":
        raise DataError(f"{subject}, which cannot be followed. Send CSV, JSON Lines or plain words.")


def read_literal(text: str, **keywords: Any) -> Data | None:
    """Read a typed sequence such as `dirty,dirty,clean`, or return None if the text is more like a file's name."""
    if text == "-" or os.path.lexists(text):
        return None
    options = ReadOptions.of("the typed sequence", **keywords)._replace(decimal=".")
    symbols = options.symbols
    gaps = {"", *options.missing} | ({"?"} if symbols is None or symbols.find("?") is None else set())

    def fits(cell: str) -> bool:
        return bool(_NUMBER.fullmatch(cell)) if symbols is None else options.is_symbol(cell)

    if re.search(r"[,;\s]", text.strip()):
        rows = [_cells(row) for row in _split(text, ";")] if ";" in text else [[cell] for cell in _cells(text)]
        cells = [cell for row in rows for cell in row if cell not in gaps]
        is_sure = all(map(fits, cells))
        # The words of a file's name are not the model's symbols, and do not recur.
        is_like_steps = len(set(cells)) < len(cells) if symbols is None else any(map(fits, cells))
        if not is_sure and (_LIKE_A_PATH.search(text) or not is_like_steps):
            return None
    elif symbols is not None and len(text) > 1 and all(len(str(name)) == 1 for name in symbols.names):
        rows, is_sure = [[letter] for letter in text], False
        if not all(letter in gaps or symbols.find(letter, loosely=True, any_case=False) is not None for letter in text):
            return None
    else:
        return None
    if not is_sure:
        warnings.warn(f"There is no file {text!r:.60}, so it is read as a sequence of {len(rows)} steps.", stacklevel=2)
    return _steps_as_data([[None if cell in gaps else cell for cell in row] for row in rows], options)


def _split(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.strip().removesuffix(separator).split(separator)]


def _cells(text: str) -> list[str]:
    return _split(text, ",") if "," in text else text.split() or [""]


def _steps_as_data(rows: list[list[str | None]], options: ReadOptions) -> Data:
    width = max(map(len, rows))
    rows = [row * width if row == [None] else row for row in rows]
    for number, row in enumerate(rows, 1):
        if len(row) != width:
            raise DataError(
                f"Step {number} of {options.file} has {len(row)} value(s) and another has {width}; each needs as many."
            )
    cells = {str(at): pl.Series(column, dtype=pl.String) for at, column in enumerate(zip(*rows, strict=True))}
    columns = Columns({key: str(int(key) + 1) for key in cells}, False, options._replace(expected={}, channels=1))
    data = columns.data(cells, Origin(file=options.file, lines=range(1, len(rows) + 1), unit="step"))
    data.mark_ends(options.have_ended)
    return data
