"""Paths other than the best: the runners-up, draws from the posterior, and draws from the chain itself."""

import heapq

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.engine.chain import logarithm
from wonham.engine.inference import log_filtered
from wonham.engine.job import Outputs
from wonham.engine.seams import solve
from wonham.engine.serial.viterbi import best_source
from wonham.engine.simd import Floats, Ints, Kernel, inline
from wonham.engine.trellis import EXACT_FORWARD, EXACT_VITERBI, Trellis

_NOISE_AT_ONCE = 2**20


@Kernel
def _trace(scores: Floats, log_into: Floats, states: int, bounds: Ints, following: int, path: Ints) -> None:
    """Go back through each stretch, always to the state that best leads into the one after it."""
    for stretch in range(len(bounds) - 1):
        state = following
        for row in range(bounds[stretch + 1] - 1, bounds[stretch] - 1, -1):
            path[row] = state = best_source(scores[row * states :], log_into[state * states :], states)


def best_paths(trellis: Trellis, count: int) -> tuple[IntArray, FloatArray]:
    """Up to `count` paths of one sequence, likeliest first, as [path, row], and their log-probabilities.

    Read backwards, a path keeps to Viterbi's choices but for a few detours, each of a known cost. Every path but the
    best is a likelier one with one more detour before all its others, so a heap of detours yields them in order.
    """
    rows, states, log_into = trellis.rows, trellis.chain.states, trellis.chain.log_into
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
        _trace.run(scores, log_into, states, np.array([0, row]), state, path)
        paths.append(path)
        log_probabilities.append(-cost)

        candidates, taken = scores[:row] + log_into[path[1 : row + 1]], (np.arange(row), path[:row])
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
    logs, _ = log_filtered(trellis)
    paths = np.empty((count, rows), np.int64)
    at_once = max(1, _NOISE_AT_ONCE // max(1, logs.size))
    for first in range(0, count, at_once):
        batch = paths[first : first + at_once]
        noisy = random.standard_exponential((len(batch), rows, states))
        np.subtract(logs, np.log(noisy, out=noisy), out=noisy)
        stretches = np.append(np.arange(len(batch))[:, None] * rows + bounds[:-1], batch.size)
        _trace.run(noisy, trellis.chain.log_into, states, stretches, states, batch)
    return paths


def path_log_probabilities(trellis: Trellis, paths: IntArray) -> FloatArray:
    """log P(path, observations) as [path, sequence], for paths that are possible."""
    chain, bounds, rows = trellis.chain, trellis.bounds, np.arange(trellis.rows)
    logs, predicted = np.empty((2, trellis.rows, chain.states))
    steps = np.empty(trellis.rows)
    out = Outputs(log_predicted=predicted, log_filtered=logs, step_log_likelihoods=steps)
    solve(EXACT_FORWARD, trellis._replace(ends=False), out)
    filled = np.diff(bounds) > 0
    first, last = bounds[:-1][filled], bounds[1:][filled] - 1
    terms = chain.log_into[paths, np.roll(paths, 1, axis=1)]
    terms[:, first] = logarithm(chain.initial)[paths[:, first]]
    terms[:, last] += chain.log_into[-1, paths[:, last]]
    terms += logs[rows, paths] - predicted[rows, paths] + steps
    totals = np.zeros((len(paths), len(filled)))
    totals[:, filled] = np.add.reduceat(terms, first, axis=1)
    return totals


@inline
def _choose(cumulative: Floats, width: int, uniform: float) -> int:
    low, high, point = 0, width - 1, uniform * cumulative[width - 1]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if cumulative[middle] <= point else (low, middle)
    return low


@Kernel
def _walk(cumulative: Floats, width: int, state: int, uniforms: Floats, path: Ints) -> int:
    for row in range(len(path)):
        path[row] = state
        state = _choose(cumulative[state * width :], width, uniforms[row])
        if state == width - 1:
            return row + 1
    return len(path)


@Kernel
def _choose_each(cumulative: Floats, width: int, laws: Ints, uniforms: Floats, chosen: Ints) -> None:
    for row in range(len(chosen)):
        chosen[row] = _choose(cumulative[laws[row] * width :], width, uniforms[row])


def walk(matrix: FloatArray, end: FloatArray, first: int, length: int, random: np.random.Generator) -> IntArray:
    """A path of the chain from state `first`, shorter than `length` if the chain ends."""
    cumulative, path = np.ascontiguousarray(np.column_stack([matrix, end]).cumsum(axis=1)), np.empty(length, np.int64)
    return path[: _walk.run(cumulative, len(matrix) + 1, first, random.random(length), path)]


def choose(laws: FloatArray, rows: IntArray, random: np.random.Generator) -> IntArray:
    """One draw from each of `laws[rows]`."""
    cumulative, chosen = np.ascontiguousarray(laws.cumsum(axis=1)), np.empty(len(rows), np.int64)
    _choose_each.run(cumulative, laws.shape[1], np.ascontiguousarray(rows, np.int64), random.random(len(rows)), chosen)
    return chosen
