"""Smoothing, and the expectations of an E-step. After the forward recursion, from the last row back:

    ratios      = smoothed[t + 1] / predicted[t + 1]
    smoothed[t] = filtered[t] * (A @ ratios)
    moves[i, j] = filtered[t, i] * A[i, j] * ratios[j]

In this form it needs no likelihoods and no rescaling, and an error in the smoothed probabilities never grows.
"""

import math

from wonham.engine.arguments import NO_SEAM, LaneWorkspace, Outputs, Pieces, Seams, start_number
from wonham.engine.chain import PackedChain
from wonham.engine.evidence import Evidence, accumulate, write_reported, write_rows
from wonham.engine.lanes.forward import end_weight, forward_group
from wonham.engine.lanes.products import add_counts, step_back, write_shares
from wonham.engine.limits import TRUSTED
from wonham.engine.matrix_table import MatrixTable
from wonham.engine.simd import LANES, Floats, Ints, Kernel, as_vectors, inline, maximum, scalars, splat, where


@inline
def _backward_group(
    chain: PackedChain,
    table: MatrixTable | None,
    evidence: Evidence,
    pieces: Pieces,
    group: Ints,
    seams: Seams,
    work: LaneWorkspace,
    out: Outputs,
    totals: Floats,
    cutoff: float,
) -> None:
    """Go back through the pieces that `forward_group` has just run. A probability up to the `cutoff` becomes zero."""
    states, tile, width, sums = chain.states, work.tile, len(chain.log_end), out.sums
    later, ratios, end = work.current, work.ratios, scalars(work.end)
    used, running = min(LANES, len(group)), 0

    # A lane holds zeros until its piece's last row, and throughout if the piece is not trusted.
    for state in range(states):
        later[state] = splat(0.0)
    for lane in range(LANES):
        work.weights[lane] = pieces.weights[group[lane]] if lane < used and len(pieces.weights) else 1.0
    weight = as_vectors(work.weights)[0]

    for first in range((tile.lengths[0] - 1) // tile.steps * tile.steps, -1, -tile.steps):
        steps = min(tile.steps, tile.lengths[0] - first)
        for step in range(steps - 1, -1, -1):
            filtered, predicted = work.filtered[(first + step) * states :], work.predicted[(first + step) * states :]

            # A piece whose last row this is starts from the posterior at its seam, or below from the end weights.
            joining = running
            while running < used and tile.lengths[running] == first + step + 1:
                seam = pieces.after[group[running]]
                if seam != NO_SEAM and not math.isnan(totals[group[running]]):
                    for state in range(states):
                        scalars(later)[state * LANES + running] = seams.assumed_posterior[seam * width + state]
                running += 1

            # later = A @ (the next row's smoothed / predicted)
            for state in range(states):
                ratios[state] = later[state] / maximum(predicted[state], TRUSTED)
            step_back(chain, table, work, first + step, ratios, later)

            for lane in range(joining, running):
                if pieces.after[group[lane]] == NO_SEAM and not math.isnan(totals[group[lane]]):
                    inverse = 1.0 / end_weight(chain, scalars(filtered)[lane:], end)
                    for state in range(states):
                        scalars(later)[state * LANES + lane] = end[state] * inverse
                    for state in range(len(sums.last)):
                        share = scalars(filtered)[state * LANES + lane] * end[state] * inverse
                        sums.last[state] += work.weights[lane] * share

            # smoothed = filtered * later
            for state in range(states):
                smoothed = filtered[state] * later[state]
                later[state] = tile.scores[step * states + state] = where(smoothed > cutoff, smoothed, 0.0)

            # moves[i, j] = filtered[i] * A[i, j] * ratios[j]; for a fixed matrix they are summed a tile at a time.
            if table is not None and len(sums.moves):
                write_shares(chain.backward, work.matrix, ratios, filtered, weight, work.shares[step * table.moves :])
            elif len(sums.moves):
                for state in range(states):
                    work.sources[state * steps + step] = ratios[state]
                    work.targets[state * steps + step] = filtered[state] * weight

        if table is not None and len(sums.moves):
            write_rows(work.shares, table.moves, tile, first, steps, table.shares, work.origins, 0)
        elif len(sums.moves):
            add_counts(chain.backward, work.sources, work.targets, steps, sums.moves)
        if len(out.smoothed):
            write_reported(evidence, states, tile, first, steps, work.sources, out.smoothed)
        if len(sums.statistics):
            for i in range(steps * states if len(pieces.weights) else 0):
                tile.scores[i] = tile.scores[i] * weight
            accumulate(evidence, states, tile, first, steps, sums.statistics)

    # The first row's posterior counts as a start, or is delivered to the piece before.
    for lane in range(used):
        seam = pieces.before[group[lane]]
        for state in range(states if seam != NO_SEAM or len(sums.first) else 0):
            share = scalars(later)[state * LANES + lane]
            if seam == NO_SEAM:
                sums.first[start_number(chain, pieces, group[lane]) * states + state] += work.weights[lane] * share
            else:
                seams.delivered_posterior[seam * width + state] = share


@Kernel
def smooth(
    chain: PackedChain,
    table: MatrixTable | None,
    evidence: Evidence,
    pieces: Pieces,
    chosen: Ints,
    seams: Seams,
    work: LaneWorkspace,
    out: Outputs,
    totals: Floats,
) -> None:
    """Run the forward and backward recursions on the chosen pieces, LANES at a time."""
    for first in range(0, len(chosen), LANES):
        cutoff = forward_group(chain, table, evidence, pieces, chosen[first:], seams, work, out, totals)
        if out.backward:
            _backward_group(chain, table, evidence, pieces, chosen[first:], seams, work, out, totals, cutoff)
