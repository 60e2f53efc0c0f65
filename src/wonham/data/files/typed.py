"""Formats whose values have types: Parquet, Arrow, NumPy and JSON."""

import json
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from wonham.data import Data, Origin
from wonham.data.files.columns import Columns, check_size, trimmed
from wonham.data.files.feed import mapped, offered
from wonham.data.files.packing import checked_archive
from wonham.data.files.source import Pace
from wonham.data.files.spelling import Roles, Spelling, folded
from wonham.data.files.tokens import numbered_lines
from wonham.errors import DataError
from wonham.parameters import most_rows

BLOCK_ROWS = 2**19
_STRETCHES, _STRETCH = 16, 2**13  # that are searched for keys, and the characters in each
Frames = Generator[tuple[pl.DataFrame, Origin], None, None]


def read_frames(frames: Frames, roles: Roles, spelling: Spelling) -> Iterator[Data]:
    columns: Columns | None = None

    def typed(block: tuple[pl.DataFrame, Origin]) -> Data:
        nonlocal columns
        frame, origin = block
        if columns is None:
            names = {str(at): name for at, name in enumerate(frame.columns)}
            columns = Columns(str(origin.file), names, frame.columns[:1] != ["1"], roles, spelling, pandas=origin.note)
        # A block of JSON may lack a key altogether.
        found, absent = {column.name: column for column in frame}, pl.repeat(None, len(frame), eager=True)
        cells = pl.DataFrame([found.get(name, absent).alias(key) for key, name in columns.names.items()])
        with reading_as(columns.file, "a table", ValueError, OverflowError):  # such as a date in the year -40,000
            return columns.data(trimmed(cells), origin)

    return mapped(typed, frames)


@contextmanager
def reading_as(file: str, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """A decoder that meets a damaged file may fail in any way, so for those `errors` is `Exception`."""
    try:
        yield
    except DataError:
        raise
    except BaseException as error:
        # Each library in Rust has its own class for a panic.
        if type(error).__name__ == "PanicException":
            raise DataError(f"Cannot read {file} as {kind}: it is damaged, or of a kind that is not known.") from None
        if not isinstance(error, (*errors, pl.exceptions.PolarsError)):
            raise
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise DataError(f"Cannot read {file} as {kind}: {cause:.300}.") from None


def columnar_frames(source: BufferedReader, kind: str, origin: Origin, pace: Pace) -> Frames:
    on_disk = isinstance(source, BufferedReader) and isinstance(getattr(source, "name", None), str)
    content = Path(source.name) if on_disk and Path(source.name).is_file() else BytesIO(source.read())
    with reading_as(str(origin.file), kind.title(), Exception):
        if kind == "arrow stream":
            table = pl.read_ipc_stream(content).lazy()
        else:
            table = (pl.scan_parquet if kind == "parquet" else pl.scan_ipc)(content, glob=False)
        count = table.select(pl.len()).collect().item()
        origin = origin._replace(note=pandas_note(content)) if kind == "parquet" else origin
        if pace == "whole" or count <= BLOCK_ROWS:
            if count > (most := most_rows(len(table.collect_schema()))):
                raise DataError(
                    f"{origin.file} has {count:,} rows, and at most {most:,} of that width are read at once. "
                    "Take it in parts with wonham.scan."
                )
            yield table.collect(), origin._replace(lines=range(1, count + 1), unit="row", ledger=None)
            return
        done = 0
        for frame in table.collect_batches(chunk_size=BLOCK_ROWS):
            yield frame, origin._replace(lines=range(done + 1, (done := done + len(frame)) + 1), unit="row")


def pandas_note(parquet: Path | BytesIO) -> str | None:
    """What pandas or Dask wrote about the frame that a Parquet file came from."""
    return pl.read_parquet_metadata(parquet.getvalue() if isinstance(parquet, BytesIO) else parquet).get("pandas")


def numpy_frames(source: BufferedReader, file: str) -> Frames:
    """The columns of a matrix, the fields of a record array, or the arrays of an archive. Never a pickle."""
    with reading_as(file, "NumPy", Exception):
        content = np.load(checked_archive(file, source.read()), allow_pickle=False)
        arrays = {"": content} if isinstance(content, np.ndarray) else dict(content)
        columns: dict[str, np.ndarray] = {}
        for name, array in arrays.items():
            if array.dtype.names:
                columns |= {field: array[field] for field in array.dtype.names}
            elif array.ndim == 1:
                columns[name or "1"] = array
            elif array.ndim == 2:
                check_size(file, array.shape[1])
                columns |= {f"{name} {at}".strip(): column for at, column in enumerate(array.T, 1)}
            else:
                raise ValueError(f"its shape is {array.shape}, and must be (steps,) or (steps, channels)")
        frame = pl.DataFrame({name: _native(column) for name, column in columns.items()})
    yield frame, Origin(file=file, lines=range(1, len(frame) + 1), unit="row")


def _native(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind not in "biufUSM":
        raise ValueError(f"it holds {column.dtype}, and must hold real numbers or text")
    dates = "M8[ns]" if column.dtype.str.endswith("[ns]") else "M8[us]"
    return column.astype({"S": "U", "M": dates}.get(column.dtype.kind, column.dtype.newbyteorder("=")))


def json_frames(texts: Iterable[tuple[str, bool]], origin: Origin) -> Frames:
    """An object on each line, or one list of objects."""
    file, above, texts = str(origin.file), 0, iter(texts)

    def parse(text: str, above: int) -> Frames:
        lines = numbered_lines(text, above).filter(pl.col("text") != "")
        if len(lines):
            yield _one_spelling(_json_lines(lines, file), file), origin._replace(lines=lines["line"].to_numpy())

    for text, _ in texts:
        if not above and text.lstrip().startswith("["):
            text += "".join(more for more, _ in texts)
            _check_keys(file, text)
            frame = _json_list(text, file)
            yield _one_spelling(frame, file), Origin(file=file, lines=range(1, len(frame) + 1), unit="row")
            return
        _check_keys(file, text)
        yield from offered(parse, text, above, origin)
        above += text.count("\n")


def _check_keys(file: str, text: str) -> None:
    """Each key becomes a whole column. Objects that all have keys of their own show it in any stretch of the text."""
    step = max(len(text) // _STRETCHES, _STRETCH)
    sample = "".join(text[at : at + _STRETCH] for at in range(0, len(text), step))
    if (keys := len(set(re.findall(r'"([^"\n]*+)"\s*+:', sample)))) > 100:
        check_size(file, keys, text.count("{"), len(text))


def _json_list(text: str, file: str) -> pl.DataFrame:
    with suppress(pl.exceptions.PolarsError):
        return pl.read_json(text.encode(), infer_schema_length=None)
    with reading_as(file, "a JSON list of objects", ValueError, RecursionError, TypeError, OverflowError):
        return pl.DataFrame([*map(_record, _json(text))], infer_schema_length=None, strict=False)


def _json_lines(lines: pl.DataFrame, file: str) -> pl.DataFrame:
    with suppress(pl.exceptions.PolarsError):
        frame = pl.read_ndjson(lines["text"].str.join("\n").item().encode(), infer_schema_length=None)
        if len(frame) == len(lines):
            return frame
    records = []
    for number, line in lines.iter_rows():
        with reading_as(f"line {number} of {file}", "JSON", ValueError, RecursionError):
            records.append(_record(_json(line)))
    with reading_as(file, "JSON Lines", TypeError, OverflowError):
        return pl.DataFrame(records, infer_schema_length=None, strict=False)


def _json(text: str) -> Any:
    """Python's parser is slower than that of Polars, but it names the place, and takes the NaN that Python writes."""
    return json.loads(text, parse_constant=lambda word: None if word == "NaN" else float(word))


def _record(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError('each step must be an object, such as {"flow": 1.5}')
    return value


def _one_spelling(frame: pl.DataFrame, file: str) -> pl.DataFrame:
    """A key that is misspelt in some objects would pass for a gap in them."""
    seen: dict[str, pl.Series] = {}
    for column in frame:
        twin = seen.setdefault(folded(column.name), column)
        if twin is not column and not (twin.is_not_null() & column.is_not_null()).any():
            raise DataError(f"{file} has the key {twin.name!r} in some rows and {column.name!r} in others. Use one.")
    return frame
