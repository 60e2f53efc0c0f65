"""The backward recursion: smoothed = filtered * (A @ ratios), where ratios = smoothed / predicted of the next row.

In this form it needs no likelihoods and no rescaling, and an error in the smoothed law never grows.
"""

import math

from wonham.engine.chain import Links
from wonham.engine.evidence import Evidence, accumulate, report, write_rows
from wonham.engine.job import NO_SEAM, LaneRoom, Outputs, Pieces, Seams, start_of
from wonham.engine.lanes.forward import ending, forward_group
from wonham.engine.lanes.group import step_back
from wonham.engine.lanes.products import add_counts, write_shares
from wonham.engine.limits import FLOOR, TRUSTED
from wonham.engine.simd import LANES, Floats, Ints, Kernel, as_vectors, inline, maximum, scalars, splat, where
from wonham.engine.tables import Table


@inline
def _backward_group(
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
    states, tile, width, sums = links.states, room.tile, len(links.log_end), out.sums
    later, ratios, end = room.current, room.ratios, scalars(room.end)
    seated, live = min(LANES, len(group)), 0

    # A lane holds zeros until its piece's last row, and throughout if the piece is not trusted.
    for state in range(states):
        later[state] = splat(0.0)
    for lane in range(LANES):
        room.weights[lane] = pieces.weights[group[lane]] if lane < seated and len(pieces.weights) else 1.0
    weight = as_vectors(room.weights)[0]

    for first in range((tile.lengths[0] - 1) // tile.steps * tile.steps, -1, -tile.steps):
        steps = min(tile.steps, tile.lengths[0] - first)
        for step in range(steps - 1, -1, -1):
            filtered, predicted = room.filtered[(first + step) * states :], room.predicted[(first + step) * states :]
            joining = live
            while live < seated and tile.lengths[live] == first + step + 1:
                seam = pieces.after[group[live]]
                if seam != NO_SEAM and not math.isnan(totals[group[live]]):
                    for state in range(states):
                        scalars(later)[state * LANES + live] = seams.assumed_posterior[seam * width + state]
                live += 1

            for state in range(states):
                ratios[state] = later[state] / maximum(predicted[state], TRUSTED)
            step_back(links, table, room, first + step, ratios, later)

            for lane in range(joining, live):
                if pieces.after[group[lane]] == NO_SEAM and not math.isnan(totals[group[lane]]):
                    inverse = 1.0 / ending(links, scalars(filtered)[lane:], end)
                    for state in range(states):
                        scalars(later)[state * LANES + lane] = end[state] * inverse
                    for state in range(len(sums.last)):
                        share = scalars(filtered)[state * LANES + lane] * end[state] * inverse
                        sums.last[state] += room.weights[lane] * share

            for state in range(states):
                smoothed = filtered[state] * later[state]
                later[state] = tile.scores[step * states + state] = where(smoothed > FLOOR, smoothed, 0.0)
            if table is not None and len(sums.moves):
                write_shares(links.backward, room.matrix, ratios, filtered, weight, room.shares[step * table.moves :])
            elif len(sums.moves):
                for state in range(states):
                    room.sources[state * steps + step] = ratios[state]
                    room.targets[state * steps + step] = filtered[state] * weight

        if table is not None and len(sums.moves):
            write_rows(room.shares, table.moves, tile, first, steps, table.shares, room.origins, 0)
        elif len(sums.moves):
            add_counts(links.backward, room.sources, room.targets, steps, sums.moves)
        report(evidence, states, tile.scores, steps)
        if len(out.smoothed):
            write_rows(tile.scores, evidence.reported, tile, first, steps, out.smoothed, tile.starts, 0)
        if len(sums.statistics):
            for i in range(steps * evidence.reported if len(pieces.weights) else 0):
                tile.scores[i] = tile.scores[i] * weight
            accumulate(evidence, tile, first, steps, sums.statistics)

    for lane in range(seated):
        seam = pieces.before[group[lane]]
        for state in range(states if seam != NO_SEAM or len(sums.first) else 0):
            share = scalars(later)[state * LANES + lane]
            if seam == NO_SEAM:
                sums.first[start_of(links, pieces, group[lane]) * states + state] += room.weights[lane] * share
            else:
                seams.delivered_posterior[seam * width + state] = share


@Kernel
def smooth(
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
        forward_group(links, table, evidence, pieces, chosen[first:], seams, room, out, totals)
        if out.backward:
            _backward_group(links, table, evidence, pieces, chosen[first:], seams, room, out, totals)
