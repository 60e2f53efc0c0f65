"""A partition as it is worked on: its own rows, between margins of its neighbours'."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data.core import Data
from wonham.data.joining import joined, rows_of
from wonham.data.partitioned.layout import Margins
from wonham.data.sequences import ranges
from wonham.errors import DataError


class Part(Data):
    """Each of its sequences is a segment with its margins, which are there to be read and never counted.

    They give a model the rows, times and inputs on either side of a link, and let it guess what crosses there.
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
    def own_starts(self) -> IntArray:
        return self.offsets[:-1] + self.margins.before

    @property
    def own(self) -> slice | IntArray:
        """The rows that are in no margin."""
        starts, lengths = self.own_starts, self.margins.lengths
        first, stop = int(starts[0]), int(starts[-1] + lengths[-1])
        return slice(first, stop) if stop - first == lengths.sum() else ranges(starts, lengths)

    def place(self, row: Any, channel: int | None = None) -> str:
        margins, source, details = self.margins, self.source, []
        segment = int(np.searchsorted(self.offsets, row, "right")) - 1
        within = int(row - self.own_starts[segment])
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
) -> Part:
    """The margins' rows are the `picks` of each of the neighbours, end to end and then put in `order`."""
    if not np.array_equal(source.lengths, margins.lengths):
        raise DataError(f"The rows of {source.origin.file or 'a partition'} have changed since they were first read.")
    blocks = [source]
    if neighbours:
        others = rows_of(joined(list(map(rows_of, neighbours, picks))), order)
        leading = int(margins.before[0])
        blocks = [rows_of(others, slice(leading)), source, rows_of(others, slice(leading, None))]
    part = Part(joined(blocks), margins, source.keys, None, source)
    if not isinstance(own := part.own, slice):
        # The margins between segments are still at the end.
        moves = np.zeros(part.n_rows, bool)
        moves[:leading] = moves[own] = True
        order = np.where(moves, moves.cumsum(), (~moves).cumsum() + moves.sum()) - 1
        part = Part(rows_of(part, order), margins, source.keys, None, source)
    part.require_times_in_order(
        cure="Rows cannot be sorted between partitions: sort the table first, or read it whole with sort=True "
        "(--no-stream --sort). If there are several sequences, name the id column with by= (--by)."
    )
    return part
