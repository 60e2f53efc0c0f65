"""The frames that commands show beyond a result's own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from wonham.arrays import Array
from wonham.cli.table import Headings
from wonham.data import Data, make_frame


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
    return with_observations(frame, data, len(law_headings(states, laws))) if shows_working else frame


def with_observations(frame: pl.DataFrame, data: Data, n_results: int) -> pl.DataFrame:
    """Put what was seen before a frame's last `n_results` columns, and number the steps if there are no times."""
    unsorted = slice(None) if data.order is None else data.order.argsort()
    shown = {}
    if data.times is None:
        origins = data.offsets[:-1] - (0 if data.earlier is None else data.earlier)
        shown["step"] = pl.Series((np.arange(1, data.n_rows + 1) - np.repeat(origins, data.lengths))[unsorted])
    for channel, levels in enumerate(data.levels):
        name = data.columns[channel] if data.columns and len(data.levels) > 1 else "seen"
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
    return dict(list(_kept(data, data.offsets[sequences]).items())[: -1 if data.origin.has_times else None])


def with_tokens(frame: pl.DataFrame, data: Data) -> pl.DataFrame:
    """The path through tagged text is of little use without the tokens."""
    return with_observations(frame, data, 1).drop("step").rename({"seen": "token"})


def with_ids(forecast: pl.DataFrame, past: Data | None) -> pl.DataFrame:
    """The file's own id columns in place of a forecast's first, which names the sequence."""
    if past is None or not past.origin.ids:
        return forecast
    sequences = np.repeat(np.arange(past.n_sequences), len(forecast) // past.n_sequences)
    return joined(sequence_ids(past, sequences), pl.DataFrame(forecast.get_columns()[1:]))


def segment_frame(segments: Sequence[Any], data: Data) -> pl.DataFrame:
    """One row for each run of a state. `first` and `last` count from 1 and include both ends."""
    starts = np.array([segment.start for segment in segments], np.int64)
    lengths = np.array([segment.stop for segment in segments], np.int64) - starts
    rows = lengths.cumsum() - lengths  # the segments cover the stored rows in order
    states = np.array([segment.state for segment in segments], object)
    frame = make_frame({"first": starts + 1, "last": starts + lengths, "length": lengths, "state": states})
    if data.origin.has_times:
        *_, begins = _kept(data, rows).values()
        *_, ends = _kept(data, rows + lengths - 1).values()
        frame = frame.with_columns(first_time=begins, last_time=ends)
    return joined(sequence_ids(data, np.searchsorted(data.offsets, rows, "right") - 1), frame)


def _kept(data: Data, stored_rows: Array) -> dict[str, pl.Series]:
    rows = stored_rows if data.order is None else data.order[stored_rows]
    return {name: column.alias("").gather(rows) for name, column in data.origin.kept.items()}
