"""What residuals say about a model."""

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data


def in_stored_order(data: Data, rows: Array) -> Array:
    """A result's rows, with those of each sequence together."""
    return rows if data.order is None else rows[data.order]


def stored_columns(data: Data, residuals: FloatArray) -> FloatArray:
    """(rows, channels)"""
    return in_stored_order(data, residuals).reshape(data.n_rows, -1)


def autocorrelations(data: Data, values: FloatArray, lags: int) -> FloatArray:
    """At lags 1 to `lags`, over the pairs that lie in one sequence and have both their values."""
    centred = np.nan_to_num(values - np.nanmean(values), copy=False)
    owners = np.repeat(np.arange(data.n_sequences, dtype=np.int32), data.lengths) if data.n_sequences > 1 else None
    products = [
        centred[:-lag] @ (centred[lag:] if owners is None else centred[lag:] * (owners[:-lag] == owners[lag:]))
        for lag in range(1, lags + 1)
    ]
    return np.array(products) / max(centred @ centred, 1e-300)
