"""A matrix given for each row."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Start
from wonham.chains.description import ChainDescription
from wonham.chains.sizes import check_matrices
from wonham.chains.time_varying.stepwise import Stepwise, table_of
from wonham.common.arrays import FloatArray, IntArray
from wonham.common.names import Names
from wonham.data import Data
from wonham.engine import Expectations, Matrices
from wonham.errors import DataError, ModelError
from wonham.parameters import Update, laws


class PerStep(Stepwise, abstract=True):
    """Matrix t leads into row t, so matrix 0 is used only with `before=`."""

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

    def first_law(self, start: Start, states: Names) -> FloatArray:
        if start.before is not None:
            return start.before @ self.transition[0]
        return self.stationary(states) if start.initial is None else start.initial

    def describe(self) -> ChainDescription:
        return ChainDescription.of_range(self.transition, "steps")

    def drive(self, data: Data, unused: IntArray) -> IntArray | int:
        """The matrix of each row, or of the first."""
        count, is_part = len(self.transition), data.earlier is not None
        # Sequences taken out of the data keep the matrices of their rows, unless the model is for them alone.
        if not is_part and data.origin.rows is not None and np.max(data.origin.rows, initial=0) < count:
            own = np.asarray(data.origin.rows, np.int64)
            return own if data.order is None else own[data.order]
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
        return table_of(self.transition)

    def matrices(self, drive: IntArray | int, rows: IntArray) -> Matrices:
        weights, is_log = self._table
        return Matrices(weights, rows + drive if isinstance(drive, int) else drive[rows], is_log)

    def m_step(
        self, expectations: Expectations, start: Start, schedule: Any, update: Update, roughly: bool
    ) -> dict[str, FloatArray]:
        return {}

    def finished(self) -> "PerStep":
        return self
