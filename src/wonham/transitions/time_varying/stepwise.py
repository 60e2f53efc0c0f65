"""Chains with a matrix of probabilities for each row."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wonham.arrays import FloatArray, IntArray, above_zero
from wonham.data import Data
from wonham.engine.chain import Chain, Expectations, Matrices, Varying, logarithm
from wonham.engine.pattern import Pattern
from wonham.errors import DataError, ModelError
from wonham.transitions.base import Dynamics, Start
from wonham.transitions.stationary import going_on, stationary_gradient, stationary_law

_SMALLEST_NORMAL = np.finfo(np.float64).tiny


class Steps(NamedTuple):
    rows: int
    firsts: IntArray  # each sequence's first row
    drive: Any  # a kind's own: what picks each row's matrix


class Stepwise(Dynamics, abstract=True):
    """A kind says what drives it and which matrices that gives. A start from `before`, or a stationary one, follows
    from the matrix into each sequence's first row.
    """

    reads_data = True
    n_sums = 0

    def drive(self, data: Data, unused: IntArray) -> Any:
        """Check the data. The `unused` rows lead nowhere, so they may lack an input."""
        raise NotImplementedError

    def matrices(self, drive: Any, rows: IntArray) -> Matrices:
        """In the moves of the full pattern."""
        raise NotImplementedError

    def tally(self, drive: Any, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray) -> None:
        """As `Varying.tally`. It must be linear in `shares`, each a weight times the gradient with respect to it."""

    def course(self, data: Data, start: Start) -> Steps:
        rows, starts = data.n_rows, data.offsets[:-1]
        unused = starts[:0] if start.initial is None else starts[starts < rows]
        return Steps(rows, np.minimum(starts, max(0, rows - 1)), self.drive(data, unused))

    def chain(self, start: Start, course: Steps) -> Chain:
        varying = Varying(
            course.rows, partial(self.matrices, course.drive), self.n_sums, partial(self.tally, course.drive)
        )
        initial = start.initial
        if initial is None:
            initial = self._openings(start, course)[1] if course.rows else np.ones(self.n_states)
        return Chain(initial, Pattern.full(self.n_states), varying)

    def _openings(self, start: Start, course: Steps) -> tuple[FloatArray, FloatArray]:
        """The matrix into each sequence's first row, and the law there."""
        weights, index, is_log = self.matrices(course.drive, course.firsts)
        distinct, index = np.unique(index, return_inverse=True)
        matrices = Pattern.full(self.n_states).dense(np.exp(weights[distinct]) if is_log else weights[distinct])
        if start.before is not None:
            return matrices[index], (start.before @ matrices)[index]
        try:
            laws = [stationary_law(matrix) for matrix in matrices]
            for matrix, law in zip(matrices, laws, strict=True):
                if not is_log and not law.all() and (matrix != matrix[0]).any():
                    raise ModelError("It leaves some states for good, so its stationary law is no place to start.")
        except ModelError as error:
            raise DataError(f"For the matrix into a first row: {error} Give the model initial= or before=.") from None
        return matrices[index], np.array(laws)[index]

    def sums(self, expectations: Expectations, start: Start, course: Steps) -> FloatArray:
        """What `tally` has added up, and its part for a start that follows from the matrices."""
        sums = expectations.own.copy()
        if start.initial is None:
            (into, laws), firsts = self._openings(start, course), expectations.firsts.reshape(len(course.firsts), -1)
            matrices = self.matrices(course.drive, course.firsts)
            if start.before is not None:
                shares = into * start.before[:, None] * (firsts / above_zero(laws))[:, None]
            else:  # a linear system for each distinct matrix, whose first sequence then speaks for all that share it
                _, speakers, groups = np.unique(matrices.picks, return_index=True, return_inverse=True)
                shares, pooled = np.zeros(into.shape), np.zeros((len(speakers), self.n_states))
                np.add.at(pooled, groups, firsts)
                for at, first in zip(speakers, pooled, strict=True):
                    generator = going_on(into[at]) - np.eye(self.n_states)
                    shares[at] = into[at] * stationary_gradient(generator, laws[at], first / above_zero(laws[at]))
            self.tally(course.drive, course.firsts, matrices, shares.reshape(len(shares), -1), sums)
        return sums


def table_of(matrices: FloatArray) -> tuple[FloatArray, bool]:
    """A stack of matrices as the engine takes them, and whether that is as logarithms."""
    weights = np.ascontiguousarray(matrices.reshape(len(matrices), -1))
    if weights.min(initial=1.0) < _SMALLEST_NORMAL and ((weights > 0) & (weights < _SMALLEST_NORMAL)).any():
        return logarithm(weights), True
    return weights, False
