"""Which moves a chain has, and how the kernels lay them out. A matrix is then one weight for each move."""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.limits import TRUSTED

NO_MOVE = -1
# The cost of an entry with a source for each column, and of one along a diagonal, against one with a single source.
_GATHER_COST, _DIAGONAL_COST = 5, 2


def padded(states: int, width: int) -> int:
    """The least multiple of `width` that holds the states."""
    return -(-states // width) * width


class PanelLayout(NamedTuple):
    """A matrix cut into panels of a few columns. A panel lists only the rows that have a move into it."""

    bounds: IntArray  # panel p owns the entries from bounds[p] up to bounds[p + 1]
    sources: IntArray  # the row of each entry; or [entry, column], if each column has rows of its own
    moves: IntArray  # [entry, column]: the number of the move, or NO_MOVE
    trusted: FloatArray  # for each column, padded, the least sum that needs no second look: 0 if no move leads there
    is_diagonal: bool = False  # `sources` has the row of an entry's first column, and each further column has the next


class Pattern:
    """The possible moves of a chain: move m leads from `sources[m]` to `targets[m]`."""

    def __init__(self, states: int, sources: IntArray, targets: IntArray, is_full: bool = False) -> None:
        """`is_full` means that move i * states + j leads from i to j."""
        self.states, self.sources, self.targets, self.is_full = states, sources, targets, is_full
        self.moves = len(sources)
        self.emitting = states  # any states from here on are silent (see `silent`)
        self._layouts: dict[tuple[int, bool, bool], PanelLayout] = {}

    @staticmethod
    @lru_cache(maxsize=8)
    def full(states: int) -> Pattern:
        return Pattern(states, *np.divmod(np.arange(states * states), states), is_full=True)

    @staticmethod
    def of(matrix: FloatArray) -> Pattern:
        """The pattern of a dense matrix's non-zeros, or the full one if leaving out the zeros would gain little."""
        states = len(matrix)
        if states <= 4 or 2 * np.count_nonzero(matrix) > matrix.size:
            return Pattern.full(states)
        sources, targets = np.nonzero(matrix)
        return Pattern(states, sources, targets)

    def transposed(self) -> Pattern:
        return Pattern(self.states, self.targets, self.sources)

    def weights(self, matrix: FloatArray) -> FloatArray:
        """The weight of each move, from a dense matrix or a stack of them."""
        return matrix.reshape(*matrix.shape[:-2], -1) if self.is_full else matrix[..., self.sources, self.targets]

    def dense(self, weights: FloatArray) -> FloatArray:
        """The matrix that has these weights, or a stack of them."""
        if self.is_full:
            return weights.reshape(*weights.shape[:-1], self.states, self.states)
        matrix = np.zeros((*weights.shape[:-1], self.states, self.states))
        matrix[..., self.sources, self.targets] = weights
        return matrix

    def by_source(self, amounts: FloatArray) -> FloatArray:
        """For each state, the sum over the moves out of it."""
        return np.bincount(self.sources, amounts, self.states).astype(np.float64, copy=False)

    def sparse(self, weights: FloatArray) -> Any:
        """The SciPy sparse array that has these weights."""
        return csr_array((weights, (self.sources, self.targets)), shape=(self.states, self.states))

    @cached_property
    def _sorted(self) -> tuple[IntArray, IntArray]:
        keys = self.sources * self.states + self.targets
        order = keys.argsort()
        return np.append(keys[order], self.states**2), np.append(order, NO_MOVE)

    def find(self, sources: Any, targets: Any) -> IntArray:
        """The number of each move, or NO_MOVE."""
        wanted = sources * self.states + targets
        if self.is_full:
            return wanted
        keys, order = self._sorted
        places = keys.searchsorted(wanted)
        return np.where(keys[places] == wanted, order[places], NO_MOVE)

    def layout(self, width: int, transposed: bool = False, may_gather: bool = False) -> PanelLayout:
        """The moves in panels of `width` columns. With `may_gather`, each column may list rows of its own."""
        if (layout := self._layouts.get(key := (width, transposed, may_gather))) is None:
            rows, columns = (self.targets, self.sources) if transposed else (self.sources, self.targets)
            layout = self._layouts[key] = self._lay_out(rows, columns, width, may_gather)
        return layout

    def _lay_out(self, rows: IntArray, columns: IntArray, width: int, may_gather: bool) -> PanelLayout:
        return laid_out(self.states, rows, columns, width, may_gather)


def laid_out(states: int, rows: IntArray, columns: IntArray, width: int, may_gather: bool) -> PanelLayout:
    counts = np.bincount(columns, minlength=padded(states, width))
    depths = counts.reshape(-1, width).max(axis=1)
    keys, entries = np.unique(columns // width * states + rows, return_inverse=True)
    cost, is_diagonal = min(len(keys), _GATHER_COST * int(depths.sum())), False
    if may_gather and _DIAGONAL_COST * depths.sum() < cost:
        span = states + width
        diagonals, along = np.unique(columns // width * span + (rows - columns % width + width), return_inverse=True)
        is_diagonal = bool(_DIAGONAL_COST * len(diagonals) < cost)
    if is_diagonal:
        bounds, sources, entries = diagonals.searchsorted(np.arange(len(depths) + 1) * span), diagonals % span, along
        sources -= width
    elif may_gather and cost < len(keys):  # the columns of a panel have few rows in common
        bounds, order = np.append(0, depths.cumsum()), columns.argsort(kind="stable")
        entries[order] = np.arange(len(order)) + (bounds[:-1].repeat(width) - (counts.cumsum() - counts)).repeat(counts)
        sources = np.zeros((bounds[-1], width), np.int64)
        sources[entries, columns % width] = rows
    else:
        bounds, sources = keys.searchsorted(np.arange(len(depths) + 1) * states), keys % states
    moves = np.full((len(sources), width), NO_MOVE)
    moves[entries, columns % width] = np.arange(len(rows))
    return PanelLayout(bounds, sources, moves, np.where(counts > 0, TRUSTED, 0.0), is_diagonal)
