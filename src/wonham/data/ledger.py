"""What must be remembered of each sequence when a file is read a block at a time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from wonham.common.arrays import Array, IntArray
from wonham.data.channels import common_type

if TYPE_CHECKING:
    from wonham.data.partitioned.core import Contents
    from wonham.data.rows import Rows


class Ledger:
    """Numbers the sequences in order of first appearance. `numbers` are those of the latest block."""

    is_live = False  # whether the rows arrive as they are made, and so cannot be read again

    def __init__(self) -> None:
        self.keys: list[Any] = []
        self.n_blocks = 0
        self.numbers: IntArray = np.zeros(0, np.int64)
        self._known: dict[Any, int] = {}
        self._rows: IntArray = np.zeros(0, np.int64)
        self._last: dict[str, Array] = {}

    def enter(self, block: "Rows | Contents") -> IntArray:
        """How many rows each of the block's sequences has had before it."""
        self.n_blocks += 1
        known, keys = self._known, block.keys or (None,)
        # One id can be an integer in one block and text in the next.
        spelt = (tuple(map(str, key)) for key in keys) if type(keys[0]) is tuple else map(str, keys)
        self.numbers = np.array([known.setdefault(key, len(known)) for key in spelt])
        self.keys += [keys[at] for at in np.flatnonzero(self.numbers >= len(self.keys))]
        self._rows = grown(self._rows, len(known), 0)
        earlier = self._rows[self.numbers]
        self._rows[self.numbers] += block.lengths
        return earlier

    def latest(self, what: str) -> Array | None:
        """The entry that was kept for each sequence of the latest block. That of a new sequence means nothing."""
        kept = self._last.get(what)
        return None if kept is None else kept[np.minimum(self.numbers, len(kept) - 1)]

    def exchange(self, what: str, block: "Rows", rows: Array) -> Array:
        """Keep each sequence's last entry of `rows`, and return the one kept before. A new sequence has none."""
        kept = self._last.get(what, rows[:0])
        kept = kept.astype(common_type(kept, rows), copy=False)
        kept = self._last[what] = grown(kept, len(self.keys), rows[0])
        before = kept[self.numbers]
        kept[self.numbers] = rows[block.offsets[1:] - 1]
        return before


def grown(table: Array, count: int, filling: Any) -> Array:
    """At least `count` rows. Doubling keeps the cost of growth in proportion."""
    if count <= len(table):
        return table
    more = np.full((max(count - len(table), len(table)), *table.shape[1:]), filling, table.dtype)
    return np.concatenate([table, more])
