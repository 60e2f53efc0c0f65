"""The design of a regression: its table of regressors, their centres and units, and the layout of its weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import centre_and_spread
from wonham.engine.simd import Bytes, Floats, Kernel, inline
from wonham.errors import DataError
from wonham.parameters import Block, Freedom, Update, numbered

Values = dict[str, FloatArray]
_BLOCK = 256  # so many rows stay in the cache while their columns are filled
_ALL = np.empty(0, bool)


class Terms:
    """The layout of some parameters as one array of weights, [state, channel, term].

    `shapes` are those of one state's values. Their first axis runs over the channels if there are several, except that
    a vector autoregression's lags have the order before it. `first` is the index of the first term among all the
    model's.
    """

    def __init__(self, channels: int, shapes: Mapping[str, tuple[int, ...]], first: int = 0) -> None:
        self.channels, self.shapes, self.names = channels, shapes, tuple(shapes)
        self._places, self.width = {}, 0
        for name, shape in shapes.items():
            self._places[name] = slice(self.width, self.width + math.prod(shape) // channels)
            self.width = self._places[name].stop
        self.columns = slice(first, first + self.width)

    def packed(self, arrays: Mapping[str, Array]) -> Array:
        """Put the named parameters side by side as weights."""
        parts = [arrays[name].swapaxes(1, 2) if arrays[name].ndim == 4 else arrays[name] for name in self.names]
        return np.concatenate([part.reshape(part.shape[0], self.channels, -1) for part in parts], axis=2)

    def unpacked(self, weights: FloatArray) -> Values:
        """Undo `packed`."""
        values, states = {}, weights.shape[0]
        for name, shape in self.shapes.items():
            part = weights[..., self._places[name]]
            if shape[2:]:
                values[name] = part.reshape(states, self.channels, -1, self.channels).swapaxes(1, 2)
            else:
                values[name] = part.reshape(states, *shape)
        return values


@dataclass(frozen=True, eq=False)
class Design:
    """The centres and units of a fit, which works on the regressors less `centre` and the response less `level`."""

    centre: FloatArray
    spread: FloatArray
    level: FloatArray
    noise: FloatArray  # the response's spread about one regression for all the states: the predictor's unit
    freedoms: dict[tuple[Block, ...], Freedom] = field(default_factory=dict)

    def centred(self, weights: FloatArray, is_change: bool = False) -> FloatArray:
        """Convert weights that begin with the intercept, or with `is_change` a step in them, to the centred data's."""
        centred = weights.copy()
        shift = weights[..., 1:] @ self.centre[: weights.shape[2] - 1]
        centred[..., 0] = (weights[..., 0] if is_change else weights[..., 0] - self.level) + shift
        return centred

    def uncentred(self, slope: FloatArray, terms: Terms) -> Values:
        """Convert a gradient in the centred weights to one in the parameters."""
        slope = slope.copy()
        slope[..., 1:] += slope[..., :1] * self.centre[: terms.width - 1]
        return terms.unpacked(slope)

    def freedom(self, terms: Terms, update: Update) -> Freedom:
        """Return the directions in which these terms may move under the fit's constraints."""
        blocks = tuple(map(update.block, terms.names))
        if blocks not in self.freedoms:
            entries = terms.packed(dict(zip(terms.names, numbered(blocks), strict=True)))
            units = self.noise[:, None] / np.append(1.0, self.spread)[terms.columns]
            centre = None if terms.columns.start else self.centre[: terms.width - 1]
            self.freedoms[blocks] = Freedom(entries, units, centre)
        return self.freedoms[blocks]


class PooledFit(NamedTuple):
    """One least-squares fit to all the rows, whatever their state."""

    centre: FloatArray
    spread: FloatArray
    level: FloatArray
    slopes: FloatArray  # [channel, regressor]
    residuals: FloatArray  # [row, channel], NaN where the response is missing

    @staticmethod
    def of(regressors: FloatArray, y: FloatArray, is_fragment: bool = False) -> PooledFit:
        """Fit the rows. A missing response counts as its channel's mean."""
        seen = y == y
        if not is_fragment and not seen.any(axis=0).all():
            raise DataError("There is nothing to learn from: no row has both its response and all that it depends on.")
        counted, level = seen.any(axis=1), np.where(seen, y, 0.0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
        centre, spread = centre_and_spread(regressors[counted])
        standard, deviations = (regressors - centre) / spread, y - level
        used = standard[counted]
        slopes = np.linalg.lstsq(used.T @ used, used.T @ np.where(seen, deviations, 0.0)[counted])[0]
        return PooledFit(centre, spread, level, slopes.T / spread, deviations - standard @ slopes)

    @property
    def noise(self) -> FloatArray:
        seen = self.residuals == self.residuals
        return np.sqrt(np.where(seen, self.residuals**2, 0.0).sum(axis=0) / np.maximum(seen.sum(axis=0), 1))

    @property
    def intercept(self) -> FloatArray:
        return self.level - self.slopes @ self.centre


@inline
def _fill(source: Floats, columns: int, lag: int, first: int, stop: int, target: Floats, width: int) -> Floats:
    """Copy lagged rows of `source` into the first columns of `target`, and return `target` from the next column on."""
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
    """Mark the rows in which some channel of the response is observed."""
    seen = y[:, 0] == y[:, 0]
    for channel in range(1, y.shape[1]):  # NumPy is slow along the rows of a narrow table
        seen |= y[:, channel] == y[:, channel]
    return seen


def table_of(x: FloatArray, y: FloatArray, order: int = 0, order_of_x: int = 0, usable: Array = _ALL) -> FloatArray:
    """Make the table that is scored: the inputs, the earlier responses, the earlier inputs, and the response.

    A row is NaN throughout if it has no response or is not `usable`. No row whose lags leave its sequence may be
    usable.
    """
    table = np.empty((len(y), x.shape[1] * (1 + order_of_x) + y.shape[1] * (1 + order)))
    if len(table):
        _tabulate.run(np.ascontiguousarray(x), y, len(y), order, order_of_x, usable, table)
    return table
