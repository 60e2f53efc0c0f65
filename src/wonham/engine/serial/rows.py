"""Rows in and out. Consecutive rows go through a tile with an equal run of them in each lane."""

import math

from wonham.engine.chain import Panels
from wonham.engine.evidence import Evidence, Tile, score, write_rows
from wonham.engine.job import SerialRoom
from wonham.engine.simd import LANES, Floats, copy, gather, inline, load_whole, maximum, scalars, splat, store, where
from wonham.engine.tables import Table, as_logs, floored
from wonham.engine.wide import wide_exp, widen


@inline
def deal(tile: Tile, start: int, count: int) -> int:
    """Share `count` rows among the lanes. Returns the length of a run."""
    run = (count + LANES - 1) // LANES
    for lane in range(LANES):
        tile.starts[lane] = start + lane * run
        tile.lengths[lane] = min(run, count - lane * run)
    return run


@inline
def score_rows(evidence: Evidence, states: int, room: SerialRoom, start: int, count: int) -> None:
    """Fill `room.scores` as [row, state] and `room.shifts` as [row]."""
    run = deal(room.tile, start, count)
    score(evidence, states, room.tile, 0, run)
    write_rows(room.tile.scores, states, room.tile, 0, run, room.scores, room.tile.starts, start)
    write_rows(room.tile.shifts, 1, room.tile, 0, run, room.shifts, room.tile.starts, start)
    # The last row's padding is read too, and must not be NaN.
    store(room.scores, count * states, splat(0.0))


@inline
def panels_at(panels: Panels, table: Table | None, room: SerialRoom, piece: int, step: int, logs: bool) -> Panels:
    """With the weights out of a step of a piece."""
    if table is None:
        return panels
    matrix = table.weights[table.picks[table.origins[piece] + step] * table.moves :]
    for entry in range(len(panels.moves) // LANES):
        moves = load_whole(panels.moves, entry * LANES)
        weights = where(moves < 0.0, -math.inf if table.is_log else 0.0, gather(matrix, maximum(moves, 0.0)))
        if logs:
            room.matrix[entry] = as_logs(weights, table.is_log)
        else:
            room.matrix[entry] = floored(weights, table.is_log)
            room.exact[entry] = wide_exp(weights) if table.is_log else widen(weights)
    return Panels(panels.bounds, panels.sources, panels.moves, scalars(room.matrix), room.exact, panels.trusted)


@inline
def write_law(evidence: Evidence, states: int, law: Floats, laws: Floats, row: int) -> None:
    """In the states that are reported."""
    target = laws[row * evidence.reported :]
    if evidence.reported == states:
        copy(target, law, states)
    else:
        for owner in range(evidence.reported):
            target[owner] = 0.0
        for state in range(states):
            target[evidence.owners[state]] += law[state]
