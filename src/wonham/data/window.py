"""New rows behind the few earlier ones that bear on them: what a model needs to carry a sequence on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, IntArray
from wonham.data import gather
from wonham.data.channels import Channel, Table, common_type, stacked
from wonham.data.core import Data
from wonham.data.factorise import factorise_array


class Plain(NamedTuple):
    """Rows as their own values, in arrays or lists, free of any one block's codes."""

    values: Any
    times: Any = None
    inputs: Any = None
    labels: Any = None

    @classmethod
    def of(cls, data: Data, rows: IntArray) -> "Plain":
        times, inputs = (None if whole is None else whole[rows] for whole in (data.times, data.inputs))
        labels = None if data._labels is None else gather.plain(data._labels[0][rows], data._labels[1])
        return cls(gather.plain(data.values[rows], data.levels), times, inputs, labels)


class Window(Data):
    """`earlier` counts the rows before those held, and `place` says where a row is in the caller's terms."""

    def __init__(self, table: Table, earlier: IntArray, place: Callable[[Any, int | None], str]) -> None:
        self.values, self.levels = table
        self.earlier, self._place = earlier, place

    def place(self, row: Any, channel: int | None = None) -> str:
        return self._place(row, channel)


def preceded(block: Data, heads: Plain, counts: IntArray, earlier: IntArray) -> Window:
    """Each sequence of the block behind its `counts` rows of `heads`, the last of the `earlier` it has had."""
    skipped, held = counts.cumsum(), int(counts.sum())
    places = np.repeat(block.offsets[:-1], counts)

    def merged(first: Array, second: Array) -> Array:
        return np.insert(second.astype(common_type(first, second), copy=False), places, first, axis=0)

    def merged_table(given: Any, table: Table) -> Table:
        if not held:
            return table
        values, levels = gather.table(given)
        pairs = zip(zip(values.T, levels, strict=True), zip(table[0].T, table[1], strict=True), strict=True)
        return stacked([(merged(first, second), own) for first, second, own in (_alike(*pair) for pair in pairs)])

    def place(row: Any, channel: int | None) -> str:
        sequence = np.searchsorted(window.offsets, row, "right") - 1
        return block.place(max(row - skipped[sequence], block.offsets[sequence]), channel)

    window = Window(merged_table(heads.values, (block.values, block.levels)), earlier - counts, place)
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
    window.origin = block.origin._replace(ledger=None, unobserved={})
    return window


def _alike(first: Channel, second: Channel) -> tuple[Array, Array, Any]:
    """Two channels in common levels, or as numbers."""
    if first[1] is None and second[1] is None:
        return first[0], second[0], None
    (codes, levels), (later, more) = (factorise_array(own[0]) if own[1] is None else own for own in (first, second))
    assert levels is not None and more is not None
    codes, later = codes.astype(np.int32), later.astype(np.int32)
    return np.where(codes == len(levels), codes + len(more), codes), later + len(levels), (*levels, *more)
