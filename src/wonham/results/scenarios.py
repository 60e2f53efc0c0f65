"""The chain over the rows to come: its random paths, and the distribution of a sum along them."""

from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.emissions import FourierSeries
from wonham.engine import Chain, choose
from wonham.engine.simd import Floats, Ints, Kernel

_WEIGHTS_AT_ONCE = 2**20
_REACH = 8.5  # standard deviations, beyond which a normal and its characteristic function are below rounding
_MOST_TERMS, _MOST_WORK = 2**20, 2**29  # of a Fourier series over all the rows, and products to find them


@Kernel
def _branch(
    bounds: Ints, targets: Ints, moves: Ints, weights: Floats, offsets: Ints, uniforms: Floats, nodes: Ints, paths: Ints
) -> None:
    """Take each of the `nodes` on by a step for each matrix. A path is -1 once it has ended."""
    steps = len(offsets)
    for path in range(len(nodes)):
        node = nodes[path]
        for step in range(steps):
            if node >= 0:
                matrix, left = weights[offsets[step] :], uniforms[path * steps + step]
                entry, stop = bounds[node], bounds[node + 1]
                while entry < stop and left >= matrix[moves[entry]]:
                    left -= matrix[moves[entry]]
                    entry += 1
                node = targets[entry] if entry < stop else -1
            paths[path * steps + step] = node


class Horizon(NamedTuple):
    """The rows to come of one sequence."""

    chain: Chain
    rows: IntArray  # their numbers in the chain
    opening: FloatArray  # the probability of each of its nodes at the first
    reads: IntArray | None  # the emission's state that each node reads, unless it has one for each

    def _weights(self, rows: IntArray) -> tuple[FloatArray, IntArray]:
        weights, picks, is_log = self.chain.matrices(rows)
        return np.ascontiguousarray(np.exp(weights) if is_log else weights), picks

    def paths(self, count: int, random: np.random.Generator) -> IntArray:
        """Draw (count, rows) states of the emission, with -1 after a sequence's end."""
        chain, parts = self.chain, [choose(self.opening[None], np.zeros(count, np.int64), random)[:, None]]
        layout, moves = chain.pattern.layout(1, transposed=True), chain.pattern.moves
        at_once = max(1, _WEIGHTS_AT_ONCE // moves) if chain.varying else len(self.rows)
        for first in range(1, len(self.rows), at_once):
            weights, picks = self._weights(self.rows[first : first + at_once])
            uniforms, paths = random.random(count * len(picks)), np.empty((count, len(picks)), np.int64)
            if chain.end is None:  # no rounding of the weights may then end a path
                uniforms *= 1 - 1e-10
            _branch.run(
                layout.bounds,
                layout.sources,
                layout.moves,
                weights,
                picks * np.int64(moves),
                uniforms,
                parts[-1][:, -1].copy(),
                paths,
            )
            parts.append(paths)
        paths = np.concatenate(parts, axis=1)
        return paths if self.reads is None else np.append(self.reads, -1)[paths]

    def variances_of_sums(self, means: FloatArray, variances: FloatArray) -> FloatArray:
        """Return the variance of the running sum of rows that are independent given the states.

        `means` and `variances` are (rows, states, channels). `moments[node]` holds the node's probability, and then the
        mean of the centred sum so far over the paths that are at that node.
        """
        pattern, reads = self.chain.pattern, slice(None) if self.reads is None else self.reads
        moments, added = np.column_stack([self.opening, np.zeros((len(self.opening), means.shape[2]))]), []
        for step in range(len(self.rows)):
            if step:
                weights, (pick,) = self._weights(self.rows[step : step + 1])
                flows, moments = weights[pick, :, None] * moments[pattern.sources], np.zeros_like(moments)
                np.add.at(moments, pattern.targets, flows)
            chances, sums = moments[:, :1], moments[:, 1:]
            mean, variance = (np.where(chances > 0, table[step, reads], 0.0) for table in (means, variances))
            apart = mean - (chances * mean).sum(axis=0)
            added.append((chances * (variance + apart**2) + 2 * sums * apart).sum(axis=0))
            sums += chances * apart
        return np.cumsum(added, axis=0)

    def sums_of_normals(self, means: FloatArray, variances: FloatArray, shape: tuple[int, ...]) -> FourierSeries | None:
        """Return the distribution of the running sum of rows that are normal given the states, unless that is slow.

        Its characteristic function is a forward recursion, in which each state's own stands for its density.
        """
        steps, nodes, reads = len(self.rows), self.chain.states, slice(None) if self.reads is None else self.reads
        reach = _REACH * np.sqrt(variances.max(axis=1).cumsum(axis=0))
        low, above = means.min(axis=1).cumsum(axis=0) - reach, means - means.min(axis=1, keepdims=True)
        period = above.max(axis=1).sum(axis=0) + 2 * reach[-1]
        count = (_REACH / np.sqrt(variances[0].min(axis=0)) * period / (2 * np.pi)).max()
        if not count * low.size <= min(_MOST_TERMS, _MOST_WORK / nodes**2):
            return None
        frequencies = 2 * np.pi * np.arange(1, count + 1) / period[:, None]
        forward, found = self.opening[:, None, None], np.empty((steps, *frequencies.shape), complex)
        for step in range(steps):
            if step:
                weights, (pick,) = self._weights(self.rows[step : step + 1])
                forward = np.tensordot(self.chain.pattern.dense(weights[pick]), forward, (0, 0))
            exponents = frequencies * (1j * above[step, ..., None] - frequencies * variances[step, ..., None] / 2)
            forward = forward * np.exp(exponents)[reads]
            found[step] = forward.sum(axis=0) * np.exp(1j * frequencies * reach[step, :, None])
        return FourierSeries(low.reshape(steps, *shape), period.reshape(shape), found.reshape(steps, *shape, -1))
