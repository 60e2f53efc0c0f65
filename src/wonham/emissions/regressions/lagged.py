"""Series that depend on their own earlier rows: where they settle, and drawing them."""

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.simd import Floats, Ints, Kernel
from wonham.errors import ModelError


def companions(lags: FloatArray) -> FloatArray:
    """The matrices that take the latest values one row on."""
    states, channels, size = lags.shape
    return np.concatenate([lags, np.broadcast_to(np.eye(size - channels, size), (states, size - channels, size))], 1)


def resting(lags: FloatArray, drift: FloatArray) -> FloatArray:
    """[state, channel]: where the series would settle in each state without noise, or 0 if it would not."""
    states, channels, _ = lags.shape
    stable = np.abs(np.linalg.eigvals(companions(lags))).max(axis=1) < 1 - 1e-9
    pull = lags.reshape(states, channels, -1, channels).sum(axis=2) * stable[:, None, None]
    return np.linalg.solve(np.eye(channels) - pull, drift[..., None])[..., 0] * stable[:, None]


@Kernel
def _recur(lags: Floats, order: int, channels: int, states: Ints, values: Floats) -> None:
    for row in range(len(states)):
        for channel in range(channels):
            own, total = lags[(states[row] * channels + channel) * order * channels :], 0.0
            for lag in range(order):
                for source in range(channels):
                    total += own[lag * channels + source] * values[(row + order - 1 - lag) * channels + source]
            values[(row + order) * channels + channel] += total


def recur(lags: FloatArray, states: IntArray, drift: FloatArray, shocks: FloatArray) -> FloatArray:
    """The series that adds its lagged values to the shocks, from rest under the first row's state and drift."""
    if not len(states):
        return shocks
    channels = lags.shape[1]
    order = lags.shape[2] // channels
    values = np.concatenate([resting(lags[states[:1]], drift[:1]).repeat(order, axis=0), shocks])
    _recur.run(np.ascontiguousarray(lags), order, channels, np.ascontiguousarray(states, np.int64), values)
    if not (finite := np.isfinite(values[order:]).all(axis=1)).all():
        raise ModelError(f"The autoregression is explosive: the simulation overflows at row {finite.argmin()}.")
    return values[order:]
