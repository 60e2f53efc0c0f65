"""A chain with one dense matrix for every step."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import KINDS, Dynamics, Start
from wonham.chains.description import ChainDescription
from wonham.chains.stationary import normalise_rows, potentials, stationary_distribution, stationary_m_step
from wonham.common.arrays import Array, FloatArray, above_zero, frozen
from wonham.common.names import Names
from wonham.data import Data
from wonham.engine import Chain, Expectations, Pattern
from wonham.errors import ModelError
from wonham.formulas import Formulas
from wonham.parameters import LAW, ROUNDING, Parameter, Update, Values, normalised, shares

_AT_ONCE = 2**16  # numbers
_MOST_SCORED = 256  # entries of the dense matrix for each move, up to which a stationary start's M-step may use it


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
            rows, name = np.column_stack([rows, checked_end(end, len(rows))]), f"{name}, with its end probability,"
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

    @property
    def moves(self) -> tuple[Pattern, FloatArray]:
        """The possible moves, and the probability of each."""
        return self._pattern, self._weights

    def with_weights(self, weights: FloatArray) -> Self:
        """Return the chain with other probabilities for its moves. Nothing is checked."""
        return self.with_parameters(self._packed(weights, self.end))

    def with_end(self, end: ArrayLike) -> Fixed:
        end = checked_end(end, self.n_states)
        return type(self)(self.matrix * (1 - end)[:, None], end)

    def document(self) -> FloatArray:
        return self.matrix

    def initial_probabilities(self, start: Start, states: Names | None = None) -> FloatArray:
        if start.initial is not None:
            return start.initial
        return self.stationary(states) if start.before is None else self._advance(start.before)

    def build(self, start: Start, schedule: None) -> Chain:
        return Chain(self.initial_probabilities(start), self._pattern, self._weights, self.end)

    def possible_moves(self) -> Any:
        return self._operator

    def describe(self) -> ChainDescription:
        return ChainDescription.of_matrices("transition probabilities", self.matrix[None])

    def _advance(self, probabilities: FloatArray) -> FloatArray:
        """Move state probabilities one step on, given that the sequence goes on. They are zeros where it cannot."""
        moved = probabilities @ self._operator
        return moved if self.end is None else normalise_rows(moved)

    def predict(self, filtered: FloatArray, data: Data, start: Start) -> FloatArray:
        predicted, step = np.empty_like(filtered), max(1, _AT_ONCE // self.n_states)
        for first in range(0, len(filtered), step):
            predicted[first + 1 : first + step + 1] = self._advance(filtered[:-1][first : first + step])
        return predicted

    @property
    def _continuing(self) -> FloatArray:
        """Each state's probability that the sequence goes on."""
        return self._pattern.by_source(self._weights)

    def _continuing_matrix(self) -> Any:
        """Return the transition matrix given that the sequence goes on."""
        return self._operator if self.end is None else self._operator / self._continuing[:, None]

    @cached_property
    def _solved(self) -> list[FloatArray]:
        """A cache for the stationary distribution, since finding it takes the states' names for the messages."""
        return []

    def stationary(self, states: Names | None = None) -> FloatArray:
        if not self._solved:
            if self.end is not None and (last := np.flatnonzero(self._continuing == 0).tolist()):
                name = last[0] if states is None else states.names[last[0]]
                raise ModelError(f"State {name!r} always ends the sequence, so there is no stationary distribution.")
            self._solved.append(stationary_distribution(self._continuing_matrix(), states))
        return self._solved[0].copy()

    def expected_durations(self) -> FloatArray:
        # Adding up the ways to leave keeps the digits that 1 - A[k, k] would lose.
        leaving = self._pattern.by_source(self._weights * (self._pattern.sources != self._pattern.targets))
        with np.errstate(divide="ignore"):
            return 1 / (leaving if self.end is None else leaving + self.end)

    def with_formulas(self, formulas: Formulas) -> Dynamics:
        if self.end is not None or self.has_own_start:
            kind = "chain with end probabilities" if self.end is not None else f"{type(self).__name__} chain"
            raise ModelError(f"The moves of a {kind} cannot have formulas.")
        return KINDS["logit"].of_chain(self, formulas)  # type: ignore[attr-defined]

    def parameters(self, schedule: None) -> dict[str, Parameter]:
        parts = None if self.end is None else {"transition": np.s_[:, :-1], "end": np.s_[:, -1]}
        return {"transition": Parameter(self._rows, LAW, between_states=True, parts=parts)}

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        return self._twin(self._views_of(values["transition"]))

    def _packed(self, of_moves: FloatArray, of_ends: FloatArray | None) -> dict[str, FloatArray]:
        """Arrange amounts for the moves and the ends in the shape of `parameters`."""
        matrix = self._pattern.dense(of_moves)
        return {"transition": matrix if of_ends is None else np.column_stack([matrix, of_ends])}

    def _unpacked(self, values: Mapping[str, Array]) -> tuple[FloatArray, FloatArray | None]:
        """Undo `_packed`."""
        rows = values["transition"]
        return self._pattern.weights(rows[:, : self.n_states]), None if self.end is None else rows[:, -1]

    def _start_follows(self, start: Start) -> bool:
        """Say whether the probabilities at the first row depend on the matrix."""
        return start.initial is None

    def _start_gradient(self, start: Start, first: FloatArray) -> FloatArray:
        """Return the gradient of `first @ log(the probabilities at the first row)` in each move's weight."""
        initial, sources = self.initial_probabilities(start), self._pattern.sources
        ratios = first / above_zero(initial)
        if start.before is not None:
            gains = ratios[self._pattern.targets] - (0.0 if self.end is None else first.sum())
            return start.before[sources] * gains / (start.before @ self._continuing)
        matrix = self._continuing_matrix()
        worth = potentials(matrix, initial, ratios)
        return (initial / self._continuing)[sources] * (worth[self._pattern.targets] - (matrix @ worth)[sources])

    def m_step(
        self, expectations: Expectations, start: Start, schedule: None, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        counts, is_exact = expectations.counts, not self._start_follows(start)
        if start.before is not None and self.end is None:
            counts, is_exact = counts + self._weights * self._start_gradient(start, expectations.first), True
        packed = self._packed(counts, None if self.end is None else expectations.last)
        if is_exact or roughly or not any(update.block(key).size for key in packed):
            return {key: update.law(key, amounts) for key, amounts in packed.items()}
        return None if start.before is not None else self._stationary_m_step(packed, expectations.first, update)

    def _stationary_m_step(self, packed: Values, first: FloatArray, update: Update) -> Values | None:
        """Take the M-step with a stationary start, which couples the rows but needs no pass over the data.

        Ties, a very large sparse chain, and held moves beside end probabilities are left to the gradient.
        """
        blocks, pattern = {key: update.block(key) for key in packed}, self._pattern
        if any(block.is_shared for block in blocks.values()) or self.n_states**2 > _MOST_SCORED * pattern.moves:
            return None
        for key, block in blocks.items():
            packed[key] = packed[key] if block.pseudocounts is None else packed[key] + block.pseudocounts
        counts, ends = self._unpacked(packed)
        free, weights = self._unpacked({key: block.free for key, block in blocks.items()})[0], self._weights
        if ends is not None:
            if weights[free == 0].any():
                return None
            weights = weights / self._continuing[pattern.sources]
        matrix = stationary_m_step(
            pattern.dense(weights), self.stationary(), pattern.dense(counts), first, pattern.dense(free)
        )
        # How often a state goes on is not in the start's term, and a row without counts has no end to weigh against.
        weights, going_on = pattern.weights(matrix), pattern.by_source(counts)
        if ends is not None:
            is_seen = going_on + ends > 1e-12
            weights = weights * np.where(is_seen, going_on, self._continuing)[pattern.sources]
            ends = np.where(is_seen, ends, self.end)  # type: ignore[arg-type]
        rows = self._packed(weights, ends)
        return {key: block.normalised(rows[key], block.totals(rows[key])) for key, block in blocks.items()}

    def gradient(self, expectations: Expectations, start: Start, schedule: None) -> dict[str, FloatArray]:
        of_moves = expectations.counts / above_zero(self._weights)
        if self._start_follows(start):
            of_moves += self._start_gradient(start, expectations.first)
        return self._packed(of_moves, None if self.end is None else expectations.last / above_zero(self.end))

    def started(self, counts: FloatArray, update: Update, schedule: None) -> dict[str, FloatArray]:
        ends = None if self.end is None else self.end * counts.sum(axis=1)
        packed = self._packed(self._pattern.weights(counts), ends)
        return {key: update.law(key, amounts) for key, amounts in packed.items()}


def checked_end(end: ArrayLike, states: int) -> FloatArray:
    end = shares(end, "end", [1], "one probability for each state")
    if len(end) != states:
        raise ModelError(f"end has {len(end)} entries but the model has {states} states.")
    if end.max() > 1 + ROUNDING:
        raise ModelError(f"end[{end.argmax()}] is {end.max():.12g}; it must be a probability from 0 to 1.")
    return frozen(np.minimum(end, 1.0))
