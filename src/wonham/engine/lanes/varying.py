"""Products with a matrix that differs from lane to lane. Each weight is used as it is read, so none is kept."""

import math

from wonham.engine.job import LaneRoom
from wonham.engine.simd import (
    LANES,
    Ints,
    Vector,
    Vectors,
    as_vectors,
    gather,
    head,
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
def _weights_from(table: Table, room: LaneRoom, start: int) -> Vectors:
    """Of the next moves, as one vector a move. Turning a whole square over is far quicker than gathering it."""
    turned, square = room.matrix, room.matrix[LANES:]
    if table.moves < LANES:
        for move in range(table.moves):
            turned[move] = gather(table.weights[move:], as_vectors(room.offsets)[0])
        return head(turned, table.moves)
    first = min(start, table.moves - LANES)
    for lane in range(LANES):
        at, room.tile.offsets[lane] = int(room.offsets[lane]) + first, lane * LANES
        square[lane] = load(table.weights, at)
        for line in range(0, LANES, 8):
            prefetch(table.weights, at + line + _AHEAD)
    store_transposed(scalars(turned), room.tile.offsets, square)
    return head(turned, LANES)[start - first :]


@inline
def varying_product(
    states: int,
    table: Table,
    sources: Ints,
    targets: Ints,
    room: LaneRoom,
    step: int,
    source: Vectors,
    target: Vectors,
    terms: Vectors,
    maximises: bool,
) -> None:
    """`sum_product` or `max_product` with the matrices out of a step. `terms`, unless empty, keeps each move's."""
    nothing = splat(-math.inf if maximises else 0.0)
    for state in range(states):
        target[state] = nothing
    matrix_offsets(table, room, step)
    into, total = 0, nothing  # a run of moves into one state adds up in a register
    for start in range(0, table.moves, LANES):
        weights = _weights_from(table, room, start)
        for move in range(start, start + len(weights)):
            if targets[move] != into:
                target[into] = total
                into, total = targets[move], target[targets[move]]
            if maximises:
                total = maximum(total, source[sources[move]] + as_logs(weights[move - start], table.is_log))
            else:
                term = source[sources[move]] * floored(weights[move - start], table.is_log)
                total += term
                if len(terms):
                    terms[move] = term
    target[into] = total
