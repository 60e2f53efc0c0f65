"""Rows of probabilities in which single entries are tied, such as a chain whose states are all as sticky."""

from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.errors import ModelError
from wonham.parameters.constraints import FIXED, Block
from wonham.parameters.domains import Parameter

_MOST_ROWS = 2000  # the work grows as their cube
_LEAST_WEIGHT = 1e-14  # of all the weights; a row must sum to 1 even if its untied entries were never seen
_NEWTON_STEPS = 200


def ties_whole_rows(block: Block) -> bool:
    """Whether any two rows have all their free entries in common or none, so that each can be normalised alone."""
    rows = np.column_stack([block.numbers.reshape(block.mass.size, -1), block.mass.ravel()])
    numbers = np.unique(rows, axis=0)[:, :-1]
    return int((numbers != FIXED).sum()) == block.size


class TiedRows(Block):
    """Given a weight c for each distinct value t, the values maximise sum(c * log(t)) subject to the rows' sums.

    With A counting how often each value occurs in each row, and a Lagrange multiplier for each row, t = c / (A' l).
    That is the M-step when c are expected counts, and it also serves as the map from an optimiser's coordinates.
    """

    def __init__(self, name: str, parameter: Parameter, groups: IntArray, pseudocounts: Any) -> None:
        from scipy.sparse import csr_array

        super().__init__(parameter, groups, pseudocounts)
        numbers = self.numbers.reshape(self.mass.size, -1)
        is_open = (numbers != FIXED).any(axis=1)
        if is_open.sum() > _MOST_ROWS:
            raise ModelError(f"Single entries can be tied in at most {_MOST_ROWS:,} rows, and {name} has more.")
        rows, columns = np.nonzero((numbers := numbers[is_open]) != FIXED)
        self._occurrences = csr_array((np.ones(len(rows)), (rows, numbers[rows, columns])))
        self._sums, self._copies = self.mass.ravel()[is_open], self._occurrences.sum(axis=0)
        values, _ = self._solved(self._copies)
        if np.abs(self._occurrences @ values - self._sums).max() > 1e-9 or values.min() < 1e-9:
            raise ModelError(f"With these ties, the rows of {name} cannot all sum to 1 unless some entries are 0.")

    def _curvature(self, weights: FloatArray) -> FloatArray:
        return (self._occurrences * weights @ self._occurrences.T).toarray()

    def _against(self, weights: FloatArray, amounts: FloatArray) -> FloatArray:
        """Solves (A diag(weights) A') x = amounts. Rows may repeat each other's condition."""
        curvature = self._curvature(weights)
        units = 1 / np.sqrt(curvature.diagonal())
        return units * np.linalg.lstsq(curvature * units * units[:, None], amounts * units, rcond=1e-15)[0]

    def _solved(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The values and their divisors A' l, by Newton's method on the multipliers."""
        weights = np.maximum(weights, _LEAST_WEIGHT * weights.sum())
        divisors = (self._occurrences @ (weights / self._copies) / self._sums) @ self._occurrences
        for _ in range(_NEWTON_STEPS):
            values = weights / divisors
            if np.abs(excess := self._occurrences @ values - self._sums).max() < 1e-14:
                break
            change = self._against(values / divisors, excess) @ self._occurrences
            divisors = divisors + change / max(1.0, 2 * (-change / divisors).max())  # no divisor falls by over half
        return weights / divisors, divisors

    @property
    def degrees_of_freedom(self) -> int:
        return self.size - int(np.linalg.matrix_rank(self._curvature(np.ones(self.size))))

    def normalised(self, weights: FloatArray, totals: FloatArray) -> FloatArray:
        if not np.isfinite(weights).all():  # an optimiser's wild step
            return np.full(weights.shape, np.nan)
        return self.settled(self._spread(self._solved(weights.take(self.sources))[0]))

    def encode(self, values: FloatArray) -> FloatArray:
        return super().encode(values * self.sharers)

    def pull(self, coordinates: FloatArray, values: FloatArray, gradient: FloatArray) -> FloatArray:
        own, divisors = self._solved(coordinates**2)
        slopes, weights = self.gathered(np.where(self.free, gradient, 0.0)), own / divisors
        through_sums = self._against(weights, self._occurrences @ (weights * slopes)) @ self._occurrences
        return 2 * coordinates * (slopes - through_sums) / divisors
