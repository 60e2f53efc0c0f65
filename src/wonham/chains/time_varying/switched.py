"""A chain whose matrix is chosen by a discrete input."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy from scipy.sparse import csr_array

from wonham.chains.base import Start
from wonham.chains.description import ChainDescription
from wonham.chains.fixed import Fixed
from wonham.chains.sizes import check_matrices, check_weights
from wonham.chains.sparse.dynamics import Sparse, is_sparse
from wonham.chains.time_varying.stepwise import StepSchedule, Stepwise, flatten_matrices, stationary_start
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.names import Name, Names
from wonham.data import Data, Inputs, as_data, checked_inputs, input_positions, sorted_names
from wonham.emissions import shape_of
from wonham.engine import Expectations, Matrices, Pattern
from wonham.errors import DataError, ModelError
from wonham.parameters import Parameter, Update, Values, as_shown, laws

_ACTIONS_LISTED = 3  # on an arrow of a diagram
_FEW_ACTIONS = 16  # for which one matrix product beats a scatter


class Switched(Stepwise):
    """A chain with one transition matrix for each action. Row t's input names the matrix that leads into row t.

    `chain[action]` is that action's matrix, and its path in a fit is `"transition.<action>"`.

    Parameters
    ----------
    matrices : mapping from an action to an array of shape (states, states)
        An action is text or a whole number. If any matrix is a SciPy sparse one or a banded chain, all are held sparse.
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
    _form: Fixed  # a chain with every move that some action has
    _weights: FloatArray  # [action, move]

    def __init__(self, matrices: Mapping[Name, Any], inputs: str | int | Sequence[str | int] | None = None) -> None:
        if not isinstance(matrices, Mapping) or not matrices:
            raise ModelError(f"Switched takes a mapping from each action to its matrix, not {matrices!r:.60}.")
        has_sparse = any(is_sparse(matrix) or isinstance(matrix, Sparse) for matrix in matrices.values())
        form, weights = (_sparse_moves if has_sparse else _dense_moves)(matrices)
        vars(self).update(_actions=Names(list(matrices), len(weights), "action"), inputs=checked_inputs(inputs, 1))
        vars(self).update(_form=form, _weights=frozen(weights), n_states=form.n_states, n_sums=weights.size)
        vars(self).update(is_symmetric=form.is_symmetric)

    @property
    def _pattern(self) -> Pattern:
        return self._form.moves[0]

    @cached_property
    def _chains(self) -> list[Fixed]:
        """Each action's matrix as a chain of its own, which knows how to fit it."""
        return [self._form.with_weights(weights) for weights in self._weights]

    @property
    def actions(self) -> tuple[Name, ...]:
        """The actions that have a matrix.

        Examples
        --------
        >>> wh.Switched({"wait": np.eye(2), "swap": [[0, 1], [1, 0]]}).actions
        ('wait', 'swap')
        """
        return self._actions.names

    def __getitem__(self, action: Name) -> Any:
        if (position := self._actions.find(action)) is None:
            raise KeyError(action)
        return self.as_matrix(self._pattern, self._weights[position])

    def as_matrix(self, pattern: Pattern, amounts: FloatArray) -> Any:
        return self._form.as_matrix(pattern, amounts)

    @property
    def matrices(self) -> dict[Name, Any]:
        """Each action's (states, states) matrix.

        Examples
        --------
        >>> wh.Switched({"wait": np.eye(2)}).matrices["wait"].tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return {action: self[action] for action in self.actions}

    def arguments(self) -> dict[str, Any]:
        matrices = [chain.arguments()["matrix"] for chain in self._chains]
        return {"matrices": dict(zip(self.actions, matrices, strict=True)), "inputs": self.inputs}

    def document(self) -> dict[str, Any]:
        """Save the actions and the matrices as two lists, since the keys of a file can only be text."""
        matrices = [chain.document() for chain in self._chains]
        return {"kind": "switched", "actions": self.actions, "matrices": matrices, "inputs": self.inputs}

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        if isinstance(matrices := arguments.get("matrices"), list):
            actions = Names(arguments.pop("actions", None), len(matrices), "action")
            matrices = dict(zip(actions.names, matrices, strict=True))
        if isinstance(matrices, dict):
            arguments["matrices"] = {
                action: Sparse.from_document(matrix) if isinstance(matrix, dict) else matrix
                for action, matrix in matrices.items()
            }
        return super().from_arguments(arguments)

    def possible_moves(self) -> Any:
        return self._form.with_weights(self._weights.sum(axis=0)).possible_moves()

    def describe(self) -> ChainDescription:
        title, weights, actions = "transition probabilities for each action", self._weights, self.actions
        if is_range := len(weights) > _ACTIONS_LISTED:
            title = f"transition probabilities over {len(weights):,} actions"
            weights = np.array([weights.min(axis=0), weights.max(axis=0)])
        pattern, kept = self._pattern, ((weights := as_shown(weights)) > 0).any(axis=0)
        return ChainDescription(
            title, pattern.sources[kept], pattern.targets[kept], weights[:, kept].T, None if is_range else actions
        )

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
        return flatten_matrices(self._weights)

    def _initials(self, start: Start, schedule: StepSchedule) -> FloatArray:
        actions, picks = np.unique(schedule.inputs[schedule.firsts], return_inverse=True)
        matrices = [self._chains[action].possible_moves() for action in actions]
        initials = [stationary_start(one) if start.before is None else start.before @ one for one in matrices]
        return np.array(initials)[picks]

    def matrices_into(self, inputs: Array, rows: IntArray) -> Matrices:
        weights, is_log = self._table
        return Matrices(weights, inputs[rows], is_log)

    def accumulate(
        self, inputs: Array, rows: IntArray, matrices: Matrices, shares: FloatArray, sums: FloatArray
    ) -> None:
        if len(self._weights) <= _FEW_ACTIONS:
            sums += ((matrices.picks == np.arange(len(self._weights))[:, None]).astype(np.float64) @ shares).ravel()
            return
        places = matrices.picks.astype(np.int64)[:, None] * shares.shape[1] + np.arange(shares.shape[1])
        sums += np.bincount(places.ravel(), shares.ravel(), len(sums))

    @classmethod
    def initialise(cls, data: Data, states: int, inputs: Any = None) -> Switched:
        column = _actions_of(data, checked_inputs(inputs, 1))
        actions = sorted_names(column.values[:, 0], column.levels[0])
        return cls(dict.fromkeys(actions, np.full((states, states), 1 / states)), inputs)

    # Learning. Each action's chain fits its own matrix, under paths that have the action's name put in.

    @cached_property
    def _paths(self) -> list[dict[str, str]]:
        """For each action, the path in its own chain of each of its parameters."""
        paths = self._form.parameters(None)
        return [{own.replace("transition", f"transition.{action}"): own for own in paths} for action in self.actions]

    def parameters(self, schedule: StepSchedule) -> dict[str, Parameter]:
        return self._joined(chain.parameters(None) for chain in self._chains)

    def _joined(self, parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
        return {path: part[own] for part, paths in zip(parts, self._paths, strict=True) for path, own in paths.items()}

    def _split(self, by_path: Mapping[str, Any]) -> list[dict[str, Any]]:
        return [{own: by_path[path] for path, own in paths.items()} for paths in self._paths]

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        chains = [self._form.with_parameters(part) for part in self._split(values)]
        weights = np.array([chain.moves[1] for chain in chains])
        return self._twin({"_weights": weights, "_chains": chains, "_paths": self._paths})

    def _updates(self, update: Update) -> Iterator[Update]:
        for chain, paths in zip(self._chains, self._paths, strict=True):
            current = {own: parameter.values for own, parameter in chain.parameters(None).items()}
            yield Update({own: update.block(path) for path, own in paths.items()}, current)

    def _by_action(
        self, expectations: Expectations, start: Start, schedule: StepSchedule
    ) -> Iterator[tuple[Fixed, Expectations, Start]]:
        """Yield each action's chain, with the moves that it made and the sequences that it began."""
        counts = expectations.varying_sums.reshape(self._weights.shape)
        for action, chain in enumerate(self._chains):
            own, own_start = expectations._replace(counts=counts[action]), start
            if start.initial is None:
                began = schedule.inputs[schedule.firsts] == action
                own = own._replace(firsts=began @ expectations.firsts.reshape(len(began), -1))
                own_start = start if own.firsts.any() else Start(own.firsts)
            yield chain, own, own_start

    def has_additive_statistics(self, start: Start) -> bool:
        return start.initial is not None  # any other start follows from each sequence's first action

    def m_step(
        self, expectations: Expectations, start: Start, schedule: StepSchedule, update: Update, roughly: bool
    ) -> Values | None:
        parts = zip(self._by_action(expectations, start, schedule), self._updates(update), strict=True)
        steps = [chain.m_step(sums, begins, None, own, roughly) for (chain, sums, begins), own in parts]
        return None if None in steps else self._joined(steps)  # type: ignore[arg-type]

    def gradient(self, expectations: Expectations, start: Start, schedule: StepSchedule) -> Values:
        parts = self._by_action(expectations, start, schedule)
        return self._joined(chain.gradient(sums, begins, None) for chain, sums, begins in parts)

    def started(self, counts: FloatArray, update: Update, schedule: StepSchedule) -> Values:
        return self._joined(self._form.started(counts, own, None) for own in self._updates(update))

    def states_of(self, path: str, values: FloatArray) -> IntArray:
        return self._form.states_of(next((paths[path] for paths in self._paths if path in paths), path), values)

    def shown(self, arrays: Mapping[str, FloatArray]) -> dict[str, Any]:
        matrices = (self._form.shown(part)["transition"] for part in self._split(arrays))
        shown = dict(arrays) | {f"transition.{action}": one for action, one in zip(self.actions, matrices, strict=True)}
        for paths in self._paths:
            for path in list(paths)[1:]:  # the further rectangles of a sparse matrix
                del shown[path]
        return shown


def _dense_moves(matrices: Mapping[Name, Any]) -> tuple[Fixed, FloatArray]:
    """Check the matrices, and return a chain with every move, and each action's weights for those."""
    for action, matrix in matrices.items():
        check_matrices(matrix, f"The matrix of {action!r}")
    check_weights(sum(math.prod(shape_of(matrix)) for matrix in matrices.values()), "The Switched chain")
    stack = [laws(matrix, f"the matrix of {action!r}", [2], "a square matrix") for action, matrix in matrices.items()]
    states = _common_states(matrices, [matrix.shape for matrix in stack])
    return Fixed(np.full((states, states), 1 / states)), np.array(stack).reshape(len(stack), -1)


def _sparse_moves(matrices: Mapping[Name, Any]) -> tuple[Fixed, FloatArray]:
    """Check the matrices, and return a chain with the moves that any has, and each action's weights for those."""
    chains = []
    for action, matrix in matrices.items():
        if not (is_sparse(matrix) or isinstance(matrix, Sparse)):
            check_matrices(matrix, f"The matrix of {action!r}")
            matrix = csr_array(laws(matrix, f"the matrix of {action!r}", [2], "a square matrix"))
        try:
            chains.append(matrix if isinstance(matrix, Sparse) else Sparse(matrix))
        except ModelError as error:
            raise ModelError(f"In the matrix of {action!r}: {error}") from None
    _common_states(matrices, [(chain.n_states,) * 2 for chain in chains])
    possible: Any = sum(chain.possible_moves().sign() for chain in chains)
    form = Sparse(possible / possible.sum(axis=1)[:, None])
    union = form.moves[0]
    check_weights(len(chains) * union.moves, "The Switched chain")
    weights = np.zeros((len(chains), union.moves))
    for row, (pattern, own) in zip(weights, (chain.moves for chain in chains), strict=True):
        row[union.find(pattern.sources, pattern.targets)] = own
    return form, weights


def _common_states(actions: Iterable[Name], shapes: Sequence[tuple[int, ...]]) -> int:
    for action, shape in zip(actions, shapes, strict=True):
        if shape != (wanted := (shapes[0][0],) * 2):
            raise ModelError(f"The matrix of {action!r} has shape {shape}; it must be {wanted}.")
    return shapes[0][0]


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
