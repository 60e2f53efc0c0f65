"""A chain's start, moves and end, packed for the kernels."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine.limits import FLOOR, LOG_FLOOR, SEAM_FLOOR
from wonham.engine.pattern import PanelLayout, Pattern, padded
from wonham.engine.simd import LANES, LOG_2, Floats, Ints, Vectors
from wonham.engine.wide import Wides

# How many target states the lanes' product works on at once.
BLOCK = 4

# Of each move into a silent node: its target, its source, its weight's mantissa (or its logarithm) and exponent, and
# its number.
SILENT_FIELDS = 5

NO_FLOATS = np.empty(0)
NO_INTS = np.empty(0, np.int64)


class Panels(NamedTuple):
    """A `PanelLayout` with its weights. Recursions touch a matrix only through this, so they cost by its moves."""

    bounds: Ints
    sources: Ints
    moves: Ints
    weights: Floats  # [entry, column], floored; or their logarithms
    exact: Wides = NO_FLOATS  # the same with unlimited range, for the serial engine
    trusted: Vectors = NO_FLOATS
    is_diagonal: bool = False
    emitting: int = 2**62  # the first silent state, if there are any
    silent: Floats = NO_FLOATS  # [move, field]: the moves into silent states, in topological order


class PackedChain(NamedTuple):
    """All that one kernel needs of a chain. Where the matrix varies, the panels' weights come from a `MatrixTable`."""

    states: int
    is_full: bool
    log_initial: Floats  # padded to whole vectors; one for all the sequences, or one each
    log_end: Floats
    forward: Panels
    backward: Panels  # of the transpose; for Viterbi, the matrix itself in single columns
    may_raise: bool = False  # as in `Trellis`


class Matrices(NamedTuple):
    """The matrices that lead into some rows."""

    weights: FloatArray  # [matrix, move], C-contiguous
    picks: IntArray  # the matrix of each row
    is_log: bool = False  # needed where a weight is positive but too small for a normal double


class Varying(NamedTuple):
    """A matrix for each row. They are asked for a few thousand rows at a time, from any thread, and never all held.

    The matrix into the first row of a sequence must be valid, and is not used.
    """

    rows: int
    matrices: Callable[[IntArray], Matrices]
    n_sums: int = 0
    # accumulate(rows, matrices, shares, sums) adds to `sums` what a fit needs of the posterior shares[row, move].
    accumulate: Callable[[IntArray, Matrices, FloatArray, FloatArray], None] | None = None


class Expectations(NamedTuple):
    """Sums over the posterior. Divided by the chain's weights, the first three are the log-likelihood's gradient."""

    firsts: FloatArray  # shaped like the chain's `initial`
    counts: FloatArray  # of each move
    last: FloatArray  # of each state at the end of a sequence
    varying_sums: FloatArray  # what `Varying.accumulate` added up
    statistics: FloatArray  # the emission's
    pattern: Pattern
    owners: IntArray | None

    def _by_owner(self, amounts: FloatArray) -> FloatArray:
        return amounts if self.owners is None else np.bincount(self.owners, amounts)

    @property
    def first(self) -> FloatArray:
        """The expected number of sequences that start in each of the user's states."""
        return self._by_owner(self.firsts if self.firsts.ndim == 1 else self.firsts.sum(axis=0))

    @property
    def occupancy(self) -> FloatArray:
        """The expected number of rows in each of the user's states."""
        arrivals: Array = np.bincount(self.pattern.targets, self.counts, self.pattern.states)
        arrivals[self.pattern.emitting :] = 0.0
        return self.first + self._by_owner(arrivals)


class ChainSize(NamedTuple):
    """What the cost of a row depends on."""

    states: int
    moves: int
    varies: bool


def logarithm(weights: FloatArray) -> FloatArray:
    """The logarithm, with no warning at zero."""
    with np.errstate(divide="ignore"):
        return np.log(weights)


def padded_logs(weights: FloatArray) -> FloatArray:
    """The logarithms, with minus infinity added along the last axis to fill whole vectors."""
    logs = np.empty((*weights.shape[:-1], padded(weights.shape[-1], LANES)))
    logs.fill(-np.inf)
    np.log(weights, out=logs[..., : weights.shape[-1]], where=weights > 0)
    return logs


class Chain:
    """Non-negative weights to start in, move between and end in each state. Nothing needs to sum to 1.

    `initial` is one vector, or one for each sequence. `weights` has one entry for each move of the `pattern`. Where
    several of these states are reported as one of the user's, `owners` says which; it starts at 0 and rises in steps of
    0 or 1. Which emission a state reads is a matter for the `Evidence`.
    """

    def __init__(
        self,
        initial: FloatArray,
        pattern: Pattern,
        weights: FloatArray | Varying,
        end: FloatArray | None = None,
        owners: IntArray | None = None,
        is_log: bool = False,
    ) -> None:
        self.initial, self.pattern, self.weights, self.end, self.owners = initial, pattern, weights, end, owners
        self.is_log = is_log
        self.varying = weights if isinstance(weights, Varying) else None
        self.states = pattern.states
        self.size = ChainSize(pattern.states, pattern.moves, self.varying is not None)
        self.log_initial = padded_logs(initial)
        self.log_open = np.zeros(self.log_initial.shape[-1])  # in place of `log_end`, for a sequence that goes on
        self.log_end = self.log_open if end is None else padded_logs(end)

    @staticmethod
    def of(initial: FloatArray, matrix: FloatArray, end: FloatArray | None = None) -> Chain:
        """The chain of a dense matrix."""
        pattern = Pattern.of(matrix)
        return Chain(initial, pattern, pattern.weights(matrix), end)

    @cached_property
    def mixes_at_once(self) -> bool:
        """Whether each state leads to every other so readily that no prediction can fall near a floor."""
        if isinstance(self.weights, Varying) or not self.pattern.is_full or self.is_log:
            return False
        return bool(self.weights.item(self.weights.argmin()) > SEAM_FLOOR)

    def expectations(
        self, firsts: FloatArray, moves: FloatArray, last: FloatArray, statistics: FloatArray
    ) -> Expectations:
        """Give the kernels' sums their names and shapes."""
        counts, varying_sums = moves[: self.pattern.moves], moves[self.pattern.moves :]
        return Expectations(
            firsts.reshape(self.initial.shape), counts, last, varying_sums, statistics, self.pattern, self.owners
        )

    def matrices(self, rows: IntArray) -> Matrices:
        """The matrices that lead into these rows."""
        if isinstance(self.weights, Varying):
            return self.weights.matrices(np.minimum(rows, self.weights.rows - 1))
        return Matrices(np.ascontiguousarray(self.weights[None]), np.zeros(len(rows), np.int64), self.is_log)

    def at(self, row: int) -> Chain:
        """The fixed chain whose matrix is that into a row."""
        weights, (index,), is_log = self.matrices(np.array([row]))
        return Chain(np.ones(self.states), self.pattern, weights[index], self.end, self.owners, is_log)

    def reversed(self, rows: int) -> Chain:
        """The chain that runs backwards through so many rows, starting from the end weights."""
        weights = self.weights if self.varying is None else Varying(rows, lambda into: self.matrices(rows - into))
        end = np.ones(self.states) if self.end is None else self.end
        return Chain(end, self.pattern.transposed(), weights, None, self.owners, self.is_log)

    def direct(self, maximises: bool = False) -> Chain:
        """The chain with one move for all the ways through silent nodes between two states, or for the best of them."""
        return self

    def with_rows_for_silent(self) -> Chain:
        """The chain in which a silent node takes a row, like any other state."""
        return self

    def _with_no_move(self) -> FloatArray:
        """The weights, and last the one that NO_MOVE picks."""
        assert not isinstance(self.weights, Varying)
        return np.concatenate((self.weights, _NEVER if self.is_log else _ZERO))

    def _panels(self, layout: PanelLayout, weights: FloatArray | None, exact: FloatArray | None = None) -> Panels:
        plain = NO_FLOATS if weights is None else weights.take(layout.moves)
        wides = NO_FLOATS if exact is None else exact.take(layout.moves, 1).swapaxes(0, 1).copy()
        return Panels(layout.bounds, layout.sources, layout.moves, plain, wides, layout.trusted, layout.is_diagonal)

    def _packed(self, forward: Panels, backward: Panels) -> PackedChain:
        return PackedChain(self.states, self.pattern.is_full, self.log_initial, self.log_end, forward, backward)

    def _layout(self, serial: bool, transposed: bool = False) -> PanelLayout:
        return self.pattern.layout(LANES if serial else BLOCK, transposed, may_gather=serial)

    def _sums(self, serial: bool) -> PackedChain:
        """Pack the chain for the recursions that sum over paths."""
        floored = exact = None
        if self.varying is None:
            weights = self._with_no_move()
            never = weights == (-np.inf if self.is_log else 0.0)
            floored = np.exp(np.maximum(weights, LOG_FLOOR)) if self.is_log else np.maximum(weights, FLOOR)
            floored[never] = 0.0
            if serial:
                exact = np.array(parts_of_logs(np.where(never, 0.0, weights)) if self.is_log else np.frexp(weights))
                exact[1][never] = -np.inf
        forward, backward = self._layout(serial), self._layout(serial, transposed=True)
        return self._packed(self._panels(forward, floored, exact), self._panels(backward, floored, exact))

    def _maxima(self, serial: bool) -> PackedChain:
        """Pack the chain for Viterbi's recursion, in logarithms."""
        logs = None
        if self.varying is None:
            logs = self._with_no_move() if self.is_log else logarithm(self._with_no_move())
        into = self._panels(self.pattern.layout(1), logs)
        # The end comes after the last state, as one more column.
        into = into._replace(weights=np.append(into.weights, self.log_end))
        return self._packed(self._panels(self._layout(serial), logs), into)

    @cached_property
    def lane_sums(self) -> PackedChain:
        return self._sums(serial=False)

    @cached_property
    def serial_sums(self) -> PackedChain:
        return self._sums(serial=True)

    @cached_property
    def lane_maxima(self) -> PackedChain:
        return self._maxima(serial=False)

    @cached_property
    def serial_maxima(self) -> PackedChain:
        return self._maxima(serial=True)


_ZERO, _NEVER = np.zeros(1), np.full(1, -np.inf)


def parts_of_logs(logs: FloatArray) -> tuple[FloatArray, FloatArray]:
    """exp(logs) as mantissas near 1 and exponents of two."""
    exponents = np.round(logs / LOG_2)
    return np.exp(np.clip(logs - exponents * LOG_2, -1, 1)), exponents
