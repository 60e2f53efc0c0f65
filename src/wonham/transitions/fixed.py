"""One matrix for every step."""

import numpy as np
from numpy.typing import ArrayLike

from wonham.arrays import FloatArray, IntArray, frozen
from wonham.engine.paths import walk
from wonham.errors import ModelError
from wonham.names import Names
from wonham.parameters import normalised, shares
from wonham.transitions.stationary import stationary_law


class Fixed:
    def __init__(self, matrix: ArrayLike, end: ArrayLike | None = None) -> None:
        given = shares(matrix, "transition", [2], "a square matrix")
        self.n_states = states = len(given)
        if given.shape[1] != states:
            raise ModelError(f"transition must be a square matrix, but its shape is {given.shape}.")
        self.end: FloatArray | None = None
        if end is None:
            self.matrix = normalised(given, "the transition matrix")
            return
        ending = shares(end, "end", [1], "one probability for each state")
        if len(ending) != states:
            raise ModelError(f"end has {len(ending)} entries but the model has {states} states.")
        both = normalised(np.column_stack([given, ending]), "the transition matrix, with its end probability,")
        self.matrix, self.end = frozen(both[:, :-1].copy()), frozen(both[:, -1].copy())

    def advance(self, laws: FloatArray) -> FloatArray:
        """The laws one step later, given that the chain goes on. Zeros where it cannot."""
        return laws @ self.matrix if self.end is None else going_on(laws @ self.matrix)

    def stationary(self, states: Names) -> FloatArray:
        if not (moves := self.matrix.any(axis=1)).all():
            raise ModelError(
                f"State {states.names[moves.argmin()]!r} always ends the sequence, so there is no stationary distribution."
            )
        return stationary_law(going_on(self.matrix), states)

    def expected_durations(self) -> FloatArray:
        # Adding up the ways to leave keeps the digits that 1 - A[k, k] would lose.
        leaving = np.where(np.eye(self.n_states, dtype=bool), 0.0, self.matrix).sum(axis=1)
        with np.errstate(divide="ignore"):
            return 1 / (leaving if self.end is None else leaving + self.end)

    def walk(self, first: int, length: int, random: np.random.Generator) -> IntArray:
        return walk(self.matrix, np.zeros(self.n_states) if self.end is None else self.end, first, length, random)


def going_on(weights: FloatArray) -> FloatArray:
    """Each row scaled to sum to 1, unless it is all zero."""
    sums = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(sums > 0, sums, 1.0)
