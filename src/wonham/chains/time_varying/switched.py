"""A chain whose matrix is chosen by a discrete input."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Start
from wonham.chains.description import ChainDescription
from wonham.chains.sizes import check_matrices, check_weights
from wonham.chains.time_varying.stepwise import StepSchedule, Stepwise, flatten_matrices
from wonham.common.arrays import Array, FloatArray, IntArray, above_zero, frozen
from wonham.common.names import Name, Names
from wonham.data import Data, Inputs, as_data, checked_inputs, input_positions, sorted_names
from wonham.emissions import shape_of
from wonham.engine import Expectations, Matrices
from wonham.errors import DataError, ModelError
from wonham.parameters import LAW, Parameter, Update, laws

_ACTIONS_LISTED = 3  # on an arrow of a diagram
_FEW_ACTIONS = 16  # for which one matrix product beats a scatter


class Switched(Stepwise):
    """A chain with one transition matrix for each action. Row t's input names the matrix that leads into row t.

    `chain[action]` is that action's matrix, and its path in a fit is `"transition.<action>"`.

    Parameters
    ----------
    matrices : mapping from an action to an array of shape (states, states)
        An action is text or a whole number.
    inputs : str or int, optional
        The name or number of the input that holds the actions, where the data has several.

    Notes
    -----
    To learn one, give `wonham.fit` the class or `Switched.of(inputs="action")`. It finds the actions in the data.

    Examples
    --------
    >>> chain = wh.Switched({"wait": [[0.8, 0.2], [0, 1]], "repair": [[1, 0], [0.9, 0.1]]})
    >>> model = wh.HMM(chain, wh.Poisson([1, 5]), states=["good", "worn"], initial="good")
    >>> model.viterbi(wh.Data([1, 6, 2], inputs=["wait", "wait", "repair"])).states.tolist()
    ['good', 'worn', 'good']
    >>> chain["repair"]
    array([[1. , 0. ],
           [0.9, 0.1]])
    """

    _public = ("actions",)
    is_homogeneous = True
    inputs: Inputs | None
    _actions: Names
    _stack: FloatArray  # [action, from, to]

    def __init__(
        self, matrices: Mapping[Name, ArrayLike], inputs: str | int | Sequence[str | int] | None = None
    ) -> None:
        if not isinstance(matrices, Mapping) or not matrices:
            raise ModelError(f"Switched takes a mapping from each action to its matrix, not {matrices!r:.60}.")
        for action, matrix in matrices.items():
            check_matrices(matrix, f"The matrix of {action!r}")
        check_weights(sum(math.prod(shape_of(matrix)) for matrix in matrices.values()), "The Switched chain")
        stack = [
            laws(matrix, f"the matrix of {action!r}", [2], "a square matrix") for action, matrix in matrices.items()
        ]
        for action, matrix in zip(matrices, stack, strict=True):
            if matrix.shape != (wanted := (len(stack[0]),) * 2):
                raise ModelError(f"The matrix of {action!r} has shape {matrix.shape}; it must be {wanted}.")
        table = frozen(np.array(stack))
        vars(self).update(_actions=Names(list(matrices), len(table), "action"), inputs=checked_inputs(inputs, 1))
        vars(self).update(_stack=table, n_states=table.shape[1], n_sums=table.size)

    @property
    def actions(self) -> tuple[Name, ...]:
        """The actions that have a matrix.

        Examples
        --------
        >>> wh.Switched({"wait": np.eye(2), "swap": [[0, 1], [1, 0]]}).actions
        ('wait', 'swap')
        """
        return self._actions.names

    def __getitem__(self, action: Name) -> FloatArray:
        if (position := self._actions.find(action)) is None:
            raise KeyError(action)
        return self._stack[position]

    @property
    def matrices(self) -> dict[Name, FloatArray]:
        """Each action's (states, states) matrix.

        Examples
        --------
        >>> wh.Switched({"wait": np.eye(2)}).matrices["wait"].tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return dict(zip(self.actions, self._stack, strict=True))

    def document(self) -> dict[str, Any]:
        """Save the actions and the matrices as two lists, since the keys of a file can only be text."""
        return {"kind": "switched", "actions": self.actions, "matrices": self._stack, "inputs": self.inputs}

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        if isinstance(matrices := arguments.get("matrices"), list):
            actions = Names(arguments.pop("actions", None), len(matrices), "action")
            arguments["matrices"] = dict(zip(actions.names, matrices, strict=True))
        return super().from_arguments(arguments)

    def possible_moves(self) -> FloatArray:
        return self._stack.sum(axis=0)

    def describe(self) -> ChainDescription:
        if len(self._stack) > _ACTIONS_LISTED:
            return ChainDescription.of_range(self._stack, "actions")
        title = "transition probabilities for each action"
        return ChainDescription.of_matrices(title, self._stack, actions=self.actions)

    def read_inputs(self, data: Data, unused: IntArray) -> Array:
        inputs = _actions_of(data, self.inputs)
        codes = inputs.codes(self._as_numbers if inputs.levels[0] is None else self._actions).astype(np.int32)
        if np.count_nonzero(is_missing := codes == len(self._actions)):
            codes[is_missing], is_missing[unused] = 0, False
            if is_missing.any():
                place = data.place(is_missing.argmax())
                raise DataError(f"The input at {place} is missing, so its matrix is not known.")
        return codes

    @cached_property
    def _as_numbers(self) -> Names:
        """The actions with digits read as numbers, since the keys of a table in a model file are always text."""
        names = [int(name) if isinstance(name, str) and name.isdecimal() else name for name in self.actions]
        return Names(names, len(names), "action") if len(set(names)) == len(names) else self._actions

    @cached_property
    def _table(self) -> tuple[FloatArray, bool]:
        return flatten_matrices(self._stack)

    def matrices_into(self, inputs: Array, rows: IntArray) -> Matrices:
        weights, is_log = self._table
        return Matrices(weights, inputs[rows], is_log)

    def accumulate(
        self, inputs: Array, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray
    ) -> None:
        if len(self._stack) <= _FEW_ACTIONS:
            sums += ((matrices.picks == np.arange(len(self._stack))[:, None]).astype(np.float64) @ shares).ravel()
            return
        places = matrices.picks.astype(np.int64)[:, None] * shares.shape[1] + np.arange(shares.shape[1])
        sums += np.bincount(places.ravel(), shares.ravel(), len(sums))

    @classmethod
    def initialise(cls, data: Data, states: int, inputs: Any = None) -> "Switched":
        column = _actions_of(data, checked_inputs(inputs, 1))
        actions = sorted_names(column.values[:, 0], column.levels[0])
        return cls(dict.fromkeys(actions, np.full((states, states), 1 / states)), inputs)

    def _paths(self) -> list[str]:
        return [f"transition.{action}" for action in self.actions]

    def parameters(self, schedule: StepSchedule) -> dict[str, Parameter]:
        return {
            path: Parameter(matrix, LAW, between_states=True)
            for path, matrix in zip(self._paths(), self._stack, strict=True)
        }

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        return self._twin({"_stack": np.array([values[path] for path in self._paths()])})

    def _counts(self, expectations: Expectations, start: Start, schedule: StepSchedule) -> dict[str, FloatArray]:
        counts = self.sums(expectations, start, schedule).reshape(self._stack.shape)
        return dict(zip(self._paths(), counts, strict=True))

    def has_additive_statistics(self, start: Start) -> bool:
        return start.initial is not None  # any other start follows from each sequence's first action

    def m_step(
        self, expectations: Expectations, start: Start, schedule: StepSchedule, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        if start.initial is None and start.before is None:
            if not roughly:
                return None
            start = Start(expectations.first)
        return {path: update.law(path, counts) for path, counts in self._counts(expectations, start, schedule).items()}

    def gradient(self, expectations: Expectations, start: Start, schedule: StepSchedule) -> dict[str, FloatArray]:
        counts = self._counts(expectations, start, schedule)
        return {path: counts[path] / above_zero(matrix) for path, matrix in zip(counts, self._stack, strict=True)}

    def started(self, counts: FloatArray, update: Update, schedule: StepSchedule) -> dict[str, FloatArray]:
        return {path: update.law(path, counts) for path in self._paths()}


def _actions_of(data: Data, names: Inputs | None) -> Data:
    """Return the column of actions as data in its own right, whose messages point at the same rows."""
    if data.inputs is None:
        raise DataError("A Switched chain needs each row's action: give inputs= (--input).")
    values, columns = data.inputs, data.input_columns
    if names:
        (position,) = input_positions(data, names, 1, "Switched")
        values, columns = values if values.ndim == 1 else values[:, position], columns and (columns[position],)
    inputs = as_data(values)
    if len(inputs.levels) > 1:
        raise DataError(f"A Switched chain takes one input a row, not {len(inputs.levels)}. Pick it with inputs=.")
    return data.replaced(values=inputs.values, levels=inputs.levels, columns=columns)
