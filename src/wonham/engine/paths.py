"""Paths other than the best: the runners-up, and draws from the posterior."""

import heapq
import math
from functools import cached_property
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.arguments import Outputs
from wonham.engine.chain import NO_INTS, PackedChain, logarithm
from wonham.engine.inference import allocate_table, log_filtered, log_predicted
from wonham.engine.matrix_table import MatrixTable, best_source, entries_into, incoming_move
from wonham.engine.pattern import NO_MOVE
from wonham.engine.runner import EXACT_VITERBI, packed_for
from wonham.engine.seams import solve
from wonham.engine.simd import Floats, Ints, Kernel
from wonham.engine.trellis import Trellis

_DRAWS_AT_ONCE = 2**18
_DETOURS_AT_ONCE = 1024


@Kernel
def _trace(
    packed: PackedChain, table: MatrixTable | None, scores: Floats, rows: int, following: int, path: Ints
) -> None:
    """Go back through the first rows, always to the state that best leads into the one after it."""
    for row in range(rows - 1, -1, -1):
        following = best_source(
            packed.backward, packed.log_end, table, row, scores[row * packed.states :], 1, following
        )
        path[row] = following


@Kernel
def _detours(
    packed: PackedChain,
    table: MatrixTable | None,
    scores: Floats,
    path: Ints,
    first: int,
    stop: int,
    most: float,
    found: Floats,
) -> tuple[int, int]:
    """List the other ways into the path's states that cost less than `most`, as [detour, (cost, row, state)].

    Returns the row at which there was no more space, or else `stop`, and how many were found.
    """
    into, states, count = packed.backward, packed.states, 0
    for row in range(first, stop):
        start, end = entries_into(into, path[row + 1])
        if 3 * (count + end - start) > len(found):
            return row, count
        ends, best, taken = path[row + 1] == states, scores[row * states :], 0.0
        for entry in range(start, end):
            source, weight = incoming_move(into, packed.log_end, table, row, ends, entry)
            taken = best[source] + weight if source == path[row] else taken
        for entry in range(start, end):
            source, weight = incoming_move(into, packed.log_end, table, row, ends, entry)
            cost = max(taken - (best[source] + weight), 0.0)
            if cost < most and source != path[row]:
                found[3 * count], found[3 * count + 1], found[3 * count + 2] = cost, row, source
                count += 1
    return stop, count


@Kernel
def _draw(
    packed: PackedChain,
    table: MatrixTable | None,
    logs: Floats,
    bounds: Ints,
    log_ends: Floats,
    uniforms: Floats,
    odds: Floats,
    paths: Ints,
) -> None:
    """Go back through each sequence of each path, drawing each state among those that lead into the one after it."""
    into, states, rows = packed.backward, packed.states, bounds[len(bounds) - 1]
    for origin in range(0, len(paths), rows):
        for sequence in range(len(bounds) - 1):
            state, log_end = states, log_ends[sequence * len(packed.log_end) :]
            for row in range(bounds[sequence + 1] - 1, bounds[sequence] - 1, -1):
                first, stop = entries_into(into, state)
                top, total, ends = -math.inf, 0.0, state == states
                for entry in range(first, stop):
                    source, weight = incoming_move(into, log_end, table, row, ends, entry)
                    odds[entry - first] = logs[row * states + source] + weight
                    top = max(top, odds[entry - first])
                for way in range(stop - first):
                    total += math.exp(odds[way] - top)
                    odds[way] = total
                way, point = 0, uniforms[origin + row] * total
                while odds[way] <= point and odds[way] < total:
                    way += 1
                paths[origin + row] = state = way if ends else into.sources[first + way]


class _AllMatrices:
    """The matrices out of all of a trellis's rows, held at once for the kernels that follow single paths."""

    def __init__(self, trellis: Trellis) -> None:
        self.trellis, self.chain, self.rows = trellis, trellis.chain, trellis.rows

    @cached_property
    def table(self) -> MatrixTable:
        weights, picks, is_log = self.chain.matrices(np.arange(1, self.rows + 1))
        logs = np.ascontiguousarray(weights if is_log else logarithm(weights))
        return MatrixTable(logs, self.chain.pattern.moves, True, np.ascontiguousarray(picks, np.int64), NO_INTS)

    def run(self, kernel: Kernel, *arguments: Any) -> Any:
        packed = packed_for(self.trellis._replace(ends=bool(np.all(self.trellis.ends))), maximises=True)
        if self.chain.varying is None:
            return kernel.run(packed, None, *arguments)
        return kernel.run_with_all(packed, self.table, *arguments)

    def cheapest_detours(self, scores: FloatArray, path: IntArray, rows: int, most: float, count: int) -> FloatArray:
        """Up to `count` detours that cost under `most`, from a path's first `rows`, as [detour, (cost, row, state)]."""
        found, row, kept = np.empty((2 * count + self.chain.states + _DETOURS_AT_ONCE, 3)), 0, 0
        while row < rows:
            row, more = self.run(_detours, scores, path, row, rows, most, found[kept:])
            kept += more
            if kept > count:
                found[:count] = found[np.argpartition(found[:kept, 0], count - 1)[:count]]
                kept, most = count, found[count - 1, 0]
        return found[:kept]

    def log_weights(self, rows: IntArray, sources: IntArray, targets: IntArray) -> FloatArray:
        """The log weights of moves out of `rows`. A target after the last state is the end."""
        ends = targets == self.chain.states
        moves = self.chain.pattern.find(sources, np.where(ends, 0, targets))
        logs = np.where(moves == NO_MOVE, -np.inf, self.table.weights[self.table.picks[rows], moves])
        sequences = self.trellis.bounds.searchsorted(rows, "right") - 1
        return np.where(ends, self.trellis.log_ends()[sequences, sources], logs)


def best_paths(trellis: Trellis, count: int) -> tuple[IntArray, FloatArray]:
    """Up to `count` paths of one sequence, likeliest first, as [path, row], and their log-probabilities.

    Read backwards, a path keeps to Viterbi's choices but for a few detours, each of a known cost. Every path but the
    best is a likelier one with one more detour before all its others, so a heap of detours yields them in order.
    """
    trellis = trellis.direct(maximises=True)
    rows, states, moves = trellis.rows, trellis.chain.states, _AllMatrices(trellis)
    scores = allocate_table(rows, states)
    (best,) = solve(EXACT_VITERBI, trellis, Outputs(log_filtered=scores))
    paths: list[IntArray] = []
    log_probabilities = []
    # Each entry: the cost so far, the path left, and the row and state of the detour. The end is one row more.
    heap, too_costly = [(-float(best), -1, rows, states)], np.inf
    while heap and heap[0][0] < np.inf:
        cost, parent, row, state = heapq.heappop(heap)
        path = paths[parent].copy() if paths else np.empty(rows + 1, np.int64)
        path[row] = state
        moves.run(_trace, scores, row, state, path)
        paths.append(path)
        log_probabilities.append(-cost)

        if not (wanted := count - len(paths)):
            break
        for extra, at, source in moves.cheapest_detours(scores, path, row, too_costly - cost, wanted).tolist():
            heapq.heappush(heap, (cost + extra, len(paths) - 1, int(at), int(source)))
        if len(heap) > 2 * wanted:
            heap = heapq.nsmallest(wanted, heap)
            too_costly = heap[-1][0]
    return np.array(paths, np.int64).reshape(len(paths), rows + 1)[:, :rows], np.array(log_probabilities)


def sample_paths(trellis: Trellis, count: int, random: np.random.Generator) -> IntArray:
    """Draw paths from the posterior, as [path, row], by filtering forward and sampling backward."""
    trellis = trellis.direct()
    (logs, _), moves, log_ends = log_filtered(trellis), _AllMatrices(trellis), trellis.log_ends()
    paths, odds = np.empty((count, trellis.rows), np.int64), np.empty(trellis.chain.states)
    at_once = max(1, _DRAWS_AT_ONCE // max(1, trellis.rows))
    for first in range(0, count if trellis.rows else 0, at_once):
        batch = paths[first : first + at_once]
        moves.run(_draw, logs, trellis.bounds, log_ends, random.random(batch.size), odds, batch)
    return paths


def path_log_probabilities(trellis: Trellis, paths: IntArray) -> FloatArray:
    """log P(path, observations) as [path, sequence], for paths that are possible."""
    trellis = trellis.direct()
    chain, bounds, rows = trellis.chain, trellis.bounds, np.arange(trellis.rows)
    predicted, logs, steps = log_predicted(trellis)
    filled = np.diff(bounds) > 0
    first, last = bounds[:-1][filled], bounds[1:][filled] - 1
    following = np.roll(paths, -1, axis=1)
    following[:, last] = chain.states
    terms = (
        _AllMatrices(trellis).log_weights(rows, paths, following) + logs[rows, paths] - predicted[rows, paths] + steps
    )
    terms[:, first] += predicted[first, paths[:, first]]
    totals = np.zeros((len(paths), len(filled)))
    totals[:, filled] = np.add.reduceat(terms, first, axis=1)
    return totals
