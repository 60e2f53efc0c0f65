"""Chains with a transition matrix for each row, and the simplest of them, whose matrices are listed."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Dynamics, NoStationaryStart, Start
from wonham.chains.description import ChainDescription
from wonham.chains.fixed import Fixed
from wonham.chains.sizes import check_matrices
from wonham.chains.stationary import normalise_rows, stationary_distribution, stationary_gradient
from wonham.common.arrays import FloatArray, IntArray, above_zero
from wonham.common.names import Names
from wonham.data import Data
from wonham.engine import Chain, Expectations, Matrices, MatrixTable, Pattern, Varying, logarithm, one_matrix
from wonham.errors import DataError, ModelError
from wonham.parameters import Update, laws

_SMALLEST_NORMAL = np.finfo(np.float64).tiny


class StepSchedule(NamedTuple):
    """The schedule of a `Stepwise` chain."""

    rows: int
    firsts: IntArray  # each sequence's first row
    inputs: Any  # what `read_inputs` returned


class Stepwise(Dynamics, abstract=True):
    """A chain whose matrix changes from row to row. A kind writes `read_inputs` and `matrices_into`.

    To be fitted it also writes `accumulate`. A start from `before`, or a stationary one, follows from the matrix into
    each sequence's first row.
    """

    reads_data = True
    n_sums = 0  # how many numbers `accumulate` adds up

    def read_inputs(self, data: Data, unused: IntArray) -> Any:
        """Check the data and return what chooses each row's matrix. The `unused` rows may lack their inputs."""
        raise NotImplementedError

    def matrices_into(self, inputs: Any, rows: IntArray) -> Matrices:
        """Return the flattened matrices into these rows."""
        raise NotImplementedError

    def accumulate(self, inputs: Any, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray) -> None:
        """Add the rows' statistics to `sums`. They must be linear in `shares`: each weight times the gradient in it."""

    def prepare(self, data: Data, start: Start) -> StepSchedule:
        rows, starts = data.n_rows, data.offsets[:-1]
        unused = starts[:0] if start.initial is None else starts[starts < rows]
        return StepSchedule(rows, np.minimum(starts, max(0, rows - 1)), self.read_inputs(data, unused))

    def build(self, start: Start, schedule: StepSchedule) -> Chain:
        varying = Varying(
            schedule.rows,
            partial(self.matrices_into, schedule.inputs),
            self.n_sums,
            partial(self.accumulate, schedule.inputs),
        )
        initial = start.initial
        if initial is None:
            initial = self._initials(start, schedule) if schedule.rows else np.ones(self.n_states)
        return Chain(initial, self._pattern, varying)

    @property
    def _pattern(self) -> Pattern:
        """The moves that any of the matrices may have."""
        return Pattern.full(self.n_states)

    def _initials(self, start: Start, schedule: StepSchedule) -> FloatArray:
        """Return the state probabilities at each sequence's first row."""
        return self._first_rows(start, schedule)[1]

    def _first_rows(self, start: Start, schedule: StepSchedule) -> tuple[FloatArray, FloatArray]:
        """Return the matrix into each sequence's first row, and the state probabilities there."""
        weights, picks, is_log = self.matrices_into(schedule.inputs, schedule.firsts)
        distinct, picks = np.unique(picks, return_inverse=True)
        matrices = self._pattern.dense(np.exp(weights[distinct]) if is_log else weights[distinct])
        if start.before is not None:
            return matrices[picks], (start.before @ matrices)[picks]
        return matrices[picks], np.array([stationary_start(matrix, is_log) for matrix in matrices])[picks]

    def at_inputs(self, row: Data, start: Start) -> tuple[Dynamics, Start]:
        if self.is_per_step:
            return self, start
        weights, (pick,), is_log = self.matrices_into(
            self.read_inputs(row, np.zeros(0, np.int64)), np.zeros(1, np.int64)
        )
        return Fixed(self._pattern.dense(np.exp(weights[pick]) if is_log else weights[pick])), start

    def sums(self, expectations: Expectations, start: Start, schedule: StepSchedule) -> FloatArray:
        """Return what `accumulate` has added up, with its part for a start that follows from the matrices."""
        sums = expectations.varying_sums.copy()
        if start.initial is not None:
            return sums
        into, initials = self._first_rows(start, schedule)
        firsts = expectations.firsts.reshape(len(schedule.firsts), -1)
        matrices = self.matrices_into(schedule.inputs, schedule.firsts)
        if start.before is not None:
            shares = into * start.before[:, None] * (firsts / above_zero(initials))[:, None]
        else:  # sequences that share a matrix need one linear system, and the first of them takes their whole share
            _, leaders, groups = np.unique(matrices.picks, return_index=True, return_inverse=True)
            shares, pooled = np.zeros(into.shape), np.zeros((len(leaders), self.n_states))
            np.add.at(pooled, groups, firsts)
            for at, first in zip(leaders, pooled, strict=True):
                generator = normalise_rows(into[at]) - np.eye(self.n_states)
                shares[at] = into[at] * stationary_gradient(generator, initials[at], first / above_zero(initials[at]))
        self.accumulate(schedule.inputs, schedule.firsts, matrices, shares.reshape(len(shares), -1), sums)
        return sums


class PerStep(Stepwise, abstract=True):
    """A (rows, states, states) array. Matrix t leads into row t, so matrix 0 is used only with `before=`."""

    is_per_step = True
    transition: FloatArray
    is_symmetric = False

    def __init__(self, transition: ArrayLike) -> None:
        check_matrices(transition, "transition")
        stack = laws(transition, "transition", [3], "a square matrix for each row")
        if stack.shape[1] != stack.shape[2]:
            raise ModelError(f"transition must be a square matrix for each row, but its shape is {stack.shape}.")
        vars(self).update(transition=stack, n_states=stack.shape[1])

    @property
    def public(self) -> FloatArray:
        return self.transition

    def document(self) -> Any:
        return self.transition

    def initial_probabilities(self, start: Start, states: Names) -> FloatArray:
        if start.before is not None:
            return start.before @ self.transition[0]
        return self.stationary(states) if start.initial is None else start.initial

    def describe(self) -> ChainDescription:
        return ChainDescription.of_range(self.transition, "steps")

    def read_inputs(self, data: Data, unused: IntArray) -> IntArray | int:
        """Return the number of each row's matrix, or of the first row's if the rest follow in order."""
        count, is_part = len(self.transition), data.earlier is not None
        # Sequences taken out of the data keep the matrices of their rows, unless the model is for them alone.
        if not is_part and data.origin.rows is not None and np.max(data.origin.rows, initial=0) < count:
            picks = np.asarray(data.origin.rows, np.int64)
            return picks if data.order is None else picks[data.order]
        first = int(data.earlier[0]) if data.earlier is not None else 0
        rows = first + data.n_rows if data.order is None else int(data.order.max(initial=-1)) + 1
        if rows > count or (rows < count and not is_part):
            raise DataError(
                f"There are {count} transition matrices for {rows} rows, counting any to forecast. "
                "Give one for each row: matrix t leads into row t, and matrix 0 is used only with before=."
            )
        return first if data.order is None else data.order

    @cached_property
    def _table(self) -> tuple[FloatArray, bool]:
        return flatten_matrices(self.transition)

    def matrices_into(self, inputs: IntArray | int, rows: IntArray) -> Matrices:
        weights, is_log = self._table
        return Matrices(weights, rows + inputs if isinstance(inputs, int) else inputs[rows], is_log)

    def listed_matrix(self, row: int) -> MatrixTable | None:
        weights, is_log = self._table
        return one_matrix(weights[row], is_log) if row < len(weights) else None

    def m_step(
        self, expectations: Expectations, start: Start, schedule: Any, update: Update, roughly: bool
    ) -> dict[str, FloatArray]:
        return {}

    def finished(self) -> PerStep:
        return self


def stationary_start(matrix: Any, is_log: bool = False) -> FloatArray:
    """Return the stationary distribution of the dense or sparse matrix into a first row, if it is a place to start."""
    try:
        initial = stationary_distribution(matrix)
        if not is_log and not initial.all() and (matrix[1:] != matrix[:-1]).sum():
            raise ModelError("It leaves some states for good, so a stationary start makes no sense.")
    except ModelError as error:
        raise NoStationaryStart(
            f"For the matrix into a first row: {error} Give the model initial= or before=."
        ) from None
    return initial


def flatten_matrices(matrices: FloatArray) -> tuple[FloatArray, bool]:
    """Flatten a stack of matrices for the engine, as logarithms if an entry is subnormal, and say which."""
    weights = np.ascontiguousarray(matrices.reshape(len(matrices), -1))
    if weights.min(initial=1.0) < _SMALLEST_NORMAL and ((weights > 0) & (weights < _SMALLEST_NORMAL)).any():
        return logarithm(weights), True
    return weights, False
