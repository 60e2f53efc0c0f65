"""Laws that follow from a chain's matrix."""

from typing import Any

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.errors import ModelError
from wonham.names import Names, listed


def stationary_law(moves: Any, states: Names) -> FloatArray:
    """For a transition matrix or a generator alike, dense or sparse. Only the entries off the diagonal are read."""
    members, law = _closed_class(moves, states), np.zeros(moves.shape[0])
    if isinstance(moves, np.ndarray):
        law[members] = _eliminate(moves[np.ix_(members, members)])
    else:
        from wonham.transitions.sparse.balance import balanced

        law[members] = balanced(moves.tocsr()[members][:, members])
    return law


def _closed_class(moves: Any, states: Names) -> IntArray:
    if isinstance(moves, np.ndarray) and moves.all():  # the usual case, which is spared SciPy's import
        return np.arange(len(moves))
    from scipy.sparse.csgraph import connected_components

    _, classes = connected_components(moves > 0, connection="strong")
    sources, targets = (classes[side] for side in (moves > 0).nonzero())
    numbers, firsts = np.unique(classes, return_index=True)
    closed = classes[np.sort(firsts[~np.isin(numbers, sources[sources != targets])])]
    if len(closed) > 1:
        members = ([states.names[state] for state in np.flatnonzero(classes == number)] for number in closed[:8])
        shown = [f"{{{listed(names)}}}" for names in members]
        raise ModelError(
            f"The stationary distribution is not unique: the chain has {len(closed)} closed classes, "
            f"{', '.join(shown[:-1])} and {shown[-1] if len(closed) <= 8 else 'more'}."
        )
    return np.flatnonzero(classes == closed[0])


def _eliminate(moves: FloatArray) -> FloatArray:
    """Grassmann, Taksar and Heyman's elimination. It never subtracts, so it is accurate for chains that barely mix."""
    leaving = np.ones(len(moves))
    for last in range(len(moves) - 1, 0, -1):
        leaving[last] = moves[last, :last].sum()
        moves[:last, :last] += moves[:last, last, None] * (moves[last, :last] / leaving[last])
    law = np.ones(len(moves))
    for state in range(1, len(moves)):
        # Balance the flow into the state with the flow out, keeping the sum at 1 so that nothing overflows.
        entering = law[:state] @ moves[:state, state]
        law[:state] *= leaving[state] / (entering + leaving[state])
        law[state] = entering / (entering + leaving[state])
    return law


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
    from wonham.transitions.sparse import balance

    return balance.potentials(matrix.tocsr(), law, weights)


def going_on(weights: FloatArray) -> FloatArray:
    """Each row scaled to sum to 1, unless it is all zero."""
    sums = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(sums > 0, sums, 1.0)
