"""A command's results: where they go, in what format, and the columns that are shown beside them."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl
import typer

from wonham.cli.options import Format, Writing
from wonham.cli.table import Headings, render
from wonham.common.arrays import Array
from wonham.common.documents import write_atomically
from wonham.data import Data, Partitioned, make_frame
from wonham.data.files import write_frames
lazy from wonham import results

TABLE_DIGITS = 5
_NOT_FOR_A_TERMINAL = "parquet", "arrow", "xlsx", "png", "svg", "pdf"
_SUFFIXES = {f".{format}": format for format in Format if format != "table"} | {
    ".txt": "table",
    ".ndjson": "jsonl",
    ".feather": "arrow",
}


class Target:
    """A file or standard output. It is checked before the work starts, so that a mistake in -o costs no time.

    Its format is the one `chosen`, or else that of the file's suffix, or else the `usual` one.
    """

    def __init__(
        self, path: Path | None, chosen: str | None, suffixes: Mapping[str, str], usual: str, *inputs: str | None
    ) -> None:
        self.path = None if path == Path("-") else path
        self.on_terminal = self.path is None and sys.stdout.isatty()
        self.format = str(chosen or usual)
        if self.path is not None:
            refuse_unwritable(self.path, inputs)
            self.format = str(chosen or _by_suffix(self.path, suffixes))
        elif self.on_terminal and self.format in _NOT_FOR_A_TERMINAL:
            message = f"A terminal cannot show it. Name a file, such as out.{self.format}."
            raise typer.BadParameter(message, param_hint="-o")

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        with nullcontext(sys.stdout.buffer) if self.path is None else write_atomically(self.path) as file:
            yield file
            file.flush()

    def write(self, content: str | bytes) -> None:
        if isinstance(content, str):
            content = content.encode(sys.stdout.encoding if self.on_terminal else "utf-8", "backslashreplace")
        with self.opened() as file:
            file.write(content)


def _by_suffix(path: Path, suffixes: Mapping[str, str]) -> str:
    if path.suffix.lower() not in suffixes:
        other_way = ", or come with --format" if len(set(suffixes.values())) > 1 else ""
        raise typer.BadParameter(f"{str(path)!r} must end in one of {' '.join(suffixes)}{other_way}.", param_hint="-o")
    return suffixes[path.suffix.lower()]


def refuse_unwritable(path: Path, inputs: Iterable[str | None], option: str = "-o") -> None:
    """Refuse a path that cannot become a file, or that is one of the inputs."""
    if path.is_dir() or not path.parent.is_dir():
        code = errno.EISDIR if path.is_dir() else errno.ENOENT
        raise OSError(code, os.strerror(code), str(path))
    if any(_same_file(path, name) for name in inputs if name is not None):
        raise typer.BadParameter(f"{str(path)!r} is an input. Choose another name.", param_hint=option)


def _same_file(path: Path, name: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).stat())
    return False


class Output:
    """Writes rows of results, as a table for a person or as a file for a program."""

    def __init__(self, options: Writing, *inputs: str | None, may_be_bed: bool = False) -> None:
        usual = "table" if sys.stdout.isatty() else "csv"
        self._target = Target(options.output, options.format, _SUFFIXES, usual, *inputs)
        self._digits = options.digits
        if self.is_bed and not may_be_bed:
            message = "BED holds segments, so it is for viterbi, without --steps or --dwell-times."
            raise typer.BadParameter(message, param_hint="--format" if options.format else "-o")

    @property
    def is_bed(self) -> bool:
        return self._target.format == "bed"

    @property
    def is_table(self) -> bool:
        return self._target.format == "table"

    def round_for_reading(self) -> None:
        """Round as a table does, unless the rows go to a file or --digits is given."""
        if self._target.path is None and self._digits is None:
            self._digits = TABLE_DIGITS

    def make_live(self) -> None:
        """Require a format in which rows appear as they come, unlike a table or a file that is written atomically."""
        if self.is_table and self._target.on_terminal:
            self._target.format = "csv"
            self.round_for_reading()
        if self._target.path is not None or self._target.format not in ("csv", "tsv", "jsonl"):
            raise typer.BadParameter("It writes CSV, TSV or JSON Lines to standard output.", param_hint="--follow")

    def write(self, frame: pl.DataFrame, headings: Headings = (), **summary: float) -> None:
        """Write one frame. Only a table shows the headings, and the summary below the rows."""
        self.write_blocks([frame], headings, summary)

    def write_text(self, text: str) -> None:
        self._target.write(text)

    def write_blocks(self, frames: Iterable[pl.DataFrame], headings: Headings, summary: Mapping[str, float]) -> None:
        """Write frames as one. `summary` is read after the last frame, so their generator may fill it in."""
        if self.is_table:
            digits = TABLE_DIGITS if self._digits is None else self._digits
            text = render(frames, headings, digits, shorten=self._target.on_terminal)
            text += "".join(f"\n\n{name.replace('_', '-')} {value:.{digits}f}" for name, value in summary.items())
            self._target.write(f"{text}\n")
        else:
            with self._target.opened() as file:
                write_frames(frames, file, self._target.format, self._digits)


# The columns that commands show beside those of a result.


def joined(leading: Mapping[str, Any], results: pl.DataFrame) -> pl.DataFrame:
    """Put columns before the results. One whose name is taken gains an underscore."""
    for at, (name, values) in enumerate(leading.items()):
        while name in results.columns:
            name += "_"
        results = results.insert_column(at, pl.Series(name, values))
    return results


def probability_headings(states: Sequence[object], groups: list[str]) -> Headings:
    """Head a column for each state in each group, such as "filtered", and then one for the likeliest state."""
    return [*((group, str(state)) for group in groups for state in states), ("", "estimate")]


def probability_frame(
    frame: pl.DataFrame, data: Data, states: Sequence[object], groups: list[str], is_table: bool
) -> pl.DataFrame:
    """Add the observations to state probabilities, if the output is for a person or the data is a corpus."""
    n_results = len(probability_headings(states, groups))
    if is_table or "predicted" in groups:
        return with_observations(frame, data, n_results)
    return with_tokens(frame, data, n_results) if data.origin.case_matters else frame


def with_observations(frame: pl.DataFrame, data: Data, n_results: int, title: str = "seen") -> pl.DataFrame:
    """Put what was seen before a frame's last `n_results` columns, and number the steps if there are no times."""
    unsorted = slice(None) if data.order is None else data.order.argsort()
    shown = {}
    if data.times is None and title == "seen":
        origins = data.offsets[:-1] - (0 if data.earlier is None else data.earlier)
        shown["step"] = pl.Series((np.arange(1, data.n_rows + 1) - np.repeat(origins, data.lengths))[unsorted])
    for channel, levels in enumerate(data.levels):
        name = data.columns[channel] if data.columns and len(data.levels) > 1 else title
        values = data.values[unsorted, channel]
        shown[name] = (
            pl.Series(values) if levels is None else pl.Series([*levels, None]).gather(values.astype(np.uint32))
        )
    ids = {column.name: column for column in frame.get_columns()[:-n_results]}
    return joined(ids, joined(shown, pl.DataFrame(frame.get_columns()[-n_results:])))


def path_frames(indices: Array, states: Sequence[object], data: Data) -> Iterator[pl.DataFrame]:
    """Yield a path's frame in blocks, since naming all its states at once costs more than finding the path."""
    names = make_frame({"state": np.array(states, object)}).to_series()
    for frame in data.to_frame({"state": indices}).iter_slices(2**18):
        yield frame.replace_column(frame.width - 1, names.gather(frame["state"]))


def sequence_ids(data: Data, sequences: Array) -> dict[str, pl.Series]:
    """The id columns, with one row for each of the given sequences."""
    if data.n_sequences == 1 and not data.origin.ids:
        return {}
    if not data.origin.ids:
        return {"sequence": pl.Series(data.keys or range(data.n_sequences)).gather(sequences)}
    return {
        name: ids
        for name, ids in _id_and_time_columns(data, data.offsets[sequences]).items()
        if name in data.origin.ids
    }


def with_tokens(frame: pl.DataFrame, data: Data, n_results: int = 1) -> pl.DataFrame:
    """Put a corpus's tokens before the results, which are of little use without them."""
    return with_observations(frame, data, n_results, "token")


def with_ids(forecast: pl.DataFrame, past: Data | None) -> pl.DataFrame:
    """Put the file's id columns in place of a forecast's first, which names the sequence."""
    if past is None or not past.origin.ids:
        return forecast
    sequences = np.repeat(np.arange(past.n_sequences), len(forecast) // past.n_sequences)
    return joined(sequence_ids(past, sequences), pl.DataFrame(forecast.get_columns()[1:]))


def segment_frame(path: results.Path, data: Data) -> pl.DataFrame:
    """Make a row for each run of a state. `first` and `last` count from 1 and include both ends."""
    rows, lengths, starts, sequences = path._runs()
    states = np.array(path._process.states.names, object)[path._stored[rows]]
    frame = make_frame({"first": starts + 1, "last": starts + lengths, "length": lengths, "state": states})
    if data.times is not None:
        frame = frame.with_columns(first_time=_times(data, rows), last_time=_times(data, rows + lengths - 1))
    return joined(sequence_ids(data, sequences), frame)


def _times(data: Data, stored_rows: Array) -> pl.Series:
    """The times of some rows as the file has them, unless they are put together from several columns."""
    assert data.times is not None
    columns = [
        column for name, column in _id_and_time_columns(data, stored_rows).items() if name not in data.origin.ids
    ]
    return columns[0] if len(columns) == 1 else pl.Series(data.times[stored_rows])


def _id_and_time_columns(data: Data, stored_rows: Array) -> dict[str, pl.Series]:
    rows = stored_rows if data.order is None else data.order[stored_rows]
    return {name: column.alias("").gather(rows) for name, column in data.origin.kept.items()}


def totals_frame(totals: float | Array, data: Partitioned, by: list[str] | None, with_ids: bool) -> pl.DataFrame:
    """The log-likelihood of partitioned data, in one row or in one for each sequence."""
    names = (by or ["sequence"] * (data.n_sequences > 1)) if with_ids else []
    keys = (data.keys or ()) if names else ()
    columns = zip(*keys, strict=True) if len(names) > 1 else [keys]
    ids = {name: pl.Series(column, strict=False) for name, column in zip(names, columns, strict=False)}
    return joined(ids, make_frame({"log_likelihood": np.atleast_1d(totals)}))
