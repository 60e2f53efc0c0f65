"""The communicating classes of a chain, from any matrix that is positive where it can move."""

from typing import Any

import numpy as np

from wonham.common.arrays import Array


def _classes(moves: Any) -> tuple[Array, Array, Array]:
    """Each state's class, and the classes at the two ends of each move from one class to another."""
    if isinstance(moves, np.ndarray) and np.count_nonzero(moves > 0) - np.count_nonzero(moves.diagonal() > 0) == (
        moves.size - len(moves)
    ):  # every move is possible, as is usual, which spares SciPy's import
        return np.zeros(len(moves), np.int64), np.zeros(0, np.int64), np.zeros(0, np.int64)
    from scipy.sparse.csgraph import connected_components

    _, classes = connected_components(moves > 0, connection="strong")
    sources, targets = (classes[side] for side in (moves > 0).nonzero())
    return classes, sources[sources != targets], targets[sources != targets]


def closed_classes(moves: Any) -> list[Array]:
    """The states of each class that is never left, in order of their first states."""
    classes, sources, _ = _classes(moves)
    states = np.flatnonzero(~np.isin(classes, sources))
    states = states[classes[states].argsort(kind="stable")]
    return sorted(np.split(states, np.flatnonzero(np.diff(classes[states])) + 1), key=lambda members: members[0])


def source_states(moves: Any) -> Array:
    """Whether each state is in a class that no other leads into. All are, unless the chain has transient states."""
    classes, _, targets = _classes(moves)
    return ~np.isin(classes, targets)
