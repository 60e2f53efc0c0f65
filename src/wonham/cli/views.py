"""The frames that commands show beyond a result's own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from wonham.cli.table import Headings
from wonham.common.arrays import Array
from wonham.data import Data, make_frame
from wonham.results import Path


def joined(leading: Mapping[str, Any], results: pl.DataFrame) -> pl.DataFrame:
    """Columns put before the results. One whose name is taken gains an underscore."""
    for at, (name, values) in enumerate(leading.items()):
        while name in results.columns:
            name += "_"
        results = results.insert_column(at, pl.Series(name, values))
    return results


def law_headings(states: Sequence[object], laws: list[str]) -> Headings:
    """A frame of laws ends with a column for each law and state, and then the likeliest state."""
    return [*((law, str(state)) for law in laws for state in states), ("", "estimate")]


def law_frame(
    frame: pl.DataFrame, data: Data, states: Sequence[object], laws: list[str], is_table: bool
) -> pl.DataFrame:
    shows_working = is_table or "predicted" in laws
    n_results = len(law_headings(states, laws))
    if shows_working:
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
    """A path's frame, named a block at a time: the whole of it as text costs more than finding the path."""
    names = make_frame({"state": np.array(states, object)}).to_series()
    for frame in data.to_frame({"state": indices}).iter_slices(2**18):
        yield frame.replace_column(frame.width - 1, names.gather(frame["state"]))


def sequence_ids(data: Data, sequences: Array) -> dict[str, pl.Series]:
    """The id columns, with one row for each of the given sequences."""
    if data.n_sequences == 1 and not data.origin.ids:
        return {}
    if not data.origin.ids:
        return {"sequence": pl.Series(data.keys or range(data.n_sequences)).gather(sequences)}
    return {name: ids for name, ids in _kept(data, data.offsets[sequences]).items() if name in data.origin.ids}


def with_tokens(frame: pl.DataFrame, data: Data, n_results: int = 1) -> pl.DataFrame:
    """What is inferred from a corpus is of little use without the tokens."""
    return with_observations(frame, data, n_results, "token")


def with_ids(forecast: pl.DataFrame, past: Data | None) -> pl.DataFrame:
    """The file's own id columns in place of a forecast's first, which names the sequence."""
    if past is None or not past.origin.ids:
        return forecast
    sequences = np.repeat(np.arange(past.n_sequences), len(forecast) // past.n_sequences)
    return joined(sequence_ids(past, sequences), pl.DataFrame(forecast.get_columns()[1:]))


def segment_frame(path: Path, data: Data) -> pl.DataFrame:
    """One row for each run of a state. `first` and `last` count from 1 and include both ends."""
    rows, lengths, starts, sequences = path._runs()
    states = np.array(path._process.states.names, object)[path._stored[rows]]
    frame = make_frame({"first": starts + 1, "last": starts + lengths, "length": lengths, "state": states})
    if data.times is not None:
        frame = frame.with_columns(first_time=_times(data, rows), last_time=_times(data, rows + lengths - 1))
    return joined(sequence_ids(data, sequences), frame)


def _times(data: Data, stored_rows: Array) -> pl.Series:
    """As the file has them, unless they are put together from several columns."""
    assert data.times is not None
    columns = [column for name, column in _kept(data, stored_rows).items() if name not in data.origin.ids]
    return columns[0] if len(columns) == 1 else pl.Series(data.times[stored_rows])


def _kept(data: Data, stored_rows: Array) -> dict[str, pl.Series]:
    rows = stored_rows if data.order is None else data.order[stored_rows]
    return {name: column.alias("").gather(rows) for name, column in data.origin.kept.items()}
