"""The sets that parameters and observations lie in, and the coordinates in which an optimiser moves through them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray


class Link(NamedTuple):
    """Coordinates without bounds, entry by entry. `slope` is the derivative of `to_value`."""

    to_coordinate: Callable[[FloatArray], FloatArray]
    to_value: Callable[[FloatArray], FloatArray]
    slope: Callable[[FloatArray], FloatArray]


def wrapped(angle: FloatArray) -> FloatArray:
    return angle - 2 * np.pi * np.round(angle / (2 * np.pi))


_SAME = Link(np.asarray, np.asarray, np.ones_like)
_LOG = Link(np.log, np.exp, np.exp)
_THIRD_OF_LOG = Link(lambda x: np.log(np.maximum(x, 1e-300)) / 3, lambda u: np.exp(3 * u), lambda u: 3 * np.exp(3 * u))
# With these a boundary is an ordinary point, so an optimum there is reached as quickly as any other.
_ROOT = Link(np.sqrt, np.square, lambda root: 2 * root)
_ARCSINE = Link(lambda p: np.arcsin(np.sqrt(p)), lambda angle: np.sin(angle) ** 2, lambda angle: np.sin(2 * angle))


class Domain(NamedTuple):
    description: str
    contains: Callable[[Array], Array]
    link: Link | None = None  # None for what is given and never fitted
    ends: tuple[float, ...] = ()  # boundary values; a parameter that starts on one stays there


REAL = Domain("a finite number", np.isfinite, _SAME)
ANGLE = Domain("a finite angle in radians", np.isfinite, Link(np.asarray, wrapped, np.ones_like))
POSITIVE = Domain("a positive finite number", lambda x: (x > 0) & (x < np.inf), _LOG)
NON_NEGATIVE = Domain("a finite number of at least 0", lambda x: (x >= 0) & (x < np.inf), _ROOT, (0.0,))
# What covariates multiply. Its logarithm is an intercept, of which one row tells about 3 units.
MULTIPLE = NON_NEGATIVE._replace(link=_THIRD_OF_LOG)
PROBABILITY = Domain("a probability from 0 to 1", lambda x: (x >= 0) & (x <= 1), _ARCSINE, (0.0, 1.0))
COUNT = Domain("a whole number of at least 0", lambda x: (x >= 0) & (x < np.inf) & (x == np.floor(x)))
# Probabilities that sum to 1 along the last axis. Too large a one is reported by its row's sum.
LAW = Domain("a probability from 0 to 1", lambda x: (x >= 0) & (x < np.inf), _ROOT, (0.0,))
# Positive definite matrices in the last two axes. Their coordinates are Cholesky factors.
COVARIANCE = Domain("a finite number", lambda x: np.isfinite(x), _SAME)


class Pivot(NamedTuple):
    """For coefficients: summed over `axes`, their products with their regressors' `centre` add to an intercept."""

    intercept: str  # the name of that parameter, beside them; empty for the MULTIPLE whose path theirs extends
    centre: FloatArray
    axes: tuple[int, ...]


class Penalty(NamedTuple):
    """For coefficients that are independent normal about 0, with a variance to learn for each term in each entry."""

    terms: tuple[str, ...]
    ids: tuple[str | None, ...]  # for each term, the input whose levels it has; None for a smooth
    of_column: Array  # the term of each place along the last axis


class Moves(NamedTuple):
    """Where the entries of a sparse matrix's packed rows belong."""

    sources: Array  # of each row
    targets: Array  # [row, column], and -1 for padding
    nodes: tuple[Any, ...] | None = None  # the names of those, if they are not just the states


class Parameter(NamedTuple):
    """What a fit must know of a parameter. Its first axis runs over the states."""

    values: FloatArray
    domain: Domain
    scale: Any = 1.0  # its natural unit, so that the data's units change nothing; a covariance's is each channel's
    low: Any = None  # limits on a fit; a covariance's `low` is each channel's least variance, in units of `scale`
    high: Any = None
    collapses: bool = False  # at its limit a state's spread rests on the data's resolution
    between_states: bool = False  # its second axis runs over the states too
    parts: Mapping[str, Any] | None = None  # the paths that users know its parts by, with the index of each
    held: Any = False  # entries that no fit changes, such as a reference level
    pivot: Pivot | None = None
    link: Link | None = None  # for an optimiser, in place of the domain's
    moves: Moves | None = None  # for some rows of a sparse matrix; paths that differ in a suffix hold its others
    labels: tuple[Any, ...] | None = None  # the names along its last axis
    is_common: bool = False  # every state has the same values, and a fit keeps them so
    to_spread: float = 1.0  # for a location, the factor that puts it in the units of the spread beside it
    is_by_state: bool = True  # False if the states share its rows, which then go by their numbers
    penalty: Penalty | None = None
