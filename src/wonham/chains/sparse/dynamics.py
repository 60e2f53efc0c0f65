"""A chain with one matrix for every step, of which only the non-zeros are held."""

import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import coo_array, csr_array

from wonham.chains.description import ChainDescription
from wonham.chains.fixed import Fixed, checked_end
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.schema import check_keys
from wonham.engine import NO_MOVE, Pattern
from wonham.errors import ModelError
from wonham.parameters import COUNT, LAW, ROUNDING, Moves, Parameter, as_shown, numbers, shares, whole_number
lazy from wonham.chains.sparse.matrix import SparseMatrix

MOST_STATES = 250_000
_WIDER = 4  # a row this much wider than most goes into another rectangle, so that padding stays in proportion
_KEYS = ("states", "sources", "targets", "probabilities")


def is_sparse(matrix: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(matrix)


class Sparse(Fixed):
    """A chain made from a SciPy matrix, or from a dense array. Its user sees it again in the same form."""

    _weights: FloatArray  # of the moves, in order of source and then of target
    _is_dense: bool = False
    is_dense_matrix = is_symmetric = False

    def __init__(self, matrix: Any, end: ArrayLike | None = None) -> None:
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
            raise ModelError(
                f"transition must be a square matrix of numbers, but its shape is {matrix.shape}, of {matrix.dtype}."
            )
        states = whole_number(matrix.shape[0], "The number of states", 1, MOST_STATES)
        rows = csr_array(matrix, dtype=np.float64, copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        pattern = Pattern(states, np.repeat(np.arange(states), np.diff(rows.indptr)), rows.indices.astype(np.int64))
        vars(self).update(_is_dense=not is_sparse(matrix))
        self._hold_moves(pattern, *_normalised(pattern, rows.data, None if end is None else checked_end(end, states)))

    def _hold_moves(self, pattern: Pattern, weights: FloatArray, end: FloatArray | None) -> None:
        vars(self).update(_pattern=pattern, _weights=weights, end=end, n_states=pattern.states)

    @cached_property
    def _operator(self) -> Any:
        return self._pattern.sparse(self._weights)

    @property
    def matrix(self) -> Any:  # type: ignore[override]
        """The (states, states) transition matrix, as a SciPy CSR array unless the chain was given as a dense one.

        Examples
        --------
        >>> wh.Ring(1000).matrix.nnz
        2000
        """
        return self._dense if self._is_dense else self.as_matrix(self._pattern, self._weights)

    @cached_property
    def _dense(self) -> FloatArray:
        return frozen(self._pattern.dense(self._weights))

    def as_matrix(self, pattern: Pattern, amounts: FloatArray) -> Any:
        return super().as_matrix(pattern, amounts) if self._is_dense else SparseMatrix(pattern.sparse(amounts))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        return np.array(self.matrix, dtype)

    def document(self) -> Any:
        if self._is_dense:
            return self.matrix
        parts = self.n_states, self._pattern.sources, self._pattern.targets, self._weights
        return {"kind": "sparse", **dict(zip(_KEYS, parts, strict=True))}

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Any:
        """Return the bare matrix, since its rows cannot be checked without the model's end probabilities."""
        check_keys(arguments, _KEYS, _KEYS, "a sparse transition")
        states = whole_number(arguments["states"], "states", 1, MOST_STATES)
        state = COUNT._replace(
            description=f"a state's number, from 0 to {states - 1}", contains=lambda x: COUNT.contains(x) & (x < states)
        )
        sources, targets = (numbers(arguments[key], key, state, [1], "a list").astype(np.int64) for key in _KEYS[1:3])
        weights = shares(arguments["probabilities"], "probabilities", [1], "a list")
        if not len(sources) == len(targets) == len(weights):
            raise ModelError(
                f"There are {len(sources)} sources, {len(targets)} targets and {len(weights)} probabilities; "
                "each move needs one of each."
            )
        return coo_array((weights, (sources, targets)), shape=(states, states))

    def arguments(self) -> dict[str, Any]:
        """A pickle holds these, so the matrix is of SciPy's class and not of ours."""
        return {
            name: self._pattern.sparse(self._weights) if is_sparse(value) else value
            for name, value in super().arguments().items()
        }

    def describe(self) -> ChainDescription:
        entries = self._operator.tocoo()
        kept = (weights := as_shown(entries.data)) > 0
        return ChainDescription("transition probabilities", entries.row[kept], entries.col[kept], weights[kept, None])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.n_states:,} states, {self._pattern.moves:,} moves)"

    # Learning.

    @cached_property
    def _packing(self) -> Packing:
        return Packing(self._pattern, self.end is not None)

    def parameters(self, schedule: None) -> dict[str, Parameter]:
        return self._packing.parameters(self._weights, self.end)

    def states_of(self, path: str, values: FloatArray) -> Any:
        return self._packing.sources(path) if path.startswith("transition") else super().states_of(path, values)

    def _packed(self, of_moves: FloatArray, of_ends: FloatArray | None) -> dict[str, FloatArray]:
        return self._packing.packed(of_moves, of_ends)

    def _unpacked(self, values: Mapping[str, Array]) -> tuple[FloatArray, FloatArray | None]:
        return self._packing.unpacked(values)

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        weights, end = self._packing.unpacked(values)
        return self._twin({"_weights": weights, "end": end, "_packing": self._packing})

    def shown(self, arrays: Mapping[str, FloatArray]) -> dict[str, Any]:
        of_moves, of_ends = self._packing.unpacked(arrays)
        others = {
            path: amounts for path, amounts in arrays.items() if path.partition(".")[0] not in ("transition", "end")
        }
        matrix = self.as_matrix(self._pattern, of_moves)
        return {"transition": matrix} | ({} if of_ends is None else {"end": frozen(of_ends)}) | others

    def renumbering(self, counts: FloatArray) -> IntArray | None:
        """Order the states by the slowest modes of a walk, which lay them out along a line or round a circle."""
        links = counts + counts.T + 1e-6
        modes = np.linalg.eigh(np.diag(links.sum(axis=1)) - links)[1][:, 1:3].T
        lines = [modes[0], np.arctan2(modes[0], modes[-1])] if len(modes) else []
        orders = [np.arange(len(counts)), *((way * line).argsort() for line in lines for way in (1, -1))]
        return max(orders, key=lambda order: self._pattern.weights(counts[np.ix_(order, order)]).sum()).argsort()


class Packing:
    """Lays a sparse chain's rows out for a fit, as rectangles with one distribution a row, padded with zeros.

    The moves must be in order of their sources. End probabilities, if any, are each rectangle's last column.
    """

    def __init__(self, pattern: Pattern, has_end: bool, nodes: tuple[Any, ...] | None = None) -> None:
        self._pattern, self._has_end, self._nodes = pattern, has_end, nodes
        counts = np.bincount(pattern.sources, minlength=pattern.states)
        firsts, usual = counts.cumsum() - counts, max(8.0, counts.mean())
        ranks = np.floor(np.log(np.maximum(counts / usual, 1.0)) / np.log(_WIDER))
        self._groups = {}  # by the suffix of its paths: a rectangle's states, and the move in each of its places
        has_row = (counts > 0) | has_end  # a graph's last node has no distribution
        for number, rank in enumerate(np.unique(ranks[has_row])):
            states = np.flatnonzero((ranks == rank) & has_row)
            columns = np.arange(counts[states].max())
            moves = np.where(columns < counts[states, None], firsts[states, None] + columns, NO_MOVE)
            self._groups[f".{number + 1}" if number else ""] = states, moves

    def packed(self, of_moves: FloatArray, of_ends: FloatArray | None) -> dict[str, FloatArray]:
        padded = np.append(of_moves, 0.0)
        rectangles = {}
        for suffix, (states, moves) in self._groups.items():
            rows = padded[moves]
            rectangles[f"transition{suffix}"] = rows if of_ends is None else np.column_stack([rows, of_ends[states]])
        return rectangles

    def unpacked(self, values: Mapping[str, FloatArray]) -> tuple[FloatArray, FloatArray | None]:
        """Undo `packed`. The ends may also come under paths of their own, as users are shown them."""
        of_moves, of_ends = np.empty(self._pattern.moves + 1), np.empty(self._pattern.states)
        for suffix, (states, moves) in self._groups.items():
            rows = values[f"transition{suffix}"]
            of_moves[moves] = rows[:, : moves.shape[1]]
            if self._has_end:
                of_ends[states] = values[f"end{suffix}"] if f"end{suffix}" in values else rows[:, -1]
        return of_moves[:-1], of_ends if self._has_end else None

    def parameters(self, weights: FloatArray, end: FloatArray | None) -> dict[str, Parameter]:
        targets, parameters = np.append(self._pattern.targets, NO_MOVE), {}
        packed = self.packed(weights, end)
        for suffix, (states, moves) in self._groups.items():
            key = f"transition{suffix}"
            parts = {key: np.s_[:, :-1], f"end{suffix}": np.s_[:, -1]} if self._has_end else None
            parameters[key] = Parameter(packed[key], LAW, parts=parts, moves=Moves(states, targets[moves], self._nodes))
        return parameters

    def sources(self, path: str) -> IntArray:
        return self._groups[path.removeprefix("transition")][0][:, None]


def _normalised(pattern: Pattern, weights: FloatArray, end: FloatArray | None) -> tuple[FloatArray, FloatArray | None]:
    """Check that each state's moves and end sum to 1, and remove the rounding error."""
    if not (inside := LAW.contains(weights)).all():
        move = inside.argmin()
        place = f"{pattern.sources[move]}, {pattern.targets[move]}"
        raise ModelError(f"transition[{place}] is {weights[move]:.12g}; it must be {LAW.description}.")
    sums = pattern.by_source(weights) + (0.0 if end is None else end)
    if (wrong := np.abs(sums - 1) > ROUNDING * (1 + 1e-9)).any():
        transposed = (np.abs(pattern.transposed().by_source(weights) - 1) <= ROUNDING).all()
        hint = " Its columns do sum to 1, so transpose it: each state has a row." if transposed else ""
        name = "the transition matrix" if end is None else "the transition matrix, with its end probability,"
        raise ModelError(f"Row {wrong.argmax()} of {name} sums to {sums[wrong.argmax()]:.6g}; it must sum to 1.{hint}")
    sums[np.abs(sums - 1) <= 1e-14 * np.maximum(1, pattern.by_source(np.ones(pattern.moves)) / 8)] = 1.0
    return frozen(weights / sums[pattern.sources]), None if end is None else frozen(end / sums)
