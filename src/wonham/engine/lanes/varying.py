"""Matrices that differ from lane to lane."""

import math

from wonham.engine.chain import Panels
from wonham.engine.job import LaneRoom
from wonham.engine.pattern import NO_MOVE
from wonham.engine.simd import (
    LANES,
    Vector,
    Vectors,
    as_vectors,
    gather,
    inline,
    load,
    maximum,
    prefetch,
    scalars,
    splat,
    store_transposed,
)
from wonham.engine.tables import Table, as_logs, floored

_AHEAD = 64  # weights; a matrix for each row is read once, from far memory


@inline
def matrix_offsets(table: Table, room: LaneRoom, step: int) -> Vector:
    """Where each lane's matrix out of a step begins in the table. A lane that has run out takes the first lane's."""
    for lane in range(LANES):
        slot = room.origins[lane if step < room.tile.lengths[lane] else 0] + step
        room.offsets[lane] = table.picks[slot] * table.moves
    return as_vectors(room.offsets)[0]


@inline
def _by_move(table: Table, room: LaneRoom, target: Vectors) -> None:
    """Each lane's matrix, as one vector a move. Turning whole squares over is far quicker than gathering them."""
    square = target[table.moves :]
    for lane in range(LANES):
        room.tile.offsets[lane] = lane * LANES
    for start in range(0, table.moves, LANES):
        first = min(start, table.moves - LANES)
        for lane in range(LANES):
            at = int(room.offsets[lane]) + first
            square[lane] = load(table.weights, at)
            for line in range(0, LANES, 8):
                prefetch(table.weights, at + line + _AHEAD)
        store_transposed(scalars(target[first:]), room.tile.offsets, square)


@inline
def weights_at(panels: Panels, table: Table, room: LaneRoom, step: int, logs: bool) -> Vectors:
    """The panels' weights out of a step, with each lane's own."""
    offsets, turned = matrix_offsets(table, room, step), room.matrix[len(panels.moves) :]
    if table.moves >= LANES:
        _by_move(table, room, turned)
    else:
        for move in range(table.moves):
            turned[move] = gather(table.weights[move:], offsets)
    for i in range(len(panels.moves)):
        if panels.moves[i] == NO_MOVE:
            room.matrix[i] = splat(-math.inf if logs else 0.0)
        else:
            weights = turned[panels.moves[i]]
            room.matrix[i] = as_logs(weights, table.is_log) if logs else floored(weights, table.is_log)
    return room.matrix


@inline
def product_by_lanes(
    states: int, table: Table, room: LaneRoom, step: int, source: Vectors, target: Vectors, maximises: bool
) -> None:
    """For full matrices with rows of at least a vector. They are read as they lie, and only the results are turned."""
    matrix_offsets(table, room, step)
    blocks = (states + LANES - 1) // LANES
    for lane in range(LANES):
        matrix, room.tile.offsets[lane] = table.weights[int(room.offsets[lane]) :], lane * LANES
        following = table.weights[int(room.offsets[(lane + 1) % LANES]) + (lane == LANES - 1) * table.moves :]
        for block in range(blocks):
            column, total = min(block * LANES, states - LANES), splat(-math.inf if maximises else 0.0)
            for state in range(states):
                law, weights = splat(scalars(source)[state * LANES + lane]), load(matrix, state * states + column)
                if maximises:
                    total = maximum(total, law + as_logs(weights, table.is_log))
                else:
                    total += law * floored(weights, table.is_log)
                for line in range(0, LANES, 8):
                    prefetch(following, (block * states + state) * LANES + line)
            room.matrix[block * LANES + lane] = total
    for block in range(blocks):
        first = min(block * LANES, states - LANES)
        store_transposed(scalars(target[first:]), room.tile.offsets, room.matrix[block * LANES :])
