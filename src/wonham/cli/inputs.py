"""Load a command's model and data, and check that they belong together."""

from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import typer

from wonham.cli.options import Reading, Running
from wonham.common.documents import read_document
from wonham.common.names import listed
from wonham.common.schema import naming
from wonham.data import Ambiguous, Data, Executor, Partitioned, identity
from wonham.data.files import (
    PARQUET_SUFFIXES,
    Pace,
    count_parquet_rows,
    mapped,
    normalised,
    read_blocks,
    read_literal,
    scan,
    scan_parquet,
)
from wonham.errors import DataError
from wonham.inference import nothing_reads, unread_inputs
from wonham.model import HMM, load
lazy from wonham.data import Cluster, connect_to_cluster
lazy from wonham.results import rule_of

LONG_FILE = 2**22  # rows, beyond which a fit streams unless told not to
_CONNECTION_TIMEOUT = 10  # seconds


def model_and_data(model_file: str, data_file: str, reading: Reading) -> tuple[HMM, Data]:
    model = load(model_file)
    return model, data_for(model, data_file, reading)


def model_and_alarm(model_file: str) -> tuple[HMM, Any]:
    """Load a model, and the alarm that its file holds, or None."""
    model, document = load(model_file), read_document(model_file)
    if "alarm" not in document:
        return model, None
    with naming(model_file):
        return model, rule_of(model._process, document["alarm"])


def data_for(model: HMM, data_file: str, reading: Reading) -> Data:
    """Read the whole file for a model."""
    (data,) = blocks_for(model, data_file, reading, "whole")
    return data


def read_data(data_file: str, reading: Reading, **keywords: Any) -> Data:
    """Read the whole file without a model. `keywords` are passed to the reader."""
    (data,) = _data_blocks(data_file, reading, "whole", **keywords)
    return data


def blocks_for(model: HMM, data_file: str, reading: Reading, pace: Pace) -> Generator[Data]:
    """Read the file in blocks of the values that the model observes."""
    return mapped(model._process.transformed, raw_blocks_for(model, data_file, reading, pace))


def raw_blocks_for(model: HMM, data_file: str, reading: Reading, pace: Pace) -> Generator[Data]:
    """Read the file in blocks, with the columns that the model remembers unless the options name others."""
    return mapped(partial(_matched_to, model, reading), _data_blocks(data_file, reading, pace, **model_keywords(model)))


def model_keywords(model: HMM | None) -> dict[str, Any]:
    """What a model tells the reader: its symbols, how many columns it observes, and the names that it was fitted to."""
    if model is None:
        return {}
    process = model._process
    times = [process.time_column] if process.time_column else None
    remembered = {"columns": model.columns, "inputs": model.input_columns, "ids": process.id_columns, "time": times}
    expected = {
        role: list(map(str, names))
        for role, names in remembered.items()
        if names and not all(str(name).isdecimal() for name in names)  # Numbers tell nothing about another file.
    }
    symbols = None if process.transform else model.emission.describe().symbols
    return {"symbols": symbols, "expected": expected, "channels": process.expected.channels}


def _matched_to(model: HMM, reading: Reading, data: Data) -> Data:
    """Check that the data suits the model, and give its columns the model's names."""
    if len(data.levels) != (needed := model._process.expected.channels):
        several = " Name an id column with --by and a time column with --time." if reading.columns is None else ""
        raise DataError(
            f"The model observes {needed} column{'s' * (needed > 1)}, but {data.origin.file} gives "
            f"{len(data.levels)}: {listed(data.columns or ['its letters'])}. Choose with --column.{several}"
        )
    data.roles = data.roles and data.roles._replace(asked={**data.roles.asked, "columns": data.columns})
    data.columns = renamed_as(model.columns, data.columns)
    data.input_columns = renamed_as(model.input_columns, data.input_columns)
    if reading.inputs and (unread := unread_inputs(model._process, data)):
        raise DataError(nothing_reads(unread))
    data = model._process.selected(data)
    # The tags of tagged text would otherwise dictate the answer.
    return data.without_labels() if reading.label is None and data.has_labels else data


def _data_blocks(data_file: str, reading: Reading, pace: Pace, **keywords: Any) -> Generator[Data]:
    keywords |= reading.keywords()
    if (typed := read_literal(data_file, **keywords)) is None:
        yield from mapped(reading.shifted, _in_time_order(data_file, "whole" if reading.sort else pace, keywords))
    else:
        yield reading.shifted(typed)


def _in_time_order(data_file: str, pace: Pace, keywords: dict[str, Any]) -> Generator[Data]:
    """Read in blocks, unless the first is not in time order, since the file may then have to be reversed."""
    blocks = read_blocks(data_file, pace, **keywords)
    if pace == "blocks" and Path(data_file).is_file():
        try:
            first = next(blocks, None)
        except Ambiguous:
            blocks = read_blocks(data_file, "whole", **keywords)
        else:
            yield from filter(None, [first])
            del first
    yield from blocks


def renamed_as(remembered: tuple[Any, ...] | None, found: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    """Give columns the names that the model remembers: by their spelling if it matches, and otherwise in order."""
    if not remembered or not found or len(found) != len(remembered) or set(found) == set(remembered):
        return found
    spelt = {normalised(name): name for name in remembered}
    matched = tuple(spelt.get(normalised(name)) for name in found)
    return matched if set(matched) == set(remembered) else remembered


def chosen_sequence(data: Data, wanted: str | None) -> Data:
    """Pick the sequence that --sequence names, by its id or, if there are none, by its number from 1."""
    if wanted is None:
        return data
    keys = data.keys or range(1, data.n_sequences + 1)
    ids = [",".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in keys]
    if wanted not in ids:
        raise DataError(f"There is no sequence {wanted!r:.60}. The ids are {listed(ids)}.")
    return data[ids.index(wanted)]


# Data in partitions, streamed from disk or held on a Dask cluster.


def data_to_fit(
    data_file: str, reading: Reading, running: Running, model: HMM | None = None, needs_memory: bool = False
) -> AbstractContextManager[Data | Partitioned]:
    """Open the data in partitions if the options say so or it is a long Parquet file, and otherwise read it."""
    may_stream = running.stream is None and not (needs_memory or reading.shifts_inputs or reading.sort)
    is_parquet = Path(data_file).suffix.lower() in PARQUET_SUFFIXES and Path(data_file).is_file()
    if running.wants_partitions(data_file) or (may_stream and is_parquet and count_parquet_rows(data_file) > LONG_FILE):
        return partitions_for(model, data_file, reading, running)
    return nullcontext(read_data(data_file, reading) if model is None else data_for(model, data_file, reading))


@contextmanager
def partitions_for(model: HMM | None, data_file: str, reading: Reading, running: Running) -> Iterator[Partitioned]:
    """Open the data in partitions. A connection to a scheduler lasts as long as the context."""
    path, suffix = Path(data_file), Path(data_file).suffix.lower()
    is_parquet = path.is_dir() or suffix in PARQUET_SUFFIXES
    if running.scheduler is None and suffix == ".npy" and reading == Reading():
        yield scan(path)
        return
    if running.scheduler is None and not is_parquet:
        raise typer.BadParameter("It reads Parquet, or the whole of a .npy file.", param_hint="--stream")
    if asked := [name for name in ("weights", "ended", "still_running") if getattr(reading, name)]:
        option = f"--{asked[0].replace('_', '-')}"
        raise typer.BadParameter("It cannot be used with partitions; give --no-stream.", param_hint=option)
    if is_parquet and reading.shifts_inputs:
        raise typer.BadParameter(
            "Inputs cannot be shifted in partitions; shift them in the file.", param_hint="--shift"
        )
    with _executor(running.scheduler) as executor:
        if is_parquet:
            data = scan_parquet(data_file, executor, **reading.keywords(), **model_keywords(model))
        else:  # Other formats can be read only from their start, so this process reads them and hands out the blocks.
            sources, roles = [], None
            for block in _data_blocks(data_file, reading, "blocks" if model else "whole", **model_keywords(model)):
                sources.append(executor.defer(partial(identity, _as_partition(block))))
                roles = block.roles
            data = Partitioned(sources, executor, roles=roles)
        yield data if model is None else data.converted(partial(_matched_to, model, reading))


def _as_partition(block: Data) -> Data:
    keys = block.keys or (tuple(range(block.n_sequences)) if block.n_sequences > 1 else None)
    return block.replaced(origin=block.origin._replace(sequence_carry=None), earlier=None, keys=keys)


@contextmanager
def _executor(address: str | None) -> Iterator[Executor]:
    if address is None:
        yield Executor()
        return
    try:
        client = connect_to_cluster(address, _CONNECTION_TIMEOUT)
    except ModuleNotFoundError as error:
        raise DataError(f"--scheduler needs Dask. {error}") from None
    with client:
        yield Cluster()
