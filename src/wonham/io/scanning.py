"""`scan`: Parquet files or an array as data in partitions, which are read again for each pass."""

import glob
import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wonham.data import Data, as_data
from wonham.data.frames import name_list
from wonham.data.origin import Origin
from wonham.data.partitioned import Partitioned, Sliced
from wonham.data.partitioned.executors import Executor
from wonham.data.partitioned.sliced import PARTITION
from wonham.errors import DataError, ModelError
from wonham.io.spelling import Spelling, roles_in
from wonham.names import Names, listed
from wonham.parameters.checks import whole_number

PARQUET = ".parquet", ".parq", ".pq"


def scan(
    source: Any,
    *,
    columns: Any = None,
    by: Any = None,
    time: Any = None,
    inputs: Any = None,
    label: Any = None,
    missing: str | Iterable[str] = (),
    rows: int | None = None,
) -> Partitioned:
    """Data that is read a partition at a time, so it may be larger than memory.

    `source` is a Parquet file, a folder of them, a pattern such as "logs/*.parquet" or a list of those; or else a .npy
    file or an array, which is one sequence. The keywords are those of `read`, and `rows` is the size of a partition.
    """
    asked = {"columns": columns, "by": by, "time": time, "inputs": inputs, "label": label}
    try:
        rows = None if rows is None else whole_number(rows, "rows", 1, 2**40)
    except ModelError as error:
        raise DataError(str(error)) from None
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npy":
        source = _mapped(source)
    if not isinstance(source, np.ndarray):
        return scan_parquet(source, asked, Spelling(None, tuple(map(str, name_list(missing))), {}), rows, Executor())
    if named := [role for role, names in asked.items() if names is not None] + ["missing"] * bool(name_list(missing)):
        raise DataError(f"An array has no use for {named[0]}=. Give Data(array, lengths=..., ...) to a model instead.")
    as_data(source[:1] if source.ndim else source)  # refuses the wrong shape or type
    return Sliced(source, rows)


def _mapped(path: Any) -> Any:
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"Cannot map {path} as a NumPy array: {getattr(error, 'strerror', None) or error}") from None


def parquet_files(source: Any) -> list[str]:
    """A folder's and a pattern's are in order of name, with part.2 before part.10."""
    files: list[str] = []
    for name in name_list(source):
        if not isinstance(name, str | os.PathLike):
            raise DataError(f"scan takes the paths of Parquet files, a .npy file or an array, not {name!r:.60}.")
        if (path := Path(name)).is_file():
            found = [str(path)]
        elif path.is_dir():
            inside = (file for file in path.rglob("*") if file.suffix.lower() in PARQUET)
            found = [str(file) for file in inside if file.is_file() and not file.name.startswith((".", "_"))]
        else:
            found = glob.glob(str(path), recursive=True)  # noqa: PTH207  # Path.glob takes no absolute pattern
        if not found:
            raise DataError(f"There is no Parquet file at {str(name)!r}.")
        files += sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(30), file))
    if not files:
        raise DataError("Give at least one file.")
    return files


def scan_parquet(
    source: Any, asked: dict[str, Any], spelling: Spelling, rows: int | None, executor: Executor
) -> Partitioned:
    import polars as pl

    from wonham.io.columns import Columns
    from wonham.io.typed import reading_as

    roles = roles_in(asked)
    # Whether a column of text is all numbers cannot be told from one partition, so it stays text.
    spelling = spelling._replace(symbols=spelling.symbols or Names(None, 1, "symbol"))
    sources, lengths, first = [], [], None
    for file in parquet_files(source):
        with reading_as(file, "Parquet", OSError):
            table = pl.scan_parquet(file, glob=False)
            names, count = table.collect_schema().names(), table.select(pl.len()).collect().item()
        chosen = Columns(file, {str(at): name for at, name in enumerate(names)}, True, roles, spelling)
        used = {role: [chosen.names[key] for key in keys] for role, keys in chosen.used.items()}
        if used != (first := first or used):
            ours, theirs = (listed([name for own in found.values() for name in own]) for found in (used, first))
            raise DataError(f"{file} gives the columns {ours}, but an earlier file {theirs}. Choose with columns=.")
        step = rows or max(1, PARTITION // max(1, sum(map(len, used.values()))))
        for start in range(0, max(count, 1), step):
            lengths.append(min(step, count - start))
            sources.append(executor.defer(partial(_read, chosen, str(Path(file).resolve()), start, lengths[-1])))
    return Partitioned(sources, executor, None if roles["by"] else lengths)


def _read(chosen: Any, path: str, start: int, count: int) -> Data:
    import polars as pl

    from wonham.io.columns import trimmed
    from wonham.io.typed import reading_as

    keys = sorted({key for own in chosen.used.values() for key in own})
    with reading_as(chosen.file, "Parquet", OSError):
        table = pl.scan_parquet(path, glob=False).slice(start, count)
        cells = table.select(pl.nth(int(key)).alias(key) for key in keys).collect()
    return chosen.data(trimmed(cells), Origin(file=chosen.file, lines=range(start + 1, start + count + 1), unit="row"))
