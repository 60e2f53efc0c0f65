"""The backward recursion: beta = A @ ratios, smoothed = filtered * beta, then ratios = likelihood * beta."""

import math

from wonham.engine.chain import Links
from wonham.engine.evidence import Evidence, accumulate, report
from wonham.engine.job import NO_SEAM, Outputs, Pieces, Seams, SerialRoom, start_of
from wonham.engine.serial.forward import forward_piece
from wonham.engine.serial.products import add_counts, move_counts, sum_product
from wonham.engine.serial.rows import deal, panels_at, write_law
from wonham.engine.simd import LANES, Floats, Ints, Kernel, as_vectors, copy, inline, scalars, splat, where
from wonham.engine.tables import Table
from wonham.engine.wide import Wide, narrow_all, narrow_fading, times, wide_exp, widen


@inline
def _backward_piece(
    links: Links,
    table: Table | None,
    evidence: Evidence,
    pieces: Pieces,
    piece: int,
    seams: Seams,
    room: SerialRoom,
    out: Outputs,
) -> None:
    states, width, blocks, sums = links.states, len(links.log_end), len(links.log_end) // LANES, out.sums
    start, stop = pieces.starts[piece], pieces.starts[piece] + pieces.lengths[piece]
    before, after = pieces.before[piece], pieces.after[piece]
    weight = pieces.weights[piece] if len(pieces.weights) else 1.0
    beta, ratios, smoothed = room.predicted, room.ratios, scalars(room.plain)

    for block in range(blocks):
        if after == NO_SEAM:
            beta[block] = wide_exp(as_vectors(links.log_end)[block])
        else:
            later, predicted = widen(as_vectors(seams.assumed_posterior[after * width :])[block]), room.predicted[block]
            exponent = where(predicted.exponent > -math.inf, later.exponent - predicted.exponent, -math.inf)
            ratios[block] = Wide(later.mantissa / predicted.mantissa, exponent)

    for last in range(stop, start, -room.tile.steps * LANES):
        first = max(start, last - room.tile.steps * LANES)
        run = deal(room.tile, first, last - first)
        for i in range(run * states if len(sums.statistics) else 0):
            room.tile.scores[i] = splat(0.0)
        for row in range(last - 1, first - 1, -1):
            filtered, ends = room.filtered[(row - start) * blocks :], row == stop - 1 and after == NO_SEAM
            panels, ratio_top = panels_at(links.backward, table, room, piece, row - start, False), 0.0
            if not ends:
                if row == stop - 1:
                    ratio_top, _ = narrow_all(ratios, blocks, room.plain)
                else:
                    ratio_top, _ = narrow_fading(ratios, blocks, room.plain)
                sum_product(panels, ratios, room.plain, ratio_top, beta)
            for block in range(blocks):
                room.joint[block] = times(filtered[block], beta[block])
            top, total = narrow_all(room.joint, blocks, room.plain)
            if len(sums.moves) and not ends:
                add_counts(panels, ratios, filtered, top + ratio_top, weight / total, room.counts)
                if table is not None:
                    slot = table.origins[piece] + row - start
                    move_counts(panels, scalars(room.counts), table.shares[slot * table.moves :])
            for block in range(blocks):
                room.plain[block] = room.plain[block] * (1.0 / total)
                ratios[block] = times(room.weights[(row - start) * blocks + block], beta[block])

            if len(out.smoothed):
                write_law(evidence, states, smoothed, out.smoothed, row)
            for state in range(len(sums.last) if ends else 0):
                sums.last[state] += weight * smoothed[state]
            if len(sums.statistics):
                lane, step = divmod(row - first, run)
                for state in range(states):
                    scalars(room.tile.scores)[(step * states + state) * LANES + lane] = weight * smoothed[state]
        if len(sums.statistics):
            report(evidence, states, room.tile.scores, run)
            accumulate(evidence, room.tile, 0, run, sums.statistics)

    if table is None and len(sums.moves):
        move_counts(links.backward, scalars(room.counts), sums.moves)
    if before == NO_SEAM:
        for state in range(states if len(sums.first) else 0):
            sums.first[start_of(links, pieces, piece) * states + state] += weight * smoothed[state]
    else:
        copy(seams.delivered_posterior[before * width :], smoothed, width)


@Kernel
def smooth(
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
        totals[chosen[i]] = forward_piece(links, table, evidence, pieces, chosen[i], seams, room, out)
        if out.backward and totals[chosen[i]] > -math.inf:
            _backward_piece(links, table, evidence, pieces, chosen[i], seams, room, out)
