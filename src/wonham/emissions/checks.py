"""Checks of an emission's size, its parameters and its data. Sizes are checked before any memory is taken."""

from typing import Any

import numpy as np

from wonham.common.arrays import Array, FloatArray, frozen
from wonham.common.names import listed
from wonham.data import Data
from wonham.errors import DataError, ModelError
from wonham.parameters import Domain

MOST = {"symbols": 5_000_000, "channels": 100_000}
MOST_ENTRIES = 2**28  # 2 GiB, of which a fit keeps several copies
_DEEPEST = 4  # the most axes that a parameter has
_CHECKED_AT_ONCE = 2**16  # rows
_COLLINEAR = 1e-11  # the largest eigenvalue of the data's correlations that counts as zero
_ASYMMETRY = 1e-6  # the largest difference between two mirrored correlations that counts as rounding
_ROWS_SAMPLED = 2000


def shape_of(value: Any, depth: int = _DEEPEST) -> tuple[int, ...]:
    """Return the shape of the array that `value` would make, without making it. A list is judged by its first entry."""
    if isinstance(value, list | tuple | range) and value and depth:
        return len(value), *shape_of(value[0], depth - 1)
    return tuple(getattr(value, "shape", ()))


def require_entries(entries: int, what: str) -> None:
    """Refuse an emission with too many parameters. `what` names their cause in the message."""
    if entries > MOST_ENTRIES:
        raise ModelError(f"{what} would make {entries:,} parameters; an emission has at most {MOST_ENTRIES:,}.")


def require_room(states: int, width: int, what: str) -> None:
    """Refuse too large a table, with a row for each state and a column for each of the "symbols" or "channels"."""
    if width > MOST[what]:
        raise ModelError(f"An emission takes at most {MOST[what]:,} {what}, not {width:,}.")
    require_entries(states * width, f"{states:,} states and {width:,} {what}")


def with_room(value: Any, what: str) -> Any:
    """Return a user's table after `require_room`. Its rows may all be one object, which is small until it is copied."""
    states, width, *_ = *shape_of(value), 1, 1
    require_room(states, width, what)
    return value


def check_support(data: Data, support: Domain, family: str) -> None:
    """Raise a DataError for the first value that is neither missing nor in `support`."""
    values = data.numbers()
    for first in range(0, len(values), _CHECKED_AT_ONCE):
        block = values[first : first + _CHECKED_AT_ONCE].astype(np.float64, copy=False)
        if (outside := ~(support.contains(block) | np.isnan(block))).any():
            row, channel = np.argwhere(outside)[0]
            is_zero = block[row, channel] == 0 and support.contains(np.array(0.5)) and family.isalpha()
            raise DataError(
                f"The value {block[row, channel]:.12g} at {data.place(first + row, channel)} cannot come from a "
                f"{family} emission; it must be {support.description}, or missing."
                + f" To allow exact zeros, use ZeroInflated.of({family})."
                * bool(is_zero)
            )


def symmetric_covariances(matrices: FloatArray, name: str = "covariance") -> FloatArray:
    """Check a covariance matrix, or one for each state, and return it exactly symmetric and read-only."""
    for index in np.ndindex(matrices.shape[:-2]):
        _check_covariance(matrices[index], f"{name}{list(index) or ''}")
    return frozen(matrices / 2 + matrices.mT / 2)


def _check_covariance(matrix: FloatArray, name: str) -> None:
    """Raise a ModelError unless the matrix is symmetric and positive definite."""
    if (variances := matrix.diagonal()).min() <= 0:
        at = variances.argmin()
        raise ModelError(f"{name}[{at}, {at}] is {variances[at]:.12g}; a variance must be positive.")
    spread = np.sqrt(variances)
    if (asymmetry := np.abs(matrix - matrix.T) / spread / spread[:, None]).max() > _ASYMMETRY:
        i, j = np.unravel_index(asymmetry.argmax(), matrix.shape)
        raise ModelError(
            f"{name}[{i}, {j}] is {matrix[i, j]:.12g} but [{j}, {i}] is {matrix[j, i]:.12g}; it must be symmetric."
        )
    try:
        np.linalg.cholesky(matrix / 2 + matrix.T / 2)
    except np.linalg.LinAlgError:
        least = np.linalg.eigvalsh(matrix)[0]
        raise ModelError(f"{name} has the eigenvalue {least:.3g}; it must be positive definite.") from None


def _flat_direction(values: FloatArray, spread: FloatArray) -> Array | None:
    """Find the channels of a linear relation that all the complete rows obey.

    Returns None if there is no such relation, and no channels if the complete rows are too few to tell.
    """
    if len(complete := values[~np.isnan(values).any(axis=1)]) <= len(spread):
        return np.empty(0, np.int64)
    standard = (complete - complete.mean(axis=0)) / spread
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    return None if variances[0] > _COLLINEAR else np.flatnonzero(np.abs(axes[:, 0]) > 1e-5)


def check_rank(data: Data, values: FloatArray, spread: FloatArray) -> None:
    """Refuse data that lies in a plane, on which the likelihood has no maximum."""
    rows, channels = values.shape
    if rows <= channels:
        raise DataError(f"A covariance of {channels} columns needs more than {channels} rows, and there are {rows}.")
    # Any rows that span the space settle it, so a sample clears most data.
    if _flat_direction(values[:: 1 + rows // _ROWS_SAMPLED], spread) is None:
        return
    flat = _flat_direction(values, spread)
    # Rows that have gaps only in other columns may yet break the relation.
    if flat is not None and len(flat) and _flat_direction(values[:, flat], spread[flat]) is not None:
        names = [data.columns[channel] if data.columns else int(channel) for channel in flat]
        raise DataError(
            f"The columns {listed(names)} are collinear: each follows from the others, so their covariance cannot be "
            "fitted. Leave one of them out."
        )
