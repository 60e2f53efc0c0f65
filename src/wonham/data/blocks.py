"""Cut blocks of rows out of data, and put blocks together."""

from collections.abc import Callable, Sequence
from datetime import UTC
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from wonham.common.arrays import Array, IntArray
from wonham.data.channels import Table, common_type, decoded_table, joined_tables
from wonham.data.coercion import as_table, count_rows
from wonham.data.core import Data
from wonham.data.dates import read_times
from wonham.data.frames import time_zone
from wonham.errors import DataError

_STRETCH = 400  # consecutive rows in a thinned sample
_ONE_IN = 5  # sequences or rows is held out
_MANY_SEQUENCES = 10  # from which whole sequences are held out


class RawRows(NamedTuple):
    """Rows as their original values, in arrays or lists, so that they do not depend on any one block's codes."""

    values: Any
    times: Any = None
    inputs: Any = None
    labels: Any = None

    @classmethod
    def of(cls, data: Data, rows: IntArray) -> RawRows:
        times, inputs = (None if whole is None else whole[rows] for whole in (data.times, data.inputs))
        labels = None if data._labels is None else decoded_table(data._labels[0][rows], data._labels[1])
        return cls(decoded_table(data.values[rows], data.levels), times, inputs, labels)


class RowWindow(Data):
    """Some rows of longer data, such as a block with the few earlier rows that a model needs to continue it.

    `earlier` counts each sequence's rows before these, and `place` describes a row in the caller's terms.
    """

    def __init__(self, table: Table, earlier: IntArray | None, place: Callable[[Any, int | None], str]) -> None:
        self.values, self.levels = table
        self.earlier, self._place = earlier, place

    def place(self, row: Any, channel: int | None = None) -> str:
        return self._place(row, channel)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle it as plain data, since `place` may refer to anything."""
        return Data._from_document(self._document()).__reduce_ex__(protocol)


def slice_rows(data: Data, start: int, stop: int) -> RowWindow:
    """Return consecutive stored rows, still divided into their sequences. Messages give their places in the whole."""
    rows, offsets = data.bare_rows(slice(start, stop)), data.offsets
    window = RowWindow((rows.values, rows.levels), None, lambda row, channel: data.place(start + row, channel))
    vars(window).update(vars(rows), origin=data.origin)
    if len(inner := offsets[offsets.searchsorted(start, "right") : offsets.searchsorted(stop)]):
        window.lengths, window.n_sequences = np.diff(inner, prepend=start, append=stop), len(inner) + 1
    return window


def thinned(data: Data, rows: int) -> Data:
    """Return about `rows` rows in stretches that are spread evenly over the data, each as a sequence."""
    starts = np.arange(0, data.n_rows - _STRETCH + 1, _STRETCH * data.n_rows // rows)
    taken = (starts[:, None] + np.arange(_STRETCH)).ravel()
    sequences = np.searchsorted(data.offsets, taken, "right") - 1
    firsts = np.flatnonzero((np.diff(taken, prepend=-2) != 1) | (np.diff(sequences, prepend=-1) != 0))
    return data.subset(taken, sequences[firsts].tolist(), np.diff(firsts, append=len(taken)))


def with_part_held_out(data: Data) -> Data:
    """Give no weight to every fifth sequence or, if there are few, to the last fifth of each.

    The rows stay, so that a model still knows the symbols and the labels that occur only there.
    """
    weights = np.ones(data.n_sequences) if data.weights is None else data.weights
    counted = np.flatnonzero(weights * data.lengths)
    held = data.lengths // _ONE_IN
    if len(counted) >= _MANY_SEQUENCES:
        held = np.where(np.isin(np.arange(data.n_sequences), counted[_ONE_IN - 1 :: _ONE_IN]), data.lengths, 0)
    if not held @ weights:
        raise DataError(
            f"There is too little data to hold any out: that takes {_MANY_SEQUENCES} sequences, or one of "
            f"{_ONE_IN} rows. Choose by another criterion."
        )
    pieces = np.column_stack([data.lengths - held, held])
    sequences, is_held = np.nonzero(pieces)
    part = data.subset(np.arange(data.n_rows), sequences.tolist(), pieces[sequences, is_held])
    part.weights = np.where(is_held, 0.0, weights[sequences])
    return part


def concatenate_rows(blocks: Sequence[Data]) -> Data:
    """Put blocks of rows end to end, as one sequence."""
    blocks = [block for block in blocks if block.n_rows] or blocks[:1]
    if len(forms := {form_of(block) for block in blocks}) > 1:
        raise DataError(f"All the rows must have one form, but there are some with {' and some with '.join(forms)}.")
    whole = blocks[0].bare_rows(slice(None))
    if len(blocks) > 1:
        whole.values, whole.levels = joined_tables([(block.values, block.levels) for block in blocks])
        whole._labels = whole._labels and joined_tables([block._labels for block in blocks if block._labels])
        for name in ("times", "inputs"):
            if getattr(whole, name) is not None:
                setattr(whole, name, np.concatenate([getattr(block, name) for block in blocks]))
    return whole


def form_of(data: Data) -> str:
    """Describe what must be the same in blocks that are joined."""
    inputs = "" if data.inputs is None else f", {data.inputs[:1].size} input(s)"
    return f"{len(data.levels)} channel(s){inputs}{', times' * (data.times is not None)}{', labels' * data.has_labels}"


def with_earlier_rows(block: Data, heads: RawRows, counts: IntArray, earlier: IntArray) -> RowWindow:
    """Put `counts[i]` rows of `heads` in front of sequence i of a block: the last of its `earlier[i]` rows."""
    skipped, held = counts.cumsum(), int(counts.sum())
    places = np.repeat(block.offsets[:-1], counts)

    def merged(first: Array, second: Array) -> Array:
        return np.insert(second.astype(common_type(first, second), copy=False), places, first, axis=0)

    def merged_table(rows: Any, table: Table) -> Table:
        if not held:
            return table
        values, levels = joined_tables([as_table(rows), table])
        return values if block.n_sequences == 1 else merged(values[:held], values[held:]), levels

    def place(row: Any, channel: int | None) -> str:
        sequence = np.searchsorted(window.offsets, row, "right") - 1
        return block.place(max(row - skipped[sequence], block.offsets[sequence]), channel)

    window = RowWindow(merged_table(heads.values, (block.values, block.levels)), earlier - counts, place)
    window.lengths, window.n_sequences, window.keys = block.lengths + counts, block.n_sequences, block.keys
    window.name_as(block)
    window.times, window.inputs = block.times, block.inputs
    if block._labels is not None:
        window._labels = merged_table([None] * held if heads.labels is None else heads.labels, block._labels)
    if held and block.inputs is not None:
        unknown = np.full((held, *block.inputs.shape[1:]), np.nan if block.inputs.dtype != object else None)
        window.inputs = merged(unknown if heads.inputs is None else heads.inputs, block.inputs)
    if held and block.times is not None:
        window.times = None
        window.annotate(None if heads.times is None else merged(heads.times, block.times), None, None)
    window.origin = block.origin._replace(sequence_carry=None, unobserved={})
    return window


def with_future_rows(past: Data, future: Data) -> Data:
    """Put the unobserved rows of `future` behind each sequence of `past`."""
    places, new_rows = np.repeat(past.offsets[1:], future.lengths), past.n_rows + np.arange(future.n_rows)

    def both(name: str) -> Array | None:
        earlier, later = getattr(past, name), getattr(future, name)
        if (earlier is None) != (later is None):
            raise DataError(f"Give {name}= for both the data and the steps to forecast, or for neither.")
        if earlier is None:
            return None
        try:
            return np.concatenate([earlier, later])[np.insert(np.arange(past.n_rows), places, new_rows)]
        except TypeError, ValueError:
            raise DataError(f"The {name} of the steps to forecast must be of the same kind as the data's.") from None

    def gapped(values: Array, levels: Any) -> Array:
        missing = [np.nan if channel is None else len(channel) for channel in levels]
        return np.insert(values.astype(np.float64), places, missing, 0)

    lengths = past.lengths + future.lengths
    whole = Data(gapped(past.values, past.levels), lengths=lengths, inputs=both("inputs"))
    whole.annotate(both("times"), None, None)
    whole.levels, whole.keys = past.levels, past.keys
    whole.name_as(past)
    whole.origin = whole.origin._replace(file=past.origin.file, unit="row")
    whole.earlier, whole.carry = past.earlier, past.carry
    if past.n_sequences > 1 or past.order is not None:  # the rows to come are numbered after all of the data's
        known = np.arange(past.n_rows) if past.order is None else past.order
        whole.order = np.insert(known, places, new_rows)
    if past._labels is not None:
        whole._labels = gapped(*past._labels), past._labels[1]
    return whole


def future_rows(sequences: int, steps: int, channels: int, times: Any, inputs: Any) -> Data:
    """Make `steps` missing rows for each sequence, to forecast or to simulate.

    `times` and `inputs` are the same for all the sequences, or else given for each in turn.
    """
    alike = all(
        column is None or count_rows(column, name) == steps for name, column in (("times", times), ("inputs", inputs))
    )
    future = Data(
        np.broadcast_to(np.nan, (steps * (1 if alike else sequences), channels)),
        lengths=[steps] * (1 if alike else sequences),
        inputs=inputs,
    )
    if times is not None:  # the steps to come are never reordered
        read = read_times(times)
        future.annotate(read.values if read.text is None else read.text, None, None)
    if future.inputs is not None:
        future.inputs = future.inputs.copy()  # a forecast or a simulation outlives the caller's array
    if future.times is not None and future.times.dtype.kind == "M":
        future.origin = future.origin._replace(zone=time_zone(times))
    return future.take([0] * sequences) if alike and sequences != 1 else future


def local_times(future: Data, rows: Any) -> Array:
    """Return the times of some future rows, in the zone in which they were given."""
    assert future.times is not None
    times, zone = future.times[rows], future.origin.zone
    if zone is None:
        return times
    return np.array([time and time.replace(tzinfo=UTC).astimezone(zone) for time in times.astype("M8[us]").tolist()])
