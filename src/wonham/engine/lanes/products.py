"""The products of the transition matrix with a vector of states, for all the lanes at once.

They work on BLOCK target states at a time, so a target must have space for whole blocks. Where the matrix varies from
row to row, each lane has a different one, and those are first rearranged into one vector for each move.
"""

import math

from wonham.engine.arguments import LaneWorkspace
from wonham.engine.chain import BLOCK, PackedChain, Panels
from wonham.engine.matrix_table import MatrixTable, as_logs
from wonham.engine.pattern import NO_MOVE
from wonham.engine.silent_passes import pass_silent_lanes
from wonham.engine.simd import (
    LANES,
    Floats,
    Vector,
    Vectors,
    across_sum,
    as_vectors,
    gather,
    inline,
    load,
    log,
    maximum,
    prefetch,
    scalars,
    splat,
    store_transposed,
)
from wonham.engine.wide import floored

_PREFETCHED = 64  # weights in advance; a matrix for each row is read only once, from main memory


@inline
def step_forward(
    chain: PackedChain,
    table: MatrixTable | None,
    work: LaneWorkspace,
    step: int,
    source: Vectors,
    target: Vectors,
    maximises: bool,
) -> None:
    """target = source @ A, for the matrix out of `step`. If it `maximises`, in the max-plus algebra of logarithms."""
    if table is None:
        pass_silent_lanes(chain.forward, source, maximises)
        _product(chain.forward, table, chain.forward.weights, source, target, maximises)
        for state in range(chain.forward.emitting, 0 if maximises else chain.states):
            source[state] = splat(0.0)
    elif chain.is_full and chain.states >= LANES:
        _product_by_lanes(chain.states, table, work, step, source, target, maximises)
    else:
        _product(chain.forward, table, _weights_at(table, work, step, maximises), source, target, maximises)


@inline
def step_back(
    chain: PackedChain, table: MatrixTable | None, work: LaneWorkspace, step: int, source: Vectors, target: Vectors
) -> None:
    """target = A @ source, for the matrix out of `step`. A varying chain's weights are left in `work.matrix`."""
    if table is None:
        _sum_product(chain.backward, table, chain.backward.weights, source, target)
    else:
        _sum_product(chain.backward, table, _weights_at(table, work, step, False), source, target)


@inline
def _product(
    panels: Panels,
    table: MatrixTable | None,
    weights: Floats | Vectors,
    source: Vectors,
    target: Vectors,
    maximises: bool,
) -> None:
    if maximises:
        _max_product(panels, table, weights, source, target)
    else:
        _sum_product(panels, table, weights, source, target)


@inline
def _row(panels: Panels, table: MatrixTable | None, weights: Floats | Vectors, entry: int) -> tuple[Vector, ...]:
    """The BLOCK weights of an entry. Those of a varying chain are listed by move, after one for NO_MOVE."""
    if table is None:
        row = weights[entry * BLOCK :]
        return row[0], row[1], row[2], row[3]
    moves = panels.moves[entry * BLOCK :]
    return weights[moves[0] + 1], weights[moves[1] + 1], weights[moves[2] + 1], weights[moves[3] + 1]


@inline
def _sum_product(
    panels: Panels, table: MatrixTable | None, weights: Floats | Vectors, source: Vectors, target: Vectors
) -> None:
    """target[j] = sum over i of source[i] * A[i, j]"""
    for panel in range(len(panels.bounds) - 1):
        a = b = c = d = splat(0.0)
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            value, row = source[panels.sources[entry]], _row(panels, table, weights, entry)
            a, b, c, d = a + value * row[0], b + value * row[1], c + value * row[2], d + value * row[3]
        block = target[panel * BLOCK :]
        block[0], block[1], block[2], block[3] = a, b, c, d


@inline
def _max_product(
    panels: Panels, table: MatrixTable | None, weights: Floats | Vectors, source: Vectors, target: Vectors
) -> None:
    """target[j] = max over i of source[i] + log A[i, j]"""
    for panel in range(len(panels.bounds) - 1):
        a = b = c = d = splat(-math.inf)
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            score, row = source[panels.sources[entry]], _row(panels, table, weights, entry)
            a, b = maximum(a, score + row[0]), maximum(b, score + row[1])
            c, d = maximum(c, score + row[2]), maximum(d, score + row[3])
        block = target[panel * BLOCK :]
        block[0], block[1], block[2], block[3] = a, b, c, d


@inline
def add_counts(panels: Panels, sources: Vectors, targets: Vectors, steps: int, counts: Floats) -> None:
    """counts[the move at i, j] += A[i, j] * sum over steps and lanes of sources[i, step] * targets[j, step]"""
    for panel in range(len(panels.bounds) - 1):
        block = targets[panel * BLOCK * steps :]
        for entry in range(panels.bounds[panel], panels.bounds[panel + 1]):
            run = sources[panels.sources[entry] * steps :]
            a = b = c = d = splat(0.0)
            for step in range(steps):
                value = run[step]
                a, b = a + value * block[step], b + value * block[steps + step]
                c, d = c + value * block[2 * steps + step], d + value * block[3 * steps + step]
            _add_count(panels, entry * BLOCK, a, counts)
            _add_count(panels, entry * BLOCK + 1, b, counts)
            _add_count(panels, entry * BLOCK + 2, c, counts)
            _add_count(panels, entry * BLOCK + 3, d, counts)


@inline
def _add_count(panels: Panels, i: int, sums: Vector, counts: Floats) -> None:
    if panels.moves[i] != NO_MOVE:
        counts[panels.moves[i]] += panels.weights[i] * across_sum(sums)


@inline
def write_shares(
    panels: Panels, weights: Vectors, source: Vectors, target: Vectors, factor: Vector, shares: Vectors
) -> None:
    """shares[the move at i, j] = factor * source[i] * A[i, j] * target[j]"""
    for panel in range(len(panels.bounds) - 1):
        for i in range(panels.bounds[panel] * BLOCK, panels.bounds[panel + 1] * BLOCK):
            if panels.moves[i] != NO_MOVE:
                weighted = factor * source[panels.sources[i // BLOCK]] * weights[panels.moves[i] + 1]
                shares[panels.moves[i]] = weighted * target[panel * BLOCK + i % BLOCK]


@inline
def matrix_offsets(table: MatrixTable, work: LaneWorkspace, step: int) -> Vector:
    """Where each lane's matrix out of a step begins in the table. A lane that has run out takes the first lane's."""
    for lane in range(LANES):
        slot = work.origins[lane if step < work.tile.lengths[lane] else 0] + step
        work.offsets[lane] = table.picks[slot] * table.moves
    return as_vectors(work.offsets)[0]


@inline
def _by_move(table: MatrixTable, work: LaneWorkspace, target: Vectors) -> None:
    """Rearrange the lanes' matrices into one vector a move. Transposing squares is far quicker than gathering."""
    square = target[table.moves :]
    for lane in range(LANES):
        work.tile.offsets[lane] = lane * LANES
    for start in range(0, table.moves, LANES):
        first = min(start, table.moves - LANES)
        for lane in range(LANES):
            at = int(work.offsets[lane]) + first
            square[lane] = load(table.weights, at)
            for line in range(0, LANES, 8):
                prefetch(table.weights, at + line + _PREFETCHED)
        store_transposed(scalars(target[first:]), work.tile.offsets, square)


@inline
def _weights_at(table: MatrixTable, work: LaneWorkspace, step: int, logs: bool) -> Vectors:
    """The weight of NO_MOVE and then of each move out of a step, with each lane's taken from its own matrix."""
    offsets, by_move = matrix_offsets(table, work, step), work.matrix[1:]
    if table.moves >= LANES:
        _by_move(table, work, by_move)
    else:
        for move in range(table.moves):
            by_move[move] = gather(table.weights[move:], offsets)
    work.matrix[0] = splat(-math.inf if logs else 0.0)
    for move in range(0 if logs and table.is_log else table.moves):
        by_move[move] = log(by_move[move]) if logs else floored(by_move[move], table.is_log)
    return work.matrix


@inline
def _product_by_lanes(
    states: int, table: MatrixTable, work: LaneWorkspace, step: int, source: Vectors, target: Vectors, maximises: bool
) -> None:
    """The product for full matrices of LANES states or more. They are read in order, and the results transposed."""
    matrix_offsets(table, work, step)
    blocks = (states + LANES - 1) // LANES
    for lane in range(LANES):
        matrix, work.tile.offsets[lane] = table.weights[int(work.offsets[lane]) :], lane * LANES
        following = table.weights[int(work.offsets[(lane + 1) % LANES]) + (lane == LANES - 1) * table.moves :]
        for block in range(blocks):
            column, total = min(block * LANES, states - LANES), splat(-math.inf if maximises else 0.0)
            for state in range(states):
                value, weights = splat(scalars(source)[state * LANES + lane]), load(matrix, state * states + column)
                if maximises:
                    total = maximum(total, value + as_logs(weights, table.is_log))
                else:
                    total += value * floored(weights, table.is_log)
                for line in range(0, LANES, 8):
                    prefetch(following, (block * states + state) * LANES + line)
            work.matrix[block * LANES + lane] = total
    for block in range(blocks):
        first = min(block * LANES, states - LANES)
        store_transposed(scalars(target[first:]), work.tile.offsets, work.matrix[block * LANES :])
