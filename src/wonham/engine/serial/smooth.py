"""The backward recursion: beta = A @ ratios, smoothed = filtered * beta, then ratios = likelihood * beta."""

import math

from wonham.engine.chain import Links
from wonham.engine.evidence import Evidence, tally
from wonham.engine.job import NO_SEAM, Outputs, Pieces, Seams, SerialRoom
from wonham.engine.serial.forward import forward_piece
from wonham.engine.serial.products import add_counts, sum_product
from wonham.engine.serial.rows import deal
from wonham.engine.simd import LANES, Floats, Ints, Kernel, as_vectors, copy, inline, scalars, splat, where
from wonham.engine.wide import Wide, narrow_all, narrow_fading, times, wide_exp, widen


@inline
def _backward_piece(
    links: Links, evidence: Evidence, pieces: Pieces, piece: int, seams: Seams, room: SerialRoom, out: Outputs
) -> None:
    states, width, blocks, sums = links.states, len(links.log_initial), len(links.log_initial) // LANES, out.sums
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
            ratio_top = 0.0
            if not ends:
                if row == stop - 1:
                    ratio_top, _ = narrow_all(ratios, blocks, room.plain)
                else:
                    ratio_top, _ = narrow_fading(ratios, blocks, room.plain)
                sum_product(links.backward, ratios, room.plain, ratio_top, beta)
            for block in range(blocks):
                room.joint[block] = times(filtered[block], beta[block])
            top, total = narrow_all(room.joint, blocks, room.plain)
            if len(sums.transitions) and not ends:
                add_counts(
                    links.forward, filtered, ratios, top + ratio_top, weight / total, as_vectors(sums.transitions)
                )
            for block in range(blocks):
                room.plain[block] = room.plain[block] * (1.0 / total)
                ratios[block] = times(room.weights[(row - start) * blocks + block], beta[block])

            if len(out.smoothed):
                copy(out.smoothed[row * states :], smoothed, states)
            for state in range(len(sums.last) if ends else 0):
                sums.last[state] += weight * smoothed[state]
            if len(sums.statistics):
                lane, step = divmod(row - first, run)
                for state in range(states):
                    scalars(room.tile.scores)[(step * states + state) * LANES + lane] = weight * smoothed[state]
        if len(sums.statistics):
            tally(evidence, states, room.tile, 0, run, sums.statistics)

    if before == NO_SEAM:
        for state in range(len(sums.first)):
            sums.first[state] += weight * smoothed[state]
    else:
        copy(seams.delivered_posterior[before * width :], smoothed, width)


@Kernel
def smooth(
    links: Links,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    room: SerialRoom,
    out: Outputs,
    totals: Floats,
) -> None:
    for i in range(len(chosen)):
        totals[chosen[i]] = forward_piece(links, evidence, pieces, chosen[i], seams, room, out)
        if out.backward and totals[chosen[i]] > -math.inf:
            _backward_piece(links, evidence, pieces, chosen[i], seams, room, out)
