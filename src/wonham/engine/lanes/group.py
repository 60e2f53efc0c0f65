"""Putting a group of pieces into the lanes, with their matrices."""

import math

from wonham.engine.chain import Links, Panels
from wonham.engine.job import LaneRoom, Pieces, Seams, entry_of
from wonham.engine.lanes.products import max_product, sum_product
from wonham.engine.pattern import NO_MOVE
from wonham.engine.simd import (
    LANES,
    Ints,
    Vector,
    Vectors,
    as_vectors,
    gather,
    inline,
    load,
    prefetch,
    scalars,
    splat,
    store_transposed,
)
from wonham.engine.tables import Table, as_logs, floored

_AHEAD = 64  # weights; a matrix for each row is read once, from far memory


@inline
def enter(links: Links, table: Table | None, pieces: Pieces, group: Ints, seams: Seams, room: LaneRoom) -> int:
    """Seat the first LANES pieces of `group`, with their log start laws in `room.current`. Returns how many sit."""
    live = min(LANES, len(group))
    for lane in range(LANES):
        piece = group[min(lane, live - 1)]
        room.tile.starts[lane] = pieces.starts[piece]
        room.tile.lengths[lane] = pieces.lengths[piece] if lane < live else 0
        if table is not None:
            room.origins[lane] = table.origins[piece]
        start = entry_of(links, pieces, piece, seams)
        for state in range(links.states):
            scalars(room.current)[state * LANES + lane] = start[state]
    return live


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
def _weights_at(panels: Panels, table: Table, room: LaneRoom, step: int, logs: bool) -> Vectors:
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
def sum_step(panels: Panels, table: Table | None, room: LaneRoom, step: int, source: Vectors, target: Vectors) -> None:
    if table is None:
        sum_product(panels, panels.weights, source, target)
    else:
        sum_product(panels, _weights_at(panels, table, room, step, False), source, target)


@inline
def max_step(panels: Panels, table: Table | None, room: LaneRoom, step: int, source: Vectors, target: Vectors) -> None:
    if table is None:
        max_product(panels, panels.weights, source, target)
    else:
        max_product(panels, _weights_at(panels, table, room, step, True), source, target)
