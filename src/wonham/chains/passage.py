"""First passage times: how long a chain takes to reach a set of states, from each of several starts."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.linalg import expm
lazy from scipy.sparse import csr_array, diags_array
lazy from scipy.sparse.csgraph import dijkstra
lazy from scipy.sparse.linalg import spsolve

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.engine import Chain
from wonham.errors import ModelError

_MOST_DENSE = 512  # nodes, up to which long waits are found by squaring the matrix
_MOST_WORK, _MOST_STEPS = 2**33, 2**20  # products and steps, for a larger chain that is run a step at a time
_DOUBLINGS, _HALVINGS = 62, 50
_ROUNDING = 1e-12  # so that a probability which equals a level counts as reaching it


class Moves(NamedTuple):
    """The probability or the rate of each move."""

    sources: IntArray
    targets: IntArray
    weights: FloatArray


class Passage:
    """A chain whose last node stands for arrival, and whose last but one for an end without arrival.

    Neither is ever left. `moves` has no move from a node to itself, and `starts` is (starts, nodes). The wait has a
    phase-type distribution, which is defective if arrival is not certain.
    """

    def __init__(self, moves: Moves, starts: FloatArray, is_continuous: bool) -> None:
        self.moves, self.starts, self.is_continuous = moves, starts, is_continuous
        self._nodes = starts.shape[1]

    @classmethod
    def of(cls, moves: Moves, starts: FloatArray, is_target: Array, is_continuous: bool = False) -> Passage:
        """Stop a chain at its targets. `is_target` has one more entry than it has nodes, for moves to the end."""
        waiting = int(np.count_nonzero(~is_target[:-1]))
        numbers = np.where(is_target, waiting + 1, np.cumsum(~is_target) - 1)
        sources, targets = numbers[moves.sources], numbers[moves.targets]
        kept = (sources < waiting) & (sources != targets) & (moves.weights > 0)
        there = starts[:, is_target[:-1]].sum(axis=1)
        starts = np.column_stack([starts[:, ~is_target[:-1]], np.zeros(len(starts)), there])
        return cls(Moves(sources[kept], targets[kept], moves.weights[kept]), starts, is_continuous)

    @classmethod
    def of_chain(cls, chain: Chain, starts: FloatArray, is_target: Array) -> Passage:
        """The same for a chain with one matrix, where `is_target` is for the user's states and the end."""
        chain = chain.direct()
        pattern, nodes = chain.pattern, np.arange(chain.states)
        (weights,), _, is_log = chain.matrices(np.zeros(1, np.int64))
        moves = Moves(
            np.append(pattern.sources, nodes),
            np.append(pattern.targets, np.full(chain.states, chain.states)),
            np.append(
                np.exp(weights) if is_log else weights, np.zeros(chain.states) if chain.end is None else chain.end
            ),
        )
        return cls.of(moves, starts, is_target[np.append(nodes if chain.owners is None else chain.owners, -1)])

    @classmethod
    def of_rates(cls, rates: FloatArray, starts: FloatArray, is_target: Array) -> Passage:
        """The same in continuous time."""
        sources, targets = np.nonzero(rates)
        return cls.of(Moves(sources, targets, rates[sources, targets]), starts, is_target, is_continuous=True)

    @cached_property
    def _generator(self) -> Any:
        """The generator, or in discrete time the matrix less the identity. Summing the diagonal keeps its digits."""
        sources, targets, weights = self.moves
        moves = csr_array((weights, (sources, targets)), shape=(self._nodes, self._nodes))
        return csr_array(moves - diags_array(moves.sum(axis=1)))

    def _leading_to(self, is_goal: Array) -> Array:
        """Mark the nodes from which any of these can be reached."""
        steps = dijkstra(abs(self._generator.T), indices=np.flatnonzero(is_goal), unweighted=True, min_only=True)
        return np.asarray(steps < np.inf)

    def _collected(self, is_within: Array, amounts: FloatArray) -> FloatArray:
        """For each of some nodes, the expected sum of `amounts` for each unit of time until they are left."""
        inside, found = np.flatnonzero(is_within[:-1]), np.zeros(self._nodes)
        if len(inside):
            found[inside] = spsolve(-self._generator[inside][:, inside].tocsc(), amounts[inside])
        return found

    @cached_property
    def _arrived(self) -> FloatArray:
        return 1.0 * (np.arange(self._nodes) == self._nodes - 1)

    @cached_property
    def _may_arrive(self) -> Array:
        return self._leading_to(self._arrived > 0)

    @cached_property
    def _may_fail(self) -> Array:
        return self._leading_to(~self._may_arrive)

    def means(self) -> FloatArray:
        """The mean wait from each start, which is infinite unless arrival is certain."""
        means = self.starts @ self._collected(~self._may_fail, np.ones(self._nodes))
        return np.where(self.starts @ self._may_fail > 0, np.inf, means)

    @cached_property
    def _eventually(self) -> FloatArray:
        """The probability of ever arriving, from each start."""
        chances = self._collected(self._may_arrive, self._generator @ self._arrived)
        return self.starts @ np.where(self._may_fail, chances, 1.0)

    def probabilities(self, limits: FloatArray) -> FloatArray:
        """The (starts, limits) probability of a wait no longer than each limit."""
        found, is_finite = np.empty((len(self.starts), len(limits))), limits < np.inf
        if not is_finite.all():
            found[:, ~is_finite] = self._eventually[:, None]
        if self.is_continuous:
            for at in np.flatnonzero(is_finite):
                found[:, at] = self.starts @ self._over(limits[at])[:, -1]
        elif self._nodes <= _MOST_DENSE:
            chances, left = np.tile(self._arrived[:, None], np.count_nonzero(is_finite)), np.floor(limits[is_finite])
            matrix = self._over(1.0)
            while left.any():
                chances, left, matrix = np.where(left % 2, matrix @ chances, chances), left // 2, _squared(matrix)
            found[:, is_finite] = self.starts @ chances
        elif is_finite.any():
            steps = np.floor(limits)

            def record(step: int, chances: FloatArray) -> bool:
                found[:, steps == step] = chances[:, None]
                return bool(step >= steps[is_finite].max())

            self._step_until(record)
        return found.clip(0.0, 1.0)

    def quantiles(self, levels: FloatArray) -> FloatArray:
        """The (starts, levels) least waits whose probabilities reach the levels."""
        levels = levels if self.is_continuous else levels * (1 - _ROUNDING)
        found = np.where(self.starts[:, -1:] >= levels, 0.0, np.inf)
        is_open = (found > 0) & (self._eventually[:, None] > levels)
        if self._nodes <= _MOST_DENSE:
            for at, level in enumerate(levels):
                found[is_open[:, at], at] = self._bisected(self.starts[is_open[:, at]], level)
            return found

        def record(step: int, chances: FloatArray) -> bool:
            is_reached = is_open & (chances[:, None] >= levels)
            found[is_reached], is_open[is_reached] = step, False
            return not is_open.any()

        self._step_until(record)
        return found

    def _over(self, span: float) -> FloatArray:
        """The dense matrix over any span of continuous time, or over one step."""
        generator = self._generator.toarray()
        if not self.is_continuous:
            return np.maximum(generator + np.eye(self._nodes), 0.0)
        squarings = max(0, int(np.frexp(span)[1] + np.frexp(np.abs(generator).max())[1]))
        matrix = np.maximum(expm(generator * np.ldexp(span, -squarings)), 0.0)
        for _ in range(squarings):
            matrix = _squared(matrix)
        return matrix

    def _bisected(self, starts: FloatArray, level: float) -> FloatArray:
        """Find each start's quantile, one binary digit at a time."""
        if not len(starts):
            return np.empty(0)
        unit = 1 / self.moves.weights.max() if self.is_continuous else 1.0
        spans = [unit / 2**power for power in range(_HALVINGS * self.is_continuous, -1, -1)]
        matrices = list(map(self._over, spans))
        while (starts @ matrices[-1][:, -1]).min() < level and spans[-1] < unit * 2.0**_DOUBLINGS:
            spans.append(2 * spans[-1])
            matrices.append(_squared(matrices[-1]))
        waits = np.zeros(len(starts))
        for span, matrix in zip(spans[::-1], matrices[::-1], strict=True):
            is_short = (later := starts @ matrix)[:, -1] < level
            starts, waits = np.where(is_short[:, None], later, starts), waits + span * is_short
        return waits + spans[0]

    def _step_until(self, record: Callable[[int, FloatArray], bool]) -> None:
        """Give `record` each step and every start's probability of having arrived by then, until it has had enough."""
        chances, most = self._arrived, min(_MOST_STEPS, _MOST_WORK // (self._generator.nnz + self.starts.size))
        for step in range(most):
            if record(step, self.starts @ chances):
                return
            chances = chances + self._generator @ chances
        raise ModelError(f"In a chain of {self._nodes:,} nodes, a wait is followed for up to {most:,} steps.")


def _squared(matrix: FloatArray) -> FloatArray:
    """Square a transition matrix. Its rows are scaled to sum to 1, or their rounding would double each time."""
    square = matrix @ matrix
    return square / square.sum(axis=1, keepdims=True)
