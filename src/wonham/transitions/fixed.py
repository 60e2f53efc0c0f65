"""One matrix for every step."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.arrays import FloatArray
from wonham.constraints import Update
from wonham.domains import LAW, Parameter
from wonham.engine.chain import Chain, Expectations
from wonham.engine.pattern import Pattern
from wonham.errors import ModelError
from wonham.names import Names
from wonham.parameters import normalised, shares
from wonham.transitions.base import Dynamics, Start
from wonham.transitions.stationary import going_on, start_gradient, stationary_law


class Fixed(Dynamics, abstract=True):
    matrix: FloatArray
    end: FloatArray | None
    _pattern: Pattern
    _rows: FloatArray  # the matrix, with the end probabilities as one more column

    def __init__(self, matrix: ArrayLike, end: ArrayLike | None = None) -> None:
        rows, name = shares(matrix, "transition", [2], "a square matrix"), "the transition matrix"
        if rows.shape[1] != len(rows):
            raise ModelError(f"transition must be a square matrix, but its shape is {rows.shape}.")
        if end is not None:
            ending = shares(end, "end", [1], "one probability for each state")
            if len(ending) != len(rows):
                raise ModelError(f"end has {len(ending)} entries but the model has {len(rows)} states.")
            rows, name = np.column_stack([rows, ending]), f"{name}, with its end probability,"
        rows = normalised(rows, name)
        self._hold(rows, Pattern.of(rows[:, : len(rows)]))

    def _hold(self, rows: FloatArray, pattern: Pattern) -> Self:
        states = len(rows)
        end = rows[:, states] if rows.shape[1] > states else None
        vars(self).update(_rows=rows, _pattern=pattern, n_states=states, matrix=rows[:, :states], end=end)
        return self

    @property
    def public(self) -> FloatArray:
        return self.matrix

    def document(self) -> FloatArray:
        return self.matrix

    def first_law(self, start: Start, states: Names | None = None) -> FloatArray:
        if start.initial is not None:
            return start.initial
        return (
            self.stationary(states or Names(None, self.n_states, "state"))
            if start.before is None
            else self.advance(start.before)
        )

    def chain(self, start: Start, course: None) -> Chain:
        return Chain(self.first_law(start), self._pattern, self._pattern.weights(self.matrix), self.end)

    def advance(self, laws: FloatArray) -> FloatArray:
        """The laws one step later, given that the chain goes on. Zeros where it cannot."""
        return laws @ self.matrix if self.end is None else going_on(laws @ self.matrix)

    def stationary(self, states: Names) -> FloatArray:
        if not (moves := self.matrix.any(axis=1)).all():
            raise ModelError(
                f"State {states.names[moves.argmin()]!r} always ends the sequence, so there is no stationary law."
            )
        return stationary_law(going_on(self.matrix), states)

    def expected_durations(self) -> FloatArray:
        # Adding up the ways to leave keeps the digits that 1 - A[k, k] would lose.
        leaving = np.where(np.eye(self.n_states, dtype=bool), 0.0, self.matrix).sum(axis=1)
        with np.errstate(divide="ignore"):
            return 1 / (leaving if self.end is None else leaving + self.end)

    def parameters(self, course: None) -> dict[str, Parameter]:
        parts = None if self.end is None else {"transition": np.s_[:, :-1], "end": np.s_[:, -1]}
        return {"transition": Parameter(self._rows, LAW, between_states=True, parts=parts)}

    def replaced(self, values: Mapping[str, FloatArray]) -> Self:
        return object.__new__(type(self))._hold(values["transition"], self._pattern)

    def _counts(self, expectations: Expectations) -> FloatArray:
        counts = self._pattern.dense(expectations.counts)
        return counts if self.end is None else np.column_stack([counts, expectations.last])

    def maximised(
        self, expectations: Expectations, start: Start, course: None, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        counts = self._counts(expectations)
        if start.before is not None and self.end is None:
            counts = counts + self.matrix * start_gradient(
                self.matrix, start.before, self.first_law(start), expectations.first
            )
        elif start.initial is None and not roughly and update.block("transition").size:
            return None
        return {"transition": update.law("transition", counts)}

    def gradient(self, expectations: Expectations, start: Start, course: None) -> dict[str, FloatArray]:
        gradient = self._counts(expectations) / np.maximum(self._rows, 1e-300)
        if start.initial is None:
            through_start = start_gradient(self.matrix, start.before, self.first_law(start), expectations.first)
            if self.end is not None:  # the start is conditional on the chain's going on
                staying = self.matrix.sum(axis=1, keepdims=True)
                if start.before is None:
                    through_start = (
                        through_start - (through_start * going_on(self.matrix)).sum(axis=1, keepdims=True)
                    ) / staying
                else:
                    through_start = (through_start - start.before[:, None] * expectations.first.sum()) / (
                        start.before @ staying
                    )
            gradient[:, : self.n_states] += through_start
        return {"transition": gradient}

    def started(self, counts: FloatArray, update: Update, course: None) -> dict[str, FloatArray]:
        return {"transition": update.law("transition", counts)}
