"""Which partition holds which rows of which sequence, and a partition with a few of its neighbours' rows around it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data.blocks import concatenate_rows
from wonham.data.core import Data
from wonham.data.sequences import ranges
from wonham.errors import DataError


class Margins(NamedTuple):
    """Where each segment of a partition lies. Rows are numbered as if all the sequences stood end to end."""

    starts: IntArray  # the segment's first row
    lengths: IntArray
    earlier: IntArray  # how many rows its sequence has before it
    later: IntArray  # and after it
    before: IntArray  # how many of the earlier rows are in its margin
    after: IntArray  # and of the later


class SegmentMap:
    """The segments of partitioned data, and the links between them.

    A segment is what one partition holds of one sequence, and a link joins a segment (its sender) to the next of its
    sequence (its receiver). Segments are in order of partition, and links in order of sequence.
    """

    is_backwards = False

    def __init__(
        self,
        partitions: IntArray,
        sequences: IntArray,
        lengths: IntArray,
        n_sequences: int,
        keys: Sequence[Any] | None = None,
        weights: FloatArray | None = None,
        is_backwards: bool = False,
    ) -> None:
        """Take each segment's partition, sequence and length. Partitions that have none are left out of the count.

        `is_backwards` says that time runs from the last partition to the first, which is then the segments' order.
        """
        numbers, self.partitions = np.unique(-partitions if is_backwards else partitions, return_inverse=True)
        self.numbers, self.is_backwards = np.abs(numbers), is_backwards
        self.sequences, self.lengths, self.keys, self.weights = sequences, lengths, keys, weights
        self.n_sequences, self.n_rows = n_sequences, int(lengths.sum())
        self.bounds = np.searchsorted(self.partitions, np.arange(len(self.numbers) + 1))
        self.offsets = np.append(0, np.bincount(sequences, lengths, n_sequences).astype(np.int64).cumsum())
        self._order = order = sequences.argsort(kind="stable")
        self.starts = np.empty_like(lengths)
        self.starts[order] = lengths[order].cumsum() - lengths[order]
        linked = np.flatnonzero(np.diff(sequences[order]) == 0)
        self.senders, self.receivers = order[linked], order[linked + 1]

    def as_given(self, partitions: Sequence[Any]) -> Sequence[Any]:
        """Put one item for each partition in the caller's order of rows."""
        return partitions[::-1] if self.is_backwards else partitions

    def segments(self, partition: int) -> slice:
        return slice(*self.bounds[partition : partition + 2])

    def links(self, ends: IntArray) -> list[IntArray]:
        """Given `senders` or `receivers`, return each partition's links in the order of its segments."""
        order = ends.argsort()
        return np.split(order, np.searchsorted(ends[order], self.bounds[1:-1]))

    def margins(self, partition: int, overlap: int) -> Margins:
        segments = self.segments(partition)
        starts, lengths, sequences = self.starts[segments], self.lengths[segments], self.sequences[segments]
        earlier, later = starts - self.offsets[sequences], self.offsets[sequences + 1] - starts - lengths
        return Margins(starts, lengths, earlier, later, np.minimum(earlier, overlap), np.minimum(later, overlap))

    def locate(self, rows: IntArray) -> tuple[IntArray, IntArray]:
        """Return the partition of each row, and its place there."""
        segments = self._order[np.searchsorted(self.starts, rows, "right", self._order) - 1]
        partitions, stored = self.partitions[segments], self.lengths.cumsum() - self.lengths
        return partitions, stored[segments] - stored[self.bounds[partitions]] + rows - self.starts[segments]

    def names(self, sequences: IntArray) -> Sequence[Any] | Array | None:
        """Return what a message calls these sequences."""
        if self.keys is None:
            return None if self.n_sequences == 1 else sequences
        return [self.keys[sequence] for sequence in sequences.tolist()]


def rows_by_number(numbers: IntArray, count: int) -> list[IntArray]:
    """Return, for each number below `count`, the places where it occurs."""
    order = numbers.argsort(kind="stable")
    return np.split(order, np.searchsorted(numbers[order], np.arange(1, count)))


class PaddedPartition(Data):
    """A partition in which each segment is a sequence, with margins of its neighbours' rows before and after it.

    The margins are read and never counted. They give a model the rows, times and inputs on either side of a link, from
    which it estimates the state probabilities there.
    """

    def __init__(
        self,
        rows: Data,
        margins: Margins,
        names: Sequence[Any] | Array | None = None,
        weights: FloatArray | None = None,
        source: Data | None = None,
    ) -> None:
        """`source` is the partition as it was loaded, with which results line up."""
        vars(self).update(vars(rows))
        self.lengths = margins.before + margins.lengths + margins.after
        self.margins, self.names, self.weights, self.n_sequences = margins, names, weights, len(self.lengths)
        self.source = source and source.replaced(
            values=np.empty((source.n_rows, 0)), inputs=None, _labels=None, origin=source.origin._replace(unobserved={})
        )

    @property
    def interior_starts(self) -> IntArray:
        return self.offsets[:-1] + self.margins.before

    @property
    def interior(self) -> slice | IntArray:
        """The rows that are in no margin."""
        starts, lengths = self.interior_starts, self.margins.lengths
        first, stop = int(starts[0]), int(starts[-1] + lengths[-1])
        return slice(first, stop) if stop - first == lengths.sum() else ranges(starts, lengths)

    def place(self, row: Any, channel: int | None = None) -> str:
        margins, source, details = self.margins, self.source, []
        segment = int(np.searchsorted(self.offsets, row, "right")) - 1
        within = int(row - self.interior_starts[segment])
        place = f"position {margins.earlier[segment] + within}"
        if self.names is not None:
            name = self.names[segment]
            place += f" of sequence {name.item() if isinstance(name, np.generic) else name!r}"
        if source is not None and source.origin.lines is not None and 0 <= within < margins.lengths[segment]:
            stored = int(source.offsets[segment]) + within
            details = source.origin.describe(stored if source.order is None else source.order[stored], within)
        return self._detailed(place, details, channel)


def assembled(
    margins: Margins,
    picks: Sequence[IntArray],
    order: IntArray,
    source: Data,
    *neighbours: Data,
) -> PaddedPartition:
    """Put a partition between its margins, which are the `picks` of each neighbour, end to end and then in `order`."""
    if not np.array_equal(source.lengths, margins.lengths):
        raise DataError(f"The rows of {source.origin.file or 'a partition'} have changed since they were first read.")
    blocks = [source]
    if neighbours:
        others = concatenate_rows(list(map(Data.bare_rows, neighbours, picks))).bare_rows(order)
        leading = int(margins.before[0])
        blocks = [others.bare_rows(slice(leading)), source, others.bare_rows(slice(leading, None))]
    part = PaddedPartition(concatenate_rows(blocks), margins, source.keys, None, source)
    if not isinstance(interior := part.interior, slice):
        # The margins between segments are still at the end.
        moves = np.zeros(part.n_rows, bool)
        moves[:leading] = moves[interior] = True
        order = np.where(moves, moves.cumsum(), (~moves).cumsum() + moves.sum()) - 1
        part = PaddedPartition(part.bare_rows(order), margins, source.keys, None, source)
    part.require_times_in_order(
        cure="Rows cannot be sorted between partitions: sort the table first, or read it whole with sort=True "
        "(--no-stream --sort). If there are several sequences, name the id column with by= (--by)."
    )
    return part
