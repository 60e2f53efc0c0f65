"""Smoothing, and the expectations of an E-step. After the forward recursion, from the last row back:

    ratios      = e[t + 1] * beta[t + 1]
    beta[t]     = A @ ratios
    smoothed[t] = filtered[t] * beta[t] / total,   where the total makes the sum 1
    moves[i, j] = filtered[t, i] * A[i, j] * ratios[j] / total

Here e[t] is the likelihood of row t in each state. The ratios are proportional to smoothed / predicted.
"""

import math

from wonham.engine.arguments import NO_SEAM, Outputs, Pieces, Seams, SerialWorkspace, start_number
from wonham.engine.chain import PackedChain
from wonham.engine.evidence import Evidence, accumulate, share_rows
from wonham.engine.matrix_table import MatrixTable
from wonham.engine.serial.forward import forward_piece, write_probabilities
from wonham.engine.serial.products import add_counts, move_counts, panels_at, sum_product
from wonham.engine.simd import LANES, Floats, Ints, Kernel, as_vectors, copy, inline, scalars, splat, where
from wonham.engine.wide import Wide, narrow_all, narrow_lazily, times, wide_exp, widen


@inline
def backward_piece(
    chain: PackedChain,
    table: MatrixTable | None,
    evidence: Evidence,
    pieces: Pieces,
    piece: int,
    seams: Seams,
    work: SerialWorkspace,
    out: Outputs,
) -> None:
    """Go back through the piece that `forward_piece` has just run."""
    states, width, blocks, sums = chain.states, len(chain.log_end), len(chain.log_end) // LANES, out.sums
    start, stop = pieces.starts[piece], pieces.starts[piece] + pieces.lengths[piece]
    before, after = pieces.before[piece], pieces.after[piece]
    weight = pieces.weights[piece] if len(pieces.weights) else 1.0
    beta, ratios, smoothed = work.predicted, work.ratios, scalars(work.plain)

    # The last row starts from the end weights, or from the posterior at the seam divided by the prediction there.
    for block in range(blocks):
        if after == NO_SEAM:
            beta[block] = wide_exp(as_vectors(chain.log_end)[block])
        else:
            later, predicted = widen(as_vectors(seams.assumed_posterior[after * width :])[block]), work.predicted[block]
            exponent = where(predicted.exponent > -math.inf, later.exponent - predicted.exponent, -math.inf)
            ratios[block] = Wide(later.mantissa / predicted.mantissa, exponent)

    for last in range(stop, start, -work.tile.steps * LANES):
        first = max(start, last - work.tile.steps * LANES)
        run = share_rows(work.tile, first, last - first)
        for i in range(run * states if len(sums.statistics) else 0):
            work.tile.scores[i] = splat(0.0)
        for row in range(last - 1, first - 1, -1):
            filtered, ends = work.filtered[(row - start) * blocks :], row == stop - 1 and after == NO_SEAM
            panels, ratio_top = panels_at(chain.backward, table, work, piece, row - start, False), 0.0

            # beta = A @ ratios
            if not ends:
                if row == stop - 1:
                    ratio_top, _ = narrow_all(ratios, blocks, work.plain)
                else:
                    ratio_top, _ = narrow_lazily(ratios, blocks, work.plain)
                sum_product(panels, ratios, work.plain, ratio_top, beta)

            # smoothed = filtered * beta / total, and moves[i, j] = filtered[i] * A[i, j] * ratios[j] / total
            for block in range(blocks):
                work.joint[block] = times(filtered[block], beta[block])
            top, total = narrow_all(work.joint, blocks, work.plain)
            if len(sums.moves) and not ends:
                add_counts(panels, ratios, filtered, top + ratio_top, weight / total, work.counts)
                if table is not None:
                    slot = table.origins[piece] + row - start
                    move_counts(panels, scalars(work.counts), table.shares[slot * table.moves :])

            # ratios = likelihood * beta, for the row before
            for block in range(blocks):
                work.plain[block] = work.plain[block] * (1.0 / total)
                ratios[block] = times(work.weights[(row - start) * blocks + block], beta[block])

            if len(out.smoothed):
                write_probabilities(evidence, states, smoothed, out.smoothed, row)
            for state in range(len(sums.last) if ends else 0):
                sums.last[state] += weight * smoothed[state]
            if len(sums.statistics):
                lane, step = divmod(row - first, run)
                for state in range(states):
                    scalars(work.tile.scores)[(step * states + state) * LANES + lane] = weight * smoothed[state]
        if len(sums.statistics):
            accumulate(evidence, states, work.tile, 0, run, sums.statistics)

    if table is None and len(sums.moves):
        move_counts(chain.backward, scalars(work.counts), sums.moves)
    if before == NO_SEAM:
        for state in range(states if len(sums.first) else 0):
            sums.first[start_number(chain, pieces, piece) * states + state] += weight * smoothed[state]
    else:
        copy(seams.delivered_posterior[before * width :], smoothed, width)


@Kernel
def smooth(
    chain: PackedChain,
    table: MatrixTable | None,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    work: SerialWorkspace,
    out: Outputs,
    totals: Floats,
) -> None:
    """Run the forward and backward recursions on the chosen pieces, one after another."""
    for i in range(len(chosen)):
        totals[chosen[i]] = forward_piece(chain, table, evidence, pieces, chosen[i], seams, work, out)
        if out.backward and totals[chosen[i]] > -math.inf:
            backward_piece(chain, table, evidence, pieces, chosen[i], seams, work, out)
