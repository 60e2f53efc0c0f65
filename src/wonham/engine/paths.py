"""Paths other than the best: the runners-up, and draws from the posterior."""

import heapq
import math
from typing import Any

import numpy as np

from wonham.arrays import FloatArray, IntArray
from wonham.engine.chain import NO_INTS, Links, logarithm
from wonham.engine.inference import by_row, log_filtered, log_predicted
from wonham.engine.job import Outputs
from wonham.engine.pattern import NO_MOVE
from wonham.engine.seams import solve
from wonham.engine.simd import Floats, Ints, Kernel
from wonham.engine.tables import Table, best_source, way_in
from wonham.engine.trellis import EXACT_VITERBI, Trellis

_DRAWS_AT_ONCE = 2**18


@Kernel
def _trace(links: Links, table: Table | None, scores: Floats, rows: int, following: int, path: Ints) -> None:
    """Go back through the first rows, always to the state that best leads into the one after it."""
    for row in range(rows - 1, -1, -1):
        following = best_source(links.backward, links.log_end, table, row, scores[row * links.states :], 1, following)
        path[row] = following


@Kernel
def _draw(
    links: Links, table: Table | None, logs: Floats, bounds: Ints, uniforms: Floats, odds: Floats, paths: Ints
) -> None:
    """Go back through each sequence of each path, drawing each state among those that lead into the one after it."""
    into, states, rows = links.backward, links.states, bounds[len(bounds) - 1]
    for origin in range(0, len(paths), rows):
        for sequence in range(len(bounds) - 1):
            state = states
            for row in range(bounds[sequence + 1] - 1, bounds[sequence] - 1, -1):
                first, stop = (0, states) if state == states else (into.bounds[state], into.bounds[state + 1])
                top, total, ends = -math.inf, 0.0, state == states
                for entry in range(first, stop):
                    source, weight = way_in(into, links.log_end, table, row, ends, entry)
                    odds[entry - first] = logs[row * states + source] + weight
                    top = max(top, odds[entry - first])
                for way in range(stop - first):
                    total += math.exp(odds[way] - top)
                    odds[way] = total
                way, point = 0, uniforms[origin + row] * total
                while odds[way] <= point and odds[way] < total:
                    way += 1
                paths[origin + row] = state = way if ends else into.sources[first + way]


class _Moves:
    """A trellis's matrices out of all its rows at once."""

    def __init__(self, trellis: Trellis) -> None:
        self.chain, self.rows = trellis.chain, trellis.rows
        weights, self.index, is_log = self.chain.matrices(np.arange(1, self.rows + 1))
        self.logs = np.ascontiguousarray(weights if is_log else logarithm(weights))

    def run(self, kernel: Kernel, *arguments: Any) -> None:
        links = self.chain.serial_maxima
        if self.chain.varying is None:
            kernel.run(links, None, *arguments)
        else:
            index = np.ascontiguousarray(self.index, np.int64)
            kernel.run_with_all(links, Table(self.logs, self.chain.pattern.moves, True, index, NO_INTS), *arguments)

    def ways_into(self, following: IntArray) -> tuple[IntArray, IntArray, FloatArray]:
        """The row, the source and the log weight of every move out of each row r into `following[r]`."""
        states, (bounds, sources, moves, _) = self.chain.states, self.chain.pattern.layout(1)
        ends = len(following) > 0 and following[-1] == states
        targets = following[: len(following) - ends]
        counts = bounds[targets + 1] - bounds[targets]
        rows = np.repeat(np.arange(len(targets)), counts)
        entries = np.arange(len(rows)) + (bounds[targets] - (counts.cumsum() - counts))[rows]
        ways = rows, sources[entries], self.logs[self.index[rows], moves[entries, 0]]
        if not ends:
            return ways
        last = np.full(states, len(targets)), np.arange(states), self.chain.log_end[:states]
        return np.append(ways[0], last[0]), np.append(ways[1], last[1]), np.append(ways[2], last[2])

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
    scores = by_row(rows, states)
    (best,) = solve(EXACT_VITERBI, trellis, Outputs(log_filtered=scores))
    paths: list[IntArray] = []
    log_probabilities = []
    # Each entry: the cost so far, the path left, and the row and state of the detour. The end is one row more.
    heap, too_costly = [(-float(best), -1, rows, states)], np.inf
    while heap and heap[0][0] < np.inf and len(paths) < count:
        cost, parent, row, state = heapq.heappop(heap)
        path = paths[parent].copy() if paths else np.empty(rows + 1, np.int64)
        path[row] = state
        moves.run(_trace, scores, row, state, path)
        paths.append(path)
        log_probabilities.append(-cost)

        at, sources, weights = moves.ways_into(path[1 : row + 1])
        candidates, taken = scores[at, sources] + weights, sources == path[at]
        wanted, costs = count - len(paths), cost + np.maximum(candidates[taken][at] - candidates, 0.0)
        detours = np.flatnonzero(~taken & (costs < too_costly))
        if wanted < len(detours):
            detours = detours[np.argpartition(costs[detours], wanted)[:wanted]]
        for index in detours.tolist():
            heapq.heappush(heap, (float(costs[index]), len(paths) - 1, int(at[index]), int(sources[index])))
        if len(heap) > 2 * wanted > 0:
            heap = heapq.nsmallest(wanted, heap)
            too_costly = heap[-1][0]
    return np.array(paths, np.int64).reshape(len(paths), rows + 1)[:, :rows], np.array(log_probabilities)


def sample_paths(trellis: Trellis, count: int, random: np.random.Generator) -> IntArray:
    """Draws from the posterior, as [path, row]."""
    (logs, _), moves = log_filtered(trellis), _Moves(trellis)
    paths, odds = np.empty((count, trellis.rows), np.int64), np.empty(trellis.chain.states)
    at_once = max(1, _DRAWS_AT_ONCE // max(1, trellis.rows))
    for first in range(0, count if trellis.rows else 0, at_once):
        batch = paths[first : first + at_once]
        moves.run(_draw, logs, trellis.bounds, random.random(batch.size), odds, batch)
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
