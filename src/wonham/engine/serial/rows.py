"""Consecutive rows through a tile: each lane takes an equal run of them."""

from wonham.engine.evidence import Evidence, Tile, score, write_rows
from wonham.engine.job import SerialRoom
from wonham.engine.simd import LANES, inline, splat, store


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
    write_rows(room.tile.scores, states, room.tile, 0, run, room.scores, start)
    write_rows(room.tile.shifts, 1, room.tile, 0, run, room.shifts, start)
    # The last row's padding is read too, and must not be NaN.
    store(room.scores, count * states, splat(0.0))
