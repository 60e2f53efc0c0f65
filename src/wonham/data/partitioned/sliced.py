"""Partitions that are slices of one array, which is typically mapped from a file."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from wonham.common.arrays import Array, is_mapped
from wonham.data.channels import NUMERIC
from wonham.data.core import Data, as_data
from wonham.data.partitioned.core import Partitioned
from wonham.data.partitioned.executors import Executor, Handle
from wonham.data.partitioned.layout import PaddedPartition, SegmentMap

PARTITION = 2**20  # values, unless the caller chooses


class Sliced(Partitioned):
    """The slices of an array or a `Data`. Each includes its margins, and is converted only when it is worked on."""

    _kind = "Sliced"

    def __init__(self, whole: Data | Array, rows: int | None = None) -> None:
        super().__init__((), Executor())
        values = whole.values if isinstance(whole, Data) else whole
        self._whole, self._rows = whole, rows or max(1, PARTITION // max(1, values[:1].size))

    def _document(self) -> dict[str, Any]:
        return {"data": self._whole, "rows": self._rows}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Sliced:
        return cls(document["data"], document["rows"])

    @property
    def n_partitions(self) -> int:
        return len(self.layout.numbers)

    @cached_property
    def layout(self) -> SegmentMap:
        whole = self._whole
        data = whole if isinstance(whole, Data) else as_data(np.broadcast_to(0, len(whole)))
        cuts = np.union1d(data.offsets, np.arange(0, data.n_rows, self._rows))
        sequences = np.searchsorted(data.offsets, cuts[:-1], "right") - 1
        return SegmentMap(cuts[:-1] // self._rows, sequences, np.diff(cuts), data.n_sequences, data.keys, data.weights)

    def _assembled(self, overlap: int) -> list[Handle]:
        return [self.executor.defer(partial(self._part, number, overlap)) for number in range(self.n_partitions)]

    def _part(self, number: int, overlap: int) -> PaddedPartition:
        whole, layout = self._whole, self.layout
        margins, sequences = layout.margins(number, overlap), layout.sequences[layout.segments(number)]
        span = slice(
            margins.starts[0] - margins.before[0], margins.starts[-1] + margins.lengths[-1] + margins.after[-1]
        )
        rows = whole.bare_rows(span) if isinstance(whole, Data) else as_data(whole[span])
        weights = None if layout.weights is None else layout.weights[sequences]
        source = as_data(np.broadcast_to(0, int(margins.lengths.sum())))
        return PaddedPartition(rows, margins, layout.names(sequences), weights, source)


def as_partitions(data: Any, to_score: bool = False, in_place: bool = False) -> Partitioned | None:
    """Return as partitions what is best not taken whole, and otherwise None.

    That is a long mapped array and, if it is only `to_score`, a long array of text. `in_place` says that the caller can
    read mapped numbers as they are.
    """
    if isinstance(data, np.ndarray):
        values = data
    elif isinstance(data, Data) and data.ended is None:  # partitions do not know which sequences are running
        values = data.values
    else:
        return data if isinstance(data, Partitioned) else None
    if values.size <= PARTITION or values.ndim > 2 or (in_place and values.dtype in NUMERIC):
        return None
    return Sliced(data) if is_mapped(values) or (to_score and values.dtype.kind in "UST") else None
