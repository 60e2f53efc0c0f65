"""A regression's parameters side by side, as the weights of its regressors."""

import math
from collections.abc import Mapping

import numpy as np

from wonham.common.arrays import Array, FloatArray

Values = dict[str, FloatArray]


class Terms:
    """Some parameters as [state, channel, term]. `first` is the place of their first term among all the model's.

    `shapes` are those of one state's values. Their first axis runs over the channels, if there are several; but a
    vector autoregression's lags have the order before that.
    """

    def __init__(self, channels: int, shapes: Mapping[str, tuple[int, ...]], first: int = 0) -> None:
        self.channels, self.shapes, self.names = channels, shapes, tuple(shapes)
        self._places, self.width = {}, 0
        for name, shape in shapes.items():
            self._places[name] = slice(self.width, self.width + math.prod(shape) // channels)
            self.width = self._places[name].stop
        self.columns = slice(first, first + self.width)

    def packed(self, arrays: Mapping[str, Array]) -> Array:
        parts = [arrays[name].swapaxes(1, 2) if arrays[name].ndim == 4 else arrays[name] for name in self.names]
        return np.concatenate([part.reshape(part.shape[0], self.channels, -1) for part in parts], axis=2)

    def unpacked(self, weights: FloatArray) -> Values:
        values, states = {}, weights.shape[0]
        for name, shape in self.shapes.items():
            own = weights[..., self._places[name]]
            if shape[2:]:
                values[name] = own.reshape(states, self.channels, -1, self.channels).swapaxes(1, 2)
            else:
                values[name] = own.reshape(states, *shape)
        return values
