"""The transition matrices of one kernel call, where they vary from row to row, and the lookup of single moves.

Each step's matrix is loaded into the panels, and the same products then run on it as on a fixed one. Kernels take
`table=None` for a fixed chain. Numba compiles that case apart, without the branches that it never takes.
"""

import math
from typing import NamedTuple

import numpy as np

from wonham.common.arrays import IntArray
from wonham.engine.arguments import Pieces
from wonham.engine.chain import NO_FLOATS, Chain, Matrices, Panels, logarithm
from wonham.engine.limits import TIE
from wonham.engine.simd import Floats, Ints, Vector, inline, log


class MatrixTable(NamedTuple):
    """The matrices of one kernel call. Each step of each piece has a slot, for the move out of its row."""

    weights: Floats  # [matrix, move]
    moves: int
    is_log: bool
    picks: Ints  # the matrix of each slot
    origins: Ints  # each piece's first slot
    shares: Floats = NO_FLOATS  # [slot, move]: the posterior, if it is wanted


def table_for(
    chain: Chain, pieces: Pieces, chosen: IntArray, wants_shares: bool, maximises: bool
) -> tuple[MatrixTable, IntArray, Matrices]:
    """Ask the chain for the pieces' matrices. Also returns the row that each slot leads into, and those matrices."""
    lengths, origins = pieces.lengths[chosen], np.empty(len(pieces.starts), np.int64)
    origins[chosen] = firsts = lengths.cumsum() - lengths
    rows = np.repeat(pieces.starts[chosen] + 1 - firsts, lengths)
    rows += np.arange(len(rows))
    assert chain.varying
    matrices = chain.varying.matrices(np.minimum(rows, chain.varying.rows - 1, out=rows))
    shares = np.zeros((len(rows), chain.pattern.moves)) if wants_shares else NO_FLOATS
    weights, index = np.ascontiguousarray(matrices.weights, np.float64), np.ascontiguousarray(matrices.picks, np.int64)
    is_log = matrices.is_log
    if maximises and not is_log and 2 * len(weights) <= len(rows):  # a matrix that recurs has its logarithms taken once
        weights, is_log = logarithm(weights), True
    return MatrixTable(weights, chain.pattern.moves, is_log, index, origins, shares), rows, matrices


@inline
def as_logs(weights: Vector, is_log: bool) -> Vector:
    return weights if is_log else log(weights)


@inline
def entries_into(into: Panels, target: int) -> tuple[int, int]:
    """The range of entries that lead into a state. A target after the last state is the end, which any may enter."""
    states = len(into.bounds) - 1
    return (0, states) if target == states else (into.bounds[target], into.bounds[target + 1])


@inline
def incoming_move(
    into: Panels, log_end: Floats, table: MatrixTable | None, slot: int, ends: bool, entry: int
) -> tuple[int, float]:
    """The source and the log weight of an entry. If it `ends` the sequence, the entry is the source itself."""
    if ends:
        return entry, log_end[entry]
    if table is None:
        return into.sources[entry], into.weights[entry]
    weight = table.weights[table.picks[slot] * table.moves + into.moves[entry]]
    return into.sources[entry], weight if table.is_log else math.log(weight)


@inline
def best_source(
    into: Panels, log_end: Floats, table: MatrixTable | None, slot: int, scores: Floats, stride: int, target: int
) -> int:
    """The state from which the best path enters `target`, past any silent nodes."""
    while True:
        target = _best_node(into, log_end, table, slot, scores, stride, target)
        if target < into.emitting:
            return target


@inline
def _best_node(
    into: Panels, log_end: Floats, table: MatrixTable | None, slot: int, scores: Floats, stride: int, target: int
) -> int:
    states, (first, stop) = len(into.bounds) - 1, entries_into(into, target)
    top, winner = -math.inf, 0
    for entry in range(first, stop):
        source, weight = incoming_move(into, log_end, table, slot, target == states, entry)
        candidate = scores[source * stride] + weight
        winner = source if candidate > top + TIE else winner
        top = candidate if candidate > top else top
    return winner
