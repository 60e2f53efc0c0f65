"""The commands on data in partitions: streamed from disk, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import typer

from wonham.cli.inputs import as_the_model_reads, data_blocks, data_for, known_to, read_data
from wonham.cli.options import Reading, Running
from wonham.cli.output import Output
from wonham.cli.views import joined, law_headings
from wonham.common.names import Names
from wonham.data import Data, Executor, Partitioned, itself, make_frame
from wonham.data.files import PARQUET, Spelling, reading_as, scan, scan_parquet
from wonham.errors import DataError
from wonham.model import HMM, load
from wonham.results import step_frames

LONG_FILE = 2**22  # rows, beyond which a fit streams unless told not to
_PATIENCE = 10  # seconds


def data_to_fit(
    data_file: str, reading: Reading, running: Running, needs_memory: bool = False, model: HMM | None = None
) -> AbstractContextManager[Any]:
    may_stream = running.stream is None and not needs_memory
    if running.wants_partitions(data_file) or (may_stream and _is_long(data_file, reading)):
        return _partitions(data_file, reading, running, model)
    return nullcontext(read_data(data_file, reading) if model is None else data_for(model, data_file, reading))


def sample_of(data: Data | Partitioned) -> Data:
    return data.survey.sample if isinstance(data, Partitioned) else data


def _is_long(data_file: str, reading: Reading) -> bool:
    path = Path(data_file)
    if (
        path.suffix.lower() not in PARQUET
        or not path.is_file()
        or reading.shift_inputs
        or reading.shift
        or reading.sort
    ):
        return False
    with reading_as(data_file, "Parquet", OSError):
        return pl.scan_parquet(data_file, glob=False).select(pl.len()).collect().item() > LONG_FILE


def write(
    verb: str, model_file: str, data_file: str, reading: Reading, running: Running, output: Output, **options: Any
) -> None:
    """`options` are the command's own."""
    per = options.pop("per", None)
    if asked := [name for name, given in options.items() if given]:
        raise typer.BadParameter("It cannot be used with --stream or --scheduler.", param_hint=f"--{asked[0]}")
    model = load(model_file)
    with _partitions(data_file, reading, running, model) as data:
        if verb == "viterbi":
            path: Any = model.viterbi(data)
            output.write_blocks(path.frames(), (), {"log_probability": path.log_probability})
        elif verb != "score":
            laws, headings = getattr(model, verb)(data), law_headings(model.states, [f"{verb}ed"])
            output.write_blocks(laws.frames(), headings, {"log_likelihood": laws.log_likelihood})
        elif per == "step":
            output.write_blocks(step_frames(model._process, data), (), {})
        else:
            totals = np.atleast_1d(model.log_likelihood(data, per))
            output.write(joined(_ids(data, reading) if per else {}, make_frame({"log_likelihood": totals})))


def _ids(data: Partitioned, reading: Reading) -> dict[str, pl.Series]:
    names = reading.by or ["sequence"] * (data.n_sequences > 1)
    columns = zip(*data.keys or (), strict=True) if len(names) > 1 else [data.keys or ()]
    return {name: pl.Series(column, strict=False) for name, column in zip(names, columns, strict=False)}


@contextmanager
def _partitions(data_file: str, reading: Reading, running: Running, model: HMM | None) -> Iterator[Partitioned]:
    path, suffix = Path(data_file), Path(data_file).suffix.lower()
    is_parquet = path.is_dir() or suffix in PARQUET
    if running.scheduler is None and suffix == ".npy" and reading == Reading():
        yield scan(path)
        return
    if running.scheduler is None and not is_parquet:
        raise typer.BadParameter("It reads Parquet, or the whole of a .npy file.", param_hint="--stream")
    with _executor(running.scheduler) as executor:
        data = (_parquet if is_parquet else _sent)(data_file, reading, executor, model)
        yield data if model is None else data.converted(partial(as_the_model_reads, model, reading))


def _parquet(data_file: str, reading: Reading, executor: Executor, model: HMM | None) -> Partitioned:
    if reading.shift_inputs or reading.shift:
        message = "Inputs cannot be shifted in partitions; shift them in the file."
        raise typer.BadParameter(message, param_hint="--shift")
    known = known_to(model) if model else {}
    symbols = known.pop("symbols", None)
    spelling = Spelling(symbols and Names(symbols, len(symbols), "symbol"), tuple(reading.missing or ()), {}, **known)
    spelling = spelling._replace(date_format=reading.date_format, sort=reading.sort)
    return scan_parquet(data_file, reading.keywords(), spelling, None, executor)


def _sent(data_file: str, reading: Reading, executor: Executor, model: HMM | None) -> Partitioned:
    """Other formats can be read only from their start, so the command reads them and hands out the blocks."""
    known = known_to(model) if model else {}
    blocks = map(_on_its_own, data_blocks(data_file, reading, "blocks" if model else "whole", **known))
    sources, roles = [], None
    for block in blocks:
        sources.append(executor.defer(partial(itself, block)))
        roles = block.roles
    return Partitioned(sources, executor, roles=roles)


def _on_its_own(block: Data) -> Data:
    keys = block.keys or (tuple(range(block.n_sequences)) if block.n_sequences > 1 else None)
    return block.replaced(origin=block.origin._replace(ledger=None), earlier=None, keys=keys)


@contextmanager
def _executor(address: str | None) -> Iterator[Executor]:
    if address is None:
        yield Executor()
        return
    try:
        from wonham.data import Cluster, connected

        client = connected(address, _PATIENCE)
    except ModuleNotFoundError as error:
        raise DataError(f"--scheduler needs Dask. {error}") from None
    with client:
        yield Cluster()
