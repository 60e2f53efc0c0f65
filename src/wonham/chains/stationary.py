"""Laws that follow from a chain's matrix."""

from typing import Any

import numpy as np

from wonham.chains.classes import closed_classes
from wonham.chains.elimination import eliminated
from wonham.common.arrays import FloatArray, IntArray
from wonham.common.names import Names, listed
from wonham.errors import ModelError

_MOST_DENSE_STATES = 4096  # the work grows as their cube


def stationary_law(moves: Any, states: Names | None = None) -> FloatArray:
    """For a transition matrix or a generator alike, dense or sparse. Only the entries off the diagonal are read."""
    count, is_dense = moves.shape[0], isinstance(moves, np.ndarray)
    if is_dense and count > _MOST_DENSE_STATES:
        raise ModelError(
            f"The stationary law of a dense matrix is found for up to {_MOST_DENSE_STATES:,} states, not {count:,}."
        )
    if is_dense and moves.all():
        return _dense_law(moves)
    members, law = _closed_class(moves, states or Names(None, count, "state")), np.zeros(count)
    if is_dense:
        law[members] = _dense_law(moves[np.ix_(members, members)])
    else:
        from wonham.chains.sparse.balance import balanced

        law[members] = balanced(moves.tocsr()[members][:, members])
    return law


def _dense_law(moves: FloatArray) -> FloatArray:
    count = len(moves)
    return eliminated(np.array(moves, np.float64, order="C"), count, stride=count, reach=count)


def _closed_class(moves: Any, states: Names) -> IntArray:
    if len(closed := closed_classes(moves)) > 1:
        members = ([states.names[state] for state in own] for own in closed[:8])
        shown = [f"{{{listed(names)}}}" for names in members]
        raise ModelError(
            f"The stationary distribution is not unique: the chain has {len(closed)} closed classes, "
            f"{', '.join(shown[:-1])} and {shown[-1] if len(closed) <= 8 else 'more'}."
        )
    return closed[0]


def stationary_gradient(generator: FloatArray, law: FloatArray, weights: FloatArray) -> FloatArray:
    """Of law @ weights with respect to the generator (or the matrix less the identity), as its rows keep their sums."""
    return law[:, None] * _potentials(generator, law, weights)


def _potentials(generator: FloatArray, law: FloatArray, weights: FloatArray) -> FloatArray:
    """Solves Poisson's equation. Adding the law to each row, at the generator's scale, makes the system regular."""
    return np.linalg.lstsq(law * np.abs(generator).max() - generator, weights)[0]


def potentials(matrix: Any, law: FloatArray, weights: FloatArray) -> FloatArray:
    """For a dense or a sparse matrix: the gradient of law @ weights at [i, j] is law[i] times entry j of these."""
    if isinstance(matrix, np.ndarray):
        return _potentials(matrix - np.eye(len(law)), law, weights)
    from wonham.chains.sparse import balance

    return balance.potentials(matrix.tocsr(), law, weights)


def going_on(weights: FloatArray) -> FloatArray:
    """Each row scaled to sum to 1, unless it is all zero."""
    sums = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(sums > 0, sums, 1.0)
