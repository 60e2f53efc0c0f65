"""Read the formats whose values have types: Parquet, Arrow, NumPy and JSON."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from wonham.data import Data, Origin, SequenceCarry
from wonham.data.files.columns import Columns, check_size, trimmed
from wonham.data.files.feed import Feed, parsed_blocks
from wonham.data.files.options import ReadOptions, normalised
from wonham.data.files.source import Pace, TextBlocks, checked_archive, reading_as
from wonham.data.files.tokens import numbered_lines
from wonham.errors import DataError
from wonham.parameters import most_rows

BLOCK_ROWS = 2**19
_STRETCHES, _STRETCH = 16, 2**13  # how many stretches of JSON are searched for keys, and the characters in each


class _Converter:
    """Turns the frames of one file into `Data`, with the columns that the first frame has."""

    def __init__(self, options: ReadOptions, pandas: str | None = None) -> None:
        self._options, self._pandas = options, pandas
        self._columns: Columns | None = None

    def data(self, frame: pl.DataFrame, origin: Origin) -> Data:
        if self._columns is None:
            names = {str(at): name for at, name in enumerate(frame.columns)}
            self._columns = Columns(names, frame.columns[:1] != ["1"], self._options, pandas=self._pandas)
        # A block of JSON may lack a key altogether.
        found, absent = {column.name: column for column in frame}, pl.repeat(None, len(frame), eager=True)
        cells = pl.DataFrame([found.get(name, absent).alias(key) for key, name in self._columns.names.items()])
        with reading_as(self._options.file, "a table", ValueError, OverflowError):  # such as the year -40,000
            return self._columns.data(trimmed(cells), origin)

    def rows(self, frame: pl.DataFrame, above: int = 0, sequence_carry: SequenceCarry | None = None) -> Data:
        """Convert a frame whose rows are known by their numbers, since the file has no lines."""
        lines = range(above + 1, above + len(frame) + 1)
        return self.data(frame, Origin(file=self._options.file, lines=lines, unit="row", sequence_carry=sequence_carry))


def read_columnar(source: BufferedReader, format: str, options: ReadOptions, pace: Pace) -> Iterator[Data]:
    """Read Parquet or Arrow. Only a plain file on disk is spared a copy in memory."""
    name = getattr(source, "name", None)
    content = Path(name) if isinstance(name, str) and Path(name).is_file() else source.read()
    with reading_as(options.file, format.title(), Exception):
        if format == "arrow stream":
            table = pl.read_ipc_stream(content).lazy()
        else:
            table = (pl.scan_parquet if format == "parquet" else pl.scan_ipc)(content, glob=False)
        count = table.select(pl.len()).collect().item()
        converter = _Converter(
            options, pl.read_parquet_metadata(content).get("pandas") if format == "parquet" else None
        )
        is_whole = pace == "whole" or count <= BLOCK_ROWS
        if is_whole and count > (most := most_rows(len(table.collect_schema()))):
            raise DataError(
                f"{options.file} has {count:,} rows, and at most {most:,} of that width are read at once. "
                "Take it in parts with wonham.scan."
            )

    def frames() -> Iterator[pl.DataFrame]:
        with reading_as(options.file, format.title(), Exception):
            yield from [table.collect()] if is_whole else table.collect_batches(chunk_size=BLOCK_ROWS)

    above, sequence_carry = 0, None if is_whole else Feed() if pace == "live" else SequenceCarry()
    for frame in frames():
        yield converter.rows(frame, above, sequence_carry)
        above += len(frame)


def read_numpy(source: BufferedReader, options: ReadOptions) -> Iterator[Data]:
    """Read the columns of a matrix, the fields of a record array, or the arrays of an archive, but never a pickle."""
    with reading_as(options.file, "NumPy", Exception):
        content = np.load(checked_archive(options.file, source.read()), allow_pickle=False)
        arrays = {"": content} if isinstance(content, np.ndarray) else dict(content)
        columns: dict[str, np.ndarray] = {}
        for name, array in arrays.items():
            if array.dtype.names:
                columns |= {field: array[field] for field in array.dtype.names}
            elif array.ndim == 1:
                columns[name or "1"] = array
            elif array.ndim == 2:
                check_size(options.file, array.shape[1])
                columns |= {f"{name} {at}".strip(): column for at, column in enumerate(array.T, 1)}
            else:
                raise ValueError(f"its shape is {array.shape}, and must be (steps,) or (steps, channels)")
        frame = pl.DataFrame({name: _native(column) for name, column in columns.items()})
    yield _Converter(options).rows(frame)


def _native(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind not in "biufUSM":
        raise ValueError(f"it holds {column.dtype}, and must hold real numbers or text")
    dates = "M8[ns]" if column.dtype.str.endswith("[ns]") else "M8[us]"
    return column.astype({"S": "U", "M": dates}.get(column.dtype.kind, column.dtype.newbyteorder("=")))


def read_json(blocks: TextBlocks, origin: Origin, options: ReadOptions) -> Iterator[Data]:
    """Read an object on each line, or one list of objects."""
    file, converter, above = options.file, _Converter(options), 0

    def parse(text: str, above: int) -> Iterator[Data]:
        if len(lines := numbered_lines(text, above).filter(pl.col("text") != "")):
            frame = _validated_keys(_json_lines(lines, file), file)
            yield converter.data(frame, origin._replace(lines=lines["line"].to_numpy()))

    for text, _ in blocks:
        if not above and text.lstrip().startswith("["):
            text += "".join(more for more, _ in blocks)
            _check_key_count(file, text)
            yield converter.rows(_validated_keys(_json_list(text, file), file))
            return
        _check_key_count(file, text)
        yield from parsed_blocks(parse, text, above, origin)
        above += text.count("\n")


def _check_key_count(file: str, text: str) -> None:
    """Refuse objects that each have different keys, since every key becomes a whole column. A sample shows it."""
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
    """Parse what Polars cannot. This names the place of a fault, and takes the NaN that Python writes."""
    return json.loads(text, parse_constant=lambda word: None if word == "NaN" else float(word))


def _record(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError('each step must be an object, such as {"flow": 1.5}')
    return value


def _validated_keys(frame: pl.DataFrame, file: str) -> pl.DataFrame:
    """Refuse a key that is misspelt in some objects, where it would pass for a gap."""
    seen: dict[str, pl.Series] = {}
    for column in frame:
        twin = seen.setdefault(normalised(column.name), column)
        if twin is not column and not (twin.is_not_null() & column.is_not_null()).any():
            raise DataError(f"{file} has the key {twin.name!r} in some rows and {column.name!r} in others. Use one.")
    return frame
