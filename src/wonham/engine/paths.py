"""Paths other than the best: the runners-up, and draws from the posterior."""

import heapq

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.engine.chain import NO_INTS, Links, logarithm
from wonham.engine.inference import log_filtered, log_predicted
from wonham.engine.job import Outputs
from wonham.engine.pattern import NO_MOVE
from wonham.engine.seams import solve
from wonham.engine.simd import Floats, Ints, Kernel
from wonham.engine.tables import Table, best_source
from wonham.engine.trellis import EXACT_VITERBI, Trellis

_NOISE_AT_ONCE = 2**20


@Kernel
def _trace(
    links: Links, table: Table | None, scores: Floats, rows: int, bounds: Ints, following: int, path: Ints
) -> None:
    """Go back through each stretch, always to the state that best leads into the one after it."""
    for stretch in range(len(bounds) - 1):
        state = following
        for row in range(bounds[stretch + 1] - 1, bounds[stretch] - 1, -1):
            slot = 0 if table is None else row % rows
            state = best_source(links.backward, links.log_end, table, slot, scores[row * links.states :], 1, state)
            path[row] = state


class _Moves:
    """A trellis's matrices out of all its rows at once."""

    def __init__(self, trellis: Trellis) -> None:
        self.chain, self.rows = trellis.chain, trellis.rows
        weights, self.index, is_log = self.chain.matrices(np.arange(1, self.rows + 1))
        self.logs = np.ascontiguousarray(weights if is_log else logarithm(weights))

    def trace(self, scores: FloatArray, bounds: IntArray, following: int, path: IntArray) -> None:
        links, arguments = self.chain.serial_maxima, (scores, self.rows, bounds, following, path)
        if self.chain.varying is None:
            _trace.run(links, None, *arguments)
        else:
            index = np.ascontiguousarray(self.index, np.int64)
            _trace.run_with_all(links, Table(self.logs, self.chain.pattern.moves, True, index, NO_INTS), *arguments)

    def log_weights(self, rows: IntArray, sources: IntArray, targets: IntArray) -> FloatArray:
        """Of moves out of `rows`; a target after the last state is the end."""
        ends = targets == self.chain.states
        moves = self.chain.pattern.find(sources, np.where(ends, 0, targets))
        logs = np.where(moves == NO_MOVE, -np.inf, self.logs[self.index[rows], moves])
        return np.where(ends, self.chain.log_end[sources], logs)


def best_paths(trellis: Trellis, count: int) -> tuple[IntArray, FloatArray]:
    """Up to `count` paths of one sequence, likeliest first, as [path, row], and their log-probabilities.

    Read backwards, a path keeps to Viterbi's choices but for a few detours, each of a known cost. Every path but the
    best is a likelier one with one more detour before all its others, so a heap of detours yields them in order.
    """
    rows, states, moves = trellis.rows, trellis.chain.states, _Moves(trellis)
    scores = np.empty((rows, states))
    (best,) = solve(EXACT_VITERBI, trellis, Outputs(log_filtered=scores))
    paths: list[IntArray] = []
    log_probabilities = []
    # Each entry: the cost so far, the path left, and the row and state of the detour. The end is one row more.
    heap = [(-float(best), -1, rows, states)]
    while heap and heap[0][0] < np.inf and len(paths) < count:
        cost, parent, row, state = heapq.heappop(heap)
        path = paths[parent].copy() if paths else np.empty(rows + 1, np.int64)
        path[row] = state
        moves.trace(scores, np.array([0, row]), state, path)
        paths.append(path)
        log_probabilities.append(-cost)

        earlier = np.arange(row)[:, None]
        candidates = scores[:row] + moves.log_weights(earlier, np.arange(states), path[earlier + 1])
        taken = earlier[:, 0], path[:row]
        detours = np.maximum(candidates[taken][:, None] - candidates, 0.0)
        detours[taken] = np.inf
        wanted, costs = count - len(paths), detours.ravel()
        for index in np.argpartition(costs, wanted)[:wanted].tolist() if wanted < len(costs) else range(len(costs)):
            heap.append((cost + float(costs[index]), len(paths) - 1, index // states, index % states))
        heap = heapq.nsmallest(wanted, heap)
    return np.array(paths, np.int64).reshape(len(paths), rows + 1)[:, :rows], np.array(log_probabilities)


def sample_paths(trellis: Trellis, count: int, random: np.random.Generator) -> IntArray:
    """Draws from the posterior, as [path, row]. The largest of log weights plus Gumbel noise is a draw from them."""
    rows, states, bounds = trellis.rows, trellis.chain.states, trellis.bounds
    (logs, _), moves = log_filtered(trellis), _Moves(trellis)
    paths = np.empty((count, rows), np.int64)
    at_once = max(1, _NOISE_AT_ONCE // max(1, logs.size))
    for first in range(0, count, at_once):
        batch = paths[first : first + at_once]
        noisy = random.standard_exponential((len(batch), rows, states))
        np.subtract(logs, np.log(noisy, out=noisy), out=noisy)
        stretches = np.append(np.arange(len(batch))[:, None] * rows + bounds[:-1], batch.size)
        moves.trace(noisy, stretches, states, batch)
    return paths


def path_log_probabilities(trellis: Trellis, paths: IntArray) -> FloatArray:
    """log P(path, observations) as [path, sequence], for paths that are possible."""
    chain, bounds, rows = trellis.chain, trellis.bounds, np.arange(trellis.rows)
    predicted, logs, steps = log_predicted(trellis)
    filled = np.diff(bounds) > 0
    first, last = bounds[:-1][filled], bounds[1:][filled] - 1
    following = np.roll(paths, -1, axis=1)
    following[:, last] = chain.states
    terms = _Moves(trellis).log_weights(rows, paths, following) + logs[rows, paths] - predicted[rows, paths] + steps
    terms[:, first] += predicted[first, paths[:, first]]
    totals = np.zeros((len(paths), len(filled)))
    totals[:, filled] = np.add.reduceat(terms, first, axis=1)
    return totals
