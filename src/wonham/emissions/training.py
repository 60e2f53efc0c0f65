"""What an emission keeps of the data during a fit, and the statistics that any family can learn from."""

from typing import Any, NamedTuple

import numpy as np

from wonham.arrays import Array, FloatArray
from wonham.data import Data
from wonham.engine.evidence import Scorer
from wonham.errors import DataError

# A fitted spread stays above this share of the data's, where the likelihood would be unbounded.
LEAST_SPREAD = 1e-7
# A row's weight below this may be the engine's floor, which a vast term must not make count.
NO_WEIGHT = 1e-50


class Training(NamedTuple):
    """Worked out once for a fit."""

    values: Array  # (rows, channels), as the scorer reads them
    spread: Any = 1.0  # of each channel: the unit of the parameters that have the data's units
    distinct: Array | None = None  # if `values` are codes, a column of the numbers that they stand for
    extra: Any = None  # a family's own


class Tally(NamedTuple):
    """How the engine should score the training data, and what it should bring back."""

    scorer: Scorer
    values: Array
    size: int = 0  # of the statistics that the scorer's `tally` adds up
    wants_laws: bool = False  # the (rows, states) posterior, times the sequences' weights


class Weighted(NamedTuple):
    """Observations with their weight in each state. Both broadcast against a family's parameters after the rows."""

    y: FloatArray  # for NumPy's sums, a missing value is replaced by some other with no weight
    weights: FloatArray

    def total(self, terms: Any = None) -> FloatArray:
        """The weighted sum over the rows of `terms`, or of 1."""
        if terms is None:
            return self.weights.sum(axis=0)
        sums = np.einsum("n...,n...->...", self.weights, terms)
        if np.isfinite(sums).all():
            return sums
        return np.einsum("n...,n...->...", self.weights, np.where(self.weights > NO_WEIGHT, terms, 0.0))


def with_gaps(codes: Array, missing: int) -> Array:
    """As a table's scorer reads them: with NaN for the code that stands for a missing value."""
    return np.where(gaps, np.nan, codes) if (gaps := codes == missing).any() else codes


def moments_of(data: Data, values: Array, must_vary: bool = True) -> tuple[FloatArray, FloatArray]:
    """Each channel's mean and standard deviation: that of the whole for a sample, and a stand-in for a fragment."""
    means, spreads = np.empty((2, values.shape[1]))
    for channel, column in enumerate(values.T):
        is_known = data.moments is not None and np.isfinite(data.moments[:, channel]).all()
        if is_known or data.is_fragment:
            means[channel], spreads[channel] = data.moments[:, channel] if is_known else (0.0, 1.0)  # type: ignore[index]
            continue
        name = f"Column {data.columns[channel] if data.columns else channel!r}"
        if not len(column := column[column == column].astype(np.float64, copy=False)):
            raise DataError(f"{name} has no observations to learn from.")
        constant = column.min() == column.max()
        if constant and must_vary:
            raise DataError(f"{name} is constant at {column[0]:.12g}, so its spread cannot be fitted. Leave it out.")
        means[channel], spreads[channel] = column.mean(), 1.0 if constant else column.std()
    return means, spreads
