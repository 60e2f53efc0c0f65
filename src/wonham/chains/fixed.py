"""One matrix for every step."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Dynamics, Start
from wonham.chains.description import ChainDescription
from wonham.chains.stationary import going_on, potentials, stationary_law
from wonham.common.arrays import FloatArray, above_zero
from wonham.common.names import Names
from wonham.engine import Chain, Expectations, Pattern
from wonham.errors import ModelError
from wonham.parameters import LAW, Parameter, Update, normalised, shares


class Fixed(Dynamics, abstract=True):
    """`matrix[i, j]` is the chance of moving from i to j. With `end[i]`, the chance of stopping, each row sums to 1."""

    is_dense_matrix = True
    matrix: FloatArray
    end: FloatArray | None
    _pattern: Pattern
    _weights: FloatArray  # of the pattern's moves
    _operator: Any  # the matrix, in the form that multiplies fastest
    _rows: FloatArray  # the matrix, with the end probabilities as one more column

    def __init__(self, matrix: ArrayLike, end: ArrayLike | None = None) -> None:
        rows, name = shares(matrix, "transition", [2], "a square matrix"), "the transition matrix"
        if rows.shape[1] != len(rows):
            raise ModelError(f"transition must be a square matrix, but its shape is {rows.shape}.")
        if end is not None:
            rows, name = np.column_stack([rows, end_of(end, len(rows))]), f"{name}, with its end probability,"
        rows, states = normalised(rows, name), len(rows)
        vars(self).update(_pattern=Pattern.of(rows[:, :states]), n_states=states)
        vars(self).update(self._views_of(rows))

    def _views_of(self, rows: FloatArray) -> dict[str, Any]:
        matrix, end = (rows, None) if rows.shape[1] == self.n_states else (rows[:, :-1], rows[:, -1])
        weights = self._pattern.weights(matrix)
        return {"_rows": rows, "matrix": matrix, "end": end, "_operator": matrix, "_weights": weights}

    @property
    def public(self) -> FloatArray:
        return self.matrix

    def document(self) -> FloatArray:
        return self.matrix

    def first_law(self, start: Start, states: Names | None = None) -> FloatArray:
        if start.initial is not None:
            return start.initial
        return self.stationary(states) if start.before is None else self.advance(start.before)

    def build(self, start: Start, schedule: None) -> Chain:
        return Chain(self.first_law(start), self._pattern, self._weights, self.end)

    def possible_moves(self) -> Any:
        return self._operator

    def describe(self) -> ChainDescription:
        return ChainDescription.of_matrices("transition probabilities", self.matrix[None])

    def advance(self, laws: FloatArray) -> FloatArray:
        """The laws one step later, given that the chain goes on. Zeros where it cannot."""
        return laws @ self._operator if self.end is None else going_on(laws @ self._operator)

    @property
    def _staying(self) -> FloatArray:
        """Each state's chance that the sequence goes on."""
        return self._pattern.by_source(self._weights)

    def _given_going_on(self) -> Any:
        return self._operator if self.end is None else self._operator / self._staying[:, None]

    @cached_property
    def _solved(self) -> list[FloatArray]:
        """The stationary law, once it is known. Finding it takes the states' names, for the messages."""
        return []

    def stationary(self, states: Names | None = None) -> FloatArray:
        if not self._solved:
            if self.end is not None and (last := np.flatnonzero(self._staying == 0).tolist()):
                name = last[0] if states is None else states.names[last[0]]
                raise ModelError(f"State {name!r} always ends the sequence, so there is no stationary law.")
            self._solved.append(stationary_law(self._given_going_on(), states))
        return self._solved[0].copy()

    def expected_durations(self) -> FloatArray:
        # Adding up the ways to leave keeps the digits that 1 - A[k, k] would lose.
        leaving = self._pattern.by_source(self._weights * (self._pattern.sources != self._pattern.targets))
        with np.errstate(divide="ignore"):
            return 1 / (leaving if self.end is None else leaving + self.end)

    def parameters(self, schedule: None) -> dict[str, Parameter]:
        parts = None if self.end is None else {"transition": np.s_[:, :-1], "end": np.s_[:, -1]}
        return {"transition": Parameter(self._rows, LAW, between_states=True, parts=parts)}

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        return self._twin(self._views_of(values["transition"]))

    def _packed(self, of_moves: FloatArray, of_ends: FloatArray | None) -> dict[str, FloatArray]:
        """Amounts in the shape of `parameters`."""
        matrix = self._pattern.dense(of_moves)
        return {"transition": matrix if of_ends is None else np.column_stack([matrix, of_ends])}

    def _follows(self, start: Start) -> bool:
        """Whether the first law depends on the matrix."""
        return start.initial is None

    def _through_start(self, start: Start, first: FloatArray) -> FloatArray:
        """For each move, the gradient of sum(first * log(the first law)), which is conditional on going on."""
        initial, sources = self.first_law(start), self._pattern.sources
        ratios = first / above_zero(initial)
        if start.before is not None:
            gains = ratios[self._pattern.targets] - (0.0 if self.end is None else first.sum())
            return start.before[sources] * gains / (start.before @ self._staying)
        matrix = self._given_going_on()
        worth = potentials(matrix, initial, ratios)
        return (initial / self._staying)[sources] * (worth[self._pattern.targets] - (matrix @ worth)[sources])

    def m_step(
        self, expectations: Expectations, start: Start, schedule: None, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        counts, is_exact = expectations.counts, not self._follows(start)
        if start.before is not None and self.end is None:
            counts, is_exact = counts + self._weights * self._through_start(start, expectations.first), True
        packed = self._packed(counts, None if self.end is None else expectations.last)
        if not (is_exact or roughly) and any(update.block(key).size for key in packed):
            return None
        return {key: update.law(key, own) for key, own in packed.items()}

    def gradient(self, expectations: Expectations, start: Start, schedule: None) -> dict[str, FloatArray]:
        of_moves = expectations.counts / above_zero(self._weights)
        if self._follows(start):
            of_moves += self._through_start(start, expectations.first)
        return self._packed(of_moves, None if self.end is None else expectations.last / above_zero(self.end))

    def started(self, counts: FloatArray, update: Update, schedule: None) -> dict[str, FloatArray]:
        return {"transition": update.law("transition", counts)}


def end_of(given: ArrayLike, states: int) -> FloatArray:
    end = shares(given, "end", [1], "one probability for each state")
    if len(end) != states:
        raise ModelError(f"end has {len(end)} entries but the model has {states} states.")
    return end
