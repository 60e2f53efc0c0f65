"""Each row's regressors beside its response, as the scorers read them."""

import math

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.engine.simd import Bytes, Floats, Kernel, inline

_BLOCK = 256  # rows, which stay in the cache while their columns are filled
_ALL = np.empty(0, bool)


@inline
def _fill(source: Floats, columns: int, lag: int, first: int, stop: int, target: Floats, width: int) -> Floats:
    """Returns the target from its next column on."""
    for column in range(columns):
        for row in range(max(first, lag), stop):
            target[row * width + column] = source[(row - lag) * columns + column]
    return target[columns:]


@Kernel
def _tabulate(x: Floats, y: Floats, rows: int, order: int, order_of_x: int, usable: Bytes, table: Floats) -> None:
    inputs, channels, width = len(x) // rows, len(y) // rows, len(table) // rows
    for first in range(0, rows, _BLOCK):
        stop = min(first + _BLOCK, rows)
        target = _fill(x, inputs, 0, first, stop, table, width)
        for lag in range(1, order + 1):
            target = _fill(y, channels, lag, first, stop, target, width)
        for lag in range(1, order_of_x + 1):
            target = _fill(x, inputs, lag, first, stop, target, width)
        _fill(y, channels, 0, first, stop, target, width)
        for row in range(first, stop):
            absent = 0
            while absent < channels and math.isnan(y[row * channels + absent]):
                absent += 1
            if absent == channels or (order and not usable[row]):
                for column in range(width):
                    table[row * width + column] = math.nan


def any_seen(y: FloatArray) -> Array:
    """Whether each row has some channel of its response."""
    seen = y[:, 0] == y[:, 0]
    for channel in range(1, y.shape[1]):  # NumPy is slow along the rows of a narrow table
        seen |= y[:, channel] == y[:, channel]
    return seen


def table_of(x: FloatArray, y: FloatArray, order: int = 0, order_of_x: int = 0, usable: Array = _ALL) -> FloatArray:
    """The inputs, the earlier responses, the earlier inputs, and the response.

    A row is NaN throughout if it has no response, or is not `usable`, as none may be whose lags leave its sequence.
    """
    table = np.empty((len(y), x.shape[1] * (1 + order_of_x) + y.shape[1] * (1 + order)))
    if len(table):
        _tabulate.run(np.ascontiguousarray(x), y, len(y), order, order_of_x, usable, table)
    return table
