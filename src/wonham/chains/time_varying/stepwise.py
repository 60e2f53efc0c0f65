"""Chains with a matrix of probabilities for each row."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wonham.chains.base import Dynamics, Start
from wonham.chains.stationary import going_on, stationary_gradient, stationary_law
from wonham.common.arrays import FloatArray, IntArray, above_zero
from wonham.data import Data
from wonham.engine import Chain, Expectations, Matrices, Pattern, Varying, logarithm
from wonham.errors import DataError, ModelError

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

    def accumulate(self, drive: Any, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray) -> None:
        """As `Varying.accumulate`. It must be linear in `shares`: each weight times the gradient in it."""

    def prepare(self, data: Data, start: Start) -> Steps:
        rows, starts = data.n_rows, data.offsets[:-1]
        unused = starts[:0] if start.initial is None else starts[starts < rows]
        return Steps(rows, np.minimum(starts, max(0, rows - 1)), self.drive(data, unused))

    def build(self, start: Start, schedule: Steps) -> Chain:
        varying = Varying(
            schedule.rows, partial(self.matrices, schedule.drive), self.n_sums, partial(self.accumulate, schedule.drive)
        )
        initial = start.initial
        if initial is None:
            initial = self._openings(start, schedule)[1] if schedule.rows else np.ones(self.n_states)
        return Chain(initial, Pattern.full(self.n_states), varying)

    def _openings(self, start: Start, schedule: Steps) -> tuple[FloatArray, FloatArray]:
        """The matrix into each sequence's first row, and the law there."""
        weights, index, is_log = self.matrices(schedule.drive, schedule.firsts)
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

    def sums(self, expectations: Expectations, start: Start, schedule: Steps) -> FloatArray:
        """What `accumulate` has added up, and its part for a start that follows from the matrices."""
        sums = expectations.own.copy()
        if start.initial is None:
            (into, laws), firsts = (
                self._openings(start, schedule),
                expectations.firsts.reshape(len(schedule.firsts), -1),
            )
            matrices = self.matrices(schedule.drive, schedule.firsts)
            if start.before is not None:
                shares = into * start.before[:, None] * (firsts / above_zero(laws))[:, None]
            else:  # a linear system for each distinct matrix, whose first sequence then speaks for all that share it
                _, speakers, groups = np.unique(matrices.picks, return_index=True, return_inverse=True)
                shares, pooled = np.zeros(into.shape), np.zeros((len(speakers), self.n_states))
                np.add.at(pooled, groups, firsts)
                for at, first in zip(speakers, pooled, strict=True):
                    generator = going_on(into[at]) - np.eye(self.n_states)
                    shares[at] = into[at] * stationary_gradient(generator, laws[at], first / above_zero(laws[at]))
            self.accumulate(schedule.drive, schedule.firsts, matrices, shares.reshape(len(shares), -1), sums)
        return sums


def table_of(matrices: FloatArray) -> tuple[FloatArray, bool]:
    """A stack of matrices as the engine takes them, and whether that is as logarithms."""
    weights = np.ascontiguousarray(matrices.reshape(len(matrices), -1))
    if weights.min(initial=1.0) < _SMALLEST_NORMAL and ((weights > 0) & (weights < _SMALLEST_NORMAL)).any():
        return logarithm(weights), True
    return weights, False
