"""`scan`: Parquet files or an array as data in partitions, which are read again for each pass."""

import glob
import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from wonham.common.names import Names
from wonham.data import PARTITION, SAMPLE, Data, Executor, Origin, Partitioned, Sliced, as_data, name_list
from wonham.data.files.spelling import Roles, Spelling, roles_in
from wonham.errors import DataError, ModelError
from wonham.parameters import whole_number

if TYPE_CHECKING:
    import polars as pl

    from wonham.data.files.columns import Columns

PARQUET = ".parquet", ".parq", ".pq"
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")  # as it would be written, which 007 is not


def scan(
    source: Any,
    *,
    columns: Any = None,
    by: Any = None,
    time: Any = None,
    inputs: Any = None,
    label: Any = None,
    sort: bool = False,
    missing: str | Iterable[str] = (),
    rows: int | None = None,
) -> Partitioned:
    """Data that is read a partition at a time, so it may be larger than memory.

    `source` is a Parquet file, a folder of them, a pattern such as "logs/*.parquet" or a list of those; or else a .npy
    file or an array, which is one sequence. The keywords are those of `read`, and `rows` is the size of a partition.
    `sort` sorts the rows within each partition. Rows that are out of order between partitions are refused.
    """
    asked = {"columns": columns, "by": by, "time": time, "inputs": inputs, "label": label}
    try:
        rows = None if rows is None else whole_number(rows, "rows", 1, 2**40)
    except ModelError as error:
        raise DataError(str(error)) from None
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npy":
        source = _mapped(source)
    if not isinstance(source, np.ndarray):
        spelling = Spelling(None, tuple(map(str, name_list(missing))), {}, sort=sort).checked()
        return scan_parquet(source, asked, spelling, rows, Executor())
    given = asked | {"missing": name_list(missing) or None, "sort": sort or None}
    if named := [keyword for keyword, value in given.items() if value is not None]:
        raise DataError(f"An array has no use for {named[0]}=. Give Data(array, lengths=..., ...) to a model instead.")
    as_data(source[:1] if source.ndim else source)  # refuses the wrong shape or type
    return Sliced(source, rows)


def _mapped(path: Any) -> Any:
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"Cannot map {path} as a NumPy array: {getattr(error, 'strerror', None) or error}") from None


def parquet_files(source: Any) -> list[tuple[str, dict[str, str | None]]]:
    """Each file with its Hive keys. A folder's and a pattern's are in order of name, with part.2 before part.10."""
    files: list[tuple[str, dict[str, str | None]]] = []
    for name in name_list(source):
        if not isinstance(name, str | os.PathLike):
            raise DataError(f"scan takes the paths of Parquet files, a .npy file or an array, not {name!r:.60}.")
        if (path := Path(name)).is_file():
            files.append((str(path), {}))
            continue
        if path.is_dir():
            depth, inside = len(path.parts), (file for file in path.rglob("*") if file.suffix.lower() in PARQUET)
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
    """Spark and Arrow keep unfinished work and their own notes under such names. A key may begin with an underscore."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _hive_keys(folders: Iterable[str]) -> dict[str, str | None]:
    """The columns that folders such as sensor=a stand for."""
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


class _File(NamedTuple):
    path: str
    columns: "Columns"
    keys: dict[str, Any]  # the value in this file of each column that its folders name
    n_rows: int

    def cells(self, start: int, count: int, wanted: Iterable[str]) -> "pl.DataFrame":
        import polars as pl

        from wonham.data.files.columns import trimmed
        from wonham.data.files.typed import reading_as

        with reading_as(self.columns.file, "Parquet", OSError):
            table = pl.scan_parquet(self.path, glob=False, hive_partitioning=False).slice(start, count)
            for name, value in self.keys.items():
                kind = pl.Int64 if type(value) is int else pl.String
                table = table.with_columns(pl.repeat(value, pl.len(), dtype=kind).alias(name))
            return trimmed(table.select(pl.nth(int(key)).alias(key) for key in wanted).collect())

    def read(self, start: int, count: int) -> Data:
        origin = Origin(file=self.columns.file, lines=range(start + 1, start + count + 1), unit="row")
        return self.columns.data(self.cells(start, count, self.columns.needed), origin, is_whole=False)


def _opened(source: Any, roles: Roles, spelling: Spelling) -> list[_File]:
    import polars as pl

    from wonham.data.files.columns import Columns
    from wonham.data.files.typed import pandas_note, reading_as

    found, files = parquet_files(source), []
    texts = {key for _, keys in found for key, value in keys.items() if value and not _INTEGER.fullmatch(value)}
    for file, keys in found:
        with reading_as(file, "Parquet", OSError):
            table = pl.scan_parquet(file, glob=False, hive_partitioning=False)
            names, count = table.collect_schema().names(), table.select(pl.len()).collect().item()
            note = pandas_note(Path(file))
        own = {
            key: int(value) if value and key not in texts else value for key, value in keys.items() if key not in names
        }
        columns = Columns(
            file, {str(at): name for at, name in enumerate([*names, *own])}, True, roles, spelling, pandas=note
        )
        files.append(_File(str(Path(file).resolve()), columns, own, count))
    return files


def _settle(files: list[_File], source: Any) -> None:
    """Give every file the roles that the first rows of them all show."""
    import polars as pl

    first, heads, rows = files[0].columns, [], 0
    for file in files:
        if rows < SAMPLE and file.columns.names == first.names:
            heads.append(file.cells(0, SAMPLE - rows, first.names))
            rows += len(heads[-1])
    where = [*map(str, source)] if isinstance(source, list | tuple) else str(source)
    first.settle(pl.concat(heads, how="vertical_relaxed"), f"wonham.scan({where!r}", files[0].keys)
    for file in files[1:]:
        file.columns.follow(first)


def scan_parquet(
    source: Any, asked: dict[str, Any], spelling: Spelling, rows: int | None, executor: Executor
) -> Partitioned:
    roles, sources, lengths = roles_in(asked), [], []
    # Whether a column of text is all numbers cannot be told from one partition, so it stays text.
    files = _opened(source, roles, spelling._replace(symbols=spelling.symbols or Names(None, 1, "symbol")))
    _settle(files, source)
    for file in files:
        step = rows or max(1, PARTITION // max(1, sum(map(len, file.columns.used.values()))))
        for start in range(0, max(file.n_rows, 1), step):
            lengths.append(min(step, file.n_rows - start))
            sources.append(executor.defer(partial(file.read, start, lengths[-1])))
    return Partitioned(sources, executor, None if roles["by"] else lengths, files[0].columns.roles)
