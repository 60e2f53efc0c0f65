"""Put many long columns side by side. NumPy passes over the whole table for each, which takes as long as a filter."""

from collections.abc import Sequence

import numpy as np

from wonham.common.arrays import Array
from wonham.engine.simd import Ints, Kernel


@Kernel
def _fill_four(a: Ints, b: Ints, c: Ints, d: Ints, first: int, width: int, table: Ints) -> None:
    for row in range(len(a)):
        cells = table[row * width + first :]
        cells[0], cells[1], cells[2], cells[3] = a[row], b[row], c[row], d[row]


def interleaved(columns: Sequence[Array]) -> Array:
    """Return `np.column_stack` of four or more columns, which have one length and one type of eight bytes."""
    width, columns = len(columns), list(map(np.ascontiguousarray, columns))
    table = np.empty((len(columns[0]), width), columns[0].dtype)
    for first in (*range(0, width - 4, 4), width - 4):
        _fill_four.run(*columns[first : first + 4], first, width, table)
    return table
