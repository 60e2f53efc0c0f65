"""Covariance matrices: checking them, and the data that they are fitted to, and working with their factors."""

from functools import cache

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import listed
from wonham.data import Data
from wonham.errors import DataError, ModelError

_COLLINEAR = 1e-11  # an eigenvalue of the data's correlations
_ASYMMETRY = 1e-6  # in a correlation; so little is rounding
_ROWS_GLANCED_AT = 2000


def triangular_inverse(lower: Array) -> FloatArray:
    # Elimination exchanges no rows of an upper triangle, so this is plain substitution whatever the units.
    return np.asarray(np.linalg.inv(lower.mT).mT, np.float64)


@cache
def _lower(size: int) -> Array:
    return np.tri(size, dtype=bool)


def mirrored(lower: FloatArray) -> FloatArray:
    """The symmetric matrices with these lower triangles."""
    return np.where(_lower(lower.shape[-1]), lower, lower.mT)


def correlated_noise(roots: Array, states: IntArray, random: np.random.Generator) -> FloatArray:
    """A normal draw about zero for each of the states, whose covariances have these Cholesky factors."""
    draws = random.standard_normal((len(states), roots.shape[-1]))
    for state, root in enumerate(roots):
        rows = states == state
        draws[rows] = draws[rows] @ root.T
    return draws


def check_covariance(matrix: FloatArray, name: str) -> None:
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
    """The channels of a linear relation that all the complete rows obey. Empty if they are too few to tell."""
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
    # Any rows that span the space settle it, so most data is cleared at a glance.
    if _flat_direction(values[:: 1 + rows // _ROWS_GLANCED_AT], spread) is None:
        return
    flat = _flat_direction(values, spread)
    # Rows that have gaps only in other columns may yet break the relation.
    if flat is not None and len(flat) and _flat_direction(values[:, flat], spread[flat]) is not None:
        names = [data.columns[channel] if data.columns else int(channel) for channel in flat]
        raise DataError(
            f"The columns {listed(names)} are collinear: each follows from the others, so their covariance cannot be "
            "fitted. Leave one of them out."
        )
