"""Laws that follow from a chain's matrix."""

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.errors import ModelError
from wonham.names import Names, listed


def stationary_law(moves: FloatArray, states: Names) -> FloatArray:
    """For a transition matrix or a generator alike, since only the entries off the diagonal are read."""
    classes = _closed_classes(moves)
    if len(classes) > 1:
        shown = [f"{{{listed([states.names[state] for state in members])}}}" for members in classes[:8]]
        raise ModelError(
            f"The stationary distribution is not unique: the chain has {len(classes)} closed classes, "
            f"{', '.join(shown[:-1])} and {shown[-1] if len(classes) <= 8 else 'more'}."
        )
    law = np.zeros(len(moves))
    law[classes[0]] = _eliminate(moves[np.ix_(classes[0], classes[0])])
    return law


def _closed_classes(moves: FloatArray) -> list[IntArray]:
    if moves.all():  # the usual case, which is spared SciPy's import
        return [np.arange(len(moves))]
    from scipy.sparse.csgraph import connected_components

    count, classes = connected_components(moves > 0, connection="strong")
    sources, targets = (classes[side] for side in np.nonzero(moves > 0))
    closed = np.setdiff1d(np.arange(count), sources[sources != targets])
    return sorted((np.flatnonzero(classes == number) for number in closed), key=lambda members: members[0])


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
    return law[:, None] * np.linalg.lstsq(law * np.abs(generator).max() - generator, weights)[0]


def start_gradient(matrix: FloatArray, before: FloatArray | None, initial: FloatArray, first: FloatArray) -> FloatArray:
    """Of sum(first * log(initial)) with respect to the matrix that `initial` follows from."""
    ratios = first / np.maximum(initial, 1e-300)
    if before is not None:
        return before[:, None] * ratios
    return stationary_gradient(going_on(matrix) - np.eye(len(matrix)), initial, ratios)


def going_on(weights: FloatArray) -> FloatArray:
    """Each row scaled to sum to 1, unless it is all zero."""
    sums = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(sums > 0, sums, 1.0)
