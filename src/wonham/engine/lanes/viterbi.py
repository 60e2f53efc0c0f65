"""Viterbi's recursion: best = predicted + score, then predicted[j] = max over i of best[i] + log A[i, j].

It keeps the scores in place of back-pointers, and repeats the maximum along the best path alone.
"""

import math

from wonham.engine.chain import Links
from wonham.engine.evidence import Evidence, score, write_rows
from wonham.engine.job import NO_SEAM, LaneRoom, Outputs, Pieces, Seams
from wonham.engine.lanes.group import enter, step_forward
from wonham.engine.lanes.varying import matrix_offsets
from wonham.engine.limits import LOWEST, TIE
from wonham.engine.simd import (
    LANES,
    Floats,
    Ints,
    Kernel,
    Vector,
    Vectors,
    gather,
    inline,
    maximum,
    minimum,
    scalars,
    splat,
    where,
)
from wonham.engine.tables import Table, as_logs, best_source


@inline
def _score_paths(
    links: Links,
    table: Table | None,
    evidence: Evidence,
    pieces: Pieces,
    group: Ints,
    seams: Seams,
    room: LaneRoom,
    out: Outputs,
    totals: Floats,
) -> None:
    states, tile, width = links.states, room.tile, len(links.log_end)
    live = enter(links, table, pieces, group, seams, room)
    predicted, top, total = room.current, splat(0.0), splat(0.0)
    log_bridge = math.log(links.bridge)
    for first in range(0, tile.lengths[0], tile.steps):
        steps = min(tile.steps, tile.lengths[0] - first)
        score(evidence, states, tile, first, steps)
        for step in range(steps):
            best = room.filtered[(first + step) * states if out.backward else 0 :]
            total += tile.shifts[step] + top
            previous_top, top = top, splat(LOWEST)
            for state in range(states):
                best[state] = (predicted[state] - previous_top) + tile.scores[step * states + state]
                top = maximum(best[state], top)
            step_forward(links, table, room, first + step, best, predicted, True)
            for state in range(states if links.bridge else 0):
                predicted[state] = maximum(predicted[state], top + log_bridge)

            while live and tile.lengths[live - 1] == first + step + 1:
                live -= 1
                seam, last = pieces.after[group[live]], -math.inf
                for state in range(states):
                    at = state * LANES + live
                    last = max(last, scalars(best)[at] + (links.log_end[state] if seam == NO_SEAM else 0.0))
                    if seam != NO_SEAM:
                        seams.delivered_prediction[seam * width + state] = scalars(predicted)[at] - top[live]
                totals[group[live]] = total[live] + last


@inline
def _best_sources(
    links: Links, table: Table | None, room: LaneRoom, step: int, best: Vectors, following: Vector
) -> Vector:
    """`best_source` for all the lanes at once, which a full matrix allows."""
    states, top, winner = links.states, splat(-math.inf), splat(0.0)
    if table is None:
        offsets = following * states
    else:
        offsets = matrix_offsets(table, room, step) + minimum(following, states - 1)
    for state in range(states):
        if table is None:
            weights = gather(links.backward.weights[state:], offsets)
        else:
            weights = as_logs(gather(table.weights[state * states :], offsets), table.is_log)
            weights = where(following == states, links.log_end[state], weights)
        candidate = best[state] + weights
        winner = where(candidate > top + TIE, state, winner)
        top = maximum(candidate, top)
    return winner


@inline
def _trace_back(
    links: Links, table: Table | None, pieces: Pieces, group: Ints, seams: Seams, room: LaneRoom, out: Outputs
) -> None:
    states, tile, width = links.states, room.tile, len(links.log_end)
    seated, live = min(LANES, len(group)), 0
    room.current[0] = splat(0.0)
    for first in range((tile.lengths[0] - 1) // tile.steps * tile.steps, -1, -tile.steps):
        steps = min(tile.steps, tile.lengths[0] - first)
        for step in range(steps - 1, -1, -1):
            while live < seated and tile.lengths[live] == first + step + 1:
                seam = pieces.after[group[live]]
                scalars(room.current)[live] = (
                    float(states) if seam == NO_SEAM else seams.assumed_posterior[seam * width]
                )
                live += 1

            best = room.filtered[(first + step) * states :]
            if links.is_full:
                room.current[0] = _best_sources(links, table, room, first + step, best, room.current[0])
            else:
                for lane in range(live):
                    slot, following = room.origins[lane] + first + step, int(scalars(room.current)[lane])
                    source = best_source(
                        links.backward, links.log_end, table, slot, scalars(best)[lane:], LANES, following
                    )
                    scalars(room.current)[lane] = source
            tile.shifts[step] = room.current[0]
        if len(out.path):
            write_rows(tile.shifts, 1, tile, first, steps, out.path, tile.starts, 0)

    for lane in range(seated):
        seam = pieces.before[group[lane]]
        if seam != NO_SEAM:
            seams.delivered_posterior[seam * width] = scalars(room.current)[lane]


@Kernel
def viterbi(
    links: Links,
    table: Table | None,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    room: LaneRoom,
    out: Outputs,
    totals: Floats,
) -> None:
    for first in range(0, len(chosen), LANES):
        _score_paths(links, table, evidence, pieces, chosen[first:], seams, room, out, totals)
        if out.backward:
            _trace_back(links, table, pieces, chosen[first:], seams, room, out)
