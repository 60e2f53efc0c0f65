"""Viterbi's recursion: best = predicted + score, then predicted[j] = max over i of best[i] + log A[i, j]."""

import math

from wonham.engine.chain import Links
from wonham.engine.evidence import Evidence
from wonham.engine.job import NO_SEAM, Outputs, Pieces, Seams, SerialRoom, entry_of
from wonham.engine.limits import LOWEST
from wonham.engine.serial.products import max_product
from wonham.engine.serial.rows import panels_at, score_rows
from wonham.engine.simd import (
    LANES,
    Floats,
    Ints,
    Kernel,
    across_max,
    as_vectors,
    copy,
    inline,
    load,
    maximum,
    scalars,
    splat,
)
from wonham.engine.tables import Table, best_source


@inline
def _score_paths(
    links: Links,
    table: Table | None,
    evidence: Evidence,
    pieces: Pieces,
    piece: int,
    seams: Seams,
    room: SerialRoom,
    out: Outputs,
) -> float:
    states, width, blocks = links.states, len(links.log_end), len(links.log_end) // LANES
    start, stop = pieces.starts[piece], pieces.starts[piece] + pieces.lengths[piece]
    predicted, after = as_vectors(entry_of(links, pieces, piece, seams)), pieces.after[piece]
    best, top, total = as_vectors(room.filtered), 0.0, 0.0
    for first in range(start, stop, room.tile.steps * LANES):
        count = min(room.tile.steps * LANES, stop - first)
        score_rows(evidence, states, room, first, count)
        for step in range(count):
            best = as_vectors(room.filtered)[(first + step - start) * blocks if out.backward else 0 :]
            total += room.shifts[step] + top
            tops = splat(LOWEST)
            for block in range(blocks):
                best[block] = predicted[block] + (load(room.scores, step * states + block * LANES) - top)
                tops = maximum(best[block], tops)
            top, predicted = across_max(tops), room.plain
            panels = panels_at(links.forward, table, room, piece, first + step - start, True)
            max_product(panels, scalars(best), predicted)
            if len(out.log_filtered):
                copy(out.log_filtered[(first + step) * states :], scalars(best), states)

    last = splat(-math.inf)
    for block in range(blocks):
        if after == NO_SEAM:
            last = maximum(best[block] + as_vectors(links.log_end)[block], last)
        else:
            last = maximum(best[block], last)
            as_vectors(seams.delivered_prediction[after * width :])[block] = predicted[block] - top
    return total + across_max(last)


@inline
def _trace_back(
    links: Links, table: Table | None, pieces: Pieces, piece: int, seams: Seams, room: SerialRoom, out: Outputs
) -> None:
    states, width = links.states, len(links.log_end)
    start, before, after = pieces.starts[piece], pieces.before[piece], pieces.after[piece]
    winner = states if after == NO_SEAM else int(seams.assumed_posterior[after * width])
    for step in range(pieces.lengths[piece] - 1, -1, -1):
        slot = 0 if table is None else table.origins[piece] + step
        winner = best_source(
            links.backward, links.log_end, table, slot, scalars(room.filtered)[step * width :], 1, winner
        )
        if len(out.path):
            out.path[start + step] = winner
    if before != NO_SEAM:
        seams.delivered_posterior[before * width] = winner


@Kernel
def viterbi(
    links: Links,
    table: Table | None,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    room: SerialRoom,
    out: Outputs,
    totals: Floats,
) -> None:
    for i in range(len(chosen)):
        totals[chosen[i]] = _score_paths(links, table, evidence, pieces, chosen[i], seams, room, out)
        if out.backward:
            _trace_back(links, table, pieces, chosen[i], seams, room, out)
