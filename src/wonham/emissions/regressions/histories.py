"""A chain of the last few states, for an emission that depends on them all.

History h stands for the states whose digits in base K it has, the current state first.
"""

from functools import lru_cache

import numpy as np

from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.engine import Chain, Expectations, Matrices, Pattern, Varying
from wonham.errors import ModelError

MOST_HISTORIES = 4096


@lru_cache(maxsize=8)
def states_in(states: int, depth: int) -> IntArray:
    """[history, lag]: the state so many rows back, for lags from 0 to `depth`."""
    return frozen(np.arange(states ** (depth + 1))[:, None] // states ** np.arange(depth, -1, -1) % states)


@lru_cache(maxsize=8)
def _lifted(base: Pattern, pasts: int) -> tuple[Pattern, IntArray]:
    """Each of the base's moves becomes a run of `pasts` moves. Also returns each history's current state."""
    sources = (base.sources[:, None] * pasts + np.arange(pasts)).ravel()
    targets = base.targets.repeat(pasts) * pasts + sources // base.states
    return Pattern(base.states * pasts, sources, targets), np.arange(base.states).repeat(pasts)


class Histories(Chain):
    """The states before a sequence's first row count as state 0, so each path here is exactly one of the base's."""

    def __init__(self, base: Chain, depth: int) -> None:
        if base.owners is not None:
            raise ModelError("A mean-adjusted autoregression needs a chain with no hidden phases; give it intercept=.")
        self._base, self._pasts = base, (pasts := base.states**depth)
        pattern, owners = _lifted(base.pattern, pasts)
        initial = np.zeros((*base.initial.shape[:-1], pattern.states))
        initial[..., ::pasts] = base.initial
        weights: FloatArray | Varying
        if isinstance(base.weights, Varying):
            accumulate = self._accumulate if base.weights.accumulate else None
            weights = base.weights._replace(matrices=self._matrices, accumulate=accumulate)
        else:
            weights = base.weights.repeat(pasts)
        end = None if base.end is None else base.end.repeat(pasts)
        super().__init__(initial, pattern, weights, end, owners, base.is_log)

    def _matrices(self, rows: IntArray) -> Matrices:
        weights, picks, is_log = self._base.matrices(rows)
        if len(weights) > len(rows):
            weights, picks = weights[picks], np.arange(len(rows))
        return Matrices(weights.repeat(self._pasts, axis=1), picks, is_log)

    def _gathered(self, amounts: FloatArray) -> FloatArray:
        return amounts.reshape(*amounts.shape[:-1], -1, self._pasts) @ np.ones(self._pasts)

    def _accumulate(self, rows: IntArray, _: Matrices, shares: FloatArray, sums: FloatArray) -> None:
        assert self._base.varying and self._base.varying.accumulate
        self._base.varying.accumulate(rows, self._base.matrices(rows), self._gathered(shares), sums)

    def expectations(
        self, firsts: FloatArray, moves: FloatArray, last: FloatArray, statistics: FloatArray
    ) -> Expectations:
        """Those of the base, which is all that its kind of chain knows."""
        counts, own = moves[: self.pattern.moves], moves[self.pattern.moves :]
        moves = np.concatenate([self._gathered(counts), own])
        return self._base.expectations(firsts[:: self._pasts], moves, self._gathered(last), statistics)
