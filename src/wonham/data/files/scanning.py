"""`scan`: Parquet files or an array as data in partitions, which are read again for each pass."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

import numpy as np
import polars as pl

from wonham.common.arrays import Array
from wonham.common.documents import PathLike
from wonham.common.names import Names
from wonham.data import (
    PARTITION,
    SAMPLE,
    ColumnNames,
    Data,
    Executor,
    Origin,
    Partitioned,
    Roles,
    Sliced,
    as_data,
    name_list,
)
from wonham.data.files.columns import Columns, trimmed
from wonham.data.files.options import ReadOptions
from wonham.data.files.source import reading_as
from wonham.errors import DataError, ModelError
from wonham.parameters import whole_number

PARQUET_SUFFIXES = ".parquet", ".parq", ".pq"
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # as it would be written, which 007 is not


def scan(
    source: PathLike | Iterable[PathLike] | Array,
    *,
    columns: ColumnNames | None = None,
    by: ColumnNames | None = None,
    time: str | int | Literal[False] | None = None,
    inputs: ColumnNames | None = None,
    label: str | int | None = None,
    sort: bool = False,
    missing: str | float | Iterable[str | float] = (),
    rows: int | None = None,
) -> Partitioned:
    """Open data that may be larger than memory, to be read a partition at a time.

    Only the first rows are read now. Each pass of `log_likelihood`, `filter`, `smooth`, `viterbi` or `fit` then reads
    the files again. A column goes by its name in any letter case, or by its number from 1.

    Parameters
    ----------
    source : str, path, list or ndarray
        A Parquet file, a folder of them, a pattern such as "logs/*.parquet", or a list of those. Or a `.npy` file or an
        array of shape (rows,) or (rows, channels), which is one sequence and takes no keyword but `rows`.
    columns : str, int or list, optional
        The observations. By default, every column that has no other role and is not a date or a row number.
    by : str, int or list, optional
        The id that tells sequences apart. It may be a Hive key, as in folders named `sensor=a`.
    time : str, int or False, optional
        The time of each row. By default, a column of dates if there is one. False takes the rows as they come.
    inputs : str, int or list, optional
        The covariates that drive the transitions or a regression.
    label : str or int, optional
        Known states, with null where the state is unknown.
    sort : bool, default False
        Whether to sort the rows by time within each partition. Disorder between partitions is always refused.
    missing : str, number or list, optional
        Values that mark a gap, besides null and NaN.
    rows : int, optional
        The most rows in a partition. By default a partition holds about a million values.

    Returns
    -------
    Partitioned
        The data, which a model takes in place of an array.

    See Also
    --------
    read : For files that fit in memory, in many more formats.

    Examples
    --------
    >>> import polars as pl
    >>> pl.read_csv("examples/sensors.csv").write_parquet("sensors.parquet")
    >>> data = wh.scan("sensors.parquet", columns="load", by="sensor", rows=25)
    >>> data.n_rows, data.n_sequences, data.n_partitions
    (60, 2, 3)
    """
    keywords = {"columns": columns, "by": by, "time": time, "inputs": inputs, "label": label}
    try:
        rows = None if rows is None else whole_number(rows, "rows", 1, 2**40)
    except ModelError as error:
        raise DataError(str(error)) from None
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npy":
        source = _memory_mapped(source)
    if not isinstance(source, np.ndarray):
        return scan_parquet(source, Executor(), rows, missing=missing, sort=sort, **keywords)
    keywords |= {"missing": name_list(missing) or None, "sort": sort or None}
    if named := [keyword for keyword, value in keywords.items() if value is not None]:
        raise DataError(f"An array has no use for {named[0]}=. Give Data(array, lengths=..., ...) to a model instead.")
    as_data(source[:1] if source.ndim else source)  # refuses the wrong shape or type
    return Sliced(source, rows)


def scan_parquet(source: Any, executor: Executor, rows: int | None = None, **keywords: Any) -> Partitioned:
    """Cut Parquet files into partitions that `executor` reads. The keywords are those of `ReadOptions.of`."""
    scanned = Scan(name_list(source), executor, rows, ReadOptions.of("", **keywords))
    _ = scanned.roles  # opens the files, so that a fault in them shows at once
    return scanned


class Scan(Partitioned):
    """Parquet files in partitions. It is pickled as its arguments, and opens the files only when they are needed."""

    _kind = "Scan"

    def __init__(self, paths: list[Any], executor: Executor, rows: int | None, options: ReadOptions) -> None:
        super().__init__((), executor)
        del self._sources, self._lengths, self.roles  # The properties below take their places.
        self._paths, self._folder, self._rows, self._options = paths, Path.cwd(), rows, options

    @cached_property
    def _files(self) -> list[_File]:
        # One partition cannot show that a column of text is all numbers. Any alphabet keeps it text.
        files = _opened(self._paths, self._options._replace(symbols=self._options.symbols or Names(None, 1, "symbol")))
        _assign_roles(files, [*map(str, self._paths)])
        return files

    @cached_property
    def _slices(self) -> list[tuple[_File, int, int]]:
        """The file, first row and number of rows of each partition."""
        slices = []
        for file in self._files:
            step = self._rows or max(1, PARTITION // max(1, sum(map(len, file.columns.used.values()))))
            slices += [(file, start, min(step, file.n_rows - start)) for start in range(0, max(file.n_rows, 1), step)]
        return slices

    @cached_property
    def _sources(self) -> Sequence[Any]:  # type: ignore[override]
        return [self.executor.defer(partial(file.read, start, count)) for file, start, count in self._slices]

    @cached_property
    def _lengths(self) -> Sequence[int] | None:  # type: ignore[override]
        return None if self._options.roles["by"] else [count for _, _, count in self._slices]

    @cached_property
    def roles(self) -> Roles | None:  # type: ignore[override]
        return self._files[0].columns.roles

    def _document(self) -> dict[str, Any]:
        options, paths = self._options, [str(self._folder / path) for path in self._paths]
        return {"paths": paths, "rows": self._rows, "sort": options.sort, "missing": options.missing, **options.roles}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Scan:
        keywords = dict(document)
        return cls(keywords.pop("paths"), Executor(), keywords.pop("rows"), ReadOptions.of("", **keywords))


def count_parquet_rows(file: str) -> int:
    with reading_as(file, "Parquet", OSError):
        return int(pl.scan_parquet(file, glob=False, hive_partitioning=False).select(pl.len()).collect().item())


def _memory_mapped(path: PathLike) -> Any:
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"Cannot map {path} as a NumPy array: {getattr(error, 'strerror', None) or error}") from None


def _parquet_files(paths: list[Any]) -> list[tuple[str, dict[str, str | None]]]:
    """List each file with its Hive keys. Those of a folder or pattern come by name, with part.2 before part.10."""
    files: list[tuple[str, dict[str, str | None]]] = []
    for name in paths:
        if not isinstance(name, str | os.PathLike):
            raise DataError(f"scan takes the paths of Parquet files, a .npy file or an array, not {name!r:.60}.")
        if (path := Path(name)).is_file():
            files.append((str(path), {}))
            continue
        if path.is_dir():
            depth = len(path.parts)
            inside = (file for file in path.rglob("*") if file.suffix.lower() in PARQUET_SUFFIXES)
        else:
            depth = next((at for at, part in enumerate(path.parts) if re.search(r"[*?[]", part)), len(path.parts))
            inside = (Path(file) for file in glob.glob(str(path), recursive=True))  # noqa: PTH207  # it may be absolute
        found = [file for file in inside if file.is_file() and not any(map(_is_hidden, file.parts[depth:]))]
        if not found:
            raise DataError(f"There is no Parquet file at {str(name)!r}.")
        found.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(file)))
        files += [(str(file), _hive_keys(file.parts[depth:-1])) for file in found]
    if not files:
        raise DataError("Give at least one file.")
    return files


def _is_hidden(name: str) -> bool:
    """Spark and Arrow keep unfinished work and metadata under such names. A key may begin with an underscore."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _hive_keys(folders: Iterable[str]) -> dict[str, str | None]:
    """Read folders such as sensor=a as the values of columns."""
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


class _File(NamedTuple):
    path: str
    columns: Columns
    hive_keys: dict[str, Any]  # the value in this file of each column that its folders name
    n_rows: int

    def cells(self, start: int, count: int, wanted: Iterable[str]) -> pl.DataFrame:
        with reading_as(self.columns.file, "Parquet", OSError):
            table = pl.scan_parquet(self.path, glob=False, hive_partitioning=False).slice(start, count)
            for name, value in self.hive_keys.items():
                kind = pl.Int64 if type(value) is int else pl.String
                table = table.with_columns(pl.repeat(value, pl.len(), dtype=kind).alias(name))
            return trimmed(table.select(pl.nth(int(key)).alias(key) for key in wanted).collect())

    def read(self, start: int, count: int) -> Data:
        origin = Origin(file=self.columns.file, lines=range(start + 1, start + count + 1), unit="row")
        return self.columns.data(self.cells(start, count, self.columns.needed), origin, is_partition=True)


def _opened(paths: list[Any], options: ReadOptions) -> list[_File]:
    found, files = _parquet_files(paths), []
    texts = {key for _, keys in found for key, value in keys.items() if value and not _INTEGER.fullmatch(value)}
    for file, keys in found:
        with reading_as(file, "Parquet", OSError):
            stored = pl.scan_parquet(file, glob=False, hive_partitioning=False).collect_schema().names()
            pandas = pl.read_parquet_metadata(file).get("pandas")
        added = {key: value for key, value in keys.items() if key not in stored}
        values = {key: int(value) if value and key not in texts else value for key, value in added.items()}
        names = {str(at): name for at, name in enumerate([*stored, *added])}
        columns = Columns(names, True, options._replace(file=file), pandas=pandas)
        files.append(_File(str(Path(file).resolve()), columns, values, count_parquet_rows(file)))
    return files


def _assign_roles(files: list[_File], paths: list[str]) -> None:
    """Give every file the roles that the first rows of the whole table show."""
    first, heads, rows = files[0].columns, [], 0
    for file in files:
        if rows < SAMPLE and file.columns.names == first.names:
            heads.append(file.cells(0, SAMPLE - rows, first.names))
            rows += len(heads[-1])
    call = f"wonham.scan({paths[0] if len(paths) == 1 else paths!r}"
    first.assign_roles(pl.concat(heads, how="vertical_relaxed"), call, files[0].hive_keys)
    for file in files[1:]:
        file.columns.follow(first)
